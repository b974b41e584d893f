//! The life of one process: rows go in, answers come out, and its silences are timed.

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use humantime::format_duration;

use crate::flight::{Flight, Runs};
use crate::pace::Pace;
use crate::process::{Outlet, Process};
use crate::protocol::Codec;
use crate::queue::{Queue, Seat};
use crate::{Error, PoolOptions, Program, Result};

/// How long a program may take to exit after its last answer.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// Answers that come so soon after the end of the input were waiting for it.
const HELD_UNTIL_CLOSE: Duration = Duration::from_millis(50);
const MEMORY_CHECKS: Duration = Duration::from_millis(50);
/// A fast program that is silent for so long is slow now, and what its buffer holds is at risk.
const PIPE_SILENCE: Duration = Duration::from_secs(3);
/// Letting a fast program's answers gather for so long saves most wake-ups.
const NAP: Duration = Duration::from_millis(4);
const LEAST_ROWS_FOR_NAP: usize = 32;

/// Why a process is over.
pub(crate) enum End {
    Exited(ExitStatus),
    StartupTimeout,
    RowTimeout,
    OutOfMemory,
    /// The pool ended it for a reason that is no row's fault.
    Dismissed,
}

impl End {
    pub fn describe(&self, options: &PoolOptions) -> String {
        match self {
            Self::Exited(status) => match status.code() {
                Some(0) => "the program ended without an answer".to_owned(),
                Some(code) => format!("the program ended with exit status {code}"),
                None => format!("the program was killed by signal {}", status.signal().unwrap_or(0)),
            },
            Self::StartupTimeout => {
                format!(
                    "the program read no input within --startup-timeout {}",
                    format_duration(options.startup_timeout())
                )
            }
            Self::RowTimeout => {
                format!("the program gave no answer within --row-timeout {}", format_duration(options.row_timeout()))
            }
            Self::OutOfMemory => {
                format!("the program used more than --worker-memory {}MB", options.worker_memory.unwrap_or(0) >> 20)
            }
            Self::Dismissed => "the program was stopped".to_owned(),
        }
    }
}

pub(crate) struct Session {
    worker: usize,
    pub process: Process,
    pub outlet: Outlet,
    pub flight: Flight,
    pub pace: Pace,
    codec: Codec,
    outgoing: VecDeque<Vec<u8>>,
    /// How much of the first of `outgoing` has been written.
    offset: usize,
    incoming: Vec<u8>,
    /// The bytes that have been written, and how many of them the program was last seen to have read.
    written: usize,
    consumed: usize,
    /// The bytes that went either way in the last turn.
    moved: usize,
    launched: Instant,
    /// How long it took to read its first byte.
    pub startup: Option<Duration>,
    /// Since when an answer is due.
    pub due_since: Instant,
    /// When it last answered, read or was sent something.
    pub last_event: Instant,
    memory_checked: Instant,
    pub closed: Option<Instant>,
    /// Its stdin was closed because it had read everything and was silent.
    pub was_idle_at_close: bool,
    /// It has been seen to answer without waiting for further rows.
    pub is_prompt: bool,
}

impl Session {
    pub fn start(program: &Program, worker: usize, outlet: Outlet, is_prompt: bool) -> Result<Self> {
        let now = Instant::now();
        Ok(Self {
            worker,
            process: Process::start(program, worker, outlet)?,
            outlet,
            flight: Flight::default(),
            pace: Pace::new(program.options.batch_size()),
            codec: Codec::new(program.options.arrow),
            outgoing: VecDeque::new(),
            offset: 0,
            incoming: Vec::new(),
            written: 0,
            consumed: 0,
            moved: 0,
            launched: now,
            startup: None,
            due_since: now,
            last_event: now,
            memory_checked: now,
            closed: None,
            was_idle_at_close: false,
            is_prompt: is_prompt && outlet != Outlet::Pipe,
        })
    }

    pub fn send(&mut self, runs: Runs) -> Result<()> {
        self.last_event = Instant::now();
        if self.flight.unanswered == 0 {
            self.restart_clocks();
        }
        for run in runs.into_runs() {
            self.outgoing.push_back(self.codec.encode(&run)?);
            self.flight.add(run);
        }
        Ok(())
    }

    pub fn restart_clocks(&mut self) {
        let now = Instant::now();
        (self.due_since, self.last_event) = (now, now);
        self.pace.resume(now);
    }

