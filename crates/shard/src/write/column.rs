//! Takes a column's arrays apart into what is stored: numbers, strings, or lengths and elements.

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::compute::filter;
use shardmill_schema::{ColumnType, ScalarType};

use super::numbers::NumberWriter;
use super::sink::Sink;
use super::text::TextWriter;
use crate::layout::Values;
use crate::{BLOCK_ROWS, Error, Result, values};

/// The rows that some values belong to, ascending.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    From(u32),
    At(&'a [u32]),
}

impl Rows<'_> {
    #[inline]
    pub fn get(self, index: usize) -> u32 {
        match self {
            Self::From(first) => first + index as u32,
            Self::At(rows) => rows[index],
        }
    }

    pub fn skip(self, count: usize) -> Self {
        match self {
            Self::From(first) => Self::From(first + count as u32),
            Self::At(rows) => Self::At(&rows[count..]),
        }
    }

    /// How many of the first `len` lie before row `end`.
    pub fn before(self, end: u32, len: usize) -> usize {
        match self {
            Self::From(first) => len.min(end.saturating_sub(first) as usize),
            Self::At(rows) => rows[..len].partition_point(|&row| row < end),
        }
    }
}

pub(super) enum ColumnWriter {
    Numbers(NumberWriter),
    Text(Box<TextWriter>),
    List(Box<ListWriter>),
}

impl ColumnWriter {
    pub fn new(ty: ColumnType, token_index: bool) -> Self {
        match ty {
            ColumnType::List(element) => Self::List(Box::new(ListWriter {
                lengths: NumberWriter::new(false),
                starts: Vec::new(),
                elements: Self::new(element.into(), false),
                element_count: 0,
            })),
            ColumnType::Scalar(scalar) if values::is_word(&scalar.arrow()) => {
                Self::Numbers(NumberWriter::new(scalar == ScalarType::Float))
            }
            ColumnType::Scalar(scalar) => Self::Text(Box::new(TextWriter::new(scalar, token_index))),
        }
    }

    pub fn append(&mut self, rows: Rows<'_>, array: &dyn Array, sink: &mut Sink) -> Result<()> {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return self.append_values(rows, array, sink);
        };
        let mut kept = Vec::with_capacity(array.len() - nulls.null_count());
        kept.extend(nulls.valid_indices().map(|index| rows.get(index)));
        self.append_values(Rows::At(&kept), &filter(array, &BooleanArray::new(nulls.inner().clone(), None))?, sink)
    }

    /// No value is NULL.
    fn append_values(&mut self, rows: Rows<'_>, array: &dyn Array, sink: &mut Sink) -> Result<()> {
        match self {
            Self::Numbers(numbers) => {
                numbers.push(rows, &values::words(array));
                Ok(())
            }
            Self::Text(text) => text.push(rows, &values::strings(array), sink),
            Self::List(list) => list.push(rows, array, sink),
        }
    }

    /// Converts what was written so far.
    pub fn widen(&mut self, from: ScalarType, to: ScalarType, sink: &mut Sink) -> Result<()> {
        let mut wider = Self::new(to.into(), false);
        let mut carry = |rows: Rows<'_>, array: &dyn Array| wider.append(rows, &values::widen(array, to.into())?, sink);
        match self {
            Self::List(list) => return list.elements.widen(from, to, sink),
            Self::Numbers(numbers) => {
                numbers.replay(|rows, words| carry(rows, &values::from_words(words.to_vec(), None, &from.arrow())))?;
            }
            Self::Text(text) => {
                let (rows, strings) = text.replay().ok_or(Error::Mismatch { held: from.into(), given: to.into() })?;
                carry(rows, &values::from_strings(strings, false, &from.arrow())?)?;
            }
        }
        *self = wider;
        Ok(())
    }

    pub fn finish(self, rows: u32, sink: &mut Sink) -> Result<Values> {
        match self {
            Self::Numbers(numbers) => numbers.finish_column(rows, sink),
            Self::Text(text) => text.finish(rows, sink),
            Self::List(mut list) => {
                list.starts.resize((rows as usize).div_ceil(BLOCK_ROWS), list.element_count);
                let elements = Box::new(list.elements.finish(list.element_count, sink)?);
                Ok(Values::List { lengths: list.lengths.finish(rows, sink)?, starts: list.starts, elements })
            }
        }
    }
}

pub(super) struct ListWriter {
    lengths: NumberWriter,
    starts: Vec<u32>,
    elements: ColumnWriter,
    element_count: u32,
}

impl ListWriter {
    fn push(&mut self, rows: Rows<'_>, array: &dyn Array, sink: &mut Sink) -> Result<()> {
        let list = array.as_list::<i32>();
        let offsets = list.value_offsets();
        let (first, count) = (offsets[0], offsets[list.len()] - offsets[0]);
        let total = self.element_count.checked_add(count as u32).filter(|&total| total <= i32::MAX as u32);
        let total = total.ok_or(Error::TooLarge("list elements"))?;
        for (index, offset) in offsets[..list.len()].iter().enumerate() {
            while self.starts.len() <= rows.get(index) as usize / BLOCK_ROWS {
                self.starts.push(self.element_count + (offset - first) as u32);
            }
        }
        self.lengths.push(rows, &offsets.windows(2).map(|ends| i64::from(ends[1] - ends[0])).collect::<Vec<_>>());
        let elements = list.values().slice(first as usize, count as usize);
        self.elements.append(Rows::From(self.element_count), &elements, sink)?;
        self.element_count = total;
        Ok(())
    }
}
