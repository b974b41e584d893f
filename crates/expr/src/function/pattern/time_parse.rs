//! `to_date` and `to_timestamp` with a pattern.

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate, Weekday};
use datafusion::common::{exec_datafusion_err, exec_err};

use super::PatternCache;
use super::time_token::{Field, FieldToken, Token, split_pattern};
use crate::kernel::{Arguments, KernelResult, Row};
use crate::temporal::parse::{ParsedTimestamp, expand_short_year};
use crate::temporal::{CivilTime, DAY_NAMES, MONTH_NAMES, NANOS_PER_SECOND, TimeEncoding, Zone, report_out_of_range};

pub(super) fn parse_times(arguments: &Arguments) -> KernelResult {
    let (encoding, mut patterns) =
        (TimeEncoding::new(&arguments.return_type)?, PatternCache::new(arguments, split_input_pattern));
    let mut parse_row = |row: Row| {
        let parsed = Fields::default().parse(row.get_text(0), patterns.read(row)?);
        parsed.ok_or_else(|| {
            exec_datafusion_err!(
                "'{}' is not a valid date or time of the pattern '{}'",
                row.get_text(0),
                row.get_text(1)
            )
        })
    };
    match arguments.return_type {
        DataType::Date32 => arguments.map_rows(|row| Ok(parse_row(row)?.date.days as i32)),
        _ => arguments
            .map_rows(|row| encoding.encode(parse_row(row)?.to_instant(encoding.zone)).ok_or_else(report_out_of_range)),
    }
}

fn split_input_pattern(pattern: &str) -> KernelResult<Vec<Token>> {
    use Field::{Century, Era, IsoDayOfYear, IsoYear, JulianDay, RomanMonth, WeekOfMonth, WeekOfYear, Year};
    let tokens = split_pattern(pattern)?;
    for token in &tokens {
        if let Token::Field(FieldToken { field, keyword, .. }) = token
            && matches!(
                field,
                Year(1 | 3)
                    | IsoYear(..4)
                    | Century
                    | Era
                    | IsoDayOfYear
                    | JulianDay
                    | RomanMonth
                    | WeekOfMonth
                    | WeekOfYear
            )
        {
            return exec_err!("{keyword} in the pattern '{pattern}' is not supported for input");
        }
    }
    Ok(tokens)
}

#[derive(Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    iso_week: Option<i64>,
    iso_day: Option<i64>,
    hour: i64,
    is_twelve_hour_clock: bool,
    is_afternoon: bool,
    /// Since the start of the hour.
    nanos: i64,
    zone: Option<Zone>,
    is_zone_west: bool,
}

/// Consumes one of `names`, or its first three letters if `is_short`, and returns its index.
fn read_name(text: &mut &str, names: &[&str], is_short: bool) -> Option<usize> {
    names.iter().position(|name| {
        let name = if is_short { &name[..3] } else { name };
        text.split_at_checked(name.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(name))
            .map(|(_, rest)| *text = rest)
            .is_some()
    })
}

fn read_while<'a>(text: &mut &'a str, max_length: usize, is_included: impl Fn(u8) -> bool) -> &'a str {
    let (prefix, rest) = text.split_at(text.bytes().take(max_length).take_while(|byte| is_included(*byte)).count());
    *text = rest;
    prefix
}

