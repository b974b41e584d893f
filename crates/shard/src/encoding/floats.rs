//! Floats that were written as short decimals, kept as integers over a power of ten.

use multiversion::multiversion;

const POWERS: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
/// Adding 1.5 * 2^52 leaves the nearest integer in the low bits: a conversion that vectorises on any processor.
const ROUNDER: f64 = 6_755_399_441_055_744.0;
/// Keeps digits, and the few bits of headroom that a packed width has, inside the range where [`ROUNDER`] is exact.
const MAX_DIGITS: f64 = (1u64 << 48) as f64;
const NEGATIVE_ZERO: i64 = i64::MIN;
const SAMPLES: usize = 32;

/// The number of decimal places of a block.
#[derive(Clone, Copy)]
pub(super) struct Places(u8);

impl Places {
    pub fn new(places: u8) -> Option<Self> {
        (usize::from(places) < POWERS.len()).then_some(Self(places))
    }

    pub fn count(self) -> u8 {
        self.0
    }

    /// The word of the float that these digits stand for.
    #[inline(always)]
    pub fn word(self, digits: i64) -> i64 {
        let whole = f64::from_bits((ROUNDER.to_bits() as i64).wrapping_add(digits) as u64) - ROUNDER;
        (whole / POWERS[usize::from(self.0) % POWERS.len()]).to_bits() as i64
    }

    /// The nearest digits, and whether they give back exactly this float.
    #[inline(always)]
    fn digits(self, word: i64) -> (i64, bool) {
        let scaled = f64::from_bits(word as u64) * POWERS[usize::from(self.0) % POWERS.len()];
        let digits = ((scaled + ROUNDER).to_bits() as i64).wrapping_sub(ROUNDER.to_bits() as i64);
        (digits, (scaled.abs() < MAX_DIGITS) & (self.word(digits) == word))
    }
}

/// Floats with few decimal places as whole numbers, which equal floats share and which sort as they do.
#[derive(Clone, Copy)]
pub(crate) struct Digits(Places);

impl Digits {
    /// For floats between these two that `scale`, a power of ten, makes whole.
    pub fn new(scale: u64, ends: [i64; 2]) -> Option<Self> {
        let places = Places::new(scale.checked_ilog10()? as u8)?;
        ends.iter().all(|&word| places.digits(word).1 || word == NEGATIVE_ZERO).then_some(Self(places))
    }

    #[inline(always)]
    pub fn of_word(self, word: i64) -> i64 {
        self.0.digits(word).0
    }

    pub fn to_word(self, digits: i64) -> i64 {
        self.0.word(digits)
    }
}

/// The scale of floats of which some need `a` and the others `b`.
pub(crate) fn common_scale(a: u64, b: u64) -> u64 {
    if a == 0 || b == 0 { 0 } else { a.max(b) }
}

/// A block of floats as digits.
pub(super) struct Scaled {
    pub places: Places,
    pub digits: Vec<i64>,
    /// Positions whose float has no such digits (NaN, -0.0, a longer fraction); they hold a neighbour's digits.
    pub exceptions: Vec<u32>,
}

impl Scaled {
    /// The power of ten that makes all of `words` whole, or 0.
    pub fn scale(&self, words: &[i64]) -> u64 {
        let all_whole = self.exceptions.iter().all(|&at| words[at as usize] == NEGATIVE_ZERO);
        if all_whole { 10u64.pow(self.places.0.into()) } else { 0 }
    }
}

/// Scales a block, unless more than an eighth of it would be exceptions.
pub(super) fn scale(words: &[i64]) -> Option<Scaled> {
    let mut sample: Vec<Option<u8>> = (words.iter().step_by(words.len().div_ceil(SAMPLES)))
        .map(|&word| (0..POWERS.len() as u8).find(|&places| Places(places).digits(word).1))
        .collect();
    let sampled = sample.len();
    sample.retain(Option::is_some);
    let places = Places(sample.iter().copied().max().flatten().filter(|_| sample.len() * 4 >= sampled * 3)?);
    let (mut digits, all_exact) = to_digits(words, places);
    let mut exceptions = Vec::new();
    if !all_exact {
        exceptions.extend((0..words.len() as u32).filter(|&at| digits[at as usize] == i64::MIN));
        let filler = *digits.iter().find(|&&digits| digits != i64::MIN)?;
        exceptions.iter().for_each(|&at| digits[at as usize] = filler);
    }
    (exceptions.len() <= words.len() / 8).then_some(Scaled { places, digits, exceptions })
}

/// Each float's digits, with `i64::MIN` for an exception, and whether there was none.
#[multiversion(targets = "simd")]
fn to_digits(words: &[i64], places: Places) -> (Vec<i64>, bool) {
    let mut digits = vec![0; words.len()];
    let mut all_exact = true;
    for (slot, &word) in digits.iter_mut().zip(words) {
        let (nearest, exact) = places.digits(word);
        *slot = if exact { nearest } else { i64::MIN };
        all_exact &= exact;
    }
    (digits, all_exact)
}

#[multiversion(targets = "simd")]
pub(super) fn to_words(digits: &mut [i64], places: Places) {
    for value in digits {
        *value = places.word(*value);
    }
}
