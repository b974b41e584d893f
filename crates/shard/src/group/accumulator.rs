//! The running value of one aggregate for every group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, Float64Array, Int64Array, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;

use arrow::datatypes::DataType;

use super::average::{divide_rounded, get_scale_factor};
use super::batch::{Batch, Selected};
use super::coder::Coder;
use super::distinct::DistinctSet;
use super::external::Running;
use super::extreme::Extreme;
use super::fold::{Fold, Targets};
use super::{Aggregate, Attempt, External, Function, Stop};
use crate::{Input, Result, values};

/// A bit table may be this much larger than the rows before hashing wins.
const BIT_TABLE_BYTES_PER_ROW: usize = 8;

/// An aggregate, ready to run.
pub(super) enum Measure {
    CountRows,
    Count(Input),
    Distinct { coder: Coder, groups: Option<usize>, room: usize },
    Fold { fold: Fold, input: Input, average: bool, result: DataType },
    Extreme { input: Input, greatest: bool },
    External(External),
}

impl Measure {
    pub fn new(aggregate: &Aggregate, selected: &Selected<'_>, groups: Option<usize>, memory: usize) -> Attempt<Self> {
        let (function, input, result) = match aggregate {
            Aggregate::CountRows => return Ok(Self::CountRows),
            Aggregate::External(external) => return Ok(Self::External(external.clone())),
            Aggregate::Of { function, input, result } => (function, input, result),
        };
        let fold = match (function, input.data_type()) {
            (Function::Count, _) => return Ok(Self::Count(input.clone())),
            (Function::CountDistinct, _) => {
                let room = (selected.rows.max(1024) * BIT_TABLE_BYTES_PER_ROW).min(memory / 4);
                return Ok(Self::Distinct { coder: Coder::new(input, selected)?, groups, room });
            }
            (Function::Min | Function::Max, other) if values::is_string(&other) => {
                return Ok(Self::Extreme { input: input.clone(), greatest: *function == Function::Max });
            }
            (_, other) if !values::is_word(&other) => return Err(Stop::Declined),
            (Function::Min, _) => Fold::Min,
            (Function::Max, _) => Fold::Max,
            (_, DataType::Float64) => Fold::AddFloats,
            (Function::Average, DataType::Int64) if *result != DataType::Float64 => return Err(Stop::Declined),
            (_, DataType::Int64) | (Function::Sum, DataType::Decimal128(..)) => Fold::AddIntegers,
            (Function::Average, other) if get_scale_factor(&other, result).is_some() => Fold::AddIntegers,
            _ => return Err(Stop::Declined),
        };
        Ok(Self::Fold { fold, input: input.clone(), average: *function == Function::Average, result: result.clone() })
    }
}

