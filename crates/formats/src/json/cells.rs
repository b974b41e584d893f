//! Cells that hold JSON values.

use super::cursor::Cursor;
use crate::block::{Cells, PADDING, Span, Unescaped};

/// Reads cells that each hold the text of a JSON value, into a buffer of their own.
/// A cell that is not JSON becomes a string.
pub(crate) fn reread<'a>(values: impl Iterator<Item = (u32, &'a [u8])>) -> (Cells, Vec<u8>) {
    let (mut bytes, mut ends) = (Vec::new(), Vec::new());
    for (row, value) in values {
        bytes.push(b' ');
        let start = bytes.len();
        bytes.extend_from_slice(value.trim_ascii());
        ends.push((row, start, bytes.len()));
        bytes.push(0);
    }
    bytes.extend([0; PADDING]);
    let (mut cells, mut unescaped) = (Cells::default(), Unescaped { base: bytes.len(), bytes: Vec::new() });
    for (row, start, end) in ends {
        let mut cursor = Cursor::new(&bytes, start, None);
        match cursor.cell(row, 0, &mut cells, &mut unescaped) {
            Ok(span) if cursor.at == end => cells.push(row, span),
            _ => {
                cells.undo(row);
                unescaped.bytes.push(b'"');
                let position = unescaped.position();
                unescaped.bytes.extend_from_slice(&bytes[start..end]);
                cells.push(row, Span::new(position, unescaped.position()));
            }
        }
    }
    bytes.extend(unescaped.bytes);
    bytes.extend([0; PADDING]);
    (cells, bytes)
}

/// A set of kinds of JSON value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Kinds(u8);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const STRING: Self = Self(1);
    pub const NUMBER: Self = Self(2);
    pub const BOOLEAN: Self = Self(4);
    pub const NULL: Self = Self(8);
    pub const ARRAY: Self = Self(16);
    pub const OBJECT: Self = Self(32);

    /// The kinds among cells that a [`Cursor`] has read.
    pub fn of(spans: &[Span], bytes: &[u8]) -> Self {
        const BY_FIRST_BYTE: [u8; 256] = {
            let mut table = [Kinds::NUMBER.0; 256];
            table[b't' as usize] = Kinds::BOOLEAN.0;
            table[b'f' as usize] = Kinds::BOOLEAN.0;
            table[b'n' as usize] = Kinds::NULL.0;
            table[b'[' as usize] = Kinds::ARRAY.0;
            table[b'{' as usize] = Kinds::OBJECT.0;
            table
        };
        let kind = |span: &Span| match bytes[span.start as usize - 1..=span.start as usize] {
            [before, first] if before != b'"' => BY_FIRST_BYTE[usize::from(first)],
            _ => Self::STRING.0,
        };
        Self(spans.iter().fold(0, |kinds, span| kinds | kind(span)))
    }

    pub fn without(self, kind: Self) -> Self {
        Self(self.0 & !kind.0)
    }

    pub fn has(self, kind: Self) -> bool {
        self.0 & kind.0 != 0
    }
}
