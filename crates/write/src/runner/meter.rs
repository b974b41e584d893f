//! How far a job has come.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// Hears how far a job has come, in the unit of its [`Job::work`](super::Job::work).
pub trait Progress: Send + Sync {
    /// A round begins. This much is left to do.
    fn remaining(&self, work: u64);
    fn advance(&self, work: u64);
    /// Adds to a figure of the job's own.
    fn count(&self, _name: &str, _amount: u64) {}
}

/// One task's progress. Over all attempts it adds up to exactly the task's [`Job::work`](super::Job::work).
pub struct Meter<'a> {
    progress: Option<&'a dyn Progress>,
    left: AtomicU64,
}

impl<'a> Meter<'a> {
    pub(super) fn new(progress: Option<&'a dyn Progress>, work: u64) -> Self {
        Self { progress, left: work.into() }
    }

    pub fn advance(&self, work: u64) {
        let left = self.left.update(Ordering::Relaxed, Ordering::Relaxed, |left| left.saturating_sub(work));
        self.progress.inspect(|progress| progress.advance(work.min(left)));
    }

    /// See [`Progress::count`].
    pub fn count(&self, name: &str, amount: u64) {
        self.progress.inspect(|progress| progress.count(name, amount));
    }
}

/// All that one attempt at a task has reported so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub work: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, u64>,
}

impl Figures {
    /// Passes on what `now` has beyond these, so that a lost report or a second attempt counts nothing twice.
    pub(super) fn catch_up(&mut self, now: Self, meter: &Meter) {
        meter.advance(now.work.saturating_sub(self.work));
        self.work = self.work.max(now.work);
        for (name, amount) in now.counts {
            let known = self.counts.get(&name).copied().unwrap_or(0);
            meter.count(&name, amount.saturating_sub(known));
            self.counts.insert(name, amount.max(known));
        }
    }
}
