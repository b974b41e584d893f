//! A thread that keeps one copy of the program at work.
//!
//! **Buffering.** A process starts with a terminal as its stdout, so most programs answer line by line. Once
//! that has cost more than a restart would, it is replaced by one that writes to a pipe. A program that has read
//! everything and stays silent may be holding answers back: it is sent more rows, and when there are none its
//! stdin is closed.
//!
//! **Blame.** A crash or a timeout counts against a row only if that was the one unanswered row. Otherwise the
//! unanswered rows become suspects. A program that answers promptly gets them one at a time; for any other they
//! are halved until one is left.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::flight::Runs;
use crate::process::Outlet;
use crate::queue::{Outlook, Queue, Seat};
use crate::session::{End, Session};
use crate::{Error, Program, Result};

const MOST_HELD_ROWS: usize = 1 << 18;
const MOST_HELD_BYTES: usize = 32 << 20;
const BYTES_PER_TAKE: usize = 1 << 20;
/// Silences after which a program is sent more, and has its input closed if none is or may be to come.
const PROBE: Duration = Duration::from_millis(2);
const SHORT_SILENCE: Duration = Duration::from_millis(100);
const LONG_SILENCE: Duration = Duration::from_secs(1);
/// A program that exits so soon after its input ends was waiting for input, and not at work on a row.
const AT_ONCE: Duration = Duration::from_millis(20);

pub(crate) struct Worker {
    number: usize,
    program: Program,
    queue: Arc<Queue>,
    outlet: Outlet,
    is_prompt: bool,
    skips_rows: bool,
    has_started: bool,
    failed_starts: u32,
    inquiry: Inquiry,
}

/// The search for the row that ended a process.
#[derive(Default)]
struct Inquiry {
    suspects: Runs,
    /// Since when suspects have been passing, unless none has.
    passing_since: Option<Instant>,
    /// A process has ended on one of them, and no row has been charged for that yet.
    is_unpaid: bool,
    /// The rows that the process has are suspects.
    is_on_trial: bool,
}

impl Worker {
    pub fn new(number: usize, program: Program, queue: Arc<Queue>) -> Self {
        Self {
            number,
            outlet: if program.options.arrow { Outlet::UnbufferedPipe } else { Outlet::Terminal },
            program,
            queue,
            is_prompt: false,
            skips_rows: false,
            has_started: false,
            failed_starts: 0,
            inquiry: Inquiry::default(),
        }
    }

    pub fn run(mut self) {
        if let Err(error) = self.work() {
            self.queue.abandon(Some(error));
        }
    }

    fn work(&mut self) -> Result<()> {
        while !self.queue.outlook().is_over {
            let rows = self.next_rows(Seat::Unstarted, self.program.options.batch_size(), 0);
            if rows.rows > 0 {
                let mut session = Session::start(&self.program, self.number, self.outlet, self.is_prompt)?;
                session.send(rows)?;
                let Some(end) = self.tend(&mut session)? else { break };
                self.conclude(session, &end)?;
            }
        }
        Ok(())
    }

    /// Up to `room` rows from the queue; or the next suspects, once the last have been answered.
    fn next_rows(&mut self, seat: Seat, room: usize, unanswered: usize) -> Runs {
        let inquiry = &mut self.inquiry;
        if unanswered == 0 && take(&mut inquiry.is_on_trial) {
            // The fault may never come again, and the other workers could be sharing these rows.
            if inquiry.passing_since.get_or_insert_with(Instant::now).elapsed() > LONG_SILENCE && self.is_prompt {
                self.queue.put_back(take(&mut inquiry.suspects));
            }
        }
        if inquiry.is_on_trial {
            return Runs::default();
        }
        if inquiry.suspects.rows == 0 {
            *inquiry = Inquiry::default();
            return self.queue.take(self.number, seat, unanswered, room, BYTES_PER_TAKE);
        }
        // The first unanswered row is the likeliest.
        let is_alone = self.is_prompt || inquiry.passing_since.is_none();
        let wanted = if is_alone { 1 } else { inquiry.suspects.rows.div_ceil(2) };
        let allowed = self.queue.ration(&mut self.queue.state.lock(), wanted);
        if allowed == 0 {
            std::thread::sleep(PROBE);
        }
        inquiry.is_on_trial = allowed > 0;
        inquiry.suspects.take(allowed, usize::MAX)
    }

    /// Returns `None` if the pool has been abandoned.
    fn tend(&mut self, session: &mut Session) -> Result<Option<End>> {
        let (mut answers, mut over_since) = (0, None);
        loop {
            let outlook = self.queue.outlook();
            if outlook.is_abandoned {
                return Ok(None);
            }
            if outlook.was_held {
                session.restart_clocks();
            }
            if outlook.is_over {
                session.close();
                // A prompt program that has just answered has no work in hand, however far it has read ahead.
                let is_late = over_since.get_or_insert_with(Instant::now).elapsed() > LONG_SILENCE;
                if session.startup.is_none() || (is_late && session.is_prompt && answers > 0) {
                    return Ok(Some(End::Dismissed));
                }
            } else if session.closed.is_none() {
                self.supply(session, outlook)?;
            }
            answers = session.exchange(&self.queue, answers > 0)?;
            if session.outlet != Outlet::Pipe {
                self.is_prompt = session.is_prompt;
            }
            if let Some(end) = session.end(&self.program.options, answers > 0)? {
                return Ok(Some(end));
            }
        }
    }

