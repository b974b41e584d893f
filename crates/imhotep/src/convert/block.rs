//! Some rows of a file, split into cells.

use std::ops::Range;

use arrow::buffer::Buffer;

#[derive(Clone, Copy)]
pub struct Row {
    /// The index of its first cell in [`Block::starts`].
    pub first: u32,
    pub width: u32,
    /// Where its last cell ends.
    pub end: u32,
    pub line: u64,
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// Every cell is UTF-8, and at least 16 bytes follow the last.
    pub text: &'a Buffer,
    /// Where each cell starts. It ends one byte before the next, or with its row.
    pub starts: &'a [u32],
    pub rows: &'a [Row],
}

impl<'a> Block<'a> {
    /// `None` if the row is too short.
    #[inline(always)]
    pub(super) fn span(&self, row: &Row, column: u32) -> Option<Range<usize>> {
        (column < row.width).then(|| {
            let at = (row.first + column) as usize;
            let end = if column + 1 == row.width { row.end } else { self.starts[at + 1] - 1 };
            self.starts[at] as usize..end as usize
        })
    }

    #[inline(always)]
    pub(super) fn cell(&self, row: &Row, column: u32) -> Option<&'a [u8]> {
        self.span(row, column).map(|span| &self.text.as_slice()[span])
    }

    pub(super) fn cells(&self, row: &Row) -> impl Iterator<Item = &'a [u8]> {
        (0..).map_while(move |column| self.cell(row, column))
    }

    pub(super) fn bytes_in(&self, row: &Row) -> u32 {
        row.end - self.starts[row.first as usize]
    }

    /// The Arrow view of some of the text. Thanks to the padding, it takes no branch for each length.
    #[inline(always)]
    pub(super) fn view(&self, span: Range<usize>) -> u128 {
        let head = u128::from_le_bytes(*self.text.as_slice()[span.start..].first_chunk().expect("the text is padded"));
        let rest = match span.len() {
            short @ ..=12 => head & ((1 << (8 * short)) - 1),
            _ => u128::from(head as u32) | (span.start as u128) << 64,
        };
        span.len() as u128 | rest << 32
    }
}
