//! Failures, sorted by what the caller can do about them.

use shardmill_schema::{ColumnType, MAX_COLUMNS};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] shardmill_store::Error),
    #[error(transparent)]
    Layer(#[from] shardmill_shard::Error),
    #[error("{file} is damaged: {problem}; restore it from a copy of the store")]
    Damaged { file: String, problem: String },
    #[error("{file} has format version {found}, but this build reads version {supported}; upgrade shardmill")]
    Format { file: String, found: u32, supported: u32 },
    #[error("{0:?} cannot name a dataset; use up to 128 letters, digits, _ and -, starting with a letter, digit or _")]
    BadName(String),
    #[error("dataset {dataset} has no version {wanted}; its newest is {newest}, and gc removes old ones")]
    NoVersion { dataset: String, wanted: u64, newest: u64 },
    #[error("dataset {dataset} has no version as old as {wanted}; `shardmill history {dataset}` lists its versions")]
    NoVersionAt { dataset: String, wanted: String },
    #[error("the dataset would have {0} columns; the limit is {MAX_COLUMNS}")]
    TooManyColumns(usize),
    #[error(transparent)]
    Derive(#[from] crate::DeriveError),
    #[error("cannot keep the SQL columns current: {0}")]
    Formula(Box<dyn std::error::Error + Send + Sync>),
    /// Nothing was committed. The job may be planned again from the newest version.
    #[error("nothing was committed, because {0}")]
    Conflict(#[from] Conflict),
    /// The store failed at the moment of the commit. The transaction's files must be kept.
    #[error("version {version} of {dataset} may have been committed; check `shardmill history {dataset}`: {cause}")]
    Uncertain { dataset: String, version: u64, cause: Box<Error> },
    #[error("this command stalled for so long that gc took it for dead; run it again")]
    ClaimExpired,
    #[error(
        "{0} has no trace of this job: either this machine does not share that store, or the job has ended or expired; \
         use a store that all machines reach, and plan the job again"
    )]
    NoJob(String),
    #[error("this machine's clock is more than an hour behind that of the one which planned the job; set it")]
    ClockBehind,
    /// A fault of the calling code.
    #[error("the commit is inconsistent: {0}; please report this bug")]
    Inconsistent(String),
}

/// Why a transaction does not fit the version that it would follow.
#[derive(Debug, thiserror::Error)]
pub enum Conflict {
    #[error("another command loaded or removed the same source meanwhile")]
    Source,
    #[error("another command changed the same rows meanwhile")]
    Rows,
    #[error("another command renamed, dropped or replaced column {0:?} meanwhile")]
    Column(String),
    #[error("column {column:?} is {stored} and the new rows hold {offered}, and no type keeps all values of both")]
    Type { column: String, stored: ColumnType, offered: ColumnType },
    #[error("the dataset's time column is {stored:?}, not {offered:?}")]
    TimeColumn { stored: String, offered: String },
    #[error("another command changed or removed the definition of {0:?} meanwhile")]
    Definition(String),
    #[error("the candidate of {column:?} is not complete: {pending} rows are pending and {failed} have failed")]
    Incomplete { column: String, pending: u64, failed: u64 },
    #[error("another command has taken the same input meanwhile, or the input has changed")]
    Cursor,
    #[error("the dataset was dropped meanwhile")]
    Dropped,
    #[error("another gc is at work on the dataset")]
    Collecting,
}
