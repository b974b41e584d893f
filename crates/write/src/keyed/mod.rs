//! Applies rows to a dataset by key, for `update` and for loads into a keyed dataset.
//!
//! The input is first written as shards with a key index ([`Staged`]). [`resolve`] then decides what becomes of each
//! key, and [`layers`] writes that as patches and new shards. Only those two steps depend on the dataset's rows, so
//! only they are repeated when another writer gets in between.

mod cells;
mod journal;
mod layers;
mod lists;
mod resolve;
mod staged;

use std::collections::HashSet;

pub(crate) use journal::{Journal, first_update_after};
use layers::Writer;
use resolve::{Resolution, Resolver};
use roaring::RoaringBitmap;
use shardmill_dataset::{Conflict, NewShard, Operation, Snapshot, Transaction};
use shardmill_formats::Roles;
use shardmill_schema::{Column, ColumnId, ColumnType, ScalarType};
use shardmill_shard::{KeyHash, ShardView, hash_keys};
pub(crate) use staged::{Staged, list_edited_by};

use crate::load::{Uncommitted, check_drop};
use crate::{Error, Result, Runner};

/// With more keys than this, a commit conflicts with any other change rather than hold them all in memory.
const MOST_KEYS_WATCHED: u64 = 1 << 21;

pub(crate) enum Purpose<'a> {
    /// Every cell that is given is written, even if it is the same: the patch is also the record of the update.
    Update,
    /// Whole rows, of which only cells that differ are written.
    Load,
    /// A load that also removes the rows which it does not have, and undoes nothing in the journal.
    /// After a lost race, it is `only` about these sorted keys.
    Baseline { journal: &'a Journal, only: Option<&'a [KeyHash]> },
}

pub(crate) struct Merge<'a> {
    pub staged: &'a Staged,
    pub purpose: Purpose<'a>,
    /// The columns that the changes are about, as the dataset will have them. Their ids mean nothing.
    pub columns: &'a [Column],
    /// A replace may drop more than half the rows.
    pub force: bool,
    pub runner: &'a Runner,
}

pub(crate) enum Attempt {
    Won(Merged),
    /// Another writer changed the same rows first. A baseline lists the keys that it would have `changed`, if it can.
    Lost {
        changed: Option<Vec<KeyHash>>,
        superseded: u64,
    },
}

pub(crate) struct Merged {
    /// `None` if there was nothing to commit.
    pub committed: Option<Snapshot>,
    /// Rows that lost to another with the same key.
    pub superseded: u64,
}

/// The key and ordering column of a version.
pub(crate) fn roles_of(snapshot: &Snapshot) -> Roles {
    Roles {
        key: snapshot.key_columns().iter().map(|column| column.name.clone()).collect(),
        order: snapshot.order_column().map(|column| column.name.clone()),
        actions: None,
    }
}

/// Fails if a column's type does not suit its role.
pub(crate) fn check_types(roles: &Roles, type_of: impl Fn(&str) -> Option<ColumnType>) -> Result<()> {
    use ScalarType::*;
    let check = |flag, name: &String, needed: &str, suits: fn(ScalarType) -> bool| match type_of(name) {
        Some(found) if !matches!(found, ColumnType::Scalar(scalar) if suits(scalar)) => {
            Err(Error::WrongType { flag, name: name.clone(), needed: needed.into(), found })
        }
        _ => Ok(()),
    };
    roles.key.iter().try_for_each(|name| check("--key", name, "a single value", |scalar| scalar != Json))?;
    let is_ordered = |scalar| matches!(scalar, Integer | Float | Date | Timestamp(_));
    roles.order.iter().try_for_each(|name| check("--order-by", name, "an integer, a float or a time", is_ordered))
}

fn all_rows(view: &ShardView) -> RoaringBitmap {
    let mut rows = RoaringBitmap::new();
    rows.insert_range(0..view.rows());
    rows
}

fn keys_of(view: &ShardView, key: &[(ColumnId, ColumnType)], rows: &RoaringBitmap) -> Result<Vec<KeyHash>> {
    if rows.is_empty() { Ok(Vec::new()) } else { Ok(hash_keys(&view.take(key, &Vec::from_iter(rows))?)) }
}

