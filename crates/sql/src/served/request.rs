//! What a client asks to be planned, and the names that its statement can use.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::Ident;
use shardmill_expr::SqlType;
use shardmill_planner::Statement;

use super::{Prepared, Visible, parameters};
use crate::Result;
use crate::planning::DEFAULT_TIME_ZONE;

/// All that a plan depends on apart from its tables, and so the key of the plan cache.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub sql: Arc<str>,
    /// Of `$1`, `$2` and so on. One without a type takes the type that its context needs.
    pub parameter_types: Vec<Option<SqlType>>,
    pub time_zone: Arc<str>,
    /// Whether it comes over the Postgres protocol, which has a catalog and ignores the offset of a `timestamp` parameter.
    pub is_postgres: bool,
}

impl Request {
    /// In UTC, with the parameter types that `values` imply.
    pub fn new(sql: &str, values: &[ScalarValue]) -> Self {
        let parameter_types = values.iter().map(parameters::get_implied_type).collect();
        Self { sql: sql.into(), parameter_types, time_zone: DEFAULT_TIME_ZONE.into(), is_postgres: false }
    }

    /// States a wider type for each parameter whose decimal type would round its value, or cannot hold it.
    /// Returns whether there was one, in which case the request must be prepared again.
    pub fn widen_decimals(&mut self, prepared: &Prepared, values: &[ScalarValue]) -> bool {
        let mut has_changed = false;
        for ((stated, inferred), value) in self.parameter_types.iter_mut().zip(prepared.parameter_types()).zip(values) {
            if let wider @ Some(_) = parameters::find_wider_decimal(inferred, value) {
                (*stated, has_changed) = (wider, true);
            }
        }
        has_changed
    }
}

/// What one caller's statement can name. Its methods may block.
pub trait Namespace {
    fn open_dataset(&self, name: &str) -> Result<Visible>;

    /// `None` if `name` is that of a dataset.
    fn open_system_table(&self, _name: &[Ident]) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(None)
    }

    /// They must be stable and not immutable, so that a plan that calls one is not cached.
    fn create_system_functions(&self) -> Vec<Arc<ScalarUDF>> {
        Vec::new()
    }

    /// The result is cached, so it must depend only on the statement and on [`Request::is_postgres`].
    fn rewrite_statement(&self, _statement: &mut Statement) {}

    /// The value of `now()`, inside a transaction.
    fn get_transaction_time(&self) -> Option<DateTime<Utc>> {
        None
    }
}

impl<F: Fn(&str) -> Result<Visible>> Namespace for F {
    fn open_dataset(&self, name: &str) -> Result<Visible> {
        self(name)
    }
}
