//! Gives every job its threads, retries and progress.
//!
//! A job runs in rounds, each planned from the outputs of the last. Tasks and outputs are
//! serialisable, and a task writes only files named for its attempt, so running one twice, or on
//! another machine, is harmless.

mod engine;
mod meter;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub use engine::{Engine, Json, News, Portable, from_json, perform, to_json};
pub use meter::{Figures, Meter, Progress};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const ATTEMPTS: u32 = 3;

/// The part of a job that runs on the workers.
pub trait Job: Sync {
    type Task: Serialize + DeserializeOwned + Sync;
    type Output: Serialize + DeserializeOwned + Send;

    /// About how much the task will report to its [`Meter`]: bytes, unless the job counts rows.
    fn work(&self, task: &Self::Task) -> u64;

    fn run(&self, task: &Self::Task, meter: &Meter) -> Result<Self::Output>;

    /// Whether the tasks that have not started are better planned again, in view of this output.
    fn ends_round(&self, _output: &Self::Output) -> bool {
        false
    }

    /// Removes the files of an output that will not be used.
    fn discard(&self, _output: Self::Output) {}

    /// The job and these tasks for another process. A job that gives `None` always runs on threads.
    fn portable(&self, _tasks: &[Self::Task], _engine: &dyn Engine) -> Result<Option<Portable>> {
        Ok(None)
    }
}

/// When [`Runner::in_batches`] hands over what it has.
#[derive(Clone, Copy)]
pub struct Batching {
    pub most_tasks: usize,
    pub every: Duration,
}

#[derive(Clone)]
pub struct Runner {
    threads: usize,
    task_bytes: u64,
    progress: Option<Arc<dyn Progress>>,
    engine: Option<Arc<dyn Engine>>,
    least_tasks: Option<usize>,
    pub(crate) does_upkeep: bool,
}

impl Default for Runner {
    /// As many threads as queries use.
    fn default() -> Self {
        Self::new(rayon::current_num_threads())
    }
}

impl Runner {
    pub fn new(threads: usize) -> Self {
        let (progress, engine, least_tasks) = (None, None, None);
        Self { threads: threads.max(1), task_bytes: 128 << 20, progress, engine, least_tasks, does_upkeep: true }
    }

    pub fn with_progress(self, progress: Arc<dyn Progress>) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// Has `engine` run the tasks of every job that is [portable](Job::portable), cut into `least_tasks` or more.
    pub fn with_engine(self, engine: Arc<dyn Engine>, least_tasks: Option<usize>) -> Self {
        Self { engine: Some(engine), least_tasks, ..self }
    }

    pub(crate) fn on_threads(&self) -> Self {
        Self { engine: None, least_tasks: None, ..self.clone() }
    }

    /// The most input for one task, which bounds a thread's memory and a shard's size.
    pub fn with_task_bytes(self, task_bytes: u64) -> Self {
        Self { task_bytes: task_bytes.max(1), ..self }
    }

