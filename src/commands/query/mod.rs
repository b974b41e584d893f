mod prompt;

use std::io::{self, BufRead, IsTerminal, Write};

use anyhow::{Result, bail};
use arrow::array::AsArray;
use serde_json::json;
use shardmill_formats::output::OutputFormat;
use shardmill_sql::{Rows, Session, find_statement_end};

use crate::commands::sql::{Inputs, print_notes};
use crate::context::Context;
use crate::format::{TextFormat, write_rows};
use crate::report::{self, Status};

const EXAMPLES: &str = "\
Examples:
  shardmill query \"select url, count(*) n from visits group by url order by n desc limit 5\"
  shardmill query \"select * from visits where status = 404\" --format csv > missing.csv
  shardmill query \"select count(*) from visits\" --at 3
  shardmill query \"select url, count(*) n from 'access.log' group by url order by n desc limit 5\"
  zcat day.csv.gz | shardmill query \"select sum(price) from stdin\"
  shardmill query --format json < statements.sql";

/// Run SQL on datasets, files and standard input
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Without it, statements are read from standard input, and each is answered when its ; arrives
    sql: Option<String>,

    /// How to print results
    #[arg(id = "output", long = "format", value_name = "FORMAT", value_enum, default_value_t)]
    format: TextFormat,

    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let mut answerer =
        Answerer { session: args.inputs.session(context, args.sql.is_some())?, format: args.format.into() };
    let status = match args.sql {
        Some(sql) => answer_argument(sql, &mut answerer),
        None if io::stdin().is_terminal() => prompt::run(&mut answerer),
        None => answer_stdin(&mut answerer),
    };
    // The process is about to end, and freeing a full cache piece by piece would only delay that.
    std::mem::forget(answerer.session.catalog().cache().clone());
    status
}

/// Stops at the first statement that fails.
fn answer_argument(mut sql: String, answerer: &mut Answerer) -> Result<Status> {
    let mut answered = false;
    while let Some(statement) = take_statement(&mut sql) {
        answered |= answerer.answer(&statement)?.is_some();
    }
    if answerer.answer(&sql)?.is_none() && !answered {
        bail!(report::Usage("the SQL holds no statement".to_owned()));
    }
    Ok(Status::Done)
}

/// Goes on after a statement that fails, since another program may be waiting to send the next.
fn answer_stdin(answerer: &mut Answerer) -> Result<Status> {
    let (mut stdin, mut pending, mut status) = (io::stdin().lock(), String::new(), Status::Done);
    let mut answer = |sql: &str| match answerer.answer(sql.trim_start_matches('\u{feff}')) {
        Err(error) if report::is_closed_pipe(&error) => Err(error),
        Err(error) => {
            status = report::failure(&error);
            Ok(())
        }
        Ok(_) => Ok(()),
    };
    loop {
        let mut piece = Vec::new();
        if stdin.read_until(b';', &mut piece)? == 0 {
            answer(&pending)?;
            return Ok(status);
        }
        let Ok(piece) = str::from_utf8(&piece) else { bail!("the SQL on standard input is not UTF-8 text") };
        pending.push_str(piece);
        while let Some(statement) = take_statement(&mut pending) {
            answer(&statement)?;
        }
    }
}

/// Removes the first statement of `text`, if it is complete.
fn take_statement(text: &mut String) -> Option<String> {
    find_statement_end(text).map(|end| text.drain(..end).collect())
}

struct Answerer {
    session: Session,
    format: OutputFormat,
}

impl Answerer {
    /// Prints the result and returns its number of rows, or `None` if `sql` holds no statement.
    fn answer(&mut self, sql: &str) -> Result<Option<u64>> {
        let started = self.session.query(sql);
        if let (Err(error), OutputFormat::Json) = (&started, self.format) {
            report::print(json!({ "error": error.to_string() }))?;
        }
        let Some(rows) = started? else { return Ok(None) };
        print_notes(&mut self.session);
        report::to_stdout(|out| match self.format {
            OutputFormat::Table if rows.is_plan() => print_plan(rows, out),
            format => write_rows(format, rows, out),
        })
        .map(Some)
    }
}

/// A plan has several lines, which a table would fold into one.
fn print_plan(rows: Rows, out: &mut impl Write) -> Result<u64> {
    let mut stages = 0;
    for batch in rows {
        let batch = batch?;
        let column = |position| batch.column(position).as_string::<i32>().iter().flatten();
        for (stage, plan) in column(0).zip(column(1)) {
            writeln!(out, "{stage}:\n{}", plan.trim_end())?;
            stages += 1;
        }
    }
    Ok(stages)
}
