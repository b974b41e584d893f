//! What the planner needs to know about tables.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::TableSource;
use datafusion::sql::sqlparser::ast::Ident;
use shardmill_expr::Result;

#[derive(Clone)]
pub struct TableDefinition {
    pub name: Arc<str>,
    pub source: Arc<dyn TableSource>,
    /// The indexes of the columns that hold JSON text.
    pub json_columns: Vec<usize>,
    /// Whether columns that the statement does not name have been left out.
    pub is_partial: bool,
}

pub trait Catalog {
    /// `name` is as the statement writes it.
    fn get_table(&self, name: &[Ident]) -> Result<TableDefinition>;

    /// A table that streams the result of a function, if there is one for these arguments.
    fn call_table_function(&self, name: &str, arguments: Vec<ScalarValue>) -> Option<Arc<dyn TableSource>>;
}
