//! Why a job committed nothing.

use std::io;

use shardmill_formats::{Problem, Reason};
use shardmill_schema::ColumnType;

use crate::Note;

const UNFINISHED: &str = "\nNo line break ends this last line, so it may be only half written.";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] shardmill_formats::Error),
    #[error(transparent)]
    Dataset(#[from] shardmill_dataset::Error),
    #[error(transparent)]
    Layer(#[from] shardmill_shard::Error),
    #[error(transparent)]
    Alter(#[from] crate::AlterError),

    /// From a job or an engine of a higher crate.
    #[error(transparent)]
    Task(Box<dyn std::error::Error + Send + Sync>),
    #[error("a task or its result is not valid: {0}; plan the job again")]
    Json(serde_json::Error),
    #[error("it was stopped")]
    Stopped,
    /// No failure: the job has come to tasks that someone else is to run.
    #[error("its next tasks are planned")]
    Planned,

    #[error("{0} does not exist")]
    NoSuchFile(String),
    #[error("{0} holds or matches no files")]
    NoFiles(String),
    #[error("cannot list {path}: {cause}")]
    List { path: String, cause: io::Error },
    #[error("{0} is not a file, a folder, or an http(s), s3 or hdfs URL")]
    UnknownScheme(String),
    #[error("{0} is empty: there are no rows and no column names")]
    Empty(String),
    #[error(
        "{file} has no rows, and its first line, {line:?}, names none of the dataset's columns; it may not be data at \
         all, so leave it out"
    )]
    NotData { file: String, line: String },

    #[error("{place}: {problem}")]
    Input { place: String, problem: Problem },
    #[error("{place}: {reason}\n  | {}{}", .excerpt.replace(char::is_control, " "), if *.is_unfinished { UNFINISHED } else { "" })]
    BadRow { place: String, reason: Box<Reason>, excerpt: String, is_unfinished: bool },
    #[error("{first}\n{}", way_around_bad_rows(*.tolerated))]
    TooManyBadRows { first: Box<Error>, tolerated: u64 },
    #[error("{0}")]
    Ambiguous(Box<Note>),
    #[error("{0} changed while it was being read; load it once it is complete")]
    Changed(String),

    #[error("{flag} names the column {name:?}, but there is none; {}", advise_column(.similar))]
    NoSuchColumn { flag: &'static str, name: String, similar: Option<String> },
    #[error(
        "{flag} needs column {name:?} to be {needed}, but it is {found}; load into a new dataset, or pass --replace"
    )]
    WrongType { flag: &'static str, name: String, needed: String, found: ColumnType },

    #[error(
        "{0} was loaded before, with other content; pass --replace-source to load it instead of its earlier rows, \
         or --append to load it as well"
    )]
    KnownPath(String),
    #[error(
        "the content of {name} was loaded in version {version} with other options; give the same options, \
         or pass --replace-source to read it anew"
    )]
    OtherOptions { name: String, version: u64 },
    #[error("the earlier rows of {name} cannot be told from those of {other}; load all sources again with --replace")]
    SharedRows { name: String, other: String },
    #[error("the last line of {0} was half written when it was transformed; pass --replace-source to read it anew")]
    TransformedHalfRow(String),
    #[error("there is no dataset {0}; create it with: shardmill load {0} FILE --key COLS")]
    NoDataset(String),
    #[error("dataset {0} has no key, so its rows cannot be found; load it again with --replace --key COLS")]
    NoKey(String),
    #[error("dataset {dataset} has {stored}; to change that, load all its sources again with --replace")]
    OtherKey { dataset: String, stored: String },
    #[error("--order-by chooses among rows with the same key, so it needs --key")]
    OrderWithoutKey,
    #[error("{file} has no column {name:?}, which is the dataset's key; {}", advise_key(.similar))]
    KeyNotInSource { file: String, name: String, similar: Option<String> },
    #[error("{edit:?} is {offered}, {}", advise_list(*.column))]
    ListEdit { edit: String, offered: ColumnType, column: Option<ColumnType> },
    #[error(
        "--replace-source does not apply to a keyed dataset: without it, new content is applied by key; \
         --replace also removes the rows that the sources lack"
    )]
    ReplaceSourceByKey,
    #[error(
        "this would drop {dropped} of the dataset's {rows} rows, so nothing was loaded; \
         if the sources are complete, pass --force"
    )]
    DropsMost { dropped: u64, rows: u64 },
    #[error(
        "version {version} updated rows after {file} was written, and loading it would undo that; \
         pass --as-of with the time of the export, or --as-of {}, to keep the updates since; \
         or --as-of {newest} to let the file overrule them", version - 1
    )]
    NeedsAsOf { file: String, version: u64, newest: u64 },
    #[error(
        "{file} is older than every version that gc has kept, so loading it might undo updates; load a newer export, \
         or pass --as-of {newest} to let the file overrule them"
    )]
    OlderThanHistory { file: String, newest: u64 },
    #[error(
        "the updates since version {as_of} cannot be kept by a load that changes the key, the ordering column, \
         the time column or a type; pass --as-of {newest} to let the sources overrule them"
    )]
    CannotReapply { as_of: u64, newest: u64 },
    #[error("the transform failed: {0}")]
    Transform(Box<dyn std::error::Error + Send + Sync>),
    /// It could be planned, so the cause is most likely one of the values.
    #[error("the transform failed: {0}")]
    TransformOfRow(Box<dyn std::error::Error + Send + Sync>),
    #[error("none of the first {count} messages can be read, so nothing was stored. {place}: {reason}")]
    NoGoodMessage { count: usize, place: String, reason: Box<Reason> },
}

fn way_around_bad_rows(tolerated: u64) -> String {
    match tolerated {
        0 => "Nothing was loaded. To load the other rows and keep up to N bad ones aside, pass --max-rejects N.".into(),
        _ => format!(
            "Nothing was loaded: this is the first of more than {tolerated} bad rows, the limit set by --max-rejects."
        ),
    }
}

fn advise_key(similar: &Option<String>) -> String {
    similar.as_ref().map_or("add it".into(), |name| format!("if {name:?} is meant, rename it"))
}

fn advise_list(column: Option<ColumnType>) -> String {
    match column {
        Some(column) => format!("which does not fit its column, of type {column}; only lists can be added to"),
        None => "not a list; write its values as an array, such as [\"a\"]".into(),
    }
}

fn advise_column(similar: &Option<String>) -> String {
    similar.as_ref().map_or("check its spelling".into(), |name| format!("did you mean {name:?}?"))
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Layer(error.into())
    }
}

impl Error {
    pub fn task(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Task(cause.into())
    }

    /// Whether the same task may well succeed if it is simply run again.
    pub(crate) fn is_transient(&self) -> bool {
        use io::ErrorKind::*;
        let cause = match self {
            Self::Source(shardmill_formats::Error::Read { cause, .. })
            | Self::Layer(shardmill_shard::Error::Write(cause)) => cause,
            _ => return false,
        };
        matches!(cause.kind(), Interrupted | TimedOut | ConnectionReset | ConnectionAborted | StaleNetworkFileHandle)
    }
}
