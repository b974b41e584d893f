//! Gives stored values another type, where that loses nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StringViewArray, UInt32Array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, nullif, take};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use shardmill_schema::ColumnType::{self, List, Scalar};
use shardmill_schema::ScalarType::{self, Binary, Boolean, Date, Decimal, Float, Integer, Json, Text, Timestamp};

use super::convert::{self, Converter};
use super::reading::Reading;
use super::{Constraint, Rule};
use crate::ReadOptions;
use crate::block::{PADDING, Span};
use crate::columnar::render;

type Result<T> = std::result::Result<T, ArrowError>;

/// The values as type `to`, with NULL for each that it cannot hold exactly. Text is read as a load reads it.
pub fn retype(values: &ArrayRef, from: ColumnType, to: ColumnType) -> Result<ArrayRef> {
    match (from, to) {
        _ if from == to => Ok(values.clone()),
        (Scalar(from), Scalar(to)) => scalars(values, from, to),
        (List(from), List(to)) => {
            let list = values.as_list::<i32>();
            let (old, new) = (list.values(), retype(list.values(), from.into(), to.into())?);
            let is_lost = |element: i32| old.is_valid(element as usize) && new.is_null(element as usize);
            let lost: BooleanArray =
                list.offsets().windows(2).map(|ends| Some((ends[0]..ends[1]).any(is_lost))).collect();
            let field = Arc::new(Field::new_list_field(to.arrow(), true));
            nullif(&ListArray::try_new(field, list.offsets().clone(), new, list.nulls().cloned())?, &lost)
        }
        (Scalar(from), List(to)) if from != Json => {
            let elements = retype(values, from.into(), to.into())?;
            let (field, nulls) = (Arc::new(Field::new_list_field(to.arrow(), true)), elements.nulls().cloned());
            let offsets = OffsetBuffer::from_lengths(
                elements
                    .logical_nulls()
                    .map_or_else(|| vec![1; elements.len()], |nulls| nulls.iter().map(usize::from).collect()),
            );
            let present = arrow::compute::filter(&elements, &arrow::compute::is_not_null(&elements)?)?;
            Ok(Arc::new(ListArray::try_new(field, offsets, present, nulls)?))
        }
        (List(_), Scalar(Text | Json)) => Ok(Arc::new(StringViewArray::from_iter(json_values(values)?))),
        _ => Ok(new_null_array(&to.arrow(), values.len())),
    }
}

fn scalars(values: &ArrayRef, from: ScalarType, to: ScalarType) -> Result<ArrayRef> {
    match (from, to) {
        (Json, Text) => Ok(values.clone()),
        (Text, Json) => {
            // An object or array is taken for what it spells. Anything else becomes a string.
            let is_nested =
                |text: &str| text.starts_with(['{', '[']) && serde_json::from_str::<serde_json::Value>(text).is_ok();
            let json =
                |text: &str| if is_nested(text) { text.into() } else { serde_json::Value::from(text).to_string() };
            Ok(Arc::new(values.as_string_view().iter().map(|text| text.map(json)).collect::<StringViewArray>()))
        }
        (_, Json) => Ok(Arc::new(StringViewArray::from_iter(json_values(values)?))),
        (Integer | Float | Decimal { .. }, Integer | Float | Decimal { .. })
        | (Boolean, Integer | Float)
        | (Integer | Float, Boolean)
        | (Date | Timestamp(_), Date | Timestamp(_)) => {
            let new = cast(values, &to.arrow())?;
            nullif(&new, &distinct(values, &cast(&new, &from.arrow())?)?)
        }
        (Text, Binary) => cast(values, &to.arrow()),
        (Binary, Text) => {
            let texts = values.as_binary_view().iter().map(|bytes| str::from_utf8(bytes?).ok());
            Ok(Arc::new(texts.collect::<StringViewArray>()))
        }
        (_, Binary) | (Binary, _) => Ok(new_null_array(&to.arrow(), values.len())),
        (Text, _) => parse(values.as_string_view(), to, Constraint::Stored(to.into())),
        // Declared, so that a number may count from the epoch.
        (Integer, Date | Timestamp(_)) => parse(&spell(values, from)?, to, Constraint::Declared(to.into())),
        (_, Text) => Ok(Arc::new(spell(values, from)?)),
        _ => parse(&spell(values, from)?, to, Constraint::Stored(to.into())),
    }
}

/// Times name their zone, as they do in a query's result.
fn json_values(values: &ArrayRef) -> Result<Vec<Option<String>>> {
    fn zoned(plain: &DataType) -> DataType {
        match plain {
            DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, Some("+00:00".into())),
            DataType::List(element) => DataType::new_list(zoned(element.data_type()), true),
            other => other.clone(),
        }
    }
    render::json_values(&cast(values, &zoned(values.data_type()))?)
}

/// As in JSON, but without quotes.
fn spell(values: &ArrayRef, from: ScalarType) -> Result<StringViewArray> {
    let written = match from {
        Json => values.as_string_view().iter().map(|json| json.map(str::to_owned)).collect(),
        _ => json_values(values)?,
    };
    Ok(written.into_iter().map(|json| json.map(|json| serde_json::from_str(&json).unwrap_or(json))).collect())
}

fn parse(texts: &StringViewArray, to: ScalarType, constraint: Constraint) -> Result<ArrayRef> {
    let (mut bytes, mut rows, mut spans) = (Vec::new(), Vec::new(), Vec::new());
    // Nothing so long is a number or a time, and leaving it out keeps the offsets small.
    let is_short = |text: &&str| (1..=1_000).contains(&text.len());
    for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text.filter(is_short)?))) {
        rows.push(row);
        spans.push(Span { start: bytes.len() as u32, len: text.len() as u32 });
        bytes.extend_from_slice(text.as_bytes());
    }
    bytes.extend([0; PADDING]);
    // SAFETY: each span covers one whole string.
    let text = unsafe { convert::Text::new(bytes) };
    let (options, reading) = (ReadOptions::default(), Reading::of(to));
    let converter =
        Converter { text: &text, options: &options, rule: Rule { constraint, is_time: false }, are_numbers: false };

    let mut failures = converter.failures(reading, &spans).peekable();
    let (mut fitting, mut places) = (Vec::new(), vec![None; texts.len()]);
    for cell in (0..spans.len()).filter(|cell| failures.next_if_eq(cell).is_none()) {
        places[rows[cell]] = Some(fitting.len() as u32);
        fitting.push(spans[cell]);
    }
    match converter.convert(reading, &fitting) {
        Ok(values) if !values.is_empty() => take(&values, &UInt32Array::from(places), None),
        _ => Ok(new_null_array(&to.arrow(), texts.len())),
    }
}
