//! Reads chosen rows of a sequence of numbers. Rows are always ascending and distinct.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::Layer;
use crate::bitmap::{any_bit, count_bits, has_bit, set_bits};
use crate::encoding::NumberBlock;
use crate::layout::Numbers;
use crate::{BLOCK_ROWS, Bitmap, Result, unrolled};

/// Unpacking a whole block costs as much as picking out one row in this many.
const ROWS_PER_PICK: usize = 20;

/// Splits rows by block.
pub(super) fn by_block(mut rows: &[u32]) -> impl Iterator<Item = (usize, &[u32])> {
    std::iter::from_fn(move || {
        let block = *rows.first()? as usize / BLOCK_ROWS;
        let count = rows.partition_point(|&row| row as usize / BLOCK_ROWS == block);
        Some((block, rows.split_off(..count)?))
    })
}

impl Layer {
    pub(crate) fn number_block(&self, numbers: &Numbers, block: usize) -> Result<Arc<NumberBlock>> {
        let (entry, rows) = (&numbers.blocks[block], numbers.block_rows(block));
        match entry.at.len {
            0 => Ok(Arc::new(NumberBlock::implied(rows, entry, numbers.floats))),
            _ => self.block(entry.at, |bytes| NumberBlock::parse(rows, bytes)),
        }
    }

    /// Each row's word; those of NULLs mean nothing.
    pub(crate) fn words(&self, numbers: &Numbers, rows: &[u32]) -> Result<Vec<i64>> {
        self.pick(numbers, rows, NumberBlock::words, |word| word)
    }

    /// Each row's small number, or 0.
    pub(crate) fn small_numbers(&self, numbers: &Numbers, rows: &[u32]) -> Result<Vec<u32>> {
        self.pick(numbers, rows, NumberBlock::small_numbers, |word| word as u32)
    }

    /// Adds one to `counts` at the small number of each of `rows`.
    pub(crate) fn tally(&self, numbers: &Numbers, rows: &Bitmap, counts: &mut [u32]) -> Result<()> {
        let blocks = || (0..rows.blocks()).filter(|&block| any_bit(rows.block(block)));
        self.fetch_numbers(numbers, blocks())?;
        let (mut whole, mut picked) = (Vec::with_capacity(BLOCK_ROWS), Vec::new());
        for index in blocks() {
            let (block, mask) = (self.number_block(numbers, index)?, rows.block(index));
            if count_bits(mask) * ROWS_PER_PICK < numbers.block_rows(index) {
                set_bits(mask).for_each(|at| counts[block.get(at).unwrap_or(0) as usize] += 1);
                continue;
            }
            whole.clear();
            block.small_numbers(&mut whole);

            picked.clear();
            rows.block_rows(index, &mut picked);
            picked.iter().for_each(|&row| counts[whole[row as usize % BLOCK_ROWS] as usize] += 1);
        }
        Ok(())
    }

    fn pick<T: Copy + Default>(
        &self,
        numbers: &Numbers,
        rows: &[u32],
        unpack: impl Fn(&NumberBlock, &mut Vec<T>),
        narrow: impl Fn(i64) -> T,
    ) -> Result<Vec<T>> {
        self.fetch_numbers(numbers, by_block(rows).map(|(block, _)| block))?;
        let (mut out, mut whole) = (Vec::with_capacity(rows.len()), Vec::new());
        for (index, rows) in by_block(rows) {
            let block = self.number_block(numbers, index)?;

            if rows.len() == numbers.block_rows(index) {
                unpack(&block, &mut out);
            } else if rows.len() * ROWS_PER_PICK >= numbers.block_rows(index) {
                whole.clear();
                unpack(&block, &mut whole);
                unrolled::extend(&mut out, rows, |row| whole[row as usize % BLOCK_ROWS]);
            } else {
                out.extend(rows.iter().map(|&row| narrow(block.get(row as usize % BLOCK_ROWS).unwrap_or(0))));
            }
        }
        Ok(out)
    }

    pub(crate) fn nulls(&self, numbers: &Numbers, rows: &[u32]) -> Result<Option<NullBuffer>> {
        let is_full = |block: usize| numbers.blocks[block].values as usize == numbers.block_rows(block);
        if by_block(rows).all(|(block, _)| is_full(block)) {
            return Ok(None);
        }
        let mut valid = BooleanBufferBuilder::new(rows.len());
        for (block, rows) in by_block(rows) {
            match self.number_block(numbers, block)?.mask() {
                None => valid.append_n(rows.len(), true),
                Some(mask) if rows.len() == numbers.block_rows(block) => {
                    valid.append_packed_range(0..rows.len(), bytemuck::cast_slice(&mask));
                }
                Some(mask) => valid.append_buffer(&BooleanBuffer::collect_bool(rows.len(), |index| {
                    has_bit(&mask, rows[index] as usize % BLOCK_ROWS)
                })),
            }
        }
        Ok(Some(valid.finish().into()))
    }

    /// For each row, its place among the rows that have a value, counted from 1; 0 for a NULL.
    pub(crate) fn ranks(&self, numbers: &Numbers, rows: &[u32]) -> Result<Vec<u32>> {
        let (mut out, mut before, mut counted) = (Vec::with_capacity(rows.len()), 0, 0);
        for (block, rows) in by_block(rows) {
            before += numbers.blocks[counted..block].iter().map(|entry| entry.values).sum::<u32>();
            counted = block;
            let positions = rows.iter().map(|&row| row % BLOCK_ROWS as u32);
            match self.number_block(numbers, block)?.mask() {
                None => out.extend(positions.map(|position| before + position + 1)),
                Some(mask) => {
                    let mut ranks = vec![0; BLOCK_ROWS];
                    set_bits(&mask).zip(before + 1..).for_each(|(position, rank)| ranks[position] = rank);
                    out.extend(positions.map(|position| ranks[position as usize]));
                }
            }
        }
        Ok(out)
    }
}
