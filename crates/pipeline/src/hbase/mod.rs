//! Makes new biometric templates in HBase tables, in place, as GBDS Batch Operations does.
//!
//! `job.rs` scans a range, `work.rs` makes one row's templates, and `write.rs` stores them.

mod extractor;
mod job;
mod layout;
mod log;
mod metrics;
mod node;
mod plan;
mod settings;
mod spec;
mod view;
mod work;
mod write;
mod xml;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use job::{Backfill, Output};
pub(crate) use job::{JOB, perform};
use log::{Level, Log};
use metrics::Metrics;
pub use metrics::{Counter, Tally};
use shardmill_connectors::hbase::{self, KeyRange};
use shardmill_write::{Batching, Runner};
pub use spec::Config;

use crate::Stop;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Gateway(#[from] hbase::Error),
    #[error("`{command}`: {cause}")]
    Extractor { command: String, cause: String },
    #[error("the first {rows} rows all failed, so the backfill was stopped; one of them: {why}")]
    Hopeless { rows: u64, why: String },
    #[error("no server has the keys {range} of table {table}; run again when HBase has assigned them")]
    Unserved { table: String, range: KeyRange },
    #[error("cannot write to {}: {cause}; choose another folder with shardmill.output", .folder.display())]
    Output { folder: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Job(#[from] shardmill_write::Error),
}

#[derive(Default)]
pub struct Summary {
    pub tally: Tally,
    pub first_failure: Option<String>,
    pub is_stopped: bool,
    pub log: PathBuf,
}

impl Summary {
    fn add(&mut self, output: Output, log: &Log) {
        self.tally.merge(&output.tally);
        self.first_failure = self.first_failure.take().or(output.first_failure);
        self.is_stopped |= output.is_stopped;
        output.lines.iter().for_each(|(level, line)| log.write(*level, line));
    }
}

impl Config {
    /// A runner whose threads are the scanners.
    pub fn runner(&self) -> Runner {
        Runner::new(self.spec.sizes.scanners)
    }
}

/// After a `stop`, the rows that workers have begun are finished and stored.
pub fn backfill(config: &Config, runner: &Runner, stop: &Stop) -> Result<Summary> {
    let unwritable = |cause| Error::Output { folder: config.output.clone(), cause };
    let log = Arc::new(Log::open(&config.output, config.level).map_err(unwritable)?);
    log.write(Level::Info, if config.spec.is_dry_run { "began a dry run" } else { "began" });
    let (metrics, finished) = (Arc::new(Metrics::new(&config.output, config.host.clone())), Stop::default());
    // A dry run may be made beside a real one, whose figures these are.
    let save = |is_global: bool| match config.spec.is_dry_run {
        true => Ok(()),
        false => metrics.save_own().and_then(|()| if is_global { metrics.save_global() } else { Ok(()) }),
    };
    save(true).map_err(unwritable)?;
    let done = std::thread::scope(|scope| {
        scope.spawn(|| {
            for second in (1..).take_while(|_| !finished.sleep(Duration::from_secs(1))) {
                _ = save(second % 2 == 0);
            }
        });
        let _guard = RequestOnDrop(&finished);
        run_rounds(config, &runner.clone().with_progress(metrics.clone()), stop, &log)
    });
    _ = save(true);
    match &done {
        Ok(summary) if summary.is_stopped => log.write(Level::Info, "stopped"),
        Ok(_) => log.write(Level::Info, "finished"),
        Err(Error::Job(shardmill_write::Error::Planned)) => log.write(Level::Info, "planned its next tasks"),
        Err(error) => log.write(Level::Error, &error.to_string()),
    }
    done
}

struct RequestOnDrop<'a>(&'a Stop);

impl Drop for RequestOnDrop<'_> {
    fn drop(&mut self) {
        self.0.request();
    }
}

/// Each mode is a round, so that `simplify` finds what `extract` has made.
fn run_rounds(config: &Config, runner: &Runner, stop: &Stop, log: &Arc<Log>) -> Result<Summary> {
    let (spec, rounds) = plan::plan(config)?;
    let mut summary = Summary { log: log.path.clone(), ..Summary::default() };
    for tasks in rounds.iter().take_while(|_| !stop.is_requested()) {
        // Its programs end with it, and leave their memory to those of the next mode.
        let job = Backfill::new(spec.clone()).watched(stop, log.clone());
        if runner.has_engine() {
            let ran = runner.in_batches(&job, tasks, Batching { most_tasks: 1, every: Duration::ZERO }, |outputs| {
                outputs.into_iter().for_each(|output| summary.add(output, log));
                let [rows, saved, skipped] =
                    [Counter::Failed, Counter::Saved, Counter::Skipped].map(|it| summary.tally.get(it));
                if rows >= job::HOPELESS && saved + skipped == 0 {
                    return Err(Error::Hopeless { rows, why: summary.first_failure.clone().unwrap_or_default() });
                }
                Result::<_>::Ok(if stop.is_requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            });
            match ran {
                Err(Error::Job(shardmill_write::Error::Stopped)) => {}
                other => other?,
            }
        } else {
            runner.round(&job, tasks)?.into_iter().for_each(|output| summary.add(output, log));
        }
    }
    summary.is_stopped |= stop.is_requested();
    Ok(summary)
}
