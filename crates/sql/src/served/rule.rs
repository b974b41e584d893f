//! Which rows and columns of a dataset someone may see.

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use shardmill_dataset::{ShardRecord, Snapshot};
use shardmill_schema::{Column, ScalarType};
use shardmill_shard::ScanCounts;

use crate::{Error, FormulaCompiler, Result};

const CLOCK_FUNCTIONS: [&str; 7] =
    ["now", "today", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rule {
    /// A row is seen if any of these is true of it. With none, all rows are.
    pub filters: Vec<String>,
    /// An object's name stands for its fields too.
    pub hidden: Vec<String>,
}

impl Rule {
    /// Fails for a filter that can fit no dataset.
    pub fn check_filter(sql: &str) -> Result<()> {
        crate::check_expression(sql)?;
        let statement = crate::planning::parse_query(&format!("select {sql}\n"))?;
        let columns = crate::list_column_names(sql);
        let is_column = |name: &str| columns.iter().any(|column| column.eq_ignore_ascii_case(name));
        let reads_clock = CLOCK_FUNCTIONS.iter().any(|name| statement.mentions(name) && !is_column(name));
        if reads_clock || !statement.table_names().is_empty() {
            return Err(Error::Statement("it must follow from the row alone, with no subquery and no clock".into()));
        }
        Ok(())
    }

    pub fn is_unrestricted(&self) -> bool {
        self.filters.is_empty() && self.hidden.is_empty()
    }

    /// What several grants allow together. Where none includes all the others, that is the rows of any and only the
    /// columns of all, since a column of one grant must not show in the rows of another.
    pub fn widest<'a>(grants: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let all: Vec<_> = grants.collect();
        let is_exceeded = |grant: &Self| all.iter().any(|other| other.includes(grant) && !grant.includes(other));
        let grants: Vec<_> = all.iter().copied().filter(|grant| !is_exceeded(grant)).collect();
        let joined = |part: fn(&Self) -> &Vec<String>| {
            let mut joined: Vec<_> = grants.iter().flat_map(|grant| part(grant)).cloned().collect();
            joined.sort();
            joined.dedup();
            joined
        };
        let sees_all_rows = grants.iter().any(|grant| grant.filters.is_empty());
        let filters = if sees_all_rows { Vec::new() } else { joined(|grant| &grant.filters) };
        (!grants.is_empty()).then(|| Self { filters, hidden: joined(|grant| &grant.hidden) })
    }

    fn includes(&self, other: &Self) -> bool {
        let has_rows = !other.filters.is_empty() && other.filters.iter().all(|filter| self.filters.contains(filter));
        (self.filters.is_empty() || has_rows) && self.hidden.iter().all(|name| other.hidden.contains(name))
    }

    /// The columns of `snapshot` that are seen. `newest` tells what a hidden one used to be called.
    pub(super) fn columns(&self, snapshot: &Snapshot, newest: &Snapshot) -> Result<Vec<Column>> {
        let mut hidden = HashSet::new();
        for name in &self.hidden {
            let mut names = vec![name.to_lowercase()];
            let aliases: Vec<_> = called(newest, &names).flat_map(|column| names_of(newest, column)).collect();
            names.extend(aliases);
            let found: Vec<_> = called(snapshot, &names).map(|column| column.id).collect();
            if found.is_empty() {
                return Err(denied(snapshot));
            }
            hidden.extend(found);
            // Where some rows have an array in place of the object, the field is inside that column's JSON.
            let holds_it = |own: &String| {
                names.iter().any(|name| name.strip_prefix(own).is_some_and(|rest| rest.starts_with('.')))
            };
            let parents =
                snapshot.stored_columns().iter().filter(|column| column.column_type.scalar() == ScalarType::Json);
            hidden.extend(
                parents.filter(|column| names_of(snapshot, column).iter().any(holds_it)).map(|column| column.id),
            );
        }
        let mut hidden_owners = HashSet::new();
        for derivation in snapshot.derivations() {
            let reads_hidden = derivation.input_columns().iter().any(|(id, _)| hidden.contains(id));
            if reads_hidden || derivation.owners().any(|owner| hidden_owners.contains(&owner)) {
                hidden.extend(derivation.outputs.iter().map(|(_, id)| *id));
                hidden_owners.insert(derivation.id);
            }
        }
        Ok(snapshot.columns().iter().filter(|column| !hidden.contains(&column.id)).cloned().collect())
    }

    /// The shards, with the rows that are not seen deleted. Why a filter fails is not said, since that may quote a row.
    pub(super) fn shards(&self, snapshot: &Snapshot, compiler: &FormulaCompiler) -> Result<Vec<Arc<ShardRecord>>> {
        let shards = snapshot.shards()?;
        if self.filters.is_empty() {
            return Ok(shards);
        }
        let compile = |sql: &String| compiler.compile_filter(sql, snapshot.columns()).map_err(|_| denied(snapshot));
        let filters = self.filters.iter().map(compile).collect::<Result<Vec<_>>>()?;
        // After a rename, the name in the rule may have passed to another column.
        let is_ambiguous = |column: &Column| {
            called(snapshot, &[column.name.to_lowercase()])
                .any(|other| other.id != column.id && snapshot.former_names(other.id).contains(&column.name))
        };
        if filters.iter().flat_map(|(_, columns)| columns).any(is_ambiguous) {
            return Err(denied(snapshot));
        }
        let narrow = |shard: &Arc<ShardRecord>| {
            let (view, mut seen) = (snapshot.view(shard), RoaringBitmap::new());
            for (filter, columns) in &filters {
                let passing = filter.select(&view, &ScanCounts::default()).map_err(|error| match error {
                    shardmill_shard::Error::Expression(_) | shardmill_shard::Error::Arrow(_) => denied(snapshot),
                    other => other.into(),
                })?;
                // A pending value reads as NULL, which must not pass for the real one.
                let derivations = columns.iter().filter_map(|column| snapshot.derivation_of(column.id));
                seen |=
                    derivations.fold(passing.to_roaring(), |rows, derivation| rows & shard.states(derivation.id).done);
            }
            let mut narrowed = ShardRecord::clone(shard);
            narrowed.deleted |= shard.live() - seen;
            Ok(Arc::new(narrowed))
        };
        let mut shards = shards.par_iter().map(narrow).collect::<Result<Vec<_>>>()?;
        shards.retain(|shard| shard.live_rows() > 0);
        Ok(shards)
    }
}

/// In lower case.
fn names_of(snapshot: &Snapshot, column: &Column) -> Vec<String> {
    snapshot.former_names(column.id).iter().chain([&column.name]).map(|name| name.to_lowercase()).collect()
}

/// The columns that have or had one of `names`, or are fields of it.
fn called<'a>(snapshot: &'a Snapshot, names: &[String]) -> impl Iterator<Item = &'a Column> {
    let is_meant = |own: &String| {
        names.iter().any(|name| own.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
    };
    snapshot.stored_columns().iter().filter(move |column| names_of(snapshot, column).iter().any(is_meant))
}

fn denied(snapshot: &Snapshot) -> Error {
    Error::Denied(format!(
        "your access rule does not fit version {} of {}, so nothing of it is shown; ask an administrator to check the \
         rule's row filter and hidden columns",
        snapshot.version(),
        snapshot.dataset().name()
    ))
}
