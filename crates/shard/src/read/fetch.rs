//! Reads many blocks with few requests, which is what an object store needs.

use std::ops::Range;

use super::Layer;
use crate::Result;
use crate::cache::CacheKey;
use crate::encoding::{NumberBlock, Page};
use crate::error::Malformed;
use crate::layout::{Extent, Numbers, Sequence, Strings};

/// Neighbouring blocks join into requests of up to this size.
const REQUEST_BYTES: u64 = 4 << 20;
/// Requests in flight for one sequence.
const REQUESTS: usize = 16;

pub(super) enum Parsed {
    Numbers(NumberBlock),
    Page(Page),
}

impl Sequence<'_> {
    pub(super) fn extents(self) -> Vec<Extent> {
        match self {
            Self::Numbers(numbers) => numbers.blocks.iter().map(|entry| entry.at).collect(),
            Self::Strings(strings) => strings.pages.iter().map(|page| page.at).collect(),
        }
    }

    pub(super) fn parse(self, index: usize, body: &[u8]) -> Result<Parsed, Malformed> {
        match self {
            Self::Numbers(numbers) => NumberBlock::parse(numbers.block_rows(index), body).map(Parsed::Numbers),
            Self::Strings(strings) => Page::parse(body, &strings.symbols).map(Parsed::Page),
        }
    }
}

impl Layer {
    /// Fetches and checks `blocks`, which ascend, and hands each one's index and body to `visit`.
    pub(super) fn for_each_block(
        &self,
        blocks: impl Iterator<Item = (usize, Extent)>,
        mut visit: impl FnMut(usize, &[u8]) -> Result<(), Malformed>,
    ) -> Result<()> {
        let mut requests: Vec<(Range<u64>, Vec<_>)> = Vec::new();
        for (index, at) in blocks.filter(|(_, at)| at.len > 0) {
            let end = at.offset + u64::from(at.len);
            match requests.last_mut() {
                Some((range, held)) if range.end == at.offset && end - range.start <= REQUEST_BYTES => {
                    range.end = end;
                    held.push((index, at));
                }
                _ => requests.push((at.offset..end, vec![(index, at)])),
            }
        }
        for requests in requests.chunks(if self.is_remote() { REQUESTS } else { 1 }) {
            let ranges: Vec<_> = requests.iter().map(|(range, _)| range.clone()).collect();
            for ((range, held), bytes) in requests.iter().zip(self.read_many(&ranges)?) {
                for &(index, at) in held {
                    let block = &bytes[(at.offset - range.start) as usize..][..at.len as usize];
                    self.open_block(block, at.offset, |body| visit(index, body))?;
                }
            }
        }
        Ok(())
    }

    /// If the layer is remote, brings those of these ascending blocks into the cache that are not there.
    pub(crate) fn fetch_numbers(&self, numbers: &Numbers, blocks: impl Iterator<Item = usize>) -> Result<()> {
        self.fetch(Sequence::Numbers(numbers), blocks.map(|block| (block, numbers.blocks[block].at)))
    }

    /// Like [`Self::fetch_numbers`], for pages.
    pub(crate) fn fetch_pages(&self, strings: &Strings, pages: impl Iterator<Item = usize>) -> Result<()> {
        self.fetch(Sequence::Strings(strings), pages.map(|page| (page, strings.pages[page].at)))
    }

    fn fetch(&self, sequence: Sequence<'_>, blocks: impl Iterator<Item = (usize, Extent)>) -> Result<()> {
        if !self.is_remote() {
            return Ok(());
        }
        let key = |at: Extent| CacheKey::Block { layer: self.id(), offset: at.offset };
        let missing: Vec<_> = blocks.filter(|&(_, at)| at.len > 0 && !self.cache().contains(key(at))).collect();
        let mut extents = missing.iter();
        self.for_each_block(missing.iter().copied(), |index, body| {
            let key = key(extents.next().ok_or(Malformed)?.1);
            match sequence.parse(index, body)? {
                Parsed::Numbers(block) => drop(self.cache().insert(key, block)),
                Parsed::Page(page) => drop(self.cache().insert(key, page)),
            }
            Ok(())
        })
    }
}
