//! What can go wrong, sorted by what the caller should do next.

use arrow::error::ArrowError;
use shardmill_schema::ColumnType;

use crate::FORMAT_VERSION;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file} is damaged: {what} at byte {offset}; restore that file from a backup or load its sources again")]
    Damaged { file: String, offset: u64, what: &'static str },
    #[error("{file} has layer format {version}, and this program reads up to {FORMAT_VERSION}; upgrade Shardmill")]
    TooNew { file: String, version: u32 },
    #[error("cannot read {file}: {source}")]
    Read { file: String, source: std::io::Error },
    #[error("cannot write a layer: {0}")]
    Write(#[from] std::io::Error),
    #[error("a column holds {held} values and cannot also take {given} values")]
    Mismatch { held: ColumnType, given: ColumnType },
    #[error("one shard cannot hold that many {0}; load the input in smaller files")]
    TooLarge(&'static str),
    /// An expression given by the caller failed.
    #[error(transparent)]
    Expression(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

/// Bytes that pass their checksum and still do not follow the format. The reader adds file and offset.
#[derive(Debug)]
pub(crate) struct Malformed;
