//! One job's rounds: answers each task from an earlier result, or has the crew run it.

use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;
use shardmill_dataset::Dataset;
use shardmill_write::{Engine, Error, Json, News, Portable, Result};

use super::journal::Journal;
use super::order::{Order, TaskResult, VERSION};
use super::spark::Event;
use super::{Crew, Notify};
use crate::Stop;

pub(super) struct Dispatch {
    crew: Arc<Crew>,
    id: String,
    journal: Option<Mutex<Journal>>,
    stop: Stop,
    notify: Notify,
}

impl Dispatch {
    pub fn new(
        crew: Arc<Crew>,
        dataset: Option<&Dataset>,
        description: &str,
        stop: Stop,
        notify: Notify,
    ) -> Result<Self> {
        let journal = dataset.map(|dataset| Journal::open(dataset, description)).transpose()?;
        let planned = if let Crew::Planned(plan) = &*crew { plan.job() } else { None };
        let id = match (&journal, planned) {
            (Some(journal), Some(planned)) if journal.claim.id() != planned => {
                journal.claim.release();
                return Err(super::Error::Expired.into());
            }
            (Some(journal), _) => journal.claim.id().to_owned(),
            (None, planned) => planned.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), str::to_owned),
        };
        Ok(Self { crew, id, journal: journal.map(Mutex::new), stop, notify })
    }

    /// The claim stays for as long as there may be results that another run can use.
    pub fn end(&self, has_succeeded: bool) {
        let Some(journal) = self.journal.as_ref().map(Mutex::lock) else { return };
        let is_of_use = match &*self.crew {
            Crew::Spark(_) => journal.has_results(),
            Crew::Planned(plan) => plan.job().is_some() || plan.planned_tasks().is_some(),
        };
        if has_succeeded || !is_of_use {
            journal.claim.release();
        }
    }

    fn with_journal<T: Default>(&self, step: impl FnOnce(&mut Journal) -> Result<T>) -> Result<T> {
        self.journal.as_ref().map_or_else(|| Ok(T::default()), |journal| step(&mut journal.lock()))
    }
}

impl Engine for Dispatch {
    fn run(&self, job: Portable, hear: &mut dyn FnMut(News) -> Result<ControlFlow<()>>) -> Result<()> {
        let Portable { kind, setup, tasks, snapshot, program } = job;
        let mut order = Order {
            shardmill: VERSION.to_owned(),
            kind: kind.to_owned(),
            job: self.id.clone(),
            home: self.with_journal(|journal| journal.home().map(Some))?,
            setup,
            snapshot: snapshot.map(|snapshot| snapshot.to_json()),
            folder: None,
        };
        let keys: Vec<String> = tasks.iter().map(AsRef::as_ref).map(order.keys()).collect();
        let mut journaled = self.with_journal(|journal| journal.results())?;
        let (all, mut missing) = (tasks.len(), Vec::<(usize, Json)>::new());
        for (index, task) in tasks.into_iter().enumerate() {
            let found = match (journaled.remove(&keys[index]), &*self.crew) {
                (None, Crew::Planned(plan)) => plan.result(&keys[index])?,
                (found, _) => found,
            };
            let Some(result) = found else {
                missing.push((index, task));
                continue;
            };
            if hear(done(index, result))?.is_break() {
                return Ok(());
            }
        }
        if missing.len() < all && matches!(*self.crew, Crew::Spark(_)) {
            (self.notify)(&format!("an earlier run has done {} of the {all} tasks", all - missing.len()));
        }
        if missing.is_empty() || hear(News::Quiet)?.is_break() {
            return Ok(());
        }
        let (indices, tasks): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
        match &*self.crew {
            Crew::Planned(plan) => {
                order.folder =
                    program.map(|(folder, _)| std::path::absolute(folder)).transpose().map_err(Error::task)?;
                plan.run(&order, &tasks, (&self.notify, &self.stop), |task, result| hear(done(indices[task], result)))
            }
            Crew::Spark(spark) => {
                let ran = spark.run(&order, &tasks, program, |event| {
                    let news = match event {
                        Some(Event::Running(task, figures)) => News::Running(indices[task], figures),
                        Some(Event::Done(task, result)) => {
                            self.journal
                                .iter()
                                .for_each(|to| to.lock().add(keys[indices[task]].clone(), result.clone()));
                            done(indices[task], result)
                        }
                        _ if self.stop.is_requested() => return Err(Error::Stopped),
                        _ => News::Quiet,
                    };
                    self.with_journal(Journal::write_if_due)?;
                    hear(news)
                });
                ran.and(self.with_journal(Journal::write))
            }
        }
    }

    fn share(&self, hash: u128, content: &mut dyn Read) -> Result<String> {
        self.with_journal(|journal| journal.share(hash, content))
    }
}

fn done(index: usize, TaskResult { figures, output }: TaskResult) -> News {
    News::Done(index, figures, output)
}
