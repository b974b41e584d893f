//! Scalar functions that this crate implements, each as a closure over its arguments.

mod arguments;
mod limits;

use std::any::TypeId;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

pub(crate) use self::arguments::{Arguments, Native, Row, build_array};
pub(crate) use self::limits::{MAX_VALUE_BYTES, SizeBudget, append_text, check_value_size, measure_values};
use crate::{Operation, Scalar, SqlType};

/// The result of code that runs while a query executes.
pub(crate) type KernelResult<T = ArrayRef> = datafusion::common::Result<T>;

pub(crate) fn report_overflow(description: impl fmt::Display) -> DataFusionError {
    ArrowError::ArithmeticOverflow(description.to_string()).into()
}

pub(crate) fn report_division_by_zero() -> DataFusionError {
    ArrowError::DivideByZero.into()
}

/// A constant becomes an array of one element.
pub(crate) fn convert_to_arrays(values: &[ColumnarValue]) -> KernelResult<Vec<ArrayRef>> {
    values.iter().map(|value| value.to_array(1)).collect()
}

type KernelFunction = dyn Fn(&Arguments) -> KernelResult + Send + Sync;

pub(crate) struct Kernel {
    identity: KernelIdentity,
    function: Box<KernelFunction>,
    signature: Signature,
    is_partial: bool,
}

/// Everything that determines a kernel's result, apart from its arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
struct KernelIdentity {
    name: &'static str,
    closure_type: TypeId,
    parameter: String,
    return_type: DataType,
    strict_count: usize,
}

impl Kernel {
    /// `function` must capture nothing. By default the result is NULL wherever an argument is.
    pub fn new(name: &'static str, function: impl Fn(&Arguments) -> KernelResult + Send + Sync + 'static) -> Self {
        Self::with_parameter(name, (), move |(), arguments| function(arguments))
    }

    /// Two kernels are equal only if their parameters have the same `Debug` output, which must therefore be complete.
    pub fn with_parameter<P, F>(name: &'static str, parameter: P, function: F) -> Self
    where
        P: fmt::Debug + Send + Sync + 'static,
        F: Fn(&P, &Arguments) -> KernelResult + Send + Sync + 'static,
    {
        const { assert!(size_of::<F>() == 0, "captured state would be missing from the kernel's equality") };
        Self {
            identity: KernelIdentity {
                name,
                closure_type: TypeId::of::<F>(),
                parameter: format!("{parameter:?}"),
                return_type: DataType::Null,
                strict_count: usize::MAX,
            },
            function: Box::new(move |arguments| function(&parameter, arguments)),
            signature: Signature::variadic_any(Volatility::Immutable),
            is_partial: false,
        }
    }

    /// Selects [`Operation::PartialFunction`].
    pub fn set_partial(self, is_partial: bool) -> Self {
        Self { is_partial, ..self }
    }

    /// Only a NULL among the first `strict_count` arguments makes the result NULL.
    pub fn set_strict_count(mut self, strict_count: usize) -> Self {
        self.identity.strict_count = strict_count;
        self
    }

    pub fn call(mut self, operands: impl Into<Vec<Scalar>>, sql_type: SqlType) -> Scalar {
        self.identity.return_type = sql_type.arrow.clone();
        let to_operation = if self.is_partial { Operation::PartialFunction } else { Operation::Function };
        Scalar::call(to_operation(Arc::new(ScalarUDF::from(self))), operands.into(), sql_type)
    }
}

impl Scalar {
    /// The operands, if this is a call of a function with this name.
    pub(crate) fn as_function_call(&self, name: &str) -> Option<&[Self]> {
        match self.kind() {
            crate::ScalarKind::Call(Operation::Function(function) | Operation::PartialFunction(function), operands) => {
                (function.name() == name).then_some(operands)
            }
            _ => None,
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.identity.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> KernelResult<DataType> {
        Ok(self.identity.return_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> KernelResult<ColumnarValue> {
        let KernelIdentity { return_type, strict_count, .. } = &self.identity;
        if call.number_rows == 0 {
            return Ok(new_empty_array(return_type).into());
        }
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let row_count = if is_constant { 1 } else { call.number_rows };
        let arrays = convert_to_arrays(&call.args)?;
        let arguments = Arguments::new(arrays, row_count, *strict_count, return_type);
        let result = (self.function)(&arguments)?;
        // A loop that cannot fail skips its remaining rows once the statement is cancelled.
        arguments.cancellation.check()?;
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}
