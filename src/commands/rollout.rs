use anyhow::Result;
use serde_json::json;
use shardmill_pipeline::Stop;
use shardmill_pipeline::rollout::{self, Request, RolloutOptions};
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status};

const EXAMPLES: &str = "\
Examples:
  shardmill rollout catalog --groups canary,main --check \"select count(*) > 1000 from catalog\"
  shardmill rollout catalog --groups canary,main --follow
  shardmill rollout catalog --groups canary,main --to 41";

/// Move groups of replicas to a version, one group after another
///
/// Waits until each replica that `serve --group` has started has fetched, verified and switched, and runs the checks.
/// If anything fails, every group goes back to where it was. A killed rollout is resumed by running it again.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    #[command(flatten)]
    options: RolloutOptions,

    /// The version to move them to, or a time at which it was the newest [default: the newest published version]
    #[arg(long, value_name = "VERSION|TIME")]
    to: Option<At>,

    /// Go on until Ctrl-C, and roll out each later version in the same way
    #[arg(long, conflicts_with_all = ["to", "force", "json"])]
    follow: bool,

    /// Roll out a version that is unpublished, or built on one that failed a check; the checks still run
    #[arg(long)]
    force: bool,

    /// Forget these groups, whose replicas are gone for good, so that gc can remove their versions
    #[arg(long, conflicts_with_all = ["to", "force", "follow", "json"])]
    retire: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let (catalog, stop) = (context.catalog()?, Stop::on_signals()?);
    let target = find_dataset(&catalog, &args.dataset, args.to.unwrap_or_default())?;
    let (dataset, version) = (target.dataset().clone(), target.version());
    let (options, memory) = (&args.options, context.budget());
    let request = Request { options, force: args.force, catalog: &catalog, memory, stop: &stop, say: &report::note };
    if args.retire {
        rollout::retire(&target, &options.groups)?;
        report::print(format_args!("{} no longer keeps a version for {}.", dataset.name(), options.groups.join(", ")))?;
        return Ok(Status::Done);
    }
    if args.follow {
        drop(target);
        rollout::follow(&dataset, &request);
        return Ok(Status::Done);
    }
    rollout::roll_out(&target, &request)?;
    report::print(match args.json {
        true => json!({ "dataset": dataset.name(), "version": version, "groups": options.groups }).to_string(),
        false => format!("Version {version} of {} is rolled out to {}.", dataset.name(), options.groups.join(", ")),
    })?;
    Ok(Status::Done)
}
