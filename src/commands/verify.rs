use anyhow::Result;
use serde_json::{Value, json};
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, counted, size};

const EXAMPLES: &str = "\
Examples:
  shardmill verify
  shardmill verify catalog --json";

/// Read every stored file of every version, and check its checksums
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The datasets to check [default: all of them]
    datasets: Vec<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let catalog = context.uncached_catalog()?;
    let all = args.datasets.is_empty();
    let (mut results, mut status) = (Vec::new(), Status::Done);
    for name in if all { catalog.names()? } else { args.datasets } {
        // By its exact name first, because a dataset that cannot be opened must still be checked.
        let found = match catalog.dataset(&name)?.verify()? {
            None if !all => find_dataset(&catalog, &name, At::Head)?.dataset().verify()?,
            found => found,
        };
        let Some(found) = found else { continue };
        let problems: Vec<_> = found.problems.iter().map(ToString::to_string).collect();
        if !problems.is_empty() {
            status = Status::Failed;
        }
        if !args.json {
            problems.iter().for_each(|problem| report::note(format_args!("error: {problem}")));
            let verdict =
                if problems.is_empty() { "ok".to_owned() } else { counted(problems.len() as u64, "bad file") };
            let (versions, layers) = (counted(found.versions, "version"), counted(found.layers, "layer"));
            report::print(format_args!("{name}: {verdict} ({versions}, {layers}, {})", size(found.bytes)))?;
        }
        results.push(json!({
            "dataset": name,
            "versions": found.versions,
            "layers": found.layers,
            "bytes": found.bytes,
            "problems": problems,
        }));
    }
    if args.json {
        report::print(Value::from(results))?;
    } else if results.is_empty() {
        report::note(format_args!("There are no datasets in {}.", context.store()));
    }
    Ok(status)
}
