//! `extract` and `date_part`.

use arrow::datatypes::DataType;
use chrono::Datelike;

use super::{Call, Definition};
use crate::decimal::divide_to_double;
use crate::kernel::{Arguments, Kernel, KernelResult};
use crate::temporal::interval::{self, Interval};
use crate::temporal::{CivilTime, JULIAN_DAY_OF_EPOCH, NANOS_PER_DAY, NANOS_PER_HOUR, NANOS_PER_MINUTE};
use crate::temporal::{NANOS_PER_SECOND, TimeEncoding, Unit};
use crate::{Result, Scalar, SqlType, TypeClass, invalid};

/// A comparison recognises a function of this name.
pub(crate) const EXTRACT_YEAR: &str = "extract_year";

pub(super) const FUNCTIONS: &[Definition] = &[("extract date_part", bind_extract)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Unit(Unit),
    Epoch,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Offset,
    OffsetHours,
    OffsetMinutes,
}

impl Field {
    fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "epoch" => Self::Epoch,
            "dow" | "dayofweek" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" | "dayofyear" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "julian" => Self::Julian,
            "timezone" => Self::Offset,
            "timezone_hour" => Self::OffsetHours,
            "timezone_minute" => Self::OffsetMinutes,
            _ => Self::Unit(Unit::parse(name)?),
        })
    }

    fn exists_in(self, data_type: &DataType) -> bool {
        match (self, data_type) {
            (Self::Epoch, _) => true,
            (Self::Unit(unit), DataType::Time64(_)) => unit < Unit::Day,
            (Self::Unit(_), _) => true,
            (_, DataType::Time64(_) | DataType::Interval(_)) => false,
            (Self::Offset | Self::OffsetHours | Self::OffsetMinutes, _) => matches!(data_type, DataType::Timestamp(..)),
            _ => true,
        }
    }

    fn has_fraction(self) -> bool {
        matches!(self, Self::Epoch | Self::Julian | Self::Unit(Unit::Second | Unit::Millisecond))
    }
}

fn bind_extract(call: &Call) -> Result<Scalar> {
    let [name, time] = call.get_arguments()?;
    let (name, time) = (call.get_constant_text(&name, "field")?.to_lowercase(), call.resolve_time(&time)?);
    let Some(field) = Field::parse(&name).filter(|field| field.exists_in(time.arrow_type())) else {
        return invalid!("the type {} has no field '{name}'", time.sql_type());
    };
    let sql_type = match (field.has_fraction(), call.name) {
        (true, "extract") => SqlType::ROUNDED_DOUBLE,
        (true, _) => SqlType::DOUBLE,
        (false, _) => SqlType { arrow: DataType::Int64, class: TypeClass::LiteralNumeric },
    };
    let kernel = match time.arrow_type() {
        DataType::Interval(_) => Kernel::with_parameter("extract", field, extract_from_intervals),
        _ => Kernel::with_parameter(
            if field == Field::Unit(Unit::Year) { EXTRACT_YEAR } else { "extract" },
            field,
            extract_from_times,
        ),
    };
    Ok(kernel.call([time], sql_type))
}

/// A field below a day, without its fraction. A second and its parts count from the start of the minute.
#[inline]
fn extract_clock_field(unit: Unit, nanos: i64) -> i64 {
    match unit {
        Unit::Hour => nanos / NANOS_PER_HOUR,
        Unit::Minute => nanos / NANOS_PER_MINUTE % 60,
        Unit::Microsecond => nanos % NANOS_PER_MINUTE / 1000,
        _ => nanos % NANOS_PER_MINUTE,
    }
}

fn extract_seconds(unit: Unit, nanos: i64) -> f64 {
    (nanos % NANOS_PER_MINUTE) as f64 / if unit == Unit::Second { 1e9 } else { 1e6 }
}

fn convert_to_seconds(nanos: i128) -> f64 {
    // With microseconds the operands are small enough for the fast division.
    match i64::try_from(nanos) {
        Ok(nanos) if nanos % 1000 == 0 => divide_to_double((nanos / 1000).into(), 1_000_000),
        _ => divide_to_double(nanos, NANOS_PER_SECOND.into()),
    }
}

