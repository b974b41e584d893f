use anyhow::Result;
use serde_json::json;
use shardmill_formats::output::Align::{Left, Right};
use shardmill_sql::{At, ColumnProfile, find_dataset};

use crate::commands::list;
use crate::context::Context;
use crate::report::{self, Status, count, counted, size};

const EXAMPLES: &str = "\
Examples:
  shardmill describe visits
  shardmill describe visits --at 3 --json";

/// Show each column's type, distinct values, NULLs and stored size
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// Describe this version, or the one that was the newest at this time
    #[arg(long, value_name = "VERSION|TIME")]
    at: Option<At>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let mut session = context.session(At::Newest)?;
    let snapshot = find_dataset(session.catalog(), &args.dataset, args.at.unwrap_or_default())?;
    let profiles = session.describe(&snapshot)?;
    if args.json {
        let column = |profile: &ColumnProfile| {
            json!({
                "name": profile.column.name,
                "type": profile.column.column_type,
                "word_index": profile.column.token_index,
                "distinct": profile.distinct,
                "nulls": profile.nulls,
                "bytes": profile.stored_bytes,
            })
        };
        let mut summary = list::summary(&snapshot);
        summary["columns"] = profiles.iter().map(column).collect();
        summary["key"] = snapshot.key_columns().iter().map(|column| column.name.as_str()).collect();
        summary["order_column"] = json!(snapshot.order_column().map(|column| &column.name));
        summary["retention_seconds"] = json!(snapshot.retention());
        report::print(summary)?;
        return Ok(Status::Done);
    }

    let totals = snapshot.info().totals;
    let rejects = if totals.rejects > 0 { format!(", {}", counted(totals.rejects, "reject")) } else { String::new() };
    let retention = snapshot.retention().map(|seconds| format!("; rows are kept for {}", report::age(seconds)));
    report::print(format_args!(
        "{}, version {}: {} in {}, {}{rejects}{}\n",
        snapshot.dataset().name(),
        snapshot.version(),
        counted(totals.rows, "row"),
        counted(totals.shards, "shard"),
        size(totals.bytes),
        retention.unwrap_or_default(),
    ))?;
    let row = |ColumnProfile { column, distinct, nulls, stored_bytes }: ColumnProfile| {
        let roles = [
            (snapshot.key_columns().contains(&&column), "key"),
            (snapshot.order_column() == Some(&column), "order"),
            (snapshot.time_column() == Some(&column), "time"),
            (column.token_index, "words"),
        ];
        let roles: Vec<_> = roles.into_iter().filter_map(|(has, role)| has.then_some(role)).collect();
        let role = if roles.is_empty() { String::new() } else { format!(" ({})", roles.join(", ")) };
        [column.name, format!("{}{role}", column.column_type), count(distinct), count(nulls), size(stored_bytes)]
    };
    let columns = [("column", Left), ("type", Left), ("distinct", Right), ("nulls", Right), ("stored", Right)];
    report::print_table(columns, profiles.into_iter().map(row))?;
    Ok(Status::Done)
}
