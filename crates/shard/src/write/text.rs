//! A column of strings: a dictionary for as long as its values repeat, else the strings in row order.

use arrow::array::{Array, BinaryViewArray};
use shardmill_schema::ScalarType;

use super::column::Rows;
use super::numbers::NumberWriter;
use super::postings::{write_codes, write_postings};
use super::sink::Sink;
use super::strings::{StringWriter, write_sorted};
use crate::dictionary::recode;
use crate::encoding::view_bytes;
use crate::hash::StringTable;
use crate::layout::{Tokens, Values};
use crate::{BLOCK_ROWS, Result, for_each_token};

/// After this many values, a column with more than this many distinct per thousand stops being a dictionary. Early on,
/// even a pool of 200,000 terms hardly repeats, so the bar starts high.
const REPEAT_CHECKS: [(usize, usize); 4] = [(4096, 995), (32_768, 925), (131_072, 750), (524_288, 500)];
/// The same bar for a finished column, below which a dictionary would cost more than it saves.
const LAST_CHECK: (usize, usize) = (1024, 700);
/// Long values reach this size after a few rows; from there on they must already repeat.
const LARGE_DICTIONARY_BYTES: usize = 32 << 20;
const LARGEST_DICTIONARY_BYTES: usize = 512 << 20;

enum Store {
    Dictionary { terms: StringTable, ids: Vec<u32>, checks_passed: usize },
    Plain { strings: Box<StringWriter>, tokens: Option<TokenWriter> },
}

pub(super) struct TextWriter {
    token_index: bool,
    /// Long decimals may have to be read back to widen them, which only the dictionary allows.
    stays_dictionary: bool,
    count: u32,
    /// The row of each value; empty for as long as no row was left out.
    rows: Vec<u32>,
    store: Store,
}

impl TextWriter {
    pub fn new(ty: ScalarType, token_index: bool) -> Self {
        Self {
            token_index: token_index && matches!(ty, ScalarType::Text | ScalarType::Json),
            stays_dictionary: matches!(ty, ScalarType::Decimal { .. }),
            count: 0,
            rows: Vec::new(),
            store: Store::Dictionary { terms: StringTable::new(), ids: Vec::new(), checks_passed: 0 },
        }
    }

    /// No string is NULL.
    pub fn push(&mut self, rows: Rows<'_>, strings: &BinaryViewArray, sink: &mut Sink) -> Result<()> {
        let len = strings.len();
        if len > 0 && rows.get(len - 1) + 1 != self.count + len as u32 {
            self.rows.extend(self.rows.len() as u32..self.count);
            self.rows.extend((0..len).map(|index| rows.get(index)));
        }
        self.count += len as u32;
        for views in strings.views().chunks(2048) {
            match &mut self.store {
                Store::Dictionary { terms, ids, .. } => terms.number_views(views, strings.data_buffers(), ids),
                plain => plain.push_plain(views.iter().map(|view| view_bytes(view, strings.data_buffers())), sink)?,
            }
            if !self.stays_dictionary && self.store.stopped_repeating() {
                self.give_up_dictionary(sink)?;
            }
        }
        Ok(())
    }

    fn give_up_dictionary(&mut self, sink: &mut Sink) -> Result<()> {
        let plain = Store::Plain { strings: Box::default(), tokens: self.token_index.then(TokenWriter::new) };
        match std::mem::replace(&mut self.store, plain) {
            Store::Dictionary { terms, ids, .. } => self.store.push_plain(ids.iter().map(|&id| terms.get(id)), sink),
            Store::Plain { .. } => Ok(()),
        }
    }

    /// All that was pushed, unless some has gone out already.
    pub fn replay(&self) -> Option<(Rows<'_>, BinaryViewArray)> {
        let Store::Dictionary { terms, ids, .. } = &self.store else { return None };
        Some((value_rows(&self.rows), BinaryViewArray::from_iter_values(ids.iter().map(|&id| terms.get(id)))))
    }

