//! Packs a column of words block by block, and makes it a dictionary at the end if that is smaller.

use super::column::Rows;
use super::postings::write_codes;
use super::sink::Sink;
use crate::bitmap::set_bits;
use crate::encoding::{Compressor, NumberBlock, common_scale, gcd};
use crate::hash::NumberTable;
use crate::layout::{Extent, NumberEntry, Numbers, Values};
use crate::values::flip_float;
use crate::{BLOCK_ROWS, Result};

/// A dictionary of numbers stays within the processor's second-level cache.
const MOST_TERMS: usize = 16_384;
/// A dictionary must save this many bits a value, to pay for its index and for a look-up on every read.
const LEAST_SAVED_BITS: usize = 4;

pub(super) struct NumberWriter {
    floats: bool,
    /// Finished blocks. Their extents lie in `bytes`.
    blocks: Vec<NumberEntry>,
    bytes: Vec<u8>,
    /// The rows that they hold.
    closed_rows: usize,
    step: u64,
    /// The values of the open block.
    words: Vec<i64>,
    /// Their rows within it; empty for as long as they are its first rows.
    positions: Vec<u32>,
}

impl NumberWriter {
    pub fn new(floats: bool) -> Self {
        Self {
            floats,
            blocks: Vec::new(),
            bytes: Vec::new(),
            closed_rows: 0,
            step: floats.into(),
            words: Vec::new(),
            positions: Vec::new(),
        }
    }

    pub fn push(&mut self, mut rows: Rows<'_>, mut words: &[i64]) {
        while !words.is_empty() {
            while self.blocks.len() < rows.get(0) as usize / BLOCK_ROWS {
                self.close_block(BLOCK_ROWS);
            }
            let start = (self.blocks.len() * BLOCK_ROWS) as u32;
            let count = rows.before(start + BLOCK_ROWS as u32, words.len());
            if (rows.get(count - 1) - start) as usize + 1 != self.words.len() + count {
                self.list_positions();
                self.positions.extend((0..count).map(|index| rows.get(index) - start));
            }
            self.words.extend_from_slice(&words[..count]);
            (rows, words) = (rows.skip(count), &words[count..]);
        }
    }

    fn list_positions(&mut self) {
        self.positions.extend(self.positions.len() as u32..self.words.len() as u32);
    }

    fn close_block(&mut self, rows: usize) {
        if self.words.len() < rows {
            self.list_positions();
        }
        let start = self.bytes.len();
        let (entry, step) = NumberBlock::encode(rows, &self.positions, &mut self.words, self.floats, &mut self.bytes);
        let at = Extent { offset: start as u64, len: (self.bytes.len() - start) as u32 };
        self.blocks.push(NumberEntry { at, ..entry });
        self.closed_rows += rows;
        if entry.values > 0 {
            self.step = if self.floats { common_scale(self.step, step) } else { gcd(self.step, step) };
        }
        self.words.clear();
        self.positions.clear();
    }

    fn close(&mut self, rows: u32) {
        while self.blocks.len() * BLOCK_ROWS < rows as usize {
            self.close_block(BLOCK_ROWS.min(rows as usize - self.blocks.len() * BLOCK_ROWS));
        }
        assert!(self.words.is_empty(), "values were given to rows past the layer's end");
    }

    fn body(&self, entry: &NumberEntry) -> &[u8] {
        &self.bytes[entry.at.offset as usize..][..entry.at.len as usize]
    }

    fn decode(&self, block: usize) -> NumberBlock {
        let (entry, rows) = (&self.blocks[block], BLOCK_ROWS.min(self.closed_rows - block * BLOCK_ROWS));
        match self.body(entry) {
            [] => NumberBlock::implied(rows, entry, self.floats),
            body => NumberBlock::parse(rows, body).expect("this writer encoded the block"),
        }
    }

    /// The rows with a value, and their words, of each closed block.
    fn values(&self) -> impl Iterator<Item = (Vec<u32>, Vec<i64>)> {
        (0..self.blocks.len()).filter(|&index| self.blocks[index].values > 0).map(|index| {
            let block = self.decode(index);
            let (start, mut words) = ((index * BLOCK_ROWS) as u32, Vec::new());
            block.words(&mut words);
            match block.mask() {
                None => ((start..start + words.len() as u32).collect(), words),
                Some(mask) => set_bits(&mask).map(|row| (start + row as u32, words[row])).unzip(),
            }
        })
    }

