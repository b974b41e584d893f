//! A folder through which `plan`, `task` and `commit` pass a job's tasks and their results.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardmill_dataset::Catalog;
use shardmill_store::{Folder, Store};
use shardmill_write::{Json, Result, Runner, to_json};

use super::order::{Order, TaskResult};
use super::{Error, Notify, worker};
use crate::Stop;

const PLAN: &str = "plan.json";
const ORDER: &str = "job.json";
const TASKS: &str = "tasks";
const RESULTS: &str = "results";
/// Of one round. An input that differs each time it is read would be planned for ever.
const MOST_PLANS: usize = 4;

/// The command that a plan is part of, so that `commit` can go through it again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    pub store: String,
}

#[derive(Serialize, Deserialize)]
struct Plan {
    command: Invocation,
    /// `None` if the command has needed no task, and is done.
    job: Option<String>,
    /// The name of each task's result.
    tasks: Vec<String>,
    /// What the tasks of each plan so far had in common.
    rounds: Vec<String>,
}

pub struct PlanFolder {
    files: Files,
    command: Invocation,
    /// The job that an earlier process has planned.
    job: Option<String>,
    /// Tasks without a result run in this process, and are not planned.
    finishes: bool,
    rounds: Vec<String>,
    planned_tasks: OnceLock<usize>,
}

struct Files {
    root: PathBuf,
    store: Folder,
}

impl Files {
    fn new(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root).map_err(shardmill_write::Error::task)?;
        Ok(Self { store: Folder::new(&root), root })
    }

    fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let content = self.store.get(path).map_err(shardmill_write::Error::task)?;
        content.map(|content| serde_json::from_slice(&content).map_err(shardmill_write::Error::Json)).transpose()
    }

    fn write(&self, path: &str, content: &impl Serialize) -> Result<()> {
        self.store.put_hint(path, to_json(content)?.get().as_bytes()).map_err(shardmill_write::Error::task)
    }

    fn names(&self, folder: &str) -> Result<HashSet<String>> {
        let children = self.store.list(folder).map_err(shardmill_write::Error::task)?;
        Ok(children.iter().map(|child| child.name().to_owned()).collect())
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.root.join(name);
        let removed = if path.is_dir() { std::fs::remove_dir_all(path) } else { Ok(()) };
        removed.and_then(|()| Ok(self.store.delete(name)?)).map_err(shardmill_write::Error::task)
    }

    fn remove_all(&self) -> Result<()> {
        [TASKS, RESULTS, ORDER, PLAN].into_iter().try_for_each(|name| self.remove(name))?;
        let _ = std::fs::remove_dir(&self.root);
        Ok(())
    }

    fn shown(&self) -> String {
        self.root.display().to_string()
    }
}

fn task_file(number: usize) -> String {
    format!("{TASKS}/{number}.json")
}

fn result_file(key: &str) -> String {
    format!("{RESULTS}/{key}.json")
}

impl PlanFolder {
    /// For `plan`. The results of an earlier plan stay, and spare any task that is still the same.
    pub fn create(folder: &Path, command: Invocation) -> Result<Self> {
        let files = Files::new(folder)?;
        let has_only_results = files.names("")?.iter().all(|name| name == RESULTS);
        if !has_only_results && !matches!(files.read::<Plan>(PLAN), Ok(Some(_))) {
            return Err(Error::NotAPlan(files.shown()).into());
        }
        // If this plan fails, `commit` must not find the one before.
        [TASKS, ORDER, PLAN].into_iter().try_for_each(|name| files.remove(name))?;
        Ok(Self { files, command, job: None, finishes: false, rounds: Vec::new(), planned_tasks: OnceLock::new() })
    }

    /// For `commit`. Fails unless each planned task has a result.
    pub fn open(folder: &Path, finishes: bool) -> Result<Self> {
        let files = Files::new(folder)?;
        let Plan { command, job, tasks, rounds } = files.read(PLAN)?.ok_or_else(|| Error::NoPlan(files.shown()))?;
        let results = files.names(RESULTS)?;
        let mut lacking = (0..tasks.len()).filter(|&number| !results.contains(&format!("{}.json", tasks[number])));
        if let Some(first) = lacking.next() {
            let first = files.store.locate(&task_file(first));
            return Err(Error::Unfinished { count: 1 + lacking.count(), all: tasks.len(), first }.into());
        }
        Ok(Self { files, command, job, finishes, rounds, planned_tasks: OnceLock::new() })
    }

