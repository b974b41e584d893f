//! The interactive prompt.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use shardmill_sql::Cancellation;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use super::{Answerer, take_statement};
use crate::report::{self, Status, counted};

const HISTORY_ENTRIES: usize = 1_000;

pub fn run(answerer: &mut Answerer) -> Result<Status> {
    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(HISTORY_ENTRIES)?.build())?;
    // History is a convenience: the prompt works without a home folder to keep it in.
    let history = std::env::home_dir().map(|home| PathBuf::from_iter([home, ".shardmill_history".into()]));
    let _ = history.as_ref().map(|file| editor.load_history(file));
    report::note("End each statement with ; and leave with Ctrl-D. Ctrl-C stops a query.");
    let signals = Builder::new_multi_thread().worker_threads(1).enable_io().build()?;
    let mut pending = String::new();
    loop {
        let fresh = pending.trim().is_empty();
        match editor.readline(if fresh { "shardmill> " } else { "        -> " }) {
            Ok(line) if fresh && ["exit", "quit", "\\q"].contains(&line.trim().trim_end_matches(';')) => break,
            Ok(line) => pending.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => pending.clear(),
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        }
        while let Some(statement) = take_statement(&mut pending) {
            editor.add_history_entry(statement.trim())?;
            let _ = history.as_ref().map(|file| editor.append_history(file));
            let start = Instant::now();
            let cancellation = Cancellation::default();
            let _listener = cancel_on_interrupt(&signals, cancellation.clone());
            match cancellation.run(|| answerer.answer(&statement)) {
                Ok(Some(rows)) => report::note(format_args!("({}, {:.1?})\n", counted(rows, "row"), start.elapsed())),
                Ok(None) => {}
                Err(error) => {
                    report::failure(&error);
                    if matches!(error.downcast_ref(), Some(shardmill_sql::Error::Cancelled)) {
                        pending.clear();
                    }
                }
            }
        }
    }
    Ok(Status::Done)
}

/// Listens until the result is dropped. It waits on `signals` because a query can keep all of its own threads busy.
fn cancel_on_interrupt(signals: &Runtime, cancellation: Cancellation) -> JoinSet<()> {
    let mut listener = JoinSet::new();
    let wait_for_interrupt = async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            cancellation.cancel();
        }
    };
    listener.spawn_on(wait_for_interrupt, signals.handle());
    listener
}
