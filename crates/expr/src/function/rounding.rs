//! `round`, `trunc`, `floor` and `ceil`.

use arrow::datatypes::DataType;
use multiversion::multiversion;

use super::{Call, Definition};
use crate::decimal::{Decimal, MAX_EXACT_DOUBLE, MAX_EXACT_POWER, MAX_PRECISION, Rounding};
use crate::decimal::{fits_precision, get_power_of_ten, get_precision_and_scale, make_decimal_type};
use crate::kernel::{Arguments, Kernel, KernelResult, Row, report_overflow};
use crate::{Result, Scalar, SqlType, TypeClass};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("round", |call| bind_rounding(call, "round", Rounding::HalfAwayFromZero)),
    ("trunc", |call| bind_rounding(call, "trunc", Rounding::TowardZero)),
    ("floor", |call| bind_rounding(call, "floor", Rounding::Floor)),
    ("ceil ceiling", |call| bind_rounding(call, "ceil", Rounding::Ceiling)),
];

fn bind_rounding(call: &Call, name: &'static str, rounding: Rounding) -> Result<Scalar> {
    let (number, places) = match &call.arguments[..] {
        [number] => (call.resolve_number(number)?, None),
        [number, places] if matches!(name, "round" | "trunc") => {
            (call.resolve_number(number)?, Some(call.coerce_argument(places, &SqlType::BIGINT)?))
        }
        _ => return Err(call.report_mismatch()),
    };
    let sql_type = number.sql_type().clone();
    Ok(match (&sql_type.arrow, places) {
        // PostgreSQL returns a double, so a quotient of the result is not truncated.
        (DataType::Int64, None) => number.with_class(TypeClass::LiteralNumeric),
        (DataType::Float64, None) => {
            let kernel = Kernel::with_parameter(name, (rounding, sql_type.class), |&(rounding, class), arguments| {
                arguments.finish(round_to_integers(
                    arguments.get_values(0),
                    rounding,
                    class == TypeClass::RoundedNumeric,
                ))
            });
            kernel.call([number], sql_type)
        }
        (DataType::Float64, Some(places)) => {
            let kernel = Kernel::with_parameter(name, rounding, |&rounding, arguments| {
                arguments.map_rows(|row| Ok(round_double(row.get(0), read_places(row), rounding)))
            });
            kernel.call([number, places], sql_type)
        }
        (_, places) => {
            let places = places.unwrap_or_else(|| Scalar::literal(0i64));
            let (precision, scale) = number.measure_digits();
            let new_scale = places.as_integer().map_or(scale, |places| places.clamp(0, MAX_PRECISION.into()) as i32);
            let class = match sql_type.class {
                _ if sql_type.arrow == DataType::Int64 => TypeClass::LiteralNumeric,
                TypeClass::RoundedNumeric if places.as_integer().is_some() => TypeClass::Plain,
                class => class,
            };
            let number = call.context.convert(number, &SqlType::new(make_decimal_type(precision, scale)))?;
            let arrow = make_decimal_type(precision - scale + new_scale + 1, new_scale);
            Kernel::with_parameter(name, rounding, round_decimals).call([number, places], SqlType { arrow, class })
        }
    })
}

/// No double or decimal has digits beyond this range.
fn read_places(row: Row) -> i32 {
    row.get::<i64>(1).clamp(-400, 400) as i32
}

/// A portable build would otherwise call a function for each value.
#[multiversion(targets = "simd")]
fn round_to_integers(values: &[f64], rounding: Rounding, is_numeric: bool) -> Vec<f64> {
    let mut results = values.to_vec();
    // Adding it removes the sign of a numeric's zero, and changes no other value.
    let zero = if is_numeric { 0.0 } else { -0.0 };
    for value in &mut results {
        *value = zero
            + match rounding {
                Rounding::HalfAwayFromZero if is_numeric => value.round(),
                Rounding::HalfAwayFromZero => value.round_ties_even(),
                Rounding::TowardZero => value.trunc(),
                Rounding::Floor => value.floor(),
                Rounding::Ceiling => value.ceil(),
            };
    }
    results
}

/// Rounds the shortest decimal form of `value`, so that 1.005 gives 1.01.
#[inline]
fn round_double(value: f64, places: i32, rounding: Rounding) -> f64 {
    if let (0..=MAX_EXACT_POWER, Some(factor)) =
        (places, get_power_of_ten(places).and_then(|power| i64::try_from(power).ok()))
    {
        let (factor, is_truncating) = (factor as f64, rounding == Rounding::TowardZero);
        let scaled = value.abs() * factor;
        let whole = scaled as i64 as f64;
        let fraction = scaled - whole;
        let distance_to_edge = if is_truncating { fraction.min(1.0 - fraction) } else { (fraction - 0.5).abs() };
        // The product is accurate enough unless it is within a few ulps of where the result changes.
        if scaled < MAX_EXACT_DOUBLE as f64
            && (distance_to_edge > scaled * 4.0 * f64::EPSILON || whole / factor == value.abs())
        {
            let rounded = if !is_truncating && fraction > 0.5 { whole + 1.0 } else { whole };
            return (rounded / factor).copysign(value) + 0.0;
        }
    }
    let number = Decimal::from_shortest_form(value).filter(|number| number.scale > places);
    number
        .and_then(|number| number.rescale(places, rounding))
        .map_or(value, |digits| Decimal { digits, scale: places }.to_double())
}

fn round_decimals(&rounding: &Rounding, arguments: &Arguments) -> KernelResult {
    let ((_, scale), (precision, new_scale)) =
        (get_precision_and_scale(arguments.get_type(0)), get_precision_and_scale(&arguments.return_type));
    arguments.map_rows(|row| {
        let places = read_places(row).min(scale);
        let rounded = Decimal { digits: row.get(0), scale }.rescale(places, rounding);
        let digits = rounded.and_then(|digits| Decimal { digits, scale: places }.rescale(new_scale, rounding));
        digits
            .filter(|digits| fits_precision(*digits, precision))
            .ok_or_else(|| report_overflow(format!("a decimal of more than {precision} digits")))
    })
}
