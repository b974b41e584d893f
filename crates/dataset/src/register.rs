//! A small record in a store that any number of processes change, none losing another's change.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use shardmill_store::Store;

use crate::{Result, envelope};

/// Put-if-absent protects a number only while its file exists, so a writer that is this far behind has lost.
const REVISIONS_KEPT: u64 = 8;

/// Each revision is a numbered file in one folder, created with put-if-absent. The highest counts.
pub struct Register<T> {
    store: Arc<dyn Store>,
    folder: String,
    content: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Register<T> {
    pub fn new(store: Arc<dyn Store>, folder: String) -> Self {
        Self { store, folder, content: PhantomData }
    }

    fn path(&self, revision: u64) -> String {
        format!("{}/{revision:020}.record", self.folder)
    }

    fn revisions(&self) -> Result<Vec<u64>> {
        let files = self.store.list(&self.folder)?;
        Ok(files.iter().filter_map(|file| file.name().strip_suffix(".record")?.parse().ok()).collect())
    }

    /// The newest revision's number; 0 if nothing has been written.
    pub fn revision(&self) -> Result<u64> {
        Ok(self.revisions()?.last().copied().unwrap_or(0))
    }

    /// The newest revision and its content.
    pub fn read(&self) -> Result<(u64, Option<T>)> {
        loop {
            let revision @ 1.. = self.revision()? else { return Ok((0, None)) };
            let path = self.path(revision);
            if let Some(content) = self.store.get(&path)? {
                return Ok((revision, Some(envelope::unwrap(&content, || self.store.locate(&path))?)));
            }
        }
    }

    /// Writes the revision after `read`, durably. Returns false if another writer has come first.
    pub fn replace(&self, read: u64, content: &T) -> Result<bool> {
        let (path, bytes) = (self.path(read + 1), envelope::wrap(content));
        if !self.store.put_if_absent(&path, &bytes)? && self.store.get(&path)?.is_none_or(|found| found != bytes) {
            return Ok(false);
        }
        let revisions = self.revisions()?;
        let newest = revisions.last().copied().unwrap_or(0);
        // One that stays is removed by the next writer.
        revisions
            .iter()
            .filter(|&old| old + REVISIONS_KEPT <= newest)
            .for_each(|&old| _ = self.store.delete(&self.path(old)));
        Ok(read + 1 + REVISIONS_KEPT > newest)
    }

    /// Applies `change` to the newest content until it is written, and returns that. `None` leaves it as it is.
    pub fn update<E: From<crate::Error>>(
        &self,
        mut change: impl FnMut(Option<T>) -> std::result::Result<Option<T>, E>,
    ) -> std::result::Result<Option<T>, E> {
        loop {
            let (revision, content) = self.read()?;
            let Some(changed) = change(content)? else { return Ok(None) };
            if self.replace(revision, &changed)? {
                return Ok(Some(changed));
            }
        }
    }
}
