//! Mathematical functions. An argument outside a function's domain is an error.

use arrow::datatypes::DataType;
use datafusion::common::exec_err;

use super::{Call, Definition};
use crate::cast::combine_numeric_classes;
use crate::kernel::{Kernel, KernelResult, report_overflow};
use crate::{Result, Scalar, SqlType, TypeClass};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("sqrt", |call| bind_unary(call, "sqrt", f64::sqrt)),
    ("ln", |call| bind_unary(call, "ln", f64::ln)),
    ("log10", |call| bind_unary(call, "log10", f64::log10)),
    ("log2", |call| bind_unary(call, "log2", f64::log2)),
    ("exp", |call| bind_unary(call, "exp", f64::exp)),
    ("sin", |call| bind_unary(call, "sin", f64::sin)),
    ("cos", |call| bind_unary(call, "cos", f64::cos)),
    ("tan", |call| bind_unary(call, "tan", f64::tan)),
    ("asin", |call| bind_unary(call, "asin", f64::asin)),
    ("acos", |call| bind_unary(call, "acos", f64::acos)),
    ("acosh", |call| bind_unary(call, "acosh", f64::acosh)),
    ("atanh", |call| bind_unary(call, "atanh", f64::atanh)),
    ("atan atan2 asinh cbrt cosh cot degrees nanvl radians sinh tanh", bind_on_doubles),
    ("log", bind_log),
    ("power", bind_power),
    ("abs", bind_abs),
    ("sign signum", bind_sign),
    ("mod", |call| call.get_arguments().and_then(|[left, right]| call.context.apply_operator("%", left, right))),
    ("div", bind_div),
    ("width_bucket", bind_width_bucket),
];

impl Call<'_> {
    /// An argument that must be a number. A string literal becomes a double.
    pub(crate) fn resolve_number(&self, argument: &Scalar) -> Result<Scalar> {
        let number = self.context.resolve_unknown(argument.clone(), &SqlType::DOUBLE)?;
        match number.arrow_type() {
            DataType::Int64 | DataType::Float64 | DataType::Decimal128(..) => Ok(number),
            _ => Err(self.report_mismatch()),
        }
    }

    /// PostgreSQL computes in numeric if an argument is a numeric and none is a double.
    fn get_inexact_type(&self) -> SqlType {
        let types = || self.arguments.iter().map(Scalar::sql_type);
        let is_numeric =
            |sql_type: &SqlType| sql_type.arrow.is_decimal() || sql_type.class == TypeClass::RoundedNumeric;
        if types().any(is_numeric) && types().all(|sql_type| *sql_type != SqlType::DOUBLE) {
            SqlType::ROUNDED_DOUBLE
        } else {
            SqlType::DOUBLE
        }
    }

    fn coerce_to_doubles(&self, count: usize) -> Result<Vec<Scalar>> {
        self.coerce_arguments(&vec![SqlType::DOUBLE; count], &[])
    }
}

/// DataFusion would compute some of these in single precision for an integer argument.
fn bind_on_doubles(call: &Call) -> Result<Scalar> {
    call.with_arguments(call.coerce_to_doubles(call.arguments.len())?).delegate()
}

/// Rejects a NaN that no argument explains, and an infinity from finite arguments.
fn check_domain(name: &str, arguments: &[f64], result: f64) -> KernelResult<f64> {
    let is_undefined = result.is_nan() && !arguments.iter().any(|argument| argument.is_nan());
    if is_undefined || (result.is_infinite() && arguments.iter().all(|argument| argument.is_finite())) {
        let arguments: Vec<_> = arguments.iter().map(f64::to_string).collect();
        return exec_err!("{name}({}) is undefined or out of range", arguments.join(", "));
    }
    Ok(result)
}

