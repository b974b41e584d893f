use anyhow::Result;
use serde_json::Value;
use shardmill_dataset::VersionInfo;
use shardmill_formats::output::Align::{Left, Right};
use shardmill_pipeline::status::describe_version;
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, count, time};

const EXAMPLES: &str = "\
Examples:
  shardmill history catalog
  shardmill history catalog --limit 10 --json";

/// List a dataset's versions, newest first
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// Show only the newest N versions
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let head = find_dataset(&context.catalog()?, &args.dataset, At::Head)?;
    let versions = head.dataset().history(args.limit.unwrap_or(usize::MAX))?;
    if args.json {
        report::print(Value::from_iter(versions.iter().map(describe_version)))?;
    } else {
        let columns = [
            ("version", Right),
            ("time", Left),
            ("user", Left),
            ("added", Right),
            ("changed", Right),
            ("removed", Right),
            ("rejected", Right),
            ("rows", Right),
            ("command", Left),
        ];
        report::print_table(columns, versions.into_iter().map(as_row))?;
    }
    Ok(Status::Done)
}

fn as_row(info: VersionInfo) -> [String; 9] {
    [
        info.version.to_string(),
        time(info.time),
        info.operation.user,
        count(info.rows_added),
        count(info.rows_changed),
        count(info.rows_removed),
        count(info.rows_rejected),
        count(info.totals.rows),
        format!("{} {}", info.operation.command, info.operation.detail),
    ]
}
