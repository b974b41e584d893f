//! What surrounds every block: optional zstd compression and a checksum.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;

use xxhash_rust::xxh3::xxh3_64_with_seed;

const AS_IS: u8 = 0;
const ZSTD: u8 = 1;
const ZSTD_LEVEL: i32 = 1;
/// Shorter blocks do not repay zstd's own header and start-up.
const SHORTEST_COMPRESSED: usize = 128;
/// After a block that did not shrink, this many of the same sequence are not tried.
const BLOCKS_BETWEEN_TRIES: u32 = 15;

thread_local! {
    static DEFLATER: RefCell<Option<zstd::bulk::Compressor<'static>>> = const { RefCell::new(None) };
    static INFLATER: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

/// Decides for each block of one sequence whether compressing it pays.
#[derive(Default)]
pub(crate) struct Compressor {
    skip: u32,
}

impl Compressor {
    pub fn never() -> Self {
        Self { skip: u32::MAX }
    }

    /// The compressed body, if it saves a fifth.
    pub fn compress(&mut self, body: &[u8]) -> io::Result<Option<Vec<u8>>> {
        if body.len() < SHORTEST_COMPRESSED || self.skip > 0 {
            self.skip = self.skip.saturating_sub(1);
            return Ok(None);
        }
        let compressed = DEFLATER.with_borrow_mut(|deflater| match deflater {
            Some(deflater) => deflater.compress(body),
            None => deflater.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?).compress(body),
        })?;
        let pays = compressed.len() * 5 <= body.len() * 4;
        self.skip = if pays { 0 } else { BLOCKS_BETWEEN_TRIES };
        Ok(pays.then_some(compressed))
    }
}

/// Appends a block that will lie at `offset` of its file, and returns its checksum.
///
/// The offset seeds the checksum, so a block read from the wrong place fails it.
pub(crate) fn frame(body: &[u8], compressor: &mut Compressor, offset: u64, out: &mut Vec<u8>) -> io::Result<u64> {
    let start = out.len();
    let compressed = compressor.compress(body)?;
    out.push(if compressed.is_some() { ZSTD } else { AS_IS });
    out.extend_from_slice(compressed.as_deref().unwrap_or(body));
    let checksum = xxh3_64_with_seed(&out[start..], offset);
    out.extend_from_slice(&checksum.to_le_bytes());
    Ok(checksum)
}

/// The body of a block, or what is wrong with it.
pub(crate) fn unframe(block: &[u8], offset: u64) -> Result<Cow<'_, [u8]>, &'static str> {
    let (checked, checksum) = block.split_last_chunk().ok_or("a block is cut short")?;
    if xxh3_64_with_seed(checked, offset) != u64::from_le_bytes(*checksum) {
        return Err("a block fails its checksum");
    }
    match checked.split_first() {
        Some((&AS_IS, body)) => Ok(Cow::Borrowed(body)),
        Some((&ZSTD, compressed)) => inflate(compressed).map(Cow::Owned).ok_or("a block does not decompress"),
        _ => Err("a block has an unknown compression"),
    }
}

fn inflate(compressed: &[u8]) -> Option<Vec<u8>> {
    let len = u32::try_from(zstd::zstd_safe::get_frame_content_size(compressed).ok()??).ok()?;
    INFLATER.with_borrow_mut(|inflater| inflater.decompress(compressed, len as usize)).ok()
}
