//! Bounds the calls of DataFusion's functions: the size of a result, and the work between two checks for cancellation.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::kernel::{Arguments, KernelResult, MAX_VALUE_BYTES, Row, SizeBudget, convert_to_arrays, measure_values};

/// The size of the arguments that a function gets at a time.
const SLICE_BYTES: usize = 4 << 20;

/// An upper estimate of a result's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Growth {
    /// The result is about as large as an argument, at most.
    None,
    /// The size of all arguments, times a factor.
    Linear(usize),
    /// Copies of one argument, as many as the second argument says.
    Repeated { value_position: usize },
    /// A copy of the third argument for each element of the first.
    Replaced,
}

pub(super) fn wrap_function(function: &Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    let growth = match function.name() {
        "array_append" | "array_concat" | "array_prepend" | "array_union" | "arrays_zip" | "make_array" | "map"
        | "overlay" => Growth::Linear(1),
        "encode" => Growth::Linear(2),
        "array_repeat" => Growth::Repeated { value_position: 0 },
        "array_resize" => Growth::Repeated { value_position: 2 },
        "array_replace" | "array_replace_all" | "array_replace_n" => Growth::Replaced,
        "decode" | "digest" | "find_in_set" | "initcap" | "lower" | "reverse" | "translate" | "upper" => Growth::None,
        name if ["array_", "json_", "md5", "sha"].iter().any(|prefix| name.starts_with(prefix)) => Growth::None,
        _ => return function.clone(),
    };
    Arc::new(SizeChecked { function: function.clone(), growth }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SizeChecked {
    function: Arc<ScalarUDF>,
    growth: Growth,
}

impl SizeChecked {
    fn estimate_size(&self, row: Row, argument_count: usize) -> usize {
        let measure = |position| {
            let (array, index) = row.locate(position);
            measure_values(array, index..index + 1)
        };
        match self.growth {
            Growth::None => 0,
            Growth::Linear(factor) => (0..argument_count).map(measure).sum::<usize>() * factor,
            Growth::Repeated { .. } if *row.locate(1).0.data_type() != DataType::Int64 || row.is_null(1) => 0,
            Growth::Repeated { value_position } => {
                let value_size =
                    if value_position < argument_count { measure(value_position) } else { size_of::<u128>() };
                value_size.saturating_mul(row.get::<i64>(1).max(0) as usize)
            }
            Growth::Replaced => {
                let (lists, index) = row.locate(0);
                let element_count = lists.as_list_opt::<i32>().map_or(0, |lists| lists.value_length(index) as usize);
                measure(2).saturating_mul(element_count)
            }
        }
    }
}

impl ScalarUDFImpl for SizeChecked {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> KernelResult<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> KernelResult<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> KernelResult<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> KernelResult<ColumnarValue> {
        let arguments = Arguments::new(convert_to_arrays(&call.args)?, call.number_rows, 0, call.return_type());
        let measure_argument = |position| {
            let array = arguments.get_array(position);
            measure_values(array, 0..array.len()) * if array.len() == 1 { call.number_rows } else { 1 }
        };
        let argument_bytes: usize = (0..arguments.count()).map(measure_argument).sum();
        let is_small = match self.growth {
            Growth::None => true,
            Growth::Linear(factor) => argument_bytes * factor <= MAX_VALUE_BYTES,
            Growth::Repeated { .. } | Growth::Replaced => false,
        };
        if !is_small {
            let mut budget = SizeBudget::default();
            arguments
                .iterate_rows()
                .flatten()
                .try_for_each(|row| budget.add_value(self.estimate_size(row, arguments.count())))?;
        }
        arguments.cancellation.check()?;
        if argument_bytes <= SLICE_BYTES || call.number_rows <= 1 {
            return self.function.invoke_with_args(call);
        }
        let slice_rows = call.number_rows.div_ceil(argument_bytes.div_ceil(SLICE_BYTES));
        let invoke_on_slice = |start: usize| {
            arguments.cancellation.check()?;
            let number_rows = slice_rows.min(call.number_rows - start);
            let slice_argument = |argument: &ColumnarValue| match argument {
                ColumnarValue::Array(array) => array.slice(start, number_rows).into(),
                constant => constant.clone(),
            };
            let args = call.args.iter().map(slice_argument).collect();
            self.function
                .invoke_with_args(ScalarFunctionArgs { args, number_rows, ..call.clone() })?
                .into_array(number_rows)
        };
        let results =
            (0..call.number_rows).step_by(slice_rows).map(invoke_on_slice).collect::<KernelResult<Vec<_>>>()?;
        Ok(arrow::compute::concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?.into())
    }
}
