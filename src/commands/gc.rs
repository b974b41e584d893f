use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value};
use shardmill_dataset::GcOptions;
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, counted, size};

/// Remove old versions, and the files that only they or abandoned writes have
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardmill gc --dry-run\n  shardmill gc catalog --keep 0")]
pub struct Args {
    /// The datasets to clean up [default: all of them]
    datasets: Vec<String>,

    /// Keep the versions of this span, such as 12h or 30d; 0 keeps only the newest, and what is in use
    #[arg(long, value_name = "AGE", default_value = "7d", value_parser = shardmill_formats::parse_duration)]
    keep: Duration,

    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let catalog = context.catalog()?;
    let exact = |name: &String| Ok(find_dataset(&catalog, name, At::Head)?.dataset().name().to_owned());
    let names = if args.datasets.is_empty() {
        catalog.names()?
    } else {
        args.datasets.iter().map(exact).collect::<Result<_>>()?
    };
    let (mut results, mut status) = (Map::new(), Status::Done);
    for name in names {
        match catalog.dataset(&name)?.gc(GcOptions { keep: args.keep, dry_run: args.dry_run, ..GcOptions::default() }) {
            Err(error) => status = report::failure(&anyhow::anyhow!("{name}: {error}")),
            Ok(done) if args.json => _ = results.insert(name, serde_json::to_value(done)?),
            Ok(done) => {
                let verb = if args.dry_run { "would remove" } else { "removed" };
                let (versions, files) = (counted(done.versions, "version"), counted(done.files, "file"));
                report::print(format_args!("{name}: {verb} {versions} and {files} ({})", size(done.bytes)))?;
                if done.in_use > 0 {
                    let users = counted(done.in_use, "command");
                    report::note(format_args!(
                        "Kept what is in use by {users}: running, just killed, planned or to be resumed, or with a --hold."
                    ));
                }
            }
        }
    }
    if args.json {
        report::print(Value::Object(results))?;
    }
    Ok(status)
}
