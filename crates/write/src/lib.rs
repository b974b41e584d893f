//! Shardmill's job runner and the jobs that write datasets.
//!
//! [`load`] adds sources to a dataset as one version, and [`update`] applies them by key. A [`Scan`] reads them
//! for a query instead, by the same rules. All do their work as tasks of a [`Runner`].

mod compact;
mod diff;
mod edit;
mod error;
mod gather;
mod keyed;
mod load;
mod locate;
mod note;
mod read;
mod replan;
mod runner;
mod scan;
mod update;

pub use compact::{COMPACT_JOB, Compacted, compact, perform_compaction, upkeep};
pub use diff::{Changes, Chunk, ColumnDiff, Diff};
pub use edit::{AlterError, Alteration, Edited, alter, delete};
pub use error::{Error, Result};
pub use load::similar_name;
pub use load::{
    ColumnInfo, Mode, Request, Summary, Transform, load, names_in_brief, source_not_among, was_loaded_from,
};
pub use load::{Intake, Round};
pub use load::{Mapped, TransformError, TransformedRows};
pub use load::{Obstacle, Retried, Retry, retry};
pub use locate::locate;
pub use note::Note;
pub use read::{READ_JOB, perform_read};
pub use runner::{Batching, Figures, Job, Meter, Progress, Runner};
pub use runner::{Engine, Json, News, Portable, from_json, perform, to_json};
pub use scan::Scan;
pub use shardmill_formats::Action;
pub use update::{ACTION_COLUMN, Update, update};
