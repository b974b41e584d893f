//! Finds every cell boundary of a window, 64 bytes at a time.
//!
//! A quote opens a cell only at the cell's start, and only if the quote that closes it stands at
//! the cell's end. Any other quote mark is an ordinary character, as in `3" pipe`. Counting quotes
//! would be quicker, but one inch mark would then swallow the rows after it.

use crate::MAX_RECORD_BYTES;
use crate::block::{Span, Unescaped, Window};
use crate::vector::find_each;

/// The characters that give a delimited file its structure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Punctuation {
    pub delimiter: u8,
    /// `\n`, which may follow `\r`; or `\r` alone.
    pub newline: u8,
    pub quotes: bool,
}

/// One line, or several that quotes hold together.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    /// The index of its first cell in [`Separators::starts`].
    pub first: u32,
    pub width: u32,
}

#[derive(Default)]
pub(crate) struct Separators {
    /// Where each cell starts. It ends one byte before the next. Longer than its used part.
    pub starts: Vec<u32>,
    used: usize,
    /// For each complete row, the index in `starts` of the cell after its last.
    row_ends: Vec<u32>,
    /// Opening quotes of cells that hold doubled quotes.
    escaped: Vec<u32>,
    /// Quote marks that begin a cell but do not enclose it.
    pub stray: Vec<u32>,
    /// Those stray quotes that have no partner on their own line.
    pub unclosed: Vec<u32>,
    ends_in_quote: bool,
}

/// What a quote inside a quoted cell does.
enum Inner {
    Doubled,
    Closes,
    Breaks,
}

impl Punctuation {
    fn is_layout(self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t' | b'\r' | b'\n') && byte != self.delimiter && byte != self.newline
    }

    #[inline(always)]
    fn is_separator(self, byte: u8) -> bool {
        (byte == self.delimiter) | (byte == self.newline)
    }

    #[inline(always)]
    fn opens(self, content: &[u8], quote: usize) -> bool {
        let before = &content[..quote];
        before.last().is_none_or(|&byte| self.is_separator(byte))
            || before.iter().rfind(|&&byte| !self.is_layout(byte)).is_none_or(|&byte| self.is_separator(byte))
    }

    #[inline(always)]
    fn inner(self, content: &[u8], quote: usize) -> Inner {
        let after = &content[quote + 1..];
        match after.first() {
            Some(&byte) if self.is_separator(byte) => Inner::Closes,
            Some(b'"') => Inner::Doubled,
            _ if after.iter().find(|&&byte| !self.is_layout(byte)).is_none_or(|&byte| self.is_separator(byte)) => {
                Inner::Closes
            }
            _ => Inner::Breaks,
        }
    }
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn find_with_best_instructions(
    separators: &mut Separators,
    window: &Window,
    punctuation: Punctuation,
    from: usize,
) -> Option<(usize, usize)> {
    separators.find_from(window, punctuation, from)
}

/// Whether no quote is still open at the end of `text`, to run on into whatever follows.
pub(crate) fn is_whole_rows(text: &[u8], delimiter: u8) -> bool {
    if memchr::memchr(b'"', text).is_none() {
        return true;
    }
    let (bytes, mut separators) = (crate::block::padded(text), Separators::default());
    let punctuation = Punctuation { delimiter, newline: b'\n', quotes: true };
    separators.find(&Window { padded: &bytes, is_last: true, stop: usize::MAX }, punctuation);
    !separators.ends_in_quote
}

impl Separators {
    pub fn find(&mut self, window: &Window, punctuation: Punctuation) {
        let len = window.content().len();
        // Room for a separator in every byte, and for the surplus that `push` writes.
        if self.starts.len() < len + 80 {
            self.starts = vec![0; len + 80];
        }
        (self.used, self.ends_in_quote) = (1, false);
        for list in [&mut self.row_ends, &mut self.escaped, &mut self.stray, &mut self.unclosed] {
            list.clear();
        }
        let mut from = 0;
        while let Some((open, gave_up_at)) = find_with_best_instructions(self, window, punctuation, from) {
            self.escaped.pop_if(|last| *last as usize == open);
            self.stray.push(open as u32);
            self.ends_in_quote |= gave_up_at == len;
            // Most programs that write TSV never quote, so there a lone quote mark is just text.
            if punctuation.delimiter != b'\t' {
                if gave_up_at == len || window.padded[open..gave_up_at].contains(&punctuation.newline) {
                    self.unclosed.push(open as u32);
                }
                if gave_up_at == len {
                    // The rest is one record, cut off inside this cell.
                    break;
                }
            }
            from = open + 1;
        }
        let last_row_end = self.starts[self.row_ends.last().map_or(0, |&end| end as usize)];
        if window.is_last && (last_row_end as usize) < len {
            self.starts[self.used] = len as u32 + 1;
            self.row_ends.push(self.used as u32);
        }
    }

