//! Runs a job's tasks past this process: on Spark, or wherever the user takes a plan's files.
//!
//! The command itself plans and commits, exactly as it does on threads. Each result is kept under a hash of its task,
//! so a command that is run again, after a kill or as `commit`, finds the work of its earlier rounds done.

mod dispatch;
mod error;
mod journal;
mod order;
mod plan;
mod spark;
pub mod worker;

use std::num::NonZeroUsize;
use std::sync::Arc;

use dispatch::Dispatch;
pub use error::Error;
pub use plan::{Invocation, PlanFolder};
use shardmill_dataset::Dataset;
use shardmill_write::Runner;
use spark::Spark;

use crate::{Monitor, MonitorOptions, Stop};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Running on a cluster")]
pub struct EngineOptions {
    /// Run the tasks on Spark: any master that spark-submit takes, such as spark://HOST:7077, yarn or k8s://URL
    #[arg(long, value_name = "MASTER")]
    pub engine: Option<String>,

    /// A setting for spark-submit, such as spark.executor.memory=1g
    #[arg(long, value_name = "KEY=VALUE", requires = "engine", value_parser = spark::parse_setting)]
    pub spark_conf: Vec<String>,

    /// With --engine or `plan`, cut a load or a program's rows into about N tasks, or more if they would be too large
    #[arg(long, value_name = "N")]
    pub tasks: Option<NonZeroUsize>,
}

/// Tells the user what an engine is doing.
pub type Notify = Arc<dyn Fn(&str) + Send + Sync>;

/// Who runs the tasks that have no result yet.
enum Crew {
    Spark(Spark),
    /// The user, from the files in this folder.
    Planned(Arc<PlanFolder>),
}

/// Decides where the tasks of one command's jobs run. By default, on threads.
#[derive(Clone, Default)]
pub struct Dispatcher {
    elsewhere: Option<(Arc<Crew>, Notify)>,
    least_tasks: Option<usize>,
}

impl Dispatcher {
    /// Spark is started by the first task, and stays for all others.
    pub fn new(options: &EngineOptions, plan: Option<Arc<PlanFolder>>, notify: Notify) -> Result<Self, Error> {
        let crew = match (&options.engine, plan) {
            (Some(_), Some(_)) => return Err(Error::TwoEngines),
            (Some(master), None) => Some(Crew::Spark(Spark::new(master, &options.spark_conf, notify.clone())?)),
            (None, plan) => plan.map(Crew::Planned),
        };
        Ok(Self { elsewhere: crew.map(|crew| (Arc::new(crew), notify)), least_tasks: options.tasks.map(usize::from) })
    }

    pub fn is_elsewhere(&self) -> bool {
        self.elsewhere.is_some()
    }

    /// Like [`Monitor::watch`]. `subject` tells this job from others of its command.
    pub fn watch<T>(
        &self,
        dataset: &Dataset,
        (command, subject): (&str, &str),
        options: &MonitorOptions,
        job: impl FnOnce(&Runner) -> shardmill_write::Result<T>,
    ) -> crate::Result<T> {
        let description = format!("{command} {subject}");
        Monitor::watch(dataset, command, options, |runner| {
            self.run((Some(dataset), &description), (runner.clone(), &Stop::default()), job)
        })
    }

    /// Runs `job` with `runner`, given the engine. A later job on this dataset with the same `description` goes on
    /// from the tasks that this one finishes, unless this one succeeds.
    pub fn run<T, E: From<shardmill_write::Error>>(
        &self,
        (dataset, description): (Option<&Dataset>, &str),
        (runner, stop): (Runner, &Stop),
        job: impl FnOnce(&Runner) -> Result<T, E>,
    ) -> Result<T, E> {
        let Some((crew, notify)) = self.elsewhere.clone() else { return job(&runner) };
        let dispatch = Arc::new(Dispatch::new(crew, dataset, description, stop.clone(), notify)?);
        let outcome = job(&runner.with_engine(dispatch.clone(), self.least_tasks));
        dispatch.end(outcome.is_ok());
        outcome
    }
}
