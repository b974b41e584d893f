//! What can be inferred from the conditions of a filter.

use std::collections::HashSet;

use datafusion::logical_expr::Operator;
use shardmill_expr::{Operation, Scalar, ScalarKind};

use crate::relation::{ColumnSet, Replacements, split_conditions, substitute_columns, uses_only};

/// A condition may grow by this many nodes when definitions are put in for its columns.
const MAX_GROWTH: u32 = 64;
/// Larger conditions are not copied across an equality.
const MAX_COPIED_NODES: u32 = 1_000;

/// `None` if that would repeat a volatile value, or let nested definitions grow exponentially.
pub fn try_substitute(condition: &Scalar, definitions: &Replacements) -> Option<Scalar> {
    let (mut growth, mut is_volatile) = (0u32, false);
    condition.visit_leaves(&mut |leaf| {
        if let Some(definition) = leaf.as_column().and_then(|column| definitions.get(&column.id)) {
            growth = growth.saturating_add(definition.node_count() - 1);
            is_volatile |= definition.is_volatile();
        }
    });
    (growth <= MAX_GROWTH && !is_volatile).then(|| substitute_columns(condition, definitions))
}

/// Splits conjunctions, and moves what all branches of an OR have in common out of it.
pub fn normalize_conditions(conditions: Vec<Scalar>) -> Vec<Scalar> {
    split_conditions(split_conditions(conditions).iter().map(factor_disjunction))
}

fn factor_disjunction(condition: &Scalar) -> Scalar {
    let Some([first, others @ ..]) = condition.as_call(&Operation::Or) else { return condition.clone() };
    let mut common: Vec<_> =
        first.split(&Operation::And).iter().filter(|part| !part.is_volatile() && !part.may_fail()).collect();
    for branch in others {
        let parts: HashSet<_> = branch.split(&Operation::And).iter().collect();
        common.retain(|part| parts.contains(part));
        if common.is_empty() {
            return condition.clone();
        }
    }
    let common_set: HashSet<_> = common.iter().copied().collect();
    let remove_common = |branch: &Scalar| {
        Scalar::and_all(branch.split(&Operation::And).iter().filter(|part| !common_set.contains(part)).cloned())
    };
    let rest = Scalar::or_all(condition.operands().iter().map(remove_common));
    Scalar::and_all(common.into_iter().cloned().chain([rest]))
}

/// For an OR of conjunctions, the weaker condition that it implies on these columns alone.
pub fn derive_partial_condition(condition: &Scalar, ids: &ColumnSet) -> Option<Scalar> {
    let restrict = |branch: &Scalar| {
        let is_usable = |part: &&Scalar| uses_only(part, ids) && !part.is_volatile() && !part.may_fail();
        let parts: Vec<_> = branch.split(&Operation::And).iter().filter(is_usable).cloned().collect();
        (!parts.is_empty()).then(|| Scalar::and_all(parts))
    };
    Some(Scalar::or_all(condition.as_call(&Operation::Or)?.iter().map(restrict).collect::<Option<Vec<_>>>()?))
}

/// For each condition on one column that a join equates with another, the same condition on that other column.
pub fn copy_across_equalities(conditions: &[Scalar], join_conditions: &[Scalar]) -> Vec<Scalar> {
    let equal_columns = join_conditions.iter().filter_map(|condition| match condition.kind() {
        ScalarKind::Call(Operation::Binary(Operator::Eq | Operator::IsNotDistinctFrom), sides) => {
            sides[0].as_column().zip(sides[1].as_column())
        }
        _ => None,
    });
    let pairs: Vec<_> = equal_columns.flat_map(|(left, right)| [(left, right), (right, left)]).collect();
    let is_copyable = |condition: &&Scalar| {
        !pairs.is_empty()
            && condition.node_count() <= MAX_COPIED_NODES
            && !condition.may_fail()
            && !condition.is_volatile()
    };
    let mut copies = Vec::new();
    for condition in conditions.iter().filter(is_copyable) {
        let ids = condition.collect_column_ids();
        for (from, to) in pairs.iter().filter(|(from, _)| ids.len() == 1 && ids.contains(&from.id)) {
            copies.push(substitute_columns(condition, &Replacements::from([(from.id, Scalar::column(to))])));
        }
    }
    copies
}

/// Whether no row passes in which all these columns are NULL.
pub fn rejects_nulls(condition: &Scalar, ids: &ColumnSet) -> bool {
    match condition.kind() {
        ScalarKind::Call(Operation::And, parts) => parts.iter().any(|part| rejects_nulls(part, ids)),
        ScalarKind::Call(Operation::Or, parts) => parts.iter().all(|part| rejects_nulls(part, ids)),
        ScalarKind::Call(Operation::Not, negated) if let Some([value]) = negated[0].as_call(&Operation::IsNull) => {
            propagates_null(value, ids)
        }
        _ => propagates_null(condition, ids),
    }
}

/// Whether the value is NULL if all these columns are.
fn propagates_null(value: &Scalar, ids: &ColumnSet) -> bool {
    let is_strict = match value.kind() {
        ScalarKind::Column(column) => return ids.contains(&column.id),
        ScalarKind::Call(Operation::Binary(operator), _) => {
            use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
            matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
        }
        ScalarKind::Call(Operation::Not | Operation::InList | Operation::Like { .. } | Operation::Cast, _) => true,
        ScalarKind::Call(Operation::Function(function), _) => function.name() == "float_key",
        _ => false,
    };
    is_strict && value.operands().iter().any(|operand| propagates_null(operand, ids))
}
