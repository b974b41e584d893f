//! `to_char`, `to_date` and `to_timestamp`, with PostgreSQL's patterns. A pattern with `%` is one of strftime.

mod number;
mod time_format;
mod time_parse;
mod time_token;

use arrow::datatypes::{DataType, TimeUnit};

use super::{Call, Definition};
use crate::kernel::{Arguments, Kernel, KernelResult, Row};
use crate::temporal::{CivilTime, TimeEncoding, report_out_of_range};
use crate::{Result, Scalar, SqlType};

pub(super) const FUNCTIONS: &[Definition] = &[("to_char", bind_to_char), ("to_date to_timestamp", bind_from_text)];

/// Supplies the parsed pattern of each row. The pattern is the second argument.
struct PatternCache<T> {
    is_constant: bool,
    last: Option<T>,
    parse: fn(&str) -> KernelResult<T>,
}

impl<T> PatternCache<T> {
    fn new(arguments: &Arguments, parse: fn(&str) -> KernelResult<T>) -> Self {
        Self { is_constant: arguments.get_array(1).len() == 1, last: None, parse }
    }

    fn read(&mut self, row: Row) -> KernelResult<&T> {
        let pattern =
            self.last.take().filter(|_| self.is_constant).map_or_else(|| (self.parse)(row.get_text(1)), Ok)?;
        Ok(self.last.insert(pattern))
    }
}

fn is_strftime(pattern: &Scalar) -> bool {
    pattern.as_text().is_some_and(|pattern| pattern.contains('%'))
}

fn bind_to_char(call: &Call) -> Result<Scalar> {
    let [value, pattern] = call.get_arguments()?;
    let pattern = call.coerce_argument(&pattern, &SqlType::TEXT)?;
    if value.arrow_type().is_numeric() {
        let number = call.resolve_number(&value)?;
        return Ok(Kernel::with_parameter("to_char", number.sql_type().class, number::format_numbers)
            .call([number, pattern], SqlType::TEXT));
    }
    let time = call.resolve_time(&value)?;
    if is_strftime(&pattern) {
        return call.with_arguments([time, pattern]).delegate();
    }
    let time = if *time.sql_type() == SqlType::TIME { call.context.convert(time, &SqlType::INTERVAL)? } else { time };
    Ok(Kernel::new("to_char", time_format::format_times).call([time, pattern], SqlType::TEXT))
}

fn bind_from_text(call: &Call) -> Result<Scalar> {
    let context = call.context;
    let is_date = call.name == "to_date";
    let instant_type = context.get_timestamptz_type(TimeUnit::Microsecond);
    match &call.arguments[..] {
        [seconds] if !is_date && seconds.arrow_type().is_numeric() => {
            let kernel = Kernel::new("to_timestamp", convert_epoch_seconds);
            Ok(kernel.call([context.convert(seconds.clone(), &SqlType::DOUBLE)?], instant_type))
        }
        [value] if !value.arrow_type().is_numeric() => match value.arrow_type() {
            _ if is_date => context.convert(value.clone(), &SqlType::DATE),
            DataType::Timestamp(..) => Ok(value.clone()),
            _ if value.sql_type().is_unknown() => call.resolve_time(value),
            _ => context.convert(value.clone(), &SqlType::TIMESTAMP),
        },
        [_, pattern] if !is_strftime(pattern) => {
            let kernel = Kernel::new(if is_date { "to_date" } else { "to_timestamp" }, time_parse::parse_times)
                .set_partial(true);
            Ok(kernel.call(
                call.coerce_arguments(&[SqlType::TEXT; 2], &[])?,
                if is_date { SqlType::DATE } else { instant_type },
            ))
        }
        _ => call.delegate(),
    }
}

fn convert_epoch_seconds(arguments: &Arguments) -> KernelResult {
    let encoding = TimeEncoding::new(&arguments.return_type)?;
    arguments.map_rows(|row| {
        let seconds: f64 = row.get(0);
        let micros = i128::from(seconds as i64) * 1_000_000 + i128::from((seconds.fract() * 1e6).round() as i64);
        encoding
            .encode(CivilTime::from_nanos(micros * 1000))
            .filter(|_| seconds.is_finite())
            .ok_or_else(report_out_of_range)
    })
}
