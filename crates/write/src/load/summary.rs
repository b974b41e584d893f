//! What a load or an update reports.

use serde::{Serialize, Serializer};
use shardmill_dataset::{Snapshot, VersionInfo};
use shardmill_schema::ColumnType;

use super::plan::Plan;
use crate::keyed::Merged;
use crate::read::Input;
use crate::{Note, Runner, upkeep};

/// Without a transform, `rows_read` is `rows_stored + rows_superseded + rows_rejected`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub dataset: String,
    /// The new version or, if there was nothing to commit, the newest.
    pub version: u64,
    pub committed: bool,
    pub sources_read: usize,
    pub sources_skipped: usize,
    /// The size of the sources that were read, as they lie on disk.
    pub source_bytes: u64,
    pub rows_read: u64,
    pub rows_stored: u64,
    /// Rows that lost to another with the same key or, without a key, completed their half-written beginning.
    pub rows_superseded: u64,
    pub rows_rejected: u64,
    /// What became of the dataset's rows, as are `rows_changed` and `rows_removed`.
    pub rows_added: u64,
    pub rows_changed: u64,
    pub rows_removed: u64,
    /// Of the whole dataset, as are `bytes` and `columns`.
    pub rows: u64,
    pub bytes: u64,
    pub columns: Vec<ColumnInfo>,
    #[serde(serialize_with = "as_messages")]
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
}

fn as_messages<S: Serializer>(notes: &[Note], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(notes.iter().map(Note::to_string))
}

impl Summary {
    /// That of a job which has committed nothing yet.
    pub(crate) fn of_dataset(snapshot: &Snapshot, inputs: &[Input]) -> Self {
        let source_bytes = inputs.iter().map(|input| input.source.stored_bytes()).sum();
        Self { sources_read: inputs.len(), source_bytes, ..Self::default() }.at(snapshot)
    }

    pub(super) fn of_plan(snapshot: &Snapshot, plan: Plan) -> Self {
        Self { sources_skipped: plan.skipped, notes: plan.notes, ..Self::of_dataset(snapshot, &plan.inputs) }
    }

    fn at(self, snapshot: &Snapshot) -> Self {
        let columns = snapshot
            .columns()
            .iter()
            .map(|column| ColumnInfo { name: column.name.clone(), column_type: column.column_type });
        Self {
            dataset: snapshot.dataset().name().to_owned(),
            version: snapshot.version(),
            rows: snapshot.info().totals.rows,
            bytes: snapshot.info().totals.bytes,
            columns: columns.collect(),
            ..self
        }
    }

    /// Takes a commit's figures, and does the upkeep that is due after it.
    fn after_commit(mut self, snapshot: &Snapshot, runner: &Runner) -> Self {
        let failure = runner.does_upkeep.then(|| upkeep(snapshot, &runner.on_threads()).err()).flatten();
        self.notes.extend(failure.map(|error| Note::Upkeep(error.to_string())));
        let &VersionInfo { rows_added, rows_changed, rows_removed, rows_rejected, .. } = snapshot.info();
        Self { committed: true, rows_added, rows_changed, rows_removed, rows_rejected, ..self.at(snapshot) }
    }

    /// `completed` rows took the place of their half-written beginning.
    pub(super) fn after_append(self, snapshot: &Snapshot, rows_read: u64, completed: u64, runner: &Runner) -> Self {
        let done = self.after_commit(snapshot, runner);
        // A row may be completed into a bad one, and then its first half is simply removed.
        let rows_superseded = completed.min(done.rows_added).min(done.rows_removed);
        let (rows_stored, rows_removed) = (done.rows_added - rows_superseded, done.rows_removed - rows_superseded);
        Self { rows_read, rows_stored, rows_superseded, rows_added: rows_stored, rows_removed, ..done }
    }

    pub(crate) fn after_merge(self, merged: Merged, good_rows: u64, bad_rows: u64, runner: &Runner) -> Self {
        let done = match &merged.committed {
            Some(snapshot) => self.after_commit(snapshot, runner),
            None => self,
        };
        let (rows_stored, rows_superseded) = (good_rows - merged.superseded, merged.superseded);
        Self { rows_read: good_rows + bad_rows, rows_stored, rows_superseded, ..done }
    }
}
