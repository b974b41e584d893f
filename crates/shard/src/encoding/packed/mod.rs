//! A run of integers as `base + step * (bits[i] + (slope * i >> 16))`, with `bits` packed at one width.
//!
//! The step removes a common factor (whole seconds kept as microseconds); the slope, a steady rise (ids, times).
//! Any single value can be read without unpacking its neighbours.

mod fit;
mod kernels;
mod plane;

pub(crate) use fit::{ExactDivisor, gcd, min_max};
use fit::{common_step, fit_slope, to_steps};
use kernels::{decode, decode_small, mark_spans};
use plane::Plane;

use crate::error::Malformed;

const SLOPE_SHIFT: u32 = 16;
/// No run is longer; the limit keeps a damaged count from asking for gigabytes.
const LONGEST_RUN: usize = 1 << 16;

pub(super) struct Packed {
    len: usize,
    base: i64,
    step: i64,
    slope: i64,
    low: Plane,
    /// Bits 32 and up.
    high: Plane,
}

impl Packed {
    /// Appends the run to `out` and returns its step. `values` is left scrambled.
    pub fn encode(values: &mut [i64], out: &mut Vec<u8>) -> u64 {
        let (min, max) = min_max(values);
        let step = common_step(values, min);
        let mut span = max.abs_diff(min) / step.max(1);
        to_steps(values, min, ExactDivisor::new(step.max(1)));
        let (mut base, mut slope) = (min, 0);
        if let Some((fitted, least, residual_span)) = fit_slope(values, span) {
            (slope, span) = (fitted, residual_span);
            base = min.wrapping_add(least.wrapping_mul(step as i64));
        }
        let width = bit_width(span);
        write_header(values.len(), width, [base, step.max(1) as i64, slope], out);
        Plane::encode(values, width.min(32), out, |value| value as u32);
        Plane::encode(values, width.saturating_sub(32), out, |value| (value >> 32) as u32);
        step
    }

    /// Appends a run with no step or slope, and returns its least and greatest value.
    pub fn encode_small(values: &[u32], out: &mut Vec<u8>) -> (u32, u32) {
        let (min, max) = min_max(values);
        let width = bit_width(u64::from(max - min));
        write_header(values.len(), width, [i64::from(min), 1, 0], out);
        Plane::encode(values, width, out, |value| value - min);
        (min, max)
    }

    pub fn parse(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let (len, width, [base, step, slope]): (usize, u8, [i64; 3]) = take_varints(bytes)?;
        if width > 64 || len > LONGEST_RUN {
            return Err(Malformed);
        }
        let low = Plane::parse(bytes, len, width.min(32))?;
        Ok(Self { len, base, step, slope, low, high: Plane::parse(bytes, len, width.saturating_sub(32))? })
    }

    pub fn constant(len: usize, value: i64) -> Self {
        let plane = || Plane { width: 0, bytes: Vec::new() };
        Self { len, base: value, step: 1, slope: 0, low: plane(), high: plane() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn width(&self) -> u8 {
        self.low.width + self.high.width
    }

    pub fn heap_bytes(&self) -> usize {
        self.low.bytes.len() + self.high.bytes.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        let bits = u64::from(self.low.get(index)) | u64::from(self.high.get(index)) << 32;
        self.value((bits as i64).wrapping_add(rise(self.slope, index)))
    }

    #[inline(always)]
    fn value(&self, steps: i64) -> i64 {
        self.base.wrapping_add(self.step.wrapping_mul(steps))
    }

    /// Appends all values to `out`.
    pub fn decode(&self, out: &mut Vec<i64>) {
        decode(self, out);
    }

    /// Appends the low 32 bits of all values to `out`.
    pub fn decode_small(&self, out: &mut Vec<u32>) {
        decode_small(self, out);
    }

    /// Marks the values whose `key` lies in any of `ranges`, comparing packed bits. `key` must never descend.
    /// Returns false, having done nothing, for a run whose bits do not sort as its values.
    pub fn mark_ranges(&self, ranges: &[(i64, i64)], key: impl Fn(i64) -> i64, out: &mut [u64]) -> bool {
        if self.slope != 0 || self.high.width > 0 {
            return false;
        }
        // Bits above those in use may stand for values past the end of `i64`, which must count as too high.
        let key_of = |bits: u64| {
            let value = i128::from(self.base) + i128::from(self.step as u64) * i128::from(bits);
            i64::try_from(value).map_or(i128::MAX, |value| i128::from(key(value)))
        };
        let first_above = |limit: i128| {
            let (mut low, mut high) = (0, 1u64 << self.low.width);
            while low < high {
                let middle = (low + high) / 2;
                if key_of(middle) > limit { high = middle } else { low = middle + 1 }
            }
            low
        };
        let bounds = ranges.iter().map(|&(low, high)| (first_above(i128::from(low) - 1), first_above(high.into())));
        let spans: Vec<(u32, u32)> = bounds
            .filter(|(start, end)| start < end)
            .map(|(start, end)| (start as u32, (end - 1 - start) as u32))
            .collect();
        if !spans.is_empty() {
            mark_spans(&self.low, &spans, &mut out[..self.len.div_ceil(64)]);
        }
        true
    }
}

fn write_header(len: usize, width: u8, line: [i64; 3], out: &mut Vec<u8>) {
    append_varints(&(len, width, line), out);
}

fn append_varints(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    postcard::to_extend(value, out).expect("a vector takes any write");
}

fn take_varints<T: serde::de::DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, Malformed> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Malformed)?;
    *bytes = rest;
    Ok(value)
}

fn bit_width(span: u64) -> u8 {
    (u64::BITS - span.leading_zeros()) as u8
}

#[inline(always)]
fn rise(slope: i64, index: usize) -> i64 {
    slope.wrapping_mul(index as i64) >> SLOPE_SHIFT
}
