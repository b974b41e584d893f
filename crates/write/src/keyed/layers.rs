//! Writes what was resolved: patches, new shards and tombstones.

use std::sync::{Mutex, PoisonError};

use arrow::array::Array;
use roaring::{MultiOps, RoaringBitmap};
use shardmill_dataset::{Dataset, LayerUpload, NewLayer, NewShard, Snapshot, SourceRef};
use shardmill_schema::{Column, MAX_SHARD_ROWS};
use shardmill_shard::{KeyHash, LayerWriter, ShardView, hash_keys};

use super::cells::Chunk;
use super::resolve::{LastOrder, Row, Steps};
use super::{Merge, Purpose, all_rows};
use crate::Result;
use crate::gather::{Gather, ROWS_AT_A_TIME, on_either, pick};

/// A layer, and the rows that it speaks for.
type Patch = (NewLayer, RoaringBitmap);

/// Dropping it removes the files that it has written, unless they are [kept](Self::keep_files).
pub(super) struct Writer<'a> {
    merge: &'a Merge<'a>,
    dataset: &'a Dataset,
    base: Option<&'a Snapshot>,
    files: Mutex<Vec<String>>,
}

/// A layer whose file and slots come into being with their first cells.
struct Draft<'a> {
    dataset: &'a Dataset,
    writer: Option<LayerWriter<LayerUpload>>,
    /// By the index of a column of the merge.
    slots: Vec<Option<usize>>,
    names: Vec<String>,
    /// By slot, the rows that it has been given a value or NULL for.
    covers: Vec<RoaringBitmap>,
}

impl Draft<'_> {
    fn writer(&mut self) -> Result<&mut LayerWriter<LayerUpload>> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => LayerWriter::new(self.dataset.create_layer()?),
        };
        Ok(self.writer.insert(writer))
    }

    fn append(&mut self, index: usize, column: &Column, rows: &[u32], values: &dyn Array) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let slot = match self.slots[index] {
            Some(slot) => slot,
            None => {
                self.names.push(column.name.clone());
                self.covers.push(RoaringBitmap::new());
                self.writer()?.add_column(column.token_index)
            }
        };
        self.slots[index] = Some(slot);
        self.writer()?.append_at(slot, column.column_type, rows, values)?;
        self.covers[slot].extend(rows);
        Ok(())
    }

    /// Limits each slot for which `is_needed` to the rows that it has been given.
    fn write_covers(&mut self, is_needed: impl Fn(&RoaringBitmap) -> bool) -> Result<()> {
        for (slot, mut cover) in std::mem::take(&mut self.covers).into_iter().enumerate() {
            if is_needed(&cover) {
                cover.optimize();
                self.writer()?.cover(slot, cover);
            }
        }
        Ok(())
    }
}

impl<'a> Writer<'a> {
    pub fn new(merge: &'a Merge, dataset: &'a Dataset, base: Option<&'a Snapshot>) -> Self {
        Self { merge, dataset, base, files: Mutex::default() }
    }

    pub fn keep_files(mut self) {
        self.files = Mutex::default();
    }

    /// For each stored shard, the patch that its rows need.
    pub fn patches(&self, views: &[ShardView], rows: Vec<Vec<Row>>) -> Result<Vec<Option<Patch>>> {
        let tasks: Vec<_> = views.iter().zip(rows.into_iter().map(Mutex::new)).collect();
        self.merge.runner.map(&tasks, |(view, rows)| {
            let mut rows = std::mem::take(&mut *rows.lock().unwrap_or_else(PoisonError::into_inner));
            rows.sort_unstable_by_key(|row| row.position);
            self.patch(view, &rows)
        })
    }

    fn patch(&self, view: &ShardView, rows: &[Row]) -> Result<Option<Patch>> {
        let (staged, mut draft) = (self.merge.staged, self.draft());
        let columns =
            self.merge.columns.iter().enumerate().filter(|(_, column)| !staged.roles.key.contains(&column.name));
        for rows in rows.chunks(ROWS_AT_A_TIME) {
            let (chunk, is_load) = (Chunk::new(staged, rows), !matches!(self.merge.purpose, Purpose::Update));
            let origins = Vec::from_iter(rows.iter().filter(|_| is_load).map(|row| (0, row.position)));
            let stored = Gather::new(std::slice::from_ref(view), &origins);
            for (index, column) in columns.clone() {
                let home = self.base.and_then(|base| base.column(&column.name)).map(|stored| (view, stored.id));
                // A load writes only what differs, and a row that is NULL on both sides does not.
                let mut few = None;
                if is_load && let given @ Some(_) = chunk.rows_with_value(column)? {
                    let held =
                        home.map_or(Ok(Some(Vec::new())), |(_, id)| stored.places_with_value(id, column.column_type))?;
                    few = on_either(given, held).map(|places| pick(rows, &places));
                }
                let (rows, own) = (few.as_deref().unwrap_or(rows), few.as_ref().map(|few| Chunk::new(staged, few)));
                let chunk = own.as_ref().unwrap_or(&chunk);
                let Some(mut cells) = chunk.cells(column, home)? else { continue };
                if is_load {
                    cells = chunk.differing(cells, column, home)?;
                }
                let positions: Vec<u32> = cells.rows.iter().map(|&index| rows[index].position).collect();
                draft.append(index, column, &positions, &cells.values)?;
            }
        }
        if draft.covers.is_empty() {
            return Ok(None);
        }
        let covered = draft.covers.iter().union();
        draft.write_covers(|_| true)?;
        Ok(Some((self.finish(draft, view.rows())?, covered)))
    }

