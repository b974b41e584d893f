//! Keeps a dataset quick to query: merges small shards, clusters by time, flattens layers, and drops expired rows.
//!
//! It never starts again for a concurrent update or delete: those are carried over to the new shards by row id.

mod carry;
mod copy;
mod flatten;
mod merge;
mod plan;
mod retention;

use std::ops::ControlFlow;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use shardmill_dataset::{Conflict, Dataset, List, Operation, Rewrite, Snapshot};

use self::plan::{Effort, Task};
use crate::replan::replanning;
use crate::{Batching, Engine, Error, Job, Json, Meter, Portable, Progress, Result, Runner, from_json, perform};

pub const COMPACT_JOB: &str = "compact";
/// A killed compaction keeps the work of its earlier commits.
const COMMITS: Batching = Batching { most_tasks: 64, every: Duration::from_secs(60) };
/// Each try takes about as long as one small update, so only an unbroken stream of commits uses them up.
const COMMIT_TRIES: usize = 1000;
/// Only a rollback, a replace or another compaction makes a new plan necessary.
const PLANS: usize = 5;

/// What a compaction did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Compacted {
    /// The last version that it made, if it had anything to do.
    pub version: Option<u64>,
    pub shards_read: usize,
    pub shards_written: usize,
    pub rows_expired: u64,
    pub rejects_expired: u64,
}

/// Rewrites every shard that is small, unclustered, or holds a patch, a deleted row or a dropped column.
pub fn compact(dataset: &Dataset, runner: &Runner) -> Result<Compacted> {
    let mut done = Compacted::default();
    replanning(PLANS, new_plan_mends, || run(dataset, Effort::Full, runner, &mut done))?;
    Ok(done)
}

/// Does the compaction that is due after the commit of `committed`, which is mostly none.
pub fn upkeep(committed: &Snapshot, runner: &Runner) -> Result<Compacted> {
    let mut done = Compacted::default();
    if committed.retention().is_none() && plan::tasks(committed, Effort::Due)?.is_empty() {
        return Ok(done);
    }
    match run(committed.dataset(), Effort::Due, runner, &mut done) {
        // The writer that got in the way does its own upkeep.
        Err(error) if error.conflict().is_some_and(new_plan_mends) => Ok(done),
        settled => settled.map(|()| done),
    }
}

fn new_plan_mends(conflict: &Conflict) -> bool {
    !matches!(conflict, Conflict::Dropped)
}

fn run(dataset: &Dataset, effort: Effort, runner: &Runner, done: &mut Compacted) -> Result<()> {
    let _claim = dataset.claim_for_writing()?;
    let job = Compaction { base: retention::drop_expired(dataset, done)? };
    runner.in_batches(&job, &plan::tasks(&job.base, effort)?, COMMITS, |rewrites| {
        let committed = job.commit(&rewrites);
        if !matches!(committed, Ok(_) | Err(Error::Dataset(shardmill_dataset::Error::Uncertain { .. }))) {
            rewrites.iter().for_each(|rewrite| job.discard(rewrite.clone()));
        }
        done.version = Some(committed?.version());
        for rewrite in &rewrites {
            let (read, written) = match rewrite {
                Rewrite::Flatten { .. } => (1, 1),
                Rewrite::Move { list, from, to } => {
                    if *list == List::Rejects && to.is_empty() {
                        done.rejects_expired += from.iter().map(|shard| shard.live_rows()).sum::<u64>();
                    }
                    (from.len(), to.len())
                }
            };
            done.shards_read += read;
            done.shards_written += written;
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// Runs a task of a [`COMPACT_JOB`] that another process has planned on `base`.
pub fn perform_compaction(base: Snapshot, task: &RawValue, progress: &dyn Progress) -> Result<Json> {
    perform(&Compaction { base }, &from_json(task)?, progress)
}

struct Compaction {
    base: Snapshot,
}

impl Job for Compaction {
    type Task = Task;
    type Output = Rewrite;

    fn work(&self, task: &Task) -> u64 {
        task.bytes()
    }

    fn run(&self, task: &Task, _: &Meter) -> Result<Rewrite> {
        match task {
            Task::Flatten { shard, first } => flatten::flatten(&self.base, shard, *first),
            Task::Merge { list, shards } => merge::merge(&self.base, *list, shards),
            Task::Forget { list, shards } => Ok(Rewrite::Move { list: *list, from: shards.clone(), to: Vec::new() }),
        }
    }

    fn discard(&self, rewrite: Rewrite) {
        rewrite.layers().for_each(|layer| copy::discard(&self.base, layer));
    }

    fn portable(&self, tasks: &[Task], _: &dyn Engine) -> Result<Option<Portable>> {
        let base = &self.base;
        // Only so that a result is not reused once these have changed.
        let shape =
            (base.restarted(), base.stored_columns(), base.derivations(), base.time_column(), base.key_columns());
        Ok(Some(Portable { snapshot: Some(base.clone()), ..Portable::new(COMPACT_JOB, &shape, tasks)? }))
    }
}

impl Compaction {
    fn commit(&self, rewrites: &[Rewrite]) -> Result<Snapshot> {
        for _ in 0..COMMIT_TRIES {
            let mut transaction = self.base.dataset().begin()?;
            let head = transaction.base().clone();
            if !head.follows_from(&self.base) {
                break;
            }
            let mut carried = Vec::new();
            for rewrite in rewrites {
                let Some(rewrite) = carry::carry_over(&self.base, &head, rewrite, &mut carried)? else {
                    carried.iter().for_each(|layer| copy::discard(&head, layer));
                    return Err(Conflict::Rows.into());
                };
                transaction.rewrite(rewrite);
            }
            match transaction.commit(Operation::new("compact", "")) {
                Err(shardmill_dataset::Error::Conflict(Conflict::Rows)) => {
                    carried.iter().for_each(|layer| copy::discard(&head, layer))
                }
                settled => return Ok(settled?),
            }
        }
        Err(Conflict::Rows.into())
    }
}
