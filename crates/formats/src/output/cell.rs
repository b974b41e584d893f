//! How each value is written as text.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, GenericListArray, OffsetSizeTrait};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Field, FieldRef, Float32Type, Float64Type, Int64Type, TimeUnit, UInt64Type,
};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{Datelike, Days, NaiveDate};

use super::is_json_field;

/// Appends the value of a row to the output.
pub type Cell = Box<dyn Fn(usize, &mut Vec<u8>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Json,
    Delimited {
        separator: u8,
        for_spreadsheet: bool,
    },
    /// Text as it is.
    Plain,
}

impl Style {
    pub fn write_text(self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Json => write_json_string(text, out),
            Self::Delimited { separator, for_spreadsheet } => {
                let formula = for_spreadsheet && text.trim_start().starts_with(['=', '+', '-', '@']);
                write_delimited(
                    if formula { format!("'{text}").into() } else { Cow::from(text) }.as_bytes(),
                    separator,
                    out,
                );
            }
            Self::Plain => out.extend_from_slice(text.as_bytes()),
        }
    }

    fn null(self) -> &'static [u8] {
        match self {
            Self::Json => b"null",
            Self::Delimited { .. } => b"",
            Self::Plain => b"NULL",
        }
    }

    /// For a value that JSON quotes but that never needs escaping, such as a date.
    fn unescaped(self, write: impl Fn(usize, &mut Vec<u8>) + 'static) -> Cell {
        if self != Self::Json {
            return Box::new(write);
        }
        Box::new(move |row, out| {
            out.push(b'"');
            write(row, out);
            out.push(b'"');
        })
    }

    /// For a list or struct, which is JSON in every style.
    fn nested(self, json: Cell) -> Cell {
        if self == Self::Json {
            return json;
        }
        let scratch = RefCell::new(Vec::new());
        Box::new(move |row, out| {
            let mut text = scratch.borrow_mut();
            text.clear();
            json(row, &mut text);
            self.write_text(&String::from_utf8_lossy(&text), out);
        })
    }
}

/// Whether any byte is `special`. It has no early exit, so that it compiles to vector code.
fn has(text: &[u8], special: impl Fn(u8) -> bool) -> bool {
    text.iter().fold(0, |found, &byte| found | u8::from(special(byte))) != 0
}

fn write_json_string(text: &str, out: &mut Vec<u8>) {
    if has(text.as_bytes(), |byte| (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        serde_json::to_writer(out, text).expect("writing to memory cannot fail");
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Quotes whatever would not read back the same: an empty cell is NULL, and spaces around a bare one are layout.
fn write_delimited(text: &[u8], separator: u8, out: &mut Vec<u8>) {
    // A quote inside a tab-separated cell is no syntax, and tools such as `cut` expect it left alone.
    let inner_quote = if separator == b'\t' { separator } else { b'"' };
    let bare = !matches!(text, [] | [b' ' | b'\t' | b'"', ..] | [.., b' ' | b'\t'])
        && !has(text, |byte| (byte == separator) | (byte == inner_quote) | (byte == b'\n') | (byte == b'\r'));
    if bare {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    let mut start = 0;
    for quote in memchr::memchr_iter(b'"', text) {
        // The next piece starts with the same quote, which doubles it.
        out.extend_from_slice(&text[start..=quote]);
        start = quote;
    }
    out.extend_from_slice(&text[start..]);
    out.push(b'"');
}

/// The writer for the cells of one column.
pub fn cells(field: &Field, array: &ArrayRef, style: Style) -> Result<Cell, ArrowError> {
    let value = values(field, array, style)?;
    let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(value) };
    Ok(Box::new(move |row, out| if nulls.is_null(row) { out.extend_from_slice(style.null()) } else { value(row, out) }))
}

fn values(field: &Field, array: &ArrayRef, style: Style) -> Result<Cell, ArrowError> {
    let as_type = |data_type: &DataType| values(field, &cast(array, data_type)?, style);
    Ok(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean().values().clone();
            Box::new(move |row, out| out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }))
        }
        DataType::Int64 => integers::<Int64Type>(array),
        DataType::UInt64 => integers::<UInt64Type>(array),
        narrow if narrow.is_integer() => as_type(&DataType::Int64)?,
        DataType::Float64 => floats::<Float64Type>(array, style),
        DataType::Float32 => floats::<Float32Type>(array, style),
        DataType::Float16 => as_type(&DataType::Float32)?,
        DataType::Utf8View => {
            let texts = array.as_string_view().clone();
            if style == Style::Json && is_json_field(field) {
                // In JSON a line break can only be layout, and here it would end the record.
                let on_one_line = |byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
                Box::new(move |row, out| out.extend(texts.value(row).bytes().map(on_one_line)))
            } else {
                Box::new(move |row, out| style.write_text(texts.value(row), out))
            }
        }
        DataType::Utf8 | DataType::LargeUtf8 => as_type(&DataType::Utf8View)?,
        DataType::BinaryView => {
            let values = array.as_binary_view().clone();
            Box::new(move |row, out| style.write_text(&STANDARD.encode(values.value(row)), out))
        }
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => as_type(&DataType::BinaryView)?,
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().values().clone();
            style.unescaped(move |row, out| write_date(days[row].into(), out))
        }
        DataType::Timestamp(unit, None) => {
            let per_second = ticks_per_second(*unit);
            let ticks = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone();
            let is_local = super::is_local_time(field);
            style.unescaped(move |row, out| {
                write_timestamp(ticks[row], per_second, out);
                out.truncate(out.len() - usize::from(is_local));
            })
        }
        DataType::List(_) => style.nested(lists(array.as_list::<i32>())?),
        DataType::LargeList(_) => style.nested(lists(array.as_list::<i64>())?),
        DataType::FixedSizeList(item, _) | DataType::ListView(item) | DataType::LargeListView(item) => {
            as_type(&DataType::LargeList(item.clone()))?
        }
        DataType::Map(entry, _) => {
            let map = array.as_map();
            let entries =
                GenericListArray::new(entry.clone(), map.offsets().clone(), Arc::new(map.entries().clone()), None);
            style.nested(lists(&entries)?)
        }
        DataType::Struct(fields) => {
            let member =
                |(field, column): (&FieldRef, _)| Ok((field.name().clone(), cells(field, column, Style::Json)?));
            style.nested(objects(
                fields.iter().zip(array.as_struct().columns()).map(member).collect::<Result<_, ArrowError>>()?,
            ))
        }
        DataType::Dictionary(_, values) => as_type(values)?,
        other => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            let texts =
                (0..array.len()).map(|row| formatter.value(row).try_to_string()).collect::<Result<Vec<_>, _>>()?;
            match other.is_numeric() {
                true => Box::new(move |row, out| out.extend_from_slice(texts[row].as_bytes())),
                false => Box::new(move |row, out| style.write_text(&texts[row], out)),
            }
        }
    })
}