fn extract_from_times(&field: &Field, arguments: &Arguments) -> KernelResult {
    let encoding = TimeEncoding::new(arguments.get_type(0))?;
    let map_years =
        |compute: fn(i64) -> i64| encoding.map_local(arguments, |time| compute(time.to_date().year().into()));
    let map_offsets = |compute: fn(i64) -> i64| {
        arguments.map_rows(|row| Ok(compute(encoding.zone.get_offset(encoding.read_instant(row, 0)))))
    };
    let get_day_of_week = |time: CivilTime| (time.days + 4).rem_euclid(7);
    match field {
        Field::Epoch => arguments.map_rows(|row| Ok(convert_to_seconds(encoding.read_instant(row, 0).to_nanos()))),
        Field::Julian => encoding.map_local(arguments, |time| {
            (time.days + JULIAN_DAY_OF_EPOCH) as f64 + time.nanos as f64 / NANOS_PER_DAY as f64
        }),
        Field::DayOfWeek => encoding.map_local(arguments, get_day_of_week),
        Field::IsoDayOfWeek => encoding.map_local(arguments, |time| (get_day_of_week(time) + 6) % 7 + 1),
        Field::DayOfYear => encoding.map_local(arguments, |time| i64::from(time.to_date().ordinal())),
        Field::IsoYear => encoding.map_local(arguments, |time| i64::from(time.to_date().iso_week().year())),
        Field::Offset => map_offsets(|seconds| seconds),
        Field::OffsetHours => map_offsets(|seconds| seconds / 3600),
        Field::OffsetMinutes => map_offsets(|seconds| seconds / 60 % 60),
        Field::Unit(Unit::Millennium) => map_years(|year| (year + 999) / 1000),
        Field::Unit(Unit::Century) => map_years(|year| (year + 99) / 100),
        Field::Unit(Unit::Decade) => map_years(|year| year / 10),
        Field::Unit(Unit::Year) => encoding.map_local(arguments, |time| i64::from(time.to_date().year())),
        Field::Unit(Unit::Quarter) => encoding.map_local(arguments, |time| i64::from(time.to_date().quarter())),
        Field::Unit(Unit::Month) => encoding.map_local(arguments, |time| i64::from(time.to_date().month())),
        Field::Unit(Unit::Week) => encoding.map_local(arguments, |time| i64::from(time.to_date().iso_week().week())),
        Field::Unit(Unit::Day) => encoding.map_local(arguments, |time| i64::from(time.to_date().day())),
        Field::Unit(unit) if field.has_fraction() => {
            encoding.map_local(arguments, |time| extract_seconds(unit, time.nanos))
        }
        Field::Unit(unit) => encoding.map_local(arguments, |time| extract_clock_field(unit, time.nanos)),
    }
}

fn extract_from_intervals(&field: &Field, arguments: &Arguments) -> KernelResult {
    let Field::Unit(unit) = field else {
        // A year has 365.25 days, which is 5.25 more than its months.
        let measure_extra_days = |value: Interval| i128::from(value.months / 12) * i128::from(NANOS_PER_DAY) * 21 / 4;
        return arguments.map_values(|value| convert_to_seconds(interval::measure(value) + measure_extra_days(value)));
    };
    if field.has_fraction() {
        return arguments.map_values(|value: Interval| extract_seconds(unit, value.nanoseconds));
    }
    arguments.map_values(|value: Interval| match (unit, i64::from(value.months), unit.get_months()) {
        (Unit::Month, months, _) => months % 12,
        (Unit::Quarter, months, _) => months % 12 / 3 + if months < 0 { -1 } else { 1 },
        (_, months, Some(unit_months)) => months / unit_months,
        (Unit::Week, ..) => i64::from(value.days / 7),
        (Unit::Day, ..) => i64::from(value.days),
        _ => extract_clock_field(unit, value.nanoseconds),
    })
}
