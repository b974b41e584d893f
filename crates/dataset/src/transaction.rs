//! A change to a dataset, stated so that it can be applied to whichever version is newest at commit.

use std::collections::HashMap;
use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use shardmill_schema::ColumnType;
use shardmill_shard::{KeyHash, LayerSummary};

use crate::derived::Change;
use crate::{Advance, Claim, Fill, Operation, Result, Rewrite, ShardId, Snapshot, Source, SourceId, commit, log};

/// A finished layer file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewLayer {
    /// From [`crate::LayerUpload::finish`].
    pub file: String,
    pub summary: LayerSummary,
    /// The column name of each slot. Ids are given at commit, so writers that add the same name agree.
    pub columns: Vec<String>,
}

/// Rows to add, in one base layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewShard {
    pub rows: u32,
    pub layer: NewLayer,
    /// Runs of rows and where they came from. They add up to `rows`, or are empty if there is no source.
    pub sources: Vec<(u32, SourceRef)>,
}

/// A source record to write. See [`Source`] for the fields.
#[derive(Clone, Debug)]
pub struct NewSource {
    /// The record that this one continues, as for a log that has grown. Its id and rows are kept.
    pub continues: Option<SourceId>,
    pub name: String,
    pub keys: Vec<String>,
    pub detail: serde_json::Value,
}

/// A source of this transaction: the position of its [`Transaction::put_source`] call, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRef(pub usize);

pub(crate) struct Declaration {
    pub name: String,
    pub column_type: Option<ColumnType>,
    pub token_index: bool,
}

/// Which rows must be as they were in the base.
pub(crate) enum Reliance {
    /// Those of the shards that are patched or deleted from.
    OwnRows,
    Keys(Vec<KeyHash>),
    AllRows,
}

pub(crate) enum Alteration {
    Rename { from: String, to: String },
    Drop(String),
    Retype(String, ColumnType),
}

/// Changes that become visible together, or not at all.
///
/// Nothing is locked. If another writer commits first, the changes are applied to its version instead,
/// unless it changed something that they depend on: that is a [`crate::Conflict`].
pub struct Transaction {
    pub(crate) base: Snapshot,
    claim: Arc<Claim>,
    pub(crate) replace_all: bool,
    pub(crate) columns: Vec<Declaration>,
    pub(crate) time_column: Option<String>,
    pub(crate) shards: Vec<NewShard>,
    pub(crate) rejects: Vec<NewShard>,
    pub(crate) patches: Vec<(ShardId, NewLayer)>,
    pub(crate) deletes: Vec<(ShardId, RoaringBitmap)>,
    pub(crate) deleted_ids: Vec<u64>,
    pub(crate) sources: Vec<NewSource>,
    pub(crate) kept_last_rows: Vec<SourceRef>,
    pub(crate) removed_sources: Vec<SourceId>,
    /// What each look-up found in the base.
    pub(crate) looked_up: HashMap<String, Vec<Arc<Source>>>,
    pub(crate) forgotten_sources: Vec<SourceId>,
    /// For each of `shards`, the rows that are deleted from the start.
    pub(crate) superseded: Vec<RoaringBitmap>,
    pub(crate) tombstones: Vec<NewShard>,
    pub(crate) key: Option<(Vec<String>, Option<String>)>,
    pub(crate) relies_on: Reliance,
    pub(crate) alterations: Vec<Alteration>,
    pub(crate) retention: Option<Option<u64>>,
    pub(crate) restored: Option<(Snapshot, Claim)>,
    pub(crate) rewrites: Vec<Rewrite>,
    pub(crate) derived_changes: Vec<Change>,
    pub(crate) fills: Vec<Fill>,
    pub(crate) publishes: Option<u64>,
    pub(crate) advance: Advance,
    pub(crate) rejects_life: Option<std::time::Duration>,
}

