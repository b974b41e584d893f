//! Finds the base, the step and the slope that leave the fewest bits to pack.

use multiversion::multiversion;

use super::{SLOPE_SHIFT, rise};

/// Past this width, `slope * i` could overflow.
const WIDEST_SLOPED: u32 = 44;

/// The least and greatest value; zeros if there is none.
#[multiversion(targets = "simd")]
pub(crate) fn min_max<T: Copy + Ord + Default>(values: &[T]) -> (T, T) {
    let mut min = values.first().copied().unwrap_or_default();
    let mut max = min;
    for &value in values {
        min = if value < min { value } else { min };
        max = if value > max { value } else { max };
    }
    (min, max)
}

pub(crate) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// Divides multiples of a fixed number by shifting and multiplying, which vectorises.
#[derive(Clone, Copy)]
pub(crate) struct ExactDivisor {
    shift: u32,
    inverse: u64,
}

impl ExactDivisor {
    pub fn new(divisor: u64) -> Self {
        let shift = divisor.trailing_zeros();
        let odd = divisor >> shift;
        // Newton's iteration doubles the correct low bits of the inverse modulo 2^64, starting from three.
        let inverse = (0..5).fold(odd, |x, _| x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x))));
        Self { shift, inverse }
    }

    /// The quotient of a multiple; for any other number, something above `u64::MAX / divisor`.
    #[inline(always)]
    pub fn divide(self, multiple: u64) -> u64 {
        multiple.wrapping_mul(self.inverse).rotate_right(self.shift)
    }
}

/// The greatest common divisor of the distances from `min`; 0 if all values are equal.
#[multiversion(targets = "simd")]
pub(super) fn common_step(values: &[i64], min: i64) -> u64 {
    let mut step = 0;
    for chunk in values.chunks(64) {
        let distances = chunk.iter().map(|value| value.wrapping_sub(min) as u64);
        let (divisor, largest) = (ExactDivisor::new(step.max(1)), u64::MAX.checked_div(step).unwrap_or(0));
        let mut quotient = 0;
        for distance in distances.clone() {
            quotient = quotient.max(divisor.divide(distance));
        }
        if quotient > largest {
            for distance in distances {
                step = gcd(distance, step);
                if step == 1 {
                    return 1;
                }
            }
        }
    }
    step
}

#[multiversion(targets = "simd")]
pub(super) fn to_steps(values: &mut [i64], min: i64, step: ExactDivisor) {
    for value in values {
        *value = step.divide(value.wrapping_sub(min) as u64) as i64;
    }
}

/// If a line through the ends saves two bits a value, leaves the distances above it in `steps`.
/// Returns its slope, its height at the start, and the greatest distance.
#[multiversion(targets = "simd")]
pub(super) fn fit_slope(steps: &mut [i64], span: u64) -> Option<(i64, i64, u64)> {
    let last = steps.len().checked_sub(1).filter(|&last| last >= 32 && (8..1 << WIDEST_SLOPED).contains(&span))?;
    let slope = ((steps[last] - steps[0]) << SLOPE_SHIFT) / last as i64;
    let near_line = |index: usize| (steps[index] - rise(slope, index)).abs_diff(steps[0]) < span / 4;
    if slope == 0 || !(1..8).all(|eighth| near_line(last * eighth / 8)) {
        return None;
    }
    let (mut least, mut most, mut line) = (i64::MAX, i64::MIN, 0);
    for value in &*steps {
        let residual = value - (line >> SLOPE_SHIFT);
        (least, most, line) = (least.min(residual), most.max(residual), line + slope);
    }
    if most.abs_diff(least) > span / 4 {
        return None;
    }
    line = 0;
    for value in steps {
        *value -= (line >> SLOPE_SHIFT) + least;
        line += slope;
    }
    Some((slope, least, most.abs_diff(least)))
}
