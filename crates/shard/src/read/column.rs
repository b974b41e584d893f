//! Turns chosen rows of one stored column into Arrow.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use rayon::prelude::*;

use super::Layer;
use super::numbers::by_block;
use crate::bitmap::{any_bit, has_bit};
use crate::cache::{CacheKey, Cached};
use crate::encoding::{Page, ViewBuilder};
use crate::layout::{Extent, Numbers, Strings, Values};
use crate::{BLOCK_ROWS, Bitmap, Result, unrolled, values};

/// A dictionary of numbers, with a spare first entry for code 0.
struct TermWords(Vec<i64>);

impl Cached for TermWords {
    fn heap_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// A column of one layer, or a list column's elements.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub layer: &'a Layer,
    /// The offset of its directory, which names its dictionary in the cache.
    pub directory: u64,
    pub values: &'a Values,
}

impl Stored<'_> {
    /// The values of ascending `rows`, in the type that they were written in.
    pub fn take(self, rows: &[u32], data_type: &DataType) -> Result<ArrayRef> {
        match (self.values, data_type) {
            (Values::List { lengths, starts, elements }, DataType::List(field)) => {
                let spans = self.element_spans(lengths, starts, rows)?;
                let offsets = OffsetBuffer::from_lengths(spans.iter().map(Range::len));
                let element_rows: Vec<u32> = spans.into_iter().flatten().collect();
                let elements = Stored { values: elements, ..self }.take(&element_rows, field.data_type())?;
                Ok(Arc::new(ListArray::try_new(field.clone(), offsets, elements, self.layer.nulls(lengths, rows)?)?))
            }
            (Values::TextDictionary { terms: strings, .. } | Values::Text { strings, .. }, _) => {
                self.strings_at(strings, &self.codes(rows)?, data_type)
            }
            (Values::Numbers(numbers), DataType::Date32) => {
                let days = ScalarBuffer::from(self.layer.small_numbers(numbers, rows)?).into_inner();
                Ok(Arc::new(Date32Array::new(days.into(), self.layer.nulls(numbers, rows)?)))
            }
            _ => self.words(rows).map(|(words, nulls)| values::from_words(words, nulls, data_type)),
        }
    }

    /// For a column of numbers, the words of `rows` and which are NULL.
    pub fn words(self, rows: &[u32]) -> Result<(Vec<i64>, Option<NullBuffer>)> {
        match self.values {
            Values::Numbers(numbers) => Ok((self.layer.words(numbers, rows)?, self.layer.nulls(numbers, rows)?)),
            Values::NumberDictionary { terms, .. } => {
                let (terms, codes) = (self.term_words(terms)?, self.codes(rows)?);

                Ok((unrolled::gather(&terms.0, &codes), values::zeros_as_nulls(&codes)))
            }
            _ => Err(self.misfit()),
        }
    }

    /// For each row, its term's place in the dictionary or its string's in the sequence, counted from 1; 0 for NULL.
    pub fn codes(self, rows: &[u32]) -> Result<Vec<u32>> {
        match self.values {
            Values::Text { present, .. } => self.layer.ranks(present, rows),
            other => self.layer.small_numbers(&other.codes().ok_or_else(|| self.misfit())?.by_row, rows),
        }
    }

    /// The terms of a dictionary, or the strings of a column without one, in the order of their codes.
    pub fn terms(self, data_type: &DataType) -> Result<Vec<ArrayRef>> {
        let whole = |page: Arc<Page>| {
            let mut views = ViewBuilder::new(page.len());
            views.extend(&page, 1, &(1..=page.len() as u32).collect::<Vec<_>>());
            views.finish(None, data_type)
        };
        match self.values {
            Values::NumberDictionary { terms, .. } => {
                Ok(vec![values::from_words(self.term_words(terms)?.0[1..].to_vec(), None, data_type)])
            }
            Values::TextDictionary { terms, .. } => Ok(vec![whole(self.joined(terms)?)?]),
            Values::Text { strings, .. } => {
                self.layer.fetch_pages(strings, 0..strings.pages.len())?;
                (0..strings.pages.len()).into_par_iter().map(|page| whole(self.layer.page(strings, page)?)).collect()
            }
            _ => Err(self.misfit()),
        }
    }

    /// The elements of each of `rows` of a list column.
    pub fn element_spans(self, lengths: &Numbers, starts: &[u32], rows: &[u32]) -> Result<Vec<Range<u32>>> {
        let (mut spans, mut ends) = (Vec::with_capacity(rows.len()), Vec::new());
        for (index, rows) in by_block(rows) {
            let block = self.layer.number_block(lengths, index)?;
            let (mask, mut end) = (block.mask(), starts[index]);
            ends.clear();
            ends.push(end);
            block.small_numbers(&mut ends);
            for (position, length) in ends[1..].iter_mut().enumerate() {
                end += if mask.as_ref().is_none_or(|mask| has_bit(mask, position)) { *length } else { 0 };
                *length = end;
            }
            spans.extend(rows.iter().map(|&row| row as usize % BLOCK_ROWS).map(|at| ends[at]..ends[at + 1]));
        }
        Ok(spans)
    }

    fn joined_key(self) -> CacheKey {
        CacheKey::Joined { layer: self.layer.id(), offset: self.directory }
    }

    fn term_words(self, terms: &Numbers) -> Result<Arc<TermWords>> {
        self.layer.cache().get_or_make(self.joined_key(), || {
            let words = self.layer.words(terms, &(0..terms.rows).collect::<Vec<_>>())?;
            Ok(TermWords([0].into_iter().chain(words).collect()))
        })
    }

    /// A whole dictionary as one page.
    pub fn joined(self, terms: &Strings) -> Result<Arc<Page>> {
        self.layer.cache().get_or_make(self.joined_key(), || {
            let decode = |pages: &[(usize, Extent)]| {
                let mut decoded = Vec::new();
                let keep = |_, body: &[u8]| Page::parse(body, &[]).map(|page| decoded.push(page));
                self.layer.for_each_block(pages.iter().copied(), keep).map(|()| decoded)
            };
            let pages: Vec<_> = terms.pages.iter().map(|page| page.at).enumerate().collect();
            let shares = pages.par_chunks(if self.layer.is_remote() { usize::MAX } else { 32 }).map(decode);
            Ok(Page::join(&shares.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect::<Vec<_>>()))
        })
    }

    fn strings_at(self, strings: &Strings, codes: &[u32], data_type: &DataType) -> Result<ArrayRef> {
        let mut views = ViewBuilder::new(codes.len());
        let joined = match self.values {
            // That many rows would fetch most pages anyway.
            Values::TextDictionary { .. } if codes.len() > strings.pages.len() * 2 => Some(self.joined(strings)?),
            Values::TextDictionary { .. } => self.layer.cache().get(self.joined_key()),
            _ => None,
        };
        if let Some(joined) = joined {
            views.extend(&joined, 1, codes);
            return views.finish(values::zeros_as_nulls(codes), data_type);
        }
        self.fetch_pages_of(strings, codes)?;
        let mut rest = codes;
        while let Some(&code) = rest.first() {
            let mut count = 1;
            if code == 0 {
                views.push_null();
            } else {
                let index = strings.page_of(code - 1);
                let (page, first) = (self.layer.page(strings, index)?, strings.pages[index].first + 1);
                let on_page = first..first + page.len() as u32;
                count = rest.iter().take_while(|code| **code == 0 || on_page.contains(code)).count().max(1);
                views.extend(&page, first, &rest[..count]);
            }
            rest = &rest[count..];
        }
        views.finish(values::zeros_as_nulls(codes), data_type)
    }

    fn fetch_pages_of(self, strings: &Strings, codes: &[u32]) -> Result<()> {
        if !self.layer.is_remote() {
            return Ok(());
        }
        let pages: BTreeSet<usize> =
            codes.iter().filter_map(|code| Some(strings.page_of(code.checked_sub(1)?))).collect();
        self.layer.fetch_pages(strings, pages.into_iter())
    }

    /// Fetches together the blocks with a bit for each of `rows`, so that reading them batch by batch waits only once.
    pub fn fetch_ahead(self, rows: &Bitmap) -> Result<()> {
        let by_row = self.values.by_row();
        self.layer.fetch_numbers(by_row, (0..rows.blocks()).filter(|&block| any_bit(rows.block(block))))
    }

    fn misfit(self) -> crate::Error {
        self.layer.damaged(self.directory, "a column is not stored as its type requires")
    }
}
