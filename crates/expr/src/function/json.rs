//! JSON, which is held as text: the path operators, and functions that build it.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::exec_err;
use datafusion_functions_json::udfs;
use serde_json::value::RawValue;

use super::{Call, Definition};
use crate::cast::text::{write_timestamp, write_value};
use crate::kernel::{Arguments, Kernel, KernelResult, append_text};
use crate::{Context, Operation, Result, Scalar, SqlType, TypeClass, unsupported};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("to_json to_jsonb row_to_json array_to_json", |call| call.get_arguments().map(|[value]| convert_to_json(&value))),
    ("json_build_array jsonb_build_array json_build_object jsonb_build_object", bind_build),
    ("json_extract_path jsonb_extract_path json_extract_path_text jsonb_extract_path_text", bind_extract_path),
    ("json_typeof jsonb_typeof", bind_typeof),
    ("json_array_length jsonb_array_length", bind_array_length),
    ("json_union_to_text", |call| call.get_arguments().map(|[json]| json.to_column_value())),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JsonOutput {
    Json,
    /// A string without its quotes, and NULL for JSON's null.
    Text,
}

/// `json_get` returns a union of the JSON types.
pub(crate) fn convert_union_to_json(union: Scalar) -> Scalar {
    Scalar::call(Operation::Function(udfs::json_union_to_text_udf()), vec![union], SqlType::JSON)
}

/// Follows `path` from `json`. Consecutive constant paths become one call, which parses the document once.
fn get_json_path(context: &Context, json: Scalar, path: Vec<Scalar>, output: JsonOutput) -> Result<Scalar> {
    let is_constant = |path: &[Scalar]| path.iter().all(|step| step.as_literal().is_some());
    let inner_call =
        json.as_call(&Operation::Cast).map_or(&json, |operands| &operands[0]).as_function_call("json_get_json");
    let mut arguments = match inner_call {
        Some(inner) if is_constant(&inner[1..]) && is_constant(&path) => inner.to_vec(),
        _ => vec![json.to_column_value()],
    };
    arguments.extend(path.iter().map(Scalar::to_column_value));
    let name = if output == JsonOutput::Json { "json_get_json" } else { "json_as_text" };
    Call::new(context, name, arguments).delegate()
}

pub(crate) fn unquote_json(context: &Context, json: Scalar) -> Result<Scalar> {
    get_json_path(context, json, Vec::new(), JsonOutput::Text)
}

/// The operators `->` and `->>`.
pub(crate) fn get_json_member(context: &Context, json: Scalar, key: Scalar, output: JsonOutput) -> Result<Scalar> {
    get_json_path(context, json, vec![key], output)
}

/// The operators `#>` and `#>>`.
pub(crate) fn follow_json_path(context: &Context, json: Scalar, path: Scalar, output: JsonOutput) -> Result<Scalar> {
    let path = context.convert(context.normalize(path), &SqlType::TEXT.to_list())?;
    match path.as_literal_elements()? {
        Some(steps) => follow_steps(context, json, &steps, output),
        None => unsupported!("a JSON path that is not a constant"),
    }
}

fn follow_steps(context: &Context, mut json: Scalar, steps: &[Scalar], output: JsonOutput) -> Result<Scalar> {
    for step in steps {
        let get_member = |json, key| get_json_member(context, json, key, JsonOutput::Json);
        json = match step.as_text().and_then(|text| text.parse::<i64>().ok()) {
            // A step of digits is a position in an array, and a key in an object.
            Some(index) => json.try_bind_once(|json| {
                let element = get_member(json.clone(), Scalar::literal(index))?;
                get_member(json, step.clone()).map(|member| element.coalesce(&[member]))
            })?,
            None => get_member(json, step.clone())?,
        };
    }
    get_json_path(context, json, Vec::new(), output)
}

fn bind_extract_path(call: &Call) -> Result<Scalar> {
    let (json, steps) = call.arguments.split_first().ok_or_else(|| call.report_mismatch())?;
    follow_steps(
        call.context,
        json.clone(),
        steps,
        if call.name.ends_with("text") { JsonOutput::Text } else { JsonOutput::Json },
    )
}

fn bind_typeof(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("json_typeof", |arguments| {
        arguments.write_rows(|row, output| {
            let name = match row.get_text(0).trim_start().bytes().next() {
                Some(b'{') => "object",
                Some(b'[') => "array",
                Some(b'"') => "string",
                Some(b't' | b'f') => "boolean",
                Some(b'n') => "null",
                _ => "number",
            };
            append_text(output, name)
        })
    });
    Ok(kernel.call(call.coerce_arguments(&[SqlType::JSON], &[])?, SqlType::TEXT))
}

