//! The text forms of values, as PostgreSQL prints and reads them.

use std::fmt::{LowerExp, Write};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type};
use arrow::datatypes::{IntervalMonthDayNanoType, IntervalUnit, Time64NanosecondType, TimeUnit};
use arrow::datatypes::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow::util::display::array_value_to_string;
use chrono::Datelike;

use crate::TypeClass;
use crate::decimal::Decimal;
use crate::kernel::{KernelResult, append_text};
use crate::temporal::{CivilTime, ClockText, TimeEncoding, interval};

/// Appends the value at `index`, which is not NULL. A boolean is `t` or `f`.
pub fn write_value(output: &mut String, array: &dyn Array, index: usize, class: TypeClass) -> KernelResult<()> {
    match array.data_type() {
        DataType::Utf8View => return append_text(output, array.as_string_view().value(index)),
        DataType::Boolean => output.push(if array.as_boolean().value(index) { 't' } else { 'f' }),
        DataType::Int64 => _ = write!(output, "{}", array.as_primitive::<Int64Type>().value(index)),
        DataType::Float32 => write_float(output, array.as_primitive::<Float32Type>().value(index), 6),
        DataType::Float64 => {
            let max_exponent = if class == TypeClass::RoundedNumeric { i32::MAX } else { 15 };
            write_float(output, array.as_primitive::<Float64Type>().value(index), max_exponent);
        }
        DataType::Decimal128(_, scale) => {
            let number =
                Decimal { digits: array.as_primitive::<Decimal128Type>().value(index), scale: (*scale).into() };
            // The scale of a rounded decimal is not one that the user chose.
            _ = write!(
                output,
                "{}",
                if class == TypeClass::RoundedNumeric { number.trim_trailing_zeros() } else { number }
            );
        }
        DataType::Date32 => {
            write_date(output, CivilTime::new(array.as_primitive::<Date32Type>().value(index).into(), 0))
        }
        DataType::Time64(TimeUnit::Nanosecond) => {
            _ = write!(output, "{}", ClockText(array.as_primitive::<Time64NanosecondType>().value(index) as u64));
        }
        DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => {
            write_timestamp(output, array, index, false)?
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            output.push_str(&interval::format(array.as_primitive::<IntervalMonthDayNanoType>().value(index)));
        }
        DataType::BinaryView => {
            output.push_str("\\x");
            array.as_binary_view().value(index).iter().for_each(|byte| _ = write!(output, "{byte:02x}"));
        }
        DataType::List(_) => write_list(output, &array.as_list::<i32>().value(index), class)?,
        DataType::Struct(_) => write_struct(output, array.as_struct().columns(), index)?,
        _ => return append_text(output, &array_value_to_string(array, index)?),
    }
    Ok(())
}

/// The shortest digits that identify `value`, with an exponent if that is below -4 or at least `max_exponent`.
fn write_float<T: LowerExp + Into<f64> + std::fmt::Display + Copy>(output: &mut String, value: T, max_exponent: i32) {
    let scientific = format!("{value:e}");
    _ = match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..max_exponent).contains(&exponent) && max_exponent != i32::MAX => {
            write!(output, "{digits}e{exponent:+03}")
        }
        Some(_) => write!(output, "{value}"),
        None => write!(output, "{}", scientific.replace("inf", "Infinity")),
    };
}

fn write_date(output: &mut String, time: CivilTime) {
    let date = time.to_date();
    _ = write!(output, "{:04}-{:02}-{:02}", date.year(), date.month(), date.day());
}

pub(crate) fn write_timestamp(
    output: &mut String,
    array: &dyn Array,
    index: usize,
    is_iso_8601: bool,
) -> KernelResult<()> {
    let encoding = TimeEncoding::new(array.data_type())?;
    let instant = encoding.decode(match array.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(microseconds) => microseconds.value(index),
        None => array.as_primitive::<TimestampNanosecondType>().value(index),
    });
    let local = encoding.zone.to_local(instant);
    write_date(output, local);
    _ = write!(output, "{}{}", if is_iso_8601 { 'T' } else { ' ' }, ClockText(local.nanos as u64));
    if matches!(array.data_type(), DataType::Timestamp(_, Some(_))) {
        output.push_str(&encoding.zone.format_offset(instant, is_iso_8601));
    }
    Ok(())
}

