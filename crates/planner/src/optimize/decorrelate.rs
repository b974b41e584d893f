//! Turns each join whose right side refers to its left side into an ordinary join.
//!
//! Joins are taken from the outside in, so the left side never has free columns. Where the correlation is confined to
//! operators that can be moved above the join, they are moved. Any other subquery is evaluated for all distinct values
//! of the outer columns at once: see [`super::domain`].

use datafusion::common::ScalarValue;
use shardmill_expr::{AggregateCall, AggregateFunction, Column, Result, Scalar};

use super::domain::Domain;
use super::predicates::try_substitute;
use crate::graph::QueryGraph;
use crate::limits;
use crate::relation::{ColumnSet, JoinKind, Relation, uses_any};

pub fn decorrelate(graph: &mut QueryGraph, mut relation: Relation) -> Result<Relation> {
    if let Relation::Join { kind, left, right, conditions } = relation {
        let left = decorrelate(graph, *left)?;
        return decorrelate_join(graph, kind, left, *right, conditions);
    }
    for input in relation.inputs_mut() {
        *input = decorrelate(graph, std::mem::take(input))?;
    }
    Ok(relation)
}

/// `left` is decorrelated already.
fn decorrelate_join(
    graph: &mut QueryGraph,
    kind: JoinKind,
    left: Relation,
    right: Relation,
    mut conditions: Vec<Scalar>,
) -> Result<Relation> {
    let outer_ids = left.collect_output_ids();
    if !right.refers_to(&outer_ids) {
        return Ok(left.join(kind, decorrelate(graph, right)?, conditions));
    }
    let always_matches = kind == JoinKind::Left && conditions.is_empty() && right.has_exactly_one_row();
    if kind == JoinKind::Inner || always_matches {
        return Ok(decorrelate_product(graph, left, right)?.filter(conditions));
    }
    let right = match right {
        Relation::Unnest { input, lists, .. } if kind == JoinKind::Left && conditions.is_empty() && input.is_unit() => {
            return Ok(Relation::Unnest { input: Box::new(left), lists, keeps_empty: true });
        }
        right if kind == JoinKind::Left => right,
        right => simplify_for_existence(right, &mut conditions),
    };
    let (mut filtered, mut correlated) = (right.clone(), Vec::new());
    pull_conditions(&mut filtered, &outer_ids, &mut correlated);
    if !filtered.refers_to(&outer_ids) {
        correlated.extend(conditions);
        return Ok(left.join(kind, decorrelate(graph, filtered)?, correlated));
    }
    join_through_domain(graph, kind, left, right, conditions)
}

/// Each row of `left` with each row that `right` has for it.
fn decorrelate_product(graph: &mut QueryGraph, left: Relation, right: Relation) -> Result<Relation> {
    if !right.refers_to(&left.collect_output_ids()) {
        return Ok(left.join(JoinKind::Inner, decorrelate(graph, right)?, []));
    }
    match right {
        Relation::Filter { input, conditions } => Ok(decorrelate_product(graph, left, *input)?.filter(conditions)),
        Relation::Map { input, computed } => Ok(decorrelate_product(graph, left, *input)?.map(computed)),
        Relation::Unnest { input, lists, keeps_empty } => {
            Ok(Relation::Unnest { input: Box::new(decorrelate_product(graph, left, *input)?), lists, keeps_empty })
        }
        Relation::Join { kind, left: first, right: second, conditions }
            if kind == JoinKind::Inner || (kind != JoinKind::Full && first.has_exactly_one_row()) =>
        {
            let left = decorrelate_product(graph, left, *first)?;
            decorrelate_join(graph, kind, left, *second, conditions)
        }
        // Grouped by the outer values, it has no row where it has no input. A count must then be 0, not NULL.
        Relation::Aggregate { input, keys, mut calls } if keys.is_empty() => {
            let mut defaults = Vec::new();
            for (column, call) in &mut calls {
                let default = get_result_for_no_rows(call)?;
                if !default.is_null() {
                    let result = Scalar::column(column);
                    let original = std::mem::replace(column, graph.create_column_for(&result));
                    defaults.push((original, Scalar::column(column).coalesce(&[Scalar::literal(default)])));
                }
            }
            let (mut left, aggregate) = (left, input.aggregate(keys, calls));
            let mut domain = Domain::new(graph, &mut left, &aggregate);
            let (grouped, values) = domain.group_by_outer_values(aggregate)?;
            let conditions = domain.match_outer_values(&values);
            Ok(left.join(JoinKind::Left, decorrelate(graph, grouped)?, conditions).map(defaults))
        }
        right => join_through_domain(graph, JoinKind::Inner, left, right, Vec::new()),
    }
}

fn get_result_for_no_rows(call: &AggregateCall) -> Result<ScalarValue> {
    Ok(match &call.function {
        AggregateFunction::Aggregate(function) if ["approx_distinct", "regr_count"].contains(&function.name()) => {
            ScalarValue::new_zero(&call.sql_type.arrow)?
        }
        AggregateFunction::Aggregate(function) => function.default_value(&call.sql_type.arrow)?,
        AggregateFunction::Window(_) => ScalarValue::Null,
    })
}

fn join_through_domain(
    graph: &mut QueryGraph,
    kind: JoinKind,
    mut left: Relation,
    right: Relation,
    conditions: Vec<Scalar>,
) -> Result<Relation> {
    let mut domain = Domain::new(graph, &mut left, &right);
    let (right, values) = domain.push_into(right, Vec::new())?;
    let conditions = domain.match_outer_values(&values).into_iter().chain(conditions);
    limits::PLAN_DEPTH.check(right.measure_depth())?;
    Ok(left.join(kind, decorrelate(graph, right)?, conditions))
}

/// Drops the operators that make no difference to whether some row passes `conditions`.
fn simplify_for_existence(relation: Relation, conditions: &mut Vec<Scalar>) -> Relation {
    match relation {
        Relation::Slice { input, offset: 0, limit: None | Some(1..), .. } if conditions.is_empty() => {
            simplify_for_existence(*input, conditions)
        }
        Relation::Map { input, computed } => match inline_columns(conditions, &computed) {
            Some(inlined) => {
                *conditions = inlined;
                simplify_for_existence(*input, conditions)
            }
            None => input.map(computed),
        },
        other => other,
    }
}

fn inline_columns(conditions: &[Scalar], computed: &[(Column, Scalar)]) -> Option<Vec<Scalar>> {
    let definitions = computed.iter().map(|(column, value)| (column.id, value.clone())).collect();
    conditions.iter().map(|condition| try_substitute(condition, &definitions)).collect()
}

/// Moves the conditions on `outer_ids` to `pulled`, from wherever they could as well be tested on the result.
fn pull_conditions(relation: &mut Relation, outer_ids: &ColumnSet, pulled: &mut Vec<Scalar>) {
    match relation {
        Relation::Filter { input, conditions } => {
            pull_conditions(input, outer_ids, pulled);
            pulled.extend(conditions.extract_if(.., |condition| uses_any(condition, outer_ids)));
        }
        Relation::Join { kind: JoinKind::Inner, left, right, conditions } => {
            pull_conditions(left, outer_ids, pulled);
            pull_conditions(right, outer_ids, pulled);
            pulled.extend(conditions.extract_if(.., |condition| uses_any(condition, outer_ids)));
        }
        Relation::Join { kind: JoinKind::Full, .. } => {}
        Relation::Join { left: input, .. } | Relation::Map { input, .. } | Relation::Unnest { input, .. } => {
            pull_conditions(input, outer_ids, pulled);
        }
        _ => {}
    }
}
