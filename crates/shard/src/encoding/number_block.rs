//! One block of a number column: which rows have a value, and those values.

use multiversion::multiversion;

use super::floats::{self, Places};
use super::packed::{Packed, min_max};
use super::{take, take_array};
use crate::bitmap::{BLOCK_WORDS, count_bits, has_bit, set_bit, set_bits};
use crate::cache::Cached;
use crate::error::Malformed;
use crate::layout::NumberEntry;
use crate::values::{flip_float, flip_floats};

/// Order keys from the first to the second, both included.
pub(crate) type KeyRange = (i64, i64);

const DENSE: u8 = 0;
const MASKED: u8 = 1;
const SPARSE: u8 = 2;
const INTEGERS: u8 = 255;
const FLOAT_KEYS: u8 = 254;
/// With more ranges than this, a search per value beats a vector comparison per range.
const MOST_COMPARED_RANGES: usize = 48;

enum Presence {
    /// Every row has a value.
    Dense,
    /// Every row has a packed number, and the mask says which are values.
    Masked(Vec<u64>),
    /// Only these rows have a packed number.
    Sparse(Vec<u32>),
}

enum Form {
    Integers,
    FloatKeys,
    /// Floats as digits, and the position and word of each that is not.
    Scaled(Places, Vec<(u32, i64)>),
}

pub(crate) struct NumberBlock {
    rows: usize,
    presence: Presence,
    form: Form,
    packed: Packed,
}

/// Whether so few rows have a value that listing them is smaller than packing a filler for the rest.
fn is_sparse(values: usize, rows: usize) -> bool {
    values * 3 < rows
}

impl NumberBlock {
    /// Appends a block of `rows` rows, of which those at `positions` have `words`; `positions` is ignored if all do.
    /// Returns its entry, less the extent, and its [`Numbers::step`](crate::layout::Numbers). A block that needs no bytes appends none.
    pub fn encode(
        rows: usize,
        positions: &[u32],
        words: &mut Vec<i64>,
        floats: bool,
        out: &mut Vec<u8>,
    ) -> (NumberEntry, u64) {
        let values = words.len();
        let (min, max) = if floats { float_key_range(words) } else { min_max(words) };
        let entry = NumberEntry { values: values as u32, min, max, ..NumberEntry::default() };
        if values == 0 || (values == rows && min == max) {
            let scaled = words.first().filter(|_| floats).and_then(|_| floats::scale(&words[..1]));
            return (entry, scaled.map_or(0, |scaled| scaled.scale(words)));
        }
        if values == rows {
            out.push(DENSE);
        } else if is_sparse(values, rows) {
            out.push(SPARSE);
            Packed::encode_small(positions, out);
        } else {
            let mut mask = [0; BLOCK_WORDS];
            positions.iter().for_each(|&position| set_bit(&mut mask, position as usize));
            out.push(MASKED);
            out.extend(mask[..rows.div_ceil(64)].iter().flat_map(|word| word.to_le_bytes()));
            let mut spread = vec![words[0]; rows];
            positions.iter().zip(&*words).for_each(|(&position, &word)| spread[position as usize] = word);
            *words = spread;
        }
        if !floats {
            out.push(INTEGERS);
            return (entry, Packed::encode(words, out));
        }
        if let Some(mut scaled) = floats::scale(words) {
            out.push(scaled.places.count());
            Packed::encode_small(&scaled.exceptions, out);
            Packed::encode(&mut scaled.exceptions.iter().map(|&at| words[at as usize]).collect::<Vec<_>>(), out);
            Packed::encode(&mut scaled.digits, out);
            (entry, scaled.scale(words))
        } else {
            out.push(FLOAT_KEYS);
            flip_floats(words);
            Packed::encode(words, out);
            (entry, 0)
        }
    }

    /// Like [`Self::encode`], for small numbers whose reader takes a missing value as 0.
    pub fn encode_small(rows: usize, positions: &[u32], numbers: &[u32], out: &mut Vec<u8>) -> NumberEntry {
        let (start, sparse) = (out.len(), is_sparse(numbers.len(), rows));
        let mut spread = Vec::new();
        if sparse {
            out.push(SPARSE);
            Packed::encode_small(positions, out);
        } else {
            out.push(DENSE);
            if numbers.len() < rows {
                spread.resize(rows, 0);
                positions.iter().zip(numbers).for_each(|(&position, &number)| spread[position as usize] = number);
            }
        }
        out.push(INTEGERS);
        let numbers = if spread.is_empty() { numbers } else { &spread };
        let (min, max) = Packed::encode_small(numbers, out);
        if numbers.is_empty() || (!sparse && min == max) {
            out.truncate(start);
        }
        NumberEntry { values: numbers.len() as u32, min: min.into(), max: max.into(), ..NumberEntry::default() }
    }

