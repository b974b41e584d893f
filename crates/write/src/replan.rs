//! What a write does when another has committed first and the two conflict.

use shardmill_dataset::Conflict;

use crate::{Error, Result};

/// How often a write plans again after a conflict. Each one means that another writer has won, so this many are
/// hardly ever needed.
pub(crate) const MOST_PLANS: usize = 100;

/// Makes up to `most` attempts, for as long as they end in a conflict that a new plan `can_mend`.
pub(crate) fn replanning<T>(
    most: usize,
    can_mend: fn(&Conflict) -> bool,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    for _ in 1..most {
        match attempt() {
            Err(error) if error.conflict().is_some_and(can_mend) => {}
            settled => return settled,
        }
    }
    attempt()
}

impl Error {
    pub(crate) fn conflict(&self) -> Option<&Conflict> {
        match self {
            Self::Dataset(shardmill_dataset::Error::Conflict(conflict)) => Some(conflict),
            _ => None,
        }
    }
}

impl From<Conflict> for Error {
    fn from(conflict: Conflict) -> Self {
        Self::Dataset(conflict.into())
    }
}
