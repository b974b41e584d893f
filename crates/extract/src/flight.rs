//! Runs of rows, and the record of which of them a process still has to answer.

use std::collections::{BTreeMap, VecDeque};

use arrow::array::RecordBatch;

/// Rows with consecutive ids.
#[derive(Clone)]
pub(crate) struct Run {
    pub rows: RecordBatch,
    pub first_id: u64,
    pub bytes: usize,
    /// How often each of these rows has failed.
    pub failures: u32,
}

impl Run {
    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub fn ids(&self) -> std::ops::Range<u64> {
        self.first_id..self.first_id + self.len() as u64
    }

    fn slice(&self, start: usize, len: usize) -> Self {
        let (first_id, bytes) = (self.first_id + start as u64, self.bytes * len / self.len());
        Self { rows: self.rows.slice(start, len), first_id, bytes, failures: self.failures }
    }
}

/// Runs in order, with their totals.
#[derive(Default)]
pub(crate) struct Runs {
    runs: VecDeque<Run>,
    pub rows: usize,
    pub bytes: usize,
}

impl Runs {
    pub fn push_back(&mut self, run: Run) {
        (self.rows, self.bytes) = (self.rows + run.len(), self.bytes + run.bytes);
        self.runs.push_back(run);
    }

    pub fn prepend(&mut self, other: Self) {
        (self.rows, self.bytes) = (self.rows + other.rows, self.bytes + other.bytes);
        other.runs.into_iter().rev().for_each(|run| self.runs.push_front(run));
    }

    /// Removes at most `rows` from the front, and no further run once it has `bytes`.
    pub fn take(&mut self, rows: usize, bytes: usize) -> Self {
        let mut taken = Self::default();
        while taken.rows < rows
            && taken.bytes < bytes
            && let Some(mut run) = self.runs.pop_front()
        {
            let wanted = rows - taken.rows;
            if run.len() > wanted {
                let front = run.slice(0, wanted);
                self.runs.push_front(Run { bytes: run.bytes - front.bytes, ..run.slice(wanted, run.len() - wanted) });
                run = front;
            }
            (self.rows, self.bytes) = (self.rows - run.len(), self.bytes - run.bytes);
            taken.push_back(run);
        }
        taken
    }

    pub fn into_runs(self) -> impl Iterator<Item = Run> {
        self.runs.into_iter()
    }
}

struct Sent {
    run: Run,
    order: u64,
    is_answered: Vec<bool>,
    unanswered: usize,
}

/// The rows that one process has been sent.
#[derive(Default)]
pub(crate) struct Flight {
    by_first_id: BTreeMap<u64, Sent>,
    runs_sent: u64,
    pub unanswered: usize,
    /// The size of the runs that have an unanswered row, and so cannot be freed.
    pub held_rows: usize,
    pub held_bytes: usize,
}

impl Flight {
    pub fn add(&mut self, run: Run) {
        self.unanswered += run.len();
        self.runs_sent += 1;
        self.hold(vec![false; run.len()], run, self.runs_sent);
    }

    fn hold(&mut self, is_answered: Vec<bool>, run: Run, order: u64) {
        let unanswered = is_answered.iter().filter(|&&is_answered| !is_answered).count();
        if unanswered > 0 {
            (self.held_rows, self.held_bytes) = (self.held_rows + run.len(), self.held_bytes + run.bytes);
            self.by_first_id.insert(run.first_id, Sent { run, order, is_answered, unanswered });
        }
    }

    fn release(&mut self, first_id: u64) -> Option<Sent> {
        let sent = self.by_first_id.remove(&first_id)?;
        (self.held_rows, self.held_bytes) = (self.held_rows - sent.run.len(), self.held_bytes - sent.run.bytes);
        Some(sent)
    }

    /// Marks rows as answered. Fails with the first id that was not waiting for an answer.
    pub fn settle(&mut self, mut ids: &[u64]) -> Result<(), u64> {
        while let Some(&first) = ids.first() {
            let found = self.by_first_id.range_mut(..=first).next_back();
            let (&first_id, sent) = found.filter(|(_, sent)| sent.run.ids().contains(&first)).ok_or(first)?;
            let range = sent.run.ids();
            let count = ids.iter().take_while(|id| range.contains(id)).count();
            for &id in &ids[..count] {
                if std::mem::replace(&mut sent.is_answered[(id - first_id) as usize], true) {
                    return Err(id);
                }
            }
            (sent.unanswered, self.unanswered, ids) = (sent.unanswered - count, self.unanswered - count, &ids[count..]);
            if sent.unanswered == 0 {
                self.release(first_id);
            }
        }
        Ok(())
    }

    /// Takes an unanswered row out. Its run is cut around it, because the row may be added again.
    pub fn withdraw(&mut self, id: u64) -> Option<Run> {
        let (&first_id, sent) = self.by_first_id.range(..=id).next_back()?;
        let at = usize::try_from(id - first_id).ok().filter(|&at| sent.is_answered.get(at) == Some(&false))?;
        let Sent { run, order, is_answered, .. } = self.release(first_id)?;
        self.hold(is_answered[..at].to_vec(), run.slice(0, at), order);
        self.hold(is_answered[at + 1..].to_vec(), run.slice(at + 1, run.len() - at - 1), order);
        self.unanswered -= 1;
        Some(run.slice(at, 1))
    }

    /// In the order in which they were sent.
    pub fn into_unanswered(self) -> Runs {
        let mut all: Vec<Sent> = self.by_first_id.into_values().collect();
        all.sort_by_key(|sent| sent.order);
        let mut runs = Runs::default();
        for sent in all {
            let mut start = 0;
            for alike in sent.is_answered.chunk_by(|a, b| a == b) {
                if !alike[0] {
                    runs.push_back(sent.run.slice(start, alike.len()));
                }
                start += alike.len();
            }
        }
        runs
    }
}
