//! Whether a transaction still holds after the commits of other writers.

use std::collections::HashMap;

use shardmill_shard::KeyHash;

use crate::transaction::{Alteration, Reliance};
use crate::{Conflict, List, Result, ShardId, ShardRecord, Snapshot, Transaction};

impl Transaction {
    /// Fails if the writers between the base and `head` changed something on which these changes were planned.
    pub(crate) fn check_against(&self, head: &Snapshot) -> Result<()> {
        let base = &self.base;
        if head.entry().writer == base.entry().writer {
            return Ok(());
        }
        if base.version() > 0 && head.uuid() != base.uuid() {
            return Err(Conflict::Dropped.into());
        }
        if self.restored.is_none() && !self.replace_all {
            self.check_sources(head)?;
            self.check_columns(head)?;
        } else if !matches!(self.relies_on, Reliance::AllRows) {
            return Ok(());
        }
        if self.rows_hold(head)? { Ok(()) } else { Err(Conflict::Rows.into()) }
    }

    /// Moves the transaction onto the newest version, without its new, changed and deleted rows, which the caller works
    /// out again. Returns false, and changes nothing, unless that version has the same columns and key.
    pub fn rebase(&mut self) -> Result<bool> {
        let (base, head) = (&self.base, self.base.dataset().head_or_empty()?);
        let is_alike = head.follows_from(base)
            && head.entry().data.key == base.entry().data.key
            && head.source_columns().eq(base.source_columns())
            && base.source_columns().all(|column| head.settled_type(&column.name) == base.settled_type(&column.name));
        if is_alike {
            self.check_sources(&head)?;
            (self.shards, self.superseded, self.rejects, self.tombstones) = Default::default();
            (self.patches, self.deletes, self.base) = (Vec::new(), Vec::new(), head);
        }
        Ok(is_alike)
    }

    fn check_sources(&self, head: &Snapshot) -> Result<()> {
        for (key, found) in &self.looked_up {
            if head.find_sources(key)? != *found {
                return Err(Conflict::Source.into());
            }
        }
        let continued = self.sources.iter().filter_map(|source| source.continues.as_ref());
        for &id in continued.chain(&self.removed_sources).chain(&self.forgotten_sources) {
            if head.source(id)? != self.base.source(id)? {
                return Err(Conflict::Source.into());
            }
        }
        Ok(())
    }

    fn check_columns(&self, head: &Snapshot) -> Result<()> {
        let id_in = |snapshot: &Snapshot, name: &str| snapshot.column(name).map(|column| column.id);
        let written =
            self.columns.iter().map(|column| &column.name).chain(self.layers().flat_map(|layer| &layer.columns));
        let altered = self.alterations.iter().flat_map(|alteration| match alteration {
            Alteration::Rename { from, to } => vec![from, to],
            Alteration::Drop(name) | Alteration::Retype(name, _) => vec![name],
        });
        let mut names = written.filter(|name| self.base.column(name).is_some()).chain(altered);
        match names.find(|name| id_in(head, name) != id_in(&self.base, name)) {
            Some(name) => Err(Conflict::Column(name.clone()).into()),
            None => Ok(()),
        }
    }

    fn rows_hold(&self, head: &Snapshot) -> Result<bool> {
        let (base, key) = (&self.base, &self.base.entry().data.key);
        let follows_key = !self.shards.is_empty() || !self.patches.is_empty() || !self.alterations.is_empty();

        let rewrites_hold = self.rewrites.is_empty() || head.follows_from(base);
        if (follows_key && head.entry().data.key != *key) || !rewrites_hold {
            return Ok(false);
        }
        match &self.relies_on {
            Reliance::Keys(_) if key.is_some() && !head.follows_from(base) => Ok(false),
            Reliance::Keys(keys) if key.is_some() => {
                let rows = keys_differ(base, head, List::Rows, keys)?;
                Ok(!rows && !keys_differ(base, head, List::Tombstones, keys)?)
            }
            Reliance::OwnRows if self.key.is_none() || key.is_some() => {
                for &id in self.patches.iter().map(|(id, _)| id).chain(self.deletes.iter().map(|(id, _)| id)) {
                    let layers = |snapshot: &Snapshot| -> Result<_> {
                        Ok(snapshot.shard(List::Rows, id)?.map(|shard| shard.without_derived().layers))
                    };
                    if layers(head)? != layers(base)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => Ok(by_id(head, List::Rows)? == by_id(base, List::Rows)?
                && head.list(List::Tombstones)? == base.list(List::Tombstones)?),
        }
    }
}

/// A backfill commits all the time, and must not make other writers start again.
fn by_id(snapshot: &Snapshot, list: List) -> Result<HashMap<ShardId, ShardRecord>> {
    Ok(snapshot.list(list)?.iter().map(|shard| (shard.id, shard.without_derived())).collect())
}

/// Whether any of these keys is in another place, or was changed by another version, in `head` than in `base`.
fn keys_differ(base: &Snapshot, head: &Snapshot, list: List, keys: &[KeyHash]) -> Result<bool> {
    let state = |snapshot: &Snapshot, shard: Option<&ShardRecord>| -> Result<Vec<(u32, u64)>> {
        let Some(shard) = shard else { return Ok(Vec::new()) };
        let found = snapshot.view(shard).find_keys(keys)?;
        let changed = if found.is_empty() { Vec::new() } else { snapshot.changed(shard)? };
        Ok(found.into_iter().map(|(_, row)| (row, changed[row as usize])).collect())
    };
    let (before, now) = (by_id(base, list)?, by_id(head, list)?);
    for id in before.keys().chain(now.keys().filter(|id| !before.contains_key(id))) {
        if before.get(id) != now.get(id) && state(base, before.get(id))? != state(head, now.get(id))? {
            return Ok(true);
        }
    }
    Ok(false)
}
