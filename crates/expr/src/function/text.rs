//! Text functions on which DataFusion differs from PostgreSQL, or which must check the size of their result.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryViewBuilder};
use arrow::datatypes::DataType;
use datafusion::common::exec_err;

use super::{Call, Definition};
use crate::cast::text::write_value;
use crate::kernel::{Arguments, Kernel, KernelResult, SizeBudget, append_text, check_value_size};
use crate::{Context, Result, Scalar, SqlType, TypeClass, unsupported};

const TEXT: SqlType = SqlType::TEXT;
const BIGINT: SqlType = SqlType::BIGINT;

/// Bounds the time that nested calls spend before they reach the size limit.
const MAX_REPLACEMENTS: usize = 1 << 18;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("character_length octet_length", bind_length),
    ("concat concat_ws", bind_concat),
    ("encode decode", bind_encoding),
    ("levenshtein", |call| {
        Ok(Kernel::new("levenshtein", measure_edit_distance).call(call.coerce_arguments(&[TEXT; 2], &[])?, BIGINT))
    }),
    ("lpad rpad", bind_pad),
    ("repeat", |call| Ok(Kernel::new("repeat", repeat).call(call.coerce_arguments(&[TEXT, BIGINT], &[])?, TEXT))),
    ("replace", |call| Ok(Kernel::new("replace", replace).call(call.coerce_arguments(&[TEXT; 3], &[])?, TEXT))),
    ("string_to_array", bind_string_to_array),
    ("substr substring", bind_substring),
];

fn bind_length(call: &Call) -> Result<Scalar> {
    let kernel = match call.get_arguments()? {
        [bytes] if *bytes.arrow_type() == DataType::BinaryView => {
            let kernel = Kernel::new("octet_length", |arguments| {
                arguments.finish(arguments.get_array(0).as_binary_view().lengths().map(i64::from).collect())
            });
            return Ok(kernel.call([bytes], BIGINT));
        }
        _ if call.name == "octet_length" => return call.delegate(),
        _ => Kernel::new("character_length", count_characters),
    };
    Ok(kernel.call(call.coerce_arguments(&[TEXT], &[])?, BIGINT))
}

/// Where whole buffers are ASCII, a string's length in bytes is its length in characters.
fn count_characters(arguments: &Arguments) -> KernelResult {
    /// The top bit of each of the 12 bytes of a string that lies inside its view.
    const NOT_ASCII: u128 = (u128::MAX / 0xff * 0x80) << 32;
    let texts = arguments.get_array(0).as_string_view();
    let buffers_are_ascii = texts.data_buffers().iter().all(|buffer| buffer.is_ascii());
    let count = |(index, &view): (usize, &u128)| {
        let is_ascii = if view as u32 > 12 { buffers_are_ascii } else { view & NOT_ASCII == 0 };
        if is_ascii || texts.is_null(index) {
            i64::from(view as u32)
        } else {
            texts.value(index).chars().count() as i64
        }
    };
    arguments.finish(texts.views().iter().enumerate().map(count).collect())
}

/// The form in which `concat` and `format` print a value. Unlike a cast, it abbreviates booleans.
pub(super) fn print_value(value: &Scalar) -> Scalar {
    if *value.arrow_type() == DataType::Utf8View {
        return value.with_class(TypeClass::Plain);
    }
    let kernel = Kernel::with_parameter("print", value.sql_type().class, |&class, arguments| {
        arguments.write_rows(|row, output| write_value(output, arguments.get_array(0), row.index, class))
    });
    kernel.call([value.clone()], TEXT)
}

