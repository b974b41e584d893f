//! A page of byte strings: their lengths, then their bytes in the form that suits them.

use arrow::buffer::Buffer;
use fsst::Symbol;

use super::hex::{self, Spelling};
use super::packed::Packed;
use super::take_array;
use crate::cache::Cached;
use crate::error::Malformed;

const PLAIN: u8 = 0;
const FRONT_CODED: u8 = 1;
const FSST: u8 = 2;
/// Plus 1 for upper case and 2 for UUIDs.
const HEX: u8 = 4;

/// Each step of FSST waits for the last, so it runs on this many pieces at once.
const FSST_PIECES: usize = 8;

/// Strings on their way into a page.
#[derive(Default)]
pub(crate) struct PageBuffer {
    /// The strings end to end, less their `shared` prefixes.
    pub text: Vec<u8>,
    pub lengths: Vec<u32>,
    /// For sorted strings, how many bytes each has in common with the one before; else empty.
    pub shared: Vec<u32>,
}

impl PageBuffer {
    /// Appends the page to `out`, and returns whether a general compressor may still gain on it.
    pub fn encode(&self, fsst: Option<&fsst::Compressor>, out: &mut Vec<u8>) -> bool {
        Packed::encode_small(&self.lengths, out);
        if !self.shared.is_empty() {
            out.push(FRONT_CODED);
            Packed::encode_small(&self.shared, out);
        } else if let Some((spelling, bytes)) = hex::pack(&self.text) {
            out.push(HEX + u8::from(spelling.upper) + 2 * u8::from(spelling.uuid));
            out.extend_from_slice(&bytes);
            return true;
        } else if let Some(fsst) = fsst {
            out.push(FSST);
            // Codes stand alone, so pieces that were compressed side by side decode as one stream.
            let pieces: Vec<&[u8]> = self.text.chunks(self.text.len().div_ceil(FSST_PIECES).max(1)).collect();
            let mut codes = Vec::new();
            fsst.compress_bulk_into::<FSST_PIECES>(&pieces, &mut codes, &mut Vec::new());
            out.extend_from_slice(&codes);
            return false;
        } else {
            out.push(PLAIN);
        }
        out.extend_from_slice(&self.text);
        true
    }

    pub fn is_hex(&self) -> bool {
        hex::pack(&self.text).is_some()
    }
}

/// An FSST table in the shape that its decoder takes.
pub(crate) struct SymbolTable {
    symbols: [Symbol; 255],
    lengths: [u8; 255],
}

impl SymbolTable {
    pub fn stored(compressor: &fsst::Compressor) -> Vec<([u8; 8], u8)> {
        let bytes = compressor.symbol_table().iter().map(|symbol| symbol.to_u64().to_le_bytes());
        bytes.zip(compressor.symbol_lengths().iter().copied()).collect()
    }

    fn new(stored: &[([u8; 8], u8)]) -> Self {
        let mut table = Self { symbols: [Symbol::ZERO; 255], lengths: [0; 255] };
        for (code, (bytes, len)) in stored.iter().take(255).enumerate() {
            (table.symbols[code], table.lengths[code]) = (Symbol::from_slice(bytes), (*len).min(8));
        }
        table
    }

    fn decompress(&self, compressed: &[u8]) -> Vec<u8> {
        let mut text = fsst::Decompressor::new(&self.symbols, &self.lengths).decompress(compressed);
        text.shrink_to_fit();
        text
    }
}

/// Decoded strings.
pub(crate) struct Page {
    /// Where each string starts, and where the last ends.
    offsets: Vec<u32>,
    text: Buffer,
    is_utf8: bool,
}

impl Page {
    pub fn parse(mut bytes: &[u8], symbols: &[([u8; 8], u8)]) -> Result<Self, Malformed> {
        let mut offsets = vec![0];
        Packed::parse(&mut bytes)?.decode_small(&mut offsets);
        let mut total = 0u32;
        for offset in &mut offsets {
            total = total.checked_add(*offset).ok_or(Malformed)?;
            *offset = total;
        }
        let text = match take_array(&mut bytes)? {
            [PLAIN] => bytes.to_vec(),
            [FRONT_CODED] => restore_prefixes(bytes, &offsets)?,
            [FSST] => SymbolTable::new(symbols).decompress(bytes),
            [form @ HEX..8] => hex::unpack(bytes, Spelling { upper: form & 1 != 0, uuid: form & 2 != 0 }),
            _ => return Err(Malformed),
        };
        if text.len() != total as usize {
            return Err(Malformed);
        }
        let is_utf8 = text.is_ascii()
            || simdutf8::basic::from_utf8(&text)
                .is_ok_and(|text| offsets.iter().all(|&at| text.is_char_boundary(at as usize)));
        Ok(Self { offsets, text: text.into(), is_utf8 })
    }

    /// One page with the strings of all. Together they must be under 4 GiB.
    pub fn join(pages: &[Self]) -> Self {
        let mut offsets = Vec::with_capacity(1 + pages.iter().map(Self::len).sum::<usize>());
        let mut text = Vec::with_capacity(pages.iter().map(|page| page.text.len()).sum());
        offsets.push(0);
        for page in pages {
            offsets.extend(page.offsets[1..].iter().map(|end| text.len() as u32 + end));
            text.extend_from_slice(&page.text);
        }
        Self { offsets, text: text.into(), is_utf8: pages.iter().all(|page| page.is_utf8) }
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether each string on its own is valid UTF-8.
    pub fn is_utf8(&self) -> bool {
        self.is_utf8
    }

    pub fn text(&self) -> &Buffer {
        &self.text
    }

    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.text[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }
}

impl Cached for Page {
    fn heap_bytes(&self) -> usize {
        size_of_val(&self.offsets[..]) + self.text.capacity()
    }
}

fn restore_prefixes(mut bytes: &[u8], offsets: &[u32]) -> Result<Vec<u8>, Malformed> {
    let mut shared = Vec::new();
    Packed::parse(&mut bytes)?.decode_small(&mut shared);
    let (mut text, mut previous) = (Vec::with_capacity(offsets[offsets.len() - 1] as usize), 0..0);
    for (bounds, &shared) in offsets.windows(2).zip(&shared) {
        let rest = (bounds[1] - bounds[0]).checked_sub(shared).filter(|_| shared as usize <= previous.len());
        let suffix = super::take(&mut bytes, rest.ok_or(Malformed)? as usize)?;
        text.extend_from_within(previous.start..previous.start + shared as usize);
        text.extend_from_slice(suffix);
        previous = bounds[0] as usize..bounds[1] as usize;
    }
    Ok(text)
}
