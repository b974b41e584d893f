//! Builds a layer from Arrow arrays.

mod column;
mod keys;
mod numbers;
mod postings;
mod sink;
mod strings;
mod text;

use std::io::Write;

use arrow::array::Array;
use roaring::{MultiOps, RoaringBitmap};
use serde::{Deserialize, Serialize};
use shardmill_schema::{ColumnType, MAX_SHARD_ROWS};

use self::column::{ColumnWriter, Rows};
use self::sink::Sink;
use crate::encoding::Compressor;
use crate::layout::{ColumnSummary, Extent, Seal, Slot};
use crate::{Error, KeyHash, Result, values};

/// What the log needs to know about a finished layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerSummary {
    pub seal: Seal,
    /// By slot.
    pub columns: Vec<ColumnSummary>,
    /// Rows that some slot speaks for.
    pub covered: u32,
    /// The slots of numbers or times that are about in order.
    pub clustered: Vec<usize>,
}

#[derive(Default)]
struct SlotWriter {
    token_index: bool,
    column: Option<(ColumnType, ColumnWriter)>,
    values: u32,
    stored_bytes: u64,
    cover: Option<RoaringBitmap>,
}

/// Writes one layer. It picks each column's encoding and builds its dictionary and index.
///
/// Text that does not repeat goes out as it comes; everything else waits, packed, for [`Self::finish`].
pub struct LayerWriter<W> {
    out: W,
    sink: Sink,
    slots: Vec<SlotWriter>,
    keys: Vec<KeyHash>,
}

impl<W: Write> LayerWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, sink: Sink::default(), slots: Vec::new(), keys: Vec::new() }
    }

    /// Adds a column, at any time, and returns its slot. The log maps slots to column ids, so that tasks can find
    /// columns without agreeing on ids.
    pub fn add_column(&mut self, token_index: bool) -> usize {
        self.slots.push(SlotWriter { token_index, ..SlotWriter::default() });
        self.slots.len() - 1
    }

    /// Gives `values` to the rows from `first_row` on. Rows must ascend within a slot; those never given are NULL.
    ///
    /// `values` has the Arrow type of `ty`. If that differs from earlier calls, the column takes the type to which
    /// both widen; the caller has checked that the values allow it.
    pub fn append(&mut self, slot: usize, ty: ColumnType, first_row: u32, values: &dyn Array) -> Result<()> {
        self.append_rows(slot, ty, Rows::From(first_row), values)
    }

    /// Like [`Self::append`], for the given rows only. It costs by the values, not by the rows between them.
    pub fn append_at(&mut self, slot: usize, ty: ColumnType, rows: &[u32], values: &dyn Array) -> Result<()> {
        assert_eq!(rows.len(), values.len(), "one row for each value");
        self.append_rows(slot, ty, Rows::At(rows), values)
    }

    /// Makes a slot a patch that speaks only for `rows`; for the others, older layers stay in force.
    pub fn cover(&mut self, slot: usize, rows: RoaringBitmap) {
        self.slots[slot].cover = Some(rows);
    }

    /// Adds the next rows to the key index. Over all calls there is one hash for each row, in order.
    pub fn index_keys(&mut self, hashes: &[KeyHash]) {
        self.keys.extend_from_slice(hashes);
    }

    fn append_rows(&mut self, slot: usize, ty: ColumnType, rows: Rows<'_>, values: &dyn Array) -> Result<()> {
        let given = values.len() - values.null_count();
        if given == 0 {
            return Ok(());
        }
        let (slot, before) = (&mut self.slots[slot], self.sink.position());
        let (held, column) = slot.column.get_or_insert_with(|| (ty, ColumnWriter::new(ty, slot.token_index)));
        if *held == ty {
            column.append(rows, values, &mut self.sink)?;
        } else {
            let wider = held.widen(ty).ok_or(Error::Mismatch { held: *held, given: ty })?;
            if wider != *held {
                column.widen(held.scalar(), wider.scalar(), &mut self.sink)?;
                *held = wider;
            }
            column.append(rows, &values::widen(values, wider)?, &mut self.sink)?;
        }
        slot.values += given as u32;
        slot.stored_bytes += self.sink.position() - before;
        Ok(self.sink.drain_if_full(&mut self.out)?)
    }

    /// Ends a layer of `rows` rows. Flushing the output and making it durable is the caller's job.
    pub fn finish(mut self, rows: u32) -> Result<(W, LayerSummary)> {
        if rows > MAX_SHARD_ROWS {
            return Err(Error::TooLarge("rows"));
        }
        let covers: Option<Vec<_>> = self.slots.iter().map(|slot| slot.cover.as_ref()).collect();
        let covered = covers.map_or(rows, |covers| covers.union().len() as u32);
        let (mut slots, mut clustered) = (Vec::with_capacity(self.slots.len()), Vec::new());
        for slot in self.slots {
            let (slot, is_clustered) = slot.finish(rows, &mut self.sink)?;
            clustered.extend(is_clustered.then_some(slots.len()));
            slots.push(slot);
            self.sink.drain_if_full(&mut self.out)?;
        }
        let columns = slots.iter().map(|slot| slot.summary.clone()).collect();
        let mut keys = Extent::default();
        if !self.keys.is_empty() {
            assert_eq!(self.keys.len(), rows as usize, "one key for each row");
            let index = keys::write_key_index(&self.keys, &mut self.sink)?;
            keys = self.sink.directory(&index)?;
        }
        let seal = self.sink.finish(rows, slots, keys, &mut self.out)?;
        Ok((self.out, LayerSummary { seal, columns, covered, clustered }))
    }
}

impl SlotWriter {
    /// The slot, and whether it is clustered.
    fn finish(self, rows: u32, sink: &mut Sink) -> Result<(Slot, bool)> {
        let (before, mut is_clustered) = (sink.position(), false);
        let summary = ColumnSummary { column_type: None, values: self.values, stored_bytes: 0, range: None };
        let mut slot = Slot { summary, directory: Extent::default(), cover: Extent::default() };
        if let Some((column_type, column)) = self.column {
            let values = column.finish(rows, sink)?;
            slot.summary.column_type = Some(column_type);
            slot.summary.range = values.numbers().and_then(|numbers| numbers.range());
            is_clustered = slot.summary.range.is_some() && values.by_row().is_clustered();
            slot.directory = sink.directory(&values)?;
        }
        if let Some(cover) = self.cover {
            let mut bytes = Vec::new();
            cover.serialize_into(&mut bytes)?;
            slot.cover = sink.block(&bytes, &mut Compressor::default())?;
        }
        slot.summary.stored_bytes = self.stored_bytes + sink.position() - before;
        Ok((slot, is_clustered))
    }
}
