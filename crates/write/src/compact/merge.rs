//! Writes the live rows of some shards as new shards, in time order, each row keeping its identity.

use std::sync::Arc;

use roaring::RoaringBitmap;
use shardmill_dataset::{Identity, List, MovedShard, Rewrite, ShardRecord, Snapshot, TOMBSTONE_ORDER, reject_columns};
use shardmill_schema::{Column, MAX_SHARD_ROWS};
use shardmill_shard::{KeyHash, ShardView, order_keys};

use super::carry::carry_states;
use super::copy::{NewLayer, Origin};
use super::plan::MERGE_BYTES;
use crate::Result;

pub fn merge(snapshot: &Snapshot, list: List, shards: &[Arc<ShardRecord>]) -> Result<Rewrite> {
    let views: Vec<ShardView> = shards.iter().map(|shard| snapshot.view(shard)).collect();
    let identities =
        shards.iter().map(|shard| snapshot.identity(shard)).collect::<shardmill_dataset::Result<Vec<_>>>()?;
    let is_keyed = list != List::Rejects && !snapshot.key_columns().is_empty();
    let keys = is_keyed.then(|| views.iter().map(keys_by_row).collect::<Result<Vec<_>>>()).transpose()?;
    let columns = match list {
        List::Rows => snapshot.stored_columns().to_vec(),
        List::Rejects => reject_columns().to_vec(),
        List::Tombstones => {
            Vec::from_iter(snapshot.order_column().map(|order| Column { id: TOMBSTONE_ORDER, ..order.clone() }))
        }
    };
    let origins = in_order(&views, snapshot.time_column().filter(|_| list == List::Rows))?;
    let write = |origins: &[Origin]| {
        let (rows, mut layer) = (origins.len() as u32, NewLayer::create(snapshot)?);
        layer.copy(&Vec::from_iter(&columns), &views, origins, &Vec::from_iter(0..rows), false)?;
        if let Some(keys) = &keys {
            layer.writer.index_keys(&pick(origins, |shard| &keys[shard]));
        }
        let identity = Identity {
            ids: pick(origins, |shard| &identities[shard].ids),
            changed: pick(origins, |shard| &identities[shard].changed),
            sources: pick(origins, |shard| &identities[shard].sources),
        };
        let identity = identity.store(&mut layer.writer, &mut layer.columns)?;
        let expires = shards.iter().filter_map(|shard| shard.expires).max();
        let mut derived = Vec::new();
        carry_states(snapshot, &mut derived, shards, (0..).zip(origins.iter().copied()));
        Ok(MovedShard {
            rows,
            layers: vec![layer.finish(rows)?],
            deleted: RoaringBitmap::new(),
            identity,
            expires,
            derived,
        })
    };
    // Derived columns can make a shard far larger than it was loaded.
    let by_bytes = shards.iter().map(|shard| shard.stored_bytes()).sum::<u64>().div_ceil(MERGE_BYTES) as usize;
    let rows_each = origins.len().div_ceil(origins.len().div_ceil(MAX_SHARD_ROWS as usize).max(by_bytes));
    Ok(Rewrite::Move { list, from: shards.to_vec(), to: origins.chunks(rows_each).map(write).collect::<Result<_>>()? })
}

fn pick<'a, T: Copy + 'a>(origins: &[Origin], by_row: impl Fn(usize) -> &'a Vec<T>) -> Vec<T> {
    origins.iter().map(|&(shard, row)| by_row(shard as usize)[row as usize]).collect()
}

fn keys_by_row(view: &ShardView) -> Result<Vec<KeyHash>> {
    let mut hashes = vec![KeyHash::default(); view.rows() as usize];
    view.keys()?.into_iter().for_each(|(hash, row)| hashes[row as usize] = hash);
    Ok(hashes)
}

/// All live rows: by `time` with NULLs first, and otherwise as they stand.
fn in_order(views: &[ShardView], time: Option<&Column>) -> Result<Vec<Origin>> {
    let mut timed: Vec<(Option<i64>, Origin)> = Vec::new();
    for (view, shard) in views.iter().zip(0..) {
        for rows in view.live().batches() {
            let times = time.map(|time| view.take(&[(time.id, time.column_type)], &rows)).transpose()?;
            let times = times.and_then(|mut arrays| Some((order_keys(&arrays[0])?, arrays.remove(0))));
            let time_at =
                |index: usize| times.as_ref().filter(|(_, array)| array.is_valid(index)).map(|(keys, _)| keys[index]);
            timed.extend(rows.iter().enumerate().map(|(index, &row)| (time_at(index), (shard, row))));
        }
    }
    timed.sort_unstable();
    Ok(timed.into_iter().map(|(_, origin)| origin).collect())
}