    /// The block that an entry without bytes stands for.
    pub fn implied(rows: usize, entry: &NumberEntry, floats: bool) -> Self {
        let presence = if entry.values == 0 { Presence::Sparse(Vec::new()) } else { Presence::Dense };
        let form = if floats { Form::FloatKeys } else { Form::Integers };
        Self { rows, presence, form, packed: Packed::constant(entry.values as usize, entry.min) }
    }

    pub fn parse(rows: usize, mut bytes: &[u8]) -> Result<Self, Malformed> {
        let bytes = &mut bytes;
        let positions = |bytes: &mut &[u8], below: usize| {
            let mut positions = Vec::new();
            Packed::parse(bytes)?.decode_small(&mut positions);
            positions.iter().all(|&position| (position as usize) < below).then_some(positions).ok_or(Malformed)
        };
        let (presence, numbers) = match take_array(bytes)? {
            [DENSE] => (Presence::Dense, rows),
            [MASKED] => {
                let mask = take(bytes, rows.div_ceil(64) * 8)?.as_chunks().0;
                (Presence::Masked(mask.iter().map(|&word| u64::from_le_bytes(word)).collect()), rows)
            }
            [SPARSE] => positions(bytes, rows)
                .map(|found| (found.len(), found))
                .map(|(len, found)| (Presence::Sparse(found), len))?,
            _ => return Err(Malformed),
        };
        let form = match take_array(bytes)? {
            [INTEGERS] => Form::Integers,
            [FLOAT_KEYS] => Form::FloatKeys,
            [places] => {
                let (at, mut words) = (positions(bytes, numbers)?, Vec::new());
                Packed::parse(bytes)?.decode(&mut words);
                Form::Scaled(Places::new(places).ok_or(Malformed)?, at.into_iter().zip(words).collect())
            }
        };
        let packed = Packed::parse(bytes)?;
        (packed.len() == numbers).then_some(Self { rows, presence, form, packed }).ok_or(Malformed)
    }

    pub fn packed_width(&self) -> u8 {
        self.packed.width()
    }

    /// The mask of rows with a value, unless all have one.
    pub fn mask(&self) -> Option<[u64; BLOCK_WORDS]> {
        let mut mask = [0; BLOCK_WORDS];
        match &self.presence {
            Presence::Dense => return None,
            Presence::Masked(words) => mask[..words.len()].copy_from_slice(words),
            Presence::Sparse(positions) => positions.iter().for_each(|&position| set_bit(&mut mask, position as usize)),
        }
        Some(mask)
    }

