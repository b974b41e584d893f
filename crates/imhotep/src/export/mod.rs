//! Writes rows, in any order, as a dataset's folder of time-ranged shards.

mod columns;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use rayon::prelude::*;
use shardmill_store::Store;
use tempfile::TempDir;

use self::columns::{Terms, add_run, change, element_type, exactly, free_name};
use crate::error::failed;
use crate::flamdex::MOST_DOCUMENTS;
use crate::name::{BEHIND_UTC, DAY, HOUR};
use crate::sqar::{self, Packing};
use crate::{Error, Result, ShardName, ShardWriter, TIME_FIELD, TimeRange, is_field_name, list_shards, staged};

/// The times whose shards begin and end in years of four digits.
const NAMEABLE: Range<i64> = -62_135_596_800 + BEHIND_UTC..253_402_214_400 + BEHIND_UTC;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// What one shard covers, in UTC-6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Hour,
}

#[derive(Clone, Copy, Debug)]
pub struct ExportOptions {
    /// The position of a column of dates, timestamps or seconds since 1970.
    pub time: usize,
    pub period: Period,
    /// `None` for plain Flamdex directories.
    pub packing: Option<Packing>,
    /// Rows are written out whenever about this many bytes of them wait.
    pub memory: usize,
}

/// Where the shards differ from the rows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExportNote {
    #[error("column {column:?} is the field {field}")]
    Renamed { column: String, field: String },
    #[error("column {column:?} is {written_as}")]
    Retyped { column: String, written_as: &'static str },
    #[error("column {0:?} is a set of terms in each document, without its lists' order, repeats or NULLs")]
    List(String),
    #[error("unixtime is in seconds, so the fractions are in the field {0}")]
    Fractions(String),
    #[error("{0} is left as it was, and Imhotep goes on serving it")]
    Remains(String),
}

#[derive(Debug)]
pub struct Exported {
    pub rows: u64,
    /// The names of the new shards.
    pub shards: Vec<String>,
    pub notes: Vec<ExportNote>,
}

/// Nothing appears in the folder until every shard is built. Shards that are there already are never removed.
pub struct Exporter {
    location: String,
    dataset: Arc<dyn Store>,
    options: ExportOptions,
    schema: SchemaRef,
    /// One for each column, and a last for fractions of seconds.
    fields: Vec<String>,
    notes: Vec<ExportNote>,
    has_fractions: bool,
    rows: u64,
    /// For each batch that waits, the terms of each field.
    batches: Vec<Vec<Terms>>,
    waiting_bytes: usize,
    /// The batch and row of each document that waits.
    waiting: BTreeMap<TimeRange, Vec<(u32, u32)>>,
    shards: BTreeMap<TimeRange, (ShardWriter, u32)>,
    scratch: TempDir,
}

