//! A Flamdex directory: for each field its terms, their lists of documents, and an index of every 64th term.

mod decode;
mod encode;
mod index;
mod metadata;
mod reader;
mod writer;

use std::cmp::Ordering;

pub use reader::ShardReader;
pub use writer::{Documents, NO_TERM, ShardWriter};

/// The name of a shard's description, and also of a sqar's table of contents.
pub const METADATA: &str = "metadata.txt";
pub(crate) const MOST_DOCUMENTS: u32 = i32::MAX as u32;
/// A field's name is part of file names.
pub(crate) const LONGEST_NAME: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Int,
    String,
}

/// One name can be a field of both kinds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
}

impl Field {
    /// The field whose terms a file of this name holds.
    pub fn of_terms_file(file: &str) -> Option<Self> {
        let (name, kind) = match file.strip_prefix("fld-")?.rsplit_once('.')? {
            (name, "intterms") => (name, Kind::Int),
            (name, "strterms") => (name, Kind::String),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), kind })
    }

    fn file(&self, [int, string]: [&str; 2]) -> String {
        format!("fld-{}.{}", self.name, if self.kind == Kind::Int { int } else { string })
    }

    fn terms_file(&self) -> String {
        self.file(["intterms", "strterms"])
    }

    fn postings_file(&self) -> String {
        self.file(["intdocs", "strdocs"])
    }

    fn index_folder(&self) -> String {
        self.file(["intindex64", "strindex"])
    }
}

pub fn is_field_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term<'a> {
    Int(i64),
    /// In UTF-8.
    String(&'a [u8]),
}

impl Term<'_> {
    /// The order of a field's terms: Java's, which compares strings by UTF-16 code unit.
    fn order(self, other: Self) -> Ordering {
        // U+E000 to U+FFFF, which begin with these bytes, come after the characters that need surrogates.
        let rank = |byte: &u8| if matches!(byte, 0xee | 0xef) { byte + 0x10 } else { *byte };
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(&b),
            (Self::String(a), Self::String(b)) => {
                let shared = shared_prefix(a, b);
                a.get(shared).map(rank).cmp(&b.get(shared).map(rank))
            }
            (Self::Int(_), Self::String(_)) => Ordering::Less,
            (Self::String(_), Self::Int(_)) => Ordering::Greater,
        }
    }
}

#[inline]
fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).take_while(|(a, b)| a == b).count() * 8;
    words + a[words..].iter().zip(&b[words..]).take_while(|(a, b)| a == b).count()
}