    /// New shards of these rows, which have no source.
    pub fn shards(&self, rows: &[Row]) -> Result<Vec<NewShard>> {
        self.merge.runner.map(&Vec::from_iter(rows.chunks(MAX_SHARD_ROWS as usize)), |rows| self.shard(rows))
    }

    /// The rows of a staged shard that are not `dead`, if there are any, as a shard of their own.
    pub fn rest_of(&self, index: u32, dead: &RoaringBitmap) -> Result<Option<NewShard>> {
        let row = |row| Row { position: 0, is_fresh: true, steps: Steps::One((index, row)), protected: None };
        let rows: Vec<Row> = (all_rows(&self.merge.staged.views[index as usize]) - dead).into_iter().map(row).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let owners: Vec<_> = rows.iter().filter_map(|row| self.merge.staged.source_of(row.steps.first())).collect();
        let sources = owners.chunk_by(|a, b| a == b).map(|run| (run.len() as u32, SourceRef(run[0]))).collect();
        Ok(Some(NewShard { sources, ..self.shard(&rows)? }))
    }

    fn shard(&self, all: &[Row]) -> Result<NewShard> {
        let (staged, mut draft) = (self.merge.staged, self.draft());
        for (rows, first) in all.chunks(ROWS_AT_A_TIME).zip((0..).step_by(ROWS_AT_A_TIME)) {
            let (chunk, mut key) = (Chunk::new(staged, rows), vec![None; staged.roles.key.len()]);
            for (index, column) in self.merge.columns.iter().enumerate() {
                let Some(cells) = chunk.cells(column, None)? else { continue };
                let positions: Vec<u32> = cells.rows.iter().map(|&index| first + index as u32).collect();
                draft.append(index, column, &positions, &cells.values)?;
                if let Some(part) = staged.roles.key.iter().position(|name| *name == column.name) {
                    key[part] = Some(cells.values);
                }
            }
            draft.writer()?.index_keys(&hash_keys(&Vec::from_iter(key.into_iter().flatten())));
        }
        let rows = all.len() as u32;
        // Either way the other rows read as NULL, but a baseline may fill only those.
        draft.write_covers(|cover| cover.len() < rows.into())?;
        Ok(NewShard { rows, layer: self.finish(draft, rows)?, sources: Vec::new() })
    }

    pub fn tombstones(&self, keys: &[(KeyHash, LastOrder)]) -> Result<Vec<NewShard>> {
        keys.chunks(MAX_SHARD_ROWS as usize).map(|keys| self.tombstone_shard(keys)).collect()
    }

    fn tombstone_shard(&self, keys: &[(KeyHash, LastOrder)]) -> Result<NewShard> {
        let (staged, mut draft) = (self.merge.staged, self.draft());
        let (mut given, mut inherited) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
        for &(key, order) in keys {
            match order {
                LastOrder::Staged(origin) => given.extend([(key, origin)]),
                LastOrder::Stored(origin) => inherited.extend([(key, origin)]),
            }
        }
        draft.names.push(staged.roles.order.clone().unwrap_or_default());
        let writer = draft.writer()?;
        let slot = writer.add_column(false);
        writer.index_keys(&given.0);
        writer.index_keys(&inherited.0);
        if let Some(Column { name, column_type, .. }) = self.merge.order_column() {
            if let Some(values) = staged.values(&Gather::new(&staged.views, &given.1), name, *column_type)? {
                writer.append(slot, *column_type, 0, &values)?;
            }
            if let Some((base, stored)) = self.base.zip(self.base.and_then(Snapshot::order_column)) {
                let views = Vec::from_iter(base.shards()?.iter().map(|shard| base.view(shard)));
                let values = Gather::new(&views, &inherited.1).column(stored.id, *column_type)?;
                writer.append(slot, *column_type, given.0.len() as u32, &values)?;
            }
        }
        let rows = keys.len() as u32;
        Ok(NewShard { rows, layer: self.finish(draft, rows)?, sources: Vec::new() })
    }

    fn draft(&self) -> Draft<'a> {
        let slots = vec![None; self.merge.columns.len()];
        Draft { dataset: self.dataset, writer: None, slots, names: Vec::new(), covers: Vec::new() }
    }

    fn finish(&self, draft: Draft, rows: u32) -> Result<NewLayer> {
        let (upload, summary) = draft.writer.expect("a layer with rows has been written to").finish(rows)?;
        let file = upload.finish()?;
        self.files.lock().unwrap_or_else(PoisonError::into_inner).push(file.clone());
        Ok(NewLayer { file, summary, columns: draft.names })
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        for file in self.files.get_mut().unwrap_or_else(PoisonError::into_inner) {
            self.dataset.discard_layer(file).ok();
        }
    }
}
