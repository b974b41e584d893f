//! Keeps another system equal to a dataset.
//!
//! A cursor in the store names the version that the target holds, and pins it. A pass sends the difference between
//! that and the wanted version, or all rows if there is no cursor to trust.

mod address;
mod cursor;
mod pass;
mod selection;
mod steps;

use std::fmt;
use std::time::Duration;

pub use address::{Destination, SyncOptions};
use cursor::{Cursor, Slot};
pub use cursor::{SyncStatus, targets_of};
use indicatif::HumanCount;
use selection::Selection;
use serde::Serialize;
use shardmill_connectors::search::Mode;
use shardmill_connectors::target::{Refusal, Target, TargetError};
use shardmill_dataset::{Dataset, Snapshot};
use shardmill_write::Chunk;

use crate::rollout::Groups;
use crate::{Monitor, Stop};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A dataset that never rests would keep a rebuild catching up for ever.
const CATCH_UPS: usize = 3;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("{0} has no published version")]
    NoVersion(String),
    #[error("there is no group {0}; `shardmill status` shows those that there are")]
    NoGroup(String),
    #[error("column {column} is still pending in {rows} rows; run `shardmill derive`, or leave it out with --columns")]
    Pending { column: String, rows: u64 },
    #[error("another sync is sending to this target; run again when that one has ended")]
    Overtaken,
    #[error("it was stopped; the next sync goes on from here")]
    Stopped,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    #[error(transparent)]
    Store(#[from] shardmill_store::Error),
    #[error(transparent)]
    Dataset(#[from] shardmill_dataset::Error),
    #[error(transparent)]
    Write(#[from] shardmill_write::Error),
    #[error(transparent)]
    Sql(#[from] shardmill_sql::Error),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    /// The one that the target now holds.
    pub version: u64,
    #[serde(rename = "full")]
    pub is_full: bool,
    /// Rejected rows included.
    pub upserted: u64,
    /// Without those that a full comparison has removed.
    pub deleted: u64,
    pub rejected: u64,
    /// Documents that verifying found missing, different or superfluous.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired: Option<u64>,
    #[serde(skip)]
    pub first_reject: Option<Refusal>,
}

impl Totals {
    fn count(&mut self, refusals: &[Refusal]) {
        self.rejected += refusals.len() as u64;
        self.first_reject = self.first_reject.take().or(refusals.first().cloned());
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [upserted, deleted, rejected] = [self.upserted, self.deleted, self.rejected].map(HumanCount);
        write!(f, "at version {}; rows: ", self.version)?;
        match self.repaired {
            Some(repaired) => write!(f, "{upserted} compared, {} repaired, {rejected} rejected", HumanCount(repaired)),
            None if self.is_full => write!(f, "{upserted} sent in full, {rejected} rejected"),
            None => write!(f, "{upserted} sent, {deleted} deleted, {rejected} rejected"),
        }
    }
}

fn version_if_kept(dataset: &Dataset, version: u64) -> Result<Option<Snapshot>> {
    match dataset.at_version(version) {
        Err(shardmill_dataset::Error::NoVersion { .. }) => Ok(None),
        found => Ok(found?),
    }
}

impl Destination {
    fn slot<'a>(&self, dataset: &'a Dataset) -> Slot<'a> {
        Slot::new(dataset, self.name.clone())
    }

    fn rebuild_slot<'a>(&self, dataset: &'a Dataset) -> Slot<'a> {
        Slot::new(dataset, format!("{} (rebuild)", self.name))
    }

    fn selection_text(&self) -> String {
        let SyncOptions { columns, condition, search, .. } = &self.options;
        serde_json::json!([columns, condition, search.by_day]).to_string()
    }

    fn wanted(&self, dataset: &Dataset) -> Result<Snapshot> {
        let published = dataset.published()?.ok_or_else(|| Error::NoVersion(dataset.name().to_owned()))?;
        let Some(group) = &self.options.group else { return Ok(published) };
        let version = Groups::read(&published)?.1.versions.get(group).copied();
        let served = version.map(|version| dataset.at_version(version)).transpose()?.flatten();
        served.ok_or_else(|| Error::NoGroup(group.clone()))
    }

    /// Whether the cursor is behind. The target itself is not asked.
    pub fn is_due(&self, dataset: &Dataset) -> Result<bool> {
        let (wanted, cursor) = (self.wanted(dataset)?, self.slot(dataset).read()?.unwrap_or_default());
        let is_there = cursor.dataset == wanted.uuid() && cursor.version == Some(wanted.version());
        Ok(!is_there || cursor.pending.is_some() || cursor.selection != self.selection_text())
    }

    /// The key and reason of each row that was refused since the last full pass, as JSON Lines.
    pub fn rejects(&self, dataset: &Dataset) -> Result<Vec<Refusal>> {
        self.slot(dataset).rejects()
    }

    /// Removes the cursor, so that it holds back neither `gc` nor retention. Returns whether there was one.
    pub fn forget(&self, dataset: &Dataset) -> Result<bool> {
        let mut was_known = false;
        for slot in [self.slot(dataset), self.rebuild_slot(dataset)] {
            was_known |= slot.read()?.is_some();
            slot.overwrite(None)?;
            slot.clear_rejects()?;
        }
        Ok(was_known)
    }
}

