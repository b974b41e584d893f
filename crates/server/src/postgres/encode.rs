//! Results, in the protocol's text and binary formats.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType, Schema, Time64NanosecondType, TimeUnit, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use bytes::{BufMut, BytesMut};
use datafusion_postgres::pgwire::api::Type;
use datafusion_postgres::pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use shardmill_expr::{TypeClass, write_value};
use shardmill_formats::output::is_json_field;

use super::types::{EPOCH_DAYS, EPOCH_MICROS, NUMERIC_GROUP_DIGITS, NUMERIC_NEGATIVE, WireType, get_element_type};
use super::wire::Failure;
use crate::Result;

/// Whether the value at `index` is binary. A client gives no code, one for all values, or one for each.
pub fn is_binary(format_codes: &[i16], index: usize) -> bool {
    format_codes.get(index).or(format_codes.first()).is_some_and(|&code| code != 0)
}

struct Column {
    name: String,
    wire_type: WireType,
    is_binary: bool,
}

/// The columns of a result as they are sent.
pub struct Columns(Vec<Column>);

impl Columns {
    pub fn new(schema: &Schema, format_codes: &[i16]) -> Result<Self, Failure> {
        if format_codes.len() > 1 && format_codes.len() != schema.fields().len() {
            return Err(Failure::protocol("there must be one result format, or one for each column"));
        }
        if schema.fields().len() > i16::MAX as usize {
            return Err(Failure::Statement("54011", format!("a result can have at most {} columns", i16::MAX)));
        }
        let columns = schema.fields().iter().enumerate().map(|(index, field)| Column {
            name: field.name().replace('\0', " "),
            wire_type: WireType::new(field.data_type(), is_json_field(field)),
            is_binary: is_binary(format_codes, index),
        });
        Ok(Self(columns.collect()))
    }

    pub fn list_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|column| column.name.as_str())
    }

    pub fn list_type_oids(&self) -> Vec<u32> {
        self.0.iter().map(|column| column.wire_type.postgres.oid()).collect()
    }

    pub fn describe(&self) -> RowDescription {
        let describe_column = |Column { name, wire_type, is_binary }: &Column| {
            let oid = wire_type.postgres.oid();
            FieldDescription::new(name.clone(), 0, 0, oid, -1, wire_type.modifier, (*is_binary).into())
        };
        RowDescription::new(self.0.iter().map(describe_column).collect())
    }

    /// The arrays for [`Self::encode_row`] and [`format_value`].
    pub fn cast_batch(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let options = CastOptions { safe: false, ..Default::default() };
        let cast_array = |(array, column): (&ArrayRef, &Column)| match &column.wire_type.arrow {
            target if target == array.data_type() => Ok(array.clone()),
            target => Ok(cast_with_options(array, target, &options)?),
        };
        batch.columns().iter().zip(&self.0).map(cast_array).collect()
    }

    /// `buffer` is scratch space.
    pub fn encode_row(&self, arrays: &[ArrayRef], row: usize, buffer: &mut String) -> Result<DataRow> {
        let mut output = BytesMut::with_capacity(16 * arrays.len());
        for (array, column) in arrays.iter().zip(&self.0) {
            let binary_type = column.is_binary.then_some(&column.wire_type.postgres);
            write_field(&mut output, array, row, binary_type, buffer)?;
        }
        Ok(DataRow::new(output, arrays.len() as i16))
    }
}

/// The text form, or `None` for NULL.
pub fn format_value<'a>(array: &'a dyn Array, row: usize, buffer: &'a mut String) -> Result<Option<&'a str>> {
    buffer.clear();
    match array.data_type() {
        _ if array.is_null(row) => return Ok(None),
        DataType::Utf8View => return Ok(Some(array.as_string_view().value(row))),
        DataType::Int32 => _ = write!(buffer, "{}", array.as_primitive::<Int32Type>().value(row)),
        _ => write_value(buffer, array, row, TypeClass::Plain)?,
    }
    Ok(Some(buffer))
}

