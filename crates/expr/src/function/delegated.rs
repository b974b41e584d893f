//! Calls of DataFusion's functions.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{HigherOrderUDF, ReturnFieldArgs, ScalarUDF};
use datafusion_functions_json::udfs;

use super::{Call, size_check};
use crate::registry::index_by_name;
use crate::types::make_list_type;
use crate::{Operation, Result, Scalar, SqlType, TypeClass};

static FUNCTIONS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let json_functions = [
        udfs::json_as_text_udf(),
        udfs::json_contains_udf(),
        udfs::json_from_scalar_udf(),
        udfs::json_get_array_udf(),
        udfs::json_get_bool_udf(),
        udfs::json_get_float_udf(),
        udfs::json_get_int_udf(),
        udfs::json_get_json_udf(),
        udfs::json_get_str_udf(),
        udfs::json_get_udf(),
        udfs::json_length_udf(),
        udfs::json_object_keys_udf(),
    ];
    let functions = SessionStateDefaults::default_scalar_functions().into_iter().chain(json_functions);
    index_by_name(functions, |function| (function.name(), function.aliases()))
});

pub(super) static HIGHER_ORDER_FUNCTIONS: LazyLock<HashMap<String, Arc<HigherOrderUDF>>> = LazyLock::new(|| {
    index_by_name(SessionStateDefaults::default_higher_order_functions(), |function| {
        (function.name(), function.aliases())
    })
});

/// They fail on some values of their argument types.
const PARTIAL_FUNCTIONS: [&str; 6] = ["chr", "decode", "factorial", "to_date", "to_time", "to_timestamp"];

pub(super) fn find_function(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    FUNCTIONS.get(name)
}

pub(super) fn list_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.keys().chain(HIGHER_ORDER_FUNCTIONS.keys()).map(String::as_str)
}

fn make_field(data_type: DataType) -> FieldRef {
    Arc::new(Field::new("argument", data_type, true))
}

fn replace_decimals(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Decimal128(..) => DataType::Float64,
        DataType::List(element) => make_list_type(replace_decimals(element.data_type())),
        other => other.clone(),
    }
}

/// Converts the arguments to types that `function` takes, and returns them with their fields.
pub(crate) fn coerce_to_signature(call: &Call, function: &impl UDFCoercionExt) -> Result<(Vec<Scalar>, Vec<FieldRef>)> {
    // DataFusion has no unknown type, so each plausible one is tried.
    let attempts =
        [(DataType::Utf8View, false), (DataType::Utf8View, true), (DataType::Int64, false), (DataType::Float64, true)];
    let find_fields = |(unknown_type, prefers_doubles): (DataType, bool)| {
        let propose_type = |argument: &Scalar| match argument.sql_type().is_unknown() {
            true if argument.is_null_literal() && !prefers_doubles => DataType::Null,
            true => unknown_type.clone(),
            false if prefers_doubles => replace_decimals(argument.arrow_type()),
            false => argument.arrow_type().clone(),
        };
        let fields: Vec<_> = call.arguments.iter().map(propose_type).map(make_field).collect();
        fields_with_udf(&fields, function).ok()
    };
    let fields = attempts.into_iter().find_map(find_fields).ok_or_else(|| call.report_mismatch())?;
    let convert = |(argument, field): (&Scalar, &FieldRef)| match field.data_type() {
        data_type if data_type == argument.arrow_type() && !argument.sql_type().is_unknown() => Ok(argument.clone()),
        // Functions such as `sha256` and `decode` take the bytes of a text.
        data_type
            if data_type.is_binary()
                && *argument.arrow_type() == DataType::Utf8View
                && !argument.sql_type().is_unknown() =>
        {
            Ok(argument.clone().cast_with_arrow(SqlType::new(data_type.clone())))
        }
        data_type => call.coerce_argument(argument, &SqlType::new(data_type.clone())),
    };
    Ok((call.arguments.iter().zip(&fields).map(convert).collect::<Result<_>>()?, fields))
}

impl Call<'_> {
    /// Calls DataFusion's function of this name.
    pub fn delegate(&self) -> Result<Scalar> {
        self.delegate_as(self.name)
    }

    pub fn delegate_as(&self, name: &str) -> Result<Scalar> {
        self.delegate_to(find_function(name).ok_or_else(|| self.report_unknown_name())?)
    }

    pub fn delegate_to(&self, function: &Arc<ScalarUDF>) -> Result<Scalar> {
        let (arguments, arg_fields) = coerce_to_signature(self, function.as_ref())?;
        let literals: Vec<_> = arguments.iter().map(Scalar::as_literal).collect();
        let field =
            function.return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &literals });
        let arrow = field.map_err(|_| self.report_mismatch())?.data_type().clone();
        let class =
            if function.name() == "json_get_json" { TypeClass::Json } else { inherit_class(&arrow, &arguments) };
        let to_operation =
            if PARTIAL_FUNCTIONS.contains(&function.name()) { Operation::PartialFunction } else { Operation::Function };
        let result =
            Scalar::call(to_operation(size_check::wrap_function(function)), arguments, SqlType { arrow, class });
        Ok(self.context.normalize(result))
    }
}

/// A result that is made of the first argument's values, such as an element of a list, keeps its class.
fn inherit_class(return_type: &DataType, arguments: &[Scalar]) -> TypeClass {
    let get_leaf_type = |sql_type: SqlType| {
        std::iter::successors(Some(sql_type), SqlType::get_element_type).last().map(|leaf| leaf.arrow)
    };
    let Some(first) = arguments.first().map(Scalar::sql_type) else { return TypeClass::Plain };
    let is_same_type = get_leaf_type(first.clone()) == get_leaf_type(SqlType::new(return_type.clone()));
    // A function of JSON text, such as `upper`, returns plain text.
    let is_json_text = *first == SqlType::JSON && !return_type.is_nested();
    if is_same_type && !is_json_text { first.class } else { TypeClass::Plain }
}
