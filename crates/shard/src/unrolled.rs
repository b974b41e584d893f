//! Loops over rows that look up or update a table.
//!
//! The compiler does not unroll a loop with a bounds check, and unrolled these run about 1.6 times as fast.

const STRIDE: usize = 8;

/// Appends `value(item)` for each item.
#[inline(always)]
pub(crate) fn extend<T: Copy, U: Copy + Default>(out: &mut Vec<U>, items: &[T], value: impl Fn(T) -> U) {
    let start = out.len();
    out.resize(start + items.len(), U::default());
    let ((chunks, rest), (out_chunks, out_rest)) =
        (items.as_chunks::<STRIDE>(), out[start..].as_chunks_mut::<STRIDE>());
    for (out, chunk) in out_chunks.iter_mut().zip(chunks) {
        let mut values = [U::default(); STRIDE];
        for index in 0..STRIDE {
            values[index] = value(chunk[index]);
        }
        *out = values;
    }
    out_rest.iter_mut().zip(rest).for_each(|(out, &item)| *out = value(item));
}

/// The entry of `table` at each of `places`.
pub(crate) fn gather<T: Copy + Default>(table: &[T], places: &[u32]) -> Vec<T> {
    let mut out = Vec::new();
    extend(&mut out, places, |place| table[place as usize]);
    out
}

/// Calls `update` with the entry of `table` at each of `places`, and the item beside that place.
#[inline(always)]
pub(crate) fn scatter<T, U: Copy>(table: &mut [T], places: &[u32], items: &[U], mut update: impl FnMut(&mut T, U)) {
    assert_eq!(places.len(), items.len(), "slices of unequal length would pair their remainders wrongly");
    let ((place_chunks, place_rest), (item_chunks, item_rest)) =
        (places.as_chunks::<STRIDE>(), items.as_chunks::<STRIDE>());
    for (&places, &items) in place_chunks.iter().zip(item_chunks) {
        for index in 0..STRIDE {
            update(&mut table[places[index] as usize], items[index]);
        }
    }
    place_rest.iter().zip(item_rest).for_each(|(&place, &item)| update(&mut table[place as usize], item));
}
