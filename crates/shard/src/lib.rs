//! The layer format, and the work done on it: build, filter, aggregate, scan.
//!
//! A layer is one immutable file with values for some columns of one shard; `docs/format.md` gives its bytes.
//! This crate does no I/O of its own: it writes to a [`std::io::Write`] and reads ranges from a [`RangeSource`].
//! Queries see only a [`ShardView`], which stacks layers and hides deleted rows.

mod bitmap;
mod cache;
mod checkpoint;
pub mod dictionary;
mod encoding;
mod error;
mod filter;
mod float_order;
mod group;
mod hash;
mod input;
mod keys;
mod layout;
mod read;
mod tokens;
mod top;
mod unrolled;
mod values;
mod view;
mod write;

pub use bitmap::Bitmap;
pub use cache::{Cache, run_on_cached_blocks};
pub use checkpoint::Checkpoint;
pub use error::{Error, Result};
pub use filter::{ColumnFilter, Filter, ScanCounts, TextRange, ValueSet};
pub use group::{Aggregate, External, ExternalAccumulator, Function, GroupLimit, Grouping};
pub use input::{Computed, Input};
pub use keys::{KeyHash, hash_keys, hash_rows};
pub use layout::{ColumnSummary, FORMAT_VERSION, Seal};
pub use read::{Layer, RangeSource};
pub use tokens::for_each_token;
pub use top::{SortKey, keep_top, select_for_top};
pub use values::order_keys;
pub use view::{ColumnRef, MOST_ROWS_AT_A_TIME, ShardView};
pub use write::{LayerSummary, LayerWriter};

/// Rows in a block: the unit in which numbers and codes are packed, skipped and decoded.
pub const BLOCK_ROWS: usize = 8192;
