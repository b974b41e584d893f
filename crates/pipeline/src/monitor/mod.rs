//! Shows how far a job has come: in the store for `status`, in a metrics file, in a log, and on the terminal.

mod metrics;
mod record;
mod stop;

use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use chrono::{SecondsFormat, Utc};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
pub use record::{Counts, JobRecord, jobs};
use shardmill_dataset::{Dataset, envelope};
use shardmill_store::{Folder, Store};
use shardmill_write::{Progress, Runner};
pub use stop::Stop;

const TICK: Duration = Duration::from_millis(200);
const TICKS_PER_REPORT: u64 = 5;
const TICKS_PER_LOG_LINE: u64 = 50;
/// Rates are taken over this many ticks, so that they follow a job which speeds up or slows down.
const RATE_TICKS: usize = 150;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Watching the job")]
pub struct MonitorOptions {
    /// Keep the job's progress in this file, as Prometheus text that is replaced each second
    #[arg(long, value_name = "FILE")]
    pub metrics_file: Option<PathBuf>,

    /// Add the job's steps, progress and failures to this file
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
}

/// Watches one job until it is dropped. Once it has started, a failure to report never fails the job.
pub struct Monitor {
    shared: Arc<Shared>,
    /// Dropping the sender ends the thread.
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    state: Mutex<State>,
    log: Option<File>,
    metrics_file: Option<PathBuf>,
    bar: ProgressBar,
}

struct State {
    record: JobRecord,
    /// The work done at each recent tick of this step.
    samples: VecDeque<(Instant, u64)>,
}

impl Monitor {
    pub fn start(dataset: &Dataset, command: &str, options: &MonitorOptions) -> io::Result<Arc<Self>> {
        let open = |path: &Path| {
            let named =
                |cause: io::Error| io::Error::new(cause.kind(), format!("cannot write {}: {cause}", path.display()));
            File::options().create(true).append(true).open(path).map_err(named)
        };
        let record = JobRecord {
            id: uuid::Uuid::now_v7().simple().to_string(),
            dataset: dataset.name().to_owned(),
            command: command.to_owned(),
            pid: std::process::id(),
            started: Utc::now(),
            updated: Utc::now(),
            ..JobRecord::default()
        };
        let style = ProgressStyle::with_template("{bar:20} {percent:>3}%  {wide_msg}").expect("the template is valid");
        let shared = Arc::new(Shared {
            state: Mutex::new(State { record: record.clone(), samples: VecDeque::new() }),
            log: options.log_file.as_deref().map(open).transpose()?,
            metrics_file: options.metrics_file.clone(),
            bar: ProgressBar::no_length().with_style(style),
        });
        shared.write_metrics(&record, true)?;
        shared.log(format_args!("{command} started"));
        let (alive, ended) = mpsc::channel();
        let (watched, dataset) = (shared.clone(), dataset.clone());
        let thread = std::thread::Builder::new().spawn(move || watched.tick_until(&ended, &dataset))?;
        Ok(Arc::new(Self { shared, ticker: Some((alive, thread)) }))
    }

    /// Runs a job of one step.
    pub fn watch<T>(
        dataset: &Dataset,
        command: &str,
        options: &MonitorOptions,
        job: impl FnOnce(&Runner) -> shardmill_write::Result<T>,
    ) -> crate::Result<T> {
        let monitor = Self::start(dataset, command, options)?;
        Ok(monitor.logged(job(&monitor.runner()))?)
    }

    /// A runner that reports here.
    pub fn runner(self: &Arc<Self>) -> Runner {
        Runner::default().with_progress(self.clone())
    }

    /// Begins a part of the job, whose figures start from nothing.
    pub fn step(&self, name: &str) {
        let mut state = self.shared.state.lock();
        let record = &mut state.record;
        (record.step, record.counts, record.bytes_done, record.bytes) = (name.to_owned(), Counts::default(), 0, 0);
        state.samples.clear();
        drop(state);
        self.log(name);
    }

    pub fn set(&self, counts: Counts) {
        let mut state = self.shared.state.lock();
        let is_first = !state.record.counts_rows();
        state.record.counts = counts;
        if is_first {
            // What an earlier job has done says nothing of this one's rate.
            state.samples = [(Instant::now(), state.record.work().0)].into();
        }
    }

