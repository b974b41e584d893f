//! Dates and times in the spellings that programs and spreadsheets write.

use chrono::{DateTime, TimeZone};
use chrono_tz::Tz;

use crate::DateOrder;

const SECONDS_PER_DAY: i64 = 86_400;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A parsed date or time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moment {
    /// Since 1970, in UTC.
    seconds: i64,
    nanos: u32,
    /// Days since 1970, if no time of day was written.
    pub date: Option<i32>,
}

impl Moment {
    #[inline]
    pub fn micros(self) -> Option<i64> {
        self.nanos.is_multiple_of(1000).then(|| self.seconds * 1_000_000 + i64::from(self.nanos / 1000))
    }

    #[inline]
    pub fn nanos(self) -> Option<i64> {
        i64::try_from(i128::from(self.seconds) * 1_000_000_000 + i128::from(self.nanos)).ok()
    }
}

/// The spellings that count as a time in one column.
#[derive(Clone, Copy, Default)]
pub(crate) struct Syntax {
    /// Without it, a date such as 03/04/2024 is refused.
    pub order: Option<DateOrder>,
    /// The user gave the order. It then holds for dotted dates too, and years may have two digits.
    pub order_is_given: bool,
    pub zone: Option<Tz>,
    /// Bare numbers count: epoch times, `20240131` and `20240131120000`.
    pub numbers: bool,
}

/// Days from 1970 to a date of the Gregorian calendar, if it exists.
#[inline]
pub(crate) fn days_since_epoch(year: u32, month: u32, day: u32) -> Option<i32> {
    const LENGTHS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let is_leap = || year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let length = *LENGTHS.get(month.wrapping_sub(1) as usize)?;
    if year == 0 || day == 0 || (day > length && !(month == 2 && day == 29 && is_leap())) {
        return None;
    }
    // Years begin in March here, which puts the leap day last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    Some((year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day) as i32 - 719_469)
}

#[inline(always)]
fn pair(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    ((tens < 10) & (ones < 10)).then(|| u32::from(tens) * 10 + u32::from(ones))
}

/// The unread rest of a cell.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    #[inline]
    fn skip(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    #[inline]
    fn skip_word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    /// A number of at most `most` digits, and how many it has.
    #[inline]
    fn number(&mut self, most: usize) -> Option<(u32, usize)> {
        let (mut value, mut count) = (0, 0);
        while count < most && self.0.get(count).is_some_and(u8::is_ascii_digit) {
            value = value * 10 + u32::from(self.0[count] - b'0');
            count += 1;
        }
        self.0 = &self.0[count..];
        (count > 0).then_some((value, count))
    }

    #[inline]
    fn pair(&mut self) -> Option<u32> {
        let (&[tens, ones], rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        pair(tens, ones)
    }

    /// One of `names`, whole or as three letters, counted from 1.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let start = self.0.first_chunk::<3>()?.map(|letter| letter | 0x20);
        let index = names.iter().position(|name| name.as_bytes()[..3] == start)?;
        (self.skip_word(names[index]) || self.skip_word(&names[index][..3])).then_some(index as u32 + 1)
    }

    /// The digits after a decimal mark, in billionths.
    #[inline]
    fn fraction(&mut self) -> Option<u32> {
        let (value, count) = self.number(9)?;
        while self.skip(b"0").is_some() {}
        Some(value * 10u32.pow(9 - count as u32))
    }

    /// Seconds east of UTC.
    #[inline]
    fn offset(&mut self) -> Option<i64> {
        if self.skip(b"Zz").is_some() {
            return Some(0);
        }
        self.skip(b" ");
        let is_named = !matches!(self.0, [b'+' | b'-', ..]);
        if is_named && (self.skip_word("UTC") || self.skip_word("GMT")) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.skip(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.pair()?;
        let minutes = if self.skip(b":").is_some() || !self.0.is_empty() { self.pair()? } else { 0 };
        self.skip_word(" UTC");
        (hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 3600 + minutes * 60))
    }
}

