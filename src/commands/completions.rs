use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;
use crate::report::{self, Status};

const EXAMPLES: &str = "\
Examples:
  shardmill completions bash > ~/.local/share/bash-completion/completions/shardmill
  shardmill completions zsh > ~/.zfunc/_shardmill
  shardmill completions fish > ~/.config/fish/completions/shardmill.fish";

/// Print a script with which a shell completes commands and flags
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell that will read it
    shell: Shell,
}

pub fn run(args: &Args) -> Result<Status> {
    // The generator panics if a write fails, as one to a closed pipe would.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "shardmill", &mut script);
    report::to_stdout(|out| Ok(out.write_all(&script)?))?;
    Ok(Status::Done)
}
