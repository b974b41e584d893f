//! The columns that say which row a record is about, and what to do with it.

use arrow::array::{Array, AsArray};
use serde::{Deserialize, Serialize};

use crate::{Action, BatchColumn, Reason, excerpt};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roles {
    /// Empty if rows have no key.
    pub key: Vec<String>,
    /// Of two records for one key, the one with the greater value here wins.
    pub order: Option<String>,
    /// Set if the records are changes rather than whole rows.
    pub actions: Option<Actions>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Actions {
    /// It must be read as text.
    pub column: String,
    /// For a record that names none.
    pub default: Action,
    /// In place of that, one for each source; or none.
    pub by_source: Vec<Action>,
}

impl Actions {
    /// The action that a cell of the action column names, if it is one.
    pub fn named(&self, word: Option<&str>, source: usize) -> Option<Action> {
        word.map_or(Some(*self.by_source.get(source).unwrap_or(&self.default)), |word| word.parse().ok())
    }
}

impl Roles {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.key.iter().chain(&self.order).any(|other| other == name)
    }

    /// The rows that lack a key or an ordering value, or name no known action. `supplied` is a column still to come.
    pub(crate) fn bad_rows(
        &self,
        columns: &[BatchColumn],
        (source, rows): (usize, u32),
        supplied: Option<&str>,
    ) -> Vec<(u32, Reason)> {
        let values = |name: &str| columns.iter().find(|column| *column.name == *name).map(|column| column.dense(rows));
        let lacking = |name: &str| -> Vec<u32> {
            match values(name) {
                _ if supplied == Some(name) => Vec::new(),
                Some(values) if values.null_count() == 0 => Vec::new(),
                Some(values) => (0..rows).filter(|&row| values.is_null(row as usize)).collect(),
                None => (0..rows).collect(),
            }
        };
        let mut bad_rows = Vec::new();
        for name in &self.key {
            bad_rows.extend(lacking(name).into_iter().map(|row| (row, Reason::NoKey(name.clone()))));
        }
        let words = self.actions.as_ref().and_then(|actions| values(&actions.column));
        let words = words.as_ref().and_then(|words| words.as_string_view_opt());
        let word = |row: u32| words.filter(|words| words.is_valid(row as usize)).map(|words| words.value(row as usize));
        let action = |row: u32| self.actions.as_ref()?.named(word(row), source);
        if words.is_some() {
            let unknown = (0..rows).filter(|&row| action(row).is_none());
            bad_rows
                .extend(unknown.map(|row| (row, Reason::UnknownAction(excerpt(word(row).unwrap_or("").as_bytes())))));
        }
        if let Some(name) = &self.order {
            let unordered = lacking(name).into_iter().filter(|&row| action(row) != Some(Action::Delete));
            bad_rows.extend(unordered.map(|row| (row, Reason::NoOrder(name.clone()))));
        }
        bad_rows
    }
}
