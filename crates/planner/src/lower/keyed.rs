//! Lowers the operators that group or sort by keys: aggregations, windows, and ORDER BY with its limit.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::expr::{self, NullTreatment, WindowFunctionParams};
use datafusion::logical_expr::{
    self as logical, Expr, LogicalPlan, SortExpr, WindowFrame, WindowFunctionDefinition, lit,
};
use shardmill_expr::{AggregateCall, AggregateFunction, Column, Result, Scalar, SortKey};

use super::{Lowerer, add_inputs, create_field, create_schema};
use crate::relation::{ColumnSet, Relation, WindowSpec, collect_column_ids};

/// A sort that keeps more rows than this must be able to spill, which DataFusion's top-k heap cannot.
const MAX_TOP_ROWS: usize = 1_000_000;

impl Lowerer<'_> {
    fn lower_sort_keys(&mut self, keys: &[SortKey]) -> Result<Vec<SortExpr>> {
        Ok(to_sort_exprs(keys, self.lower_scalars(keys.iter().map(|key| &key.value))?))
    }

    pub(super) fn lower_aggregate(
        &mut self,
        input: &Relation,
        keys: &[(Column, Scalar)],
        calls: &[(Column, AggregateCall)],
        needed: &ColumnSet,
    ) -> Result<LogicalPlan> {
        let calls: Vec<_> = calls.iter().filter(|(column, _)| needed.contains(&column.id)).collect();
        if keys.is_empty() && calls.is_empty() {
            return self.lower(&Relation::unit(), needed, None);
        }
        let inputs = keys.iter().map(|(_, key)| key).chain(calls.iter().flat_map(|(_, call)| call.inputs()));
        let input = self.lower(input, &collect_column_ids(inputs), None)?;
        let (mut group_exprs, mut aggregate_exprs, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        for (column, key) in keys {
            let name = self.define_name(column);
            fields.push(create_field(&name, key.arrow_type()));
            group_exprs.push(self.lower_scalar(key)?.alias(name.name));
        }
        for (column, call) in calls {
            let AggregateFunction::Aggregate(function) = &call.function else {
                return shardmill_expr::invalid!("the window function {} needs an OVER clause", column.name);
            };
            let aggregate = expr::AggregateFunction::new_udf(
                function.clone(),
                self.lower_scalars(&call.arguments)?,
                call.is_distinct,
                self.lower_scalars(&call.filter)?.pop().map(Box::new),
                self.lower_sort_keys(&call.order_by)?,
                call.ignores_nulls.then_some(NullTreatment::IgnoreNulls),
            );
            let name = self.define_name(column);
            fields.push(create_field(&name, &call.sql_type.arrow));
            aggregate_exprs.push(Expr::AggregateFunction(aggregate).alias(name.name));
        }
        let schema = create_schema(fields)?;
        Ok(LogicalPlan::Aggregate(logical::Aggregate::try_new_with_schema(
            Arc::new(input),
            group_exprs,
            aggregate_exprs,
            schema,
        )?))
    }

    pub(super) fn lower_window(
        &mut self,
        input: &Relation,
        spec: &WindowSpec,
        calls: &[(Column, AggregateCall, WindowFrame)],
        needed: &ColumnSet,
    ) -> Result<LogicalPlan> {
        let calls: Vec<_> = calls.iter().filter(|(column, ..)| needed.contains(&column.id)).collect();
        if calls.is_empty() {
            return self.lower(input, needed, None);
        }
        let mut seen = HashSet::new();
        let partition_by: Vec<_> =
            spec.partition_by.iter().filter(|key| key.as_literal().is_none() && seen.insert(*key)).collect();
        let keys: Vec<_> = partition_by.iter().copied().chain(spec.order_by.iter().map(|key| &key.value)).collect();
        let needed = add_inputs(needed, calls.iter().flat_map(|(_, call, _)| call.inputs()));
        let (input, mut partition_exprs) = self.lower_with_keys(input, &needed, keys)?;
        let order_exprs = to_sort_exprs(&spec.order_by, partition_exprs.split_off(partition_by.len()));
        let mut exprs = Vec::new();
        let mut fields: Vec<_> =
            input.schema().iter().map(|(qualifier, field)| (qualifier.cloned(), field.clone())).collect();
        for (column, call, frame) in calls {
            let fun = match &call.function {
                AggregateFunction::Aggregate(function) => WindowFunctionDefinition::AggregateUDF(function.clone()),
                AggregateFunction::Window(function) => WindowFunctionDefinition::WindowUDF(function.clone()),
            };
            let params = WindowFunctionParams {
                args: self.lower_scalars(&call.arguments)?,
                partition_by: partition_exprs.clone(),
                order_by: order_exprs.clone(),
                window_frame: frame.clone(),
                filter: self.lower_scalars(&call.filter)?.pop().map(Box::new),
                null_treatment: call.ignores_nulls.then_some(NullTreatment::IgnoreNulls),
                distinct: call.is_distinct,
            };
            let name = self.define_name(column);
            fields.push(create_field(&name, &call.sql_type.arrow));
            exprs.push(Expr::WindowFunction(Box::new(expr::WindowFunction { fun, params })).alias(name.name));
        }
        Ok(LogicalPlan::Window(logical::Window::try_new_with_schema(exprs, Arc::new(input), create_schema(fields)?)?))
    }

    pub(super) fn lower_slice(
        &mut self,
        input: &Relation,
        order_by: &[SortKey],
        offset: usize,
        limit: Option<usize>,
        needed: &ColumnSet,
    ) -> Result<LogicalPlan> {
        if limit == Some(0) {
            return self.lower_values(
                &Vec::from_iter(input.collect_output_columns().into_iter().cloned()),
                &[],
                needed,
            );
        }
        let fetch = limit.map(|limit| limit.saturating_add(offset)).filter(|&fetch| fetch <= i64::MAX as usize);
        let mut seen = HashSet::new();
        let order_by: Vec<_> = order_by
            .iter()
            .filter(|key| key.value.as_literal().is_none() && seen.insert(&key.value))
            .cloned()
            .collect();
        let plan = if order_by.is_empty() {
            self.lower(input, needed, fetch)?
        } else {
            let (input, exprs) = self.lower_with_keys(input, needed, order_by.iter().map(|key| &key.value))?;
            let fetch = fetch.filter(|&fetch| fetch <= MAX_TOP_ROWS);
            let sort = LogicalPlan::Sort(logical::Sort {
                expr: to_sort_exprs(&order_by, exprs),
                input: Arc::new(input),
                fetch,
            });
            if offset == 0 && fetch == limit {
                return Ok(sort);
            }
            sort
        };
        let to_expr = |count: usize| Box::new(lit(i64::try_from(count).unwrap_or(i64::MAX)));
        let (skip, fetch) = ((offset > 0).then(|| to_expr(offset)), fetch.and(limit).map(to_expr));
        Ok(LogicalPlan::Limit(logical::Limit { skip, fetch, input: Arc::new(plan) }))
    }
}

fn to_sort_exprs(keys: &[SortKey], exprs: Vec<Expr>) -> Vec<SortExpr> {
    keys.iter().zip(exprs).map(|(key, expr)| expr.sort(!key.is_descending, key.nulls_first)).collect()
}