pub(super) enum Accumulator<'a> {
    /// The groups count their rows themselves.
    CountRows,
    Count {
        input: &'a Input,
        counts: Vec<i64>,
    },
    Distinct {
        coder: &'a Coder,
        set: DistinctSet,
    },
    /// `nulls` is empty until there is one, so that columns without any pay nothing for them.
    Fold {
        measure: &'a Measure,
        fold: Fold,
        input: &'a Input,
        words: Vec<i64>,
        nulls: Vec<i64>,
    },
    Extreme(Extreme<'a>),
    External(Running<'a>),
    /// The result of every group.
    Finished(ArrayRef),
}

impl<'a> Accumulator<'a> {
    pub fn new(measure: &'a Measure) -> Result<Self> {
        Ok(match measure {
            Measure::CountRows => Self::CountRows,
            Measure::Count(input) => Self::Count { input, counts: Vec::new() },
            Measure::Distinct { coder, groups, room } => {
                Self::Distinct { coder, set: DistinctSet::new(coder.last_id, *groups, *room) }
            }
            Measure::Fold { fold, input, .. } => {
                Self::Fold { measure, fold: *fold, input, words: Vec::new(), nulls: Vec::new() }
            }
            Measure::Extreme { input, greatest } => Self::Extreme(Extreme::new(input, *greatest)),
            Measure::External(external) => Self::External(Running::new(external)?),
        })
    }

    pub fn resize(&mut self, groups: usize) {
        match self {
            Self::CountRows | Self::Distinct { .. } | Self::Finished(_) => {}
            Self::Extreme(extreme) => extreme.resize(groups),
            Self::External(running) => running.resize(groups),
            Self::Count { counts, .. } => counts.resize(groups, 0),
            Self::Fold { fold, words, .. } => words.resize(groups, fold.neutral()),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::CountRows | Self::Finished(_) => 0,
            Self::Extreme(extreme) => extreme.heap_bytes(),
            Self::External(running) => running.heap_bytes(),
            Self::Count { counts, .. } => size_of_val(&counts[..]),
            Self::Distinct { set, .. } => set.heap_bytes(),
            Self::Fold { words, nulls, .. } => 8 * (words.len() + nulls.len()),
        }
    }

    pub fn add(&mut self, batch: &mut Batch<'_>, targets: &Targets<'_>) -> Attempt<()> {
        let groups = targets.groups;
        match self {
            Self::CountRows | Self::Finished(_) => {}
            Self::Count { input, counts } => match batch.nulls(input)? {
                Some(nulls) => add_marked(counts, groups, nulls.inner()),
                None => targets.count(counts, batch.len()),
            },
            Self::Extreme(extreme) => extreme.add(batch, groups)?,
            Self::External(running) => running.add(batch, groups.ok_or(Stop::Declined)?)?,
            Self::Distinct { coder, set } => set.add(coder.ids(batch)?, groups),
            Self::Fold { fold, input, words: totals, nulls: null_counts, .. } => {
                let array = batch.values(input)?;
                let ordered = matches!(fold, Fold::Min | Fold::Max).then(|| values::order_keys(&array)).flatten();
                let words = ordered.unwrap_or_else(|| values::words(&array));
                let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
                    return fold.apply(totals, targets, &words);
                };
                null_counts.resize(totals.len(), 0);
                add_marked(null_counts, groups, &!nulls.inner());
                let groups = groups.map(|groups| valid_only(groups, nulls));
                return fold.apply(totals, &Targets::new(groups.as_deref()), &valid_only(&words, nulls));
            }
        }
        Ok(())
    }

    /// `groups` has this accumulator's group for each of the other's.
    pub fn merge(&mut self, other: Self, groups: &[u32]) -> Attempt<()> {
        match (self, other) {
            (Self::Count { counts, .. }, Self::Count { counts: other, .. }) => {
                Fold::AddIntegers.scatter(counts, groups, &other)
            }
            (Self::Distinct { set, .. }, Self::Distinct { set: other, .. }) => {
                set.merge(other, groups);
                Ok(())
            }
            (Self::Fold { fold, words, nulls, .. }, Self::Fold { words: other_words, nulls: other_nulls, .. }) => {
                if !other_nulls.is_empty() {
                    nulls.resize(words.len(), 0);
                    // Groups created after the other's last NULL have no entry in `other_nulls`.
                    Fold::AddIntegers.scatter(nulls, &groups[..other_nulls.len()], &other_nulls)?;
                }
                fold.scatter(words, groups, &other_words)
            }
            (Self::Extreme(extreme), Self::Extreme(other)) => {
                extreme.merge(&other, groups);
                Ok(())
            }
            (Self::External(running), Self::External(other)) => Ok(running.merge(other, groups)?),
            _ => Ok(()),
        }
    }

    /// Works out once those results that cannot be had for a few of the `groups` alone.
    pub fn finish(&mut self, groups: usize) -> Result<()> {
        match self {
            Self::Distinct { set, .. } => *self = Self::Finished(Arc::new(Int64Array::from(set.counts(groups)))),
            Self::External(running) => *self = Self::Finished(running.finish()?),
            _ => {}
        }
        Ok(())
    }

    /// The result for each of `groups`, given how many `rows` every group has.
    pub fn output(&self, rows: &[i64], groups: &[u32]) -> Result<ArrayRef> {
        let (fold, input, words, nulls, average, result) = match self {
            Self::Count { counts, .. } => return Ok(counts_array(counts, groups)),
            Self::Extreme(extreme) => return extreme.output(groups),
            Self::Finished(all) => return Ok(take(all, &UInt32Array::from(groups.to_vec()), None)?),

            Self::Fold { measure: Measure::Fold { average, result, .. }, fold, input, words, nulls } => {
                (*fold, input, words, nulls, *average, result)
            }
            _ => return Ok(counts_array(rows, groups)),
        };
        assert_eq!(words.len(), rows.len(), "one total for each group");
        let count = |group: u32| rows[group as usize] - nulls.get(group as usize).unwrap_or(&0);
        let valid = NullBuffer::new(BooleanBuffer::collect_bool(groups.len(), |index| count(groups[index]) > 0));
        let valid = (valid.null_count() > 0).then_some(valid);
        let totals = groups.iter().map(|&group| words[group as usize]);
        let output: ArrayRef = match fold {
            Fold::Min | Fold::Max => return Ok(values::from_order_keys(totals.collect(), valid, result)),
            _ if average && let Some(scale_factor) = get_scale_factor(&input.data_type(), result) => {
                let averages =
                    totals.zip(groups).map(|(sum, &group)| divide_rounded(sum, count(group).max(1), scale_factor));
                Arc::new(Decimal128Array::new(averages.collect(), valid).with_data_type(result.clone()))
            }
            _ if average => {
                let sum = |word: i64| if fold == Fold::AddFloats { f64::from_bits(word as u64) } else { word as f64 };
                Arc::new(Float64Array::new(
                    totals.zip(groups).map(|(word, &group)| sum(word) / count(group) as f64).collect(),
                    valid,
                ))
            }
            _ => values::from_words(totals.collect(), valid, result),
        };
        // Infinity minus infinity is a negative NaN on x86-64, which Arrow would sort first.
        Ok(values::normalize_floats(&output))
    }
}

fn counts_array(counts: &[i64], groups: &[u32]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(groups.iter().map(|&group| counts[group as usize])))
}

fn add_marked(counts: &mut [i64], groups: Option<&[u32]>, marked: &BooleanBuffer) {
    match groups {
        Some(groups) => marked.set_indices().for_each(|row| counts[groups[row] as usize] += 1),
        None => counts[0] += marked.count_set_bits() as i64,
    }
}

fn valid_only<T: Copy>(values: &[T], nulls: &NullBuffer) -> Vec<T> {
    let mut kept = Vec::with_capacity(nulls.len() - nulls.null_count());
    kept.extend(nulls.valid_indices().map(|row| values[row]));
    kept
}
