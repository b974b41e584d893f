use std::io::{IsTerminal, stdin};

use anyhow::{Result, bail};
use serde_json::json;

use crate::context::Context;
use crate::report::{self, Status};

/// Remove a dataset with all its versions. This cannot be undone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardmill drop scratch")]
pub struct Args {
    /// Its exact name
    dataset: String,

    /// Do not ask first, as it does on a terminal
    #[arg(long, short)]
    yes: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let (name, dataset) = (&args.dataset, context.catalog()?.dataset(&args.dataset)?);
    if !args.yes && stdin().is_terminal() {
        report::note(format_args!("Remove {name} and all its versions for good? [y/N]"));
        if !stdin().lines().next().transpose()?.is_some_and(|answer| matches!(answer.trim(), "y" | "Y" | "yes")) {
            bail!("nothing was removed");
        }
    }
    if !dataset.drop_all()? {
        bail!("there is no dataset {name:?} in {}; `shardmill list` has the exact names", context.store());
    }
    report::print(if args.json {
        json!({"dataset": name, "dropped": true}).to_string()
    } else {
        format!("Dropped {name}.")
    })?;
    Ok(Status::Done)
}
