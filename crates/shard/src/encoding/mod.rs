//! The bytes inside blocks. Each module holds one encoding's writer and reader side by side.

mod floats;
mod frame;
mod hex;
mod number_block;
mod packed;
mod page;
mod views;

pub(crate) use floats::{Digits, common_scale};
pub(crate) use frame::{Compressor, frame, unframe};
pub(crate) use number_block::{KeyRange, NumberBlock};
pub(crate) use packed::{ExactDivisor, gcd, min_max};
pub(crate) use page::{Page, PageBuffer, SymbolTable};
pub(crate) use views::{INLINE_BYTES, ViewBuilder, view_bytes, view_prefix};

use crate::error::Malformed;

/// Splits `len` bytes off the front of `bytes`.
fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..len).ok_or(Malformed)
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Malformed> {
    take(bytes, N)?.try_into().map_err(|_| Malformed)
}
