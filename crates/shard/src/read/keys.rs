//! Finds rows by the hashes of their keys.

use std::sync::Arc;

use super::Layer;
use crate::layout::KeyIndex;
use crate::{BLOCK_ROWS, KeyHash, Result};

/// One search of a packed block costs as much as unpacking and passing this many of its keys.
const KEYS_PER_SEARCH: usize = 32;

impl Layer {
    fn key_index(&self) -> Result<Arc<KeyIndex>> {
        self.keys()?.ok_or_else(|| self.damaged(0, "it has no key index, though its dataset has a key"))
    }

    /// Each row that has one of the `sorted` hashes, and that hash's place among them.
    pub(crate) fn find_keys(&self, sorted: &[KeyHash]) -> Result<Vec<(usize, u32)>> {
        let index = self.key_index()?;
        let wanted: Vec<usize> =
            (0..index.high.blocks.len()).filter(|&block| !probes(&index, block, sorted).is_empty()).collect();
        self.fetch_numbers(&index.high, wanted.iter().copied())?;
        let (mut candidates, mut unpacked) = (Vec::new(), Vec::new());
        for block in wanted {
            let (highs, len) = (self.number_block(&index.high, block)?, index.high.block_rows(block));
            let (entry, high_at) = (&index.high.blocks[block], |at: usize| highs.get(at).unwrap_or(0));
            let probes = probes(&index, block, sorted);
            if probes.len() * KEYS_PER_SEARCH > len {
                unpacked.clear();
                highs.words(&mut unpacked);
                let mut low = 0;
                for probe in probes {
                    let high = sorted[probe].parts().0;
                    low += unpacked[low..].iter().take_while(|&&other| other < high).count();
                    let same = (low..len).take_while(|&at| unpacked[at] == high);
                    candidates.extend(same.map(|at| ((block * BLOCK_ROWS + at) as u32, probe)));
                }
                continue;
            }
            for probe in probes {
                // Hashes are even, so a guess by proportion lands within a few dozen places.
                let high = sorted[probe].parts().0;
                let share = high.abs_diff(entry.min) as f64 / entry.max.abs_diff(entry.min).max(1) as f64;
                let guess = (share * (len - 1) as f64) as usize;
                let (mut low, mut end, mut reach) = (guess, guess + 1, 16);
                while low > 0 && high_at(low) >= high {
                    (end, low, reach) = (low + 1, low.saturating_sub(reach), reach * 2);
                }
                while end < len && high_at(end - 1) < high {
                    (low, end, reach) = (end, len.min(end + reach), reach * 2);
                }
                while low < end {
                    let middle = (low + end) / 2;
                    if high_at(middle) < high { low = middle + 1 } else { end = middle }
                }
                let same = (low..len).take_while(|&at| high_at(at) == high);
                candidates.extend(same.map(|at| ((block * BLOCK_ROWS + at) as u32, probe)));
            }
        }
        candidates.sort_unstable();
        let by_place = || candidates.chunk_by(|a, b| a.0 == b.0);
        let places: Vec<u32> = by_place().map(|probes| probes[0].0).collect();
        let stored =
            self.small_numbers(&index.low, &places)?.into_iter().zip(self.small_numbers(&index.rows, &places)?);
        let mut found = Vec::with_capacity(places.len());
        for (probes, (low, row)) in by_place().zip(stored) {
            found.extend(
                probes.iter().filter(|(_, probe)| sorted[*probe].parts().1 == low).map(|&(_, probe)| (probe, row)),
            );
        }
        Ok(found)
    }

    /// The rows whose hashes lie in one of `slices` even slices of all hashes, sorted by hash and then row.
    pub(crate) fn keys_in(&self, slice: u32, slices: u32) -> Result<impl Iterator<Item = (KeyHash, u32)>> {
        let index = self.key_index()?;
        let slice_of = move |high: i64| (((high.abs_diff(i64::MIN) >> 32) * u64::from(slices)) >> 32) as u32;
        let first = index.high.blocks.partition_point(|block| slice_of(block.max) < slice);
        let end = index.high.blocks.partition_point(|block| slice_of(block.min) <= slice);
        let all: Vec<u32> = ((first * BLOCK_ROWS) as u32..index.high.rows.min((end * BLOCK_ROWS) as u32)).collect();
        let hashes = self.words(&index.high, &all)?.into_iter().zip(self.small_numbers(&index.low, &all)?);
        let entries = hashes.zip(self.small_numbers(&index.rows, &all)?);
        let within = entries.filter(move |&((high, _), _)| slice_of(high) == slice);
        Ok(within.map(|((high, low), row)| (KeyHash::from_parts(high, low), row)))
    }
}

/// The places of the hashes that lie within a block's bounds.
fn probes(index: &KeyIndex, block: usize, sorted: &[KeyHash]) -> std::ops::Range<usize> {
    let entry = &index.high.blocks[block];
    sorted.partition_point(|hash| hash.parts().0 < entry.min)
        ..sorted.partition_point(|hash| hash.parts().0 <= entry.max)
}
