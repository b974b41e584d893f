//! What the feed, the workers and the reader of answers share.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::flight::{Run, Runs};
use crate::protocol::Replies;
use crate::{Error, PoolOptions, Result};

const WAITING_ROWS_PER_WORKER: usize = 1 << 16;
const WAITING_BYTES: usize = 16 << 20;
const UNREAD_BYTES: usize = 16 << 20;
/// A rate limit lets through at once the rows of this many seconds.
const BURST_SECONDS: f64 = 0.05;

/// What a worker is doing. The order is that in which workers get scarce rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Seat {
    Idle,
    Unstarted,
    Busy,
    Gone,
}

/// The outcomes that have not been read yet.
#[derive(Default)]
pub(crate) struct Outbox {
    pub replies: Vec<Replies>,
    pub failures: Vec<(u64, String)>,
    pub bytes: usize,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.replies.is_empty() && self.failures.is_empty()
    }
}

pub(crate) struct State {
    pub waiting: Runs,
    pub seats: Vec<Seat>,
    pub outbox: Outbox,
    pub sent: usize,
    /// The rows that have neither a value nor their last failure.
    pub open: usize,
    pub is_flushed: bool,
    pub is_ended: bool,
    /// No more rows are to be started.
    pub is_stopped: bool,
    /// The processes are to be killed.
    pub is_abandoned: bool,
    pub error: Option<Error>,
    /// How many rows the rate limit allowed, and when.
    allowance: (f64, Instant),
}

/// What a worker needs to know of the pool at each turn.
#[derive(Clone, Copy)]
pub(crate) struct Outlook {
    /// No further row is expected for now, or ever.
    pub is_dry: bool,
    pub is_last: bool,
    /// The worker is to end once its process has answered what it was sent.
    pub is_over: bool,
    pub is_abandoned: bool,
    /// The worker was held up because nobody read the answers.
    pub was_held: bool,
}

pub(crate) struct Queue {
    pub state: Mutex<State>,
    for_feed: Condvar,
    for_workers: Condvar,
    pub for_answers: Condvar,
    rate: Option<f64>,
    retries: u32,
}

impl Queue {
    pub fn new(options: &PoolOptions) -> Self {
        let state = State {
            waiting: Runs::default(),
            seats: vec![Seat::Unstarted; options.workers()],
            outbox: Outbox::default(),
            sent: 0,
            open: 0,
            is_flushed: false,
            is_ended: false,
            is_stopped: false,
            is_abandoned: false,
            error: None,
            allowance: (1.0, Instant::now()),
        };
        let [for_feed, for_workers, for_answers] = std::array::from_fn(|_| Condvar::new());
        Self { state: state.into(), for_feed, for_workers, for_answers, rate: options.rate, retries: options.retries() }
    }

