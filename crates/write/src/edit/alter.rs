//! Renames, drops and retypes columns, and sets the retention.

use std::collections::HashSet;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray};
use shardmill_dataset::{Dataset, NewLayer, Operation, ShardRecord, Snapshot, Transaction};
use shardmill_formats::{excerpt, retype};
use shardmill_schema::{Column, ColumnType};
use shardmill_shard::LayerWriter;

use super::{Edited, edit};
use crate::{Error, Result, Runner};

/// Columns go by the names that they have before it.
#[derive(Clone, Debug, Default)]
pub struct Alteration {
    pub renames: Vec<(String, String)>,
    pub drops: Vec<String>,
    pub types: Vec<(String, ColumnType)>,
    /// `Some(None)` keeps rows for ever.
    pub retention: Option<Option<Duration>>,
}

#[derive(Debug, thiserror::Error)]
pub enum AlterError {
    #[error("there is already a column {0:?}; rename or drop that one first")]
    NameTaken(String),
    #[error("column {0:?} is given two changes that exclude each other")]
    Twice(String),
    #[error("column {0:?} is part of the key or orders its changes, so it can only be renamed")]
    Key(String),
    #[error("a dataset must keep a column; `shardmill drop` removes all of it")]
    LastColumn,
    #[error("{0:?} is the time column, so it must stay a date or a timestamp")]
    TimeType(String),
    #[error(
        "rows expire by the time column, so a retention needs one; `load --time` sets it, `--retain forever` needs none"
    )]
    NoTimeColumn,
    #[error(
        "column {column:?} holds {value:?}, which {wanted} cannot hold as it is; nothing was changed. \
         Update or delete such rows first, or choose another type"
    )]
    Loss { column: String, value: String, wanted: ColumnType },
}

/// Makes all of the changes one version. The caller runs [`crate::upkeep`] afterwards.
pub fn alter(dataset: &Dataset, alteration: &Alteration, detail: &str, runner: &Runner) -> Result<Edited> {
    edit(dataset, Operation::new("alter", detail), |transaction, layers| alteration.plan(transaction, layers, runner))
}

/// A column that gets another type.
struct Retyped<'a> {
    old: &'a Column,
    name: &'a str,
    wanted: ColumnType,
}

impl Alteration {
    fn plan(&self, transaction: &mut Transaction, layers: &mut Vec<String>, runner: &Runner) -> Result<bool> {
        let base = transaction.base().clone();
        let retyped = self.check(&base)?;
        let renames: Vec<_> = self.renames.iter().filter(|(from, to)| from != to).collect();
        let retention = self.retention.map(|age| age.map(|age| age.as_secs())).filter(|&new| new != base.retention());
        self.drops.iter().for_each(|name| transaction.drop_column(name));
        retyped.iter().for_each(|column| transaction.retype_column(&column.old.name, column.wanted));
        renames.iter().for_each(|(from, to)| transaction.rename_column(from, to));
        retention.into_iter().for_each(|seconds| transaction.set_retention(seconds));
        if !retyped.is_empty() {
            transaction.depend_on_all_rows();
            // A few at a time, so that a refusal comes early.
            for shards in base.shards()?.chunks(runner.threads()) {
                let patches = runner.map(shards, |shard| Ok(write_patch(&base, shard, &retyped)))?;
                layers.extend(patches.iter().flatten().map(|patch| patch.file.clone()));
                for (shard, patch) in shards.iter().zip(patches) {
                    transaction.add_patch(shard.id, patch?);
                }
            }
        }
        Ok(!(self.drops.is_empty() && retyped.is_empty() && renames.is_empty() && retention.is_none()))
    }

