//! Orders the tables of a run of inner joins so that each joins on a condition, and gives each its own filters.

use datafusion::logical_expr::Operator;
use shardmill_expr::{Operation, Scalar, ScalarKind};

use super::filters::push_filters;
use super::predicates::{copy_across_equalities, derive_partial_condition, normalize_conditions};
use crate::relation::{ColumnSet, JoinKind, Relation, uses_any, uses_only};

/// A condition reaches this many equalities away.
const COPY_ROUNDS: usize = 2;

fn flatten(relation: Relation, inputs: &mut Vec<Relation>, conditions: &mut Vec<Scalar>) {
    match relation {
        Relation::Join { kind: JoinKind::Inner, left, right, conditions: own } => {
            flatten(*left, inputs, conditions);
            flatten(*right, inputs, conditions);
            conditions.extend(own);
        }
        Relation::Filter { input, conditions: own } if !own.iter().any(Scalar::is_volatile) => {
            flatten(*input, inputs, conditions);
            conditions.extend(own);
        }
        other => inputs.push(other),
    }
}

/// The sides of an equality that a hash join can use, in the order of `left_ids` and `right_ids`.
pub fn split_join_key<'s>(
    condition: &'s Scalar,
    left_ids: &ColumnSet,
    right_ids: &ColumnSet,
) -> Option<(&'s Scalar, &'s Scalar)> {
    let ScalarKind::Call(Operation::Binary(Operator::Eq | Operator::IsNotDistinctFrom), sides) = condition.kind()
    else {
        return None;
    };
    let is_from = |side: &Scalar, ids: &ColumnSet| uses_any(side, ids) && uses_only(side, ids) && !side.is_volatile();
    [(&sides[0], &sides[1]), (&sides[1], &sides[0])]
        .into_iter()
        .find(|(left, right)| is_from(left, left_ids) && is_from(right, right_ids))
}

/// The written order is kept, except that a table waits until a condition connects it.
pub fn order_inner_joins(relation: Relation, outer_conditions: Vec<Scalar>) -> Relation {
    let (mut inputs, mut conditions) = (Vec::new(), Vec::new());
    flatten(relation, &mut inputs, &mut conditions);
    conditions.extend(outer_conditions);
    let volatile: Vec<_> = conditions.extract_if(.., |condition| condition.is_volatile()).collect();
    conditions = normalize_conditions(conditions);
    for _ in 0..COPY_ROUNDS {
        conditions.extend(copy_across_equalities(&conditions, &conditions));
        conditions = normalize_conditions(conditions);
    }

    let mut pending: Vec<_> =
        conditions.into_iter().map(|condition| (condition.collect_column_ids(), condition)).collect();
    let take_covered = |pending: &mut Vec<(ColumnSet, Scalar)>, ids: &ColumnSet| -> Vec<Scalar> {
        pending.extract_if(.., |(used_ids, _)| used_ids.is_subset(ids)).map(|(_, condition)| condition).collect()
    };
    let mut tables = Vec::new();
    for input in inputs {
        let ids = input.collect_output_ids();
        let mut own = take_covered(&mut pending, &ids);
        own.extend(pending.iter().filter_map(|(_, condition)| derive_partial_condition(condition, &ids)));
        tables.push((push_filters(input, own), ids));
    }

    let (mut joined, mut joined_ids) = tables.remove(0);
    while !tables.is_empty() {
        let connects = |(used_ids, _): &&(ColumnSet, Scalar), ids: &ColumnSet| {
            used_ids.iter().all(|id| joined_ids.contains(id) || ids.contains(id))
        };
        let has_key = |(_, ids): &(Relation, ColumnSet)| {
            let mut connecting = pending.iter().filter(|condition| connects(condition, ids));
            connecting.any(|(_, condition)| split_join_key(condition, &joined_ids, ids).is_some())
        };
        let has_condition =
            |(_, ids): &(Relation, ColumnSet)| pending.iter().any(|condition| connects(&condition, ids));
        let next_index = tables.iter().position(has_key).or_else(|| tables.iter().position(has_condition));
        let (table, ids) = tables.remove(next_index.unwrap_or(0));
        joined_ids.extend(ids);
        joined = joined.join(JoinKind::Inner, table, take_covered(&mut pending, &joined_ids));
    }
    joined.filter(pending.into_iter().map(|(_, condition)| condition).chain(volatile))
}
