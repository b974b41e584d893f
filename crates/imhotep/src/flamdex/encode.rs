//! Writes one field's terms and postings, given in order.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use super::index::Entry;
use super::{Term, shared_prefix};
use crate::Result;
use crate::error::failed;

const TERMS_PER_INDEX_ENTRY: u64 = 64;
const WRITE_BYTES: usize = 256 << 10;

struct Output {
    file: File,
    path: PathBuf,
    waiting: Vec<u8>,
    written: u64,
}

impl Output {
    fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path).map_err(failed("create", &path))?;
        Ok(Self { file, path, waiting: Vec::new(), written: 0 })
    }

    fn position(&self) -> u64 {
        self.written + self.waiting.len() as u64
    }

    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.waiting.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.waiting.push(value as u8);
    }

    #[inline]
    fn write_beyond(&mut self, bytes: usize) -> Result<()> {
        if self.waiting.len() > bytes {
            self.file.write_all(&self.waiting).map_err(failed("write", &self.path))?;
            self.written = self.position();
            self.waiting.clear();
        }
        Ok(())
    }
}

/// What is left to know of a field whose terms and postings are written.
#[derive(Default)]
pub(super) struct Encoded {
    pub term_bytes: u64,
    pub posting_bytes: u64,
    pub index: Vec<Entry>,
    /// The first document of the first term.
    pub first_document: u32,
}

pub(super) struct Encoder {
    terms: Output,
    postings: Output,
    encoded: Encoded,
    term_count: u64,
    last_int: i64,
    last_string: Vec<u8>,
    last_list_start: u64,
    list_start: u64,
    list_length: u64,
    last_document: u32,
}

impl Encoder {
    pub fn create(terms: PathBuf, postings: PathBuf) -> Result<Self> {
        Ok(Self {
            terms: Output::create(terms)?,
            postings: Output::create(postings)?,
            encoded: Encoded::default(),
            term_count: 0,
            last_int: 0,
            last_string: Vec::new(),
            last_list_start: 0,
            list_start: 0,
            list_length: 0,
            last_document: 0,
        })
    }

    /// Adds to the next term's list. Documents ascend, and one that repeats is left out.
    #[inline]
    pub fn add_documents(&mut self, documents: &[u32]) -> Result<()> {
        if let (0, 0, Some(&first)) = (self.term_count, self.list_length, documents.first()) {
            self.encoded.first_document = first;
        }
        let (mut last, mut length) = (self.last_document, self.list_length);
        for &document in documents {
            if document != last || length == 0 {
                self.postings.varint((document - last).into());
                (last, length) = (document, length + 1);
            }
        }
        (self.last_document, self.list_length) = (last, length);
        self.postings.write_beyond(WRITE_BYTES)
    }

    /// Names the term of the documents just added. Without any, the term is left out.
    pub fn end_term(&mut self, term: Term) -> Result<()> {
        if self.list_length == 0 {
            return Ok(());
        }
        match term {
            Term::Int(int) => {
                self.terms.varint(int.wrapping_sub(self.last_int) as u64);
                self.last_int = int;
            }
            Term::String(string) => {
                let shared = shared_prefix(&self.last_string, string);
                self.terms.varint((self.last_string.len() - shared) as u64);
                self.terms.varint((string.len() - shared) as u64);
                self.terms.waiting.extend_from_slice(&string[shared..]);
                self.last_string.truncate(shared);
                self.last_string.extend_from_slice(&string[shared..]);
            }
        }
        self.terms.varint(self.list_start - self.last_list_start);
        if self.term_count.is_multiple_of(TERMS_PER_INDEX_ENTRY) {
            self.encoded.index.push(Entry::new(term, self.terms.position(), self.list_start));
        }
        self.terms.varint(self.list_length);
        self.term_count += 1;
        (self.last_list_start, self.list_start) = (self.list_start, self.postings.position());
        (self.list_length, self.last_document) = (0, 0);
        self.terms.write_beyond(WRITE_BYTES)
    }

    pub fn finish(mut self) -> Result<Encoded> {
        self.terms.write_beyond(0)?;
        self.postings.write_beyond(0)?;
        Ok(Encoded { term_bytes: self.terms.written, posting_bytes: self.postings.written, ..self.encoded })
    }
}
