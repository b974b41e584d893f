//! Tells from the head of a source how its records follow one another.

use super::cursor::Cursor;
use crate::block::{Span, Unescaped, Window, lines, padded};

/// How records follow one another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Framing {
    /// One per line. A bad record spoils only its line.
    Lines,
    /// As elements of an array, or one after another over any number of lines.
    /// `opening` is how the first one begins, up to its first key.
    Series { in_array: bool, opening: Vec<u8> },
}

impl Framing {
    /// The framing, and where the first record starts.
    pub fn sniff(window: &Window, newline: u8) -> (Self, usize) {
        let mut cursor = Cursor::new(window.padded, 0, None);
        let mut unescaped = Unescaped::default();
        let in_array = cursor.eat(b'[');
        cursor.peek();
        let start = cursor.at;
        if in_array && cursor.eat(b']') && (cursor.peek(), cursor.at).1 == window.content().len() && window.is_last {
            return (Self::Lines, cursor.at);
        }
        if start == window.content().len() {
            return (Self::Lines, 0);
        }
        cursor.at = start;
        // A cut first line also fails to end on its line, but the line after it is a whole record.
        let is_whole = |line: Span| is_value(line.of(window.padded)) && line.of(window.padded).starts_with(b"{");
        let mut filled = lines(window, newline).map(|(line, _)| line).filter(|line| line.range().end > start);
        let spans_lines = filled.next().is_some_and(|line| !is_value(line.of(window.padded)))
            && !filled.next().is_some_and(is_whole)
            && match cursor.skip(0, &mut unescaped) {
                Ok(()) => true,
                Err(_) => cursor.at == window.content().len() && !window.is_last,
            };
        if !in_array && !spans_lines {
            return (Self::Lines, 0);
        }
        cursor.at = start;
        let has_key = cursor.eat(b'{') && cursor.key(&mut unescaped).is_ok();
        let opening = if has_key { window.padded[start..cursor.at].to_vec() } else { b"{".to_vec() };
        (Self::Series { in_array, opening }, start)
    }
}

/// Whether `text` is exactly one JSON value.
pub(crate) fn is_value(text: &[u8]) -> bool {
    let bytes = padded(text);
    let mut cursor = Cursor::new(&bytes, 0, None);
    cursor.skip(0, &mut Unescaped::default()).is_ok() && (cursor.peek(), cursor.at).1 == text.len()
}
