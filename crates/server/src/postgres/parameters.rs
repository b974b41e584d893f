//! The types and values of parameters, from the protocol's text and binary formats.

use std::fmt::Write;
use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use bytes::Buf;
use datafusion::common::ScalarValue;
use datafusion_postgres::pgwire::api::Type;
use datafusion_postgres::pgwire::messages::extendedquery::Bind;
use shardmill_expr::SqlType;
use shardmill_sql::served::find_numeric_type;

use super::encode::is_binary;
use super::types::{EPOCH_DAYS, EPOCH_MICROS, NUMERIC_GROUP_DIGITS, NUMERIC_NEGATIVE, get_element_type};
use super::wire::Failure;

/// For a `numeric` whose value is not known, and for the elements of an array.
const DEFAULT_NUMERIC: DataType = DataType::Decimal128(38, 18);
const NUMERIC_SPECIAL_VALUES: [(u16, &str); 3] = [(0xc000, "NaN"), (0xd000, "Infinity"), (0xf000, "-Infinity")];
/// More than any decimal or double has on either side of the point.
const MAX_NUMERIC_DIGITS: usize = 1_000;

/// The type in which a parameter is planned. Text takes whichever type its context needs.
pub fn get_sql_type(declared: &Type, value: Option<&ScalarValue>, time_zone: &Arc<str>) -> Option<SqlType> {
    if let Some(element_type) = get_element_type(declared) {
        return Some(get_sql_type(&element_type, None, time_zone).unwrap_or(SqlType::TEXT).to_list());
    }
    Some(match *declared {
        Type::BOOL => SqlType::BOOLEAN,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => SqlType::BIGINT,
        Type::FLOAT4 | Type::FLOAT8 => SqlType::DOUBLE,
        Type::NUMERIC => match value.and_then(|value| value.try_as_str()?) {
            Some(text) => find_numeric_type(text).unwrap_or(SqlType::DOUBLE),
            None => SqlType::new(DEFAULT_NUMERIC),
        },
        Type::DATE => SqlType::DATE,
        Type::TIME => SqlType::TIME,
        Type::TIMESTAMP => SqlType::LOCAL_TIMESTAMP,
        Type::TIMESTAMPTZ => SqlType::new(DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.clone()))),
        Type::INTERVAL => SqlType::INTERVAL,
        Type::BYTEA => SqlType::new(DataType::BinaryView),
        Type::JSON | Type::JSONB => SqlType::JSON,
        _ => return None,
    })
}

/// `get_wire_type` gives the type that the client has declared for a parameter, or else has been told.
/// A value in text stays text, for the engine to read as it reads a literal.
pub fn decode_parameters(bind: &Bind, get_wire_type: impl Fn(usize) -> Type) -> Result<Vec<ScalarValue>, Failure> {
    let format_codes = &bind.parameter_format_codes;
    if format_codes.len() > 1 && format_codes.len() != bind.parameters.len() {
        return Err(Failure::protocol("there must be one parameter format, or one for each parameter"));
    }
    let decode_parameter = |(index, bytes): (usize, &Option<bytes::Bytes>)| {
        let (Some(bytes), wire_type) = (bytes, get_wire_type(index)) else { return Ok(ScalarValue::Null) };
        let (value, sqlstate) = match is_binary(format_codes, index) {
            true => (decode_binary(bytes, &wire_type), "22P03"),
            false => (decode_text(bytes, &wire_type), "22P02"),
        };
        value
            .ok_or_else(|| Failure::Statement(sqlstate, format!("parameter ${} is not a valid {wire_type}", index + 1)))
    };
    bind.parameters.iter().enumerate().map(decode_parameter).collect()
}

fn decode_text(bytes: &[u8], wire_type: &Type) -> Option<ScalarValue> {
    let text = str::from_utf8(bytes).ok()?;
    Some(match *wire_type {
        Type::FLOAT4 => f64::from(text.trim().parse::<f32>().ok()?).into(),
        Type::UUID => uuid::Uuid::parse_str(text).ok()?.to_string().into(),
        _ => text.into(),
    })
}

