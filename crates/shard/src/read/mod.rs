//! Reads one layer: its directories, and the rows that a caller asks for.

mod column;
mod fetch;
mod keys;
mod layer;
mod numbers;
mod postings;
mod strings;
mod windows;

pub(crate) use column::Stored;
pub use layer::{Layer, RangeSource};
