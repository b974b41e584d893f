//! The steps of one rollout: taking the turn, moving and checking each group, and going back.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use chrono::Utc;
use shardmill_dataset::Snapshot;
use shardmill_sql::{At, Session};

use super::groups::holder;
use super::lease::Lease;
use super::{Error, Groups, POLL, ReplicaStatus, Request, Result, Rollout, Serving, State, replicas_of};
use crate::Stop;
use crate::check::check_failure;

pub(super) struct Mover<'a> {
    target: &'a Snapshot,
    request: &'a Request<'a>,
    lease: Lease,
}

impl<'a> Mover<'a> {
    pub fn new(target: &'a Snapshot, request: &'a Request<'a>) -> Self {
        Self { target, request, lease: Lease::start(target.dataset()) }
    }

    /// Becomes the dataset's one rollout. Groups that a killed one has moved still go back to where that found them.
    pub fn begin(&self) -> Result<()> {
        let (target, mut dead) = (self.target, None);
        let begun = Groups::register(target.dataset()).update(|stored| {
            let mut groups = Groups::or_new(stored, target);
            let running = groups.rollout.take().filter(|rollout| rollout.state == State::Running);
            if let Some(other) =
                running.as_ref().filter(|other| dead != Some(other.owner) && other.owner != self.lease.owner)
            {
                if Lease::is_alive(target.dataset(), other.owner)? {
                    return Err(Error::Busy(other.to));
                }
                dead = Some(other.owner);
                (self.request.say)(format!("Going on from a rollout to version {} that was killed.", other.to));
            }
            if let (false, Some(failed)) = (self.request.force, groups.failure_under(target)?) {
                return Err(Error::Tainted { target: target.version(), failed });
            }
            groups.rollout = Some(Rollout {
                to: target.version(),
                groups: self.request.options.groups.clone(),
                moved: running.map(|killed| killed.moved).unwrap_or_default(),
                state: State::Running,
                error: None,
                started: Utc::now(),
                owner: self.lease.owner,
            });
            Ok(Some(groups))
        });
        begun.map(drop)
    }

    /// Changes the record, if this rollout still owns it. Returns the revision from which on that holds.
    fn change(&self, change: impl Fn(&mut Groups, &mut Rollout)) -> Result<(u64, Groups)> {
        loop {
            let (revision, mut groups) = Groups::read(self.target)?;
            let own = groups.rollout.take().filter(|rollout| rollout.owner == self.lease.owner);
            let mut rollout = own.ok_or(Error::Overtaken)?;
            change(&mut groups, &mut rollout);
            groups.rollout = Some(rollout);
            if Groups::register(self.target.dataset()).replace(revision, &groups)? {
                return Ok((revision + 1, groups));
            }
        }
    }

