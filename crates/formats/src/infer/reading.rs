//! The ways in which a column's cells can be read, in order of preference.

use std::ops::BitAnd;

use serde::{Deserialize, Serialize};
use shardmill_schema::{ScalarType, TimeUnit};

use crate::DateOrder;
use crate::values::number::Marks;

/// A type together with a spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reading {
    Boolean,
    Integer(Marks),
    Float(Marks),
    /// Only a declaration selects it, and that gives its precision and scale.
    Decimal(Marks),
    /// Without an order, only the spellings that need none.
    Time(Option<DateOrder>, Precision),
    Binary,
    Text,
    Json,
}

const ALL: [Reading; 25] = {
    use {DateOrder::*, Marks::*, Precision::*, Reading::*};
    [
        Boolean,
        Integer(Plain),
        Float(Plain),
        Integer(Spaced),
        Float(Spaced),
        Integer(Point),
        Float(Point),
        Integer(Comma),
        Float(Comma),
        Decimal(Plain),
        Decimal(Spaced),
        Decimal(Point),
        Decimal(Comma),
        Time(None, Days),
        Time(None, Micros),
        Time(None, Nanos),
        Time(Some(DayFirst), Days),
        Time(Some(DayFirst), Micros),
        Time(Some(DayFirst), Nanos),
        Time(Some(MonthFirst), Days),
        Time(Some(MonthFirst), Micros),
        Time(Some(MonthFirst), Nanos),
        Binary,
        Text,
        Json,
    ]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
pub(crate) enum Precision {
    Days,
    Micros,
    Nanos,
}

impl Reading {
    /// The reading of a type's standard spelling.
    pub fn of(scalar: ScalarType) -> Self {
        match scalar {
            ScalarType::Boolean => Self::Boolean,
            ScalarType::Integer => Self::Integer(Marks::Plain),
            ScalarType::Float => Self::Float(Marks::Plain),
            ScalarType::Decimal { .. } => Self::Decimal(Marks::Plain),
            ScalarType::Date => Self::Time(None, Precision::Days),
            ScalarType::Timestamp(TimeUnit::Micros) => Self::Time(None, Precision::Micros),
            ScalarType::Timestamp(TimeUnit::Nanos) => Self::Time(None, Precision::Nanos),
            ScalarType::Binary => Self::Binary,
            ScalarType::Text => Self::Text,
            ScalarType::Json => Self::Json,
        }
    }

    /// `None` for a decimal, whose type the reading alone does not give.
    pub fn scalar(self) -> Option<ScalarType> {
        Some(match self {
            Self::Boolean => ScalarType::Boolean,
            Self::Integer(_) => ScalarType::Integer,
            Self::Float(_) => ScalarType::Float,
            Self::Decimal(_) => return None,
            Self::Time(_, Precision::Days) => ScalarType::Date,
            Self::Time(_, Precision::Micros) => ScalarType::Timestamp(TimeUnit::Micros),
            Self::Time(_, Precision::Nanos) => ScalarType::Timestamp(TimeUnit::Nanos),
            Self::Binary => ScalarType::Binary,
            Self::Text => ScalarType::Text,
            Self::Json => ScalarType::Json,
        })
    }

    pub fn marks(self) -> Option<Marks> {
        match self {
            Self::Integer(marks) | Self::Float(marks) | Self::Decimal(marks) => Some(marks),
            _ => None,
        }
    }

    pub fn with_plain_marks(self) -> Self {
        match self {
            Self::Integer(_) => Self::Integer(Marks::Plain),
            Self::Float(_) => Self::Float(Marks::Plain),
            Self::Decimal(_) => Self::Decimal(Marks::Plain),
            other => other,
        }
    }

    /// Whether it reads `1.500` or `1,500` as an integer, which is safe only where a float had its chance first.
    pub fn is_grouped_integer(self) -> bool {
        matches!(self, Self::Integer(Marks::Point | Marks::Comma))
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Time(..))
    }

    /// Whether cells read this way need not be read again if the column ends up as `wider`.
    pub fn widens_to(self, wider: Self) -> bool {
        match (self, wider) {
            _ if self == wider => true,
            (Self::Integer(from), Self::Integer(to) | Self::Float(to)) => from == to || from == Marks::Plain,
            (Self::Float(Marks::Plain), Self::Float(to)) | (Self::Decimal(Marks::Plain), Self::Decimal(to)) => {
                to != Marks::Comma
            }
            (Self::Time(from, coarse), Self::Time(to, fine)) => (from == to || from.is_none()) && coarse <= fine,
            _ => false,
        }
    }
}

/// A set of readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Readings(u32);

impl Readings {
    pub const ALL: Self = Self((1 << ALL.len()) - 1);

    /// The most preferred.
    pub fn first(self) -> Option<Reading> {
        ALL.get(self.0.trailing_zeros() as usize).copied()
    }

    pub fn filter(self, mut keep: impl FnMut(Reading) -> bool) -> Self {
        let kept = (0..ALL.len()).filter(|&index| self.0 >> index & 1 == 1 && keep(ALL[index]));
        Self(kept.map(|index| 1 << index).sum())
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl BitAnd for Readings {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
