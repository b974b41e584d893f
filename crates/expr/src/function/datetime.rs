//! Functions that build dates, times and intervals, or move them between zones.

use arrow::datatypes::{DataType, TimeUnit};
use chrono::Datelike;
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err};

use super::{Call, Definition};
use crate::decimal::{Decimal, Rounding};
use crate::kernel::{Kernel, KernelResult, Row};
use crate::temporal::interval::{self, Interval};
use crate::temporal::{CivilTime, NANOS_PER_DAY, NANOS_PER_HOUR, NANOS_PER_MINUTE, NANOS_PER_SECOND};
use crate::temporal::{TimeEncoding, Unit, Zone, report_out_of_range};
use crate::{Result, Scalar, SqlType, TypeClass};

const BIGINT: SqlType = SqlType::BIGINT;

pub(super) const INTERVAL_PARAMETERS: [(&str, Unit); 7] = [
    ("years", Unit::Year),
    ("months", Unit::Month),
    ("weeks", Unit::Week),
    ("days", Unit::Day),
    ("hours", Unit::Hour),
    ("mins", Unit::Minute),
    ("secs", Unit::Second),
];

pub(super) const FUNCTIONS: &[Definition] = &[
    ("statement_timestamp", |call| {
        call.get_arguments().map(|[]| call.context.create_timestamp(call.context.read_statement_clock()))
    }),
    ("now transaction_timestamp", |call| call.get_arguments().map(|[]| call.context.read_current_timestamp())),
    ("current_date", |call| convert_now(call, &SqlType::DATE)),
    ("current_time localtime", |call| convert_now(call, &SqlType::TIME)),
    ("localtimestamp", |call| convert_now(call, &SqlType::LOCAL_TIMESTAMP)),
    ("date", |call| call.get_arguments().and_then(|[time]| call.context.convert(time, &SqlType::DATE))),
    ("to_local_time", bind_to_local_time),
    ("from_unixtime", bind_from_unixtime),
    ("timezone", bind_timezone),
    ("make_date", bind_make_date),
    ("make_time", bind_make_time),
    ("make_timestamp make_timestamptz", bind_make_timestamp),
    ("make_interval", bind_make_interval),
    ("justify_days justify_hours justify_interval", bind_justify),
    ("age", bind_age),
];

impl Call<'_> {
    /// An argument that must be a date, a time, a timestamp or an interval. A string literal becomes a timestamp.
    pub(super) fn resolve_time(&self, argument: &Scalar) -> Result<Scalar> {
        let time = self.context.resolve_unknown(argument.clone(), &SqlType::TIMESTAMP)?;
        if time.arrow_type().is_temporal() { Ok(time) } else { Err(self.report_mismatch()) }
    }

    /// Converts dates and timestamps to their common timestamp type.
    pub(super) fn unify_timestamps(&self, arguments: &[Scalar]) -> Result<Vec<Scalar>> {
        let with_default: Vec<_> = arguments.iter().cloned().chain([Scalar::null(&SqlType::LOCAL_TIMESTAMP)]).collect();
        let common_type =
            self.context.find_common_type(&with_default, self.name).map_err(|_| self.report_mismatch())?;
        arguments.iter().map(|argument| self.context.convert(argument.clone(), &common_type)).collect()
    }
}

fn convert_now(call: &Call, target: &SqlType) -> Result<Scalar> {
    let [] = call.get_arguments()?;
    call.context.convert(call.context.read_current_timestamp(), target)
}

fn get_unit(timestamp: &Scalar) -> TimeUnit {
    if let DataType::Timestamp(unit, _) = timestamp.arrow_type() { *unit } else { TimeUnit::Microsecond }
}

fn make_local_type(timestamp: &Scalar) -> SqlType {
    SqlType { arrow: DataType::Timestamp(get_unit(timestamp), None), class: TypeClass::LocalTime }
}

fn bind_to_local_time(call: &Call) -> Result<Scalar> {
    let [time] = call.get_arguments()?;
    call.coerce_argument(&time, &make_local_type(&time))
}

