//! Makes the system functions, each of which computes one row, callable by the engine.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use shardmill_expr::check_cancellation;

use super::Catalog;
use super::functions::{Call, Definition, iterate_definitions, resolve_return_type};

pub fn create_functions(catalog: &Arc<Catalog>) -> Vec<Arc<ScalarUDF>> {
    let create_function = |(name, definition)| {
        let signature = Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Stable);
        Arc::new(SystemFunction { name, definition, signature, catalog: catalog.clone() }.into())
    };
    iterate_definitions().map(create_function).collect()
}

struct SystemFunction {
    name: &'static str,
    definition: &'static Definition,
    signature: Signature,
    catalog: Arc<Catalog>,
}

impl ScalarUDFImpl for SystemFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, argument_types: &[DataType]) -> Result<DataType> {
        resolve_return_type(&self.catalog, (self.name, self.definition), argument_types)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let compute_row = |row: usize| {
            check_cancellation()?;
            let get_argument = |argument: &ColumnarValue| match argument {
                ColumnarValue::Array(array) => ScalarValue::try_from_array(array, row),
                ColumnarValue::Scalar(value) => Ok(value.clone()),
            };
            let mut arguments = call.args.iter().map(get_argument).collect::<Result<Vec<_>>>()?;
            // Only the modifier of a type may be NULL.
            arguments.pop_if(|last| self.name == "format_type" && call.args.len() == 2 && last.is_null());
            let value = match arguments.iter().any(ScalarValue::is_null) {
                true => ScalarValue::Null,
                false => (self.definition.2)(&Call { catalog: &self.catalog, arguments: &arguments })?,
            };
            value.cast_to(call.return_type())
        };
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return compute_row(0).map(ColumnarValue::Scalar);
        }
        let values = (0..call.number_rows).map(compute_row).collect::<Result<Vec<_>>>()?;
        let array: ArrayRef = match values.is_empty() {
            true => arrow::array::new_empty_array(call.return_type()),
            false => cast(&ScalarValue::iter_to_array(values)?, call.return_type())?,
        };
        Ok(array.into())
    }
}

impl fmt::Debug for SystemFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for SystemFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && Arc::ptr_eq(&self.catalog, &other.catalog)
    }
}

impl Eq for SystemFunction {}

impl Hash for SystemFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
