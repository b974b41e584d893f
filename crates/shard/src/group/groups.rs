//! From the ids of a row's keys to its group: by arithmetic where all combinations fit an array, else by hashing.

use std::ops::{AddAssign, Mul};

use arrow::array::ArrayRef;

use super::accumulator::{Accumulator, Measure};
use super::batch::{Batch, Selected};
use super::coder::Coder;
use super::fold::Targets;
use super::{Attempt, Grouping, Stop};
use crate::ColumnRef;
use crate::hash::NumberTable;

/// Clearing and scanning an array this small costs nothing, however few rows there are.
const ALWAYS_DENSE: usize = 1 << 14;
const LARGEST_DENSE: usize = 1 << 24;

/// Where a key's id sits in the words of a combined key: `word = word * size + id`, the first key highest.
struct Digit {
    coder: Coder,
    word: usize,
    /// The product of the sizes of the later keys in its word.
    stride: u64,
}

/// What all threads share.
pub(super) struct Plan {
    keys: Vec<Digit>,
    words: usize,
    /// The number of combinations, if each gets a place of its own.
    dense: Option<usize>,
    measures: Vec<Measure>,
    /// For each thread.
    memory: usize,
}

impl Plan {
    pub fn new(grouping: &Grouping, selected: &Selected<'_>, threads: usize) -> Attempt<Self> {
        let (mut keys, mut sizes) = (Vec::new(), vec![1u128]);
        for input in grouping.keys.iter().rev() {
            let coder = Coder::new(input, selected)?;
            let size = u128::from(coder.last_id) + 1;
            let filled = sizes[sizes.len() - 1];
            if filled == 1 << 64 || filled * size > 1 << 64 {
                sizes.push(1);
            }
            let word = sizes.len() - 1;
            keys.push(Digit { coder, word, stride: sizes[word] as u64 });
            sizes[word] *= size;
        }
        keys.reverse();
        let memory = selected.memory / threads;
        let room = memory / (16 * (grouping.aggregates.len() + 1));
        let largest = (selected.rows * 2).clamp(ALWAYS_DENSE, LARGEST_DENSE).min(room).max(1);
        let dense = (sizes.len() == 1 && sizes[0] <= largest as u128).then(|| sizes[0] as usize);
        let measures = grouping.aggregates.iter().map(|aggregate| Measure::new(aggregate, selected, dense, memory));
        Ok(Self { keys, words: sizes.len(), dense, measures: measures.collect::<Attempt<_>>()?, memory })
    }

    /// The column whose dictionary and row counts are enough for the result, if there is one.
    pub fn term_column(&self) -> Option<ColumnRef> {
        let mut coders: Vec<&Coder> = self.keys.iter().map(|key| &key.coder).collect();
        for measure in &self.measures {
            match measure {
                Measure::CountRows => {}
                Measure::Distinct { coder, .. } => coders.push(coder),
                _ => return None,
            }
        }
        let column = coders.first()?.term_column();
        column.filter(|_| coders.iter().all(|coder| coder.term_column() == column))
    }
}

/// One thread's groups.
pub(super) struct Groups<'a> {
    plan: &'a Plan,
    table: Option<NumberTable>,
    /// How many rows each group has.
    rows: Vec<i64>,
    accumulators: Vec<Accumulator<'a>>,
}

impl<'a> Groups<'a> {
    pub fn new(plan: &'a Plan) -> Attempt<Self> {
        let table = plan.dense.is_none().then(|| NumberTable::new(plan.words));
        let accumulators = plan.measures.iter().map(Accumulator::new).collect::<crate::Result<_>>()?;
        let mut groups = Self { plan, table, rows: Vec::new(), accumulators };
        groups.resize(plan.dense.unwrap_or(0));
        Ok(groups)
    }

