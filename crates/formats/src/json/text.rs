//! Takes JSON lines apart without converting their values.

use super::cursor::Cursor;
use crate::JsonFault;
use crate::block::{PADDING, Unescaped};

/// Lines that each hold one object or array.
pub struct JsonText(Vec<u8>);

impl JsonText {
    pub fn new(mut lines: Vec<u8>) -> Self {
        lines.extend([0; PADDING]);
        Self(lines)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.0.len() - PADDING]
    }

    /// Hands `visit` each key and value, as written, of the line that starts at `start`. An array's elements
    /// have empty keys. Returns where the line ends.
    #[inline]
    pub fn parts<'a>(&'a self, start: usize, mut visit: impl FnMut(&[u8], &'a [u8])) -> Result<usize, JsonFault> {
        let mut cursor = Cursor::new(&self.0, start, Some(b'\n'));
        let mut unescaped = Unescaped { base: self.0.len(), bytes: Vec::new() };
        let closing = match cursor.peek() {
            b'{' => b'}',
            b'[' => b']',
            _ => return Err(JsonFault::Value),
        };
        cursor.at += 1;
        let mut more = !cursor.eat(closing);
        while more {
            let key = if closing == b'}' { cursor.key(&mut unescaped)? } else { Default::default() };
            cursor.peek();
            let value_start = cursor.at;
            cursor.skip(0, &mut unescaped)?;
            visit(unescaped.resolve(key, &self.0), &self.0[value_start..cursor.at]);
            more = cursor.has_more(closing)?;
        }
        if cursor.peek() == b'\n' || cursor.at == self.bytes().len() { Ok(cursor.at) } else { Err(JsonFault::Trailing) }
    }
}
