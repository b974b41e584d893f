//! SQL over Shardmill datasets.
//!
//! A [`Session`] parses a statement, finds the tables that it names, has `shardmill_planner` plan it, and runs the
//! plan on DataFusion.
//! `pushdown` answers filters and aggregates from the shards' dictionaries and indexes.

mod clock_times;
mod delete;
mod describe;
mod error;
mod files;
mod formula;
mod inputs;
mod memory;
mod planning;
mod pushdown;
mod rows;
pub mod served;
mod session;
mod slice;
mod suggest;
mod table;
mod tables;
mod tasks;
mod transform;
mod unfinished;
mod upgrade;

pub use describe::ColumnProfile;
pub use error::{Error, Result};
pub use formula::{Formula, FormulaCompiler};
pub use inputs::{datasets_in, passes_through};
pub use memory::MemoryBudget;
pub use planning::{check_expression, create_context};
pub use pushdown::{ShardTable, install};
pub use rows::Rows;
pub use session::Session;
pub use shardmill_expr::Cancellation;
pub use shardmill_planner::{find_statement_end, list_column_names, quote_name, quote_text};
pub use tables::{At, FileAccess, find_dataset};
pub use tasks::CancelOnDrop;
pub use transform::SqlTransform;
pub use unfinished::Unfinished;
pub use upgrade::may_differ_from_version_1;
