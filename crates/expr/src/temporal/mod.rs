//! Calendar arithmetic that casts, operators and functions share.

pub(crate) mod interval;
pub(crate) mod parse;
mod unit;
mod zone;

use std::fmt;

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use chrono::{DateTime, Datelike, Months, NaiveDate, Utc};
use datafusion::common::{DataFusionError, exec_datafusion_err};

pub(crate) use self::unit::Unit;
pub(crate) use self::zone::Zone;
use crate::kernel::{Arguments, KernelResult, Native, Row};

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const NANOS_PER_MINUTE: i64 = 60 * NANOS_PER_SECOND;
pub(crate) const NANOS_PER_HOUR: i64 = 60 * NANOS_PER_MINUTE;
pub(crate) const NANOS_PER_DAY: i64 = 24 * NANOS_PER_HOUR;
const MICROS_PER_DAY: i64 = NANOS_PER_DAY / 1000;
/// The number of 1970-01-01 when 0001-01-01 is day 1.
const EPOCH_DAY_OF_ERA: i64 = 719_163;
/// From the year 1 to about the last that chrono can represent.
pub(crate) const VALID_DAYS: std::ops::RangeInclusive<i64> = 1 - EPOCH_DAY_OF_ERA..=95_000_000;
pub(crate) const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

pub(crate) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const DAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[cold]
pub(crate) fn report_out_of_range() -> DataFusionError {
    exec_datafusion_err!(
        "date, timestamp or interval out of range; years start at 1, \
         and nanosecond timestamps span 1677-09-21 to 2262-04-11"
    )
}

/// A reading of a calendar and a clock, in no particular zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CivilTime {
    /// Since 1970-01-01.
    pub days: i64,
    /// Since midnight.
    pub nanos: i64,
}

impl CivilTime {
    /// `nanos` may be negative, or more than a day.
    #[inline]
    pub fn new(days: i64, nanos: i64) -> Self {
        Self { days: days + nanos.div_euclid(NANOS_PER_DAY), nanos: nanos.rem_euclid(NANOS_PER_DAY) }
    }

    pub fn from_date(date: NaiveDate) -> Self {
        Self { days: i64::from(date.num_days_from_ce()) - EPOCH_DAY_OF_ERA, nanos: 0 }
    }

    /// `None` if there is no such date.
    pub fn from_year_month_day(year: i64, month: i64, day: i64) -> Option<Self> {
        let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
        Some(Self::from_date(date)).filter(|time| VALID_DAYS.contains(&time.days))
    }

    pub fn from_nanos(nanos: i128) -> Self {
        let days = nanos.div_euclid(NANOS_PER_DAY.into()).clamp(i32::MIN.into(), i32::MAX.into());
        Self { days: days as i64, nanos: nanos.rem_euclid(NANOS_PER_DAY.into()) as i64 }
    }

    pub fn from_instant(instant: DateTime<Utc>) -> Self {
        Self::from_nanos(i128::from(instant.timestamp_micros()) * 1000)
    }

    #[inline]
    pub fn to_nanos(self) -> i128 {
        i128::from(self.days) * i128::from(NANOS_PER_DAY) + i128::from(self.nanos)
    }

    /// A day beyond chrono's range, which no parser or operator produces, gives the nearest one in it.
    #[inline]
    pub fn to_date(self) -> NaiveDate {
        let date = i32::try_from(self.days + EPOCH_DAY_OF_ERA).ok().and_then(NaiveDate::from_num_days_from_ce_opt);
        date.unwrap_or(if self.days < 0 { NaiveDate::MIN } else { NaiveDate::MAX })
    }

    /// Months since the start of the year 0.
    pub fn count_months(self) -> i64 {
        let date = self.to_date();
        i64::from(date.year()) * 12 + i64::from(date.month0())
    }

    #[inline]
    pub fn add_nanos(self, nanos: i64) -> Self {
        Self::new(self.days + nanos / NANOS_PER_DAY, self.nanos + nanos % NANOS_PER_DAY)
    }

    /// The day of the month is reduced if the new month is too short for it.
    pub fn add_months(self, month_count: i64) -> Option<Self> {
        let months = Months::new(month_count.unsigned_abs().try_into().ok()?);
        let date = match month_count {
            0 => return Some(self),
            1.. => self.to_date().checked_add_months(months)?,
            _ => self.to_date().checked_sub_months(months)?,
        };
        Some(Self { nanos: self.nanos, ..Self::from_date(date) })
    }
}

/// A duration as `HH:MM:SS`, with as many fractional digits as it needs.
pub(crate) struct ClockText(pub u64);

