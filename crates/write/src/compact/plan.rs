//! Chooses what to rewrite.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use shardmill_dataset::{CHANGED, LayerRecord, List, ShardRecord, Snapshot, is_hidden};
use shardmill_schema::MAX_SHARD_ROWS;
use shardmill_shard::{BLOCK_ROWS, order_keys};

use super::flatten::ROWS_PER_PATCHED;
use crate::Result;

/// Upkeep flattens a shard with more layers than this, and merges this many shards of about one size.
const FAN_IN: usize = 8;
/// A shard with this many rows or bytes gains nothing from being merged.
const LARGE: (u64, u64) = (MAX_SHARD_ROWS as u64 / 2, 64 << 20);
/// Upkeep runs inside a write, so it leaves shards of this size to `compact`.
const LARGE_FOR_UPKEEP: (u64, u64) = (MAX_SHARD_ROWS as u64 / 8, 8 << 20);
pub const MERGE_BYTES: u64 = 256 << 20;
/// A layer of derived values this large gains nothing from being flattened with others.
const LARGE_DERIVED_LAYER: u64 = 16 << 20;
/// Shards whose times overlap are sorted together, this many full shards' worth at a time.
const SHARDS_SORTED_TOGETHER: u64 = 4;

type Shard = Arc<ShardRecord>;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Only what keeps queries quick, at a cost in proportion to the writes that made it necessary.
    Due,
    Full,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Make one layer of those from `first` on.
    Flatten {
        shard: Shard,
        first: usize,
    },
    Merge {
        list: List,
        shards: Vec<Shard>,
    },
    Forget {
        list: List,
        shards: Vec<Shard>,
    },
}

impl Task {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Flatten { shard, first } => layer_bytes(shard, *first),
            Self::Merge { shards, .. } => shards.iter().map(|shard| shard.stored_bytes()).sum(),
            Self::Forget { .. } => 0,
        }
    }
}

fn layer_bytes(shard: &ShardRecord, first: usize) -> u64 {
    shard.layers[first..].iter().map(|layer| layer.seal.bytes).sum()
}

fn is_under(shard: &ShardRecord, (rows, bytes): (u64, u64)) -> bool {
    shard.live_rows() < rows && shard.stored_bytes() < bytes
}

pub fn tasks(snapshot: &Snapshot, effort: Effort) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    for list in [List::Rows, List::Rejects, List::Tombstones] {
        let (expired, mut shards): (Vec<_>, Vec<_>) =
            snapshot.list(list)?.into_iter().partition(|shard| shard.expires.is_some_and(|time| time < Utc::now()));
        if !expired.is_empty() {
            tasks.push(Task::Forget { list, shards: expired });
        }
        shards.sort_by_key(|shard| shard.time.map(|time| time.range.0));
        match effort {
            Effort::Due => due(snapshot, list, shards, &mut tasks)?,
            Effort::Full => full(snapshot, list, shards, &mut tasks)?,
        }
    }
    Ok(tasks)
}

fn due(snapshot: &Snapshot, list: List, shards: Vec<Shard>, tasks: &mut Vec<Task>) -> Result<()> {
    let mut tiers: BTreeMap<_, Vec<Shard>> = BTreeMap::new();
    for shard in shards {
        // Under a block of rows, a patch's fixed cost says nothing about waste.
        let patches = shard.layers[1..].iter().filter(|layer| !layer.is_derived).map(|layer| layer.seal.bytes);
        let mostly_patches = shard.rows as usize > BLOCK_ROWS && patches.sum::<u64>() > shard.layers[0].seal.bytes;
        let is_large = |layer: &LayerRecord| layer.is_derived && layer.seal.bytes > LARGE_DERIVED_LAYER;
        let settled = shard.layers.iter().rposition(is_large).unwrap_or(0);
        if shard.deleted.len() * 3 > u64::from(shard.rows) || mostly_patches {
            tasks.push(Task::Merge { list, shards: vec![shard] });
        } else if shard.layers.len() - settled > FAN_IN || has_new_dense_patch(snapshot, &shard, settled)? {
            // A layer much larger than all after it is left alone, so each cell is rewritten only a few times.
            let stays =
                |first: &usize| shard.layers[*first].seal.bytes > 4 * layer_bytes(&shard, first + 1).max(1 << 14);
            let first =
                settled + 1 + (settled + 1..shard.layers.len().min(settled + FAN_IN / 2) - 1).take_while(stays).count();
            tasks.push(Task::Flatten { shard, first });
        } else if is_under(&shard, LARGE_FOR_UPKEEP) && shard.layers[0].version < snapshot.version() {
            // Tombstones of different days stay apart, or the oldest would never expire.
            let tier = (shard.live_rows().max(1024).ilog(FAN_IN as u64), shard.expires.map(|time| time.date_naive()));
            tiers.entry(tier).or_default().push(shard);
        }
    }
    for tier in tiers.into_values().filter(|tier| tier.len() >= FAN_IN) {
        tasks.extend(
            pack(tier, MAX_SHARD_ROWS.into())
                .into_iter()
                .filter(|shards| shards.len() > 1)
                .map(|shards| Task::Merge { list, shards }),
        );
    }
    Ok(())
}

