//! The arguments of a kernel, and the loops that build its result.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, ListBuilder, NullBufferBuilder, StringViewArray,
    StringViewBuilder, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::{KernelResult, SizeBudget, check_value_size, measure_values};
use crate::Cancellation;

/// The Rust type of a fixed-width Arrow type: `i64` for integers, times and timestamps, `i32` for dates, and so on.
pub(crate) use arrow::datatypes::ArrowNativeType as Native;

pub(crate) struct Arguments {
    operands: Vec<Operand>,
    /// The rows in which a strict argument is NULL.
    nulls: Option<NullBuffer>,
    pub row_count: usize,
    pub return_type: DataType,
    /// The loops over rows check it, since one row can be costly.
    pub cancellation: Cancellation,
}

struct Operand {
    array: ArrayRef,
    /// Zero for a constant, which has one element, and otherwise all ones.
    index_mask: usize,
    fixed_width_values: Buffer,
    texts: Option<StringViewArray>,
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    operands: &'a [Operand],
    pub index: usize,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn get<T: Native>(self, position: usize) -> T {
        let operand = &self.operands[position];
        operand.fixed_width_values.typed_data()[self.index & operand.index_mask]
    }

    #[inline]
    pub fn get_text(self, position: usize) -> &'a str {
        let operand = &self.operands[position];
        operand.texts.as_ref().expect("the operand was bound as text").value(self.index & operand.index_mask)
    }

    /// `None` if the argument is NULL or absent.
    pub fn get_optional_text(self, position: usize) -> Option<&'a str> {
        (position < self.operands.len() && !self.is_null(position)).then(|| self.get_text(position))
    }

    pub fn is_null(self, position: usize) -> bool {
        let (array, index) = self.locate(position);
        array.is_null(index)
    }

    /// The array of an argument, and this row's index in it.
    pub fn locate(self, position: usize) -> (&'a ArrayRef, usize) {
        let operand = &self.operands[position];
        (&operand.array, self.index & operand.index_mask)
    }
}

pub(crate) fn build_array<T: Native>(values: Vec<T>, nulls: Option<NullBuffer>, data_type: &DataType) -> KernelResult {
    let builder = ArrayData::builder(data_type.clone()).len(values.len()).nulls(nulls);
    Ok(make_array(builder.add_buffer(Buffer::from_vec(values)).build()?))
}

impl Arguments {
    /// Each array has `row_count` elements, or one that stands for all rows.
    pub fn new(arrays: Vec<ArrayRef>, row_count: usize, strict_count: usize, return_type: &DataType) -> Self {
        let nulls = arrays.iter().take(strict_count).fold(None, |nulls, array| match array.len() == row_count {
            true => NullBuffer::union(nulls.as_ref(), array.nulls()),
            false if array.is_null(0) => Some(NullBuffer::new_null(row_count)),
            false => nulls,
        });
        let to_operand = |array: ArrayRef| Operand {
            index_mask: if array.len() == row_count { usize::MAX } else { 0 },
            fixed_width_values: array.data_type().primitive_width().map_or_else(Buffer::default, |width| {
                let data = array.to_data();
                data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
            }),
            texts: array.as_string_view_opt().cloned(),
            array,
        };
        let operands = arrays.into_iter().map(to_operand).collect();
        Self { operands, nulls, row_count, return_type: return_type.clone(), cancellation: Cancellation::get_current() }
    }

    pub fn from_array(array: &ArrayRef, return_type: &DataType) -> Self {
        Self::new(vec![array.clone()], array.len(), 1, return_type)
    }

    pub fn count(&self) -> usize {
        self.operands.len()
    }

    /// It has one element if the argument is constant.
    pub fn get_array(&self, position: usize) -> &ArrayRef {
        &self.operands[position].array
    }

    /// The argument with an element for each row.
    pub fn expand_array(&self, position: usize) -> KernelResult {
        let array = self.get_array(position);
        if array.len() == self.row_count {
            return Ok(array.clone());
        }
        SizeBudget::default().add_values(measure_values(array, 0..1), self.row_count)?;
        ScalarValue::try_from_array(array, 0)?.to_array_of_size(self.row_count)
    }

    pub fn get_type(&self, position: usize) -> &DataType {
        self.get_array(position).data_type()
    }

    /// All slots of an argument. Those that are NULL hold arbitrary values.
    pub fn get_values<T: Native>(&self, position: usize) -> &[T] {
        self.operands[position].fixed_width_values.typed_data()
    }

