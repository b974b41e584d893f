//! Arithmetic on dates, times, timestamps and intervals.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;

use super::Arithmetic;
use super::arithmetic::negate;
use crate::kernel::{Kernel, report_division_by_zero};
use crate::temporal::interval::{self, Interval};
use crate::temporal::{NANOS_PER_DAY, TimeEncoding, Unit, VALID_DAYS, Zone, report_out_of_range};
use crate::{Context, Result, Scalar, SqlType, TypeClass};

impl Context {
    /// At least one operand is temporal. `None` if the operator does not exist for their types.
    pub(super) fn apply_temporal_arithmetic(
        &self,
        operator: Arithmetic,
        left: Scalar,
        right: Scalar,
    ) -> Result<Option<Scalar>> {
        use Arithmetic::{Add, Divide, Multiply, Subtract};
        use DataType::{Date32, Int64, Interval, Time64, Timestamp};
        let left = self.resolve_temporal_operand(operator, left, right.sql_type())?;
        let right = self.resolve_temporal_operand(operator, right, left.sql_type())?;
        Ok(Some(match (left.arrow_type(), operator, right.arrow_type()) {
            (Int64 | Time64(_), Add, Date32) | (Interval(_), Add, Date32 | Timestamp(..) | Time64(_)) => {
                return self.apply_temporal_arithmetic(operator, right, left);
            }
            (factor, Multiply, Interval(_)) if factor.is_numeric() => {
                return self.apply_temporal_arithmetic(operator, right, left);
            }
            (Date32, Subtract, Int64) | (Date32 | Timestamp(..) | Time64(_) | Interval(_), Subtract, Interval(_)) => {
                return self.apply_temporal_arithmetic(Add, left, negate(right));
            }
            (Date32, Add, Int64) => add_days(left, right),
            (Date32 | Timestamp(..), Add, Interval(_) | Time64(_)) => {
                self.add_interval(left, self.convert(right, &SqlType::INTERVAL)?)?
            }
            (Time64(_), Add, Interval(_)) => add_to_time(left, right),
            (Interval(_), Add, Interval(_)) => add_intervals(left, right),
            (Date32, Subtract, Date32) => subtract_dates(left, right),
            (Time64(_), Subtract, Time64(_)) => {
                add_intervals(self.convert(left, &SqlType::INTERVAL)?, negate(self.convert(right, &SqlType::INTERVAL)?))
            }
            (Date32 | Timestamp(..), Subtract, Date32 | Timestamp(..)) => {
                subtract_timestamps(self.align_zones(left, right)?)
            }
            (Interval(_), Multiply | Divide, factor) if factor.is_numeric() => {
                scale_interval(operator, left, self.convert(right, &SqlType::DOUBLE)?)
            }
            _ => return Ok(None),
        }))
    }

    fn resolve_temporal_operand(&self, operator: Arithmetic, operand: Scalar, other_type: &SqlType) -> Result<Scalar> {
        let is_interval = operand.as_text().is_some_and(|text| interval::parse(text, Unit::Second).is_some());
        let is_day_count =
            other_type.arrow == DataType::Date32 && operand.as_text().is_some_and(|text| text.parse::<i32>().is_ok());
        let expected_type = match operator {
            Arithmetic::Multiply | Arithmetic::Divide => &SqlType::DOUBLE,
            _ if is_day_count => &SqlType::BIGINT,
            Arithmetic::Subtract if !is_interval || matches!(other_type.arrow, DataType::Time64(_)) => other_type,
            _ => &SqlType::INTERVAL,
        };
        self.resolve_unknown(operand, expected_type)
    }

    /// If only one of two dates or timestamps has a zone, converts the other so that both are instants.
    pub(crate) fn align_zones(&self, left: Scalar, right: Scalar) -> Result<[Scalar; 2]> {
        let has_zone =
            [&left, &right].iter().any(|value| matches!(value.arrow_type(), DataType::Timestamp(_, Some(_))));
        let is_needed = has_zone && self.get_zone()? != Zone::UTC;
        let align = |value: Scalar| match (value.arrow_type(), value.sql_type().class) {
            (DataType::Date32, _) if is_needed => {
                self.convert(value, &self.get_timestamptz_type(TimeUnit::Microsecond))
            }
            (&DataType::Timestamp(unit, None), TypeClass::LocalTime) if is_needed => {
                self.convert(value, &self.get_timestamptz_type(unit))
            }
            _ => Ok(value),
        };
        Ok([align(left)?, align(right)?])
    }

