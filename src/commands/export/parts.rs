//! An export whose tasks run on other machines, each writing files of its own.

use anyhow::{Result, bail};
use shardmill_formats::output::OutputFormat;
use shardmill_pipeline::engine::Dispatcher;
use shardmill_pipeline::export::{Parts, export, has_files};
use shardmill_sql::find_dataset;

use super::{Args, day_column};
use crate::context::Context;
use crate::report::Usage;

pub fn write(args: &Args, format: Option<OutputFormat>, dispatcher: &Dispatcher, context: &Context) -> Result<u64> {
    let (path, is_dataset) = (args.path.to_string_lossy(), shardmill_dataset::check_name(&args.source).is_ok());
    let Some(format) = format.filter(|_| is_dataset && path != "-") else {
        let limit = "on other machines, a whole dataset is exported to a folder of Parquet, CSV, TSV, JSON Lines or Arrow \
                     files; export anything else without --engine, or run the SQL on the PySpark source";
        bail!(Usage(limit.to_owned()));
    };
    let folder =
        if path.contains("://") { path.into_owned() } else { std::path::absolute(&args.path)?.display().to_string() };
    if !args.force && has_files(&folder)? {
        bail!("{} exists; add --force to replace it", args.path.display());
    }
    let at = args.inputs.at.unwrap_or_default();
    let mut session = context.session(at)?;
    let snapshot = find_dataset(session.catalog(), &args.source, at)?;
    let shards: Vec<_> = snapshot.shards()?.iter().map(|shard| shard.id).collect();
    let schema = session.scan(&snapshot, &shards, None, None)?.schema();
    session.refuse_unfinished(args.allow_failed)?;

    let time = |named: &Option<String>| named.clone().or_else(|| Some(snapshot.time_column()?.name.clone()));
    let by_day = args.by_day.as_ref().map(|named| day_column(&schema, time(named).as_deref())).transpose()?;
    let extension = match format {
        OutputFormat::Parquet => "parquet",
        OutputFormat::Arrow => "arrow",
        OutputFormat::Delimited { separator: b'\t', .. } => "tsv",
        OutputFormat::Delimited { .. } => "csv",
        OutputFormat::Table | OutputFormat::Json | OutputFormat::JsonLines => "jsonl",
    };
    let parts = Parts { folder: folder.clone(), format, extension: extension.to_owned(), by_day };
    let job = |runner: &_| export(session.catalog().clone(), snapshot.clone(), parts, runner);
    Ok(dispatcher.watch(snapshot.dataset(), ("export", &folder), &args.monitor, job)?)
}
