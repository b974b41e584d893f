//! SQL assertions.

use arrow::array::{Array, AsArray};
use shardmill_sql::{Session, Unfinished};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("is false")]
    False,
    #[error("is NULL, not true")]
    Null,
    #[error("cannot run: {0}")]
    Broken(#[from] shardmill_sql::Error),
    #[error("reads values that are not there yet: {0}")]
    Pending(Unfinished),
    #[error("must give one row with one true or false, as `select count(*) = 0 from t where ...` does")]
    Shape,
}

impl Failure {
    /// Whether it speaks against the data, and not just against the check.
    pub fn is_verdict(&self) -> bool {
        matches!(self, Self::False | Self::Null)
    }
}

pub(crate) fn check_failure(sql: &str, session: &mut Session) -> Option<Failure> {
    let mut check = || {
        let rows = session.select(sql)?;
        if let Some(unfinished) = session.pending().into_iter().find(|unfinished| unfinished.pending > 0) {
            return Err(Failure::Pending(unfinished));
        }
        let mut answers = Vec::new();
        for batch in rows {
            match batch?.columns() {
                [only] if only.as_boolean_opt().is_some() && answers.len() + only.len() <= 1 => {
                    answers.extend(only.as_boolean())
                }
                _ => return Err(Failure::Shape),
            }
        }
        match answers[..] {
            [Some(true)] => Ok(()),
            [Some(false)] => Err(Failure::False),
            [None] => Err(Failure::Null),
            _ => Err(Failure::Shape),
        }
    };
    check().err()
}
