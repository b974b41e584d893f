mod folder;
mod imhotep;
mod parts;
mod remote;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use arrow::datatypes::{DataType, Schema};
use clap::ValueEnum;
use serde_json::json;
use shardmill_formats::output::{OutputFormat, write_parquet_by_day};
use shardmill_imhotep::Period;
use shardmill_imhotep::sqar::Packing;
use shardmill_pipeline::MonitorOptions;
use shardmill_pipeline::engine::EngineOptions;
use shardmill_sql::{Rows, find_dataset, quote_name};
use shardmill_store::{FileUpload, Upload};

use self::folder::DayFolder;
use crate::commands::sql::{Inputs, print_notes};
use crate::context::Context;
use crate::format::{FileFormat, write_rows};
use crate::report::{self, Status, Usage, counted};

const EXAMPLES: &str = "\
Examples:
  shardmill export visits visits.parquet
  shardmill export visits by-day --by-day
  shardmill export \"select * from visits where status = 404\" missing.csv
  shardmill export visits s3://lake/visits --format parquet --engine spark://master:7077
  shardmill export visits imhotep/visits --format flamdex
  shardmill export visits.rejects rejects.jsonl
  shardmill export visits - --format jsonl | gzip > visits.jsonl.gz";

/// Write a dataset or a query's result as Parquet, CSV, TSV, JSON Lines, Arrow or Imhotep shards
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A dataset, DATASET.rejects, or a SELECT statement
    #[arg(value_name = "DATASET|SQL")]
    source: String,

    /// The file or s3:// or hdfs:// URL, which appears only once it is whole; - is standard output
    path: PathBuf,

    /// The format to write [default: by the extension of PATH]
    #[arg(id = "output", long = "format", value_name = "FORMAT", value_enum)]
    format: Option<FileFormat>,

    /// Make PATH a folder of Parquet files, split by the UTC day of COLUMN [default: the time column]
    #[arg(long, value_name = "COLUMN", num_args = 0..=1, require_equals = true)]
    by_day: Option<Option<String>>,

    /// Make an Imhotep shard for each hour of COLUMN, not each day in UTC-6 [default: the time column]
    #[arg(long, value_name = "COLUMN", num_args = 0..=1, require_equals = true, conflicts_with = "by_day")]
    by_hour: Option<Option<String>>,

    /// In CSV and TSV, put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    for_spreadsheet: bool,

    /// Write NULL where a derived column has failed, instead of refusing
    #[arg(long)]
    allow_failed: bool,

    /// Replace PATH if it exists; Imhotep shards are added to it as newer versions
    #[arg(long)]
    force: bool,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    inputs: Inputs,

    #[command(flatten)]
    engine: EngineOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let (format, path) = (args.output_format()?, &args.path);
    let to_stdout = path == Path::new("-");
    if to_stdout && (args.by_day.is_some() || args.json || format.is_none()) {
        bail!(Usage("--by-day, --json and shards need a PATH other than standard output".to_owned()));
    }
    let dispatcher = context.dispatcher(&args.engine)?;
    if dispatcher.is_elsewhere() {
        return conclude(parts::write(&args, format, &dispatcher, context)?, path, args.json);
    } else if args.monitor.metrics_file.is_some() || args.monitor.log_file.is_some() {
        bail!(Usage("--metrics-file and --log-file watch an export only with --engine or `plan`".to_owned()));
    }
    let remote = path.to_str().filter(|path| path.contains("://")).map(remote::open).transpose()?;
    if !to_stdout && !args.force && remote.as_ref().map_or_else(|| Ok(path.exists()), remote::exists)? {
        let effect = if format.is_some() { "replace it" } else { "add newer versions of its shards" };
        bail!("{} exists; add --force to {effect}", path.display());
    }

    let at = args.inputs.at.unwrap_or_default();
    let mut session = args.inputs.session(context, true)?;
    // No dataset's name has a space in it, and every statement has.
    let is_sql = args.source.trim().contains(char::is_whitespace);
    let table = args.source.split('.').map(quote_name).collect::<Vec<_>>().join(".");
    let rows = session.select(&if is_sql { args.source.clone() } else { format!("select * from {table}") })?;
    session.refuse_unfinished(args.allow_failed)?;
    print_notes(&mut session);
    let dataset = || find_dataset(session.catalog(), &args.source, at).ok().filter(|_| !is_sql);
    let named_time = args.by_day.clone().or(args.by_hour.clone()).flatten();
    let time_column = || named_time.clone().or_else(|| Some(dataset()?.time_column()?.name.clone()));
    let Some(format) = format else {
        let period = if args.by_hour.is_some() { Period::Hour } else { Period::Day };
        let packing = (args.format == Some(FileFormat::Sqar)).then(Packing::default);
        let count = imhotep::write(rows, &path.to_string_lossy(), time_column().as_deref(), period, packing)?;
        return conclude(count, path, args.json);
    };
    let count = if to_stdout {
        return report::to_stdout(|out| write_rows(format, rows, out)).map(|_| Status::Done);
    } else if args.by_day.is_some() {
        let time = day_column(&rows.schema(), time_column().as_deref())?;
        match &remote {
            Some(remote) => remote::write_days(rows, time, remote)?,
            None => write_days(rows, time, path)?,
        }
    } else {
        let mut file = remote.as_ref().map_or_else(|| create_file(path), remote::create_file)?;
        let count = write_rows(format, rows, &mut file)?;
        file.finish()?;
        count
    };
    conclude(count, path, args.json)
}

