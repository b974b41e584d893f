//! Finds which row of one version is which row of the other, and reads them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, new_null_array};
use shardmill_dataset::{ShardRecord, Snapshot};
use shardmill_formats::retype;
use shardmill_schema::{Column, ColumnType};
use shardmill_shard::ShardView;

use crate::Result;
use crate::gather::Gather;

/// A shard's position in its version, and a row of it.
pub type Place = (u32, u32);

/// One of the two versions.
pub struct Side {
    snapshot: Snapshot,
    shards: Vec<Arc<ShardRecord>>,
    views: Vec<ShardView>,
    /// Of each shard's rows, once they are needed.
    ids: Vec<OnceLock<Vec<u64>>>,
}

/// Each list is in the order of its rows' places.
#[derive(Default)]
pub struct Matched {
    pub removed: Vec<Place>,
    /// In both versions, and last written by different ones. The values may still be the same.
    pub rewritten: Vec<Rewritten>,
    pub added: Vec<Place>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rewritten {
    pub places: (Place, Place),
    /// The second version has the later write, which it has not after a rollback.
    pub is_forward: bool,
}

/// A live row that may be in another shard on the other side.
struct Stray {
    id: u64,
    changed: u64,
    place: Place,
}

/// With `all`, every row of both versions counts as rewritten.
pub fn match_rows(before: &Side, after: &Side, all: bool) -> Result<Matched> {
    let mut matched = Matched::default();
    let (mut old_strays, mut new_strays) = (Vec::new(), Vec::new());
    let mut only_before: HashMap<_, _> = before.shards.iter().map(|shard| shard.id).zip(0u32..).collect();
    for (new, new_index) in after.shards.iter().zip(0..) {
        let Some(old_index) = only_before.remove(&new.id) else {
            after.add_strays(new_index, &mut new_strays)?;
            continue;
        };
        // A row keeps its position for as long as its shard has its id, and is in no other shard meanwhile.
        let old = &before.shards[old_index as usize];
        matched.removed.extend((&new.deleted - &old.deleted).iter().map(|row| (old_index, row)));
        matched.added.extend((&old.deleted - &new.deleted).iter().map(|row| (new_index, row)));
        if all || old.layers != new.layers {
            let versions = before.snapshot.changed(old)?.into_iter().zip(after.snapshot.changed(new)?);
            for (row, (first, second)) in (0..).zip(versions) {
                if (all || first != second) && !old.deleted.contains(row) && !new.deleted.contains(row) {
                    let places = ((old_index, row), (new_index, row));
                    matched.rewritten.push(Rewritten { places, is_forward: first < second });
                }
            }
        }
    }
    only_before.into_values().try_for_each(|index| before.add_strays(index, &mut old_strays))?;

    old_strays.sort_unstable_by_key(|row| row.id);
    new_strays.sort_unstable_by_key(|row| row.id);
    let mut old_strays = old_strays.into_iter().peekable();
    for new in new_strays {
        while let Some(old) = old_strays.next_if(|old| old.id < new.id) {
            matched.removed.push(old.place);
        }
        match old_strays.next_if(|old| old.id == new.id) {
            Some(old) if !all && old.changed == new.changed => {}
            Some(old) => matched
                .rewritten
                .push(Rewritten { places: (old.place, new.place), is_forward: old.changed < new.changed }),
            None => matched.added.push(new.place),
        }
    }
    matched.removed.extend(old_strays.map(|old| old.place));
    matched.removed.sort_unstable();
    matched.rewritten.sort_unstable();
    matched.added.sort_unstable();
    Ok(matched)
}

impl Side {
    pub fn new(snapshot: &Snapshot) -> Result<Self> {
        let shards = snapshot.shards()?;
        Ok(Self {
            snapshot: snapshot.clone(),
            views: shards.iter().map(|shard| snapshot.view(shard)).collect(),
            ids: vec![OnceLock::new(); shards.len()],
            shards,
        })
    }

    /// One shard alone, which leaves nothing in the cache.
    pub fn of_shard(snapshot: &Snapshot, shard: Arc<ShardRecord>) -> Self {
        let views = vec![snapshot.view_once(&shard)];
        Self { snapshot: snapshot.clone(), shards: vec![shard], views, ids: vec![OnceLock::new()] }
    }

    /// A column of any version as this one has it: by its id, or else by its name.
    pub fn own(&self, column: &Column) -> Option<&Column> {
        let namesake = self.snapshot.column(&column.name);
        let visible = || self.snapshot.columns().iter().find(|found| found.id == column.id);
        namesake.filter(|found| found.id == column.id).or_else(visible).or(namesake)
    }

    pub fn id_at(&self, (shard, row): Place) -> Result<u64> {
        let known = &self.ids[shard as usize];
        let ids = match known.get() {
            Some(ids) => ids,
            None => {
                let ids = self.snapshot.identity(&self.shards[shard as usize])?.ids;
                known.get_or_init(|| ids)
            }
        };
        Ok(ids[row as usize])
    }

    fn add_strays(&self, index: u32, strays: &mut Vec<Stray>) -> Result<()> {
        let identity = self.snapshot.identity(&self.shards[index as usize])?;
        let stray = |row: u32| Stray {
            id: identity.ids[row as usize],
            changed: identity.changed[row as usize],
            place: (index, row),
        };
        strays.extend(self.views[index as usize].live().iter().map(stray));
        Ok(())
    }

    /// Distinct rows, in any order.
    pub fn select(&self, places: &[Place]) -> Selection<'_> {
        Selection { gather: Gather::new(&self.views, places), rows: places.len() }
    }
}

pub struct Selection<'a> {
    gather: Gather<'a>,
    rows: usize,
}

impl Selection<'_> {
    /// See [`Gather::places_with_value`].
    pub fn places_with_value(&self, column: Option<&Column>) -> Result<Option<Vec<usize>>> {
        column.map_or(Ok(Some(Vec::new())), |column| self.gather.places_with_value(column.id, column.column_type))
    }

    /// NULL throughout for a column that this side lacks.
    pub fn read(&self, column: Option<&Column>, wanted: ColumnType) -> Result<ArrayRef> {
        let Some(column) = column else { return Ok(new_null_array(&wanted.arrow(), self.rows)) };
        Ok(retype(&self.gather.column(column.id, column.column_type)?, column.column_type, wanted)?)
    }
}
