//! Brings the datasets of a pipeline up to date, each after those that it reads.
//!
//! A dataset goes through the steps in `Step::all`. Each decides cheaply whether it is due, and does its work inside
//! `Step::perform`, which is all that a dry run leaves out. Nothing is visible to readers until the last publishes.

mod build;
mod follow;
mod inbox;
mod ledger;
mod load;
mod notify;
mod publish;
mod report;
mod rollout;
mod stamp;
mod stream;
mod sync;
mod tables;
mod update;
mod watcher;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use indicatif::HumanCount;
use ledger::{Inputs, Ledger};
pub use report::{DatasetReport, Outcome, StepKind, StepReport};
use shardmill_dataset::{Catalog, Dataset, Snapshot};
use shardmill_sql::{At, MemoryBudget, Session, find_dataset};
use shardmill_write::{Note, Runner, Summary};
pub use tables::Polls;
pub use watcher::Watcher;

use crate::engine::Dispatcher;
use crate::file::{Pipeline, Target};
use crate::inbox::Sightings;
use crate::{Error, Monitor, MonitorOptions, Result, Stop};

pub struct Run<'a> {
    pub pipeline: &'a Pipeline,
    pub catalog: &'a Catalog,
    pub dispatcher: &'a Dispatcher,
    pub memory: MemoryBudget,
    pub monitor: &'a MonitorOptions,
    pub stop: &'a Stop,
    pub sightings: &'a Sightings,
    /// Files that may be complete are given their quiet period, since no later pass will come for them.
    pub waits_for_quiet: bool,
    /// Changes nothing, and runs no program.
    pub dry_run: bool,
    /// Rows for which a derived column has failed are computed again.
    pub retry_failed: bool,
}

impl Run<'_> {
    /// Works on the next dataset each time that it is advanced. A failure holds back only those that read that one.
    pub fn datasets(&self) -> impl Iterator<Item = DatasetReport> {
        let mut outcomes = HashMap::new();
        self.pipeline.targets().iter().map(move |target| {
            let report = self.dataset(target, &outcomes);
            outcomes.insert(target.name.clone(), report.outcome);
            report
        })
    }

    fn dataset(&self, target: &Target, outcomes: &HashMap<String, Outcome>) -> DatasetReport {
        let mut report = DatasetReport { dataset: target.name.clone(), ..DatasetReport::default() };
        let has_failed = |name: &&String| matches!(outcomes.get(*name), Some(Outcome::Failed | Outcome::Skipped));
        let obstacle = match target.needs().find(has_failed) {
            _ if self.stop.is_requested() => Some("the run was stopped".to_owned()),
            failed => failed.map(|name| format!("it reads {name}, which is not up to date")),
        };
        if obstacle.is_some() {
            (report.outcome, report.error) = (Outcome::Skipped, obstacle);
        } else if let Err(error) = Step::open(self, target, outcomes, &mut report).and_then(Step::all) {
            (report.outcome, report.error) = (Outcome::Failed, Some(self.shown(error)));
        }
        self.with_state(report)
    }

    fn with_state(&self, mut report: DatasetReport) -> DatasetReport {
        if let Ok(Some(head)) = self.catalog.dataset(&report.dataset).and_then(|dataset| dataset.head()) {
            (report.version, report.published_version) = (head.version(), head.published_version());
            report.rows = head.info().totals.rows;
        }
        report
    }

    fn shown(&self, text: impl Display) -> String {
        self.pipeline.variables().hide(&text.to_string())
    }
}

/// The work on one dataset.
struct Step<'a> {
    run: &'a Run<'a>,
    target: &'a Target,
    /// Of the datasets before this one.
    outcomes: &'a HashMap<String, Outcome>,
    report: &'a mut DatasetReport,
    /// Its commits are not published.
    dataset: Dataset,
    head: Option<Snapshot>,
    ledger: Ledger,
    /// Started by the first step that is due.
    monitor: Option<Arc<Monitor>>,
    /// That of the step under way.
    runner: Runner,
}

/// The published versions of the datasets that a step reads.
#[derive(Default)]
struct Upstream {
    snapshots: Vec<Snapshot>,
    versions: Inputs,
    /// In a dry run, those that a real one would have changed by now.
    to_change: Vec<String>,
}

impl Upstream {
    fn change_since(&self, before: &Inputs) -> Option<String> {
        let changed = self.versions.iter().filter(|(name, now)| before.get(*name) != Some(now)).map(|(name, _)| name);
        report::say_of(self.to_change.iter(), "will change", "will change")
            .or_else(|| report::say_of(changed, "has changed", "have changed"))
    }
}

impl<'a> Step<'a> {
    /// What comes after any change to the rows.
    const FOLLOWING: [fn(&mut Self) -> Result<()>; 4] = [Self::derive, Self::publish, Self::roll_out, Self::notify];