/// With a zone it gives the clock time there, since a timestamptz is always on the session's clock.
fn bind_from_unixtime(call: &Call) -> Result<Scalar> {
    let [seconds, zone] = &call.arguments[..] else { return call.delegate() };
    let instant = call.with_arguments([seconds.clone()]).delegate()?;
    let zone = match zone.as_text().and_then(Zone::parse_offset) {
        Some(seconds) => Scalar::literal(ScalarValue::new_interval_mdn(0, 0, seconds * NANOS_PER_SECOND)),
        None => zone.clone(),
    };
    bind_timezone(&call.with_arguments([zone, instant]))
}

fn bind_timezone(call: &Call) -> Result<Scalar> {
    let [zone, time] = call.get_arguments()?;
    let zone = if *zone.sql_type() == SqlType::INTERVAL { zone } else { call.coerce_argument(&zone, &SqlType::TEXT)? };
    // As in PostgreSQL, a date or a string literal is first read as a timestamptz.
    let time = match time.arrow_type() {
        DataType::Timestamp(..) => time,
        _ => call.coerce_argument(&time, &call.context.get_timestamptz_type(TimeUnit::Microsecond))?,
    };
    let is_utc = zone.as_text().map(Zone::from_sql).transpose()? == Some(Zone::UTC);
    let is_local = time.sql_type().class == TypeClass::LocalTime;
    if is_utc && !is_local && matches!(time.arrow_type(), DataType::Timestamp(_, None)) {
        return Ok(time);
    }
    let kernel = Kernel::with_parameter("at_time_zone", is_local, |&is_local, arguments| {
        let (encoding, mut last_zone) = (TimeEncoding::new(arguments.get_type(1))?, None);
        let is_constant = arguments.get_array(0).len() == 1;
        arguments.map_rows(|row| {
            let zone = match (last_zone.filter(|_| is_constant), arguments.get_type(0)) {
                (Some(zone), _) => zone,
                (None, DataType::Utf8View) => Zone::from_sql(row.get_text(0))?,
                (None, _) => match row.get(0) {
                    Interval { months: 0, days: 0, nanoseconds } => Zone::Fixed(nanoseconds / NANOS_PER_SECOND),
                    _ => return exec_err!("an interval that is a time zone must have no months or days"),
                },
            };
            last_zone = Some(zone);
            let time = encoding.read_instant(row, 1);
            encoding
                .encode(if is_local { zone.to_instant(time) } else { zone.to_local(time) })
                .ok_or_else(report_out_of_range)
        })
    });
    let sql_type = if is_local { call.context.get_timestamptz_type(get_unit(&time)) } else { make_local_type(&time) };
    Ok(kernel.call([zone, time], sql_type))
}

/// From the first three arguments.
fn read_date(row: Row) -> KernelResult<CivilTime> {
    let [year, month, day] = [0, 1, 2].map(|position| row.get::<i64>(position));
    CivilTime::from_year_month_day(year, month, day)
        .ok_or_else(|| exec_datafusion_err!("there is no date {year}-{month:02}-{day:02}"))
}

/// Nanoseconds since midnight, from the three arguments at `start`.
fn read_time(row: Row, start: usize) -> KernelResult<i64> {
    let (hour, minute, second): (i64, i64, f64) = (row.get(start), row.get(start + 1), row.get(start + 2));
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let nanos =
        is_valid.then(|| hour * NANOS_PER_HOUR + minute * NANOS_PER_MINUTE + (second * 1e6).round() as i64 * 1000);
    nanos
        .filter(|nanos| *nanos <= NANOS_PER_DAY)
        .ok_or_else(|| exec_datafusion_err!("there is no time {hour}:{minute:02}:{second:02}"))
}

fn bind_make_date(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("make_date", |arguments| arguments.map_rows(|row| Ok(read_date(row)?.days as i32)));
    Ok(kernel.set_partial(true).call(call.coerce_arguments(&[BIGINT; 3], &[])?, SqlType::DATE))
}

fn bind_make_time(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("make_time", |arguments| {
        arguments.map_rows(|row| {
            Some(read_time(row, 0)?)
                .filter(|nanos| *nanos < NANOS_PER_DAY)
                .ok_or_else(|| exec_datafusion_err!("the time 24:00 is not supported"))
        })
    });
    Ok(kernel.set_partial(true).call(call.coerce_arguments(&[BIGINT, BIGINT, SqlType::DOUBLE], &[])?, SqlType::TIME))
}

