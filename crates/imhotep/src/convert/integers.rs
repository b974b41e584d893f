//! A column that has held only integers so far.
//!
//! The last row may still make it a string field, so its runs are parked unsorted until its type is known. It takes
//! only integers that print as they were written, which is why the text need not be kept.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;

use shardmill_shard::dictionary::{NumberTable, StringTable};

use super::terms::Terms;
use super::{Block, Result};
use crate::{Documents, NO_TERM, ShardWriter};

/// The id of an empty cell: no term in an int field, and `""` in a string field.
const BLANK: u32 = NO_TERM - 1;
/// After so many rows, a column must have enough integers at every cell.
const ROWS_OF_GRACE: u32 = 10_000;

#[derive(Clone, Copy, Default)]
struct Tally {
    rows: u32,
    integers: u32,
    blanks: u32,
}

impl Tally {
    /// The 2017 converter's test.
    fn is_enough(self) -> bool {
        self.integers >= self.rows / 20 && self.integers + self.blanks > 9 * (self.rows / 10)
    }
}

pub struct Integers {
    table: NumberTable,
    ids: Vec<u32>,
    tally: Tally,
    was_too_sparse: bool,
    /// The earlier runs, each as its distinct values and then its ids, and how many it has of either.
    parked: Option<(File, Vec<(usize, usize)>)>,
}

impl Default for Integers {
    fn default() -> Self {
        Self {
            table: NumberTable::new(1),
            ids: Vec::new(),
            tally: Tally::default(),
            was_too_sparse: false,
            parked: None,
        }
    }
}

impl Integers {
    /// One for each document.
    pub fn add_values(&mut self, values: &[u64]) {
        self.table.number(&[values], &mut self.ids);
    }

    /// Adds nothing, and returns the row, if a cell is not an integer.
    pub fn add_cells(&mut self, block: &Block, column: u32, allows_zeros: bool) -> std::result::Result<(), usize> {
        let (start, mut values) = (self.ids.len(), Vec::with_capacity(block.rows.len()));
        for (at, row) in block.rows.iter().enumerate() {
            if let Some(cell @ [_, ..]) = block.cell(row, column) {
                let has_spare_zero = matches!(cell, [b'0', _, ..] | [b'-', b'0', ..]);
                values.push(parse(cell).filter(|_| allows_zeros || !has_spare_zero).ok_or(at)? as u64);
            }
        }
        self.add_values(&values);

        let tally = &mut self.tally;
        if values.len() == block.rows.len() && tally.integers == tally.rows {
            tally.rows += values.len() as u32;
            tally.integers = tally.rows;
            return Ok(());
        }
        let mut ids = self.ids.split_off(start).into_iter();
        for row in block.rows {
            let id = match block.cell(row, column) {
                None => NO_TERM,
                Some([]) => BLANK,
                Some(_) => ids.next().expect("each integer has an id"),
            };
            self.ids.push(id);
            tally.rows += 1;
            tally.integers += u32::from(id < BLANK);
            tally.blanks += u32::from(id == BLANK);
            self.was_too_sparse |= tally.rows > ROWS_OF_GRACE && id != NO_TERM && !tally.is_enough();
        }
        Ok(())
    }

    /// Whether the column makes an int field. Without any integer it would vanish as one.
    pub fn are_enough(&self) -> bool {
        self.tally.is_enough() && !self.was_too_sparse && self.tally.integers > 0
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + 4 * self.ids.len()
    }

    pub fn park(&mut self, scratch: &Path) -> Result<()> {
        let (file, runs) = match &mut self.parked {
            Some(parked) => parked,
            none => none.insert((tempfile::tempfile_in(scratch)?, Vec::new())),
        };
        file.write_all(bytemuck::cast_slice(&self.table.keys()[0]))?;
        file.write_all(bytemuck::cast_slice(&self.ids))?;
        runs.push((self.table.len(), self.ids.len()));
        self.table = NumberTable::new(1);
        self.ids.clear();
        Ok(())
    }

    /// Gives each run in turn, with its first document.
    fn replay(self, mut take: impl FnMut(&NumberTable, Vec<u32>, u32) -> Result<()>) -> Result<()> {
        let mut first = 0;
        if let Some((mut file, runs)) = self.parked {
            file.rewind()?;
            for (distinct, documents) in runs {
                let (mut values, mut ids) = (vec![0u64; distinct], vec![0u32; documents]);
                file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
                file.read_exact(bytemuck::cast_slice_mut(&mut ids))?;
                let mut table = NumberTable::new(1);
                table.number(&[values], &mut Vec::new());
                take(&table, ids, first)?;
                first += documents as u32;
            }
        }
        take(&self.table, self.ids, first)
    }

    pub fn write(self, field: &str, writer: &ShardWriter) -> Result<()> {
        self.replay(|table, mut ids, first| {
            ids.iter_mut().for_each(|id| *id = if *id == BLANK { NO_TERM } else { *id });
            Ok(writer.add_ints(field, table, ids, Documents::From(first))?)
        })
    }

    /// Writes the parked runs as text, and returns the last.
    pub fn into_terms(self, field: &str, writer: &ShardWriter) -> Result<Terms> {
        let mut last = None;
        self.replay(|numbers, mut ids, first| {
            last.take().map_or(Ok(()), |mut run: Terms| run.write(field, writer))?;
            // Distinct values print differently, so each keeps its id.
            let (mut table, mut digits) = (StringTable::new(), itoa::Buffer::new());
            numbers.keys()[0].iter().for_each(|&value| _ = table.number(digits.format(value as i64).as_bytes()));
            ids.iter_mut().filter(|id| **id == BLANK).for_each(|id| *id = table.number(b""));
            last = Some(Terms { table, ids, documents: Vec::new(), first });
            Ok(())
        })?;
        Ok(last.unwrap_or_default())
    }
}

/// `-?[0-9]+`, if it fits.
#[inline(always)]
pub fn parse(cell: &[u8]) -> Option<i64> {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    if digits.is_empty() || digits.len() > 18 {
        return str::from_utf8(cell).ok().filter(|text| !text.starts_with('+'))?.parse().ok();
    }
    let push = |sum: i64, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
    digits.iter().try_fold(0, push).map(|size| if digits.len() < cell.len() { -size } else { size })
}
