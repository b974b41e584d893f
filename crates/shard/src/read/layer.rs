//! A layer file: its footer, and checked access to its blocks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::windows::Windowed;
use crate::cache::{Cache, CacheKey, Cached};
use crate::encoding::unframe;
use crate::error::Malformed;
use crate::layout::{
    ColumnSummary, Extent, FORMAT_VERSION, Footer, KeyIndex, MAGIC, Seal, Sequence, Slot, TRAILER_BYTES, Values,
};
use crate::{Error, Result};

/// An immutable file that can be read in pieces, from any thread.
pub trait RangeSource: Send + Sync {
    /// Names the file in errors, and tells it from every other file in the cache.
    fn name(&self) -> &str;
    /// Blocks until it has exactly these bytes.
    fn read(&self, range: Range<u64>) -> std::io::Result<Bytes>;

    /// Several ranges, at once if that is faster.
    fn read_many(&self, ranges: &[Range<u64>]) -> std::io::Result<Vec<Bytes>> {
        ranges.iter().map(|range| self.read(range.clone())).collect()
    }

    /// Whether a read costs a round trip, so that blocks should be fetched together and ahead of their use.
    fn is_remote(&self) -> bool {
        false
    }

    /// Drops any local copy, which was found damaged. The file itself may be whole, or be restored later.
    fn forget(&self) {}
}

struct InMemory {
    name: String,
    bytes: Bytes,
}

impl RangeSource for InMemory {
    fn name(&self) -> &str {
        &self.name
    }

    fn read(&self, range: Range<u64>) -> std::io::Result<Bytes> {
        let bytes = self.bytes.get(range.start as usize..range.end as usize);
        bytes.map(|bytes| self.bytes.slice_ref(bytes)).ok_or(std::io::ErrorKind::UnexpectedEof.into())
    }
}

/// A handle on a layer file. It reads nothing until asked, and keeps what it has read only in the shared cache.
#[derive(Clone)]
pub struct Layer {
    source: Arc<dyn RangeSource>,
    seal: Seal,
    cache: Arc<Cache>,
    id: u128,
}

impl Layer {
    pub fn new(source: Arc<dyn RangeSource>, seal: Seal, cache: Arc<Cache>) -> Self {
        let id = xxh3_128_with_seed(source.name().as_bytes(), seal.checksum);
        let source =
            if source.is_remote() { Arc::new(Windowed::new(source, seal.bytes, cache.clone())) } else { source };
        Self { source, seal, cache, id }
    }

    /// A layer that was written to memory.
    pub fn in_memory(name: String, bytes: Bytes, seal: Seal, cache: Arc<Cache>) -> Self {
        Self::new(Arc::new(InMemory { name, bytes }), seal, cache)
    }

    /// What each slot holds.
    pub fn summary(&self) -> Result<Vec<ColumnSummary>> {
        Ok(self.footer()?.slots.iter().map(|slot| slot.summary.clone()).collect())
    }

    /// The size of its file.
    pub fn bytes(&self) -> u64 {
        self.seal.bytes
    }

    /// Reads, checks and decodes every byte of the file, past the cache.
    pub fn verify(&self) -> Result<()> {
        let footer = self.read_footer()?;
        let mut extents = vec![footer.keys];
        if footer.keys.len > 0 {
            self.verify_blocks(self.decode(footer.keys, parse_directory::<KeyIndex>)?.sequences(), &mut extents)?;
        }
        for slot in &footer.slots {
            extents.extend([slot.directory, slot.cover]);
            if slot.cover.len > 0 {
                self.decode(slot.cover, parse_cover)?;
            }
            if slot.directory.len > 0 {
                self.verify_blocks(self.decode(slot.directory, parse_directory::<Values>)?.sequences(), &mut extents)?;
            }
        }
        let checked: u64 = extents.iter().map(|extent| u64::from(extent.len)).sum();
        if checked != self.footer_offset() {
            return Err(self.damaged(checked, "its blocks do not add up to its length"));
        }
        Ok(())
    }

    fn verify_blocks(&self, sequences: Vec<Sequence<'_>>, extents: &mut Vec<Extent>) -> Result<()> {
        for sequence in sequences {
            let blocks = sequence.extents();
            self.for_each_block(blocks.iter().copied().enumerate(), |index, body| {
                sequence.parse(index, body).map(drop)
            })?;
            extents.extend(blocks);
        }
        Ok(())
    }

    pub(crate) fn id(&self) -> u128 {
        self.id
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.cache
    }

    pub(crate) fn damaged(&self, offset: u64, what: &'static str) -> Error {
        self.source.forget();
        Error::Damaged { file: self.source.name().to_owned(), offset, what }
    }

    fn footer_offset(&self) -> u64 {
        self.seal.bytes.saturating_sub(self.seal.footer_bytes.into())
    }

