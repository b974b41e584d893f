use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use shardmill_dataset::{ShardRecord, Snapshot};
use shardmill_formats::output::Align::Right;
use shardmill_sql::{At, Session, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, count, size};

const EXAMPLES: &str = "\
Examples:
  shardmill shards visits
  shardmill shards visits --where \"time >= '2026-03-01'\" --hold 12h --json";

/// List the shards of one version, for `scan` to read in parallel
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    version: Version,

    /// Leave out the shards whose bounds show that this is true for none of their rows
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The version that several processes read together.
#[derive(clap::Args)]
pub struct Version {
    /// The dataset's name
    dataset: String,

    /// Read this version, or the one that was the newest at this time
    #[arg(long, value_name = "VERSION|TIME")]
    at: Option<At>,

    /// Fail unless the dataset has this id, which one that was dropped and made again has not
    #[arg(long, value_name = "UUID")]
    id: Option<String>,

    /// Keep the version from `gc` for at least this long, such as 12h
    #[arg(long, value_name = "SPAN", value_parser = shardmill_formats::parse_duration)]
    hold: Option<Duration>,
}

impl Version {
    /// The version, and until when it is held, in seconds since 1970.
    pub fn open(&self, session: &Session) -> Result<(Snapshot, Option<u64>)> {
        let snapshot = find_dataset(session.catalog(), &self.dataset, self.at.unwrap_or_default())?;
        if let Some(id) = self.id.as_ref().filter(|id| **id != snapshot.uuid().to_string()) {
            anyhow::bail!("{} is not dataset {id}, which must have been dropped; read it afresh", self.dataset);
        }
        // As for any query, a store that can only be read is still read.
        let unheld = |error: &_| report::note(format_args!("note: the version is not kept from gc: {error}"));
        let span = self.hold.filter(|span| !span.is_zero());
        let held_until = span.and_then(|span| snapshot.lease(span).inspect_err(unheld).ok());
        Ok((snapshot, held_until))
    }
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let mut session = context.session(At::default())?;
    let (snapshot, held_until) = args.version.open(&session)?;
    let shards = session.shards_for(&snapshot, args.condition.as_deref())?;
    if args.json {
        let columns = snapshot.columns().iter().map(|column| json!({"name": column.name, "type": column.column_type}));
        let shards = shards.iter().map(|shard| json!({"id": shard.id, "rows": shard.live_rows()}));
        report::print(json!({
            "store": session.catalog().store().locate("").trim_end_matches('/'),
            "dataset": snapshot.dataset().name(),
            "id": snapshot.uuid().to_string(),
            "version": snapshot.version(),
            "held_until": held_until,
            "columns": Value::from_iter(columns),
            "shards": Value::from_iter(shards),
        }))?;
    } else {
        let columns = [("shard", Right), ("rows", Right), ("layers", Right), ("size", Right)];
        report::print_table(columns, shards.iter().map(|shard| as_row(shard)))?;
    }
    Ok(Status::Done)
}

fn as_row(shard: &ShardRecord) -> [String; 4] {
    [shard.id.0.to_string(), count(shard.live_rows()), shard.layers.len().to_string(), size(shard.stored_bytes())]
}