    pub fn finish(mut self, rows: u32, sink: &mut Sink) -> Result<Values> {
        if matches!(&self.store, Store::Dictionary { terms, ids, .. } if fails(LAST_CHECK, terms, ids)) {
            self.give_up_dictionary(sink)?;
        }
        let value_rows = value_rows(&self.rows);
        match self.store {
            Store::Dictionary { terms: table, ids, .. } => {
                let (sorted, before) = (table.sorted(), sink.position());
                let terms = write_sorted(sorted.iter().map(|&id| table.get(id)), sink)?;
                let codes = write_codes(rows, value_rows, ids, &sorted, sink.position() - before, sink)?;
                let tokens = self.token_index.then(|| {
                    let mut tokens = TokenWriter::new();
                    sorted.iter().for_each(|&id| tokens.push(table.get(id)));
                    tokens.finish(sink)
                });
                Ok(Values::TextDictionary { terms, codes, tokens: tokens.transpose()? })
            }
            Store::Plain { strings, tokens } => {
                let (mut present, zeros) = (NumberWriter::new(false), vec![0; BLOCK_ROWS]);
                for done in (0..self.count as usize).step_by(BLOCK_ROWS) {
                    present.push(value_rows.skip(done), &zeros[..BLOCK_ROWS.min(self.count as usize - done)]);
                }
                let (strings, present) = (strings.finish(sink)?, present.finish(rows, sink)?);
                Ok(Values::Text { present, strings, tokens: tokens.map(|tokens| tokens.finish(sink)).transpose()? })
            }
        }
    }
}

fn value_rows(listed: &[u32]) -> Rows<'_> {
    if listed.is_empty() { Rows::From(0) } else { Rows::At(listed) }
}

fn fails((values, distinct_per_thousand): (usize, usize), terms: &StringTable, ids: &[u32]) -> bool {
    ids.len() >= values && terms.len() * 1000 > ids.len() * distinct_per_thousand
}

impl Store {
    fn stopped_repeating(&mut self) -> bool {
        let Self::Dictionary { terms, ids, checks_passed } = self else { return false };
        if let Some(&check) = REPEAT_CHECKS.get(*checks_passed).filter(|check| ids.len() >= check.0) {
            *checks_passed += 1;
            return fails(check, terms, ids);
        }
        let bytes = terms.stored_bytes();
        bytes > LARGEST_DICTIONARY_BYTES || (bytes > LARGE_DICTIONARY_BYTES && fails((0, LAST_CHECK.1), terms, ids))
    }

    fn push_plain<'a>(&mut self, mut values: impl Iterator<Item = &'a [u8]>, sink: &mut Sink) -> Result<()> {
        let Self::Plain { strings, tokens } = self else { unreachable!("callers have given up the dictionary") };
        values.try_for_each(|value| {
            if let Some(tokens) = tokens {
                tokens.push(value);
            }
            strings.push(value, sink)
        })
    }
}

/// Indexes the words of a sequence of strings.
struct TokenWriter {
    words: StringTable,
    /// For each word, one more than the position of the last string that had it.
    last_seen: Vec<u32>,
    ids: Vec<u32>,
    positions: Vec<u32>,
    strings: u32,
}

impl TokenWriter {
    fn new() -> Self {
        Self { words: StringTable::new(), last_seen: Vec::new(), ids: Vec::new(), positions: Vec::new(), strings: 0 }
    }

    fn push(&mut self, text: &[u8]) {
        self.strings += 1;
        for_each_token(simdutf8::basic::from_utf8(text).unwrap_or_default(), |word| {
            let id = self.words.number(word.as_bytes());
            self.last_seen.resize(self.words.len(), 0);
            if std::mem::replace(&mut self.last_seen[id as usize], self.strings) != self.strings {
                self.ids.push(id);
                self.positions.push(self.strings - 1);
            }
        });
    }

    fn finish(mut self, sink: &mut Sink) -> Result<Tokens> {
        let sorted = self.words.sorted();
        let words = write_sorted(sorted.iter().map(|&id| self.words.get(id)), sink)?;
        let counts = recode(&mut self.ids, &sorted);
        Ok(Tokens { words, postings: write_postings(Rows::At(&self.positions), &self.ids, &counts, u32::MAX, sink)? })
    }
}
