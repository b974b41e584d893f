//! What can be wrong with a source, a record or a cell. Each message ends with the way forward.

use std::collections::{HashMap, HashSet};
use std::io;

use serde::{Deserialize, Serialize};
use shardmill_schema::MAX_COLUMNS;

use crate::{MAX_JSON_DEPTH, MAX_RECORD_BYTES};

/// A source that cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: io::Error },
    #[error("{name}: {problem}")]
    Input { name: String, problem: Problem },
    #[error("{0:?} is not a known encoding; use a name such as windows-1252, shift_jis or utf-16le")]
    UnknownEncoding(String),
    #[error("the delimiter must be an ASCII character other than a quote or a line break")]
    Delimiter,
    #[error("--pattern is not usable: {0}")]
    Pattern(String),
}

/// A fault that ends the reading of a source, because what follows it cannot be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Problem {
    #[error(
        "a record is longer than the limit of {} MiB; look for missing line breaks, or a quote that is never closed (--no-quotes ignores quotes)",
        MAX_RECORD_BYTES >> 20
    )]
    RecordTooLong,
    #[error("there are more than {MAX_COLUMNS} columns, which is the limit{}", subtree_advice(.widest))]
    TooManyColumns { widest: Option<String> },
    #[error("its flattened keys add up to more than {} MiB; keep large objects whole with --type PATH=json", MAX_RECORD_BYTES >> 20)]
    NamesTooLong,
    #[error("its name holds no date such as 2024-01-31 or 20240131, which --time-from-name needs")]
    NoDateInName,
    #[error("it already has a column {0:?}; name another for --time-from-name with --time")]
    NameClash(String),
    #[error("the JSON is not valid: {0}; nothing after this point can be read, so repair the file")]
    Json(JsonFault),
    #[error(
        "the last row ({0:?}) looks like a totals row; pass --totals-row skip to leave it out, or --totals-row keep"
    )]
    TotalsRow(String),
    #[error(
        "the first row ({0:?}) looks like data, not column names; pass --no-header, or --header if these are the names"
    )]
    NoHeader(String),
    #[error("the header is not valid UTF-8; name the file's encoding, for example --encoding windows-1252")]
    HeaderEncoding,
    #[error("a quote in the header is never closed; close it, or pass --no-quotes")]
    HeaderQuote,
    #[error("it holds binary data, not text; if it is text in an encoding such as UTF-16, pass --encoding")]
    Binary,
    #[error("it is a zip archive or a workbook; unpack it, or save the sheet as CSV")]
    Zip,
    #[error("its lines are in no known format; describe them with --pattern, or pass --format")]
    UnknownLines,
    #[error("it is not valid {format}: {detail}")]
    Damaged { format: String, detail: String },
}

fn subtree_advice(widest: &Option<String>) -> String {
    match widest {
        Some(path) => format!("; most are keys under {path:?}, so keep that object whole with --type '{path}=json'"),
        None => String::new(),
    }
}

impl Problem {
    /// Names the object with the most keys, which is usually one whose keys are ids.
    pub fn too_many_columns<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut keys: HashMap<&str, HashSet<&str>> = HashMap::new();
        for name in names {
            let mut key_start: usize = 0;
            for key in name.split('.') {
                keys.entry(&name[..key_start.saturating_sub(1)]).or_default().insert(key);
                key_start += key.len() + 1;
            }
        }
        let widest = keys.into_iter().max_by_key(|(path, keys)| (keys.len(), *path)).map(|(path, _)| path);
        Self::TooManyColumns { widest: widest.filter(|path| !path.is_empty()).map(str::to_owned) }
    }
}

/// Why one record is a bad row. The records around it are unaffected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    #[error(
        "the row has {found} of the {expected} cells that the header names; \
         complete it, or pass --pad-short-rows to read the missing cells as NULL"
    )]
    ShortRow { found: usize, expected: usize },
    #[error(
        "the row has {found} cells but the header names {expected}; put quotes around a cell that holds the delimiter"
    )]
    LongRow { found: usize, expected: usize },
    #[error("a quote is opened and never closed; close it, or pass --no-quotes if quote marks are ordinary characters")]
    OpenQuote,
    #[error(
        "a quoted cell spans lines that each look like a whole row; pass --no-quotes if quote marks are ordinary characters"
    )]
    QuoteSpansRows,
    #[error("the row repeats the header; remove it, or load the joined files one by one")]
    RepeatedHeader,
    #[error(
        "the bytes are not valid in the encoding used (UTF-8 by default); name the right one, for example --encoding windows-1252"
    )]
    Encoding,
    #[error("the JSON is not valid: {0}")]
    Json(JsonFault),
    #[error("the record is not a JSON object; write it as {{\"name\": value}}")]
    NotAnObject,
    #[error("the record gives {0:?} two different values; remove one")]
    RepeatedKey(String),
    #[error("the line is not in the common or combined log format; describe other formats with --pattern")]
    NotAccessLog,
    #[error("the row has no value for the key column {0:?}; every row needs one")]
    NoKey(String),
    #[error("the row has no value for the ordering column {0:?}; only a delete may leave it out")]
    NoOrder(String),
    #[error("{0:?} is not an action; use merge, replace, add or delete")]
    UnknownAction(String),
    #[error("the change event (op {0:?}) holds no row; only creates, reads, updates and deletes of rows are applied")]
    EventWithoutRow(char),
    #[error("--transform-exec failed on the row: {0}")]
    Mapper(String),
    #[error("the message cannot be stored: {0}")]
    Message(String),
    #[error("the line does not match --pattern")]
    NoMatch,
    #[error("column {column:?} is {expected} but the value is {value:?}; {advice}")]
    Misfit { column: String, expected: String, value: String, advice: String },
}

impl Reason {
    /// Whether this is the message of a [`Self::Misfit`], which a change of the column's type can cure.
    pub fn is_misfit(message: &str) -> bool {
        message.starts_with("column \"") && message.contains(" but the value is ")
    }
}

/// A breach of JSON's grammar or of its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum JsonFault {
    #[error("it ends in the middle of a value")]
    Cut,
    #[error("expected a value")]
    Value,
    #[error("expected a key in double quotes")]
    Key,
    #[error("expected a colon after the key")]
    Colon,
    #[error("expected a comma or a closing bracket")]
    Comma,
    #[error("a number is malformed")]
    Number,
    #[error("a string holds a raw control character")]
    Control,
    #[error("a string holds a bad escape")]
    Escape,
    #[error("there is more text after the value")]
    Trailing,
    #[error("it nests deeper than the limit of {MAX_JSON_DEPTH} levels")]
    TooDeep,
}

/// The start of a value, short enough for a message.
pub fn excerpt(value: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = String::from_utf8_lossy(&value[..value.len().min(SHOWN * 4 + 1)]);
    match text.char_indices().nth(SHOWN) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.into_owned(),
    }
}
