//! Reads one column of one block: converts it under the preferred reading, and learns from each
//! cell that does not fit.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, max, min, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use shardmill_schema::{ColumnType, ScalarType};

use super::convert::{Converter, Text};
use super::evidence::{Evidence, Example};
use super::explain::explain_text;
use super::reading::{Precision, Reading, Readings};
use crate::block::{Cells, Span};
use crate::error::excerpt;
use crate::json::{self, Kinds};
use crate::values::number::{MAX_EXACT_FLOAT, Marks};
use crate::{DecimalMark, ReadOptions};

/// Where cells come from, which decides what they may be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// Bare text, with the delimiter around it if there was one.
    Untyped(Option<u8>),
    /// `"12"` is a string and stays one.
    Json,
}

/// The indices of the cells that the column's rule does not admit.
pub(crate) type Misfits = Vec<usize>;

pub(crate) struct ColumnReader<'a> {
    pub evidence: &'a mut Evidence,
    pub options: &'a ReadOptions,
    pub origin: Origin,
    pub source: usize,
    /// The position in the source of each row of the block.
    pub position: &'a dyn Fn(u32) -> u64,
}

impl ColumnReader<'_> {
    /// One value per cell, of the type that the evidence has afterwards.
    pub fn read(&mut self, cells: &Cells, text: &Text) -> Result<ArrayRef, Misfits> {
        let kinds = (self.origin == Origin::Json).then(|| Kinds::of(&cells.spans, text.bytes()));
        let scalar_kinds = [Kinds::STRING, Kinds::NUMBER, Kinds::BOOLEAN];
        self.evidence.has_scalars |= kinds.is_none_or(|kinds| scalar_kinds.iter().any(|&kind| kinds.has(kind)));
        self.evidence.has_lists |= kinds.is_some_and(|kinds| kinds.has(Kinds::ARRAY) || kinds.has(Kinds::OBJECT));
        let form = self.evidence.form();
        if form.reading == Reading::Json && !form.list {
            return self.json(&cells.spans, text);
        }
        if !form.list {
            return self.scalars(&cells.spans, text, kinds, &|cell| cells.rows[cell]);
        }
        if cells.lists.len() == cells.spans.len() {
            return self.lists(cells, text);
        }
        let (split, split_text) =
            reread(cells.rows.iter().zip(&cells.spans).map(|(&row, span)| (row, span.of(text.bytes()))));
        let is_list = |row: u32| split.lists.binary_search_by_key(&row, |list| list.0).is_ok();
        let others: Misfits = (0..cells.rows.len()).filter(|&cell| !is_list(cells.rows[cell])).collect();
        if others.is_empty() {
            self.lists(&split, &split_text)
        } else if self.evidence.rule.binds() {
            Err(others)
        } else {
            self.evidence.narrow(Readings::ALL.filter(|reading| reading == Reading::Json));
            self.json(&cells.spans, text)
        }
    }

    /// Takes an array from a format that has types of its own. Returns `None` if its values must go through text.
    pub fn read_typed(&mut self, array: &ArrayRef, native: ColumnType) -> Option<ArrayRef> {
        let (is_list, reading) = (matches!(native, ColumnType::List(_)), Reading::of(native.scalar()));
        let evidence = &mut *self.evidence;
        let fitting = evidence
            .possible
            .filter(|other| reading.widens_to(other) || matches!(other, Reading::Text | Reading::Json));
        if fitting.is_empty() {
            return None;
        }
        let before = evidence.possible;
        evidence.possible = fitting;
        evidence.has_values = true;
        *(if is_list { &mut evidence.has_lists } else { &mut evidence.has_scalars }) = true;
        if !rule_out_by_range(evidence, if is_list { array.as_list::<i32>().values() } else { array }) {
            evidence.possible = before;
            return None;
        }
        match evidence.column_type()? {
            wanted if wanted == native => Some(array.clone()),
            wanted if native.widen(wanted) == Some(wanted) && self.options.timezone.is_none() => {
                cast(array, &wanted.arrow()).ok()
            }
            _ => None,
        }
    }

    fn json(&mut self, spans: &[Span], text: &Text) -> Result<ArrayRef, Misfits> {
        let bytes = text.bytes();
        let is_string = |span: Span| match self.origin {
            Origin::Json => Kinds::of(&[span], bytes) == Kinds::STRING,
            Origin::Untyped(_) => !json::is_value(span.of(bytes)),
        };
        let strings: Vec<usize> = (0..spans.len()).filter(|&cell| is_string(spans[cell])).collect();
        if strings.is_empty() {
            return Ok(text.strings(spans));
        }
        if self.evidence.rule.binds() && self.origin != Origin::Json {
            return Err(strings);
        }
        let value = |&span: &Span| {
            let written = String::from_utf8_lossy(span.of(bytes));
            if is_string(span) { serde_json::Value::from(written).to_string() } else { written.into_owned() }
        };
        Ok(Arc::new(StringViewArray::from_iter_values(spans.iter().map(value))))
    }

    fn lists(&mut self, cells: &Cells, text: &Text) -> Result<ArrayRef, Misfits> {
        let kinds = Kinds::of(&cells.elements, text.bytes());
        let is_null = |span: Span| Kinds::of(&[span], text.bytes()) == Kinds::NULL;
        let present: Option<Vec<usize>> = kinds
            .has(Kinds::NULL)
            .then(|| (0..cells.elements.len()).filter(|&at| !is_null(cells.elements[at])).collect());
        let present_spans: Option<Vec<Span>> =
            present.as_ref().map(|present| present.iter().map(|&at| cells.elements[at]).collect());
        let list_of = |value: usize| {
            let element = present.as_ref().map_or(value, |present| present[value]);
            cells.lists.partition_point(|&(_, end)| end as usize <= element)
        };
        let spans = present_spans.as_ref().unwrap_or(&cells.elements);
        let mut values = self
            .scalars(spans, text, Some(kinds), &|value| cells.lists[list_of(value)].0)
            .map_err(|misfits| misfits.into_iter().map(list_of).collect::<Misfits>())?;
        if let Some(present) = &present {
            values = spread(&values, present.iter().copied(), cells.elements.len());
        }
        let offsets = std::iter::once(0).chain(cells.lists.iter().map(|&(_, end)| end as i32));
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(Arc::new(ListArray::new(field, OffsetBuffer::new(offsets.collect()), values, None)))
    }

    fn scalars(
        &mut self,
        spans: &[Span],
        text: &Text,
        kinds: Option<Kinds>,
        row_of: &dyn Fn(usize) -> u32,
    ) -> Result<ArrayRef, Misfits> {
        let Some(&first) = spans.first() else {
            return Ok(arrow::array::new_empty_array(&self.evidence.scalar(self.evidence.form().reading).arrow()));
        };
        if self.evidence.has_values && self.evidence.preferred() == Reading::Text {
            return Ok(text.strings(spans));
        }
        let are_numbers = kinds.is_some_and(|kinds| kinds.without(Kinds::NULL) == Kinds::NUMBER);
        let converter = Converter { text, options: self.options, rule: self.evidence.rule, are_numbers };
        let (source, position) = (self.source, self.position);
        let example = |cell: usize| Example {
            source,
            position: position(row_of(cell)),
            value: excerpt(spans[cell].of(text.bytes())),
        };
        let earlier = self.evidence.has_values.then(|| self.evidence.preferred());
        let had_no_choice = self.evidence.preferred() == Reading::Text;
        self.narrow_by_origin(kinds);
        let has_mark = |span: Span| memchr::memchr2(b'.', b',', span.of(text.bytes())).is_some();
        // A number that is too large for a float says nothing for thousands marks.
        let fits = |reading: Reading, span: Span| {
            let is_supported = || has_mark(span) || converter.fits(Reading::Float(Marks::Plain), span);
            converter.fits(reading, span) && (!reading.is_grouped_integer() || is_supported())
        };
        if !std::mem::replace(&mut self.evidence.has_values, true) {
            self.evidence.narrow(self.evidence.possible.filter(|reading| fits(reading, first)));
        }
        let evidence = &mut *self.evidence;
        let values = loop {
            let reading = evidence.preferred();
            let others = |span| evidence.possible.filter(|other| other != reading && fits(other, span));
            match converter.convert(reading, spans) {
                Ok(values) => break values,
                Err(cell) => match others(spans[cell]) {
                    none if none.is_empty() => {
                        return Err(converter
                            .failures(reading, spans)
                            .filter(|&cell| others(spans[cell]).is_empty())
                            .collect());
                    }
                    remaining => evidence.possible = remaining,
                },
            }
        };
        if evidence.preferred() == Reading::Text {
            let (cell, cause) = if had_no_choice { (0, None) } else { explain_text(&converter, spans, earlier, kinds) };
            evidence.first_text.get_or_insert_with(|| (example(cell), cause));
            return Ok(values);
        }
        rule_out_by_range(evidence, &values);

        while let Some(rival) = evidence.rival() {
            match converter.convert(rival, spans) {
                Err(cell) => evidence
                    .narrow(evidence.possible.filter(|other| other != rival && converter.fits(other, spans[cell]))),
                Ok(_) => {
                    let is_doubtful = |&span: &Span| match rival {
                        Reading::Time(_, precision) => !converter.fits(Reading::Time(None, precision), span),
                        _ => has_mark(span),
                    };
                    if evidence.doubtful.is_none() {
                        evidence.doubtful = spans.iter().position(is_doubtful).map(example);
                    }
                    break;
                }
            }
        }
        Ok(if evidence.form().reading == Reading::Text { text.strings(spans) } else { values })
    }

    /// Applies what the options and the kinds of the cells say, before any cell is parsed.
    fn narrow_by_origin(&mut self, kinds: Option<Kinds>) {
        let ReadOptions { decimal_mark, date_order, .. } = *self.options;
        let only = |kind: Kinds| kinds.is_none_or(|kinds| kinds.without(Kinds::NULL) == kind);
        let binds = self.evidence.rule.binds();
        // There `1.005` must be a misfit, and not fall back on meaning a thousand and five.
        let has_fixed_places = match self.evidence.rule.column_type().map(ColumnType::scalar) {
            Some(ScalarType::Integer) => self.evidence.rule.is_declared(),
            other => matches!(other, Some(ScalarType::Decimal { .. })),
        };
        let is_allowed = |reading: Reading| match (reading, reading.marks()) {
            (Reading::Time(order, _), _) => {
                (date_order.is_none() || order == date_order) && (binds || only(Kinds::STRING))
            }
            (Reading::Boolean, _) => binds || only(Kinds::BOOLEAN),
            (_, Some(marks)) if kinds.is_some() && only(Kinds::NUMBER) => marks == Marks::Plain,
            (_, Some(marks)) => {
                let agrees = match decimal_mark {
                    Some(mark) => (mark == DecimalMark::Comma) == (marks == Marks::Comma),
                    None => !has_fixed_places || matches!(marks, Marks::Plain | Marks::Spaced),
                };
                (binds || kinds.is_none())
                    && (agrees || (reading == Reading::Integer(Marks::Plain) && !has_fixed_places))
            }
            (_, None) => true,
        };
        self.evidence.narrow(self.evidence.possible.filter(is_allowed));
        if let (Origin::Untyped(Some(delimiter)), None) = (self.origin, decimal_mark) {
            self.evidence.among_commas |= delimiter == b',';
            self.evidence.among_semicolons |= delimiter == b';';
        }
    }
}

