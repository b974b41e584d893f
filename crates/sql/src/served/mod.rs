//! SQL for many clients at once, each of whom may see only part of a dataset.
//!
//! A [`Rule`] is applied before any statement is planned: rows that it hides are deleted rows of the table that the
//! planner gets, and columns that it hides are not in that table. So no join, subquery, plan or error can show them.

mod engine;
mod look_up;
mod parameters;
mod prepared;
mod request;
mod rule;
mod version;

pub use datafusion::common::ScalarValue;
pub use engine::Engine;
pub use parameters::{find_numeric_type, get_implied_type};
pub use prepared::Prepared;
pub use request::{Namespace, Request};
pub use rule::Rule;
pub use version::{Version, Visible};

use crate::Error;

/// The error for a dataset that does not exist, or that the caller may not know of. `known` are those that they may.
pub fn unknown_dataset(name: &str, known: &[impl AsRef<str>]) -> Error {
    let known: Vec<_> = known.iter().map(AsRef::as_ref).collect();
    let hint = crate::suggest::hint(name, &known, "datasets").unwrap_or_else(|| "you can read none".to_owned());
    Error::UnknownDataset { name: name.to_owned(), store: "this server".to_owned(), hint }
}
