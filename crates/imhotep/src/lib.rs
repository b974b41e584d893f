//! Imhotep's shards: Flamdex directories and sqar archives. `docs/imhotep.md` describes them.
//!
//! [`ShardWriter`] and [`ShardReader`] work on terms and documents; [`Exporter`] and [`ShardRows`] on Arrow rows.

pub mod convert;
mod error;
mod export;
mod flamdex;
mod import;
mod name;
mod ranged;
pub mod sqar;
mod staged;

pub use error::{Error, Result};
pub use export::{ExportNote, ExportOptions, Exported, Exporter, Period};
pub use flamdex::{Documents, Field, Kind, METADATA, NO_TERM, ShardReader, ShardWriter, Term, is_field_name};
pub use import::{ImportNote, ShardRows};
pub use name::{ShardName, TimeRange, list_shards};
pub use staged::BuiltShard;

/// The int field that holds each document's time, in seconds.
pub const TIME_FIELD: &str = "unixtime";
