//! Time zones.

use std::collections::HashMap;
use std::sync::LazyLock;

use chrono::{NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use datafusion::common::exec_datafusion_err;

use super::{CivilTime, NANOS_PER_SECOND};
use crate::kernel::KernelResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zone {
    /// Seconds east of UTC.
    Fixed(i64),
    Named(Tz),
}

/// In PostgreSQL an abbreviation is a fixed offset, even if a zone with daylight saving time has the same name.
#[rustfmt::skip]
const ABBREVIATION_HOURS: [(&str, i64); 24] = [
    ("z", 0), ("utc", 0), ("etc/utc", 0), ("gmt", 0), ("wet", 0), ("bst", 1), ("cet", 1), ("met", 1), ("cest", 2),
    ("eet", 2), ("eest", 3), ("jst", 9), ("kst", 9), ("aest", 10), ("aedt", 11), ("edt", -4), ("est", -5), ("cdt", -5),
    ("cst", -6), ("mdt", -6), ("mst", -7), ("pdt", -7), ("pst", -8), ("hst", -10),
];

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// An IANA name or an abbreviation, in any letter case.
    pub fn find(name: &str) -> Option<Self> {
        static ZONES: LazyLock<HashMap<String, Zone>> = LazyLock::new(|| {
            let named = TZ_VARIANTS.iter().map(|zone| (zone.name().to_ascii_lowercase(), Zone::Named(*zone)));
            named.chain(ABBREVIATION_HOURS.map(|(name, hours)| (name.to_owned(), Zone::Fixed(hours * 3600)))).collect()
        });
        ZONES.get(&name.to_ascii_lowercase()).copied()
    }

    /// An ISO 8601 offset, `+02`, `+0230` or `+02:30`, in seconds east of UTC.
    pub fn parse_offset(text: &str) -> Option<i64> {
        let digits = text.strip_prefix(['+', '-'])?;
        let parts: Vec<_> = match digits.len() {
            3 | 4 if !digits.contains(':') => <[_; 2]>::from(digits.split_at_checked(digits.len() - 2)?).into(),
            _ => digits.split(':').collect(),
        };
        let mut seconds = 0;
        for (index, part) in parts.iter().enumerate() {
            let (factor, limit) = *[(3600, 24), (60, 60), (1, 60)].get(index)?;
            seconds += i64::from(part.parse::<u8>().ok().filter(|value| *value < limit)?) * factor;
        }
        Some(if text.starts_with('-') { -seconds } else { seconds })
    }

    /// The zone of an Arrow timestamp type, or of the session.
    pub fn from_arrow(name: &str) -> KernelResult<Self> {
        let named = || name.parse().ok().filter(|zone| *zone != Tz::UTC).map(Self::Named);
        Self::parse_offset(name).map(Self::Fixed).or_else(named).map_or_else(|| Self::from_sql(name), Ok)
    }

    /// The operand of AT TIME ZONE. An offset there has the sign of POSIX, so `UTC+3` is west of Greenwich.
    pub fn from_sql(name: &str) -> KernelResult<Self> {
        let parse_posix = || {
            let offset = name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
            Self::parse_offset(offset).or_else(|| Self::parse_offset(&format!("+{offset}")))
        };
        let zone = Self::find(name).or_else(|| Some(Self::Fixed(-parse_posix()?)));
        zone.ok_or_else(|| exec_datafusion_err!("there is no time zone '{name}'; use a name such as 'Europe/Berlin'"))
    }

    /// Seconds east of UTC.
    #[inline]
    pub fn get_offset(self, instant: CivilTime) -> i64 {
        match self {
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => zone.offset_from_utc_datetime(&to_chrono(instant)).fix().local_minus_utc().into(),
        }
    }

    pub fn format_abbreviation(self, instant: CivilTime) -> String {
        match self {
            Self::UTC => "UTC".to_owned(),
            Self::Fixed(seconds) => format_offset(seconds, false),
            Self::Named(zone) => zone.offset_from_utc_datetime(&to_chrono(instant)).to_string(),
        }
    }

    /// As in `+02`, or `+02:00` if `requires_minutes`.
    pub fn format_offset(self, instant: CivilTime, requires_minutes: bool) -> String {
        format_offset(self.get_offset(instant), requires_minutes)
    }

    #[inline]
    pub fn to_local(self, instant: CivilTime) -> CivilTime {
        if self == Self::UTC { instant } else { instant.add_nanos(self.get_offset(instant) * NANOS_PER_SECOND) }
    }

    /// As in PostgreSQL, a repeated time takes the offset after the transition, and a skipped one that before it.
    #[inline]
    pub fn to_instant(self, local: CivilTime) -> CivilTime {
        let offset = match self {
            Self::UTC => return local,
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => match zone.offset_from_local_datetime(&to_chrono(local)).latest() {
                Some(offset) => offset.fix().local_minus_utc().into(),
                None => self.get_offset(CivilTime { days: local.days - 1, ..local }),
            },
        };
        local.add_nanos(-offset * NANOS_PER_SECOND)
    }
}

fn to_chrono(time: CivilTime) -> NaiveDateTime {
    time.to_date().and_time(NaiveTime::MIN + TimeDelta::nanoseconds(time.nanos))
}

fn format_offset(seconds: i64, requires_minutes: bool) -> String {
    let (sign, magnitude) = (if seconds < 0 { '-' } else { '+' }, seconds.abs());
    match (magnitude / 3600, magnitude / 60 % 60, magnitude % 60) {
        (hours, 0, 0) if !requires_minutes => format!("{sign}{hours:02}"),
        (hours, minutes, 0) => format!("{sign}{hours:02}:{minutes:02}"),
        (hours, minutes, seconds) => format!("{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    }
}
