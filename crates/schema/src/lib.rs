//! Column types, column ids and the rules by which a type may widen.

mod column_type;

pub use column_type::{ColumnType, ScalarType, TimeUnit, UnknownType};
use serde::{Deserialize, Serialize};

/// Names a column of one dataset. It is never reused, so a rename or a drop rewrites nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ColumnId(pub u32);

/// A column as one version of a dataset declares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// Whether layers hold an index of its words, for `match()`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub token_index: bool,
}

/// The most rows that one shard holds.
pub const MAX_SHARD_ROWS: u32 = 1 << 20;
/// The most columns that one dataset holds.
pub const MAX_COLUMNS: usize = 10_000;