    fn open(
        run: &'a Run<'a>,
        target: &'a Target,
        outcomes: &'a HashMap<String, Outcome>,
        report: &'a mut DatasetReport,
    ) -> Result<Self> {
        let dataset = run.catalog.dataset(&target.name)?.withholding();
        let head = dataset.head()?;
        let ledger = Ledger::read(&dataset, head.as_ref())?;
        Ok(Self { run, target, outcomes, report, dataset, head, ledger, monitor: None, runner: Runner::default() })
    }

    fn all(mut self) -> Result<()> {
        let sources = [Self::build, Self::load, Self::inbox, Self::stream, Self::update];
        let mut done = sources.into_iter().try_for_each(|step| step(&mut self));
        // An inbox may have had no file yet.
        if done.is_ok() && (self.head.is_some() || self.is_hypothetical()) {
            done = Self::FOLLOWING.into_iter().try_for_each(|step| step(&mut self)).and_then(|()| self.sync());
        }
        if let (Err(error), Some(monitor)) = (&done, &self.monitor) {
            monitor.log(format_args!("error: {}", self.run.shown(error)));
        }
        done
    }

    /// Reports a step that is due and, unless this is a dry run, does its `work`, which says what came of it.
    fn perform(
        &mut self,
        step: StepKind,
        reason: &str,
        work: impl FnOnce(&mut Self, &Arc<Monitor>) -> Result<String>,
    ) -> Result<()> {
        if self.run.stop.is_requested() {
            return Err(Error::Stopped);
        }
        let (reason, position) = (self.run.shown(reason), self.report.steps.len());
        self.report.outcome = Outcome::Updated;
        self.report.steps.push(StepReport { step, reason: reason.clone(), result: None });
        if self.run.dry_run {
            return Ok(());
        }
        let monitor = match &self.monitor {
            Some(monitor) => monitor.clone(),
            None => self.monitor.insert(Monitor::start(&self.dataset, "run", self.run.monitor)?).clone(),
        };
        monitor.step(step.name());
        monitor.log(format_args!("because {reason}"));
        let (run, dataset) = (self.run, self.dataset.clone());
        let job = (Some(&dataset), &*format!("run {step}"));
        let result = run.shown(run.dispatcher.run(job, (monitor.runner(), run.stop), |runner| {
            let idle = std::mem::replace(&mut self.runner, runner.clone());
            let result = work(self, &monitor);
            self.runner = idle;
            result
        })?);
        monitor.log(&result);
        self.report.steps[position].result = Some(result);
        Ok(())
    }

    /// Whether a dry run has left out a step, so that the dataset is not as a real one would find it.
    fn is_hypothetical(&self) -> bool {
        self.run.dry_run && !self.report.steps.is_empty()
    }

    fn head(&self) -> Result<Snapshot> {
        self.head.clone().ok_or(Error::NoSource)
    }

    /// Takes in what has been committed, and writes the ledger.
    fn save(&mut self) -> Result<()> {
        self.head = self.dataset.head()?;
        let head = self.head()?;
        self.ledger.write(&head)
    }

    fn note(&mut self, note: impl Display) {
        self.report.notes.push(self.run.shown(note));
    }

    fn account_for(&mut self, summary: &Summary) -> String {
        let is_routine = |note: &&Note| matches!(note, Note::Loaded { .. } | Note::Continued { .. });
        summary.notes.iter().filter(|note| !is_routine(note)).for_each(|note| self.note(note));
        self.report.rows_set_aside += summary.rows_rejected;
        let [read, added, changed, removed, rejected] =
            [summary.rows_read, summary.rows_added, summary.rows_changed, summary.rows_removed, summary.rows_rejected]
                .map(HumanCount);
        format!("rows: {read} read, {added} added, {changed} changed, {removed} removed, {rejected} rejected")
    }

    fn upstream(&self, names: &[String]) -> Result<Upstream> {
        let mut upstream = Upstream::default();
        for name in names {
            if self.run.dry_run && self.outcomes.get(name) == Some(&Outcome::Updated) {
                upstream.to_change.push(name.clone());
                continue;
            }
            let snapshot = find_dataset(self.run.catalog, name, At::Newest)?;
            upstream.versions.insert(name.clone(), (snapshot.uuid(), snapshot.data_version()));
            upstream.snapshots.push(snapshot);
        }
        Ok(upstream)
    }

    /// A session that reads exactly the versions which the ledger will name.
    fn session<'s>(&self, pinned: impl IntoIterator<Item = &'s Snapshot>) -> Result<Session> {
        let mut session = Session::new(self.run.catalog.clone(), At::Newest, self.run.memory)?;
        for snapshot in pinned {
            session.pin(snapshot.clone());
        }
        Ok(session)
    }
}
