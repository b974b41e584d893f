use anyhow::Result;
use serde_json::json;
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status};

/// Publish a dataset's newest version, although `run` has held it back
///
/// No check is run. To discard that version instead, roll back to the published one.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardmill publish catalog")]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let head = find_dataset(&context.catalog()?, &args.dataset, At::Head)?;
    let (name, committed) = (head.dataset().name(), head.published_version() != head.version());
    let version = if committed { head.publish()?.published_version() } else { head.version() };
    report::print(match committed {
        _ if args.json => json!({"dataset": name, "version": version, "committed": committed}).to_string(),
        true => format!("Published {name}; readers now see version {version}."),
        false => format!("Version {version} of {name} is already published."),
    })?;
    Ok(Status::Done)
}
