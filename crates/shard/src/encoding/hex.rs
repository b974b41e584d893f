//! Hexadecimal ids and UUIDs, kept as the bytes that they spell.

use multiversion::multiversion;

const UUID_LEN: usize = 36;
const UUID_DASHES: [usize; 4] = [8, 13, 18, 23];
const UUID_DIGITS: [std::ops::Range<usize>; 5] = [0..8, 9..13, 14..18, 19..23, 24..36];

/// How the bytes were spelt.
#[derive(Clone, Copy)]
pub(super) struct Spelling {
    pub upper: bool,
    pub uuid: bool,
}

/// Packs `text`, the strings of a page end to end, if one spelling gives all of it back.
pub(super) fn pack(text: &[u8]) -> Option<(Spelling, Vec<u8>)> {
    let head = &text[..text.len().min(UUID_LEN * 2)];
    if text.is_empty() || !head.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-') {
        return None;
    }
    let spelling = Spelling { upper: head.iter().any(u8::is_ascii_uppercase), uuid: head.contains(&b'-') };
    let mut undashed = Vec::new();
    if spelling.uuid {
        let (uuids, rest) = text.as_chunks::<UUID_LEN>();
        if !rest.is_empty() || !uuids.iter().all(|uuid| UUID_DASHES.iter().all(|&at| uuid[at] == b'-')) {
            return None;
        }
        undashed.reserve(text.len());
        uuids.iter().for_each(|uuid| UUID_DIGITS.into_iter().for_each(|part| undashed.extend_from_slice(&uuid[part])));
    }
    let digits = if spelling.uuid { &undashed } else { text };
    Some((spelling, pack_digits(digits, first_letter(spelling))?))
}

pub(super) fn unpack(bytes: &[u8], spelling: Spelling) -> Vec<u8> {
    let digits = unpack_digits(bytes, first_letter(spelling));
    if !spelling.uuid {
        return digits;
    }
    let dashed = |digits: &[u8; 32]| {
        let mut uuid = [b'-'; UUID_LEN];
        for (dashes, part) in UUID_DIGITS.into_iter().enumerate() {
            uuid[part.clone()].copy_from_slice(&digits[part.start - dashes..part.end - dashes]);
        }
        uuid
    };
    digits.as_chunks().0.iter().map(dashed).collect::<Vec<_>>().into_flattened()
}

fn first_letter(spelling: Spelling) -> u8 {
    if spelling.upper { b'A' } else { b'a' }
}

#[multiversion(targets = "simd")]
fn pack_digits(digits: &[u8], letter: u8) -> Option<Vec<u8>> {
    let is_digit = |digit: u8| (digit.wrapping_sub(b'0') < 10) | (digit.wrapping_sub(letter) < 6);
    if !digits.len().is_multiple_of(2) || !digits.iter().fold(true, |all, &digit| all & is_digit(digit)) {
        return None;
    }
    let nibble = |digit: u8| (digit & 15) + if digit > b'9' { 9 } else { 0 };
    let mut bytes = vec![0; digits.len() / 2];
    for (byte, &[high, low]) in bytes.iter_mut().zip(digits.as_chunks().0) {
        *byte = nibble(high) << 4 | nibble(low);
    }
    Some(bytes)
}

#[multiversion(targets = "simd")]
fn unpack_digits(bytes: &[u8], letter: u8) -> Vec<u8> {
    let digit = |nibble: u8| nibble + if nibble > 9 { letter - 10 } else { b'0' };
    let mut digits = vec![[0; 2]; bytes.len()];
    for (pair, byte) in digits.iter_mut().zip(bytes) {
        *pair = [digit(byte >> 4), digit(byte & 15)];
    }
    digits.into_flattened()
}
