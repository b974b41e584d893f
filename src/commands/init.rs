use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Result, anyhow};
use shardmill_formats::{Location, ReadOptions};
use shardmill_pipeline::PIPELINE_FILE;
use shardmill_pipeline::starter::{dataset_name, starter};
use shardmill_write::{Runner, Scan, locate};

use crate::context::Context;
use crate::report::{self, Status, Usage};

/// Write a shardmill.toml that loads a data file, to edit and `run`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardmill init products.csv && shardmill run")]
pub struct Args {
    /// A file, folder, glob or URL with the data
    #[arg(value_name = "FILE")]
    source: String,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let taken = || anyhow!("there is a {PIPELINE_FILE} here already; add the dataset to it, or move it away");
    if std::fs::exists(PIPELINE_FILE)? {
        return Err(taken());
    }
    if args.source == "-" || args.source.ends_with(".toml") {
        return Err(
            Usage("name the data that the pipeline is to load, as in: shardmill init products.csv".into()).into()
        );
    }
    let locations = locate(std::slice::from_ref(&args.source), Some(context.store().as_ref()))?;
    let source = match &locations[..] {
        [url @ Location::Url(_)] => url.name(),
        _ => args.source.clone(),
    };
    if source != args.source {
        report::note("note: the URL's password and query were left out; add them to `load` as ${VARIABLES}");
    }
    // Options that the data needs are for the user to add, so a starter is written all the same.
    let scan = Scan::open_for(&locations[..1], ReadOptions::default(), &Runner::default(), &|_| true);
    let scan = scan.inspect_err(|error| report::note(format_args!("note: {error}")));
    let columns = scan.as_ref().map(|scan| scan.columns()).unwrap_or_default();
    let dataset = dataset_name(&source);
    let created = File::create_new(PIPELINE_FILE)
        .and_then(|mut file| file.write_all(starter(&dataset, &source, columns).as_bytes()));
    created.map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => taken(),
        _ => anyhow!("cannot write {PIPELINE_FILE}: {cause}"),
    })?;
    report::print(format_args!("Wrote {PIPELINE_FILE}, with the dataset {dataset}."))?;
    report::note("Next: shardmill run");
    Ok(Status::Done)
}
