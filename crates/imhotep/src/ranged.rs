//! Reads part of a stored file from start to end, a piece at a time.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use shardmill_store::{Child, Store};

use crate::{Error, Result};

const LOCAL_PIECE: u64 = 64 << 10;
const REMOTE_PIECE: u64 = 4 << 20;
/// For the two kinds of metadata.txt, which are read whole.
const LARGEST_TEXT: u64 = 64 << 20;

pub(crate) struct Ranged<'a> {
    store: &'a dyn Store,
    path: String,
    name: String,
    unfetched: Range<u64>,
    piece: Bytes,
}

impl<'a> Ranged<'a> {
    pub fn new(store: &'a dyn Store, path: &str, range: Range<u64>) -> Self {
        Self { store, path: path.to_owned(), name: store.locate(path), unfetched: range, piece: Bytes::new() }
    }

    /// Gives the file another name in reports of damage.
    pub fn known_as(self, name: String) -> Self {
        Self { name, ..self }
    }

    pub fn position(&self) -> u64 {
        self.unfetched.start - self.piece.len() as u64
    }

    pub fn remaining(&self) -> u64 {
        self.unfetched.end - self.position()
    }

    #[cold]
    pub fn damaged(&self, offset: u64, problem: impl Into<String>) -> Error {
        Error::Damaged { file: self.name.clone(), offset, problem: problem.into() }
    }

    /// Empty only at the end.
    #[inline]
    pub fn piece(&mut self) -> shardmill_store::Result<&[u8]> {
        if self.piece.is_empty() && !self.unfetched.is_empty() {
            let most = if self.store.is_remote() { REMOTE_PIECE } else { LOCAL_PIECE };
            let end = self.unfetched.end.min(self.unfetched.start + most);
            self.piece = self.store.read_range(&self.path, self.unfetched.start..end)?;
            self.unfetched.start = end;
        }
        Ok(&self.piece)
    }

    /// Appends the next `count` bytes. Memory is taken only as they arrive.
    pub fn append(&mut self, mut count: u64, out: &mut Vec<u8>) -> Result<()> {
        if count > self.remaining() {
            return Err(self.damaged(self.position(), format!("it ends within the {count} bytes that should follow")));
        }
        while count > 0 {
            let piece = self.piece()?;
            let taken = count.min(piece.len() as u64) as usize;
            out.extend_from_slice(&piece[..taken]);
            self.consume(taken);
            count -= taken as u64;
        }
        Ok(())
    }

    /// Unsigned LEB128.
    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let (start, mut value) = (self.position(), 0);
        for shift in (0..64).step_by(7) {
            let Some(&byte) = self.piece()?.first() else { return Err(self.damaged(start, "it is cut short")) };
            self.consume(1);
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok(value);
            }
        }
        Err(self.damaged(start, "a number has more than 64 bits"))
    }
}

impl Read for Ranged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(buffer)?;
        self.consume(len);
        Ok(len)
    }
}

impl BufRead for Ranged<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.piece()?)
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.piece.advance(count);
    }
}

/// The files at the top of a store, with their sizes.
pub(crate) type Sizes = std::collections::BTreeMap<String, u64>;

pub(crate) fn sizes(store: &dyn Store) -> Result<Sizes> {
    let file = |child| if let Child::File { name, bytes, .. } = child { Some((name, bytes)) } else { None };
    Ok(store.list("")?.into_iter().filter_map(file).collect())
}

/// Without the byte-order mark that an editor may have added.
pub(crate) fn read_text(store: &dyn Store, path: &str, size: u64) -> Result<String> {
    let (mut input, mut bytes) = (Ranged::new(store, path, 0..size), Vec::new());
    if size > LARGEST_TEXT {
        return Err(input.damaged(LARGEST_TEXT, "it is far too long"));
    }
    input.append(size, &mut bytes)?;
    let text = str::from_utf8(&bytes).map_err(|error| input.damaged(error.valid_up_to() as u64, "it is not UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
