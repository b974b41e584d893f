//! Reads pages of a sequence of strings.

use std::sync::Arc;

use super::Layer;
use crate::Result;
use crate::encoding::Page;
use crate::layout::Strings;

impl Strings {
    /// The page that holds the string at `position`.
    pub(crate) fn page_of(&self, position: u32) -> usize {
        self.pages.partition_point(|page| page.first <= position) - 1
    }
}

impl Layer {
    pub(crate) fn page(&self, strings: &Strings, page: usize) -> Result<Arc<Page>> {
        self.block(strings.pages[page].at, |bytes| Page::parse(bytes, &strings.symbols))
    }

    /// In a sorted sequence, how many strings lie below `bound`.
    pub(crate) fn count_below(&self, strings: &Strings, bound: &[u8]) -> Result<usize> {
        let Some(index) = strings.pages.partition_point(|page| &page.separator[..] <= bound).checked_sub(1) else {
            return Ok(0);
        };
        let page = self.page(strings, index)?;
        let (mut low, mut high) = (0, page.len());
        while low < high {
            let middle = (low + high) / 2;
            if page.get(middle) < bound { low = middle + 1 } else { high = middle }
        }
        Ok(strings.pages[index].first as usize + low)
    }
}