fn bind_array_length(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("json_array_length", |arguments| {
        arguments.map_rows(|row| match serde_json::from_str::<Vec<&RawValue>>(row.get_text(0)) {
            Ok(elements) => Ok(elements.len() as i64),
            Err(_) => exec_err!("json_array_length needs a JSON array; json_length takes other values too"),
        })
    });
    Ok(kernel.set_partial(true).call(call.coerce_arguments(&[SqlType::TEXT], &[])?, SqlType::BIGINT))
}

/// NULL stays NULL. `value` is normalized.
pub(crate) fn convert_to_json(value: &Scalar) -> Scalar {
    if *value.sql_type() == SqlType::JSON {
        return value.clone();
    }
    let kernel = Kernel::with_parameter("to_json", value.sql_type().class, |&class, arguments| {
        arguments.write_rows(|row, output| write_json(output, arguments.get_array(0), row.index, class))
    });
    kernel.call([value.to_column_value()], SqlType::JSON)
}

fn write_json_string(output: &mut String, text: &str) -> KernelResult<()> {
    append_text(output, &serde_json::Value::from(text).to_string())
}

fn write_json(output: &mut String, array: &dyn Array, index: usize, class: TypeClass) -> KernelResult<()> {
    let mut text = String::new();
    match array.data_type() {
        data_type if data_type.is_null() || array.is_null(index) => return append_text(output, "null"),
        DataType::Boolean => {
            return append_text(output, if array.as_boolean().value(index) { "true" } else { "false" });
        }
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(index);
            output.push('[');
            for index in 0..elements.len() {
                output.push_str(if index > 0 { "," } else { "" });
                write_json(output, &elements, index, class)?;
            }
            return append_text(output, "]");
        }
        DataType::Struct(fields) => {
            output.push('{');
            for (position, (field, column)) in fields.iter().zip(array.as_struct().columns()).enumerate() {
                output.push_str(if position > 0 { "," } else { "" });
                write_json_string(output, field.name())?;
                output.push(':');
                write_json(output, column, index, TypeClass::Plain)?;
            }
            return append_text(output, "}");
        }
        DataType::Map(..) => return exec_err!("converting a map to JSON is not supported"),
        DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => {
            write_timestamp(&mut text, array, index, true)?
        }
        _ => write_value(&mut text, array, index, class)?,
    }
    let is_finite_number = array.data_type().is_numeric() && text.ends_with(|last: char| last.is_ascii_digit());
    if is_finite_number || class == TypeClass::Json {
        append_text(output, &text)
    } else {
        write_json_string(output, &text)
    }
}

fn bind_build(call: &Call) -> Result<Scalar> {
    let is_object = call.name.ends_with("object");
    if is_object && !call.arguments.len().is_multiple_of(2) {
        return Err(call.report_mismatch());
    }
    if call.arguments.is_empty() {
        return Ok(Scalar::text(if is_object { "{}" } else { "[]" }).with_class(TypeClass::Json));
    }
    let to_operand = |(position, argument): (usize, &Scalar)| match is_object && position % 2 == 0 {
        true => Ok(convert_to_json(&call.context.convert(argument.clone(), &SqlType::TEXT)?)),
        false => Ok(convert_to_json(argument)),
    };
    let operands = call.arguments.iter().enumerate().map(to_operand).collect::<Result<Vec<_>>>()?;
    Ok(Kernel::with_parameter("json_build", is_object, build_container)
        .set_strict_count(0)
        .set_partial(is_object)
        .call(operands, SqlType::JSON))
}

/// The arguments are JSON: the elements of an array, or the keys and values of an object in turn.
fn build_container(&is_object: &bool, arguments: &Arguments) -> KernelResult {
    arguments.write_rows(|row, output| {
        output.push(if is_object { '{' } else { '[' });
        for position in 0..arguments.count() {
            let is_key = is_object && position % 2 == 0;
            if is_key && row.is_null(position) {
                return exec_err!("a key of a JSON object must not be NULL");
            }
            output.push_str(if position == 0 {
                ""
            } else if is_object && !is_key {
                " : "
            } else {
                ", "
            });
            append_text(output, row.get_optional_text(position).unwrap_or("null"))?;
        }
        append_text(output, if is_object { "}" } else { "]" })
    })
}
