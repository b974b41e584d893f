use std::io;
use std::path::PathBuf;

use shardmill_imhotep::convert;

/// Why a run cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{flag} is {location}, which is not a folder; create it first")]
    NoFolder { flag: &'static str, location: String },
    #[error("{0} is the same folder as --index-loc, so its files would be converted again; give another")]
    SameAsIndex(&'static str),
    #[error("{0} must be a local folder, or start with hdfs:, s3n:// or s3a://")]
    Scheme(&'static str),
    /// Without the parser's words, which may quote a secret.
    #[error("{} is not a Hadoop configuration; check that it is well-formed XML", .0.display())]
    BadSite(PathBuf),
    #[error("cannot read {}: {cause}", .file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error(transparent)]
    Store(#[from] shardmill_store::Error),
}

/// What is wrong with a file, such that trying it again would not help.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "its name gives no time range; its digits must be yyyyMMdd, yyyyMMdd.HH or yyyyMMdd.HH-yyyyMMdd.HH, in UTC-6"
    )]
    NoRange,
    #[error("it needs a header and at least one row")]
    NoRows,
    #[error("its gzip data is cut short or damaged ({0}); send a whole copy")]
    Gzip(io::Error),
    #[error("line {0}: the text is not UTF-8; save the file as UTF-8")]
    NotUtf8(u64),
    #[error("line {0}: a quote is not closed at the end of its cell; close it, and double any quote within a cell")]
    Quote(u64),
    #[error("line {0}: the row runs past 64 MB; look for a quote that is never closed")]
    LongRow(u64),
    #[error(transparent)]
    Rows(convert::Error),
    #[error(
        "its range overlaps that of {0}, and Imhotep would serve only one of the two; name the file for a range that \
         is free, or remove that shard first"
    )]
    Overlaps(String),
    #[error(
        "{shard} has the same range and was made from {from}, whose rows this file would hide; send both files' rows \
         under that name, or remove that shard first"
    )]
    Hides { shard: String, from: String },
    #[error(
        "{0} has the same range, and nothing tells that it was made from a file of this name; to replace it, remove it \
         first, or put the earlier file back in --success-loc"
    )]
    HidesUnknown(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Such as a full disk. The file is not to blame.
    #[error(transparent)]
    Trouble(#[from] io::Error),
}

impl From<convert::Error> for Failure {
    fn from(error: convert::Error) -> Self {
        match error {
            convert::Error::Input { .. } => Refusal::Rows(error).into(),
            other => io::Error::other(other).into(),
        }
    }
}

impl From<shardmill_imhotep::Error> for Failure {
    fn from(error: shardmill_imhotep::Error) -> Self {
        io::Error::other(error).into()
    }
}

impl From<shardmill_store::Error> for Failure {
    fn from(error: shardmill_store::Error) -> Self {
        Self::Trouble(error.into())
    }
}
