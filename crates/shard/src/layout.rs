//! The directories of a layer, serialised with postcard. Field and variant order is the format: see `docs/format.md`.

use serde::{Deserialize, Serialize};
use shardmill_schema::ColumnType;

use crate::BLOCK_ROWS;

/// The version of the layer format that this program writes.
pub const FORMAT_VERSION: u32 = 1;
pub(crate) const MAGIC: [u8; 4] = *b"SMLY";
/// Footer length, format version and magic.
pub(crate) const TRAILER_BYTES: usize = 12;

/// Identifies a finished layer. With it, opening takes one read and notices a file that was swapped or cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seal {
    pub bytes: u64,
    /// The length of footer and trailer.
    pub footer_bytes: u32,
    /// Over footer and trailer.
    pub checksum: u64,
}

/// What one slot of a layer holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnSummary {
    /// `None` if the slot was never given a value.
    pub column_type: Option<ColumnType>,
    /// Rows that are not NULL.
    pub values: u32,
    pub stored_bytes: u64,
    /// Least and greatest order key, of the elements for a list: the integer, the days, or the timestamp's unit.
    pub range: Option<(i64, i64)>,
}

/// Where a checksummed block lies. A block that its directory entry fully describes has length 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub offset: u64,
    pub len: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Footer {
    pub rows: u32,
    /// A hash of all blocks' checksums, so that the seal depends on every byte.
    pub content: u64,
    pub slots: Vec<Slot>,
    /// Its [`KeyIndex`]; empty if it has none.
    pub keys: Extent,
}

/// Each row's key hash, in two parts, and that row. All three are in the order of the hashes.
#[derive(Serialize, Deserialize)]
pub(crate) struct KeyIndex {
    pub high: Numbers,
    pub low: Numbers,
    pub rows: Numbers,
}

impl KeyIndex {
    pub fn sequences(&self) -> Vec<Sequence<'_>> {
        [&self.high, &self.low, &self.rows].map(Sequence::Numbers).into()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Slot {
    pub summary: ColumnSummary,
    /// Its [`Values`]; empty when every row is NULL.
    pub directory: Extent,
    /// A roaring bitmap of the rows that a patch speaks for; empty when it speaks for all.
    pub cover: Extent,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Values {
    Numbers(Numbers),
    NumberDictionary {
        terms: Numbers,
        codes: Codes,
    },
    TextDictionary {
        terms: Strings,
        codes: Codes,
        tokens: Option<Tokens>,
    },
    /// Text that hardly repeats: `present` is NULL where the column is, and `strings` has the other rows in order.
    Text {
        present: Numbers,
        strings: Strings,
        tokens: Option<Tokens>,
    },
    /// `starts` has the first element of each block of rows.
    List {
        lengths: Numbers,
        starts: Vec<u32>,
        elements: Box<Values>,
    },
}

/// A sequence of 64-bit numbers and NULLs, in blocks of [`BLOCK_ROWS`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Numbers {
    pub rows: u32,
    pub floats: bool,
    /// Any two integers differ by a multiple of this, which is 0 when all are equal.
    /// For floats: a power of ten that makes each a whole number under 2^48, or 0.
    pub step: u64,
    pub blocks: Vec<NumberEntry>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct NumberEntry {
    pub at: Extent,
    /// Rows that are not NULL.
    pub values: u32,
    pub min: i64,
    pub max: i64,
}

/// Each row's term, counted from 1 with 0 for NULL, and each term's rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Codes {
    pub by_row: Numbers,
    pub postings: Postings,
}

/// For each term, how many rows it has and, if they are few, which.
#[derive(Serialize, Deserialize)]
pub(crate) struct Postings {
    pub counts: Numbers,
    /// Terms with more rows than this have no list: scanning the codes finds them as fast.
    pub longest: u32,
    /// The first entry of each block of `counts`.
    pub starts: Vec<u32>,
    /// The lists one after another, each a first row and then gaps.
    pub entries: Numbers,
}

/// The words of a [`Strings`], sorted, each with the positions of the strings that contain it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub words: Strings,
    pub postings: Postings,
}

