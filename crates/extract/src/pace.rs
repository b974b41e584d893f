//! How many rows a process is sent ahead, and whether a terminal holds it back.

use std::time::{Duration, Instant};

/// A process is sent about as many rows ahead as it answers in this time.
const PERIOD: Duration = Duration::from_millis(50);
/// What a terminal costs the program and the pool, beyond what a pipe would.
const TERMINAL_NANOS_PER_ROW: u64 = 10_000;
const TERMINAL_NANOS_PER_BYTE: u64 = 10;
/// A smaller loss, in all or as a part of the time, is not worth a restart.
const LEAST_LOSS: Duration = Duration::from_millis(100);
const LEAST_LOSS_PART: u32 = 50;

pub(crate) struct Pace {
    /// How many rows may be unanswered.
    pub window: usize,
    /// The time from one answer to the next, in the last period.
    pub per_row: Duration,
    least_window: usize,
    period_start: Instant,
    period_rows: usize,
    largest_burst: usize,
    terminal_cost: Duration,
}

impl Pace {
    pub fn new(batch_size: usize) -> Self {
        Self {
            window: batch_size,
            per_row: Duration::ZERO,
            least_window: batch_size,
            period_start: Instant::now(),
            period_rows: 0,
            largest_burst: 0,
            terminal_cost: Duration::ZERO,
        }
    }

    /// The time until now says nothing about the program's speed.
    pub fn resume(&mut self, now: Instant) {
        if self.period_rows == 0 {
            self.period_start = now;
        }
    }

    /// Notes that `rows` answers have come at once.
    pub fn record(&mut self, rows: usize, now: Instant) {
        self.terminal_cost += Duration::from_nanos(rows as u64 * TERMINAL_NANOS_PER_ROW);
        self.period_rows += rows;
        self.largest_burst = self.largest_burst.max(rows);
        let elapsed = now - self.period_start;
        if elapsed < PERIOD {
            self.window = self.window.max(self.period_rows + 1);
            return;
        }
        self.per_row = elapsed.div_f64(self.period_rows as f64);
        let by_rate = (self.period_rows as f64 * PERIOD.div_duration_f64(elapsed)).round() as usize;
        // A program that answers in bursts needs the next burst's rows while it holds this one's.
        let by_burst = if self.largest_burst > 1 { 2 * self.largest_burst } else { 1 };
        self.window = by_rate.max(by_burst).max(self.least_window);
        (self.period_start, self.period_rows, self.largest_burst) = (now, 0, 0);
    }

    pub fn record_output(&mut self, bytes: usize) {
        self.terminal_cost += Duration::from_nanos(bytes as u64 * TERMINAL_NANOS_PER_BYTE);
    }

    /// Whether a terminal has cost, or would have cost, more than a restart does.
    pub fn is_worth_a_pipe(&self, startup: Duration, running: Duration) -> bool {
        self.terminal_cost > LEAST_LOSS.max(2 * startup).max(running / LEAST_LOSS_PART)
    }
}
