//! CSV, TSV and their relatives.

mod separators;
mod sniff;
mod unquoted;

pub(crate) use separators::is_whole_rows;
use separators::{Column, Punctuation, Row, Separators};
pub(crate) use sniff::{sniff, unique_names};
pub use unquoted::UnquotedCells;

use crate::block::{Block, Cells, Fatal, PADDING, Scanner, Span, Unescaped, Window, padded, without_return};
use crate::error::excerpt;
use crate::{Problem, ReadOptions, Reason, TotalsRow};

/// How one delimited source is written.
#[derive(Clone, Debug)]
pub(crate) struct Dialect {
    punctuation: Punctuation,
    pub names: Vec<String>,
    /// The header as written.
    pub header: Option<Vec<u8>>,
    /// Whether a row that equals the header must be one, as where files were joined.
    header_is_distinct: bool,
}

impl Dialect {
    pub fn delimiter(&self) -> u8 {
        self.punctuation.delimiter
    }
}

pub(crate) struct DelimitedScanner<'a> {
    dialect: &'a Dialect,
    options: &'a ReadOptions,
    separators: Separators,
    /// The good rows of the block.
    rows: Vec<Row>,
}

impl<'a> DelimitedScanner<'a> {
    pub fn new(dialect: &'a Dialect, options: &'a ReadOptions) -> Self {
        Self { dialect, options, separators: Separators::default(), rows: Vec::new() }
    }

    #[inline]
    fn is_blank(&self, text: &[u8]) -> bool {
        text.iter().all(|&byte| byte == self.dialect.delimiter() || byte.is_ascii_whitespace())
    }

    fn values(&self, row: Row, bytes: &[u8]) -> Vec<Vec<u8>> {
        values(&self.separators, row, bytes, self.dialect.punctuation.quotes)
    }

    /// Why a row is bad, if it is.
    #[inline]
    fn fault(&self, row: Row, line: Span, bytes: &[u8]) -> Option<Reason> {
        let (found, expected) = (row.width as usize, self.dialect.names.len());
        let unclosed = &self.separators.unclosed;
        let next_unclosed = unclosed.get(unclosed.partition_point(|&quote| quote < line.start));
        if next_unclosed.is_some_and(|&quote| line.range().contains(&(quote as usize))) {
            return Some(Reason::OpenQuote);
        }
        if found < expected && !self.options.pad_short_rows {
            return Some(Reason::ShortRow { found, expected });
        }
        if found > expected && !(expected..found).all(|at| self.is_empty(self.separators.cell(row, at as u32), bytes)) {
            return Some(Reason::LongRow { found, expected });
        }
        let is_header = self.dialect.header.as_deref() == Some(line.of(bytes)) && self.dialect.header_is_distinct;
        is_header.then_some(Reason::RepeatedHeader)
    }

    fn is_empty(&self, cell: Span, bytes: &[u8]) -> bool {
        matches!(cell.of(bytes).trim_ascii(), b"" | b"\"\"")
    }

    /// Finds TSV rows that two literal quote marks on different lines have joined by accident.
    fn joined_rows(&self, text: &[u8], records: &[Span]) -> Vec<(u32, Reason)> {
        let Punctuation { delimiter, newline, quotes } = self.dialect.punctuation;
        let width = self.dialect.names.len();
        let line_breaks = || memchr::memchr_iter(newline, text).count();
        if delimiter != b'\t'
            || !quotes
            || width < 2
            || line_breaks() < records.len() + usize::from(text.ends_with(&[newline]))
        {
            return Vec::new();
        }
        let is_joined = |record: &[u8]| {
            let is_whole_row = |line: &[u8]| memchr::memchr_iter(delimiter, line).count() + 1 == width;
            memchr::memchr(newline, record).is_some() && record.split(|&byte| byte == newline).all(is_whole_row)
        };
        let joined = (0..).zip(records).filter(|(_, record)| is_joined(record.of(text)));
        joined.map(|(row, _)| (row, Reason::QuoteSpansRows)).collect()
    }

    /// Whether a row is a word such as `Total` with nothing but numbers around it.
    fn looks_like_totals(&self, row: Row, bytes: &[u8]) -> bool {
        const WORDS: [&str; 9] =
            ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totale", "totaal"];
        let values = self.values(row, bytes);
        let mut filled = values.iter().filter(|value| !value.is_empty());
        let is_label = |value: &Vec<u8>| {
            WORDS.iter().any(|word| value.strip_suffix(b":").unwrap_or(value).eq_ignore_ascii_case(word.as_bytes()))
        };
        let is_number =
            |value: &Vec<u8>| value.iter().any(u8::is_ascii_digit) && !value.iter().any(u8::is_ascii_alphabetic);
        filled.next().is_some_and(is_label) && filled.clone().next().is_some() && filled.all(is_number)
    }

