//! A cell of the time column as seconds.

use chrono::DateTime;

use super::{Fault, integers, shown};
use crate::TimeRange;

const NANOSECONDS: i128 = 1_000_000_000;

/// The time must lie in the range, or at its very end.
#[inline(always)]
pub fn seconds(cell: &[u8], range: TimeRange) -> Result<i64, Fault> {
    match integers::parse(cell) {
        Some(seconds) if (range.start..=range.end).contains(&seconds) => Ok(seconds),
        _ => in_another_form(cell, range),
    }
}

/// The units are a thousandfold apart, so the range tells which is meant.
fn in_another_form(cell: &[u8], range: TimeRange) -> Result<i64, Fault> {
    let text = str::from_utf8(cell).unwrap_or_default().trim();
    let within = |nanoseconds: i128| {
        let allowed = i128::from(range.start) * NANOSECONDS..=i128::from(range.end) * NANOSECONDS;
        allowed.contains(&nanoseconds).then(|| nanoseconds.div_euclid(NANOSECONDS) as i64)
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let seconds = match whole.parse::<i64>() {
        _ if text.is_empty() => return Err(Fault::NoTime),
        Ok(number) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            [NANOSECONDS, 1_000_000, 1_000, 1].into_iter().find_map(|unit| within(i128::from(number) * unit))
        }
        _ => {
            let time = DateTime::parse_from_rfc3339(text).map_err(|_| Fault::NotATime(shown(cell)))?;
            within(i128::from(time.timestamp()) * NANOSECONDS + i128::from(time.timestamp_subsec_nanos()))
        }
    };
    seconds.ok_or_else(|| Fault::OutOfRange { value: shown(cell), range })
}
