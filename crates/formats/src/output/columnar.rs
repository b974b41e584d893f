//! Parquet and Arrow IPC.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, DurationMicrosecondType, Field, FieldRef, IntervalMonthDayNanoType, IntervalUnit, Schema, SchemaRef,
    TimeUnit,
};
use arrow::error::ArrowError;
use arrow::ipc::writer::FileWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, TypePtr};

use super::WriteError;
use super::ordered::encode_in_order;

const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 32 << 20;
const SAMPLE_ROWS: usize = 1_024;
const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

/// Rows gathered for one Parquet row group.
#[derive(Default)]
pub struct RowGroup {
    batches: Vec<RecordBatch>,
    rows: usize,
    pub bytes: usize,
}

impl RowGroup {
    pub fn push(&mut self, batch: RecordBatch) {
        self.rows += batch.num_rows();
        self.bytes += batch.columns().iter().map(|column| value_bytes(column)).sum::<usize>();
        self.batches.push(batch);
    }

    pub fn is_full(&self) -> bool {
        self.rows >= GROUP_ROWS || self.bytes >= GROUP_BYTES
    }
}

/// Roughly the size of the values. That of the buffers can be far more, since views share whole dictionaries.
fn value_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().total_bytes_len() + 4 * array.len(),
        DataType::BinaryView => array.as_binary_view().total_bytes_len() + 4 * array.len(),
        DataType::List(_) => value_bytes(array.as_list::<i32>().values()),
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

/// Whether the start of a column repeats enough for a dictionary to pay. Left to itself the writer
/// tries one on every column, which on ids and measurements costs time and makes the file larger.
fn repeats(array: &dyn Array) -> bool {
    let sample = array.slice(0, array.len().min(SAMPLE_ROWS));
    let distinct = match sample.data_type() {
        DataType::Utf8View => sample.as_string_view().iter().flatten().collect::<HashSet<_>>().len(),
        DataType::Int64 | DataType::Float64 | DataType::Timestamp(..) => {
            let data = sample.to_data();
            let values = data.buffer::<u64>(0).iter().take(data.len()).enumerate();
            values.filter(|(row, _)| data.is_valid(*row)).map(|(_, value)| value).collect::<HashSet<_>>().len()
        }
        _ => return true,
    };
    let values = sample.len() - sample.null_count();
    values < SAMPLE_ROWS / 2 || distinct * 100 < values * 98
}

fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_compression(Compression::SNAPPY).set_statistics_enabled(EnabledStatistics::Chunk)
}

/// Encodes row groups apart from any file, so that several can be encoded at once.
pub struct ParquetEncoder {
    schema: SchemaRef,
    root: TypePtr,
    properties: WriterPropertiesPtr,
}

impl ParquetEncoder {
    pub fn new(schema: &SchemaRef) -> Result<Self, WriteError> {
        let to_stored = |field: &FieldRef| match field.data_type() {
            DataType::Interval(IntervalUnit::MonthDayNano) => Arc::new(Field::clone(field).with_data_type(DURATION)),
            _ => field.clone(),
        };
        let fields: Vec<_> = schema.fields().iter().map(to_stored).collect();
        let schema = &Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let mut properties = properties().build();
        add_encoded_arrow_schema_to_metadata(&without_views(schema), &mut properties);
        let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
        Ok(Self { schema: schema.clone(), root, properties: Arc::new(properties) })
    }

    pub fn start_file<W: Write + Send>(&self, out: W) -> Result<SerializedFileWriter<W>, WriteError> {
        Ok(SerializedFileWriter::new(out, self.root.clone(), self.properties.clone())?)
    }

