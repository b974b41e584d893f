//! Turns SQL into DataFusion plans with PostgreSQL's semantics.
//!
//! | Stage | Module | Result |
//! | --- | --- | --- |
//! | Parse | `syntax` | A [`Statement`] |
//! | Bind | `bind` | A tree of `Relation`s, in which each column has a unique id and each expression its final type |
//! | Optimize | `optimize` | The same without correlation, with filters next to their tables |
//! | Lower | `lower` | A [`Plan`], which needs neither DataFusion's analyzer nor its logical optimizer |

mod bind;
mod catalog;
mod graph;
mod limits;
mod lower;
mod optimize;
mod plan;
mod relation;
mod syntax;

pub use catalog::{Catalog, TableDefinition};
pub use lower::{SharedDefinition, SharedReader};
pub use plan::{Parameter, Plan, RowExpression, plan_row_expression, plan_statement};
pub use syntax::{
    Statement, TableName, check_expression, find_statement_end, list_column_names, make_distinct_name, quote_name,
    quote_text, with_expression,
};
