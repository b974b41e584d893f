//! Reads one field's terms and postings, and trusts nothing in them.

use super::{Kind, Term};
use crate::Result;
use crate::ranged::Ranged;

/// Documents are handed over this many at a time.
const DOCUMENTS_AT_ONCE: u64 = 8192;

pub(super) struct Decoder<'a> {
    kind: Kind,
    terms: Ranged<'a>,
    postings: Ranged<'a>,
    document_count: u32,
    int: i64,
    string: Vec<u8>,
    removed: Vec<u8>,
    list_start: u64,
    list_length: u64,
    documents: Vec<u32>,
}

impl<'a> Decoder<'a> {
    pub fn new(kind: Kind, terms: Ranged<'a>, postings: Ranged<'a>, document_count: u32) -> Self {
        let (string, removed, documents) = Default::default();
        Self {
            kind,
            terms,
            postings,
            document_count,
            int: 0,
            string,
            removed,
            list_start: 0,
            list_length: 0,
            documents,
        }
    }

    pub fn term(&self) -> Term<'_> {
        if self.kind == Kind::Int { Term::Int(self.int) } else { Term::String(&self.string) }
    }

    /// Moves to the next term, if there is one. The documents of the one before must have been read.
    pub fn advance(&mut self) -> Result<bool> {
        let start = self.terms.position();
        if self.terms.remaining() == 0 {
            return match self.postings.remaining() {
                0 => Ok(false),
                _ => Err(self.terms.damaged(start, "it ends before the field's postings do")),
            };
        }
        let ascends = if self.kind == Kind::Int { self.next_int()? } else { self.next_string(start)? };
        self.list_start = self.list_start.saturating_add(self.terms.varint()?);
        self.list_length = self.terms.varint()?;
        let problem = if !ascends && start > 0 {
            "a term is out of order"
        } else if self.list_start != self.postings.position() {
            "a term's postings do not begin where the last term's end"
        } else if !(1..=self.document_count.into()).contains(&self.list_length) {
            "a term has no documents, or more than numDocs"
        } else {
            return Ok(true);
        };
        Err(self.terms.damaged(start, problem))
    }

    fn next_int(&mut self) -> Result<bool> {
        let last = self.int;
        self.int = last.wrapping_add(self.terms.varint()? as i64);
        Ok(self.int > last)
    }

    fn next_string(&mut self, start: u64) -> Result<bool> {
        let (removed, added) = (self.terms.varint()?, self.terms.varint()?);
        let Some(kept) = (self.string.len() as u64).checked_sub(removed).map(|kept| kept as usize) else {
            return Err(self.terms.damaged(start, "a term removes more bytes than the one before has"));
        };
        self.removed.clear();
        self.removed.extend(self.string.drain(kept..));
        self.terms.append(added, &mut self.string)?;
        // All before the last kept character was checked with an earlier term.
        let unchecked = self.string[..kept].iter().rposition(|byte| byte & 0xc0 != 0x80).unwrap_or(0);
        if str::from_utf8(&self.string[unchecked..]).is_err() {
            return Err(self.terms.damaged(start, "a term is not UTF-8"));
        }
        Ok(Term::String(&self.string[kept..]).order(Term::String(&self.removed)).is_gt())
    }

    /// Hands over the term's documents, ascending, in one or more slices.
    pub fn read_documents(&mut self, mut take: impl FnMut(Term, &[u32]) -> Result<()>) -> Result<()> {
        let mut last: Option<u64> = None;
        while self.list_length > 0 {
            let count = self.list_length.min(DOCUMENTS_AT_ONCE);
            self.documents.clear();
            for _ in 0..count {
                let (start, gap) = (self.postings.position(), self.postings.varint()?);
                let document = last.unwrap_or(0).saturating_add(gap);
                if last == Some(document) || document >= self.document_count.into() {
                    let problem = format!("document {document} repeats or is beyond numDocs, {}", self.document_count);
                    return Err(self.postings.damaged(start, problem));
                }
                self.documents.push(document as u32);
                last = Some(document);
            }
            self.list_length -= count;
            take(self.term(), &self.documents)?;
        }
        Ok(())
    }
}