    /// Makes a change that may concern anyone.
    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        for waiters in [&self.for_feed, &self.for_workers, &self.for_answers] {
            waiters.notify_all();
        }
    }

    pub fn abandon(&self, error: Option<Error>) {
        self.change(|state| {
            state.error = state.error.take().or(error);
            (state.is_stopped, state.is_abandoned) = (true, true);
        });
    }

    pub fn add(&self, run: Run) -> Result<()> {
        let mut state = self.state.lock();
        self.for_feed.wait_while(&mut state, |state| is_filled(state, 1) && !state.is_stopped);
        if state.is_stopped {
            return Err(Error::Stopped);
        }
        (state.sent, state.open, state.is_flushed) = (state.sent + run.len(), state.open + run.len(), false);
        state.waiting.push_back(run);
        self.for_workers.notify_all();
        Ok(())
    }

    /// Blocks while too many answers are unread.
    pub fn outlook(&self) -> Outlook {
        let mut state = self.state.lock();
        let is_held = |state: &mut State| state.outbox.bytes >= UNREAD_BYTES && !state.is_abandoned;
        let was_held = is_held(&mut state);
        self.for_workers.wait_while(&mut state, is_held);
        Outlook {
            is_dry: state.is_flushed && state.waiting.rows == 0,
            is_last: state.is_ended && state.waiting.rows == 0,
            is_over: is_over(&state),
            is_abandoned: state.is_abandoned,
            was_held,
        }
    }

    pub fn take_outbox(&self, state: &mut State) -> Outbox {
        if state.outbox.bytes >= UNREAD_BYTES {
            self.for_workers.notify_all();
        }
        std::mem::take(&mut state.outbox)
    }

    /// Up to `rows` for a worker that has `unanswered` ones. If it has none, it waits briefly for some.
    pub fn take(&self, worker: usize, seat: Seat, unanswered: usize, rows: usize, bytes: usize) -> Runs {
        let mut state = self.state.lock();
        state.seats[worker] = seat;
        for may_wait in [seat != Seat::Busy, false] {
            let is_ahead = |&(other, &its): &(usize, &Seat)| its < Seat::Busy && (its, other) < (seat, worker);
            let spare = state.waiting.rows.saturating_sub(state.seats.iter().enumerate().filter(is_ahead).count());
            // Even a program that reads far ahead gets no more than its share.
            let share = state.open.div_ceil(state.seats.len()).saturating_sub(unanswered);
            let wanted = if state.is_stopped { 0 } else { rows.min(spare).min(share) };
            let allowed = self.ration(&mut state, wanted);
            if allowed > 0 {
                let taken = state.waiting.take(allowed, bytes);
                state.seats[worker] = Seat::Busy;
                // Waking the feed only at half spares it a wake-up for every run.
                if !is_filled(&state, 2) {
                    self.for_feed.notify_all();
                }
                return taken;
            }
            if !may_wait || is_over(&state) {
                break;
            }
            self.for_workers.wait_for(&mut state, Duration::from_millis(if wanted > 0 { 2 } else { 50 }));
        }
        Runs::default()
    }

    /// How many of `wanted` rows the rate limit lets through now.
    pub fn ration(&self, state: &mut State, wanted: usize) -> usize {
        let Some(rate) = self.rate else { return wanted };
        let (now, (earlier, then)) = (Instant::now(), state.allowance);
        let allowance = (earlier + (now - then).as_secs_f64() * rate).min(1.0 + rate * BURST_SECONDS);
        let allowed = wanted.min(allowance as usize);
        state.allowance = (allowance - allowed as f64, now);
        allowed
    }

    pub fn put_back(&self, runs: Runs) {
        if runs.rows > 0 {
            self.change(|state| state.waiting.prepend(runs));
        }
    }

    pub fn deliver(&self, replies: Replies) {
        let mut state = self.state.lock();
        state.open -= replies.ids.len();
        state.outbox.bytes += replies.bytes();
        state.outbox.replies.push(replies);
        self.for_answers.notify_all();
        if is_over(&state) {
            self.for_workers.notify_all();
        }
    }

    /// Counts a failure against each row. Returns the run if it is to be tried again.
    pub fn charge(&self, mut run: Run, why: &str) -> Option<Run> {
        run.failures = run.failures.saturating_add(1);
        if run.failures <= self.retries {
            return Some(run);
        }
        self.change(|state| {
            state.open -= run.len();
            state.outbox.bytes += run.len() * why.len();
            state.outbox.failures.extend(run.ids().map(|id| (id, why.to_owned())));
        });
        None
    }
}

/// Whether the waiting rows take up the `part`-th part of their room.
fn is_filled(state: &State, part: usize) -> bool {
    let Runs { rows, bytes, .. } = state.waiting;
    rows * part >= WAITING_ROWS_PER_WORKER * state.seats.len() || bytes * part >= WAITING_BYTES
}

fn is_over(state: &State) -> bool {
    state.is_stopped || (state.is_ended && state.open == 0)
}