/// [`json::reread`] for values that are UTF-8.
pub(crate) fn reread<'a>(values: impl Iterator<Item = (u32, &'a [u8])>) -> (Cells, Text) {
    let (cells, bytes) = json::reread(values.inspect(|(_, value)| assert!(simdutf8::basic::from_utf8(value).is_ok())));
    // SAFETY: the values are UTF-8, and their cells end at ASCII characters or are decoded escapes.
    (cells, unsafe { Text::new(bytes) })
}

/// An array of `len` that has `values` at the ascending `positions`, and NULL elsewhere.
pub(crate) fn spread(values: &dyn Array, positions: impl Iterator<Item = usize>, len: usize) -> ArrayRef {
    let (mut indices, mut valid) = (vec![0; len], arrow::array::BooleanBufferBuilder::new(len));
    valid.append_n(len, false);
    for (index, position) in (0..).zip(positions) {
        indices[position] = index;
        valid.set_bit(position, true);
    }
    if values.is_empty() {
        return arrow::array::new_null_array(values.data_type(), len);
    }
    take(values, &UInt32Array::new(indices.into(), Some(valid.finish().into())), None).expect("each index is in range")
}

/// Rules out the wider types that could not hold these values. Returns false if no reading is left.
fn rule_out_by_range(evidence: &mut Evidence, values: &dyn Array) -> bool {
    fn exceeds<T: ArrowPrimitiveType<Native: Into<i64>>>(values: &dyn Array, limit: u64) -> bool {
        let values = values.as_primitive::<T>();
        let is_beyond = |value: T::Native| value.into().unsigned_abs() > limit;
        // The first test has no branch and nearly always settles it; the second heeds NULLs.
        let surely_within = 1 << limit.ilog2();
        values.values().iter().fold(0, |bits, &value| bits | value.into().wrapping_add(surely_within) as u64)
            >= 2 * surely_within as u64
            && min(values).into_iter().chain(max(values)).any(is_beyond)
    }
    const MOST_MICROS: u64 = i64::MAX as u64 / 1000;
    let is_nanos = |reading| matches!(reading, Reading::Time(_, Precision::Nanos));
    let remaining = match values.data_type() {
        DataType::Int64 if exceeds::<Int64Type>(values, MAX_EXACT_FLOAT) => {
            let is_unproven = |reading: Reading| reading.is_grouped_integer() && reading != evidence.preferred();
            evidence.possible.filter(|reading| !matches!(reading, Reading::Float(_)) && !is_unproven(reading))
        }
        DataType::Date32 if exceeds::<Date32Type>(values, MOST_MICROS / 86_400_000_000) => {
            evidence.possible.filter(|reading| !is_nanos(reading))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) if exceeds::<TimestampMicrosecondType>(values, MOST_MICROS) => {
            evidence.possible.filter(|reading| !is_nanos(reading))
        }
        _ => return true,
    };
    evidence.narrow(remaining);
    !remaining.is_empty()
}