    /// Refuses what makes no sense on this version, and returns the columns whose type really changes.
    fn check<'a>(&'a self, base: &'a Snapshot) -> Result<Vec<Retyped<'a>>> {
        let find = |flag, name: &str| {
            let distance =
                |other: &&Column| strsim::damerau_levenshtein(&other.name.to_lowercase(), &name.to_lowercase());
            let similar = || base.columns().iter().min_by_key(distance).filter(|other| distance(other) <= 2);
            let missing =
                || Error::NoSuchColumn { flag, name: name.into(), similar: similar().map(|c| c.name.clone()) };
            base.column(name).ok_or_else(missing)
        };
        let spare_key =
            |column: &Column| match base.key_columns().contains(&column) || base.order_column() == Some(column) {
                true => Err(AlterError::Key(column.name.clone())),
                false => Ok(()),
            };
        let (renamed, typed) = (self.renames.iter().map(|(name, _)| name), self.types.iter().map(|(name, _)| name));
        for others in [renamed.collect::<Vec<_>>(), typed.collect()] {
            let mut seen = HashSet::new();
            if let Some(name) = self.drops.iter().chain(others).find(|name| !seen.insert(*name)) {
                return Err(AlterError::Twice(name.clone()).into());
            }
        }
        // A derived column that is an object or a candidate has no column of its own name.
        let is_derived = |name: &str| base.derivations().iter().any(|derivation| derivation.name == name);
        for name in self.drops.iter().filter(|name| !is_derived(name)) {
            spare_key(find("--drop", name)?)?;
        }
        if base.source_columns().all(|column| self.drops.contains(&column.name)) {
            return Err(AlterError::LastColumn.into());
        }
        let mut new_names = HashSet::new();
        for (from, to) in &self.renames {
            if !is_derived(from) {
                find("--rename", from)?;
            }
            if !new_names.insert(to) || (from != to && base.column(to).is_some() && !self.drops.contains(to)) {
                return Err(AlterError::NameTaken(to.clone()).into());
            }
        }
        let has_retention = self.retention.map_or(base.retention().is_some(), |age| age.is_some());
        if has_retention && base.time_column().is_none_or(|time| self.drops.contains(&time.name)) {
            return Err(AlterError::NoTimeColumn.into());
        }
        let mut retyped = Vec::new();
        for (name, wanted) in &self.types {
            let old = find("--type", name)?;
            if base.settled_type(name) == Some(*wanted) {
                continue;
            }
            spare_key(old)?;
            if base.time_column() == Some(old) && wanted.widen(ColumnType::DATE).is_none() {
                return Err(AlterError::TimeType(name.clone()).into());
            }
            let name = self.renames.iter().find(|(from, _)| from == name).map_or(name, |(_, to)| to);
            retyped.push(Retyped { old, name, wanted: *wanted });
        }
        Ok(retyped)
    }
}

/// The converted values of a shard's live rows.
fn write_patch(base: &Snapshot, shard: &ShardRecord, columns: &[Retyped]) -> Result<NewLayer> {
    let (view, mut writer) = (base.view(shard), LayerWriter::new(base.dataset().create_layer()?));
    let live = view.live();
    for Retyped { old, wanted, .. } in columns {
        let slot = writer.add_column(old.token_index && wanted.has_words());
        writer.cover(slot, (0..shard.rows).collect::<roaring::RoaringBitmap>() - &shard.deleted);
        for rows in live.batches() {
            let values = view.take(&[(old.id, old.column_type)], &rows)?.remove(0);
            writer.append_at(slot, *wanted, &rows, &convert(&values, old, *wanted)?)?;
        }
    }
    let (upload, summary) = writer.finish(shard.rows)?;
    Ok(NewLayer { file: upload.finish()?, summary, columns: columns.iter().map(|column| column.name.into()).collect() })
}

fn convert(values: &ArrayRef, column: &Column, wanted: ColumnType) -> Result<ArrayRef> {
    let as_type = |values: &ArrayRef, wanted| retype(values, column.column_type, wanted);
    let converted = as_type(values, wanted)?;
    let Some(row) = (0..values.len()).find(|&row| converted.is_null(row) && values.is_valid(row)) else {
        return Ok(converted);
    };
    let shown_as = if column.column_type == ColumnType::BINARY { ColumnType::JSON } else { ColumnType::TEXT };
    let value = excerpt(as_type(&values.slice(row, 1), shown_as)?.as_string_view().value(0).as_bytes());
    Err(AlterError::Loss { column: column.name.clone(), value, wanted }.into())
}
