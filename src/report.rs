//! How commands speak: results on stdout, notes on stderr, and an exit status.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use indicatif::{DecimalBytes, HumanCount};
use regex::Regex;
use shardmill_formats::output::{Align, TableWriter, WriteError};

static PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([a-z]:/+[^\s:/@]*:)\S*@").expect("the expression is valid"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done = 0,
    Failed = 1,
    WrongUsage = 2,
    /// Committed, but some rows or files were set aside.
    SetAside = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// Flags that cannot work together, where clap cannot tell.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Reports an error, unless it is only that the reader of our output has seen enough, as `head` does.
pub fn failure(error: &anyhow::Error) -> Status {
    if is_closed_pipe(error) {
        return Status::Done;
    }
    // An address that is mistyped or misplaced is quoted as any other word would be.
    note(PASSWORD.replace_all(&format!("error: {error}"), "$1***@"));
    if error.is::<Usage>() { Status::WrongUsage } else { Status::Failed }
}

/// A damaged file gets its error message, and not also the backtrace of the library that stumbled on it.
pub fn hide_handled_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !shardmill_formats::is_panic_handled() {
            usual(panic);
        }
    }));
}

/// Whether this holds a URL with a password.
pub fn has_password(text: &str) -> bool {
    PASSWORD.is_match(text) || text.contains("://") && text.contains("password=")
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(WriteError::Io(cause)) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

/// A line on stderr. Unlike `eprintln!`, it does not panic if that is closed.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn note_if_unpublished(dataset: &str, version: u64, published: u64) {
    let ways = format!("`shardmill run` publishes it once its checks pass, and `shardmill publish {dataset}` at once");
    match published {
        _ if published == version => {}
        0 => note(format_args!("note: version {version} of {dataset} is not published; {ways}")),
        _ => note(format_args!(
            "note: version {version} of {dataset} is not published, so readers still see version {published}; {ways}; \
             `shardmill rollback {dataset} {published}` discards it"
        )),
    }
}

/// Runs `write` on buffered stdout, and flushes it even if that fails.
pub fn to_stdout<T>(write: impl FnOnce(&mut BufWriter<Stdout>) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
    let (written, flushed) = (write(&mut out), out.flush());
    written.and_then(|value| Ok(flushed.map(|()| value)?))
}

/// A line on stdout.
pub fn print(text: impl Display) -> Result<()> {
    to_stdout(|out| Ok(writeln!(out, "{text}")?))
}

pub fn print_table<const COLUMNS: usize>(
    columns: [(&str, Align); COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    to_stdout(|out| {
        let mut table = TableWriter::new(out, columns);
        rows.into_iter().try_for_each(|row| table.row(row))?;
        Ok(table.finish()?)
    })
}

/// `1,234`
pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// `1 row`, `1,234 rows`
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `1.23 MB`
pub fn size(bytes: u64) -> String {
    DecimalBytes(bytes).to_string()
}

/// `90 days`, `36 hours`: in the largest unit that is exact.
pub fn age(seconds: u64) -> String {
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length)).unwrap_or((1, "second"));
    counted(seconds / length, unit)
}

/// In a form that `--at` takes.
pub fn time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}
