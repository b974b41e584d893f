//! Tells the kinds of statement apart, without parsing an ordinary query twice.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::copy::{CopyFormat, parse_copy};
use super::settings::{DEFAULT_ISOLATION, ISOLATION};
use super::wire::Failure;
use super::words::{Word, tokenize};

#[derive(Clone)]
pub enum Kind {
    Empty,
    /// For the engine, which also refuses whatever is no query.
    Query {
        sql: String,
        destination: Destination,
    },
    Show(String),
    Fetch(Fetch),
    Command(Command),
}

/// Where the rows of a query go.
#[derive(Clone)]
pub enum Destination {
    Client,
    Cursor { name: String, is_binary: bool, is_holdable: bool },
    Copy(CopyFormat),
}

/// FETCH or MOVE.
#[derive(Clone)]
pub struct Fetch {
    pub cursor_name: String,
    pub direction: Direction,
    pub is_move: bool,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Forward(u64),
    /// The one row with this number, counted from 1.
    Absolute(u64),
    /// The one row that is this far ahead.
    Relative(u64),
}

#[derive(Clone)]
pub enum Command {
    Begin {
        isolation: Option<String>,
    },
    Commit,
    Rollback,
    Savepoint(String),
    ReleaseSavepoint(String),
    RollbackToSavepoint(String),
    /// No value restores the initial one.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    ResetAll,
    /// One prepared statement, or all.
    Deallocate(Option<String>),
    /// One cursor, or all.
    Close(Option<String>),
    DiscardAll,
    /// It has no effect where nothing is written, and this is its tag.
    Nothing(&'static str),
}

impl Kind {
    pub fn classify(sql: &str) -> Result<Self, Failure> {
        let to_query = || Self::Query { sql: sql.to_owned(), destination: Destination::Client };
        let is_select =
            sql.trim_start().get(.."select".len()).is_some_and(|start| start.eq_ignore_ascii_case("select"));
        let Some(mut words) = (!is_select).then(|| tokenize(sql)).flatten() else { return Ok(to_query()) };
        words.retain(|word| word.token != Token::SemiColon);
        let texts: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        let name_or_all = |name: &str| (name != "all").then(|| name.to_owned());
        Ok(Self::Command(match texts[..] {
            [] => return Ok(Self::Empty),
            ["show", "transaction", "isolation", "level"] => return Ok(Self::Show(ISOLATION.into())),
            ["show", "session", "authorization"] => return Ok(Self::Show("session_authorization".into())),
            ["show", ref name @ ..] => return Ok(Self::Show(name.concat())),
            ["declare", _, ..] => return parse_declare(sql, &words),
            [verb @ ("fetch" | "move"), ref direction @ .., name] => {
                let direction = parse_direction(direction)?;
                return Ok(Self::Fetch(Fetch { cursor_name: name.to_owned(), direction, is_move: verb == "move" }));
            }
            ["copy", ..] => {
                let (sql, format) = parse_copy(sql, &words[1..])?;
                return Ok(Self::Query { sql, destination: Destination::Copy(format) });
            }
            ["close", name] => Command::Close(name_or_all(name)),
            ["begin", "work" | "transaction", ref modes @ ..]
            | ["begin", ref modes @ ..]
            | ["start", "transaction", ref modes @ ..] => Command::Begin { isolation: parse_isolation(modes)? },
            ["rollback", .., "to", name] | ["rollback", .., "to", "savepoint", name] => {
                Command::RollbackToSavepoint(name.to_owned())
            }
            [verb @ ("commit" | "end" | "rollback" | "abort"), ref rest @ ..] => match rest {
                [] | ["work" | "transaction"] | [.., "and", "no", "chain"] => {
                    if matches!(verb, "commit" | "end") {
                        Command::Commit
                    } else {
                        Command::Rollback
                    }
                }
                _ => return Err(Failure::unsupported(&texts.join(" ").to_uppercase())),
            },
            ["savepoint", name] => Command::Savepoint(name.to_owned()),
            ["release", .., name] => Command::ReleaseSavepoint(name.to_owned()),
            ["unlisten", ..] => Command::Nothing("UNLISTEN"),
            ["discard", "all"] => Command::DiscardAll,
            ["deallocate", .., name] => Command::Deallocate(name_or_all(name)),
            ["reset", "all"] => Command::ResetAll,
            ["reset", ref name @ ..] => Command::Set { name: name.concat(), value: None, is_local: false },
            ["set", "local", ref rest @ ..] => parse_assignment(rest, true)?,
            ["set", "session", ref rest @ ..] | ["set", ref rest @ ..] => parse_assignment(rest, false)?,
            _ => return Ok(to_query()),
        }))
    }
}

fn parse_declare(sql: &str, words: &[Word]) -> Result<Kind, Failure> {
    let for_index = words.iter().skip(2).position(|word| word.text == "for").map(|index| index + 2);
    let Some((for_index, query)) = for_index.and_then(|index| Some((index, words.get(index + 1)?))) else {
        return Err(Failure::syntax("expected DECLARE name CURSOR FOR query"));
    };
    let options: Vec<_> = words[2..for_index].iter().map(|word| word.text.as_str()).collect();
    let (mut options, mut is_binary) = (&options[..], false);
    let is_holdable = loop {
        options = match options {
            ["cursor"] | ["cursor", "without", "hold"] => break false,
            ["cursor", "with", "hold"] => break true,
            ["binary", rest @ ..] => {
                is_binary = true;
                rest
            }
            ["insensitive" | "asensitive", rest @ ..] | ["no", "scroll", rest @ ..] => rest,
            ["scroll", ..] => return Err(Failure::unsupported("a SCROLL cursor")),
            _ => {
                return Err(Failure::syntax("expected DECLARE name [BINARY] [NO SCROLL] CURSOR [WITH HOLD] FOR query"));
            }
        };
    };
    let destination = Destination::Cursor { name: words[1].text.clone(), is_binary, is_holdable };
    Ok(Kind::Query { sql: sql[query.offset..].to_owned(), destination })
}

fn parse_direction(words: &[&str]) -> Result<Direction, Failure> {
    let parse_count = |count: &str| count.parse().map_err(|_| Failure::syntax(&format!("{count} is not a row count")));
    let words = if let [direction @ .., "from" | "in"] = words { direction } else { words };
    Ok(match words {
        [] | ["next" | "forward"] => Direction::Forward(1),
        ["all"] | ["forward", "all"] => Direction::Forward(u64::MAX),
        ["first"] => Direction::Absolute(1),
        ["prior" | "last" | "backward", ..] | [.., "-", _] => return Err(report_backward_fetch()),
        ["absolute", number] => Direction::Absolute(parse_count(number)?),
        ["relative", count] => Direction::Relative(parse_count(count)?),
        [count] | ["forward", count] => Direction::Forward(parse_count(count)?),
        _ => return Err(Failure::syntax("expected FETCH [count | ALL] FROM cursor")),
    })
}

pub fn report_backward_fetch() -> Failure {
    Failure::Statement("55000", "a cursor can only move forward".into())
}

/// The isolation level among the modes of a transaction. The other modes make no difference to a reader.
fn parse_isolation(mut modes: &[&str]) -> Result<Option<String>, Failure> {
    let mut isolation = None;
    loop {
        (isolation, modes) = match modes {
            [] => return Ok(isolation),
            ["isolation", "level", level @ "serializable", rest @ ..] => (Some((*level).to_owned()), rest),
            ["isolation", "level", first, second, rest @ ..] => (Some(format!("{first} {second}")), rest),
            ["read", "only" | "write", rest @ ..]
            | ["not", "deferrable", rest @ ..]
            | ["," | "deferrable", rest @ ..] => (isolation, rest),
            [other, ..] => return Err(Failure::unsupported(&format!("the transaction mode {other}"))),
        };
    }
}

fn parse_assignment(words: &[&str], is_local: bool) -> Result<Command, Failure> {
    let set_isolation = |name: &str, modes| {
        let to_command = |level| Command::Set { name: name.to_owned(), value: Some(level), is_local };
        Ok(parse_isolation(modes)?.map_or(Command::Nothing("SET"), to_command))
    };
    let (name, value) = match words {
        ["transaction", modes @ ..] => return set_isolation(ISOLATION, modes),
        ["characteristics", "as", "transaction", modes @ ..] => return set_isolation(DEFAULT_ISOLATION, modes),
        ["time", "zone", "local" | "default"] => ("timezone".to_owned(), None),
        // Its sign is that of ISO 8601, and the opposite of POSIX's.
        ["time", "zone", "interval", offset] | ["time", "zone", "interval", offset, "hour", ..] => {
            let posix = offset
                .strip_prefix('-')
                .map_or(format!("-{}", offset.trim_start_matches('+')), |west| format!("+{west}"));
            ("timezone".to_owned(), Some(format!("<{offset}>{posix}")))
        }
        ["time", "zone", value @ ..] => ("timezone".to_owned(), Some(value.concat())),
        ["names", value] => ("client_encoding".to_owned(), Some((*value).to_owned())),
        ["schema", value] => ("search_path".to_owned(), Some((*value).to_owned())),
        _ => {
            let Some(sign) = words.iter().position(|word| matches!(*word, "=" | "to")) else {
                return Err(Failure::unsupported(&format!("SET {}", words.join(" "))));
            };
            let value = &words[sign + 1..];
            (words[..sign].concat(), (value != ["default"]).then(|| value.concat()))
        }
    };
    Ok(Command::Set { name, value, is_local })
}
