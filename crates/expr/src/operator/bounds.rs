//! Comparisons with a literal of another type. The literal is converted, so that an index on the value applies.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use crate::decimal::{Decimal, MAX_EXACT_DOUBLE, Rounding, get_power_of_ten, get_precision_and_scale};
use crate::kernel::{Arguments, build_array};
use crate::temporal::{CivilTime, TimeEncoding};
use crate::{Result, Scalar, TypeClass};

/// A literal in the units of another type's stored integers. The two are equal if that type can represent it.
#[derive(Clone, Copy)]
struct Bounds {
    floor: i128,
    ceiling: i128,
}

fn find_bounds(literal: &ScalarValue, data_type: &DataType) -> Result<Option<Bounds>> {
    use DataType::{Date32, Decimal128, Int64, Timestamp};
    Ok(match (data_type, literal) {
        (Int64, ScalarValue::Float64(Some(value))) if value.abs() < MAX_EXACT_DOUBLE as f64 => {
            Some(Bounds { floor: value.floor() as i128, ceiling: value.ceil() as i128 })
        }
        (Int64 | Decimal128(..), _) => Decimal::from_literal(literal).map(|number| {
            let (_, scale) = get_precision_and_scale(data_type);
            let round = |rounding| number.rescale(scale, rounding).unwrap_or(number.digits.signum() * i128::MAX);
            Bounds { floor: round(Rounding::Floor), ceiling: round(Rounding::Ceiling) }
        }),
        (Date32 | Timestamp(..), _) if matches!(literal.data_type(), Date32 | Timestamp(..)) => {
            let arguments = Arguments::from_array(&literal.to_array()?, data_type);
            let encoding = TimeEncoding::new(arguments.get_type(0))?;
            let tick = i128::from(TimeEncoding::new(data_type)?.get_tick_nanos());
            arguments.iterate_rows().flatten().next().map(|row| {
                let nanos = encoding.read_instant(row, 0).to_nanos();
                Bounds { floor: nanos.div_euclid(tick), ceiling: -(-nanos).div_euclid(tick) }
            })
        }
        _ => None,
    })
}

/// `None` if the types of `value` and `literal` are not both exact numbers or both points in time.
pub(super) fn compare_with_literal(
    operator: Operator,
    value: &Scalar,
    literal: &ScalarValue,
) -> Result<Option<Scalar>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let data_type = value.arrow_type();
    let Some(Bounds { floor, ceiling }) = find_bounds(literal, data_type)? else { return Ok(None) };
    let (min, max) = match data_type {
        DataType::Date32 => (i32::MIN.into(), i32::MAX.into()),
        DataType::Decimal128(precision, _) => {
            let max = get_power_of_ten((*precision).into()).unwrap_or(i128::MAX) - 1;
            (-max, max)
        }
        _ => (i64::MIN.into(), i64::MAX.into()),
    };
    // A comparison with the minimum is constant, yet NULL for NULL.
    let decide = |result: bool| (if result { GtEq } else { Lt }, min);
    let (operator, bound) = match operator {
        _ if floor == ceiling && (min..=max).contains(&floor) => (operator, floor),
        IsDistinctFrom | IsNotDistinctFrom => return Ok(Some(Scalar::literal(operator == IsDistinctFrom))),
        Eq | NotEq => decide(operator == NotEq),
        _ if floor < min => decide(matches!(operator, Gt | GtEq)),
        Lt | LtEq => (LtEq, floor.min(max)),
        _ => (Gt, floor.min(max)),
    };
    let bound = match data_type {
        DataType::Date32 => build_array(vec![bound as i32], None, data_type)?,
        DataType::Decimal128(..) => build_array(vec![bound], None, data_type)?,
        _ => build_array(vec![bound as i64], None, data_type)?,
    };
    Ok(Some(value.compare_keys(operator, Scalar::literal(ScalarValue::try_from_array(&bound, 0)?))))
}

/// `extract(year from column) OPERATOR year` as a range of the column.
pub(super) fn compare_year(operator: Operator, value: &Scalar, year: &Scalar) -> Result<Option<Scalar>> {
    let (Some([time]), Some(year @ 1..=9999)) =
        (value.as_function_call(crate::function::EXTRACT_YEAR), year.as_integer())
    else {
        return Ok(None);
    };
    if time.as_column().is_none() || !matches!(time.arrow_type(), DataType::Date32 | DataType::Timestamp(_, None)) {
        return Ok(None);
    }
    let time = time.with_class(TypeClass::Plain);
    let is_from = |year: i64| {
        let day = CivilTime::from_year_month_day(year, 1, 1).map(|start| start.days as i32);
        compare_with_literal(Operator::GtEq, &time, &ScalarValue::Date32(day))
    };
    let (Some(is_from_start), Some(is_after_end)) = (is_from(year)?, is_from(year + 1)?) else { return Ok(None) };
    Ok(match operator {
        Operator::Eq => Some(is_from_start.and(is_after_end.not())),
        Operator::NotEq => Some(is_from_start.not().or(is_after_end)),
        Operator::Lt => Some(is_from_start.not()),
        Operator::LtEq => Some(is_after_end.not()),
        Operator::Gt => Some(is_after_end),
        Operator::GtEq => Some(is_from_start),
        _ => None,
    })
}
