//! One version of a dataset, open for reading.

use std::collections::HashMap;
use std::sync::Arc;

use shardmill_schema::{Column, ColumnId, ColumnType, ScalarType, TimeUnit};
use shardmill_shard::{Cache, ColumnSummary, Layer, ShardView};
use uuid::Uuid;

use crate::entry::{Entry, ShardList};
use crate::files::Files;
use crate::{Claim, Dataset, Derivation, List, NewLayer, Result, ShardRecord, Source, SourceId, VersionInfo, log};

const ONE_SHARD_CACHE_BYTES: u64 = 512 << 20;

/// One immutable version. Only its entry and columns have been read; the rest is read when asked for.
/// Cheap to clone.
#[derive(Clone)]
pub struct Snapshot(Arc<Opened>, #[expect(dead_code, reason = "it works by being kept")] Option<Arc<Claim>>);

struct Opened {
    dataset: Dataset,
    entry: Entry,
    /// The visible ones come first.
    columns: Vec<Column>,
    visible: usize,
    untyped: Vec<bool>,
    former_names: HashMap<ColumnId, Vec<String>>,
    positions: HashMap<String, usize>,
}

impl Snapshot {
    pub(crate) fn new(dataset: Dataset, entry: Entry) -> Result<Self> {
        let mut records = entry.data.columns.values(&dataset.files)?;
        let hidden = hidden_ids(&entry.data.derivations);
        records.sort_by_key(|record| (hidden.contains(&record.column.id), record.place()));
        let visible = records.partition_point(|record| !hidden.contains(&record.column.id));
        let renamed = records.iter().filter(|record| !record.former_names.is_empty());
        let former_names = renamed.map(|record| (record.column.id, record.former_names.clone())).collect();
        let (columns, untyped): (Vec<_>, _) = records.into_iter().map(|record| (record.column, record.untyped)).unzip();
        let positions = columns[..visible].iter().map(|column| column.name.clone()).zip(0..).collect();
        Ok(Self(Arc::new(Opened { dataset, entry, columns, visible, untyped, former_names, positions }), None))
    }

    pub(crate) fn held_by(self, claim: Claim) -> Self {
        Self(self.0, Some(Arc::new(claim)))
    }

    pub fn dataset(&self) -> &Dataset {
        &self.0.dataset
    }

    /// Tells this dataset from an earlier or later one of the same name.
    pub fn uuid(&self) -> Uuid {
        self.entry().dataset
    }

    /// 0 for the empty base of the transaction that creates a dataset.
    pub fn version(&self) -> u64 {
        self.info().version
    }

    pub fn info(&self) -> &VersionInfo {
        &self.entry().info
    }

    /// Whether this is still the newest version.
    pub fn is_head(&self) -> Result<bool> {
        log::is_head(self.files(), self.entry())
    }

    /// Whether this version came from `earlier` with no rollback, replace or drop between. Those can bring back rows,
    /// columns and types that `earlier` lacks.
    pub fn follows_from(&self, earlier: &Self) -> bool {
        self.uuid() == earlier.uuid() && self.entry().restarted <= earlier.version()
    }

    /// The last version up to this one that was a rollback or an unkeyed replace; 0 if none was.
    pub fn restarted(&self) -> u64 {
        self.entry().restarted
    }

    /// In the order in which they were added.
    pub fn columns(&self) -> &[Column] {
        &self.0.columns[..self.0.visible]
    }

    /// [`Self::columns`], and then the hidden ones: candidates, and the errors of derived columns.
    pub fn stored_columns(&self) -> &[Column] {
        &self.0.columns
    }

    /// What a column was called before each rename.
    pub fn former_names(&self, id: ColumnId) -> &[String] {
        self.0.former_names.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The columns that sources give values to.
    pub fn source_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns().iter().filter(|column| self.derivation_of(column.id).is_none())
    }

    /// The type of a column, hidden or not, unless it has only ever been NULL.
    pub fn settled_type_of(&self, id: ColumnId) -> Option<ColumnType> {
        let position = self.0.columns.iter().position(|column| column.id == id)?;
        (!self.0.untyped[position]).then_some(self.0.columns[position].column_type)
    }

    /// The last version that changed rows, values or columns.
    pub fn data_version(&self) -> u64 {
        self.entry().changed
    }

    /// The column with exactly this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.0.positions.get(name).map(|&position| &self.0.columns[position])
    }

    /// The type that new values of a column must join. `None` if there is no such column or it has only
    /// ever been NULL: then it takes any type.
    pub fn settled_type(&self, name: &str) -> Option<ColumnType> {
        let position = *self.0.positions.get(name)?;
        (!self.0.untyped[position]).then_some(self.0.columns[position].column_type)
    }

    pub fn time_column(&self) -> Option<&Column> {
        self.column_by_id(self.entry().data.time_column?)
    }

    pub fn column_by_id(&self, id: ColumnId) -> Option<&Column> {
        self.stored_columns().iter().find(|column| column.id == id)
    }

    /// Empty if the dataset has no key.
    pub fn key_columns(&self) -> Vec<&Column> {
        self.entry().data.key.iter().flat_map(|key| &key.columns).filter_map(|&id| self.column_by_id(id)).collect()
    }

    /// The column that decides which of two changes to one key wins, if commit order does not.
    pub fn order_column(&self) -> Option<&Column> {
        self.column_by_id(self.entry().data.key.as_ref()?.order?)
    }

    /// In seconds.
    pub fn retention(&self) -> Option<u64> {
        self.entry().retention
    }

    pub fn list(&self, list: List) -> Result<Vec<Arc<ShardRecord>>> {
        self.entry().data.lists()[list as usize].records.values(self.files())
    }

    /// The shard with this id, if this version has it.
    pub fn shard(&self, list: List, id: crate::ShardId) -> Result<Option<Arc<ShardRecord>>> {
        self.entry().data.lists()[list as usize].records.get(self.files(), &id)
    }

    /// Every layer and page that this version names, by its path inside the dataset's folder.
    pub fn files_in_use(&self) -> Result<Vec<String>> {
        let mut files: Vec<String> = self.entry().data.page_files().map(str::to_owned).collect();
        for list in self.entry().data.lists() {
            let shards = list.records.values(self.files())?;
            files.extend(shards.iter().flat_map(|shard| &shard.layers).map(|layer| layer.file.clone()));
        }
        Ok(files)
    }

    /// Each layer of the rows, by its file.
    pub fn layers(&self) -> Result<Vec<(String, Layer)>> {
        let open = |layer: &crate::LayerRecord| (layer.file.clone(), self.files().open_layer(&layer.file, layer.seal));
        Ok(self.shards()?.iter().flat_map(|shard| &shard.layers).map(open).collect())
    }

    pub fn view(&self, shard: &ShardRecord) -> ShardView {
        let view = shard.view(self.files(), self.derivations(), None);
        match self.entry().data.key.as_ref().map(|key| &key.columns[..]) {
            Some(&[only]) => view.with_key(only),
            _ => view,
        }
    }

    /// Like [`Self::view`], with a cache of its own, so that one pass over a large dataset leaves nothing in memory.
    pub fn view_once(&self, shard: &ShardRecord) -> ShardView {
        let files = Files { layer_cache: Cache::new(ONE_SHARD_CACHE_BYTES), ..self.files().clone() };
        shard.view(&files, self.derivations(), None)
    }

    /// A layer of `rows` rows that no version names yet, read with these ids for its slots.
    pub fn open_new(&self, rows: u32, layer: &NewLayer, columns: Vec<ColumnId>) -> ShardView {
        ShardView::new(
            rows,
            vec![(self.files().open_layer(&layer.file, layer.summary.seal), columns)],
            &Default::default(),
        )
    }

    /// Deleted keys, each with its last ordering value in column [`crate::TOMBSTONE_ORDER`]. A key may be in several.
    pub fn tombstone_views(&self) -> Result<Vec<Arc<ShardView>>> {
        self.views_of(&self.entry().data.tombstones)
    }

    /// Oldest first.
    pub fn shards(&self) -> Result<Vec<Arc<ShardRecord>>> {
        self.entry().data.shards.records.values(self.files())
    }

    /// The shards as queries see them, in the order of [`Self::shards`]. No layer is read yet.
    pub fn views(&self) -> Result<Vec<Arc<ShardView>>> {
        self.views_of(&self.entry().data.shards)
    }

    /// The rows set aside, with the columns of [`crate::reject_columns`].
    pub fn reject_views(&self) -> Result<Vec<Arc<ShardView>>> {
        self.views_of(&self.entry().data.rejects)
    }

    /// One shard of this version, with a layer that is not in the log on top of its own.
    pub fn view_with(&self, shard: &ShardRecord, layer: Layer, columns: Vec<ColumnId>) -> ShardView {
        shard.view(self.files(), self.derivations(), Some((layer, columns)))
    }

    /// All sources, oldest first.
    pub fn sources(&self) -> Result<Vec<Arc<Source>>> {
        self.entry().data.sources.values(self.files())
    }

    pub fn source(&self, id: SourceId) -> Result<Option<Arc<Source>>> {
        self.entry().data.sources.get(self.files(), &id)
    }

    /// The sources that have this key, oldest first. The cost does not grow with the number of others.
    pub fn find_sources(&self, key: &str) -> Result<Vec<Arc<Source>>> {
        let span = (key.to_owned(), SourceId(0))..=(key.to_owned(), SourceId(u64::MAX));
        let keys = self.entry().data.source_keys.range(self.files(), span)?;
        keys.into_keys().filter_map(|(_, id)| self.source(id).transpose()).collect()
    }

    /// What each layer holds of each column. Reads every layer's footer.
    pub fn column_summaries(&self) -> Result<HashMap<ColumnId, Vec<ColumnSummary>>> {
        let mut summaries: HashMap<_, Vec<_>> = HashMap::new();
        for layer in self.shards()?.iter().flat_map(|shard| &shard.layers) {
            let slots = self.files().open_layer(&layer.file, layer.seal).summary()?;
            for (column, summary) in layer.columns().into_iter().zip(slots) {
                summaries.entry(column).or_default().push(summary);
            }
        }
        Ok(summaries)
    }

    /// Whether every stored value of `column` stays the same as type `wider`. Reads every layer's footer.
    pub fn can_widen(&self, column: &Column, wider: ColumnType) -> Result<bool> {
        let layers = self.column_summaries()?.remove(&column.id).unwrap_or_default();
        Ok(layers.iter().all(|layer| survives(layer, wider)))
    }

    fn views_of(&self, list: &ShardList) -> Result<Vec<Arc<ShardView>>> {
        Ok(list.records.values(self.files())?.iter().map(|shard| Arc::new(self.view(shard))).collect())
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.0.entry
    }

    pub(crate) fn files(&self) -> &Files {
        &self.0.dataset.files
    }
}

