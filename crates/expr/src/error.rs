//! Failures of binding an expression or a statement.

use datafusion::common::DataFusionError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot parse the SQL: {0}")]
    Syntax(String),
    /// `candidates` has the names that are in scope.
    #[error("there is no column {name}")]
    UnknownColumn { name: String, candidates: Vec<String> },
    /// The statement is wrong, and PostgreSQL refuses it too.
    #[error("{0}")]
    Invalid(String),
    /// Names a valid construct that is not implemented.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// Names the limit and its value.
    #[error("{0}")]
    Limit(String),
    #[error(transparent)]
    Engine(#[from] DataFusionError),
}

/// Returns [`Error::Invalid`] with a formatted message.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { Err($crate::Error::Invalid(format!($($message)*))) };
}

/// Returns [`Error::Unsupported`] with the formatted name of the construct.
#[macro_export]
macro_rules! unsupported {
    ($($construct:tt)*) => { Err($crate::Error::Unsupported(format!($($construct)*))) };
}
