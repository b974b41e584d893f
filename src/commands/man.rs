use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use clap_mangen::Man;

use crate::cli::Cli;
use crate::report::{self, Status, counted};

const EXAMPLES: &str = "\
Examples:
  shardmill man ~/.local/share/man/man1 && man shardmill-load";

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to write them; it is created if need be
    folder: PathBuf,
}

pub fn run(Args { folder }: &Args) -> Result<Status> {
    let mut definition = Cli::command().disable_help_subcommand(true);
    definition.build();
    let pages = fs::create_dir_all(folder)
        .and_then(|()| write_pages(&definition, folder))
        .map_err(|cause| anyhow!("cannot write to {}: {cause}", folder.display()))?;
    report::note(format_args!("Wrote {} to {}.", counted(pages, "page"), folder.display()));
    Ok(Status::Done)
}

/// Writes the command's page and those of the commands below it, and counts them.
fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<u64> {
    // The generator would leave out the text of flags that `-h` hides.
    let whole = command.clone().mut_args(|argument| argument.hide_short_help(false));
    let page = Man::new(whole).source(concat!("shardmill ", env!("CARGO_PKG_VERSION")));
    let mut roff = Vec::new();
    page.render(&mut roff)?;
    // Without `.nf` the examples would run together as one paragraph.
    let roff = String::from_utf8_lossy(&roff).replace(".SH EXTRA\nExamples:\n", ".SH EXAMPLES\n.nf\n");
    fs::write(folder.join(page.get_filename()), roff)?;
    command.get_subcommands().try_fold(1, |pages, inner| Ok(pages + write_pages(inner, folder)?))
}
