//! One pass over a shard that finds its first N rows by one key.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::SortKey;
use crate::bitmap::any_bit;
use crate::encoding::{min_max, view_prefix};
use crate::layout::Values;
use crate::read::Stored;
use crate::view::{ColumnView, Patched};
use crate::{BLOCK_ROWS, Bitmap, Input, Result, ShardView, values};

/// The `count` least items offered so far.
pub(crate) struct Least<T> {
    kept: BinaryHeap<T>,
    count: usize,
}

impl<T: Ord> Least<T> {
    pub fn new(count: usize) -> Self {
        Self { kept: BinaryHeap::new(), count }
    }

    /// The item to beat, once there are enough.
    pub fn bar(&self) -> Option<&T> {
        self.kept.peek().filter(|_| self.kept.len() >= self.count)
    }

    #[inline]
    pub fn offer(&mut self, item: T) {
        if self.bar().is_none_or(|bar| item < *bar) {
            self.kept.push(item);
            if self.kept.len() > self.count {
                self.kept.pop();
            }
        }
    }
}

pub(super) struct Leaders {
    /// At least the first `count` values that are not NULL.
    pub values: ArrayRef,
    /// At least the rows that lead, those that tie with one, and the NULLs that were read.
    pub contenders: Bitmap,
}

struct Race<'a> {
    shard: &'a ShardView,
    key: &'a SortKey,
    column: Option<ColumnView<'a>>,
    rows: &'a Bitmap,
    count: usize,
    contenders: Bitmap,
}

/// For a column, none of `rows` is NULL.
pub(super) fn leaders(shard: &ShardView, key: &SortKey, rows: &Bitmap, count: usize) -> Result<Leaders> {
    let column = match key.input {
        Input::Column(column) => Some(shard.column(column)?),
        Input::Computed(_) => None,
    };
    let is_sorted = column.as_ref().is_some_and(|column| column.sorted_base().is_some());
    // The base's bounds and codes say nothing of patched rows. They run a race of their own.
    let (mut unpatched, mut patched) = (rows.clone(), Bitmap::none(rows.universe()));
    if let Some(patches) = column.as_ref().and_then(|column| column.patched.as_ref()) {
        unpatched.subtract(&patches.mask);
        patched = patched_contenders(patches, rows, key.options.descending, count);
    }
    let mut race = Race { shard, key, column, rows: &unpatched, count, contenders: patched.clone() };
    let mut leading = match key.options.descending {
        _ if is_sorted || values::is_word(&key.input.data_type()) => race.by_number()?,
        true => race.by_string(|string| Reverse(string.to_vec()), |bar, string| string < &bar.0[..])?,
        false => race.by_string(<[u8]>::to_vec, |bar, string| string > &bar[..])?,
    };
    debug_assert!(patched.iter().all(|row| race.contenders.contains(row)), "a patched candidate was dropped");
    leading.extend(patched.iter());
    leading.sort_unstable();
    Ok(Leaders { values: race.take(&leading)?, contenders: race.contenders })
}

/// At least the patched ones of `rows` that are among the first `count` of them, or tie with one.
fn patched_contenders(patches: &Patched, rows: &Bitmap, descending: bool, count: usize) -> Bitmap {
    let (keys, turn) = (values::order_keys(&patches.values), -i64::from(descending));
    let key = |at: usize| keys.as_ref().map_or(0, |keys| keys[at] ^ turn);
    let (wanted, mut least) =
        ((0..patches.rows.len()).filter(|&at| rows.contains(patches.rows[at])), Least::new(count));
    wanted.clone().for_each(|at| least.offer(key(at)));
    let contenders = wanted.filter(|&at| least.bar().is_none_or(|&bar| key(at) <= bar));
    Bitmap::from_rows(rows.universe(), contenders.map(|at| patches.rows[at]))
}

/// Whether `base` is a dictionary of floats whose codes differ from SQL's order, through NaNs or both zeros.
fn has_misordered_codes(base: Stored<'_>) -> Result<bool> {
    if !matches!(base.values, Values::NumberDictionary { terms, .. } if terms.floats) {
        return Ok(false);
    }
    let terms = base.terms(&DataType::Float64)?;
    Ok(terms.iter().filter_map(|terms| values::order_keys(terms)).any(|keys| !keys.is_sorted_by(|a, b| a < b)))
}

