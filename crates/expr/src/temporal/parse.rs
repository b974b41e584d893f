//! Dates and times from text, in the forms that PostgreSQL accepts with its default date style.

use super::{
    CivilTime, DAY_NAMES, MONTH_NAMES, NANOS_PER_DAY, NANOS_PER_HOUR, NANOS_PER_MINUTE, NANOS_PER_SECOND, Zone,
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct ParsedTimestamp {
    pub date: CivilTime,
    /// A whole day for `24:00`.
    pub nanos: i64,
    pub zone: Option<Zone>,
}

impl ParsedTimestamp {
    pub fn to_local(self) -> CivilTime {
        self.date.add_nanos(self.nanos)
    }

    pub fn to_instant(self, default_zone: Zone) -> CivilTime {
        self.zone.unwrap_or(default_zone).to_instant(self.to_local())
    }
}

fn parse_digits(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text.starts_with(|c: char| c.is_ascii_digit()))
}

/// `H:M`, `H:M:S[.F]` or `M:S.F` in nanoseconds, with any number of hours.
pub(crate) fn parse_clock(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut parts = whole.split(':').map(parse_digits);
    let (hours, minutes, seconds) = match (parts.next()??, parts.next()??, parts.next(), parts.next()) {
        (hours, minutes, Some(seconds), None) => (hours, minutes, seconds?),
        (hours, minutes, None, _) if fraction.is_empty() => (hours, minutes, 0),
        (minutes, seconds, None, _) => (0, minutes, seconds),
        _ => return None,
    };
    if minutes > 59 || seconds > 60 || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
    let nanos = digits.fold(0, |nanos, digit| nanos * 10 + i64::from(digit - b'0'));
    hours.checked_mul(NANOS_PER_HOUR)?.checked_add(minutes * NANOS_PER_MINUTE + seconds * NANOS_PER_SECOND + nanos)
}

/// A time of day in nanoseconds, and the zone if one follows it.
fn parse_time_and_zone(text: &str) -> Option<(i64, Option<Zone>)> {
    let (clock, rest) = text.split_at(text.find(|c: char| !matches!(c, '0'..='9' | ':' | '.')).unwrap_or(text.len()));
    let (mut nanos, mut rest) = (parse_clock(clock)?, rest.trim_start());
    if let Some((meridiem, after)) = rest.split_at_checked(2)
        && let Some(half) = ["am", "pm"].iter().position(|name| name.eq_ignore_ascii_case(meridiem))
        && !after.starts_with(char::is_alphabetic)
        && nanos < 13 * NANOS_PER_HOUR
    {
        nanos = nanos % (NANOS_PER_DAY / 2) + half as i64 * (NANOS_PER_DAY / 2);
        rest = after.trim_start();
    }
    let zone = if rest.is_empty() { None } else { Some(parse_zone(rest)?) };
    (nanos <= NANOS_PER_DAY).then_some((nanos, zone))
}

fn parse_zone(text: &str) -> Option<Zone> {
    match text {
        "Z" => Some(Zone::UTC),
        _ => Zone::parse_offset(text).map(Zone::Fixed).or_else(|| Zone::from_sql(text).ok()),
    }
}

/// A time of day in nanoseconds. A date before it and a zone after it are ignored.
pub(crate) fn parse_time(text: &str) -> Option<i64> {
    let with_date = || Some(parse_timestamp(text).filter(|_| text.contains(':'))?.nanos);
    parse_time_and_zone(text.trim()).map(|(nanos, _)| nanos).or_else(with_date).filter(|nanos| *nanos < NANOS_PER_DAY)
}

/// The index of the name that `word` spells in full or by at least three letters.
fn find_name(names: &[&str], word: &str) -> Option<usize> {
    let is_prefix = |name: &&str| name.get(..word.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(word));
    names.iter().position(is_prefix).filter(|_| word.len() >= 3)
}

/// As in PostgreSQL, a year of two digits is between 1970 and 2069.
pub(crate) fn expand_short_year(year: i64) -> i64 {
    year + if year < 70 { 2000 } else { 1900 }
}

fn parse_date(text: &str) -> Option<CivilTime> {
    let is_field = |word: &&str| !word.is_empty() && find_name(&DAY_NAMES, word).is_none();
    let mut fields = text.split(['-', '/', '.', ',', ' ']).filter(is_field);
    let is_name = |word: &str| word.starts_with(char::is_alphabetic);
    let (year, month, day) = match (fields.next()?, fields.next(), fields.next(), fields.next()) {
        (compact, None, ..) if compact.len() == 8 => (compact.get(..4)?, compact.get(4..6)?, compact.get(6..)?),
        (year, Some(month), Some(day), None) if year.len() > 2 && !is_name(year) => (year, month, day),
        (day, Some(month), Some(year), None) if is_name(month) => (year, month, day),
        (month, Some(day), Some(year), None) => (year, month, day),
        _ => return None,
    };
    let month = parse_digits(month).or_else(|| Some(find_name(&MONTH_NAMES, month)? as i64 + 1))?;
    let year = parse_digits(year).map(|number| if year.len() <= 2 { expand_short_year(number) } else { number })?;
    CivilTime::from_year_month_day(year, month, parse_digits(day)?).filter(|_| !text.starts_with('-'))
}

pub(crate) fn parse_timestamp(text: &str) -> Option<ParsedTimestamp> {
    let text = text.trim();
    let parse_without_time = || {
        if text.eq_ignore_ascii_case("epoch") {
            return Some(ParsedTimestamp { date: CivilTime::new(0, 0), nanos: 0, zone: Some(Zone::UTC) });
        }
        let (date, zone) = parse_date(text).map(|date| (date, None)).or_else(|| {
            let (date, zone) = text.split_at(text.rfind(' ').or_else(|| text.rfind(['+', 'Z']))?);
            Some((parse_date(date)?, Some(parse_zone(zone.trim_start())?)))
        })?;
        Some(ParsedTimestamp { date, nanos: 0, zone })
    };
    let parse_with_time = || {
        let before_hour = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit());
        let date = parse_date(before_hour.strip_suffix(['T', 't', ' '])?)?;
        let (nanos, zone) = parse_time_and_zone(&text[before_hour.len()..])?;
        Some(ParsedTimestamp { date, nanos, zone })
    };
    parse_with_time().or_else(parse_without_time)
}
