//! Decodes and compares whole runs.
//!
//! These are plain loops over slices: an iterator adapter that is not inlined loses the vector instructions.

use bitpacking::{BitPacker, BitPacker8x};
use multiversion::multiversion;

use super::plane::{GROUP, Plane};
use super::{Packed, SLOPE_SHIFT};

#[multiversion(targets = "simd")]
pub(super) fn decode(run: &Packed, out: &mut Vec<i64>) {
    let (packer, mut low, mut high, mut values) = (BitPacker8x::new(), [0; GROUP], [0; GROUP], [0; GROUP]);
    let Packed { base, step, slope, .. } = *run;
    out.reserve(run.len);
    for (group, first) in (0..run.len).step_by(GROUP).enumerate() {
        run.low.unpack(packer, group, &mut low);
        run.high.unpack(packer, group, &mut high);
        if step == 1 && slope == 0 {
            for index in 0..GROUP {
                values[index] = base.wrapping_add(i64::from(low[index]) | i64::from(high[index]) << 32);
            }
        } else {
            let mut line = slope.wrapping_mul(first as i64);
            for index in 0..GROUP {
                let bits = i64::from(low[index]) | i64::from(high[index]) << 32;
                values[index] = base.wrapping_add(step.wrapping_mul(bits.wrapping_add(line >> SLOPE_SHIFT)));
                line = line.wrapping_add(slope);
            }
        }
        append_group(&values, run.len - first, out);
    }
}

#[multiversion(targets = "simd")]
pub(super) fn decode_small(run: &Packed, out: &mut Vec<u32>) {
    let (packer, mut low, mut values) = (BitPacker8x::new(), [0; GROUP], [0; GROUP]);
    let (base, step, slope) = (run.base as u32, run.step as u32, run.slope);
    out.reserve(run.len);
    for (group, first) in (0..run.len).step_by(GROUP).enumerate() {
        run.low.unpack(packer, group, &mut low);
        if step == 1 && slope == 0 {
            for index in 0..GROUP {
                values[index] = base.wrapping_add(low[index]);
            }
        } else {
            let mut line = slope.wrapping_mul(first as i64);
            for index in 0..GROUP {
                let steps = low[index].wrapping_add((line >> SLOPE_SHIFT) as u32);
                values[index] = base.wrapping_add(step.wrapping_mul(steps));
                line = line.wrapping_add(slope);
            }
        }
        append_group(&values, run.len - first, out);
    }
}

/// A copy of fixed length is inlined; one of varying length is a call.
#[inline(always)]
fn append_group<T: Copy>(values: &[T; GROUP], left: usize, out: &mut Vec<T>) {
    if left >= GROUP { out.extend_from_slice(values) } else { out.extend_from_slice(&values[..left]) }
}

/// Sets the bit of each value within `start..=start + extra` of any span. Padding past the run's end may be set too.
#[multiversion(targets = "simd")]
pub(super) fn mark_spans(plane: &Plane, spans: &[(u32, u32)], out: &mut [u64]) {
    let (packer, mut bits) = (BitPacker8x::new(), [0; GROUP]);
    for (group, words) in out.chunks_mut(GROUP / 64).enumerate() {
        plane.unpack(packer, group, &mut bits);
        let mut hits = [0u8; GROUP];
        for &(start, extra) in spans {
            for index in 0..GROUP {
                hits[index] |= if bits[index].wrapping_sub(start) <= extra { u8::MAX } else { 0 };
            }
        }
        for (word, hits) in words.iter_mut().zip(hits.as_chunks::<64>().0) {
            for (part, hits) in hits.as_chunks().0.iter().enumerate() {
                *word |= u64::from(top_bits(*hits)) << (16 * part);
            }
        }
    }
}

/// The top bit of each byte.
#[inline(always)]
fn top_bits(bytes: [u8; 16]) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2.
    return unsafe { std::arch::x86_64::_mm_movemask_epi8(bytemuck::cast(bytes)) as u16 };
    #[cfg(not(target_arch = "x86_64"))]
    bytes.iter().enumerate().fold(0, |bits, (bit, byte)| bits | u16::from(byte >> 7) << bit)
}