fn decode_binary(mut bytes: &[u8], wire_type: &Type) -> Option<ScalarValue> {
    if let Some(element_type) = get_element_type(wire_type) {
        return decode_array(bytes, &element_type);
    }
    // The extremes stand for infinity.
    let read_micros =
        |bytes: &mut &[u8]| bytes.try_get_i64().ok().filter(|micros| *micros != i64::MIN)?.checked_add(EPOCH_MICROS);
    let value = match *wire_type {
        Type::BOOL => (bytes.try_get_u8().ok()? != 0).into(),
        Type::INT2 => i64::from(bytes.try_get_i16().ok()?).into(),
        Type::INT4 => i64::from(bytes.try_get_i32().ok()?).into(),
        Type::OID => i64::from(bytes.try_get_u32().ok()?).into(),
        Type::INT8 => bytes.try_get_i64().ok()?.into(),
        Type::FLOAT4 => f64::from(bytes.try_get_f32().ok()?).into(),
        Type::FLOAT8 => bytes.try_get_f64().ok()?.into(),
        Type::NUMERIC => decode_numeric(&mut bytes)?.into(),
        Type::DATE => ScalarValue::Date32(Some(
            bytes.try_get_i32().ok().filter(|days| *days != i32::MIN)?.checked_add(EPOCH_DAYS)?,
        )),
        Type::TIME => ScalarValue::Time64Nanosecond(Some(bytes.try_get_i64().ok()?.checked_mul(1000)?)),
        Type::TIMESTAMP => ScalarValue::TimestampMicrosecond(Some(read_micros(&mut bytes)?), None),
        Type::TIMESTAMPTZ => ScalarValue::TimestampMicrosecond(Some(read_micros(&mut bytes)?), Some("+00:00".into())),
        Type::INTERVAL => {
            let (nanos, days) = (bytes.try_get_i64().ok()?.checked_mul(1000)?, bytes.try_get_i32().ok()?);
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(bytes.try_get_i32().ok()?, days, nanos)))
        }
        Type::BYTEA => return Some(ScalarValue::BinaryView(Some(bytes.to_vec()))),
        // Datasets hold UUIDs as text.
        Type::UUID => return Some(uuid::Uuid::from_slice(bytes).ok()?.to_string().into()),
        Type::JSONB => return decode_text(bytes.strip_prefix(&[1])?, wire_type),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::JSON => {
            return decode_text(bytes, wire_type);
        }
        _ => return None,
    };
    bytes.is_empty().then_some(value)
}

fn decode_array(mut bytes: &[u8], element_type: &Type) -> Option<ScalarValue> {
    let mut read_word = || bytes.try_get_i32().ok();
    let length = match [read_word()?, read_word()?, read_word()?] {
        [0, ..] => 0,
        [1, ..] => read_word().filter(|_| read_word() == Some(1))?,
        _ => return None,
    };
    let mut read_element = || match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(byte_count) => decode_binary(bytes.split_off(..byte_count)?, element_type),
        Err(_) => Some(ScalarValue::Null),
    };
    let elements = (0..length).map(|_| read_element()).collect::<Option<Vec<_>>>()?;
    let data_type = elements.iter().find(|element| !element.is_null()).map_or(DataType::Utf8, ScalarValue::data_type);
    let typed = elements.iter().map(|element| element.cast_to(&data_type).ok()).collect::<Option<Vec<_>>>()?;
    Some(ScalarValue::List(ScalarValue::new_list_nullable(&typed, &data_type)))
}

/// Returns its text form.
fn decode_numeric(bytes: &mut &[u8]) -> Option<String> {
    let mut read_word = || bytes.try_get_u16().ok();
    let (group_count, weight, sign, scale) =
        (read_word()?, read_word()? as i16, read_word()?, usize::from(read_word()?));
    let groups = (0..group_count).map(|_| read_word().filter(|group| *group < 10_000)).collect::<Option<Vec<_>>>()?;
    if let Some((_, name)) = NUMERIC_SPECIAL_VALUES.iter().find(|(code, _)| *code == sign) {
        return Some((*name).to_owned());
    }
    if scale.max(usize::from(weight.unsigned_abs()) * NUMERIC_GROUP_DIGITS) > MAX_NUMERIC_DIGITS {
        return None;
    }
    let format_groups = |exponents: std::ops::RangeInclusive<i16>| {
        exponents.rev().fold(String::new(), |mut digits, exponent| {
            let group = usize::try_from(weight - exponent).ok().and_then(|index| groups.get(index));
            let _ = write!(digits, "{:04}", group.unwrap_or(&0));
            digits
        })
    };
    let whole = format_groups(0..=weight.max(0));
    let fraction = format_groups(-(scale.div_ceil(NUMERIC_GROUP_DIGITS) as i16)..=-1);
    let (sign, point) = (if sign == NUMERIC_NEGATIVE { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some(format!("{sign}{:0>1}{point}{}", whole.trim_start_matches('0'), &fraction[..scale]))
}