impl Fields {
    /// As in PostgreSQL, the text may end early, and any separator stands for any other.
    fn parse(mut self, mut text: &str, tokens: &[Token]) -> Option<ParsedTimestamp> {
        for (index, token) in tokens.iter().enumerate() {
            let next_field = if let Some(Token::Field(next)) = tokens.get(index + 1) { Some(next) } else { None };
            let is_sign = text.starts_with(['+', '-'])
                && next_field.is_some_and(|next| matches!(next.field, Field::ZoneHours | Field::ZoneOffset));
            match token {
                _ if text.is_empty() => break,
                Token::Literal(character) if character.is_alphanumeric() => text = &text[text.ceil_char_boundary(1)..],
                Token::Literal(_) if is_sign => {}
                Token::Literal(_) => {
                    _ = read_while(&mut text, 1, |byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
                }
                Token::Field(token) => {
                    text = text.trim_start();
                    self.read_field(&mut text, token, next_field.is_some_and(|next| next.digit_count > 0))?;
                    text = text.trim_start();
                }
            }
        }
        let hour = match self.hour {
            1..=12 if self.is_twelve_hour_clock => self.hour % 12 + if self.is_afternoon { 12 } else { 0 },
            0..24 if !self.is_twelve_hour_clock => self.hour,
            _ => return None,
        };
        Some(ParsedTimestamp {
            date: self.build_date()?,
            nanos: hour * 3600 * NANOS_PER_SECOND + self.nanos,
            zone: self.zone,
        })
    }

    fn build_date(&self) -> Option<CivilTime> {
        let start =
            CivilTime::from_year_month_day(self.year.unwrap_or(1), self.month.unwrap_or(1), self.day.unwrap_or(1))?;
        let date = match (self.iso_week, self.day_of_year) {
            (Some(week), _) => {
                let weekday = Weekday::try_from(u8::try_from(self.iso_day.unwrap_or(1) - 1).ok()?).ok()?;
                NaiveDate::from_isoywd_opt(start.to_date().year(), week.try_into().ok()?, weekday)?
            }
            (None, Some(day)) => start.to_date().with_ordinal(day.try_into().ok()?)?,
            // Without a year PostgreSQL gives 1 BC, which is out of range.
            (None, None) => start.to_date(),
        };
        self.year.map(|_| CivilTime::from_date(date))
    }

    fn read_field(&mut self, text: &mut &str, token: &FieldToken, precedes_number: bool) -> Option<()> {
        match token.field {
            Field::MonthName { is_short } => self.month = Some(read_name(text, &MONTH_NAMES, is_short)? as i64 + 1),
            Field::DayName { is_short } => _ = read_name(text, &DAY_NAMES, is_short)?,
            Field::Meridiem { has_periods } => {
                self.is_afternoon =
                    read_name(text, if has_periods { &["a.m.", "p.m."] } else { &["am", "pm"] }, false)? == 1;
                self.is_twelve_hour_clock = true;
            }
            Field::ZoneName | Field::ZoneOffset => {
                let name = read_while(text, usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"+-:".contains(&byte));
                self.zone = Some(Zone::parse_offset(name).map(Zone::Fixed).or_else(|| Zone::find(name))?);
            }
            field => {
                if field == Field::ZoneHours {
                    self.is_zone_west = read_while(text, 1, |byte| b"+-".contains(&byte)) == "-";
                }
                let max_length = if precedes_number && token.is_padded { token.digit_count } else { 9 };
                self.store_number(field, read_while(text, max_length, |byte| byte.is_ascii_digit()))?;
                read_while(text, token.ordinal_suffix.map_or(0, str::len), |byte| byte.is_ascii_alphabetic());
            }
        }
        Some(())
    }

    fn store_number(&mut self, field: Field, digits: &str) -> Option<()> {
        let number: i64 = digits.parse().ok()?;
        match field {
            Field::Year(2) if digits.len() <= 2 => self.year = Some(expand_short_year(number)),
            Field::Year(_) | Field::IsoYear(_) => self.year = Some(number),
            Field::Month => self.month = Some(number),
            Field::Day => self.day = Some(number),
            Field::DayOfYear => self.day_of_year = Some(number),
            Field::IsoWeek => self.iso_week = Some(number),
            Field::IsoDayOfWeek => self.iso_day = Some(number),
            Field::Hour24 => self.hour = number,
            Field::Hour12 => (self.hour, self.is_twelve_hour_clock) = (number, true),
            Field::Minute if number < 60 => self.nanos += number * 60 * NANOS_PER_SECOND,
            Field::Second if number < 60 => self.nanos += number * NANOS_PER_SECOND,
            Field::SecondOfDay => {
                (self.hour, self.nanos) = (number / 3600, self.nanos + number % 3600 * NANOS_PER_SECOND)
            }
            Field::Fraction(_) => self.nanos += number * 10i64.pow(9 - digits.len() as u32),
            Field::ZoneHours | Field::ZoneMinutes if number < 60 => {
                let seconds =
                    number * if field == Field::ZoneHours { 3600 } else { 60 } * if self.is_zone_west { -1 } else { 1 };
                self.zone =
                    Some(Zone::Fixed(self.zone.map_or(0, |zone| zone.get_offset(CivilTime::new(0, 0))) + seconds));
            }
            Field::Quarter | Field::DayOfWeek => {}
            _ => return None,
        }
        Some(())
    }
}