    /// `None` for each row whose result is NULL because of a strict argument.
    #[inline]
    pub fn iterate_rows(&self) -> impl Iterator<Item = Option<Row<'_>>> {
        let is_valid = |index| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
        (0..self.row_count).map(move |index| is_valid(index).then_some(Row { operands: &self.operands, index }))
    }

    /// The result, from a value for each row.
    pub fn finish<T: Native>(&self, values: Vec<T>) -> KernelResult {
        build_array(values, self.nulls.clone(), &self.return_type)
    }

    /// Applies `compute` to all slots of the first argument, so it must not panic on any value.
    pub fn map_values<T: Native, O: Native>(&self, compute: impl Fn(T) -> O) -> KernelResult {
        self.finish(self.get_values(0).iter().map(|&value| compute(value)).collect())
    }

    /// Applies `compute` to all slots of the first two arguments, in a loop that can be vectorised. It also returns a
    /// word that is negative if the result may be wrong. `recompute` then decides, for the rows that are not NULL.
    pub fn zip_values<L: Native, R: Native, O: Native>(
        &self,
        compute: impl Fn(L, R) -> (O, i64),
        recompute: impl Fn(L, R) -> KernelResult<O>,
    ) -> KernelResult {
        let mut flags = 0;
        let mut compute_value = |left, right| {
            let (value, flag) = compute(left, right);
            flags |= flag;
            value
        };
        let values = match (self.get_values::<L>(0), self.get_values::<R>(1)) {
            (&[left], right) => right.iter().map(|&right| compute_value(left, right)).collect(),
            (left, &[right]) => left.iter().map(|&left| compute_value(left, right)).collect(),
            (left, right) => left.iter().zip(right).map(|(&left, &right)| compute_value(left, right)).collect(),
        };
        if flags >= 0 {
            return self.finish(values);
        }
        self.map_rows(|row| match compute(row.get(0), row.get(1)) {
            (value, 0..) => Ok(value),
            _ => recompute(row.get(0), row.get(1)),
        })
    }

    pub fn map_rows<T: Native>(&self, mut compute: impl FnMut(Row) -> KernelResult<T>) -> KernelResult {
        let mut values = vec![T::default(); self.row_count];
        for row in self.iterate_rows().flatten() {
            self.cancellation.check()?;
            values[row.index] = compute(row)?;
        }
        self.finish(values)
    }

    /// Like [`Self::map_rows`], where `None` gives NULL.
    pub fn filter_map_rows<T: Native>(&self, mut compute: impl FnMut(Row) -> Option<T>) -> KernelResult {
        let mut nulls = NullBufferBuilder::new(self.row_count);
        let values = self.iterate_rows().map(|row| {
            let value = row.filter(|_| !self.cancellation.is_cancelled()).and_then(&mut compute);
            nulls.append(value.is_some());
            value.unwrap_or_default()
        });
        build_array(values.collect(), nulls.finish(), &self.return_type)
    }

    pub fn test_rows(&self, mut test: impl FnMut(Row) -> KernelResult<bool>) -> KernelResult {
        let results =
            self.iterate_rows().map(|row| self.cancellation.check().and_then(|()| row.map_or(Ok(false), &mut test)));
        Ok(Arc::new(BooleanArray::new(results.collect::<KernelResult<BooleanBuffer>>()?, self.nulls.clone())))
    }

    /// `write` appends a row's result to an empty string.
    pub fn write_rows(&self, mut write: impl FnMut(Row, &mut String) -> KernelResult<()>) -> KernelResult {
        self.write_optional_rows(&mut |row, output| write(row, output).map(|()| true))
    }

    /// Like [`Self::write_rows`], where `false` gives NULL.
    pub fn write_optional_rows(&self, write: &mut dyn FnMut(Row, &mut String) -> KernelResult<bool>) -> KernelResult {
        let mut builder = StringViewBuilder::with_capacity(self.row_count);
        let (mut output, mut budget) = (String::new(), SizeBudget::default());
        for row in self.iterate_rows() {
            self.cancellation.check()?;
            output.clear();
            if row.map_or(Ok(false), |row| write(row, &mut output))? {
                budget.add_value(output.len())?;
                builder.append_value(&output);
            } else {
                builder.append_null();
            }
        }
        Ok(Arc::new(builder.finish()))
    }

    /// `write` passes the elements of a row's list to its second parameter, and returns `false` for a NULL list.
    pub fn write_text_lists(
        &self,
        mut write: impl FnMut(Row, &mut dyn FnMut(Option<&str>) -> KernelResult<()>) -> KernelResult<bool>,
    ) -> KernelResult {
        let (mut builder, mut budget) = (ListBuilder::new(StringViewBuilder::new()), SizeBudget::default());
        for row in self.iterate_rows() {
            self.cancellation.check()?;
            let mut byte_count = 0;
            let mut append_element = |element: Option<&str>| {
                byte_count += size_of::<u128>() + element.map_or(0, str::len);
                check_value_size(byte_count).map(|()| builder.values().append_option(element))
            };
            let is_valid = row.map_or(Ok(false), |row| write(row, &mut append_element))?;
            budget.add_value(byte_count)?;
            builder.append(is_valid);
        }
        Ok(Arc::new(builder.finish()))
    }
}
