//! The separator search, for text that has no quoting at all.

use super::separators::{Punctuation, Separators};
use crate::block::{PADDING, Window};

/// Splits text at every delimiter and every `\n`.
#[derive(Default)]
pub struct UnquotedCells(Separators);

impl UnquotedCells {
    /// How many zero bytes must follow the text.
    pub const PADDING: usize = PADDING;

    /// A last line without its `\n` is left out.
    pub fn find(&mut self, padded: &[u8], delimiter: u8) {
        let window = Window { padded, is_last: false, stop: usize::MAX };
        self.0.find(&window, Punctuation { delimiter, newline: b'\n', quotes: false });
    }

    /// Where each cell starts. It ends one byte before the next.
    pub fn starts(&self) -> &[u32] {
        &self.0.starts
    }

    /// For each line, the index of its first cell and the number of its cells.
    pub fn lines(&self) -> impl Iterator<Item = (u32, u32)> + '_ {
        self.0.rows().map(|row| (row.first, row.width))
    }
}
