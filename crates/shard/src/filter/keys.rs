//! Answers `key = ...` and `key in (...)` from the key index.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, Int64Array};
use shardmill_schema::ColumnType;

use super::{ColumnFilter, TextRange, ValueSet};
use crate::{Result, ShardView, hash_keys};

/// For more, one scan is quicker than the probes.
const MOST_KEYS: usize = 4096;

/// Neighbouring numbers of a list arrive as one range.
const LONGEST_RUN: u64 = 8;

impl ColumnFilter {
    /// The live rows that pass, if the filter lists single values of the shard's key.
    pub(super) fn rows_by_key(&self, shard: &ShardView) -> Result<Option<Vec<u32>>> {
        let (column, column_type) = self.test.columns[0];
        let is_single =
            |range: &TextRange| range.end.as_ref().and_then(|end| end.strip_suffix(&[0])) == Some(&range.start);
        if self.negated || self.null_passes || !shard.is_indexed_by(column)? {
            return Ok(None);
        }
        let values: ArrayRef = match (&self.set, column_type) {
            (ValueSet::Texts(ranges), ColumnType::TEXT)
                if ranges.len() <= MOST_KEYS && ranges.iter().all(is_single) =>
            {
                Arc::new(BinaryViewArray::from_iter_values(ranges.iter().map(|range| &range.start)))
            }
            (ValueSet::Keys(ranges), ColumnType::INTEGER)
                if ranges.len() <= MOST_KEYS && ranges.iter().all(|(low, high)| high.abs_diff(*low) < LONGEST_RUN) =>
            {
                Arc::new(Int64Array::from_iter_values(ranges.iter().flat_map(|&(low, high)| low..=high)))
            }
            _ => return Ok(None),
        };
        let mut hashes = hash_keys(&[values]);
        hashes.sort_unstable();
        Ok(Some(shard.find_keys(&hashes)?.into_iter().map(|(_, row)| row).collect()))
    }
}
