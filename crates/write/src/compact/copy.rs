//! Copies cells from shards into a new layer.

use arrow::array::Int64Array;
use roaring::RoaringBitmap;
use shardmill_dataset::{CHANGED, LayerUpload, Rewritten, Snapshot};
use shardmill_schema::{Column, ColumnId, ColumnType};
use shardmill_shard::{LayerWriter, ShardView};

use crate::Result;
pub use crate::gather::Origin;
use crate::gather::{Gather, ROWS_AT_A_TIME, pick};

pub struct NewLayer {
    pub writer: LayerWriter<LayerUpload>,
    /// The column of each slot.
    pub columns: Vec<ColumnId>,
}

impl NewLayer {
    pub fn create(snapshot: &Snapshot) -> Result<Self> {
        Ok(Self { writer: LayerWriter::new(snapshot.dataset().create_layer()?), columns: Vec::new() })
    }

    fn add_column(&mut self, id: ColumnId, token_index: bool, cover: Option<&[u32]>) -> usize {
        self.columns.push(id);
        let slot = self.writer.add_column(token_index);
        if let Some(rows) = cover {
            let mut rows: RoaringBitmap = rows.iter().collect();
            rows.optimize();
            self.writer.cover(slot, rows);
        }
        slot
    }

    /// Gives ascending `rows` the values of `origins`. As a patch, the layer speaks only for those rows.
    pub fn copy(
        &mut self,
        columns: &[&Column],
        views: &[ShardView],
        origins: &[Origin],
        rows: &[u32],
        as_patch: bool,
    ) -> Result<()> {
        let cover = as_patch.then_some(rows);
        let slots: Vec<usize> =
            columns.iter().map(|column| self.add_column(column.id, column.token_index, cover)).collect();
        let mut at_a_time = ROWS_AT_A_TIME;
        for (view, column) in views.iter().flat_map(|view| columns.iter().map(move |column| (view, column))) {
            at_a_time = at_a_time.min(view.rows_at_a_time(&[(column.id, column.column_type)])?);
        }
        for (origins, rows) in origins.chunks(at_a_time).zip(rows.chunks(at_a_time)) {
            let gather = Gather::new(views, origins);
            for (column, &slot) in columns.iter().zip(&slots) {
                let (id, kind) = (column.id, column.column_type);
                match gather.places_with_value(id, kind)? {
                    Some(places) => {
                        let values = Gather::new(views, &pick(origins, &places)).column(id, kind)?;
                        self.writer.append_at(slot, kind, &pick(rows, &places), &values)?;
                    }
                    None => self.writer.append_at(slot, kind, rows, &gather.column(id, kind)?)?,
                }
            }
        }
        Ok(())
    }

    /// Records which version last changed each of ascending `rows`.
    pub fn mark_changed(&mut self, rows: &[u32], versions: impl Iterator<Item = u64>) -> Result<()> {
        let (slot, versions) = (self.add_column(CHANGED, false, Some(rows)), versions.map(|version| version as i64));
        Ok(self.writer.append_at(slot, ColumnType::INTEGER, rows, &Int64Array::from_iter_values(versions))?)
    }

    pub fn finish(self, rows: u32) -> Result<Rewritten> {
        let (upload, summary) = self.writer.finish(rows)?;
        Ok(Rewritten { file: upload.finish()?, summary, columns: self.columns })
    }
}

/// Removes a layer that no commit names. One that stays is only an orphan for `gc`.
pub fn discard(snapshot: &Snapshot, layer: &Rewritten) {
    let _ = snapshot.dataset().discard_layer(&layer.file);
}