pub(crate) fn hidden_ids(derivations: &[Derivation]) -> Vec<ColumnId> {
    let hidden = |each: &Derivation| -> Vec<_> {
        each.outputs.iter().filter(|(suffix, _)| each.hides(suffix)).map(|(_, id)| *id).collect()
    };
    derivations.iter().flat_map(hidden).collect()
}

/// Whether the values that a layer holds of a column read back unchanged as type `wider`.
pub(crate) fn survives(layer: &ColumnSummary, wider: ColumnType) -> bool {
    const MICROS_PER_DAY: i64 = 86_400_000_000;
    let Some(stored) = layer.column_type else { return true };
    let limit = match (stored.scalar(), wider.scalar()) {
        (ScalarType::Integer, ScalarType::Float) => 1 << f64::MANTISSA_DIGITS,
        (ScalarType::Date, ScalarType::Timestamp(TimeUnit::Micros)) => i64::MAX / MICROS_PER_DAY,
        (ScalarType::Date, ScalarType::Timestamp(TimeUnit::Nanos)) => i64::MAX / MICROS_PER_DAY / 1_000,
        (ScalarType::Timestamp(TimeUnit::Micros), ScalarType::Timestamp(TimeUnit::Nanos)) => i64::MAX / 1_000,
        _ => return stored.widen(wider) == Some(wider),
    };
    stored.widen(wider) == Some(wider) && layer.range.is_none_or(|(least, most)| -limit <= least && most <= limit)
}
