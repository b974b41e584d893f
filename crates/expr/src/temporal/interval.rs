//! Intervals: months, days and nanoseconds, each with its own sign. A `None` result means overflow or bad syntax.

use std::fmt::Write;

pub(crate) use arrow::datatypes::IntervalMonthDayNano as Interval;

use super::parse::parse_clock;
use super::{ClockText, NANOS_PER_DAY, Unit};
use crate::decimal::{Decimal, Rounding};

const DAY: i128 = NANOS_PER_DAY as i128;
const MONTH: i128 = 30 * DAY;

pub(crate) fn build(months: i128, days: i128, nanos: i128) -> Option<Interval> {
    Some(Interval::new(months.try_into().ok()?, days.try_into().ok()?, nanos.try_into().ok()?))
}

/// In nanoseconds, where a month has 30 days.
pub(crate) fn measure(interval: Interval) -> i128 {
    i128::from(interval.months) * MONTH + i128::from(interval.days) * DAY + i128::from(interval.nanoseconds)
}

/// Whole days and the rest.
pub(crate) fn from_nanos(nanos: i128) -> Option<Interval> {
    build(0, nanos / DAY, nanos % DAY)
}

/// Whole months of 30 days, whole days and the rest.
pub(crate) fn justify(interval: Interval) -> Option<Interval> {
    let nanos = measure(interval);
    build(nanos / MONTH, nanos % MONTH / DAY, nanos % DAY)
}

/// All parts of a key have one sign, so Arrow's part-by-part order is the order by length.
pub(crate) fn compute_key(interval: Interval) -> Interval {
    from_nanos(measure(interval)).or_else(|| justify(interval)).unwrap_or(interval)
}

/// Multiplies each part by `factor`, which `scale` applies. A fraction of a month or a day goes to the next part.
pub(crate) fn scale_parts(interval: Interval, scale: impl Fn(f64) -> f64) -> Option<Interval> {
    let round_to_millionths = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let (months, days) = (scale(interval.months.into()), scale(interval.days.into()));
    let days_of_months = round_to_millionths(months.fract() * 30.0);
    let seconds_of_days = round_to_millionths((days.fract() + days_of_months.fract()) * 86_400.0);
    let whole_days = days.trunc() + days_of_months.trunc() + (seconds_of_days / 86_400.0).trunc();
    let tick = if interval.nanoseconds % 1000 == 0 { 1000 } else { 1 };
    let ticks = scale((interval.nanoseconds / tick) as f64) + seconds_of_days % 86_400.0 * (1e9 / tick as f64);
    let nanos = (ticks.round_ties_even() as i128).checked_mul(tick.into())?;
    build(months as i128, whole_days as i128, nanos).filter(|_| ticks.is_finite())
}

/// `count` units. Fractional years are rounded to months; other fractions go to the smaller parts.
pub(crate) fn from_quantity(count: Decimal, unit: Unit) -> Option<Interval> {
    let count = Decimal { digits: count.rescale(15, Rounding::HalfAwayFromZero)?, scale: 15 }.trim_trailing_zeros();
    let multiply = |factor: i128, scale: i32| {
        let product = Decimal { digits: count.digits.checked_mul(factor)?, ..count };
        product.rescale(scale, Rounding::HalfAwayFromZero)
    };
    if unit > Unit::Month {
        return build(multiply(unit.get_months()?.into(), 0)?, 0, 0);
    }
    // Only a count of seconds or less may have digits below a microsecond.
    let nanos = match unit <= Unit::Second {
        true => multiply(unit.get_nanos(), 0)?,
        false => multiply(unit.get_nanos(), -3)?.checked_mul(1000)?,
    };
    match unit {
        Unit::Month => build(nanos / MONTH, nanos % MONTH / DAY, nanos % DAY),
        Unit::Day | Unit::Week => from_nanos(nanos),
        _ => build(0, 0, nanos),
    }
}

