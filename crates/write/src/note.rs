//! What a user should know about a job that succeeded.

use shardmill_schema::ColumnType;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Note {
    #[error("{place}: column {column:?} is text because of {value:?}; {}", retype(.column, .value, *.wanted))]
    Misfit { place: String, column: String, value: String, wanted: ColumnType },
    #[error(
        "{place}: column {column:?} is text because values such as {value:?} are JSON strings; to make it {wanted}, pass --type {}",
        quoted(&format!("{column}={wanted}"))
    )]
    Quoted { place: String, column: String, value: String, wanted: ColumnType },
    #[error(
        "{place}: column {column:?} is text because of the sign in {value:?}; to make it a number, remove the sign with --transform"
    )]
    Unit { place: String, column: String, value: String },
    #[error(
        "every time in column {0:?} falls in 1970, because a bare number is read as seconds since then; \
         if they are years or spreadsheet dates, convert them with --transform"
    )]
    AllIn1970(String),
    #[error(
        "{place}: {value:?} in column {column:?} is ambiguous: nothing shows which is the decimal mark; \
         to read the column as numbers, pass --decimal-mark point or --decimal-mark comma"
    )]
    DecimalMark { place: String, column: String, value: String },
    #[error(
        "{place}: {value:?} in column {column:?} is ambiguous: nothing shows the order of day, month and year; \
         to read the column as dates, pass --date-order dmy or --date-order mdy"
    )]
    DateOrder { place: String, column: String, value: String },
    #[error("{name}: skipped {} above the header; --skip-lines N says how many to skip", count(*.lines as u64, "title line"))]
    TitleLines { name: String, lines: usize },
    #[error("{place}: left out the totals row")]
    TotalsRow { place: String },
    #[error("skipped {}", count(*.0, "blank line"))]
    BlankLines(u64),
    #[error("{0}")]
    OfSource(String),
    #[error("{0} is empty")]
    Empty(String),
    #[error("{name}: skipped, because its content was loaded in version {version}")]
    Loaded { name: String, version: u64 },
    #[error("{name}: skipped, because all its content is in {other}")]
    Repeated { name: String, other: String },
    #[error("{name}: it begins with content loaded in version {version}, so only the rest was read")]
    Continued { name: String, version: u64 },
    #[error("{0} grew while it was being read; the next load takes the rest")]
    StillGrowing(String),
    #[error("added column {name:?}{}", .similar.as_ref().map_or(String::new(), |other| format!(", beside {other:?}; if that was meant, undo this with shardmill rollback")))]
    NewColumn { name: String, similar: Option<String> },
    #[error("dropped column {0:?}, which the sources do not have")]
    DroppedColumn(String),
    #[error("the rows are committed, but the compaction after that failed: {0}")]
    Upkeep(String),
}

fn retype(column: &str, value: &str, wanted: ColumnType) -> String {
    let declare = format!("--type {}", quoted(&format!("{column}={wanted}")));
    match value.bytes().any(|byte| byte.is_ascii_digit()) {
        true => format!("to make it {wanted}, pass {declare}, with --max-rejects N for values that do not fit"),
        false => format!("to make it {wanted}, pass --null {}, or {declare} --max-rejects N", quoted(value)),
    }
}

/// As one word of a shell command.
fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
