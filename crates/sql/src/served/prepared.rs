//! The logical plan of a request, and how it gets the values of its parameters.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF};
use shardmill_expr::{Context, SqlType};
use shardmill_planner::{Parameter, Statement, TableName};

use super::{Namespace, Request, Visible, parameters};
use crate::planning::{create_context, create_result_schema, plan_statement};
use crate::table::Table;
use crate::{Error, Result, Unfinished};

/// Folding can turn a short statement into large constants, which a cache must not keep.
const MAX_CACHED_CONSTANT_BYTES: usize = 64 << 10;

/// A statement, bound to the versions and the time at which it was prepared. Prepare it again for each execution.
#[derive(Clone)]
pub struct Prepared {
    pub(super) plan: Arc<Plan>,
    pub(super) datasets: Vec<Visible>,
}

impl Prepared {
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema.clone()
    }

    pub fn parameter_types(&self) -> &[SqlType] {
        &self.plan.parameter_types
    }

    /// Of each dataset that it reads.
    pub fn versions(&self) -> Vec<(String, u64)> {
        let snapshots = self.datasets.iter().map(Visible::snapshot);
        snapshots.map(|snapshot| (snapshot.dataset().name().to_owned(), snapshot.version())).collect()
    }

    pub fn unfinished(&self) -> &[Unfinished] {
        &self.plan.unfinished
    }
}

/// What a statement may read of its session.
#[derive(Default)]
struct SessionValues {
    functions: Vec<Arc<ScalarUDF>>,
    transaction_time: Option<DateTime<Utc>>,
}

impl SessionValues {
    fn create_context(&self, time_zone: &str) -> Context {
        create_context(time_zone).with_functions(&self.functions).with_transaction_time(self.transaction_time)
    }
}

pub(super) struct Plan {
    request: Request,
    statement: Arc<Statement>,
    tables: Vec<(TableName, Table)>,
    /// `None` if the statement reads neither its session nor the clock.
    session: Option<SessionValues>,
    pub logical: LogicalPlan,
    /// Otherwise the statement is planned again for the values of its parameters.
    pub takes_values_in_scans: bool,
    pub may_reorder_rows: bool,
    schema: SchemaRef,
    parameter_types: Vec<SqlType>,
    unfinished: Vec<Unfinished>,
    pub was_reused: AtomicBool,
    /// Whether an earlier execution has shown that it may be started and polled on an I/O thread.
    pub is_light: AtomicBool,
}

impl Plan {
    pub fn new(
        state: &SessionState,
        request: &Request,
        statement: Arc<Statement>,
        tables: Vec<(TableName, Table)>,
        namespace: &dyn Namespace,
    ) -> Result<Self> {
        let functions = namespace.create_system_functions();
        let session = SessionValues { functions, transaction_time: namespace.get_transaction_time() };
        let context = session.create_context(&request.time_zone);
        let plan_with = |types: &[SqlType]| {
            let parameters: Vec<_> = types.iter().cloned().map(Parameter::Typed).collect();
            plan_statement(state, &context, &statement, &tables, &parameters)
        };
        // Each parameter gets the stated type, else the type that its context needs. One that is folded away has none.
        let mut types: Vec<_> =
            request.parameter_types.iter().map(|stated| stated.clone().unwrap_or(SqlType::UNKNOWN)).collect();
        let mut planned = match plan_with(&types) {
            // Like text, a list of text can stand for another type.
            Err(Error::Statement(_)) if types.contains(&SqlType::TEXT.to_list()) => {
                types
                    .iter_mut()
                    .filter(|known| **known == SqlType::TEXT.to_list())
                    .for_each(|known| *known = SqlType::UNKNOWN);
                plan_with(&types)?
            }
            planned => planned?,
        };
        let inferred = &planned.plan.parameter_types;
        types.resize(types.len().max(inferred.len()), SqlType::UNKNOWN);
        if types.iter().any(SqlType::is_unknown) {
            for (index, sql_type) in types.iter_mut().enumerate().filter(|(_, sql_type)| sql_type.is_unknown()) {
                *sql_type = inferred.get(index).cloned().flatten().unwrap_or(SqlType::UNKNOWN);
            }
            planned = plan_with(&types)?;
        }
        Ok(Self {
            request: request.clone(),
            session: context.has_read_clock().then_some(session),
            takes_values_in_scans: types.is_empty()
                || (planned.plan.takes_values_in_scans && parameters::can_bind_in_scans(&planned.plan.logical)),
            may_reorder_rows: planned.plan.may_reorder_rows,
            schema: create_result_schema(&planned.plan),
            parameter_types: types,
            unfinished: Unfinished::read_by(&planned),
            logical: planned.plan.logical,
            statement,
            tables,
            was_reused: AtomicBool::new(false),
            is_light: AtomicBool::new(false),
        })
    }

    pub fn has_parameters(&self) -> bool {
        !self.parameter_types.is_empty()
    }

    pub fn is_cacheable(&self) -> bool {
        let mut constant_bytes = 0;
        let mut exceeds_limit = |expr: &Expr| {
            constant_bytes += expr.as_literal().map_or(0, ScalarValue::size);
            Ok(constant_bytes > MAX_CACHED_CONSTANT_BYTES)
        };
        let has_large_constants = |node: &LogicalPlan| {
            Ok(node.expressions().iter().any(|expr| expr.exists(&mut exceeds_limit).unwrap_or(true)))
        };
        self.session.is_none() && matches!(self.logical.exists(has_large_constants), Ok(false))
    }

    pub fn bind_parameters(&self, state: &SessionState, values: Vec<ScalarValue>) -> Result<Cow<'_, LogicalPlan>> {
        let (expected_count, given_count) = (self.parameter_types.len(), values.len());
        if given_count != expected_count {
            let message = format!("the statement takes {expected_count} parameters, but {given_count} were given");
            return Err(Error::Statement(message));
        }
        if values.is_empty() {
            return Ok(Cow::Borrowed(&self.logical));
        }
        let context =
            self.session.as_ref().unwrap_or(&SessionValues::default()).create_context(&self.request.time_zone);
        let to_literal =
            |(value, sql_type)| parameters::create_literal(&context, value, sql_type, self.request.is_postgres);
        let literals = values.into_iter().zip(&self.parameter_types).map(to_literal).collect::<Result<Vec<_>>>()?;
        if self.takes_values_in_scans {
            // A value that its type cannot hold stays a cast, which reports the failure.
            let evaluate = |literal: shardmill_expr::Scalar| match literal.as_literal() {
                Some(_) => Ok(literal),
                None => shardmill_expr::evaluate_constant(&literal).map(shardmill_expr::Scalar::literal),
            };
            let literals = literals.into_iter().map(evaluate).collect::<Result<Vec<_>, _>>()?;
            return parameters::bind_in_scans(self.logical.clone(), &literals).map(Cow::Owned);
        }
        let values: Vec<_> = literals.into_iter().map(Parameter::Value).collect();
        Ok(Cow::Owned(plan_statement(state, &context, &self.statement, &self.tables, &values)?.plan.logical))
    }
}