    /// Stops early at a quote that turns out not to enclose its cell, and returns its position and
    /// where that became clear.
    #[inline(always)]
    fn find_from(&mut self, window: &Window, punctuation: Punctuation, from: usize) -> Option<(usize, usize)> {
        let content = window.content();
        let mut open: Option<usize> = None;
        let mut skip_quote = usize::MAX;
        for base in (from..content.len()).step_by(64) {
            let chunk = window.padded[base..].first_chunk().expect("the window is padded");
            let [delimiters, newlines, mut quotes] =
                find_each(chunk, [punctuation.delimiter, punctuation.newline, b'"']);
            let mut quoted = if open.is_some() { u64::MAX } else { 0 };
            while quotes != 0 && punctuation.quotes {
                let at = base + quotes.trailing_zeros() as usize;
                let from_here = u64::MAX << quotes.trailing_zeros();
                quotes &= quotes - 1;
                match open {
                    None if punctuation.opens(content, at) => (open, quoted) = (Some(at), quoted | from_here),
                    Some(start) if at != skip_quote => match punctuation.inner(content, at) {
                        Inner::Closes => (open, quoted) = (None, quoted & !from_here),
                        Inner::Doubled => {
                            skip_quote = at + 1;
                            if self.escaped.last() != Some(&(start as u32)) {
                                self.escaped.push(start as u32);
                            }
                        }
                        Inner::Breaks => {
                            self.push(base, delimiters & !quoted, newlines & !quoted);
                            return Some((start, at));
                        }
                    },
                    _ => {}
                }
            }
            self.push(base, delimiters & !quoted, newlines & !quoted);
        }
        let cannot_close = window.is_last || (punctuation.delimiter == b'\t' && content.len() > MAX_RECORD_BYTES);
        open.filter(|_| cannot_close).map(|start| (start, content.len()))
    }

    #[inline(always)]
    fn push(&mut self, base: usize, delimiters: u64, mut newlines: u64) {
        let mut separators = delimiters | newlines;
        while newlines != 0 {
            let before = separators & (newlines - 1) & !newlines;
            self.row_ends.push(self.used as u32 + before.count_ones());
            newlines &= newlines - 1;
        }
        let end = self.used + separators.count_ones() as usize;
        // Eight at a time whether or not there are so many: a branch per separator costs more.
        loop {
            for start in &mut self.starts[self.used..self.used + 8] {
                *start = base as u32 + 1 + separators.trailing_zeros();
                separators &= separators.wrapping_sub(1);
            }
            self.used += 8;
            if separators == 0 {
                break;
            }
        }
        self.used = end;
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> + '_ {
        self.row_ends
            .iter()
            .scan(0, |first, &end| Some(Row { first: *first, width: end - std::mem::replace(first, end) }))
    }

    /// A row's text, with any `\r` before its line break.
    #[inline(always)]
    pub fn line(&self, row: Row) -> Span {
        Span::new(self.starts[row.first as usize] as usize, self.starts[(row.first + row.width) as usize] as usize - 1)
    }

    /// A cell as written.
    #[inline(always)]
    pub fn cell(&self, row: Row, column: u32) -> Span {
        self.line(Row { first: row.first + column, width: 1 })
    }

    /// Lists one column's cells as written. A row that is too short has an empty one.
    #[inline(never)]
    pub fn column(&self, rows: &[Row], column: u32, bytes: &[u8], cells: &mut Vec<Span>) -> Column {
        let starts = self.starts.get(column as usize..).unwrap_or_default();
        let (mut care, mut has_empty) = (0, false);
        cells.resize(rows.len(), Span::default());
        for (cell, row) in cells.iter_mut().zip(rows) {
            let at = row.first as usize;
            let (start, next) = if column < row.width { (starts[at], starts[at + 1]) } else { (0, 1) };
            *cell = Span { start, len: next - start - 1 };
            let [first, last] = [start, next.saturating_sub(2)].map(|end| NEEDS_CARE[usize::from(bytes[end as usize])]);
            care |= (first | last) & u8::from(cell.len > 0);
            has_empty |= cell.len == 0;
        }
        match (care, has_empty) {
            (0, false) => Column::Plain,
            (0, true) => Column::HasEmpty,
            _ => Column::NeedsCare,
        }
    }

    /// A cell's value: without the spaces around it, and without its quotes.
    #[inline]
    pub fn value(&self, cell: Span, bytes: &[u8], quotes: bool, unescaped: &mut Unescaped) -> Span {
        let cell = trim(cell, bytes);
        let listed = |quotes: &[u32]| !quotes.is_empty() && quotes.binary_search(&cell.start).is_ok();
        let [b'"', inner @ .., b'"'] = cell.of(bytes) else { return cell };
        if !quotes || listed(&self.stray) {
            return cell;
        }
        if !listed(&self.escaped) {
            return Span { start: cell.start + 1, len: cell.len - 2 };
        }
        let start = unescaped.position();
        let mut rest = inner;
        while let Some(quote) = memchr::memchr(b'"', rest) {
            unescaped.bytes.extend_from_slice(&rest[..=quote]);
            rest = rest.get(quote + 2..).unwrap_or_default();
        }
        unescaped.bytes.extend_from_slice(rest);
        Span::new(start, unescaped.position())
    }
}

/// What a column's cells need before they are values.
pub(crate) enum Column {
    Plain,
    HasEmpty,
    /// Some may have quotes or spaces around them.
    NeedsCare,
}

/// 1 if a cell that begins or ends with this byte may differ from its value.
static NEEDS_CARE: [u8; 256] = {
    let mut table = [0; 256];
    let mut bytes: &[u8] = b" \t\r\n\"\xc2\xa0";
    while let [byte, rest @ ..] = bytes {
        (table[*byte as usize], bytes) = (1, rest);
    }
    table
};

/// Drops spaces, no-break spaces and the remains of line breaks from both ends.
#[inline]
fn trim(cell: Span, bytes: &[u8]) -> Span {
    let mut text = cell.of(bytes);
    while let [rest @ .., b' ' | b'\t' | b'\r' | b'\n'] | [rest @ .., 0xc2, 0xa0] = text {
        text = rest;
    }
    let end = cell.start as usize + text.len();
    while let [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] | [0xc2, 0xa0, rest @ ..] = text {
        text = rest;
    }
    Span::new(end - text.len(), end)
}
