//! What has been changed by key since a version, so that a baseline does not undo it.
//!
//! Nothing is recorded for this: each version's patches, new shards and deleted rows already say it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::Array;
use chrono::{DateTime, Utc};
use shardmill_dataset::{Conflict, List, ShardId, ShardRecord, Snapshot};
use shardmill_schema::ColumnId;
use shardmill_shard::{KeyHash, hash_keys};

use super::{all_rows, keys_of};
use crate::Result;

/// The commands whose versions change rows by key, and those of them that no file of whole rows stands behind.
const CHANGES: [&str; 3] = ["update", "delete", "load"];
const UPDATES: [&str; 2] = ["update", "delete"];

#[derive(Clone, Default)]
pub(crate) struct Journal {
    entries: HashMap<KeyHash, Entry>,
}

#[derive(Clone, Default)]
struct Entry {
    is_deleted: bool,
    written: Vec<ColumnId>,
}

/// The cells of a row that are newer than a baseline.
#[derive(Clone)]
pub(super) enum Protection {
    /// It was deleted and added again, so no old field may come back.
    WholeRow,
    Columns(Vec<ColumnId>),
}

impl Protection {
    pub fn covers(&self, column: ColumnId) -> bool {
        match self {
            Self::WholeRow => true,
            Self::Columns(columns) => columns.contains(&column),
        }
    }
}

/// The first version up to `head` that is an update or a delete, and was committed after `time`.
pub(crate) fn first_update_after(head: &Snapshot, time: DateTime<Utc>) -> Result<Option<u64>> {
    let mut limit = 16;
    loop {
        let history = head.dataset().history(limit)?;
        if history.len() < limit || history.last().is_some_and(|oldest| oldest.time <= time) {
            let later = history.iter().filter(|info| info.version <= head.version() && info.time > time);
            return Ok(later.filter(|info| UPDATES.contains(&&*info.operation.command)).map(|info| info.version).min());
        }
        limit *= 4;
    }
}

/// The versions after `as_of` whose changes `head` has, oldest first. Each was made from the one numbered before it.
fn versions_in_effect(as_of: u64, head: &Snapshot) -> Result<Vec<u64>> {
    let (mut versions, mut version) = (Vec::new(), head.version());
    while version > as_of.max(1) {
        let snapshot = head.dataset().at_version(version)?.ok_or_else(dropped)?;
        version = snapshot.info().restored.filter(|&target| target < version).unwrap_or_else(|| {
            versions.push(version);
            version - 1
        });
    }
    versions.reverse();
    Ok(versions)
}

fn dropped() -> shardmill_dataset::Error {
    Conflict::Dropped.into()
}

impl Journal {
    /// The changes after version `as_of` that `head` has: not those that were rolled back.
    pub fn since(as_of: u64, head: &Snapshot) -> Result<Self> {
        let mut journal = Self::default();
        journal.catch_up(as_of, head)?;
        Ok(journal)
    }

    /// Adds the changes after version `as_of`, up to `head`. What is here already must not have been rolled back.
    pub fn catch_up(&mut self, as_of: u64, head: &Snapshot) -> Result<()> {
        let open = |version| -> Result<Snapshot> {
            Ok(head.dataset().hold(|dataset| dataset.at_version(version))?.ok_or_else(dropped)?)
        };
        let mut previous: Option<Snapshot> = None;
        for version in versions_in_effect(as_of, head)? {
            let before = previous.filter(|last| last.version() == version - 1).map_or_else(|| open(version - 1), Ok)?;
            let after = open(version)?;
            if !after.follows_from(&before) && after.info().operation.command == "load" {
                // Every row was replaced, and the key may be another.
                self.entries.clear();
            } else if CHANGES.contains(&&*after.info().operation.command) && !after.key_columns().is_empty() {
                self.record(&before, &after)?;
            } else {
                self.follow_retyped(&before, &after);
            }
            previous = Some(after);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_written(&self, column: ColumnId) -> bool {
        self.entries.values().any(|entry| entry.written.contains(&column))
    }

    /// Sorted.
    pub(super) fn keys(&self) -> Vec<KeyHash> {
        let mut keys: Vec<_> = self.entries.keys().copied().collect();
        keys.sort_unstable();
        keys
    }

    pub(super) fn has_deleted(&self, key: KeyHash) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.is_deleted)
    }