fn format_value(array: &dyn Array, index: usize, class: TypeClass) -> KernelResult<String> {
    let mut text = String::new();
    write_value(&mut text, array, index, class).map(|()| text)
}

fn needs_quotes(text: &str, brackets: &str) -> bool {
    text.is_empty() || text.contains(|c: char| c.is_ascii_whitespace() || "\",\\".contains(c) || brackets.contains(c))
}

fn write_list(output: &mut String, elements: &ArrayRef, class: TypeClass) -> KernelResult<()> {
    output.push('{');
    for index in 0..elements.len() {
        output.push_str(if index > 0 { "," } else { "" });
        if elements.is_null(index) {
            output.push_str("NULL");
            continue;
        }
        let mut text = format_value(elements, index, class)?;
        let is_list = matches!(elements.data_type(), DataType::List(_));
        if !is_list && (needs_quotes(&text, "{}") || text.eq_ignore_ascii_case("null")) {
            text = format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        }
        append_text(output, &text)?;
    }
    append_text(output, "}")
}

fn write_struct(output: &mut String, fields: &[ArrayRef], index: usize) -> KernelResult<()> {
    output.push('(');
    for (position, field) in fields.iter().enumerate() {
        output.push_str(if position > 0 { "," } else { "" });
        if field.logical_nulls().is_none_or(|nulls| nulls.is_valid(index)) {
            let mut text = format_value(field, index, TypeClass::Plain)?;
            if needs_quotes(&text, "()") {
                text = format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""));
            }
            append_text(output, &text)?;
        }
    }
    append_text(output, ")")
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    let text = text.trim().to_ascii_lowercase();
    let spellings = [
        ("true", true),
        ("yes", true),
        ("on", true),
        ("1", true),
        ("false", false),
        ("no", false),
        ("off", false),
        ("0", false),
    ];
    let mut candidates = spellings.into_iter().filter(|(spelling, _)| spelling.starts_with(&text));
    let (_, value) = candidates.next()?;
    candidates.next().is_none().then_some(value)
}

/// The hexadecimal form `\x01ff`, or text in which `\\` and `\377` are escapes.
pub(super) fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    let parse_byte = |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    if let Some(hex) = text.strip_prefix("\\x") {
        let digits: Vec<_> = hex.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        return digits.chunks(2).map(|pair| parse_byte(pair.get(..2)?, 16)).collect();
    }
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, length) = match rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', escape @ ..] => (parse_byte(escape.get(..3)?, 8)?, 4),
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// The elements of `{a,"b c",NULL}`. An inner list is returned as its text.
pub(super) fn parse_list(text: &str) -> Option<Vec<Option<String>>> {
    let content = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let (mut elements, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0, false);
    let mut characters = content.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => _ = characters.next()?,
            '"' => is_quoted ^= true,
            '{' if !is_quoted => depth += 1,
            '}' if !is_quoted => depth -= 1,
            ',' if !is_quoted && depth == 0 => {
                elements.push(parse_element(&content[start..index])?);
                start = index + 1;
            }
            _ => {}
        }
    }
    if !content.is_empty() {
        elements.push(parse_element(&content[start..])?);
    }
    (depth == 0 && !is_quoted).then_some(elements)
}

fn parse_element(text: &str) -> Option<Option<String>> {
    match text.trim() {
        "" => None,
        text if text.eq_ignore_ascii_case("null") => Some(None),
        text if text.starts_with('{') => Some(Some(text.to_owned())),
        text => {
            let mut characters = text.chars();
            let unescaped = std::iter::from_fn(|| match characters.find(|character| *character != '"')? {
                '\\' => characters.next(),
                character => Some(character),
            });
            Some(Some(unescaped.collect()))
        }
    }
}
