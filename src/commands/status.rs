use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use anyhow::Result;
use shardmill_dataset::Catalog;
use shardmill_formats::output::Align::{Left, Right};
use shardmill_formats::output::TableWriter;
use shardmill_pipeline::rollout::{Serving, State};
use shardmill_pipeline::status::{ColumnStatus, DatasetStatus};
use shardmill_pipeline::stream::PartitionStatus;
use shardmill_pipeline::sync::SyncStatus;
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, count, counted, time};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show versions, derived columns, running jobs and replicas
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardmill status\n  shardmill status catalog --watch")]
pub struct Args {
    /// The dataset to show [default: all]
    dataset: Option<String>,

    /// Show it anew each second, until Ctrl-C
    #[arg(long)]
    watch: bool,

    /// Print JSON: an array of datasets, on one line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let catalog = context.catalog()?;
    loop {
        let (datasets, status) = read(&catalog, args.dataset.as_deref())?;
        report::to_stdout(|out| {
            if args.json {
                return Ok(writeln!(out, "{}", serde_json::to_string(&datasets)?)?);
            }
            if args.watch {
                write!(out, "{}", if stdout().is_terminal() { CLEAR_SCREEN } else { "\n" })?;
            }
            datasets.iter().try_for_each(|dataset| show(dataset, out))
        })?;
        if datasets.is_empty() && !args.json && status == Status::Done {
            report::note(format_args!("There are no datasets in {}.", context.store()));
        }
        if !args.watch {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn read(catalog: &Catalog, only: Option<&str>) -> Result<(Vec<DatasetStatus>, Status)> {
    if let Some(name) = only {
        // A first load has a job before it has a version.
        let found = match DatasetStatus::read(&catalog.dataset(name)?)? {
            None => DatasetStatus::read(find_dataset(catalog, name, At::Head)?.dataset())?,
            found => found,
        };
        return Ok((Vec::from_iter(found), Status::Done));
    }
    let (mut datasets, mut status) = (Vec::new(), Status::Done);
    for name in catalog.names()? {
        match DatasetStatus::read(&catalog.dataset(&name)?) {
            Ok(found) => datasets.extend(found),
            // One damaged dataset does not hide the others.
            Err(error) => status = report::failure(&error.into()),
        }
    }
    Ok((datasets, status))
}

fn show(status: &DatasetStatus, out: &mut impl Write) -> Result<()> {
    let DatasetStatus { dataset, version, .. } = status;
    let rows = counted(status.rows, "row");
    match status.published_version {
        _ if *version == 0 => writeln!(out, "{dataset}: no version yet"),
        0 => writeln!(out, "{dataset}: version {version} ({rows}) is not published, nor is any other"),
        published if published == *version => writeln!(out, "{dataset}: version {version} ({rows}) is published"),
        published => {
            writeln!(out, "{dataset}: version {version} ({rows}) is not published; readers see version {published}")
        }
    }?;
    if !status.derived.is_empty() {
        let mut text = Vec::new();
        let numbers = ["shards", "done", "pending", "failed"].map(|name| (name, Right));
        let mut table =
            TableWriter::new(&mut text, [("column", Left)].into_iter().chain(numbers).chain([("definition", Left)]));
        for ColumnStatus { name, definition, candidate, coverage } in &status.derived {
            let name = if *candidate { format!("{name} (candidate)") } else { name.clone() };
            let shards = format!("{}/{}", coverage.shards_done, coverage.shards);
            table.row([
                name,
                shards,
                count(coverage.done),
                count(coverage.pending),
                count(coverage.failed),
                definition.clone(),
            ])?;
        }
        table.finish()?;
        String::from_utf8_lossy(&text).lines().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    for job in &status.jobs {
        let state = if job.stalled { format!("stalled since {}", time(job.updated)) } else { "running".into() };
        let line = format!("  {state}: shardmill {} (process {} on {}), {job}", job.command, job.pid, job.host);
        writeln!(out, "{}", line.replace(char::is_control, " "))?;
    }
    for PartitionStatus { topic, partition, offset, lag, seen } in &status.partitions {
        let lag = count(*lag as u64);
        writeln!(out, "  kafka {topic}/{partition}: at offset {offset}, lag {lag} as of {}", time(*seen))?;
    }
    for SyncStatus { target, version, sending, rejected, updated } in &status.targets {
        let has = version.map_or("not filled yet".into(), |version| format!("at version {version}"));
        let sending = sending.map(|version| format!(", sending version {version}")).unwrap_or_default();
        writeln!(out, "  sync {target}: {has}{sending}, {} rejected, as of {}", count(*rejected), time(*updated))?;
    }
    serving(status).iter().try_for_each(|line| Ok(writeln!(out, "  {}", line.replace(char::is_control, " "))?))
}

/// A line for the rollout, unless it went well, and one for each group and replica.
fn serving(status: &DatasetStatus) -> Vec<String> {
    let mut lines = Vec::from_iter(status.rollout.as_ref().and_then(|rollout| match (rollout.state, &rollout.error) {
        (State::Running, _) => {
            Some(format!("rollout to version {}: unfinished since {}", rollout.to, time(rollout.started)))
        }
        (_, error) => Some(format!("rollout to version {} failed: {}", rollout.to, error.as_ref()?)),
    }));
    let groups =
        status.groups.iter().map(|(group, version)| (Some(group), format!("group {group}: version {version}")));
    let loners = status.replicas.iter().any(|replica| replica.group.is_none()).then(|| (None, "no group".to_owned()));
    for (group, heading) in groups.chain(loners) {
        lines.push(heading);
        for replica in status.replicas.iter().filter(|replica| replica.group.as_ref() == group) {
            let Serving { version, wanted, error, .. } = &replica.serving;
            let serves = version.map_or("serves nothing".into(), |version| format!("serves version {version}"));
            let state = match (wanted, error) {
                _ if replica.down => format!("down since {}", time(replica.updated)),
                (_, Some(error)) => format!("{serves}; failed: {error}"),
                (Some(wanted), None) => format!("{serves}, fetching version {wanted}"),
                (None, None) => serves,
            };
            lines.push(format!("  {} on {}: {state}", replica.address, replica.host));
        }
    }
    lines
}
