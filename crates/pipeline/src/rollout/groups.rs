//! The version that each group of replicas is to serve, and the rollout that last changed that.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use shardmill_dataset::{Dataset, Register, Result, Snapshot};
use uuid::Uuid;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Groups {
    dataset: Uuid,
    pub versions: BTreeMap<String, u64>,
    pub rollout: Option<Rollout>,
    /// Versions that have failed a check.
    pub(super) failed: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    pub to: u64,
    pub groups: Vec<String>,
    /// The groups that have been moved, and where each goes back to.
    pub moved: Vec<(String, u64)>,
    pub state: State,
    pub error: Option<String>,
    pub started: DateTime<Utc>,
    pub(super) owner: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Or killed, in which case the next rollout goes on from there.
    Running,
    Done,
    Failed,
}

pub(super) fn folder(dataset: &Dataset) -> String {
    format!("{}/rollout", dataset.name())
}

pub(super) fn holder(group: &str) -> String {
    format!("group-{group}")
}

impl Groups {
    pub fn register(dataset: &Dataset) -> Register<Self> {
        Register::new(dataset.store().clone(), folder(dataset))
    }

    /// With its revision. `of` is any version of the dataset.
    pub fn read(of: &Snapshot) -> Result<(u64, Self)> {
        let (revision, stored) = Self::register(of.dataset()).read()?;
        Ok((revision, Self::or_new(stored, of)))
    }

    pub(super) fn or_new(stored: Option<Self>, of: &Snapshot) -> Self {
        stored.filter(|stored| stored.dataset == of.uuid()).unwrap_or(Self { dataset: of.uuid(), ..Self::default() })
    }

    /// Gives a group that has no version yet this one, so that later ones reach it only by a rollout. If this one
    /// has failed a check, it gets that of the other groups.
    pub fn enrol(group: &str, published: &Snapshot) -> Result<()> {
        let enrolled = Self::register(published.dataset()).update(|stored| {
            let mut groups = Self::or_new(stored, published);
            if groups.versions.contains_key(group) {
                return Ok(None);
            }
            let proven = groups.failure_under(published)?.and(groups.versions.values().min().copied());
            let start = proven.map(|version| published.dataset().at_version(version)).transpose()?.flatten();
            let start = start.as_ref().unwrap_or(published);
            start.pin(&holder(group))?;
            groups.versions.insert(group.to_owned(), start.version());
            Ok(Some(groups))
        });
        enrolled.map(drop)
    }

    /// The version that failed a check and whose data `target` is built on, if there is one.
    pub(super) fn failure_under(&self, target: &Snapshot) -> Result<Option<u64>> {
        let mut snapshot = target.clone();
        loop {
            let since = snapshot.restarted()..=snapshot.version();
            if let Some(&failed) = self.failed.iter().find(|failed| since.contains(failed)) {
                return Ok(Some(failed));
            }
            // Only a rollback can have brought an earlier one back. What gc has removed is too old to tell.
            let open = |version| snapshot.dataset().at_version(version).ok().flatten();
            let may_have = self.failed.iter().any(|failed| failed < since.start());
            match may_have.then(|| open(open(snapshot.restarted())?.info().restored?)).flatten() {
                Some(restored) => snapshot = restored,
                None => return Ok(None),
            }
        }
    }
}