    /// The word of one row.
    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        let index = match &self.presence {
            Presence::Dense => row,
            Presence::Masked(mask) => has_bit(mask, row).then_some(row)?,
            Presence::Sparse(positions) => positions.binary_search(&(row as u32)).ok()?,
        };
        let number = self.packed.get(index);
        Some(match &self.form {
            Form::Integers => number,
            Form::FloatKeys => flip_float(number),
            Form::Scaled(places, exceptions) => (exceptions.binary_search_by_key(&(index as u32), |(at, _)| *at))
                .map_or_else(|_| places.word(number), |found| exceptions[found].1),
        })
    }

    fn packed_words(&self, out: &mut Vec<i64>) {
        let start = out.len();
        self.packed.decode(out);
        let words = &mut out[start..];
        match &self.form {
            Form::Integers => {}
            Form::FloatKeys => flip_floats(words),
            Form::Scaled(places, exceptions) => {
                floats::to_words(words, *places);
                exceptions.iter().for_each(|&(at, word)| words[at as usize] = word);
            }
        }
    }

    /// Appends a word for each row; those of NULLs mean nothing.
    pub fn words(&self, out: &mut Vec<i64>) {
        self.spread(out, |out| self.packed_words(out));
    }

    /// Appends each row's small number, or 0.
    pub fn small_numbers(&self, out: &mut Vec<u32>) {
        self.spread(out, |out| self.packed.decode_small(out));
    }

    fn spread<T: Copy + Default>(&self, out: &mut Vec<T>, decode: impl FnOnce(&mut Vec<T>)) {
        let Presence::Sparse(positions) = &self.presence else { return decode(out) };
        let (start, mut packed) = (out.len(), Vec::new());
        decode(&mut packed);
        out.resize(start + self.rows, T::default());
        positions.iter().zip(packed).for_each(|(&position, value)| out[start + position as usize] = value);
    }

    /// The mask of rows whose order key is in one of `ranges`, which are sorted and apart.
    pub fn rows_in(&self, ranges: &[KeyRange]) -> [u64; BLOCK_WORDS] {
        let mut hits = self.packed_in(ranges);
        match &self.presence {
            Presence::Dense => {}
            Presence::Masked(mask) => hits.iter_mut().zip(mask).for_each(|(hit, valid)| *hit &= valid),
            Presence::Sparse(positions) => {
                let packed = std::mem::replace(&mut hits, [0; BLOCK_WORDS]);
                set_bits(&packed).for_each(|index| set_bit(&mut hits, positions[index] as usize));
            }
        }
        hits
    }

    /// Like [`Self::rows_in`], but right only for the rows of `wanted`. If those are few, nothing is unpacked.
    pub fn wanted_in(&self, wanted: &[u64], ranges: &[KeyRange]) -> [u64; BLOCK_WORDS] {
        const FEW_ROWS: usize = 32;
        if count_bits(wanted) > FEW_ROWS {
            return self.rows_in(ranges);
        }
        let (mut hits, key) =
            ([0; BLOCK_WORDS], |word| if let Form::Integers = self.form { word } else { flip_float(word) });
        let passes = |&row: &usize| self.get(row).is_some_and(|word| is_in(ranges, key(word)));
        set_bits(wanted).filter(passes).for_each(|row| set_bit(&mut hits, row));
        hits
    }

    fn packed_in(&self, ranges: &[KeyRange]) -> [u64; BLOCK_WORDS] {
        let mut hits = [0; BLOCK_WORDS];
        let contains = |key: i64| is_in(ranges, key);
        let few = ranges.len() <= MOST_COMPARED_RANGES;
        let compared = few
            && match &self.form {
                Form::Scaled(places, _) => {
                    self.packed.mark_ranges(ranges, |digits| flip_float(places.word(digits)), &mut hits)
                }
                _ => self.packed.mark_ranges(ranges, |key| key, &mut hits),
            };
        if !compared {
            let mut keys = Vec::new();
            self.packed_words(&mut keys);
            if !matches!(self.form, Form::Integers) {
                flip_floats(&mut keys);
            }
            if few {
                ranges.iter().for_each(|&range| mark_keys(&keys, range, &mut hits));
            } else {
                (0..keys.len()).filter(|&index| contains(keys[index])).for_each(|index| set_bit(&mut hits, index));
            }
        } else if let Form::Scaled(_, exceptions) = &self.form {
            for &(at, word) in exceptions {
                let (slot, bit) = (&mut hits[at as usize / 64], at % 64);
                *slot = *slot & !(1 << bit) | u64::from(contains(flip_float(word))) << bit;
            }
        }
        let len = self.packed.len();
        if !len.is_multiple_of(64) {
            hits[len / 64] &= (1 << (len % 64)) - 1;
        }
        hits
    }
}

#[inline]
fn is_in(ranges: &[KeyRange], key: i64) -> bool {
    ranges.get(ranges.partition_point(|range| range.1 < key)).is_some_and(|range| range.0 <= key)
}

impl Cached for NumberBlock {
    fn heap_bytes(&self) -> usize {
        let presence = match &self.presence {
            Presence::Dense => 0,
            Presence::Masked(mask) => size_of_val(&mask[..]),
            Presence::Sparse(positions) => size_of_val(&positions[..]),
        };
        let exceptions = if let Form::Scaled(_, exceptions) = &self.form { size_of_val(&exceptions[..]) } else { 0 };
        presence + exceptions + self.packed.heap_bytes()
    }
}

#[multiversion(targets = "simd")]
fn float_key_range(words: &[i64]) -> KeyRange {
    let mut min = words.first().map_or(0, |&word| flip_float(word));
    let mut max = min;
    for &word in words {
        (min, max) = (min.min(flip_float(word)), max.max(flip_float(word)));
    }
    (min, max)
}

#[multiversion(targets = "simd")]
fn mark_keys(keys: &[i64], range: KeyRange, out: &mut [u64]) {
    let extra = range.1.abs_diff(range.0);
    for (word, keys) in out.iter_mut().zip(keys.chunks(64)) {
        let mut hits = 0;
        for (bit, key) in keys.iter().enumerate() {
            hits |= u64::from(key.wrapping_sub(range.0) as u64 <= extra) << bit;
        }
        *word |= hits;
    }
}
