//! The types of a column, their names, and their Arrow form.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field};
use serde::{Deserialize, Serialize};

/// Digits in the largest 64-bit integer.
const INTEGER_DIGITS: u8 = 19;

/// How finely a timestamp is kept. Microseconds span all years; nanoseconds only 1677 to 2262.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TimeUnit {
    Micros,
    Nanos,
}

/// The type of a single value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarType {
    Boolean,
    Integer,
    Float,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// An instant, in UTC.
    Timestamp(TimeUnit),
    Text,
    Binary,
    /// Text that holds one JSON value.
    Json,
}

/// The type of a column. It is stored and serialised by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum ColumnType {
    Scalar(ScalarType),
    List(ScalarType),
}

impl ScalarType {
    /// The one Arrow type in which values of this type travel.
    pub fn arrow(self) -> DataType {
        use arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp(TimeUnit::Micros) => DataType::Timestamp(Microsecond, None),
            Self::Timestamp(TimeUnit::Nanos) => DataType::Timestamp(Nanosecond, None),
            Self::Text | Self::Json => DataType::Utf8View,
            Self::Binary => DataType::BinaryView,
        }
    }

    /// The narrowest type to which both widen, if there is one.
    ///
    /// Two widenings hold only for some values, which the caller must check: an integer becomes a
    /// float only within ±2^53, and a time becomes nanoseconds only between 1677 and 2262.
    pub fn widen(self, other: Self) -> Option<Self> {
        let digits = |scalar| match scalar {
            Self::Integer => Some((INTEGER_DIGITS, 0)),
            Self::Decimal { precision, scale } => Some((precision - scale, scale)),
            _ => None,
        };
        match (self, other) {
            _ if self == other => Some(self),
            (Self::Integer, Self::Float) | (Self::Float, Self::Integer) => Some(Self::Float),
            (Self::Date, time @ Self::Timestamp(_)) | (time @ Self::Timestamp(_), Self::Date) => Some(time),
            (Self::Timestamp(a), Self::Timestamp(b)) => Some(Self::Timestamp(a.max(b))),
            _ => {
                let (a, b) = (digits(self)?, digits(other)?);
                let scale = a.1.max(b.1);
                let precision = a.0.max(b.0) + scale;
                (precision <= DECIMAL128_MAX_PRECISION).then_some(Self::Decimal { precision, scale })
            }
        }
    }
}

impl ColumnType {
    pub const BOOLEAN: Self = Self::Scalar(ScalarType::Boolean);
    pub const INTEGER: Self = Self::Scalar(ScalarType::Integer);
    pub const FLOAT: Self = Self::Scalar(ScalarType::Float);
    pub const DATE: Self = Self::Scalar(ScalarType::Date);
    pub const TIMESTAMP: Self = Self::Scalar(ScalarType::Timestamp(TimeUnit::Micros));
    pub const TEXT: Self = Self::Scalar(ScalarType::Text);
    pub const BINARY: Self = Self::Scalar(ScalarType::Binary);
    pub const JSON: Self = Self::Scalar(ScalarType::Json);

    /// The one Arrow type in which values of this type travel.
    pub fn arrow(self) -> DataType {
        match self {
            Self::Scalar(scalar) => scalar.arrow(),
            Self::List(element) => DataType::List(Arc::new(Field::new_list_field(element.arrow(), true))),
        }
    }

    /// The type itself, or that of a list's elements.
    pub fn scalar(self) -> ScalarType {
        let (Self::Scalar(scalar) | Self::List(scalar)) = self;
        scalar
    }

    /// Whether it can have a token index.
    pub fn has_words(self) -> bool {
        matches!(self.scalar(), ScalarType::Text | ScalarType::Json)
    }

    /// See [`ScalarType::widen`]; lists widen by their elements.
    pub fn widen(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Scalar(a), Self::Scalar(b)) => a.widen(b).map(Self::Scalar),
            (Self::List(a), Self::List(b)) => a.widen(b).map(Self::List),
            _ => None,
        }
    }
}

impl From<ScalarType> for ColumnType {
    fn from(scalar: ScalarType) -> Self {
        Self::Scalar(scalar)
    }
}

const NAMES: [(&str, ScalarType); 9] = [
    ("boolean", ScalarType::Boolean),
    ("integer", ScalarType::Integer),
    ("float", ScalarType::Float),
    ("date", ScalarType::Date),
    ("timestamp", ScalarType::Timestamp(TimeUnit::Micros)),
    ("timestamp(9)", ScalarType::Timestamp(TimeUnit::Nanos)),
    ("text", ScalarType::Text),
    ("binary", ScalarType::Binary),
    ("json", ScalarType::Json),
];

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            _ => f.write_str(NAMES.iter().find(|(_, scalar)| scalar == self).ok_or(fmt::Error)?.0),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::List(element) => write!(f, "{element}[]"),
        }
    }
}

/// A name that is no column type.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a type; use boolean, integer, float, decimal(PRECISION,SCALE) with up to 38 digits, date, \
     timestamp, timestamp(9), text, binary or json, with [] after it for a list"
)]
pub struct UnknownType(String);

fn parse_scalar(name: &str) -> Option<ScalarType> {
    if let Some((_, scalar)) = NAMES.iter().find(|(known, _)| *known == name) {
        return Some(*scalar);
    }
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
    ((1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision)
        .then_some(ScalarType::Decimal { precision, scale })
}

impl FromStr for ColumnType {
    type Err = UnknownType;

    fn from_str(written: &str) -> Result<Self, UnknownType> {
        let name = written.to_ascii_lowercase().replace(' ', "");
        match name.strip_suffix("[]") {
            Some(element) => parse_scalar(element).map(Self::List),
            None => parse_scalar(&name).map(Self::Scalar),
        }
        .ok_or_else(|| UnknownType(written.to_owned()))
    }
}

impl TryFrom<String> for ColumnType {
    type Error = UnknownType;

    fn try_from(name: String) -> Result<Self, UnknownType> {
        name.parse()
    }
}

impl From<ColumnType> for String {
    fn from(column_type: ColumnType) -> Self {
        column_type.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> ColumnType {
        name.parse().unwrap()
    }

    #[test]
    fn names_round_trip() {
        for name in ["integer", "timestamp(9)", "decimal(20,2)", "text[]", "json"] {
            assert_eq!(named(name).to_string(), name);
        }
        assert_eq!(named("Decimal(10, 2)"), named("decimal(10,2)"));
        for name in ["number", "decimal(39,0)", "decimal(2,3)", "text[][]"] {
            assert!(name.parse::<ColumnType>().is_err(), "{name}");
        }
    }

    #[test]
    fn types_widen_only_where_values_survive() {
        for (a, b, wider) in [
            ("integer", "float", Some("float")),
            ("date", "timestamp", Some("timestamp")),
            ("timestamp(9)", "timestamp", Some("timestamp(9)")),
            ("integer", "decimal(5,2)", Some("decimal(21,2)")),
            ("integer[]", "float[]", Some("float[]")),
            ("decimal(38,0)", "decimal(5,2)", None),
            ("integer", "text", None),
            ("integer", "integer[]", None),
        ] {
            assert_eq!(named(a).widen(named(b)), wider.map(named), "{a} and {b}");
            assert_eq!(named(b).widen(named(a)), wider.map(named), "{b} and {a}");
        }
    }
}
