//! Values that must be known while planning, where the statement may have a parameter.
//!
//! Such a statement is planned once for the types of its result, and again for the values of each execution.

use datafusion::common::ScalarValue;
use shardmill_expr::{AggregateSyntax, Error, Result, Scalar, ScalarKind, evaluate_constant, unsupported};

use super::Binder;
use crate::graph::as_scalar_subquery;

fn as_parameter(value: &Scalar) -> Option<usize> {
    match value.kind() {
        ScalarKind::Parameter(index) if as_scalar_subquery(value).is_none() => Some(*index),
        _ => None,
    }
}

impl Binder<'_> {
    /// The value of a scalar. `None` if it waits for the values of parameters.
    pub(super) fn evaluate_constant(&mut self, value: &Scalar, usage: &str) -> Result<Option<ScalarValue>> {
        if value.is_constant() {
            return Ok(Some(evaluate_constant(value)?));
        }
        let mut is_variable = false;
        value.visit_leaves(&mut |leaf| is_variable |= leaf.as_column().is_some() || as_scalar_subquery(leaf).is_some());
        if is_variable {
            return unsupported!("a column or a subquery as {usage}");
        }
        value.visit_leaves(&mut |leaf| self.constant_parameters.extend(as_parameter(leaf).map(|_| leaf.clone())));
        Ok(None)
    }

    /// Replaces a parameter by some literal if `call` takes only a literal there, as `date_trunc` does for its unit.
    fn substitute_constant_parameter(
        &mut self,
        arguments: &mut [Scalar],
        call: impl Fn(Vec<Scalar>) -> Result<Scalar>,
    ) {
        let has_parameter = arguments.iter().any(|argument| as_parameter(argument).is_some());
        if !has_parameter || !matches!(call(arguments.to_vec()), Err(Error::Unsupported(_))) {
            return;
        }
        // Of all units, `second` gives the widest type.
        for sample in [Scalar::text("second"), Scalar::literal(0.5), Scalar::literal(1i64)] {
            for position in 0..arguments.len() {
                let Some(index) = as_parameter(&arguments[position]) else { continue };
                let parameter = std::mem::replace(&mut arguments[position], sample.clone());
                if call(arguments.to_vec()).is_ok() {
                    self.constant_parameters.push(Scalar::parameter(index, sample.sql_type().clone()));
                    return;
                }
                arguments[position] = parameter;
            }
        }
    }

    pub(super) fn call_function(&mut self, name: &str, mut arguments: Vec<Scalar>) -> Result<Scalar> {
        let context = self.context;
        self.substitute_constant_parameter(&mut arguments, |arguments| context.call_function(name, arguments));
        context.call_function(name, arguments)
    }

    pub(super) fn prepare_aggregate(&mut self, name: &str, mut syntax: AggregateSyntax) -> AggregateSyntax {
        let (context, mut arguments) = (self.context, std::mem::take(&mut syntax.arguments));
        self.substitute_constant_parameter(&mut arguments, |arguments| {
            context.call_aggregate(name, AggregateSyntax { arguments, ..syntax.clone() }, &mut |call| {
                Scalar::null(&call.sql_type)
            })
        });
        AggregateSyntax { arguments, ..syntax }
    }
}
