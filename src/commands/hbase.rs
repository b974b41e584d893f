use std::path::PathBuf;

use anyhow::Result;
use shardmill_pipeline::Stop;
use shardmill_pipeline::engine::EngineOptions;
use shardmill_pipeline::hbase::{self, Config, Counter, Summary};

use crate::context::Context;
use crate::report::{self, Status, Usage, count, counted};

const EXAMPLES: &str = "\
Examples:
  shardmill hbase backfill --config application.conf --dry-run
  shardmill hbase backfill --config application.conf
  shardmill hbase backfill --config application.conf --engine spark://master:7077";

/// Work on HBase tables in place; `load` and `sync` also take hbase:// addresses
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Backfill(BackfillArgs),
}

/// Make new biometric templates with your own programs, as GBDS Batch Operations does
///
/// Each result is stored with a flag, so running it again skips the finished rows. SIGTERM stops it once the rows that
/// it has begun are stored. A password is in HBASE_PASSWORD.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
struct BackfillArgs {
    /// GBDS's HOCON file, with a `shardmill { }` block
    #[arg(long, value_name = "FILE", default_value = "application.conf")]
    config: PathBuf,

    /// Count what would be done. No program is run, and nothing is written to HBase
    #[arg(long)]
    dry_run: bool,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    engine: EngineOptions,
}

pub fn run(Args { command: Command::Backfill(args) }: Args, context: &Context) -> Result<Status> {
    let explained = |error| match error {
        hbase::Error::Config(problem) => anyhow::Error::from(Usage(problem)),
        other => other.into(),
    };
    let config = Config::read(&args.config, args.dry_run).map_err(explained)?;
    if !config.unused.is_empty() {
        report::note(format_args!("note: these settings are unused here: {}", config.unused.join(", ")));
    }
    let (dispatcher, stop) = (context.dispatcher(&args.engine)?, &Stop::on_signals()?);
    let job = |runner: &_| hbase::backfill(&config, runner, stop);
    let summary = dispatcher.run((None, "hbase backfill"), (config.runner(), stop), job).map_err(explained)?;

    let figure = |counter| summary.tally.get(counter);
    report::print(if args.json { json(&summary, args.dry_run).to_string() } else { describe(&summary, args.dry_run) })?;
    if figure(Counter::XmlKept) > 0 {
        let people = count(figure(Counter::XmlKept));
        report::note(format_args!(
            "note: the XML of {people} people keeps templates; {} says why",
            summary.log.display()
        ));
    }
    if figure(Counter::Scanned) > 0 && figure(Counter::Empty) == figure(Counter::Scanned) {
        report::note("note: no row has an image or a template; check `images` and `templates` in the shardmill block");
    }
    let Some(first) = &summary.first_failure else { return Ok(Status::Done) };
    let (log, first) = (summary.log.display(), first.replace(char::is_control, " "));
    report::note(format_args!("note: {log} lists the unfinished rows, which the next run tries again. {first}"));
    Ok(Status::SetAside)
}

fn json(summary: &Summary, is_dry_run: bool) -> serde_json::Value {
    let figures = summary.tally.iter().map(|(counter, amount)| (counter.name(), amount.into()));
    figures.chain([("stopped", serde_json::Value::from(summary.is_stopped)), ("dry_run", is_dry_run.into())]).collect()
}

fn describe(summary: &Summary, is_dry_run: bool) -> String {
    let figure = |counter| summary.tally.get(counter);
    let people = figure(Counter::People);
    format!(
        "{} {} for {} and {} {}. Of {} scanned, {} were done before, {} have no biometrics, {} failed and {} kept changing.{}",
        if is_dry_run { "Would save" } else { "Saved" },
        counted(figure(Counter::Saved), "template"),
        counted(figure(Counter::Transactions), "transaction"),
        count(people),
        if people == 1 { "person" } else { "people" },
        counted(figure(Counter::Scanned), "row"),
        count(figure(Counter::Skipped)),
        count(figure(Counter::Empty)),
        count(figure(Counter::Failed)),
        count(figure(Counter::Changed)),
        if summary.is_stopped { " It was stopped; the next run goes on from here." } else { "" },
    )
}
