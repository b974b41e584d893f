//! What a log entry holds: one version of a dataset, whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use shardmill_schema::{Column, ColumnId};
use uuid::Uuid;

use crate::cursor::Cursor;
use crate::files::Files;
use crate::paged::Paged;
use crate::{Derivation, Result, ShardId, ShardRecord};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// Tells this dataset from an earlier or later one of the same name.
    pub dataset: Uuid,
    /// Unique to the attempt that wrote this entry, which recognises its own write by it.
    pub writer: Uuid,
    /// The writer of the entry before.
    pub parent: Uuid,
    pub info: VersionInfo,
    pub next: NextIds,
    /// The last version that was a rollback or a replace, whose data does not follow from the version before.
    #[serde(default)]
    pub restarted: u64,
    /// Rows older than this many seconds, by the time column, are dropped. A rollback leaves it alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<u64>,
    /// If this version is held back, the one that readers see instead; 0 for none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<u64>,
    /// The last version that changed rows, values or columns.
    #[serde(default)]
    pub changed: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cursors: BTreeMap<String, Cursor>,
    pub data: Data,
}

/// Who made a version, when, how, and with what result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VersionInfo {
    pub version: u64,
    /// Never before that of the previous version, whatever the writers' clocks say.
    pub time: DateTime<Utc>,
    pub operation: Operation,
    /// For a rollback, the version that it went back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<u64>,
    pub rows_added: u64,
    pub rows_changed: u64,
    pub rows_removed: u64,
    pub rows_rejected: u64,
    pub totals: Totals,
}

/// The command behind a version, for `history`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// Such as `load`.
    pub command: String,
    /// One short line, such as the names of the sources.
    pub detail: String,
    pub user: String,
}

impl Operation {
    /// An operation by the user who runs this process.
    pub fn new(command: impl Into<String>, detail: impl Into<String>) -> Self {
        let named = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        let user = named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
        Self { command: command.into(), detail: detail.into(), user }
    }
}

/// The size of a version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Live rows.
    pub rows: u64,
    pub columns: u64,
    pub shards: u64,
    /// Of the shards' layers.
    pub bytes: u64,
    pub rejects: u64,
}

/// The first unused id of each kind. They only grow, also when data is replaced or rolled back.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NextIds {
    pub column: u32,
    pub shard: u64,
    pub row: u64,
    pub source: u64,
    #[serde(default)]
    pub derivation: u32,
}

/// The part of a version that a replace discards and that a rollback brings back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Data {
    pub columns: Paged<ColumnId, ColumnRecord>,
    pub time_column: Option<ColumnId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    /// Each after those that it is built on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derivations: Vec<Derivation>,
    pub shards: ShardList,
    /// Rows set aside, in shards that have the columns of [`crate::reject_columns`].
    pub rejects: ShardList,
    /// Deleted keys and their last ordering value, so that a late update loses.
    pub tombstones: ShardList,
    pub sources: Paged<SourceId, Arc<Source>>,
    /// Each source under each of its keys. The value only marks presence.
    pub source_keys: Paged<(String, SourceId), u8>,
}

impl Data {
    pub fn fold(&mut self, files: &Files) -> Result<()> {
        self.columns.fold(files)?;
        self.shards.records.fold(files)?;
        self.rejects.records.fold(files)?;
        self.tombstones.records.fold(files)?;
        self.sources.fold(files)?;
        self.source_keys.fold(files)
    }

    pub fn lists(&self) -> [&ShardList; 3] {
        [&self.shards, &self.rejects, &self.tombstones]
    }

    pub fn list_mut(&mut self, list: List) -> &mut ShardList {
        match list {
            List::Rows => &mut self.shards,
            List::Rejects => &mut self.rejects,
            List::Tombstones => &mut self.tombstones,
        }
    }

    pub fn page_files(&self) -> impl Iterator<Item = &str> {
        let shards = self.lists().into_iter().flat_map(|list| list.records.page_files());
        self.columns.page_files().chain(shards).chain(self.sources.page_files()).chain(self.source_keys.page_files())
    }
}

/// One of a version's lists of shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum List {
    Rows,
    Rejects,
    Tombstones,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub columns: Vec<ColumnId>,
    /// Of two changes to one key, the one with the greater value here wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<ColumnId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnRecord {
    #[serde(flatten)]
    pub column: Column,
    /// It has never held a value, so it reads as text until the first one sets its type.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untyped: bool,
    /// The id whose place among the columns it took, when that column's type was changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<ColumnId>,
    /// What it was called before each rename, so that an access rule still finds it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
}

impl ColumnRecord {
    pub fn succeed(&mut self, old: &Self) {
        (self.place, self.former_names) = (Some(old.place()), old.former_names.clone());
    }

    pub fn place(&self) -> ColumnId {
        self.place.unwrap_or(self.column.id)
    }
}

/// Shards, with sums that are known without reading a page.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShardList {
    pub records: Paged<ShardId, Arc<ShardRecord>>,
    pub count: u64,
    pub live_rows: u64,
    pub bytes: u64,
}

impl ShardList {
    /// Adds a shard that is not in the list. One without live rows is left out.
    pub fn add(&mut self, shard: ShardRecord) {
        if shard.live_rows() > 0 {
            self.count += 1;
            self.live_rows += shard.live_rows();
            self.bytes += shard.stored_bytes();
            self.records.insert(shard.id, Arc::new(shard));
        }
    }

    /// Removes a shard, of which `listed` must be the present record.
    pub fn remove(&mut self, listed: &ShardRecord) {
        self.count -= 1;
        self.live_rows -= listed.live_rows();
        self.bytes -= listed.stored_bytes();
        self.records.remove(listed.id);
    }

    /// Changes a shard, of which `listed` must be the present record.
    pub fn change(&mut self, listed: &ShardRecord, change: impl FnOnce(&mut ShardRecord)) {
        self.remove(listed);
        let mut shard = listed.clone();
        change(&mut shard);
        shard.deleted.optimize();
        self.add(shard);
    }
}

/// Names a source of one dataset. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SourceId(pub u64);

/// Something that rows were loaded from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub id: SourceId,
    /// As users see it.
    pub name: String,
    /// Whatever the loader wants to find it by, such as its path or the hash of its first bytes.
    pub keys: Vec<String>,
    /// The loader's own account of how much of it was read, and how.
    pub detail: serde_json::Value,
    /// The version that last wrote this record.
    pub version: u64,
    /// The id of the last row that it gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_row: Option<u64>,
    /// The id of the last reject that it gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_reject: Option<u64>,
}
