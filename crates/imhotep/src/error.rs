use std::io;
use std::path::Path;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] shardmill_store::Error),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    #[error("{file} is damaged at byte {offset}: {problem}; get a whole copy of the shard")]
    Damaged { file: String, offset: u64, problem: String },
    #[error("{file}:{line}: {problem}")]
    Line { file: String, line: usize, problem: String },
    #[error("{shard} cannot be read as a Flamdex shard: {problem}")]
    NotFlamdex { shard: String, problem: String },
    #[error("{0} is not a finished sqar: its metadata.txt is missing or empty; wait for its writer, or pack it again")]
    Unfinished(String),
    #[error("{0} is a symbolic link, which could lead out of the shard; put the file itself there")]
    Link(String),
    #[error("a sqar cannot hold a file named {0:?}; rename or remove it")]
    MemberName(String),
    #[error("{0} exists; remove it or choose another name")]
    Exists(String),
    #[error("{0:?} is not a field name: use up to 200 letters, digits and _, and do not begin with a digit")]
    FieldName(String),
    #[error(
        "the value that sorts first in field {field} has {bytes} bytes, and Imhotep's index takes 65,509; \
         shorten it or leave the field out"
    )]
    LongTerm { field: String, bytes: usize, document: u32 },
    #[error("a shard holds at most 2,147,483,647 documents; use shorter time ranges")]
    TooManyDocuments,
    #[error("column {column:?} is {found}, which Flamdex cannot hold; select its parts, or cast it to text")]
    ColumnType { column: String, found: String },
    #[error("column {column:?} cannot be written: {cause}; cast it to text")]
    Value { column: String, cause: arrow::error::ArrowError },
    #[error(
        "row {row} has no time from the years 1 to 9999 in column {column:?}, so no shard can hold it; \
         export a SELECT that leaves such rows out or gives them a time with coalesce"
    )]
    NoTime { column: String, row: u64 },
    #[error(
        "the new shard {new} would overlap {existing}, and Imhotep would read only one of them; \
         remove that shard or export to another folder"
    )]
    Overlap { new: String, existing: String },
    #[error("daemons read only sqars from S3 and HDFS; use --format sqar, or a local folder")]
    RemoteFlamdex,
}

/// For `map_err`.
pub(crate) fn failed<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| shardmill_store::Error::Io { action, file: path.display().to_string(), cause }.into()
}
