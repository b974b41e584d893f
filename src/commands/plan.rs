//! `plan` and `commit`. Both run another command: the first up to its tasks, the second on from their results.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use shardmill_pipeline::engine::{Invocation, PlanFolder};

use super::Command;
use crate::cli::Cli;
use crate::context::Context;
use crate::report::{self, Status, Usage, counted};

const EXAMPLES: &str = "\
Examples:
  shardmill plan job load visits /data/visits.csv --tasks 100
  find job/tasks -type f | xargs -r -P 8 -n 1 shardmill task
  shardmill commit job";

/// Write a command's tasks as files, for any scheduler to run
///
/// It takes load, derive, compact, export and hbase backfill. The tasks are PLAN/tasks/0.json, 1.json and so on.
/// A command that needs no task is simply carried out.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct PlanArgs {
    /// A new folder, which the machines that run tasks must reach
    #[arg(value_name = "PLAN")]
    folder: PathBuf,

    /// The command, as it would follow `shardmill`
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

/// Finish a planned command from the results of its tasks, and remove the plan
///
/// Some jobs need further tasks, as when a late value changes a column's type or rows have changed meanwhile. Those
/// run on this machine, unless they are planned in turn.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct CommitArgs {
    /// The folder that `plan` has made
    #[arg(value_name = "PLAN")]
    folder: PathBuf,

    /// Write further tasks to PLAN/tasks, and leave the plan in place until none is needed
    #[arg(long)]
    replan: bool,

    /// Commit nothing: remove the plan, and let `gc` have its files
    #[arg(long, conflicts_with = "replan")]
    abandon: bool,
}

pub fn plan(args: PlanArgs, outer: &Context) -> Result<Status> {
    let may_have_token =
        |argument: &str| argument.starts_with("http") && argument.contains("://") && argument.contains('?');
    if args.command.iter().any(|argument| report::has_password(argument) || may_have_token(argument)) {
        bail!(Usage("a plan is written to disk, so its URLs may hold no password or token; use a variable, or download the file".to_owned()));
    }
    let (command, context) = parse(&args.command)?;
    let context = context.within(outer);
    let (folder, store) = (std::env::current_dir()?, context.locate_store()?.to_owned());
    let plan = Arc::new(PlanFolder::create(&args.folder, Invocation { arguments: args.command, folder, store })?);
    Ok(match follow(&plan, command, context)? {
        Some(status) => plan.write_empty().map(|()| status)?,
        None => Status::Done,
    })
}

pub fn commit(args: &CommitArgs) -> Result<Status> {
    if args.abandon {
        return Ok(PlanFolder::abandon(&args.folder).map(|()| Status::Done)?);
    }
    let plan = Arc::new(PlanFolder::open(&args.folder, !args.replan)?);
    if plan.job().is_none() {
        report::note("The command needed no task, so `plan` has carried it out.");
        return Ok(plan.remove().map(|()| Status::Done)?);
    }
    let Invocation { arguments, folder, .. } = plan.command();
    std::env::set_current_dir(folder)
        .with_context(|| format!("cannot enter {}, where it was planned", folder.display()))?;
    let (command, context) = parse(arguments)?;
    Ok(match follow(&plan, command, context)? {
        Some(Status::Failed) => Status::Failed,
        Some(status) => plan.remove().map(|()| status)?,
        None => Status::Done,
    })
}

fn parse(arguments: &[String]) -> Result<(Command, Context)> {
    let Cli { context, command } = Cli::read(["shardmill".into()].into_iter().chain(arguments.iter().map(Into::into)));
    match command {
        Command::Load(_) | Command::Derive(_) | Command::Compact(_) | Command::Export(_) | Command::Hbase(_) => {
            Ok((command, context))
        }
        _ => bail!(Usage("only load, derive, compact, export and hbase backfill have tasks to plan".to_owned())),
    }
}

/// The command's status, or `None` if it has come to tasks, which are now planned.
fn follow(plan: &Arc<PlanFolder>, command: Command, context: Context) -> Result<Option<Status>> {
    let outcome = command.run(&context.following(plan.clone()));
    let Some(tasks) = plan.planned_tasks() else { return outcome.map(Some) };
    let tasks = counted(tasks as u64, "task");
    report::note(format_args!("Planned {tasks}. Run each with `shardmill task`, and then `shardmill commit`."));
    Ok(None)
}
