//! Brings one column up to date, in passes over whatever is pending, until it has caught up with the writers.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use shardmill_dataset::{Body, Conflict, Definition, Derivation, Fill, Filled, Snapshot};
use shardmill_write::{Batching, Runner};

use super::checkpoint::Checkpoints;
use super::program::{Extractor, Keeper};
use super::scope::Work;
use super::tasks::{Computed, FillJob, cut};
use super::{Error, Recipe, Result, Scope};
use crate::{Counts, Monitor, Stop};

/// With the time that a checkpoint takes, this is the work that kill -9 can lose.
const CHECKPOINTS: Batching = Batching { most_tasks: usize::MAX, every: Duration::from_secs(4) };
/// After this many passes, one more is made only while each has half the rows of the one before.
const LEAST_PASSES: u32 = 3;
/// A definition that fails on this many rows, and works on none, is taken for a mistake.
const HOPELESS_FAILURES: u64 = 100;

pub(super) struct Backfill<'a> {
    pub checkpoints: Checkpoints<'a>,
    pub definition: &'a Definition,
    /// A program runs only if it has one.
    pub recipe: Option<&'a Recipe>,
    pub scope: Scope,
    pub runner: &'a Runner,
    pub monitor: &'a Monitor,
    pub stop: &'a Stop,
    pub has_moved: bool,
    /// Rows stayed pending because the row that was sent in their stead failed.
    pub has_left_rows: bool,
    pub tally: Tally,
}

#[derive(Default)]
pub(super) struct Tally {
    pub rows: u64,
    /// The inputs that a program has answered.
    pub calls: u64,
    pub first_error: Option<String>,
    /// When the first answers came, and how many: a program's start-up says nothing about its rate.
    first_calls: Option<(Instant, u64)>,
    last_call: Option<Instant>,
    counts: Counts,
}

impl Tally {
    /// The time that `rows` more would take, if these took `elapsed`.
    pub fn estimate(&self, rows: u64, elapsed: Duration) -> Option<f64> {
        let steady = self.first_calls.zip(self.last_call).filter(|((_, first), _)| self.calls >= 2 * first);
        let seconds = steady.map_or(elapsed.as_secs_f64(), |((start, first), end)| {
            (end - start).as_secs_f64() * self.calls as f64 / (self.calls - first) as f64
        });
        (self.rows > 0).then(|| seconds / self.rows as f64 * rows as f64)
    }
}

