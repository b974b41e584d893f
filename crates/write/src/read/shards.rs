//! Writes batches as shards.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::BooleanArray;
use shardmill_dataset::{Dataset, NewLayer, NewShard, SourceRef};
use shardmill_formats::{Batch, Roles};
use shardmill_schema::{ColumnType, MAX_SHARD_ROWS};
use shardmill_shard::{KeyHash, LayerWriter, hash_keys};

use super::stage::{Memory, Output, discard};
use crate::Result;

#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub dataset: &'a Dataset,
    /// Where the shards go instead of into the dataset.
    pub memory: Option<&'a Memory>,
    pub roles: &'a Roles,
    /// The columns that get an index of their words.
    pub token_indexed: &'a [String],
    /// A shard ends after this much input. It matters for a source whose size could only be estimated.
    pub most_work: u64,
}

/// The name of the column that marks where an update's JSON says `null` for another.
pub(crate) fn null_marks(name: &str) -> String {
    format!("\0null {name}")
}

/// Dropping it unfinished removes what it has written.
pub(super) struct ShardBuilder<'a> {
    destination: Destination<'a>,
    open: Option<OpenShard<'a>>,
    finished: Vec<NewShard>,
}

struct OpenShard<'a> {
    writer: LayerWriter<Output<'a>>,
    rows: u32,
    work: u64,
    /// By a batch's column index.
    slots: Vec<Option<usize>>,
    null_slots: HashMap<usize, usize>,
    names: Vec<String>,
    sources: Vec<(u32, SourceRef)>,
}

impl<'a> ShardBuilder<'a> {
    pub fn new(destination: Destination<'a>) -> Self {
        Self { destination, open: None, finished: Vec::new() }
    }

    pub fn add(&mut self, source: usize, batch: &Batch) -> Result<()> {
        let mut start = 0;
        while start < batch.rows {
            let shard = match &mut self.open {
                Some(shard) => shard,
                None => {
                    self.open.insert(OpenShard::new(Output::new(self.destination.dataset, self.destination.memory)?))
                }
            };
            let end = batch.rows.min(start + MAX_SHARD_ROWS - shard.rows);
            shard.index_keys(batch, start..end, &self.destination.roles.key);
            if self.destination.roles.actions.is_some() {
                shard.mark_nulls(batch, start..end)?;
            }
            shard.append(SourceRef(source), batch, start..end, self.destination.token_indexed)?;
            if shard.rows == MAX_SHARD_ROWS || shard.work >= self.destination.most_work {
                self.close()?;
            }
            start = end;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<NewShard>> {
        self.close()?;
        Ok(std::mem::take(&mut self.finished))
    }

    fn close(&mut self) -> Result<()> {
        if let Some(OpenShard { writer, rows, names, sources, .. }) = self.open.take() {
            let (upload, summary) = writer.finish(rows)?;
            self.finished.push(NewShard {
                rows,
                layer: NewLayer { file: upload.finish(summary.seal)?, summary, columns: names },
                sources,
            });
        }
        Ok(())
    }
}

impl Drop for ShardBuilder<'_> {
    fn drop(&mut self) {
        discard(self.destination.dataset, &self.finished);
    }
}

impl<'a> OpenShard<'a> {
    fn new(upload: Output<'a>) -> Self {
        Self {
            writer: LayerWriter::new(upload),
            rows: 0,
            work: 0,
            slots: Vec::new(),
            null_slots: HashMap::new(),
            names: Vec::new(),
            sources: Vec::new(),
        }
    }

    fn index_keys(&mut self, batch: &Batch, rows: Range<u32>, key: &[String]) {
        if key.is_empty() {
            return;
        }
        let part = |name: &String| {
            let column = batch.columns.iter().find(|column| *column.name == **name)?;
            let is_scalar = matches!(column.column_type, ColumnType::Scalar(_));
            is_scalar.then(|| column.dense(batch.rows).slice(rows.start as usize, rows.len()))
        };
        // A batch without a usable key belongs to a task that runs again, or to a job that is about to fail.
        let parts: Option<Vec<_>> = key.iter().map(part).collect();
        self.writer.index_keys(&parts.map_or_else(|| vec![KeyHash::default(); rows.len()], |parts| hash_keys(&parts)));
    }

    fn mark_nulls(&mut self, batch: &Batch, rows: Range<u32>) -> Result<()> {
        for column in batch.columns.iter().filter(|column| !column.stated_nulls.is_empty()) {
            let slot = *self.null_slots.entry(column.index).or_insert_with(|| {
                self.names.push(null_marks(&column.name));
                self.writer.add_column(false)
            });
            let within = column.stated_nulls.iter().filter(|row| rows.contains(row));
            let mut marked: Vec<u32> = within.map(|row| row - rows.start + self.rows).collect();
            marked.dedup();
            self.writer.append_at(slot, ColumnType::BOOLEAN, &marked, &BooleanArray::from(vec![true; marked.len()]))?;
        }
        Ok(())
    }

    fn append(&mut self, source: SourceRef, batch: &Batch, rows: Range<u32>, token_indexed: &[String]) -> Result<()> {
        let mut shard_rows = Vec::new();
        for column in batch.columns.iter().filter(|column| !column.values.is_empty()) {
            self.slots.resize(self.slots.len().max(column.index + 1), None);
            let slot = *self.slots[column.index].get_or_insert_with(|| {
                self.names.push(column.name.to_string());
                self.writer.add_column(token_indexed.iter().any(|name| **name == *column.name))
            });
            let [first, end] = [rows.start, rows.end].map(|row| match &column.rows {
                Some(present) => present.partition_point(|&other| other < row),
                None => row as usize,
            });
            let slice = (end - first < column.values.len()).then(|| column.values.slice(first, end - first));
            let values = slice.as_ref().unwrap_or(&column.values).as_ref();
            match &column.rows {
                None => self.writer.append(slot, column.column_type, self.rows, values)?,
                Some(present) => {
                    shard_rows.clear();
                    shard_rows.extend(present[first..end].iter().map(|row| row - rows.start + self.rows));
                    self.writer.append_at(slot, column.column_type, &shard_rows, values)?;
                }
            }
        }
        let count = rows.end - rows.start;
        match self.sources.last_mut() {
            Some((run, last)) if *last == source => *run += count,
            _ => self.sources.push((count, source)),
        }
        self.rows += count;
        self.work += batch.work;
        Ok(())
    }
}
