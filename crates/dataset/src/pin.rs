//! Keeps a version from `gc` until it is released, for a replica group or a cursor. Unlike a claim, it needs no living
//! process. A lease is a pin that releases itself at the time in its name.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use crate::entry::Entry;
use crate::files::Files;
use crate::{Dataset, Error, Result, Snapshot, envelope};

pub const FOLDER: &str = "pins";
/// How the holder of a sync's pin begins.
pub const SYNC_PIN: &str = "sync-";
const LEASE: &str = "lease-";
/// A lease's end is rounded up to this share of its span, so that the many readers of a version share a few files.
const LEASE_STEPS: u64 = 24;

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn has_expired(holder: &str) -> bool {
    holder.strip_prefix(LEASE).and_then(|end| end.parse().ok()).is_some_and(|end| Duration::from_secs(end) < now())
}

/// How many versions have a lease that still runs.
pub fn leased_versions(files: &Files) -> Result<usize> {
    let running = list(files)?.into_iter().filter(|(_, holder)| holder.starts_with(LEASE) && !has_expired(holder));
    Ok(running.map(|(version, _)| version).collect::<HashSet<_>>().len())
}

/// Each pin's version and holder.
fn list(files: &Files) -> Result<Vec<(u64, String)>> {
    let parse = |name: &str| {
        let (version, holder) = name.strip_suffix(".pin")?.split_once('.')?;
        Some((version.parse().ok()?, holder.to_owned()))
    };
    Ok(files.store.list(&files.path(FOLDER))?.iter().filter_map(|child| parse(child.name())).collect())
}

fn file(version: u64, holder: &str) -> String {
    format!("{FOLDER}/{version:020}.{holder}.pin")
}

/// The pinned entries, or those of one version. A pin holds its whole entry, so the log need not.
pub fn entries(files: &Files, only: Option<u64>) -> Result<Vec<Entry>> {
    let pins = list(files)?.into_iter().filter(|(version, _)| only.is_none_or(|only| only == *version));
    let pins = pins.filter(|(_, holder)| !has_expired(holder));
    pins.filter_map(|(version, holder)| files.read(&file(version, &holder)).transpose()).collect()
}

impl Snapshot {
    /// Pins this version for at least `span`, and returns the end in seconds since 1970.
    pub fn lease(&self, span: Duration) -> Result<u64> {
        let step = (span.as_secs() / LEASE_STEPS).max(1);
        let end = (now().saturating_add(span).as_secs() / step).saturating_add(1).saturating_mul(step);
        self.pin(&format!("{LEASE}{end}")).map(|()| end)
    }

    /// `holder` is any text that can be part of a file's name.
    pub fn pin(&self, holder: &str) -> Result<()> {
        let (dataset, version) = (self.dataset(), self.version());
        // `gc` reads the claims before the pins, so it sees one of the two.
        let gone = || Error::NoVersion { dataset: dataset.name().to_owned(), wanted: version, newest: version };
        let _claim = crate::Claim::take(self, None)?.ok_or_else(gone)?;
        let files = self.files();
        files.store.put_if_absent(&files.path(&file(version, holder)), &envelope::wrap(self.entry()))?;
        Ok(())
    }
}

impl Dataset {
    /// The oldest version that a sync holds. Some target has yet to get the rows that were written after it.
    pub fn synced_version(&self) -> Result<Option<u64>> {
        let pins = list(&self.files)?.into_iter();
        Ok(pins.filter(|(_, holder)| holder.starts_with(SYNC_PIN)).map(|(version, _)| version).min())
    }

    /// Releases the pins for whose holder and version `is_released`.
    pub fn unpin(&self, is_released: impl Fn(&str, u64) -> bool) -> Result<()> {
        let released = list(&self.files)?.into_iter().filter(|(version, holder)| is_released(holder, *version));
        released
            .into_iter()
            .try_for_each(|(version, holder)| Ok(self.files.store.delete(&self.files.path(&file(version, &holder)))?))
    }
}
