//! Reads pending rows, and sends a program those whose answer is not known or on its way.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use shardmill_dataset::{Derivation, ERROR_SUFFIX, ShardRecord, Snapshot};
use shardmill_extract::Feed;
use shardmill_formats::output::json_field;
use shardmill_schema::ColumnType;
use shardmill_shard::{ColumnRef, ShardView, hash_rows};

use super::Result;
use super::formulas::{Prepared, columns_named};
use super::scope::Work;
use super::sheet::{Cell, Sheet, rows_of};

/// What a row's result will be.
#[derive(Clone, Copy)]
pub(super) enum Ticket {
    Ready(Cell),
    /// The answer for the input with this number. Only the row that it was sent for takes a failure.
    Answer {
        input: u32,
        is_own: bool,
    },
}

impl From<Cell> for Ticket {
    fn from(cell: Cell) -> Self {
        Self::Ready(cell)
    }
}

/// Rows that have been read, ascending.
pub(super) struct Chunk {
    pub shard: Arc<ShardRecord>,
    pub rows: Vec<u32>,
    pub tickets: Vec<Ticket>,
}

/// The inputs that have been sent, numbered from 0.
#[derive(Default)]
pub(super) struct Memo {
    /// By 96 bits of their hash, as keys are told apart. Memory that is touched for the first time is dear.
    numbers: HashMap<[u32; 3], u32, foldhash::fast::FixedState>,
    pub sent: u32,
    /// A failure is not reused: other rows with that input are each sent themselves.
    pub failed: RoaringTreemap,
}

pub(super) struct Feeder<'a> {
    pub snapshot: &'a Snapshot,
    pub derivation: &'a Derivation,
    pub prepared: &'a Prepared,
    /// The current column, if this is its candidate and has the same program.
    pub donor: Option<(&'a Derivation, Prepared)>,
    pub sheet: &'a Mutex<Sheet>,
    pub memo: &'a mut Memo,
    pub feed: &'a mut Feed,
    pub chunks: Sender<Chunk>,
}

impl Feeder<'_> {
    /// Ends early, and without an error, if the pool is stopped.
    pub fn feed(mut self, work: &[Work]) -> Result<()> {
        let columns = columns_named(self.derivation, &self.derivation.definition.arguments);
        let field = |(name, (_, kind)): (&String, &ColumnRef)| {
            let field = Field::new(name, kind.arrow(), true);
            if *kind == ColumnType::JSON { json_field(field) } else { field }
        };
        let fields: Vec<_> = self.derivation.definition.arguments.iter().zip(&columns).map(field).collect();
        let schema = Arc::new(Schema::new(fields));
        for (shard, rows) in work {
            let view = self.snapshot.view_once(shard);
            let donated = self.donor.as_ref().map(|(donor, _)| self.source_of(donor, shard)).transpose()?;
            for rows in rows_of(rows).chunks(view.rows_at_a_time(&columns)?) {
                let before = self.memo.sent;
                if !self.feed_rows((shard, &view), donated, rows, (&columns, &schema))? {
                    return Ok(());
                }
                // Inputs that have not repeated yet hardly will, and growing the table step by step costs double.
                if before == 0 && self.memo.sent as usize == rows.len() {
                    self.memo.numbers.reserve(work.iter().map(|(_, rows)| rows.len() as usize).sum());
                }
            }
        }
        self.feed.flush();
        Ok(())
    }

    fn source_of(&self, donor: &Derivation, shard: &ShardRecord) -> Result<u32> {
        let outputs = donor.outputs.iter().filter(|(suffix, _)| suffix != ERROR_SUFFIX);
        let typed =
            outputs.filter_map(|(suffix, id)| Some((suffix.clone(), (*id, self.snapshot.settled_type_of(*id)?))));
        self.sheet.lock().add_stored(self.snapshot.view(shard), typed.collect())
    }

    /// Returns whether the pool takes more.
    fn feed_rows(
        &mut self,
        (shard, view): (&Arc<ShardRecord>, &ShardView),
        donated: Option<u32>,
        rows: &[u32],
        (columns, schema): (&[ColumnRef], &SchemaRef),
    ) -> Result<bool> {
        let selection = self.prepared.select(view, rows, &mut self.sheet.lock())?;
        let inputs = RecordBatch::try_new(schema.clone(), view.take(columns, &selection.rows)?)?;
        let hashes = hash_rows(inputs.columns());
        let reusable = self.reusable(shard, view, &selection.rows, &hashes)?;
        let Memo { numbers, sent, failed } = &mut *self.memo;
        let ticket = |(at, hash): (usize, u128)| {
            if let Some(source) = donated.filter(|_| reusable[at]) {
                return Ticket::Ready(Cell { source, row: selection.rows[at] });
            }
            match numbers.entry([hash as u32, (hash >> 32) as u32, (hash >> 64) as u32]) {
                Entry::Occupied(known) if !failed.contains(u64::from(*known.get())) => {
                    return Ticket::Answer { input: *known.get(), is_own: false };
                }
                Entry::Occupied(_) => {}
                Entry::Vacant(new) => _ = new.insert(*sent),
            }
            *sent += 1;
            Ticket::Answer { input: *sent - 1, is_own: true }
        };
        let tickets: Vec<_> = hashes.into_iter().enumerate().map(ticket).collect();
        let is_sent =
            BooleanArray::from_iter(tickets.iter().map(|ticket| matches!(ticket, Ticket::Answer { is_own: true, .. })));
        // Before the rows are sent, so that no answer arrives ahead of its row.
        let chunk = Chunk { shard: shard.clone(), rows: rows.to_vec(), tickets: selection.merge(tickets) };
        if self.chunks.send(chunk).is_err() {
            return Ok(false);
        }
        match self.feed.send(&filter_record_batch(&inputs, &is_sent)?) {
            Err(shardmill_extract::Error::Stopped) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }

    /// For each of `rows`, whether the donor has computed it from the same input.
    fn reusable(&self, shard: &ShardRecord, view: &ShardView, rows: &[u32], hashes: &[u128]) -> Result<Vec<bool>> {
        let Some((donor, prepared)) = &self.donor else { return Ok(Vec::new()) };
        let (done, selection) = (shard.states(donor.id).done, prepared.select(view, rows, &mut Sheet::default())?);
        let old = hash_rows(&view.take(&columns_named(donor, &donor.definition.arguments), rows)?);
        let was_selected = |at: usize| selection.others.get(at).is_none_or(Option::is_none);
        Ok((0..rows.len()).map(|at| done.contains(rows[at]) && was_selected(at) && old[at] == hashes[at]).collect())
    }
}
