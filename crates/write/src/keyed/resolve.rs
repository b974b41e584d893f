//! Decides what becomes of each key, one slice of the keys' hashes at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use roaring::RoaringBitmap;
use shardmill_dataset::{Snapshot, TOMBSTONE_ORDER};
use shardmill_formats::Action;
use shardmill_schema::ColumnId;
use shardmill_shard::{BLOCK_ROWS, KeyHash, ShardView};

use super::journal::Protection;
use super::{Merge, Purpose, all_rows};
use crate::Result;
use crate::gather::{Gather, Origin};

/// A slice's keys should stay in the processor's cache, but also fill whole blocks of each shard's index.
const KEYS_PER_SLICE: usize = 1 << 16;
const FEWEST_KEYS_PER_THREAD: usize = 2048;
const SLICES_PER_THREAD: usize = 8;

/// An ordering value as a number that sorts as it does. No value sorts first.
type Order = Option<i64>;

/// The staged rows that make up a row, in the order in which they apply.
#[derive(Clone)]
pub(super) enum Steps {
    One(Origin),
    Many(Box<[Origin]>),
}

impl Steps {
    pub fn all(&self) -> &[Origin] {
        match self {
            Self::One(origin) => std::slice::from_ref(origin),
            Self::Many(origins) => origins,
        }
    }

    pub fn first(&self) -> Origin {
        self.all()[0]
    }
}

/// A row to write.
#[derive(Clone)]
pub(super) struct Row {
    /// Where it is in its shard, if it has one yet.
    pub position: u32,
    /// What the steps do not give is NULL, rather than as it was.
    pub is_fresh: bool,
    pub steps: Steps,
    /// Cells that a baseline must leave as they are.
    pub protected: Option<Box<Protection>>,
}

/// Where the ordering value of a deleted key is.
#[derive(Clone, Copy)]
pub(super) enum LastOrder {
    Staged(Origin),
    Stored(Origin),
}

#[derive(Default)]
pub(super) struct Resolution {
    /// By stored shard, as are `deleted` and `kept`.
    pub patched: Vec<Vec<Row>>,
    pub deleted: Vec<RoaringBitmap>,
    /// The stored rows that a baseline has, or may not remove.
    kept: Vec<RoaringBitmap>,
    /// An update's new rows. Those of a load are its staged rows that are not `displaced`.
    pub inserted: Vec<Row>,
    pub displaced: Vec<RoaringBitmap>,
    pub tombstones: Vec<(KeyHash, LastOrder)>,
    pub superseded: u64,
    /// All keys, sorted, if the commit is to depend on them.
    pub keys: Vec<KeyHash>,
}

/// What one slice came to. Rows are listed, because bitmaps are slow to fill in the order of hashes.
#[derive(Default)]
struct Slice {
    patched: Vec<(u32, Row)>,
    inserted: Vec<Row>,
    deleted: Vec<Origin>,
    kept: Vec<Origin>,
    displaced: Vec<Origin>,
    tombstones: Vec<(KeyHash, LastOrder)>,
    superseded: u64,
    keys: Vec<KeyHash>,
}

/// What the dataset has for a key.
#[derive(Clone, Copy, Default)]
struct Stored {
    row: Option<Origin>,
    /// Of the row or, without one, of its tombstone.
    order: Order,
}

#[derive(Clone, Copy)]
struct Change {
    origin: Origin,
    action: Action,
    order: Order,
}

pub(super) struct Resolver<'a> {
    merge: &'a Merge<'a>,
    base: Option<&'a Snapshot>,
    views: &'a [ShardView],
    tombstones: Vec<ShardView>,
    /// By staged shard and row.
    actions: Vec<Vec<Action>>,
    default_action: Action,
    lists_keys: bool,
}

impl<'a> Resolver<'a> {
    pub fn new(merge: &'a Merge, base: Option<&'a Snapshot>, views: &'a [ShardView], lists_keys: bool) -> Result<Self> {
        let staged = merge.staged;
        let tombstones = base.filter(|_| staged.roles.order.is_some()).map(Snapshot::tombstone_views).transpose()?;
        Ok(Self {
            merge,
            base,
            views,
            tombstones: tombstones.into_iter().flatten().map(Arc::unwrap_or_clone).collect(),
            actions: merge.runner.map(&Vec::from_iter(0..staged.views.len() as u32), |&shard| staged.actions(shard))?,
            default_action: staged.roles.actions.as_ref().map_or(Action::Replace, |actions| actions.default),
            lists_keys,
        })
    }