    /// For a caller that runs [`crate::upkeep`] itself, beside its commits.
    pub fn without_upkeep(self) -> Self {
        Self { does_upkeep: false, ..self }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn task_bytes(&self) -> u64 {
        self.task_bytes
    }

    pub fn has_engine(&self) -> bool {
        self.engine.is_some()
    }

    pub fn least_tasks(&self) -> Option<usize> {
        self.least_tasks
    }

    /// Runs tasks, starting them in order. The outputs are those of the first tasks: of all of
    /// them, unless one [ends the round](Job::ends_round). If one fails, the others' are discarded.
    pub fn round<J: Job>(&self, job: &J, tasks: &[J::Task]) -> Result<Vec<J::Output>> {
        let Some(elsewhere) = self.begin(job, tasks)? else { return self.on_own_threads(job, tasks, || false) };
        let (mut outputs, mut unbroken) = (Vec::from_iter(tasks.iter().map(|_| None)), 0);
        let mut has_ended = false;
        engine::gather(elsewhere, (job, tasks), self.progress.as_deref(), |done| {
            // Results that are at hand come without a pause, and are worth taking.
            let Some((index, output)) = done else {
                return Ok(if has_ended { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
            };
            outputs[index] = Some(output);
            while let Some(Some(output)) = outputs.get(unbroken) {
                (has_ended, unbroken) = (has_ended || job.ends_round(output), unbroken + 1);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(outputs.into_iter().map_while(|output| output).collect())
    }

    /// Runs all tasks, and gives `take` their outputs every so often, in any order, until it breaks off.
    pub fn in_batches<J: Job, E: From<Error>>(
        &self,
        job: &J,
        mut tasks: &[J::Task],
        batching: Batching,
        mut take: impl FnMut(Vec<J::Output>) -> std::result::Result<ControlFlow<()>, E>,
    ) -> std::result::Result<(), E> {
        let Some(elsewhere) = self.begin(job, tasks)? else {
            while !tasks.is_empty() {
                let (some, started) = (&tasks[..tasks.len().min(batching.most_tasks)], Instant::now());
                let outputs = self.on_own_threads(job, some, || started.elapsed() >= batching.every)?;
                tasks = &tasks[outputs.len()..];
                if take(outputs)?.is_break() {
                    break;
                }
            }
            return Ok(());
        };
        let (mut waiting, mut since, mut taken) = (Vec::new(), Instant::now(), Ok(ControlFlow::Continue(())));
        let ran = engine::gather(elsewhere, (job, tasks), self.progress.as_deref(), |done| {
            waiting.extend(done.map(|(_, output)| output));
            if waiting.len() >= batching.most_tasks || (!waiting.is_empty() && since.elapsed() >= batching.every) {
                (taken, since) = (take(std::mem::take(&mut waiting)), Instant::now());
            }
            Ok(taken.as_ref().map_or(ControlFlow::Break(()), |flow| *flow))
        });
        // Whatever has become of the other tasks, these are good.
        if taken?.is_continue() && !waiting.is_empty() {
            _ = take(waiting)?;
        }
        Ok(ran?)
    }

    /// Announces the tasks' work, and packs them if they are to run elsewhere.
    fn begin<J: Job>(&self, job: &J, tasks: &[J::Task]) -> Result<Option<(&dyn Engine, Portable)>> {
        if let Some(progress) = &self.progress {
            progress.remaining(tasks.iter().map(|task| job.work(task)).fold(0, u64::saturating_add));
        }
        let Some(engine) = self.engine.as_deref().filter(|_| !tasks.is_empty()) else { return Ok(None) };
        Ok(job.portable(tasks, engine)?.map(|portable| (engine, portable)))
    }

    fn on_own_threads<J: Job>(
        &self,
        job: &J,
        tasks: &[J::Task],
        is_time: impl Fn() -> bool + Sync,
    ) -> Result<Vec<J::Output>> {
        let run = |task: &J::Task| {
            let meter = Meter::new(self.progress.as_deref(), job.work(task));
            let output = with_retries(|| job.run(task, &meter));
            meter.advance(u64::MAX);
            output
        };
        let stops = |result: &Result<_>| is_time() || result.as_ref().map_or(true, |output| job.ends_round(output));
        let results = self.spread(tasks, run, stops);
        let (mut outputs, mut failure) = (Vec::new(), None);
        for result in results {
            match result {
                Ok(output) => outputs.push(output),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let Some(error) = failure else { return Ok(outputs) };
        outputs.into_iter().for_each(|output| job.discard(output));
        Err(error)
    }

    /// For the steps of planning that are worth threads, such as opening many files. Nothing is retried.
    pub fn map<T: Sync, U: Send>(&self, items: &[T], step: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
        self.spread(items, step, Result::is_err).into_iter().collect()
    }

    /// The results of the items that were started before one `stops` the rest.
    fn spread<T: Sync, U: Send>(
        &self,
        items: &[T],
        step: impl Fn(&T) -> U + Sync,
        stops: impl Fn(&U) -> bool + Sync,
    ) -> Vec<U> {
        let (next, stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
        let work = || {
            let mut results = Vec::new();
            while !stopped.load(Ordering::Relaxed) {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(result) = items.get(index).map(&step) else { break };
                stopped.fetch_or(stops(&result), Ordering::Relaxed);
                results.push((index, result));
            }
            results
        };
        let mut results = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.threads.min(items.len())).map(|_| scope.spawn(work)).collect();
            let mut results = work();
            for helper in helpers {
                results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

fn with_retries<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt() {
            Err(error) if error.is_transient() => std::thread::sleep(Duration::from_millis(20) * failures.pow(3)),
            settled => return settled,
        }
    }
    attempt()
}