/// A sequence of byte strings, in pages.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Strings {
    pub count: u32,
    pub raw_bytes: u64,
    /// The FSST table, if pages use it: each symbol's bytes and length.
    pub symbols: Vec<([u8; 8], u8)>,
    pub pages: Vec<PageEntry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PageEntry {
    pub at: Extent,
    /// The position of its first string.
    pub first: u32,
    /// In a sorted sequence: above every string of earlier pages, and not above this page's first.
    pub separator: Vec<u8>,
}

impl Numbers {
    /// Bounds on the order keys of values that have these stored bounds.
    pub fn to_order_bounds(&self, stored: (i64, i64)) -> (i64, i64) {
        if self.floats { crate::float_order::to_order_bounds(stored) } else { stored }
    }

    pub fn block_rows(&self, block: usize) -> usize {
        BLOCK_ROWS.min(self.rows as usize - block * BLOCK_ROWS)
    }

    /// Whether the spans of the blocks overlap so little that a filter on a range skips most of them.
    pub fn is_clustered(&self) -> bool {
        let filled = self.blocks.iter().filter(|entry| entry.values > 0);
        let spans: u128 = filled.map(|entry| u128::from(entry.max.abs_diff(entry.min))).sum();
        self.range().is_some_and(|(least, most)| spans <= 2 * u128::from(most.abs_diff(least)))
    }

    pub fn range(&self) -> Option<(i64, i64)> {
        let filled = self.blocks.iter().filter(|entry| entry.values > 0);
        filled.map(|entry| (entry.min, entry.max)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

/// One stored sequence, for code that must visit every block.
#[derive(Clone, Copy)]
pub(crate) enum Sequence<'a> {
    Numbers(&'a Numbers),
    Strings(&'a Strings),
}

impl Values {
    /// The sequence that has a number for each row.
    pub fn by_row(&self) -> &Numbers {
        match self {
            Self::Numbers(by_row) | Self::Text { present: by_row, .. } | Self::List { lengths: by_row, .. } => by_row,
            Self::NumberDictionary { codes, .. } | Self::TextDictionary { codes, .. } => &codes.by_row,
        }
    }

    /// The numbers among which every value is, if the values are numbers.
    pub fn numbers(&self) -> Option<&Numbers> {
        match self {
            Self::Numbers(numbers) | Self::NumberDictionary { terms: numbers, .. } => Some(numbers),
            Self::List { elements, .. } => elements.numbers(),
            Self::TextDictionary { .. } | Self::Text { .. } => None,
        }
    }

    /// The strings among which every value is, if the values are strings.
    pub fn strings(&self) -> Option<&Strings> {
        match self {
            Self::TextDictionary { terms: strings, .. } | Self::Text { strings, .. } => Some(strings),
            _ => None,
        }
    }

    pub fn codes(&self) -> Option<&Codes> {
        match self {
            Self::NumberDictionary { codes, .. } | Self::TextDictionary { codes, .. } => Some(codes),
            _ => None,
        }
    }

    pub fn tokens(&self) -> Option<&Tokens> {
        match self {
            Self::TextDictionary { tokens, .. } | Self::Text { tokens, .. } => tokens.as_ref(),
            _ => None,
        }
    }

    pub fn sequences(&self) -> Vec<Sequence<'_>> {
        let mut found = match self {
            Self::List { lengths, elements, .. } => {
                return elements.sequences().into_iter().chain([Sequence::Numbers(lengths)]).collect();
            }
            Self::Text { present, .. } => vec![Sequence::Numbers(present)],
            _ => Vec::new(),
        };
        let (codes, tokens) = (self.codes(), self.tokens());
        found.extend(self.numbers().into_iter().chain(codes.map(|codes| &codes.by_row)).map(Sequence::Numbers));
        found.extend(self.strings().into_iter().chain(tokens.map(|tokens| &tokens.words)).map(Sequence::Strings));
        for postings in codes.map(|codes| &codes.postings).into_iter().chain(tokens.map(|tokens| &tokens.postings)) {
            found.extend([Sequence::Numbers(&postings.counts), Sequence::Numbers(&postings.entries)]);
        }
        found
    }
}
