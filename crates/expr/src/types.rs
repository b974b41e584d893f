//! SQL types: an Arrow type, and the distinctions of PostgreSQL that Arrow does not make.

use std::fmt;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SqlType {
    pub arrow: DataType,
    pub class: TypeClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TypeClass {
    /// The Arrow type says all. A timestamp without a zone is an instant on the UTC clock, as datasets store it.
    Plain,
    /// A string literal, `NULL` or an undeclared parameter. It takes the type that its context needs, or else text.
    Unknown,
    /// Text that holds one JSON value.
    Json,
    /// An exact number computed only from integers and literals such as `1.5`. It is a decimal, or the integer that
    /// `extract` returns, whose quotients are not truncated.
    LiteralNumeric,
    /// A PostgreSQL `numeric` that is already rounded: a quotient or an average, held as a decimal or a double.
    RoundedNumeric,
    /// PostgreSQL's `timestamp without time zone`: a clock time that is no instant.
    LocalTime,
}

impl SqlType {
    pub const BOOLEAN: Self = Self::new(DataType::Boolean);
    pub const BIGINT: Self = Self::new(DataType::Int64);
    pub const DOUBLE: Self = Self::new(DataType::Float64);
    pub const TEXT: Self = Self::new(DataType::Utf8View);
    pub const DATE: Self = Self::new(DataType::Date32);
    pub const TIMESTAMP: Self = Self::new(DataType::Timestamp(TimeUnit::Microsecond, None));
    pub const LOCAL_TIMESTAMP: Self =
        Self { arrow: DataType::Timestamp(TimeUnit::Microsecond, None), class: TypeClass::LocalTime };
    pub const TIME: Self = Self::new(DataType::Time64(TimeUnit::Nanosecond));
    pub const INTERVAL: Self = Self::new(DataType::Interval(IntervalUnit::MonthDayNano));
    pub const ROUNDED_DOUBLE: Self = Self { arrow: DataType::Float64, class: TypeClass::RoundedNumeric };
    pub const JSON: Self = Self { arrow: DataType::Utf8View, class: TypeClass::Json };
    pub const UNKNOWN: Self = Self { arrow: DataType::Utf8View, class: TypeClass::Unknown };

    pub const fn new(arrow: DataType) -> Self {
        Self { arrow, class: TypeClass::Plain }
    }

    pub fn is_unknown(&self) -> bool {
        self.class == TypeClass::Unknown
    }

    /// The type of a list of such values.
    pub fn to_list(&self) -> Self {
        Self { arrow: make_list_type(self.arrow.clone()), class: self.class }
    }

    /// The type of the elements, if this is a list.
    pub fn get_element_type(&self) -> Option<Self> {
        match &self.arrow {
            DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                Some(Self { arrow: element.data_type().clone(), class: self.class })
            }
            _ => None,
        }
    }
}

pub(crate) fn make_list_type(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

/// The one Arrow type of its family on which operators and functions work. The fields of a struct stay as they are.
pub(crate) fn get_canonical_type(data_type: &DataType) -> DataType {
    match data_type {
        _ if data_type.is_integer() => DataType::Int64,
        _ if data_type.is_floating() => DataType::Float64,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => DataType::BinaryView,
        DataType::Date64 => DataType::Date32,
        DataType::Time32(_) | DataType::Time64(_) => SqlType::TIME.arrow,
        DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        DataType::Interval(_) | DataType::Duration(_) => SqlType::INTERVAL.arrow,
        DataType::Dictionary(_, values) => get_canonical_type(values),
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _)
        | DataType::ListView(element)
        | DataType::LargeListView(element) => make_list_type(get_canonical_type(element.data_type())),
        _ => data_type.clone(),
    }
}

/// The name by which SQL calls the type.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(element) = self.get_element_type() {
            return write!(f, "{element}[]");
        }
        f.write_str(match &self.arrow {
            _ if self.class == TypeClass::Json => "json",
            DataType::Null => "unknown",
            DataType::Boolean => "boolean",
            DataType::Int8 | DataType::Int16 | DataType::UInt8 => "smallint",
            DataType::Int32 | DataType::UInt16 => "integer",
            DataType::Int64 | DataType::UInt32 | DataType::UInt64 => "bigint",
            DataType::Float16 | DataType::Float32 => "real",
            DataType::Float64 => "double",
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            DataType::Date32 | DataType::Date64 => "date",
            DataType::Time32(_) | DataType::Time64(_) => "time",
            DataType::Timestamp(_, None) => "timestamp",
            DataType::Timestamp(_, Some(_)) => "timestamptz",
            DataType::Interval(_) | DataType::Duration(_) => "interval",
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "text",
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => "bytea",
            DataType::Struct(_) => "struct",
            DataType::Map(..) => "map",
            DataType::Union(..) => "json",
            DataType::Dictionary(_, values) => return Self::new((**values).clone()).fmt(f),
            DataType::RunEndEncoded(_, values) => return Self::new(values.data_type().clone()).fmt(f),
            DataType::List(_)
            | DataType::LargeList(_)
            | DataType::FixedSizeList(..)
            | DataType::ListView(_)
            | DataType::LargeListView(_) => "array",
        })
    }
}