fn conclude(count: u64, path: &Path, json: bool) -> Result<Status> {
    if json {
        report::print(json!({ "path": path.display().to_string(), "rows": count }))?;
    } else {
        report::note(format_args!("Wrote {} to {}.", counted(count, "row"), path.display()));
    }
    Ok(Status::Done)
}

impl Args {
    /// `None` for Imhotep's shards.
    fn output_format(&self) -> Result<Option<OutputFormat>, Usage> {
        let is_file = |format: &FileFormat| format.stream().is_some();
        let by_name = || FileFormat::from_str(self.path.extension()?.to_str()?, true).ok().filter(is_file);
        let format = self.format.or_else(by_name).or(self.by_day.as_ref().map(|_| FileFormat::Parquet));
        let unknown = "cannot tell the format; end PATH in .parquet, .csv, .tsv, .jsonl or .arrow, or give --format";
        match format.ok_or_else(|| Usage(unknown.to_owned()))?.stream() {
            Some(_) if self.by_hour.is_some() => Err(Usage("--by-hour is for --format flamdex and sqar".to_owned())),
            Some(other) if self.by_day.is_some() && other != OutputFormat::Parquet => {
                Err(Usage("--by-day writes only Parquet".to_owned()))
            }
            Some(OutputFormat::Delimited { separator, .. }) => {
                Ok(Some(OutputFormat::Delimited { separator, for_spreadsheet: self.for_spreadsheet }))
            }
            _ if self.for_spreadsheet => Err(Usage("--for-spreadsheet is for CSV and TSV".to_owned())),
            other => Ok(other),
        }
    }
}

fn write_days(rows: Rows, time: usize, path: &Path) -> Result<u64> {
    let mut folder = DayFolder::new(path, &rows.schema())?;
    let count = write_parquet_by_day(&rows.schema(), time, rows.map(|batch| anyhow::Ok(batch?)), &mut folder)?;
    folder.publish()?;
    Ok(count)
}

fn create_file(path: &Path) -> Result<Box<dyn Upload>> {
    // Replacing a device, a pipe or a link to one by a plain file would break whatever else uses it.
    if path.exists() && !path.is_file() {
        bail!("{} is not a plain file; name one, or give - for standard output", path.display());
    }
    let file = FileUpload::new(path).map_err(|cause| anyhow!("cannot create {}: {cause}", path.display()))?;
    Ok(Box::new(file))
}

/// The position of the named column, or else of the only one that holds times.
fn day_column(schema: &Schema, name: Option<&str>) -> Result<usize> {
    let is_time = |at: &usize| matches!(schema.field(*at).data_type(), DataType::Timestamp(..) | DataType::Date32);
    let times: Vec<_> = (0..schema.fields().len()).filter(is_time).collect();
    let found = match (name, &times[..]) {
        (Some(name), _) => schema.index_of(name).ok().filter(is_time),
        (None, [only]) => Some(*only),
        (None, _) => None,
    };
    found.ok_or_else(|| match &times.iter().map(|&at| schema.field(at).name().as_str()).collect::<Vec<_>>()[..] {
        [] => anyhow!("--by-day needs a date or timestamp column, and there is none; make one in SQL"),
        names => anyhow!("--by-day=COLUMN must name one of the date and timestamp columns: {}", names.join(", ")),
    })
}
