//! Narrows selected rows to those that can be among the first N of an ordering, reading only the sort columns.

mod leaders;
mod select;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Scalar};
use arrow::compute::kernels::cmp;
use arrow::compute::{SortOptions, concat, is_null, sort_limit};
use arrow::datatypes::DataType;
use rayon::prelude::*;

pub(crate) use self::leaders::Least;
use self::leaders::leaders;
pub use self::select::select_for_top;
use crate::{
    Bitmap, Checkpoint, ColumnFilter, Computed, Filter, Input, Result, ScanCounts, ShardView, TextRange, ValueSet,
    values,
};

/// With no more spare rows than this, reading them costs less than another round.
const SPARE_ROWS: usize = 32;

#[derive(Clone)]
pub struct SortKey {
    pub input: Input,
    pub options: SortOptions,
}

/// Leaves in `selections`, one per shard, a superset of the first `count` rows in the order of `keys`.
///
/// If the keys are not the `whole` ordering, rows that tie on all of them are kept.
pub fn keep_top(
    shards: &[Arc<ShardView>],
    selections: &mut [Bitmap],
    keys: &[SortKey],
    whole: bool,
    count: usize,
    checkpoint: &Checkpoint,
) -> Result<()> {
    assert_eq!(shards.len(), selections.len(), "one selection for each shard");
    let mut contest =
        Contest { shards, undecided: selections.to_vec(), winners: selections, places: count, checkpoint };
    contest.winners.iter_mut().for_each(|rows| *rows = Bitmap::none(rows.universe()));
    let mut all_tie = whole;
    for key in keys {
        let data_type = key.input.data_type();
        let is_ordered = values::is_word(&data_type) || values::is_string(&data_type);
        if !is_ordered || contest.places == 0 || total(&contest.undecided) <= contest.places.saturating_add(SPARE_ROWS)
        {
            all_tie = false;
            break;
        }
        contest.decide_by(key)?;
    }
    for (winners, mut undecided) in contest.winners.iter_mut().zip(contest.undecided) {
        if all_tie || contest.places == 0 {
            contest.places -= undecided.truncate(contest.places);
        }
        winners.unite(&undecided);
    }
    Ok(())
}

fn total(rows: &[Bitmap]) -> usize {
    rows.iter().map(Bitmap::count).sum()
}

struct Contest<'a> {
    shards: &'a [Arc<ShardView>],
    winners: &'a mut [Bitmap],
    undecided: Vec<Bitmap>,
    /// Places that the winners leave open; fewer than the undecided rows.
    places: usize,
    checkpoint: &'a Checkpoint,
}

impl Contest<'_> {
    /// Leaves undecided only rows that tie on `key` for the last place.
    fn decide_by(&mut self, key: &SortKey) -> Result<()> {
        let is_null = condition(&key.input, ValueSet::Empty, true, |array| is_null(array));
        let leading = self.drop_trailing(key, &is_null)?;
        let nulls = self.passing(&is_null)?;
        let mut valued = std::mem::take(&mut self.undecided);
        valued.iter_mut().zip(&nulls).for_each(|(valued, nulls)| valued.subtract(nulls));
        let (first, second) = if key.options.nulls_first { (nulls, valued) } else { (valued, nulls) };
        let first_fills = total(&first) >= self.places;
        if first_fills {
            self.undecided = first;
        } else {
            self.award(&first);
            self.undecided = second;
        }
        if first_fills == key.options.nulls_first {
            return Ok(());
        }
        let sorted = sort_limit(&values::normalize_floats(&leading), Some(key.options), Some(self.places))?;
        assert_eq!(sorted.len(), self.places, "the shards' leading values must fill the open positions");
        let last = sorted.slice(sorted.len() - 1, 1);
        self.undecided = self.passing(&compared(key, &last, false))?;
        let ties = self.passing(&compared(key, &last, true))?;
        let mut ahead = std::mem::replace(&mut self.undecided, ties);
        ahead.iter_mut().zip(&self.undecided).for_each(|(ahead, ties)| ahead.subtract(ties));
        self.award(&ahead);
        Ok(())
    }

    fn award(&mut self, rows: &[Bitmap]) {
        self.places -= total(rows);
        self.winners.iter_mut().zip(rows).for_each(|(winners, rows)| winners.unite(rows));
    }

    fn passing(&self, filter: &Filter) -> Result<Vec<Bitmap>> {
        let (shards, counts) = (self.shards.par_iter().zip(&self.undecided), ScanCounts::new(self.checkpoint.clone()));
        shards.map(|(shard, rows)| filter.narrow(shard, rows.clone(), &counts)).collect()
    }

    /// Drops rows that trail enough others of their own shard, and returns the leading values of all shards.
    fn drop_trailing(&mut self, key: &SortKey, is_null: &Filter) -> Result<ArrayRef> {
        let (places, checkpoint) = (self.places, self.checkpoint);
        let shards = self.shards.par_iter().zip(&mut self.undecided).filter(|(_, rows)| !rows.is_empty());
        let leading = shards.map(|(shard, rows)| {
            checkpoint.check()?;
            // A column's blocks may go unread, so its NULLs are set aside first. That reads next to nothing.
            let nulls = match key.input {
                Input::Column(_) => is_null.narrow(shard, rows.clone(), &ScanCounts::default())?,
                Input::Computed(_) => Bitmap::none(rows.universe()),
            };
            rows.subtract(&nulls);
            let leaders = leaders(shard, key, rows, places)?;
            *rows = leaders.contenders;
            rows.unite(&nulls);
            Ok(leaders.values)
        });
        let leading = leading.collect::<Result<Vec<_>>>()?;
        Ok(concat(&leading.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

fn condition(
    input: &Input,
    set: ValueSet,
    null_passes: bool,
    test: impl Fn(&ArrayRef) -> Result<BooleanArray, arrow::error::ArrowError> + Send + Sync + 'static,
) -> Filter {
    let on = |columns, values: Arc<crate::input::Function>| Computed {
        columns,
        data_type: DataType::Boolean,
        function: Arc::new(move |arrays, rows| Ok(Arc::new(test(&values(arrays, rows)?)?))),
    };
    match input {
        Input::Column(column) => {
            let test = on(vec![*column], Arc::new(|arrays, _| Ok(arrays[0].clone())));
            Filter::Column(ColumnFilter { set, negated: false, null_passes, test })
        }
        Input::Computed(computed) => Filter::Rows(on(computed.columns.clone(), computed.function.clone())),
    }
}

/// Rows that equal `last` or, unless `only_equal`, come before it.
fn compared(key: &SortKey, last: &ArrayRef, only_equal: bool) -> Filter {
    let (open_below, open_above) = (!only_equal && !key.options.descending, !only_equal && key.options.descending);
    let set = match values::order_keys(last) {
        Some(keys) => ValueSet::Keys(vec![(
            if open_below { i64::MIN } else { keys[0] },
            if open_above { i64::MAX } else { keys[0] },
        )]),
        None => {
            let TextRange { start, end } = TextRange::only(values::strings(last).value(0));
            ValueSet::Texts(vec![TextRange {
                start: if open_below { Vec::new() } else { start },
                end: end.filter(|_| !open_above),
            }])
        }
    };
    let compare = [cmp::eq, cmp::lt_eq, cmp::gt_eq][usize::from(open_below) + 2 * usize::from(open_above)];
    let last = Scalar::new(last.clone());
    condition(&key.input, set, false, move |array| compare(&values::normalize_floats(array), &last))
}
