//! Shardmill's versions and commit log.
//!
//! A [`Catalog`] finds the datasets of a store. A [`Dataset`] is a chain of numbered log entries, each
//! of which opens as a [`Snapshot`]. A [`Transaction`] adds the next one. `docs/log-format.md` has the
//! files and the protocol.

mod catalog;
mod claim;
mod columns;
mod commit;
mod conflict;
mod cursor;
mod derived;
mod entry;
pub mod envelope;
mod error;
mod files;
mod gc;
mod identity;
mod job;
mod log;
mod paged;
mod pin;
mod publish;
mod register;
mod rejects;
mod rewrite;
mod runs;
mod shard;
mod snapshot;
mod transaction;
mod verify;

pub use catalog::{Catalog, Dataset, check_name};
pub use claim::Claim;
pub use commit::TOMBSTONE_ORDER;
pub use cursor::Advance;
pub use derived::{
    Body, Coverage, Definition, Derivation, DerivationId, DeriveError, ERROR_SUFFIX, FileStamp, SQL_VERSION,
};
pub use derived::{Evaluator, Fill, Filled, Input, RowStates, Stage};
pub use entry::{List, Operation, Source, SourceId, Totals, VersionInfo};
pub use error::{Conflict, Error, Result};
pub use files::LayerUpload;
pub use gc::{Collected, GcOptions};
pub use identity::{CHANGED, Identity, IdentityRuns, is_hidden};
pub use job::JobClaim;
pub use pin::SYNC_PIN;
pub use register::Register;
pub use rejects::{Reject, reject_columns};
pub use rewrite::{MovedShard, Rewrite, Rewritten};
pub use runs::Runs;
pub use shard::{LayerRecord, ShardId, ShardRecord, TimeRange};
pub use snapshot::Snapshot;
pub use transaction::{NewLayer, NewShard, NewSource, SourceRef, Transaction};
pub use verify::Verification;
