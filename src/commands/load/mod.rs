pub mod summary;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use shardmill_dataset::Dataset;
use shardmill_pipeline::MonitorOptions;
use shardmill_pipeline::engine::EngineOptions;
use shardmill_pipeline::options::LoadOptions;
use shardmill_pipeline::tables::Purpose;
use shardmill_sql::At;
use shardmill_write::{Summary, load};

use crate::commands::sources;
use crate::context::Context;
use crate::report::{self, Status, Usage};

const EXAMPLES: &str = "\
Examples:
  shardmill load visits visits.tsv --time time
  shardmill load events 'logs/*.jsonl.gz' --text message
  shardmill load sales export.csv --type price='decimal(10,2)' --max-rejects 100
  shardmill load catalog products.csv --key sku
  shardmill load catalog nightly.csv --replace --as-of 2026-01-31T02:00:00Z
  shardmill load users 'postgres://app@db/shop?table=users&watermark=updated_at' --key id
  psql -c 'copy users to stdout csv header' | shardmill load users -";

/// Load files or database tables into a dataset, creating it if need be
///
/// Reads CSV, TSV, JSON, JSON Lines, access logs, Parquet and Arrow, also compressed, and Imhotep's shards.
/// Types follow from all values. Either every new row is committed as one version, or nothing is. Content that was
/// loaded before is skipped, and of a log that has grown only the rest is read.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// Files, folders, globs, http(s) URLs, postgres://, mysql:// and hbase:// tables, or - for stdin [default: stdin, if it
    /// is a pipe]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: LoadOptions,

    #[command(flatten)]
    engine: EngineOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let started = Instant::now();
    let advice = "name a dataset and then what to load, as in: shardmill load visits visits.csv";
    let names = sources::or_stdin(args.sources, advice)?;
    let is_pipe =
        |source: &String| source == "-" || std::fs::metadata(source).is_ok_and(|it| !it.is_file() && !it.is_dir());
    if context.is_planned() && names.iter().any(is_pipe) {
        let advice = "`commit` could not read standard input or a pipe again; save it as a file, and plan that";
        return Err(Usage(advice.into()).into());
    }
    let (dataset, dispatcher) = (context.catalog()?.dataset(&args.dataset)?, context.dispatcher(&args.engine)?);
    let transform = args.options.open_transform(Path::new("."), || context.session(At::Newest))?;
    let sources = sources::gather(&dataset, &names, Purpose::Load(&args.options, args.options.mode()), context)?;
    let request =
        sources.complete_load(args.options.request(&dataset, sources.locations.clone(), transform.as_deref())?);
    let job = ("load", &*names.join("\n"));
    let summary = dispatcher.watch(&dataset, job, &args.monitor, |runner| load(&dataset, &request, runner))?;
    conclude(&dataset, &summary, args.json, || summary::print(&summary, started.elapsed(), context))
}

/// Prints a job's summary, and gives its exit status.
pub fn conclude(
    dataset: &Dataset,
    summary: &Summary,
    json: bool,
    print: impl FnOnce() -> Result<()>,
) -> Result<Status> {
    let printed = if json { report::print(serde_json::to_string(summary)?) } else { print() };
    // The rows are committed, and the status must say so even if nobody reads the summary.
    if let Err(error) = printed {
        report::failure(&error);
    }
    if let Ok(Some(head)) = dataset.head() {
        report::note_if_unpublished(dataset.name(), head.version(), head.published_version());
        for column in shardmill_sql::Unfinished::of(&head).iter().flatten() {
            let advice = if column.pending > 0 { "; `shardmill derive` or `run` computes those" } else { "" };
            report::note(format_args!("note: {column}{advice}"));
        }
    }
    Ok(if summary.rows_rejected > 0 { Status::SetAside } else { Status::Done })
}