/// The operator `||`. `None` if neither operand is text.
pub(crate) fn concatenate_texts(context: &Context, left: Scalar, right: Scalar) -> Result<Option<Scalar>> {
    let is_json = |operand: &Scalar| operand.sql_type().class == TypeClass::Json;
    // Beside JSON, a literal of unknown type is JSON too.
    if (is_json(&left) || is_json(&right))
        && [&left, &right].iter().all(|side| is_json(side) || side.sql_type().is_unknown())
    {
        return unsupported!("the operator || on JSON (cast it to text to join texts)");
    }
    let operands = [context.normalize(left), context.normalize(right)];
    let bytea = SqlType::new(DataType::BinaryView);
    let is_binary = operands.iter().any(|operand| *operand.sql_type() == bytea)
        && operands.iter().all(|operand| Context::can_coerce(operand, &bytea));
    if !is_binary && operands.iter().all(|operand| *operand.arrow_type() != DataType::Utf8View) {
        return Ok(None);
    }
    let (kernel, sql_type) = match is_binary {
        true => (Kernel::new("concatenate", concatenate_bytes), bytea),
        false => (Kernel::new("concatenate", |arguments| join_arguments(arguments, false)), TEXT),
    };
    let operands =
        operands.into_iter().map(|operand| context.convert(operand, &sql_type)).collect::<Result<Vec<_>>>()?;
    Ok(Some(kernel.call(operands, sql_type)))
}

fn concatenate_bytes(arguments: &Arguments) -> KernelResult {
    let (mut builder, mut budget) = (BinaryViewBuilder::new(), SizeBudget::default());
    for row in arguments.iterate_rows() {
        let parts = row.map(|row| {
            [0, 1].map(|position| row.locate(position)).map(|(array, index)| array.as_binary_view().value(index))
        });
        budget.add_value(parts.map_or(0, |[left, right]| left.len() + right.len()))?;
        builder.append_option(parts.map(|parts| parts.concat()));
    }
    Ok(Arc::new(builder.finish()))
}

/// Joins the arguments that are not NULL. If `has_separator`, the first one goes between the others.
fn join_arguments(arguments: &Arguments, has_separator: bool) -> KernelResult {
    arguments.write_rows(|row, output| {
        let parts =
            (usize::from(has_separator)..arguments.count()).filter_map(|position| row.get_optional_text(position));
        for (index, part) in parts.enumerate() {
            if has_separator && index > 0 {
                append_text(output, row.get_text(0))?;
            }
            append_text(output, part)?;
        }
        Ok(())
    })
}

fn bind_concat(call: &Call) -> Result<Scalar> {
    let has_separator = call.name == "concat_ws";
    if call.arguments.len() <= usize::from(has_separator) {
        return Err(call.report_mismatch());
    }
    let kernel = Kernel::with_parameter("concat", has_separator, |&has_separator, arguments| {
        join_arguments(arguments, has_separator)
    });
    Ok(kernel
        .set_strict_count(has_separator.into())
        .call(call.arguments.iter().map(print_value).collect::<Vec<_>>(), TEXT))
}

/// The byte offset of a character, or the length if `text` has too few.
pub(super) fn find_character_offset(text: &str, character_count: usize) -> usize {
    text.char_indices().nth(character_count).map_or(text.len(), |(offset, _)| offset)
}

fn bind_pad(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::with_parameter("pad", call.name == "lpad", |&is_left, arguments| {
        arguments.write_rows(|row, output| {
            let (text, length, fill) = (row.get_text(0), row.get::<i64>(1).max(0) as usize, row.get_text(2));
            let text = &text[..find_character_offset(text, length)];
            let (missing_count, fill_count) = (length - text.chars().count(), fill.chars().count().max(1));
            let (repeat_count, rest) =
                (missing_count / fill_count, &fill[..find_character_offset(fill, missing_count % fill_count)]);
            check_value_size(repeat_count.saturating_mul(fill.len()).saturating_add(text.len() + rest.len()))?;
            let padding = fill.repeat(if fill.is_empty() { 0 } else { repeat_count });
            output.extend(if is_left { [&padding, rest, text] } else { [text, &padding, rest] });
            Ok(())
        })
    });
    Ok(kernel.call(call.coerce_arguments(&[TEXT, BIGINT, TEXT], &[Scalar::text(" ")])?, TEXT))
}

fn repeat(arguments: &Arguments) -> KernelResult {
    arguments.write_rows(|row, output| {
        let (text, count) = (row.get_text(0), row.get::<i64>(1).max(0) as usize);
        check_value_size(text.len().saturating_mul(count)).map(|()| *output = text.repeat(count))
    })
}

