//! The terms of a string field.

use shardmill_shard::dictionary::StringTable;

use super::header::Split;
use super::{Block, Result};
use crate::{Documents, NO_TERM, ShardWriter};

/// One run.
#[derive(Default)]
pub struct Terms {
    pub table: StringTable,
    pub ids: Vec<u32>,
    /// The document of each token. Whole cells need none: they have an id for each document from `first` on.
    pub documents: Vec<u32>,
    pub first: u32,
}

impl Terms {
    pub fn add_cells(&mut self, block: &Block, column: u32) {
        let (start, mut views) = (self.ids.len(), Vec::with_capacity(block.rows.len()));
        views.extend(block.rows.iter().filter_map(|row| block.span(row, column)).map(|span| block.view(span)));
        self.table.number_views(&views, std::slice::from_ref(block.text), &mut self.ids);
        if views.len() < block.rows.len() {
            let mut ids = self.ids.split_off(start).into_iter();
            let id = |width| (column < width).then(|| ids.next()).flatten().unwrap_or(NO_TERM);
            self.ids.extend(block.rows.iter().map(|row| row.width).map(id));
        }
    }

    pub fn add_repeated(&mut self, term: &[u8], documents: usize) {
        self.ids.extend(std::iter::repeat_n(self.table.number(term), documents));
    }

    pub fn add_tokens(&mut self, block: &Block, column: u32, split: Split, first: u32) {
        let (mut views, mut pair) = (Vec::new(), Vec::new());
        let separates = |character| if split == Split::Pipes { character == '|' } else { is_whitespace(character) };
        for (row, document) in block.rows.iter().zip(first..) {
            let cell = str::from_utf8(block.cell(row, column).unwrap_or_default()).expect("a block's cells are UTF-8");
            let mut previous: Option<&str> = None;
            for token in cell.split(separates).filter(|token| !token.is_empty()) {
                if split != Split::WordPairs {
                    let start = token.as_ptr().addr() - block.text.as_ptr().addr();
                    views.push(block.view(start..start + token.len()));
                    self.documents.push(document);
                } else if let Some(previous) = previous.replace(token) {
                    pair.clear();
                    [previous, " ", token].iter().for_each(|part| pair.extend_from_slice(part.as_bytes()));
                    self.ids.push(self.table.number(&pair));
                    self.documents.push(document);
                }
            }
        }
        self.table.number_views(&views, std::slice::from_ref(block.text), &mut self.ids);
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + 4 * (self.ids.len() + self.documents.len())
    }

    /// Leaves an empty run that follows the one returned.
    pub fn take_run(&mut self) -> Self {
        let next = Self { first: self.first.wrapping_add(self.ids.len() as u32), ..Self::default() };
        std::mem::replace(self, next)
    }

    pub fn write(&mut self, field: &str, writer: &ShardWriter) -> Result<()> {
        let Self { table, ids, documents, first } = self.take_run();
        let documents =
            if documents.len() == ids.len() { Documents::Listed(&documents) } else { Documents::From(first) };
        Ok(writer.add_strings(field, &table, ids, documents)?)
    }
}

/// As Java 8 has it, which leaves out the no-break spaces and U+0085.
fn is_whitespace(character: char) -> bool {
    matches!(character, '\t'..='\r' | '\u{1c}'..=' ' | '\u{1680}' | '\u{180e}' | '\u{2000}'..='\u{2006}'
        | '\u{2008}'..='\u{200a}' | '\u{2028}' | '\u{2029}' | '\u{205f}' | '\u{3000}')
}
