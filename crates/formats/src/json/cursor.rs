//! JSON's grammar, read in place. Numbers keep their spelling; strings are copied only if they have escapes.
//!
//! The bytes end in zeros, which no rule accepts, so every loop stops by itself at the end.

use crate::MAX_JSON_DEPTH;
use crate::block::{Cells, Span, Unescaped};
use crate::error::JsonFault;
use crate::vector::string_stops;

pub(crate) struct Cursor<'a> {
    padded: &'a [u8],
    pub at: usize,
    /// In JSON Lines, the byte that ends a record and so is no white space. Otherwise zero.
    newline: u8,
}

type Scanned<T> = Result<T, JsonFault>;

impl<'a> Cursor<'a> {
    pub fn new(padded: &'a [u8], at: usize, newline: Option<u8>) -> Self {
        Self { padded, at, newline: newline.unwrap_or(0) }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        self.padded
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            let byte = self.padded[self.at];
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') || byte == self.newline {
                return byte;
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        if found {
            self.at += 1;
        }
        found
    }

    /// After a member or an element: whether another follows.
    #[inline(always)]
    pub fn has_more(&mut self, closing: u8) -> Scanned<bool> {
        let byte = self.peek();
        if byte != b',' && byte != closing {
            return Err(JsonFault::Comma);
        }
        self.at += 1;
        Ok(byte == b',')
    }

    /// Moves to the next quote, backslash or control character, and returns it.
    #[inline(always)]
    fn plain_run(&mut self) -> u8 {
        loop {
            let stops = string_stops(self.padded[self.at..].first_chunk().expect("the window is padded"));
            if stops != 0 {
                self.at += stops.trailing_zeros() as usize;
                return self.padded[self.at];
            }
            self.at += 16;
        }
    }

    /// Reads the string that opens here. The byte before the returned span is always a quote,
    /// which is how [`super::Kinds`] tells `"12"` from `12`.
    #[inline(always)]
    pub fn string(&mut self, unescaped: &mut Unescaped) -> Scanned<Span> {
        self.at += 1;
        let start = self.at;
        if self.plain_run() != b'"' {
            return self.escaped_string(start, unescaped);
        }
        self.at += 1;
        Ok(Span::new(start, self.at - 1))
    }

    fn escaped_string(&mut self, mut run_start: usize, unescaped: &mut Unescaped) -> Scanned<Span> {
        unescaped.bytes.push(b'"');
        let start = unescaped.position();
        loop {
            let stop = self.plain_run();
            unescaped.bytes.extend_from_slice(&self.padded[run_start..self.at]);
            match stop {
                b'"' => break,
                b'\\' => unescaped.bytes.extend_from_slice(self.escape()?.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => return Err(JsonFault::Control),
            }
            run_start = self.at;
        }
        self.at += 1;
        Ok(Span::new(start, unescaped.position()))
    }

    fn escape(&mut self) -> Scanned<char> {
        self.at += 1;
        let character = match self.padded[self.at] {
            byte @ (b'"' | b'\\' | b'/') => char::from(byte),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let first = self.code_unit()?;
                let mut second = 0;
                if (0xd800..0xdc00).contains(&first) {
                    self.word(b"\\").map_err(|_| JsonFault::Escape)?;
                    second = self.code_unit()?;
                }
                return char::decode_utf16([first, second]).next().and_then(Result::ok).ok_or(JsonFault::Escape);
            }
            _ => return Err(JsonFault::Escape),
        };
        self.at += 1;
        Ok(character)
    }

