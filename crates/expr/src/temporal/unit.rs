//! The units of intervals, `extract`, `date_trunc` and `date_diff`.

use super::{NANOS_PER_DAY, NANOS_PER_HOUR, NANOS_PER_MINUTE, NANOS_PER_SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Nanosecond,
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

impl Unit {
    /// `name` is in lower case.
    pub fn parse(name: &str) -> Option<Self> {
        let singular = if name.len() > 2 { name.strip_suffix('s').unwrap_or(name) } else { name };
        Some(match singular {
            "nanosecond" | "ns" => Self::Nanosecond,
            "microsecond" | "usecond" | "usec" | "us" => Self::Microsecond,
            "millisecond" | "msecond" | "msec" | "ms" => Self::Millisecond,
            "second" | "sec" | "s" => Self::Second,
            "minute" | "min" | "m" => Self::Minute,
            "hour" | "hr" | "h" => Self::Hour,
            "day" | "d" => Self::Day,
            "week" | "w" => Self::Week,
            "month" | "mon" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "yr" | "y" => Self::Year,
            "decade" | "dec" => Self::Decade,
            "century" | "centurie" | "cent" | "c" => Self::Century,
            "millennium" | "millennia" | "mil" => Self::Millennium,
            _ => return None,
        })
    }

    /// The length, where a month has 30 days.
    pub fn get_nanos(self) -> i128 {
        let nanos = match self {
            Self::Nanosecond => 1,
            Self::Microsecond => 1000,
            Self::Millisecond => 1_000_000,
            Self::Second => NANOS_PER_SECOND,
            Self::Minute => NANOS_PER_MINUTE,
            Self::Hour => NANOS_PER_HOUR,
            Self::Day => NANOS_PER_DAY,
            Self::Week => 7 * NANOS_PER_DAY,
            _ => 30 * NANOS_PER_DAY,
        };
        i128::from(nanos) * i128::from(self.get_months().unwrap_or(1))
    }

    /// `None` for a unit that is shorter than a month.
    pub fn get_months(self) -> Option<i64> {
        match self {
            Self::Month => Some(1),
            Self::Quarter => Some(3),
            Self::Year => Some(12),
            Self::Decade => Some(120),
            Self::Century => Some(1200),
            Self::Millennium => Some(12_000),
            _ => None,
        }
    }
}
