//! Exact decimal numbers, and their conversions to and from text and doubles.

use std::fmt;

use arrow::datatypes::{DataType, i256};
use datafusion::common::ScalarValue;

use crate::{Result, Scalar, TypeClass, invalid};

pub(crate) const MAX_PRECISION: i32 = 38;
/// Every integer of at most this magnitude is a double.
pub(crate) const MAX_EXACT_DOUBLE: i64 = 1 << 53;
/// The largest power of ten that is a double.
pub(crate) const MAX_EXACT_POWER: i32 = 22;

/// `None` unless `exponent` is between 0 and 38.
#[inline]
pub(crate) fn get_power_of_ten(exponent: i32) -> Option<i128> {
    const POWERS: [i128; MAX_PRECISION as usize + 1] = {
        let (mut powers, mut index) = ([1; _], 1);
        while index < powers.len() {
            powers[index] = powers[index - 1] * 10;
            index += 1;
        }
        powers
    };
    POWERS.get(exponent as usize).copied()
}

#[inline]
pub(crate) fn fits_precision(digits: i128, precision: i32) -> bool {
    get_power_of_ten(precision).is_some_and(|limit| digits.unsigned_abs() < limit as u128)
}

/// The precision and scale of a decimal or an integer type.
pub(crate) fn get_precision_and_scale(data_type: &DataType) -> (i32, i32) {
    match data_type {
        DataType::Decimal128(precision, scale) => (i32::from(*precision), i32::from(*scale)),
        _ => (19, 0),
    }
}

/// The precision is capped at 38 digits.
pub(crate) fn make_decimal_type(precision: i32, scale: i32) -> DataType {
    DataType::Decimal128(precision.max(scale).clamp(1, MAX_PRECISION) as u8, scale as i8)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    HalfAwayFromZero,
    TowardZero,
    Floor,
    Ceiling,
}

/// `digits` divided by ten to the power of `scale`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decimal {
    pub digits: i128,
    pub scale: i32,
}

impl Decimal {
    /// Reads a number such as `-1.5e3`. Digits after the 38th are dropped; the flag says whether those were all zero.
    pub fn parse(text: &str) -> Option<(Self, bool)> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut number = Self { digits: 0, scale: i32::try_from(fraction.len()).ok()? - i32::from(exponent) };
        let mut is_exact = true;
        for byte in whole.bytes().chain(fraction.bytes()) {
            let digit = char::from(byte).to_digit(10)?;
            if fits_precision(number.digits, MAX_PRECISION - 1) {
                number.digits = number.digits * 10 + i128::from(digit);
            } else {
                number.scale -= 1;
                is_exact &= digit == 0;
            }
        }
        number.digits *= if text.starts_with('-') { -1 } else { 1 };
        (whole.len() + fraction.len() > 0).then_some((number, is_exact))
    }

    /// The shortest decimal that identifies `value`. `None` for NaN and infinities.
    pub fn from_shortest_form(value: f64) -> Option<Self> {
        Some(Self::parse(&format!("{value:e}"))?.0)
    }

    /// PostgreSQL converts a double to a numeric by its first 15 digits.
    pub fn from_double(value: f64, class: TypeClass) -> Option<Self> {
        match class {
            TypeClass::RoundedNumeric => Self::from_shortest_form(value),
            _ => Some(Self::parse(&format!("{value:.14e}"))?.0),
        }
    }

    pub fn from_literal(value: &ScalarValue) -> Option<Self> {
        match *value {
            ScalarValue::Int64(Some(value)) => Some(Self { digits: value.into(), scale: 0 }),
            ScalarValue::Decimal128(Some(digits), _, scale) => Some(Self { digits, scale: scale.into() }),
            _ => None,
        }
    }

    pub fn count_digits(self) -> i32 {
        self.digits.unsigned_abs().checked_ilog10().map_or(1, |exponent| exponent as i32 + 1)
    }

    /// The digits of this number at another scale. `None` if they overflow.
    #[inline]
    pub fn rescale(self, scale: i32, rounding: Rounding) -> Option<i128> {
        if self.digits == 0 {
            return Some(0);
        }
        if scale >= self.scale {
            return self.digits.checked_mul(get_power_of_ten(scale - self.scale)?);
        }
        let (quotient, remainder, is_half) = match get_power_of_ten(self.scale - scale) {
            Some(divisor) => {
                let remainder = self.digits % divisor;
                (self.digits / divisor, remainder, remainder.abs() >= divisor / 2)
            }
            None => (0, self.digits, false),
        };
        let is_away_from_zero = match rounding {
            Rounding::HalfAwayFromZero => is_half,
            Rounding::TowardZero => false,
            Rounding::Floor => remainder < 0,
            Rounding::Ceiling => remainder > 0,
        };
        Some(quotient + if is_away_from_zero { remainder.signum() } else { 0 })
    }

    /// The nearest double.
    #[inline]
    pub fn to_double(self) -> f64 {
        match get_power_of_ten(self.scale) {
            Some(divisor) => divide_to_double(self.digits, divisor),
            None => format!("{}e{}", self.digits, -self.scale).parse().unwrap_or(f64::NAN),
        }
    }

    pub fn trim_trailing_zeros(mut self) -> Self {
        while self.scale > 0 && self.digits % 10 == 0 {
            self = Self { digits: self.digits / 10, scale: self.scale - 1 };
        }
        self
    }

    /// `None` if it needs more than 38 digits.
    pub fn to_literal(self, class: TypeClass) -> Option<Scalar> {
        let scale = self.scale.max(0);
        let number = Self { digits: self.rescale(scale, Rounding::TowardZero)?, scale };
        let precision = number.count_digits().max(scale);
        let value = ScalarValue::Decimal128(Some(number.digits), precision as u8, scale as i8);
        (precision <= MAX_PRECISION).then(|| Scalar::literal_of_class(value, class))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, magnitude) = (if self.digits < 0 { "-" } else { "" }, self.digits.unsigned_abs());
        let places = self.scale.unsigned_abs() as usize;
        if self.scale <= 0 {
            return write!(f, "{sign}{magnitude}{}", "0".repeat(if magnitude == 0 { 0 } else { places }));
        }
        let text = format!("{magnitude:00$}", places + 1);
        let (whole, fraction) = text.split_at(text.len() - places);
        write!(f, "{sign}{whole}.{fraction}")
    }
}

