//! Tasks that run in other processes: what crosses over as JSON, and what carries it.

use std::io::Read;
use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use shardmill_dataset::Snapshot;

use super::{Figures, Job, Meter, Progress, with_retries};
use crate::{Error, Result};

pub type Json = Box<RawValue>;

/// A job and some of its tasks, as another process needs them.
///
/// A result is reused for any task with the same kind, setup and JSON, so those must hold all that it depends on.
pub struct Portable {
    /// Tells the worker which job to make from `setup`.
    pub kind: &'static str,
    pub setup: Json,
    pub tasks: Vec<Json>,
    /// The version through which the tasks read their shards.
    pub snapshot: Option<Snapshot>,
    /// The working folder of the job's program, and the files in it that the workers need.
    pub program: Option<(PathBuf, Vec<PathBuf>)>,
}

impl Portable {
    pub fn new(kind: &'static str, setup: &impl Serialize, tasks: impl IntoIterator<Item: Serialize>) -> Result<Self> {
        let tasks = tasks.into_iter().map(|task| to_json(&task)).collect::<Result<_>>()?;
        Ok(Self { kind, setup: to_json(setup)?, tasks, snapshot: None, program: None })
    }
}

/// News of the task with this index.
pub enum News {
    Running(usize, Figures),
    Done(usize, Figures, Json),
    /// None, but time has passed.
    Quiet,
}

/// Runs tasks elsewhere. Their files stay until `gc`, since another run of the job may be using them.
pub trait Engine: Send + Sync {
    /// Returns once each task has been [`News::Done`], exactly once, or `hear` has broken off.
    fn run(&self, job: Portable, hear: &mut dyn FnMut(News) -> Result<ControlFlow<()>>) -> Result<()>;

    /// Puts content with this hash where the workers can read it, and returns its path or URL.
    fn share(&self, hash: u128, content: &mut dyn Read) -> Result<String>;
}

/// What a worker does with one of [`Portable::tasks`].
pub fn perform<J: Job>(job: &J, task: &J::Task, progress: &dyn Progress) -> Result<Json> {
    let meter = Meter::new(Some(progress), job.work(task));
    to_json(&with_retries(|| job.run(task, &meter))?)
}

pub fn to_json(value: &impl Serialize) -> Result<Json> {
    serde_json::value::to_raw_value(value).map_err(Error::Json)
}

pub fn from_json<T: DeserializeOwned>(json: &RawValue) -> Result<T> {
    serde_json::from_str(json.get()).map_err(Error::Json)
}

/// Passes each output to `take` as it comes, with its task's index, and `None` now and then.
pub(super) fn gather<J: Job>(
    (engine, portable): (&dyn Engine, Portable),
    (job, tasks): (&J, &[J::Task]),
    progress: Option<&dyn Progress>,
    mut take: impl FnMut(Option<(usize, J::Output)>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let meter = |task| (Meter::new(progress, job.work(task)), Figures::default());
    let mut meters: Vec<_> = tasks.iter().map(meter).collect();
    engine.run(portable, &mut |news| match news {
        News::Running(index, figures) => {
            let (meter, known) = &mut meters[index];
            known.catch_up(figures, meter);
            take(None)
        }
        News::Done(index, figures, output) => {
            let (meter, known) = &mut meters[index];
            known.catch_up(Figures { work: u64::MAX, ..figures }, meter);
            take(Some((index, from_json(&output)?)))
        }
        News::Quiet => take(None),
    })
}
