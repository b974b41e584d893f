//! Changes that are worked out from a dataset's own rows rather than from a source.

mod alter;
mod delete;

pub use alter::{AlterError, Alteration, alter};
pub use delete::delete;
use shardmill_dataset::{Conflict, Dataset, Operation, Snapshot, Transaction};

use crate::Error;
use crate::replan::{MOST_PLANS, replanning};

/// What an edit came to.
pub struct Edited {
    /// The version that it made or, if there was nothing to change, the one that it looked at.
    pub snapshot: Snapshot,
    pub is_new: bool,
}

/// Commits what `plan` puts in a transaction, planning anew after a conflict.
///
/// `plan` lists the layers that it writes, and returns whether there is anything to commit.
fn edit<E: From<Error>>(
    dataset: &Dataset,
    operation: Operation,
    mut plan: impl FnMut(&mut Transaction, &mut Vec<String>) -> Result<bool, E>,
) -> Result<Edited, E> {
    let can_mend = |conflict: &Conflict| matches!(conflict, Conflict::Rows | Conflict::Column(_));
    // The inner result is the plan's own, which is final.
    replanning(MOST_PLANS, can_mend, || {
        let (mut transaction, mut layers) = (dataset.begin()?, Vec::new());
        if transaction.base().version() == 0 {
            return Err(Conflict::Dropped.into());
        }
        let outcome = plan(&mut transaction, &mut layers).map(|any| any.then(|| transaction.commit(operation.clone())));
        if !matches!(outcome, Ok(Some(Ok(_) | Err(shardmill_dataset::Error::Uncertain { .. })))) {
            // One that stays is only an orphan for `gc`.
            layers.iter().for_each(|file| _ = dataset.discard_layer(file));
        }
        Ok(match outcome {
            Ok(None) => Ok(Edited { snapshot: transaction.base().clone(), is_new: false }),
            Ok(Some(committed)) => Ok(Edited { snapshot: committed?, is_new: true }),
            Err(error) => Err(error),
        })
    })?
}
