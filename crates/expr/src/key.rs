//! Keys: values on which Arrow's bitwise equality and order are those of SQL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type, IntervalMonthDayNanoType, IntervalUnit};

use crate::kernel::{Kernel, KernelResult};
use crate::temporal::interval;
use crate::{Scalar, SqlType, TypeClass};

/// The shards look through a function of this name.
const FLOAT_KEY: &str = "float_key";
const VALUE_KEY: &str = "value_key";

impl Scalar {
    /// The value in a form on which Arrow's equality, hash and order are PostgreSQL's. It is the value itself except
    /// for floats (one NaN, above infinity; one zero), intervals (by their length), and lists and structs of those.
    /// The Arrow type stays, and so does the value apart from those equivalences. `to_key` of a key is that key.
    pub fn to_key(&self) -> Self {
        let is_float = |sql_type: &SqlType| sql_type.arrow.is_floating();
        let has_floats = is_float(self.sql_type()) || self.sql_type().get_element_type().as_ref().is_some_and(is_float);
        let name = if has_floats { FLOAT_KEY } else { VALUE_KEY };
        if !needs_key(self.arrow_type()) || self.as_function_call(name).is_some() {
            return self.clone();
        }
        Kernel::new(name, |arguments| compute_keys(arguments.get_array(0)))
            .call([self.clone()], self.sql_type().clone())
    }

    /// The value as a column of a relation or of the result holds it: an unknown is text.
    pub fn to_column_value(&self) -> Self {
        if self.sql_type().is_unknown() { self.with_class(TypeClass::Plain) } else { self.clone() }
    }
}

fn needs_key(data_type: &DataType) -> bool {
    match data_type {
        DataType::Float32 | DataType::Float64 | DataType::Interval(IntervalUnit::MonthDayNano) => true,
        DataType::List(field)
        | DataType::LargeList(field)
        | DataType::FixedSizeList(field, _)
        | DataType::Map(field, _) => needs_key(field.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| needs_key(field.data_type())),
        _ => false,
    }
}

#[inline]
pub(crate) fn compute_float_key(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

fn compute_keys(array: &ArrayRef) -> KernelResult {
    Ok(match array.data_type() {
        data_type if !needs_key(data_type) => array.clone(),
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(compute_float_key)),
        DataType::Float32 => {
            let compute_key = |value: f32| if value.is_nan() { f32::NAN } else { value + 0.0 };
            Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(compute_key))
        }
        DataType::Interval(_) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(intervals.unary::<_, IntervalMonthDayNanoType>(interval::compute_key))
        }
        _ => {
            let data = array.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(compute_keys(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<KernelResult<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
    })
}
