//! Which rows are new since the last read.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use shardmill_schema::ColumnType;

use super::builder::Columns;
use super::{Address, Problem, Result};

const USUAL_TIME_OVERLAP: &str = "5m";
const USUAL_NUMBER_OVERLAP: &str = "1000";
const DAY_IN_MICROS: i64 = 86_400_000_000;

/// The greatest value that a read has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Number(i64),
    /// In microseconds since 1970.
    Time(i64),
}

pub(super) struct Watermark {
    pub column: usize,
    column_type: ColumnType,
    overlap: i64,
    now: i64,
}

impl Watermark {
    pub fn of(address: &Address, columns: &Columns) -> Result<Option<Self>> {
        let Some(name) = &address.watermark else { return Ok(None) };
        let usage = |problem: &str| Problem::Usage(format!("the watermark {name:?} {problem}"));
        let exact = columns.iter().position(|(other, _)| other == name);
        let column = exact.or_else(|| columns.iter().position(|(other, _)| other.eq_ignore_ascii_case(name)));
        let column = column.ok_or_else(|| usage("is not one of the columns"))?;
        let (column_type, overlap) = (columns[column].1, address.overlap.as_deref());
        let overlap = match column_type {
            ColumnType::INTEGER => (overlap.unwrap_or(USUAL_NUMBER_OVERLAP).parse::<u64>().map(u128::from))
                .map_err(|_| usage("is a number, and so must its overlap be"))?,
            ColumnType::DATE | ColumnType::TIMESTAMP => {
                shardmill_formats::parse_duration(overlap.unwrap_or(USUAL_TIME_OVERLAP))
                    .map_err(|_| usage("is a time, so its overlap is a duration, such as 10m"))?
                    .as_micros()
            }
            other => return Err(usage(&format!("is {other}; it must be an integer, a date or a timestamp"))),
        };
        let overlap = overlap.try_into().unwrap_or(i64::MAX);
        Ok(Some(Self { column, column_type, overlap, now: Utc::now().timestamp_micros() }))
    }

    /// Holds for the rows that may have come since the `mark`. `None` if all may have.
    ///
    /// Rows without a value cannot be placed, so they are read every time, as are MySQL's zero dates.
    pub fn condition(&self, quoted: &str, mark: Option<Mark>) -> Option<String> {
        let format = if self.column_type == ColumnType::DATE { "%F" } else { "%F %T%.6f" };
        let since = match (mark?, self.column_type == ColumnType::INTEGER) {
            (Mark::Number(mark), true) => mark.saturating_sub(self.overlap).to_string(),
            (Mark::Time(mark), false) => {
                let start = Some(mark.saturating_sub(self.overlap)).filter(|&start| start > 0)?;
                format!("'{}' OR {quoted} < '1000-01-01'", DateTime::from_timestamp_micros(start)?.format(format))
            }
            _ => return None,
        };
        Some(format!("{quoted} >= {since} OR {quoted} IS NULL"))
    }

    /// A time in the future does not count: one mistyped year would hide all later changes.
    pub fn greatest(&self, rows: &RecordBatch) -> Option<Mark> {
        let values = arrow::compute::cast(rows.column(self.column), &DataType::Int64).ok()?;
        let values = values.as_primitive::<Int64Type>().iter().flatten();
        let unit = match self.column_type {
            ColumnType::INTEGER => return values.max().map(Mark::Number),
            ColumnType::DATE => DAY_IN_MICROS,
            _ => 1,
        };
        values.map(|value| value.saturating_mul(unit)).filter(|&time| time <= self.now).max().map(Mark::Time)
    }
}
