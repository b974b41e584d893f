//! Finds the rows of a shard for which a condition is true.
//!
//! There is no NOT: in SQL's three-valued logic it must be pushed down to the leaves, which the caller does.

mod keys;
mod rows;
mod terms;

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;

use crate::bitmap::{any_bit, count_bits};
use crate::view::ColumnView;
use crate::{BLOCK_ROWS, Bitmap, Checkpoint, ColumnRef, Computed, Result, ShardView, values};

/// Strings from `start` up to, and not including, `end`, compared as bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TextRange {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl TextRange {
    /// The least string above `text`.
    pub fn after(text: &[u8]) -> Vec<u8> {
        [text, &[0]].concat()
    }

    pub fn only(text: &[u8]) -> Self {
        Self { start: text.to_vec(), end: Some(Self::after(text)) }
    }

    pub fn with_prefix(prefix: &[u8]) -> Self {
        let end =
            prefix.iter().rposition(|&byte| byte < u8::MAX).map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        Self { start: prefix.to_vec(), end }
    }
}

/// Values, described so that they can be found without looking at every row.
#[derive(Clone, Debug)]
pub enum ValueSet {
    Empty,
    /// Order keys in any of these closed ranges, which are sorted and apart.
    Keys(Vec<(i64, i64)>),
    /// Strings in any of these ranges, which are sorted and apart.
    Texts(Vec<TextRange>),
    /// Strings that contain these bytes, of which there is at least one.
    Containing(Vec<u8>),
    /// At least the strings that contain this lower-case ASCII text in any letter case. A further filter must follow.
    MaybeContainingFolded(Vec<u8>),
    /// Strings that have all these tokens, of which there is at least one.
    Tokens(Vec<String>),
    /// Lists with an element in this set.
    WithElement(Box<ValueSet>),
    /// Values for which the filter's own test is true; it runs once for each distinct value.
    Tested,
}

/// A condition on one column, given both as a set and as a test, which must agree.
#[derive(Clone)]
pub struct ColumnFilter {
    pub set: ValueSet,
    /// Values outside the set pass, in place of those inside.
    pub negated: bool,
    pub null_passes: bool,
    /// Serves where the set cannot, or where few rows are left.
    pub test: Computed,
}

#[derive(Clone)]
pub enum Filter {
    /// Parts run in order, each on the rows that the earlier ones kept.
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Column(ColumnFilter),
    Rows(Computed),
}

/// What filters did and left undone, for `EXPLAIN ANALYZE`.
#[derive(Debug, Default)]
pub struct ScanCounts {
    /// Shards that a time filter ruled out without opening them.
    pub shards_skipped: AtomicUsize,
    /// Blocks decided without reading them: by their bounds, the dictionary, the index or an earlier condition.
    pub blocks_skipped: AtomicUsize,
    pub blocks_scanned: AtomicUsize,
    pub rows_from_index: AtomicUsize,
    /// Distinct values that a condition was tried on.
    pub terms_tested: AtomicUsize,
    /// Rows that a condition was tried on one by one.
    pub rows_tested: AtomicUsize,
    /// It is checked before each condition on each shard.
    pub checkpoint: Checkpoint,
}

impl ScanCounts {
    pub fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, ..Self::default() }
    }
}

fn add(counter: &AtomicUsize, amount: usize) {
    counter.fetch_add(amount, Ordering::Relaxed);
}

impl Filter {
    /// The live rows that pass.
    pub fn select(&self, shard: &ShardView, counts: &ScanCounts) -> Result<Bitmap> {
        if self.skips(shard) {
            add(&counts.shards_skipped, 1);
            return Ok(Bitmap::none(shard.rows() as usize));
        }
        self.narrow(shard, shard.live(), counts)
    }

    /// Whether the bounds that are known without opening the shard show that no row passes.
    pub fn skips(&self, shard: &ShardView) -> bool {
        matches!(self.rules_out(&|column| Ok(shard.known_range(column))), Ok(true))
    }

    /// False if bounds show that no row passes. It reads the layers' footers, unless [`Self::skips`] decides.
    pub fn may_pass(&self, shard: &ShardView) -> Result<bool> {
        let stored = |column| shard.known_range(column).map_or_else(|| shard.stored_range(column), |it| Ok(Some(it)));
        Ok(!(self.skips(shard) || self.rules_out(&stored)?))
    }

    fn rules_out(&self, bounds: &impl Fn(ColumnRef) -> Result<Option<(i64, i64)>>) -> Result<bool> {
        match self {
            Self::All(parts) => parts.iter().try_fold(false, |is_out, part| Ok(is_out || part.rules_out(bounds)?)),
            Self::Any(parts) => parts.iter().try_fold(true, |is_out, part| Ok(is_out && part.rules_out(bounds)?)),
            Self::Column(ColumnFilter { set: ValueSet::Keys(ranges), negated: false, null_passes: false, test }) => {
                let known = bounds(test.columns[0])?;
                Ok(known.is_some_and(|(min, max)| ranges.iter().all(|&(low, high)| high < min || low > max)))
            }
            _ => Ok(false),
        }
    }

