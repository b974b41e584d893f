//! A task is one range of keys in one mode. It scans that, and waits for its rows to pass the workers and writers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardmill_connectors::hbase::{KeyRange, Row, Scan, printable};
use shardmill_write::{Engine, Job, Json, Meter, Portable, Progress, from_json};

use super::log::{Level, Log};
use super::metrics::{Counter, Tally};
use super::node::{Node, Reply};
use super::spec::{Mode, Programs, Spec};
use super::work::{Piece, Workshop};
use super::{Error, Result};
use crate::Stop;
use crate::derive::program_files;

pub(crate) const JOB: &str = "hbase-backfill";

/// How often a row is made anew because someone has changed it.
const REMAKES: usize = 2;
/// Of the lines that a task keeps for the log of another process.
const MOST_LINES: usize = 1000;
/// So many failed rows, with no sign that any row ever succeeded, are the fault of the program or the settings.
pub(super) const HOPELESS: u64 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub(super) mode: Mode,
    pub(super) range: KeyRange,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    pub(super) tally: Tally,
    /// Those that its own process had no log for.
    pub(super) lines: Vec<(Level, String)>,
    pub(super) first_failure: Option<String>,
    pub(super) is_stopped: bool,
}

pub struct Backfill {
    spec: Spec,
    stop: Stop,
    log: Option<Arc<Log>>,
    /// It starts with the first task.
    node: Mutex<Option<Arc<Node>>>,
    /// Rows with a failure, and rows with new templates or done before.
    failed: AtomicU64,
    succeeded: AtomicU64,
}

impl Backfill {
    pub fn new(spec: Spec) -> Self {
        Self { spec, stop: Stop::default(), log: None, node: Mutex::default(), failed: 0.into(), succeeded: 0.into() }
    }

    /// A failure requests the `stop` too, so that the other tasks end.
    pub(super) fn watched(self, stop: &Stop, log: Arc<Log>) -> Self {
        Self { stop: stop.clone(), log: Some(log), ..self }
    }

    fn node(&self) -> Result<Arc<Node>> {
        let mut node = self.node.lock();
        match &*node {
            Some(node) => Ok(node.clone()),
            None => Ok(node.insert(Arc::new(Node::start(Workshop::new(self.spec.clone())?, &self.stop)?)).clone()),
        }
    }

    fn sweep(&self, task: &Task, meter: &Meter) -> Result<Output> {
        let (node, output) = (self.node()?, Mutex::new(Output::default()));
        let run = Run { job: self, task, meter, output };
        run.count(Counter::RegionsReceived, 1);
        run.note(Level::Debug, format!("began {}", task.range));
        let mut stale = run.pass(|reply| run.scan(&node, reply))?;
        for _ in 0..REMAKES {
            stale = run.pass(|reply| {
                stale.into_iter().all(|piece| node.submit(piece, reply));
                Ok(())
            })?;
        }
        for piece in stale {
            run.fail(&piece.key, "others kept changing it, so it is left for the next run");
            run.count(Counter::Changed, 1);
        }
        let is_stopped = self.stop.is_requested();
        run.count(if is_stopped { Counter::RegionsStopped } else { Counter::RegionsDone }, 1);
        run.note(Level::Info, format!("{} {}", if is_stopped { "stopped in" } else { "finished" }, task.range));
        Ok(Output { is_stopped, ..run.output.into_inner() })
    }
}

struct Run<'a> {
    job: &'a Backfill,
    task: &'a Task,
    meter: &'a Meter<'a>,
    output: Mutex<Output>,
}