    pub fn has_outgoing(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub fn has_read_everything(&self) -> bool {
        !self.has_outgoing() && self.consumed == self.written
    }

    /// Ends its input, as soon as what it has been sent is written. That makes any program answer.
    pub fn close(&mut self) {
        self.closed.get_or_insert_with(Instant::now);
    }

    pub fn is_worth_a_pipe(&self) -> bool {
        let is_worth = |startup| self.pace.is_worth_a_pipe(startup, self.launched.elapsed() - startup);
        self.outlet != Outlet::UnbufferedPipe && self.startup.is_some_and(is_worth)
    }

    /// Writes and reads what it can, waiting briefly. Returns the number of answers.
    pub fn exchange(&mut self, queue: &Queue, may_nap: bool) -> Result<usize> {
        let before = self.written;
        while let Some(first) = self.outgoing.front() {
            let count = self.process.write(&first[self.offset..])?;
            (self.offset, self.written) = (self.offset + count, self.written + count);
            if self.offset < first.len() {
                break;
            }
            self.offset = 0;
            self.outgoing.pop_front();
        }
        if self.closed.is_some() && !self.has_outgoing() {
            self.process.close_stdin();
        }
        let wrote = self.written - before;
        let has_plenty = self.flight.unanswered >= LEAST_ROWS_FOR_NAP && self.closed.is_none();
        if may_nap && has_plenty && self.moved < self.process.capacity / 4 && !self.has_outgoing() {
            std::thread::sleep(if self.outlet == Outlet::Pipe { NAP } else { NAP / 4 });
        }
        let wait = match self.flight.unanswered == 0 && self.closed.is_none() {
            true => Duration::ZERO,
            false => (self.last_event.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(25)),
        };
        let count = self.process.read(&mut self.incoming, !self.outgoing.is_empty(), wait)?;
        self.moved = count.max(wrote / 4);
        self.pace.record_output(count);
        let answers = if count > 0 { self.hear(queue, false)? } else { 0 };
        if answers == 0 {
            self.watch_input()?;
        }
        Ok(answers)
    }

    fn watch_input(&mut self) -> Result<()> {
        let consumed = self.written.saturating_sub(self.process.unread()?);
        if consumed > self.consumed {
            (self.consumed, self.last_event) = (consumed, Instant::now());
            self.note_start();
        }
        Ok(())
    }

    fn note_start(&mut self) {
        if self.startup.is_none() {
            self.startup = Some(self.launched.elapsed());
            self.restart_clocks();
        }
    }

    fn hear(&mut self, queue: &Queue, is_all: bool) -> Result<usize> {
        let heard = self.codec.decode(&mut self.incoming, is_all)?;
        let stray = |id| {
            Error::Protocol(format!(
                "it answered id {id} twice, or without having been sent it; it must answer each row once, with that row's id"
            ))
        };
        let before = self.flight.unanswered;
        for replies in &heard.replies {
            self.flight.settle(&replies.ids).map_err(stray)?;
        }
        let failed = heard.errors.iter().map(|(id, _)| self.flight.withdraw(*id).ok_or_else(|| stray(*id)));
        let failed = failed.collect::<Result<Vec<_>>>()?;
        let answers = before - self.flight.unanswered;
        if answers == 0 {
            return Ok(0);
        }
        // Whatever is sent in response to these answers must not start another process.
        if self.flight.unanswered == 0 && self.closed.is_none() {
            queue.state.lock().seats[self.worker] = Seat::Idle;
        }
        heard.replies.into_iter().for_each(|replies| queue.deliver(replies));
        let (stderr, mut again) = (self.process.take_recent_stderr(), Runs::default());
        for (run, (_, error)) in failed.into_iter().zip(&heard.errors) {
            queue.charge(run, &format!("{error}{stderr}")).into_iter().for_each(|run| again.push_back(run));
        }
        queue.put_back(again);

        self.note_start();
        let now = Instant::now();
        (self.due_since, self.last_event) = (now, now);
        self.pace.record(answers, now);
        let is_unprompted = if self.flight.unanswered == 0 { self.closed.is_none() } else { answers == 1 };
        let was_holding = self.was_idle_at_close && self.closed.is_some_and(|closed| now - closed < HELD_UNTIL_CLOSE);
        self.is_prompt = (self.is_prompt || is_unprompted) && !was_holding && self.outlet != Outlet::Pipe;
        Ok(answers)
    }

    /// Whether the process has ended, or has broken a limit.
    pub fn end(&mut self, options: &PoolOptions, has_answered: bool) -> Result<Option<End>> {
        if let Some(limit) = options.worker_memory.filter(|_| self.memory_checked.elapsed() > MEMORY_CHECKS) {
            if self.process.memory()? > limit {
                return Ok(Some(End::OutOfMemory));
            }
            self.memory_checked = Instant::now();
        }
        if has_answered {
            return Ok(None);
        }
        if let Some(status) = self.process.status()? {
            return Ok(Some(End::Exited(status)));
        }
        // A program that buffers can show that it is at work only by reading.
        let silence = if self.is_prompt { self.due_since } else { self.last_event }.elapsed();
        Ok(if self.flight.unanswered == 0 {
            let has_lingered = |closed: Instant| closed.max(self.last_event).elapsed() > EXIT_GRACE;
            self.closed.is_some_and(has_lingered).then_some(End::Dismissed)
        } else if self.startup.is_none() {
            (self.launched.elapsed() > options.startup_timeout()).then_some(End::StartupTimeout)
        } else if silence > options.row_timeout() {
            Some(End::RowTimeout)
        } else {
            (self.outlet == Outlet::Pipe && silence > PIPE_SILENCE).then_some(End::Dismissed)
        })
    }

    /// Kills what is left of the process, and takes in its last answers.
    pub fn finish(&mut self, end: &End, queue: &Queue) -> Result<()> {
        self.process.kill();
        self.watch_input()?;
        while self.process.read(&mut self.incoming, false, Duration::ZERO)? > 0 {
            self.hear(queue, false)?;
        }
        // After a crash, an unfinished line is half an answer.
        if matches!(end, End::Exited(status) if status.success()) {
            self.hear(queue, true)?;
        }
        Ok(())
    }
}
