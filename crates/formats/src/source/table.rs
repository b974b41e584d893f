//! Rows that another system has handed over, kept in the spool as an Arrow stream.

use std::hash::{Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use shardmill_schema::ColumnType;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Spool;
use super::bytes::{Bytes, Extent};
use crate::columnar::leaves;

/// With it, no table's content is the beginning of another's.
const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// A database's table as it was at one moment.
#[derive(Clone, Debug)]
pub struct Table {
    pub(super) name: String,
    pub(super) bytes: Bytes,
    pub(super) notes: Vec<String>,
    digest: u64,
    /// The columns that have only NULL, so that no value shows their type.
    pub valueless: Vec<(String, ColumnType)>,
}

impl Table {
    /// Of its columns and rows.
    pub fn digest(&self) -> u64 {
        self.digest
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.digest) == (&other.name, other.digest)
    }
}

impl Eq for Table {}

impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

struct Piece {
    range: usize,
    file_start: u64,
    len: u64,
    digest: u64,
}

/// Takes batches from several threads, and gives them back in the order of their ranges.
pub struct TableWriter {
    spool: Arc<Spool>,
    schema: SchemaRef,
    pieces: Mutex<Vec<Piece>>,
    has_values: Vec<AtomicBool>,
}

impl TableWriter {
    pub fn new(schema: SchemaRef, spool: Arc<Spool>) -> Self {
        let has_values = schema.fields().iter().map(|_| AtomicBool::new(false)).collect();
        Self { spool, schema, pieces: Mutex::default(), has_values }
    }

    pub fn write(&self, range: usize, rows: &RecordBatch) -> io::Result<()> {
        for (column, has_values) in rows.columns().iter().zip(&self.has_values) {
            has_values.fetch_or(column.null_count() < column.len(), Ordering::Relaxed);
        }
        let buffer = Vec::with_capacity(rows.get_array_memory_size());
        let mut writer = StreamWriter::try_new(buffer, &self.schema).map_err(io::Error::other)?;
        writer.get_mut().clear();
        writer.write(rows).map_err(io::Error::other)?;
        let piece = self.keep(range, writer.get_ref())?;
        self.pieces.lock().push(piece);
        Ok(())
    }

    fn keep(&self, range: usize, bytes: &[u8]) -> io::Result<Piece> {
        Ok(Piece { range, file_start: self.spool.append(bytes)?, len: bytes.len() as u64, digest: xxh3_64(bytes) })
    }

    /// To a load, the same rows in another `edition` are other content.
    pub fn finish(self, name: String, edition: u64, notes: Vec<String>) -> io::Result<Table> {
        let head = |schema| StreamWriter::try_new(Vec::new(), schema).map_err(io::Error::other);
        let marked = self.schema.as_ref().clone().with_metadata([("edition".to_owned(), edition.to_string())].into());
        let mut pieces = std::mem::take(&mut *self.pieces.lock());
        pieces.sort_by_key(|piece| piece.range);
        let chain = |digest, piece: &Piece| xxh3_64_with_seed(&piece.digest.to_le_bytes(), digest);
        let digest = pieces.iter().fold(xxh3_64(head(&self.schema)?.get_ref()), chain);
        pieces.insert(0, self.keep(0, head(&marked)?.get_ref())?);
        pieces.push(self.keep(0, &END_OF_STREAM)?);
        let extents = pieces.iter().scan(0, |end, piece| {
            *end += piece.len;
            Some(Extent { end: *end, file_start: piece.file_start })
        });
        let valueless =
            leaves(&self.schema).into_iter().filter(|leaf| !self.has_values[leaf.root].load(Ordering::Relaxed));
        let valueless = valueless.filter_map(|leaf| Some((leaf.name, leaf.column_type?))).collect();
        Ok(Table { valueless, name, bytes: Bytes::new(self.spool.file()?.clone(), extents.collect()), notes, digest })
    }
}
