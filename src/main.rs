//! The `shardmill` command: flags and output, nothing else.

mod cli;
mod commands;
mod context;
mod format;
mod report;

use std::process::ExitCode;

use crate::cli::Cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    report::hide_handled_panics();
    let Cli { context, command } = Cli::read(std::env::args_os());
    command.run(&context).unwrap_or_else(|error| report::failure(&error)).into()
}
