//! Shardmill's readers and writers: bytes to Arrow and back.
//!
//! An [`Opener`] turns a [`Location`] into a [`Source`], whose format is known and which divides
//! into [`Part`]s. A [`Decoder`] reads parts as typed [`Batch`]es and reports [`Findings`], which an
//! [`Inference`] merges into the columns' types. Nothing here starts a thread: that is a job's concern.

mod block;
mod columnar;
mod decode;
mod delimited;
mod duration;
mod error;
mod infer;
mod json;
mod lines;
mod options;
mod roles;
mod source;
mod values;
mod vector;

pub use columnar::{is_panic_handled, stored_columns};
pub use decode::{Assignment, BadRecord, Batch, BatchColumn, Decoder, Demand, Fate, OpenRecord, Part, PartReport};
pub use decode::{JsonValues, Tally, TypedValues, ValueReader};
pub use delimited::UnquotedCells;
pub use duration::{LONGEST_DURATION, NotADuration, parse_duration};
pub use error::{Error, JsonFault, Problem, Reason, excerpt};
pub use infer::{Constraint, Example, Findings, Inference, Rule, TextCause, retype};
pub use json::JsonText;
pub use options::{Action, DateOrder, DecimalMark, Format, ReadOptions, TotalsRow, UnknownChoice};
pub use roles::{Actions, Roles};
pub use source::{
    Digest, Envelope, Location, Messages, Opener, PortableSource, Prefix, Source, Spool, Table, TableWriter,
    gather_shards, hash_of_all,
};

/// The longest record that is read.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// The most brackets that may enclose a JSON value.
pub const MAX_JSON_DEPTH: usize = 128;

pub mod output;
