//! All patches of one column of a shard as one, so that reading costs the same however many there are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use roaring::RoaringBitmap;
use shardmill_schema::ColumnType;
use xxhash_rust::xxh3::Xxh3;

use super::Part;
use crate::cache::{Cache, CacheKey, Cached};
use crate::{Bitmap, Result};

/// One layer's patch: what it holds unless that is all NULL, and the rows that it speaks for.
pub(super) struct Patch<'a> {
    pub identity: (u128, u64),
    pub part: Option<Part<'a>>,
    pub cover: Arc<RoaringBitmap>,
    /// It only hides the patches under it, and there is no base, so its own rows need no entry.
    pub only_hides: bool,
}

pub(crate) struct Patched {
    /// Ascending.
    pub rows: Vec<u32>,
    pub mask: Bitmap,
    /// For each of `rows`, in the view's type.
    pub values: ArrayRef,
    /// For each of `rows`, its place among the terms of all patches that have any, from 1; 0 for NULL.
    pub codes: Vec<u32>,
}

impl Cached for Patched {
    fn heap_bytes(&self) -> usize {
        self.rows.len() * 8 + self.mask.universe() / 8 + self.values.get_array_memory_size()
    }
}

impl Patched {
    /// `patches` go from newest to oldest.
    pub(super) fn of(patches: &[Patch<'_>], rows: u32, ty: ColumnType, cache: &Cache) -> Result<Arc<Self>> {
        let mut hash = Xxh3::new();
        hash.update(ty.to_string().as_bytes());
        for (layer, offset) in patches.iter().map(|patch| patch.identity) {
            hash.update(&layer.to_le_bytes());
            hash.update(&offset.to_le_bytes());
        }
        hash.update(&[u8::from(patches[0].only_hides)]);
        cache.get_or_make(CacheKey::Patched { patches: hash.digest128() }, || Self::merge(patches, rows, ty))
    }

    fn merge(patches: &[Patch<'_>], rows: u32, ty: ColumnType) -> Result<Self> {
        let (mut mask, mut cells, mut arrays, mut terms_before) =
            (Bitmap::none(rows as usize), Vec::new(), Vec::new(), 0);
        let hidden = patches.first().filter(|patch| patch.only_hides).map(|patch| &patch.cover);
        let is_hidden = |row: u32| hidden.is_some_and(|hidden| hidden.contains(row));
        for Patch { part, cover, .. } in patches.iter().filter(|patch| !patch.only_hides) {
            let in_force: Vec<u32> =
                cover.range(..rows).filter(|&row| !mask.contains(row) && !is_hidden(row)).collect();
            let terms = part.as_ref().and_then(Part::terms);
            let codes =
                part.as_ref().filter(|_| terms.is_some()).map(|part| part.stored().codes(&in_force)).transpose()?;
            for (index, &row) in in_force.iter().enumerate() {
                let code = codes.as_ref().map(|codes| codes[index]).filter(|&code| code > 0);
                cells.push((row, (arrays.len(), index), code.map_or(0, |code| terms_before + code)));
                mask.insert(row);
            }
            arrays.push(Part::read(part.as_ref(), &in_force, ty)?);
            terms_before += terms.unwrap_or(0);
        }
        cells.sort_by_key(|&(row, ..)| row);
        let (rows, (sources, codes)): (_, (Vec<_>, _)) =
            cells.into_iter().map(|(row, source, code)| (row, (source, code))).unzip();
        let values = interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &sources)?;
        Ok(Self { rows, mask, values, codes })
    }

    /// For each of ascending `rows` that is patched: its place among them, and its place here.
    pub fn among(&self, rows: &[u32]) -> Vec<(usize, usize)> {
        let (Some(&first), Some(&last)) = (rows.first(), rows.last()) else { return Vec::new() };
        let near: Range<usize> =
            self.rows.partition_point(|&row| row < first)..self.rows.partition_point(|&row| row <= last);
        if (last - first) as usize + 1 == rows.len() {
            near.map(|at| ((self.rows[at] - first) as usize, at)).collect()
        } else if near.len() < rows.len() {
            near.filter_map(|at| Some((rows.binary_search(&self.rows[at]).ok()?, at))).collect()
        } else {
            let patched = rows.iter().enumerate().filter(|&(_, &row)| self.mask.contains(row));
            patched.map(|(place, row)| (place, self.rows.partition_point(|other| other < row))).collect()
        }
    }
}
