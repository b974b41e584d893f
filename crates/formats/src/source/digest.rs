//! A content hash that tasks can compute apart, on the bytes that they read anyway.

use std::io::{self, Read};
use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128_with_seed};

/// The parts of a source begin at multiples of this.
pub(crate) const PAGE: u64 = 64 << 10;

/// The length and 128-bit hash of some content: the sum, over its pages, of a hash of each page
/// and its number. So it does not depend on how the content was divided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest {
    pub bytes: u64,
    hash: [u64; 2],
}

impl AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.hash = [0, 1].map(|half| self.hash[half].wrapping_add(other.hash[half]));
    }
}

/// Passes bytes through, and digests those within a range.
pub(crate) struct Digesting<R> {
    input: R,
    /// What is still to be digested.
    range: Range<u64>,
    whole_pages: Digest,
    page: Xxh3Default,
}

impl<R> Digesting<R> {
    /// `input` stands at the start of `range`, which is the start of a page.
    pub fn new(input: R, range: Range<u64>) -> Self {
        Self { input, range, whole_pages: Digest::default(), page: Xxh3Default::new() }
    }

    /// Of what has been read so far.
    pub fn digest(&self) -> Digest {
        let mut digest = self.whole_pages;
        if !self.range.start.is_multiple_of(PAGE) {
            digest += self.page_digest(self.range.start % PAGE);
        }
        digest
    }

    fn page_digest(&self, bytes: u64) -> Digest {
        let hash = xxh3_128_with_seed(&self.page.digest128().to_le_bytes(), (self.range.start - 1) / PAGE);
        Digest { bytes, hash: [hash as u64, (hash >> 64) as u64] }
    }
}

impl<R: Read> Read for Digesting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        let mut rest = &buffer[..(self.range.end - self.range.start).min(len as u64) as usize];
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.len().min((PAGE - self.range.start % PAGE) as usize));
            self.page.update(piece);
            self.range.start += piece.len() as u64;
            if self.range.start.is_multiple_of(PAGE) {
                self.whole_pages += self.page_digest(PAGE);
                self.page.reset();
            }
            rest = after;
        }
        Ok(len)
    }
}
