//! Derived columns that read as NULL in some rows only because they are pending or have failed.

use std::fmt;
use std::sync::Arc;

use shardmill_dataset::{ERROR_SUFFIX, ShardRecord, Snapshot};

use crate::Result;
use crate::planning::Planned;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfinished {
    pub dataset: String,
    pub column: String,
    pub pending: u64,
    pub failed: u64,
    /// Those of its columns that are incomplete.
    outputs: Vec<String>,
}

impl Unfinished {
    pub fn of(snapshot: &Snapshot) -> Result<Vec<Self>> {
        Ok(if snapshot.derivations().is_empty() { Vec::new() } else { Self::among(snapshot, &snapshot.shards()?) })
    }

    pub(crate) fn among(snapshot: &Snapshot, shards: &[Arc<ShardRecord>]) -> Vec<Self> {
        let mut found = Vec::new();
        for derivation in snapshot.derivations() {
            let (coverage, column) = (snapshot.coverage_among(derivation, shards), derivation.label());
            let suffixes = derivation
                .outputs
                .iter()
                .map(|(suffix, _)| suffix)
                .filter(|suffix| *suffix != ERROR_SUFFIX || coverage.pending > 0);
            let outputs = suffixes.map(|suffix| format!("{column}{suffix}")).collect();
            let (dataset, pending, failed) = (snapshot.dataset().name().to_owned(), coverage.pending, coverage.failed);
            found.extend((pending + failed > 0).then_some(Self { dataset, column, pending, failed, outputs }));
        }
        found
    }

    pub(crate) fn has_output(&self, name: &str) -> bool {
        self.outputs.iter().any(|output| output == name)
    }

    /// Those of the tables' that a plan returns or tests.
    pub(crate) fn read_by(planned: &Planned) -> Vec<Self> {
        let mut found = Vec::new();
        for (_, table) in planned.tables.iter().filter(|(_, table)| !table.unfinished().is_empty()) {
            let reads = planned.plan.table_reads.iter().filter(|(source, _)| Arc::ptr_eq(source, table.source()));
            let columns: Vec<_> =
                reads.flat_map(|(_, indexes)| indexes).map(|&index| &table.columns()[index]).collect();
            for unfinished in table.unfinished() {
                if columns.iter().any(|column| unfinished.has_output(&column.name)) && !found.contains(unfinished) {
                    found.push(unfinished.clone());
                }
            }
        }
        found
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dataset, column, pending, failed, .. } = self;
        let rows = |count: u64| if count == 1 { "1 row".to_owned() } else { format!("{count} rows") };
        write!(f, "column {column} of {dataset} reads as NULL where it ")?;
        match (pending, failed) {
            (_, 0) => write!(f, "is pending ({})", rows(*pending)),
            (0, _) => write!(f, "has failed ({})", rows(*failed)),
            _ => write!(f, "is pending ({}) or has failed ({})", rows(*pending), rows(*failed)),
        }
    }
}
