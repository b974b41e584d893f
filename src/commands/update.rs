use std::time::Instant;

use anyhow::Result;
use shardmill_pipeline::options::UpdateOptions;
use shardmill_pipeline::tables::Purpose;
use shardmill_pipeline::{Monitor, MonitorOptions};
use shardmill_write::update;

use crate::commands::load::{conclude, summary};
use crate::commands::sources;
use crate::context::Context;
use crate::report::Status;

const EXAMPLES: &str = r#"Examples:
  shardmill update catalog prices.csv
  shardmill update catalog discontinued.csv --action delete
  echo '{"sku": "A1", "note": null, "tags": {"$add": ["sale"]}}' | shardmill update catalog
  shardmill update users 'mysql://app@db/shop?table=users&watermark=updated_at'
  shardmill update customers debezium-events.jsonl"#;

/// Change, add and delete rows by key
///
/// Reads the same formats as load, and Debezium change events. A merge changes the columns that a row
/// gives and keeps the others; JSON's null and an empty cell clear a value. Either all changes are
/// committed as one version, or none is. An update is never skipped for having been applied before.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A dataset that was loaded with --key
    dataset: String,

    /// Files, folders, globs, URLs, database tables, or - for stdin, applied in this order [default: stdin, if it is a pipe]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: UpdateOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let started = Instant::now();
    let advice = "name a dataset and then the changes, as in: shardmill update catalog prices.csv";
    let names = sources::or_stdin(args.sources, advice)?;
    let dataset = context.catalog()?.dataset(&args.dataset)?;
    let sources = sources::gather(&dataset, &names, Purpose::Update, context)?;
    let request = sources.complete_update(args.options.request(sources.locations.clone()));
    let summary = Monitor::watch(&dataset, "update", &args.monitor, |runner| update(&dataset, &request, runner))?;
    conclude(&dataset, &summary, args.json, || summary::print_update(&summary, started.elapsed(), context))
}