    pub fn encode(&self, group: &RowGroup) -> Result<Vec<ArrowColumnChunk>, WriteError> {
        let mut chosen = properties();
        for (field, start) in
            self.schema.fields().iter().zip(group.batches.iter().take(1).flat_map(RecordBatch::columns))
        {
            chosen = chosen.set_column_dictionary_enabled(ColumnPath::new(vec![field.name().clone()]), repeats(start));
        }
        let template = SerializedFileWriter::new(io::sink(), self.root.clone(), Arc::new(chosen.build()))?;
        let mut writers = ArrowRowGroupWriterFactory::new(&template, self.schema.clone()).create_column_writers(0)?;
        let mut first_leaf = 0;
        // Column by column, so that each one's dictionary stays in the cache.
        for (position, field) in self.schema.fields().iter().enumerate() {
            let mut leaf_count = 0;
            for batch in &group.batches {
                let leaves = compute_leaves(field, &convert_intervals(field, batch.column(position))?)?;
                leaf_count = leaves.len();
                writers[first_leaf..].iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
            }
            first_leaf += leaf_count;
        }
        writers.into_iter().map(|writer| Ok(writer.close()?)).collect()
    }
}

/// Parquet has no type for an interval with a fine time, so it is stored as its length.
fn convert_intervals(field: &Field, array: &ArrayRef) -> Result<ArrayRef, WriteError> {
    const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;
    let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() else { return Ok(array.clone()) };
    let durations = intervals.try_unary::<_, DurationMicrosecondType, _>(|interval| {
        let length = i64::from(interval.days).checked_mul(MICROSECONDS_PER_DAY);
        let length = length.and_then(|days| days.checked_add(interval.nanoseconds / 1_000));
        length.filter(|_| interval.months == 0 && interval.nanoseconds % 1_000 == 0).ok_or_else(|| {
            let name = field.name();
            WriteError::Encode(format!("column {name} has an interval with months or nanoseconds; cast it to text"))
        })
    });
    Ok(Arc::new(durations?))
}

pub fn append_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    chunks: Vec<ArrowColumnChunk>,
) -> Result<(), WriteError> {
    let mut group = file.next_row_group()?;
    chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
    group.close()?;
    Ok(())
}

pub fn write_parquet<E: From<WriteError>>(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, E>>,
    out: &mut (impl Write + Send),
) -> Result<(), E> {
    let encoder = ParquetEncoder::new(schema)?;
    let mut file = encoder.start_file(out)?;
    let mut batches = batches.fuse();
    let mut next_group = || {
        let mut group = RowGroup::default();
        while !group.is_full()
            && let Some(batch) = batches.next()
        {
            group.push(batch?);
        }
        Ok((group.rows > 0).then_some(group))
    };
    let groups = std::iter::from_fn(|| next_group().transpose());
    encode_in_order(groups, |group| encoder.encode(&group), |chunks| Ok::<_, E>(append_group(&mut file, chunks?)?))?;
    file.close().map_err(WriteError::from)?;
    Ok(())
}

pub fn write_arrow<E: From<WriteError>>(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, E>>,
    out: &mut impl Write,
) -> Result<(), E> {
    let schema = Arc::new(without_views(schema));
    let convert = |batch: RecordBatch| cast_batch(&batch, &schema);
    let failed = |error| E::from(WriteError::from(error));
    let mut file = FileWriter::try_new(out, &schema).map_err(failed)?;
    encode_in_order(batches, convert, |batch| batch.and_then(|batch| file.write(&batch)).map_err(failed))?;
    file.finish().map_err(failed)
}

/// The same values, in the types of `schema`.
pub fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)
}

/// Views would carry whole dictionaries into the file, and not every reader knows them.
pub fn without_views(schema: &Schema) -> Schema {
    fn plain(field: &Field) -> Field {
        field.clone().with_data_type(match field.data_type() {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::List(item) => DataType::List(Arc::new(plain(item))),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| plain(field)).collect()),
            DataType::Dictionary(_, values) => return plain(&field.clone().with_data_type((**values).clone())),
            other => other.clone(),
        })
    }
    Schema::new(schema.fields().iter().map(|field| plain(field)).collect::<Vec<_>>())
}
