//! `generate_series` and `range` as lists. `range` excludes its end.

use std::sync::Arc;

use arrow::array::ListArray;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::exec_err;

use super::{Call, Definition};
use crate::kernel::{Arguments, Kernel, KernelResult, Row, SizeBudget, build_array, check_value_size};
use crate::temporal::interval::{self, Interval};
use crate::temporal::{TimeEncoding, report_out_of_range};
use crate::{Result, Scalar, SqlType};

pub(super) const FUNCTIONS: &[Definition] =
    &[("generate_series range", bind_series), ("array_subscripts", bind_subscripts)];

fn bind_subscripts(call: &Call) -> Result<Scalar> {
    let length = call.context.call_function("array_length", call.get_arguments::<2>()?.into())?;
    call.context.call_function("generate_series", vec![Scalar::literal(1i64), length])
}

fn bind_series(call: &Call) -> Result<Scalar> {
    let includes_end = call.name == "generate_series";
    let [start, end, step] = match &call.arguments[..] {
        [end] => [Scalar::literal(0i64), end.clone(), Scalar::literal(1i64)],
        [start, end] => [start.clone(), end.clone(), Scalar::literal(1i64)],
        _ => call.get_arguments()?,
    };
    if ![&start, &end, &step].iter().any(|argument| argument.arrow_type().is_temporal()) {
        let operands = call.with_arguments([start, end, step]).coerce_arguments(&[SqlType::BIGINT; 3], &[])?;
        return Ok(
            Kernel::with_parameter("series", includes_end, generate_integers).call(operands, SqlType::BIGINT.to_list())
        );
    }
    let are_dates = [&start, &end].iter().all(|bound| *bound.sql_type() == SqlType::DATE);
    let mut operands = call.unify_timestamps(&[start, end])?;
    operands.push(call.coerce_argument(&step, &SqlType::INTERVAL)?);
    let list_type = operands[0].sql_type().to_list();
    let series = Kernel::with_parameter("series", includes_end, generate_timestamps).call(operands, list_type);
    match (are_dates, includes_end) {
        (true, true) => {
            call.context.convert(series, &call.context.get_timestamptz_type(TimeUnit::Microsecond).to_list())
        }
        (true, false) => call.context.convert(series, &SqlType::DATE.to_list()),
        (false, _) => Ok(series),
    }
}

/// `generate` appends the elements of one row.
fn build_lists(
    arguments: &Arguments,
    element_type: &DataType,
    generate: impl Fn(Row, &mut Vec<i64>) -> KernelResult<()>,
) -> KernelResult {
    let (mut elements, mut lengths, mut budget) = (Vec::new(), Vec::new(), SizeBudget::default());
    for row in arguments.iterate_rows() {
        let start = elements.len();
        row.map_or(Ok(()), |row| generate(row, &mut elements))?;
        lengths.push(elements.len() - start);
        budget.add_value(size_of_val(&elements[start..]))?;
    }
    let nulls: NullBuffer = arguments.iterate_rows().map(|row| row.is_some()).collect();
    let (field, elements) =
        (Field::new_list_field(element_type.clone(), true), build_array(elements, None, element_type)?);
    Ok(Arc::new(ListArray::try_new(Arc::new(field), OffsetBuffer::from_lengths(lengths), elements, Some(nulls))?))
}

fn generate_integers(&includes_end: &bool, arguments: &Arguments) -> KernelResult {
    build_lists(arguments, &DataType::Int64, |row, elements| {
        let [start, end, step] = [0, 1, 2].map(|position| i128::from(row.get::<i64>(position)));
        if step == 0 {
            return exec_err!("the step of a series must not be zero");
        }
        let distance = (end - start) * step.signum() - i128::from(!includes_end);
        let count = usize::try_from(distance.div_euclid(step.abs()).max(-1) + 1).unwrap_or(usize::MAX);
        check_value_size(count.saturating_mul(size_of::<i64>()))?;
        elements.extend((0..count).map(|index| (start + index as i128 * step) as i64));
        Ok(())
    })
}

fn generate_timestamps(&includes_end: &bool, arguments: &Arguments) -> KernelResult {
    let encoding = TimeEncoding::new(arguments.get_type(0))?;
    build_lists(arguments, arguments.get_type(0), |row, elements| {
        let (mut current, end, step): (_, _, Interval) =
            (encoding.read_instant(row, 0), encoding.read_instant(row, 1), row.get(2));
        let (direction, start) = (0.cmp(&interval::measure(step)), elements.len());
        if direction.is_eq() {
            return exec_err!("the step of a series must not be zero");
        }
        while current.cmp(&end) == direction || (includes_end && current == end) {
            elements.push(encoding.encode(current).ok_or_else(report_out_of_range)?);
            check_value_size(size_of_val(&elements[start..]))?;
            current = encoding.add_interval(current, step).ok_or_else(report_out_of_range)?;
        }
        Ok(())
    })
}
