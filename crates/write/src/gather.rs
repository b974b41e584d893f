//! Reads cells of several shards, in any order.

use arrow::array::{Array, ArrayRef, make_comparator, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{SortOptions, interleave};
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::ShardView;

use crate::Result;

pub use shardmill_shard::MOST_ROWS_AT_A_TIME as ROWS_AT_A_TIME;

/// A row to read: which of the views has it, and where.
pub type Origin = (u32, u32);

const FARTHEST_APART: usize = 64;

/// Views give rows in ascending order only, so they are read that way and then put in the order wanted.
pub struct Gather<'a> {
    reads: Vec<(&'a ShardView, Vec<u32>)>,
    /// For each row of each read, its place among those wanted.
    wanted: Vec<Vec<usize>>,
    /// For each row wanted, its read and its place there.
    places: Vec<(usize, usize)>,
    is_in_order: bool,
}

impl<'a> Gather<'a> {
    /// No origin may be there twice.
    pub fn new(views: &'a [ShardView], origins: &[Origin]) -> Self {
        let mut sorted: Vec<(Origin, usize)> = origins.iter().copied().zip(0..).collect();
        sorted.sort_unstable();
        let (mut reads, mut wanted, mut places) = (Vec::new(), Vec::new(), vec![(0, 0); origins.len()]);
        for part in sorted.chunk_by(|a, b| a.0.0 == b.0.0) {
            part.iter().enumerate().for_each(|(index, &(_, place))| places[place] = (reads.len(), index));
            wanted.push(part.iter().map(|&(_, place)| place).collect());
            reads.push((&views[part[0].0.0 as usize], part.iter().map(|&((_, row), _)| row).collect()));
        }
        Self { is_in_order: reads.len() == 1 && origins.is_sorted(), reads, wanted, places }
    }

    /// If the column is sparse: ascending, the places of at least the origins that are not NULL in it.
    pub fn places_with_value(&self, id: ColumnId, column_type: ColumnType) -> Result<Option<Vec<usize>>> {
        let mut places = Vec::new();
        for ((view, rows), wanted) in self.reads.iter().zip(&self.wanted) {
            let span = rows[0]..rows[rows.len() - 1] + 1;
            // A few rows far apart are read sooner than all that lies between them is listed.
            if rows.len() * FARTHEST_APART < span.len() {
                places.extend(wanted);
                continue;
            }
            let Some(valued) = view.rows_with_value((id, column_type), span)? else { return Ok(None) };
            places.extend(valued.iter().filter_map(|row| Some(wanted[rows.binary_search(row).ok()?])));
        }
        places.sort_unstable();
        Ok((places.len() * 2 <= self.places.len()).then_some(places))
    }

    /// One value for each origin.
    pub fn column(&self, id: ColumnId, column_type: ColumnType) -> Result<ArrayRef> {
        let read = |(view, rows): &(&ShardView, Vec<u32>)| Ok(view.take(&[(id, column_type)], rows)?.remove(0));
        let mut parts = self.reads.iter().map(read).collect::<Result<Vec<_>>>()?;
        if self.is_in_order || parts.is_empty() {
            return Ok(parts.pop().unwrap_or_else(|| new_empty_array(&column_type.arrow())));
        }
        let arrays: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&arrays, &self.places)?)
    }
}

pub fn pick<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place].clone()).collect()
}

/// The places of [`Gather::places_with_value`] on either of two sides. At all others both are NULL.
pub fn on_either(first: Option<Vec<usize>>, second: Option<Vec<usize>>) -> Option<Vec<usize>> {
    let mut places = [first?, second?].concat();
    places.sort_unstable();
    places.dedup();
    Some(places)
}

/// Where two arrays of one type differ. NULL equals NULL.
pub fn differences(first: &ArrayRef, second: &ArrayRef) -> Result<BooleanBuffer> {
    if first.data_type().is_nested() {
        let order = make_comparator(first, second, SortOptions::default())?;
        return Ok(BooleanBuffer::collect_bool(first.len(), |at| order(at, at).is_ne()));
    }
    Ok(distinct(first, second)?.into_parts().0)
}
