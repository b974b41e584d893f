//! The step that makes a dataset the result of a query.

use std::sync::Arc;

use shardmill_formats::output::{WriteError, cast_batch, without_views};
use shardmill_formats::{Location, Spool, TableWriter};
use shardmill_write::{Mode, Request, load};

use super::ledger::{Built, hash};
use super::{Step, StepKind};
use crate::{Error, Result};

/// The name of such a dataset's one source.
const SOURCE: &str = "the result of sql";

impl Step<'_> {
    pub(super) fn build(&mut self) -> Result<()> {
        let target = self.target;
        let Some(query) = &target.query else { return Ok(()) };
        let upstream = self.upstream(&target.inputs)?;
        let recipe =
            hash(&(&query.sql, shardmill_dataset::SQL_VERSION, target.options.recipe(self.run.pipeline.folder())?));
        let reason = match &self.ledger.built {
            None => Some("it has not been built".to_owned()),
            Some(built) if built.recipe != recipe => Some("its definition has changed".to_owned()),
            Some(built) => upstream.change_since(&built.inputs),
        };
        let Some(reason) = reason else { return Ok(()) };
        // The name may be that of a dataset with rows of its own, which no query could bring back.
        if let Some(head) = self.head.as_ref().filter(|_| !target.options.replace)
            && let Some(source) = head.sources()?.iter().find(|source| source.name != SOURCE)
        {
            return Err(Error::WouldLoseRows(source.name.clone()));
        }
        self.perform(StepKind::Sql, &reason, |step, _| {
            let mut session = step.session(&upstream.snapshots)?;
            let misfit =
                |error: shardmill_sql::Error| Error::File { place: query.place.clone(), problem: error.to_string() };
            let rows = session.select(&query.sql).map_err(misfit)?;
            for unfinished in session.pending() {
                if unfinished.pending > 0 {
                    return Err(Error::PendingInput(unfinished.to_string()));
                }
                step.note(unfinished);
            }
            let schema = Arc::new(without_views(&rows.schema()));
            let table = TableWriter::new(schema.clone(), Spool::new(std::env::temp_dir()));
            for batch in rows {
                table.write(0, &cast_batch(&batch.map_err(misfit)?, &schema).map_err(WriteError::from)?)?;
            }
            let result = Location::Table(table.finish(SOURCE.to_owned(), 0, Vec::new())?);

            let request = target.options.request(&step.dataset, vec![result], None)?;
            let summary = load(&step.dataset, &Request { mode: Mode::Replace, force: true, ..request }, &step.runner)?;
            step.ledger.built =
                Some(Built { recipe, inputs: upstream.versions.clone(), is_exact: true, ..Built::default() });
            step.save()?;
            Ok(step.account_for(&summary))
        })
    }
}
