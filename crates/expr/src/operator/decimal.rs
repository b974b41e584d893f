//! Arithmetic on decimals. It is exact, except for quotients and for products of those.

use arrow::datatypes::{DataType, i256};

use super::Arithmetic;
use crate::decimal::{MAX_PRECISION, divide_to_double, divide_wide_to_double, fits_precision};
use crate::decimal::{get_power_of_ten, get_precision_and_scale, make_decimal_type};
use crate::kernel::{Arguments, Kernel, KernelResult, Native, report_division_by_zero, report_overflow};
use crate::{Context, Error, Result, Scalar, SqlType, TypeClass};

const MIN_QUOTIENT_SCALE: i32 = 16;

impl Context {
    /// Each operand is a decimal or an integer. `class` is that of an exact result.
    pub(super) fn apply_decimal_arithmetic(
        &self,
        operator: Arithmetic,
        left: Scalar,
        right: Scalar,
        class: TypeClass,
    ) -> Result<Scalar> {
        let ((left_precision, left_scale), (right_precision, right_scale)) =
            (left.measure_digits(), right.measure_digits());
        let (max_scale, product_scale) = (left_scale.max(right_scale), left_scale + right_scale);
        let whole_digits = (left_precision - left_scale).max(right_precision - right_scale);
        let rounded_scale = max_scale.max(MIN_QUOTIENT_SCALE);
        let make_type = |precision, scale, class| SqlType { arrow: make_decimal_type(precision, scale), class };
        let sql_type = match operator {
            Arithmetic::Add | Arithmetic::Subtract => make_type(whole_digits + max_scale + 1, max_scale, class),
            Arithmetic::Remainder => make_type(whole_digits + max_scale, max_scale, class),
            Arithmetic::Multiply if class == TypeClass::RoundedNumeric => {
                make_type(MAX_PRECISION, rounded_scale.min(product_scale), class)
            }
            Arithmetic::Multiply if product_scale > MAX_PRECISION => {
                return Err(Error::Limit(format!(
                    "a product needs {product_scale} decimal places, and the limit is {MAX_PRECISION}; \
                     round an operand, or cast it to double"
                )));
            }
            Arithmetic::Multiply => make_type(left_precision + right_precision + 1, product_scale, class),
            Arithmetic::Divide if class == TypeClass::LiteralNumeric => SqlType::ROUNDED_DOUBLE,
            Arithmetic::Divide => make_type(MAX_PRECISION, rounded_scale, TypeClass::RoundedNumeric),
        };
        let kernel = Kernel::with_parameter(operator.get_name(), operator, |&operator, arguments| {
            match (arguments.get_type(0), arguments.get_type(1)) {
                (DataType::Int64, DataType::Int64) => compute_decimals::<i64, i64>(operator, arguments),
                (DataType::Int64, _) => compute_decimals::<i64, i128>(operator, arguments),
                (_, DataType::Int64) => compute_decimals::<i128, i64>(operator, arguments),
                _ => compute_decimals::<i128, i128>(operator, arguments),
            }
        });
        Ok(kernel.set_partial(operator.is_partial(&right)).call([left, right], sql_type))
    }
}

/// Multiplies by a power of ten in 256 bits.
fn scale_up(digits: i128, places: i32) -> Option<i256> {
    i256::from_i128(digits).checked_mul(i256::from_i128(10).checked_pow(places.max(0) as u32)?)
}

fn divide_rounding(dividend: i256, divisor: i256) -> i256 {
    let half = divisor.wrapping_abs() >> 1u8;
    (if dividend.is_negative() { dividend - half } else { dividend + half }) / divisor
}

/// The product, and a negative flag unless both factors fit 64 bits. Such a product is below 10^38.
#[inline]
fn multiply_narrow(left: i128, right: i128) -> (i128, i64) {
    let (narrow_left, narrow_right) = (left as i64, right as i64);
    let is_narrow = i128::from(narrow_left) == left && i128::from(narrow_right) == right;
    (i128::from(narrow_left) * i128::from(narrow_right), -i64::from(!is_narrow))
}

/// Each operator has a fast form for small values, and an exact one in 256 bits for the rest.
fn compute_decimals<L, R>(operator: Arithmetic, arguments: &Arguments) -> KernelResult
where
    L: Native + Into<i128>,
    R: Native + Into<i128>,
{
    let [left_scale, right_scale, scale] = [arguments.get_type(0), arguments.get_type(1), &arguments.return_type]
        .map(|data_type| get_precision_and_scale(data_type).1);
    let max_scale = left_scale.max(right_scale);
    let (left_places, right_places) = match (operator, &arguments.return_type) {
        (Arithmetic::Multiply, _) => (0, 0),
        (Arithmetic::Divide, DataType::Decimal128(..)) => (scale + right_scale - left_scale, 0),
        _ => (max_scale - left_scale, max_scale - right_scale),
    };
    let dropped_places = left_scale + right_scale - scale;
    let overflow = || report_overflow(format!("a decimal of more than {MAX_PRECISION} digits"));
    let align_wide = |left: L, right: R| match (operator, right.into()) {
        (Arithmetic::Divide | Arithmetic::Remainder, 0) => Err(report_division_by_zero()),
        (_, right) => scale_up(left.into(), left_places).zip(scale_up(right, right_places)).ok_or_else(overflow),
    };
    let compute_wide = |left: L, right: R| {
        let (left, right) = align_wide(left, right)?;
        let result = match operator {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => divide_rounding(left * right, scale_up(1, dropped_places).ok_or_else(overflow)?),
            Arithmetic::Divide => divide_rounding(left, right),
            Arithmetic::Remainder => left % right,
        };
        result.to_i128().filter(|digits| fits_precision(*digits, MAX_PRECISION)).ok_or_else(overflow)
    };
    let [left_factor, right_factor] =
        [left_places, right_places].map(|places| get_power_of_ten(places).unwrap_or(i128::MAX));
    let align = |left: L, right: R| {
        let ((left, left_flag), (right, right_flag)) =
            (multiply_narrow(left.into(), left_factor), multiply_narrow(right.into(), right_factor));
        (left, right, left_flag | right_flag)
    };
    match operator {
        Arithmetic::Divide if arguments.return_type == DataType::Float64 => arguments.zip_values(
            |left, right| match align(left, right) {
                (left, right, 0) if right != 0 => (divide_to_double(left, right), 0),
                _ => (0.0, -1),
            },
            |left, right| align_wide(left, right).map(|(left, right)| divide_wide_to_double(left, right)),
        ),
        Arithmetic::Add | Arithmetic::Subtract => {
            let add = |left, right| {
                let (left, right, flag) = align(left, right);
                (if operator == Arithmetic::Add { left + right } else { left - right }, flag)
            };
            arguments.zip_values(add, compute_wide)
        }
        Arithmetic::Multiply if dropped_places == 0 => {
            arguments.zip_values(|left: L, right: R| multiply_narrow(left.into(), right.into()), compute_wide)
        }
        Arithmetic::Divide => {
            let divide = |left, right| match align(left, right) {
                (left, right, 0) if right != 0 => ((left + left.signum() * (right.abs() / 2)) / right, 0),
                _ => (0, -1),
            };
            arguments.zip_values(divide, compute_wide)
        }
        _ => arguments.map_rows(|row| compute_wide(row.get(0), row.get(1))),
    }
}
