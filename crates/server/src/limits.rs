//! What one client may take, and the queue before the engine.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result};

/// For a statement with its parameters, and any other request but an upload.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Beyond this, a client is better served by another replica.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Clients that try again at once would otherwise keep the cores busy with refusals.
const REFUSAL_DELAY: Duration = Duration::from_millis(100);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Cancel a query that has not been answered in this time
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_time)]
    pub timeout: Duration,

    /// Drop a client that stops sending its request, or taking its answer, for this long
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_time)]
    pub stall_timeout: Duration,

    /// The queries that may run at once [default: 4 for each core]
    #[arg(long, value_name = "N")]
    pub max_queries: Option<NonZeroU16>,

    /// The queries that may wait for their turn, for up to 2 seconds; others are refused
    #[arg(long, value_name = "N", default_value_t = 32)]
    pub max_waiting: u16,

    /// The connections that may be open, for each protocol
    #[arg(long, value_name = "N", default_value = "1000")]
    pub max_connections: NonZeroU16,

    /// The largest file that may be uploaded
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = parse_size)]
    pub max_upload: u64,
}

fn parse_time(written: &str) -> Result<Duration, &'static str> {
    let usable = Duration::from_millis(1)..=Duration::from_secs(7 * 86_400);
    shardmill_formats::parse_duration(written)
        .ok()
        .filter(|time| usable.contains(time))
        .ok_or("expected 1ms to 7d, such as 30s")
}

fn parse_size(written: &str) -> Result<u64, &'static str> {
    shardmill_extract::parse_size(written).ok_or("expected a size such as 512MB or 4GB")
}

/// Lets a fixed number of jobs run and a few wait, and refuses the rest.
pub struct Gate {
    what: &'static str,
    size: usize,
    running: Arc<Semaphore>,
    waiting: Semaphore,
}

/// The right to run, until it is dropped.
pub type Turn = OwnedSemaphorePermit;

impl Gate {
    pub fn new(what: &'static str, size: usize, waiting: usize) -> Self {
        Self { what, size, running: Arc::new(Semaphore::new(size)), waiting: Semaphore::new(waiting) }
    }

    pub fn enter_now(&self) -> Result<Turn> {
        self.running.clone().try_acquire_owned().map_err(|_| Error::Busy(self.what))
    }

    pub async fn enter(&self) -> Result<Turn> {
        if let Ok(turn) = self.enter_now() {
            return Ok(turn);
        }
        let Ok(_place) = self.waiting.try_acquire() else {
            tokio::time::sleep(REFUSAL_DELAY).await;
            return Err(Error::Busy(self.what));
        };
        let turn = tokio::time::timeout(LONGEST_WAIT, self.running.clone().acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or(Error::Busy(self.what))
    }

    pub fn running(&self) -> usize {
        self.size - self.running.available_permits()
    }
}
