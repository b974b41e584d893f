//! From a set of values to the rows of one stored column: by block bounds, the index, or a scan of packed bits.

use super::{ScanCounts, ValueSet, add, is_wanted};
use crate::bitmap::{BLOCK_WORDS, set_bits};
use crate::encoding::KeyRange;
use crate::layout::{Codes, Numbers, Values};
use crate::read::Stored;
use crate::{BLOCK_ROWS, Bitmap, Computed, Result, float_order};

/// Following a list costs as much as scanning this many codes.
const CODES_PER_LISTED_ROW: usize = 64;
/// Up to this many stretches of terms are found by comparing codes; more by a table.
const MOST_CODE_RANGES: usize = 12;
const ALL_KEYS: KeyRange = (i64::MIN, i64::MAX);

/// One search of one stored column. Its answers are right for the candidates; other rows may be either way.
#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub stored: Stored<'a>,
    pub test: &'a Computed,
    pub candidates: &'a Bitmap,
    pub counts: &'a ScanCounts,
}

impl Search<'_> {
    /// The rows whose value is in `set`; `None` if testing the candidates one by one is the better or only way.
    pub fn rows_in(self, set: &ValueSet) -> Result<Option<Bitmap>> {
        match (self.stored.values, set) {
            (_, ValueSet::Empty) => Ok(Some(self.no_rows())),
            (Values::Numbers(numbers), ValueSet::Keys(ranges)) => self.scan_ranges(numbers, ranges).map(Some),
            (Values::NumberDictionary { codes, .. } | Values::TextDictionary { codes, .. }, _) => {
                self.terms_in(set)?.map(|terms| self.rows_of_terms(codes, &terms)).transpose()
            }
            (Values::Text { present, .. }, _) => {
                self.terms_in(set)?.map(|found| self.rows_of_strings(present, found)).transpose()
            }
            (Values::List { lengths, starts, elements }, ValueSet::WithElement(set)) => {
                let (stored, candidates) =
                    (Stored { values: elements, ..self.stored }, Bitmap::all(elements.by_row().rows as usize));
                let found = Search { stored, candidates: &candidates, ..self }.rows_in(set)?;
                found.map(|found| self.rows_of_elements(lengths, starts, &found)).transpose()
            }
            _ => Ok(None),
        }
    }

    pub fn rows_with_value(self) -> Result<Bitmap> {
        let values = self.stored.values;
        self.scan_ranges(values.by_row(), &[if values.codes().is_some() { (1, i64::MAX) } else { ALL_KEYS }])
    }

    fn no_rows(self) -> Bitmap {
        Bitmap::none(self.candidates.universe())
    }

    /// The rows of `numbers` whose order key is in `ranges`.
    pub fn scan_ranges(self, numbers: &Numbers, ranges: &[KeyRange]) -> Result<Bitmap> {
        debug_assert!(ranges.is_sorted_by(|a, b| a.1 < b.0), "key ranges must be sorted and disjoint");
        let stored_ranges = numbers.floats.then(|| float_order::to_stored_ranges(ranges));
        let ranges = stored_ranges.as_deref().unwrap_or(ranges);
        let (mut found, mut unsure) = (self.no_rows(), Vec::new());
        for (index, entry) in numbers.blocks.iter().enumerate() {
            let ranges = &ranges[ranges.partition_point(|range| range.1 < entry.min)..];
            let ranges = &ranges[..ranges.partition_point(|range| range.0 <= entry.max)];
            if entry.values == 0 || ranges.is_empty() || !is_wanted(self.candidates, index) {
                continue;
            }
            let all_values_pass = ranges[0].0 <= entry.min && ranges[0].1 >= entry.max;
            if all_values_pass && entry.values as usize == numbers.block_rows(index) {
                found.insert_range(index * BLOCK_ROWS..index * BLOCK_ROWS + entry.values as usize);
                continue;
            }
            unsure.push((index, ranges, all_values_pass));
        }
        self.stored.layer.fetch_numbers(numbers, unsure.iter().map(|&(index, ..)| index))?;
        self.count_blocks(unsure.len());
        for (index, ranges, all_values_pass) in unsure {
            let block = self.stored.layer.number_block(numbers, index)?;
            store(
                &mut found,
                index,
                &block
                    .mask()
                    .filter(|_| all_values_pass)
                    .unwrap_or_else(|| block.wanted_in(self.candidates.block(index), ranges)),
            );
        }
        Ok(found)
    }

    fn count_blocks(self, scanned: usize) {
        add(&self.counts.blocks_scanned, scanned);
        add(&self.counts.blocks_skipped, self.candidates.blocks() - scanned);
    }

    fn rows_of_terms(self, codes: &Codes, terms: &Bitmap) -> Result<Bitmap> {
        let (layer, universe) = (self.stored.layer, self.candidates.universe());
        let wanted: Vec<usize> =
            (0..self.candidates.blocks()).filter(|&block| is_wanted(self.candidates, block)).collect();
        let most = (wanted.len() * BLOCK_ROWS / CODES_PER_LISTED_ROW).min(universe);
        if terms.count() <= most
            && let Some(rows) = layer.listed_rows(&codes.postings, terms, universe, most)?
        {
            add(&self.counts.rows_from_index, rows.count());
            self.count_blocks(0);
            return Ok(rows);
        }
        let ranges: Vec<KeyRange> =
            terms.runs().take(MOST_CODE_RANGES + 1).map(|run| (i64::from(run.start) + 1, i64::from(run.end))).collect();
        if ranges.len() <= MOST_CODE_RANGES {
            return self.scan_ranges(&codes.by_row, &ranges);
        }
        let mut passes = vec![0u8; terms.universe() + 1];
        terms.iter().for_each(|term| passes[term as usize + 1] = 1);
        let (mut found, mut block_codes) = (self.no_rows(), Vec::new());
        self.stored.fetch_ahead(self.candidates)?;
        for &index in &wanted {
            block_codes.clear();
            layer.number_block(&codes.by_row, index)?.small_numbers(&mut block_codes);
            for (word, codes) in found.block_mut(index).iter_mut().zip(block_codes.chunks(64)) {
                *word = codes
                    .iter()
                    .enumerate()
                    .fold(0, |word, (bit, &code)| word | u64::from(passes[code as usize]) << bit);
            }
        }
        self.count_blocks(wanted.len());
        Ok(found)
    }

    /// From places among the rows that have a value to rows.
    fn rows_of_strings(self, present: &Numbers, strings: Bitmap) -> Result<Bitmap> {
        if strings.universe() == self.candidates.universe() {
            return Ok(strings);
        }
        let (mut found, mut first) = (self.no_rows(), 0);
        for (index, entry) in present.blocks.iter().enumerate() {
            let places = first..first + entry.values as usize;
            first = places.end;
            if strings.any_in(places.clone()) {
                let mask = self.stored.layer.number_block(present, index)?.mask().unwrap_or([u64::MAX; BLOCK_WORDS]);
                for (position, _) in set_bits(&mask).zip(places).filter(|&(_, place)| strings.contains(place as u32)) {
                    found.insert((index * BLOCK_ROWS + position) as u32);
                }
            }
        }
        Ok(found)
    }

    fn rows_of_elements(self, lengths: &Numbers, starts: &[u32], elements: &Bitmap) -> Result<Bitmap> {
        let (mut found, mut rows) = (self.no_rows(), Vec::new());
        for (block, &start) in starts.iter().enumerate() {
            if elements.any_in(start as usize..starts.get(block + 1).map_or(elements.universe(), |&end| end as usize)) {
                rows.clear();
                self.candidates.block_rows(block, &mut rows);
                for (span, &row) in self.stored.element_spans(lengths, starts, &rows)?.into_iter().zip(&rows) {
                    if elements.any_in(span.start as usize..span.end as usize) {
                        found.insert(row);
                    }
                }
            }
        }
        Ok(found)
    }
}

fn store(found: &mut Bitmap, block: usize, hits: &[u64; BLOCK_WORDS]) {
    let words = found.block_mut(block);
    words.copy_from_slice(&hits[..words.len()]);
}