    fn add_interval(&self, time: Scalar, interval: Scalar) -> Result<Scalar> {
        let mut sql_type =
            if *time.arrow_type() == DataType::Date32 { SqlType::LOCAL_TIMESTAMP } else { time.sql_type().clone() };
        if let (Some(ScalarValue::IntervalMonthDayNano(Some(literal))), DataType::Timestamp(unit, _)) =
            (interval.as_literal(), &mut sql_type.arrow)
            && literal.nanoseconds % 1000 != 0
        {
            *unit = TimeUnit::Nanosecond;
        }
        let kernel = Kernel::new("add_interval", |arguments| {
            let (from, to) = (TimeEncoding::new(arguments.get_type(0))?, TimeEncoding::new(&arguments.return_type)?);
            arguments.map_rows(|row| {
                let sum = from.add_interval(from.read_instant(row, 0), row.get(1));
                sum.and_then(|sum| to.encode(sum)).ok_or_else(report_out_of_range)
            })
        });
        Ok(kernel.call([time, interval], sql_type))
    }
}

fn add_days(date: Scalar, day_count: Scalar) -> Scalar {
    let kernel = Kernel::new("add_days", |arguments| {
        let add = |date: i32, day_count: i64| {
            let sum = day_count.saturating_add(date.into());
            (sum as i32, -i64::from(!VALID_DAYS.contains(&sum)))
        };
        arguments.zip_values(add, |_, _| Err(report_out_of_range()))
    });
    kernel.call([date, day_count], SqlType::DATE)
}

fn subtract_dates(left: Scalar, right: Scalar) -> Scalar {
    let kernel = Kernel::new("subtract_dates", |arguments| {
        arguments.zip_values(
            |left: i32, right: i32| (i64::from(left) - i64::from(right), 0),
            |_, _| Err(report_out_of_range()),
        )
    });
    kernel.call([left, right], SqlType::BIGINT)
}

fn add_to_time(time: Scalar, interval: Scalar) -> Scalar {
    let kernel = Kernel::new("add_to_time", |arguments| {
        arguments.map_rows(|row| {
            Ok((row.get::<i64>(0) + row.get::<Interval>(1).nanoseconds % NANOS_PER_DAY).rem_euclid(NANOS_PER_DAY))
        })
    });
    kernel.call([time, interval], SqlType::TIME)
}

fn add_intervals(left: Scalar, right: Scalar) -> Scalar {
    let kernel = Kernel::new("add_intervals", |arguments| {
        arguments.map_rows(|row| row.get::<Interval>(0).checked_add(row.get(1)).ok_or_else(report_out_of_range))
    });
    kernel.call([left, right], SqlType::INTERVAL)
}

fn subtract_timestamps(operands: [Scalar; 2]) -> Scalar {
    let kernel = Kernel::new("subtract_timestamps", |arguments| {
        let (left, right) = (TimeEncoding::new(arguments.get_type(0))?, TimeEncoding::new(arguments.get_type(1))?);
        arguments.map_rows(|row| {
            let (end, start) = (left.read_instant(row, 0), right.read_instant(row, 1));
            let (days, nanos) = (end.days - start.days, end.nanos - start.nanos);
            // Both parts of the result have the same sign.
            let borrowed_days = if days.signum() == -nanos.signum() { days.signum() } else { 0 };
            let days = i32::try_from(days - borrowed_days).map_err(|_| report_out_of_range())?;
            Ok(Interval::new(0, days, nanos + borrowed_days * NANOS_PER_DAY))
        })
    });
    kernel.call(operands, SqlType::INTERVAL)
}

fn scale_interval(operator: Arithmetic, interval: Scalar, factor: Scalar) -> Scalar {
    let kernel = Kernel::with_parameter("scale_interval", operator, |&operator, arguments| {
        arguments.map_rows(|row| {
            let scaled = match (operator, row.get::<f64>(1)) {
                (Arithmetic::Divide, 0.0) => return Err(report_division_by_zero()),
                (Arithmetic::Divide, divisor) => interval::scale_parts(row.get(0), |part| part / divisor),
                (_, factor) => interval::scale_parts(row.get(0), |part| part * factor),
            };
            scaled.ok_or_else(report_out_of_range)
        })
    });
    kernel.set_partial(operator.is_partial(&factor)).call([interval, factor], SqlType::INTERVAL)
}
