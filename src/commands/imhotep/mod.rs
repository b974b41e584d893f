mod archive;
pub mod convert;

use anyhow::Result;

use crate::context::Context;
use crate::report::Status;

const EXAMPLES: &str = "\
Examples:
  shardmill imhotep convert -i incoming -s done -f failed -d shards
  shardmill imhotep pack shards/nasa/index19950801.00-19950802.00.20171006095305 s3://imhotep/nasa
  shardmill load nasa shards/nasa --time unixtime
  shardmill export nasa shards/nasa --format flamdex";

/// Build, pack and unpack Imhotep's shards; `load` and `export` also read and write them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Convert(Box<convert::Args>),
    Pack(archive::PackArgs),
    Unpack(archive::UnpackArgs),
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    match args.command {
        Command::Convert(args) => convert::run(*args, context),
        Command::Pack(args) => archive::pack(args),
        Command::Unpack(args) => archive::unpack(args),
    }
}
