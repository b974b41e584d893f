//! What the log knows about a shard.

use chrono::{DateTime, Utc};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::{Layer, LayerSummary, Seal, ShardView};

use crate::files::Files;
use crate::identity::IdentityRuns;
use crate::runs::Ids;
use crate::{Derivation, RowStates};

/// Names a shard of one dataset. It is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ShardId(pub u64);

/// A fixed run of rows, and the layers that give them values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardRecord {
    pub id: ShardId,
    /// Deleted rows included.
    pub rows: u32,
    /// Oldest first.
    pub layers: Vec<LayerRecord>,
    #[serde(default, skip_serializing_if = "RoaringBitmap::is_empty", with = "base64_bitmap")]
    pub deleted: RoaringBitmap,
    #[serde(flatten)]
    pub(crate) identity: IdentityRuns,
    /// Bounds on the time column over all layers, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<TimeRange>,
    /// For tombstones: when they may be forgotten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derived: Vec<RowStates>,
}

/// One file of a shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerRecord {
    /// The path inside the dataset's folder.
    pub file: String,
    pub seal: Seal,
    /// The version that added it.
    pub version: u64,
    /// The column of each slot.
    pub(crate) columns: Ids,
    /// It holds only derived values, so it changes nothing that another writer's plan can rest on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_derived: bool,
}

/// The least and greatest value of a column, in the unit of `column_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    pub column: ColumnId,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    pub range: (i64, i64),
    /// The rows are known to be about in order of time, so compaction need not read them to find out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clustered: bool,
}

impl TimeRange {
    /// The bounds of a layer's values in `column`, if it has any; `ids` has the column of each slot.
    pub(crate) fn of_layer(column: Option<ColumnId>, ids: &[ColumnId], summary: &LayerSummary) -> Option<Self> {
        let position = ids.iter().position(|&id| Some(id) == column)?;
        let (slot, clustered) = (&summary.columns[position], summary.clustered.contains(&position));
        Some(Self { column: column?, column_type: slot.column_type?, range: slot.range?, clustered })
    }

    /// The bounds of a shard after a patch with bounds `new`.
    pub(crate) fn patched(old: Option<Self>, new: Option<Self>) -> Option<Self> {
        let (Some(old), Some(new)) = (old, new) else { return old };
        let range = (old.range.0.min(new.range.0), old.range.1.max(new.range.1));
        ((old.column, old.column_type) == (new.column, new.column_type)).then_some(Self {
            range,
            clustered: false,
            ..old
        })
    }
}

impl LayerRecord {
    pub(crate) fn new(file: String, seal: Seal, version: u64, columns: &[ColumnId]) -> Self {
        Self { file, seal, version, columns: columns.iter().map(|id| u64::from(id.0)).collect(), is_derived: false }
    }

    pub fn holds(&self, column: ColumnId) -> bool {
        self.columns.position(column.0.into()).is_some()
    }

    /// The column of each slot.
    pub fn columns(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|id| ColumnId(id as u32)).collect()
    }
}

impl ShardRecord {
    pub fn live_rows(&self) -> u64 {
        u64::from(self.rows) - self.deleted.len()
    }

    pub fn live(&self) -> RoaringBitmap {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..self.rows);
        rows - &self.deleted
    }

    /// The shard as it would be had nothing been derived.
    pub(crate) fn without_derived(&self) -> Self {
        let layers = self.layers.iter().filter(|layer| !layer.is_derived).cloned().collect();
        Self { layers, derived: Vec::new(), ..self.clone() }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.seal.bytes).sum()
    }

    /// The shard as queries see it, with `on_top` as further layers.
    pub(crate) fn view(
        &self,
        files: &Files,
        derivations: &[Derivation],
        on_top: Option<(Layer, Vec<ColumnId>)>,
    ) -> ShardView {
        let layers = self.layers.iter().map(|layer| (files.open_layer(&layer.file, layer.seal), layer.columns()));
        let view = ShardView::new(self.rows, layers.chain(on_top).collect(), &self.deleted);
        let view = self.blanks(derivations).into_iter().fold(view, |view, (id, rows)| view.with_blank(id, rows));
        match self.time {
            Some(time) => view.with_range(time.column, time.column_type, time.range),
            None => view,
        }
    }
}

pub(crate) mod base64_bitmap {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use roaring::RoaringBitmap;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(bitmap: &RoaringBitmap, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(bitmap.serialized_size());
        bitmap.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RoaringBitmap, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        RoaringBitmap::deserialize_from(&*bytes).map_err(de::Error::custom)
    }
}
