//! Binds joins with ON, USING and NATURAL.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator};
use shardmill_expr::{Result, Scalar, SqlType, invalid, unsupported};

use super::Binder;
use super::expression::abbreviate;
use super::frame::Clause;
use super::from::LateralScopes;
use super::scope::{Scope, ScopeColumn, Visibility};
use crate::relation::{JoinKind, Relation};
use crate::syntax::{get_name_parts, join_name_parts};

/// The kind of join, and whether its sides are swapped.
fn classify_join(operator: &JoinOperator) -> Option<(JoinKind, bool, &JoinConstraint)> {
    use JoinOperator as Syntax;
    Some(match operator {
        Syntax::Join(constraint) | Syntax::Inner(constraint) | Syntax::CrossJoin(constraint) => {
            (JoinKind::Inner, false, constraint)
        }
        Syntax::Left(constraint) | Syntax::LeftOuter(constraint) => (JoinKind::Left, false, constraint),
        Syntax::Right(constraint) | Syntax::RightOuter(constraint) => (JoinKind::Left, true, constraint),
        Syntax::FullOuter(constraint) => (JoinKind::Full, false, constraint),
        Syntax::Semi(constraint) | Syntax::LeftSemi(constraint) => (JoinKind::Semi, false, constraint),
        Syntax::RightSemi(constraint) => (JoinKind::Semi, true, constraint),
        Syntax::Anti(constraint) | Syntax::LeftAnti(constraint) => (JoinKind::Anti, false, constraint),
        Syntax::RightAnti(constraint) => (JoinKind::Anti, true, constraint),
        _ => return None,
    })
}

impl<'a> Binder<'a> {
    pub(super) fn bind_join(
        &mut self,
        mut left: Relation,
        mut left_scope: Scope,
        join: &'a ast::Join,
        lateral: &LateralScopes,
    ) -> Result<(Relation, Scope)> {
        let Some((kind, is_swapped, constraint)) = classify_join(&join.join_operator) else {
            return unsupported!("{}", abbreviate(join).trim());
        };
        let (mut right, mut right_scope) =
            self.bind_table_factor(&join.relation, &[lateral, &[&left_scope]].concat())?;
        if (is_swapped || kind == JoinKind::Full) && right.refers_to(&left.collect_output_ids()) {
            return invalid!("a LATERAL table can refer to the other side only in an inner or LEFT join");
        }
        if kind == JoinKind::Full || (kind == JoinKind::Left && is_swapped) {
            left = self.mark_rows(left, &mut left_scope);
        }
        if kind == JoinKind::Full || (kind == JoinKind::Left && !is_swapped) {
            right = self.mark_rows(right, &mut right_scope);
        }
        let (left, right) = if is_swapped { (right, left) } else { (left, right) };
        let only_scope = matches!(kind, JoinKind::Semi | JoinKind::Anti)
            .then(|| Scope::new(if is_swapped { &right_scope } else { &left_scope }.columns().to_vec()));
        let shared_names = match constraint {
            JoinConstraint::Using(names) => names.iter().map(get_name_parts).collect(),
            JoinConstraint::Natural => {
                let to_name = |each: &ScopeColumn| vec![Ident::new(&*each.name.text)];
                let is_shared = |name: &Vec<Ident>| !matches!(right_scope.find(None, name), Ok(None));
                left_scope.expand_wildcard(None).map(to_name).filter(is_shared).collect()
            }
            JoinConstraint::None => Vec::new(),
            JoinConstraint::On(condition) => {
                let (relation, scope) =
                    self.bind_join_condition(kind, left, right, left_scope.concat(right_scope), condition)?;
                return Ok((relation, only_scope.unwrap_or(scope)));
            }
        };

        let (mut merged, mut merged_ids, mut conditions, mut computed) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for name in &shared_names {
            let find = |scope: &Scope, side: &str| match scope.find(None, name)? {
                Some(column) => Ok(column.clone()),
                None => invalid!("the {side} side of the join has no column {} for USING", join_name_parts(name)),
            };
            let sides = [find(&left_scope, "left")?, find(&right_scope, "right")?];
            merged_ids.extend(sides.iter().map(|side| side.column.id));
            let [left_value, right_value] = sides.each_ref().map(|side| Scalar::column(&side.column));
            conditions.push(self.context.compare(Operator::Eq, left_value.clone(), right_value.clone())?);
            let values = self.context.unify(vec![left_value, right_value], "USING")?;
            let value = if kind == JoinKind::Full {
                values[0].coalesce(&values[1..])
            } else {
                values[usize::from(is_swapped)].clone()
            };
            let column = value.as_column().cloned().unwrap_or_else(|| {
                let column = self.graph.create_column(sides[0].name.text.clone(), value.sql_type().clone());
                computed.push((column.clone(), value.clone()));
                column
            });
            merged.push(ScopeColumn::new(sides[0].name.clone(), None, column));
        }
        let relation = left.join(kind, right, conditions);
        if let Some(scope) = only_scope {
            return Ok((relation, scope));
        }
        for mut each in left_scope.concat(right_scope).into_columns() {
            let is_shared = shared_names.iter().any(|name| each.name.matches(&Ident::new(join_name_parts(name))));
            if is_shared && merged_ids.contains(&each.column.id) {
                each.visibility = Visibility::QualifiedOnly;
            }
            merged.push(each);
        }
        Ok((relation.map(computed), Scope::new(merged)))
    }

    /// A whole row is NULL where an outer join has padded it. A function's rows are only ever used by their columns.
    fn mark_rows(&mut self, relation: Relation, scope: &mut Scope) -> Relation {
        if matches!(relation, Relation::Unnest { .. }) {
            return relation;
        }
        let marker = self.graph.create_column("is_present", SqlType::BOOLEAN);
        scope.set_row_marker(&marker);
        relation.map(vec![(marker, Scalar::literal(true))])
    }

    fn bind_join_condition(
        &mut self,
        kind: JoinKind,
        mut left: Relation,
        mut right: Relation,
        scope: Scope,
        condition: &'a ast::Expr,
    ) -> Result<(Relation, Scope)> {
        let (condition, mut frame) =
            self.bind_in_scope(scope, Clause::From, |binder| binder.bind_condition(condition, "the condition of ON"))?;
        if kind == JoinKind::Inner {
            return Ok((frame.attach_filter(left.join(kind, right, []), condition)?, frame.scope));
        }
        // A subquery that needs both sides goes to the right one, which then depends on the left as a LATERAL table does.
        for step in frame.take_steps(&mut condition.collect_column_ids()) {
            let input_ids = step.collect_input_ids();
            if input_ids.is_disjoint(&right.collect_output_ids()) {
                left = step.attach(left);
            } else if kind != JoinKind::Full || input_ids.is_disjoint(&left.collect_output_ids()) {
                right = step.attach(right);
            } else {
                return unsupported!("a subquery that refers to both sides of a FULL join in its condition");
            }
        }
        Ok((left.join(kind, right, [condition]), frame.scope))
    }
}
