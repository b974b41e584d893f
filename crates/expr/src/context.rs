//! The settings on which the meaning of an expression depends.

use std::cell::Cell;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::logical_expr::ScalarUDF;

/// Builds the scalars of one statement.
#[derive(Debug)]
pub struct Context {
    /// The session's zone, as an IANA name or an offset such as `+02:00`.
    time_zone: Arc<str>,
    start_time: DateTime<Utc>,
    transaction_time: Option<DateTime<Utc>>,
    has_read_clock: Cell<bool>,
    /// Functions of the embedding crate, such as `match`. They take precedence over the built-in ones.
    extra_functions: Vec<Arc<ScalarUDF>>,
}

impl Context {
    pub fn new(time_zone: Arc<str>, extra_functions: Vec<Arc<ScalarUDF>>) -> Self {
        Self {
            time_zone,
            start_time: Utc::now(),
            transaction_time: None,
            has_read_clock: Cell::new(false),
            extra_functions,
        }
    }

    pub fn with_functions(mut self, functions: &[Arc<ScalarUDF>]) -> Self {
        self.extra_functions.extend_from_slice(functions);
        self
    }

    pub fn with_transaction_time(self, transaction_time: Option<DateTime<Utc>>) -> Self {
        Self { transaction_time, ..self }
    }

    pub fn time_zone(&self) -> &Arc<str> {
        &self.time_zone
    }

    pub(crate) fn get_extra_functions(&self) -> &[Arc<ScalarUDF>] {
        &self.extra_functions
    }

    /// The start time of the transaction, which outside of one is the statement.
    pub(crate) fn read_clock(&self) -> DateTime<Utc> {
        self.transaction_time.unwrap_or(self.read_statement_clock())
    }

    /// The statement's start time. A scalar that is built from it holds only for this statement.
    pub(crate) fn read_statement_clock(&self) -> DateTime<Utc> {
        self.has_read_clock.set(true);
        self.start_time
    }

    pub fn has_read_clock(&self) -> bool {
        self.has_read_clock.get()
    }
}
