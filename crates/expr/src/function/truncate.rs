//! Functions that divide time into periods: `date_trunc`, `date_bin` and `date_diff`.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{ScalarValue, exec_err};

use super::{Call, Definition};
use crate::kernel::{Arguments, Kernel, KernelResult};
use crate::temporal::interval::{self, Interval};
use crate::temporal::{CivilTime, TimeEncoding, Unit, Zone, report_out_of_range};
use crate::{Result, Scalar, SqlType, invalid};

pub(super) const FUNCTIONS: &[Definition] =
    &[("date_trunc", bind_date_trunc), ("date_bin", bind_date_bin), ("date_diff datediff", bind_date_diff)];

fn read_unit(call: &Call, argument: &Scalar) -> Result<Unit> {
    let name = call.get_constant_text(argument, "unit")?;
    Unit::parse(&name.to_lowercase())
        .map_or_else(|| invalid!("{} has no unit '{name}'; use one such as 'hour' or 'month'", call.name), Ok)
}

fn bind_date_trunc(call: &Call) -> Result<Scalar> {
    let context = call.context;
    if let [unit, time, zone] = &call.arguments[..] {
        let instant = call.coerce_argument(time, &context.get_timestamptz_type(TimeUnit::Microsecond))?;
        let local = context.call_function("timezone", vec![zone.clone(), instant])?;
        return context.call_function(
            "timezone",
            vec![zone.clone(), bind_date_trunc(&call.with_arguments([unit.clone(), local]))?],
        );
    }
    let [unit, time] = call.get_arguments()?;
    let (unit, time) = (read_unit(call, &unit)?, call.resolve_time(&time)?);
    let (kernel, sql_type) = match time.arrow_type() {
        DataType::Interval(_) if unit == Unit::Week => {
            return invalid!("date_trunc cannot truncate an interval to weeks");
        }
        DataType::Time64(_) if unit >= Unit::Day => {
            return invalid!("date_trunc cannot truncate a time to days or more");
        }
        DataType::Interval(_) => {
            let kernel = Kernel::with_parameter("date_trunc", unit, |&unit, arguments| {
                arguments.map_values(|value| interval::truncate(value, unit))
            });
            (kernel, SqlType::INTERVAL)
        }
        DataType::Date32 => (Kernel::with_parameter("date_trunc", unit, truncate_times), SqlType::LOCAL_TIMESTAMP),
        _ => (Kernel::with_parameter("date_trunc", unit, truncate_times), time.sql_type().clone()),
    };
    Ok(kernel.call([time], sql_type))
}

/// The first day of the period that contains `time`.
#[inline]
fn find_period_start(time: CivilTime, unit: Unit) -> Option<CivilTime> {
    let Some(month_count) = unit.get_months() else {
        return Some(CivilTime {
            days: time.days - if unit == Unit::Week { (time.days + 3).rem_euclid(7) } else { 0 },
            nanos: 0,
        });
    };
    // Centuries and millennia start in the year 1.
    let first_month = if unit >= Unit::Century { 12 } else { 0 };
    let month = time.count_months();
    let month = if unit == Unit::Month { month } else { month - (month - first_month).rem_euclid(month_count) };
    CivilTime::from_year_month_day(month / 12, month % 12 + 1, 1)
}

fn truncate_times(&unit: &Unit, arguments: &Arguments) -> KernelResult {
    let (from, to) = (TimeEncoding::new(arguments.get_type(0))?, TimeEncoding::new(&arguments.return_type)?);
    let unit_nanos = unit.min(Unit::Day).get_nanos() as i64;
    if unit <= Unit::Day && from.zone == Zone::UTC && *arguments.get_type(0) != DataType::Date32 {
        let step = (unit_nanos / from.get_tick_nanos()).max(1);
        if arguments.get_values::<i64>(0).iter().fold(true, |fits, ticks| fits & (*ticks >= i64::MIN + step)) {
            return arguments.map_values(|ticks: i64| ticks - ticks.rem_euclid(step));
        }
    }
    arguments.map_rows(|row| {
        let local = from.read_local(row, 0);
        // Below a day the offset stays, so the two hours that share a clock time remain apart.
        let ticks = match unit < Unit::Day {
            true => to.encode(from.read_instant(row, 0).add_nanos(-(local.nanos % unit_nanos))),
            false => find_period_start(local, unit).and_then(|start| to.encode_local(start)),
        };
        ticks.ok_or_else(report_out_of_range)
    })
}