fn bind_make_timestamp(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("make_timestamp", |arguments| {
        let encoding = TimeEncoding::new(&arguments.return_type)?;
        arguments.map_rows(|row| {
            encoding.encode(read_date(row)?.add_nanos(read_time(row, 3)?)).ok_or_else(report_out_of_range)
        })
    });
    let has_zone = call.name == "make_timestamptz";
    let mut arguments = call.arguments.clone();
    let zone = if has_zone && arguments.len() == 7 { arguments.pop() } else { None };
    let operands = call
        .with_arguments(arguments)
        .coerce_arguments(&[BIGINT, BIGINT, BIGINT, BIGINT, BIGINT, SqlType::DOUBLE], &[])?;
    let local = kernel.set_partial(true).call(operands, SqlType::LOCAL_TIMESTAMP);
    match zone {
        Some(zone) => bind_timezone(&call.with_arguments([zone, local])),
        None if has_zone => call.context.convert(local, &call.context.get_timestamptz_type(TimeUnit::Microsecond)),
        None => Ok(local),
    }
}

fn bind_make_interval(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("make_interval", |arguments| {
        let add_part = |row: Row, total: Interval, (position, &(_, unit)): (usize, &(&str, Unit))| {
            let count = match unit {
                Unit::Second => Decimal {
                    digits: Decimal::from_shortest_form(row.get(position))?.rescale(6, Rounding::HalfAwayFromZero)?,
                    scale: 6,
                },
                _ => Decimal { digits: row.get::<i64>(position).into(), scale: 0 },
            };
            total.checked_add(interval::from_quantity(count, unit)?)
        };
        arguments.map_rows(|row| {
            INTERVAL_PARAMETERS
                .iter()
                .enumerate()
                .try_fold(Interval::ZERO, |total, part| add_part(row, total, part))
                .ok_or_else(report_out_of_range)
        })
    });
    let types = INTERVAL_PARAMETERS.map(|(_, unit)| if unit == Unit::Second { SqlType::DOUBLE } else { BIGINT });
    Ok(kernel.call(call.coerce_arguments(&types, &vec![Scalar::literal(0i64); types.len()])?, SqlType::INTERVAL))
}

fn bind_justify(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::with_parameter("justify", call.name.to_owned(), |name, arguments| {
        let justify = |value: Interval| match name.as_str() {
            "justify_hours" => Some(Interval {
                months: value.months,
                ..interval::from_nanos(interval::measure(Interval { months: 0, ..value }))?
            }),
            "justify_days" => Some(Interval {
                nanoseconds: value.nanoseconds,
                ..interval::justify(Interval { nanoseconds: 0, ..value })?
            }),
            _ => interval::justify(value),
        };
        arguments.map_rows(|row| justify(row.get(0)).ok_or_else(report_out_of_range))
    });
    Ok(kernel.call(call.coerce_arguments(&[SqlType::INTERVAL], &[])?, SqlType::INTERVAL))
}

fn bind_age(call: &Call) -> Result<Scalar> {
    let operands = match &call.arguments[..] {
        [start] => [call.context.call_function("current_date", Vec::new())?, start.clone()],
        _ => call.get_arguments()?,
    };
    let kernel = Kernel::new("age", |arguments| {
        let encoding = TimeEncoding::new(arguments.get_type(0))?;
        arguments.map_rows(|row| {
            let (end, start) = (encoding.read_local(row, 0), encoding.read_local(row, 1));
            Ok(if end < start { compute_age(end, start).wrapping_neg() } else { compute_age(start, end) })
        })
    });
    Ok(kernel.call(call.unify_timestamps(&operands)?, SqlType::INTERVAL))
}

/// Subtracts field by field. A borrowed month has the length of the earlier month.
fn compute_age(earlier: CivilTime, later: CivilTime) -> Interval {
    let (earlier_date, later_date) = (earlier.to_date(), later.to_date());
    let rest = CivilTime::new(i64::from(later_date.day()) - i64::from(earlier_date.day()), later.nanos - earlier.nanos);
    let borrowed_months = i64::from(rest.days < 0);
    let days = rest.days + borrowed_months * i64::from(earlier_date.num_days_in_month());
    Interval::new((later.count_months() - earlier.count_months() - borrowed_months) as i32, days as i32, rest.nanos)
}
