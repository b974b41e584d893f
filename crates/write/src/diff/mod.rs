//! What differs between two versions of a dataset, whatever their layout.

mod changes;
mod rows;
mod sides;

use std::collections::{HashMap, HashSet};

use arrow::array::Array;
use arrow::compute::is_null;
use shardmill_dataset::Snapshot;
use shardmill_formats::retype;
use shardmill_schema::{Column, ColumnType};

pub use self::changes::{Changes, Chunk};
use self::sides::{Place, Rewritten, Side, match_rows};
use crate::gather::{ROWS_AT_A_TIME, differences, on_either, pick};
use crate::{Result, Runner};

/// One column in both versions, or in just one.
#[derive(Clone, Debug)]
pub struct ColumnDiff {
    pub before: Option<Column>,
    pub after: Option<Column>,
    /// Rows of both versions that have another value here.
    pub rows_changed: u64,
}

impl ColumnDiff {
    /// The later of its names.
    pub fn name(&self) -> &str {
        self.after.as_ref().or(self.before.as_ref()).map_or("", |column| &column.name)
    }
}

/// Rows are matched by their stable ids, and values are read only of rows that some version has written to.
pub struct Diff {
    before: Side,
    after: Side,
    columns: Vec<ColumnDiff>,
    removed: Vec<Place>,
    changed: Vec<(Place, Place)>,
    added: Vec<Place>,
}

impl Diff {
    /// Either version of the one dataset may be the newer.
    pub fn new(before: &Snapshot, after: &Snapshot, runner: &Runner) -> Result<Self> {
        let mut columns = match_columns(before, after);
        // Promoting a derived column gives rows new values without writing to them.
        let is_switched = after.derivations().iter().filter(|new| !new.is_candidate()).any(|new| {
            let mut earlier = before.derivations().iter().filter(|old| !old.is_candidate());
            earlier.any(|old| old.name == new.name && old.id != new.id)
        });
        let (before, after) = (Side::new(before)?, Side::new(after)?);
        let matched = match_rows(&before, &after, is_switched)?;
        let chunks: Vec<_> = matched.rewritten.chunks(ROWS_AT_A_TIME).collect();
        let mut changed = Vec::new();
        for (pairs, counts) in runner.map(&chunks, |pairs| compare(&before, &after, &columns, pairs))? {
            changed.extend(pairs);
            columns.iter_mut().zip(counts).for_each(|(column, count)| column.rows_changed += count);
        }
        Ok(Self { before, after, columns, removed: matched.removed, changed, added: matched.added })
    }

    /// All of them, changed or not: those of the second version in order, then the removed ones.
    pub fn columns(&self) -> &[ColumnDiff] {
        &self.columns
    }

    pub fn rows_added(&self) -> u64 {
        self.added.len() as u64
    }

    pub fn rows_changed(&self) -> u64 {
        self.changed.len() as u64
    }

    pub fn rows_removed(&self) -> u64 {
        self.removed.len() as u64
    }
}

/// By id, which a rename keeps, or else by name, which a change of type keeps.
fn match_columns(before: &Snapshot, after: &Snapshot) -> Vec<ColumnDiff> {
    let mut unmatched: HashMap<_, _> = before.columns().iter().map(|column| (column.id, column)).collect();
    let ids: HashSet<_> = after.columns().iter().map(|column| column.id).collect();
    let pair = |before: Option<&Column>, after| ColumnDiff { before: before.cloned(), after, rows_changed: 0 };
    let mut columns = Vec::new();
    for column in after.columns() {
        let namesake = before.column(&column.name).filter(|old| !ids.contains(&old.id));
        let old = unmatched.remove(&column.id).or_else(|| unmatched.remove(&namesake?.id));
        columns.push(pair(old, Some(column.clone())));
    }
    columns
        .extend(before.columns().iter().filter(|old| unmatched.contains_key(&old.id)).map(|old| pair(Some(old), None)));
    columns
}

type Pairs = Vec<(Place, Place)>;

/// The pairs that differ in a column of the second version, and how many do in each column.
fn compare(before: &Side, after: &Side, columns: &[ColumnDiff], pairs: &[Rewritten]) -> Result<(Pairs, Vec<u64>)> {
    let (old_places, new_places): (Vec<_>, Vec<_>) = pairs.iter().map(|pair| pair.places).unzip();
    let (old_rows, new_rows) = (before.select(&old_places), after.select(&new_places));
    let (mut any, mut counts) = (vec![false; pairs.len()], vec![0; columns.len()]);
    for (column, count) in columns.iter().zip(&mut counts) {
        let Some(new_column) = &column.after else { continue };
        let old_type = column.before.as_ref().map_or(new_column.column_type, |old| old.column_type);
        let sparse = on_either(
            old_rows.places_with_value(column.before.as_ref())?,
            new_rows.places_with_value(Some(new_column))?,
        );
        let few =
            sparse.as_ref().map(|at| (before.select(&pick(&old_places, at)), after.select(&pick(&new_places, at))));
        let (old_rows, new_rows) = few.as_ref().map_or((&old_rows, &new_rows), |(old, new)| (old, new));
        let old = old_rows.read(column.before.as_ref(), old_type)?;
        let new = new_rows.read(Some(new_column), new_column.column_type)?;
        let converted = retype(&old, old_type, new_column.column_type)?;
        let mut differs = differences(&converted, &new)?;
        if converted.null_count() > old.null_count() {
            // A value that the new type cannot hold has changed, even if it is NULL now.
            differs = &differs | &(is_null(&old)?.values() ^ is_null(&new)?.values());
        }
        let differing = differs.set_indices().map(|at| sparse.as_ref().map_or(at, |places| places[at]));
        // Bringing back a dropped column changes no row, just as dropping it changed none.
        for row in differing.filter(|&row| column.before.is_some() || pairs[row].is_forward) {
            any[row] = true;
            *count += 1;
        }
    }
    Ok((pairs.iter().zip(any).filter_map(|(pair, differs)| differs.then_some(pair.places)).collect(), counts))
}

/// A type that holds a column's values in both versions.
fn common_type(column: &ColumnDiff) -> ColumnType {
    match (&column.before, &column.after) {
        (Some(old), Some(new)) if old.column_type != new.column_type => {
            // Only a load's widening keeps the id, and it has checked the values.
            let wider = old.column_type.widen(new.column_type).filter(|_| old.id == new.id);
            let has_binary = [old, new].iter().any(|column| column.column_type == ColumnType::BINARY);
            wider.unwrap_or(if has_binary { ColumnType::JSON } else { ColumnType::TEXT })
        }
        (old, new) => old.as_ref().or(new.as_ref()).map_or(ColumnType::TEXT, |column| column.column_type),
    }
}
