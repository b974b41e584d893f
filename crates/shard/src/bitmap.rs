//! A dense set of rows. A shard has at most 2^20 of them, so a set is at most 128 KiB.

use std::ops::Range;

use roaring::RoaringBitmap;

use crate::BLOCK_ROWS;

pub(crate) const BLOCK_WORDS: usize = BLOCK_ROWS / 64;

/// Bits at and past `len` are always clear.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bitmap {
    words: Vec<u64>,
    len: usize,
}

impl Bitmap {
    pub fn none(len: usize) -> Self {
        Self { words: vec![0; len.div_ceil(64)], len }
    }

    pub fn all(len: usize) -> Self {
        let mut bitmap = Self::none(len);
        bitmap.invert();
        bitmap
    }

    /// Rows at or past `len` are left out.
    pub fn from_rows(len: usize, rows: impl IntoIterator<Item = u32>) -> Self {
        let mut bitmap = Self::none(len);
        rows.into_iter().filter(|&row| (row as usize) < len).for_each(|row| bitmap.insert(row));
        bitmap
    }

    pub(crate) fn from_roaring(len: usize, rows: &RoaringBitmap) -> Self {
        Self::from_rows(len, rows)
    }

    /// How many rows there are to choose from.
    pub fn to_roaring(&self) -> RoaringBitmap {
        RoaringBitmap::from_lsb0_bytes(0, &self.words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    pub fn universe(&self) -> usize {
        self.len
    }

    pub fn count(&self) -> usize {
        count_bits(&self.words)
    }

    pub fn is_empty(&self) -> bool {
        !any_bit(&self.words)
    }

    pub fn contains(&self, row: u32) -> bool {
        has_bit(&self.words, row as usize)
    }

    pub fn insert(&mut self, row: u32) {
        set_bit(&mut self.words, row as usize);
    }

    pub(crate) fn insert_range(&mut self, rows: Range<usize>) {
        (rows.start / 64..rows.end.div_ceil(64)).for_each(|word| self.words[word] |= word_mask(word, &rows));
    }

    pub(crate) fn any_in(&self, rows: Range<usize>) -> bool {
        (rows.start / 64..rows.end.div_ceil(64)).any(|word| self.words[word] & word_mask(word, &rows) != 0)
    }

    pub fn invert(&mut self) {
        self.words.iter_mut().for_each(|word| *word = !*word);
        if let Some(last) = self.words.last_mut() {
            *last &= word_mask(self.len.div_ceil(64) - 1, &(0..self.len));
        }
    }

    pub fn intersect(&mut self, other: &Self) {
        assert_eq!(self.universe(), other.universe(), "bitmaps must cover the same rows");
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a &= b);
    }

    pub fn unite(&mut self, other: &Self) {
        assert_eq!(self.universe(), other.universe(), "bitmaps must cover the same rows");
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a |= b);
    }

