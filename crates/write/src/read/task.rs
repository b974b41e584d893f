//! What a worker does with its share of the sources.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardmill_dataset::NewShard;
use shardmill_formats::{Assignment, Decoder, Findings, Inference, Part, PartReport, ReadOptions};

use super::Input;
use super::shards::{Destination, ShardBuilder};
use crate::{Engine, Job, Meter, Portable, Result};

/// Reads sources, and writes them as shards if it has a destination.
pub(crate) struct ReadJob<'a> {
    pub inputs: &'a [Input],
    /// The index of the first of `inputs` among the job's. A worker has only those of its task.
    pub first_input: usize,
    pub options: &'a ReadOptions,
    pub assignment: Assignment,
    pub destination: Option<Destination<'a>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub parts: Vec<Part>,
    pub work: u64,
    pub known: Arc<Inference>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Output {
    /// One for each part, as far as the task came.
    pub reports: Vec<PartReport>,
    pub findings: Findings,
    /// Their sources are indices of the job's inputs.
    pub shards: Vec<NewShard>,
    /// It met a fault, or too many bad rows, before its end.
    pub is_cut_short: bool,
    /// It learned that its own first rows had the wrong type, so it has no shards.
    pub is_spoiled: bool,
}

impl Job for ReadJob<'_> {
    type Task = Task;
    type Output = Output;

    fn work(&self, task: &Task) -> u64 {
        task.work
    }

    fn run(&self, task: &Task, meter: &Meter) -> Result<Output> {
        let mut decoder = Decoder::new(self.options, &task.known, &self.assignment);
        let mut builder = self.destination.map(ShardBuilder::new);
        let (mut reports, mut bad_rows, mut is_cut_short) = (Vec::new(), 0, false);
        for part in &task.parts {
            let report = decoder.read(&self.inputs[part.source - self.first_input].source, part, &mut |batch| {
                meter.advance(batch.work);
                builder.as_mut().map_or(Ok(()), |builder| builder.add(part.source, &batch))
            })?;
            bad_rows += report.tally.bad_records.len() as u64;
            is_cut_short = report.problem.is_some() || bad_rows > self.assignment.tolerated;
            reports.push(report);
            if is_cut_short {
                break;
            }
        }
        let is_spoiled = decoder.is_spoiled();
        let shards = builder.filter(|_| !is_cut_short && !is_spoiled).map(ShardBuilder::finish).transpose()?;
        Ok(Output { reports, findings: decoder.finish(), shards: shards.unwrap_or_default(), is_cut_short, is_spoiled })
    }

    fn ends_round(&self, output: &Output) -> bool {
        output.is_cut_short || output.is_spoiled
    }

    fn discard(&self, output: Output) {
        if let Some(destination) = self.destination {
            super::discard(destination.dataset, &output.shards);
        }
    }

    fn portable(&self, tasks: &[Task], engine: &dyn Engine) -> Result<Option<Portable>> {
        super::portable::pack(self, tasks, engine)
    }
}
