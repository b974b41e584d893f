//! Keeps one dataset at the version that this replica is to serve.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardmill_dataset::{Conflict, Dataset, Result, Snapshot};
use shardmill_pipeline::rollout::{Groups, Serving};

use super::Replica;
use super::prepare::{Verified, warmed};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Follower {
    dataset: Dataset,
    state: Mutex<State>,
    has_tried: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The newest version at the last look. While it and the groups' record stand, nothing has changed.
    head: Option<Snapshot>,
    serving: Serving,
    failed_at: Option<Instant>,
    verified: Verified,
}

impl Follower {
    pub fn new(dataset: Dataset) -> Self {
        Self { dataset, state: Mutex::default(), has_tried: AtomicBool::new(false) }
    }

    pub fn has_tried(&self) -> bool {
        self.has_tried.load(Ordering::Relaxed)
    }

    pub fn follow(&self, replica: &Replica) {
        loop {
            self.step(replica);
            self.has_tried.store(true, Ordering::Relaxed);
            if replica.stop.sleep(LOOK_EVERY) {
                return;
            }
        }
    }

    /// After a failure, the version that it has goes on being served.
    pub fn step(&self, replica: &Replica) {
        let mut state = self.state.lock();
        match self.catch_up(replica, &mut state) {
            Ok(false) => return,
            Ok(true) => (state.serving.wanted, state.serving.error, state.failed_at) = (None, None, None),
            Err(error) => (state.serving.error, state.failed_at) = (Some(error.to_string()), Some(Instant::now())),
        }
        let exists = state.head.is_some() || state.serving.error.is_some();
        replica.report(self.dataset.name(), exists.then(|| state.serving.clone()));
    }

    /// Returns whether there was anything to look at.
    fn catch_up(&self, replica: &Replica, state: &mut State) -> Result<bool> {
        let name = self.dataset.name();
        let is_regrouped =
            replica.group.is_some() && Groups::register(&self.dataset).revision()? != state.serving.revision;
        let is_due = state.failed_at.is_some_and(|failed_at| failed_at.elapsed() > RETRY_AFTER);
        if !is_regrouped && !is_due && state.head.as_ref().map_or(Ok(false), Snapshot::is_head)? {
            return Ok(false);
        }
        state.head = self.dataset.head()?;
        let Some((head, wanted)) = self.wanted(replica, state)? else {
            state.serving.version = None;
            replica.switch(name, None);
            return Ok(true);
        };
        let served = replica.version(name).filter(|served| served.snapshot().uuid() == head.uuid());
        if served.as_ref().is_some_and(|served| served.snapshot().version() == wanted) {
            return Ok(true);
        }
        (state.serving.wanted, state.serving.error) = (Some(wanted), None);
        if replica.group.is_some() {
            replica.report(name, Some(state.serving.clone()));
        }
        let snapshot = self.dataset.hold(|dataset| dataset.at_version(wanted))?.ok_or(Conflict::Dropped)?;
        state.verified.extend_to(&snapshot, replica.group.is_some(), served.is_none())?;
        replica.switch(name, Some(warmed(snapshot, served.as_deref(), &replica.engine)));
        state.serving.version = Some(wanted);
        Ok(true)
    }

    /// The newest version, and the number of the one to serve; `None` if there is nothing to serve.
    fn wanted(&self, replica: &Replica, state: &mut State) -> Result<Option<(Snapshot, u64)>> {
        let Some(head) = state.head.clone().filter(|head| head.published_version() > 0) else { return Ok(None) };
        let Some(group) = &replica.group else { return Ok(Some((head.clone(), head.published_version()))) };
        loop {
            let (revision, groups) = Groups::read(&head)?;
            state.serving.revision = revision;
            match groups.versions.get(group) {
                Some(&version) => return Ok(Some((head, version))),
                None => Groups::enrol(group, &head.clone().as_published()?.ok_or(Conflict::Dropped)?)?,
            }
        }
    }
}
