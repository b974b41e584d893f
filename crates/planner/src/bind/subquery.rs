//! Binds subqueries in expressions. Each becomes a join that may be correlated, or else a value computed once.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::exec_err;
use datafusion::logical_expr::{ColumnarValue, Operator, Volatility, create_udf};
use datafusion::sql::sqlparser::ast::{self, Expr};
use shardmill_expr::{AggregateSyntax, Operation, Result, Scalar, SqlType, invalid, unsupported};

use super::expression::{NullEquivalent, negate_if};
use super::frame::{Clause, Step};
use super::{Binder, BoundQuery};
use crate::graph::is_closed;
use crate::relation::{Branch, JoinKind, Relation};

/// `value`, unless `row_count` exceeds 1. As a function it fails only for rows that reach it.
fn require_single_row(row_count: Scalar, value: Scalar) -> Scalar {
    let check = |arguments: &[ColumnarValue]| {
        if arguments[0].to_array(1)?.as_primitive::<Int64Type>().iter().any(|row_count| row_count > Some(1)) {
            return exec_err!(
                "a subquery that is used as a value returned more than one row; aggregate it, or add LIMIT 1"
            );
        }
        Ok(arguments[1].clone())
    };
    let (sql_type, argument_types) = (value.sql_type().clone(), vec![DataType::Int64, value.arrow_type().clone()]);
    let function =
        create_udf("single_row", argument_types, sql_type.arrow.clone(), Volatility::Immutable, Arc::new(check));
    Scalar::call(Operation::PartialFunction(Arc::new(function)), vec![row_count, value], sql_type)
}

fn pass_arguments(arguments: &[Scalar]) -> AggregateSyntax {
    AggregateSyntax { arguments: arguments.to_vec(), ..AggregateSyntax::default() }
}

impl<'a> Binder<'a> {
    pub(super) fn bind_subquery_expr(&mut self, expr: &'a Expr, null_equivalent: NullEquivalent) -> Result<Scalar> {
        let frame = self.frame();
        let is_reusable =
            null_equivalent.is_none() && (frame.clause.allows_windows() || frame.clause == Clause::GroupBy);
        let text = is_reusable.then(|| expr.to_string());
        if let Some(value) = text.as_ref().and_then(|text| frame.subqueries.get(text)) {
            return Ok(value.clone());
        }
        let value = match expr {
            Expr::Subquery(query) => self.bind_scalar_subquery(query)?,
            Expr::Exists { subquery, negated } => {
                let relation = self.bind_subquery(subquery)?.relation;
                negate_if(self.add_exists(relation, Vec::new())?, *negated)
            }
            Expr::InSubquery { expr, subquery, negated } => {
                self.bind_any(expr, Operator::Eq, subquery, *negated, null_equivalent)?
            }
            Expr::AnyOp { left, compare_op, right, .. } if let Expr::Subquery(query) = &**right => {
                self.bind_any(left, Self::get_quantified_operator(compare_op), query, false, null_equivalent)?
            }
            Expr::AllOp { left, compare_op, right }
                if let Expr::Subquery(query) = &**right
                    && let Some(opposite) = Self::get_quantified_operator(compare_op).negate() =>
            {
                self.bind_any(left, opposite, query, true, null_equivalent)?
            }
            _ => return unsupported!("this use of a subquery"),
        };
        self.frame_mut().subqueries.extend(text.map(|text| (text, value.clone())));
        Ok(value)
    }

    fn bind_subquery(&mut self, query: &'a ast::Query) -> Result<BoundQuery> {
        if !self.lambda_parameters.is_empty() {
            return unsupported!("a subquery inside a lambda");
        }
        self.bind_query(query)
    }

    fn bind_one_column(&mut self, query: &'a ast::Query) -> Result<(BoundQuery, Scalar)> {
        let query = self.bind_subquery(query)?;
        let [output] = &query.outputs[..] else {
            return invalid!("a subquery that is used as a value must have one column, not {}", query.outputs.len());
        };
        let value = output.value.to_column_value();
        Ok((query, value))
    }

