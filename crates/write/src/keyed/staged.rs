//! The rows of a job's input, read back from the shards that reading wrote.

use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, AsArray};
use shardmill_dataset::{NewShard, Snapshot};
use shardmill_formats::{Action, Roles};
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::ShardView;

use crate::Result;
use crate::gather::{Gather, Origin};
use crate::read::{Memory, open};

/// After a list column's name: values to add to it, and values to remove from it.
const ADD: &str = ".$add";
const REMOVE: &str = ".$remove";

/// The list column that a column of the input edits, if it is such a one.
pub(crate) fn list_edited_by(name: &str) -> Option<&str> {
    name.strip_suffix(ADD).or_else(|| name.strip_suffix(REMOVE))
}

/// Origins in it ascend in input order.
pub(crate) struct Staged {
    pub roles: Roles,
    pub(super) views: Vec<ShardView>,
    ids: HashMap<String, ColumnId>,
    /// For each input, the columns that an empty cell clears.
    clearing: Vec<HashSet<String>>,
    /// For each shard, where each run of rows ends and which input it is from.
    runs: Vec<Vec<(u32, usize)>>,
}

impl Staged {
    /// `clearing` has, for each input, the columns that an empty cell clears.
    pub fn new(
        shards: &[NewShard],
        roles: Roles,
        clearing: Vec<HashSet<String>>,
        base: &Snapshot,
        memory: Option<&Memory>,
    ) -> Self {
        let (mut ids, mut views, mut runs) = (HashMap::new(), Vec::new(), Vec::new());
        for shard in shards {
            let columns = shard.layer.columns.iter().map(|name| {
                let next = ColumnId(ids.len() as u32);
                *ids.entry(name.clone()).or_insert(next)
            });
            views.push(open(shard, columns.collect(), base, memory));
            let ends = shard.sources.iter().scan(0, |end, &(rows, input)| {
                *end += rows;
                Some((*end, input.0))
            });
            runs.push(ends.collect());
        }
        Self { roles, views, ids, clearing, runs }
    }

    /// The names under which an input edits a list column.
    pub fn edits_of(name: &str) -> [String; 2] {
        [ADD, REMOVE].map(|suffix| format!("{name}{suffix}"))
    }

    pub(super) fn rows(&self) -> u64 {
        self.views.iter().map(|view| u64::from(view.rows())).sum()
    }

    pub(super) fn id(&self, name: &str) -> Option<ColumnId> {
        self.ids.get(name).copied()
    }

    /// A column's values, unless no row has any.
    pub(super) fn values(&self, rows: &Gather, name: &str, column_type: ColumnType) -> Result<Option<ArrayRef>> {
        self.ids.get(name).map(|&id| rows.column(id, column_type)).transpose()
    }

    /// The source that a shard's runs give for a row.
    pub(super) fn source_of(&self, (shard, row): Origin) -> Option<usize> {
        let runs = &self.runs[shard as usize];
        runs.get(runs.partition_point(|&(end, _)| end <= row)).map(|&(_, source)| source)
    }

    /// For each input, whether its empty cells clear this column. `None` if those of none do.
    pub(super) fn cleared_by(&self, name: &str) -> Option<Vec<bool>> {
        let inputs: Vec<bool> = self.clearing.iter().map(|names| names.contains(name)).collect();
        inputs.contains(&true).then_some(inputs)
    }

    /// The action of each row of a shard. It is empty if they all have the default.
    pub(super) fn actions(&self, shard: u32) -> Result<Vec<Action>> {
        let Some(actions) = &self.roles.actions else { return Ok(Vec::new()) };
        let (view, id) = (&self.views[shard as usize], self.ids.get(&actions.column));
        let action = |word: Option<&str>, row: usize| {
            let source = self.source_of((shard, row as u32)).unwrap_or(0);
            actions.named(word, source).unwrap_or(actions.default)
        };
        let Some(&id) = id else {
            let rows =
                if actions.by_source.iter().all(|own| *own == actions.default) { 0 } else { view.rows() as usize };
            return Ok((0..rows).map(|row| action(None, row)).collect());
        };
        let mut all = Vec::with_capacity(view.rows() as usize);
        for words in view.read(&[(id, ColumnType::TEXT)], &view.live()) {
            let first = all.len();
            all.extend(words?[0].as_string_view().iter().zip(first..).map(|(word, row)| action(word, row)));
        }
        Ok(all)
    }
}
