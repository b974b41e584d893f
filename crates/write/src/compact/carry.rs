//! Brings a finished rewrite up to date with what other writers did to its shards meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use roaring::RoaringBitmap;
use shardmill_dataset::{Rewrite, Rewritten, RowStates, ShardRecord, Snapshot};

use super::copy::{NewLayer, Origin};
use crate::Result;

/// What became of a row since it was copied.
enum Fate {
    Gone,
    Changed { origin: Origin, version: u64 },
}

/// `rewrite`, which was made from `base`, as it applies to `head`; `None` if another compaction made it pointless.
/// The layers that this takes are added to `written`.
pub fn carry_over(
    base: &Snapshot,
    head: &Snapshot,
    rewrite: &Rewrite,
    written: &mut Vec<Rewritten>,
) -> Result<Option<Rewrite>> {
    let (list, from, to) = match rewrite {
        Rewrite::Move { list, from, to } => (*list, from, to),
        Rewrite::Flatten { shard, .. } => {
            let now = head.shard(shardmill_dataset::List::Rows, shard.id)?;
            return Ok(now.filter(|now| now.layers.starts_with(&shard.layers)).map(|_| rewrite.clone()));
        }
    };
    let mut records = Vec::new();
    let (mut present, mut views, mut fates, mut patched) = (Vec::new(), Vec::new(), HashMap::new(), BTreeSet::new());
    for seen in from {
        let now = head.shard(list, seen.id)?;
        present.extend(now.clone());
        if now.as_ref() == Some(seen) {
            continue;
        }
        // A shard that is gone was either deleted or moved by another compaction. Both ways, its rows are not ours.
        let (before, changed) = (base.identity(seen)?, now.as_ref().map(|now| head.changed(now)).transpose()?);
        for row in base.view(seen).live().iter() {
            let version = changed.as_ref().map(|changed| changed[row as usize]);
            let fate = match version.filter(|_| now.as_ref().is_some_and(|now| !now.deleted.contains(row))) {
                None => Fate::Gone,
                Some(version) if version == before.changed[row as usize] => continue,
                Some(version) => Fate::Changed { origin: (views.len() as u32, row), version },
            };
            fates.insert(before.ids[row as usize], fate);
        }
        if let Some(now) = now {
            let view = head.view(&now);
            records.push(now);
            patched.extend(view.patched_rows(1)?.into_iter().map(|(column, _)| column));
            views.push(view);
        }
    }
    let columns: Vec<_> = patched.into_iter().filter_map(|id| head.column_by_id(id)).collect();
    let mut to = to.clone();
    for shard in to.iter_mut().filter(|_| !fates.is_empty()) {
        let (mut rows, mut origins, mut versions) = (Vec::new(), Vec::new(), Vec::new());
        for (id, row) in shard.row_ids(head)?.into_iter().zip(0..) {
            match fates.get(&id) {
                Some(Fate::Gone) => _ = shard.deleted.insert(row),
                Some(&Fate::Changed { origin, version }) => {
                    rows.push(row);
                    origins.push(origin);
                    versions.push(version);
                }
                None => {}
            }
        }
        if !rows.is_empty() {
            carry_states(head, &mut shard.derived, &records, rows.iter().copied().zip(origins.iter().copied()));
            let mut layer = NewLayer::create(head)?;
            layer.copy(&columns, &views, &origins, &rows, true)?;
            layer.mark_changed(&rows, versions.into_iter())?;
            shard.layers.push(layer.finish(shard.rows)?);
            written.extend(shard.layers.last().cloned());
        }
    }
    Ok(Some(Rewrite::Move { list, from: present, to }))
}

/// Gives each row, in ascending order, the state that its origin has in each derived column.
pub fn carry_states(
    snapshot: &Snapshot,
    derived: &mut Vec<RowStates>,
    from: &[Arc<ShardRecord>],
    rows: impl Iterator<Item = (u32, Origin)> + Clone,
) {
    for id in snapshot.derivations().iter().map(|derivation| derivation.id) {
        let sources: Vec<_> = from.iter().map(|shard| shard.states(id)).collect();
        let having = |state: fn(&RowStates) -> &RoaringBitmap| -> RoaringBitmap {
            let has = |(_, (shard, row)): &(u32, Origin)| state(&sources[*shard as usize]).contains(*row);
            rows.clone().filter(has).map(|(row, _)| row).collect()
        };
        let mut states = derived.extract_if(.., |states| states.of == id).last().unwrap_or(RowStates::new(id));
        states.make_pending(&rows.clone().map(|(row, _)| row).collect());
        states.done |= having(|states| &states.done);
        states.failed |= having(|states| &states.failed);
        states.done.optimize();
        derived.push(states);
    }
}
