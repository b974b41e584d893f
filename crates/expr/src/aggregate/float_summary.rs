//! Mergeable summaries of doubles. Sums carry about 32 digits, so the order of rows rarely shows in a result.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Mul, Neg};

use crate::key::compute_float_key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    Sum,
    Average,
    Min,
    Max,
    SampleVariance,
    PopulationVariance,
    SampleDeviation,
    PopulationDeviation,
    Percentile(Fraction),
}

/// A position between 0 and 1 in ascending or descending order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fraction {
    pub value: f64,
    pub is_descending: bool,
}

impl Eq for Fraction {}

impl Hash for Fraction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (compute_float_key(self.value).to_bits(), self.is_descending).hash(state);
    }
}

pub(super) trait Summary: Clone + Debug + Default + Send + Sync + 'static {
    /// Whether the summary keeps each value, instead of a fixed number of them.
    const KEEPS_VALUES: bool = false;

    fn add_value(&mut self, value: f64);

    fn write_state(&self, state: &mut Vec<f64>);

    /// Adds the values that another summary wrote.
    fn merge_state(&mut self, state: &[f64]);

    /// `None` is NULL.
    fn evaluate(&mut self, statistic: Statistic) -> Option<f64>;

    fn count_heap_bytes(&self) -> usize {
        0
    }
}

/// An unevaluated sum of two doubles.
#[derive(Clone, Copy, Debug, Default)]
struct DoubleDouble {
    high: f64,
    low: f64,
}

impl From<f64> for DoubleDouble {
    fn from(high: f64) -> Self {
        Self { high, low: 0.0 }
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    /// Knuth's two-sum gives the rounding error of the high parts.
    #[inline]
    fn add(self, other: Self) -> Self {
        let high = self.high + other.high;
        let added = high - self.high;
        Self { high, low: self.low + (other.low + ((self.high - (high - added)) + (other.high - added))) }
    }
}

impl Neg for DoubleDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self { high: -self.high, low: -self.low }
    }
}

impl Mul for DoubleDouble {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        Self {
            high,
            low: self.high.mul_add(other.high, -high) + (self.high * other.low + self.low * (other.high + other.low)),
        }
    }
}

impl DoubleDouble {
    /// After an infinity the low part is NaN, and means nothing.
    fn to_double(self) -> f64 {
        if self.high.is_finite() { self.high + self.low } else { self.high }
    }

