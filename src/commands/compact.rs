use anyhow::Result;
use shardmill_pipeline::MonitorOptions;
use shardmill_pipeline::engine::EngineOptions;
use shardmill_sql::{At, find_dataset};
use shardmill_write::compact;

use crate::context::Context;
use crate::report::{self, Status, counted};

/// Merge small shards, cluster by time, flatten updates and drop expired rows
///
/// Writers do what query speed needs by themselves. This also rewrites every shard that holds a deleted or replaced
/// value, so that `gc` can remove it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardmill compact catalog")]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    engine: EngineOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let dataset = find_dataset(&context.catalog()?, &args.dataset, At::Head)?.dataset().clone();
    let dispatcher = context.dispatcher(&args.engine)?;
    let done = dispatcher.watch(&dataset, ("compact", ""), &args.monitor, |runner| compact(&dataset, runner))?;
    let (read, written) = (counted(done.shards_read as u64, "shard"), counted(done.shards_written as u64, "shard"));
    report::print(match done.version {
        _ if args.json => serde_json::to_string(&done)?,
        None => format!("{} needs no compaction.", dataset.name()),
        Some(version) => {
            let expired = counted(done.rows_expired, "expired row");
            format!("Rewrote {read} as {written} and dropped {expired}; {} is at version {version}.", dataset.name())
        }
    })?;
    Ok(Status::Done)
}
