//! Integers, floats and decimals, with or without thousands marks.
//!
//! The `quick_` parsers take the common spellings eight digits at a time and return `None` for the
//! rest, which [`Syntax`] then decides. They read past the cell, so they take its [`Start`] and its length.

use serde::{Deserialize, Serialize};

/// Above this, a float no longer holds every integer.
pub const MAX_EXACT_FLOAT: u64 = 1 << 53;

const ZEROS: u64 = 0x3030_3030_3030_3030;
const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Powers of ten, then their negatives: a sign that is looked up costs no branch.
const DIVISORS: [[f64; 20]; 2] = {
    let (mut divisors, mut exponent) = ([[0.0; 20]; 2], 0);
    while exponent < POWERS_OF_TEN.len() {
        divisors[0][exponent] = POWERS_OF_TEN[exponent] as f64;
        divisors[1][exponent] = -divisors[0][exponent];
        exponent += 1;
    }
    divisors
};

/// A cell's first bytes and whatever follows them.
pub(crate) type Start = [u8; 48];

/// Eight bytes with `0` to `9` turned into their values. The mask spares a bounds check.
#[inline(always)]
fn digit_word(bytes: &Start, at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at & 31..].first_chunk().expect("eight bytes follow")) ^ ZEROS
}

/// The top bit of the first byte that is above 9 is set, and none before it.
#[inline(always)]
fn non_digits(word: u64) -> u64 {
    (word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080
}

/// How many of eight bytes, from the lowest on, are digits.
#[inline(always)]
pub(crate) fn leading_digits(bytes: u64) -> usize {
    non_digits(bytes ^ ZEROS).trailing_zeros() as usize / 8
}

/// The value of the first `count` digits of a word, for `count` from 1 to 8.
#[inline(always)]
fn leading_value(word: u64, count: usize) -> Option<u64> {
    let word = word << (64 - 8 * count);
    let pairs = (word.wrapping_mul((10 << 8) + 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul((100 << 16) + 1) >> 16) & 0x0000_ffff_0000_ffff;
    (non_digits(word) == 0).then_some(fours.wrapping_mul((10_000 << 32) + 1) >> 32)
}

/// The value of 1 to 19 digits.
#[inline(always)]
fn digits(bytes: &Start, at: usize, count: usize) -> Option<u64> {
    let leading = |count| leading_value(digit_word(bytes, at), count);
    let eight_before = |end| leading_value(digit_word(bytes, at + end - 8), 8);
    match count {
        1..=8 => leading(count),
        9..=16 => Some(leading(count - 8)? * POWERS_OF_TEN[8] + eight_before(count)?),
        17..=19 => Some(
            (leading(count - 16)? * POWERS_OF_TEN[8] + eight_before(count - 8)?) * POWERS_OF_TEN[8]
                + eight_before(count)?,
        ),
        _ => None,
    }
}

#[inline(always)]
pub(crate) fn quick_integer(bytes: &Start, len: usize) -> Option<i64> {
    let sign = usize::from(bytes[0] == b'-');
    let value = digits(bytes, sign, len.wrapping_sub(sign))? as i64;
    let zero_padded = (bytes[sign] == b'0') & (len > 1);
    let negate = -(sign as i64);
    (!zero_padded & (value >= 0)).then_some((value ^ negate).wrapping_sub(negate))
}

#[inline(always)]
pub(crate) fn quick_float(bytes: &Start, len: usize, mark: u8) -> Option<f64> {
    let sign = usize::from(bytes[0] == b'-');
    let word = digit_word(bytes, sign);
    let len = len.wrapping_sub(sign);
    let whole = leading_digits(word ^ ZEROS).min(len);
    let has_mark = whole < len;
    let fraction = len - whole - usize::from(has_mark);
    if (whole == 0) | ((word as u8 == 0) & (whole > 1)) | (has_mark & ((bytes[sign + whole] != mark) | (fraction == 0)))
    {
        return None;
    }
    let mantissa = if len <= 8 {
        // Without its mark it is one run of digits, whether or not it has a fraction.
        let before_mark = u64::MAX >> (64 - 8 * whole);
        leading_value(word & before_mark | (word >> 8) & !before_mark, whole + fraction)?
    } else {
        let low = digits(bytes, sign + whole + 1, fraction)?;
        leading_value(word, whole)?.saturating_mul(POWERS_OF_TEN[fraction]).saturating_add(low)
    };
    if mantissa > MAX_EXACT_FLOAT {
        return fast_float2::parse(&bytes[..sign + len]).ok();
    }
    // Both operands are exact, so the one rounding gives the nearest float.
    Some(mantissa as i64 as f64 / DIVISORS[sign][fraction])
}

/// The marks inside a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Marks {
    /// `1234.5`
    Plain,
    /// `1 234.5` or `1'234.5`
    Spaced,
    /// `1,234.5`
    Point,
    /// `1234,5`, `1.234,5` or `1 234,5`
    Comma,
}

/// The spellings that count as a number in one column.
#[derive(Clone, Copy)]
pub(crate) struct Syntax {
    pub marks: Marks,
    /// The column is declared numeric, so `007`, `+7` and `7.0` all mean 7.
    pub declared: bool,
    /// The source says that the value is a number, so it is no id or address that resembles one.
    pub certain: bool,
}

/// A number taken apart. `whole` is free of thousands marks.
struct Parts<'a> {
    negative: bool,
    plus: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    /// From the `e` on.
    exponent: &'a [u8],
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

impl Syntax {
    fn thousands_marks(self) -> &'static [&'static str] {
        match self.marks {
            Marks::Plain => &[],
            Marks::Spaced => &[" ", "\u{a0}", "\u{202f}", "'", "’"],
            Marks::Point => &[","],
            Marks::Comma => &[".", " ", "\u{a0}", "\u{202f}"],
        }
    }

    fn parse<T>(self, cell: &[u8], finish: impl FnOnce(Parts) -> Option<T>) -> Option<T> {
        let (negative, plus, unsigned) = match cell {
            [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] => (true, false, rest),
            [b'+', rest @ ..] => (false, true, rest),
            _ => (false, false, cell),
        };
        let (mut whole, mut rest) = split_digits(unsigned);
        let mut joined = [0; 40];
        if let Some(mark) = self.thousands_marks().iter().find(|mark| rest.starts_with(mark.as_bytes())) {
            let is_address = || str::from_utf8(cell).is_ok_and(|text| text.parse::<std::net::Ipv4Addr>().is_ok());
            if !(1..=3).contains(&whole.len()) || whole[0] == b'0' || (!self.certain && is_address()) {
                return None;
            }
            let mut len = whole.len();
            joined[..len].copy_from_slice(whole);
            while let Some((group, after)) = rest.strip_prefix(mark.as_bytes()).map(split_digits) {
                joined.get_mut(len..len + 3)?.copy_from_slice(<&[u8; 3]>::try_from(group).ok()?);
                (len, rest) = (len + 3, after);
            }
            whole = &joined[..len];
        }
        let mut fraction: &[u8] = &[];
        if let Some(after) = rest.strip_prefix(if self.marks == Marks::Comma { b"," } else { b"." }) {
            (fraction, rest) = split_digits(after);
            if fraction.is_empty() && !self.declared {
                return None;
            }
        }
        let is_exponent = match rest {
            [] => true,
            [b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..] => {
                !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
            }
            _ => false,
        };
        let zero_padded = whole.len() > 1 && whole[0] == b'0';
        if !is_exponent || (whole.is_empty() && fraction.is_empty()) || (zero_padded && !self.declared) {
            return None;
        }
        finish(Parts { negative, plus, whole, fraction, exponent: rest })
    }

    #[inline(never)]
    pub fn integer(self, cell: &[u8]) -> Option<i64> {
        self.parse(cell, |parts| {
            let value = i64::try_from(parts.scaled(0)?).ok()?;
            // A leading plus belongs to a phone number, and `-0` to a float.
            let as_written = !parts.plus
                && parts.fraction.is_empty()
                && parts.exponent.is_empty()
                && !(parts.negative && value == 0);
            (as_written || self.declared).then_some(value)
        })
    }

    #[inline(never)]
    pub fn float(self, cell: &[u8]) -> Option<f64> {
        match cell {
            b"NaN" | b"nan" => return Some(f64::NAN),
            b"inf" | b"Inf" | b"Infinity" => return Some(f64::INFINITY),
            b"-inf" | b"-Inf" | b"-Infinity" => return Some(f64::NEG_INFINITY),
            _ => {}
        }
        self.parse(cell, |parts| {
            if parts.fraction.is_empty() && !self.declared {
                let is_id = match parts.exponent {
                    [] => parts.plus || parts.scaled(0)?.unsigned_abs() > u128::from(MAX_EXACT_FLOAT),
                    // No program writes a float as `31E4`, but hexadecimal ids look like that.
                    [b'E', b'0'..=b'9', ..] => !self.certain,
                    _ => false,
                };
                if is_id {
                    return None;
                }
            }
            let value: f64 = if self.marks == Marks::Plain && cell[0].is_ascii() {
                fast_float2::parse::<f64, _>(cell).ok()?.abs()
            } else {
                fast_float2::parse([b"0", parts.whole, b".", parts.fraction, parts.exponent].concat()).ok()?
            };
            let vanished = value == 0.0 && parts.whole.iter().chain(parts.fraction).any(|&digit| digit != b'0');
            (value.is_finite() && !vanished).then_some(if parts.negative { -value } else { value })
        })
    }

    /// The value in units of its last place. A digit that would be rounded away is a refusal.
    pub fn decimal(self, cell: &[u8], precision: u8, scale: u8) -> Option<i128> {
        self.parse(cell, |parts| parts.scaled(scale))
            .filter(|value| value.unsigned_abs() < 10u128.pow(precision.into()))
    }
}

impl Parts<'_> {
    /// The value times 10^`scale`, if that is a whole number.
    fn scaled(&self, scale: u8) -> Option<i128> {
        let exponent: i16 = match self.exponent {
            [] => 0,
            [_, number @ ..] => str::from_utf8(number).ok()?.parse().ok()?,
        };
        let mut places = self.whole.len() as i64 + i64::from(exponent) + i64::from(scale);
        let mut value: i128 = 0;
        for &digit in self.whole.iter().chain(self.fraction) {
            if places > 0 {
                value = value.checked_mul(10)?.checked_add(i128::from(digit - b'0'))?;
                places -= 1;
            } else if digit != b'0' {
                return None;
            }
        }
        if places > 0 && value != 0 {
            value = value.checked_mul(10i128.checked_pow(places as u32)?)?;
        }
        Some(if self.negative { -value } else { value })
    }
}