impl Syntax {
    #[inline]
    pub fn parse(&self, cell: &[u8]) -> Option<Moment> {
        if let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = cell {
            let days = days_since_epoch(pair(y1, y2)? * 100 + pair(y3, y4)?, pair(m1, m2)?, pair(d1, d2)?)?;
            return self.time_on(days, Rest(rest));
        }
        // The spelling of access logs, which are as large as anything that is loaded.
        if let &[d1, d2, b'/', m1 @ b'A'..=b'Z', m2, m3, b'/', y1, y2, y3, y4, ref rest @ ..] = cell
            && let Some(month) = MONTHS.iter().position(|name| name.as_bytes()[..3] == [m1 | 0x20, m2, m3])
            && let (Some(century), Some(year)) = (pair(y1, y2), pair(y3, y4))
        {
            return self.time_on(days_since_epoch(century * 100 + year, month as u32 + 1, pair(d1, d2)?)?, Rest(rest));
        }
        self.parse_other(cell)
    }

    fn parse_other(&self, cell: &[u8]) -> Option<Moment> {
        if self.numbers
            && let Some(moment) = self.bare_number(cell)
        {
            return Some(moment);
        }
        let mut rest = Rest(cell);
        let days = self.date(&mut rest)?;
        self.time_on(days, rest)
    }

    fn date(&self, rest: &mut Rest) -> Option<i32> {
        let Some((first, width)) = rest.number(4) else {
            if rest.name(&WEEKDAYS).is_some() {
                rest.skip(b",");
                rest.skip(b" ")?;
            }
            let Some(month) = rest.name(&MONTHS) else {
                return rest.0.first().filter(|first| first.is_ascii_digit()).and_then(|_| self.date(rest));
            };
            rest.skip(b" ")?;
            let (day, _) = rest.number(2)?;
            rest.skip(b",");
            rest.skip(b" ")?;
            return days_since_epoch(self.year(rest)?, month, day);
        };
        let mark = rest.skip(b"/.- ")?;
        if width == 4 {
            // Without its zeros, `2024.1.2` is more likely a version.
            let part = |rest: &mut Rest| if mark == b'/' { Some(rest.number(2)?.0) } else { rest.pair() };
            let month = part(rest)?;
            rest.skip(&[mark]).filter(|&mark| mark != b' ')?;
            return days_since_epoch(first, month, part(rest)?);
        }
        let (second, order) = match rest.number(2) {
            None => (rest.name(&MONTHS)?, DateOrder::DayFirst),
            Some(_) if mark == b' ' => return None,
            // No country that writes dates with dots puts the month first.
            Some((second, _)) if mark == b'.' && !self.order_is_given => (second, DateOrder::DayFirst),
            Some((second, _)) => (second, self.order?),
        };
        rest.skip(&[mark]).filter(|_| width <= 2)?;
        match order {
            DateOrder::DayFirst => days_since_epoch(self.year(rest)?, second, first),
            DateOrder::MonthFirst => days_since_epoch(self.year(rest)?, first, second),
        }
    }

    fn year(&self, rest: &mut Rest) -> Option<u32> {
        match rest.number(4)? {
            (year, 4) => Some(year),
            // The same century rule as POSIX strptime.
            (year, 2) if self.order_is_given => Some(if year < 69 { 2000 + year } else { 1900 + year }),
            _ => None,
        }
    }

