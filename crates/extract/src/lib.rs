//! A pool of long-lived programs that compute a value for each row.
//!
//! [`start`] gives a [`Feed`] for the rows and the [`Answers`] to them. Each worker is a thread that takes
//! rows from one queue and tends one process at a time; `worker.rs` says how it deals with programs that
//! buffer, crash or hang.

mod answers;
mod feed;
mod flight;
mod options;
mod pace;
mod process;
mod protocol;
mod queue;
mod session;
mod terminal;
mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use answers::{Answered, Answers, Next};
pub use feed::Feed;
pub use options::{PoolOptions, parse_size};
use shardmill_schema::ColumnType;

/// An extractor, and what is known about its values.
///
/// Types are given by field: `""` is the plain value, `"a.b"` a field of an object.
#[derive(Clone)]
pub struct Program {
    /// It is run by `sh -c`.
    pub command: String,
    /// Its working folder.
    pub folder: PathBuf,
    pub options: PoolOptions,
    /// Types that are fixed.
    pub declared: Vec<(String, ColumnType)>,
    /// The types of values that this same program has given before. They may widen.
    pub stored: Vec<(String, ColumnType)>,
}

/// What ends a pool. A failure of one row is none of these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the extractor's pool has been stopped")]
    Stopped,
    #[error("cannot run the extractor: {0}")]
    Io(#[from] io::Error),
    #[error("the extractor did not start: {0}")]
    Startup(String),
    #[error("the extractor failed on each of its first {rows} rows, so the job was stopped; the first: {first}")]
    FailsOnEverything { rows: usize, first: String },
    #[error("the extractor broke the protocol: {0}")]
    Protocol(String),
    #[error("cannot send rows to the extractor: {0}")]
    Encode(String),
    #[error("cannot store the extractor's values: {0}")]
    Values(String),
    #[error("a thread of the extractor's pool panicked; this is a bug in Shardmill")]
    Panicked,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Sets a pool up. Its processes start when there are rows for them.
pub fn start(program: &Program) -> Result<(Feed, Answers)> {
    let queue = Arc::new(queue::Queue::new(&program.options));
    let mut answers = Answers::new(queue.clone(), program);
    for number in 0..program.options.workers() {
        let worker = worker::Worker::new(number, program.clone(), queue.clone());
        answers.threads.push(std::thread::Builder::new().name(format!("extractor-{number}")).spawn(|| worker.run())?);
    }
    Ok((Feed::new(queue), answers))
}
