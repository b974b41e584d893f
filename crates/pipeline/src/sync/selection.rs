//! The columns and rows of one version that a target is to hold.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use shardmill_connectors::target::Table;
use shardmill_dataset::{Derivation, Snapshot};
use shardmill_formats::output::json_field;
use shardmill_schema::{Column, ColumnId, ColumnType, ScalarType, TimeUnit};
use shardmill_sql::{Formula, FormulaCompiler};
use shardmill_write::Chunk;

use super::{Error, Result, SyncOptions};

pub(super) struct Selection {
    pub snapshot: Snapshot,
    pub table: Table,
    schema: SchemaRef,
    /// The first column is the rows' stable ids.
    has_row_id: bool,
    condition: Option<Formula>,
    tested: Vec<Column>,
}

/// How much of a target that holds one version is of use for another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness {
    /// Rows that nothing has written to are right as they are.
    Same,
    /// Any row may have other values.
    OtherValues,
    /// Every row has to be sent again.
    OtherColumns,
    /// It is not known under which keys or days the target has its rows.
    Unrelated,
}

impl Selection {
    /// With `needs_time`, the time column is sent even if it is not asked for.
    pub fn new(snapshot: Snapshot, options: &SyncOptions, needs_time: bool) -> Result<Self> {
        let all = snapshot.columns();
        let find = |name: &String| {
            let name = name.trim();
            let found =
                snapshot.column(name).or_else(|| all.iter().find(|column| column.name.eq_ignore_ascii_case(name)));
            found
                .map(|column| column.id)
                .ok_or_else(|| Error::Usage(format!("{} has no column {name}", snapshot.dataset().name())))
        };
        let asked = options.columns.iter().map(find).collect::<Result<HashSet<_>>>()?;
        let key: Vec<_> = snapshot.key_columns().iter().map(|column| column.id).collect();
        let time = snapshot.time_column().map(|column| column.id);
        // A column that has only ever been NULL has no type yet that a target could give it.
        let is_sent = |column: &&Column| {
            let is_wanted = asked.is_empty() || asked.contains(&column.id) || (needs_time && time == Some(column.id));
            key.contains(&column.id) || (is_wanted && snapshot.settled_type_of(column.id).is_some())
        };
        let mut columns: Vec<_> = all.iter().filter(is_sent).cloned().collect();
        if key.is_empty() {
            let mut name = "_row_id".to_owned();
            while all.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
                name.push('_');
            }
            columns.insert(
                0,
                Column { id: ColumnId(u32::MAX), name, column_type: ColumnType::INTEGER, token_index: false },
            );
        }
        let field = |column: &Column| {
            let field = Field::new(&column.name, column.column_type.arrow(), true);
            if column.column_type == ColumnType::JSON { json_field(field) } else { field }
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        let position = |id: &ColumnId| columns.iter().position(|column| column.id == *id);
        let table = Table {
            name: snapshot.dataset().name().to_owned(),
            key: if key.is_empty() { vec![0] } else { key.iter().filter_map(position).collect() },
            time: time.as_ref().and_then(position),
            rows: snapshot.info().totals.rows,
            bytes: snapshot.info().totals.bytes,
            days: days_spanned(&snapshot)?,
            columns,
        };
        let offered: Vec<_> = all.iter().map(|column| (column.name.clone(), column.column_type)).collect();
        let condition =
            options.condition.as_ref().map(|sql| FormulaCompiler::shared().compile_condition(sql, &offered));
        let condition = condition.transpose()?;
        let tested = condition.iter().flat_map(|formula| &formula.inputs).filter_map(|name| snapshot.column(name));
        let tested = tested.cloned().collect();
        Ok(Self { snapshot, table, schema, has_row_id: key.is_empty(), condition, tested })
    }

    /// Those of the columns that are sent or tested.
    pub fn derivations(&self) -> Vec<&Derivation> {
        let used = self.table.columns.iter().chain(&self.tested);
        let mut found: Vec<_> = used.filter_map(|column| self.snapshot.derivation_of(column.id)).collect();
        found.sort_by_key(|derivation| &derivation.name);
        found.dedup_by_key(|derivation| derivation.id);
        found
    }

    pub fn likeness(&self, before: &Self, is_by_day: bool) -> Likeness {
        let key = |of: &Self| Vec::from_iter(of.table.key.iter().map(|&position| of.table.columns[position].clone()));
        let time = |of: &Self| of.table.time.filter(|_| is_by_day).map(|position| of.table.columns[position].id);
        if key(self) != key(before) || time(self) != time(before) || self.tested != before.tested {
            return Likeness::Unrelated;
        }
        let (old, new) = (&before.table.columns, &self.table.columns);
        let by_id: std::collections::HashMap<_, _> = new.iter().map(|column| (column.id, column)).collect();
        if !old.iter().all(|column| by_id.get(&column.id) == Some(&column)) {
            return Likeness::OtherColumns;
        }
        // Neither promoting a derived column nor bringing back a dropped one writes to a row.
        let is_back = old.len() != new.len() && !self.snapshot.follows_from(&before.snapshot);
        let definitions = |of: &Self| Vec::from_iter(of.derivations().into_iter().map(|each| each.id));
        if is_back || definitions(self) != definitions(before) { Likeness::OtherValues } else { Likeness::Same }
    }

    pub fn has_condition(&self) -> bool {
        self.condition.is_some()
    }

    /// Whether each row meets the condition. The chunk may be of another version, as for [`Self::read`].
    pub fn matches(&self, chunk: &Chunk) -> Result<Vec<bool>> {
        let Some(condition) = &self.condition else { return Ok(vec![true; chunk.rows()]) };
        let results = condition.evaluate(&chunk.read(&self.tested)?, chunk.rows())?;
        let result = results.first().and_then(|(_, _, values)| values.as_boolean_opt());
        Ok(result.map_or(vec![false; chunk.rows()], |result| result.iter().map(|each| each == Some(true)).collect()))
    }

    pub fn read(&self, chunk: &Chunk) -> Result<RecordBatch> {
        let mut values = chunk.read(&self.table.columns[usize::from(self.has_row_id)..])?;
        if self.has_row_id {
            values.insert(0, Arc::new(chunk.ids()?));
        }
        Ok(RecordBatch::try_new(self.schema.clone(), values)?)
    }
}

fn days_spanned(snapshot: &Snapshot) -> Result<u64> {
    let ranges: Vec<_> = snapshot.shards()?.iter().filter_map(|shard| shard.time).collect();
    let days = ranges.iter().flat_map(|time| {
        let per_day = match time.column_type.scalar() {
            ScalarType::Timestamp(TimeUnit::Micros) => 86_400_000_000,
            ScalarType::Timestamp(TimeUnit::Nanos) => 86_400_000_000_000,
            _ => 1,
        };
        [time.range.0, time.range.1].map(|value| value.div_euclid(per_day))
    });
    Ok(days.clone().max().zip(days.min()).map_or(1, |(last, first)| last.abs_diff(first) + 1))
}
