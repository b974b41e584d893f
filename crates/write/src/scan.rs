//! Sources as a table, for queries on files and for transforms.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use shardmill_formats::output::{json_field, json_lines};
use shardmill_formats::{Assignment, Batch, Decoder, Demand, Inference, Location, Opener, Part, ReadOptions, Spool};
use shardmill_formats::{BadRecord, Reason};
use shardmill_schema::ColumnType;

use crate::read::{Input, Outcome, ReadJob, read, unpack_large};
use crate::{Error, Note, Result, Runner};

/// Sources whose columns have the types that a load would give them.
///
/// Types follow from all values, so opening reads everything once. That pass builds no text
/// column, and [`Scan::read`] converts only the columns that are asked for.
pub struct Scan {
    inputs: Vec<Input>,
    options: ReadOptions,
    inference: Arc<Inference>,
    partitions: Vec<(Vec<Part>, u64)>,
    columns: Vec<(String, ColumnType)>,
    rows: u64,
    notes: Vec<Note>,
}

/// Takes a batch, the index of its input and the positions of its rows.
type Sink<'a> = dyn FnMut(RecordBatch, usize, &[u64]) -> ControlFlow<()> + 'a;

/// Why reading a partition stopped.
enum Stop {
    Enough,
    Failed(Error),
}

