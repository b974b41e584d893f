use std::fs::{File, TryLockError};
use std::path::PathBuf;

use anyhow::Result;
use shardmill_pipeline::engine::EngineOptions;
use shardmill_pipeline::run::{DatasetReport, Outcome, Run};
use shardmill_pipeline::{MonitorOptions, PIPELINE_FILE, Pipeline, Stop};

use crate::context::Context;
use crate::report::{self, Status, counted};

const NOTES_SHOWN: usize = 12;

const EXAMPLES: &str = "\
Examples:
  shardmill run
  shardmill run --follow
  shardmill run pipelines/shop.toml --dry-run";

/// Bring the datasets of a pipeline file up to date
///
/// Loads, updates, derives and builds only what is out of date, each dataset after those that it reads. A new
/// version is published once its derived columns are complete and its checks pass.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The pipeline file, or the folder that holds its shardmill.toml
    #[arg(default_value = PIPELINE_FILE)]
    file: PathBuf,

    /// Say what would run and why, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Keep running: read streams as they flow, and redo whatever else falls out of date
    #[arg(long, conflicts_with = "dry_run")]
    follow: bool,

    /// With --follow, how often to look at files and other datasets
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = shardmill_formats::parse_duration)]
    every: std::time::Duration,

    /// Compute the rows again for which a derived column has failed
    #[arg(long)]
    retry_failed: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    engine: EngineOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let pipeline = Pipeline::open(if args.file.is_dir() { args.file.join(PIPELINE_FILE) } else { args.file })?;
    context.use_pipeline(&pipeline);
    let _turn = (!args.dry_run).then(|| wait_for_turn(&pipeline)).transpose()?;
    let run = Run {
        pipeline: &pipeline,
        catalog: &if args.follow { context.lasting_catalog() } else { context.catalog() }?,
        dispatcher: &context.dispatcher(&args.engine)?,
        memory: context.budget(),
        monitor: &args.monitor,
        stop: &Stop::on_signals()?,
        sightings: &Default::default(),
        waits_for_quiet: !args.follow,
        dry_run: args.dry_run,
        retry_failed: args.retry_failed,
    };
    // The work goes on even if nobody reads of it.
    let say = |printed: Result<()>| printed.err().map(|error| report::failure(&error));
    if args.follow {
        run.follow(args.every, &|report| {
            say(match report.outcome {
                _ if args.json => serde_json::to_string(report).map_err(Into::into).and_then(report::print),
                Outcome::UpToDate => {
                    report.notes.iter().for_each(|note| report::note(format_args!("note: {}: {note}", report.dataset)));
                    Ok(())
                }
                _ => print(report, false),
            });
        });
        return Ok(Status::Done);
    }
    let mut reports = Vec::new();
    for report in run.datasets() {
        if !args.json {
            say(print(&report, args.dry_run));
        }
        reports.push(report);
    }
    if args.json {
        say(report::print(serde_json::to_string(&reports)?));
    }
    Ok(status_of(&reports))
}

pub fn status_of(reports: &[DatasetReport]) -> Status {
    match () {
        () if reports.iter().any(|report| report.error.is_some()) => Status::Failed,
        () if reports.iter().any(|report| report.rows_set_aside + report.files_set_aside > 0) => Status::SetAside,
        () => Status::Done,
    }
}

/// Runs of one file take turns, as when cron starts the next too early. The lock ends with the process.
fn wait_for_turn(pipeline: &Pipeline) -> Result<File> {
    let file = File::open(pipeline.path())?;
    // A file system without locks is no reason to fail: commits are safe without them.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        report::note(format_args!("note: waiting for another run of {} to end", pipeline.path().display()));
        file.lock()?;
    }
    Ok(file)
}

pub fn print(report: &DatasetReport, dry_run: bool) -> Result<()> {
    let DatasetReport { dataset, version, published_version, notes, .. } = report;
    let state = format!("version {version}, {}", counted(report.rows, "row"));
    let mut lines = vec![match report.outcome {
        Outcome::UpToDate => format!("{dataset}: up to date ({state})"),
        Outcome::Updated if dry_run => format!("{dataset}: out of date"),
        Outcome::Updated => format!("{dataset}: {state}"),
        Outcome::Failed => format!("{dataset}: failed"),
        Outcome::Skipped => format!("{dataset}: skipped, because {}", report.error.as_deref().unwrap_or_default()),
    }];
    for step in &report.steps {
        lines.push(format!("  {}{} ({})", if dry_run { "would run " } else { "" }, step.step, step.reason));
        lines.extend(step.result.iter().flat_map(|result| result.lines()).map(|line| format!("    {line}")));
    }
    let printed = report::print(lines.join("\n"));
    notes.iter().take(NOTES_SHOWN).for_each(|note| report::note(format_args!("note: {dataset}: {note}")));
    if notes.len() > NOTES_SHOWN {
        report::note(format_args!("note: and {} more; --json lists them all", notes.len() - NOTES_SHOWN));
    }
    if let (Outcome::Failed, Some(error)) = (report.outcome, &report.error) {
        report::note(format_args!("error: {dataset}: {error}"));
        report::note_if_unpublished(dataset, *version, *published_version);
    }
    printed
}
