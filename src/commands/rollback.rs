use anyhow::Result;
use serde_json::json;
use shardmill_pipeline::rollout::Groups;
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, counted};

/// Make a new version with the rows and columns of an earlier one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardmill rollback catalog 41\n  shardmill rollback catalog 2026-01-31T09:00:00Z")]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// The version to go back to, or a time at which it was the newest
    #[arg(value_name = "VERSION|TIME")]
    to: At,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let earlier = find_dataset(&context.catalog()?, &args.dataset, args.to)?;
    let restored = earlier.roll_back_to()?;
    let (name, version, rows) = (restored.dataset().name(), restored.version(), restored.info().totals.rows);
    report::print(match args.json {
        true => json!({"dataset": name, "version": version, "restored": earlier.version(), "rows": rows}).to_string(),
        false => {
            format!("Version {version} of {name} has the {} of version {}.", counted(rows, "row"), earlier.version())
        }
    })?;
    report::note_if_unpublished(name, version, restored.published_version());
    // Whoever rolls back in an emergency must not take the replicas for mended.
    let groups: Vec<_> = Groups::read(&restored)?.1.versions.into_keys().collect();
    if !groups.is_empty() {
        let command = format!("shardmill rollout {name} --groups {}", groups.join(","));
        report::note(format_args!("note: groups of replicas keep their versions until a rollout, such as `{command}`"));
    }
    Ok(Status::Done)
}
