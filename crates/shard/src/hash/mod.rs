//! Hash tables that number what they are given, a batch at a time.
//!
//! They are not general maps: knowing the whole batch lets them prefetch some rows ahead, which is where a large
//! table spends its time.

mod numbers;
mod strings;

pub use numbers::NumberTable;
pub use strings::StringTable;

/// How many rows ahead a slot is fetched.
const LOOK_AHEAD: usize = 24;
/// Keys hashed at a time: they and their hashes should still be in the first-level cache when probed.
const CHUNK: usize = 512;
/// A table with fewer slots is kept sparse, because there a collision costs more than the memory.
const LARGEST_SPARSE: usize = 1 << 15;

#[inline(always)]
pub(crate) fn prefetch<T>(slice: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(slice.as_ptr().wrapping_add(index).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (slice, index);
}
