//! Shards as DataFusion tables, and the parts of a plan that run on their codes instead of on Arrow rows.
//!
//! Every filter without a subquery or a random function goes to the shards. A grouping or a top-N directly above
//! such a scan goes with it. DataFusion does all else, and any grouping that the shards decline.

mod aggregates;
mod checkpoints;
mod column_comparison;
mod distinct;
mod exec;
mod expression;

mod filter;
mod grouping;
mod match_words;
mod optimizers;
mod planner;
mod ranges;
mod scan;
mod shared;
mod table;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub(crate) use expression::{Compiler, from_shard_error, strip_float_key};
pub(crate) use grouping::TasksCarryState;
pub(crate) use match_words::MatchWords;
pub use table::ShardTable;

/// Sets the physical planner and its optimizer. Call it after the configuration is set.
pub fn install(builder: SessionStateBuilder) -> SessionStateBuilder {
    optimizers::install(builder).with_query_planner(Arc::new(planner::ShardPlanner))
}
