//! Adds values to lists and removes values from them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::row::{RowConverter, Rows, SortField};

use crate::Result;

const GIVEN: usize = 0;
const STORED: usize = 1;
const ADDED: usize = 2;
const REMOVED: usize = 3;

/// Which of the four arrays has an element, and where.
type Element = (usize, usize);

/// Builds a column of edited lists.
pub(super) struct Lists {
    arrays: [ListArray; 4],
    /// The elements of each array, in a form that compares across them.
    comparable: Vec<Rows>,
    elements: Vec<Element>,
    lengths: Vec<usize>,
    is_valid: Vec<bool>,
}

impl Lists {
    /// `given` and `stored` have a list for each row, the other two for each step.
    pub fn new(
        given: &ArrayRef,
        stored: &ArrayRef,
        added: Option<&ArrayRef>,
        removed: Option<&ArrayRef>,
    ) -> Result<Self> {
        let none = new_empty_array(given.data_type());
        let arrays = [given, stored, added.unwrap_or(&none), removed.unwrap_or(&none)];
        let arrays = arrays.map(|array| array.as_list::<i32>().clone());
        let converter = RowConverter::new(vec![SortField::new(arrays[GIVEN].value_type())])?;
        let comparable = arrays.iter().map(|lists| converter.convert_columns(std::slice::from_ref(lists.values())));
        let comparable = comparable.collect::<std::result::Result<_, _>>()?;
        Ok(Self { arrays, comparable, elements: Vec::new(), lengths: Vec::new(), is_valid: Vec::new() })
    }

    /// Adds row `row`, after the edits of `steps`. Each step first removes, and then adds what is not there.
    pub fn push(&mut self, row: usize, from_stored: bool, steps: Range<usize>) {
        let value = |&(array, at): &Element| self.comparable[array].row(at);
        let mut list = self.list(if from_stored { STORED } else { GIVEN }, row);
        for step in steps {
            if let Some((list, removed)) = list.as_mut().zip(self.list(REMOVED, step)) {
                let removed: HashSet<_> = removed.iter().map(value).collect();
                list.retain(|element| !removed.contains(&value(element)));
            }
            if let Some(added) = self.list(ADDED, step) {
                let list = list.get_or_insert_default();
                let mut present: HashSet<_> = list.iter().map(value).collect();
                list.extend(added.into_iter().filter(|element| present.insert(value(element))));
            }
        }
        self.is_valid.push(list.is_some());
        self.lengths.push(list.as_ref().map_or(0, Vec::len));
        self.elements.extend(list.into_iter().flatten());
    }

    pub fn finish(self) -> Result<ArrayRef> {
        let values = interleave(&self.arrays.each_ref().map(|lists| lists.values().as_ref()), &self.elements)?;
        let (field, offsets) = (self.arrays[GIVEN].clone().into_parts().0, OffsetBuffer::from_lengths(self.lengths));
        Ok(Arc::new(ListArray::try_new(field, offsets, values, Some(self.is_valid.into()))?))
    }

    fn list(&self, array: usize, index: usize) -> Option<Vec<Element>> {
        let lists = &self.arrays[array];
        let elements = || lists.value_offsets()[index] as usize..lists.value_offsets()[index + 1] as usize;
        (index < lists.len() && lists.is_valid(index)).then(|| elements().map(|at| (array, at)).collect())
    }
}