    /// Gives a plan up, and leaves its tasks' files to `gc`.
    pub fn abandon(folder: &Path) -> Result<()> {
        let files = Files::new(folder)?;
        files.read::<Plan>(PLAN)?.ok_or_else(|| Error::NoPlan(files.shown()))?;
        if let Some(Order { home: Some(home), job, .. }) = files.read(ORDER)? {
            let store = shardmill_store::open(&home.store).map_err(shardmill_write::Error::task)?;
            Catalog::new(store, 0).dataset(&home.dataset)?.abandon_job(&job)?;
        }
        files.remove_all()
    }

    /// For `task`: runs the task in this file and keeps its result. Returns false if it had one already.
    pub fn run_task(file: &Path) -> Result<bool> {
        let no_task = || Error::NoTask(file.display().to_string());
        let path = std::path::absolute(file).map_err(|_| no_task())?;
        let tasks = path.parent().filter(|tasks| tasks.ends_with(TASKS) && path.is_file()).ok_or_else(no_task)?;
        let files = Files::new(tasks.parent().ok_or_else(no_task)?)?;
        let order: Order = files.read(ORDER)?.ok_or_else(|| Error::NoPlan(files.shown()))?;
        let task: Json = files.read(&path.to_string_lossy())?.ok_or_else(no_task)?;
        let result = result_file(&order.keys()(&task));
        if files.root.join(&result).exists() {
            return Ok(false);
        }
        let content = to_json(&worker::work(&order, &task, &order.stop()?, |_| {})?)?;
        // Of two attempts either will do, but a result is whole or absent.
        files.store.put_if_absent(&result, content.get().as_bytes()).map_err(shardmill_write::Error::task)?;
        Ok(true)
    }

    pub fn command(&self) -> &Invocation {
        &self.command
    }

    /// The id of the job that an earlier process has planned, if it had tasks.
    pub fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    /// How many tasks this process has planned, if it has come to any.
    pub fn planned_tasks(&self) -> Option<usize> {
        self.planned_tasks.get().copied()
    }

    /// Records that the command has needed no task.
    pub fn write_empty(&self) -> Result<()> {
        self.files
            .write(PLAN, &Plan { command: self.command.clone(), job: None, tasks: Vec::new(), rounds: Vec::new() })?;
        std::fs::create_dir_all(self.files.root.join(TASKS)).map_err(shardmill_write::Error::task)
    }

    /// Removes the plan, and its folder if that holds nothing else.
    pub fn remove(&self) -> Result<()> {
        self.files.remove_all()
    }

    pub(super) fn result(&self, key: &str) -> Result<Option<TaskResult>> {
        // `plan` must commit nothing, even if an earlier plan has left every result.
        if self.job.is_some() { self.files.read(&result_file(key)) } else { Ok(None) }
    }

    /// Plans tasks that have no result, or runs them here.
    pub(super) fn run(
        &self,
        order: &Order,
        tasks: &[Json],
        (notify, stop): (&Notify, &Stop),
        mut take: impl FnMut(usize, TaskResult) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let runner = Runner::default();
        let (round, mut rounds) = (order.keys()(RawValue::NULL), self.rounds.clone());
        if self.finishes || rounds.iter().filter(|earlier| **earlier == round).count() >= MOST_PLANS {
            let why = if self.finishes { "`commit --replan` would plan them" } else { "their input keeps changing" };
            notify(&format!("further tasks have come up ({}), and run here; {why}", tasks.len()));
            for (wave, first) in tasks.chunks(runner.threads()).zip((0..).step_by(runner.threads())) {
                for (result, task) in
                    runner.map(wave, |task| worker::work(order, task, stop, |_| {}))?.into_iter().zip(first..)
                {
                    if take(task, result)?.is_break() {
                        return Ok(());
                    }
                }
                if stop.is_requested() {
                    return Err(shardmill_write::Error::Stopped);
                }
            }
            return Ok(());
        }
        self.files.remove(TASKS)?;
        rounds.push(round);
        let keys = tasks.iter().map(AsRef::as_ref).map(order.keys()).collect();
        self.files
            .write(PLAN, &Plan { command: self.command.clone(), job: Some(order.job.clone()), tasks: keys, rounds })?;
        self.files.write(ORDER, order)?;
        runner.map(&Vec::from_iter(0..tasks.len()), |&number| self.files.write(&task_file(number), &tasks[number]))?;
        self.planned_tasks.get_or_init(|| tasks.len());
        Err(shardmill_write::Error::Planned)
    }
}
