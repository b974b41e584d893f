//! The side of a pool that gives typed values and failures.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use shardmill_formats::{TypedValues, ValueReader};
use shardmill_schema::ColumnType;

use crate::protocol::{Replies, Values};
use crate::queue::{Outbox, Queue, Seat, State};
use crate::{Error, Program, Result};

/// An empty list shows no type. So many of them are held back, for so long, in the hope of one that does.
const UNTYPED_WAIT: Duration = Duration::from_secs(5);
const UNTYPED_BYTES: usize = 4 << 20;
/// A job of so few rows may well be one of bad rows only.
const FEW_ROWS: usize = 10;
/// A program that has had no success is given up after so many failed rows, once so many seconds have passed.
/// The cheaper its failures are, the more rows it gets: a table may begin with a stretch of bad ones.
const HOPELESS: [(usize, u64); 3] = [(1000, 0), (FEW_ROWS, 2), (3, 60)];
/// One that has given values before may be retrying the rows on which it failed.
const HOPELESS_ONCE_PROVEN: [(usize, u64); 1] = [(100, 30)];

pub enum Next {
    Answered(Answered),
    Waiting,
    Finished,
}

/// Every row appears once, in the `ids` or the `failures` of one of these.
#[derive(Debug, Default)]
pub struct Answered {
    pub ids: Vec<u64>,
    /// One value for each id. A field that is absent is NULL, and a field's type only ever widens.
    pub fields: Vec<(String, ColumnType, ArrayRef)>,
    pub failures: Vec<(u64, String)>,
}

/// Dropping it kills the workers.
pub struct Answers {
    queue: Arc<Queue>,
    pub(crate) threads: Vec<JoinHandle<()>>,
    reader: ValueReader,
    untyped: VecDeque<Replies>,
    untyped_since: Option<Instant>,
    /// They are held back until it is clear that the program works at all.
    failures: Vec<(u64, String)>,
    failing_since: Option<Instant>,
    has_succeeded: bool,
    is_proven: bool,
}

impl Answers {
    pub(crate) fn new(queue: Arc<Queue>, program: &Program) -> Self {
        Self {
            queue,
            threads: Vec::new(),
            reader: ValueReader::new(&program.declared, &program.stored),
            untyped: VecDeque::new(),
            untyped_since: None,
            failures: Vec::new(),
            failing_since: None,
            has_succeeded: false,
            is_proven: !program.stored.is_empty(),
        }
    }

    /// Waits at most `wait` for answers, which come in any order.
    pub fn next(&mut self, wait: Duration) -> Result<Next> {
        self.advance(wait).inspect_err(|_| self.queue.abandon(None))
    }

    /// Starts no further rows. [`Self::next`] still gives all that are done or under way.
    pub fn stop(&mut self) {
        self.queue.change(|state| state.is_stopped = true);
    }

    fn advance(&mut self, wait: Duration) -> Result<Next> {
        let is_finished = |state: &State| state.seats.iter().all(|&seat| seat == Seat::Gone);
        // Nothing more will come for now, so nothing is to be held back.
        let is_settled = |state: &State| is_finished(state) || (state.is_flushed && state.open == 0);
        let mut state = self.queue.state.lock();
        let holds_some = !self.untyped.is_empty() || !self.failures.is_empty();
        let has_typable = !self.untyped.is_empty() && self.untyped_since.is_none();
        let is_quiet = |state: &mut State| {
            let is_ready = has_typable || is_finished(state) || (holds_some && is_settled(state));
            state.outbox.is_empty() && !state.is_abandoned && !is_ready
        };
        self.queue.for_answers.wait_while_for(&mut state, is_quiet, wait);
        if state.is_abandoned {
            return Err(state.error.take().unwrap_or(Error::Stopped));
        }
        let (is_finished, is_settled, sent) = (is_finished(&state), is_settled(&state), state.sent);
        let outbox = self.queue.take_outbox(&mut state);
        drop(state);

        self.accept(outbox);
        let mut answered = self.type_values(is_settled)?;
        self.has_succeeded |= !answered.ids.is_empty();
        let is_settled = is_settled && self.untyped.is_empty();
        if !self.has_succeeded && self.untyped.is_empty() && sent > FEW_ROWS {
            self.check_hope(is_settled)?;
        }
        if self.has_succeeded || is_settled {
            answered.failures = take(&mut self.failures);
        }
        Ok(match answered.ids.is_empty() && answered.failures.is_empty() {
            true if is_finished && is_settled => Next::Finished,
            true => Next::Waiting,
            false => Next::Answered(answered),
        })
    }

    fn accept(&mut self, outbox: Outbox) {
        self.failures.extend(outbox.failures);
        for replies in outbox.replies {
            match (self.untyped.back_mut(), &replies.values) {
                (Some(Replies { ids, values: Values::Json(values) }), Values::Json(more)) => {
                    ids.extend(replies.ids);
                    values.append(more);
                }
                _ => self.untyped.push_back(replies),
            }
        }
    }

    fn type_values(&mut self, is_settled: bool) -> Result<Answered> {
        let Some(replies) = self.untyped.pop_front() else { return Ok(Answered::default()) };
        let is_overdue = self.untyped_since.is_some_and(|since| since.elapsed() > UNTYPED_WAIT);
        let must_decide = is_settled || is_overdue || replies.bytes() > UNTYPED_BYTES;
        let typed = match &replies.values {
            Values::Json(values) if !must_decide && self.reader.is_undecided(values) => {
                self.untyped_since.get_or_insert_with(Instant::now);
                self.untyped.push_front(replies);
                return Ok(Answered::default());
            }
            Values::Json(values) => self.reader.read_json(values).map_err(|problem| problem.to_string()),
            Values::Arrow(field, values) => self.reader.read_arrow(field, values).map_err(|error| error.to_string()),
        };
        self.untyped_since = None;
        let TypedValues { fields, misfits } = typed.map_err(Error::Values)?;
        let (mut ids, mut misfits, mut index) = (replies.ids, misfits.into_iter().peekable(), 0);
        if misfits.peek().is_some() {
            ids.retain(|&id| {
                let misfit = misfits.next_if(|(at, _)| *at == index);
                index += 1;
                misfit.map(|(_, reason)| self.failures.push((id, reason.to_string()))).is_none()
            });
        }
        Ok(Answered { ids, fields, failures: Vec::new() })
    }

    fn check_hope(&mut self, is_settled: bool) -> Result<()> {
        let Some((_, first)) = self.failures.first() else { return Ok(()) };
        let (rows, seconds) =
            (self.failures.len(), self.failing_since.get_or_insert_with(Instant::now).elapsed().as_secs());
        let limits = if self.is_proven { &HOPELESS_ONCE_PROVEN[..] } else { &HOPELESS };
        let has_failed_on_all = is_settled && !self.is_proven && rows > FEW_ROWS;
        if has_failed_on_all || limits.iter().any(|&(least, patience)| rows >= least && seconds >= patience) {
            return Err(Error::FailsOnEverything { rows, first: first.clone() });
        }
        Ok(())
    }
}

impl Drop for Answers {
    fn drop(&mut self) {
        self.queue.abandon(None);
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}
