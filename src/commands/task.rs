use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use shardmill_pipeline::engine::{PlanFolder, worker};
use shardmill_write::Json;

use crate::report::{self, Status};

/// Run tasks of a plan, on any machine that reaches the plan's folder, the store and the sources
///
/// A task commits nothing, so it may be killed or run twice. One that has a result already is skipped.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  find job/tasks -type f | xargs -r -P 8 -n 1 shardmill task\n  \
                        shardmill task job/tasks/$SLURM_ARRAY_TASK_ID.json")]
pub struct Args {
    /// Files in the folder PLAN/tasks; - is for Spark's executors, which pass the task on stdin
    #[arg(required = true, value_name = "FILE")]
    tasks: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<Status> {
    for file in &args.tasks {
        if file == Path::new("-") {
            serve_executor()?;
        } else if !PlanFolder::run_task(file).map_err(|error| anyhow::anyhow!("{}: {error}", file.display()))? {
            report::note(format_args!("note: {} has a result already", file.display()));
        }
    }
    Ok(Status::Done)
}

/// Reads the job and the task as two lines, and prints lines of progress and then the result.
fn serve_executor() -> Result<()> {
    let line = || io::stdin().lines().next().context("expected two lines on stdin: a job and a task");
    let (order, task): (worker::Order, Json) = (serde_json::from_str(&line()??)?, serde_json::from_str(&line()??)?);
    let stop = order.stop()?;
    let gently = order.ends_gently().then(|| stop.clone());
    std::thread::spawn(|| {
        // Once the executor is gone, nobody would take the result.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        gently.map_or_else(|| std::process::exit(Status::Failed as i32), |stop| stop.request());
    });
    let report = |figures: &_| _ = serde_json::to_string(figures).map(|line| writeln!(io::stdout(), "{line}"));
    report::print(serde_json::to_string(&worker::work(&order, &task, &stop, report)?)?)
}
