//! Writes the key index: every row's key hash, sorted.

use super::column::Rows;
use super::numbers::{NumberWriter, write_small};
use super::sink::Sink;
use crate::layout::KeyIndex;
use crate::{KeyHash, Result};

/// Hashes are even, so one counting sort on their first bits leaves runs of about this many.
const ROWS_PER_BUCKET: usize = 8;

pub(super) fn write_key_index(hashes: &[KeyHash], sink: &mut Sink) -> Result<KeyIndex> {
    let bits = (hashes.len() / ROWS_PER_BUCKET).max(2).ilog2();
    let bucket = |hash: KeyHash| (hash.with_row(0) >> (128 - bits)) as usize;
    let mut ends = vec![0u32; 1 << bits];
    hashes.iter().for_each(|&hash| ends[bucket(hash)] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut entries = vec![0; hashes.len()];
    for (&hash, row) in hashes.iter().zip(0..) {
        let end = &mut ends[bucket(hash)];
        entries[*end as usize] = hash.with_row(row);
        *end += 1;
    }
    ends.iter().fold(0, |start, &end| {
        entries[start..end as usize].sort_unstable();
        end as usize
    });

    let (count, entries) = (hashes.len() as u32, entries.into_iter().map(KeyHash::split_row));
    let (highs, (lows, rows)): (Vec<_>, (Vec<_>, Vec<_>)) =
        entries.map(|(hash, row)| (hash.parts().0, (hash.parts().1, row))).unzip();
    let mut high = NumberWriter::new(false);
    high.push(Rows::From(0), &highs);
    Ok(KeyIndex {
        high: high.finish(count, sink)?,
        low: write_small(count, Rows::From(0), &lows, sink)?,
        rows: write_small(count, Rows::From(0), &rows, sink)?,
    })
}
