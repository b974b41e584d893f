//! What a system has to do to be kept equal to a table.

use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};
use shardmill_schema::{Column, ColumnType, ScalarType};

/// What is sent, as it is in one version of a dataset.
#[derive(Clone, Debug)]
pub struct Table {
    /// The dataset's name.
    pub name: String,
    /// Every batch has exactly these, each as its type's Arrow type.
    pub columns: Vec<Column>,
    /// Positions in `columns`; never empty. A dataset without a key has an integer `_row_id` for one.
    pub key: Vec<usize>,
    /// The position of the time column.
    pub time: Option<usize>,
    pub rows: u64,
    /// As stored, compressed.
    pub bytes: u64,
    /// How many days have rows; at least 1.
    pub days: u64,
}

impl Table {
    pub fn has_float_lists(&self) -> bool {
        self.columns.iter().any(|column| column.column_type == ColumnType::List(ScalarType::Float))
    }

    pub fn key_of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.key.iter().map(|&position| rows.column(position).clone()).collect()
    }
}

/// One attempt at bringing a target to one version.
#[derive(Clone, Debug)]
pub struct Pass {
    pub table: Table,
    /// Microseconds since 1970, and a millisecond or more after any earlier pass, also after a rollback or if the
    /// dataset is made again. A pass that is repeated keeps its own.
    pub sequence: u64,
    /// Every row is about to be upserted, and by the end the target must hold no others.
    pub is_full: bool,
}

/// A row that the target will never take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub key: String,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// Another pass may succeed: the server is down, busy or slow. Never has a password.
    #[error("{0}")]
    Unavailable(String),
    /// Someone has to put something right first. Never has a password.
    #[error("{0}")]
    Failed(String),
}

pub type TargetResult<T> = Result<T, TargetError>;

/// A pass is `begin`, all deletes, all upserts, `finish`. One that fails or is killed is repeated from `begin`, on this
/// value or on a new one, so repeating any part must do no harm. No key is upserted twice in a pass.
pub trait Target: Send {
    /// Connects if need be, forgets an unfinished pass, and creates the table or adds the columns that it lacks.
    fn begin(&mut self, pass: &Pass) -> TargetResult<()>;

    /// The rows as they were. Those that the target lacks count as deleted.
    fn delete(&mut self, rows: &RecordBatch) -> TargetResult<()>;

    /// Whole rows, which replace those with their keys.
    fn upsert(&mut self, rows: &RecordBatch) -> TargetResult<()>;

    /// Makes the pass durable. After a full one, it removes every row that was not upserted in it.
    fn finish(&mut self) -> TargetResult<Vec<Refusal>>;

    /// Makes what was sent so far durable, so that a pass that is not full can be resumed from here. `None` if the
    /// target takes a pass only as a whole.
    fn flush(&mut self) -> TargetResult<Option<Vec<Refusal>>> {
        Ok(None)
    }

    /// Whether that holds for a full pass too.
    fn resumes_full_pass(&self) -> bool {
        false
    }

    /// Whether what earlier passes made is gone, so that the next has to be full.
    fn is_missing(&mut self, _dataset: &str) -> TargetResult<bool> {
        Ok(false)
    }

    /// Shows some rows before a pass over a table with lists of floats, whose type does not tell their length.
    fn preview(&mut self, _columns: &[Column], _rows: &RecordBatch) {}

    /// Whether an upsert replaces nothing, so that each changed row has to be deleted as well.
    fn only_appends(&self) -> bool {
        false
    }

    /// Whether rows are filed by day, so that one whose day changes has to be deleted as well as upserted.
    fn is_by_day(&self) -> bool {
        false
    }
}

/// How to reach a target, apart from its address.
#[derive(Clone, Default)]
pub struct Login {
    /// Takes the place of one in the address.
    pub password: Option<String>,
    /// PEM certificates to trust.
    pub ca_file: Option<std::path::PathBuf>,
    /// How long to wait for one answer.
    pub timeout: Option<Duration>,
}
