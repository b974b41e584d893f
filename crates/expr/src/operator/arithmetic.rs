//! Checked arithmetic on integers and doubles, and the choice among the numeric types.

use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, exec_err};

use crate::cast::combine_numeric_classes;
use crate::decimal::Decimal;
use crate::kernel::{Arguments, Kernel, KernelResult, report_division_by_zero, report_overflow};
use crate::{Context, Result, Scalar, SqlType, TypeClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub(super) fn from_symbol(symbol: &str) -> Option<Self> {
        [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Remainder]
            .into_iter()
            .find(|operator| operator.get_symbol() == symbol)
    }

    pub(super) fn get_symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }

    pub(super) fn get_name(self) -> &'static str {
        ["add", "subtract", "multiply", "divide", "remainder"][self as usize]
    }

    /// Whether it can divide by zero.
    pub(super) fn is_partial(self, right: &Scalar) -> bool {
        let is_nonzero = |literal: &ScalarValue| match literal {
            ScalarValue::Float64(value) => *value != Some(0.0),
            _ => Decimal::from_literal(literal).is_none_or(|number| number.digits != 0),
        };
        matches!(self, Self::Divide | Self::Remainder) && !right.as_literal().is_some_and(is_nonzero)
    }
}

impl Context {
    /// The operands are normalized. `None` if the operator does not exist for their types.
    pub(crate) fn apply_arithmetic(&self, operator: Arithmetic, left: Scalar, right: Scalar) -> Result<Option<Scalar>> {
        if left.arrow_type().is_temporal() || right.arrow_type().is_temporal() {
            return self.apply_temporal_arithmetic(operator, left, right);
        }
        let is_number = |operand: &Scalar| {
            operand.sql_type().is_unknown()
                || matches!(operand.arrow_type(), DataType::Int64 | DataType::Float64 | DataType::Decimal128(..))
        };
        if !is_number(&left) || !is_number(&right) {
            return Ok(None);
        }
        let right_type = if right.sql_type().is_unknown() { SqlType::BIGINT } else { right.sql_type().clone() };
        let left = self.resolve_unknown(left, &right_type)?;
        let right = self.resolve_unknown(right, left.sql_type())?;
        let class = combine_numeric_classes(left.sql_type(), right.sql_type());
        let is_partial = operator.is_partial(&right);
        let (kernel, sql_type) = match (left.arrow_type(), right.arrow_type()) {
            (DataType::Float64, _) | (_, DataType::Float64) => (
                Kernel::with_parameter(operator.get_name(), (operator, class), compute_doubles),
                SqlType { arrow: DataType::Float64, class },
            ),
            (DataType::Int64, DataType::Int64) if operator != Arithmetic::Divide || class == TypeClass::Plain => (
                Kernel::with_parameter(operator.get_name(), operator, compute_integers),
                SqlType { arrow: DataType::Int64, class },
            ),
            _ => return self.apply_decimal_arithmetic(operator, left, right, class).map(Some),
        };
        let operands = [self.convert(left, &sql_type)?, self.convert(right, &sql_type)?];
        Ok(Some(kernel.set_partial(is_partial).call(operands, sql_type)))
    }
}

pub(super) fn negate(operand: Scalar) -> Scalar {
    let sql_type = operand.sql_type().clone();
    let kernel =
        Kernel::with_parameter(
            "negate",
            sql_type == SqlType::ROUNDED_DOUBLE,
            |&is_numeric, arguments| match is_numeric {
                // A numeric has no negative zero.
                true => arguments.map_values(|value: f64| 0.0 - value),
                false => Ok(numeric::neg(arguments.get_array(0))?),
            },
        );
    kernel.call([operand], sql_type)
}

