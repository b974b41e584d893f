//! Computed values on their way into layers. Each is held once, however many rows take it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::{cast, interleave, take};
use roaring::RoaringBitmap;
use shardmill_dataset::{ERROR_SUFFIX, Filled, NewLayer, ShardRecord, Snapshot};
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::{ColumnRef, LayerWriter, MOST_ROWS_AT_A_TIME, ShardView, hash_rows};

use super::{Error, Result};

/// A layer's numbers and lists wait in memory until it is finished.
const LAYER_BYTES: u64 = 64 << 20;
const BYTES_AT_A_TIME: u64 = 8 << 20;

/// One of a derivation's outputs, by its suffix, and values for it.
pub(super) type Field = (String, ColumnType, ArrayRef);

/// Where a row's result is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cell {
    pub source: u32,
    pub row: u32,
}

impl Cell {
    /// NULL in every field, and no error.
    pub const NULL: Self = Self { source: 0, row: 0 };
    /// No result at all, in less room than an `Option`.
    pub const AWAITED: Self = Self { source: 0, row: 1 };
}

enum Values {
    Memory(Vec<ArrayRef>),
    Stored(Box<ShardView>, Vec<ColumnRef>),
}

struct Source {
    fields: Vec<(String, ColumnType)>,
    values: Values,
    row_bytes: u64,
}

impl Source {
    fn empty() -> Self {
        Self { fields: Vec::new(), values: Values::Memory(Vec::new()), row_bytes: 0 }
    }
}

pub(super) struct Sheet {
    sources: Vec<Source>,
    errors: HashMap<String, Cell>,
    shared: foldhash::HashMap<u128, Cell>,
    shared_type: Option<ColumnType>,
}

impl Default for Sheet {
    fn default() -> Self {
        Self { sources: vec![Source::empty()], errors: HashMap::new(), shared: Default::default(), shared_type: None }
    }
}

impl Sheet {
    fn push(&mut self, source: Source) -> u32 {
        self.sources.push(source);
        self.sources.len() as u32 - 1
    }

    /// Returns the source's number.
    pub fn add(&mut self, fields: Vec<Field>) -> u32 {
        let bytes = |(_, _, values): &Field| (values.get_buffer_memory_size() / values.len().max(1)) as u64;
        let row_bytes = fields.iter().map(bytes).sum();
        let (fields, values) = fields.into_iter().map(|(suffix, kind, values)| ((suffix, kind), values)).unzip();
        self.push(Source { fields, values: Values::Memory(values), row_bytes })
    }

    /// Adds a batch of values, and gives a cell for each. While the values are few, equal ones share a cell and a batch
    /// without a new one is not kept, so that writing reads from the processor's cache.
    pub fn add_sharing(&mut self, fields: Vec<Field>, count: usize, cells: &mut Vec<Cell>) {
        const MOST_SHARED: usize = 4096;
        let source = self.sources.len() as u32;
        let (before, own) = (self.shared.len(), (0..count as u32).map(|row| Cell { source, row }));
        match &fields[..] {
            [(_, kind, values)] if before < MOST_SHARED && *self.shared_type.get_or_insert(*kind) == *kind => {
                let hashes = hash_rows(std::slice::from_ref(values));
                cells.extend(own.zip(hashes).map(|(own, hash)| *self.shared.entry(hash).or_insert(own)));
                if self.shared.len() == before {
                    return;
                }
            }
            _ => cells.extend(own),
        }
        self.add(fields);
    }

    /// Values that a shard has in these columns.
    pub fn add_stored(&mut self, view: ShardView, columns: Vec<(String, ColumnRef)>) -> Result<u32> {
        let (fields, columns): (_, Vec<_>) = columns.into_iter().map(|(suffix, read)| ((suffix, read.1), read)).unzip();
        let row_bytes = view.row_bytes(&columns)?;
        Ok(self.push(Source { fields, values: Values::Stored(Box::new(view), columns), row_bytes }))
    }

