//! Commits a load into a keyed dataset, past any number of other writers.

use std::borrow::Cow;

use shardmill_dataset::{Conflict, Operation, Snapshot, Transaction};
use shardmill_formats::Inference;
use shardmill_schema::{Column, ColumnId, ColumnType};

use super::{Load, Mode, Rules, Uncommitted};
use crate::Result;
use crate::keyed::{Attempt, Journal, Merge, Merged, Purpose, Staged};
use crate::replan::MOST_PLANS;

impl Load<'_> {
    /// Commits the shards in `files` by key. `found` are the columns that were read.
    pub(super) fn merge(
        &self,
        rules: &Rules,
        (found, inference): (&[&str], &Inference),
        journal: &Journal,
        mut transaction: Transaction,
        mut files: Uncommitted,
        detail: String,
    ) -> Result<Merged> {
        let staged = Staged::new(&files.shards, rules.roles.clone(), Vec::new(), transaction.base(), None);
        let is_baseline = self.request.mode == Mode::Replace && rules.base().is_some();
        // A header says which columns a file is about. JSON has none, and leaves out what is NULL.
        let is_about_all = is_baseline || self.sources.iter().any(|source| source.column_names().is_none());
        let is_cleared = |column: &&Column| {
            is_about_all && !found.contains(&&*column.name) && (!is_baseline || journal.has_written(column.id))
        };
        let absent = rules.base().into_iter().flat_map(Snapshot::source_columns).filter(is_cleared);
        let token_indexed = rules.token_indexed();
        let column = |name: &str| Column {
            id: ColumnId(0),
            name: name.to_owned(),
            column_type: inference.column_type(name).unwrap_or(ColumnType::TEXT),
            token_index: token_indexed.iter().any(|other| other == name),
        };
        let columns: Vec<_> = found.iter().copied().chain(absent.map(|column| &*column.name)).map(column).collect();
        let operation = Operation::new(if is_baseline { "baseline" } else { "load" }, detail);

        let (mut journal, mut pending, mut first_superseded) = (Cow::Borrowed(journal), None, None);
        for _ in 0..MOST_PLANS {
            let base = transaction.base().clone();
            let purpose = match is_baseline {
                true => Purpose::Baseline { journal: &journal, only: pending.as_deref() },
                false => Purpose::Load,
            };
            let merge =
                Merge { staged: &staged, purpose, columns: &columns, force: self.request.force, runner: self.runner };
            match merge.commit(rules.base().and(Some(&base)), &mut transaction, &mut files, operation.clone())? {
                Attempt::Won(merged) => {
                    return Ok(Merged { superseded: first_superseded.unwrap_or(merged.superseded), ..merged });
                }
                // What a baseline found unchanged needs no second look: any change to it since is to be kept anyway.
                Attempt::Lost { changed: Some(keys), superseded } => {
                    pending = Some(keys);
                    first_superseded.get_or_insert(superseded);
                }
                Attempt::Lost { .. } if is_baseline => break,
                Attempt::Lost { .. } => {}
            }
            if rules.base().is_none() || !transaction.rebase()? {
                break;
            }
            if is_baseline {
                journal.to_mut().catch_up(base.version(), transaction.base())?;
            }
        }
        Err(Conflict::Rows.into())
    }
}