    /// Lists each wanted column's values, one column at a time.
    fn gather(&self, bytes: &[u8], block: &mut Block) {
        let quotes = self.dialect.punctuation.quotes;
        for (column, field) in (0..).zip(&mut block.fields).filter(|(_, field)| field.wanted) {
            let cells = &mut field.cells;
            let has_empty = match self.separators.column(&self.rows, column, bytes, &mut cells.spans) {
                Column::Plain => false,
                Column::HasEmpty => true,
                Column::NeedsCare => {
                    for cell in &mut cells.spans {
                        *cell = self.separators.value(*cell, bytes, quotes, &mut block.unescaped);
                    }
                    cells.spans.iter().any(|cell| cell.len == 0)
                }
            };
            cells.rows.extend(0..self.rows.len() as u32);
            if has_empty {
                drop_empty(cells);
            }
        }
    }
}

/// An empty cell is overwritten by the next, which saves a branch that is hard to predict.
fn drop_empty(cells: &mut Cells) {
    let (spans, mut count) = (&mut cells.spans[..], 0);
    let rows = &mut cells.rows[..spans.len()];
    for row in 0..spans.len() {
        let span = spans[row];
        (rows[count], spans[count]) = (row as u32, span);
        count += usize::from(span.len > 0);
    }
    cells.rows.truncate(count);
    cells.spans.truncate(count);
}

fn values(separators: &Separators, row: Row, bytes: &[u8], quotes: bool) -> Vec<Vec<u8>> {
    let mut unescaped = Unescaped { base: bytes.len(), bytes: Vec::new() };
    let value = |column| {
        let value = separators.value(separators.cell(row, column), bytes, quotes, &mut unescaped);
        unescaped.resolve(value, bytes).to_vec()
    };
    (0..row.width).map(value).collect()
}

impl Scanner for DelimitedScanner<'_> {
    fn guess_start(&mut self, window: &Window) -> Option<usize> {
        const LINES_TRIED: usize = 256;
        const BYTES_CHECKED: usize = 32 << 10;
        let content = window.content();
        let mut line_starts =
            memchr::memchr_iter(self.dialect.punctuation.newline, content).map(|end| end + 1).peekable();
        let first = *line_starts.peek()?;
        // From inside a quoted cell, the rows that follow rarely have the right shape.
        let quoted = self.dialect.punctuation.quotes && memchr::memchr(b'"', content).is_some();
        let is_plausible = |&start: &usize| {
            let sample = padded(&content[start..content.len().min(start + BYTES_CHECKED)]);
            self.separators
                .find(&Window { padded: &sample, is_last: false, stop: usize::MAX }, self.dialect.punctuation);
            let mut rows = self.separators.rows().map(|row| (row, self.separators.line(row))).take(4);
            rows.all(|(row, line)| self.is_blank(line.of(&sample)) || self.fault(row, line, &sample).is_none())
        };
        Some(line_starts.take(if quoted { LINES_TRIED } else { 0 }).find(is_plausible).unwrap_or(first))
    }

    fn scan(&mut self, window: &Window, block: &mut Block) -> Result<usize, Fatal> {
        let bytes = window.padded;
        let content = &bytes[..bytes.len() - PADDING];
        self.separators.find(window, self.dialect.punctuation);
        let mut rows = std::mem::take(&mut self.rows);
        rows.clear();
        let mut next = 0;
        for row in self.separators.rows() {
            if next > window.stop {
                break;
            }
            let line = self.separators.line(row);
            next = content.len().min(line.range().end + 1);
            let line = without_return(line, bytes);
            if self.is_blank(line.of(bytes)) {
                block.blank_lines += 1;
            } else if let Some(reason) = self.fault(row, line, bytes) {
                block.bad_records.push((line, reason));
            } else {
                rows.push(row);
                block.records.push(line);
            }
        }
        self.rows = rows;

        if let (Some(&row), Some(&line)) = (self.rows.last(), block.records.last())
            && self.options.totals_row != Some(TotalsRow::Keep)
            && self.is_blank(&content[line.range().end..])
            && self.looks_like_totals(row, bytes)
        {
            let start = line.start as usize;
            self.rows.pop();
            block.records.pop();
            match (window.is_last, self.options.totals_row) {
                // Whether it is the last row shows only in the next window.
                (false, _) => {
                    let is_later = |row: &Row| (start + 1..next).contains(&(self.separators.line(*row).start as usize));
                    block.blank_lines -= self.separators.rows().filter(is_later).count() as u64;
                    next = start;
                }
                (true, None) => return Err((start, Problem::TotalsRow(excerpt(line.of(bytes))))),
                (true, Some(_)) => block.totals_row = Some(start),
            }
        }
        self.gather(bytes, block);
        block.reject(self.joined_rows(&content[..next], &block.records));
        Ok(next)
    }
}