    pub fn resolve(&self) -> Result<Resolution> {
        let (staged, runner) = (self.merge.staged, self.merge.runner);
        let rows = staged.rows() as usize;
        let by_size = rows.div_ceil(KEYS_PER_SLICE.max(staged.views.len() * BLOCK_ROWS * 4));
        let count = by_size.max(runner.threads().min(rows / FEWEST_KEYS_PER_THREAD)).max(1) as u32;
        let mut all = Resolution {
            patched: vec![Vec::new(); self.views.len()],
            deleted: vec![RoaringBitmap::new(); self.views.len()],
            kept: vec![RoaringBitmap::new(); self.views.len()],
            displaced: vec![RoaringBitmap::new(); staged.views.len()],
            ..Resolution::default()
        };
        let only = if let Purpose::Baseline { only, .. } = self.merge.purpose { only } else { None };
        if let Some(keys) = only {
            let found = self.find(&staged.views, keys, None)?;
            let mut entries: Vec<_> = found.into_iter().map(|(key, origin, _)| (keys[key], origin)).collect();
            entries.sort_unstable();
            all.displaced = staged.views.iter().map(all_rows).collect();
            entries.iter().for_each(|&(_, (shard, row))| _ = all.displaced[shard as usize].remove(row));
            all.add(self.decide_all(&entries)?);
        } else {
            for wave in Vec::from_iter(0..count).chunks(runner.threads() * SLICES_PER_THREAD) {
                runner.map(wave, |&slice| self.slice(slice, count))?.into_iter().for_each(|slice| all.add(slice));
            }
        }
        if let Purpose::Baseline { journal, .. } = self.merge.purpose {
            let keys = only.map_or_else(|| journal.keys(), <[_]>::to_vec);
            for (shard, view) in self.views.iter().enumerate() {
                let found = view.find_keys(&keys)?;
                let is_updated = |&&(key, _): &&(usize, u32)| journal.protection(keys[key]).is_some();
                all.kept[shard].extend(found.iter().filter(is_updated).map(|&(_, row)| row));
                let in_question: RoaringBitmap = match only {
                    Some(_) => found.iter().map(|&(_, row)| row).collect(),
                    None => view.live().iter().collect(),
                };
                all.deleted[shard] = in_question - &all.kept[shard];
            }
        }
        Ok(all)
    }

    fn slice(&self, slice: u32, slices: u32) -> Result<Slice> {
        let mut entries: Vec<(KeyHash, Origin)> = Vec::new();
        for (shard, view) in (0..).zip(&self.merge.staged.views) {
            entries.extend(view.keys_in(slice, slices)?.into_iter().map(|(key, row)| (key, (shard, row))));
        }
        // A stable sort merges the sorted runs, and leaves each key's rows in input order.
        entries.sort_by_key(|&(key, _)| key);
        let is_load = !matches!(self.merge.purpose, Purpose::Update);
        if is_load && self.views.is_empty() && self.tombstones.is_empty() && self.is_unwatched() {
            // With nothing stored, only repeats need a decision.
            entries = entries.chunk_by(|a, b| a.0 == b.0).filter(|rows| rows.len() > 1).flatten().copied().collect();
        }
        self.decide_all(&entries)
    }

    /// `entries` are staged rows, sorted by key and then in input order.
    fn decide_all(&self, entries: &[(KeyHash, Origin)]) -> Result<Slice> {
        let groups = || entries.chunk_by(|a, b| a.0 == b.0);
        let keys: Vec<KeyHash> = groups().map(|rows| rows[0].0).collect();
        let stored = self.look_up(&keys)?;
        let mut orders = self.staged_orders(entries)?.into_iter();

        let (mut result, mut changes, mut steps) = (Slice::default(), Vec::new(), Vec::new());
        for (rows, stored) in groups().zip(stored) {
            changes.clear();
            changes.extend(rows.iter().map(|&(_, origin)| {
                let action = self.actions[origin.0 as usize].get(origin.1 as usize).unwrap_or(&self.default_action);
                Change { origin, action: *action, order: orders.next().flatten() }
            }));
            self.decide(rows[0].0, stored, &mut changes, &mut steps, &mut result);
        }
        if self.lists_keys {
            result.keys = keys;
        }
        Ok(result)
    }

    fn is_unwatched(&self) -> bool {
        !self.lists_keys && !matches!(self.merge.purpose, Purpose::Baseline { .. })
    }

    fn staged_orders(&self, entries: &[(KeyHash, Origin)]) -> Result<Vec<Order>> {
        let Some(column) = self.merge.order_column() else { return Ok(Vec::new()) };
        let (staged, origins) = (self.merge.staged, Vec::from_iter(entries.iter().map(|&(_, origin)| origin)));
        let values = staged.values(&Gather::new(&staged.views, &origins), &column.name, column.column_type)?;
        values.map_or(Ok(Vec::new()), |values| as_orders(&values))
    }

    fn look_up(&self, keys: &[KeyHash]) -> Result<Vec<Stored>> {
        let mut stored = vec![Stored::default(); keys.len()];
        for (key, _, order) in self.find(&self.tombstones, keys, Some(TOMBSTONE_ORDER))? {
            stored[key].order = stored[key].order.max(order);
        }
        let order = self.base.and_then(Snapshot::order_column).map(|column| column.id);
        for (key, origin, order) in self.find(self.views, keys, order)? {
            stored[key] = Stored { row: Some(origin), order };
        }
        Ok(stored)
    }

