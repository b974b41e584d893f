//! Pending rows as tasks: of SQL always, and of a program when it runs on other machines.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardmill_dataset::{Body, Derivation, Filled, Snapshot};
use shardmill_extract::PoolOptions;
use shardmill_write::{Engine, Job, Json, Meter, Portable, Progress, from_json};

use super::formulas::Prepared;
use super::program::{Extractor, Keeper};
use super::scope::Work;
use super::sheet::{bitmap_of, rows_of};
use super::{Error, Recipe, Result, files};

pub const JOB: &str = "derive";
/// A program's rows are cut into about this many tasks, since nothing says how slow it is.
const USUAL_TASKS: u64 = 64;
/// Each task starts the program anew and writes a layer, so it gets this many rows; and a lost one should not be dear.
const TASK_ROWS: std::ops::RangeInclusive<u64> = 16..=1 << 18;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Computed {
    pub layers: Vec<Filled>,
    pub first_error: Option<String>,
    /// The inputs that a program has answered.
    pub calls: u64,
    pub has_left_rows: bool,
}

#[derive(Serialize, Deserialize)]
struct Setup {
    derivation: Derivation,
    /// Only with these is a program run: they come from a recipe, never from the store.
    pool: Option<PoolOptions>,
}

pub(super) struct FillJob<'a> {
    snapshot: &'a Snapshot,
    setup: Setup,
    folder: &'a Path,
    /// The files that the program depends on, within its folder.
    shipped: Vec<PathBuf>,
    prepared: Prepared,
}

impl<'a> FillJob<'a> {
    pub fn of_sql(snapshot: &'a Snapshot, derivation: &Derivation) -> Self {
        Self::new(snapshot, Setup { derivation: derivation.clone(), pool: None }, Path::new(""))
    }

    pub fn of_program(snapshot: &'a Snapshot, derivation: &Derivation, recipe: &'a Recipe) -> Result<Self> {
        if recipe.options.pool.rate.is_some() {
            return Err(Error::RateElsewhere);
        }
        let mut setup = Setup { derivation: derivation.clone(), pool: Some(recipe.options.pool.clone()) };
        // Under a label the log may hold an earlier command, and the recipe's is the one to run.
        let body = recipe.program(snapshot)?;
        let Body::Program { command, .. } = &body else { return Err(Error::NoRecipe(recipe.name.clone())) };
        let shipped = files::within(command, &recipe.options.depends, &recipe.folder)?;
        setup.derivation.definition.body = body;
        Ok(Self { shipped, ..Self::new(snapshot, setup, &recipe.folder) })
    }

    fn new(snapshot: &'a Snapshot, setup: Setup, folder: &'a Path) -> Self {
        Self { snapshot, prepared: Prepared::new(&setup.derivation), setup, folder, shipped: Vec::new() }
    }

    fn compute(&self, work: &Work, meter: &Meter) -> Result<Computed> {
        let derivation = &self.setup.derivation;
        let (Body::Program { command, files, .. }, Some(pool)) = (&derivation.definition.body, &self.setup.pool) else {
            return self.prepared.fill(self.snapshot, &work.0, &work.1);
        };
        files::check(files, self.folder)?;
        let pool = PoolOptions { workers: pool.workers.or(Some(rayon::current_num_threads())), ..pool.clone() };
        let mut extractor = Extractor::start((command, self.folder, &pool), self.snapshot, derivation)?;
        let mut kept = Kept { computed: Computed::default(), meter };
        extractor.fill(&mut kept, self.snapshot, derivation, std::slice::from_ref(work))?;
        extractor.finish().map(|()| kept.computed)
    }
}

/// Cuts shards' rows into even pieces, so that a slow program on few shards still spreads.
pub(super) fn cut(work: &[Work], least_tasks: Option<usize>) -> Vec<Work> {
    let all: u64 = work.iter().map(|(_, rows)| rows.len()).sum();
    let each = match least_tasks {
        Some(tasks) => all.div_ceil(tasks as u64).max(1),
        None => all.div_ceil(USUAL_TASKS).clamp(*TASK_ROWS.start(), *TASK_ROWS.end()),
    };
    let pieces = |(shard, rows): &Work| {
        let even = rows.len().div_ceil(rows.len().div_ceil(each));
        Vec::from_iter(rows_of(rows).chunks(even as usize).map(|rows| (shard.clone(), bitmap_of(rows))))
    };
    work.iter().filter(|(_, rows)| !rows.is_empty()).flat_map(pieces).collect()
}

impl Job for FillJob<'_> {
    type Task = Work;
    type Output = Computed;

    fn work(&self, (_, rows): &Work) -> u64 {
        rows.len()
    }

    fn run(&self, work: &Work, meter: &Meter) -> shardmill_write::Result<Computed> {
        self.compute(work, meter).map_err(|error| match error {
            Error::Layer(cause) => cause.into(),
            other => shardmill_write::Error::task(other),
        })
    }

    fn discard(&self, output: Computed) {
        output.layers.iter().for_each(|filled| _ = self.snapshot.dataset().discard_layer(&filled.layer.file));
    }

    fn portable(&self, tasks: &[Work], _: &dyn Engine) -> shardmill_write::Result<Option<Portable>> {
        let program = self.setup.pool.is_some().then(|| (self.folder.join("."), self.shipped.clone()));
        Ok(Some(Portable { snapshot: Some(self.snapshot.clone()), program, ..Portable::new(JOB, &self.setup, tasks)? }))
    }
}

/// Runs a task of a [`JOB`] that another process has planned on `snapshot`.
pub fn perform(
    snapshot: &Snapshot,
    setup: &RawValue,
    folder: &Path,
    task: &RawValue,
    progress: &dyn Progress,
) -> shardmill_write::Result<Json> {
    shardmill_write::perform(&FillJob::new(snapshot, from_json(setup)?, folder), &from_json(task)?, progress)
}

/// Keeps a program's layers for the task's result, since only the process that planned it commits.
struct Kept<'a> {
    computed: Computed,
    meter: &'a Meter<'a>,
}

impl Keeper for Kept<'_> {
    const KEEPS_EVERY: Duration = Duration::MAX;

    fn note_calls(&mut self, calls: u64) {
        self.computed.calls += calls;
        self.meter.advance(calls);
    }

    fn note_failure(&mut self, error: &str) {
        self.computed.first_error.get_or_insert_with(|| error.to_owned());
    }

    fn note_left_rows(&mut self) {
        self.computed.has_left_rows = true;
    }

    fn keep(&mut self, _: &Snapshot, _: &Derivation, layers: Vec<Filled>) -> Result<()> {
        self.computed.layers.extend(layers);
        Ok(())
    }
}
