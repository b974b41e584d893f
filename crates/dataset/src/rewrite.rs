//! Changes to how rows are stored that change no row.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use shardmill_schema::ColumnId;
use shardmill_shard::LayerSummary;

use crate::entry::Data;
use crate::files::Files;
use crate::{Conflict, IdentityRuns, LayerRecord, List, Result, RowStates, ShardId, ShardRecord, Snapshot, TimeRange};

/// A finished layer that names its columns by id, so that a rename meanwhile does not matter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewritten {
    pub file: String,
    pub summary: LayerSummary,
    pub columns: Vec<ColumnId>,
}

/// A new shard of rows that keep their identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MovedShard {
    pub rows: u32,
    /// Any but the first must say, in [`crate::CHANGED`], which versions changed their rows.
    pub layers: Vec<Rewritten>,
    pub deleted: RoaringBitmap,
    pub identity: IdentityRuns,
    pub expires: Option<DateTime<Utc>>,
    pub derived: Vec<RowStates>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rewrite {
    /// One layer in place of those that `shard` has from `first` on. Layers added since stay on top.
    Flatten { shard: Arc<ShardRecord>, first: usize, layer: Rewritten },
    /// New shards in place of these, which must be exactly as given.
    Move { list: List, from: Vec<Arc<ShardRecord>>, to: Vec<MovedShard> },
}

impl Rewritten {
    fn record(&self, version: u64) -> LayerRecord {
        LayerRecord::new(self.file.clone(), self.summary.seal, version, &self.columns)
    }
}

impl MovedShard {
    fn record(&self, id: ShardId, version: u64, time_column: Option<ColumnId>) -> ShardRecord {
        let times = self.layers.iter().map(|layer| TimeRange::of_layer(time_column, &layer.columns, &layer.summary));
        ShardRecord {
            id,
            rows: self.rows,
            layers: self.layers.iter().map(|layer| layer.record(version)).collect(),
            deleted: self.deleted.clone(),
            identity: self.identity.clone(),
            time: times.reduce(TimeRange::patched).flatten(),
            expires: self.expires,
            derived: self.derived.clone(),
        }
    }

    /// `snapshot` is any version of its dataset.
    pub fn row_ids(&self, snapshot: &Snapshot) -> Result<Vec<u64>> {
        self.record(ShardId::default(), 0, None).row_ids(snapshot.files())
    }
}

impl Rewrite {
    /// The files that it adds.
    pub fn layers(&self) -> impl Iterator<Item = &Rewritten> {
        let (flattened, moved) = match self {
            Self::Flatten { layer, .. } => (Some(layer), &[][..]),
            Self::Move { to, .. } => (None, &to[..]),
        };
        moved.iter().flat_map(|shard| &shard.layers).chain(flattened)
    }

    pub(crate) fn apply(&self, files: &Files, data: &mut Data, version: u64, next_shard: &mut u64) -> Result<()> {
        match self {
            Self::Flatten { shard, first, layer } => {
                let listed =
                    data.shards.records.get(files, &shard.id)?.filter(|now| now.layers.starts_with(&shard.layers));
                let listed = listed.ok_or(Conflict::Rows)?;
                let is_derived = shard.layers[*first..].iter().all(|layer| layer.is_derived);
                let flat = LayerRecord { is_derived, ..layer.record(version) };
                data.shards.change(&listed, |now| _ = now.layers.splice(*first..shard.layers.len(), [flat]));
            }
            Self::Move { list, from, to } => {
                let time_column = data.time_column.filter(|_| *list == List::Rows);
                let list = data.list_mut(*list);
                for shard in from {
                    if list.records.get(files, &shard.id)?.as_ref() != Some(shard) {
                        return Err(Conflict::Rows.into());
                    }
                    list.remove(shard);
                }
                for shard in to {
                    let id = ShardId(std::mem::replace(next_shard, *next_shard + 1));
                    list.add(shard.record(id, version, time_column));
                }
            }
        }
        Ok(())
    }
}
