//! Arrow batches to bytes, for query results and exports. Every writer streams.

mod cell;
mod columnar;
mod days;
mod encoder;
mod ordered;
mod table;
mod text;

use std::fmt::Display;
use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use arrow::error::ArrowError;
use parquet::errors::ParquetError;

pub use self::cell::{Style, cells};
pub use self::columnar::{cast_batch, without_views};
pub use self::days::{DayFiles, HIVE_NULL, day_key, day_name, days_of, write_parquet_by_day};
pub use self::encoder::Encoder;
pub use self::table::{Align, TableWriter};

const EXTENSION_KEY: &str = "ARROW:extension:name";
const JSON_EXTENSION: &str = "arrow.json";
const LOCAL_TIME_KEY: &str = "shardmill:local_time";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum OutputFormat {
    /// Aligned columns, for people.
    Table,
    /// With `for_spreadsheet`, text that a spreadsheet would run as a formula gets a `'` before it.
    Delimited {
        separator: u8,
        for_spreadsheet: bool,
    },
    /// One line: `{"columns":[names],"rows":[[values]]}`.
    Json,
    /// One object for each row.
    JsonLines,
    Parquet,
    /// The IPC file format.
    Arrow,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot write the result in this format: {0}")]
    Encode(String),
}

impl From<ArrowError> for WriteError {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, cause) => Self::Io(cause),
            other => Self::Encode(other.to_string()),
        }
    }
}

impl From<ParquetError> for WriteError {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => {
                cause.downcast().map_or_else(|other| Self::Encode(other.to_string()), |cause| Self::Io(*cause))
            }
            other => Self::Encode(other.to_string()),
        }
    }
}

/// Marks a text field as holding JSON, which the JSON formats then embed rather than quote.
pub fn json_field(field: Field) -> Field {
    field.with_metadata([(EXTENSION_KEY.to_owned(), JSON_EXTENSION.to_owned())].into())
}

pub fn is_json_field(field: &Field) -> bool {
    field.metadata().get(EXTENSION_KEY).is_some_and(|name| name == JSON_EXTENSION)
}

/// Marks a timestamp field as holding the clock time of some other zone than UTC, which text formats write without `Z`.
pub fn mark_local_time(field: Field) -> Field {
    field.with_metadata([(LOCAL_TIME_KEY.to_owned(), "true".to_owned())].into())
}

fn is_local_time(field: &Field) -> bool {
    field.metadata().contains_key(LOCAL_TIME_KEY)
}

/// One batch as [`OutputFormat::JsonLines`], encoded on this thread.
pub fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>, WriteError> {
    text::Layout::json_lines(batch.schema_ref()).encode(batch)
}

/// Writes all batches in order, encoding on all cores, and returns the number of rows.
///
/// If the first batch is an error, nothing has been written, except in [`OutputFormat::Json`]: there
/// any error ends the line with an `"error"` member. `out` is not flushed.
pub fn write_batches<E: From<WriteError> + Display>(
    format: OutputFormat,
    schema: &SchemaRef,
    mut batches: impl Iterator<Item = Result<RecordBatch, E>>,
    out: &mut (impl Write + Send),
) -> Result<u64, E> {
    // JSON reports an error itself, since whoever reads it is waiting for a line.
    let first = if format == OutputFormat::Json { None } else { batches.next().transpose()? };
    let mut rows = 0;
    let batches = first.map(Ok).into_iter().chain(batches).inspect(|batch| {
        rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
    });
    match format {
        OutputFormat::Table => table::write(schema, batches, out),
        OutputFormat::Delimited { separator, for_spreadsheet } => {
            text::write(text::Layout::delimited(schema, separator, for_spreadsheet), batches, out)
        }
        OutputFormat::Json => text::write(text::Layout::json(schema), batches, out),
        OutputFormat::JsonLines => text::write(text::Layout::json_lines(schema), batches, out),
        OutputFormat::Parquet => columnar::write_parquet(schema, batches, out),
        OutputFormat::Arrow => columnar::write_arrow(schema, batches, out),
    }?;
    Ok(rows)
}
