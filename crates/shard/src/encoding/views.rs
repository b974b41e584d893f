//! Arrow's string views: reading them, and making them from pages.

use arrow::array::builder::make_view;
use arrow::array::{ArrayRef, BinaryViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;

use super::Page;
use crate::hash::prefetch;
use crate::{Error, Result, values};

/// A string this short lives inside its view.
pub(crate) const INLINE_BYTES: usize = 12;

#[inline(always)]
pub(crate) fn view_bytes<'a>(view: &'a u128, buffers: &'a [Buffer]) -> &'a [u8] {
    let len = *view as u32 as usize;
    if len <= INLINE_BYTES {
        &bytemuck::bytes_of(view)[4..4 + len]
    } else {
        &buffers[(*view >> 64) as u32 as usize][(*view >> 96) as usize..][..len]
    }
}

/// A string's first four bytes, padded with zeros, as a number that never sorts against the string.
#[inline(always)]
pub(crate) fn view_prefix(view: u128) -> u32 {
    ((view >> 32) as u32).swap_bytes()
}

/// The view of `len` bytes at `start` of `text`, which is buffer number `buffer`.
#[inline(always)]
fn view_of(text: &[u8], start: u32, len: u32, buffer: u32) -> u128 {
    // One wide load and a mask avoid a copy whose length varies from row to row.
    let Some(&head) = text[start as usize..].first_chunk::<16>() else {
        return make_view(&text[start as usize..][..len as usize], buffer, start);
    };
    let head = u128::from_le_bytes(head);
    let inline = head & ((1 << (8 * len.min(INLINE_BYTES as u32))) - 1);
    let pointer = u128::from(head as u32) | u128::from(buffer) << 32 | u128::from(start) << 64;
    u128::from(len) | if len as usize <= INLINE_BYTES { inline } else { pointer } << 32
}

pub(crate) struct ViewBuilder {
    views: Vec<u128>,
    /// The first is a place for `copied`.
    buffers: Vec<Buffer>,
    copied: Vec<u8>,
    is_utf8: bool,
}

impl ViewBuilder {
    pub fn new(rows: usize) -> Self {
        Self { views: Vec::with_capacity(rows), buffers: vec![Buffer::default()], copied: Vec::new(), is_utf8: true }
    }

    /// Adds the strings at `codes` of `page`, whose first string has code `first`. Code 0 adds a place for a NULL.
    ///
    /// The array points into the page only if it uses about as many bytes as the page has. Otherwise a sort or
    /// join that keeps many arrays would be charged for the whole page each time.
    pub fn extend(&mut self, page: &Page, first: u32, codes: &[u32]) {
        self.is_utf8 &= page.is_utf8();
        let (text, offsets): (&[u8], _) = (page.text(), page.offsets());
        let span = |code: u32| match code.checked_sub(first) {
            Some(index) => (offsets[index as usize], offsets[index as usize + 1] - offsets[index as usize]),
            None => (0, 0),
        };
        let spans = codes.iter().map(|&code| span(code));
        if codes.len() * 2 >= page.len() {
            let buffer = self.buffers.len() as u32;
            self.buffers.push(page.text().clone());
            self.views.extend(spans.map(|(start, len)| view_of(text, start, len, buffer)));
        } else {
            spans.clone().for_each(|(start, _)| prefetch(text, start as usize));
            self.views.extend(spans.map(|(start, len)| {
                let view = view_of(text, start, len, 0);
                if len as usize <= INLINE_BYTES {
                    return view;
                }
                let at = self.copied.len() as u32;
                self.copied.extend_from_slice(&text[start as usize..][..len as usize]);
                view & u128::from(u64::MAX) | u128::from(at) << 96
            }));
        }
    }

    pub fn push_null(&mut self) {
        self.views.push(0);
    }

    pub fn finish(mut self, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
        if u32::try_from(self.copied.len()).is_err() {
            return Err(Error::TooLarge("bytes in one batch of rows"));
        }
        self.buffers[0] = self.copied.into();
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == self.views.len()), "one null bit for each view");
        // SAFETY: `extend` made each view from a checked slice of the buffer that it names.
        let strings = unsafe { BinaryViewArray::new_unchecked(self.views.into(), self.buffers, nulls) };
        values::from_strings(strings, self.is_utf8, data_type)
    }
}
