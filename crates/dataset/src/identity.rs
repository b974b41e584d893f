//! Each row's stable id, the version that last changed it, and its source.
//!
//! The log holds them as runs. Where compaction would leave many runs, they move to hidden columns of the layer.

use std::io::Write;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::{LayerWriter, ShardView};

use crate::files::Files;
use crate::runs::{Ids, Runs};
use crate::{Result, ShardRecord, Snapshot, SourceId};

const ROW_ID: ColumnId = ColumnId(u32::MAX - 1);
const SOURCE: ColumnId = ColumnId(u32::MAX - 2);
/// In a patch, it takes the place of the layer's own version, and only its rows count as changed.
pub const CHANGED: ColumnId = ColumnId(u32::MAX - 3);
/// With more runs than this, a list goes into the layer.
const MOST_RUNS: usize = 64;

/// Whether a slot with this id holds identity rather than one of the dataset's columns.
pub fn is_hidden(column: ColumnId) -> bool {
    [ROW_ID, SOURCE, CHANGED].contains(&column)
}

/// By row, deleted ones included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub ids: Vec<u64>,
    pub changed: Vec<u64>,
    pub sources: Vec<Option<SourceId>>,
}

/// The identity of a first layer's rows. A list without runs is a hidden column of that layer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdentityRuns {
    pub(crate) row_ids: Ids,
    /// A row that a later layer covers was changed by that layer, so a scattered update does not split these runs.
    pub(crate) changed: Runs<u64>,
    pub(crate) sources: Runs<Option<SourceId>>,
}

impl Identity {
    /// Keeps it as runs or in `writer`, adding the ids of any hidden columns to `columns`.
    pub fn store(&self, writer: &mut LayerWriter<impl Write>, columns: &mut Vec<ColumnId>) -> Result<IdentityRuns> {
        let mut runs = IdentityRuns {
            row_ids: self.ids.iter().copied().collect(),
            changed: self.changed.iter().map(|&version| (1, version)).collect(),
            sources: self.sources.iter().map(|&source| (1, source)).collect(),
        };
        let mut hide = |id: ColumnId, values: Int64Array| {
            let slot = writer.add_column(false);
            columns.push(id);
            writer.append(slot, ColumnType::INTEGER, 0, &values)
        };
        if runs.row_ids.run_count() > MOST_RUNS {
            hide(ROW_ID, Int64Array::from_iter_values(self.ids.iter().map(|&id| id as i64)))?;
            runs.row_ids = Ids::default();
        }
        if runs.changed.run_count() > MOST_RUNS {
            hide(CHANGED, Int64Array::from_iter_values(self.changed.iter().map(|&version| version as i64)))?;
            runs.changed = Runs::default();
        }
        if runs.sources.run_count() > MOST_RUNS {
            hide(SOURCE, self.sources.iter().map(|source| source.map(|source| source.0 as i64)).collect())?;
            runs.sources = Runs::default();
        }
        Ok(runs)
    }
}

fn hidden(view: &ShardView, column: ColumnId, rows: impl Iterator<Item = u32>) -> Result<Int64Array> {
    let arrays = view.take(&[(column, ColumnType::INTEGER)], &rows.collect::<Vec<_>>())?;
    Ok(arrays[0].as_primitive::<Int64Type>().clone())
}

impl ShardRecord {
    /// One layer on its own.
    fn layer_view(&self, files: &Files, index: usize) -> ShardView {
        let layer = &self.layers[index];
        ShardView::new(
            self.rows,
            vec![(files.open_layer(&layer.file, layer.seal), layer.columns())],
            &RoaringBitmap::new(),
        )
    }

    pub(crate) fn row_ids(&self, files: &Files) -> Result<Vec<u64>> {
        if self.identity.row_ids.run_count() > 0 {
            return Ok(self.identity.row_ids.iter().collect());
        }
        Ok(hidden(&self.layer_view(files, 0), ROW_ID, 0..self.rows)?.values().iter().map(|&id| id as u64).collect())
    }

    pub(crate) fn position_of(&self, files: &Files, id: u64) -> Result<Option<u32>> {
        if self.identity.row_ids.run_count() > 0 {
            return Ok(self.identity.row_ids.position(id));
        }
        Ok(self.row_ids(files)?.iter().position(|&other| other == id).map(|row| row as u32))
    }

    pub(crate) fn source_runs(&self, files: &Files) -> Result<Runs<Option<SourceId>>> {
        if self.identity.sources.run_count() > 0 {
            return Ok(self.identity.sources.clone());
        }
        let sources = hidden(&self.layer_view(files, 0), SOURCE, 0..self.rows)?;
        Ok(sources.iter().map(|source| (1, source.map(|id| SourceId(id as u64)))).collect())
    }

    pub(crate) fn changed(&self, files: &Files) -> Result<Vec<u64>> {
        let mut changed: Vec<u64> = self.identity.changed.values().collect();
        let listed = usize::from(!changed.is_empty());
        changed.resize(self.rows as usize, 0);
        for (index, layer) in self.layers.iter().enumerate().skip(listed) {
            let view = self.layer_view(files, index);
            let patched = view.patched_rows(0)?;
            match patched.iter().find(|(column, _)| *column == CHANGED) {
                Some((_, rows)) => {
                    let versions = hidden(&view, CHANGED, rows.iter())?;
                    rows.iter()
                        .zip(versions.values())
                        .for_each(|(row, &version)| changed[row as usize] = version as u64);
                }
                None => patched.iter().flat_map(|(_, rows)| rows).for_each(|row| changed[row as usize] = layer.version),
            }
        }
        Ok(changed)
    }
}

impl Snapshot {
    pub fn identity(&self, shard: &ShardRecord) -> Result<Identity> {
        let sources = self.source_runs(shard)?.values().collect();
        Ok(Identity { ids: shard.row_ids(self.files())?, changed: self.changed(shard)?, sources })
    }

    /// [`Identity::changed`] alone.
    pub fn changed(&self, shard: &ShardRecord) -> Result<Vec<u64>> {
        shard.changed(self.files())
    }

    /// [`Identity::sources`] alone, as runs.
    pub fn source_runs(&self, shard: &ShardRecord) -> Result<Runs<Option<SourceId>>> {
        shard.source_runs(self.files())
    }
}