    pub(crate) fn footer(&self) -> Result<Arc<Footer>> {
        self.cache.get_or_make(CacheKey::Block { layer: self.id, offset: self.footer_offset() }, || self.read_footer())
    }

    fn read_footer(&self) -> Result<Footer> {
        let offset = self.footer_offset();
        let tail = self.read(offset..self.seal.bytes)?;
        let checked = tail.split_last_chunk::<TRAILER_BYTES>().filter(|_| xxh3_64(&tail) == self.seal.checksum);
        let Some((footer, &[_, _, _, _, a, b, c, d, ref magic @ ..])) = checked else {
            return Err(self.damaged(offset, "its footer is not the one that was committed"));
        };
        match u32::from_le_bytes([a, b, c, d]) {
            _ if *magic != MAGIC => Err(self.damaged(offset, "it is not a layer")),
            FORMAT_VERSION => self.open_block(footer, offset, parse_directory),
            version => Err(Error::TooNew { file: self.source.name().to_owned(), version }),
        }
    }

    /// The directory of a slot that has values.
    pub(crate) fn values(&self, slot: &Slot) -> Result<Option<Arc<Values>>> {
        (slot.directory.len > 0).then(|| self.block(slot.directory, parse_directory)).transpose()
    }

    pub(crate) fn keys(&self) -> Result<Option<Arc<KeyIndex>>> {
        let at = self.footer()?.keys;
        (at.len > 0).then(|| self.block(at, parse_directory)).transpose()
    }

    /// The rows that a slot speaks for, if it is a patch.
    pub(crate) fn cover(&self, slot: &Slot) -> Result<Option<Arc<RoaringBitmap>>> {
        (slot.cover.len > 0).then(|| self.block(slot.cover, parse_cover)).transpose()
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        crate::cache::check_may_read()?;
        self.source.read(range.clone()).map_err(|source| self.unreadable(range.start, source))
    }

    pub(super) fn read_many(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        crate::cache::check_may_read()?;
        let first = ranges.first().map_or(0, |range| range.start);
        self.source.read_many(ranges).map_err(|source| self.unreadable(first, source))
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.source.is_remote()
    }

    fn unreadable(&self, offset: u64, source: std::io::Error) -> Error {
        match source.kind() {
            std::io::ErrorKind::UnexpectedEof => self.damaged(offset, "it is cut short"),
            _ => Error::Read { file: self.source.name().to_owned(), source },
        }
    }

    pub(super) fn open_block<T>(
        &self,
        block: &[u8],
        offset: u64,
        parse: impl FnOnce(&[u8]) -> Result<T, Malformed>,
    ) -> Result<T> {
        let body = unframe(block, offset).map_err(|what| self.damaged(offset, what))?;
        parse(&body).map_err(|Malformed| self.damaged(offset, "a block does not follow the format"))
    }

    /// Fetches, checks and parses a block, past the cache.
    pub(crate) fn decode<T>(&self, at: Extent, parse: impl FnOnce(&[u8]) -> Result<T, Malformed>) -> Result<T> {
        self.open_block(&self.read(at.offset..at.offset + u64::from(at.len))?, at.offset, parse)
    }

    pub(crate) fn block<T: Cached>(
        &self,
        at: Extent,
        parse: impl FnOnce(&[u8]) -> Result<T, Malformed>,
    ) -> Result<Arc<T>> {
        self.cache.get_or_make(CacheKey::Block { layer: self.id, offset: at.offset }, || self.decode(at, parse))
    }
}

impl std::fmt::Debug for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.source.name())
    }
}

fn parse_directory<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    postcard::from_bytes(bytes).map_err(|_| Malformed)
}

fn parse_cover(bytes: &[u8]) -> Result<RoaringBitmap, Malformed> {
    RoaringBitmap::deserialize_from(bytes).map_err(|_| Malformed)
}

impl Cached for Footer {
    fn heap_bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }
}

fn directory_bytes(sequences: Vec<Sequence<'_>>) -> usize {
    let bytes = |sequence| match sequence {
        Sequence::Numbers(numbers) => size_of_val(&numbers.blocks[..]),
        Sequence::Strings(strings) => size_of_val(&strings.pages[..]) * 2 + size_of_val(&strings.symbols[..]),
    };
    sequences.into_iter().map(bytes).sum()
}

impl Cached for Values {
    fn heap_bytes(&self) -> usize {
        directory_bytes(self.sequences())
    }
}

impl Cached for KeyIndex {
    fn heap_bytes(&self) -> usize {
        directory_bytes(self.sequences())
    }
}

impl Cached for RoaringBitmap {
    fn heap_bytes(&self) -> usize {
        self.serialized_size()
    }
}
