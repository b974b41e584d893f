use std::io::Write;
use std::path::Path;

use anyhow::Result;
use shardmill_pipeline::sync::{self, Destination, Sync, SyncOptions, Totals};
use shardmill_pipeline::{Monitor, MonitorOptions, Stop};
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, Usage};

const EXAMPLES: &str = "\
Examples:
  shardmill sync catalog opensearch://localhost:9200/catalog --follow
  shardmill sync catalog opensearch://me@a:9200,b:9200/catalog --ca-file ca.pem --rebuild
  shardmill sync catalog kafka://localhost:9092/catalog --columns price,stock --where 'stock > 0'
  shardmill sync events s3://lake/events";

/// Send what has changed to a search engine, Kafka, a database, HBase or a data lake
///
/// The first sync sends every row. Later ones send adds, changes and deletes, and go on where an interrupted one ended.
/// A password is in SHARDMILL_SYNC_PASSWORD, and a search engine's API key in SHARDMILL_SYNC_API_KEY.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// opensearch://HOST:PORT/INDEX, elasticsearch://, kafka://HOST:PORT/TOPIC, postgres://, mysql://, hbase://, or a
    /// folder, s3:// or hdfs:// for Parquet
    target: String,

    /// Keep running, and send each new version
    #[arg(long, group = "mode")]
    follow: bool,

    /// Send every row, and remove all others from the target
    #[arg(long, group = "mode")]
    full: bool,

    /// Fill a new index, catch up, compare, and then give it the old one's alias
    #[arg(long, group = "mode")]
    rebuild: bool,

    /// Compare every document with its row, and repair those that differ
    #[arg(long, group = "mode")]
    verify: bool,

    /// Print the keys that the target has refused, and why, as JSON Lines
    #[arg(long, group = "mode")]
    rejects: bool,

    /// Remove the target's cursor, which holds back gc and retention. The target stays as it is
    #[arg(long, group = "mode")]
    forget: bool,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: SyncOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    send(args, context).map_err(|error| match error.downcast_ref() {
        Some(sync::Error::Usage(problem)) => Usage(problem.clone()).into(),
        _ => error,
    })
}

fn send(mut args: Args, context: &Context) -> Result<Status> {
    let secret = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    args.options.search.api_key = secret("SHARDMILL_SYNC_API_KEY");
    let destination = Destination::new(&args.target, secret("SHARDMILL_SYNC_PASSWORD"), args.options, Path::new(""))?;
    let (name, catalog) = (&destination.name, if args.follow { context.lasting_catalog() } else { context.catalog() }?);
    let dataset = match args.follow {
        true => catalog.dataset(&args.dataset)?,
        false => find_dataset(&catalog, &args.dataset, At::Head)?.dataset().clone(),
    };
    if args.rejects {
        let refusals = destination.rejects(&dataset)?;
        report::to_stdout(|out| refusals.iter().try_for_each(|row| Ok(writeln!(out, "{}", serde_json::json!(row))?)))?;
        return Ok(Status::Done);
    }
    if args.forget {
        anyhow::ensure!(destination.forget(&dataset)?, "{} has never been sent to {name}", args.dataset);
        return report::print(format_args!("{}: forgot {name}", args.dataset)).map(|()| Status::Done);
    }

    let monitor = Monitor::start(&dataset, "sync", &args.monitor)?;
    monitor.step(name);
    let sync = Sync { dataset: &dataset, destination: &destination, monitor: &monitor, stop: &Stop::on_signals()? };
    let mut status = Status::Done;
    let mut tell = |totals: Totals| {
        monitor.log(&totals);
        let line = if args.json { serde_json::json!(totals).to_string() } else { format!("{name} is {totals}") };
        // The rows are sent, and the status must say so even if nobody reads the summary.
        report::print(line).err().map(|error| report::failure(&error));
        if let Some(first) = totals.first_reject {
            let example = format!("{}: {}", first.key, first.reason).replace(char::is_control, " ");
            report::note(format_args!("note: rows were refused, and --rejects shows them all. {example}"));
            status = Status::SetAside;
        }
    };
    if args.follow {
        let (mut last_problem, mut failure) = (String::new(), Ok(()));
        sync.follow(&mut |done| {
            match monitor.logged(done) {
                Ok(totals) if totals.upserted + totals.deleted == 0 && !totals.is_full => last_problem.clear(),
                Ok(totals) => tell(totals),
                Err(error) if !error.is_temporary() => failure = Err(error),
                Err(error) if error.to_string() == last_problem => {}
                Err(error) => {
                    last_problem = error.to_string();
                    report::note(format_args!("note: waiting, because {error}"));
                }
            }
            failure.is_ok()
        })?;
        failure?;
    } else if args.rebuild {
        tell(monitor.logged(sync.rebuild())?);
    } else {
        tell(monitor.logged(if args.verify { sync.verify() } else { sync.once(args.full) })?);
    }
    Ok(status)
}