    pub fn advance(&self) -> Result<()> {
        let (options, version) = (self.request.options, self.target.version());
        self.check()?;
        for group in &options.groups {
            self.target.pin(&holder(group))?;
            let (revision, _) = self.change(|groups, rollout| {
                let before = groups.versions.insert(group.clone(), version).filter(|&before| before != version);
                if rollout.moved.iter().all(|(moved, _)| moved != group) {
                    rollout.moved.extend(before.map(|before| (group.clone(), before)));
                }
            })?;
            let replicas = self.await_group(group, version, revision, options.timeout, self.request.stop)?;
            if self.request.stop.sleep(options.soak) {
                return Err(Error::Stopped);
            }
            self.check()?;
            let noun = if replicas == 1 { "replica" } else { "replicas" };
            (self.request.say)(format!("Group {group} serves version {version} ({replicas} {noun})."));
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if self.request.options.check.is_empty() {
            return Ok(());
        }
        let mut session = Session::new(self.request.catalog.clone(), At::Newest, self.request.memory)?;
        session.pin(self.target.clone());
        for sql in &self.request.options.check {
            if let Some(failure) = check_failure(sql, &mut session) {
                return Err(Error::Check {
                    sql: sql.clone(),
                    problem: failure.to_string(),
                    is_verdict: failure.is_verdict(),
                });
            }
        }
        Ok(())
    }

    /// Waits until every replica of the group that is up serves `version`, and returns how many that is.
    fn await_group(&self, group: &str, version: u64, revision: u64, timeout: Duration, stop: &Stop) -> Result<usize> {
        let (dataset, started) = (self.target.dataset(), Instant::now());
        let (mut first_seen, mut have_spoken) = (HashMap::new(), HashSet::new());
        loop {
            let mut replicas = replicas_of(dataset.store().as_ref(), dataset.name())?;
            replicas.retain(|replica| replica.group.as_deref() == Some(group));
            let failed = |replica: &ReplicaStatus, problem: String| {
                Err(Error::Replica {
                    group: group.to_owned(),
                    replica: format!("{} on {}", replica.address, replica.host),
                    problem,
                })
            };
            for replica in &replicas {
                let Serving { wanted, error, revision: seen, .. } = &replica.serving;
                if *first_seen.entry(replica.id.clone()).or_insert(replica.updated) != replica.updated
                    || *seen >= revision
                {
                    have_spoken.insert(replica.id.clone());
                }
                match error {
                    Some(error) if *wanted == Some(version) && *seen >= revision => {
                        return failed(replica, format!("cannot serve it: {error}"));
                    }
                    // One that was dead before catches up when it is back. This one may have died of the version.
                    _ if replica.down && have_spoken.contains(&replica.id) => {
                        return failed(replica, "has gone down".into());
                    }
                    _ => {}
                }
            }
            replicas.retain(|replica| !replica.down);
            match replicas.iter().find(|replica| replica.serving.version != Some(version)) {
                None if replicas.is_empty() => return Err(Error::NoReplica(group.to_owned())),
                None => return Ok(replicas.len()),
                Some(late) if started.elapsed() > timeout => {
                    return failed(
                        late,
                        format!("has not switched within --timeout {}", humantime::format_duration(timeout)),
                    );
                }
                Some(_) if stop.sleep(POLL) => return Err(Error::Stopped),
                Some(_) => {}
            }
        }
    }

    /// Records the outcome. After a failure, all groups go back in one step.
    pub fn end(&self, failure: Option<&Error>) -> Result<()> {
        /// Going back needs no fetching, and a replica that is late follows by itself.
        const PATIENCE: Duration = Duration::from_secs(10);
        let version = self.target.version();
        let (revision, groups) = self.change(|groups, rollout| {
            rollout.state = if failure.is_some() { State::Failed } else { State::Done };
            rollout.error = failure.map(Error::to_string);
            match failure {
                Some(failure) => {
                    groups.versions.extend(rollout.moved.iter().cloned());
                    groups.failed.extend(matches!(failure, Error::Check { is_verdict: true, .. }).then_some(version));
                }
                None => {
                    while let Ok(Some(overridden)) = groups.failure_under(self.target) {
                        groups.failed.retain(|&failed| failed != overridden);
                    }
                }
            }
        })?;
        let moved = groups.rollout.iter().flat_map(|rollout| &rollout.moved);
        for (group, before) in moved.filter(|_| failure.is_some()) {
            let _ = self.await_group(
                group,
                *before,
                revision,
                PATIENCE.min(self.request.options.timeout),
                &Stop::default(),
            );
        }
        self.release_pins()
    }

    /// A later rollout may have begun, and its pins stay.
    fn release_pins(&self) -> Result<()> {
        let groups = Groups::read(self.target)?.1;
        if groups.rollout.is_none_or(|rollout| rollout.owner != self.lease.owner) {
            return Ok(());
        }
        let is_left = |pinned_by: &str, version| {
            groups.versions.iter().any(|(group, &kept)| holder(group) == pinned_by && kept != version)
        };
        Ok(self.target.dataset().unpin(is_left)?)
    }
}
