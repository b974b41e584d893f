//! Calls of aggregate and window functions.

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, WindowUDF};

use crate::{Scalar, SqlType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub value: Scalar,
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// A call as it is written, with its operands bound but not yet converted.
#[derive(Clone, Debug, Default)]
pub struct AggregateSyntax {
    /// Empty for `count(*)`.
    pub arguments: Vec<Scalar>,
    pub is_distinct: bool,
    /// Boolean.
    pub filter: Option<Scalar>,
    /// ORDER BY among the arguments. The values are not yet keys.
    pub order_by: Vec<SortKey>,
    pub within_group: Vec<SortKey>,
    pub ignores_nulls: bool,
    /// Whether the call has an OVER clause.
    pub is_window: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AggregateFunction {
    Aggregate(Arc<AggregateUDF>),
    /// Only with an OVER clause.
    Window(Arc<WindowUDF>),
}

/// A call that DataFusion runs as it is: the arguments have the types that the function takes, and `sql_type` has the
/// Arrow type that it returns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    pub arguments: Vec<Scalar>,
    pub is_distinct: bool,
    pub filter: Option<Scalar>,
    /// The values are keys. Empty in a window.
    pub order_by: Vec<SortKey>,
    pub ignores_nulls: bool,
    pub sql_type: SqlType,
}

impl AggregateCall {
    /// Each scalar that is evaluated on the input rows.
    pub fn inputs(&self) -> impl Iterator<Item = &Scalar> {
        self.arguments.iter().chain(&self.filter).chain(self.order_by.iter().map(|key| &key.value))
    }

    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        self.arguments.iter_mut().chain(&mut self.filter).chain(self.order_by.iter_mut().map(|key| &mut key.value))
    }
}
