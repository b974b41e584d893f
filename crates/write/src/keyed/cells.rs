//! Works out the new values of a run of rows, column by column.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow::compute::{filter, take};
use shardmill_schema::{Column, ColumnId, ColumnType};
use shardmill_shard::ShardView;

use super::lists::Lists;
use super::resolve::Row;
use super::staged::Staged;
use crate::Result;
use crate::gather::{Gather, Origin, differences};
use crate::read::null_marks;

/// The shard in which rows already are, and the column there.
pub(super) type Home<'a> = Option<(&'a ShardView, ColumnId)>;

pub(super) struct Chunk<'a> {
    staged: &'a Staged,
    rows: &'a [Row],
    /// The steps of all rows, one row after another.
    origins: Vec<Origin>,
    spans: Vec<Range<usize>>,
    gather: Gather<'a>,
}

/// Some of a chunk's rows, by their index in it, and a value or NULL for each.
pub(super) struct Cells {
    pub rows: Vec<usize>,
    pub values: ArrayRef,
}

impl<'a> Chunk<'a> {
    pub fn new(staged: &'a Staged, rows: &'a [Row]) -> Self {
        let (mut origins, mut spans) = (Vec::new(), Vec::new());
        for row in rows {
            let start = origins.len();
            origins.extend_from_slice(row.steps.all());
            spans.push(start..origins.len());
        }
        Self { staged, rows, gather: Gather::new(&staged.views, &origins), origins, spans }
    }

    /// If the column is sparse in the changes: ascending, at least the rows that they give a value for it.
    pub fn rows_with_value(&self, column: &Column) -> Result<Option<Vec<usize>>> {
        let Some(id) = self.staged.id(&column.name) else { return Ok(Some(Vec::new())) };
        let row_of = |step: usize| self.spans.partition_point(|steps| steps.end <= step);
        Ok(self.gather.places_with_value(id, column.column_type)?.map(|steps| steps.into_iter().map(row_of).collect()))
    }

    /// The cells of a column that the changes give. `None` if they cannot give any.
    pub fn cells(&self, column: &Column, home: Home) -> Result<Option<Cells>> {
        let read = |name: &str| self.staged.values(&self.gather, name, column.column_type);
        let (values, cleared) = (read(&column.name)?, self.cleared(&column.name)?);
        let (added, removed) = match column.column_type {
            ColumnType::List(_) if self.staged.roles.actions.is_some() => {
                let [add, remove] = Staged::edits_of(&column.name);
                (read(&add)?, read(&remove)?)
            }
            _ => (None, None),
        };
        let edits = [&added, &removed].into_iter().flatten();
        let clears = || cleared.contains(&true) || self.rows.iter().any(|row| row.is_fresh);
        if values.is_none() && edits.clone().next().is_none() && !clears() {
            return Ok(None);
        }
        let values = values.unwrap_or_else(|| new_null_array(&column.column_type.arrow(), self.origins.len()));
        let nulls = values.logical_nulls();
        let gives =
            |&step: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(step)) || cleared.get(step) == Some(&true);
        let is_edited = |steps: &Range<usize>| edits.clone().any(|edit| steps.clone().any(|step| edit.is_valid(step)));
        let is_protected =
            |row: &Row| row.protected.as_ref().zip(home).is_some_and(|(protection, (_, id))| protection.covers(id));

        let (mut rows, mut picks) = (Vec::new(), Vec::new());
        for (index, (row, steps)) in self.rows.iter().zip(&self.spans).enumerate() {
            let last = steps.clone().rfind(gives);
            if (last.is_some() || row.is_fresh || is_edited(steps)) && !is_protected(row) {
                rows.push(index);
                picks.push(last.map(|step| step as u32));
            }
        }
        let mut cells = Cells { values: take(&values, &UInt32Array::from_iter(&picks), None)?, rows };
        if edits.clone().next().is_some() {
            let stored = self.stored(&cells.rows, column, home)?;
            let mut lists = Lists::new(&cells.values, &stored, added.as_ref(), removed.as_ref())?;
            for (at, (&index, pick)) in cells.rows.iter().zip(picks).enumerate() {
                let steps = &self.spans[index];
                let from_stored = pick.is_none() && !self.rows[index].is_fresh;
                lists.push(at, from_stored, pick.map_or(steps.start, |step| step as usize)..steps.end);
            }
            cells.values = lists.finish()?;
        }
        Ok(Some(cells))
    }

    /// Leaves out the cells that already have their value.
    pub fn differing(&self, cells: Cells, column: &Column, home: Home) -> Result<Cells> {
        let stored = self.stored(&cells.rows, column, home)?;
        let differs = BooleanArray::new(differences(&cells.values, &stored)?, None);
        let rows = differs.values().set_indices().map(|at| cells.rows[at]).collect();
        Ok(Cells { rows, values: filter(&cells.values, &differs)? })
    }

    fn stored(&self, rows: &[usize], column: &Column, home: Home) -> Result<ArrayRef> {
        let Some((view, id)) = home else { return Ok(new_null_array(&column.column_type.arrow(), rows.len())) };
        let positions: Vec<u32> = rows.iter().map(|&index| self.rows[index].position).collect();
        Ok(view.take(&[(id, column.column_type)], &positions)?.remove(0))
    }

    /// For each step, whether it clears the column if it has no value for it. Empty if none does.
    fn cleared(&self, name: &str) -> Result<Vec<bool>> {
        let mut cleared = self.staged.cleared_by(name).map_or(Vec::new(), |inputs| {
            self.origins
                .iter()
                .map(|&origin| self.staged.source_of(origin).is_some_and(|input| inputs[input]))
                .collect()
        });
        // JSON's null for an object clears all the columns that it flattens to.
        for path in name.match_indices('.').map(|(dot, _)| &name[..dot]).chain([name]) {
            if let Some(marks) = self.staged.values(&self.gather, &null_marks(path), ColumnType::BOOLEAN)? {
                cleared.resize(marks.len(), false);
                cleared.iter_mut().enumerate().for_each(|(step, cleared)| *cleared |= marks.is_valid(step));
            }
        }
        Ok(cleared)
    }
}