impl Merge<'_> {
    /// Commits the changes, with the rejects in `files`. A load's staged shards are there too, to be kept or removed.
    ///
    /// `base` is the transaction's, or `None` if that discards all rows.
    pub fn commit(
        &self,
        base: Option<&Snapshot>,
        transaction: &mut Transaction,
        files: &mut Uncommitted,
        operation: Operation,
    ) -> Result<Attempt> {
        let shards = base.map(Snapshot::shards).transpose()?.unwrap_or_default();
        let views: Vec<_> = base.iter().flat_map(|base| shards.iter().map(|shard| base.view(shard))).collect();
        let has_typed_key =
            |base: &Snapshot| self.staged.roles.key.iter().all(|name| base.settled_type(name).is_some());
        let is_baseline = matches!(self.purpose, Purpose::Baseline { .. });
        let watches_keys = base.is_some_and(has_typed_key) && !is_baseline && self.staged.rows() <= MOST_KEYS_WATCHED;
        let resolver = Resolver::new(self, base, &views, watches_keys)?;
        let Resolution { patched, mut inserted, deleted, displaced, tombstones, superseded, keys, .. } =
            resolver.resolve()?;
        let before = transaction.base().info().totals.rows;
        if is_baseline {
            check_drop(deleted.iter().map(|rows| rows.len()).sum(), before, self.force)?;
        } else if base.is_none() {
            check_drop(before.saturating_sub(self.staged.rows() - superseded), before, self.force)?;
        }

        let writer = Writer::new(self, files.dataset, base);
        let mut kept = HashSet::new();
        inserted.sort_unstable_by_key(|row| row.steps.first());
        let mut added: Vec<(NewShard, _)> = writer.shards(&inserted)?.into_iter().map(|new| (new, None)).collect();
        for (index, (shard, dead)) in (0..).zip(files.shards.iter().zip(&displaced)) {
            if dead.len() * 2 <= shard.rows.into() {
                kept.insert(shard.layer.file.clone());
                added.push((shard.clone(), Some(dead.clone())));
            } else {
                added.extend(writer.rest_of(index, dead)?.into_iter().map(|new| (new, None)));
            }
        }
        let patches = writer.patches(&views, patched)?;
        let tombstones = writer.tombstones(&tombstones)?;

        let mut changed = None;
        if let Some(base) = base.filter(|base| is_baseline && has_typed_key(base) && !self.drops_columns(base)) {
            let written = patches.iter().zip(&deleted).map(|(patch, deleted)| match patch {
                Some((_, rows)) => rows | deleted,
                None => deleted.clone(),
            });
            changed = self.changed_keys(base, views.iter().zip(written).collect(), &displaced)?;
        }
        match changed.clone().or(watches_keys.then_some(keys)) {
            Some(keys) => transaction.depend_on_keys(keys),
            None if base.is_some() => transaction.depend_on_all_rows(),
            None => {}
        }

        let changes_rows = !added.is_empty()
            || !tombstones.is_empty()
            || patches.iter().any(Option::is_some)
            || deleted.iter().any(|rows| !rows.is_empty());
        if matches!(self.purpose, Purpose::Update) && !changes_rows && files.rejects.is_empty() {
            return Ok(Attempt::Won(Merged { committed: None, superseded }));
        }
        added.into_iter().for_each(|(shard, dead)| transaction.add_shard_without(shard, dead.unwrap_or_default()));
        tombstones.into_iter().for_each(|layer| transaction.add_tombstones(layer));
        for ((shard, patch), deleted) in shards.iter().zip(patches).zip(deleted) {
            if let Some((patch, _)) = patch {
                transaction.add_patch(shard.id, patch);
            }
            if !deleted.is_empty() {
                transaction.delete_rows(shard.id, deleted);
            }
        }
        files.rejects.iter().for_each(|rejects| transaction.add_rejects(rejects.clone()));
        let committed = transaction.commit(operation);
        if matches!(committed, Ok(_) | Err(shardmill_dataset::Error::Uncertain { .. })) {
            writer.keep_files();
            files.shards.retain(|shard| !kept.contains(&shard.layer.file));
            files.rejects.clear();
        }
        match committed {
            Err(shardmill_dataset::Error::Conflict(Conflict::Rows)) => Ok(Attempt::Lost { changed, superseded }),
            settled => Ok(Attempt::Won(Merged { committed: Some(settled?), superseded })),
        }
    }

    /// The sorted keys of the stored rows that are `written`, and of the staged rows that are added, unless they are many.
    fn changed_keys(
        &self,
        base: &Snapshot,
        written: Vec<(&ShardView, RoaringBitmap)>,
        displaced: &[RoaringBitmap],
    ) -> Result<Option<Vec<KeyHash>>> {
        let added: Vec<_> =
            self.staged.views.iter().zip(displaced).map(|(view, dead)| (view, all_rows(view) - dead)).collect();
        if written.iter().chain(&added).map(|(_, rows)| rows.len()).sum::<u64>() > MOST_KEYS_WATCHED {
            return Ok(None);
        }
        let key = base.key_columns();
        let stored_key: Vec<_> = key.iter().map(|column| (column.id, column.column_type)).collect();
        let staged_key: Vec<_> =
            key.iter().filter_map(|column| Some((self.staged.id(&column.name)?, column.column_type))).collect();
        let mut keys = Vec::new();
        for (parts, key) in [(written, stored_key), (added, staged_key)] {
            keys.extend(self.runner.map(&parts, |(view, rows)| keys_of(view, &key, rows))?.into_iter().flatten());
        }
        keys.sort_unstable();
        Ok(Some(keys))
    }

    fn drops_columns(&self, base: &Snapshot) -> bool {
        base.source_columns().any(|column| self.column(&column.name).is_none())
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    fn order_column(&self) -> Option<&Column> {
        self.column(self.staged.roles.order.as_ref()?)
    }
}
