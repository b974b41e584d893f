//! Converts arrays between types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ListArray, StructArray, new_null_array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::exec_err;
use serde_json::value::RawValue;

use super::text::{parse_boolean, parse_bytes, parse_list, write_value};
use crate::decimal::{Decimal, Rounding, fits_precision, get_power_of_ten, get_precision_and_scale};
use crate::decimal::{parse_double, parse_integer};
use crate::kernel::{Arguments, KernelResult, Row};
use crate::temporal::interval::{self, Interval};
use crate::temporal::parse::{parse_time, parse_timestamp};
use crate::temporal::{NANOS_PER_DAY, TimeEncoding, Unit};
use crate::types::{get_canonical_type, make_list_type};
use crate::{SqlType, TypeClass};

/// How many characters of a value an error message quotes.
const MAX_QUOTED_CHARS: usize = 80;

#[derive(Clone, Debug)]
pub(super) struct Conversion {
    pub source_class: TypeClass,
    pub target_class: TypeClass,
    /// Whether a value that cannot be converted becomes NULL.
    pub is_try: bool,
    pub column_name: Option<Arc<str>>,
}

impl Conversion {
    pub fn convert(&self, array: &ArrayRef, target: &DataType) -> KernelResult {
        let converted = self.convert_or_null(array, target)?;
        if self.is_try || converted.logical_null_count() == array.logical_null_count() {
            return Ok(converted);
        }
        let failed_index = (0..array.len()).find(|&index| converted.is_null(index) && array.is_valid(index));
        let mut value = String::new();
        write_value(&mut value, array, failed_index.unwrap_or(0), self.source_class)?;
        if let Some((end, _)) = value.char_indices().nth(MAX_QUOTED_CHARS) {
            value.replace_range(end.., "...");
        }
        let value = if array.data_type().is_numeric() { value } else { format!("'{value}'") };
        let column = self.column_name.as_ref().map(|name| format!(" in column {name}")).unwrap_or_default();
        let target = SqlType { arrow: target.clone(), class: self.target_class };
        exec_err!("cannot cast {value}{column} to {target}; try_cast gives NULL for such values")
    }

    fn convert_or_null(&self, array: &ArrayRef, target: &DataType) -> KernelResult {
        use DataType::{Boolean, Date32, Decimal128, Float64, Int64, List, Struct, Time64, Timestamp, Utf8View};
        let source = array.data_type();
        let arguments = Arguments::from_array(array, target);
        match (source, target) {
            (DataType::Null, _) => Ok(new_null_array(target, array.len())),
            (List(_), List(field)) => self.convert_elements(array.as_list(), field),
            (Struct(_), Struct(fields)) => {
                // A field of a struct has no class.
                let conversion = Self { source_class: TypeClass::Plain, ..self.clone() };
                let columns = array.as_struct().columns().iter().zip(fields);
                let columns = columns.map(|(column, field)| conversion.convert(column, field.data_type()));
                Ok(Arc::new(StructArray::try_new(
                    fields.clone(),
                    columns.collect::<KernelResult<_>>()?,
                    array.nulls().cloned(),
                )?))
            }
            (Utf8View, Utf8View) if self.target_class == TypeClass::Json => self.parse_text(&arguments),
            _ if source == target => Ok(array.clone()),
            (Boolean | Int64, Utf8View) => Ok(cast(array, target)?),
            (DataType::Float32, Utf8View) => self.print_values(&arguments),
            _ if !target.is_nested() && get_canonical_type(target) != *target => {
                Ok(cast(&self.convert_or_null(array, &get_canonical_type(target))?, target)?)
            }
            _ if get_canonical_type(source) != *source => {
                self.convert_or_null(&cast(array, &get_canonical_type(source))?, target)
            }
            (_, Utf8View) => self.print_values(&arguments),
            (Utf8View, _) => self.parse_text(&arguments),
            (Int64 | Decimal128(..) | Float64, Int64 | Decimal128(..) | Float64) => self.convert_numbers(&arguments),
            (Date32 | Timestamp(..), Date32 | Timestamp(..) | Time64(_)) => self.convert_times(&arguments),
            (Time64(_), DataType::Interval(_)) => arguments.map_values(|nanos| Interval::new(0, 0, nanos)),
            (DataType::Interval(_), Time64(_)) => {
                arguments.map_values(|value: Interval| value.nanoseconds.rem_euclid(NANOS_PER_DAY))
            }
            _ => Ok(cast(array, target)?),
        }
    }

    fn convert_elements(&self, lists: &ListArray, field: &FieldRef) -> KernelResult {
        // Elements that no row refers to must not fail the cast.
        let is_compact = lists.null_count() == 0 && lists.offsets().lengths().sum::<usize>() == lists.values().len();
        let all_rows = || arrow::array::UInt32Array::from_iter_values(0..lists.len() as u32);
        let lists = if is_compact { lists.clone() } else { take(lists, &all_rows(), None)?.as_list().clone() };
        let elements = self.convert(lists.values(), field.data_type())?;
        Ok(Arc::new(ListArray::try_new(field.clone(), lists.offsets().clone(), elements, lists.nulls().cloned())?))
    }

    fn print_values(&self, arguments: &Arguments) -> KernelResult {
        arguments.write_rows(|row, output| write_value(output, arguments.get_array(0), row.index, self.source_class))
    }

