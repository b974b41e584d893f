//! Finds out why a column is text, for the note that tells the user.

use shardmill_schema::{ColumnType, ScalarType};

use super::convert::Converter;
use super::evidence::TextCause;
use super::reading::{Precision, Reading};
use crate::DateOrder;
use crate::block::Span;
use crate::json::Kinds;
use crate::values::number::Marks;
use crate::values::time;

/// Picks the cell to blame for a column that has just become text, if most of its cells are something else.
pub(super) fn explain_text(
    converter: &Converter,
    spans: &[Span],
    earlier: Option<Reading>,
    kinds: Option<Kinds>,
) -> (usize, Option<TextCause>) {
    const SAMPLE: usize = 64;
    const LIKELY: [Reading; 7] = [
        Reading::Integer(Marks::Plain),
        Reading::Float(Marks::Plain),
        Reading::Float(Marks::Comma),
        Reading::Time(None, Precision::Days),
        Reading::Time(None, Precision::Micros),
        Reading::Time(Some(DateOrder::DayFirst), Precision::Micros),
        Reading::Boolean,
    ];
    let bytes = converter.text.bytes();
    let sample = &spans[..spans.len().min(SAMPLE)];
    let short_year = |order| time::Syntax { order: Some(order), order_is_given: true, ..Default::default() };
    let is_date = |order| sample.iter().all(|span| short_year(order).parse(span.of(bytes)).is_some());
    let has_slash = |span: &Span| span.of(bytes).contains(&b'/');
    if earlier.is_none()
        && sample.iter().all(has_slash)
        && (is_date(DateOrder::DayFirst) || is_date(DateOrder::MonthFirst))
    {
        return (0, converter.options.date_order.is_none().then_some(TextCause::DateOrder));
    }
    let is_amount = |span: &Span| {
        let written = String::from_utf8_lossy(span.of(bytes));
        let number = written.replacen(['$', '€', '£', '¥', '₹', '%'], "", 1);
        number != written
            && number.chars().any(|c| c.is_ascii_digit())
            && number.chars().all(|c| "0123456789.,-() \u{a0}".contains(c))
    };
    if earlier.is_none() && sample.iter().all(is_amount) {
        return (0, Some(TextCause::Unit));
    }
    let misfits = |reading| converter.failures(reading, sample).count();
    let likely = || {
        LIKELY
            .into_iter()
            .min_by_key(|&reading| misfits(reading))
            .filter(|&reading| misfits(reading) * 2 <= sample.len())
    };
    let Some(reading) = earlier.or_else(likely) else { return (0, None) };
    let wanted = ColumnType::from(reading.scalar().unwrap_or(ScalarType::Float));
    let is_quoted = |span: &Span| kinds.is_some() && !reading.is_time() && Kinds::of(&[*span], bytes) == Kinds::STRING;
    if earlier.is_none() && sample.iter().all(is_quoted) {
        return (0, (misfits(reading) == 0).then_some(TextCause::Quoted(wanted)));
    }
    let blamed = converter.failures(reading, spans).next().into_iter().chain(spans.iter().position(is_quoted)).min();
    (blamed.unwrap_or(0), blamed.map(|_| TextCause::Misfit(wanted)))
}
