//! Why a pipeline cannot be read, or a dataset of it was not brought up to date.

use std::io;
use std::path::PathBuf;

use crate::options::Bound;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
    #[error(transparent)]
    Rollout(#[from] crate::rollout::Error),
    #[error(transparent)]
    Database(#[from] shardmill_connectors::database::Error),
    #[error("{0}")]
    HBase(String),
    #[error(transparent)]
    Stream(#[from] crate::stream::Error),
    #[error(transparent)]
    Sync(#[from] crate::sync::Error),
    #[error("there is no {}; `shardmill init DATA_FILE` writes one", .0.display())]
    NoFile(PathBuf),
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    /// A mistake in the pipeline file.
    #[error("{place}: {problem}")]
    File { place: String, problem: String },

    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] shardmill_store::Error),
    #[error(transparent)]
    Dataset(#[from] shardmill_dataset::Error),
    #[error(transparent)]
    Write(#[from] shardmill_write::Error),
    #[error(transparent)]
    Sql(#[from] shardmill_sql::Error),
    #[error(transparent)]
    Output(#[from] shardmill_formats::output::WriteError),
    #[error(transparent)]
    Derive(#[from] crate::derive::Error),

    #[error("it does not exist, and has no `load`, `inbox`, `stream` or `sql` to make it from")]
    NoSource,
    #[error(
        "its rows must be made anew, which would lose those from {0}, as that is not among its sources now; \
         bring that back, or set replace = true to drop those rows"
    )]
    WouldLoseRows(String),
    #[error("it would be built from values that are not there yet: {0}")]
    PendingInput(String),
    #[error("its derived columns are not complete: {0}")]
    Incomplete(String),
    #[error("it would fall from {before} rows to {after}, which is more than max_drop ({bound}) allows")]
    Shrunk { before: u64, after: u64, bound: Bound },
    #[error("{place}: the check {problem}\n  | {sql}")]
    Check { place: String, sql: String, problem: String },
    #[error("another run has worked on it meanwhile; run again when that one has ended")]
    Overtaken,
    #[error("there is no folder {0}; an inbox has its files in INBOX/incoming/DATASET/")]
    NoInbox(String),
    #[error("{0} is inside the folder of incoming files, so its files would be taken again; choose another")]
    InsideIncoming(String),
    #[error("its on_version command ended with {status}: {said}")]
    Notice { status: std::process::ExitStatus, said: String },
    #[error("it was stopped; the next run goes on from here")]
    Stopped,
}
