//! Functions that exist only with an OVER clause.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

use super::{AggregateCall, AggregateFunction, Binder};
use crate::kernel::KernelResult;
use crate::registry::index_by_name;
use crate::{Result, Scalar, SqlType, invalid, unsupported};

pub(super) static FUNCTIONS: LazyLock<HashMap<String, Arc<WindowUDF>>> = LazyLock::new(|| {
    index_by_name(SessionStateDefaults::default_window_functions(), |function| (function.name(), function.aliases()))
});

impl Binder<'_> {
    pub(super) fn bind_window_function(&mut self) -> Result<Scalar> {
        let (name, syntax) = (self.call.name, &self.syntax);
        if syntax.is_distinct
            || syntax.filter.is_some()
            || !syntax.order_by.is_empty()
            || !syntax.within_group.is_empty()
        {
            return invalid!(
                "the window function {name} takes no DISTINCT, FILTER, WITHIN GROUP or ORDER BY among its arguments"
            );
        }
        let unsigned = SqlType::new(DataType::UInt64);
        let (arguments, sql_type) = match (name, &self.call.arguments[..]) {
            ("lag" | "lead", _) => return self.bind_shift(),
            ("row_number" | "rank" | "dense_rank", []) => (Vec::new(), unsigned),
            ("percent_rank" | "cume_dist", []) => (Vec::new(), SqlType::DOUBLE),
            ("ntile", [count]) => (vec![self.read_positive_constant(count)?], unsigned),
            ("first_value" | "last_value", [value]) => {
                (vec![value.to_column_value()], value.to_column_value().sql_type().clone())
            }
            ("nth_value", [value, position]) => (
                vec![value.to_column_value(), self.read_positive_constant(position)?],
                value.to_column_value().sql_type().clone(),
            ),
            _ => return Err(self.call.report_mismatch()),
        };
        let result = self.add_window(FUNCTIONS[name].clone(), arguments, sql_type);
        Ok(self.call.context.normalize(result))
    }

    fn read_positive_constant(&self, argument: &Scalar) -> Result<Scalar> {
        match self.call.coerce_argument(argument, &SqlType::BIGINT)?.as_integer() {
            Some(number @ 1..) => Ok(Scalar::literal(number)),
            Some(number) => invalid!("the count of {} must be positive, not {number}", self.call.name),
            None => unsupported!("{} with a count that is not a constant integer", self.call.name),
        }
    }

    fn add_window(&mut self, function: Arc<WindowUDF>, arguments: Vec<Scalar>, sql_type: SqlType) -> Scalar {
        let (function, ignores_nulls) = (AggregateFunction::Window(function), self.syntax.ignores_nulls);
        (self.add_call)(AggregateCall {
            function,
            arguments,
            is_distinct: false,
            filter: None,
            order_by: Vec::new(),
            ignores_nulls,
            sql_type,
        })
    }

    fn bind_shift(&mut self) -> Result<Scalar> {
        let (call, no_default) = (&self.call, Scalar::unknown(None));
        let (value, offset, default) = match &call.arguments[..] {
            [value] => (value, Scalar::literal(1i64), &no_default),
            [value, offset] => (value, call.coerce_argument(offset, &SqlType::BIGINT)?, &no_default),
            [value, offset, default] => (value, call.coerce_argument(offset, &SqlType::BIGINT)?, default),
            _ => return Err(call.report_mismatch()),
        };
        let mut arguments = call.context.unify(vec![value.clone(), default.clone()], call.name)?;
        // DataFusion's functions stream, but read the offset and the default only from literals.
        let is_constant = arguments[1].as_literal().is_some()
            && offset.as_integer().is_some_and(|offset| i32::try_from(offset).is_ok() && offset != 0);
        if !is_constant && self.syntax.ignores_nulls {
            return unsupported!(
                "IGNORE NULLS in {} with an offset of zero, or an offset or default that is not constant",
                call.name
            );
        }
        let shift = Shift { is_lag: call.name == "lag", signature: Signature::any(3, Volatility::Immutable) };
        let function = if is_constant { FUNCTIONS[call.name].clone() } else { Arc::new(shift.into()) };
        arguments.insert(1, offset);
        let sql_type = arguments[0].sql_type().clone();
        Ok(self.add_window(function, arguments, sql_type))
    }
}

/// `lag` or `lead` whose offset and default are evaluated for each row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Shift {
    is_lag: bool,
    signature: Signature,
}

impl WindowUDFImpl for Shift {
    fn name(&self) -> &str {
        if self.is_lag { "variable_lag" } else { "variable_lead" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, call: WindowUDFFieldArgs) -> KernelResult<FieldRef> {
        Ok(Arc::new(Field::new(call.name(), call.input_fields()[0].data_type().clone(), true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> KernelResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for Shift {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], row_count: usize) -> KernelResult {
        let values_then_defaults = arrow::compute::concat(&[&arguments[0], &arguments[2]])?;
        let sources = arguments[1].as_primitive::<Int64Type>().iter().enumerate().map(|(index, offset)| {
            let source = if self.is_lag {
                index.checked_sub_signed(offset? as isize)
            } else {
                index.checked_add_signed(offset? as isize)
            };
            Some(source.filter(|source| *source < row_count).unwrap_or(row_count + index) as u64)
        });
        Ok(take(&values_then_defaults, &sources.collect::<UInt64Array>(), None)?)
    }
}
