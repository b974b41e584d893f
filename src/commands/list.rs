use anyhow::Result;
use serde_json::{Value, json};
use shardmill_dataset::Snapshot;
use shardmill_formats::output::Align::{Left, Right};

use crate::context::Context;
use crate::report::{self, Status, count, size, time};

const EXAMPLES: &str = "\
Examples:
  shardmill list
  shardmill list --store s3://lake/shardmill --json";

/// List the datasets of the store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let catalog = context.catalog()?;
    let (mut datasets, mut status) = (Vec::new(), Status::Done);
    for name in catalog.names()? {
        match catalog.dataset(&name)?.head() {
            Ok(head) => datasets.extend(head),
            // One damaged dataset does not hide the others.
            Err(error) => status = report::failure(&error.into()),
        }
    }
    if args.json {
        report::print(Value::from_iter(datasets.iter().map(summary)))?;
    } else if datasets.is_empty() {
        report::note(format_args!("There are no datasets in {}. Make one: shardmill load NAME FILE", context.store()));
    } else {
        let columns = [
            ("dataset", Left),
            ("version", Right),
            ("rows", Right),
            ("columns", Right),
            ("size", Right),
            ("changed", Left),
        ];
        let row = |head: &Snapshot| {
            let (name, totals) = (head.dataset().name().to_owned(), head.info().totals);
            let version = head.version().to_string();
            [name, version, count(totals.rows), count(totals.columns), size(totals.bytes), time(head.info().time)]
        };
        report::print_table(columns, datasets.iter().map(row))?;
    }
    Ok(status)
}

/// What `--json` says of a version as a whole.
pub fn summary(snapshot: &Snapshot) -> Value {
    let totals = snapshot.info().totals;
    json!({
        "dataset": snapshot.dataset().name(),
        "uuid": snapshot.uuid(),
        "version": snapshot.version(),
        "changed": time(snapshot.info().time),
        "rows": totals.rows,
        "columns": totals.columns,
        "shards": totals.shards,
        "bytes": totals.bytes,
        "rejects": totals.rejects,
        "time_column": snapshot.time_column().map(|column| &column.name),
    })
}