impl fmt::Display for ClockText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, nanos) = (self.0 / NANOS_PER_SECOND as u64, self.0 % NANOS_PER_SECOND as u64);
        write!(f, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        if nanos == 0 { Ok(()) } else { write!(f, ".{}", format!("{nanos:09}").trim_end_matches('0')) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Resolution {
    Day,
    Microsecond,
    Nanosecond,
}

/// How a date, time or timestamp type stores its values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeEncoding {
    resolution: Resolution,
    /// UTC for a type that has no zone.
    pub zone: Zone,
}

impl TimeEncoding {
    pub fn new(data_type: &DataType) -> KernelResult<Self> {
        let resolution = match data_type {
            DataType::Date32 => Resolution::Day,
            DataType::Timestamp(TimeUnit::Microsecond, _) => Resolution::Microsecond,
            _ => Resolution::Nanosecond,
        };
        let zone = if let DataType::Timestamp(_, Some(name)) = data_type { Zone::from_arrow(name)? } else { Zone::UTC };
        Ok(Self { resolution, zone })
    }

    /// The nanoseconds in one unit of the stored integer.
    pub fn get_tick_nanos(self) -> i64 {
        match self.resolution {
            Resolution::Day => NANOS_PER_DAY,
            Resolution::Microsecond => 1000,
            Resolution::Nanosecond => 1,
        }
    }

    #[inline]
    pub fn decode(self, ticks: i64) -> CivilTime {
        match self.resolution {
            Resolution::Day => CivilTime { days: ticks, nanos: 0 },
            Resolution::Microsecond => {
                CivilTime { days: ticks.div_euclid(MICROS_PER_DAY), nanos: ticks.rem_euclid(MICROS_PER_DAY) * 1000 }
            }
            Resolution::Nanosecond => CivilTime::new(0, ticks),
        }
    }

    /// An argument on the UTC clock.
    #[inline]
    pub fn read_instant(self, row: Row, position: usize) -> CivilTime {
        self.decode(if self.resolution == Resolution::Day {
            row.get::<i32>(position).into()
        } else {
            row.get(position)
        })
    }

    /// An argument on the clock of its zone.
    #[inline]
    pub fn read_local(self, row: Row, position: usize) -> CivilTime {
        self.zone.to_local(self.read_instant(row, position))
    }

    /// Applies `compute` to the first argument on the clock of its zone. It must not panic on any value.
    pub fn map_local<T: Native>(self, arguments: &Arguments, compute: impl Fn(CivilTime) -> T) -> KernelResult {
        match (self.resolution, self.zone) {
            (Resolution::Day, _) => {
                arguments.map_values(|days: i32| compute(CivilTime { days: days.into(), nanos: 0 }))
            }
            (_, Zone::UTC) => arguments.map_values(|ticks| compute(self.decode(ticks))),
            _ => arguments.map_rows(|row| Ok(compute(self.read_local(row, 0)))),
        }
    }

    /// Rounds to a microsecond, or truncates to a day. `None` if the type cannot hold the instant.
    #[inline]
    pub fn encode(self, instant: CivilTime) -> Option<i64> {
        match self.resolution {
            _ if !VALID_DAYS.contains(&instant.days) => None,
            Resolution::Day => Some(instant.days),
            Resolution::Microsecond => Some(instant.days * MICROS_PER_DAY + (instant.nanos + 500) / 1000),
            Resolution::Nanosecond => instant.to_nanos().try_into().ok(),
        }
    }

    #[inline]
    pub fn encode_local(self, local: CivilTime) -> Option<i64> {
        self.encode(self.zone.to_instant(local))
    }

    /// Months and days are added on the zone's calendar, and the rest as elapsed time.
    #[inline]
    pub fn add_interval(self, mut instant: CivilTime, interval: IntervalMonthDayNano) -> Option<CivilTime> {
        if interval.months != 0 {
            instant = self.zone.to_instant(self.zone.to_local(instant).add_months(interval.months.into())?);
        }
        if interval.days != 0 {
            let local = self.zone.to_local(instant);
            instant = self.zone.to_instant(CivilTime { days: local.days + i64::from(interval.days), ..local });
        }
        Some(instant.add_nanos(interval.nanoseconds))
    }
}

/// The name for [`crate::Context::new`] of a zone as `SET TIME ZONE` writes it. An offset has the sign of POSIX.
pub fn resolve_session_zone(name: &str) -> Option<String> {
    // Unlike AT TIME ZONE, the setting prefers a zone to an abbreviation of the same name.
    if let Some(zone) = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name)) {
        return Some(zone.name().to_owned());
    }
    match Zone::from_sql(name).ok()? {
        Zone::UTC => Some("UTC".to_owned()),
        zone => Some(zone.format_offset(CivilTime::new(0, 0), true)),
    }
}
