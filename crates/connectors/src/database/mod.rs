//! PostgreSQL and MySQL: their tables as Arrow batches, and as targets.

mod address;
mod builder;
mod mysql;
mod postgres;
mod read;
mod render;
mod target;
mod tls;
mod watermark;

use std::time::Duration;

pub use address::Address;
pub use read::{Read, Selection, Sink, read};
pub use target::target;
pub use watermark::Mark;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A server that has vanished is noticed after about this long a silence.
const KEEPALIVE: Duration = Duration::from_secs(60);

type Result<T, E = Problem> = std::result::Result<T, E>;

/// Never has a password.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Error {
    pub place: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Usage(String),
    /// The server is down, busy or slow.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
    #[error("column {0:?} has a value that its type cannot hold")]
    Misfit(String),
    #[error("the server's answer is damaged")]
    Damaged,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

/// Runs a connection's futures on the calling thread, so that no row passes between threads.
struct Driver {
    runtime: tokio::runtime::Runtime,
    timeout: Option<Duration>,
}

impl Driver {
    fn new(timeout: Option<Duration>) -> Result<Self> {
        Ok(Self { runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?, timeout })
    }

    fn wait<T, E: Into<Problem>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        self.wait_for(self.timeout.unwrap_or(Duration::MAX), work)
    }

    fn wait_for<T, E: Into<Problem>>(&self, limit: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        let done = self.runtime.block_on(async { tokio::time::timeout(limit, work).await });
        let late = |_| Problem::Unavailable(format!("no answer in {}", humantime::format_duration(limit)));
        done.map_err(late)?.map_err(Into::into)
    }
}
