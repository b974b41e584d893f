//! Works out a text source's format, and where its records begin.

use std::io;

use super::content::Content;
use super::location::Extension;
use crate::block::{Block, PADDING, Scanner, Span, Window, lines};
use crate::delimited::{self, DelimitedScanner, Dialect};
use crate::infer::Origin;
use crate::json::{Framing, JsonScanner};
use crate::lines::{ACCESS_LOG_COLUMNS, COMMON_LOG_WIDTH, LineScanner, Pattern, split_access_log};
use crate::{Format, MAX_RECORD_BYTES, Problem, ReadOptions};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Debug)]
pub(crate) enum Syntax {
    Delimited(Dialect),
    Json(Framing),
    AccessLog,
    Pattern(Pattern),
}

#[derive(Clone, Debug)]
pub(crate) struct TextLayout {
    pub syntax: Syntax,
    pub newline: u8,
    /// Where the first record starts.
    pub data_start: u64,
    pub title_lines: usize,
    /// The mean length of the first records.
    pub record_bytes: u64,
}

impl TextLayout {
    /// Reads as much of the head as it takes.
    pub(super) fn detect(
        content: &Content,
        mut head: Vec<u8>,
        extension: Option<Extension>,
        options: &ReadOptions,
        pattern: Option<&Pattern>,
    ) -> io::Result<Result<Self, Problem>> {
        let mut asked = super::HEAD_BYTES;
        loop {
            let is_last = head.len() < asked;
            let start = if head.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
            head.extend([0; PADDING]);
            let window = Window { padded: &head[start..], is_last, stop: usize::MAX };
            match Self::of_head(&window, extension, options, pattern).transpose() {
                Some(found) => {
                    return Ok(found.map(|layout| Self { data_start: layout.data_start + start as u64, ..layout }));
                }
                None if asked > MAX_RECORD_BYTES => return Ok(Err(Problem::RecordTooLong)),
                None => asked = (asked * 8).min(MAX_RECORD_BYTES + (1 << 20)),
            }
            head = content.head(asked)?;
        }
    }

    fn of_head(
        window: &Window,
        extension: Option<Extension>,
        options: &ReadOptions,
        pattern: Option<&Pattern>,
    ) -> Result<Option<Self>, Problem> {
        let content = window.content();
        if content.starts_with(b"PK\x03\x04") {
            return Err(Problem::Zip);
        }
        let first_line = content.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if pattern.is_none() && first_line[..first_line.len().min(8)].contains(&0) {
            return Err(Problem::Binary);
        }
        let newline = newline_of(content);
        let record_bytes = content.len() as u64 / memchr::memchr_iter(newline, content).count().max(1) as u64;
        let layout = |syntax, data_start: usize| Self {
            syntax,
            newline,
            data_start: data_start as u64,
            title_lines: 0,
            record_bytes,
        };
        if let Some(pattern) = pattern {
            let skipped = lines(window, newline).take(options.skip_lines.unwrap_or(0));
            return Ok(Some(layout(Syntax::Pattern(pattern.clone()), skipped.last().map_or(0, |(_, next)| next))));
        }
        let format = match (options.format, extension) {
            (Some(format), _) | (None, Some(Extension::Of(format))) => format,
            _ if options.delimiter.is_some() => Format::Csv,
            _ => format_of(window, newline),
        };
        Ok(Some(match format {
            Format::Json | Format::JsonLines => {
                let (framing, start) = Framing::sniff(window, newline);
                let records = match &framing {
                    Framing::Lines => None,
                    Framing::Series { opening, .. } => Some(memchr::memmem::find_iter(content, opening).count().max(1)),
                };
                let record_bytes = records.map_or(record_bytes, |records| (content.len() / records) as u64);
                Self { record_bytes, ..layout(Syntax::Json(framing), start) }
            }
            Format::AccessLog => layout(Syntax::AccessLog, 0),
            _ => {
                let usual_delimiter = if format == Format::Tsv { b'\t' } else { b',' };
                let Some(sniffed) = delimited::sniff(window, newline, usual_delimiter, options)? else {
                    return Ok(None);
                };
                let is_guess =
                    extension == Some(Extension::Log) && options.format.is_none() && options.delimiter.is_none();
                if is_guess && !sniffed.is_surely_a_table {
                    return Err(Problem::UnknownLines);
                }
                Self {
                    title_lines: sniffed.title_lines,
                    ..layout(Syntax::Delimited(sniffed.dialect), sniffed.data_start)
                }
            }
        }))
    }

    pub(crate) fn origin(&self) -> Origin {
        match &self.syntax {
            Syntax::Delimited(dialect) => Origin::Untyped(Some(dialect.delimiter())),
            Syntax::Json(_) => Origin::Json,
            Syntax::AccessLog | Syntax::Pattern(_) => Origin::Untyped(None),
        }
    }

    /// A scanner, and the block that it fills.
    pub(crate) fn scanner<'a>(
        &'a self,
        options: &'a ReadOptions,
        keep_whole: &'a dyn Fn(&str) -> bool,
        roles: &'a crate::Roles,
    ) -> (Box<dyn Scanner + 'a>, Block) {
        match &self.syntax {
            Syntax::Delimited(dialect) => {
                (Box::new(DelimitedScanner::new(dialect, options)), Block::with_fields(&dialect.names))
            }
            Syntax::Json(framing) => {
                (Box::new(JsonScanner::new(framing, self.newline, keep_whole, roles)), Block::default())
            }
            Syntax::AccessLog => (
                Box::new(LineScanner::access_log(self.newline)),
                Block::with_fields(ACCESS_LOG_COLUMNS.into_iter().take(COMMON_LOG_WIDTH)),
            ),
            Syntax::Pattern(pattern) => {
                (Box::new(LineScanner::pattern(pattern, self.newline)), Block::with_fields(pattern.names()))
            }
        }
    }
}

/// `\r` if that alone ends most lines. Breaks within quoted cells, which may be of another kind, do not count.
fn newline_of(content: &[u8]) -> u8 {
    if memchr::memchr(b'\r', content).is_none() {
        return b'\n';
    }
    let (mut lone_returns, mut feeds, mut quoted) = (0, 0, false);
    for at in memchr::memchr3_iter(b'"', b'\r', b'\n', content) {
        match (content[at], content.get(at + 1)) {
            (b'"', _) => quoted = !quoted,
            _ if quoted => {}
            (b'\n', _) => feeds += 1,
            (_, next) => lone_returns += usize::from(next.is_some_and(|&next| next != b'\n')),
        }
    }
    if lone_returns > feeds || memchr::memchr(b'\n', content).is_none() && !content.ends_with(b"\r") {
        b'\r'
    } else {
        b'\n'
    }
}

/// For a source whose name says nothing.
fn format_of(window: &Window, newline: u8) -> Format {
    let mut visible = window.content().iter().filter(|byte| !byte.is_ascii_whitespace());
    if let (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']')) = (visible.next(), visible.next()) {
        return Format::Json;
    }
    // In a CSV file, a quoted cell may hold such a line.
    let is_access = |line: Span| {
        split_access_log(line, window.padded)
            .is_some_and(|(cells, _)| !cells[0].of(line.of(window.padded)).contains(&b'"'))
    };
    let sample: Vec<bool> =
        lines(window, newline).take(20).map(|(line, _)| line).filter(|line| line.len > 0).map(is_access).collect();
    if sample.iter().filter(|&&is_access| is_access).count() * 2 >= sample.len().max(1) {
        Format::AccessLog
    } else {
        Format::Csv
    }
}
