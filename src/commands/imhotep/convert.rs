use std::ffi::OsString;

use anyhow::Result;
use shardmill_pipeline::imhotep::{Conversion, ConvertOptions, Outcome};

use crate::context::Context;
use crate::report::{self, Status, counted, note};

const EXAMPLES: &str = "\
Examples:
  shardmill imhotep convert -i incoming -s done -f failed -d shards    # takes incoming/DATASET/FILE
  shardmill imhotep convert -i s3n://in/new -s s3n://in/done -f s3n://in/failed -d hdfs:/var/imhotep

Exit status: 0 done, 1 a folder or a server failed, 2 wrong usage, 3 a file was moved to --failure-loc.";

/// Turn waiting TSV and CSV files into Imhotep shards, in place of its TsvConverter
///
/// The digits in a file's name give the shard's time range, in UTC-6: yyyyMMdd, yyyyMMdd.HH or
/// yyyyMMdd.HH-yyyyMMdd.HH. A file that cannot be converted without losing data fails, with the line and the cause
/// in its error log. Settings for HDFS and S3 come from core-site.xml.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: ConvertOptions,
}

/// The TsvConverter has one long flag with a single dash, which would be read as `-p arallelbuilds`.
pub fn respell(arguments: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let mut is_imhotep = false;
    arguments.map(move |argument| {
        is_imhotep |= argument == "imhotep";
        match argument.to_str() {
            Some(flag) if is_imhotep && flag.starts_with("-parallelbuilds") => format!("-{flag}").into(),
            _ => argument,
        }
    })
}

pub fn run(Args { options }: Args, context: &Context) -> Result<Status> {
    let conversion = Conversion::open(&options, context.budget().query_bytes)?;
    if options.qa_mode && options.data_loc.starts_with("hdfs:") {
        note("note: --qa-mode cannot set modes on HDFS; use a default ACL on --data-loc, or hdfs dfs -chmod");
    }
    let mut status = Status::Done;
    conversion.run(|file, outcome| match outcome {
        Outcome::Converted { shard, documents, notes } => {
            // The work goes on even if nobody reads of it.
            let _ = report::print(format_args!("{file}: {} in {shard}", counted(documents.into(), "document")));
            notes.iter().for_each(|text| note(format_args!("note: {file}: {text}")));
        }
        Outcome::Left(reason) => note(format_args!("note: {file} is left where it is: {reason}")),
        Outcome::Failed(refusal) => {
            note(format_args!("error: {file} was not converted: {refusal}"));
            status = if status == Status::Failed { status } else { Status::SetAside };
        }
        Outcome::Interrupted(cause) => {
            note(format_args!("error: {file} is left for the next run: {cause}"));
            status = Status::Failed;
        }
    })?;
    Ok(status)
}
