//! Runs one task that another process has planned.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use shardmill_dataset::Catalog;
use shardmill_write::{COMPACT_JOB, Figures, Json, Progress, READ_JOB, Result, perform_compaction, perform_read};

use super::Error;
use super::order::VERSION;
pub use super::order::{Order, TaskResult};
use crate::{Stop, derive, export, hbase};

const REPORT_EVERY: Duration = Duration::from_millis(500);
/// A task reads most data once.
const CACHE_BYTES: u64 = 256 << 20;

#[derive(Default)]
struct Tally(Mutex<Figures>);

impl Progress for Tally {
    fn remaining(&self, _: u64) {}

    fn advance(&self, work: u64) {
        self.0.lock().work += work;
    }

    fn count(&self, name: &str, amount: u64) {
        *self.0.lock().counts.entry(name.to_owned()).or_default() += amount;
    }
}

impl Order {
    /// Whether its tasks change anything in place, and so should be asked to stop rather than be killed.
    pub fn ends_gently(&self) -> bool {
        self.kind == hbase::JOB
    }

    /// Requested by a signal, if its tasks end gently.
    pub fn stop(&self) -> Result<Stop> {
        if self.ends_gently() { Stop::on_signals().map_err(shardmill_write::Error::task) } else { Ok(Stop::default()) }
    }
}

/// Tells `report` how far it is, twice a second. It commits nothing.
pub fn work(order: &Order, task: &RawValue, stop: &Stop, report: impl Fn(&Figures) + Send) -> Result<TaskResult> {
    let (tally, (working, ended)) = (&Tally::default(), mpsc::channel::<()>());
    let output = std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(REPORT_EVERY) == Err(RecvTimeoutError::Timeout) {
                let figures = tally.0.lock().clone();
                report(&figures);
            }
        });
        let _working = working;
        perform(order, task, tally, stop)
    })?;
    Ok(TaskResult { figures: tally.0.lock().clone(), output })
}

fn perform(order: &Order, task: &RawValue, progress: &dyn Progress, stop: &Stop) -> Result<Json> {
    if order.shardmill != VERSION {
        return Err(Error::OtherVersion(order.shardmill.clone()).into());
    }
    let (setup, folder) = (&*order.setup, order.folder.as_deref().unwrap_or(Path::new(".")));
    let unknown = || Error::UnknownJob(order.kind.clone());
    let catalog = || {
        let store = shardmill_store::open(&order.home.as_ref().ok_or_else(unknown)?.store);
        Result::Ok(Catalog::new(store.map_err(shardmill_dataset::Error::from)?, CACHE_BYTES))
    };
    let dataset = || {
        let dataset = catalog()?.dataset(&order.home.as_ref().ok_or_else(unknown)?.dataset)?;
        dataset.join_job(&order.job)?;
        Result::Ok(dataset)
    };
    let snapshot = || Result::Ok(dataset()?.open_json(order.snapshot.as_deref().ok_or_else(unknown)?)?);
    match order.kind.as_str() {
        READ_JOB => perform_read(&dataset()?, setup, task, progress),
        COMPACT_JOB => perform_compaction(snapshot()?, task, progress),
        derive::JOB => derive::perform(&snapshot()?, setup, folder, task, progress),
        export::JOB => export::perform(catalog()?, snapshot()?, setup, task, progress),
        hbase::JOB => hbase::perform(setup, folder, task, (progress, stop)),
        _ => Err(unknown().into()),
    }
}
