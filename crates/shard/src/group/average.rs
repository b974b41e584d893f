//! Averages of decimals, from each group's exact sum and count.

use arrow::datatypes::DataType;

/// With more added digits, a remainder times the scale factor could overflow 128 bits.
const MAX_ADDED_DIGITS: u32 = 20;

/// The factor from the scale of `input` to that of `result`, if both are decimals and every average fits `result`.
pub(super) fn get_scale_factor(input: &DataType, result: &DataType) -> Option<i128> {
    let (&DataType::Decimal128(input_precision, input_scale), &DataType::Decimal128(precision, scale)) =
        (input, result)
    else {
        return None;
    };
    let added_digits = u32::try_from(i32::from(scale) - i32::from(input_scale)).ok()?;
    let fits = added_digits <= MAX_ADDED_DIGITS && u32::from(input_precision) + added_digits <= u32::from(precision);
    fits.then(|| 10i128.pow(added_digits))
}

/// `sum * scale_factor / count`, rounded half away from zero. The product itself may not fit 128 bits.
pub(super) fn divide_rounded(sum: i64, count: i64, scale_factor: i128) -> i128 {
    let (quotient, remainder) = (i128::from(sum / count), i128::from(sum % count) * scale_factor);
    let count = i128::from(count);
    quotient * scale_factor + (remainder + remainder.signum() * (count / 2)) / count
}