    /// Each row of `views` that has one of the keys: that key's index, the row and its ordering value.
    fn find(
        &self,
        views: &[ShardView],
        keys: &[KeyHash],
        order: Option<ColumnId>,
    ) -> Result<Vec<(usize, Origin, Order)>> {
        let mut found: Vec<(usize, Origin, Order)> = Vec::new();
        for (shard, view) in (0..).zip(views) {
            found.extend(view.find_keys(keys)?.into_iter().map(|(key, row)| (key, (shard, row), None)));
        }
        if let Some((id, column)) = order.zip(self.merge.order_column()) {
            let origins = Vec::from_iter(found.iter().map(|&(_, origin, _)| origin));
            let orders = as_orders(&Gather::new(views, &origins).column(id, column.column_type)?)?;
            found.iter_mut().zip(orders).for_each(|(found, order)| found.2 = order);
        }
        Ok(found)
    }

    /// Plays one key's changes, which come in input order, against what is stored.
    fn decide(&self, key: KeyHash, stored: Stored, changes: &mut [Change], steps: &mut Vec<Origin>, slice: &mut Slice) {
        let is_ordered = self.merge.staged.roles.order.is_some();
        // A delete without an ordering value comes right after the latest of what precedes it.
        let (mut latest, mut holder) = (stored.order, stored.row.map(LastOrder::Stored));
        let mut holders: Vec<(Origin, LastOrder)> = Vec::new();
        for change in changes.iter_mut().filter(|_| is_ordered) {
            if change.order.is_none() {
                change.order = latest;
                holders.extend(holder.map(|holder| (change.origin, holder)));
            } else if change.order >= latest {
                (latest, holder) = (change.order, Some(LastOrder::Staged(change.origin)));
            }
        }
        changes.sort_by_key(|change| change.order);

        // A tombstone wins a tie, so that replaying the update before a delete does not bring the row back.
        let is_late =
            |order: Order| order < stored.order || (order == stored.order && order.is_some() && stored.row.is_none());
        let (mut exists, mut is_fresh, mut last) = (stored.row.is_some(), false, None::<Change>);
        steps.clear();
        for change in changes.iter().filter(|change| !is_late(change.order)) {
            match change.action {
                Action::Add if exists => continue,
                // Even for a new key, these say nothing of the columns that they do not give.
                Action::Add | Action::Merge => {}
                Action::Replace | Action::Delete => {
                    is_fresh = true;
                    steps.clear();
                }
            }
            exists = change.action != Action::Delete;
            steps.extend(exists.then_some(change.origin));
            last = Some(*change);
        }

        let mut protected = None;
        if let Purpose::Baseline { journal, .. } = self.merge.purpose {
            slice.kept.extend(stored.row);
            let is_newer = stored.order.is_some() && last.is_some_and(|last| last.order > stored.order);
            match stored.row {
                _ if is_newer || journal.is_empty() => {}
                Some(_) => protected = journal.protection(key),
                None => last = last.filter(|_| !journal.has_deleted(key)),
            }
        }
        slice.superseded += changes.len() as u64 - u64::from(last.is_some());
        if !matches!(self.merge.purpose, Purpose::Update) {
            let stays = last.filter(|_| stored.row.is_none()).map(|last| last.origin);
            slice.displaced.extend(changes.iter().map(|change| change.origin).filter(|&origin| Some(origin) != stays));
            last = last.filter(|_| stays.is_none());
        }
        let Some(last) = last else { return };
        if !exists {
            slice.deleted.extend(stored.row);
            // Without a row to delete, the tombstone is all that tells a baseline of it.
            if is_ordered || stored.row.is_none() {
                let inherited = holders.iter().find(|(origin, _)| *origin == last.origin).map(|&(_, holder)| holder);
                slice.tombstones.push((key, inherited.unwrap_or(LastOrder::Staged(last.origin))));
            }
            return;
        }
        let steps = if let [origin] = steps[..] { Steps::One(origin) } else { Steps::Many(steps[..].into()) };
        let row = Row { position: 0, is_fresh, steps, protected: protected.map(Box::new) };
        match stored.row {
            Some((shard, position)) => slice.patched.push((shard, Row { position, ..row })),
            None => slice.inserted.push(row),
        }
    }
}

impl Resolution {
    fn add(&mut self, slice: Slice) {
        let mark = |bitmaps: &mut [RoaringBitmap], origins: Vec<Origin>| {
            origins.into_iter().for_each(|(shard, row)| _ = bitmaps[shard as usize].insert(row));
        };
        mark(&mut self.deleted, slice.deleted);
        mark(&mut self.kept, slice.kept);
        mark(&mut self.displaced, slice.displaced);
        slice.patched.into_iter().for_each(|(shard, row)| self.patched[shard as usize].push(row));
        self.inserted.extend(slice.inserted);
        self.tombstones.extend(slice.tombstones);
        self.superseded += slice.superseded;
        self.keys.extend(slice.keys);
    }
}

fn as_orders(values: &ArrayRef) -> Result<Vec<Order>> {
    if *values.data_type() != DataType::Float64 {
        return Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().iter().collect());
    }
    let sortable = |value: f64| value.abs().to_bits() as i64 * if value < 0.0 { -1 } else { 1 };
    Ok(values.as_primitive::<Float64Type>().iter().map(|value| value.map(sortable)).collect())
}