/// The double nearest to the quotient. `divisor` is not zero.
#[inline]
pub(crate) fn divide_to_double(dividend: i128, divisor: i128) -> f64 {
    if dividend.unsigned_abs().max(divisor.unsigned_abs()) <= MAX_EXACT_DOUBLE as u128 {
        return dividend as i64 as f64 / divisor as i64 as f64 + 0.0;
    }
    divide_wide_to_double(i256::from_i128(dividend), i256::from_i128(divisor))
}

/// Like [`divide_to_double`], for operands of up to 76 digits.
pub(crate) fn divide_wide_to_double(dividend: i256, divisor: i256) -> f64 {
    if dividend == i256::ZERO {
        return 0.0;
    }
    let sign = if dividend.is_negative() == divisor.is_negative() { 1.0 } else { -1.0 };
    let (dividend, divisor) = (dividend.wrapping_abs(), divisor.wrapping_abs());
    let exponent = divisor.leading_zeros() as i32 - dividend.leading_zeros() as i32;
    let (mut remainder, divisor) = (dividend << (-exponent).max(0) as u8, divisor << exponent.max(0) as u8);
    let mut quotient = 0u64;
    for _ in 0..u64::BITS {
        let is_set = remainder >= divisor;
        quotient = quotient << 1 | u64::from(is_set);
        remainder = (if is_set { remainder - divisor } else { remainder }) << 1u8;
    }
    // The lowest bit records a remainder, so that the conversion does not mistake the quotient for a tie.
    sign * (quotient | u64::from(remainder != i256::ZERO)) as f64 * 2f64.powi(exponent - 63)
}

/// Reads an integer in any of PostgreSQL's forms: `-12`, `1_000`, `0x1f`, `0o17` or `0b101`.
pub(crate) fn parse_integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text).to_ascii_lowercase();
        let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| unsigned.starts_with(prefix));
        let (digits, radix) = prefixed.map_or((&unsigned[..], 10), |(_, radix)| (&unsigned[2..], radix));
        let is_valid = digits.split('_').all(|group| group.starts_with(|digit: char| digit.is_digit(radix)));
        let magnitude = i128::from_str_radix(&digits.replace('_', ""), radix).ok().filter(|_| is_valid)?;
        i64::try_from(if text.starts_with('-') { -magnitude } else { magnitude }).ok()
    })
}

/// `None` also for a number that is too large or too small for a double.
pub(crate) fn parse_double(text: &str) -> Option<f64> {
    let value: f64 = text.parse().ok()?;
    let has_nonzero_digit =
        || text.split(['e', 'E']).take(1).flat_map(str::bytes).any(|byte| matches!(byte, b'1'..=b'9'));
    (!((value.is_infinite() || value == 0.0) && has_nonzero_digit())).then_some(value)
}

impl Scalar {
    /// A number literal such as `12`, `-1.5`, `1e3` or `0x1f`.
    pub fn parse_number(text: &str) -> Result<Self> {
        if let Some(integer) = parse_integer(text) {
            return Ok(Self::literal(integer));
        }
        let digits = text.replace('_', "");
        let exact = Decimal::parse(&digits).filter(|(_, is_exact)| *is_exact);
        let decimal = exact.and_then(|(number, _)| number.to_literal(TypeClass::LiteralNumeric));
        match decimal.or_else(|| parse_double(&digits).map(Self::literal)) {
            Some(number) => Ok(number),
            None => invalid!("the number {text} is malformed or out of range"),
        }
    }

    /// The value of an integer literal that is not NULL.
    pub(crate) fn as_integer(&self) -> Option<i64> {
        if let Some(ScalarValue::Int64(value)) = self.as_literal() { *value } else { None }
    }

    pub(crate) fn is_null_literal(&self) -> bool {
        self.as_literal().is_some_and(ScalarValue::is_null)
    }

    /// The precision and scale of a decimal or an integer. An integer literal has only the digits that it needs.
    pub(crate) fn measure_digits(&self) -> (i32, i32) {
        match self.as_integer() {
            Some(value) => (Decimal { digits: value.into(), scale: 0 }.count_digits(), 0),
            None => get_precision_and_scale(self.arrow_type()),
        }
    }
}