impl Backfill<'_> {
    pub fn run(&mut self) -> Result<()> {
        // The current column and its follower have the same definition, but may have other types.
        for wants_candidate in [false, true] {
            self.fill(wants_candidate)?;
        }
        if self.checkpoints.undefined.is_some() && !self.stop.is_requested() {
            let head = self.checkpoints.head()?;
            if let Some(derivation) = self.find(&head, false).or(self.find(&head, true)) {
                self.checkpoints.commit(&head, Fill { derivation: derivation.clone(), layers: Vec::new() })?;
            }
        }
        Ok(())
    }

    fn find<'s>(&self, snapshot: &'s Snapshot, candidate: bool) -> Option<&'s Derivation> {
        let named = snapshot.derivations().iter().filter(|each| each.name == self.checkpoints.name);
        named.filter(|each| each.is_candidate() == candidate).find(|each| each.definition.is_same_as(self.definition))
    }

    fn fill(&mut self, candidate: bool) -> Result<()> {
        let (mut extractor, mut scope, mut previous) = (None, self.scope.clone(), u64::MAX);
        for pass in 0.. {
            let snapshot = self.checkpoints.head()?;
            let Some(derivation) = self.find(&snapshot, candidate) else { break };
            scope.limit = self.scope.limit.map(|limit| limit.saturating_sub(self.tally.rows));
            let work = scope.work(&snapshot, derivation)?;
            let rows: u64 = work.iter().map(|(_, rows)| rows.len()).sum();
            let was_cut_short = std::mem::take(&mut self.has_moved) | std::mem::take(&mut self.has_left_rows);
            if rows == 0 || self.stop.is_requested() || !(was_cut_short || pass < LEAST_PASSES || rows * 2 <= previous)
            {
                break;
            }
            self.monitor.step(&derivation.label());
            self.monitor.log(format_args!("deriving {} for {rows} rows", derivation.label()));
            self.show(&snapshot, derivation)?;
            let filled = match (&self.definition.body, self.recipe) {
                (Body::Sql(_), _) => {
                    self.fill_by_tasks(&FillJob::of_sql(&snapshot, derivation), (&snapshot, derivation), &work)
                }
                (Body::Program { .. }, Some(recipe)) if self.runner.has_engine() => {
                    let job = FillJob::of_program(&snapshot, derivation, recipe)?;
                    self.fill_by_tasks(&job, (&snapshot, derivation), &cut(&work, self.runner.least_tasks()))
                }
                (Body::Program { command, .. }, Some(recipe)) => {
                    let program = (command.as_str(), recipe.folder.as_path(), &recipe.options.pool);
                    let started = extractor.take().map_or_else(|| Extractor::start(program, &snapshot, derivation), Ok);
                    extractor.insert(started?).fill(self, &snapshot, derivation, &work)
                }
                (Body::Program { .. }, None) => break,
            };
            match filled {
                // An input has another type now, or is another column, so the same definition has started again.
                Err(Error::Dataset(shardmill_dataset::Error::Conflict(Conflict::Definition(_))))
                    if self.find(&self.checkpoints.head()?, candidate).is_some() =>
                {
                    (extractor, self.has_moved) = (None, true);
                }
                settled => settled?,
            }
            // Rows that fail again are tried only once.
            (previous, scope.retry_failed) =
                (rows, scope.retry_failed && self.has_moved && self.tally.first_error.is_none());
        }
        extractor.map_or(Ok(()), Extractor::finish)
    }

    fn fill_by_tasks(
        &mut self,
        job: &FillJob,
        (read, derivation): (&Snapshot, &Derivation),
        work: &[Work],
    ) -> Result<()> {
        let runner = self.runner;
        let ran = runner.in_batches(job, work, CHECKPOINTS, |outputs| {
            self.take_outputs(read, derivation, outputs)?;
            // Tasks that are under way on a cluster are worth more than a newer version to read.
            let goes_on = !self.is_stopped() && (runner.has_engine() || !self.has_moved);
            Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        if matches!(ran, Err(Error::Write(shardmill_write::Error::Stopped))) { Ok(()) } else { ran }
    }

    fn take_outputs(&mut self, read: &Snapshot, derivation: &Derivation, outputs: Vec<Computed>) -> Result<()> {
        outputs
            .iter()
            .filter_map(|output| output.first_error.as_ref())
            .take(1)
            .for_each(|error| self.note_failure(error));
        self.tally.calls += outputs.iter().map(|output| output.calls).sum::<u64>();
        self.has_left_rows |= outputs.iter().any(|output| output.has_left_rows);
        let layers: Vec<_> = outputs.into_iter().flat_map(|output| output.layers).collect();
        let rows = layers.iter().map(|filled| filled.failed.len()).sum();
        let is_hopeless = rows >= HOPELESS_FAILURES && layers.iter().all(|filled| filled.done.is_empty());
        if is_hopeless && self.checkpoints.undefined.is_some() {
            layers.iter().for_each(|filled| _ = read.dataset().discard_layer(&filled.layer.file));
            let first = self.tally.first_error.take().unwrap_or_default();
            return Err(Error::AllFailed { column: derivation.name.clone(), rows, first });
        }
        self.keep(read, derivation, layers)
    }

    fn show(&mut self, snapshot: &Snapshot, derivation: &Derivation) -> Result<()> {
        let coverage = snapshot.coverage(derivation)?;
        self.tally.counts = Counts {
            shards_done: coverage.shards_done,
            shards: coverage.shards,
            rows_done: coverage.done,
            rows_pending: coverage.pending,
            rows_failed: coverage.failed,
        };
        self.monitor.set(self.tally.counts);
        Ok(())
    }
}

impl Keeper for Backfill<'_> {
    const KEEPS_EVERY: Duration = CHECKPOINTS.every;

    fn is_stopped(&self) -> bool {
        self.stop.is_requested()
    }

    fn has_moved(&self) -> bool {
        self.has_moved
    }

    fn note_left_rows(&mut self) {
        self.has_left_rows = true;
    }

    fn keep(&mut self, read: &Snapshot, derivation: &Derivation, layers: Vec<Filled>) -> Result<()> {
        if layers.is_empty() {
            return Ok(());
        }
        let rows: u64 = layers.iter().map(|filled| filled.done.len() + filled.failed.len()).sum();
        let committed = self.checkpoints.commit(read, Fill { derivation: derivation.clone(), layers })?;
        self.has_moved |= committed.has_moved;
        self.tally.rows += rows;
        self.monitor.log(format_args!("version {} has {rows} more rows", committed.snapshot.version()));
        let now = committed.snapshot.derivations().iter().find(|each| each.continues(derivation));
        now.map_or(Ok(()), |now| self.show(&committed.snapshot, now))
    }

    /// Between checkpoints, each answer is shown as one row.
    fn note_calls(&mut self, calls: u64) {
        let (tally, now) = (&mut self.tally, Instant::now());
        tally.calls += calls;
        tally.first_calls.get_or_insert((now, calls.max(1)));
        tally.last_call = Some(now);
        let rows = calls.min(tally.counts.rows_pending);
        tally.counts.rows_done += rows;
        tally.counts.rows_pending -= rows;
        self.monitor.set(tally.counts);
    }

    fn note_failure(&mut self, error: &str) {
        self.monitor.log(format_args!("a row failed: {error}"));
        self.tally.first_error.get_or_insert_with(|| error.to_owned());
    }
}
