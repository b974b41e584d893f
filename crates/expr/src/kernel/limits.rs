//! Limits on the values that functions build, which the memory pool does not track.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::exec_err;

use super::KernelResult;

pub(crate) const MAX_VALUE_BYTES: usize = 64 << 20;
const MAX_BATCH_BYTES: usize = 1 << 30;

#[inline]
pub(crate) fn check_value_size(byte_count: usize) -> KernelResult<()> {
    if byte_count > MAX_VALUE_BYTES {
        return exec_err!("a function result exceeds the limit of {} MiB for one value", MAX_VALUE_BYTES >> 20);
    }
    Ok(())
}

#[inline]
pub(crate) fn append_text(output: &mut String, text: &str) -> KernelResult<()> {
    check_value_size(output.len() + text.len()).map(|()| output.push_str(text))
}

/// The bytes that one call has produced so far.
#[derive(Default)]
pub(crate) struct SizeBudget {
    byte_count: usize,
}

impl SizeBudget {
    #[inline]
    pub fn add_value(&mut self, byte_count: usize) -> KernelResult<()> {
        self.add_values(byte_count, 1)
    }

    #[inline]
    pub fn add_values(&mut self, byte_count: usize, value_count: usize) -> KernelResult<()> {
        check_value_size(byte_count)?;
        self.byte_count += byte_count * value_count;
        if self.byte_count > MAX_BATCH_BYTES {
            return exec_err!(
                "the results of a function exceed the limit of {} GiB for one batch of rows",
                MAX_BATCH_BYTES >> 30
            );
        }
        Ok(())
    }
}

/// The approximate number of bytes that a copy of these rows takes.
pub(crate) fn measure_values(array: &dyn Array, rows: Range<usize>) -> usize {
    let select_children = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let measure_views = |views: &[u128]| views[rows.clone()].iter().map(|&view| view as u32 as usize + 12).sum();
    let variable_bytes = match array.data_type() {
        DataType::Utf8View => measure_views(array.as_string_view().views()),
        DataType::BinaryView => measure_views(array.as_binary_view().views()),
        DataType::Utf8 => select_children(array.as_string::<i32>().offsets()).len(),
        DataType::Binary => select_children(array.as_binary::<i32>().offsets()).len(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            measure_values(list.values(), select_children(list.offsets()))
        }
        DataType::Map(..) => measure_values(array.as_map().entries(), select_children(array.as_map().offsets())),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| measure_values(field, rows.clone())).sum()
        }
        _ => 0,
    };
    variable_bytes + rows.len() * array.data_type().primitive_width().unwrap_or(4)
}
