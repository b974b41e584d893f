//! `to_char` for dates, timestamps and intervals.

use std::fmt::Write;

use arrow::datatypes::DataType;
use chrono::Datelike;
use datafusion::common::exec_err;

use super::PatternCache;
use super::time_token::{Field, FieldToken, Token, split_pattern};
use crate::kernel::{Arguments, KernelResult};
use crate::temporal::interval::Interval;
use crate::temporal::{CivilTime, DAY_NAMES, JULIAN_DAY_OF_EPOCH, MONTH_NAMES, NANOS_PER_HOUR, NANOS_PER_MINUTE};
use crate::temporal::{NANOS_PER_SECOND, TimeEncoding, Zone};

const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

/// The fields that timestamps and intervals both have.
struct Parts {
    year: i64,
    month: i64,
    day: i64,
    nanos: i64,
    /// `None` for an interval.
    instant: Option<CivilTime>,
    zone: Zone,
    has_zone: bool,
}

pub(super) fn format_times(arguments: &Arguments) -> KernelResult {
    let data_type = arguments.get_type(0);
    let (encoding, mut patterns) = (TimeEncoding::new(data_type)?, PatternCache::new(arguments, split_pattern));
    let (zone, has_zone) = (encoding.zone, matches!(data_type, DataType::Timestamp(_, Some(_))));
    arguments.write_optional_rows(&mut |row, output| {
        let parts = if let DataType::Interval(_) = data_type {
            let Interval { months, days, nanoseconds: nanos } = row.get(0);
            Parts {
                year: (months / 12).into(),
                month: (months % 12).into(),
                day: days.into(),
                nanos,
                instant: None,
                zone,
                has_zone,
            }
        } else {
            let (local, instant) = (encoding.read_local(row, 0), Some(encoding.read_instant(row, 0)));
            let date = local.to_date();
            Parts {
                year: date.year().into(),
                month: date.month().into(),
                day: date.day().into(),
                nanos: local.nanos,
                instant,
                zone,
                has_zone,
            }
        };
        let tokens = patterns.read(row)?;
        for token in tokens {
            match token {
                Token::Literal(character) => output.push(*character),
                Token::Field(token) => parts.write_field(token, output)?,
            }
        }
        Ok(!tokens.is_empty())
    })
}

impl Parts {
    fn write_field(&self, token: &FieldToken, output: &mut String) -> KernelResult<()> {
        let hours = self.nanos / NANOS_PER_HOUR;
        let number = match token.field {
            Field::Year(digit_count) => shorten_year(self.year, digit_count),
            Field::Month => self.month,
            Field::Day => self.day,
            Field::Hour24 => hours,
            Field::Hour12 if hours % 12 == 0 => 12,
            Field::Hour12 => hours % 12,
            Field::Minute => self.nanos / NANOS_PER_MINUTE % 60,
            Field::Second => self.nanos / NANOS_PER_SECOND % 60,
            Field::SecondOfDay => self.nanos / NANOS_PER_SECOND,
            Field::Fraction(digit_count) => self.nanos % NANOS_PER_SECOND / 10i64.pow(9 - u32::from(digit_count)),
            Field::Meridiem { has_periods } => {
                write_name(
                    [["AM", "PM"], ["A.M.", "P.M."]][usize::from(has_periods)][usize::from(hours % 24 >= 12)],
                    0,
                    token,
                    output,
                );
                return Ok(());
            }
            _ => match self.instant {
                Some(instant) => {
                    self.write_calendar_field(instant, token, output);
                    return Ok(());
                }
                None => return exec_err!("the pattern {} is not supported for an interval or a time", token.keyword),
            },
        };
        write_number(number, token, output);
        Ok(())
    }

    fn write_calendar_field(&self, instant: CivilTime, token: &FieldToken, output: &mut String) {
        let local = self.zone.to_local(instant);
        let date = local.to_date();
        let (iso_week, iso_day) = (i64::from(date.iso_week().week()), i64::from(date.weekday().number_from_monday()));
        let mut write_shortened = |name: &str, is_short| {
            write_name(if is_short { &name[..3] } else { name }, if is_short { 0 } else { 9 }, token, output)
        };
        let number = match token.field {
            Field::MonthName { is_short } => return write_shortened(MONTH_NAMES[date.month0() as usize], is_short),
            Field::DayName { is_short } => return write_shortened(DAY_NAMES[iso_day as usize % 7], is_short),
            Field::RomanMonth => return write_name(ROMAN_MONTHS[date.month0() as usize], 4, token, output),
            Field::Era => return write_name("AD", 0, token, output),
            Field::ZoneName if self.has_zone => {
                return write_name(&self.zone.format_abbreviation(instant), 0, token, output);
            }
            Field::ZoneName => return,
            Field::ZoneOffset => return output.push_str(&self.zone.format_offset(instant, false)),
            Field::ZoneHours => return output.push_str(&self.zone.format_offset(instant, false)[..3]),
            Field::ZoneMinutes => self.zone.get_offset(instant).abs() / 60 % 60,
            Field::IsoYear(digit_count) => shorten_year(date.iso_week().year().into(), digit_count),
            Field::Century => (self.year + 99) / 100,
            Field::Quarter => date.quarter().into(),
            Field::WeekOfYear => i64::from(date.ordinal0()) / 7 + 1,
            Field::IsoWeek => iso_week,
            Field::WeekOfMonth => (self.day - 1) / 7 + 1,
            Field::DayOfYear => date.ordinal().into(),
            Field::IsoDayOfYear => (iso_week - 1) * 7 + iso_day,
            Field::DayOfWeek => iso_day % 7 + 1,
            Field::IsoDayOfWeek => iso_day,
            _ => local.days + JULIAN_DAY_OF_EPOCH,
        };
        write_number(number, token, output);
    }
}

fn shorten_year(year: i64, digit_count: u8) -> i64 {
    if digit_count < 4 { year % 10i64.pow(digit_count.into()) } else { year }
}

fn write_number(number: i64, token: &FieldToken, output: &mut String) {
    let is_padded = token.is_padded || matches!(token.field, Field::Fraction(_));
    let sign_width = usize::from(number < 0 && token.field != Field::Day);
    _ = write!(output, "{number:00$}", if is_padded { token.digit_count + sign_width } else { 0 });
    if let Some(suffix) = token.ordinal_suffix {
        let ending = match (number.abs() % 100 / 10, number.abs() % 10) {
            (1, _) | (_, 0 | 4..) => "th",
            (_, 1) => "st",
            (_, 2) => "nd",
            _ => "rd",
        };
        output.push_str(&if suffix == "TH" { ending.to_uppercase() } else { ending.to_owned() });
    }
}

/// The name takes the letter case of its keyword.
fn write_name(name: &str, width: usize, token: &FieldToken, output: &mut String) {
    let start = output.len();
    _ = write!(output, "{name:0$}", if token.is_padded { width } else { 0 });
    if token.keyword.starts_with(char::is_lowercase) {
        output[start..].make_ascii_lowercase();
    } else if !token.keyword.contains(char::is_lowercase) {
        output[start..].make_ascii_uppercase();
    }
}