impl From<shardmill_formats::Error> for Stop {
    fn from(error: shardmill_formats::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Scan {
    /// Fails at the first bad row.
    pub fn open(locations: &[Location], options: ReadOptions, runner: &Runner) -> Result<Self> {
        Self::open_for(locations, options, runner, &|_| true)
    }

    /// Saves working out the types of columns that will not be read: they may come out as text.
    pub fn open_for(
        locations: &[Location],
        options: ReadOptions,
        runner: &Runner,
        is_used: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let opener = Opener::new(options, Spool::new(std::env::temp_dir()))?;
        let mut inputs = runner.map(locations, |location| Ok(Input { source: opener.open(location)?, from: 0 }))?;
        unpack_large(&mut inputs, &opener, runner)?;
        let assignment = Assignment { demand: Demand::TypesOnly, tolerated: 0, digests: false };
        let mut rules = Inference::default();
        for name in
            inputs.iter().filter_map(|input| input.source.column_names()).flatten().filter(|name| !is_used(name))
        {
            rules.ignore(&name);
        }
        Ok(Self::survey(inputs, opener.options(), rules, assignment, runner)?.0)
    }

    pub(crate) fn survey(
        inputs: Vec<Input>,
        options: &ReadOptions,
        rules: Inference,
        assignment: Assignment,
        runner: &Runner,
    ) -> Result<(Self, Outcome)> {
        let outcome =
            read(&ReadJob { inputs: &inputs, first_input: 0, options, assignment, destination: None }, rules, runner)?;
        let typed = |name: &str| (name.to_owned(), outcome.inference.column_type(name).unwrap_or(ColumnType::TEXT));
        let scan = Self {
            options: options.clone(),
            inference: outcome.inference.clone(),
            partitions: outcome.tasks.clone(),
            columns: outcome.columns(&inputs, std::iter::empty())?.into_iter().map(typed).collect(),
            rows: outcome.rows(),
            notes: outcome.notes(&inputs)?,
            inputs,
        };
        Ok((scan, outcome))
    }

    /// Adds the columns that were `seen` in earlier input or are `declared`, as NULL, and notes its own as seen.
    pub(crate) fn with_columns(
        mut self,
        seen: &mut Vec<(String, ColumnType)>,
        declared: &[(String, ColumnType)],
    ) -> Self {
        let own: HashMap<String, usize> = self.columns.iter().map(|(name, _)| name.clone()).zip(0..).collect();
        let mut earlier: HashMap<String, ColumnType> = seen.iter().cloned().collect();
        let typed = self.columns.iter().filter(|(name, _)| self.inference.column_type(name).is_some());
        seen.extend(typed.filter(|(name, _)| !earlier.contains_key(name)).cloned());
        earlier.extend(declared.iter().cloned());
        for (name, _) in seen.iter().chain(declared) {
            match (earlier.remove(name), own.get(name)) {
                (Some(known), None) => self.columns.push((name.clone(), known)),
                (Some(known), Some(&at)) if self.inference.column_type(name).is_none() => self.columns[at].1 = known,
                _ => {}
            }
        }
        self
    }

    pub fn columns(&self) -> &[(String, ColumnType)] {
        &self.columns
    }

    /// The schema of the batches for these indices of [`Self::columns`].
    pub fn schema(&self, projection: &[usize]) -> SchemaRef {
        let field = |&index: &usize| Field::new(&self.columns[index].0, self.columns[index].1.arrow(), true);
        Arc::new(Schema::new(projection.iter().map(field).collect::<Vec<_>>()))
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// How many runs of rows there are, in input order, each of which one thread can read.
    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    /// Hands `sink` each batch of a partition, with the name of its source, until it breaks. Blocks.
    pub fn read(
        &self,
        partition: usize,
        projection: &[usize],
        sink: &mut dyn FnMut(RecordBatch, &str) -> ControlFlow<()>,
    ) -> Result<()> {
        self.read_with(partition, projection, false, &mut |batch, input, _| {
            sink(batch, self.inputs[input].source.name())
        })
    }

    /// Marks the JSON columns of a batch that has all the columns, so that they are written as JSON.
    pub fn mark_json(&self, batch: RecordBatch) -> RecordBatch {
        let field = |(name, column_type): &(String, ColumnType)| {
            let field = Field::new(name, column_type.arrow(), true);
            if *column_type == ColumnType::JSON { json_field(field) } else { field }
        };
        let schema = Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(schema, batch.columns().to_vec(), &options).unwrap_or(batch)
    }

    /// Makes bad records of the rows with these ascending indices, each with the index of its input.
    pub(crate) fn bad_records(&self, rows: Vec<(u64, Reason)>) -> Result<Vec<(usize, BadRecord)>> {
        let (columns, mut rows): (Vec<usize>, _) = ((0..self.columns.len()).collect(), rows.into_iter().peekable());
        let (mut found, mut end) = (Vec::new(), 0);
        for (partition, (_, count)) in self.partitions.iter().enumerate() {
            let mut start = end;
            end += count;
            if rows.peek().is_none_or(|(row, _)| *row >= end) {
                continue;
            }
            self.read_with(partition, &columns, true, &mut |batch, input, positions| {
                let batch = self.mark_json(batch);
                while let Some((row, reason)) = rows.next_if(|(row, _)| *row < start + positions.len() as u64) {
                    let at = (row - start) as usize;
                    let record = json_lines(&batch.slice(at, 1)).unwrap_or_default().trim_ascii_end().to_vec();
                    found.push((input, BadRecord { position: positions[at], reason, record }));
                }
                start += positions.len() as u64;
                ControlFlow::Continue(())
            })?;
        }
        Ok(found)
    }

    fn read_with(&self, partition: usize, projection: &[usize], with_positions: bool, sink: &mut Sink) -> Result<()> {
        let schema = self.schema(projection);
        let demand = Demand::Columns(schema.fields().iter().map(|field| field.name().clone()).collect());
        let assignment = Assignment { demand, tolerated: u64::MAX, digests: false };
        let decoder = Decoder::new(&self.options, &self.inference, &assignment);
        let mut decoder = if with_positions { decoder.with_positions() } else { decoder };
        let (parts, surveyed_rows) = &self.partitions[partition];
        let mut rows = 0;
        for (index, part) in parts.iter().enumerate() {
            let source = &self.inputs[part.source].source;
            let changed = || Error::Changed(source.name().to_owned());
            let read = decoder.read(source, part, &mut |batch| {
                let rows = record_batch(&schema, &batch).ok_or_else(|| Stop::Failed(changed()))?;
                let is_enough = batch.rows > 0 && sink(rows, part.source, &batch.positions).is_break();
                if is_enough { Err(Stop::Enough) } else { Ok(()) }
            });
            match read {
                Ok(report) if report.problem.is_none() && !decoder.is_spoiled() => rows += report.tally.rows,
                Ok(_) => return Err(changed()),
                Err(Stop::Enough) => break,
                Err(Stop::Failed(error)) => return Err(error),
            }
            if index + 1 == parts.len() && rows != *surveyed_rows {
                return Err(changed());
            }
        }
        Ok(())
    }
}

/// `None` if a column does not have the type that the survey found.
fn record_batch(schema: &SchemaRef, batch: &Batch) -> Option<RecordBatch> {
    let present: HashMap<&str, _> = batch.columns.iter().map(|column| (&*column.name, column)).collect();
    let array = |field: &Arc<Field>| -> ArrayRef {
        match present.get(field.name().as_str()).filter(|column| !column.values.is_empty()) {
            Some(column) => column.dense(batch.rows),
            None => new_null_array(field.data_type(), batch.rows as usize),
        }
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.rows as usize));
    RecordBatch::try_new_with_options(schema.clone(), schema.fields().iter().map(array).collect(), &options).ok()
}
