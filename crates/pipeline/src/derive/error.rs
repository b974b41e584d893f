//! Why a derive stopped. What it had committed stays.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dataset(#[from] shardmill_dataset::Error),
    #[error(transparent)]
    Layer(#[from] shardmill_shard::Error),
    #[error(transparent)]
    Write(#[from] shardmill_write::Error),
    #[error(transparent)]
    Program(#[from] shardmill_extract::Error),
    #[error("{what}: {cause}")]
    Sql { what: String, cause: Box<shardmill_sql::Error> },
    #[error("there is no dataset {0}; load its rows first")]
    NoDataset(String),
    #[error("nothing says how to derive {0:?}; give --sql EXPR, or --exec COMMAND with --from COLS")]
    NoRecipe(String),
    #[error("{reader:?} is derived from {name:?}, but there is no such column; {hint}")]
    NoColumn { reader: String, name: String, hint: String },
    #[error("{0:?} cannot name a derived column; give a name that is not empty and has no space around it")]
    BadName(String),
    #[error("cannot read {path}, which the program depends on: {cause}")]
    File { path: String, cause: std::io::Error },
    #[error("a trial would take the place of the finished candidate of {0:?}; first --promote or --discard that")]
    TrialOverStaged(String),
    #[error("--rate cannot be kept by tasks on many machines; bound the executors and --workers instead")]
    RateElsewhere,
    #[error("{0} is not the file that the job was planned with; give every machine the same one")]
    OtherFile(String),
    #[error("--keys needs a dataset with a key; use --part to divide one without")]
    NoKey,
    #[error("{column:?} failed on all of the first {rows} rows, so nothing was changed: {first}")]
    AllFailed { column: String, rows: u64, first: String },
    #[error("field {field:?} holds {held} and {given}, and no type keeps both; declare one with --type")]
    Types { field: String, held: shardmill_schema::ColumnType, given: shardmill_schema::ColumnType },
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Layer(error.into())
    }
}
