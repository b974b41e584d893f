//! Parquet, read by row groups.

use std::collections::{HashMap, HashSet};
use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use arrow::error::ArrowError;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{LogicalType, Type};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescPtr;

use super::flatten::{EXTENSION_KEY, JSON_EXTENSION, UUID_EXTENSION};
use super::{BATCH_ROWS, Batches, Columnar, Kind, running_totals};
use crate::source::Bytes;

#[derive(Clone, Debug)]
pub(super) struct File {
    metadata: ArrowReaderMetadata,
    batch_rows: usize,
}

impl Length for Bytes {
    fn len(&self) -> u64 {
        Bytes::len(self)
    }
}

impl ChunkReader for Bytes {
    type T = BufReader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        Ok(self.range(start, length)?.into())
    }
}

pub(super) fn open(bytes: Bytes) -> Result<Columnar, ArrowError> {
    let mut metadata = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new())?;
    let columns = metadata.parquet_schema().columns();
    let int96: HashSet<_> =
        columns.iter().filter(|column| column.physical_type() == Type::INT96).map(|column| column.name()).collect();
    let is_int96 = |field: &Field| int96.contains(field.name().as_str());
    let extension = |column: &ColumnDescPtr| match column.logical_type_ref()? {
        LogicalType::Json => Some((column.path().string(), JSON_EXTENSION)),
        LogicalType::Uuid => Some((column.path().string(), UUID_EXTENSION)),
        _ => None,
    };
    let extensions = columns.iter().filter_map(extension).collect();
    let fields: Vec<_> = metadata.schema().fields().iter().map(|field| best_to_read(field, &is_int96)).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    if let Ok(better) = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options) {
        metadata = better;
    }
    let groups = metadata.metadata().row_groups();
    let group_ends = running_totals(groups.iter().map(|group| group.num_rows()));
    let plain_bytes = running_totals(groups.iter().map(|group| group.total_byte_size())).pop().unwrap_or(0);
    let row_bytes = plain_bytes / group_ends.last().map_or(1, |&rows| rows.max(1));
    let batch_rows = ((8 << 20) / row_bytes.max(1)).clamp(1, BATCH_ROWS as u64) as usize;
    let fields: Vec<_> =
        metadata.schema().fields().iter().map(|field| marked(field, field.name(), &extensions)).collect();
    Ok(Columnar {
        schema: Arc::new(Schema::new(fields)),
        kind: Kind::Parquet(File { metadata, batch_rows }),
        group_ends,
        plain_bytes,
    })
}

/// Asks for text as views, which point into the pages. Spark's old timestamps are asked for in
/// microseconds, because in nanoseconds a date such as 9999-12-31 would silently wrap.
fn best_to_read(field: &FieldRef, is_int96: &dyn Fn(&Field) -> bool) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::Timestamp(_, zone) if is_int96(field) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::List(element) => DataType::List(best_to_read(element, is_int96)),
        DataType::LargeList(element) => DataType::LargeList(best_to_read(element, is_int96)),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| best_to_read(member, is_int96)).collect())
        }
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Marks the fields whose Parquet type Arrow has only as an extension.
fn marked(field: &Field, path: &str, extensions: &HashMap<String, &str>) -> Field {
    match (field.data_type(), extensions.get(path)) {
        (DataType::Struct(members), _) => {
            let members = members.iter().map(|member| marked(member, &format!("{path}.{}", member.name()), extensions));
            field.clone().with_data_type(DataType::Struct(members.collect()))
        }
        (_, Some(&name)) => field.clone().with_metadata([(EXTENSION_KEY.to_owned(), name.to_owned())].into()),
        (_, None) => field.clone(),
    }
}

impl File {
    /// `rows` counts from the start of the first group.
    pub fn read(
        &self,
        bytes: Bytes,
        groups: Range<usize>,
        rows: Range<usize>,
        columns: Vec<usize>,
    ) -> Result<Batches, ArrowError> {
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns))
            .with_batch_size(self.batch_rows);
        let all: i64 = groups.clone().map(|group| self.metadata.metadata().row_group(group).num_rows()).sum();
        if rows != (0..all as usize) {
            builder = builder.with_offset(rows.start).with_limit(rows.len());
        }
        Ok(Box::new(builder.with_row_groups(groups.collect()).build()?))
    }
}