    /// Values that have been written already, by their rows in that shard.
    pub fn add_written(&mut self, snapshot: &Snapshot, filled: &Filled) -> Result<u32> {
        let slots = filled.layer.columns.iter().zip(&filled.layer.summary.columns).zip((0..).map(ColumnId));
        let columns = slots.filter_map(|((suffix, slot), id)| Some((suffix.clone(), (id, slot.column_type?))));
        let ids = (0..filled.layer.columns.len() as u32).map(ColumnId).collect();
        self.add_stored(snapshot.open_new(filled.shard.rows, &filled.layer, ids), columns.collect())
    }

    pub fn error(&mut self, message: &str) -> Cell {
        if let Some(&cell) = self.errors.get(message) {
            return cell;
        }
        let text = Arc::new(StringViewArray::from_iter_values([message]));
        let cell = Cell { source: self.add(vec![(ERROR_SUFFIX.into(), ColumnType::TEXT, text)]), row: 0 };
        self.errors.insert(message.to_owned(), cell);
        cell
    }

    pub fn first_error(&self) -> Option<&str> {
        self.errors.iter().min_by_key(|(_, cell)| cell.source).map(|(message, _)| message.as_str())
    }

    /// Frees a source that no cell names any more.
    pub fn release(&mut self, source: u32) {
        self.sources[source as usize] = Source::empty();
    }

    /// Writes a cell for each of the shard's ascending `rows`, in as many layers as their size calls for.
    pub fn write(
        &self,
        snapshot: &Snapshot,
        shard: &Arc<ShardRecord>,
        rows: &[u32],
        cells: &[Cell],
    ) -> Result<Vec<Filled>> {
        let mut is_used = vec![false; self.sources.len()];
        cells.iter().for_each(|cell| is_used[cell.source as usize] = true);
        let used = || self.sources.iter().zip(&is_used).filter_map(|(source, is_used)| is_used.then_some(source));
        let mut fields: Vec<(String, ColumnType)> = Vec::new();
        for (suffix, given) in used().flat_map(|source| &source.fields) {
            let Some((_, held)) = fields.iter_mut().find(|(known, _)| known == suffix) else {
                fields.push((suffix.clone(), *given));
                continue;
            };
            *held = held.widen(*given).ok_or(Error::Types { field: suffix.clone(), held: *held, given: *given })?;
        }
        if fields.is_empty() {
            // Even a layer of NULLs must say which rows it is about.
            fields.push((ERROR_SUFFIX.into(), ColumnType::TEXT));
        }
        let row_bytes = used().map(|source| source.row_bytes).max().unwrap_or(0).max(1);
        let at_a_time = (BYTES_AT_A_TIME / row_bytes).clamp(1, MOST_ROWS_AT_A_TIME as u64) as usize;
        let per_layer = (LAYER_BYTES / row_bytes).max(1) as usize;
        let layer = |(rows, cells)| self.write_layer(snapshot, shard, &fields, (rows, cells), at_a_time);
        rows.chunks(per_layer).zip(cells.chunks(per_layer)).map(layer).collect()
    }

    fn write_layer(
        &self,
        snapshot: &Snapshot,
        shard: &Arc<ShardRecord>,
        fields: &[(String, ColumnType)],
        (rows, cells): (&[u32], &[Cell]),
        at_a_time: usize,
    ) -> Result<Filled> {
        let mut writer = LayerWriter::new(snapshot.dataset().create_layer()?);
        let slots: Vec<_> = fields.iter().map(|_| writer.add_column(false)).collect();
        let mut failed = RoaringBitmap::new();
        for (rows, cells) in rows.chunks(at_a_time).zip(cells.chunks(at_a_time)) {
            for ((values, (suffix, kind)), &slot) in self.gather(cells, fields)?.iter().zip(fields).zip(&slots) {
                writer.append_at(slot, *kind, rows, values)?;
                if suffix == ERROR_SUFFIX {
                    failed.extend((0..rows.len()).filter(|&at| values.is_valid(at)).map(|at| rows[at]));
                }
            }
        }
        let computed = bitmap_of(rows);
        let mut covered = computed.clone();
        if rows.len() as u64 == shard.live_rows() {
            // Without a cover the layer is the column's base, and queries use its dictionary and index.
            covered.insert_range(0..shard.rows);
        } else {
            slots.iter().for_each(|&slot| writer.cover(slot, covered.clone()));
        }
        let (upload, summary) = writer.finish(shard.rows)?;
        let columns = fields.iter().map(|(suffix, _)| suffix.clone()).collect();
        let layer = NewLayer { file: upload.finish()?, summary, columns };
        Ok(Filled { shard: shard.clone(), layer, covered, done: computed - &failed, failed })
    }

