//! Turns a column's cells into an Arrow array, under one reading.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use shardmill_schema::{ColumnType, ScalarType};

use super::Rule;
use super::reading::{Precision, Reading};
use crate::ReadOptions;
use crate::block::Span;
use crate::values::number::{self, Marks, quick_float, quick_integer};
use crate::values::time::{self, Moment};

/// A padded buffer in which every cell is known to be UTF-8.
#[derive(Clone)]
pub(crate) struct Text(Buffer);

impl Text {
    /// # Safety
    ///
    /// Every span that is later used with this buffer must cover valid UTF-8.
    pub unsafe fn new(padded: Vec<u8>) -> Self {
        Self(Buffer::from_vec(padded))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    /// The memory for reuse; or, if an array still points into it, a copy of its first `len` bytes.
    pub fn reclaim(self, len: usize) -> Vec<u8> {
        self.0.into_vec().unwrap_or_else(|shared| shared[..len].to_vec())
    }

    /// The cells as they are, without copying any that is longer than a view.
    pub fn strings(&self, spans: &[Span]) -> ArrayRef {
        const INLINE: usize = 12;
        // By length: which of the first 12 bytes belong in a view, and whether it needs an offset.
        const MASKS: [(u128, u32); INLINE + 2] = {
            let mut masks = [(u32::MAX as u128, u32::MAX); INLINE + 2];
            let mut len = 0;
            while len <= INLINE {
                masks[len] = ((1 << (8 * len)) - 1, 0);
                len += 1;
            }
            masks
        };
        let bytes = self.bytes();
        let view = |span: &Span| {
            let first = u128::from_le_bytes(*bytes[span.start as usize..].first_chunk().expect("the buffer is padded"));
            let (text_mask, offset_mask) = MASKS[(span.len as usize).min(INLINE + 1)];
            u128::from(span.len) | (first & text_mask) << 32 | u128::from(span.start & offset_mask) << 96
        };
        let views: Vec<u128> = spans.iter().map(view).collect();
        // SAFETY: each view is laid out as Arrow specifies, with buffer index 0, and the contract
        // of `Text::new` makes the span that it covers valid UTF-8 within that buffer.
        Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), [self.0.clone()], None) })
    }
}

/// What, besides the reading, decides whether a cell fits.
#[derive(Clone, Copy)]
pub(crate) struct Converter<'a> {
    pub text: &'a Text,
    pub options: &'a ReadOptions,
    pub rule: Rule,
    /// The source marks the cells as numbers, as JSON does, so their spelling is beyond doubt.
    pub are_numbers: bool,
}

impl Converter<'_> {
    /// Fails with the index of the first cell that does not fit.
    pub fn convert(&self, reading: Reading, spans: &[Span]) -> Result<ArrayRef, usize> {
        let declared = self.rule.is_declared();
        let certain = declared || self.are_numbers || self.options.decimal_mark.is_some();
        let numbers = |marks| number::Syntax { marks, declared, certain };
        match if self.are_numbers { reading.with_plain_marks() } else { reading } {
            Reading::Text | Reading::Json => Ok(self.text.strings(spans)),
            Reading::Boolean => {
                let values = self.each(spans, |cell| crate::values::boolean(cell.text(), declared))?;
                Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |at| values[at]), None)))
            }
            Reading::Integer(marks) => self.array::<Int64Type>(spans, |cell| {
                quick_integer(cell.start(), cell.len).or_else(|| numbers(marks).integer(cell.text()))
            }),
            Reading::Float(marks @ Marks::Comma) => self.array::<Float64Type>(spans, |cell| {
                quick_float(cell.start(), cell.len, b',').or_else(|| numbers(marks).float(cell.text()))
            }),
            Reading::Float(marks) => self.array::<Float64Type>(spans, |cell| {
                quick_float(cell.start(), cell.len, b'.').or_else(|| numbers(marks).float(cell.text()))
            }),
            Reading::Decimal(marks) => {
                let Some(scalar @ ScalarType::Decimal { precision, scale }) =
                    self.rule.column_type().map(ColumnType::scalar)
                else {
                    return Err(0);
                };
                let values = self.each(spans, |cell| numbers(marks).decimal(cell.text(), precision, scale))?;
                Ok(Arc::new(PrimitiveArray::<Decimal128Type>::new(values.into(), None).with_data_type(scalar.arrow())))
            }
            Reading::Time(order, precision) => {
                let syntax = time::Syntax {
                    order,
                    order_is_given: self.options.date_order.is_some(),
                    zone: self.options.timezone,
                    numbers: declared || self.rule.is_time,
                };
                self.times(syntax, precision, spans)
            }
            Reading::Binary => {
                let values = self.each(spans, |cell| BASE64_STANDARD.decode(cell.text()).ok())?;
                Ok(Arc::new(BinaryViewArray::from_iter_values(values)))
            }
        }
    }

    pub fn fits(&self, reading: Reading, span: Span) -> bool {
        self.convert(reading, &[span]).is_ok()
    }

    /// The indices of all cells that do not fit.
    pub fn failures(&self, reading: Reading, spans: &[Span]) -> impl Iterator<Item = usize> {
        // In short runs, because each try sets memory aside for all the cells that it is given.
        const RUN: usize = 64;
        let suspect = spans.chunks(RUN).enumerate().filter(move |(_, run)| self.convert(reading, run).is_err());
        suspect
            .flat_map(|(index, run)| index * RUN..index * RUN + run.len())
            .filter(move |&cell| !self.fits(reading, spans[cell]))
    }

    fn times(&self, syntax: time::Syntax, precision: Precision, spans: &[Span]) -> Result<ArrayRef, usize> {
        #[inline(always)]
        fn moment(syntax: &time::Syntax, cell: Cell) -> Option<Moment> {
            // Epoch seconds, milliseconds and microseconds of our time, which no compact date resembles.
            if syntax.numbers
                && matches!(cell.len, 10 | 13 | 16)
                && let Some(count) = quick_integer(cell.start(), cell.len)
            {
                return Some(Moment::from_epoch(count));
            }
            syntax.parse(cell.text())
        }
        match precision {
            Precision::Days => self.array::<Date32Type>(spans, |cell| moment(&syntax, cell)?.date),
            Precision::Micros => self.array::<TimestampMicrosecondType>(spans, |cell| moment(&syntax, cell)?.micros()),
            Precision::Nanos => self.array::<TimestampNanosecondType>(spans, |cell| moment(&syntax, cell)?.nanos()),
        }
    }

    #[inline(always)]
    fn array<T: ArrowPrimitiveType>(
        &self,
        spans: &[Span],
        parse: impl Fn(Cell) -> Option<T::Native>,
    ) -> Result<ArrayRef, usize> {
        Ok(Arc::new(PrimitiveArray::<T>::new(self.each(spans, parse)?.into(), None)))
    }

    #[inline(never)]
    fn each<T: Clone + Default>(&self, spans: &[Span], parse: impl Fn(Cell) -> Option<T>) -> Result<Vec<T>, usize> {
        let bytes = self.text.bytes();
        let mut values = vec![T::default(); spans.len()];
        for (index, (value, span)) in values.iter_mut().zip(spans).enumerate() {
            *value = parse(Cell { rest: &bytes[span.start as usize..], len: span.len as usize }).ok_or(index)?;
        }
        Ok(values)
    }
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    /// The padded buffer from the cell's start on.
    rest: &'a [u8],
    len: usize,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    fn text(self) -> &'a [u8] {
        &self.rest[..self.len]
    }

    #[inline(always)]
    fn start(self) -> &'a number::Start {
        self.rest.first_chunk().expect("the buffer is padded")
    }
}
