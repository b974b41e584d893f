use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use shardmill_dataset::ShardId;
use shardmill_formats::output::Encoder;
use shardmill_sql::{At, Rows};

use crate::commands::shards::Version;
use crate::commands::sql::print_notes;
use crate::context::Context;
use crate::report::{self, Status, Usage};

const EXAMPLES: &str = "\
Examples:
  shardmill scan visits --at 3 --shard 17 > 17.arrows
  shardmill scan visits --at 3 --shard 17,18 --column url --column bytes \\
    --where \"status = 404\" | python count.py";

/// Write the rows of some shards to standard output as an Arrow stream
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    version: Version,

    /// A shard that `shards` lists; repeat it, or separate several by commas
    #[arg(long = "shard", value_name = "ID", required = true, value_delimiter = ',')]
    shards: Vec<u64>,

    /// A column to write; repeat it for more [default: all]
    #[arg(long = "column", value_name = "NAME")]
    columns: Option<Vec<String>>,

    /// Write only the rows for which this is true
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,

    /// Write NULL where a derived column has failed, instead of refusing
    #[arg(long)]
    allow_failed: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    if io::stdout().is_terminal() {
        bail!(Usage("an Arrow stream is not text; send it to a file or a program, or use `query`".to_owned()));
    }
    let mut session = context.session(At::default())?;
    let (snapshot, _) = args.version.open(&session)?;
    let shards: Vec<_> = args.shards.into_iter().map(ShardId).collect();
    let rows = session.scan(&snapshot, &shards, args.columns.as_deref(), args.condition.as_deref())?;
    session.refuse_unfinished(args.allow_failed)?;
    print_notes(&mut session);
    report::to_stdout(|out| write_stream(rows, out))?;
    Ok(Status::Done)
}

fn write_stream(rows: Rows, out: &mut impl Write) -> Result<()> {
    let mut encoder = Encoder::arrow(&rows.schema())?;
    for batch in rows {
        encoder.push(&batch?)?;
        out.write_all(encoder.output())?;
        encoder.output().clear();
    }
    encoder.finish(&[])?;
    Ok(out.write_all(encoder.output())?)
}