impl Run<'_> {
    fn piece(&self, key: Vec<u8>) -> Piece {
        let (tally, failures, warnings) = Default::default();
        Piece {
            mode: self.task.mode,
            key,
            tally,
            failures,
            warnings,
            was_done: false,
            is_counted: false,
            is_stale: false,
        }
    }

    fn count(&self, counter: Counter, amount: u64) {
        self.meter.count(counter.name(), amount);
        self.output.lock().tally.add(counter, amount);
    }

    fn note(&self, level: Level, text: String) {
        let (line, lines) = (format!("{} {text}", self.task.mode.name()), &mut self.output.lock().lines);
        match &self.job.log {
            Some(log) => log.write(level, &line),
            None if lines.len() < MOST_LINES || level == Level::Info => lines.push((level, line)),
            None => {}
        }
    }

    fn fail(&self, key: &[u8], why: &str) {
        let text = format!("{}: {why}", printable(key));
        self.output.lock().first_failure.get_or_insert_with(|| text.clone());
        self.note(Level::Error, text);
    }

    /// Has `feed` submit rows, and waits for them. Returns those that turned out stale, ready to be submitted again.
    fn pass(&self, feed: impl FnOnce(&Reply) -> Result<()>) -> Result<Vec<Piece>> {
        let (reply, replies) = channel();
        std::thread::scope(|scope| {
            let listener = scope.spawn(|| self.listen(replies).inspect_err(|_| self.job.stop.request()));
            let fed = feed(&reply).inspect_err(|_| self.job.stop.request());
            drop(reply);
            let heard = listener.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            fed.and(heard)
        })
    }

    fn scan(&self, node: &Node, reply: &Reply) -> Result<()> {
        let (spec, mode) = (&self.job.spec, self.task.mode);
        let columns = spec.place(mode).families.clone();
        let scan = Scan { range: self.task.range.clone(), columns, keys_only: true, rows: Some(spec.sizes.scan) };
        let mut since = Instant::now();
        let take = |row: Row| {
            self.count(Counter::ScanningTime, since.elapsed().as_micros() as u64);
            self.count(Counter::Scanned, 1);
            let mut goes_on = true;
            if spec.modalities.iter().any(|each| spec.is_due(mode, &row, each) || spec.is_xml_due(&row, each)) {
                goes_on = node.submit(self.piece(row.key), reply);
            } else if spec.modalities.iter().any(|each| spec.is_done(&row, each)) {
                self.count(Counter::Skipped, 1);
                self.job.succeeded.fetch_add(1, Ordering::Relaxed);
            } else {
                self.count(Counter::Empty, 1);
            }
            since = Instant::now();
            Ok(goes_on && !self.job.stop.is_requested())
        };
        Ok(node.workshop.tables.of(mode).scan(&scan, take)?)
    }

    fn listen(&self, replies: Receiver<Result<Piece>>) -> Result<Vec<Piece>> {
        let mut stale = Vec::new();
        for piece in replies {
            let piece = piece?;
            piece.tally.iter().for_each(|(counter, amount)| self.count(counter, amount));
            let has_saved = piece.tally.get(Counter::Saved) > 0;
            self.job.succeeded.fetch_add(has_saved.into(), Ordering::Relaxed);
            if has_saved && !piece.is_counted {
                self.count(if self.task.mode == Mode::Extract { Counter::Transactions } else { Counter::People }, 1);
                self.note(Level::Debug, format!("{}: done", printable(&piece.key)));
            }
            if piece.is_stale {
                stale.push(Piece { is_counted: piece.is_counted || has_saved, ..self.piece(piece.key) });
                continue;
            }
            for warning in &piece.warnings {
                self.note(Level::Warning, format!("{}: {warning}", printable(&piece.key)));
            }
            self.count(Counter::XmlKept, (!piece.warnings.is_empty()).into());
            piece.failures.iter().for_each(|why| self.fail(&piece.key, why));
            match piece.failures.into_iter().next() {
                Some(why) => {
                    self.count(Counter::Failed, 1);
                    let failed = self.job.failed.fetch_add(1, Ordering::Relaxed) + 1;
                    // A worker sees only its own region, so it leaves this to the process that has all results.
                    if self.job.log.is_some() && failed >= HOPELESS && self.job.succeeded.load(Ordering::Relaxed) == 0 {
                        return Err(Error::Hopeless { rows: failed, why });
                    }
                }
                None if has_saved || piece.is_counted => {}
                None => self.count(if piece.was_done { Counter::Skipped } else { Counter::Empty }, 1),
            }
        }
        Ok(stale)
    }
}

impl Job for Backfill {
    type Task = Task;
    type Output = Output;

    fn work(&self, _: &Task) -> u64 {
        1
    }

    fn run(&self, task: &Task, meter: &Meter) -> shardmill_write::Result<Output> {
        self.sweep(task, meter).map_err(shardmill_write::Error::task)
    }

    fn ends_round(&self, output: &Output) -> bool {
        output.is_stopped
    }

    fn portable(&self, tasks: &[Task], _: &dyn Engine) -> shardmill_write::Result<Option<Portable>> {
        let (Programs { folder, depends, .. }, mut files) = (&self.spec.programs, BTreeSet::new());
        for command in self.spec.commands() {
            files.extend(program_files(command, depends.as_slice(), folder).map_err(shardmill_write::Error::task)?);
        }
        let program = Some((folder.clone(), files.into_iter().collect()));
        Ok(Some(Portable { program, ..Portable::new(JOB, &self.spec, tasks)? }))
    }
}

/// Runs a task in a process that has the programs' files in `folder`.
pub(crate) fn perform(
    setup: &RawValue,
    folder: &Path,
    task: &RawValue,
    (progress, stop): (&dyn Progress, &Stop),
) -> shardmill_write::Result<Json> {
    let mut spec: Spec = from_json(setup)?;
    spec.programs.folder = folder.to_owned();
    let output =
        shardmill_write::perform(&Backfill { stop: stop.clone(), ..Backfill::new(spec) }, &from_json(task)?, progress)?;
    // Half a region is no result.
    if stop.is_requested() { Err(shardmill_write::Error::Stopped) } else { Ok(output) }
}
