//! From a set of values to the terms of a dictionary, or the strings of a column that has none.

use memchr::memmem::Finder;
use rayon::prelude::*;

use super::rows::Search;
use super::{TextRange, ValueSet, add, passing};
use crate::encoding::Page;
use crate::layout::{Strings, Tokens, Values};
use crate::{Bitmap, Result};

/// Testing one row costs as much as searching this many strings in their pages.
const STRINGS_PER_ROW_TEST: usize = 6;

impl Search<'_> {
    /// Which terms are in `set`; `None` if testing the candidates one by one is the better or only way.
    pub fn terms_in(self, set: &ValueSet) -> Result<Option<Bitmap>> {
        let values = self.stored.values;
        match (values, set) {
            (Values::NumberDictionary { terms, .. }, ValueSet::Keys(ranges)) => {
                let (candidates, counts) = (Bitmap::all(terms.rows as usize), super::ScanCounts::default());
                Search { candidates: &candidates, counts: &counts, ..self }.scan_ranges(terms, ranges).map(Some)
            }
            (Values::TextDictionary { terms, .. }, ValueSet::Texts(ranges)) => self.look_up(terms, ranges).map(Some),
            (Values::Text { .. }, ValueSet::Texts(ranges)) => {
                self.search(|page, found| find_in_ranges(page, ranges, found))
            }
            (_, ValueSet::Containing(needle)) => {
                let finder = Finder::new(needle);
                self.search(|page, found| find_containing(page.text(), page.offsets(), &finder, found))
            }
            (_, ValueSet::Tokens(words)) if let Some((tokens, strings)) = values.tokens().zip(values.strings()) => {
                self.with_tokens(tokens, strings, words).map(Some)
            }
            (_, ValueSet::MaybeContainingFolded(needle)) => {
                let finder = Finder::new(needle);
                self.search(|page, found| find_folded(page, &finder, found))
            }
            (_, ValueSet::Tested) => self.test_terms(),
            _ => Ok(None),
        }
    }

    fn look_up(self, sorted: &Strings, ranges: &[TextRange]) -> Result<Bitmap> {
        let (layer, mut found) = (self.stored.layer, Bitmap::none(sorted.count as usize));
        for range in ranges {
            let end = range.end.as_ref().map_or(Ok(sorted.count as usize), |end| layer.count_below(sorted, end))?;
            found.insert_range(layer.count_below(sorted, &range.start)?.min(end)..end);
        }
        Ok(found)
    }

    /// Runs `find` over all strings; it lists the places in a page of those that pass.
    fn search(self, find: impl Fn(&Page, &mut Vec<u32>) + Sync) -> Result<Option<Bitmap>> {
        let worthwhile = |strings: &&Strings| self.candidates.count() * STRINGS_PER_ROW_TEST >= strings.count as usize;
        let Some(strings) = self.stored.values.strings().filter(worthwhile) else { return Ok(None) };
        add(&self.counts.terms_tested, strings.count as usize);
        let search_page = |page: &Page, first: u32| {
            let mut found = Vec::new();
            find(page, &mut found);
            (first, found)
        };
        let found = if self.stored.values.codes().is_some() {
            vec![search_page(&*self.stored.joined(strings)?, 0)]
        } else {
            self.stored.layer.fetch_pages(strings, 0..strings.pages.len())?;
            let pages = strings.pages.par_iter().enumerate().with_min_len(16);
            let page = |index| self.stored.layer.page(strings, index);
            pages.map(|(index, entry)| Ok(search_page(&*page(index)?, entry.first))).collect::<Result<_>>()?
        };
        let places = found.iter().flat_map(|(first, found)| found.iter().map(move |index| first + index));
        Ok(Some(Bitmap::from_rows(strings.count as usize, places)))
    }

    fn with_tokens(self, tokens: &Tokens, strings: &Strings, words: &[String]) -> Result<Bitmap> {
        let universe = strings.count as usize;
        let mut found = Bitmap::all(universe);
        for word in words {
            let word = self.look_up(&tokens.words, &[TextRange::only(word.as_bytes())])?;
            let listed = self.stored.layer.listed_rows(&tokens.postings, &word, universe, usize::MAX)?;
            found.intersect(
                &listed.ok_or_else(|| self.stored.layer.damaged(self.stored.directory, "a word has no list"))?,
            );
        }
        add(&self.counts.rows_from_index, found.count());
        Ok(found)
    }

    fn test_terms(self) -> Result<Option<Bitmap>> {
        let count = self.stored.values.codes().map(|codes| codes.postings.counts.rows as usize);
        let Some(count) = count.filter(|&count| count <= self.candidates.count() * 2) else { return Ok(None) };
        add(&self.counts.terms_tested, count);
        // A term that fails the test may belong only to rows that are deleted or ruled out, so the rows decide.
        let result = self.test.evaluate(&self.stored.terms(&self.test.columns[0].1.arrow())?, count).ok();
        Ok(result.map(|result| Bitmap::from_rows(count, passing(&result).set_indices_u32())))
    }
}