impl Race<'_> {
    fn take(&self, rows: &[u32]) -> Result<ArrayRef> {
        match (&self.column, &self.key.input) {
            (Some(column), _) => column.take(rows),
            (None, input) => input.take(self.shard, rows),
        }
    }

    /// By order keys or codes, and the blocks with the best bounds first.
    fn by_number(&mut self) -> Result<Vec<u32>> {
        // Inverting the bits reverses the order, so that the first are always the least.
        let turn = -i64::from(self.key.options.descending);
        let mut sole = self.column.as_ref().and_then(ColumnView::plain_base);
        if let Some(base) = sole
            && has_misordered_codes(base)?
        {
            sole = None;
        }
        let bounds = sole.and_then(|part| match part.values {
            Values::Numbers(numbers) => Some(numbers),
            other => other.codes().map(|codes| &codes.by_row),
        });
        let best = |block: usize| {
            bounds.map_or(i64::MIN, |by_row| {
                let (min, max) = by_row.to_order_bounds((by_row.blocks[block].min, by_row.blocks[block].max));
                (min ^ turn).min(max ^ turn)
            })
        };
        let mut blocks: Vec<usize> = (0..self.rows.blocks()).filter(|&block| any_bit(self.rows.block(block))).collect();
        blocks.sort_by_key(|&block| best(block));
        let (mut least, mut batch) = (Least::<(i64, u32)>::new(self.count), Vec::with_capacity(BLOCK_ROWS));
        for block in blocks {
            let bar = least.bar().map(|&(key, _)| key);
            if let Some(bar) = bar.filter(|&bar| best(block) >= bar) {
                if best(block) == bar {
                    // The block's patched candidates are already marked, and must stay so.
                    let candidates = self.contenders.block_mut(block).iter_mut();
                    candidates.zip(self.rows.block(block)).for_each(|(word, tied)| *word |= tied);
                }
                continue;
            }
            batch.clear();
            self.rows.block_rows(block, &mut batch);
            let (keys, nulls) = match sole.filter(|part| part.values.codes().is_some()) {
                Some(part) => part
                    .codes(&batch)
                    .map(|codes| (codes.iter().copied().map(i64::from).collect(), values::zeros_as_nulls(&codes)))?,
                None => self
                    .take(&batch)
                    .map(|array| (values::order_keys(&array).unwrap_or_default(), array.logical_nulls()))?,
            };
            assert_eq!(keys.len(), batch.len(), "one key for each row");
            let (mut bar, (low, high)) = (bar.unwrap_or(i64::MAX), min_max(&keys));
            if nulls.is_none() && (low ^ turn).min(high ^ turn) > bar {
                continue;
            }
            for (index, (key, &row)) in keys.iter().zip(&batch).enumerate() {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
                    self.contenders.insert(row);
                } else if key ^ turn <= bar {
                    self.contenders.insert(row);
                    least.offer((key ^ turn, row));
                    bar = least.bar().map_or(i64::MAX, |&(key, _)| key);
                }
            }
        }
        Ok(least.kept.into_iter().map(|(_, row)| row).collect())
    }

    /// `key` makes the least of the first; `trails` says whether a string comes after such a key.
    fn by_string<K: Ord>(&mut self, key: impl Fn(&[u8]) -> K, trails: impl Fn(&K, &[u8]) -> bool) -> Result<Vec<u32>> {
        let turn = if self.key.options.descending { u32::MAX } else { 0 };
        let (mut least, mut bar_prefix) = (Least::<(K, u32, u32)>::new(self.count), u32::MAX);
        for batch in self.rows.batches() {
            let strings = values::strings(&self.take(&batch)?);
            for (index, (&view, &row)) in strings.views().iter().zip(&batch).enumerate() {
                let prefix = view_prefix(view) ^ turn;
                if strings.is_null(index) {
                    self.contenders.insert(row);
                } else if prefix <= bar_prefix && !least.bar().is_some_and(|bar| trails(&bar.0, strings.value(index))) {
                    self.contenders.insert(row);
                    least.offer((key(strings.value(index)), row, prefix));
                    bar_prefix = least.bar().map_or(u32::MAX, |bar| bar.2);
                }
            }
        }
        Ok(least.kept.into_iter().map(|(_, row, _)| row).collect())
    }
}
