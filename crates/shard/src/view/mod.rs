//! A shard as queries see it: layers stacked so that the newest wins, and deleted rows hidden.

mod column;
mod patches;
mod stack;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use shardmill_schema::{ColumnId, ColumnType, ScalarType};

pub(crate) use self::column::{ColumnView, Part};
pub(crate) use self::patches::Patched;
use self::stack::{Blank, Stack};

use crate::{Bitmap, ColumnSummary, KeyHash, Layer, Result};

/// A column, and the type to read it as: the one it was written in, or a wider one.
pub type ColumnRef = (ColumnId, ColumnType);

/// How much to read at a time, however large the cells are.
const BYTES_AT_A_TIME: u64 = 8 << 20;
/// Enough rows that reading them in a shuffled order still shares the cost of finding their blocks.
pub const MOST_ROWS_AT_A_TIME: usize = 32_768;

#[derive(Clone, Debug)]
pub struct ShardView {
    rows: u32,
    layers: Vec<(Layer, Vec<ColumnId>)>,
    deleted: RoaringBitmap,
    known_range: Option<(ColumnRef, (i64, i64))>,
    blanks: Vec<(ColumnId, Blank)>,
    key: Option<ColumnId>,
}

impl ShardView {
    /// `layers` go from oldest to newest, each with the column that each of its slots holds.
    pub fn new(rows: u32, layers: Vec<(Layer, Vec<ColumnId>)>, deleted: &RoaringBitmap) -> Self {
        let mut deleted = deleted.clone();
        deleted.remove_range(rows..);
        Self { rows, layers, deleted, known_range: None, blanks: Vec::new(), key: None }
    }

    /// States bounds on a column's values, so that a filter outside them skips the shard without opening it.
    pub fn with_range(self, column: ColumnId, ty: ColumnType, range: (i64, i64)) -> Self {
        Self { known_range: Some(((column, ty), range)), ..self }
    }

    /// States that this one column is the key, so that a filter for some of its values can use the key index.
    pub fn with_key(self, column: ColumnId) -> Self {
        Self { key: Some(column), ..self }
    }

    pub(crate) fn is_indexed_by(&self, column: ColumnId) -> Result<bool> {
        self.layers
            .first()
            .filter(|_| self.key == Some(column))
            .map_or(Ok(false), |(base, _)| Ok(base.keys()?.is_some()))
    }

    /// Makes a column read as NULL in `rows`, whatever the layers hold.
    pub fn with_blank(mut self, column: ColumnId, rows: RoaringBitmap) -> Self {
        self.blanks.push((column, Blank::new(Arc::new(rows))));
        self
    }

    /// Deleted rows included.
    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn live_rows(&self) -> u32 {
        self.rows - self.deleted.len() as u32
    }

    pub fn live(&self) -> Bitmap {
        let mut live = Bitmap::from_roaring(self.rows as usize, &self.deleted);
        live.invert();
        live
    }

