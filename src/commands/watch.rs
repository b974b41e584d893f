use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use shardmill_pipeline::inbox::InboxOptions;
use shardmill_pipeline::run::{DatasetReport, Outcome, Run, Watcher};
use shardmill_pipeline::{MonitorOptions, PIPELINE_FILE, Pipeline, Stop};

use crate::commands::run::{print, status_of};
use crate::context::Context;
use crate::report::{self, Status};

const EXAMPLES: &str = "\
Examples:
  shardmill watch inbox                  # takes inbox/incoming/DATASET/FILE
  shardmill watch s3://shop/inbox --ready --on-version ./notify.sh
  shardmill watch inbox --once           # from cron";

/// Apply the files that other systems drop in a folder, each exactly once
///
/// INBOX/incoming/DATASET/FILE is loaded, or applied as an update where the dataset has a key, and then moved to
/// done/, or to failed/ beside a report. A name that starts with baseline, adds, updates or deletes carries that
/// action. A dataset's options, and the steps that follow, come from the pipeline file.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder, or an s3:// or hdfs:// URL
    inbox: String,

    /// Make one pass and end, with status 3 if a file was set aside
    #[arg(long)]
    once: bool,

    /// The pipeline file [default: shardmill.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Run this after each new version, with SHARDMILL_DATASET, SHARDMILL_VERSION and SHARDMILL_ROWS set
    #[arg(long, value_name = "COMMAND")]
    on_version: Option<String>,

    /// How often to look for files
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = shardmill_formats::parse_duration)]
    every: Duration,

    /// Print a line of JSON for each dataset that is worked on
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: InboxOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let file = args.file.as_deref().or(Some(Path::new(PIPELINE_FILE)).filter(|usual| usual.exists()));
    let pipeline = file.map_or_else(|| Ok(Pipeline::empty()), Pipeline::open)?;
    context.use_pipeline(&pipeline);
    let run = Run {
        pipeline: &pipeline,
        catalog: &if args.once { context.catalog() } else { context.lasting_catalog() }?,
        dispatcher: &Default::default(),
        memory: context.budget(),
        monitor: &args.monitor,
        stop: &Stop::on_signals()?,
        sightings: &Default::default(),
        waits_for_quiet: args.once,
        dry_run: false,
        retry_failed: false,
    };
    let tell = |report: &DatasetReport| {
        let printed = match report.outcome {
            Outcome::UpToDate if !args.once => Ok(()),
            _ if args.json => serde_json::to_string(report).map_err(Into::into).and_then(report::print),
            _ => print(report, false),
        };
        // The work goes on even if nobody reads of it.
        printed.err().map(|error| report::failure(&error));
    };
    let (mut watcher, mut reports) =
        (Watcher::new(&run, &args.inbox, &args.options, args.on_version.as_ref()), Vec::new());
    watcher.pass(true, |report| {
        tell(report);
        reports.push(report.clone());
    })?;
    if args.once {
        return Ok(status_of(&reports));
    }
    let mut last_error = None;
    while !run.stop.sleep(args.every) {
        let error = watcher.pass(false, tell).err().map(|error| error.to_string());
        if let Some(new) = error.as_ref().filter(|_| error != last_error) {
            report::note(format_args!("error: {new}"));
        }
        last_error = error;
    }
    Ok(Status::Done)
}
