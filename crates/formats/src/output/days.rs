//! Parquet split into files by the day of a time column.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use arrow::array::{ArrayRef, AsArray, Date32Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Date32Type, SchemaRef};
use arrow::error::ArrowError;
use parquet::file::writer::SerializedFileWriter;

use super::WriteError;
use super::cell::write_date;
use super::columnar::{ParquetEncoder, RowGroup, append_group};
use super::ordered::encode_in_order;

/// When rows of all days together exceed this, the largest day's become a row group early.
const GATHERED_BYTES: usize = 128 << 20;
/// Beyond this the file written to longest ago is closed, and its day goes on in another.
const OPEN_FILES: usize = 64;

/// Days since 1970, or `None` for rows without a time.
type Day = Option<i32>;

/// What Hive calls the day of rows without a time.
pub const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The `day` of a folder `day=2026-01-31`. Readers make a column of it, which must not hide one of the data's own.
pub fn day_key<'a>(columns: impl Iterator<Item = &'a String> + Clone) -> String {
    let mut key = "day".to_owned();
    while columns.clone().any(|name| name.eq_ignore_ascii_case(&key)) {
        key.push('_');
    }
    key
}

pub fn day_name(day: i32) -> String {
    let mut name = Vec::new();
    write_date(day.into(), &mut name);
    String::from_utf8_lossy(&name).into_owned()
}

/// The UTC day of each date or timestamp.
pub fn days_of(times: &ArrayRef) -> Result<Date32Array, ArrowError> {
    let in_utc = match times.data_type() {
        DataType::Timestamp(unit, Some(_)) => cast(times, &DataType::Timestamp(*unit, None))?,
        _ => times.clone(),
    };
    Ok(cast(&in_utc, &DataType::Date32)?.as_primitive::<Date32Type>().clone())
}

/// Where the files go.
pub trait DayFiles {
    type File: Write + Send;

    /// Starts file number `part` of a day such as `2026-01-31`, or of the rows without a time.
    fn create(&mut self, day: Option<&str>, part: usize) -> io::Result<Self::File>;

    fn finish(&mut self, file: Self::File) -> io::Result<()>;
}

/// Splits by the UTC day of the date or timestamp column at position `time`. Returns the number of rows.
pub fn write_parquet_by_day<E: From<WriteError>, F: DayFiles>(
    schema: &SchemaRef,
    time: usize,
    batches: impl Iterator<Item = Result<RecordBatch, E>>,
    files: &mut F,
) -> Result<u64, E> {
    let encoder = ParquetEncoder::new(schema)?;
    let (mut batches, mut gathered, mut rows) = (batches.fuse(), BTreeMap::<Day, RowGroup>::new(), 0);
    let mut next_group = || loop {
        let too_much = gathered.values().map(|group| group.bytes).sum::<usize>() > GATHERED_BYTES;
        let ripe =
            gathered.iter().filter(|(_, group)| too_much || group.is_full()).max_by_key(|(_, group)| group.bytes);
        if let Some((&day, _)) = ripe {
            return Ok(gathered.remove_entry(&day));
        }
        let Some(batch) = batches.next().transpose()? else { return Ok::<_, E>(gathered.pop_first()) };
        rows += batch.num_rows() as u64;
        for (day, batch) in split_by_day(batch, time)? {
            gathered.entry(day).or_default().push(batch);
        }
    };
    let mut writer = Writer { encoder: &encoder, files, open: VecDeque::new(), parts: BTreeMap::new() };
    encode_in_order(
        std::iter::from_fn(|| next_group().transpose()),
        |(day, group)| (day, encoder.encode(&group)),
        |(day, chunks)| Ok(append_group(writer.file(day)?, chunks?)?),
    )?;
    writer.close_all_but(0)?;
    Ok(rows)
}

fn split_by_day(batch: RecordBatch, time: usize) -> Result<Vec<(Day, RecordBatch)>, WriteError> {
    let mut rows: BTreeMap<Day, Vec<u32>> = BTreeMap::new();
    for (row, day) in (0..).zip(&days_of(batch.column(time))?) {
        rows.entry(day).or_default().push(row);
    }
    if rows.len() == 1 {
        return Ok(rows.into_keys().zip([batch]).collect());
    }
    rows.into_iter().map(|(day, rows)| Ok((day, take_record_batch(&batch, &UInt32Array::from(rows))?))).collect()
}

struct Writer<'a, F: DayFiles> {
    encoder: &'a ParquetEncoder,
    files: &'a mut F,
    /// The one written to last is at the front.
    open: VecDeque<(Day, SerializedFileWriter<F::File>)>,
    /// How many files each day has had.
    parts: BTreeMap<Day, usize>,
}

impl<F: DayFiles> Writer<'_, F> {
    fn file(&mut self, day: Day) -> Result<&mut SerializedFileWriter<F::File>, WriteError> {
        let position = self.open.iter().position(|(open, _)| *open == day);
        let file = match position.and_then(|position| self.open.remove(position)) {
            Some((_, file)) => file,
            None => {
                self.close_all_but(OPEN_FILES - 1)?;
                let name = day.map(day_name);
                let parts = self.parts.entry(day).or_default();
                *parts += 1;
                self.encoder.start_file(self.files.create(name.as_deref(), *parts - 1)?)?
            }
        };
        self.open.push_front((day, file));
        Ok(&mut self.open[0].1)
    }

    fn close_all_but(&mut self, kept: usize) -> Result<(), WriteError> {
        for (_, file) in self.open.drain(kept.min(self.open.len())..) {
            self.files.finish(file.into_inner()?)?;
        }
        Ok(())
    }
}