    fn bind_scalar_subquery(&mut self, query: &'a ast::Query) -> Result<Scalar> {
        let (BoundQuery { relation, .. }, value) = self.bind_one_column(query)?;
        if relation.has_at_most_one_row() {
            return self.add_single_value(relation, value);
        }
        let branch = Branch { relation, outputs: vec![value.clone()] };
        // A second row is enough to fail.
        let relation = if is_closed(&branch) { branch.relation.slice(Vec::new(), 0, Some(2)) } else { branch.relation };
        let mut calls = Vec::new();
        let row_count = self.graph.add_aggregate("count", pass_arguments(&[]), &mut calls)?;
        let first_value = self.graph.add_aggregate("first_value", pass_arguments(&[value]), &mut calls)?;
        let branch = Branch { relation: relation.aggregate(Vec::new(), calls), outputs: vec![row_count, first_value] };
        if is_closed(&branch) {
            let value = require_single_row(branch.outputs[0].clone(), branch.outputs[1].clone());
            return Ok(self.graph.add_scalar_subquery(branch.relation, value));
        }
        let outputs = branch.outputs.clone();
        let first_value = self.add_single_value(branch.relation, outputs[1].clone())?;
        Ok(require_single_row(outputs[0].clone(), first_value))
    }

    /// `ARRAY(SELECT ...)`.
    pub(super) fn bind_array_subquery(&mut self, query: &'a ast::Query) -> Result<Scalar> {
        let (query, value) = self.bind_one_column(query)?;
        let (syntax, mut calls) =
            (AggregateSyntax { order_by: query.ordering, ..pass_arguments(&[value]) }, Vec::new());
        let list = self.graph.add_aggregate("array_agg", syntax, &mut calls)?;
        let empty = datafusion::common::ScalarValue::new_default(list.arrow_type())?;
        let list = list.coalesce(&[Scalar::literal_of_class(empty, list.sql_type().class)]);
        self.add_single_value(query.relation.aggregate(Vec::new(), calls), list)
    }

    /// The value of the only row of `relation`, or NULL if it has none.
    fn add_single_value(&mut self, relation: Relation, value: Scalar) -> Result<Scalar> {
        let branch = Branch { relation, outputs: vec![value.clone()] };
        if is_closed(&branch) {
            return Ok(self.graph.add_scalar_subquery(branch.relation, value));
        }
        let output = self.graph.create_column_for(&value);
        let right = branch.relation.map(vec![(output.clone(), value)]);
        self.frame_mut().add_step(Step::Join { kind: JoinKind::Left, right, conditions: Vec::new(), output })
    }

    /// Whether `relation` has a row for which all `conditions` are true.
    fn add_exists(&mut self, relation: Relation, conditions: Vec<Scalar>) -> Result<Scalar> {
        let branch = Branch { relation, outputs: conditions };
        if is_closed(&branch) {
            let (first_row, mut calls) =
                (branch.relation.filter(branch.outputs).slice(Vec::new(), 0, Some(1)), Vec::new());
            let row_count = self.graph.add_aggregate("count", pass_arguments(&[]), &mut calls)?;
            let has_row = row_count.compare_keys(Operator::Gt, Scalar::literal(0i64));
            return Ok(self.graph.add_scalar_subquery(first_row.aggregate(Vec::new(), calls), has_row));
        }
        let output = self.graph.create_column("exists", SqlType::BOOLEAN);
        let (kind, right) = (JoinKind::Mark(output.clone()), branch.relation);
        self.frame_mut().add_step(Step::Join { kind, right, conditions: branch.outputs, output })
    }