    fn divide(self, divisor: f64) -> f64 {
        let quotient = self.to_double() / divisor;
        let remainder = self + -(Self::from(quotient) * divisor.into());
        if quotient.is_finite() { quotient + remainder.to_double() / divisor } else { quotient }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Total {
    count: u64,
    sum: DoubleDouble,
}

impl Summary for Total {
    #[inline]
    fn add_value(&mut self, value: f64) {
        self.count += 1;
        self.sum = self.sum + value.into();
    }

    fn write_state(&self, state: &mut Vec<f64>) {
        state.extend([self.count as f64, self.sum.high, self.sum.low]);
    }

    fn merge_state(&mut self, state: &[f64]) {
        if let &[count, high, low] = state {
            self.count += count as u64;
            self.sum = self.sum + DoubleDouble { high, low };
        }
    }

    fn evaluate(&mut self, statistic: Statistic) -> Option<f64> {
        (self.count > 0)
            .then(|| self.sum.to_double() / if statistic == Statistic::Average { self.count as f64 } else { 1.0 })
    }
}

/// The least and the greatest key.
#[derive(Clone, Debug, Default)]
pub(super) struct Extreme(Option<[f64; 2]>);

impl Summary for Extreme {
    #[inline]
    fn add_value(&mut self, value: f64) {
        let [min, max] = self.0.get_or_insert([value; 2]);
        if value < *min || min.is_nan() {
            *min = value;
        }
        if value > *max || value.is_nan() {
            *max = value;
        }
    }

    fn write_state(&self, state: &mut Vec<f64>) {
        state.extend(self.0.iter().flatten());
    }

    fn merge_state(&mut self, state: &[f64]) {
        state.iter().for_each(|&value| self.add_value(value));
    }

    fn evaluate(&mut self, statistic: Statistic) -> Option<f64> {
        self.0.map(|[min, max]| if statistic == Statistic::Max { max } else { min })
    }
}

/// Sums of the distances from one of the values, and of their squares. A large mean then cancels no digits.
#[derive(Clone, Debug, Default)]
pub(super) struct Moments {
    count: f64,
    origin: f64,
    sum: DoubleDouble,
    sum_of_squares: DoubleDouble,
}

impl Moments {
    fn measure_from_origin(&mut self, value: f64) -> DoubleDouble {
        if self.count == 0.0 {
            self.origin = value;
        }
        DoubleDouble::from(value) + (-self.origin).into()
    }
}

impl Summary for Moments {
    #[inline]
    fn add_value(&mut self, value: f64) {
        let distance = self.measure_from_origin(value);
        self.count += 1.0;
        self.sum = self.sum + distance;
        self.sum_of_squares = self.sum_of_squares + distance * distance;
    }

    fn write_state(&self, state: &mut Vec<f64>) {
        if self.count > 0.0 {
            state.extend([
                self.count,
                self.origin,
                self.sum.high,
                self.sum.low,
                self.sum_of_squares.high,
                self.sum_of_squares.low,
            ]);
        }
    }

    fn merge_state(&mut self, state: &[f64]) {
        let &[count, origin, high, low, squares_high, squares_low] = state else { return };
        let (shift, sum) = (self.measure_from_origin(origin), DoubleDouble { high, low });
        let shifted_sum = sum + shift * count.into();
        self.count += count;
        self.sum = self.sum + shifted_sum;
        self.sum_of_squares =
            self.sum_of_squares + DoubleDouble { high: squares_high, low: squares_low } + shift * (sum + shifted_sum);
    }

    fn evaluate(&mut self, statistic: Statistic) -> Option<f64> {
        let is_sample = matches!(statistic, Statistic::SampleVariance | Statistic::SampleDeviation);
        let degrees_of_freedom = Some(self.count - f64::from(u8::from(is_sample))).filter(|count| *count > 0.0)?;
        let numerator = self.sum_of_squares * self.count.into() + -(self.sum * self.sum);
        let variance = numerator.divide(self.count * degrees_of_freedom).abs();
        Some(if matches!(statistic, Statistic::SampleVariance | Statistic::PopulationVariance) {
            variance
        } else {
            variance.sqrt()
        })
    }
}

/// All values, for a percentile. They are keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample(Vec<f64>);

impl Summary for Sample {
    const KEEPS_VALUES: bool = true;

    #[inline]
    fn add_value(&mut self, value: f64) {
        self.0.push(value);
    }

    fn write_state(&self, state: &mut Vec<f64>) {
        state.extend(&self.0);
    }

    fn merge_state(&mut self, state: &[f64]) {
        self.0.extend(state);
    }

    fn evaluate(&mut self, statistic: Statistic) -> Option<f64> {
        let Statistic::Percentile(fraction) = statistic else { return None };
        let position = fraction.value * self.0.len().checked_sub(1)? as f64;
        let compare = |left: &f64, right: &f64| {
            if fraction.is_descending { right.total_cmp(left) } else { left.total_cmp(right) }
        };
        let (_, &mut first, later) = self.0.select_nth_unstable_by(position as usize, compare);
        let second = later.iter().copied().min_by(compare).filter(|_| position.fract() > 0.0);
        Some(second.map_or(first, |second| first + (second - first) * position.fract()))
    }

    fn count_heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<f64>()
    }
}

/// The bits of each distinct key, which `S` summarises at the end.
#[derive(Clone, Debug, Default)]
pub(super) struct Distinct<S>(HashSet<u64, foldhash::fast::RandomState>, std::marker::PhantomData<S>);

impl<S: Summary> Summary for Distinct<S> {
    const KEEPS_VALUES: bool = true;

    fn add_value(&mut self, value: f64) {
        self.0.insert(value.to_bits());
    }

    fn write_state(&self, state: &mut Vec<f64>) {
        state.extend(self.0.iter().copied().map(f64::from_bits));
    }

    fn merge_state(&mut self, state: &[f64]) {
        state.iter().for_each(|&value| self.add_value(value));
    }

    fn evaluate(&mut self, statistic: Statistic) -> Option<f64> {
        let (mut values, mut summary) = (Vec::new(), S::default());
        self.write_state(&mut values);
        values.sort_unstable_by(f64::total_cmp);
        values.into_iter().for_each(|value| summary.add_value(value));
        summary.evaluate(statistic)
    }

    fn count_heap_bytes(&self) -> usize {
        self.0.capacity() * (size_of::<u64>() + 1)
    }
}
