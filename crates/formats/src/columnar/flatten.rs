//! Brings Arrow's many types down to a dataset's few, changing no value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit as ArrowUnit, TimestampNanosecondType};
use arrow::error::ArrowError;
use shardmill_schema::{ColumnType, ScalarType, TimeUnit};

use super::render::json_values;
use crate::delimited::unique_names;

pub(super) const EXTENSION_KEY: &str = "ARROW:extension:name";
pub(super) const JSON_EXTENSION: &str = "arrow.json";
pub(super) const UUID_EXTENSION: &str = "arrow.uuid";

/// A column after structs are flattened to dotted names.
pub(crate) struct Leaf {
    pub name: String,
    /// The top-level column, and the member to take at each level below it.
    pub root: usize,
    members: Vec<usize>,
    /// `None` for Arrow's null type.
    pub column_type: Option<ColumnType>,
    /// Whatever its values, they come out in that type.
    pub has_settled_type: bool,
}

pub(crate) fn leaves(schema: &Schema) -> Vec<Leaf> {
    fn descend(field: &Field, leaf: Leaf, leaves: &mut Vec<Leaf>) {
        let DataType::Struct(members) = field.data_type() else {
            return leaves.push(Leaf {
                column_type: column_type(field),
                has_settled_type: has_settled_type(field.data_type()),
                ..leaf
            });
        };
        for (index, member) in members.iter().enumerate() {
            let (name, members) = (format!("{}.{}", leaf.name, member.name()), [&leaf.members[..], &[index]].concat());
            descend(member, Leaf { name, members, ..leaf }, leaves);
        }
    }
    let mut leaves = Vec::new();
    for (root, field) in schema.fields().iter().enumerate() {
        descend(
            field,
            Leaf { name: field.name().clone(), root, members: Vec::new(), column_type: None, has_settled_type: false },
            &mut leaves,
        );
    }
    let names = unique_names(&leaves.iter().map(|leaf| leaf.name.as_str()).collect::<Vec<_>>());
    leaves.into_iter().zip(names).map(|(leaf, name)| Leaf { name, ..leaf }).collect()
}

/// One Arrow column as a dataset would store it: a column for each of a struct's fields, and none for the null type.
pub fn stored_columns(field: &Field, values: &ArrayRef) -> Result<Vec<(String, ColumnType, ArrayRef)>, ArrowError> {
    const ROOT: &str = "value";
    let stored = |leaf: Leaf| {
        let (values, column_type) = leaf.normalise(&leaf.extract(values)?, None)?;
        Ok((format!("{}{}", field.name(), &leaf.name[ROOT.len()..]), column_type, values))
    };
    let leaves = leaves(&Schema::new(vec![field.clone().with_name(ROOT)]));
    leaves.into_iter().filter(|leaf| leaf.column_type.is_some()).map(stored).collect()
}

fn column_type(field: &Field) -> Option<ColumnType> {
    use DataType::*;
    Some(match field.data_type() {
        Null => return None,
        Utf8 | LargeUtf8 | Utf8View if field.extension_type_name() == Some(JSON_EXTENSION) => ColumnType::JSON,
        FixedSizeBinary(16) if field.extension_type_name() == Some(UUID_EXTENSION) => ColumnType::TEXT,
        List(element) | LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element) => {
            scalar_type(element.data_type()).map_or(ColumnType::JSON, ColumnType::List)
        }
        other => scalar_type(other).map_or(ColumnType::JSON, ColumnType::Scalar),
    })
}

fn has_settled_type(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            has_settled_type(element.data_type())
        }
        DataType::Dictionary(_, values) => has_settled_type(values),
        other => {
            !matches!(other, DataType::UInt64 | DataType::Timestamp(ArrowUnit::Nanosecond, _)) && !other.is_nested()
        }
    }
}

/// `None` for a nested type.
fn scalar_type(data_type: &DataType) -> Option<ScalarType> {
    use DataType::*;
    Some(match *data_type {
        Boolean => ScalarType::Boolean,
        _ if data_type.is_integer() => ScalarType::Integer,
        _ if data_type.is_floating() => ScalarType::Float,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)
            if precision <= 38 && (0..=precision as i8).contains(&scale) =>
        {
            ScalarType::Decimal { precision, scale: scale as u8 }
        }
        Date32 | Date64 => ScalarType::Date,
        Timestamp(ArrowUnit::Nanosecond, _) => ScalarType::Timestamp(TimeUnit::Nanos),
        Timestamp(..) => ScalarType::Timestamp(TimeUnit::Micros),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => ScalarType::Binary,
        Dictionary(_, ref values) => scalar_type(values)?,
        RunEndEncoded(_, ref values) => scalar_type(values.data_type())?,
        _ if data_type.is_nested() => return None,
        // Times of day, durations and the longest decimals are kept as written.
        _ => ScalarType::Text,
    })
}

