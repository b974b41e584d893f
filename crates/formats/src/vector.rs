//! Byte searches on many bytes at once. On x86-64 they use SSE2, which every such processor has.

use std::ops::Range;

/// For each needle, a bit per byte of `chunk` that equals it.
#[inline(always)]
pub(crate) fn find_each<const N: usize>(chunk: &[u8; 64], needles: [u8; N]) -> [u64; N] {
    let mut masks = [0; N];
    for (index, lanes) in chunk.as_chunks().0.iter().enumerate() {
        for (mask, needle) in masks.iter_mut().zip(needles) {
            *mask |= u64::from(equal(lanes, needle)) << (16 * index);
        }
    }
    masks
}

/// The first position within `range` of one of the needles. For short distances this beats a call
/// to `memchr`. It reads up to 15 bytes beyond the range.
#[inline(always)]
pub(crate) fn find_near<const N: usize>(padded: &[u8], range: Range<usize>, needles: [u8; N]) -> Option<usize> {
    let mut at = range.start;
    while at < range.end {
        let lanes = padded[at..].first_chunk().expect("the buffer is padded");
        let hits = needles.iter().fold(0, |hits, &needle| hits | equal(lanes, needle));
        if hits != 0 {
            return Some(at + hits.trailing_zeros() as usize).filter(|&found| found < range.end);
        }
        at += 16;
    }
    None
}

/// A bit per byte that ends the plain run of a JSON string: a quote, a backslash or a control character.
#[inline(always)]
pub(crate) fn string_stops(lanes: &[u8; 16]) -> u16 {
    equal(lanes, b'"') | equal(lanes, b'\\') | at_most(lanes, 0x1f)
}

#[cfg(target_arch = "x86_64")]
use sse2::{at_most, equal};

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64::*;

    #[inline(always)]
    pub fn equal(lanes: &[u8; 16], byte: u8) -> u16 {
        // SAFETY: SSE2 is part of x86-64, and the unaligned load reads exactly the array.
        unsafe {
            let lanes = _mm_loadu_si128(lanes.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(lanes, _mm_set1_epi8(byte as i8))) as u16
        }
    }

    #[inline(always)]
    pub fn at_most(lanes: &[u8; 16], byte: u8) -> u16 {
        // SAFETY: SSE2 is part of x86-64, and the unaligned load reads exactly the array.
        unsafe {
            let lanes = _mm_loadu_si128(lanes.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(lanes, _mm_set1_epi8(byte as i8)), lanes)) as u16
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
use portable::{at_most, equal};

#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    /// Compilers turn the comparison into vector code; one multiplication gathers eight results.
    #[inline(always)]
    fn mask(lanes: &[u8; 16], test: impl Fn(u8) -> bool) -> u16 {
        let hits = u128::from_le_bytes(lanes.map(|lane| u8::from(test(lane))));
        let gather = |half: u64| (half.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u16;
        gather(hits as u64) | gather((hits >> 64) as u64) << 8
    }

    #[inline(always)]
    pub fn equal(lanes: &[u8; 16], byte: u8) -> u16 {
        mask(lanes, |lane| lane == byte)
    }

    #[inline(always)]
    pub fn at_most(lanes: &[u8; 16], byte: u8) -> u16 {
        mask(lanes, |lane| lane <= byte)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_finds_the_same_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let lanes: [u8; 16] = std::array::from_fn(|_| random.u8(..) & 0x87);
            let expected = |test: fn(u8) -> bool| (0..16).map(|at| u16::from(test(lanes[at])) << at).sum::<u16>();
            assert_eq!([equal(&lanes, 3), portable::equal(&lanes, 3)], [expected(|lane| lane == 3); 2]);
            assert_eq!([at_most(&lanes, 3), portable::at_most(&lanes, 3)], [expected(|lane| lane <= 3); 2]);
        }
    }
}