    /// Hands back all that was pushed. Nothing may be pushed afterwards.
    pub fn replay(&mut self, mut visit: impl FnMut(Rows<'_>, &[i64]) -> Result<()>) -> Result<()> {
        self.close_block(BLOCK_ROWS);
        self.values().try_for_each(|(rows, words)| visit(Rows::At(&rows), &words))
    }

    pub fn finish(mut self, rows: u32, sink: &mut Sink) -> Result<Numbers> {
        self.close(rows);
        let mut numbers = Numbers { rows, floats: self.floats, step: self.step, blocks: Vec::new() };
        let (mut compressor, mut first_min) = (Compressor::default(), None);
        for &entry in &self.blocks {
            if entry.values > 0 && !self.floats {
                numbers.step = gcd(entry.min.abs_diff(*first_min.get_or_insert(entry.min)), numbers.step);
            }
            numbers.blocks.push(NumberEntry { at: sink.block(self.body(&entry), &mut compressor)?, ..entry });
        }
        Ok(numbers)
    }

    pub fn finish_column(mut self, rows: u32, sink: &mut Sink) -> Result<Values> {
        self.close(rows);
        let Some((table, value_rows, ids)) = self.number_terms() else {
            return Ok(Values::Numbers(self.finish(rows, sink)?));
        };
        let words: &[i64] = bytemuck::cast_slice(&table.keys()[0]);
        let mut sorted: Vec<u32> = (0..words.len() as u32).collect();
        sorted
            .sort_unstable_by_key(|&id| if self.floats { flip_float(words[id as usize]) } else { words[id as usize] });
        let mut terms = Self::new(self.floats);
        terms.push(Rows::From(0), &sorted.iter().map(|&id| words[id as usize]).collect::<Vec<_>>());
        let before = sink.position();
        let terms = terms.finish(sorted.len() as u32, sink)?;
        let codes = write_codes(rows, Rows::At(&value_rows), ids, &sorted, sink.position() - before, sink)?;
        Ok(Values::NumberDictionary { terms, codes })
    }

    /// The distinct words, and each value's row and term, if they are few enough for a dictionary to pay.
    fn number_terms(&self) -> Option<(NumberTable, Vec<u32>, Vec<u32>)> {
        let values: usize = self.blocks.iter().map(|entry| entry.values as usize).sum();
        let fullest = (0..self.blocks.len()).max_by_key(|&block| self.blocks[block].at.len)?;
        let width = usize::from(self.decode(fullest).packed_width());
        let most_terms = (1 << width.checked_sub(LEAST_SAVED_BITS)?.min(16)).min(MOST_TERMS).min(values / 16);
        // Sparse values are too few to repay the search.
        if values * 64 < self.closed_rows {
            return None;
        }
        let (mut table, mut value_rows, mut ids) = (NumberTable::new(1), Vec::new(), Vec::new());
        for (rows, words) in self.values() {
            for words in words.chunks(256) {
                table.number(&[bytemuck::cast_slice(words)], &mut ids);
                // Values that are still nearly all new will not stay few.
                if table.len() > most_terms || (ids.len() >= 2048 && table.len() * 20 > ids.len() * 19) {
                    return None;
                }
            }
            value_rows.extend(rows);
        }
        Some((table, value_rows, ids))
    }
}

/// Writes small numbers for some of `rows` rows. The others read as 0.
pub(super) fn write_small(rows: u32, mut value_rows: Rows<'_>, mut values: &[u32], sink: &mut Sink) -> Result<Numbers> {
    let mut numbers = Numbers { rows, floats: false, step: 1, blocks: Vec::new() };
    let (mut compressor, mut bytes, mut positions) = (Compressor::default(), Vec::new(), Vec::new());
    for start in (0..rows).step_by(BLOCK_ROWS) {
        let block_rows = numbers.block_rows(numbers.blocks.len());
        let count = value_rows.before(start + block_rows as u32, values.len());
        positions.clear();
        if count < block_rows {
            positions.extend((0..count).map(|index| value_rows.get(index) - start));
        }
        bytes.clear();
        let entry = NumberBlock::encode_small(block_rows, &positions, &values[..count], &mut bytes);
        numbers.blocks.push(NumberEntry { at: sink.block(&bytes, &mut compressor)?, ..entry });
        (value_rows, values) = (value_rows.skip(count), &values[count..]);
    }
    assert!(values.is_empty(), "values were given to rows past the layer's end");
    Ok(numbers)
}
