//! Up to 32 bits of each value of a run, packed at one width.

use bitpacking::{BitPacker, BitPacker8x};

use super::{append_varints, take_varints};
use crate::encoding::{take, take_array};
use crate::error::Malformed;

/// Values packed together, in 8 interleaved lanes of 32-bit words.
pub(super) const GROUP: usize = BitPacker8x::BLOCK_LEN;
const LANES: usize = 8;
/// A plane of up to this many values is stored as varints: as lanes it would be mostly padding.
const LONGEST_LISTED: usize = 24;

pub(super) struct Plane {
    pub width: u8,
    /// Padded to whole groups, and by a word per lane so that reading one value needs no branch.
    pub bytes: Vec<u8>,
}

impl Plane {
    /// Bytes that hold `len` values: the last group is cut after its last word in use.
    fn stored_bytes(len: usize, width: u8) -> usize {
        (len.div_ceil(LANES) * usize::from(width)).div_ceil(32) * LANES * 4
    }

    pub fn encode<T: Copy>(values: &[T], width: u8, out: &mut Vec<u8>, bits: impl Fn(T) -> u32) {
        if width == 0 {
            return;
        }
        if values.len() <= LONGEST_LISTED {
            return values.iter().for_each(|&value| append_varints(&bits(value), out));
        }
        let (start, group_bytes) = (out.len(), BitPacker8x::compressed_block_size(width));
        out.resize(start + values.len().div_ceil(GROUP) * group_bytes, 0);
        let (packer, mut group) = (BitPacker8x::new(), [0; GROUP]);
        for (values, packed) in values.chunks(GROUP).zip(out[start..].chunks_exact_mut(group_bytes)) {
            group.iter_mut().zip(values).for_each(|(slot, &value)| *slot = bits(value));
            group[values.len()..].fill(0);
            packer.compress(&group, packed, width);
        }
        out.truncate(start + Self::stored_bytes(values.len(), width));
    }

    pub fn parse(input: &mut &[u8], len: usize, width: u8) -> Result<Self, Malformed> {
        let mut bytes = Vec::new();
        if width > 0 {
            let padded = len.div_ceil(GROUP) * BitPacker8x::compressed_block_size(width) + LANES * 4;
            bytes.reserve_exact(padded);
            if len > LONGEST_LISTED {
                bytes.extend_from_slice(take(input, Self::stored_bytes(len, width))?);
                bytes.resize(padded, 0);
            } else {
                let mut group = [0; GROUP];
                group[..len].iter_mut().try_for_each(|value| take_varints(input).map(|bits| *value = bits))?;
                bytes.resize(padded, 0);
                BitPacker8x::new().compress(&group, &mut bytes, width);
            }
        }
        Ok(Self { width, bytes })
    }

    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        if self.width == 0 {
            return 0;
        }
        let bit = index / LANES * usize::from(self.width);
        let words = &self.bytes[(bit / 32 * LANES + index % LANES) * 4..][..LANES * 4 + 4];
        let word = |mut from: &[u8]| take_array(&mut from).map_or(0, |bytes| u64::from(u32::from_le_bytes(bytes)));
        let both = word(words) | word(&words[LANES * 4..]) << 32;
        ((both >> (bit % 32)) & (u64::MAX >> (64 - self.width))) as u32
    }

    /// Unpacks one group. At width 0 it leaves `out` alone, which callers start at zero.
    #[inline(always)]
    pub fn unpack(&self, packer: BitPacker8x, group: usize, out: &mut [u32; GROUP]) {
        if self.width > 0 {
            packer.decompress(&self.bytes[group * BitPacker8x::compressed_block_size(self.width)..], out, self.width);
        }
    }
}