/// PostgreSQL's forms, such as `1 day 02:30:00`, `1.5 hours ago`, `1-2` and `P1DT2H`. A last number that has no unit
/// counts `default_unit`.
pub(crate) fn parse(text: &str, default_unit: Unit) -> Option<Interval> {
    let text = text.trim().to_ascii_lowercase();
    if let Some(parts) = text.strip_prefix('p') {
        return parse_iso_8601(parts);
    }
    let (text, is_negated) = text.strip_suffix("ago").map_or((&text[..], false), |rest| (rest, true));
    let mut rest = text.trim_start_matches('@').trim_start();
    let mut total = (!rest.is_empty()).then_some(Interval::ZERO)?;
    while !rest.is_empty() {
        let sign = if rest.starts_with('-') { "-" } else { "" };
        let unsigned = rest.strip_prefix(['-', '+']).unwrap_or(rest).trim_start();
        let (number, after_number) = split_prefix(unsigned, |c| c.is_ascii_digit() || ".:-".contains(c));
        let (unit, after_unit) = split_prefix(after_number.trim_start(), |c| c.is_ascii_alphabetic());
        rest = after_unit.trim_start_matches([' ', ',', '\t', '\n']);
        let part = if number.contains(':') && unit.is_empty() {
            build(0, 0, parse_clock(number)?.into())?
        } else if let (Some((years, months)), "") = (number.split_once('-'), unit) {
            let months = months.parse::<u8>().ok().filter(|months| *months < 12)?;
            build(i128::from(years.parse::<u32>().ok()?) * 12 + i128::from(months), 0, 0)?
        } else {
            let unit = match unit {
                "" if rest.is_empty() => default_unit,
                "" => rest.contains(':').then_some(Unit::Day)?,
                name => Unit::parse(name)?,
            };
            from_quantity(Decimal::parse(number)?.0, unit)?
        };
        total = if sign.is_empty() { total.checked_add(part)? } else { total.checked_sub(part)? };
    }
    if is_negated { total.checked_neg() } else { Some(total) }
}

fn split_prefix(text: &str, is_in_prefix: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !is_in_prefix(c)).unwrap_or(text.len()))
}

fn parse_iso_8601(text: &str) -> Option<Interval> {
    let (date, time) = text.split_once('t').unwrap_or((text, ""));
    let mut total = (!text.is_empty()).then_some(Interval::ZERO)?;
    for (parts, unit_of_m) in [(date, Unit::Month), (time, Unit::Minute)] {
        for part in parts.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
            let (number, letter) = part.split_at_checked(part.len() - 1)?;
            let unit = if letter == "m" { unit_of_m } else { Unit::parse(letter)? };
            total = total.checked_add(from_quantity(Decimal::parse(number)?.0, unit)?)?;
        }
    }
    Some(total)
}

/// Drops the parts that are smaller than `unit`.
pub(crate) fn truncate(interval: Interval, unit: Unit) -> Interval {
    let Interval { months, days, nanoseconds } = interval;
    match unit.get_months() {
        Some(unit_months) => Interval::new(months - months % unit_months as i32, 0, 0),
        None if unit >= Unit::Day => Interval::new(months, days, 0),
        None => Interval::new(months, days, nanoseconds - nanoseconds % unit.get_nanos() as i64),
    }
}

/// As in `1 year 2 mons -3 days +04:05:06`.
pub(crate) fn format(interval: Interval) -> String {
    let (mut text, mut follows_negative) = (String::new(), false);
    for (count, unit) in [(interval.months / 12, "year"), (interval.months % 12, "mon"), (interval.days, "day")] {
        if count != 0 {
            let sign = if follows_negative && count > 0 { "+" } else { "" };
            _ = write!(text, "{sign}{count} {unit}{} ", if count == 1 { "" } else { "s" });
            follows_negative = count < 0;
        }
    }
    if interval.nanoseconds == 0 && text.pop().is_some() {
        return text;
    }
    let sign = match interval.nanoseconds {
        ..0 => "-",
        _ if follows_negative => "+",
        _ => "",
    };
    format!("{text}{sign}{}", ClockText(interval.nanoseconds.unsigned_abs()))
}