/// Sums detect overflow by sign bits, since the compiler does not vectorise `overflowing_add`.
fn compute_integers(&operator: &Arithmetic, arguments: &Arguments) -> KernelResult {
    let recompute = |left: i64, right: i64| match (operator, right) {
        (Arithmetic::Divide | Arithmetic::Remainder, 0) => Err(report_division_by_zero()),
        (Arithmetic::Remainder, _) => Ok(0),
        _ => Err(report_overflow(format!("{left} {} {right}", operator.get_symbol()))),
    };
    let flag_failure = |result: Option<i64>| result.map_or((0, -1), |value| (value, 0));
    match operator {
        Arithmetic::Add => {
            let add = |left: i64, right: i64| {
                let sum = left.wrapping_add(right);
                (sum, (left ^ sum) & (right ^ sum))
            };
            arguments.zip_values(add, recompute)
        }
        Arithmetic::Subtract => {
            let subtract = |left: i64, right: i64| {
                let difference = left.wrapping_sub(right);
                (difference, (left ^ right) & (left ^ difference))
            };
            arguments.zip_values(subtract, recompute)
        }
        Arithmetic::Multiply => {
            let multiply = |left: i64, right: i64| {
                let (product, has_wrapped) = left.overflowing_mul(right);
                (product, -i64::from(has_wrapped))
            };
            arguments.zip_values(multiply, recompute)
        }
        Arithmetic::Divide => arguments.zip_values(|left: i64, right| flag_failure(left.checked_div(right)), recompute),
        Arithmetic::Remainder => {
            arguments.zip_values(|left: i64, right| flag_failure(left.checked_rem(right)), recompute)
        }
    }
}

/// A double that stands for a numeric has a binary rounding error, so `23.0 / 40 * 100` would fall short of 57.5 and
/// round down. A `result` within that error of a short decimal becomes the decimal. The error is relative to `magnitude`.
#[inline]
fn correct_rounding_error(result: f64, magnitude: f64) -> f64 {
    const FACTOR: f64 = 1e6;
    const MAX_MAGNITUDE: f64 = 1e9;
    let decimal = (result * FACTOR).round() / FACTOR + 0.0;
    let is_near = magnitude < MAX_MAGNITUDE && (decimal - result).abs() <= 2.0 * f64::EPSILON * magnitude;
    if is_near { decimal } else { result }
}

fn compute_doubles(&(operator, class): &(Arithmetic, TypeClass), arguments: &Arguments) -> KernelResult {
    let is_numeric = class == TypeClass::RoundedNumeric;
    let add_numerics = |left: f64, right: f64| correct_rounding_error(left + right, left.abs().max(right.abs()));
    let correct = |result: f64| correct_rounding_error(result, result.abs());
    match operator {
        Arithmetic::Add if is_numeric => zip_doubles(operator, arguments, add_numerics),
        Arithmetic::Subtract if is_numeric => {
            zip_doubles(operator, arguments, |left, right| add_numerics(left, -right))
        }
        Arithmetic::Multiply if is_numeric => zip_doubles(operator, arguments, |left, right| correct(left * right)),
        Arithmetic::Divide if is_numeric => zip_doubles(operator, arguments, |left, right| correct(left / right)),
        Arithmetic::Add => zip_doubles(operator, arguments, |left, right| left + right),
        Arithmetic::Subtract => zip_doubles(operator, arguments, |left, right| left - right),
        Arithmetic::Multiply => zip_doubles(operator, arguments, |left, right| left * right),
        Arithmetic::Divide => zip_doubles(operator, arguments, |left, right| left / right),
        Arithmetic::Remainder => zip_doubles(operator, arguments, |left, right| left % right),
    }
}

/// As in PostgreSQL, finite operands never give an infinity.
fn zip_doubles(operator: Arithmetic, arguments: &Arguments, compute: impl Fn(f64, f64) -> f64) -> KernelResult {
    let flag_nonfinite = |left, right| {
        let result = compute(left, right);
        (result, -i64::from(!result.is_finite()))
    };
    arguments.zip_values(flag_nonfinite, |left: f64, right: f64| {
        if right == 0.0 && !left.is_nan() && matches!(operator, Arithmetic::Divide | Arithmetic::Remainder) {
            return Err(report_division_by_zero());
        }
        if left.is_finite() && right.is_finite() {
            return exec_err!("overflow: {left:e} {} {right:e} is out of range for double", operator.get_symbol());
        }
        Ok(compute(left, right))
    })
}
