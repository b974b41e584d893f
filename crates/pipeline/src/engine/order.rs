//! The JSON that passes between the command and its workers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardmill_write::{Figures, Json};
use xxhash_rust::xxh3::Xxh3;

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What all tasks of a round have in common.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The version that planned it. These files are no stored format: each is read only by the version that wrote it.
    pub(super) shardmill: String,
    pub(super) kind: String,
    /// The id of the job's claim or, without a dataset, any that is new.
    pub(super) job: String,
    pub(super) home: Option<Home>,
    pub(super) setup: Json,
    pub(super) snapshot: Option<Json>,
    /// Where the job's program runs, unless that is the worker's own folder.
    pub(super) folder: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Home {
    pub store: String,
    pub dataset: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskResult {
    pub(super) figures: Figures,
    pub(super) output: Json,
}

impl Order {
    /// Gives a task the name of its result.
    pub(super) fn keys(&self) -> impl Fn(&RawValue) -> String + use<> {
        let mut common = Xxh3::new();
        for part in [&self.shardmill, &self.kind, &self.job, self.setup.get()] {
            common.update(part.as_bytes());
            common.update(b"\n");
        }
        move |task| {
            let mut hash = common.clone();
            hash.update(task.get().as_bytes());
            format!("{:032x}", hash.digest128())
        }
    }
}
