//! Reads sources on all threads, in one pass where the input allows it.
//!
//! Tasks work on two guesses: where their first record starts, and that no value elsewhere will
//! contradict their types. After each round both are checked, and the tasks that guessed wrongly
//! run again with the answer. Clean input takes one round.

mod outcome;
mod portable;
mod shards;
mod split;
mod stage;
mod task;

use std::sync::Arc;

pub(crate) use outcome::{Outcome, place};
pub use portable::{READ_JOB, perform_read};
use shardmill_formats::{Inference, Source, excerpt};
pub(crate) use shards::{Destination, null_marks};
pub(crate) use split::unpack_large;
use split::{Share, split};
pub(crate) use stage::{Memory, discard, open};
pub(crate) use task::ReadJob;
use task::{Output, Task};

use crate::{Error, Job, Result, Runner};

/// A source, and the position of the first record to read.
#[derive(Clone)]
pub(crate) struct Input {
    pub source: Source,
    pub from: u64,
}

/// One task over all its runs.
struct Slot {
    share: Share,
    output: Option<Output>,
    /// Where its last run began and ended. This outlives an output that had the wrong types.
    span: Option<(u64, u64)>,
    /// Its output's findings have been merged.
    is_learned: bool,
}

struct Rounds<'a> {
    job: &'a ReadJob<'a>,
    slots: Vec<Slot>,
    known: Arc<Inference>,
}

/// Whoever gets the outcome must commit or [`discard`] its shards.
pub(crate) fn read(job: &ReadJob, mut known: Inference, runner: &Runner) -> Result<Outcome> {
    known.adopt_sets_of(job.inputs.iter().map(|input| &input.source));
    job.inputs.iter().for_each(|input| known.adopt_types_of(&input.source));
    let slots =
        split(job.inputs, runner).into_iter().map(|share| Slot { share, output: None, span: None, is_learned: false });
    let mut rounds = Rounds { job, slots: slots.collect(), known: Arc::new(known) };
    while rounds.run_pending(runner)? {
        rounds.review()?;
    }
    let finished =
        std::mem::take(&mut rounds.slots).into_iter().filter_map(|slot| Some((slot.share.parts, slot.output?)));
    Ok(Outcome::gather(job.inputs.len(), finished, rounds.known.clone()))
}

impl Rounds<'_> {
    /// Returns false if there was nothing to run.
    fn run_pending(&mut self, runner: &Runner) -> Result<bool> {
        let pending: Vec<&mut Slot> = self.slots.iter_mut().filter(|slot| slot.output.is_none()).collect();
        let task = |slot: &&mut Slot| Task {
            parts: slot.share.parts.clone(),
            work: slot.share.work,
            known: self.known.clone(),
        };
        let tasks: Vec<Task> = pending.iter().map(task).collect();
        for (slot, output) in pending.into_iter().zip(runner.round(self.job, &tasks)?) {
            let ends = output.reports.first().zip(output.reports.last()).filter(|_| !output.is_cut_short);
            slot.span = ends.map(|(first, last)| (first.first_record, last.next_record));
            (slot.output, slot.is_learned) = (Some(output), false);
        }
        Ok(!tasks.is_empty())
    }

    /// Learns from the tasks whose start is proven, and drops each output that is now known to be wrong.
    fn review(&mut self) -> Result<()> {
        // The source in which the task before ended, where if that is known, and whether it is proven.
        let mut before: Option<(usize, Option<u64>, bool)> = None;
        let (mut bad_rows, mut first_with_bad_rows) = (0, None);
        for index in 0..self.slots.len() {
            let slot = &mut self.slots[index];
            let is_proven = match before.filter(|(source, ..)| *source == slot.share.parts[0].source) {
                None => true,
                Some((_, None, _)) => false,
                Some((_, Some(start), is_proven)) => {
                    slot.start_at(start, self.job);
                    is_proven
                }
            };
            before = slot.share.parts.last().map(|part| (part.source, slot.span.map(|(_, end)| end), is_proven));
            let Some(output) = slot.output.as_ref().filter(|_| is_proven) else { continue };
            if !std::mem::replace(&mut slot.is_learned, true) {
                Arc::make_mut(&mut self.known).learn(&output.findings);
            }
            bad_rows += output.reports.iter().map(|report| report.tally.bad_records.len() as u64).sum::<u64>();
            first_with_bad_rows = first_with_bad_rows.or((bad_rows > 0).then_some(index));
            if let Some(first) = first_with_bad_rows.filter(|_| bad_rows > self.job.assignment.tolerated) {
                return Err(self.first_bad_row(&self.slots[first])?.expect("the task has bad rows"));
            }
            if let Some((part, (position, problem))) = slot
                .share
                .parts
                .iter()
                .zip(&output.reports)
                .find_map(|(part, report)| Some((part, report.problem.clone()?)))
            {
                return Err(Error::Input { place: place(&self.job.inputs[part.source].source, position)?, problem });
            }
        }
        for slot in self.slots.iter_mut().filter(|slot| slot.is_learned) {
            if let Some(output) = slot.output.take_if(|output| output.is_spoiled || !output.findings.stand(&self.known))
            {
                self.job.discard(output);
            }
        }
        Ok(())
    }

    fn first_bad_row(&self, slot: &Slot) -> Result<Option<Error>> {
        let mut reports = slot.share.parts.iter().zip(slot.output.iter().flat_map(|output| &output.reports));
        let Some((part, report, bad)) =
            reports.find_map(|(part, report)| Some((part, report, report.tally.bad_records.first()?)))
        else {
            return Ok(None);
        };
        let source = &self.job.inputs[part.source].source;
        let first = Error::BadRow {
            place: place(source, bad.position)?,
            reason: Box::new(bad.reason.clone()),
            excerpt: excerpt(&bad.record),
            is_unfinished: source.can_grow()
                && report.tally.open_record.is_some_and(|open| open.position == bad.position),
        };
        // Only a load can set rows aside, and only a load needs digests.
        let tolerated = self.job.assignment.tolerated;
        Ok(Some(if self.job.assignment.digests {
            Error::TooManyBadRows { first: Box::new(first), tolerated }
        } else {
            first
        }))
    }
}

impl Slot {
    /// Fixes where its first record starts, and forgets a run that began elsewhere.
    fn start_at(&mut self, start: u64, job: &ReadJob) {
        self.share.parts[0].first_record = Some(start);
        self.span.take_if(|(began, _)| *began != start);
        if let Some(output) = self.output.take_if(|output| output.reports[0].first_record != start) {
            job.discard(output);
        }
    }
}

impl Drop for Rounds<'_> {
    fn drop(&mut self) {
        self.slots.drain(..).filter_map(|slot| slot.output).for_each(|output| self.job.discard(output));
    }
}
