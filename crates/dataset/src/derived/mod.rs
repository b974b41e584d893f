//! Derived columns: what they are made from, and for which rows they are current.
//!
//! The log keeps one invariant: a row is marked done only while its stored value follows from its present inputs. Views
//! read every other row as NULL, so no stale value can be seen, whatever the layers hold.

mod bind;
mod change;
mod definition;
mod fill;
mod progress;

pub(crate) use change::Change;
pub use change::DeriveError;
pub use definition::{Body, Definition, Derivation, DerivationId, ERROR_SUFFIX, FileStamp, Input, SQL_VERSION, Stage};
pub use fill::{Evaluator, Fill, Filled};
pub use progress::{Coverage, RowStates};
