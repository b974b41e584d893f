//! Formats that bring their own types: Parquet and Arrow IPC.

mod flatten;
mod guard;
mod ipc;
mod parquet;
pub(crate) mod render;

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
pub use flatten::stored_columns;
pub(crate) use flatten::{Leaf, leaves};
use guard::guard;
pub use guard::is_panic_handled;
use shardmill_schema::{ColumnType, MAX_COLUMNS};

use crate::source::Bytes;
use crate::{Format, Problem};

/// Few enough that a batch of a wide table stays in the processor's cache.
const BATCH_ROWS: usize = 8192;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>;

#[derive(Clone, Debug)]
enum Kind {
    Parquet(parquet::File),
    Ipc(ipc::File),
}

#[derive(Clone, Debug)]
pub(crate) struct Columnar {
    kind: Kind,
    pub schema: SchemaRef,
    /// The row at which each row group or batch ends.
    group_ends: Vec<u64>,
    /// Its size without compression.
    plain_bytes: u64,
}

impl Columnar {
    pub fn detect(head: &[u8]) -> Option<Format> {
        match head {
            // The fifth byte keeps a text file that begins with these letters from matching.
            [b'P', b'A', b'R', b'1', 0x00..0x09 | 0x10..0x20, ..] => Some(Format::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Some(Format::Arrow),
            _ => None,
        }
    }

    pub fn open(format: Format, bytes: Bytes) -> Result<Self, Problem> {
        let columnar =
            guard(format, || if format == Format::Parquet { parquet::open(bytes) } else { ipc::open(bytes) })?;
        let leaves = leaves(&columnar.schema);
        if leaves.len() > MAX_COLUMNS {
            return Err(Problem::too_many_columns(leaves.iter().map(|leaf| leaf.name.as_str())));
        }
        Ok(columnar)
    }

    pub fn format(&self) -> Format {
        if matches!(self.kind, Kind::Parquet(_)) { Format::Parquet } else { Format::Arrow }
    }

    pub fn rows(&self) -> u64 {
        self.group_ends.last().copied().unwrap_or(0)
    }

    pub fn work(&self) -> u64 {
        // A value in a dictionary takes less room than work.
        self.plain_bytes.max(self.rows().saturating_mul(self.schema.fields().len() as u64 * 6))
    }

    pub fn types(&self) -> Vec<(String, ColumnType)> {
        leaves(&self.schema).into_iter().filter_map(|leaf| Some((leaf.name, leaf.column_type?))).collect()
    }

    /// The end of a group if one is close, because reading can begin there without skipping rows.
    pub fn boundary_near(&self, wanted: u64, tolerance: u64) -> u64 {
        let nearest = self.group_ends.iter().copied().min_by_key(|end| end.abs_diff(wanted));
        nearest.filter(|end| end.abs_diff(wanted) <= tolerance).unwrap_or(wanted)
    }

    /// The given top-level columns of some rows.
    pub fn read(
        &self,
        bytes: Bytes,
        rows: Range<u64>,
        columns: Vec<usize>,
    ) -> impl Iterator<Item = Result<RecordBatch, Problem>> {
        let rows = rows.start.min(self.rows())..rows.end.min(self.rows());
        let first = self.group_ends.partition_point(|&end| end <= rows.start);
        let last = self.group_ends.partition_point(|&end| end < rows.end);
        let skipped = (rows.start - first.checked_sub(1).map_or(0, |before| self.group_ends[before])) as usize;
        let mut left = (rows.end - rows.start) as usize;
        let format = if matches!(self.kind, Kind::Parquet(_)) { Format::Parquet } else { Format::Arrow };
        let mut batches = guard(format, || match &self.kind {
            _ if left == 0 => Ok(Box::new(std::iter::empty()) as Batches),
            Kind::Parquet(file) => file.read(bytes, first..last + 1, skipped..skipped + left, columns),
            Kind::Ipc(file) => file.read(bytes, first..last + 1, skipped..skipped + left, columns),
        });
        std::iter::from_fn(move || {
            let missing = || ArrowError::ParseError("it has fewer rows than it declares".into());
            let batch = match &mut batches {
                _ if left == 0 => return None,
                Ok(batches) => guard(format, || batches.next().unwrap_or_else(|| Err(missing()))),
                Err(problem) => Err(problem.clone()),
            };
            left = batch.as_ref().map_or(0, |batch| left.saturating_sub(batch.num_rows()));
            Some(batch)
        })
    }
}

fn running_totals(counts: impl Iterator<Item = i64>) -> Vec<u64> {
    let add = |total: &mut u64, count: i64| {
        *total = total.saturating_add(count.max(0) as u64);
        Some(*total)
    };
    counts.scan(0, add).collect()
}
