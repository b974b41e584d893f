//! Applies a transaction to a version, giving the entry of the next.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use chrono::{SubsecRound, TimeDelta, Utc};
use roaring::RoaringBitmap;
use shardmill_schema::{ColumnId, MAX_SHARD_ROWS};
use uuid::Uuid;

use crate::cursor::Cursor;
use crate::entry::{ColumnRecord, Data, Entry, NextIds, ShardList};
use crate::files::Files;
use crate::runs::{Ids, Runs};
use crate::snapshot::hidden_ids;

use crate::{
    DerivationId, Error, Fill, IdentityRuns, LayerRecord, NewLayer, NewShard, Operation, Result, ShardId, ShardRecord,
    Snapshot, Source, SourceId, TimeRange, Totals, Transaction, VersionInfo,
};

/// The one column of a tombstone.
pub const TOMBSTONE_ORDER: ColumnId = ColumnId(0);
/// For how long a deleted key outranks an update that comes late.
const TOMBSTONE_LIFE: TimeDelta = TimeDelta::days(30);

/// `computed` holds the SQL columns that earlier tries at this commit have computed.
pub fn next_entry(
    changes: &Transaction,
    head: &Snapshot,
    operation: Operation,
    computed: &mut Vec<Fill>,
) -> Result<Entry> {
    let (previous, mut next) = (head.entry(), apply(changes, head)?);
    if let Some(formulas) = &head.dataset().formulas {
        next.keep_formulas_current(formulas.as_ref(), computed)?;
    }
    let hidden = hidden_ids(&next.data.derivations).len();
    let Next { version, ids, mut data, columns, files, kept_rows, started_again, .. } = next;
    data.fold(files)?;
    let info = VersionInfo {
        version,
        // Whole milliseconds, so that a time copied from `history` finds this version.
        time: Utc::now().trunc_subsecs(3).max(previous.info.time),
        operation,
        restored: changes.restored.as_ref().map(|(earlier, _)| earlier.version()),
        rows_added: data.shards.live_rows - kept_rows,
        rows_changed: changes.patches.iter().map(|(_, patch)| u64::from(patch.summary.covered)).sum(),
        rows_removed: previous.data.shards.live_rows - kept_rows,
        rows_rejected: changes.rejects.iter().map(|rejects| u64::from(rejects.rows)).sum(),
        totals: Totals {
            rows: data.shards.live_rows,
            columns: (columns.len() - hidden) as u64,
            shards: data.shards.count,
            bytes: data.shards.bytes,
            rejects: data.rejects.live_rows,
        },
    };
    let dataset = if version == 1 { Uuid::new_v4() } else { previous.dataset };
    let restarted = if changes.replace_all || changes.restored.is_some() { version } else { previous.restarted };
    let retention = changes.retention.unwrap_or(previous.retention);
    let is_change =
        changes.changes_data() || !started_again.is_empty() || info.totals.columns != previous.info.totals.columns;
    let changed = if is_change { version } else { previous.changed };
    let published = match changes.publishes {
        Some(checked) => (checked < changed).then(|| checked.max(head.published_version())),
        None if let Some((earlier, _)) = &changes.restored => {
            (!earlier.was_published()?).then(|| head.published_version())
        }
        None if head.dataset().withholds && (is_change || version == 1) => Some(head.published_version()),
        None => previous.published,
    };
    let published = published.filter(|_| changes.publishes.is_none() || previous.published.is_some());
    let mut cursors = previous.cursors.clone();
    cursors.extend(
        changes.advance.moves.iter().map(|(name, _, to)| (name.clone(), Cursor { position: to.clone(), version })),
    );
    let (writer, parent) = (Uuid::new_v4(), previous.writer);
    Ok(Entry { dataset, writer, parent, info, next: ids, restarted, retention, published, changed, cursors, data })
}

pub(crate) fn apply<'a>(changes: &Transaction, head: &'a Snapshot) -> Result<Next<'a>> {
    let previous = head.entry();
    let data = match &changes.restored {
        Some((earlier, _)) => earlier.entry().data.clone(),
        None if changes.replace_all => Data { derivations: previous.data.derivations.clone(), ..Data::default() },
        None => previous.data.clone(),
    };
    let columns = data.columns.values(head.files())?;
    let mut next = Next {
        head,
        files: head.files(),
        version: head.version() + 1,
        ids: previous.next,
        data,
        columns: columns.into_iter().map(|record| (record.column.name.clone(), record)).collect(),
        kept_rows: 0,
        added: HashMap::new(),
        touched: BTreeMap::new(),
        started_again: HashSet::new(),
    };
    head.dataset().formulas.iter().try_for_each(|evaluator| next.upgrade_sql_version(evaluator.as_ref()))?;
    changes.alterations.iter().try_for_each(|alteration| next.alter(alteration))?;
    next.join_columns(changes)?;
    next.bind()?;
    changes.derived_changes.iter().try_for_each(|change| next.change_derived(change))?;
    for rewrite in &changes.rewrites {
        rewrite.apply(next.files, &mut next.data, next.version, &mut next.ids.shard)?;
    }
    next.change_rows(changes)?;
    next.kept_rows = next.data.shards.live_rows.min(previous.data.shards.live_rows);
    next.add_rows(changes)?;
    changes.fills.iter().try_for_each(|fill| next.fill(fill))?;
    Ok(next)
}

