//! SQL's order of floats, and its relation to the order that layers store.
//!
//! A layer keeps every bit of a float, so its bounds and dictionaries are in IEEE total order: *stored keys*. In SQL,
//! -0.0 equals 0.0 and all NaNs are one value above infinity: *order keys*. The two agree on every other float.

use multiversion::multiversion;

use crate::encoding::KeyRange;
use crate::values::flip_float;

const INFINITY_KEY: i64 = f64::INFINITY.to_bits() as i64;
const NEGATIVE_INFINITY_KEY: i64 = !INFINITY_KEY;
const NEGATIVE_ZERO_STORED_KEY: i64 = -1;
/// Also the bits of the positive quiet NaN.
const NAN_KEY: i64 = 0x7ff8 << 48;

/// The order key of the float with the bits `word`.
#[inline(always)]
pub(crate) fn to_order_key(word: i64) -> i64 {
    match word & i64::MAX {
        0 => 0,
        magnitude if magnitude > INFINITY_KEY => NAN_KEY,
        _ => flip_float(word),
    }
}

#[multiversion(targets = "simd")]
pub(crate) fn to_order_keys(words: &mut [i64]) {
    for word in words {
        *word = to_order_key(*word);
    }
}

/// Bounds on the order keys of floats whose stored keys lie in `min..=max`.
pub(crate) fn to_order_bounds((min, max): KeyRange) -> KeyRange {
    if min < NEGATIVE_INFINITY_KEY {
        // A negative NaN hides the least number.
        return (NEGATIVE_INFINITY_KEY, NAN_KEY);
    }
    (to_order_key(flip_float(min)), to_order_key(flip_float(max)))
}

/// The stored keys of all floats whose order key is in `ranges`. Both lists are sorted and disjoint.
pub(crate) fn to_stored_ranges(ranges: &[KeyRange]) -> Vec<KeyRange> {
    let if_contains =
        |key: i64, stored: KeyRange| ranges.iter().any(|&(low, high)| (low..=high).contains(&key)).then_some(stored);
    let clip = |min: i64, max: i64| {
        ranges.iter().map(move |&(low, high)| (low.max(min), high.min(max))).filter(|(low, high)| low <= high)
    };
    let pieces = (if_contains(NAN_KEY, (i64::MIN, NEGATIVE_INFINITY_KEY - 1)).into_iter())
        .chain(clip(NEGATIVE_INFINITY_KEY, NEGATIVE_ZERO_STORED_KEY - 1))
        .chain(if_contains(0, (NEGATIVE_ZERO_STORED_KEY, 0)))
        .chain(clip(1, INFINITY_KEY))
        .chain(if_contains(NAN_KEY, (INFINITY_KEY + 1, i64::MAX)));
    // Adjacent pieces are joined, so that a block's bounds can still fall within one range.
    let mut stored: Vec<KeyRange> = Vec::new();
    for (low, high) in pieces {
        match stored.last_mut() {
            Some(last) if last.1 + 1 == low => last.1 = high,
            _ => stored.push((low, high)),
        }
    }
    stored
}
