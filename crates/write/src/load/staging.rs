//! Writes a job's input as shards.

use shardmill_dataset::Dataset;
use shardmill_formats::{Assignment, Demand, Inference, ReadOptions};

use super::{Rules, Uncommitted};
use crate::read::{Destination, Input, Memory, Outcome, ReadJob, read};
use crate::{Result, Runner};

pub(crate) struct Staging<'a> {
    pub dataset: &'a Dataset,
    /// Where the shards go instead of into the dataset.
    pub memory: Option<&'a Memory>,
    pub options: &'a ReadOptions,
    /// More bad rows than this fail the job.
    pub tolerated: u64,
}

impl<'a> Staging<'a> {
    /// Reads a second time if the inputs turn out to need a type that stored values do not allow.
    pub fn write(
        &self,
        inputs: &[Input],
        rules: &Rules,
        mut known: Inference,
        runner: &Runner,
    ) -> Result<(Outcome, Uncommitted<'a>)> {
        // An update's shards are only read back, never searched.
        let token_indexed = if rules.roles.actions.is_some() { Vec::new() } else { rules.token_indexed() };
        let destination = Destination {
            dataset: self.dataset,
            memory: self.memory,
            token_indexed: &token_indexed,
            roles: &rules.roles,
            most_work: runner.task_bytes() * 3 / 2,
        };
        let assignment = Assignment { demand: Demand::Everything, tolerated: self.tolerated, digests: true };
        let job = ReadJob { inputs, first_input: 0, options: self.options, assignment, destination: Some(destination) };
        loop {
            let mut outcome = read(&job, known.clone(), runner)?;
            let shards = std::mem::take(&mut outcome.shards);
            let files = Uncommitted { dataset: self.dataset, shards, rejects: Vec::new() };
            if !rules.forbid_lossy_widening(&outcome.inference, &mut known)? {
                return Ok((outcome, files));
            }
        }
    }
}