/// One search over all strings end to end beats one per string, since most have no match.
fn find_containing(text: &[u8], offsets: &[u32], finder: &Finder<'_>, found: &mut Vec<u32>) {
    let (mut from, mut index) = (0, 0);
    while let Some(distance) = finder.find(&text[from..]) {
        let at = from + distance;
        // Matches are near each other when there are many, so the search starts near and doubles its reach.
        let (ends, mut reach) = (&offsets[index + 1..], 4);
        while reach < ends.len() && ends[reach] as usize <= at {
            reach *= 2;
        }
        index += ends[..reach.min(ends.len())].iter().filter(|&&end| end as usize <= at).count();
        from = offsets[index + 1] as usize;
        if at + finder.needle().len() <= from {
            found.push(index as u32);
        }
    }
}

fn find_folded(page: &Page, finder: &Finder<'_>, found: &mut Vec<u32>) {
    find_containing(&page.text().to_ascii_lowercase(), page.offsets(), finder, found);
    // Some other letters fold to ASCII ones, as the Kelvin sign does to k.
    if !page.text().is_ascii() {
        found.extend((0..page.len() as u32).filter(|&index| !page.get(index as usize).is_ascii()));
    }
}

fn find_in_ranges(page: &Page, ranges: &[TextRange], found: &mut Vec<u32>) {
    // Most strings differ from both ends of every range within their first eight bytes.
    let heads: Vec<(u64, u64)> =
        ranges.iter().map(|range| (head(&range.start), range.end.as_deref().map_or(u64::MAX, head))).collect();
    let text: &[u8] = page.text();
    for (index, ends) in page.offsets().windows(2).enumerate() {
        let (start, len) = (ends[0] as usize, (ends[1] - ends[0]) as usize);
        let key = match text[start..].first_chunk() {
            Some(&eight) => u64::from_be_bytes(eight) & !u64::MAX.unbounded_shr(8 * len.min(8) as u32),
            None => head(&text[start..start + len]),
        };
        let near = match heads[..] {
            [(low, high)] => key.wrapping_sub(low) <= high.wrapping_sub(low),
            _ => heads.get(heads.partition_point(|ends| ends.1 < key)).is_some_and(|ends| ends.0 <= key),
        };
        if near {
            let string = &text[start..start + len];
            let next = ranges.partition_point(|range| range.end.as_deref().is_some_and(|end| end <= string));
            if ranges.get(next).is_some_and(|range| &range.start[..] <= string) {
                found.push(index as u32);
            }
        }
    }
}

/// The first eight bytes, padded with zeros, as a number that never sorts against the string.
fn head(string: &[u8]) -> u64 {
    string.iter().take(8).enumerate().fold(0, |head, (at, &byte)| head | u64::from(byte) << (56 - 8 * at))
}
