//! What every text format makes of a run of bytes: records, and the cells of each column.
//!
//! Cells are spans of the read buffer, and only cells that hold a value are listed. So no text is
//! copied, and a sparse column costs by its values.

use std::ops::Range;

use crate::{Problem, Reason};

/// Zero bytes after a buffer's content, so that parsers can load whole words at its end.
pub(crate) const PADDING: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    #[inline(always)]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, len: (end - start) as u32 }
    }

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.range()]
    }
}

/// The bytes in hand. They begin at a record, unless a scanner is asked to find one.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a> {
    /// The content, then [`PADDING`].
    pub padded: &'a [u8],
    /// Nothing follows the content.
    pub is_last: bool,
    /// Records that start after this position belong to the next part.
    pub stop: usize,
}

impl<'a> Window<'a> {
    #[inline(always)]
    pub fn content(&self) -> &'a [u8] {
        &self.padded[..self.padded.len() - PADDING]
    }
}

/// Text that had escapes, after their removal. It joins the buffer after the padding.
#[derive(Default)]
pub(crate) struct Unescaped {
    /// Where in the buffer `bytes` will start.
    pub base: usize,
    pub bytes: Vec<u8>,
}

impl Unescaped {
    pub fn position(&self) -> usize {
        self.base + self.bytes.len()
    }

    /// The text of a span, wherever it lies.
    pub fn resolve<'a>(&'a self, span: Span, padded: &'a [u8]) -> &'a [u8] {
        match (span.start as usize).checked_sub(self.base) {
            Some(start) => &self.bytes[start..start + span.len as usize],
            None => span.of(padded),
        }
    }
}

/// One column's values within a block.
#[derive(Default)]
pub(crate) struct Cells {
    /// The row of each span, ascending.
    pub rows: Vec<u32>,
    pub spans: Vec<Span>,
    /// Rows where JSON says `null`, which an update must tell from an absent key.
    pub nulls: Vec<u32>,
    /// For each cell that is a JSON array of scalars: its row, and where its elements end.
    pub lists: Vec<(u32, u32)>,
    pub elements: Vec<Span>,
}

impl Cells {
    #[inline(always)]
    pub fn push(&mut self, row: u32, span: Span) {
        self.rows.push(row);
        self.spans.push(span);
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.spans.clear();
        self.nulls.clear();
        self.lists.clear();
        self.elements.clear();
    }

    /// Forgets the newest row, which turned out to be bad or incomplete.
    pub fn undo(&mut self, row: u32) {
        if self.rows.pop_if(|last| *last == row).is_some() {
            self.spans.pop();
        }
        while self.nulls.pop_if(|last| *last == row).is_some() {}
        while self.lists.pop_if(|last| last.0 == row).is_some() {}
        self.elements.truncate(self.lists.last().map_or(0, |last| last.1 as usize));
    }

    /// Keeps the cells for which `keep` gives a row number.
    pub fn retain(&mut self, keep: impl Fn(u32, Span) -> Option<u32>) {
        let kept = self.rows.iter().zip(&self.spans).filter_map(|(&row, &span)| Some((keep(row, span)?, span)));
        (self.rows, self.spans) = kept.unzip();
        // Whoever needs the elements finds that these are missing, and splits the arrays again.
        self.lists.clear();
        self.elements.clear();
    }
}

/// A column as one source's scanner knows it.
pub(crate) struct Field {
    pub name: String,
    pub cells: Cells,
    /// When false, a scanner may leave `cells` empty.
    pub wanted: bool,
}

#[derive(Default)]
pub(crate) struct Block {
    /// The text of each good row, without its line break.
    pub records: Vec<Span>,
    /// Every field met so far in the source.
    pub fields: Vec<Field>,
    pub unescaped: Unescaped,
    pub bad_records: Vec<(Span, Reason)>,
    pub blank_lines: u64,
    /// The start of a totals row that was left out.
    pub totals_row: Option<usize>,
}

impl Block {
    pub fn with_fields(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut block = Self::default();
        for name in names {
            block.add_field(name.into());
        }
        block
    }

    pub fn add_field(&mut self, name: String) -> usize {
        self.fields.push(Field { name, cells: Cells::default(), wanted: true });
        self.fields.len() - 1
    }

    pub fn start(&mut self, window: &Window) {
        self.records.clear();
        self.fields.iter_mut().for_each(|field| field.cells.clear());
        self.unescaped.base = window.padded.len();
        self.unescaped.bytes.clear();
        self.bad_records.clear();
        self.blank_lines = 0;
        self.totals_row = None;
    }

    /// Moves rows to the bad records, and numbers the others anew.
    pub fn reject(&mut self, mut rows: Vec<(u32, Reason)>) {
        if rows.is_empty() {
            return;
        }
        rows.sort_by_key(|(row, _)| *row);
        rows.dedup_by_key(|(row, _)| *row);
        let mut rows = rows.into_iter().peekable();
        let mut new_rows = Vec::with_capacity(self.records.len());
        for (row, record) in std::mem::take(&mut self.records).into_iter().enumerate() {
            if let Some((_, reason)) = rows.next_if(|(bad, _)| *bad as usize == row) {
                self.bad_records.push((record, reason));
                new_rows.push(None);
            } else {
                new_rows.push(Some(self.records.len() as u32));
                self.records.push(record);
            }
        }
        for Field { cells, .. } in &mut self.fields {
            cells.retain(|row, _| new_rows[row as usize]);
            cells.nulls = cells.nulls.iter().filter_map(|&row| new_rows[row as usize]).collect();
        }
    }
}

/// A [`Problem`] at a position in the window.
pub(crate) type Fatal = (usize, Problem);

/// Finds the records and cells of one text format.
pub(crate) trait Scanner {
    /// Guesses the first record that starts after the window's first byte. A wrong guess costs
    /// only time: it is checked against where the part before this one ends.
    fn guess_start(&mut self, window: &Window) -> Option<usize>;

    /// Adds the window's complete records to `block`, and returns where the next one starts.
    fn scan(&mut self, window: &Window, block: &mut Block) -> Result<usize, Fatal>;
}

/// The complete lines of a window that belong to this part, each with where the next one starts.
pub(crate) fn lines<'a>(window: &Window<'a>, newline: u8) -> impl Iterator<Item = (Span, usize)> + 'a {
    let Window { is_last, stop, .. } = *window;
    let content = window.content();
    let mut start = 0;
    std::iter::from_fn(move || {
        if start > stop || start == content.len() {
            return None;
        }
        let (end, next) = match memchr::memchr(newline, &content[start..]) {
            Some(length) => (start + length, start + length + 1),
            None if is_last => (content.len(), content.len()),
            None => return None,
        };
        let line = without_return(Span::new(start, end), content);
        start = next;
        Some((line, next))
    })
}

/// A line without the first half of a Windows line break.
#[inline(always)]
pub(crate) fn without_return(line: Span, bytes: &[u8]) -> Span {
    Span { start: line.start, len: line.len - u32::from(line.of(bytes).last() == Some(&b'\r')) }
}

pub(crate) fn padded(content: &[u8]) -> Vec<u8> {
    [content, &[0; PADDING]].concat()
}