/// The version being made.
pub(crate) struct Next<'a> {
    pub head: &'a Snapshot,
    pub files: &'a Files,
    pub version: u64,
    pub ids: NextIds,
    pub data: Data,
    /// All its columns, by name.
    pub columns: HashMap<String, ColumnRecord>,
    kept_rows: u64,
    /// Its new shards, by the file of their first layer.
    pub added: HashMap<String, ShardId>,
    /// The rows that it may have made pending, and the derivations that it has made pending throughout.
    pub touched: BTreeMap<ShardId, RoaringBitmap>,
    pub started_again: HashSet<DerivationId>,
}

impl Next<'_> {
    /// The version as far as it has been made.
    pub fn preview(&self) -> Result<Snapshot> {
        self.head.dataset().open(Entry { data: self.data.clone(), ..self.head.entry().clone() })
    }

    /// Patches and deletes rows that are already there.
    fn change_rows(&mut self, changes: &Transaction) -> Result<()> {
        for (id, patch) in &changes.patches {
            let (shard, layer) = (self.shard(*id)?, self.layer_record(patch)?);
            let time = TimeRange::patched(shard.time, self.time_range(patch));
            let mut patched = ShardRecord { time, ..ShardRecord::clone(&shard) };
            patched.layers.push(layer);
            self.unsettle(&shard, &mut patched)?;
            self.data.shards.change(&shard, |shard| *shard = patched);
        }
        let mut deletes: HashMap<ShardId, RoaringBitmap> = HashMap::new();
        for (id, rows) in &changes.deletes {
            *deletes.entry(*id).or_default() |= rows;
        }
        for (id, rows) in deletes {
            let shard = self.shard(id)?;
            if rows.max().is_some_and(|last| last >= shard.rows) {
                return Err(Error::Inconsistent(format!("a deleted row is beyond the end of shard {}", id.0)));
            }
            self.data.shards.change(&shard, |shard| shard.deleted |= rows);
        }
        if !changes.removed_sources.is_empty() || !changes.deleted_ids.is_empty() {
            delete_by_identity(self.files, &mut self.data.shards, changes)?;
            delete_by_identity(self.files, &mut self.data.rejects, changes)?;
        }
        changes
            .removed_sources
            .iter()
            .chain(&changes.forgotten_sources)
            .try_for_each(|&id| self.take_source(id).map(drop))
    }

    fn add_rows(&mut self, changes: &Transaction) -> Result<()> {
        let mut sources = Vec::with_capacity(changes.sources.len());
        for new in &changes.sources {
            let earlier = new.continues.map(|id| self.take_source(id)).transpose()?.flatten();
            let (id, last_row, last_reject) = match earlier {
                Some(earlier) => (earlier.id, earlier.last_row, earlier.last_reject),
                None => (SourceId(take_ids(&mut self.ids.source, 1)), None, None),
            };
            let (name, keys, detail) = (new.name.clone(), new.keys.clone(), new.detail.clone());
            sources.push(Source { id, name, keys, detail, version: self.version, last_row, last_reject });
        }
        let kept: Vec<_> = changes.kept_last_rows.iter().map(|kept| (kept.0, sources[kept.0].last_row)).collect();
        for (shard, superseded) in changes.shards.iter().zip(&changes.superseded) {
            let record =
                self.shard_record(shard, self.layer_record(&shard.layer)?, &mut sources, |s| &mut s.last_row)?;
            self.added.insert(shard.layer.file.clone(), record.id);
            self.touched.insert(record.id, record.live());
            self.data.shards.add(ShardRecord {
                time: self.time_range(&shard.layer),
                deleted: superseded.clone(),
                ..record
            });
        }
        for rejects in &changes.rejects {
            let layer = self.layer_with(&rejects.layer, Ids::consecutive(0, rejects.layer.columns.len() as u32));
            let record = self.shard_record(rejects, layer, &mut sources, |source| &mut source.last_reject)?;
            let expires =
                changes.rejects_life.and_then(|life| Utc::now().checked_add_signed(TimeDelta::from_std(life).ok()?));
            self.data.rejects.add(ShardRecord { expires, ..record });
        }
        for tombstones in &changes.tombstones {
            let layer = self.layer_with(&tombstones.layer, Ids::consecutive(TOMBSTONE_ORDER.0.into(), 1));
            let record = self.shard_record(tombstones, layer, &mut [], |source| &mut source.last_row)?;
            self.data.tombstones.add(ShardRecord { expires: Some(Utc::now() + TOMBSTONE_LIFE), ..record });
        }
        kept.into_iter().for_each(|(source, last_row)| sources[source].last_row = last_row);
        for source in sources {
            for key in &source.keys {
                self.data.source_keys.insert((key.clone(), source.id), 1);
            }
            self.data.sources.insert(source.id, Arc::new(source));
        }
        Ok(())
    }

    /// Gives a new shard its ids, and notes in `last` of each source where its rows end.
    fn shard_record(
        &mut self,
        shard: &NewShard,
        layer: LayerRecord,
        sources: &mut [Source],
        last: fn(&mut Source) -> &mut Option<u64>,
    ) -> Result<ShardRecord> {
        let inconsistent = || Error::Inconsistent(format!("the rows and sources of {} do not agree", layer.file));
        let first_row = take_ids(&mut self.ids.row, shard.rows.into());
        let (mut runs, mut end) = (Vec::new(), first_row);
        for &(rows, source) in shard.sources.iter().filter(|(rows, _)| *rows > 0) {
            let source = sources.get_mut(source.0).ok_or_else(inconsistent)?;
            end += u64::from(rows);
            *last(source) = Some(end - 1);
            runs.push((rows, Some(source.id)));
        }
        if shard.sources.is_empty() {
            runs.push((shard.rows, None));
        } else if end != self.ids.row {
            return Err(inconsistent());
        }
        if shard.rows > MAX_SHARD_ROWS {
            return Err(Error::Inconsistent(format!("{} has more than {MAX_SHARD_ROWS} rows", layer.file)));
        }
        Ok(ShardRecord {
            id: ShardId(take_ids(&mut self.ids.shard, 1)),
            rows: shard.rows,
            layers: vec![layer],
            deleted: RoaringBitmap::new(),
            identity: IdentityRuns {
                row_ids: Ids::consecutive(first_row, shard.rows),
                changed: Runs::from_iter([(shard.rows, self.version)]),
                sources: Runs::from_iter(runs),
            },
            time: None,
            expires: None,
            derived: Vec::new(),
        })
    }

    fn layer_record(&self, layer: &NewLayer) -> Result<LayerRecord> {
        let distinct: HashSet<_> = layer.columns.iter().collect();
        if [layer.columns.len(), distinct.len()] != [layer.summary.columns.len(); 2] {
            return Err(Error::Inconsistent(format!("the slots of {} do not each have their own name", layer.file)));
        }
        Ok(self.layer_with(layer, layer.columns.iter().map(|name| self.columns[name].column.id.0.into()).collect()))
    }

    fn layer_with(&self, layer: &NewLayer, columns: Ids) -> LayerRecord {
        LayerRecord {
            file: layer.file.clone(),
            seal: layer.summary.seal,
            version: self.version,
            columns,
            is_derived: false,
        }
    }

    fn time_range(&self, layer: &NewLayer) -> Option<TimeRange> {
        let ids: Vec<_> = layer.columns.iter().map(|name| self.columns[name].column.id).collect();
        TimeRange::of_layer(self.data.time_column, &ids, &layer.summary)
    }

    fn shard(&self, id: ShardId) -> Result<Arc<ShardRecord>> {
        let unknown = || Error::Inconsistent(format!("there is no shard {}", id.0));
        self.data.shards.records.get(self.files, &id)?.ok_or_else(unknown)
    }

    /// Removes a source's record and keys, but not its rows.
    fn take_source(&mut self, id: SourceId) -> Result<Option<Arc<Source>>> {
        let source = self.data.sources.get(self.files, &id)?;
        if let Some(source) = &source {
            self.data.sources.remove(id);
            source.keys.iter().for_each(|key| self.data.source_keys.remove((key.clone(), id)));
        }
        Ok(source)
    }
}

/// Deletes rows by source and by id, which finds them wherever they have been moved meanwhile.
fn delete_by_identity(files: &Files, list: &mut ShardList, changes: &Transaction) -> Result<()> {
    let removed: HashSet<_> = changes.removed_sources.iter().copied().map(Some).collect();
    for shard in list.records.values(files)? {
        let positions = changes.deleted_ids.iter().map(|&id| shard.position_of(files, id));
        let mut rows: RoaringBitmap = positions.filter_map(Result::transpose).collect::<Result<_>>()?;
        for (run, _) in shard.source_runs(files)?.iter().filter(|(_, source)| removed.contains(source)) {
            rows.insert_range(run);
        }
        if !rows.is_empty() {
            list.change(&shard, |shard| shard.deleted |= rows);
        }
    }
    Ok(())
}

/// Returns the first of `count` unused ids.
fn take_ids(next: &mut u64, count: u64) -> u64 {
    std::mem::replace(next, *next + count)
}
