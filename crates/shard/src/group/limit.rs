//! Picks the groups that can be among the first N, before any other output is made for them.

use arrow::array::Array;
use arrow::compute::SortOptions;
use rayon::prelude::*;

use super::Attempt;
use super::groups::Groups;
use crate::top::Least;
use crate::values;

/// Groups whose outputs are made at a time, so that they stay in the processor's cache.
const GROUPS_AT_A_TIME: usize = 32_768;

/// Only groups that can be among the first `count` in this order are wanted.
#[derive(Clone, Debug)]
pub struct GroupLimit {
    /// Outputs, counted over the keys and then the aggregates. Groups that tie on all of them are kept.
    pub order_by: Vec<(usize, SortOptions)>,
    pub count: usize,
}

impl GroupLimit {
    pub(super) fn leading(&self, groups: &Groups<'_>) -> Attempt<Vec<u32>> {
        let all = groups.in_use();
        let shares = all
            .par_chunks(GROUPS_AT_A_TIME.max(self.count.saturating_mul(8)))
            .map(|share| self.among(share.to_vec(), groups));
        self.among(shares.collect::<Attempt<Vec<_>>>()?.concat(), groups)
    }

    fn among(&self, mut undecided: Vec<u32>, groups: &Groups<'_>) -> Attempt<Vec<u32>> {
        let (mut kept, mut places) = (Vec::new(), self.count);
        for &(output, options) in &self.order_by {
            if undecided.len() <= places {
                break;
            }
            let array = groups.output(output, &undecided)?;
            assert_eq!(array.len(), undecided.len(), "one value for each group");
            let mut round =
                Round { undecided: &mut undecided, kept: &mut kept, places: &mut places, array: &array, options };
            if let Some(keys) = values::order_keys(&array) {
                let (keys, turn) = (&keys[..], -i64::from(options.descending));
                round.decide(|index| keys[index] ^ turn);
            } else if values::is_string(array.data_type()) {
                let strings = values::strings(&array);
                match options.descending {
                    true => round.decide(|index| std::cmp::Reverse(strings.value(index))),
                    false => round.decide(|index| strings.value(index)),
                }
            } else {
                break;
            }
        }
        kept.append(&mut undecided);
        Ok(kept)
    }
}

struct Round<'a> {
    undecided: &'a mut Vec<u32>,
    kept: &'a mut Vec<u32>,
    places: &'a mut usize,
    array: &'a dyn Array,
    options: SortOptions,
}

impl Round<'_> {
    /// `key` is least for the first. Leaves undecided the groups that tie for the last place.
    fn decide<K: Ord>(&mut self, key: impl Fn(usize) -> K) {
        let nulls_first = self.options.nulls_first;
        match self.array.nulls().cloned() {
            Some(nulls) => {
                self.decide_by(|index| (nulls.is_null(index) != nulls_first, nulls.is_valid(index).then(|| key(index))))
            }
            None => self.decide_by(key),
        }
    }

    fn decide_by<K: Ord>(&mut self, key: impl Fn(usize) -> K) {
        let mut least = Least::new(*self.places);
        (0..self.undecided.len()).for_each(|index| least.offer(key(index)));
        let (mut index, kept_before) = (0, self.kept.len());
        self.undecided.retain(|&group| {
            let order = least.bar().map(|bar| key(index).cmp(bar));
            index += 1;
            if order.is_some_and(|order| order.is_lt()) {
                self.kept.push(group);
            }
            order.is_some_and(|order| order.is_eq())
        });
        *self.places -= self.kept.len() - kept_before;
    }
}
