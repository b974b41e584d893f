//! The PostgreSQL type in which each Arrow type travels.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_postgres::pgwire::api::Type;
use shardmill_expr::SqlType;

/// PostgreSQL counts dates and timestamps from 2000-01-01.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
/// The base of the digits of a binary `numeric`, as a number of decimal digits.
pub const NUMERIC_GROUP_DIGITS: usize = 4;
pub const NUMERIC_NEGATIVE: u16 = 0x4000;

/// Each type, its array type, and its name in SQL.
const TYPES: [(Type, Type, &str); 20] = [
    (Type::BOOL, Type::BOOL_ARRAY, "boolean"),
    (Type::INT2, Type::INT2_ARRAY, "smallint"),
    (Type::INT4, Type::INT4_ARRAY, "integer"),
    (Type::INT8, Type::INT8_ARRAY, "bigint"),
    (Type::OID, Type::OID_ARRAY, "oid"),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, "real"),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, "double precision"),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, "numeric"),
    (Type::TEXT, Type::TEXT_ARRAY, "text"),
    (Type::VARCHAR, Type::VARCHAR_ARRAY, "character varying"),
    (Type::BPCHAR, Type::BPCHAR_ARRAY, "character"),
    (Type::UUID, Type::UUID_ARRAY, "uuid"),
    (Type::JSON, Type::JSON_ARRAY, "json"),
    (Type::JSONB, Type::JSONB_ARRAY, "jsonb"),
    (Type::BYTEA, Type::BYTEA_ARRAY, "bytea"),
    (Type::DATE, Type::DATE_ARRAY, "date"),
    (Type::TIME, Type::TIME_ARRAY, "time without time zone"),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, "timestamp without time zone"),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, "timestamp with time zone"),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, "interval"),
];

pub fn get_element_type(array_type: &Type) -> Option<Type> {
    TYPES.into_iter().find(|(_, known, _)| known == array_type).map(|(element_type, ..)| element_type)
}

/// As `format_type` writes it.
pub fn format_type_name(wire_type: &Type, modifier: i32) -> String {
    if let Some(element_type) = get_element_type(wire_type) {
        return format_type_name(&element_type, modifier) + "[]";
    }
    match (TYPES.iter().find(|(known, ..)| known == wire_type), split_modifier(modifier)) {
        (Some((Type::NUMERIC, ..)), Some((precision, scale))) => format!("numeric({precision},{scale})"),
        (Some((.., name)), _) => (*name).to_owned(),
        (None, _) => wire_type.name().to_owned(),
    }
}

/// The precision and scale in the modifier of a `numeric`.
pub fn split_modifier(modifier: i32) -> Option<(i32, i32)> {
    (modifier >= 4).then(|| ((modifier - 4) >> 16, (modifier - 4) & 0xffff))
}

#[derive(Clone)]
pub struct WireType {
    pub postgres: Type,
    pub modifier: i32,
    /// The type to which values are cast before they are encoded.
    pub arrow: DataType,
}

impl WireType {
    /// What has no PostgreSQL type, such as a struct or a list of lists, travels as text.
    pub fn new(data_type: &DataType, is_json: bool) -> Self {
        Self::find(data_type, is_json).unwrap_or_else(|| Self {
            postgres: Type::TEXT,
            modifier: -1,
            arrow: data_type.clone(),
        })
    }

    fn find(data_type: &DataType, is_json: bool) -> Option<Self> {
        let mut modifier = -1;
        let (postgres, arrow) = match data_type {
            DataType::Dictionary(_, values) => return Self::find(values, is_json),
            DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                let element = Self::find(element.data_type(), is_json)?;
                let (_, postgres, _) = TYPES.into_iter().find(|(known, ..)| *known == element.postgres)?;
                return Some(Self { postgres, arrow: DataType::new_list(element.arrow, true), ..element });
            }
            DataType::Boolean => (Type::BOOL, DataType::Boolean),
            DataType::Int8 | DataType::Int16 | DataType::UInt8 => (Type::INT2, DataType::Int16),
            DataType::Int32 | DataType::UInt16 => (Type::INT4, DataType::Int32),
            _ if data_type.is_integer() => (Type::INT8, DataType::Int64),
            DataType::Float16 | DataType::Float32 => (Type::FLOAT4, DataType::Float32),
            DataType::Float64 => (Type::FLOAT8, DataType::Float64),
            DataType::Decimal128(precision, scale @ 0..) => {
                modifier = (i32::from(*precision) << 16) + i32::from(*scale) + 4;
                (Type::NUMERIC, data_type.clone())
            }
            DataType::Date32 | DataType::Date64 => (Type::DATE, DataType::Date32),
            DataType::Time32(_) | DataType::Time64(_) => (Type::TIME, SqlType::TIME.arrow),
            DataType::Timestamp(unit, zone) => (
                if zone.is_some() { Type::TIMESTAMPTZ } else { Type::TIMESTAMP },
                DataType::Timestamp(*unit.max(&TimeUnit::Microsecond), zone.clone()),
            ),
            DataType::Interval(_) | DataType::Duration(_) => (Type::INTERVAL, SqlType::INTERVAL.arrow),
            _ if data_type.is_binary() => (Type::BYTEA, DataType::BinaryView),
            _ if data_type.is_string() || data_type.is_null() => {
                (if is_json { Type::JSON } else { Type::TEXT }, DataType::Utf8View)
            }
            _ => return None,
        };
        Some(Self { postgres, modifier, arrow })
    }
}
