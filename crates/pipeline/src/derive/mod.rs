//! Fills derived columns while the dataset goes on changing.
//!
//! The log decides which rows are current (see `shardmill_dataset::Derivation`). This module only finds pending rows,
//! computes them, and offers the results in checkpoints, of which the commit keeps what still holds.

mod backfill;
mod checkpoint;
mod error;
mod feeder;
mod files;
mod formulas;
mod job;
mod options;
mod program;
mod recipe;
mod report;
mod scope;
mod sheet;
mod tasks;

pub use error::{Error, Result};
pub use files::{fingerprint, within as program_files};
pub use formulas::Formulas;
pub use job::{Request, derive, discard, outdated, promote};
pub use options::DeriveOptions;
pub use recipe::Recipe;
pub use report::{ColumnReport, Outcome, Report};
pub use scope::Scope;
pub(crate) use tasks::{JOB, perform};