    /// For each field, the value of each cell.
    fn gather(&self, cells: &[Cell], fields: &[(String, ColumnType)]) -> Result<Vec<ArrayRef>> {
        let (mut places, mut used) = (vec![usize::MAX; self.sources.len()], Vec::new());
        let mut picks = Vec::with_capacity(cells.len());
        for cell in cells {
            let place = &mut places[cell.source as usize];
            if *place == usize::MAX {
                *place = used.len();
                used.push(&self.sources[cell.source as usize]);
            }
            picks.push((*place, cell.row as usize));
        }
        let mut stored_rows = vec![Vec::new(); used.len()];
        let is_stored = |place: usize| matches!(used[place].values, Values::Stored(..));
        if (0..used.len()).any(is_stored) {
            picks.iter().filter(|pick| is_stored(pick.0)).for_each(|&(place, row)| stored_rows[place].push(row as u32));
            for rows in &mut stored_rows {
                rows.sort_unstable();
                rows.dedup();
            }
            for (place, row) in picks.iter_mut().filter(|pick| is_stored(pick.0)) {
                *row = stored_rows[*place].partition_point(|&other| (other as usize) < *row);
            }
        }
        let read = |(source, rows): (&&Source, &Vec<u32>)| match &source.values {
            Values::Memory(arrays) => Ok(arrays.clone()),
            Values::Stored(view, columns) => view.take(columns, rows),
        };
        let arrays = used.iter().zip(&stored_rows).map(read).collect::<shardmill_shard::Result<Vec<_>>>()?;
        let column = |(suffix, kind): &(String, ColumnType)| {
            let positions = used.iter().map(|source| source.fields.iter().position(|(own, _)| own == suffix));
            let positions: Vec<_> = positions.collect();
            let part = |(position, arrays): (&Option<usize>, &Vec<ArrayRef>)| match position {
                Some(position) => cast(&arrays[*position], &kind.arrow()),
                None => Ok(new_null_array(&kind.arrow(), 1)),
            };
            let parts = positions.iter().zip(&arrays).map(part).collect::<std::result::Result<Vec<_>, _>>()?;
            let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
            if let ([only], [Some(_)]) = (&parts[..], &positions[..]) {
                return take(*only, &UInt32Array::from_iter_values(picks.iter().map(|pick| pick.1 as u32)), None);
            }
            if !positions.contains(&None) {
                return interleave(&parts, &picks);
            }
            let own = |&(place, row): &(usize, usize)| (place, positions[place].map_or(0, |_| row));
            interleave(&parts, &picks.iter().map(own).collect::<Vec<_>>())
        };
        Ok(fields.iter().map(column).collect::<std::result::Result<_, _>>()?)
    }
}

/// Backfills mostly take long runs of rows, which are added whole.
pub(super) fn bitmap_of(ascending: &[u32]) -> RoaringBitmap {
    let mut rows = RoaringBitmap::new();
    ascending.chunk_by(|a, b| a + 1 == *b).for_each(|run| _ = rows.insert_range(run[0]..=run[run.len() - 1]));
    rows.optimize();
    rows
}

pub(super) fn rows_of(bitmap: &RoaringBitmap) -> Vec<u32> {
    let (mut rows, mut runs) = (Vec::with_capacity(bitmap.len() as usize), bitmap.iter());
    while let Some(run) = runs.next_range() {
        rows.extend(run);
    }
    rows
}
