use std::io::Write;

use anyhow::{Result, bail};
use arrow::array::AsArray;
use serde_json::json;
use shardmill_formats::output::OutputFormat;
use shardmill_sql::{At, Rows, find_dataset, quote_name, quote_text};
use shardmill_write::{Edited, Retried, Retry, Runner, retry};

use crate::commands::edit::conclude;
use crate::context::Context;
use crate::format::{TextFormat, write_rows};
use crate::report::{self, Status, counted};

const EXAMPLES: &str = "\
Examples:
  shardmill rejects orders
  shardmill query \"select reason, count(*) from orders.rejects group by reason\"
  shardmill alter orders --type zip=text && shardmill rejects orders --retry
  shardmill rejects orders --raw > repair.csv    # edit it, then: shardmill load orders repair.csv";

/// Show the rows that loads set aside, with their position and the reason
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// Only those of this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,

    /// Print the rows as they were written, under their file's header, to be repaired and loaded
    #[arg(long, conflicts_with_all = ["format", "json"])]
    raw: bool,

    /// Load those whose values fit now, as after `alter --type`; the others stay
    #[arg(long, conflicts_with_all = ["format", "raw"])]
    retry: bool,

    /// Retry even where that may undo a later update or delete
    #[arg(long, requires = "retry")]
    force: bool,

    /// How to print them
    #[arg(long, value_enum, default_value_t)]
    format: TextFormat,

    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    if args.retry {
        return replay(args, context);
    }
    let mut session = context.session(At::Head)?;
    let filter = args.source.map(|source| format!("where source = {}", quote_text(&source))).unwrap_or_default();
    let from = format!("from {}.rejects {filter}", quote_name(&args.dataset));
    if args.raw {
        let headers = session.select(&format!("select distinct header {from}"))?;
        if headers.map(|batch| Ok(batch?.num_rows())).sum::<Result<usize>>()? > 1 {
            bail!("the rejects come from files with different headers; take one at a time with --source");
        }
        let records = session.select(&format!("select header, record, bytes {from} order by source, line"))?;
        report::to_stdout(|out| print_raw(records, out))?;
    } else {
        let rejects = session.select(&format!("select source, line, reason, record {from} order by source, line"))?;
        let format = if args.json { OutputFormat::Json } else { args.format.into() };
        report::to_stdout(|out| write_rows(format, rejects, out))?;
    }
    Ok(Status::Done)
}

fn replay(args: Args, context: &Context) -> Result<Status> {
    let before = find_dataset(&context.catalog()?, &args.dataset, At::Head)?;
    let request = Retry { source: args.source, force: args.force };
    let Retried { accepted, committed, passed_over } = retry(before.dataset(), &request, &Runner::default())?;
    for (source, obstacle) in passed_over {
        report::note(format_args!("note: the rejects of {source} were not tried: {obstacle}"));
    }
    let edited = Edited { is_new: committed.is_some(), snapshot: committed.unwrap_or(before) };
    let (name, version, left) =
        (edited.snapshot.dataset().name(), edited.snapshot.version(), edited.snapshot.info().totals.rejects);
    let summary = match args.json {
        true => json!({"dataset": name, "version": version, "accepted": accepted, "rejects": left}).to_string(),
        false => format!(
            "Accepted {}; version {version} of {name} has {}.",
            counted(accepted, "row"),
            counted(left, "reject")
        ),
    };
    conclude(&edited, &summary);
    Ok(if left > 0 { Status::SetAside } else { Status::Done })
}

fn print_raw(rejects: Rows, out: &mut impl Write) -> Result<()> {
    let mut first = true;
    for batch in rejects {
        let batch = batch?;
        let (headers, records) = (batch.column(0).as_string_view(), batch.column(1).as_string_view());
        for ((header, record), bytes) in headers.iter().zip(records).zip(batch.column(2).as_binary_view()) {
            if let Some(header) = header.filter(|_| std::mem::take(&mut first)) {
                writeln!(out, "{header}")?;
            }
            out.write_all(bytes.or(record.map(str::as_bytes)).unwrap_or_default())?;
            writeln!(out)?;
        }
    }
    Ok(())
}
