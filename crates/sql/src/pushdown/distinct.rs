//! Rewrites DISTINCT aggregates as two groupings. DataFusion's own keep a set for each group, which cannot spill.
//!
//! Each row is repeated once for each list of distinct values, and once for the other aggregates. The first grouping
//! removes the duplicates of each list, and the second aggregates what remains.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, LogicalPlan, LogicalPlanBuilder, Projection, lit, when};

/// They skip NULL, so a row that does not count can be given as one.
const SPLITTABLE_FUNCTIONS: [&str; 3] = ["count", "sum", "avg"];
/// They keep little state, which the first grouping has for each distinct value.
const LIGHT_FUNCTIONS: [&str; 7] = ["count", "sum", "avg", "min", "max", "bool_and", "bool_or"];
/// The work grows with the square of their number.
const MAX_VALUE_LISTS: usize = 16;
const COPY_COLUMN: &str = "copy#";

fn as_call(expr: &Expr) -> Option<(&AggregateFunction, &str)> {
    let Expr::Alias(alias) = expr else { return None };
    if let Expr::AggregateFunction(call) = &*alias.expr { Some((call, &alias.name)) } else { None }
}

/// The values that a DISTINCT call takes.
fn get_distinct_values(call: &AggregateFunction) -> Option<Expr> {
    let [argument] = &call.params.args[..] else { return None };
    if !call.params.distinct || !SPLITTABLE_FUNCTIONS.contains(&call.func.name()) || argument.is_volatile() {
        return None;
    }
    match &call.params.filter {
        Some(filter) => when((**filter).clone(), argument.clone()).end().ok(),
        None => Some(argument.clone()),
    }
}

fn refer_to(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

fn is_copy(index: usize) -> Expr {
    refer_to(COPY_COLUMN).eq(lit(index as i8))
}

fn call_on(function: Arc<AggregateUDF>, input_name: &str, filter: Option<Expr>) -> Expr {
    let (arguments, filter) = (vec![refer_to(input_name)], filter.map(Box::new));
    Expr::AggregateFunction(AggregateFunction::new_udf(function, arguments, false, filter, Vec::new(), None))
}

pub fn split_distinct_aggregates(aggregate: &Aggregate) -> Result<LogicalPlan> {
    // Copy 0 is for the aggregates without DISTINCT.
    let (mut value_lists, mut plain_calls, mut final_calls) = (Vec::new(), Vec::new(), Vec::new());
    let key_names = aggregate.schema.fields()[..aggregate.group_expr.len()].iter().map(|field| field.name());
    let keys: Vec<_> = key_names.map(|name| refer_to(name)).collect();
    let mut outputs = keys.clone();
    for expr in &aggregate.aggr_expr {
        match as_call(expr).map(|(call, name)| (call, name, get_distinct_values(call))) {
            Some((call, name, Some(values))) => {
                let index = value_lists.iter().position(|known| *known == values).unwrap_or(value_lists.len());
                value_lists.extend((index == value_lists.len()).then_some(values));
                final_calls.push(call_on(call.func.clone(), &format!("distinct#{index}"), None).alias(name));
                outputs.push(refer_to(name));
            }
            Some((call, name, None)) if LIGHT_FUNCTIONS.contains(&call.func.name()) => {
                let mut call = call.clone();
                call.params.filter = Some(Box::new(call.params.filter.map_or(is_copy(0), |own| own.and(is_copy(0)))));
                final_calls.push(call_on(first_value_udaf(), name, Some(is_copy(0))).alias(name));
                // Without keys there is a result even for no rows.
                outputs.push(match call.func.name() {
                    "count" => when(refer_to(name).is_null(), lit(0i64)).otherwise(refer_to(name))?.alias(name),
                    _ => refer_to(name),
                });
                plain_calls.push(Expr::AggregateFunction(call).alias(name));
            }
            _ => return Ok(LogicalPlan::Aggregate(aggregate.clone())),
        }
    }
    if !(1..=MAX_VALUE_LISTS).contains(&value_lists.len()) {
        return Ok(LogicalPlan::Aggregate(aggregate.clone()));
    }
    let first = remove_duplicates(aggregate, &keys, value_lists, plain_calls)?;
    let schema = &aggregate.schema;
    let second =
        LogicalPlan::Aggregate(Aggregate::try_new_with_schema(Arc::new(first), keys, final_calls, schema.clone())?);
    Projection::try_new_with_schema(outputs, Arc::new(second), schema.clone()).map(LogicalPlan::Projection)
}

fn remove_duplicates(
    aggregate: &Aggregate,
    keys: &[Expr],
    value_lists: Vec<Expr>,
    plain_calls: Vec<Expr>,
) -> Result<LogicalPlan> {
    let names: Vec<_> = (0..value_lists.len()).map(|index| format!("distinct#{index}")).collect();
    let values = value_lists.into_iter().zip(&names).map(|(values, name)| values.alias(name));
    let copies: Vec<_> = (i8::from(plain_calls.is_empty())..=names.len() as i8).map(ScalarValue::from).collect();
    if copies.len() == 1 {
        let first_keys = aggregate.group_expr.iter().cloned().chain(values).collect();
        return Aggregate::try_new(aggregate.input.clone(), first_keys, Vec::new()).map(LogicalPlan::Aggregate);
    }
    let mut passed: Vec<_> =
        plain_calls.iter().flat_map(Expr::column_refs).filter(|column| column.name != COPY_COLUMN).cloned().collect();
    passed.sort();
    passed.dedup();
    let copies = lit(ScalarValue::List(ScalarValue::new_list_nullable(&copies, &DataType::Int8))).alias(COPY_COLUMN);
    let inputs = aggregate.group_expr.iter().cloned().chain(values).chain(passed.into_iter().map(Expr::Column));
    let repeated = LogicalPlanBuilder::from(aggregate.input.clone())
        .project(inputs.chain([copies]))?
        .unnest_column(Column::new_unqualified(COPY_COLUMN))?;
    let mut first_keys = [keys, &[refer_to(COPY_COLUMN)]].concat();
    for (index, name) in names.iter().enumerate() {
        first_keys.push(when(is_copy(index + 1), refer_to(name)).end()?.alias(name));
    }
    Aggregate::try_new(Arc::new(repeated.build()?), first_keys, plain_calls).map(LogicalPlan::Aggregate)
}
