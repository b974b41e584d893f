//! What a derive came to.

use std::fmt;
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use serde::Serialize;
use shardmill_dataset::{Coverage, ERROR_SUFFIX};
use shardmill_sql::quote_name;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub dataset: String,
    pub version: u64,
    pub columns: Vec<ColumnReport>,
    /// It was asked to stop, and has committed all that it had computed.
    pub was_stopped: bool,
}

#[derive(Debug, Serialize)]
pub struct ColumnReport {
    pub name: String,
    /// The name to query it by.
    pub column: String,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// By this run.
    pub rows_computed: u64,
    /// The inputs that this run's program answered.
    pub calls: u64,
    #[serde(flatten)]
    pub coverage: Coverage,
    pub max_failed: u64,
    /// Otherwise its rows fail only because their inputs have.
    pub has_own_failures: bool,
    pub first_error: Option<String>,
    /// After a trial, the time that the pending rows would take.
    pub estimated_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Outcome {
    Current,
    /// It is a candidate until it is promoted.
    Staged,
    /// It is a candidate, and becomes current by itself once it is complete.
    Waiting {
        reason: String,
    },
    /// It has pending rows, and only the store names its program.
    NeedsProgram {
        definition: String,
    },
}

impl Report {
    /// Whether every column is current or staged, with no pending row and no more failed ones than it may have.
    pub fn is_complete(&self) -> bool {
        self.columns.iter().all(|column| {
            matches!(column.outcome, Outcome::Current | Outcome::Staged)
                && column.coverage.pending == 0
                && column.coverage.failed <= column.max_failed
        })
    }

    pub fn failed_rows(&self) -> u64 {
        self.columns.iter().map(|column| column.coverage.failed).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, column) in self.columns.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            column.describe(&self.dataset, f)?;
        }
        f.write_str(if self.was_stopped {
            "\nStopped; all that was computed is kept. Run it again to go on."
        } else {
            ""
        })
    }
}

impl ColumnReport {
    fn describe(&self, dataset: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, column, coverage: Coverage { done, pending, failed, .. }, .. } = self;
        let rows = |count: u64| format!("{} {}", HumanCount(count), if count == 1 { "row" } else { "rows" });
        match (self.rows_computed, self.calls) {
            (0, _) => write!(f, "{column}: nothing computed")?,
            (computed, 0) => write!(f, "{column}: computed {}", rows(computed))?,
            (computed, calls) => {
                write!(f, "{column}: computed {} from {} sent to the program", rows(computed), HumanCount(calls))?
            }
        }
        write!(f, "; {} done, {} pending, {} failed.", HumanCount(*done), HumanCount(*pending), HumanCount(*failed))?;
        if let Some(seconds) = self.estimated_seconds.filter(|_| *pending > 0) {
            write!(f, "\n  The rest would take about {}.", HumanDuration(Duration::from_secs_f64(seconds.max(1.0))))?;
        }
        if let Some(error) = &self.first_error {
            write!(f, "\n  The first failure: {}", error.replace('\n', "\n    "))?;
        }
        if *failed > 0 && !self.has_own_failures {
            write!(f, "\n  They fail because a column that it is built on does.")?;
        } else if *failed > 0 {
            let errors = quote_name(&format!("{column}{ERROR_SUFFIX}"));
            write!(f, "\n  To list failures: select * from {} where {errors} is not null", quote_name(dataset))?;
            write!(f, "\n  To compute them again, add --retry-failed.")?;
        }
        match &self.outcome {
            Outcome::Current => Ok(()),
            Outcome::Staged if *pending > 0 => write!(f, "\n  It is a candidate; query it as {column}."),
            Outcome::Staged => {
                write!(f, "\n  It is a candidate; to switch: shardmill derive {dataset} {name} --promote")
            }
            Outcome::Waiting { reason } => write!(f, "\n  It does not replace {name} yet: {reason}."),
            Outcome::NeedsProgram { definition } => write!(
                f,
                "\n  A program that only the store names is never run. Derive {name} again with --exec: it is {definition}."
            ),
        }
    }
}
