//! What the commands that run the user's SQL have in common.

use anyhow::Result;
use shardmill_pipeline::options::Reading;
use shardmill_sql::{At, FileAccess, Session};

use crate::context::Context;
use crate::report;

#[derive(clap::Args)]
// Here `--format` is that of the output.
#[command(mut_arg("format", |format| format.long("input-format")))]
pub struct Inputs {
    /// Read this version of each dataset, or the one that was the newest at this time
    #[arg(long, value_name = "VERSION|TIME")]
    pub at: Option<At>,

    #[command(flatten)]
    reading: Reading,
}

impl Inputs {
    /// A session that can also read files and, with `stdin`, standard input.
    pub fn session(self, context: &Context, stdin: bool) -> Result<Session> {
        let files = FileAccess { options: self.reading.options(None), stdin };
        Ok(context.session(self.at.unwrap_or_default())?.with_files(files))
    }
}

pub fn print_notes(session: &mut Session) {
    session.take_notes().iter().for_each(|note| report::note(format_args!("note: {note}")));
    session.pending().iter().for_each(|pending| report::note(format_args!("note: {pending}")));
}