    /// For a key that has a live row.
    pub(super) fn protection(&self, key: KeyHash) -> Option<Protection> {
        let entry = self.entries.get(&key)?;
        Some(if entry.is_deleted { Protection::WholeRow } else { Protection::Columns(entry.written.clone()) })
    }

    fn record(&mut self, before: &Snapshot, after: &Snapshot) -> Result<()> {
        let key: Vec<_> = after.key_columns().iter().map(|column| (column.id, column.column_type)).collect();
        let mut earlier = by_id(before, List::Rows)?;
        for shard in after.shards()? {
            let view = after.view(&shard);
            match earlier.remove(&shard.id) {
                Some(old) if old == shard => {}
                Some(old) => {
                    self.delete(keys_of(&view, &key, &(&shard.deleted - &old.deleted))?);
                    let patched = view.patched_rows(old.layers.len())?;
                    for (column, rows) in
                        patched.into_iter().filter(|(column, _)| after.derivation_of(*column).is_none())
                    {
                        self.write(keys_of(&view, &key, &rows)?, column);
                    }
                }
                // An update's new shard speaks for just the cells that were given, NULL or not.
                None if after.info().operation.command == "update" => {
                    let keys = keys_of(&view, &key, &all_rows(&view))?;
                    for (column, rows) in view.patched_rows(0)? {
                        self.write(rows.iter().map(|row| keys[row as usize]), column);
                    }
                }
                None => {
                    for rows in view.live().batches() {
                        let keys = hash_keys(&view.take(&key, &rows)?);
                        for column in shard.layers[0].columns().into_iter().filter_map(|id| after.column_by_id(id)) {
                            let values = view.take(&[(column.id, column.column_type)], &rows)?.remove(0);
                            let given = keys.iter().enumerate().filter(|&(at, _)| values.is_valid(at));
                            self.write(given.map(|(_, &key)| key), column.id);
                        }
                    }
                }
            }
        }
        let emptied = earlier.into_values();
        let old_tombstones = by_id(before, List::Tombstones)?;
        let tombstones =
            after.list(List::Tombstones)?.into_iter().filter(|shard| !old_tombstones.contains_key(&shard.id));
        for shard in emptied.chain(tombstones) {
            self.delete(after.view(&shard).keys()?.into_iter().map(|(key, _)| key));
        }
        Ok(())
    }

    /// A column whose type is changed gets a new id, under the same name.
    fn follow_retyped(&mut self, before: &Snapshot, after: &Snapshot) {
        for old in before.columns() {
            let successor =
                after.column(&old.name).filter(|new| new.id != old.id && after.column_by_id(old.id).is_none());
            if let Some(new) = successor {
                let written = self.entries.values_mut().flat_map(|entry| &mut entry.written);
                written.filter(|column| **column == old.id).for_each(|column| *column = new.id);
            }
        }
    }

    fn delete(&mut self, keys: impl IntoIterator<Item = KeyHash>) {
        keys.into_iter().for_each(|key| self.entries.entry(key).or_default().is_deleted = true);
    }

    fn write(&mut self, keys: impl IntoIterator<Item = KeyHash>, column: ColumnId) {
        for key in keys {
            let written = &mut self.entries.entry(key).or_default().written;
            if !written.contains(&column) {
                written.push(column);
            }
        }
    }
}

fn by_id(snapshot: &Snapshot, list: List) -> Result<HashMap<ShardId, Arc<ShardRecord>>> {
    Ok(snapshot.list(list)?.into_iter().map(|shard| (shard.id, shard)).collect())
}