pub(super) fn check_replacement_count(count: usize) -> KernelResult<()> {
    if count >= MAX_REPLACEMENTS {
        return exec_err!("a function exceeds the limit of {MAX_REPLACEMENTS} replacements in one value");
    }
    Ok(())
}

fn replace(arguments: &Arguments) -> KernelResult {
    arguments.write_rows(|row, output| {
        let (text, pattern, replacement) = (row.get_text(0), row.get_text(1), row.get_text(2));
        let mut end = 0;
        if !pattern.is_empty() {
            for (count, start) in memchr::memmem::find_iter(text.as_bytes(), pattern).enumerate() {
                check_replacement_count(count)?;
                output.push_str(&text[end..start]);
                append_text(output, replacement)?;
                end = start + pattern.len();
            }
        }
        append_text(output, &text[end..])
    })
}

fn bind_string_to_array(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("string_to_array", |arguments| {
        arguments.write_text_lists(|row, append| {
            let mut append_part = |part: &str| append((row.get_optional_text(2) != Some(part)).then_some(part));
            match (row.get_text(0), row.get_optional_text(1)) {
                ("", _) => {}
                (text, Some("")) => append_part(text)?,
                (text, Some(delimiter)) => text.split(delimiter).try_for_each(append_part)?,
                (text, None) => text.split_inclusive(|_| true).try_for_each(append_part)?,
            }
            Ok(true)
        })
    });
    Ok(kernel.set_strict_count(1).call(call.coerce_arguments(&[TEXT; 3], &[Scalar::null(&TEXT)])?, TEXT.to_list()))
}

/// PostgreSQL's base64 is padded, and has a newline after each 76 characters.
fn bind_encoding(call: &Call) -> Result<Scalar> {
    const LINE_LENGTH: usize = 76;
    let [value, format] = call.get_arguments()?;
    if format.as_text() != Some("base64") {
        return call.delegate();
    }
    if call.name == "decode" {
        let whitespace = [Scalar::text(" \t\r\n"), Scalar::text("")];
        let digits = call.context.call_function("translate", [value].into_iter().chain(whitespace).collect())?;
        return call.with_arguments([digits, format]).delegate();
    }
    let kernel = Kernel::new("break_lines", |arguments| {
        arguments.write_rows(|row, output| {
            let mut rest = row.get_text(0);
            // Only a line of complete groups is followed by a newline.
            while let Some((line, later)) = rest.split_at_checked(LINE_LENGTH).filter(|(line, _)| !line.ends_with('='))
            {
                output.extend([line, "\n"]);
                rest = later;
            }
            append_text(output, rest)
        })
    });
    Ok(kernel.call([call.with_arguments([value, Scalar::text("base64pad")]).delegate()?], TEXT))
}

fn bind_substring(call: &Call) -> Result<Scalar> {
    let is_pattern = |argument: &Scalar| {
        *argument.arrow_type() == DataType::Utf8View
            && (argument.as_literal().is_some() || !argument.sql_type().is_unknown())
    };
    match &call.arguments[..] {
        [_, patterns @ ..] if call.name == "substring" && !patterns.is_empty() && patterns.iter().all(is_pattern) => {
            super::regex::bind_pattern_substring(call)
        }
        arguments => {
            let types = &[TEXT, BIGINT, BIGINT][..arguments.len().clamp(2, 3)];
            call.with_arguments(call.coerce_arguments(types, &[])?).delegate_as("substr")
        }
    }
}

/// One row takes quadratic time, so cancellation is checked within it.
fn measure_edit_distance(arguments: &Arguments) -> KernelResult {
    let mut distances: Vec<i64> = Vec::new();
    arguments.map_rows(|row| {
        distances.clear();
        distances.extend(0..=row.get_text(1).chars().count() as i64);
        for left in row.get_text(0).chars() {
            arguments.cancellation.check()?;
            let mut diagonal = distances[0];
            distances[0] += 1;
            for (index, right) in row.get_text(1).chars().enumerate() {
                let best = (diagonal + i64::from(left != right)).min(distances[index].min(distances[index + 1]) + 1);
                diagonal = std::mem::replace(&mut distances[index + 1], best);
            }
        }
        Ok(distances[distances.len() - 1])
    })
}
