//! How far each target has come, and the rows that it refused.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use shardmill_connectors::target::Refusal;
use shardmill_dataset::{Dataset, Register, SYNC_PIN, envelope};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub dataset: Uuid,
    /// The options that decide what the target holds.
    pub selection: String,
    /// The version that the target is equal to, apart from what is pending.
    pub version: Option<u64>,
    /// Recorded before anything is sent, and finished before another pass starts.
    pub pending: Option<Pending>,
    pub sequence: u64,
    /// Since the last full pass.
    pub rejected: u64,
    pub updated: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pending {
    pub to: u64,
    /// The steps before this one are durable.
    pub step: usize,
}

type Cursors = BTreeMap<String, Cursor>;

fn register(dataset: &Dataset) -> Register<Cursors> {
    Register::new(dataset.store().clone(), format!("{}/sync", dataset.name()))
}

/// One target's part of the record.
pub(super) struct Slot<'a> {
    dataset: &'a Dataset,
    name: String,
    id: String,
}

impl<'a> Slot<'a> {
    pub fn new(dataset: &'a Dataset, name: String) -> Self {
        Self { dataset, id: format!("{SYNC_PIN}{:016x}", xxh3_64(name.as_bytes())), name }
    }

    pub fn holder(&self) -> &str {
        &self.id
    }

    pub fn read(&self) -> Result<Option<Cursor>> {
        Ok(register(self.dataset).read()?.1.and_then(|mut cursors| cursors.remove(&self.name)))
    }

    /// Fails unless the cursor is still `old`. The versions of `new` must be pinned; older pins are released.
    pub fn replace(&self, old: Option<&Cursor>, new: Option<&Cursor>) -> Result<()> {
        register(self.dataset).update(|cursors| {
            let mut cursors = cursors.unwrap_or_default();
            if cursors.remove(&self.name).as_ref() != old {
                return Err(Error::Overtaken);
            }
            cursors.extend(new.map(|new| (self.name.clone(), new.clone())));
            Ok(Some(cursors))
        })?;
        let is_needed = |version| {
            new.is_some_and(|new| [new.version, new.pending.map(|pending| pending.to)].contains(&Some(version)))
        };
        Ok(self.dataset.unpin(|holder, version| holder == self.id && !is_needed(version))?)
    }

    /// Whatever another process has made of it meanwhile.
    pub fn overwrite(&self, new: Option<&Cursor>) -> Result<()> {
        loop {
            match self.replace(self.read()?.as_ref(), new) {
                Err(Error::Overtaken) => {}
                settled => return settled,
            }
        }
    }

    fn reject_files(&self) -> Result<Vec<String>> {
        let folder = format!("{}/sync-rejects", self.dataset.name());
        let files = self.dataset.store().list(&folder)?;
        Ok(files
            .iter()
            .filter(|file| file.name().starts_with(&self.id))
            .map(|file| format!("{folder}/{}", file.name()))
            .collect())
    }

    /// Those since a `step` of a pass. An attempt that starts there again replaces them.
    pub fn record(&self, sequence: u64, step: usize, refusals: &[Refusal]) -> Result<()> {
        let (store, id) = (self.dataset.store(), &self.id);
        let path = format!("{}/sync-rejects/{id}.{sequence:020}.{step:010}.rejects", self.dataset.name());
        if !refusals.is_empty() {
            store.delete(&path)?;
            store.put_if_absent(&path, &envelope::wrap(&refusals))?;
        }
        Ok(())
    }

    /// Oldest first.
    pub fn rejects(&self) -> Result<Vec<Refusal>> {
        let (store, mut refusals) = (self.dataset.store(), Vec::new());
        for path in self.reject_files()? {
            let Some(content) = store.get(&path)? else { continue };
            refusals.extend(envelope::unwrap::<Vec<Refusal>>(&content, || store.locate(&path))?);
        }
        Ok(refusals)
    }

    pub fn clear_rejects(&self) -> Result<()> {
        self.reject_files()?.iter().try_for_each(|path| Ok(self.dataset.store().delete(path)?))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct SyncStatus {
    /// Without any password.
    pub target: String,
    pub version: Option<u64>,
    /// The version that a running or interrupted pass leads to.
    pub sending: Option<u64>,
    pub rejected: u64,
    pub updated: DateTime<Utc>,
}

pub fn targets_of(dataset: &Dataset) -> shardmill_dataset::Result<Vec<SyncStatus>> {
    let status = |(target, Cursor { version, pending, rejected, updated, .. })| SyncStatus {
        target,
        version,
        sending: pending.map(|pending| pending.to),
        rejected,
        updated,
    };
    Ok(register(dataset).read()?.1.into_iter().flatten().map(status).collect())
}
