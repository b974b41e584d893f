//! The datasets of a store, and the versions of a dataset.

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use shardmill_shard::Cache;
use shardmill_store::{Child, Store};

use crate::claim::SharedClaim;
use crate::entry::Entry;
use crate::files::{Files, LayerUpload, PageCache};
use crate::{Error, Evaluator, Result, Snapshot, Transaction, VersionInfo, log, pin};

/// Enough for the shards and sources of a dataset of 100,000 shards, which a cache that is too small never hits.
const CACHED_PAGES: usize = 1024;
const MAX_NAME_BYTES: usize = 128;

/// The datasets of one store, and the caches that they share. Cheap to clone.
#[derive(Clone)]
pub struct Catalog {
    store: Arc<dyn Store>,
    layer_cache: Arc<Cache>,
    page_cache: Arc<PageCache>,
    formulas: Option<Arc<dyn Evaluator>>,
}

impl Catalog {
    /// `cache_bytes` bounds the decoded parts of layers that are kept in memory.
    pub fn new(store: Arc<dyn Store>, cache_bytes: u64) -> Self {
        Self {
            store,
            layer_cache: Cache::new(cache_bytes),
            page_cache: Arc::new(PageCache::new(CACHED_PAGES)),
            formulas: None,
        }
    }

    /// Makes each commit compute the SQL columns of the rows that it adds or changes.
    pub fn with_formulas(self, formulas: Arc<dyn Evaluator>) -> Self {
        Self { formulas: Some(formulas), ..self }
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.layer_cache
    }

    /// The dataset of this name, which need not exist yet. Nothing is read.
    pub fn dataset(&self, name: &str) -> Result<Dataset> {
        check_name(name)?;
        let Self { store, layer_cache, page_cache, formulas } = self.clone();
        Ok(Dataset {
            files: Files { store, dataset: name.into(), layer_cache, page_cache },
            claim: SharedClaim::default(),
            formulas,
            withholds: false,
        })
    }

    /// The sorted names of the folders that may be datasets. One whose first load failed has no version.
    pub fn names(&self) -> Result<Vec<String>> {
        let name = |child| match child {
            Child::Folder { name } if is_valid_name(&name) => Some(name),
            _ => None,
        };
        Ok(self.store.list("")?.into_iter().filter_map(name).collect())
    }
}

/// Fails unless a dataset can have this name.
pub fn check_name(name: &str) -> Result<()> {
    if is_valid_name(name) { Ok(()) } else { Err(Error::BadName(name.to_owned())) }
}

/// A name is a folder in any store, and holds no dot or slash, so SQL can tell it from a file.
fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('-')
        && name.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'))
}

/// A table with a chain of immutable versions. Cheap to clone.
#[derive(Clone)]
pub struct Dataset {
    pub(crate) files: Files,
    pub(crate) claim: SharedClaim,
    pub(crate) formulas: Option<Arc<dyn Evaluator>>,
    pub(crate) withholds: bool,
}

impl Dataset {
    /// Its files are in the folder that has its name.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.files.store
    }

    pub fn name(&self) -> &str {
        &self.files.dataset
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.files.layer_cache
    }

    /// The newest version, or `None` if the dataset does not exist.
    pub fn head(&self) -> Result<Option<Snapshot>> {
        log::head(&self.files)?.map(|entry| self.open(entry)).transpose()
    }

    /// The version with this number, or `None` if the dataset does not exist.
    pub fn at_version(&self, wanted: u64) -> Result<Option<Snapshot>> {
        if let Some(entry) = log::read(&self.files, wanted)? {
            return self.open(entry).map(Some);
        }
        let pinned = pin::entries(&self.files, Some(wanted))?.pop();
        match log::head(&self.files)? {
            Some(head) if let Some(entry) = pinned.filter(|entry| entry.dataset == head.dataset) => {
                self.open(entry).map(Some)
            }
            Some(head) => Err(Error::NoVersion { dataset: self.name().to_owned(), wanted, newest: head.info.version }),
            None => Ok(None),
        }
    }

    /// The version that was the newest at `time`, or `None` if the dataset does not exist.
    pub fn at_time(&self, time: DateTime<Utc>) -> Result<Option<Snapshot>> {
        let versions = log::versions(&self.files)?;
        let found = self.newest_by(&versions, time)?;
        if found.is_none() && !versions.is_empty() {
            let wanted = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
            return Err(Error::NoVersionAt { dataset: self.name().to_owned(), wanted });
        }
        found.map(|entry| self.open(entry)).transpose()
    }

    /// The last of `versions` that was made at or before `time`.
    pub(crate) fn newest_by(&self, versions: &[u64], time: DateTime<Utc>) -> Result<Option<Entry>> {
        let (mut candidates, mut found) = (versions, None);
        while let Some(&middle) = candidates.get(candidates.len() / 2) {
            let entry = self.listed_entry(middle)?;
            if entry.info.time <= time {
                candidates = &candidates[candidates.len() / 2 + 1..];
                found = Some(entry);
            } else {
                candidates = &candidates[..candidates.len() / 2];
            }
        }
        Ok(found)
    }

    /// The newest `limit` versions, newest first.
    pub fn history(&self, limit: usize) -> Result<Vec<VersionInfo>> {
        let versions = log::versions(&self.files)?;
        versions.into_iter().rev().take(limit).map(|version| Ok(self.listed_entry(version)?.info)).collect()
    }

    /// Starts a change on top of the newest version, or of an empty version 0 if there is none.
    pub fn begin(&self) -> Result<Transaction> {
        self.claim_and_head().map(|(claim, head)| Transaction::new(head, claim))
    }

    /// Starts a layer file under a new name.
    pub fn create_layer(&self) -> Result<LayerUpload> {
        self.files.create_layer()
    }

    /// Removes a finished layer that no commit names. Never call it after [`Error::Uncertain`].
    ///
    /// Under a [`crate::JobClaim`] it is left to `gc`, since another run of the job may commit it.
    pub fn discard_layer(&self, file: &str) -> Result<()> {
        if self.is_under_job_claim() {
            return Ok(());
        }
        Ok(self.files.store.delete(&self.files.path(file))?)
    }

    pub(crate) fn head_or_empty(&self) -> Result<Snapshot> {
        self.open(log::head(&self.files)?.unwrap_or_default())
    }

    pub(crate) fn listed_entry(&self, version: u64) -> Result<Entry> {
        log::read(&self.files, version)?.ok_or_else(|| self.files.missing(&log::entry_file(version)))
    }

    pub(crate) fn open(&self, entry: Entry) -> Result<Snapshot> {
        Snapshot::new(self.clone(), entry)
    }
}