impl Transaction {
    pub(crate) fn new(base: Snapshot, claim: Arc<Claim>) -> Self {
        Self {
            base,
            claim,
            replace_all: false,
            columns: Vec::new(),
            time_column: None,
            shards: Vec::new(),
            rejects: Vec::new(),
            patches: Vec::new(),
            deletes: Vec::new(),
            deleted_ids: Vec::new(),
            sources: Vec::new(),
            kept_last_rows: Vec::new(),
            removed_sources: Vec::new(),
            looked_up: HashMap::new(),
            forgotten_sources: Vec::new(),
            superseded: Vec::new(),
            tombstones: Vec::new(),
            key: None,
            relies_on: Reliance::OwnRows,
            alterations: Vec::new(),
            retention: None,
            restored: None,
            rewrites: Vec::new(),
            derived_changes: Vec::new(),
            fills: Vec::new(),
            publishes: None,
            advance: Advance::default(),
            rejects_life: None,
        }
    }

    /// The version on which the changes are planned.
    pub fn base(&self) -> &Snapshot {
        &self.base
    }

    /// Discards all rows, rejects, columns and sources, so that the dataset is only what this transaction adds.
    pub fn replace_all(&mut self) {
        self.replace_all = true;
    }

    /// Adds a column, or widens it to take `column_type` as well. New columns keep the order of these calls.
    ///
    /// A column that only a layer names is declared by that layer. `None` is for a column without values.
    pub fn declare_column(&mut self, name: impl Into<String>, column_type: Option<ColumnType>, token_index: bool) {
        self.columns.push(Declaration { name: name.into(), column_type, token_index });
    }

    pub fn set_time_column(&mut self, name: impl Into<String>) {
        self.time_column = Some(name.into());
    }

    /// Rows get their ids in the order of these calls.
    pub fn add_shard(&mut self, shard: NewShard) {
        self.add_shard_without(shard, RoaringBitmap::new());
    }

    /// Like [`Self::add_shard`], with rows that are dead from the start, such as repeats of a key.
    pub fn add_shard_without(&mut self, shard: NewShard, superseded: RoaringBitmap) {
        self.shards.push(shard);
        self.superseded.push(superseded);
    }

    /// Gives the dataset its key. Every shard's first layer must then have a key index.
    pub fn set_key(&mut self, columns: Vec<String>, order: Option<String>) {
        self.key = Some((columns, order));
    }

    /// States that the changes were worked out from the rows, or the absence, of these keys alone. The commit then
    /// conflicts only if another writer added, changed, deleted or moved one of them.
    pub fn depend_on_keys(&mut self, sorted: Vec<KeyHash>) {
        self.relies_on = Reliance::Keys(sorted);
    }

    /// The commit conflicts if any shard has changed since the base.
    pub fn depend_on_all_rows(&mut self) {
        self.relies_on = Reliance::AllRows;
    }

    /// Adds deleted keys: a layer with a key index, and each key's last ordering value as its one column.
    pub fn add_tombstones(&mut self, tombstones: NewShard) {
        self.tombstones.push(tombstones);
    }

    /// Removes sources' records but not their rows, so that their content can be loaded again.
    pub fn forget_sources(&mut self, sources: impl IntoIterator<Item = SourceId>) {
        self.forgotten_sources.extend(sources);
    }

    /// Alterations apply in order, before anything else. The caller has checked that they make sense.
    pub fn rename_column(&mut self, from: impl Into<String>, to: impl Into<String>) {
        self.alterations.push(Alteration::Rename { from: from.into(), to: to.into() });
    }

    /// The column must not be part of the key.
    pub fn drop_column(&mut self, name: impl Into<String>) {
        self.alterations.push(Alteration::Drop(name.into()));
    }

    /// Puts a new, empty column in the place of one that is not part of the key. Patches then give it its values.
    pub fn retype_column(&mut self, name: impl Into<String>, column_type: ColumnType) {
        self.alterations.push(Alteration::Retype(name.into(), column_type));
    }

