//! Makes one layer of a shard's patches. Rows stay where they are, so writers are not disturbed.

use std::sync::Arc;

use shardmill_dataset::{Rewrite, ShardRecord, Snapshot};

use super::copy::{NewLayer, Origin};
use super::plan::MERGE_BYTES;
use crate::Result;

/// A column with more than one row in this many patched is written whole, which hides the layers under it.
pub const ROWS_PER_PATCHED: u64 = 16;

pub fn flatten(snapshot: &Snapshot, shard: &Arc<ShardRecord>, first: usize) -> Result<Rewrite> {
    let (views, mut layer) = ([snapshot.view(shard)], NewLayer::create(snapshot)?);
    for (id, patched) in views[0].patched_rows(first)? {
        let Some(column) = snapshot.column_by_id(id) else { continue };
        let bytes = views[0].row_bytes(&[(id, column.column_type)])? * shard.live_rows();
        let is_whole = patched.len() * ROWS_PER_PATCHED > shard.rows.into() && bytes <= MERGE_BYTES;
        let rows: Vec<u32> =
            if is_whole { views[0].live().iter().collect() } else { (patched - &shard.deleted).iter().collect() };
        let origins: Vec<Origin> = rows.iter().map(|&row| (0, row)).collect();
        layer.copy(&[column], &views, &origins, &rows, !is_whole)?;
    }
    let mut kept = ShardRecord::clone(shard);
    kept.layers.truncate(first);
    let (before, now) = (snapshot.changed(&kept)?, snapshot.changed(shard)?);
    let rows: Vec<u32> = (0..shard.rows).filter(|&row| before[row as usize] != now[row as usize]).collect();
    layer.mark_changed(&rows, rows.iter().map(|&row| now[row as usize]))?;
    Ok(Rewrite::Flatten { shard: shard.clone(), first, layer: layer.finish(shard.rows)? })
}