pub struct Sync<'a> {
    pub dataset: &'a Dataset,
    pub destination: &'a Destination,
    pub monitor: &'a Monitor,
    pub stop: &'a Stop,
}

impl Sync<'_> {
    /// Sends what has changed or, with `is_full`, everything.
    pub fn once(&self, is_full: bool) -> Result<Totals> {
        self.catch_up(&self.destination.slot(self.dataset), &mut *self.destination.open()?, is_full, Totals::default())
    }

    pub fn verify(&self) -> Result<Totals> {
        let (slot, mut search) = (self.destination.slot(self.dataset), self.destination.open_search(Mode::Verify)?);
        let totals = self.catch_up(&slot, &mut search, true, Totals::default())?;
        Ok(Totals { repaired: Some(search.repaired()), ..totals })
    }

    /// The old index serves until the new one has every row.
    pub fn rebuild(&self) -> Result<Totals> {
        let slot = self.destination.rebuild_slot(self.dataset);
        let done = self.rebuild_through(&slot);
        let cleared = slot.overwrite(None).and_then(|()| slot.clear_rejects());
        done.and_then(|totals| cleared.map(|()| totals))
    }

    fn rebuild_through(&self, own: &Slot) -> Result<Totals> {
        let (mut search, mut totals) = (self.destination.open_search(Mode::Rebuild)?, Totals::default());
        for round in 0..=CATCH_UPS {
            totals = self.catch_up(own, &mut search, round == 0, totals)?;
        }
        if let Some(Refusal { key, reason }) = &totals.first_reject {
            let problem =
                format!("the new index refused {} rows, so the old one stays. {key}: {reason}", totals.rejected);
            return Err(TargetError::Failed(problem).into());
        }
        let snapshot = version_if_kept(self.dataset, totals.version)?.ok_or(Error::Overtaken)?;
        let selection = Selection::new(snapshot.clone(), &self.destination.options, false)?;
        let matching = |chunk| Ok(selection.matches(&chunk)?.into_iter().map(u64::from).sum::<u64>());
        search.check_count(Chunk::all_of(&snapshot)?.map(matching).sum::<Result<_>>()?)?;

        // Should this die between the swap and the cursor, the next sync makes a full comparison.
        let (slot, cursor) = (self.destination.slot(self.dataset), own.read()?.ok_or(Error::Overtaken)?);
        slot.overwrite(Some(&Cursor { version: None, ..cursor.clone() }))?;
        search.promote()?;
        snapshot.pin(slot.holder())?;
        slot.overwrite(Some(&cursor))?;
        slot.clear_rejects().map(|()| totals)
    }

    /// Pending values are waited for while some job may be computing them.
    fn catch_up(&self, slot: &Slot, target: &mut dyn Target, is_full: bool, mut totals: Totals) -> Result<Totals> {
        let is_deriving = || -> Result<bool> {
            let is_other = |job: &crate::monitor::JobRecord| !job.stalled && job.pid != std::process::id();
            Ok(crate::monitor::jobs(self.dataset)?.iter().any(|job| is_other(job) && job.command != "sync"))
        };
        let mut may_come = true;
        loop {
            match self.advance(slot, target, &self.destination.wanted(self.dataset)?, is_full, &mut totals) {
                // A job shows itself only after a second, and may have ended since the version was read.
                Err(Error::Pending { .. }) if may_come && !self.stop.sleep(Duration::from_secs(1)) => {
                    may_come = is_deriving()?
                }
                settled => return settled.map(|()| totals),
            }
        }
    }

    /// Sends each new version until it is stopped. `hear` gets every pass and every failure, and says whether to go on.
    pub fn follow(&self, hear: &mut dyn FnMut(Result<Totals>) -> bool) -> Result<()> {
        let (slot, mut target) = (self.destination.slot(self.dataset), self.destination.open()?);
        let mut is_first = true;
        loop {
            let (mut pause, mut totals) = (self.destination.every(), Totals::default());
            let done = self.destination.is_due(self.dataset).and_then(|is_due| {
                if is_due || is_first {
                    self.advance(&slot, &mut *target, &self.destination.wanted(self.dataset)?, false, &mut totals)?;
                }
                Ok(is_due || std::mem::take(&mut is_first))
            });
            let goes_on = match done {
                Ok(has_sent) => !has_sent || hear(Ok(totals)),
                Err(Error::Stopped) => false,
                Err(error) => {
                    pause = if error.is_wait() { pause.min(RETRY_AFTER) } else { RETRY_AFTER };
                    hear(Err(error))
                }
            };
            if !goes_on || self.stop.sleep(pause) {
                return Ok(());
            }
        }
    }
}

impl Error {
    /// Whether the dataset is just not ready yet.
    pub fn is_wait(&self) -> bool {
        matches!(self, Self::Pending { .. } | Self::NoVersion(_) | Self::NoGroup(_))
    }

    /// Whether it may pass without anyone's help.
    pub fn is_temporary(&self) -> bool {
        self.is_wait() || matches!(self, Self::Target(TargetError::Unavailable(_)) | Self::Overtaken | Self::Store(_))
    }
}
