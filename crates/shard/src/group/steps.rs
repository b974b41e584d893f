//! Ids for numbers by arithmetic: each is its distance, in steps, from the least that the layers record.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use multiversion::multiversion;

use crate::encoding::{Digits, ExactDivisor, common_scale, gcd};
use crate::float_order;
use crate::layout::Numbers;
use crate::values::{self, flip_float};

/// How a word becomes the key that is counted in steps.
#[derive(Clone, Copy)]
pub(super) enum Keying {
    Integer,
    FloatOrder,
    FloatDigits(Digits),
}

impl Keying {
    pub fn of_type(data_type: &DataType) -> Self {
        if *data_type == DataType::Float64 { Self::FloatOrder } else { Self::Integer }
    }

    #[inline(always)]
    pub fn key(self, word: i64) -> i64 {
        match self {
            Self::Integer => word,
            Self::FloatOrder => float_order::to_order_key(word),
            Self::FloatDigits(digits) => digits.of_word(word),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Steps {
    keying: Keying,
    min: i64,
    step: u64,
    pub last_id: u64,
}

impl Steps {
    /// For values of which nothing is known. The one key left without an id gets NULL's.
    pub fn unbounded(data_type: &DataType) -> Self {
        Self { keying: Keying::of_type(data_type), min: i64::MIN + 1, step: 1, last_id: u64::MAX }
    }

    /// For the values of these sequences, unless they need every id there is.
    pub fn spanning<'a>(sequences: impl Iterator<Item = &'a Numbers>, data_type: &DataType) -> Option<Self> {
        let mut keying = Keying::of_type(data_type);
        let floats = matches!(keying, Keying::FloatOrder);
        let join = |a: (i64, i64, u64), b: (i64, i64, u64)| {
            let step = if floats { common_scale(a.2, b.2) } else { gcd(gcd(a.2, b.2), a.0.abs_diff(b.0)) };
            (a.0.min(b.0), a.1.max(b.1), step)
        };
        let bounds = sequences.filter_map(|numbers| numbers.range().map(|(min, max)| (min, max, numbers.step)));
        let (mut min, mut max, mut step) = bounds.reduce(join).unwrap_or_default();
        if floats {
            (min, max) = float_order::to_order_bounds((min, max));
            let ends = [flip_float(min), flip_float(max)];
            keying = Digits::new(step, ends).map_or(keying, Keying::FloatDigits);
            (min, max, step) = (keying.key(ends[0]), keying.key(ends[1]), 1);
        }
        let step = step.max(1);
        (min > i64::MIN).then(|| Self { keying, min, step, last_id: max.abs_diff(min) / step + 1 })
    }

    /// The amount to take from the low 32 bits of a word to get those of its id, if that is all it takes.
    pub fn low_offset(self) -> Option<u32> {
        (self.step == 1 && matches!(self.keying, Keying::Integer)).then(|| (self.min as u32).wrapping_sub(1))
    }

    pub fn ids(self, words: &[i64]) -> Vec<u64> {
        ids(words, self.keying, self.min, ExactDivisor::new(self.step))
    }

    pub fn values(self, ids: &[u64], data_type: &DataType) -> ArrayRef {
        let key = |id: &u64| self.min.wrapping_add(id.saturating_sub(1).wrapping_mul(self.step) as i64);
        let keys = ids.iter().map(key).map(|key| match self.keying {
            Keying::FloatDigits(digits) => flip_float(digits.to_word(key)),
            _ => key,
        });
        values::from_order_keys(keys.collect(), values::zeros_as_nulls(ids), data_type)
    }
}

#[multiversion(targets = "simd")]
fn ids(words: &[i64], keying: Keying, min: i64, step: ExactDivisor) -> Vec<u64> {
    let mut ids = vec![0; words.len()];
    for (id, &word) in ids.iter_mut().zip(words) {
        *id = step.divide(keying.key(word).wrapping_sub(min) as u64).wrapping_add(1);
    }
    ids
}
