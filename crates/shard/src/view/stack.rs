//! The layers that speak for one column of a shard, before their patches are merged.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use roaring::RoaringBitmap;
use shardmill_schema::ColumnType;
use xxhash_rust::xxh3::xxh3_128;

use super::patches::{Patch, Patched};
use super::{ColumnView, Part};
use crate::bitmap::{BLOCK_WORDS, set_bits};
use crate::layout::Values;
use crate::{BLOCK_ROWS, Cache, Layer, Result};

/// Larger patches are not held in memory just to read some of their rows.
const MOST_BYTES_MERGED: u64 = 16 << 20;
/// With fewer values than one in this many rows, listing them costs less than reading the NULLs.
const ROWS_PER_SPARSE_VALUE: usize = 32;

/// Rows that read as NULL.
#[derive(Clone, Debug)]
pub(super) struct Blank {
    rows: Arc<RoaringBitmap>,
    hash: u128,
}

impl Blank {
    pub fn new(rows: Arc<RoaringBitmap>) -> Self {
        let mut bytes = Vec::with_capacity(rows.serialized_size());
        rows.serialize_into(&mut bytes).expect("a Vec takes any bytes");
        Self { rows, hash: xxh3_128(&bytes) }
    }
}

pub(super) struct Stack<'a> {
    rows: u32,
    ty: ColumnType,
    pub base: Option<Part<'a>>,
    /// Newest first.
    patches: Vec<Patch<'a>>,
    cache: Option<&'a Cache>,
}

impl<'a> Stack<'a> {
    /// `slots` go from newest to oldest.
    pub fn new(
        rows: u32,
        ty: ColumnType,
        blank: Option<&Blank>,
        slots: impl Iterator<Item = (&'a Layer, usize)>,
    ) -> Result<Self> {
        let (mut base, mut patches, mut cache) = (None, Vec::new(), None);
        for (layer, slot) in slots {
            let footer = layer.footer()?;
            let slot = footer.slots.get(slot).filter(|_| footer.rows == rows);
            let slot = slot.ok_or_else(|| layer.damaged(0, "its rows and columns are not those that the log lists"))?;
            let part = layer.values(slot)?.zip(slot.summary.column_type);
            let part = part.map(|(values, ty)| Part { layer, directory: slot.directory.offset, values, ty });
            cache = Some(layer.cache());
            let Some(cover) = layer.cover(slot)? else {
                base = part;
                break;
            };
            patches.push(Patch { identity: (layer.id(), slot.cover.offset), part, cover, only_hides: false });
        }
        if let Some(Blank { rows, hash }) = blank.filter(|_| base.is_some() || !patches.is_empty()) {
            let only_hides = base.is_none();
            patches.insert(0, Patch { identity: (*hash, 0), part: None, cover: rows.clone(), only_hides });
        }
        Ok(Self { rows, ty, base, patches, cache })
    }

    pub fn merged(self) -> Result<ColumnView<'a>> {
        let Self { rows, ty, base, patches, cache } = self;
        let patched = cache.filter(|_| !patches.is_empty()).map(|cache| Patched::of(&patches, rows, ty, cache));
        let patched = patched.transpose()?.filter(|patched| !patched.rows.is_empty());
        Ok(ColumnView { ty, base, patch_parts: patches.into_iter().filter_map(|patch| patch.part).collect(), patched })
    }

    pub fn is_dictionary(&self) -> bool {
        self.base.as_ref().is_some_and(|base| base.values.codes().is_some()) && self.is_small()
    }

    fn is_small(&self) -> bool {
        let bytes = |patch: &Patch| Some(patch.part.as_ref()?.values.cell_bytes(patch.cover.len()) * patch.cover.len());
        self.patches.iter().filter_map(bytes).sum::<u64>() <= MOST_BYTES_MERGED
    }

    /// See [`super::ShardView::rows_with_value`].
    pub fn rows_with_value(&self, span: Range<u32>) -> Result<Option<Vec<u32>>> {
        let by_row = self.base.as_ref().map(|base| (base.layer, base.values.by_row()));
        let blocks = span.start as usize / BLOCK_ROWS..(span.end as usize).div_ceil(BLOCK_ROWS);
        let covers =
            || self.patches.iter().filter(|patch| patch.part.is_some()).map(|patch| patch.cover.range(span.clone()));
        let in_base = by_row.map_or(&[][..], |(_, numbers)| &numbers.blocks[blocks.clone()]).iter();
        let count = in_base.map(|block| block.values as usize).chain(covers().map(|rows| rows.len())).sum::<usize>();
        if count * ROWS_PER_SPARSE_VALUE > span.len() {
            return Ok(None);
        }
        let mut rows: Vec<u32> = covers().flatten().collect();
        if let Some((layer, numbers)) = by_row {
            let blocks = blocks.filter(|&block| numbers.blocks[block].values > 0);
            layer.fetch_numbers(numbers, blocks.clone())?;
            for block in blocks {
                let (first, mask) = (block * BLOCK_ROWS, layer.number_block(numbers, block)?.mask());
                let valued = set_bits(mask.as_ref().unwrap_or(&[u64::MAX; BLOCK_WORDS])).map(|at| (first + at) as u32);
                rows.extend(valued.filter(|row| span.contains(row)));
            }
        }
        rows.sort_unstable();
        rows.dedup();
        Ok(Some(rows))
    }

    /// The greatest mean size of a cell in any layer.
    pub fn row_bytes(&self) -> u64 {
        let patches = self.patches.iter().filter_map(|patch| Some((patch.part.as_ref()?, patch.cover.len())));
        let parts = patches.chain(self.base.as_ref().map(|base| (base, self.rows.into())));
        parts.map(|(part, rows)| part.values.cell_bytes(rows)).max().unwrap_or(0)
    }

    /// The values of ascending, distinct `rows`.
    pub fn take(self, rows: &[u32]) -> Result<ArrayRef> {
        if self.is_small() {
            return self.merged()?.take(rows);
        }
        let (mut left, mut arrays) = (rows.iter().collect::<RoaringBitmap>(), Vec::new());
        let mut sources = vec![(0, 0); rows.len()];
        let patches = self.patches.iter().map(|patch| (patch.part.as_ref(), Some(&*patch.cover)));
        for (part, cover) in patches.chain([(self.base.as_ref(), None)]) {
            let own = cover.map_or_else(|| left.clone(), |cover| &left & cover);
            if own.is_empty() && cover.is_some() {
                continue;
            }
            left -= &own;
            let (own, mut place) = (Vec::from_iter(own), 0);
            for (index, row) in own.iter().enumerate() {
                place += rows[place..].iter().take_while(|other| *other < row).count();
                sources[place] = (arrays.len(), index);
            }
            let values = Part::read(part, &own, self.ty)?;
            if own.len() == rows.len() {
                return Ok(values);
            }
            arrays.push(values);
        }
        Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &sources)?)
    }
}

impl Values {
    /// About how large a cell is once read, if the column speaks for `rows` rows.
    fn cell_bytes(&self, rows: u64) -> u64 {
        match self {
            Self::List { elements, .. } => {
                let count = u64::from(elements.by_row().rows);
                8 + elements.cell_bytes(count) * count / rows.max(1)
            }
            other => other.strings().map_or(8, |strings| 16 + strings.raw_bytes / u64::from(strings.count.max(1))),
        }
    }
}