impl Leaf {
    /// Its values within a top-level column: NULL also where a struct above it is.
    pub fn extract(&self, root: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        self.members.iter().try_fold(root.clone(), |parent, &index| {
            let member = parent.as_struct().column(index);
            if parent.null_count() == 0 || member.data_type() == &DataType::Null {
                return Ok(member.clone());
            }
            let nulls = NullBuffer::union(parent.nulls(), member.nulls());
            Ok(make_array(member.to_data().into_builder().nulls(nulls).build()?))
        })
    }

    /// The values in a dataset's type. Fails if one does not fit it, as an unsigned one may not.
    pub fn normalise(
        &self,
        array: &ArrayRef,
        wanted: Option<ColumnType>,
    ) -> Result<(ArrayRef, ColumnType), ArrowError> {
        // Older writers do not mark their text as such.
        if (self.column_type, wanted) == (Some(ColumnType::BINARY), Some(ColumnType::TEXT)) {
            return Ok((exactly(array, &DataType::Utf8View)?, ColumnType::TEXT));
        }
        match self.column_type.unwrap_or(ColumnType::TEXT) {
            ColumnType::JSON if array.data_type().is_nested() => {
                Ok((Arc::new(StringViewArray::from(json_values(array)?)), ColumnType::JSON))
            }
            ColumnType::TEXT if array.data_type() == &DataType::FixedSizeBinary(16) => {
                let written = |bytes: &[u8]| uuid::Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string());
                let uuids: StringViewArray = array.as_fixed_size_binary().iter().map(|bytes| written(bytes?)).collect();
                Ok((Arc::new(uuids), ColumnType::TEXT))
            }
            ColumnType::Scalar(scalar) => scalars(array, scalar).map(|(array, scalar)| (array, scalar.into())),
            ColumnType::List(scalar) => {
                let list = match array.data_type() {
                    DataType::LargeList(field)
                    | DataType::FixedSizeList(field, _)
                    | DataType::ListView(field)
                    | DataType::LargeListView(field) => exactly(array, &DataType::List(field.clone()))?,
                    _ => array.clone(),
                };
                // A slice shares all the elements of its batch; only its own are converted.
                let list = list.as_list::<i32>();
                let (first, last) = (list.offsets()[0], list.offsets()[list.len()]);
                let (elements, scalar) =
                    scalars(&list.values().slice(first as usize, (last - first) as usize), scalar)?;
                let offsets = OffsetBuffer::new(list.offsets().iter().map(|offset| offset - first).collect());
                let field = Arc::new(Field::new_list_field(scalar.arrow(), true));
                Ok((
                    Arc::new(ListArray::try_new(field, offsets, elements, list.nulls().cloned())?),
                    ColumnType::List(scalar),
                ))
            }
        }
    }
}

fn scalars(array: &ArrayRef, mut scalar: ScalarType) -> Result<(ArrayRef, ScalarType), ArrowError> {
    let mut array = array.clone();
    if let DataType::Dictionary(_, values) = array.data_type()
        && !matches!(scalar, ScalarType::Text | ScalarType::Binary)
    {
        array = exactly(&array, values)?;
    }
    if let DataType::Timestamp(unit, Some(_)) = array.data_type() {
        // The values are instants already. A cast would turn them into clock times of the zone.
        array = make_array(array.to_data().into_builder().data_type(DataType::Timestamp(*unit, None)).build()?);
    }
    // Many programs write nanoseconds that they do not have, and those span far fewer years.
    if array
        .as_primitive_opt::<TimestampNanosecondType>()
        .is_some_and(|times| times.iter().flatten().all(|time| time % 1000 == 0))
    {
        scalar = ScalarType::Timestamp(TimeUnit::Micros);
    }
    if scalar == ScalarType::Text && array.data_type().is_temporal() {
        array = exactly(&array, &DataType::Utf8)?;
    }
    Ok((exactly(&array, &scalar.arrow())?, scalar))
}

/// A cast that fails where the usual one would give NULL.
fn exactly(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    cast_with_options(array, data_type, &CastOptions { safe: false, ..Default::default() })
}