fn integers<T: ArrowPrimitiveType<Native: itoa::Integer>>(array: &ArrayRef) -> Cell {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()))
}

fn floats<T: ArrowPrimitiveType<Native: ryu::Float + Into<f64>>>(array: &ArrayRef, style: Style) -> Cell {
    let values = array.as_primitive::<T>().values().clone();
    // JSON has no number for these.
    let quote = if style == Style::Json { "\"" } else { "" };
    Box::new(move |row, out| match values[row].into() {
        value if value.is_finite() => out.extend_from_slice(ryu::Buffer::new().format_finite(values[row]).as_bytes()),
        value => {
            let name = if value.is_nan() {
                "NaN"
            } else if value > 0.0 {
                "Infinity"
            } else {
                "-Infinity"
            };
            out.extend([quote, name, quote].into_iter().flat_map(str::bytes));
        }
    })
}

fn lists<O: OffsetSizeTrait>(array: &GenericListArray<O>) -> Result<Cell, ArrowError> {
    let (item, offsets, values, _) = array.clone().into_parts();
    let element = cells(&item, &values, Style::Json)?;
    Ok(Box::new(move |row, out| {
        let elements = offsets[row].as_usize()..offsets[row + 1].as_usize();
        out.push(b'[');
        for at in elements.clone() {
            if at > elements.start {
                out.push(b',');
            }
            element(at, out);
        }
        out.push(b']');
    }))
}

fn objects(members: Vec<(String, Cell)>) -> Cell {
    let with_key = |(position, (name, value)): (usize, (String, Cell))| {
        let mut key = if position > 0 { vec![b','] } else { Vec::new() };
        write_json_string(&name, &mut key);
        key.push(b':');
        (key, value)
    };
    let members: Vec<_> = members.into_iter().enumerate().map(with_key).collect();
    Box::new(move |row, out| {
        out.push(b'{');
        for (key, value) in &members {
            out.extend_from_slice(key);
            value(row, out);
        }
        out.push(b'}');
    })
}

fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

fn write_digits<const COUNT: usize>(mut number: u32, out: &mut Vec<u8>) {
    let mut digits = [b'0'; COUNT];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&digits);
}

/// Writes the day this long after 1970-01-01. A year outside 0 to 9999 has a sign, as in ISO 8601.
pub fn write_date(days: i64, out: &mut Vec<u8>) {
    const DAYS_IN_400_YEARS: i64 = 146_097;
    // The calendar repeats, so days far beyond chrono's range can be moved into it.
    let date = NaiveDate::default() + Days::new(days.rem_euclid(DAYS_IN_400_YEARS) as u64);
    match i64::from(date.year()) + 400 * days.div_euclid(DAYS_IN_400_YEARS) {
        year @ 0..=9999 => write_digits::<4>(year as u32, out),
        year => out.extend_from_slice(format!("{year:+05}").as_bytes()),
    }
    for part in [date.month(), date.day()] {
        out.push(b'-');
        write_digits::<2>(part, out);
    }
}

/// RFC 3339, with as many groups of three fractional digits as the value needs.
fn write_timestamp(ticks: i64, per_second: i64, out: &mut Vec<u8>) {
    let (seconds, nanos) = (ticks.div_euclid(per_second), ticks.rem_euclid(per_second) * (1_000_000_000 / per_second));
    write_date(seconds.div_euclid(86_400), out);
    let of_day = seconds.rem_euclid(86_400) as u32;
    for (before, part) in [(b'T', of_day / 3_600), (b':', of_day / 60 % 60), (b':', of_day % 60)] {
        out.push(before);
        write_digits::<2>(part, out);
    }
    if nanos != 0 {
        out.push(b'.');
        write_digits::<9>(nanos as u32, out);
        while out.ends_with(b"000") {
            out.truncate(out.len() - 3);
        }
    }
    out.push(b'Z');
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, SecondsFormat};

    use super::*;

    #[test]
    fn timestamps_are_written_as_chrono_writes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let rounding = 10_i64.pow(random.u32(0..8));
            let micros = random.i64(-400_000_000_000_000_000..400_000_000_000_000_000) / rounding * rounding;
            let mut written = Vec::new();
            write_timestamp(micros, 1_000_000, &mut written);
            let expected =
                DateTime::from_timestamp_micros(micros).unwrap().to_rfc3339_opts(SecondsFormat::AutoSi, true);
            assert_eq!(String::from_utf8(written).unwrap(), expected);
        }
    }
}
