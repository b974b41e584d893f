//! Arrow arrays to and from the two things a layer stores: 64-bit words and byte strings.
//!
//! A *word* is the integer, the days, the timestamp's ticks, a short decimal's digits, 0 or 1, or a float's bits.
//! Its *order key* is the word itself, except for floats, where it sorts as SQL does: see [`crate::float_order`].

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    TimestampMicrosecondArray, TimestampNanosecondArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, TimeUnit};
use shardmill_schema::ColumnType;

use crate::encoding::min_max;
use crate::{Result, float_order};

/// The most decimal digits that always fit a word.
const WORD_DIGITS: u8 = 18;

/// Whether values of this type are stored as words.
pub(crate) fn is_word(data_type: &DataType) -> bool {
    match data_type {
        DataType::Decimal128(precision, _) => *precision <= WORD_DIGITS,
        DataType::Timestamp(unit, _) => matches!(unit, TimeUnit::Microsecond | TimeUnit::Nanosecond),
        other => matches!(other, DataType::Boolean | DataType::Int64 | DataType::Float64 | DataType::Date32),
    }
}

pub(crate) fn is_string(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8View | DataType::BinaryView)
}

/// Turns a float's word into its stored key, and back.
#[inline(always)]
pub(crate) fn flip_float(word: i64) -> i64 {
    word ^ (((word >> 63) as u64) >> 1) as i64
}

#[multiversion::multiversion(targets = "simd")]
pub(crate) fn flip_floats(words: &mut [i64]) {
    for word in words {
        *word = flip_float(*word);
    }
}

/// The words of an array whose type [`is_word`]; those under NULLs mean nothing.
pub(crate) fn words(array: &dyn Array) -> ScalarBuffer<i64> {
    match array.data_type() {
        DataType::Boolean => array.as_boolean().values().iter().map(i64::from).collect(),
        DataType::Date32 => array.as_primitive::<Date32Type>().values().iter().map(|&day| i64::from(day)).collect(),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().values().iter().map(|&n| n as i64).collect(),
        _ => {
            let data = array.to_data();
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
    }
}

/// The order keys of an array, as [`crate::ValueSet::Keys`] takes them, if its type has them.
///
/// All NaNs share one key above that of infinity, and -0.0 has the key of 0.0.
pub fn order_keys(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    match array.data_type() {
        DataType::Float64 => {
            let mut keys = words(array).to_vec();
            float_order::to_order_keys(&mut keys);
            Some(keys.into())
        }
        other => is_word(other).then(|| words(array)),
    }
}

pub(crate) fn from_words(words: Vec<i64>, nulls: Option<NullBuffer>, data_type: &DataType) -> ArrayRef {
    match data_type {
        DataType::Boolean => {
            Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(words.len(), |row| words[row] != 0), nulls))
        }
        DataType::Date32 => Arc::new(Date32Array::new(words.iter().map(|&day| day as i32).collect(), nulls)),
        DataType::Decimal128(..) => Arc::new(
            Decimal128Array::new(words.into_iter().map(i128::from).collect(), nulls).with_data_type(data_type.clone()),
        ),
        DataType::Float64 => Arc::new(Float64Array::new(ScalarBuffer::from(words).into_inner().into(), nulls)),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            Arc::new(TimestampMicrosecondArray::new(words.into(), nulls).with_timezone_opt(zone.clone()))
        }
        DataType::Timestamp(_, zone) => {
            Arc::new(TimestampNanosecondArray::new(words.into(), nulls).with_timezone_opt(zone.clone()))
        }
        _ => Arc::new(Int64Array::new(words.into(), nulls)),
    }
}

/// Marks as NULL the codes or ids that are 0.
pub(crate) fn zeros_as_nulls<T: Copy + Ord + Default>(codes: &[T]) -> Option<NullBuffer> {
    let has_zero = !codes.is_empty() && min_max(codes).0 == T::default();
    has_zero.then(|| BooleanBuffer::collect_bool(codes.len(), |row| codes[row] != T::default()).into())
}

pub(crate) fn clear_nulls<T: Default>(values: &mut [T], nulls: Option<&NullBuffer>) {
    if let Some(nulls) = nulls {
        assert_eq!(values.len(), nulls.len(), "one validity bit for each value");
        (!nulls.inner()).set_indices().for_each(|row| values[row] = T::default());
    }
}

pub(crate) fn from_order_keys(mut keys: Vec<i64>, nulls: Option<NullBuffer>, data_type: &DataType) -> ArrayRef {
    // Some of DataFusion's functions also compute on what lies under a NULL, and an extreme there overflows.
    clear_nulls(&mut keys, nulls.as_ref());
    if *data_type == DataType::Float64 {
        flip_floats(&mut keys);
    }
    from_words(keys, nulls, data_type)
}

/// Replaces each float by the one that represents its order key, so that Arrow's kernels compare as SQL does.
pub(crate) fn normalize_floats(array: &ArrayRef) -> ArrayRef {
    match (*array.data_type() == DataType::Float64).then(|| order_keys(array)).flatten() {
        Some(keys) => from_order_keys(keys.to_vec(), array.nulls().cloned(), &DataType::Float64),
        None => array.clone(),
    }
}

/// The strings of an array whose type is not a word. A long decimal is 16 bytes that sort as it does.
pub(crate) fn strings(array: &dyn Array) -> BinaryViewArray {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().clone().to_binary_view(),
        DataType::BinaryView => array.as_binary_view().clone(),
        _ => array.as_primitive::<Decimal128Type>().iter().map(|n| n.map(|n| (n ^ i128::MIN).to_be_bytes())).collect(),
    }
}

/// The reverse of [`strings`]. `is_utf8` may be true only if each string is known to be valid UTF-8.
pub(crate) fn from_strings(strings: BinaryViewArray, is_utf8: bool, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        // SAFETY: the caller has checked every string.
        DataType::Utf8View if is_utf8 => Arc::new(unsafe { strings.to_string_view_unchecked() }),
        DataType::Utf8View => Arc::new(strings.to_string_view()?),
        DataType::BinaryView => Arc::new(strings),
        _ => {
            let number = |bytes: &[u8]| Some(i128::from_be_bytes(bytes.try_into().ok()?) ^ i128::MIN);
            let numbers: Decimal128Array = strings.iter().map(|bytes| bytes.and_then(number)).collect();
            Arc::new(numbers.with_data_type(data_type.clone()))
        }
    })
}

/// Converts to a wider type. A value that does not fit is an error, never NULL.
pub(crate) fn widen(array: &dyn Array, to: ColumnType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, &to.arrow(), &CastOptions { safe: false, ..CastOptions::default() })?)
}