    fn resize(&mut self, groups: usize) {
        self.rows.resize(groups, 0);
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(groups));
    }

    /// The group of each combined key, making new groups as needed.
    fn hashed(&mut self, words: &[Vec<u64>]) -> Vec<u32> {
        let mut groups = Vec::new();
        if let Some(table) = &mut self.table {
            table.number(words, &mut groups);
            let len = table.len();
            self.resize(len);
        }
        groups
    }

    fn groups_of(&mut self, batch: &mut Batch<'_>) -> Attempt<Vec<u32>> {
        let keys = self.plan.keys.iter().rev();
        if self.table.is_none() {
            let mut groups = Vec::new();
            for key in keys {
                add_digit(&mut groups, key.coder.small_ids(batch)?, key.stride as u32);
            }
            return Ok(groups);
        }
        let mut words = vec![Vec::new(); self.plan.words];
        for key in keys {
            add_digit(&mut words[key.word], key.coder.ids(batch)?, key.stride);
        }
        Ok(self.hashed(&words))
    }

    pub fn add(&mut self, batch: &mut Batch<'_>) -> Attempt<()> {
        let groups = (!self.plan.keys.is_empty()).then(|| self.groups_of(batch)).transpose()?;
        if let Some(groups) = &groups {
            assert_eq!(groups.len(), batch.len(), "one group for each row");
        }
        if let Some(weights) = &batch.weights {
            assert_eq!(weights.len(), batch.len(), "one weight for each code");
        }
        let targets = Targets::new(groups.as_deref());
        match (&groups, &batch.weights) {
            (Some(groups), Some(weights)) => {
                groups.iter().zip(weights).for_each(|(&group, &weight)| self.rows[group as usize] += i64::from(weight));
            }
            (None, Some(weights)) => self.rows[0] += weights.iter().copied().map(i64::from).sum::<i64>(),
            (_, None) => targets.count(&mut self.rows, batch.len()),
        }
        self.accumulators.iter_mut().try_for_each(|accumulator| accumulator.add(batch, &targets))?;
        self.check_memory()
    }

    fn check_memory(&self) -> Attempt<()> {
        let table = self.table.as_ref().map_or(0, NumberTable::heap_bytes);
        let bytes =
            table + size_of_val(&self.rows[..]) + self.accumulators.iter().map(Accumulator::heap_bytes).sum::<usize>();
        // Half, because a table doubles in one step.
        if bytes > (self.plan.memory / 2).min(1 << 34) { Err(Stop::Declined) } else { Ok(()) }
    }

    /// After the last merge no key is looked up again, which spares it the upkeep of the table.
    pub fn merge(mut self, other: Self, is_last: bool) -> Attempt<Self> {
        let groups = match (&mut self.table, &other.table) {
            (Some(own), Some(table)) if is_last => {
                let (groups, len) = (own.absorb(table), own.len());
                self.resize(len);
                groups
            }
            (_, Some(table)) => self.hashed(table.keys()),
            (_, None) => (0..other.rows.len() as u32).collect(),
        };
        assert_eq!(groups.len(), other.rows.len(), "one target for each merged group");
        groups.iter().zip(&other.rows).for_each(|(&group, rows)| self.rows[group as usize] += rows);
        self.accumulators.iter_mut().zip(other.accumulators).try_for_each(|(own, other)| own.merge(other, &groups))?;
        Ok(self)
    }

    /// Ends the adding and merging.
    pub fn finish(&mut self) -> Attempt<()> {
        Ok(self.accumulators.iter_mut().try_for_each(|accumulator| accumulator.finish(self.rows.len()))?)
    }

    /// The groups that have rows; without keys, the one group that always exists.
    pub fn in_use(&self) -> Vec<u32> {
        if self.plan.keys.is_empty() {
            return vec![0];
        }
        let (mut used, mut count) = (vec![0; self.rows.len()], 0);
        for (group, &rows) in self.rows.iter().enumerate() {
            used[count] = group as u32;
            count += usize::from(rows > 0);
        }
        used.truncate(count);
        used
    }

    /// A key or, past the keys, an aggregate of each of `groups`.
    pub fn output(&self, output: usize, groups: &[u32]) -> Attempt<ArrayRef> {
        let Some(key) = self.plan.keys.get(output) else {
            return Ok(self.accumulators[output - self.plan.keys.len()].output(&self.rows, groups)?);
        };
        let word =
            |group: u32| self.table.as_ref().map_or(u64::from(group), |table| table.keys()[key.word][group as usize]);
        let id = |group: u32| {
            let digits = if key.stride == 1 { word(group) } else { word(group) / key.stride };
            if digits <= key.coder.last_id { digits } else { digits % (key.coder.last_id + 1) }
        };
        Ok(key.coder.values(&groups.iter().map(|&group| id(group)).collect::<Vec<_>>())?)
    }
}

/// The first digit to be added is the lowest, whose stride is 1.
#[multiversion::multiversion(targets = "simd")]
fn add_digit<T: Copy + AddAssign + Mul<Output = T>>(words: &mut Vec<T>, ids: Vec<T>, stride: T) {
    if words.is_empty() {
        *words = ids;
        return;
    }
    assert_eq!(words.len(), ids.len(), "one id for each row");
    for (word, id) in words.iter_mut().zip(&ids) {
        *word += *id * stride;
    }
}
