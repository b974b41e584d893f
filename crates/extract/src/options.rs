//! The flags of every command that runs a program over rows.

use std::num::NonZeroUsize;
use std::time::Duration;

const RETRIES: u32 = 2;
const STARTUP_TIMEOUT: Duration = Duration::from_secs(600);
const ROW_TIMEOUT: Duration = Duration::from_secs(300);
const BATCH_SIZE: usize = 256;
const MOST_WORKERS: usize = 1024;

/// How a pool runs its program. Whatever is left unset takes its default.
#[derive(clap::Args, Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct PoolOptions {
    /// How many copies of the program to run; each finds its number in SHARDMILL_WORKER [default: one for each core]
    #[arg(long, value_name = "N", value_parser = parse_workers)]
    pub workers: Option<usize>,

    /// How often a row is tried again after an error, a crash or a timeout [default: 2]
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,

    /// How long the program may take before it reads its first row [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    pub startup_timeout: Option<Duration>,

    /// How long the program may take over one row, or over one batch with --arrow [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    pub row_timeout: Option<Duration>,

    /// End a worker that holds more memory than this, such as 2GB, counting its child processes
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub worker_memory: Option<u64>,

    /// The most rows a second that all workers together are sent, retries included
    #[arg(long, value_name = "ROWS", value_parser = parse_rate)]
    pub rate: Option<f64>,

    /// Exchange Arrow IPC streams with the program instead of JSON lines
    #[arg(long)]
    pub arrow: bool,

    /// The most rows in one Arrow batch [default: 256]
    #[arg(long, value_name = "ROWS", requires = "arrow")]
    pub batch_size: Option<NonZeroUsize>,
}

impl PoolOptions {
    pub fn workers(&self) -> usize {
        self.workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)).max(1)
    }

    pub(crate) fn retries(&self) -> u32 {
        self.retries.unwrap_or(RETRIES)
    }

    pub(crate) fn startup_timeout(&self) -> Duration {
        self.startup_timeout.unwrap_or(STARTUP_TIMEOUT)
    }

    pub(crate) fn row_timeout(&self) -> Duration {
        self.row_timeout.unwrap_or(ROW_TIMEOUT)
    }

    /// The rows that the program answers at once.
    pub(crate) fn batch_size(&self) -> usize {
        if self.arrow { self.batch_size.map_or(BATCH_SIZE, usize::from) } else { 1 }
    }
}

fn parse_workers(written: &str) -> Result<usize, String> {
    let workers = written.parse().ok().filter(|workers| (1..=MOST_WORKERS).contains(workers));
    workers.ok_or_else(|| format!("expected a number from 1 to {MOST_WORKERS}"))
}

fn parse_timeout(written: &str) -> Result<Duration, &'static str> {
    let seconds = written.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let timeout = seconds.or_else(|| shardmill_formats::parse_duration(written).ok());
    let is_usable = |timeout: &Duration| !timeout.is_zero() && *timeout <= shardmill_formats::LONGEST_DURATION;
    timeout.filter(is_usable).ok_or("expected a time above zero, such as 500ms, 30s or 5m")
}

fn parse_memory(written: &str) -> Result<u64, &'static str> {
    parse_size(written).filter(|&bytes| bytes > 0).ok_or("expected a size such as 512MB or 4GB")
}

fn parse_rate(written: &str) -> Result<f64, &'static str> {
    let rate = written.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("expected rows a second, such as 100 or 0.5")
}

/// The bytes in a size such as `512MB` or `1.5G`.
pub fn parse_size(written: &str) -> Option<u64> {
    let lower = written.to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let shift = match unit {
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    let bytes = number.trim().parse().ok().zip(shift).map(|(number, shift): (f64, _)| number * (1u64 << shift) as f64);
    bytes.filter(|&bytes| bytes >= 0.0).map(|bytes| bytes as u64)
}
