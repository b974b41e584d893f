//! Failures of a statement, in the user's terms.

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

use crate::suggest::{likeliest, listing};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot parse the SQL: {0}")]
    Syntax(String),
    #[error(
        "SQL here only reads: use SELECT, EXPLAIN or DESCRIBE; `shardmill list`, `describe`, `load`, `update`, `delete` and `export` do the rest"
    )]
    NotAQuery,
    #[error("there is no dataset {name} in {store}; {hint}")]
    UnknownDataset { name: String, store: String, hint: String },
    #[error("there is no column {name}; {hint}")]
    UnknownColumn { name: String, hint: String },
    #[error("version {version} of {dataset} has no shard {id}; `shardmill shards --at {version}` lists those it has")]
    UnknownShard { dataset: String, version: u64, id: u64 },
    #[error("overflow: {0}; cast a value to double, or to decimal(38,0) for exact results")]
    Overflow(String),
    #[error("the query needs more memory than it may use, even with spilling; raise --memory ({0})")]
    Memory(String),
    #[error("{0}, so this would be wrong; finish it with `shardmill derive`{1}")]
    Unfinished(Box<crate::Unfinished>, &'static str),
    #[error("dataset {0} has no published version yet; `shardmill run` publishes one once its checks pass")]
    Unpublished(String),
    #[error("{0}")]
    Denied(String),
    #[error("this replica cannot open dataset {0} at present; `shardmill status` says why")]
    Unavailable(String),
    #[error("cancelled")]
    Cancelled,
    #[error("the statement failed with an internal error: {0}")]
    Panic(String),
    #[error(transparent)]
    Dataset(#[from] shardmill_dataset::Error),
    #[error(transparent)]
    File(#[from] shardmill_write::Error),
    #[error("cannot start the query engine: {0}")]
    Start(std::io::Error),
    /// Names the limit and its value.
    #[error("{0}")]
    Limit(String),
    /// Anything else that planning or running the statement reports.
    #[error("{0}")]
    Statement(String),
}

impl From<shardmill_expr::Error> for Error {
    fn from(error: shardmill_expr::Error) -> Self {
        use shardmill_expr::Error as Planning;
        match error {
            Planning::Syntax(message) => Self::Syntax(message),
            Planning::UnknownColumn { name, candidates } => {
                let candidates: Vec<_> = candidates.iter().map(String::as_str).collect();
                let hint = likeliest(&name, &candidates)
                    .or_else(|| Some(format!("{}; text goes in 'single quotes'", listing(&candidates, "columns")?)))
                    .unwrap_or_else(|| "put text in 'single quotes', and name a table with FROM".to_owned());
                Self::UnknownColumn { name, hint }
            }
            Planning::Limit(message) => Self::Limit(message),
            Planning::Engine(error) => error.into(),
            Planning::Invalid(_) | Planning::Unsupported(_) => Self::Statement(error.to_string()),
        }
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        Self::Syntax(match error {
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => message,
            ParserError::RecursionLimitExceeded => "it is nested too deeply".to_owned(),
        })
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<shardmill_shard::Error> for Error {
    fn from(error: shardmill_shard::Error) -> Self {
        Self::Dataset(error.into())
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::ArrowError(cause, _) => match &**cause {
                ArrowError::ArithmeticOverflow(what) => {
                    Self::Overflow(format!("{} is out of range", what.trim_start_matches("Overflow happened on: ")))
                }
                ArrowError::DivideByZero => Self::Statement("division by zero; x / nullif(y, 0) gives NULL".to_owned()),
                ArrowError::CastError(message)
                | ArrowError::ComputeError(message)
                | ArrowError::InvalidArgumentError(message)
                | ArrowError::ParseError(message) => Self::Statement(cut_debug_output(message).to_owned()),
                other => Self::Statement(cut_debug_output(&other.to_string()).to_owned()),
            },
            DataFusionError::ResourcesExhausted(message) => {
                Self::Memory(message.lines().next().unwrap_or_default().to_owned())
            }
            DataFusionError::NotImplemented(message) => {
                Self::Statement(format!("this statement is not supported: {}", cut_debug_output(message)))
            }
            DataFusionError::Internal(message) => {
                Self::Statement(format!("the engine cannot run this statement: {}", cut_debug_output(message)))
            }
            DataFusionError::Execution(message) => Self::Statement(message.clone()),
            root => Self::Statement(cut_debug_output(&root.message()).to_owned()),
        }
    }
}

/// The part of one of DataFusion's messages before it prints a Rust value.
fn cut_debug_output(message: &str) -> &str {
    let first_line = message.lines().next().unwrap_or_default();
    let Some(brace) = first_line.find(" { ") else { return first_line };
    let first_type = first_line[..brace].find('(').unwrap_or(brace);
    first_line[..first_type].trim_end_matches(char::is_alphanumeric).trim_end_matches([' ', ':'])
}
