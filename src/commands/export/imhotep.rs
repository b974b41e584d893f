//! Exports as a dataset's folder of Imhotep shards.

use anyhow::{Result, anyhow};
use arrow::datatypes::{DataType, Schema};
use shardmill_imhotep::sqar::Packing;
use shardmill_imhotep::{ExportOptions, Exporter, Period, TIME_FIELD};
use shardmill_sql::Rows;

use crate::report;

/// More saves little: it only spares a merge of each shard's runs.
const WAITING_BYTES: usize = 256 << 20;

/// `time` names the column that decides each row's shard, if that is known.
pub fn write(rows: Rows, location: &str, time: Option<&str>, period: Period, packing: Option<Packing>) -> Result<u64> {
    let options = ExportOptions { time: time_column(&rows.schema(), time)?, period, packing, memory: WAITING_BYTES };
    let mut exporter = Exporter::new(location, rows.schema(), options)?;
    for batch in rows {
        exporter.write(&batch?)?;
    }
    let exported = exporter.finish()?;
    exported.notes.iter().for_each(|note| report::note(format_args!("note: {note}")));
    Ok(exported.rows)
}

/// The position of the named column, or else of `unixtime`, or else of the only one that holds times.
fn time_column(schema: &Schema, name: Option<&str>) -> Result<usize> {
    let holds_times = |at: &usize| match schema.field(*at).data_type() {
        DataType::Timestamp(..) | DataType::Date32 => true,
        other => other.is_integer() && schema.field(*at).name() == TIME_FIELD,
    };
    let times: Vec<usize> = (0..schema.fields().len()).filter(holds_times).collect();
    let named = schema.index_of(name.unwrap_or(TIME_FIELD)).ok().filter(holds_times);
    let only = times.first().copied().filter(|_| name.is_none() && times.len() == 1);
    named.or(only).ok_or_else(|| {
        match &times.iter().map(|&at| schema.field(at).name().as_str()).collect::<Vec<_>>()[..] {
            [] => anyhow!("Imhotep's shards need a date, a timestamp or an integer named unixtime; make one in SQL"),
            names => anyhow!("--by-day=COLUMN or --by-hour=COLUMN must name one of these: {}", names.join(", ")),
        }
    })
}