    /// The values of `rows`, a batch at a time, in row order.
    pub fn read<'a>(
        &'a self,
        columns: &'a [ColumnRef],
        rows: &'a Bitmap,
    ) -> impl Iterator<Item = Result<Vec<ArrayRef>>> + 'a {
        rows.batches().map(move |rows| self.take(columns, &rows))
    }

    /// The values of ascending, distinct `rows`. A column that no layer has is NULL.
    pub fn take(&self, columns: &[ColumnRef], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        columns.iter().map(|&column| self.take_column(column, rows)).collect()
    }

    pub(crate) fn take_column(&self, column: ColumnRef, rows: &[u32]) -> Result<ArrayRef> {
        self.stack(column)?.take(rows)
    }

    /// If the column is sparse within `span`: ascending, at least the rows there that are not NULL.
    pub fn rows_with_value(&self, column: ColumnRef, span: std::ops::Range<u32>) -> Result<Option<Vec<u32>>> {
        self.stack(column)?.rows_with_value(span)
    }

    /// About how many bytes a row has in these columns, once read.
    pub fn row_bytes(&self, columns: &[ColumnRef]) -> Result<u64> {
        columns.iter().map(|&column| Ok(self.stack(column)?.row_bytes())).sum()
    }

    /// How many rows of these columns to [take](Self::take) at a time.
    pub fn rows_at_a_time(&self, columns: &[ColumnRef]) -> Result<usize> {
        Ok((BYTES_AT_A_TIME / self.row_bytes(columns)?.max(1)).clamp(1, MOST_ROWS_AT_A_TIME as u64) as usize)
    }

    /// If the column is a dictionary: for each of its values that `rows` have, the first of them with it, and for each
    /// of `rows`, its value's place among those.
    pub fn distinct(&self, column: ColumnRef, rows: &[u32]) -> Result<Option<(Vec<u32>, Vec<u32>)>> {
        let stack = self.stack(column)?;
        if !stack.is_dictionary() {
            return Ok(None);
        }
        let column = stack.merged()?;
        let Some(terms) = column.parts().map(Part::terms).sum::<Option<u32>>() else { return Ok(None) };
        if terms as usize > rows.len() * 16 {
            return Ok(None);
        }
        let (mut places, mut firsts, mut picks) = (vec![u32::MAX; terms as usize + 1], Vec::new(), column.codes(rows)?);
        for (pick, &row) in picks.iter_mut().zip(rows) {
            let place = &mut places[*pick as usize];
            if *place == u32::MAX {
                *place = firsts.len() as u32;
                firsts.push(row);
            }
            *pick = *place;
        }
        Ok(Some((firsts, picks)))
    }

    /// On an object store, fetches with few requests what reading `rows` of these columns will start with.
    pub fn fetch_ahead(&self, columns: &[ColumnRef], rows: &Bitmap) -> Result<()> {
        if rows.is_empty() || !self.layers.iter().any(|(layer, _)| layer.is_remote()) {
            return Ok(());
        }
        columns
            .par_iter()
            .try_for_each(|&column| self.stack(column)?.base.map_or(Ok(()), |base| base.stored().fetch_ahead(rows)))
    }

    /// Each live row that has one of the `sorted` key hashes, and that hash's place among them.
    pub fn find_keys(&self, sorted: &[KeyHash]) -> Result<Vec<(usize, u32)>> {
        let Some((base, _)) = self.layers.first().filter(|_| !sorted.is_empty()) else { return Ok(Vec::new()) };
        let mut found = base.find_keys(sorted)?;
        found.retain(|&(_, row)| !self.deleted.contains(row));
        Ok(found)
    }

    /// Every live row and its key's hash, sorted by hash and then row.
    pub fn keys(&self) -> Result<Vec<(KeyHash, u32)>> {
        self.keys_in(0, 1)
    }

    /// Those of [`Self::keys`] that lie in one of `slices` even slices of all hashes.
    pub fn keys_in(&self, slice: u32, slices: u32) -> Result<Vec<(KeyHash, u32)>> {
        let Some((base, _)) = self.layers.first() else { return Ok(Vec::new()) };
        let live = (!self.deleted.is_empty()).then(|| self.live());
        Ok(base
            .keys_in(slice, slices)?
            .filter(|&(_, row)| live.as_ref().is_none_or(|live| live.contains(row)))
            .collect())
    }

    /// Each column that the layers from this one on speak for, and for which rows, deleted ones included.
    pub fn patched_rows(&self, from_layer: usize) -> Result<Vec<(ColumnId, RoaringBitmap)>> {
        let mut patched: BTreeMap<ColumnId, RoaringBitmap> = BTreeMap::new();
        for (layer, ids) in self.layers.iter().skip(from_layer) {
            for (slot, &id) in layer.footer()?.slots.iter().zip(ids) {
                let rows = patched.entry(id).or_default();
                match layer.cover(slot)? {
                    Some(cover) => *rows |= &*cover,
                    None => _ = rows.insert_range(0..self.rows),
                }
            }
        }
        Ok(patched.into_iter().collect())
    }

    pub(crate) fn column(&self, column: ColumnRef) -> Result<ColumnView<'_>> {
        self.stack(column)?.merged()
    }

    fn stack(&self, column: ColumnRef) -> Result<Stack<'_>> {
        let blank = self.blanks.iter().find(|(id, _)| *id == column.0).map(|(_, blank)| blank);
        let slots = self
            .layers
            .iter()
            .rev()
            .filter_map(|(layer, ids)| Some((layer, ids.iter().position(|&id| id == column.0)?)));
        Stack::new(self.rows, column.1, blank, slots)
    }

    /// Bounds on an integer, date or time over all layers, if each holds it in this type.
    pub(crate) fn stored_range(&self, (id, ty): ColumnRef) -> Result<Option<(i64, i64)>> {
        if !matches!(ty, ColumnType::Scalar(ScalarType::Integer | ScalarType::Date | ScalarType::Timestamp(_))) {
            return Ok(None);
        }
        let mut bounds: Option<(i64, i64)> = None;
        for (layer, ids) in &self.layers {
            let Some(slot) = ids.iter().position(|&other| other == id) else { continue };
            match layer.footer()?.slots.get(slot).map(|slot| &slot.summary) {
                Some(summary) if summary.values == 0 => {}
                Some(&ColumnSummary { column_type, range: Some((least, most)), .. }) if column_type == Some(ty) => {
                    bounds = Some(bounds.map_or((least, most), |(min, max)| (min.min(least), max.max(most))));
                }
                _ => return Ok(None),
            }
        }
        Ok(bounds)
    }

    pub(crate) fn known_range(&self, column: ColumnRef) -> Option<(i64, i64)> {
        self.known_range.filter(|(known, _)| *known == column).map(|(_, range)| range)
    }
}
