//! What stands for a row's key in the key index.

use arrow::array::{Array, ArrayRef, AsArray};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::encoding::view_bytes;
use crate::values;

/// 96 bits of a hash of a key's values. Among ten billion keys, the chance that any two share one is under 10^-9,
/// so a match is not checked against the key itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyHash(u128);

impl KeyHash {
    /// The first 64 bits as a number that sorts as the hash does, and the rest.
    pub(crate) fn parts(self) -> (i64, u32) {
        ((self.0 >> 32) as i64 ^ i64::MIN, self.0 as u32)
    }

    pub(crate) fn from_parts(high: i64, low: u32) -> Self {
        Self(u128::from((high ^ i64::MIN) as u64) << 32 | u128::from(low))
    }

    /// The hash and a row in one number that sorts by both.
    pub(crate) fn with_row(self, row: u32) -> u128 {
        self.0 << 32 | u128::from(row)
    }

    pub(crate) fn split_row(entry: u128) -> (Self, u32) {
        (Self(entry >> 32), entry as u32)
    }
}

/// The hash of each row's key. The columns are scalars in their stored types; a NULL's hash means nothing.
pub fn hash_keys(columns: &[ArrayRef]) -> Vec<KeyHash> {
    hash_rows(columns).into_iter().map(|hash| KeyHash(hash >> 32)).collect()
}

/// For columns of the same stored types, two rows have the same hash just if they have the same values and NULLs.
pub fn hash_rows(columns: &[ArrayRef]) -> Vec<u128> {
    let join = |mut hashes: Vec<u128>, more: Vec<u128>| {
        for (hash, own) in hashes.iter_mut().zip(more) {
            *hash = xxh3_128_with_seed([hash.to_le_bytes(), own.to_le_bytes()].as_flattened(), 1);
        }
        hashes
    };
    columns.iter().map(|column| hash_cells(column)).reduce(join).unwrap_or_default()
}

fn hash_cells(column: &dyn Array) -> Vec<u128> {
    let mut hashes: Vec<u128> = if let Some(lists) = column.as_list_opt::<i32>() {
        let elements = hash_cells(lists.values());
        let of_list = |ends: &[i32]| bytemuck::cast_slice(&elements[ends[0] as usize..ends[1] as usize]);
        lists.value_offsets().windows(2).map(|ends| xxh3_128_with_seed(of_list(ends), 2)).collect()
    } else if values::is_word(column.data_type()) {
        values::words(column).iter().map(|word| xxh3_128_with_seed(&word.to_le_bytes(), 0)).collect()
    } else {
        let strings = values::strings(column);
        strings.views().iter().map(|view| xxh3_128_with_seed(view_bytes(view, strings.data_buffers()), 0)).collect()
    };
    values::clear_nulls(&mut hashes, column.nulls());
    hashes
}