/// A value after its length. Without a `binary_type` it is text.
fn write_field(
    output: &mut BytesMut,
    array: &dyn Array,
    row: usize,
    binary_type: Option<&Type>,
    buffer: &mut String,
) -> Result<()> {
    output.put_i32(-1);
    if array.is_null(row) {
        return Ok(());
    }
    let start = output.len();
    match binary_type {
        None | Some(&Type::TEXT | &Type::JSON) => {
            output.put_slice(format_value(array, row, buffer)?.unwrap_or_default().as_bytes());
        }
        Some(binary_type) => write_binary(output, array, row, binary_type, buffer)?,
    }
    let length = (output.len() - start) as i32;
    output[start - size_of::<i32>()..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn write_binary(
    output: &mut BytesMut,
    array: &dyn Array,
    row: usize,
    wire_type: &Type,
    buffer: &mut String,
) -> Result<()> {
    match array.data_type() {
        DataType::Boolean => output.put_u8(array.as_boolean().value(row).into()),
        DataType::Int16 => output.put_i16(array.as_primitive::<Int16Type>().value(row)),
        DataType::Int32 => output.put_i32(array.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => output.put_i64(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => output.put_f32(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => output.put_f64(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(_, scale) => {
            write_numeric(output, array.as_primitive::<Decimal128Type>().value(row), *scale as usize);
        }
        DataType::Date32 => output.put_i32(array.as_primitive::<Date32Type>().value(row).saturating_sub(EPOCH_DAYS)),
        DataType::Time64(_) => output.put_i64(array.as_primitive::<Time64NanosecondType>().value(row) / 1000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            output.put_i64(array.as_primitive::<TimestampNanosecondType>().value(row).div_euclid(1000) - EPOCH_MICROS);
        }
        DataType::Timestamp(..) => {
            output.put_i64(array.as_primitive::<TimestampMicrosecondType>().value(row).saturating_sub(EPOCH_MICROS));
        }
        DataType::Interval(_) => {
            let interval = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
            output.put_i64(interval.nanoseconds / 1000);
            output.put_i32(interval.days);
            output.put_i32(interval.months);
        }
        DataType::List(_) => {
            let (elements, element_type) = (array.as_list::<i32>().value(row), get_element_type(wire_type));
            output.put_i32((!elements.is_empty()).into());
            output.put_i32((elements.null_count() > 0).into());
            output.put_u32(element_type.as_ref().map_or(0, Type::oid));
            if !elements.is_empty() {
                // The length and the lower bound of its one dimension.
                output.put_i32(elements.len() as i32);
                output.put_i32(1);
            }
            for index in 0..elements.len() {
                write_field(output, &elements, index, element_type.as_ref(), buffer)?;
            }
        }
        _ => output.put_slice(array.as_binary_view().value(row)),
    }
    Ok(())
}

/// Groups of four decimal digits, aligned at the point, without zero groups at either end.
fn write_numeric(output: &mut BytesMut, unscaled: i128, scale: usize) {
    let fraction_group_count = scale.div_ceil(NUMERIC_GROUP_DIGITS);
    let digits =
        format!("{}{}", unscaled.unsigned_abs(), "0".repeat(fraction_group_count * NUMERIC_GROUP_DIGITS - scale));
    let parse_group = |group: &[u8]| group.iter().fold(0, |value, digit| value * 10 + i16::from(digit - b'0'));
    let groups: Vec<_> =
        digits.trim_start_matches('0').as_bytes().rchunks(NUMERIC_GROUP_DIGITS).map(parse_group).collect();
    let significant = &groups[groups.iter().take_while(|&&group| group == 0).count()..];
    output.put_i16(significant.len() as i16);
    output.put_i16(if groups.is_empty() { 0 } else { groups.len() as i16 - fraction_group_count as i16 - 1 });
    output.put_u16(if unscaled < 0 { NUMERIC_NEGATIVE } else { 0 });
    output.put_i16(scale as i16);
    significant.iter().rev().for_each(|&group| output.put_i16(group));
}
