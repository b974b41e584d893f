//! Why a request was not answered, sorted by what the client can do about it.

use std::time::Duration;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use shardmill_formats::output::WriteError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Sql(#[from] shardmill_sql::Error),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(u64),
    #[error("the server is at its limit of {0}; try again in a moment")]
    Busy(&'static str),
    #[error("cancelled at the time limit of {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
}

impl From<shardmill_store::Error> for Error {
    fn from(error: shardmill_store::Error) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<shardmill_dataset::Error> for Error {
    fn from(error: shardmill_dataset::Error) -> Self {
        Self::Sql(error.into())
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::Sql(error.into())
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Sql(error.into())
    }
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<shardmill_pipeline::Error> for Error {
    fn from(error: shardmill_pipeline::Error) -> Self {
        use shardmill_pipeline::Error::{Dataset, Sql, Write};
        match error {
            Dataset(cause) | Write(shardmill_write::Error::Dataset(cause)) => cause.into(),
            Sql(cause) => cause.into(),
            Write(cause) => Self::Invalid(cause.to_string()),
            other => Self::Internal(other.to_string()),
        }
    }
}

impl Error {
    /// The HTTP status, and the SQLSTATE for Postgres clients.
    pub(crate) fn codes(&self) -> (u16, &'static str) {
        use shardmill_dataset::Error as Stored;
        use shardmill_sql::Error as Sql;
        match self {
            Self::Sql(
                Sql::UnknownDataset { .. } | Sql::Dataset(Stored::NoVersion { .. } | Stored::NoVersionAt { .. }),
            )
            | Self::NotFound(_) => (404, "42P01"),
            Self::Sql(Sql::Denied { .. }) | Self::Forbidden(_) => (403, "42501"),
            Self::Sql(Sql::Dataset(Stored::Conflict(_))) | Self::Conflict(_) => (409, "40001"),
            Self::Sql(Sql::Dataset(Stored::BadName(_) | Stored::TooManyColumns(_) | Stored::Derive(_)))
            | Self::Invalid(_) => (400, "22023"),
            Self::Sql(Sql::Dataset(_) | Sql::Start(_) | Sql::Panic(_)) | Self::Internal(_) => (500, "XX000"),
            Self::Sql(Sql::Unavailable(_)) | Self::Unavailable(_) => (503, "57P03"),
            Self::Sql(Sql::Syntax(_)) => (400, "42601"),
            Self::Sql(Sql::NotAQuery) => (400, "25006"),
            Self::Sql(Sql::UnknownColumn { .. }) => (400, "42703"),
            Self::Sql(Sql::Overflow(_)) => (400, "22003"),
            Self::Sql(Sql::Memory(_)) => (400, "53200"),
            Self::Sql(Sql::Cancelled) => (400, "57014"),
            Self::Sql(Sql::Limit(_)) => (400, "54001"),
            Self::Sql(Sql::Statement(message)) => (400, find_sqlstate(message)),
            Self::Sql(_) => (400, "42000"),
            Self::Unauthorized(_) => (401, "28P01"),
            Self::TooLarge(_) => (413, "54000"),
            Self::Busy(_) => (429, "53300"),

            Self::Timeout(_) => (504, "57014"),
        }
    }
}

/// An error that is raised while a statement runs passes through DataFusion as text, so only its words tell its class.
fn find_sqlstate(message: &str) -> &'static str {
    const SQLSTATES: [(&str, &str); 15] = [
        ("cannot cast '", "22P02"),
        ("try_cast gives NULL", "22P02"),
        ("division by zero", "22012"),
        ("there is no function ", "42883"),
        ("there is no operator ", "42883"),
        ("cannot compare ", "42883"),
        ("there is no table ", "42P01"),
        ("there is no setting ", "42704"),
        ("there is no time zone ", "22023"),
        ("is not supported", "0A000"),
        (" the limit of ", "54000"),
        ("out of range", "22003"),
        ("more than one row", "21000"),
        ("ambiguous", "42702"),
        ("GROUP BY", "42803"),
    ];
    SQLSTATES.iter().find(|(words, _)| message.contains(words)).map_or("42000", |(_, sqlstate)| sqlstate)
}
