//! Gathers a result's rows into Arrow batches.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, ListArray,
    NullBufferBuilder, RecordBatch, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use shardmill_schema::{ColumnType, ScalarType};

use super::{Result, Sink};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// A result's names and types.
pub(super) type Columns = Vec<(String, ColumnType)>;

/// Text is not in views, which take more room on the way.
fn plain(scalar: ScalarType) -> DataType {
    match scalar {
        ScalarType::Text | ScalarType::Json => DataType::Utf8,
        ScalarType::Binary => DataType::Binary,
        other => other.arrow(),
    }
}

pub(super) fn schema(columns: &Columns) -> SchemaRef {
    let field = |(name, column_type): &(String, ColumnType)| match *column_type {
        ColumnType::JSON => Field::new(name, DataType::Utf8, true)
            .with_metadata(HashMap::from([("ARROW:extension:name".to_owned(), "arrow.json".to_owned())])),
        ColumnType::Scalar(scalar) => Field::new(name, plain(scalar), true),
        ColumnType::List(scalar) => Field::new(name, DataType::new_list(plain(scalar), true), true),
    };
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

/// The number that a database prints for `value`: 0.1, and not 0.10000000149.
pub(super) fn widened(value: f32) -> f64 {
    if value.is_finite() {
        ryu::Buffer::new().format_finite(value).parse().unwrap_or(value.into())
    } else {
        value.into()
    }
}

pub(super) enum Values {
    Booleans(BooleanBuilder),
    /// Also days and microseconds since 1970.
    Integers(Int64Builder),
    Floats(Float64Builder),
    Decimals {
        values: Decimal128Builder,
        precision: u8,
        scale: u8,
    },
    Bytes(BinaryBuilder),
}

impl Values {
    fn new(scalar: ScalarType) -> Self {
        match scalar {
            ScalarType::Boolean => Self::Booleans(BooleanBuilder::new()),
            ScalarType::Integer | ScalarType::Date | ScalarType::Timestamp(_) => Self::Integers(Int64Builder::new()),
            ScalarType::Float => Self::Floats(Float64Builder::new()),
            ScalarType::Decimal { precision, scale } => {
                Self::Decimals { values: Decimal128Builder::new().with_data_type(scalar.arrow()), precision, scale }
            }
            ScalarType::Text | ScalarType::Json | ScalarType::Binary => Self::Bytes(BinaryBuilder::new()),
        }
    }

    pub fn push_null(&mut self) {
        match self {
            Self::Booleans(values) => values.append_null(),
            Self::Integers(values) => values.append_null(),
            Self::Floats(values) => values.append_null(),
            Self::Decimals { values, .. } => values.append_null(),
            Self::Bytes(values) => values.append_null(),
        }
    }

    fn finish(&mut self, scalar: ScalarType) -> Result<ArrayRef> {
        Ok(match self {
            Self::Booleans(values) => Arc::new(values.finish()),
            Self::Integers(values) => cast(&values.finish(), &scalar.arrow())?,
            Self::Floats(values) => Arc::new(values.finish()),
            Self::Decimals { values, .. } => Arc::new(values.finish()),
            Self::Bytes(values) if scalar == ScalarType::Binary => Arc::new(values.finish()),
            Self::Bytes(values) => Arc::new(StringArray::try_from_binary(values.finish())?),
        })
    }
}

pub(super) struct ColumnBuilder {
    pub column_type: ColumnType,
    /// Of a list, the elements.
    pub values: Values,
    lengths: Vec<usize>,
    lists: NullBufferBuilder,
}

impl ColumnBuilder {
    pub fn push_null(&mut self) {
        match self.column_type {
            ColumnType::Scalar(_) => self.values.push_null(),
            ColumnType::List(_) => self.end_list(None),
        }
    }

    pub fn end_list(&mut self, length: Option<usize>) {
        self.lengths.push(length.unwrap_or(0));
        self.lists.append(length.is_some());
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let values = self.values.finish(self.column_type.scalar())?;
        let ColumnType::List(scalar) = self.column_type else { return Ok(values) };
        let (field, offsets) = (Field::new_list_field(plain(scalar), true), self.lengths.drain(..));
        Ok(Arc::new(ListArray::try_new(
            field.into(),
            OffsetBuffer::from_lengths(offsets),
            values,
            self.lists.finish(),
        )?))
    }
}

/// The rows of one range, on their way to the sink.
pub(super) struct Batches<'a> {
    pub columns: Vec<ColumnBuilder>,
    schema: SchemaRef,
    sink: &'a dyn Sink,
    range: usize,
    rows: usize,
    bytes: usize,
}

impl<'a> Batches<'a> {
    pub fn new(columns: &Columns, sink: &'a dyn Sink, range: usize) -> Self {
        let builder = |&(_, column_type): &(String, ColumnType)| ColumnBuilder {
            column_type,
            values: Values::new(column_type.scalar()),
            lengths: Vec::new(),
            lists: NullBufferBuilder::new(0),
        };
        Self { columns: columns.iter().map(builder).collect(), schema: schema(columns), sink, range, rows: 0, bytes: 0 }
    }

    pub fn misfit(&self, column: usize) -> super::Problem {
        super::Problem::Misfit(self.schema.field(column).name().clone())
    }

    pub fn end_row(&mut self, bytes: usize) -> Result<()> {
        self.rows += 1;
        self.bytes += bytes;
        if self.rows < BATCH_ROWS && self.bytes < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.rows > 0 {
            let arrays = self.columns.iter_mut().map(ColumnBuilder::finish).collect::<Result<_>>()?;
            self.sink.write(self.range, &RecordBatch::try_new(self.schema.clone(), arrays)?)?;
        }
        (self.rows, self.bytes) = (0, 0);
        Ok(())
    }
}
