//! PostgreSQL's binary form of values.

use std::ops::Range;

use shardmill_schema::ColumnType;

use crate::database::builder::{Batches, ColumnBuilder, Values, widened};
use crate::database::{Problem, Result};

/// From 1970 to 2000, where its times begin.
const EPOCH_DAYS: i64 = 10_957;
const DAY_IN_MICROS: i64 = 86_400_000_000;
/// The years 1 to 9999, in days since 1970.
const DAYS: Range<i64> = -719_162..2_932_897;

/// What a column's type leaves unsaid about how its values arrive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wire {
    Plain,
    Date,
    Timestamp,
    Uuid,
    Json,
    /// A number whose type is still to be found.
    Unmeasured,
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

/// The next value, which may be NULL.
fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(i32::from_be_bytes(take(bytes)?)) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

pub(super) fn push_row(mut row: &[u8], wires: &[Wire], batches: &mut Batches) -> Result<()> {
    let bytes = row.len();
    match take(&mut row).map(i16::from_be_bytes) {
        Some(-1) => return Ok(()),
        Some(count) if count as usize == wires.len() => {}
        _ => return Err(Problem::Damaged),
    }
    for (index, &wire) in wires.iter().enumerate() {
        let column = &mut batches.columns[index];
        let Some(value) = take_value(&mut row) else { return Err(Problem::Damaged) };
        let pushed = match (value, column.column_type) {
            (Some(value), ColumnType::Scalar(_)) => push(&mut column.values, wire, value),
            (Some(value), ColumnType::List(_)) => push_list(column, wire, value),
            (None, _) => {
                column.push_null();
                continue;
            }
        };
        pushed.ok_or_else(|| batches.misfit(index))?;
    }
    if row.is_empty() { batches.end_row(bytes) } else { Err(Problem::Damaged) }
}

/// `None` if it has several dimensions, or an element does not fit.
fn push_list(column: &mut ColumnBuilder, wire: Wire, mut list: &[u8]) -> Option<()> {
    let mut word = || take(&mut list).map(u32::from_be_bytes);
    let length = match [word()?, word()?, word()?] {
        [0, ..] => 0,
        [1, ..] => [word()?, word()?][0] as usize,
        _ => return None,
    };
    for _ in 0..length {
        match take_value(&mut list)? {
            Some(value) => push(&mut column.values, wire, value)?,
            None => column.values.push_null(),
        }
    }
    column.end_list(Some(length));
    Some(())
}

/// `None` if it does not fit.
#[inline]
fn push(values: &mut Values, wire: Wire, value: &[u8]) -> Option<()> {
    match values {
        Values::Booleans(values) => values.append_value(value != [0]),
        Values::Integers(values) => {
            let number = match *value {
                [a, b] => i16::from_be_bytes([a, b]).into(),
                [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
                _ => i64::from_be_bytes(value.try_into().ok()?),
            };
            let since_1970 = |day: i64| {
                number.checked_add(EPOCH_DAYS * day).filter(|time| (DAYS.start * day..DAYS.end * day).contains(time))
            };
            values.append_value(match wire {
                Wire::Date => since_1970(1)?,
                Wire::Timestamp => since_1970(DAY_IN_MICROS)?,
                _ => number,
            });
        }
        Values::Floats(values) => values.append_value(match value.try_into() {
            Ok(single) => widened(f32::from_be_bytes(single)),
            Err(_) => f64::from_be_bytes(value.try_into().ok()?),
        }),
        Values::Decimals { values, precision, scale } => {
            let limit = 10_u128.pow(u32::from(*precision));
            values.append_value(decimal(value, *scale).filter(|number| number.unsigned_abs() < limit)?);
        }
        Values::Bytes(values) => match wire {
            Wire::Uuid => {
                let uuid = uuid::Uuid::from_slice(value).ok()?;
                values.append_value(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
            }
            // In valid JSON a line break is only ever layout.
            Wire::Json if value.contains(&b'\n') => {
                values.append_value(Vec::from_iter(value.iter().map(|&byte| byte.max(b' '))));
            }
            _ => values.append_value(value),
        },
    }
    Some(())
}

/// The number times ten to the `scale`. It comes as digits to the base 10,000.
fn decimal(mut value: &[u8], scale: u8) -> Option<i128> {
    let mut word = || take(&mut value).map(i16::from_be_bytes);
    let [count, weight, sign, _] = [word()?, word()?, word()?, word()?];
    let mut number: i128 = 0;
    for position in 0..i32::from(count) {
        let (digit, power) = (word()?, 4 * (i32::from(weight) - position) + i32::from(scale));
        number = number.checked_add(match u32::try_from(power) {
            Ok(power) => i128::from(digit).checked_mul(10_i128.checked_pow(power)?)?,
            Err(_) => {
                let divisor = 10_i16.checked_pow(power.unsigned_abs()).filter(|divisor| digit % divisor == 0)?;
                (digit / divisor).into()
            }
        })?;
    }
    match sign {
        0 => Some(number),
        0x4000 => Some(-number),
        // Not a number, or infinite.
        _ => None,
    }
}