fn bind_unary<F>(call: &Call, name: &'static str, compute: F) -> Result<Scalar>
where
    F: Fn(f64) -> f64 + Send + Sync + 'static,
{
    let kernel = Kernel::with_parameter(name, name, move |name, arguments| {
        let results: Vec<f64> = arguments.get_values(0).iter().map(|&value| compute(value)).collect();
        if results.iter().fold(true, |are_finite, result| are_finite & result.is_finite()) {
            return arguments.finish(results);
        }
        arguments.map_rows(|row| check_domain(name, &[row.get(0)], results[row.index]))
    });
    Ok(kernel.set_partial(true).call(call.coerce_to_doubles(1)?, call.get_inexact_type()))
}

fn bind_log(call: &Call) -> Result<Scalar> {
    if call.arguments.len() == 1 {
        return call.context.call_function("log10", call.arguments.clone());
    }
    let kernel = Kernel::new("log", |arguments| {
        arguments.map_rows(|row| {
            let (base, value): (f64, f64) = (row.get(0), row.get(1));
            let logarithm = if base == 0.0 {
                f64::NAN
            } else if base == 10.0 {
                value.log10()
            } else {
                value.log2() / base.log2()
            };
            // An exact power must give its exponent, which the quotient of two rounded logarithms may miss.
            check_domain(
                "log",
                &[base, value],
                if base.powf(logarithm.round()) == value && value != 0.0 { logarithm.round() } else { logarithm },
            )
        })
    });
    Ok(kernel.set_partial(true).call(call.coerce_to_doubles(2)?, SqlType::ROUNDED_DOUBLE))
}

fn bind_power(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("power", |arguments| {
        let compute = |base: f64, exponent: f64| if exponent == 2.0 { base * base } else { base.powf(exponent) };
        let flag_nonfinite = |base, exponent| {
            let result = compute(base, exponent);
            (result, -i64::from(!result.is_finite()))
        };
        arguments.zip_values(flag_nonfinite, |base, exponent| {
            check_domain("power", &[base, exponent], compute(base, exponent))
        })
    });
    Ok(kernel.set_partial(true).call(call.coerce_to_doubles(2)?, call.get_inexact_type()))
}

fn bind_abs(call: &Call) -> Result<Scalar> {
    let [argument] = call.get_arguments()?;
    let number = call.resolve_number(&argument)?;
    let kernel = Kernel::new("abs", |arguments| match arguments.return_type {
        DataType::Float64 => arguments.map_values(f64::abs),
        DataType::Int64 if !arguments.get_values::<i64>(0).contains(&i64::MIN) => {
            arguments.map_values(i64::wrapping_abs)
        }
        DataType::Int64 => arguments.map_rows(|row| {
            row.get::<i64>(0).checked_abs().ok_or_else(|| report_overflow(format!("abs({})", i64::MIN)))
        }),
        _ => arguments.map_values(i128::wrapping_abs),
    });
    Ok(kernel.call([number.clone()], number.sql_type().clone()))
}

/// The sign of an exact number is an integer that divides like a numeric.
fn bind_sign(call: &Call) -> Result<Scalar> {
    let [argument] = call.get_arguments()?;
    let number = call.resolve_number(&argument)?;
    let kernel = Kernel::new("sign", |arguments| match arguments.get_type(0) {
        DataType::Float64 => {
            arguments.map_values(|value: f64| f64::from(i8::from(value > 0.0) - i8::from(value < 0.0)))
        }
        DataType::Int64 => arguments.map_values(i64::signum),
        _ => arguments.map_values(|digits: i128| digits.signum() as i64),
    });
    let exact_type = SqlType { arrow: DataType::Int64, class: TypeClass::LiteralNumeric };
    let sql_type = if number.arrow_type().is_floating() { number.sql_type().clone() } else { exact_type };
    Ok(kernel.call([number], sql_type))
}

/// The quotient, truncated toward zero.
fn bind_div(call: &Call) -> Result<Scalar> {
    let [dividend, divisor] = call.get_arguments()?;
    let context = call.context;
    let operands = context.unify(vec![call.resolve_number(&dividend)?, call.resolve_number(&divisor)?], call.name)?;
    let [dividend, divisor] = [0, 1].map(|position| operands[position].with_class(TypeClass::Plain));
    let class = combine_numeric_classes(operands[0].sql_type(), operands[1].sql_type());
    let quotient = match dividend.arrow_type() {
        DataType::Int64 => return context.apply_operator("/", dividend, divisor),
        DataType::Float64 => context.apply_operator("/", dividend, divisor)?,
        // Without its remainder the dividend divides exactly, so no rounding can carry into the integer part.
        _ => dividend.try_bind_once(|dividend| {
            divisor.try_bind_once(|divisor| {
                let remainder = context.apply_operator("%", dividend.clone(), divisor.clone())?;
                context.apply_operator("/", context.apply_operator("-", dividend, remainder)?, divisor)
            })
        })?,
    };
    Ok(context.call_function("trunc", vec![quotient])?.with_class(class))
}

fn bind_width_bucket(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("width_bucket", |arguments| {
        arguments.map_rows(|row| {
            let ([value, start, end], count) = ([0, 1, 2].map(|position| row.get::<f64>(position)), row.get::<i64>(3));
            if !(1..i64::MAX).contains(&count) || value.is_nan() || start == end || !(end - start).is_finite() {
                return exec_err!("width_bucket needs a number, two different finite bounds and a positive count");
            }
            let direction = (end - start).signum();
            Ok(match value * direction {
                position if position < start * direction => 0,
                position if position >= end * direction => count + 1,
                _ => ((count as f64 * (value - start) / (end - start)) as i64).min(count - 1) + 1,
            })
        })
    });
    let operands = call.coerce_arguments(&[SqlType::DOUBLE, SqlType::DOUBLE, SqlType::DOUBLE, SqlType::BIGINT], &[])?;
    Ok(kernel.set_partial(true).call(operands, SqlType::BIGINT))
}
