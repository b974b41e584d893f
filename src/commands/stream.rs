use std::path::Path;

use anyhow::Result;
use shardmill_pipeline::options::LoadOptions;
use shardmill_pipeline::stream::{self, Address, Stream, StreamOptions};
use shardmill_pipeline::{Counts, Monitor, MonitorOptions, Stop};
use shardmill_sql::At;

use crate::context::Context;
use crate::report::{self, Status, Usage};

const EXAMPLES: &str = "\
Examples:
  shardmill stream events kafka://localhost:9092/events --time at
  shardmill stream customers kafka://a:9092,b:9092/shop.customers --key id --until-caught-up
  shardmill stream clicks kafka://me@broker:9093/clicks --schema-registry https://registry:8081 \\
    -X ssl.ca.location=ca.pem";

/// Flags of `load` that mean nothing for messages.
const OF_FILES: [&str; 13] = [
    "time_from_name",
    "max_rejects",
    "append",
    "replace_source",
    "replace",
    "as_of",
    "force",
    "pattern",
    "encoding",
    "header",
    "no_header",
    "skip_lines",
    "totals_row",
];

/// Keep a dataset up to date with Kafka topics, exactly once
///
/// Reads JSON, Debezium, delimited and Avro messages. Offsets are committed with the rows, so after any crash it
/// neither repeats nor skips a message. Several processes with the same arguments share the partitions.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = |flag| if OF_FILES.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag })]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// kafka://[USER@]HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]. A user's password is in SHARDMILL_KAFKA_PASSWORD
    source: String,

    /// End once the topics' present messages are committed
    #[arg(long)]
    until_caught_up: bool,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    load: LoadOptions,

    #[command(flatten)]
    options: StreamOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let password = std::env::var("SHARDMILL_KAFKA_PASSWORD").ok();
    let address = Address::new(&args.source, password.as_deref(), &args.options.kafka, Path::new(""))
        .map_err(|error| Usage(error.to_string()))?;
    let dataset = context.lasting_catalog()?.dataset(&args.dataset)?;
    let transform = args.load.open_transform(Path::new("."), || context.session(At::Newest))?;
    let monitor = Monitor::start(&dataset, "stream", &args.monitor)?;
    monitor.step(&address.to_string());
    let say = |note: String| {
        monitor.log(&note);
        report::note(format_args!("note: {note}"));
    };
    let stream = Stream {
        dataset: &dataset,
        address: &address,
        options: &args.options,
        request: &args.load.request(&dataset, Vec::new(), transform.as_deref())?,
        until_caught_up: args.until_caught_up,
        stop: &Stop::on_signals()?,
        say: &say,
        outage: Default::default(),
    };
    let mut has_rejects = false;
    let done = stream.run(&mut |totals| {
        let (done, failed) = (totals.messages.saturating_sub(totals.rows_rejected), totals.rows_rejected);
        monitor.set(Counts { rows_done: done, rows_failed: failed, ..Counts::default() });
        if failed > 0 && !std::mem::replace(&mut has_rejects, true) {
            say(format!("messages have been set aside; `shardmill rejects {}` shows them", args.dataset));
        }
    });
    let totals = monitor.logged(done).map_err(|error| match error {
        stream::Error::Usage(problem) => Usage(problem).into(),
        other => anyhow::Error::from(other),
    })?;
    let printed = if args.json {
        report::print(serde_json::to_string(&totals)?)
    } else {
        report::print(format_args!("{}: {totals}", args.dataset))
    };
    // The rows are committed, and the status must say so even if nobody reads the summary.
    printed.err().map(|error| report::failure(&error));
    Ok(if totals.rows_rejected > 0 { Status::SetAside } else { Status::Done })
}