    fn parse_text(&self, arguments: &Arguments) -> KernelResult {
        let (target, texts) = (&arguments.return_type, arguments.get_array(0).as_string_view());
        match target {
            DataType::Boolean => Ok(Arc::new(texts.iter().map(|text| parse_boolean(text?)).collect::<BooleanArray>())),
            DataType::Int64 => arguments.filter_map_rows(|row| parse_integer(row.get_text(0).trim())),
            DataType::Float64 => arguments.filter_map_rows(|row| parse_double(row.get_text(0).trim())),
            DataType::Decimal128(..) => {
                arguments.filter_map_rows(|row| fit_decimal(Decimal::parse(row.get_text(0).trim())?.0, target))
            }
            DataType::Date32 => {
                arguments.filter_map_rows(|row| Some(parse_timestamp(row.get_text(0))?.date.days as i32))
            }
            DataType::Time64(_) => arguments.filter_map_rows(|row| parse_time(row.get_text(0))),
            DataType::Timestamp(..) => {
                let encoding = TimeEncoding::new(target)?;
                arguments.filter_map_rows(|row| {
                    let parsed = parse_timestamp(row.get_text(0))?;
                    let ignores_zone = self.target_class == TypeClass::LocalTime;
                    encoding.encode(if ignores_zone { parsed.to_local() } else { parsed.to_instant(encoding.zone) })
                })
            }
            DataType::Interval(_) => arguments.filter_map_rows(|row| interval::parse(row.get_text(0), Unit::Second)),
            DataType::BinaryView => {
                Ok(Arc::new(texts.iter().map(|text| parse_bytes(text?)).collect::<BinaryViewArray>()))
            }
            DataType::Utf8View => arguments.write_optional_rows(&mut |row, output| {
                output.push_str(row.get_text(0));
                Ok(serde_json::from_str::<&RawValue>(output).is_ok())
            }),
            DataType::List(field) => {
                let arguments = Arguments::from_array(arguments.get_array(0), &make_list_type(DataType::Utf8View));
                let lists = arguments.write_text_lists(|row, append| {
                    let Some(elements) = parse_list(row.get_text(0)) else { return Ok(false) };
                    elements.iter().try_for_each(|element| append(element.as_deref())).map(|()| true)
                })?;
                self.convert_elements(lists.as_list(), field)
            }
            _ => Ok(cast(texts, target)?),
        }
    }

    fn convert_numbers(&self, arguments: &Arguments) -> KernelResult {
        use DataType::{Decimal128, Float64, Int64};
        let (source, target) = (arguments.get_type(0), &arguments.return_type);
        let ((precision, scale), (new_precision, new_scale)) =
            (get_precision_and_scale(source), get_precision_and_scale(target));
        let widening_factor =
            get_power_of_ten(new_scale - scale).filter(|_| new_precision - new_scale >= precision - scale);
        let read_decimal = |row: Row| match source {
            Int64 => Some(Decimal { digits: row.get::<i64>(0).into(), scale }),
            Float64 => Decimal::from_double(row.get(0), self.source_class),
            _ => Some(Decimal { digits: row.get(0), scale }),
        };
        match (source, target, widening_factor) {
            (Int64, Float64, _) => arguments.map_values(|value: i64| value as f64),
            (_, Float64, _) => arguments.map_values(|digits| Decimal { digits, scale }.to_double()),
            (Int64, _, Some(factor)) => arguments.map_values(|value: i64| i128::from(value).wrapping_mul(factor)),
            (Decimal128(..), Decimal128(..), Some(factor)) => {
                arguments.map_values(|digits: i128| digits.wrapping_mul(factor))
            }
            (Float64, Int64, _) => arguments.filter_map_rows(|row| {
                let value: f64 = row.get(0);
                let rounded = if self.source_class == TypeClass::RoundedNumeric {
                    value.round()
                } else {
                    value.round_ties_even()
                };
                (i64::MIN as f64..i64::MAX as f64).contains(&rounded).then_some(rounded as i64)
            }),
            (_, Int64, _) => arguments
                .filter_map_rows(|row| i64::try_from(read_decimal(row)?.rescale(0, Rounding::HalfAwayFromZero)?).ok()),
            _ => arguments.filter_map_rows(|row| fit_decimal(read_decimal(row)?, target)),
        }
    }

    fn convert_times(&self, arguments: &Arguments) -> KernelResult {
        let (source, target) = (arguments.get_type(0), &arguments.return_type);
        let (from, to) = (TimeEncoding::new(source)?, TimeEncoding::new(target)?);
        let is_instant =
            |data_type: &DataType, class| matches!(data_type, DataType::Timestamp(..)) && class != TypeClass::LocalTime;
        match target {
            DataType::Date32 => arguments.filter_map_rows(|row| i32::try_from(from.read_local(row, 0).days).ok()),
            DataType::Time64(_) => arguments.map_rows(|row| Ok(from.read_local(row, 0).nanos)),
            _ if is_instant(source, self.source_class) && is_instant(target, self.target_class) => {
                arguments.filter_map_rows(|row| to.encode(from.read_instant(row, 0)))
            }
            _ => arguments.filter_map_rows(|row| to.encode_local(from.read_local(row, 0))),
        }
    }
}

fn fit_decimal(number: Decimal, target: &DataType) -> Option<i128> {
    let (precision, scale) = get_precision_and_scale(target);
    number.rescale(scale, Rounding::HalfAwayFromZero).filter(|digits| fits_precision(*digits, precision))
}
