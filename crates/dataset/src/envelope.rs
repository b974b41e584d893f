//! The wrapping of every stored record, in the log or beside it: a line with format version and checksum, then JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result};

const MAGIC: &str = "shardmill";
const FORMAT_VERSION: u32 = 1;

/// The version seeds the checksum, so that a damaged version is not taken for a newer one.
fn header(version: u32, body: &[u8]) -> String {
    format!("{MAGIC} {version} {:016x}\n", xxh3_64_with_seed(body, version.into()))
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("records hold no maps with other keys than strings")
}

pub fn wrap(value: &impl Serialize) -> Vec<u8> {
    let body = to_json(value);
    [header(FORMAT_VERSION, &body).as_bytes(), &body].concat()
}

/// Fails with [`Error::Format`] or [`Error::Damaged`], which name the `file`.
pub fn unwrap<T: DeserializeOwned>(content: &[u8], file: impl Fn() -> String) -> Result<T> {
    let damaged = |problem: &str| Error::Damaged { file: file(), problem: problem.to_owned() };
    let (version, body) = checked(content).ok_or_else(|| damaged("its checksum does not match"))?;
    if version != FORMAT_VERSION {
        return Err(Error::Format { file: file(), found: version, supported: FORMAT_VERSION });
    }
    serde_json::from_slice(body).map_err(|error| damaged(&error.to_string()))
}

fn checked(content: &[u8]) -> Option<(u32, &[u8])> {
    let (first_line, body) = content.split_at(content.iter().position(|&byte| byte == b'\n')? + 1);
    let version = str::from_utf8(first_line).ok()?.split(' ').nth(1)?.parse().ok()?;
    (first_line == header(version, body).as_bytes()).then_some((version, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(content: &[u8]) -> Result<Vec<u32>> {
        unwrap(content, || "name".to_owned())
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let content = wrap(&[1, 2, 3]);
        assert_eq!(open(&content).unwrap(), [1, 2, 3]);
        for bit in 0..content.len() * 8 {
            let mut flipped = content.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(open(&flipped), Err(Error::Damaged { .. })), "bit {bit}");
        }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let content = header(FORMAT_VERSION + 1, b"[]") + "[]";
        assert!(matches!(open(content.as_bytes()), Err(Error::Format { .. })));
    }
}