    /// Adds a line to the log file, if there is one.
    pub fn log(&self, line: impl Display) {
        self.shared.log(line);
    }

    /// Passes a job's result on, and logs it if it is a failure.
    pub fn logged<T, E: Display>(&self, result: Result<T, E>) -> Result<T, E> {
        result.inspect_err(|error| self.log(format_args!("error: {error}")))
    }
}

impl Progress for Monitor {
    fn remaining(&self, work: u64) {
        let record = &mut self.shared.state.lock().record;
        if !record.counts_rows() {
            record.bytes = record.bytes_done + work;
        }
    }

    fn advance(&self, work: u64) {
        let record = &mut self.shared.state.lock().record;
        if record.counts_rows() {
            let rows = work.min(record.counts.rows_pending);
            record.counts.rows_done += rows;
            record.counts.rows_pending -= rows;
        } else {
            record.bytes_done += work;
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.ticker.take() {
            drop(alive);
            let _ = thread.join();
        }
        let record = self.shared.state.lock().measure();
        self.shared.bar.finish_and_clear();
        self.shared.log_failure(self.shared.write_metrics(&record, false));
        self.log(format_args!(
            "{} ended after {:.2} s",
            record.command,
            (record.updated - record.started).as_seconds_f64()
        ));
    }
}

impl State {
    fn measure(&mut self) -> JobRecord {
        let (now, (done, all)) = (Instant::now(), self.record.work());
        let (then, done_then) = self.samples.front().copied().unwrap_or((now, done));
        let rate = done.saturating_sub(done_then) as f64 / (now - then).max(TICK).as_secs_f64();
        self.samples.push_back((now, done));
        if self.samples.len() > RATE_TICKS {
            self.samples.pop_front();
        }
        let (rows_per_second, bytes_per_second) = if self.record.counts_rows() { (rate, 0.0) } else { (0.0, rate) };
        let seconds_left = (rate > 0.0).then(|| (all.saturating_sub(done) as f64 / rate).ceil() as u64);
        JobRecord { updated: Utc::now(), rows_per_second, bytes_per_second, seconds_left, ..self.record.clone() }
    }
}

impl Shared {
    /// A job that ends before its first report costs the store nothing.
    fn tick_until(&self, ended: &mpsc::Receiver<()>, dataset: &Dataset) {
        let (mut ticks, mut written) = (0u64, None);
        while ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
            ticks += 1;
            let mut record = self.state.lock().measure();
            let (done, all) = record.work();
            self.bar.set_length(all.max(1));
            self.bar.set_position(done);
            self.bar.set_message(record.to_string());
            if ticks.is_multiple_of(TICKS_PER_REPORT) {
                record.host = sysinfo::System::host_name().unwrap_or_default();
                self.log_failure(self.write_metrics(&record, true));
                self.log_failure(dataset.store().put_hint(&record.path(), &envelope::wrap(&record)));
                if written.replace(record.path()).is_none() {
                    // Listing prunes the records of jobs that died long ago.
                    self.log_failure(jobs(dataset));
                }
            }
            if ticks.is_multiple_of(TICKS_PER_LOG_LINE) {
                self.log(&record);
            }
        }
        if let Some(path) = written {
            self.log_failure(dataset.store().delete(&path));
        }
    }

    fn write_metrics(&self, record: &JobRecord, is_running: bool) -> shardmill_store::Result<()> {
        let Some(path) = &self.metrics_file else { return Ok(()) };
        Folder::new("").put_hint(&path.to_string_lossy(), metrics::render(record, is_running).as_bytes())
    }

    fn log(&self, line: impl Display) {
        let Some(mut file) = self.log.as_ref() else { return };
        let time = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
        // Further lines are indented, so that quoted text cannot pass for an entry.
        let text =
            line.to_string().trim_end().split('\n').map(|line| line.replace(char::is_control, " ")).collect::<Vec<_>>();
        let dataset = self.state.lock().record.dataset.clone();
        let _ = file.write_all(format!("{time} {dataset}: {}\n", text.join("\n    ")).as_bytes());
    }

    fn log_failure<T>(&self, result: shardmill_store::Result<T>) {
        if let Err(error) = result {
            self.log(format_args!("progress was not reported: {error}"));
        }
    }
}
