//! Moves each condition as far down as it can go, so that it reaches the index of its table.

use shardmill_expr::{Column, Operation, Scalar};

use super::inner_joins::order_inner_joins;
use super::predicates::{copy_across_equalities, normalize_conditions, rejects_nulls, try_substitute};
use crate::relation::{ColumnSet, JoinKind, Relation, Replacements, uses_any, uses_only};

/// `relation`, filtered by `conditions`, none of which is volatile. Earlier conditions stay earlier, as guards.
pub fn push_filters(mut relation: Relation, conditions: Vec<Scalar>) -> Relation {
    let mut conditions = normalize_conditions(conditions);
    if conditions.iter().any(|condition| condition.as_literal().is_some()) {
        return Relation::Values {
            columns: relation.collect_output_columns().into_iter().cloned().collect(),
            rows: Vec::new(),
        };
    }
    let pushed = match relation {
        Relation::Filter { input, conditions: mut own } => {
            let volatile: Vec<_> = own.extract_if(.., |condition| condition.is_volatile()).collect();
            // A condition from above may rely on those that stay here.
            let kept =
                conditions.extract_if(.., |condition| !volatile.is_empty() && condition.may_fail()).collect::<Vec<_>>();
            own.append(&mut conditions);
            return push_filters(*input, own).filter(volatile.into_iter().chain(kept));
        }
        Relation::Join { kind: JoinKind::Inner, .. } => return order_inner_joins(relation, conditions),
        Relation::Join { kind, left, right, conditions: own } => {
            return push_into_join(kind, *left, *right, own, conditions);
        }
        Relation::Map { ref computed, .. } => take_substituted(&mut conditions, &to_replacements(computed), |_| true),
        Relation::Aggregate { ref keys, .. } if !keys.is_empty() => {
            let key_ids = keys.iter().map(|(column, _)| column.id).collect();
            take_substituted(&mut conditions, &to_replacements(keys), |condition| uses_only(condition, &key_ids))
        }
        Relation::Window { ref spec, .. } => {
            let partition_ids = spec.partition_by.iter().filter_map(|key| Some(key.as_column()?.id)).collect();
            take_substituted(&mut conditions, &Replacements::new(), |condition| uses_only(condition, &partition_ids))
        }
        Relation::Unnest { ref lists, .. } => {
            let element_ids = lists.iter().map(|(element, _)| element.id).collect();
            take_substituted(&mut conditions, &Replacements::new(), |condition| !uses_any(condition, &element_ids))
        }
        Relation::Union { columns, mut branches } => {
            let mut is_kept = vec![false; conditions.len()];
            for branch in &mut branches {
                let definitions = columns.iter().map(|column| column.id).zip(branch.outputs.iter().cloned()).collect();
                let mut pushed = Vec::new();
                for (condition, is_kept) in conditions.iter().zip(&mut is_kept) {
                    let substituted = try_substitute(condition, &definitions).filter(|_| !condition.may_fail());
                    *is_kept |= substituted.is_none();
                    pushed.extend(substituted);
                }
                branch.relation = push_filters(std::mem::take(&mut branch.relation), pushed);
            }
            let kept =
                conditions.into_iter().zip(is_kept).filter(|(_, is_kept)| *is_kept).map(|(condition, _)| condition);
            return Relation::Union { columns, branches }.filter(kept);
        }
        _ => Vec::new(),
    };
    for input in relation.inputs_mut() {
        *input = push_filters(std::mem::take(input), pushed.clone());
    }
    relation.filter(conditions)
}

fn to_replacements(definitions: &[(Column, Scalar)]) -> Replacements {
    definitions.iter().map(|(column, value)| (column.id, value.clone())).collect()
}

/// Removes the conditions that can go down, and returns them in terms of the input.
fn take_substituted(
    conditions: &mut Vec<Scalar>,
    definitions: &Replacements,
    can_push: impl Fn(&Scalar) -> bool,
) -> Vec<Scalar> {
    let (mut pushed, mut has_kept_guard) = (Vec::new(), false);
    conditions.retain(|condition| {
        let substituted = can_push(condition).then(|| try_substitute(condition, definitions)).flatten();
        let substituted = substituted.filter(|substituted| !(has_kept_guard && substituted.may_fail()));
        let is_kept = substituted.is_none();
        has_kept_guard |= is_kept;
        pushed.extend(substituted);
        is_kept
    });
    pushed
}

fn take_covered(conditions: &mut Vec<Scalar>, ids: &ColumnSet) -> Vec<Scalar> {
    conditions.extract_if(.., |condition| uses_only(condition, ids) && !condition.is_volatile()).collect()
}

/// For any kind but an inner join.
fn push_into_join(
    kind: JoinKind,
    left: Relation,
    right: Relation,
    own: Vec<Scalar>,
    mut conditions: Vec<Scalar>,
) -> Relation {
    let (left_ids, right_ids) = (left.collect_output_ids(), right.collect_output_ids());
    let needs = |ids: &ColumnSet| conditions.iter().any(|condition| rejects_nulls(condition, ids));
    match &kind {
        JoinKind::Left if needs(&right_ids) => return push_filters(left.join(JoinKind::Inner, right, own), conditions),
        JoinKind::Full if needs(&left_ids) => return push_into_join(JoinKind::Left, left, right, own, conditions),
        JoinKind::Full if needs(&right_ids) => return push_into_join(JoinKind::Left, right, left, own, conditions),
        JoinKind::Full => {
            let (left, right) = (push_filters(left, Vec::new()), push_filters(right, Vec::new()));
            return left.join(kind, right, normalize_conditions(own)).filter(conditions);
        }
        JoinKind::Mark(mark) => {
            let is_mark = |value: &Scalar| value.as_column().is_some_and(|column| column.id == mark.id);
            let is_negated_mark =
                |value: &Scalar| value.as_call(&Operation::Not).is_some_and(|operand| is_mark(&operand[0]));
            let has_match = conditions.iter().any(is_mark);
            if has_match || conditions.iter().any(is_negated_mark) {
                let joined = left.join(if has_match { JoinKind::Semi } else { JoinKind::Anti }, right, own);
                return push_filters(joined.map(vec![(mark.clone(), Scalar::literal(has_match))]), conditions);
            }
        }
        _ => {}
    }
    let mut own = normalize_conditions(own);
    // A subquery test may guard a condition that can fail.
    let late: Vec<_> = conditions.extract_if(.., |condition| kind != JoinKind::Left && condition.may_fail()).collect();
    let mut left_conditions = take_covered(&mut conditions, &left_ids);
    let mut right_conditions = take_covered(&mut own, &right_ids);
    if kind == JoinKind::Semi {
        left_conditions.extend(take_covered(&mut own, &left_ids));
    }
    let mut copies = copy_across_equalities(&left_conditions, &own);
    right_conditions.extend(take_covered(&mut copies, &right_ids));
    let (left, mut right) = (push_filters(left, left_conditions), push_filters(right, right_conditions));
    if kind != JoinKind::Left && own.iter().all(|condition| !uses_any(condition, &right_ids)) {
        right = right.slice(Vec::new(), 0, Some(1));
    }
    left.join(kind, right, own).filter(conditions.into_iter().chain(late))
}