    /// Sets the age in seconds, by the time column, past which upkeep drops rows.
    pub fn set_retention(&mut self, seconds: Option<u64>) {
        self.retention = Some(seconds);
    }

    /// Stores the same rows another way.
    pub fn rewrite(&mut self, rewrite: Rewrite) {
        self.rewrites.push(rewrite);
    }

    /// The rejects that it adds are removed by the first compaction after so long.
    pub fn keep_rejects_for(&mut self, life: Option<std::time::Duration>) {
        self.rejects_life = life;
    }

    /// Adds rows set aside, in a layer from [`crate::Dataset::write_rejects`].
    pub fn add_rejects(&mut self, rejects: NewShard) {
        self.rejects.push(rejects);
    }

    /// Stacks a layer on a shard of the base. Unless [`Self::depend_on_keys`] narrows that, it conflicts with any
    /// other change to that shard.
    pub fn add_patch(&mut self, shard: ShardId, layer: NewLayer) {
        self.patches.push((shard, layer));
    }

    /// Deletes rows by their position in a shard of the base. It conflicts as a patch does.
    pub fn delete_rows(&mut self, shard: ShardId, rows: RoaringBitmap) {
        self.deletes.push((shard, rows));
    }

    /// Deletes the row or reject with this id, if it is still there. Reads the whole shard list.
    pub fn delete_by_id(&mut self, row_id: u64) {
        self.deleted_ids.push(row_id);
    }

    /// [`Snapshot::find_sources`] on the base. The commit conflicts if the answer has changed by then,
    /// which is what keeps two loads of the same content from both adding it.
    pub fn find_sources(&mut self, key: &str) -> Result<Vec<Arc<Source>>> {
        let found = self.base.find_sources(key)?;
        self.looked_up.insert(key.to_owned(), found.clone());
        Ok(found)
    }

    pub fn put_source(&mut self, source: NewSource) -> SourceRef {
        self.sources.push(source);
        SourceRef(self.sources.len() - 1)
    }

    /// Leaves [`Source::last_row`] as it is, because the rows added for this source come from before its end.
    pub fn keep_last_row(&mut self, source: SourceRef) {
        self.kept_last_rows.push(source);
    }

    /// Removes a source's record, and all of its rows and rejects.
    pub fn remove_source(&mut self, source: SourceId) {
        self.removed_sources.push(source);
    }

    /// Makes the changes the next version, durably, and returns it. All layers must be finished.
    pub fn commit(&self, operation: Operation) -> Result<Snapshot> {
        let (dataset, mut computed) = (self.base.dataset(), Vec::new());
        loop {
            let head = dataset.head_or_empty()?;
            self.advance.check(&head)?;
            self.check_against(&head)?;
            let entry = commit::next_entry(self, &head, operation.clone(), &mut computed)?;
            let next = dataset.open(entry)?;
            // After the head was read and all pages written: `gc` relies on that order.
            self.claim.check()?;
            self.restored.iter().try_for_each(|(_, claim)| claim.check())?;
            if log::append(&dataset.files, next.entry(), &self.claim)? {
                return Ok(next);
            }
        }
    }

    /// The base as these changes would leave it. Nothing is committed, and the ids of what is new are provisional.
    pub fn preview(&self) -> Result<Snapshot> {
        commit::apply(self, &self.base)?.preview()
    }

    /// Whether it does more than store the same data another way, or keep records.
    pub(crate) fn changes_data(&self) -> bool {
        let counts = [self.shards.len(), self.patches.len(), self.deletes.len(), self.deleted_ids.len()];
        let more = [self.removed_sources.len(), self.alterations.len(), self.derived_changes.len(), self.fills.len()];
        self.replace_all || self.restored.is_some() || counts.iter().chain(&more).any(|&count| count > 0)
    }

    /// The new layers of the dataset's own rows.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &NewLayer> {
        self.shards.iter().map(|shard| &shard.layer).chain(self.patches.iter().map(|(_, layer)| layer))
    }
}
