//! Moves groups of replicas to a version, one after another, and back if that goes wrong.
//!
//! A rollout and the replicas never speak to each other. It writes each group's version in the store, and they write
//! there what they serve.

mod error;
mod groups;
mod lease;
mod mover;
mod replicas;

use std::time::Duration;

pub use error::{Error, Result};
use groups::holder;
pub use groups::{Groups, Rollout, State};
use mover::Mover;
pub use replicas::{REPORT_EVERY, ReplicaStatus, Report, Serving, replicas_of};
use shardmill_dataset::Snapshot;
use shardmill_sql::MemoryBudget;

use crate::Stop;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args, Clone)]
pub struct RolloutOptions {
    /// The groups of replicas, in the order in which they move
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    pub groups: Vec<String>,

    /// A query that must give `true`, before the first group moves and after each has; may be repeated
    #[arg(long, value_name = "SQL")]
    pub check: Vec<String>,

    /// How long a group's replicas may take to fetch, verify and switch
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = shardmill_formats::parse_duration)]
    pub timeout: Duration,

    /// How long each group serves the version before the checks run and the next group moves
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = shardmill_formats::parse_duration)]
    pub soak: Duration,
}

pub struct Request<'a> {
    pub options: &'a RolloutOptions,
    /// Roll out a version that is unpublished, or built on one that failed a check.
    pub force: bool,
    pub catalog: &'a shardmill_dataset::Catalog,
    pub memory: MemoryBudget,
    pub stop: &'a Stop,
    /// Hears of each step.
    pub say: &'a dyn Fn(String),
}

/// Whether [`roll_out`] has anything to do.
pub fn is_due(target: &Snapshot, options: &RolloutOptions) -> Result<bool> {
    let groups = Groups::read(target)?.1;
    let is_behind = |group: &String| groups.versions.get(group) != Some(&target.version());
    Ok(options.groups.iter().any(is_behind) || groups.rollout.is_some_and(|rollout| rollout.state == State::Running))
}

/// Forgets groups, and lets `gc` have their versions.
pub fn retire(head: &Snapshot, groups: &[String]) -> Result<()> {
    let dataset = head.dataset();
    let replicas = replicas_of(dataset.store().as_ref(), dataset.name())?;
    let up = replicas.into_iter().filter(|replica| !replica.down).filter_map(|replica| replica.group);
    if let Some(group) = up.into_iter().find(|group| groups.contains(group)) {
        return Err(Error::StillUp(group));
    }
    Groups::register(dataset).update(|stored| {
        let mut record = Groups::or_new(stored, head);
        record.versions.retain(|group, _| !groups.contains(group));
        record.rollout.iter_mut().for_each(|rollout| rollout.moved.retain(|(group, _)| !groups.contains(group)));
        Ok::<_, Error>(Some(record))
    })?;
    Ok(dataset.unpin(|pinned_by, _| groups.iter().any(|group| holder(group) == pinned_by))?)
}

pub fn roll_out(target: &Snapshot, request: &Request) -> Result<()> {
    let dataset = target.dataset();
    request.options.groups.iter().try_for_each(|group| shardmill_dataset::check_name(group))?;
    if !request.force && !target.was_published()? {
        return Err(Error::Unpublished(target.version()));
    }
    let replicas = replicas_of(dataset.store().as_ref(), dataset.name())?;
    for group in &request.options.groups {
        if !replicas.iter().any(|replica| !replica.down && replica.group.as_ref() == Some(group)) {
            return Err(Error::NoReplica(group.clone()));
        }
        // A replica does this itself, unless the dataset is newer than its last look.
        Groups::enrol(group, &dataset.published()?.unwrap_or_else(|| target.clone()))?;
    }
    let mover = Mover::new(target, request);
    mover.begin()?;
    match mover.advance() {
        Ok(()) => mover.end(None),
        Err(Error::Overtaken) => Err(Error::Overtaken),
        Err(cause) => {
            mover.end(Some(&cause))?;
            Err(Error::Undone { target: target.version(), cause: Box::new(cause) })
        }
    }
}

/// Rolls out each newly published version until it is stopped. A failure is told, and does not end it.
pub fn follow(dataset: &shardmill_dataset::Dataset, request: &Request) {
    /// Before a version is tried again whose failure was not its own.
    const RETRY_AFTER: Duration = Duration::from_secs(10);
    let (mut settled, mut said) = (None, String::new());
    loop {
        let mut attempt = || -> Result<()> {
            let identity = |snapshot: &Snapshot| (snapshot.uuid(), snapshot.version());
            if dataset.published()?.as_ref().map(identity) == settled {
                return Ok(());
            }
            let Some(target) = dataset.hold(|dataset| dataset.published())? else { return Ok(()) };
            let outcome = if is_due(&target, request.options)? { roll_out(&target, request) } else { Ok(()) };
            let is_final = match &outcome {
                Err(Error::Undone { cause, .. }) => matches!(**cause, Error::Check { is_verdict: true, .. }),
                other => matches!(other, Ok(()) | Err(Error::Tainted { .. })),
            };
            settled = is_final.then(|| identity(&target));
            outcome
        };
        let failure = attempt().err();
        if let Some(error) = failure.as_ref().map(Error::to_string).filter(|error| *error != said) {
            (request.say)(format!("error: {error}"));
            said = error;
        }
        let must_wait = settled.is_none() && matches!(failure, Some(Error::Undone { .. }));
        if request.stop.sleep(if must_wait { RETRY_AFTER } else { 2 * POLL }) {
            return;
        }
    }
}