impl Exporter {
    /// `location` is the dataset's folder or URL.
    pub fn new(location: &str, schema: SchemaRef, options: ExportOptions) -> Result<Self> {
        let dataset = shardmill_store::open(location)?;
        if dataset.is_remote() && options.packing.is_none() {
            return Err(Error::RemoteFlamdex);
        }
        let (fields, notes) = plan_fields(&schema, options.time)?;
        // A finished shard is renamed into place, so it is built on that file system.
        let nearest = Path::new(location).ancestors().find(|folder| folder.is_dir());
        let within = match dataset.is_remote() {
            true => std::env::temp_dir(),
            false => nearest.map_or_else(|| PathBuf::from("."), Path::to_owned),
        };
        let scratch = tempfile::Builder::new().prefix(".staged-").tempdir_in(&within);
        Ok(Self {
            location: location.to_owned(),
            dataset,
            options,
            schema,
            fields,
            notes,
            has_fractions: false,
            rows: 0,
            batches: Vec::new(),
            waiting_bytes: 0,
            waiting: BTreeMap::new(),
            shards: BTreeMap::new(),
            scratch: scratch.map_err(failed("create a working folder in", &within))?,
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (seconds, nanos) = self.split_times(batch.column(self.options.time))?;
        let length = if self.options.period == Period::Day { DAY } else { HOUR };
        let start_of = |time: i64| time - (time - BEHIND_UTC).rem_euclid(length);
        let (number, mut row) = (self.batches.len() as u32, 0);
        for times in seconds.values().chunk_by(|&a, &b| start_of(a) == start_of(b)) {
            let (start, rows) = (start_of(times[0]), row..row + times.len() as u32);
            row = rows.end;
            self.waiting
                .entry(TimeRange { start, end: start + length })
                .or_default()
                .extend(rows.map(|row| (number, row)));
        }
        self.has_fractions |= nanos.null_count() < nanos.len();
        let terms = batch.columns().par_iter().enumerate().map(|(at, array)| match at == self.options.time {
            true => Ok(Terms::of_ints(seconds.clone())),
            false => {
                Terms::new(array).map_err(|cause| Error::Value { column: self.schema.field(at).name().clone(), cause })
            }
        });
        let mut terms = terms.collect::<Result<Vec<_>>>()?;
        terms.push(Terms::of_ints(nanos));
        self.rows += batch.num_rows() as u64;
        self.waiting_bytes += terms.iter().map(Terms::bytes).sum::<usize>();
        self.batches.push(terms);
        if self.waiting_bytes > self.options.memory { self.flush() } else { Ok(()) }
    }

    /// The whole seconds of each time, and its nanoseconds unless they are 0.
    fn split_times(&self, times: &dyn Array) -> Result<(Int64Array, Int64Array)> {
        let (per_second, seconds_each) = match times.data_type() {
            DataType::Date32 => (1, DAY),
            DataType::Timestamp(TimeUnit::Millisecond, _) => (1_000, 1),
            DataType::Timestamp(TimeUnit::Microsecond, _) => (1_000_000, 1),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => (NANOS_PER_SECOND, 1),
            _ => (1, 1),
        };
        // A date stands for that day in Imhotep's zone, so that it lands in the shard of its own name.
        let shift = if seconds_each == DAY { BEHIND_UTC } else { 0 };
        let counts = exactly(times, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>();
        let seconds: Int64Array = counts.unary(|count| count.div_euclid(per_second).wrapping_mul(seconds_each) + shift);
        if let Some(row) = seconds.iter().position(|time| time.is_none_or(|time| !NAMEABLE.contains(&time))) {
            let column = self.schema.field(self.options.time).name().clone();
            return Err(Error::NoTime { column, row: self.rows + row as u64 + 1 });
        }
        let nanos = |count: i64| count.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second);
        Ok((seconds, counts.unary_opt(|count| Some(nanos(count)).filter(|&nanos| nanos != 0))))
    }

    /// Adds what waits as a run to each of its shards.
    fn flush(&mut self) -> Result<()> {
        let (waiting, batches) = (std::mem::take(&mut self.waiting), std::mem::take(&mut self.batches));
        self.waiting_bytes = 0;
        for (range, rows) in waiting {
            let (writer, documents) = match self.shards.entry(range) {
                Entry::Occupied(shard) => shard.into_mut(),
                Entry::Vacant(place) => place.insert((ShardWriter::create(self.scratch.path())?, 0)),
            };
            let first = *documents;
            let total = u32::try_from(first as usize + rows.len()).ok().filter(|&total| total <= MOST_DOCUMENTS);
            *documents = total.ok_or(Error::TooManyDocuments)?;
            self.fields.par_iter().enumerate().try_for_each(|(at, name)| {
                let rows = rows.iter().map(|&(batch, row)| (&batches[batch as usize][at], row as usize));
                add_run(writer, name, first, rows, at + 1 == self.fields.len())
            })?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Exported> {
        self.flush()?;
        if self.has_fractions {
            self.notes.extend(self.fields.pop().map(ExportNote::Fractions));
        }
        let existing = list_shards(&*self.dataset)?;
        for (name, old) in existing.iter().filter(|(_, old)| !self.shards.contains_key(&old.range)) {
            if let Some(new) = self.shards.keys().find(|new| new.overlaps(old.range)) {
                return Err(Error::Overlap { new: format!("index{new}"), existing: self.dataset.locate(name) });
            }
            if existing.iter().all(|(_, other)| other.range != old.range || other.version <= old.version) {
                self.notes.push(ExportNote::Remains(self.dataset.locate(name)));
            }
        }
        let built =
            self.shards.into_par_iter().map(|(range, (writer, documents))| Ok((range, writer.finish(documents)?)));
        let publish = |(range, shard): (TimeRange, staged::BuiltShard)| {
            let name = ShardName::next(range, existing.iter().map(|&(_, name)| name)).to_string();
            let Some(packing) = self.options.packing else {
                return shard.publish(&Path::new(&self.location).join(&name)).map(|()| name);
            };
            let name = name + ".sqar";
            sqar::pack(&shard.store(), &*shardmill_store::open(&self.dataset.locate(&name))?, packing).map(|_| name)
        };
        let shards = built.collect::<Result<Vec<_>>>()?.into_par_iter().map(publish).collect::<Result<_>>()?;
        Ok(Exported { rows: self.rows, shards, notes: self.notes })
    }
}

/// A column whose name suits a field keeps it, and the others make way.
fn plan_fields(schema: &SchemaRef, time: usize) -> Result<(Vec<String>, Vec<ExportNote>)> {
    let mut taken = HashSet::from([TIME_FIELD.to_owned()]);
    let columns = || schema.fields().iter().enumerate();
    let keeps_name: Vec<bool> = columns()
        .map(|(at, column)| at != time && is_field_name(column.name()) && taken.insert(column.name().clone()))
        .collect();
    let (mut fields, mut notes) = (Vec::new(), Vec::new());
    for (at, column) in columns() {
        let (name, element) = (column.name().clone(), element_type(column.data_type()));
        if element.is_nested() {
            return Err(Error::ColumnType { column: name, found: column.data_type().to_string() });
        }
        let field = match keeps_name[at] {
            true => name.clone(),
            false if at == time => TIME_FIELD.to_owned(),
            false => free_name(&name, &mut taken),
        };
        notes.extend((field != name).then(|| ExportNote::Renamed { column: name.clone(), field: field.clone() }));
        let midnight = (*element == DataType::Date32).then_some("the second at which each day begins in UTC-6");
        let changed = if at == time { midnight } else { change(element) };
        notes.extend(changed.map(|written_as| ExportNote::Retyped { column: name.clone(), written_as }));
        notes.extend(column.data_type().is_nested().then_some(ExportNote::List(name)));
        fields.push(field);
    }
    fields.push(free_name("unixtime_nanos", &mut taken));
    Ok((fields, notes))
}
