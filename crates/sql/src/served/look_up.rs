//! Rows by key, through the key index and without a plan.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, new_empty_array};
use arrow::compute::interleave;
use arrow::datatypes::{Field, Schema};
use shardmill_formats::output::json_field;
use shardmill_formats::retype;
use shardmill_schema::{Column, ColumnType};
use shardmill_shard::hash_keys;

use super::Visible;
use crate::suggest::hint;
use crate::{Error, Result};

impl Visible {
    /// The rows that have these keys, in their order. A key is the text of each of its columns.
    pub fn look_up(&self, keys: &[Vec<String>], columns: Option<&[String]>) -> Result<RecordBatch> {
        let columns: Vec<&Column> = match columns {
            Some(names) => names.iter().map(|name| self.column(name)).collect::<Result<_>>()?,
            None => self.columns().iter().collect(),
        };
        let read: Vec<_> = columns.iter().map(|column| (column.id, column.column_type)).collect();
        let parts = self.typed(keys)?;
        let is_possible = |(at, _): &(usize, _)| parts.iter().all(|part| part.is_valid(*at));
        let wanted: Vec<_> =
            hash_keys(&parts).into_iter().enumerate().filter(is_possible).map(|(_, hash)| hash).collect();
        let mut sorted = wanted.clone();
        sorted.sort_unstable();
        sorted.dedup();

        let (mut places, mut pieces, mut left) = (vec![None; sorted.len()], Vec::new(), sorted.len());
        for view in &self.0.views {
            let mut found = if left > 0 { view.find_keys(&sorted)? } else { break };
            if !found.is_empty() {
                found.sort_unstable_by_key(|&(_, row)| row);
                found.iter().enumerate().for_each(|(at, &(key, _))| places[key] = Some((pieces.len(), at)));
                pieces.push(view.take(&read, &Vec::from_iter(found.iter().map(|&(_, row)| row)))?);
                left = left.saturating_sub(found.len());
            }
        }
        let picks: Vec<_> = wanted.iter().filter_map(|hash| places[sorted.binary_search(hash).ok()?]).collect();
        let arrays: Vec<ArrayRef> = match picks.len() {
            0 => read.iter().map(|(_, kind)| new_empty_array(&kind.arrow())).collect(),
            1 => pieces.remove(0),
            _ => {
                let column = |at: usize| interleave(&Vec::from_iter(pieces.iter().map(|piece| &*piece[at])), &picks);
                (0..read.len()).map(column).collect::<std::result::Result<_, _>>()?
            }
        };
        let field = |column: &&Column| {
            let field = Field::new(&column.name, column.column_type.arrow(), true);
            if column.column_type == ColumnType::JSON { json_field(field) } else { field }
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        Ok(RecordBatch::try_new_with_options(
            schema,
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(picks.len())),
        )?)
    }

    fn column(&self, name: &str) -> Result<&Column> {
        self.columns().iter().find(|column| column.name == name).ok_or_else(|| {
            let known: Vec<_> = self.columns().iter().map(|column| column.name.as_str()).collect();
            Error::UnknownColumn { name: name.to_owned(), hint: hint(name, &known, "columns").unwrap_or_default() }
        })
    }

    /// For each column of the key, its values; NULL for text that is none of its type.
    fn typed(&self, keys: &[Vec<String>]) -> Result<Vec<ArrayRef>> {
        let (key, name) = (self.snapshot().key_columns(), self.snapshot().dataset().name());
        // Finding a row by a hidden key would tell what it is.
        if key.is_empty() || !key.iter().all(|part| self.columns().iter().any(|column| column.id == part.id)) {
            return Err(Error::Statement(format!("{name} has no key to look rows up by; query it with SQL")));
        }
        if keys.iter().any(|given| given.len() != key.len()) {
            let names: Vec<_> = key.iter().map(|column| column.name.as_str()).collect();
            return Err(Error::Statement(format!("a key of {name} is one value for each of: {}", names.join(", "))));
        }
        let part = |(at, column): (usize, &&Column)| {
            let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(keys.iter().map(|given| &given[at])));
            Ok(retype(&texts, ColumnType::TEXT, column.column_type)?)
        };
        key.iter().enumerate().map(part).collect()
    }
}
