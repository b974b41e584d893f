//! Reads a TSV or CSV file a chunk of whole rows at a time.

use std::io::{self, Read};

use arrow::buffer::Buffer;
use shardmill_formats::{MAX_RECORD_BYTES, UnquotedCells};
use shardmill_imhotep::convert::{Block, Row};

use super::csv;
use super::error::{Failure, Refusal};

/// Small enough to stay in the cache while every field reads it.
const CHUNK_BYTES: usize = 1 << 20;
const PADDING: [u8; UnquotedCells::PADDING] = [0; _];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Tsv,
    Csv,
}

/// Its memory is used again and again.
#[derive(Default)]
pub struct Chunk {
    text: Buffer,
    tabs: UnquotedCells,
    /// Empty for TSV.
    csv_starts: Vec<u32>,
    rows: Vec<Row>,
}

impl Chunk {
    pub fn block(&self) -> Block<'_> {
        let starts = if self.csv_starts.is_empty() { self.tabs.starts() } else { &self.csv_starts };
        Block { text: &self.text, starts, rows: &self.rows }
    }
}

pub struct Reader<R> {
    input: R,
    dialect: Dialect,
    /// Read, but not yet given out. It starts a row.
    pending: Vec<u8>,
    /// The line on which `pending` starts.
    line: u64,
    /// Whether a lone CR ends a line. The header's own ending tells.
    ends_at_cr: Option<bool>,
    csv_columns: Option<usize>,
    is_read: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R, dialect: Dialect) -> Self {
        Self { input, dialect, pending: Vec::new(), line: 1, ends_at_cr: None, csv_columns: None, is_read: false }
    }

    /// Leaves the chunk without rows at the end of the file. Empty lines are passed over.
    pub fn fill(&mut self, chunk: &mut Chunk) -> Result<(), Failure> {
        chunk.rows.clear();
        while chunk.rows.is_empty() && !self.is_read {
            if self.pending.len() > MAX_RECORD_BYTES {
                return Err(Refusal::LongRow(self.line).into());
            }
            let whole = self.read_lines()?;
            if let Err(error) = simdutf8::compat::from_utf8(&self.pending[..whole]) {
                let lines = memchr::memchr_iter(b'\n', &self.pending[..error.valid_up_to()]).count();
                return Err(Refusal::NotUtf8(self.line + lines as u64).into());
            }
            let mut spare = std::mem::take(&mut chunk.text).into_vec::<u8>().unwrap_or_default();
            spare.clear();
            chunk.text = Buffer::from_vec(match self.dialect {
                Dialect::Tsv => self.split_tsv(whole, spare, chunk),
                Dialect::Csv => self.split_csv(whole, spare, chunk)?,
            });
        }
        Ok(())
    }

    /// Reads on, and returns how much of `pending` is whole lines.
    fn read_lines(&mut self) -> io::Result<usize> {
        let wanted = CHUNK_BYTES.max(self.pending.len());
        self.pending.reserve(wanted + 2 * PADDING.len());
        self.is_read = (&mut self.input).take(wanted as u64).read_to_end(&mut self.pending)? < wanted;
        if self.ends_at_cr.is_none() {
            if self.pending.starts_with("\u{feff}".as_bytes()) {
                self.pending.drain(..3);
            }
            let ending = memchr::memchr2(b'\r', b'\n', &self.pending).map(|at| &self.pending[at..]);
            self.ends_at_cr =
                ending.and_then(|rest| rest.iter().find(|&&byte| byte != b'\r')).map(|&next| next != b'\n');
        }
        if self.ends_at_cr == Some(true) {
            // The last byte waits until it is known whether an LF follows.
            for at in 1..self.pending.len() {
                if self.pending[at - 1] == b'\r' && self.pending[at] != b'\n' {
                    self.pending[at - 1] = b'\n';
                }
            }
        }
        if self.is_read && !self.pending.ends_with(b"\n") {
            self.pending.push(b'\n');
        }
        Ok(memchr::memrchr(b'\n', &self.pending).map_or(0, |at| at + 1))
    }

    fn split_tsv(&mut self, whole: usize, mut spare: Vec<u8>, chunk: &mut Chunk) -> Vec<u8> {
        spare.extend_from_slice(&self.pending[whole..]);
        let mut text = std::mem::replace(&mut self.pending, spare);
        text.truncate(whole);
        text.extend(PADDING);
        chunk.tabs.find(&text, b'\t');
        let starts = chunk.tabs.starts();
        for (first, width) in chunk.tabs.lines() {
            let (start, mut end) = (starts[first as usize], starts[(first + width) as usize] - 1);
            while end > start && text[end as usize - 1] == b'\r' {
                end -= 1;
            }
            if end > start {
                chunk.rows.push(Row { first, width, end, line: self.line });
            }
            self.line += 1;
        }
        text
    }

    fn split_csv(&mut self, whole: usize, mut text: Vec<u8>, chunk: &mut Chunk) -> Result<Vec<u8>, Refusal> {
        chunk.csv_starts.clear();
        let mut rest = &self.pending[..whole];
        while !rest.is_empty() {
            if let Some(after) = csv::after_line_break(rest) {
                (rest, self.line) = (after, self.line + 1);
                continue;
            }
            let first = chunk.csv_starts.len();
            let after = match csv::read_row(rest, self.csv_columns, self.is_read, &mut text, &mut chunk.csv_starts) {
                Ok(after) => after,
                Err(csv::Stop::Unclosed) if !self.is_read => break,
                Err(_) => return Err(Refusal::Quote(self.line)),
            };
            let width = chunk.csv_starts.len() - first;
            self.csv_columns.get_or_insert(width);
            let end = text.len() as u32 - 1;
            chunk.rows.push(Row { first: first as u32, width: width as u32, end, line: self.line });
            self.line += memchr::memchr_iter(b'\n', &rest[..rest.len() - after.len()]).count() as u64;
            rest = after;
        }
        let used = whole - rest.len();
        self.pending.drain(..used);
        text.extend(PADDING);
        Ok(text)
    }
}
