//! What a running job tells other processes, through the store.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use indicatif::{DecimalBytes, HumanCount};
use serde::{Deserialize, Serialize};
use shardmill_dataset::{Dataset, envelope};

/// A job that has been silent for this long has been killed, or cannot reach the store.
const STALLED_AFTER: TimeDelta = TimeDelta::seconds(10);
const PRUNED_AFTER: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub shards_done: u64,
    pub shards: u64,
    pub rows_done: u64,
    pub rows_pending: u64,
    pub rows_failed: u64,
}

/// A job's present step is measured in rows or, where those are not known beforehand, in bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    pub id: String,
    pub dataset: String,
    pub command: String,
    pub step: String,
    pub host: String,
    pub pid: u32,
    pub started: DateTime<Utc>,
    pub updated: DateTime<Utc>,
    #[serde(flatten)]
    pub counts: Counts,
    pub bytes_done: u64,
    pub bytes: u64,
    pub rows_per_second: f64,
    pub bytes_per_second: f64,
    pub seconds_left: Option<u64>,
    /// Decided by the reader.
    pub stalled: bool,
}

impl JobRecord {
    pub(super) fn path(&self) -> String {
        format!("{}/{}.report", folder(&self.dataset), self.id)
    }

    pub fn counts_rows(&self) -> bool {
        self.counts != Counts::default()
    }

    /// How much of the step is done, and of how much.
    pub fn work(&self) -> (u64, u64) {
        let settled = self.counts.rows_done + self.counts.rows_failed;
        if self.counts_rows() { (settled, settled + self.counts.rows_pending) } else { (self.bytes_done, self.bytes) }
    }
}

/// The step, how far it is, its rate and the time left.
impl fmt::Display for JobRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.step.is_empty() { &self.command } else { &self.step })?;
        let Counts { shards_done, shards, rows_done, rows_pending, rows_failed } = self.counts;
        let rate = if self.counts_rows() {
            let [done, pending, failed] = [rows_done, rows_pending, rows_failed].map(HumanCount);
            // A sync counts no shards.
            let shards = if shards > 0 { format!("{shards_done}/{shards} shards, ") } else { String::new() };
            write!(f, ": {shards}{done} rows done, {pending} pending, {failed} failed")?;
            format!("{:.*} rows", usize::from(self.rows_per_second < 10.0), self.rows_per_second)
        } else if self.bytes > 0 {
            write!(f, ": {} of {}", DecimalBytes(self.bytes_done), DecimalBytes(self.bytes))?;
            DecimalBytes(self.bytes_per_second as u64).to_string()
        } else {
            return Ok(());
        };
        let (done, all) = self.work();
        match self.seconds_left.filter(|_| !self.stalled && done < all) {
            Some(left) => write!(f, ", {rate}/s, {} left", humantime::format_duration(Duration::from_secs(left))),
            None => Ok(()),
        }
    }
}

fn folder(dataset: &str) -> String {
    format!("{dataset}/jobs")
}

/// The jobs at work on a dataset, and those that died in the last hour, oldest first. Older records are removed.
pub fn jobs(dataset: &Dataset) -> shardmill_store::Result<Vec<JobRecord>> {
    let (store, folder, mut jobs) = (dataset.store(), folder(dataset.name()), Vec::new());
    for child in store.list(&folder)? {
        let shardmill_store::Child::File { name, modified, .. } = child else { continue };
        let path = format!("{folder}/{name}");
        // By the store's clock, since the writer's may be off.
        let silence = Utc::now() - DateTime::<Utc>::from(modified);
        if silence > PRUNED_AFTER {
            // A reader may lack the right to, and then leaves it to the next.
            let _ = store.delete(&path);
        } else if name.ends_with(".report")
            && let Some(record) = store.get(&path)?.and_then(|bytes| envelope::unwrap(&bytes, String::new).ok())
        {
            jobs.push(JobRecord { stalled: silence > STALLED_AFTER, ..record });
        }
    }
    Ok(jobs)
}
