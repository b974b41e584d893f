//! Writes Arrow values as JSON: for nested columns, for values that must change type, and for rejects.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The JSON text of each value, or `None` for NULL.
pub(crate) fn json_values(array: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let or_null = |value: &Option<String>| value.clone().unwrap_or_else(|| "null".into());
    let nulls = array.logical_nulls();
    let each = |render: &dyn Fn(usize) -> Result<String, ArrowError>| {
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        (0..array.len()).map(|row| is_valid(row).then(|| render(row)).transpose()).collect()
    };
    // Only the entries that these rows use, which in a slice are few of all.
    let entries = |offsets: &[i32], values: &dyn Array| {
        json_values(&values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize))
    };
    let span = |offsets: &[i32], row: usize| -> Range<usize> {
        (offsets[row] - offsets[0]) as usize..(offsets[row + 1] - offsets[0]) as usize
    };
    match array.data_type() {
        DataType::Struct(fields) => {
            let members =
                array.as_struct().columns().iter().map(|member| json_values(member)).collect::<Result<Vec<_>, _>>()?;
            let names: Vec<_> = fields.iter().map(|field| quoted(field.name())).collect();
            each(&|row| {
                let pairs =
                    names.iter().zip(&members).map(|(name, values)| format!("{name}:{}", or_null(&values[row])));
                Ok(format!("{{{}}}", pairs.collect::<Vec<_>>().join(",")))
            })
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (keys, values) = (entries(map.offsets(), map.keys())?, entries(map.offsets(), map.values())?);
            let key = |entry: usize| {
                Some(or_null(&keys[entry])).map(|key| if key.starts_with('"') { key } else { quoted(&key) })
            };
            each(&|row| {
                let pairs = span(map.offsets(), row)
                    .filter_map(|entry| Some(format!("{}:{}", key(entry)?, or_null(&values[entry]))));
                Ok(format!("{{{}}}", pairs.collect::<Vec<_>>().join(",")))
            })
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let elements = entries(list.offsets(), list.values())?;
            each(&|row| {
                Ok(format!(
                    "[{}]",
                    elements[span(list.offsets(), row)].iter().map(or_null).collect::<Vec<_>>().join(",")
                ))
            })
        }
        DataType::LargeList(field)
        | DataType::FixedSizeList(field, _)
        | DataType::ListView(field)
        | DataType::LargeListView(field) => json_values(&cast(array, &DataType::List(field.clone()))?),
        DataType::Dictionary(_, values) => json_values(&cast(array, values)?),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            let binary = cast(array, &DataType::BinaryView)?;
            each(&|row| Ok(quoted(&BASE64_STANDARD.encode(binary.as_binary_view().value(row)))))
        }
        data_type => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
            each(&|row| {
                let text = formatter.value(row).try_to_string()?;
                // JSON has no word for NaN or infinity.
                let is_number = data_type.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit());
                Ok(if is_number || *data_type == DataType::Boolean { text } else { quoted(&text) })
            })
        }
    }
}