    /// Those of `rows` that pass.
    pub(crate) fn narrow(&self, shard: &ShardView, mut rows: Bitmap, counts: &ScanCounts) -> Result<Bitmap> {
        assert_eq!(rows.universe(), shard.rows() as usize, "the selection must belong to the shard");
        if rows.is_empty() {
            return Ok(rows);
        }
        counts.checkpoint.check()?;
        match self {
            Self::All(parts) => parts.iter().try_fold(rows, |rows, part| part.narrow(shard, rows, counts)),
            Self::Any(parts) => {
                let mut passed = Bitmap::none(rows.universe());
                for part in parts {
                    passed.unite(&part.narrow(shard, rows.clone(), counts)?);
                    rows.subtract(&passed);
                }
                Ok(passed)
            }
            Self::Column(filter) => filter.narrow(shard, rows, counts),
            Self::Rows(test) => test_rows(test, shard, &rows, counts),
        }
    }
}

impl ColumnFilter {
    fn narrow(&self, shard: &ShardView, mut rows: Bitmap, counts: &ScanCounts) -> Result<Bitmap> {
        if let Some(found) = self.rows_by_key(shard)? {
            add(&counts.rows_from_index, found.len());
            return Ok(Bitmap::from_rows(rows.universe(), found.into_iter().filter(|&row| rows.contains(row))));
        }
        let column = shard.column(self.test.columns[0])?;
        let Some(patched) = &column.patched else { return self.narrow_base(shard, &column, rows, counts) };
        let wanted: BooleanArray =
            BooleanBuffer::collect_bool(patched.rows.len(), |at| rows.contains(patched.rows[at])).into();
        rows.subtract(&patched.mask);
        let mut passed = self.narrow_base(shard, &column, rows, counts)?;
        // Upkeep keeps patches to a few rows in a hundred, which are quicker tested than looked up.
        let values = filter(&patched.values, &wanted)?;
        if !values.is_empty() {
            add(&counts.rows_tested, values.len());
            let passes = passing(&self.test.evaluate(std::slice::from_ref(&values), values.len())?);
            wanted
                .values()
                .set_indices()
                .zip(&passes)
                .filter(|(_, passes)| *passes)
                .for_each(|(at, _)| passed.insert(patched.rows[at]));
        }
        Ok(passed)
    }

    /// Those of `rows`, of which none is patched, that pass.
    fn narrow_base(
        &self,
        shard: &ShardView,
        column: &ColumnView<'_>,
        mut rows: Bitmap,
        counts: &ScanCounts,
    ) -> Result<Bitmap> {
        let Some(part) = column.base.as_ref().filter(|_| !rows.is_empty()) else {
            return Ok(if self.null_passes { rows } else { Bitmap::none(rows.universe()) });
        };
        let search = rows::Search { stored: part.stored(), test: &self.test, candidates: &rows, counts };
        let (set, negated) = match self.set {
            ValueSet::Tokens(_) if search.stored.values.tokens().is_none() => (&ValueSet::Tested, false),
            _ => (&self.set, self.negated),
        };
        let usable = part.ty == column.ty || matches!(set, ValueSet::Empty);
        let Some(mut passed) = usable.then(|| search.rows_in(set)).transpose()?.flatten() else {
            return test_rows(&self.test, shard, &rows, counts);
        };
        if negated || self.null_passes {
            let mut valid = search.rows_with_value()?;
            if negated {
                passed.invert();
                passed.intersect(&valid);
            }
            if self.null_passes {
                valid.invert();
                passed.unite(&valid);
            }
        }
        rows.intersect(&passed);
        Ok(rows)
    }
}

/// The places at which a test's result is true.
fn passing(result: &ArrayRef) -> BooleanBuffer {
    let result = result.as_boolean();
    result.nulls().map_or_else(|| result.values().clone(), |nulls| result.values() & nulls.inner())
}

fn test_rows(test: &Computed, shard: &ShardView, rows: &Bitmap, counts: &ScanCounts) -> Result<Bitmap> {
    let columns = test.columns.iter().map(|&column| shard.column(column)).collect::<Result<Vec<_>>>()?;
    shard.fetch_ahead(&test.columns, rows)?;
    let run = |rows: &[u32]| {
        let arrays = columns.iter().map(|column| column.take(rows)).collect::<Result<Vec<_>>>()?;
        add(&counts.rows_tested, rows.len());
        Ok::<_, crate::Error>(passing(&test.evaluate(&arrays, rows.len())?))
    };
    // A test on numbers costs less than picking its rows out of a block that has many of them.
    let is_cheap = test.columns.iter().all(|(_, ty)| values::is_word(&ty.arrow()));
    let (mut passed, mut left) = (Bitmap::none(rows.universe()), rows.clone());
    for block in 0..rows.blocks() {
        let whole = (block * BLOCK_ROWS) as u32..rows.universe().min((block + 1) * BLOCK_ROWS) as u32;
        if count_bits(rows.block(block)) * if is_cheap { 3 } else { 1 } >= whole.len()
            // It may fail on a row that was ruled out, so then the wanted rows decide.
            && let Ok(result) = run(&whole.collect::<Vec<_>>())
        {
            passed
                .block_mut(block)
                .iter_mut()
                .zip(result.bit_chunks().iter_padded())
                .for_each(|(word, bits)| *word = bits);
            left.block_mut(block).fill(0);
        }
    }
    passed.intersect(rows);
    for batch in left.batches() {
        run(&batch)?.set_indices().for_each(|index| passed.insert(batch[index]));
    }
    Ok(passed)
}

/// Whether a block has any candidate left.
fn is_wanted(candidates: &Bitmap, block: usize) -> bool {
    any_bit(candidates.block(block))
}