    /// Reads what follows the date.
    #[inline]
    fn time_on(&self, days: i32, mut rest: Rest) -> Option<Moment> {
        let midnight = i64::from(days) * SECONDS_PER_DAY;
        let (mut hour, minute, second) = match *rest.0 {
            [] => return Some(Moment { seconds: self.local(midnight, true)?, nanos: 0, date: Some(days) }),
            [b'T' | b' ' | b':', h1, h2, b':', m1, m2, b':', s1, s2, ref after @ ..] => {
                rest.0 = after;
                (pair(h1, h2)?, pair(m1, m2)?, Some(pair(s1, s2)?))
            }
            _ => {
                rest.skip(b",");
                rest.skip(b"Tt ")?;
                let (hour, _) = rest.number(2)?;
                rest.skip(b":")?;
                (hour, rest.pair()?, if rest.skip(b":").is_some() { Some(rest.pair()?) } else { None })
            }
        };
        let nanos = if second.is_some() && rest.skip(b".,").is_some() { rest.fraction()? } else { 0 };
        if let [b' ', half @ (b'A' | b'P' | b'a' | b'p'), b'M' | b'm', ref after @ ..] = *rest.0 {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + if half | 0x20 == b'p' { 12 } else { 0 })?;
            rest.0 = after;
        }
        let second = second.unwrap_or(0);
        if hour > 23 || minute > 59 || second > 59 {
            return None;
        }
        let clock = midnight + i64::from(hour * 3600 + minute * 60 + second);
        let seconds = if rest.0.is_empty() { self.local(clock, false)? } else { clock - rest.offset()? };
        rest.0.is_empty().then_some(Moment { seconds, nanos, date: None })
    }

    /// The instant at which the zone's clocks showed `clock`; the first, if they did so twice.
    #[inline]
    fn local(&self, clock: i64, is_start_of_day: bool) -> Option<i64> {
        let Some(zone) = self.zone else { return Some(clock) };
        let instant = |clock| zone.from_local_datetime(&DateTime::from_timestamp(clock, 0)?.naive_utc()).earliest();
        // Where clocks change at midnight, a day can begin at one o'clock.
        Some(instant(clock).or_else(|| instant(clock + 3600).filter(|_| is_start_of_day))?.timestamp())
    }

    /// A compact date, or an epoch time whose unit follows from its size.
    fn bare_number(&self, cell: &[u8]) -> Option<Moment> {
        let (whole, fraction) = cell.split_at(memchr::memchr(b'.', cell).unwrap_or(cell.len()));
        if matches!(cell, [b'1', b'9', ..] | [b'2', b'0' | b'1', ..])
            && matches!(cell.len(), 8 | 14)
            && let Some(moment) = self.compact(Rest(cell))
        {
            return Some(moment);
        }
        let count: i64 = str::from_utf8(whole).ok()?.parse().ok()?;
        let mut rest = Rest(fraction);
        let billionths = if rest.skip(b".").is_some() { rest.fraction().filter(|_| rest.0.is_empty())? } else { 0 };
        if billionths == 0 {
            return Some(Moment::from_epoch(count));
        }
        let unit = i128::from(nanos_per_epoch_unit(count));
        let extra = i128::from(billionths) * unit / 1_000_000_000;
        let nanos = i128::from(count) * unit + if whole[0] == b'-' { -extra } else { extra };
        let seconds = nanos.div_euclid(1_000_000_000) as i64;
        Some(Moment { seconds, nanos: nanos.rem_euclid(1_000_000_000) as u32, date: None })
    }

    fn compact(&self, mut rest: Rest) -> Option<Moment> {
        let days = days_since_epoch(rest.pair()? * 100 + rest.pair()?, rest.pair()?, rest.pair()?)?;
        match *rest.0 {
            [h1, h2, m1, m2, s1, s2] => self.time_on(days, Rest(&[b'T', h1, h2, b':', m1, m2, b':', s1, s2])),
            _ => self.time_on(days, rest),
        }
    }
}

/// Seconds reach the year 5138 before they could be taken for milliseconds since 1973, and so on.
#[inline]
fn nanos_per_epoch_unit(count: i64) -> i64 {
    match count.unsigned_abs() {
        0..100_000_000_000 => 1_000_000_000,
        100_000_000_000..100_000_000_000_000 => 1_000_000,
        100_000_000_000_000..100_000_000_000_000_000 => 1000,
        _ => 1,
    }
}

impl Moment {
    #[inline]
    pub fn from_epoch(count: i64) -> Self {
        let split = |per_second: i64| Self {
            seconds: count.div_euclid(per_second),
            nanos: (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
            date: None,
        };
        // One arm per unit, so that each divides by a constant.
        match nanos_per_epoch_unit(count) {
            1_000_000_000 => split(1),
            1_000_000 => split(1000),
            1000 => split(1_000_000),
            _ => split(1_000_000_000),
        }
    }
}
