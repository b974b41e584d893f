//! Aggregate and window functions.

mod buffered;
mod call;
mod checked_sum;
mod collector;
mod float_aggregate;
mod float_summary;
mod numeric;
mod ordered;
mod window;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::AggregateUDF;

use self::buffered::WindowAggregate;
pub use self::call::{AggregateCall, AggregateFunction, AggregateSyntax, SortKey};
use crate::function::{Call, coerce_to_signature};
use crate::registry::index_by_name;
use crate::{Context, Result, Scalar, SqlType, invalid, unsupported};

/// The names of a function, separated by spaces, and the code that binds a call of it.
type Definition = (&'static str, fn(&mut Binder) -> Result<Scalar>);

static DEFINITIONS: LazyLock<HashMap<&str, Definition>> = LazyLock::new(|| {
    let definitions = [numeric::FUNCTIONS, ordered::FUNCTIONS].into_iter().flatten();
    definitions.flat_map(|definition| definition.0.split(' ').map(|name| (name, *definition))).collect()
});

static DELEGATED_FUNCTIONS: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
    index_by_name(SessionStateDefaults::default_aggregate_functions(), |function| (function.name(), function.aliases()))
});

pub(crate) fn list_names() -> impl Iterator<Item = &'static str> {
    DEFINITIONS.keys().copied().chain(DELEGATED_FUNCTIONS.keys().chain(window::FUNCTIONS.keys()).map(String::as_str))
}

/// A call that is being bound.
struct Binder<'a> {
    /// It has the arguments, which `syntax` therefore lacks.
    call: Call<'a>,
    syntax: AggregateSyntax,
    add_call: &'a mut dyn FnMut(AggregateCall) -> Scalar,
}

impl Context {
    /// Whether a call of `name` without OVER is an aggregate.
    pub fn is_aggregate(&self, name: &str) -> bool {
        DEFINITIONS.contains_key(name) || DELEGATED_FUNCTIONS.contains_key(name)
    }

    /// An aggregate or window function. `add_call` returns the column that holds the result of a call. It may be used
    /// several times, and the result may be any scalar over those columns. With an OVER clause, and for `lag` and
    /// `lead` only, it may also use the arguments themselves.
    pub fn call_aggregate(
        &self,
        name: &str,
        mut syntax: AggregateSyntax,
        add_call: &mut dyn FnMut(AggregateCall) -> Scalar,
    ) -> Result<Scalar> {
        let call = Call::new(self, name, std::mem::take(&mut syntax.arguments));
        let mut binder = Binder { call, syntax, add_call };
        if binder.syntax.is_window && window::FUNCTIONS.contains_key(name) {
            return binder.bind_window_function();
        }
        if !self.is_aggregate(name) {
            return match self.call_function(name, binder.call.arguments.clone()) {
                Ok(_) => invalid!("{name} is not an aggregate or window function"),
                Err(error) => Err(error),
            };
        }
        if !binder.syntax.within_group.is_empty() && !ordered::takes_within_group(name) {
            return invalid!("{name} does not take WITHIN GROUP");
        }
        match DEFINITIONS.get(name) {
            Some((_, bind)) => bind(&mut binder),
            None => binder.delegate(name, binder.call.arguments.clone()),
        }
    }
}

impl Binder<'_> {
    /// Adds a call that has the FILTER of this one.
    fn add_aggregate(
        &mut self,
        function: Arc<AggregateUDF>,
        arguments: Vec<Scalar>,
        is_distinct: bool,
        sql_type: SqlType,
    ) -> Scalar {
        // DataFusion evaluates the arguments also on the rows that the filter excludes.
        let guard_argument = |argument: Scalar| match &self.syntax.filter {
            Some(filter) if argument.may_fail() => {
                Scalar::case([(filter.clone(), argument.clone())], Scalar::null(argument.sql_type()))
            }
            _ => argument,
        };
        let arguments = arguments
            .into_iter()
            .map(|argument| guard_argument(if is_distinct { argument.to_key() } else { argument }))
            .collect();
        let function = if self.syntax.is_window { WindowAggregate::wrap(function, false) } else { function };
        (self.add_call)(AggregateCall {
            function: AggregateFunction::Aggregate(function),
            arguments,
            is_distinct,
            filter: self.syntax.filter.clone(),
            order_by: Vec::new(),
            ignores_nulls: false,
            sql_type,
        })
    }

    /// Calls one of DataFusion's aggregates, whose result does not depend on the order of rows.
    fn delegate(&mut self, name: &str, arguments: Vec<Scalar>) -> Result<Scalar> {
        let call = self.call.with_arguments(arguments);
        let function = DELEGATED_FUNCTIONS.get(name).ok_or_else(|| call.report_unknown_name())?;
        // Some of DataFusion's aggregates ignore DISTINCT where it matters.
        if self.syntax.is_distinct && !matches!(name, "bit_and" | "bit_or" | "bit_xor" | "approx_distinct") {
            return unsupported!("DISTINCT in {}", call.name);
        }
        let (arguments, fields) = coerce_to_signature(&call, function.as_ref())?;
        let data_type = function.return_field(&fields).map_err(|_| call.report_mismatch())?.data_type().clone();
        let function =
            if self.syntax.is_window { WindowAggregate::wrap(function.clone(), true) } else { function.clone() };
        let arguments = arguments.iter().map(Scalar::to_key).collect();
        let result = self.add_aggregate(
            function,
            arguments,
            self.syntax.is_distinct && name == "bit_xor",
            SqlType::new(data_type),
        );
        Ok(call.context.normalize(result))
    }
}