/// Whether the newest version patched so many of the shard's rows that whole columns are quicker to read.
fn has_new_dense_patch(snapshot: &Snapshot, shard: &ShardRecord, settled: usize) -> Result<bool> {
    let is_new = |layer: &LayerRecord| layer.version == snapshot.version() && !layer.holds(CHANGED);
    let new = shard.layers[settled + 1..].iter().position(is_new).map(|index| settled + 1 + index);
    // A backfill's layers are all dense. They are flattened once, when they are all there.
    let is_backfilling = |derivation| !shard.ready_for(derivation).is_empty();
    let waits = |first: &usize| shard.layers[*first].is_derived && snapshot.derivations().iter().any(is_backfilling);
    let Some(first) = new.filter(|first| shard.rows as usize >= BLOCK_ROWS && !waits(first)) else { return Ok(false) };
    let is_dense = |rows: u64| rows * ROWS_PER_PATCHED > shard.rows.into() && rows < shard.rows.into();
    Ok(snapshot.view(shard).patched_rows(first)?.iter().any(|(_, rows)| is_dense(rows.len())))
}

fn full(snapshot: &Snapshot, list: List, shards: Vec<Shard>, tasks: &mut Vec<Task>) -> Result<()> {
    let has_dropped_column = |shard: &Shard| {
        list == List::Rows
            && shard.layers[0].columns().iter().any(|&id| !is_hidden(id) && snapshot.column_by_id(id).is_none())
    };
    let is_untidy = |shard: &Shard| shard.layers.len() > 1 || !shard.deleted.is_empty() || has_dropped_column(shard);
    let (mut unclustered, mut by_day) = (Vec::new(), BTreeMap::<_, Vec<Shard>>::new());
    for shard in shards {
        if list == List::Rows && !is_clustered(snapshot, &shard)? {
            unclustered.push(shard);
        } else if is_untidy(&shard) || is_under(&shard, LARGE) {
            by_day.entry(shard.expires.map(|time| time.date_naive())).or_default().push(shard);
        }
    }
    let others = by_day.into_values().flat_map(|shards| pack(shards, MAX_SHARD_ROWS.into()));
    let others = others.filter(|shards| shards.len() > 1 || is_untidy(&shards[0]));
    let groups = pack(unclustered, SHARDS_SORTED_TOGETHER * u64::from(MAX_SHARD_ROWS)).into_iter().chain(others);
    tasks.extend(groups.map(|shards| Task::Merge { list, shards }));
    Ok(())
}

/// Whether a time filter can skip most of the shard's blocks: their spans overlap only a little.
fn is_clustered(snapshot: &Snapshot, shard: &ShardRecord) -> Result<bool> {
    let Some(time) = snapshot.time_column() else { return Ok(true) };
    if shard.time.is_some_and(|known| known.clustered && known.column == time.id) {
        return Ok(true);
    }
    let (view, column) = (snapshot.view(shard), [(time.id, time.column_type)]);
    let (mut spans, mut least, mut most) = (0, i64::MAX, i64::MIN);
    for arrays in view.read(&column, &view.live()) {
        let times = &arrays?[0];
        let keys = order_keys(times).unwrap_or_default();
        let valid = || keys.iter().enumerate().filter(|&(row, _)| times.is_valid(row)).map(|(_, &key)| key);
        if let (Some(min), Some(max)) = (valid().min(), valid().max()) {
            (spans, least, most) = (spans + u128::from(max.abs_diff(min)), least.min(min), most.max(max));
        }
    }
    Ok(spans <= 2 * u128::from(most.abs_diff(least)))
}

/// Groups neighbours, within `most_rows` and [`MERGE_BYTES`].
fn pack(shards: Vec<Shard>, most_rows: u64) -> Vec<Vec<Shard>> {
    let (mut groups, mut rows, mut bytes) = (Vec::<Vec<Shard>>::new(), 0, 0);
    for shard in shards {
        (rows, bytes) = (rows + shard.live_rows(), bytes + shard.stored_bytes());
        match groups.last_mut().filter(|_| rows <= most_rows && bytes <= MERGE_BYTES) {
            Some(group) => group.push(shard),
            None => {
                (rows, bytes) = (shard.live_rows(), shard.stored_bytes());
                groups.push(vec![shard]);
            }
        }
    }
    groups
}