    /// Sends more rows, or closes the program's input.
    fn supply(&mut self, session: &mut Session, outlook: Outlook) -> Result<()> {
        let is_pipe = session.outlet == Outlet::Pipe;
        let is_due_for_pipe = !is_pipe && session.is_worth_a_pipe() && !outlook.is_dry && !self.inquiry.is_on_trial;
        if is_due_for_pipe || (is_pipe && outlook.is_last) {
            session.close();
            return Ok(());
        }
        let options = &self.program.options;
        let (batch_size, row_timeout) = (options.batch_size(), options.row_timeout());
        let (unanswered, per_row) = (session.flight.unanswered, session.pace.per_row);
        let (startup, silence) = (session.startup.unwrap_or_default(), session.last_event.elapsed());
        let is_waiting = unanswered > 0 && session.has_read_everything();
        let is_full = session.flight.held_rows >= MOST_HELD_ROWS || session.flight.held_bytes >= MOST_HELD_BYTES;
        let is_full = is_full && unanswered > 1;

        // Waiting as long as a restart takes at most doubles the cost of guessing wrong.
        let long = LONG_SILENCE.max(startup).max(10 * per_row);
        let is_hoarding = !session.is_prompt && unanswered > 2 * batch_size;
        if is_waiting && is_hoarding && session.due_since.elapsed() > long.min(row_timeout / 4) {
            session.close();
            return Ok(());
        }
        let usual_gap = (4 * per_row * batch_size.min(unanswered) as u32).max(PROBE);
        let is_starved = is_waiting && silence > usual_gap.min(row_timeout / 4);
        let window = if is_starved { session.pace.window.max(2 * unanswered) } else { session.pace.window };
        if !is_full && !session.has_outgoing() && unanswered <= window - window.div_ceil(4).max(batch_size).min(window)
        {
            let room = if options.arrow { batch_size } else { window - unanswered };
            let rows = self.next_rows(if unanswered == 0 { Seat::Idle } else { Seat::Busy }, room, unanswered);
            if rows.rows > 0 {
                // For a prompt program this was only one slow row.
                if !session.is_prompt || self.skips_rows {
                    session.pace.window = window;
                }
                return session.send(rows);
            }
        }

        let gets_no_more = outlook.is_dry || is_full || self.inquiry.is_on_trial;
        let patience = match gets_no_more && (!session.is_prompt || self.skips_rows) {
            true if outlook.is_last => startup.clamp(SHORT_SILENCE, 2 * LONG_SILENCE),
            true => SHORT_SILENCE.max(startup).max(usual_gap),
            false => long,
        };
        if is_waiting && silence > patience.min(row_timeout / 2).min(if is_pipe { LONG_SILENCE } else { Duration::MAX })
        {
            session.was_idle_at_close = true;
            session.close();
        }
        Ok(())
    }

    /// Decides what becomes of the rows that a process has left unanswered.
    fn conclude(&mut self, mut session: Session, end: &End) -> Result<()> {
        let since_close = session.closed.map(|closed| closed.elapsed());
        session.finish(end, &self.queue)?;
        let unanswered = take(&mut session.flight).into_unanswered();
        let why = format!("{}{}", end.describe(&self.program.options), session.process.stderr());
        if session.outlet != Outlet::UnbufferedPipe {
            self.outlet =
                if unanswered.rows == 0 && session.is_worth_a_pipe() { Outlet::Pipe } else { Outlet::Terminal };
        }
        self.has_started |= session.startup.is_some();
        self.failed_starts = if session.startup.is_some() { 0 } else { self.failed_starts + 1 };
        if unanswered.rows == 0 || self.queue.outlook().is_over {
            return Ok(());
        }
        if session.startup.is_none() {
            if !self.has_started || self.failed_starts > self.program.options.retries() {
                return Err(Error::Startup(why));
            }
            self.inquiry.suspects.prepend(unanswered);
            self.inquiry.is_on_trial = false;
            return Ok(());
        }

        let has_skipped = match (end, since_close.filter(|_| session.has_read_everything())) {
            (End::Exited(status), Some(since_close)) => match status.code() {
                // A shell pipeline reports success even if a stage has crashed, so the time matters here too.
                Some(0) if since_close > 2 * SHORT_SILENCE => false,
                Some(0) => session.was_idle_at_close || session.outlet != Outlet::Pipe,
                // jq carries on after an error, and reports it in its exit status.
                Some(1..128) => session.was_idle_at_close && since_close < AT_ONCE,
                _ => false,
            },
            _ => false,
        };
        let was_unpaid = self.inquiry.is_unpaid;
        self.queue.put_back(take(&mut self.inquiry).suspects);
        if has_skipped {
            self.skips_rows = true;
            let why = format!("the program read the row and gave no answer{}", session.process.stderr());
            let mut again = Runs::default();
            unanswered.into_runs().filter_map(|run| self.queue.charge(run, &why)).for_each(|run| again.push_back(run));
            self.queue.put_back(again);
        } else if matches!(end, End::Dismissed) {
            self.queue.put_back(unanswered);
        } else if unanswered.rows > 1 {
            self.inquiry = Inquiry { suspects: unanswered, is_unpaid: true, ..Inquiry::default() };
        } else {
            for mut culprit in unanswered.into_runs() {
                culprit.failures += u32::from(was_unpaid);
                self.queue.charge(culprit, &why).into_iter().for_each(|run| self.inquiry.suspects.push_back(run));
            }
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.queue.abandon(Some(Error::Panicked));
        }
        self.queue.change(|state| state.seats[self.number] = Seat::Gone);
    }
}
