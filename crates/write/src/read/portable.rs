//! A load's tasks on their way to other processes, and in them.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardmill_dataset::Dataset;
use shardmill_formats::{Assignment, Opener, PortableSource, ReadOptions, Roles, Spool};

use super::task::Task;
use super::{Destination, Input, ReadJob};
use crate::{Engine, Json, Portable, Progress, Result, from_json, perform};

pub const READ_JOB: &str = "load";

#[derive(Serialize, Deserialize)]
struct Setup {
    options: ReadOptions,
    assignment: Assignment,
    roles: Roles,
    token_indexed: Vec<String>,
    most_work: u64,
}

/// Each has only its own sources, since a load may have very many.
#[derive(Serialize, Deserialize)]
struct Packed {
    /// Those from its first part's to its last's.
    sources: Vec<PortableSource>,
    read: Task,
}

/// Only whole rows travel. An update's are read back at once, and a survey writes nothing.
pub(super) fn pack(job: &ReadJob, tasks: &[Task], engine: &dyn Engine) -> Result<Option<Portable>> {
    let Some(destination) = job.destination.filter(|to| to.memory.is_none() && to.roles.actions.is_none()) else {
        return Ok(None);
    };
    let portable = |input: &Input| input.source.portable(|hash, content| engine.share(hash, content));
    let sources = job.inputs.iter().map(portable).collect::<Result<Vec<_>>>()?;
    let packed = |task: &Task| Packed {
        sources: sources[task.parts[0].source..=task.parts[task.parts.len() - 1].source].to_vec(),
        read: task.clone(),
    };
    let setup = Setup {
        options: job.options.clone(),
        assignment: job.assignment.clone(),
        roles: destination.roles.clone(),
        token_indexed: destination.token_indexed.to_vec(),
        most_work: destination.most_work,
    };
    Portable::new(READ_JOB, &setup, tasks.iter().map(packed)).map(Some)
}

/// Runs a task of a [`READ_JOB`] that another process has planned.
pub fn perform_read(dataset: &Dataset, setup: &RawValue, task: &RawValue, progress: &dyn Progress) -> Result<Json> {
    let Setup { options, assignment, roles, token_indexed, most_work } = from_json(setup)?;
    let Packed { sources, read } = from_json(task)?;
    let opener = Opener::new(options.clone(), Spool::new(std::env::temp_dir()))?;
    let open = |source| Ok(Input { source: opener.reopen(source)?, from: 0 });
    let job = ReadJob {
        inputs: &sources.iter().map(open).collect::<Result<Vec<_>>>()?,
        first_input: read.parts.first().map_or(0, |part| part.source),
        options: &options,
        assignment,
        destination: Some(Destination {
            dataset,
            memory: None,
            roles: &roles,
            token_indexed: &token_indexed,
            most_work,
        }),
    };
    perform(&job, &read, progress)
}
