//! What each column becomes: its field's name, and its values as terms.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, StringViewArray, StringViewBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use shardmill_shard::dictionary::{NumberTable, StringTable};

use crate::flamdex::LONGEST_NAME;
use crate::{Documents, Result, ShardWriter};

/// A field name that is close to `column` and not yet `taken`.
pub(super) fn free_name(column: &str, taken: &mut HashSet<String>) -> String {
    let legal = column.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    let mut stem: String = legal.take(LONGEST_NAME - 10).collect();
    if !stem.starts_with(|first: char| !first.is_ascii_digit()) {
        stem.insert(0, '_');
    }
    let (mut name, mut number) = (stem.clone(), 1);
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{stem}_{number}");
    }
    name
}

/// The type of a list's elements, or else the type itself.
pub(super) fn element_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            element.data_type()
        }
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

/// How values of this type change in becoming terms, if they do.
pub(super) fn change(element: &DataType) -> Option<&'static str> {
    match element {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Null => None,
        _ if element.is_integer() => None,
        DataType::Boolean => Some("an int field of 0 and 1"),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Some("a string field in hexadecimal"),
        _ if element.is_numeric() => Some("a string field, which IQL reads with floatscale"),
        _ => Some("a string field"),
    }
}

pub(super) fn exactly(array: &dyn Array, data_type: &DataType) -> std::result::Result<ArrayRef, ArrowError> {
    cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })
}

/// One column of one batch.
pub(super) struct Terms {
    /// Integers or string views.
    values: ArrayRef,
    /// Which values each row has, unless it has just its own.
    lists: Option<ListArray>,
}

impl Terms {
    pub fn of_ints(values: Int64Array) -> Self {
        Self { values: Arc::new(values), lists: None }
    }

    pub fn new(array: &ArrayRef) -> std::result::Result<Self, ArrowError> {
        let element = element_type(array.data_type());
        let lists = match array.data_type() {
            DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
                Some(exactly(array, &DataType::List(field.clone()))?.as_list().clone())
            }
            _ => array.as_list_opt::<i32>().cloned(),
        };
        let values = lists.as_ref().map_or(array, ListArray::values);
        let values = match change(element) {
            _ if element.is_integer() || *element == DataType::Boolean => exactly(values, &DataType::Int64)?,
            None => exactly(values, &DataType::Utf8View)?,
            Some(_) => Arc::new(written(values)?),
        };
        Ok(Self { values, lists })
    }

    /// About how much memory it takes, here and again while its terms are numbered.
    pub fn bytes(&self) -> usize {
        let text = self.values.as_string_view_opt().map_or(0, |strings| strings.total_buffer_bytes_used());
        self.values.len() * 16 + text
    }

    /// The positions of a row's values, NULL among them.
    fn span(&self, row: usize) -> std::ops::Range<usize> {
        match &self.lists {
            None => row..row + 1,
            Some(lists) if lists.is_null(row) => 0..0,
            Some(lists) => lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize,
        }
    }
}

fn written(values: &dyn Array) -> std::result::Result<StringViewArray, ArrowError> {
    let options = FormatOptions::new().with_display_error(false).with_timestamp_format(Some("%Y-%m-%dT%H:%M:%S%.fZ"));
    let (formatter, nulls) = (ArrayFormatter::try_new(values, &options)?, values.logical_nulls());
    let (mut strings, mut text) = (StringViewBuilder::with_capacity(values.len()), String::new());
    for row in 0..values.len() {
        text.clear();
        formatter.value(row).write(&mut text)?;
        strings.append_option(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(&text));
    }
    Ok(strings.finish())
}

/// Adds some rows of one column, each given by its batch's terms and its number there, as documents from `first` on.
pub(super) fn add_run<'a>(
    writer: &ShardWriter,
    name: &str,
    first: u32,
    rows: impl Iterator<Item = (&'a Terms, usize)>,
    is_optional: bool,
) -> Result<()> {
    let (mut strings, mut ints, mut ids, mut documents) = (StringTable::new(), Vec::new(), Vec::new(), Vec::new());
    let mut is_int = false;
    for ((terms, row), document) in rows.zip(first..) {
        let int_values = terms.values.as_primitive_opt::<Int64Type>();
        is_int = int_values.is_some();
        for at in terms.span(row).filter(|&at| terms.values.is_valid(at)) {
            documents.push(document);
            match int_values {
                Some(values) => ints.push(values.value(at) as u64),
                None => ids.push(strings.number(terms.values.as_string_view().value(at).as_bytes())),
            }
        }
    }
    if is_optional && documents.is_empty() {
        return Ok(());
    }
    if !is_int {
        return writer.add_strings(name, &strings, ids, Documents::Listed(&documents));
    }
    let mut table = NumberTable::new(1);
    table.number(&[ints], &mut ids);
    writer.add_ints(name, &table, ids, Documents::Listed(&documents))
}