    /// `left OPERATOR ANY (query)`, or its negation: TRUE if a comparison is, else NULL if one is, else FALSE.
    fn bind_any(
        &mut self,
        left: &'a Expr,
        operator: Operator,
        query: &'a ast::Query,
        is_negated: bool,
        null_equivalent: NullEquivalent,
    ) -> Result<Scalar> {
        let left = self.bind_row(left)?;
        let mut rows = self.bind_subquery(query)?.into_branch();
        if rows.outputs.len() != left.len() {
            return invalid!("the subquery has {} columns, but is compared with {}", rows.outputs.len(), left.len());
        }
        for (output, compared) in
            rows.outputs.iter_mut().zip(&left).filter(|(output, _)| output.sql_type().is_unknown())
        {
            *output = self.context.coerce(output.clone(), compared.to_column_value().sql_type(), "the subquery")?;
        }
        let null_equivalent = null_equivalent.map(|value| value != is_negated);
        if null_equivalent == Some(false) {
            return Ok(negate_if(self.add_has_match(&left, operator, rows)?, is_negated));
        }
        let template = self.graph.create_template(rows);
        let (rows, same_rows) = (self.graph.instantiate(&template)?, self.graph.instantiate(&template)?);
        let has_match = self.add_has_match(&left, operator, rows)?;
        let has_unknown = self.add_has_unknown(&left, operator, same_rows)?;
        Ok(match (null_equivalent, is_negated) {
            (Some(_), true) => has_match.not().and(has_unknown.not()),
            (Some(_), false) => has_match.or(has_unknown),
            (None, _) => negate_if(has_match.or(has_unknown.and(Scalar::null(&SqlType::BOOLEAN))), is_negated),
        })
    }

    /// Whether some comparison is TRUE. Never NULL.
    fn add_has_match(&mut self, left: &[Scalar], operator: Operator, rows: Branch) -> Result<Scalar> {
        // Only the extremes can decide an inequality, which saves comparing all pairs.
        let extremes: &[&str] = match (operator, left) {
            (Operator::Gt | Operator::GtEq, [value]) if !value.arrow_type().is_nested() => &["min"],
            (Operator::Lt | Operator::LtEq, [value]) if !value.arrow_type().is_nested() => &["max"],
            (Operator::NotEq, [value]) if !value.arrow_type().is_nested() => &["min", "max"],
            _ => {
                let condition = self.compare_rows(operator, left, &rows.outputs)?;
                return self.add_exists(rows.relation, vec![condition]);
            }
        };
        let (template, mut matches) = (self.graph.create_template(rows), Vec::new());
        for name in extremes {
            let (rows, mut calls) = (self.graph.instantiate(&template)?, Vec::new());
            let extreme = self.graph.add_aggregate(name, pass_arguments(&rows.outputs), &mut calls)?;
            let extreme = self.add_single_value(rows.relation.aggregate(Vec::new(), calls), extreme)?;
            matches.push(self.context.compare(operator, left[0].clone(), extreme)?.is_true());
        }
        Ok(Scalar::or_all(matches))
    }

    /// Whether some comparison is NULL. Never NULL.
    fn add_has_unknown(&mut self, left: &[Scalar], operator: Operator, rows: Branch) -> Result<Scalar> {
        let [left] = left else {
            let is_unknown = self.compare_rows(operator, left, &rows.outputs)?.is_null();
            return self.add_exists(rows.relation, vec![is_unknown]);
        };
        let mut calls = Vec::new();
        let row_count = self.graph.add_aggregate("count", pass_arguments(&[]), &mut calls)?;
        let value_count = self.graph.add_aggregate("count", pass_arguments(&rows.outputs), &mut calls)?;
        // One value says both: NULL without rows, and else whether one of them is NULL.
        let has_rows = row_count.compare_keys(Operator::Gt, Scalar::literal(0i64));
        let has_null = value_count.compare_keys(Operator::Lt, row_count);
        let has_null = Scalar::case([(has_rows, has_null)], Scalar::null(&SqlType::BOOLEAN));
        let has_null = self.add_single_value(rows.relation.aggregate(Vec::new(), calls), has_null)?;
        Ok(has_null.is_true().or(has_null.is_not_null().and(left.is_null())))
    }
}