    /// `u` and four hexadecimal digits.
    fn code_unit(&mut self) -> Scanned<u16> {
        self.word(b"u").map_err(|_| JsonFault::Escape)?;
        let mut unit = 0;
        for _ in 0..4 {
            unit = unit * 16 + char::from(self.padded[self.at]).to_digit(16).ok_or(JsonFault::Escape)? as u16;
            self.at += 1;
        }
        Ok(unit)
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Scanned<()> {
        let rest = &self.padded[self.at..];
        if rest.starts_with(word) {
            self.at += word.len();
            return Ok(());
        }
        self.at += rest.iter().zip(word).take_while(|(found, expected)| found == expected).count();
        Err(JsonFault::Value)
    }

    /// One digit or more.
    #[inline(always)]
    fn digits(&mut self) -> Scanned<usize> {
        let start = self.at;
        loop {
            let word = u64::from_le_bytes(*self.padded[self.at..].first_chunk().expect("the window is padded"));
            let count = crate::values::number::leading_digits(word);
            self.at += count;
            if count < 8 {
                return if self.at > start { Ok(self.at - start) } else { Err(JsonFault::Number) };
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Scanned<()> {
        let first = self.padded[self.at];
        if (self.digits()? > 1) & (first == b'0') {
            return Err(JsonFault::Number);
        }
        if self.padded[self.at] == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if self.padded[self.at] | 0x20 == b'e' {
            self.at += 1 + usize::from(matches!(self.padded[self.at + 1], b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    /// Reads the string, number or word that begins with `first`.
    #[inline(always)]
    pub fn scalar(&mut self, first: u8, unescaped: &mut Unescaped) -> Scanned<Span> {
        let start = self.at;
        if first == b'"' {
            return self.string(unescaped);
        }
        if first.is_ascii_digit() | ((first == b'-') & (self.padded[start + 1] != b'I')) {
            self.at += usize::from(first == b'-');
            self.number()?;
        } else {
            // The last three are not JSON, but Python and others write them.
            match first {
                b't' => self.word(b"true"),
                b'f' => self.word(b"false"),
                b'n' => self.word(b"null"),
                b'N' => self.word(b"NaN"),
                b'I' => self.word(b"Infinity"),
                b'-' => self.word(b"-Infinity"),
                _ => Err(JsonFault::Value),
            }?;
        }
        Ok(Span::new(start, self.at))
    }

    /// Reads a key and its colon.
    pub fn key(&mut self, unescaped: &mut Unescaped) -> Scanned<Span> {
        if self.peek() != b'"' {
            return Err(JsonFault::Key);
        }
        let key = self.string(unescaped)?;
        if self.eat(b':') { Ok(key) } else { Err(JsonFault::Colon) }
    }

    /// Checks and passes any value, which lies inside `depth` brackets.
    pub fn skip(&mut self, depth: usize, unescaped: &mut Unescaped) -> Scanned<()> {
        let closing = match self.peek() {
            b'{' | b'[' if depth >= MAX_JSON_DEPTH => return Err(JsonFault::TooDeep),
            b'{' => b'}',
            b'[' => b']',
            first => return self.scalar(first, unescaped).map(drop),
        };
        self.at += 1;
        let kept = unescaped.bytes.len();
        let mut more = !self.eat(closing);
        while more {
            if closing == b'}' {
                self.key(unescaped)?;
            }
            self.skip(depth + 1, unescaped)?;
            more = self.has_more(closing)?;
        }
        unescaped.bytes.truncate(kept);
        Ok(())
    }

    /// Reads any value as one cell. The elements of an array of scalars are listed on the way.
    #[inline(always)]
    pub fn cell(&mut self, row: u32, depth: usize, cells: &mut Cells, unescaped: &mut Unescaped) -> Scanned<Span> {
        let first = self.peek();
        let start = self.at;
        match first {
            b'[' if depth < MAX_JSON_DEPTH => self.array(row, depth, cells, unescaped)?,
            b'[' | b'{' => self.skip(depth, unescaped)?,
            _ => return self.scalar(first, unescaped),
        }
        Ok(Span::new(start, self.at))
    }

    #[inline(never)]
    fn array(&mut self, row: u32, depth: usize, cells: &mut Cells, unescaped: &mut Unescaped) -> Scanned<()> {
        // A local copy lets the position stay in a register.
        let mut cursor = Self { at: self.at + 1, ..*self };
        let kept = cells.elements.len();
        let mut is_flat = || {
            let mut more = !cursor.eat(b']');
            while more {
                let first = cursor.peek();
                if first | 0x20 == b'{' {
                    return Ok(false);
                }
                cells.elements.push(cursor.scalar(first, unescaped)?);
                more = cursor.has_more(b']')?;
            }
            Ok(true)
        };
        let outcome = is_flat();
        if outcome == Ok(true) {
            cells.lists.push((row, cells.elements.len() as u32));
        } else {
            cells.elements.truncate(kept);
        }
        if outcome == Ok(false) {
            return self.skip(depth, unescaped);
        }
        self.at = cursor.at;
        outcome.map(drop)
    }
}