    pub fn subtract(&mut self, other: &Self) {
        assert_eq!(self.universe(), other.universe(), "bitmaps must cover the same rows");
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a &= !b);
    }

    /// Keeps the first `count` rows and returns how many that was.
    pub fn truncate(&mut self, count: usize) -> usize {
        let mut left = count;
        for word in &mut self.words {
            while word.count_ones() as usize > left {
                *word &= !(1 << word.ilog2());
            }
            left -= word.count_ones() as usize;
        }
        count - left
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        set_bits(&self.words).map(|row| row as u32)
    }

    /// The unbroken stretches of the set.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        let mut rows = self.iter().peekable();
        std::iter::from_fn(move || {
            let start = rows.next()?;
            let mut end = start + 1;
            while rows.next_if_eq(&end).is_some() {
                end += 1;
            }
            Some(start..end)
        })
    }

    pub(crate) fn blocks(&self) -> usize {
        self.len.div_ceil(BLOCK_ROWS)
    }

    pub(crate) fn block(&self, block: usize) -> &[u64] {
        &self.words[block * BLOCK_WORDS..self.words.len().min((block + 1) * BLOCK_WORDS)]
    }

    pub(crate) fn block_mut(&mut self, block: usize) -> &mut [u64] {
        let end = self.words.len().min((block + 1) * BLOCK_WORDS);
        &mut self.words[block * BLOCK_WORDS..end]
    }

    /// Appends the rows of one block to `out`.
    pub(crate) fn block_rows(&self, block: usize, out: &mut Vec<u32>) {
        append_rows(self.block(block), (block * BLOCK_ROWS) as u32, out);
    }

    /// The next batch of rows from block `*next` on: whole blocks, until there is half a block's worth.
    pub fn next_batch(&self, next: &mut usize) -> Option<Vec<u32>> {
        let mut rows = Vec::new();
        while *next < self.blocks() && rows.len() < BLOCK_ROWS / 2 {
            self.block_rows(*next, &mut rows);
            *next += 1;
        }
        (!rows.is_empty()).then_some(rows)
    }

    /// All rows, in ascending batches of a size that stays in the processor's cache.
    pub fn batches(&self) -> impl Iterator<Item = Vec<u32>> + '_ {
        let mut next = 0;
        std::iter::from_fn(move || self.next_batch(&mut next))
    }
}

/// The bits of word number `word` that lie in `rows`.
fn word_mask(word: usize, rows: &Range<usize>) -> u64 {
    let below = |row: usize| u64::MAX.unbounded_shr(64 - row.saturating_sub(word * 64).min(64) as u32);
    below(rows.end) & !below(rows.start)
}

pub(crate) fn has_bit(words: &[u64], bit: usize) -> bool {
    words[bit / 64] >> (bit % 64) & 1 == 1
}

pub(crate) fn set_bit(words: &mut [u64], bit: usize) {
    words[bit / 64] |= 1 << (bit % 64);
}

pub(crate) fn any_bit(words: &[u64]) -> bool {
    words.iter().any(|&word| word != 0)
}

#[multiversion::multiversion(targets = "simd")]
pub(crate) fn count_bits(words: &[u64]) -> usize {
    let mut count = 0;
    for word in words {
        count += word.count_ones() as usize;
    }
    count
}

pub(crate) fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> + '_ {
    words.iter().enumerate().flat_map(|(index, &word)| {
        std::iter::successors((word != 0).then_some(word), |&rest| Some(rest & (rest - 1)).filter(|&next| next != 0))
            .map(move |rest| index * 64 + rest.trailing_zeros() as usize)
    })
}

/// For each byte, the positions of its set bits.
static BIT_POSITIONS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < 256 {
        let (mut bit, mut found) = (0, 0);
        while bit < 8 {
            if byte >> bit & 1 == 1 {
                table[byte][found] = bit as u8;
                found += 1;
            }
            bit += 1;
        }
        byte += 1;
    }
    table
};

#[multiversion::multiversion(targets = "simd")]
fn append_rows(words: &[u64], first: u32, out: &mut Vec<u32>) {
    let count = count_bits(words);
    if count == words.len() * 64 {
        out.extend(first..first + count as u32);
    } else if count < words.len() * 2 {
        set_bits(words).for_each(|bit| out.push(first + bit as u32));
    } else {
        // Writing eight candidates a byte avoids a branch per row, which is mispredicted at middling densities.
        let mut end = out.len();
        out.resize(end + count + 8, 0);
        for (index, word) in words.iter().enumerate() {
            for (part, byte) in word.to_le_bytes().into_iter().enumerate() {
                let base = first + (index * 64 + part * 8) as u32;
                out[end..end + 8].copy_from_slice(&BIT_POSITIONS[byte as usize].map(|bit| base + u32::from(bit)));
                end += byte.count_ones() as usize;
            }
        }
        out.truncate(end);
    }
}