fn bind_date_bin(call: &Call) -> Result<Scalar> {
    let (stride, times) = match &call.arguments[..] {
        [_, time, ..] if *time.sql_type() == SqlType::TIME => return call.delegate(),
        [stride, times @ ..] if matches!(times.len(), 1 | 2) => (stride, call.unify_timestamps(times)?),
        _ => return Err(call.report_mismatch()),
    };
    let sql_type = times[0].sql_type().clone();
    let epoch =
        || Ok::<_, crate::Error>(Scalar::literal_of_class(ScalarValue::new_zero(&sql_type.arrow)?, sql_type.class));
    let origin = times.get(1).cloned().map_or_else(epoch, Ok)?;
    let operands = [call.coerce_argument(stride, &SqlType::INTERVAL)?, times[0].clone(), origin];
    Ok(Kernel::new("date_bin", bin_times).call(operands, sql_type))
}

fn bin_times(arguments: &Arguments) -> KernelResult {
    let encoding = TimeEncoding::new(&arguments.return_type)?;
    let tick_nanos = encoding.get_tick_nanos();
    arguments.map_rows(|row| {
        let start = match row.get::<Interval>(0) {
            Interval { months: months @ 1.., days: 0, nanoseconds: 0 } => {
                let (time, origin) = (encoding.read_local(row, 1), encoding.read_local(row, 2));
                let distance = time.count_months() - origin.count_months();
                let distance = distance - distance.rem_euclid(months.into());
                let start = origin.add_months(distance).filter(|start| *start <= time);
                start
                    .or_else(|| origin.add_months(distance - i64::from(months)))
                    .and_then(|start| encoding.encode_local(start))
            }
            stride => match i64::try_from(interval::measure(stride)) {
                Ok(nanos @ 1..) if stride.months == 0 && nanos % tick_nanos == 0 => {
                    let (step, time, origin) = (nanos / tick_nanos, row.get::<i64>(1), row.get::<i64>(2));
                    let offset =
                        time.checked_sub(origin).unwrap_or_else(|| time.rem_euclid(step) - origin.rem_euclid(step));
                    time.checked_sub(offset.rem_euclid(step))
                }
                _ => {
                    return exec_err!(
                        "the stride of date_bin must be whole months or a positive length, not {}",
                        interval::format(stride)
                    );
                }
            },
        };
        start.ok_or_else(report_out_of_range)
    })
}

/// The number of period boundaries between two times, as in DuckDB. Weeks are whole runs of seven days.
fn bind_date_diff(call: &Call) -> Result<Scalar> {
    let [unit, start, end] = call.get_arguments()?;
    let kernel = Kernel::with_parameter("date_diff", read_unit(call, &unit)?, |&unit, arguments| {
        let (encoding, unit_nanos) = (TimeEncoding::new(arguments.get_type(0))?, unit.get_nanos());
        arguments.map_rows(|row| {
            let [start, end] = [0, 1].map(|position| match unit.get_months() {
                Some(month_count) => (encoding.read_local(row, position).count_months() / month_count).into(),
                None if unit >= Unit::Day => encoding.read_local(row, position).days.into(),
                None => encoding.read_instant(row, position).to_nanos().div_euclid(unit_nanos),
            });
            let difference = i64::try_from(end - start).map_err(|_| report_out_of_range())?;
            Ok(if unit == Unit::Week { difference / 7 } else { difference })
        })
    });
    let are_times = [&start, &end].iter().all(|time| *time.sql_type() == SqlType::TIME);
    Ok(kernel.call(if are_times { vec![start, end] } else { call.unify_timestamps(&[start, end])? }, SqlType::BIGINT))
}
