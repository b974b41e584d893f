//! UNION, INTERSECT and EXCEPT.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use shardmill_expr::{Result, Scalar, invalid, unsupported};

use super::{Binder, BoundQuery, Output};
use crate::limits;
use crate::relation::{JoinKind, Relation, WindowSpec};

impl<'a> Binder<'a> {
    pub(super) fn bind_set_operation(&mut self, mut body: &'a SetExpr) -> Result<BoundQuery> {
        let SetExpr::SetOperation { op: operator, set_quantifier: quantifier, .. } = body else {
            return self.bind_set_expr(body);
        };
        // A chain of one operator is bound in a loop.
        let mut operands = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body
            && (op, set_quantifier) == (operator, quantifier)
        {
            operands.push(&**right);
            body = left;
        }
        limits::PLAN_OPERATORS.check(operands.len())?;
        let operands = std::iter::once(body).chain(operands.into_iter().rev());
        let queries = operands.map(|operand| self.bind_set_expr(operand)).collect::<Result<_>>()?;
        self.combine_queries(*operator, *quantifier, queries)
    }

    pub(super) fn combine_queries(
        &mut self,
        operator: SetOperator,
        quantifier: SetQuantifier,
        mut queries: Vec<BoundQuery>,
    ) -> Result<BoundQuery> {
        use SetQuantifier::{All, AllByName, ByName, DistinctByName};
        if matches!(quantifier, ByName | AllByName | DistinctByName) {
            if operator != SetOperator::Union {
                return unsupported!("{operator} BY NAME");
            }
            align_by_name(&mut queries);
        }
        self.unify_outputs(&mut queries, &operator.to_string())?;
        let keeps_duplicates = matches!(quantifier, All | AllByName);
        let combined = match operator {
            SetOperator::Union => self.concatenate(queries),
            SetOperator::Intersect | SetOperator::Except | SetOperator::Minus => {
                limits::JOINS.check(queries.len())?;
                let kind = if operator == SetOperator::Intersect { JoinKind::Semi } else { JoinKind::Anti };
                let mut queries = queries.into_iter();
                let first = queries.next().expect("a set operation has operands");
                queries.try_fold(first, |left, right| self.match_rows(left, kind.clone(), right, keeps_duplicates))?
            }
        };
        if keeps_duplicates { Ok(combined) } else { self.remove_duplicates(combined) }
    }

    fn unify_outputs(&self, queries: &mut [BoundQuery], usage: &str) -> Result<()> {
        let width = queries[0].outputs.len();
        if let Some(other) = queries.iter().find(|query| query.outputs.len() != width) {
            return invalid!("each query of {usage} must have {width} columns, but one has {}", other.outputs.len());
        }
        for index in 0..width {
            let values = queries.iter().map(|query| query.outputs[index].value.clone()).collect();
            let usage = format!("column {} of {usage}", queries[0].outputs[index].name.text);
            for (query, value) in queries.iter_mut().zip(self.context.unify(values, &usage)?) {
                query.outputs[index].value = value.to_column_value();
            }
        }
        Ok(())
    }

    fn concatenate(&mut self, queries: Vec<BoundQuery>) -> BoundQuery {
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for Output { name, value, .. } in &queries[0].outputs {
            let column = self.graph.create_column(name.text.clone(), value.sql_type().clone());
            outputs.push(Output::of(name.clone(), Scalar::column(&column)));
            columns.push(column);
        }
        let branches: Vec<_> = queries.into_iter().map(BoundQuery::into_branch).collect();
        // Generated SQL often writes a list of rows as a long union, which is cheaper as one operator.
        let is_literal_row = |branch: &crate::relation::Branch| {
            branch.relation.is_unit() && branch.outputs.iter().all(|output| output.as_literal().is_some())
        };
        let relation = match branches.iter().all(is_literal_row) {
            true => Relation::Values { columns, rows: branches.into_iter().map(|branch| branch.outputs).collect() },
            false => Relation::Union { columns, branches },
        };
        BoundQuery { relation, outputs, ordering: Vec::new() }
    }

    /// The rows of `left` that are in `right`, or that are not. With duplicates, one copy matches only one.
    fn match_rows(
        &mut self,
        left: BoundQuery,
        kind: JoinKind,
        right: BoundQuery,
        keeps_duplicates: bool,
    ) -> Result<BoundQuery> {
        let (left, scope) = self.create_table(left, None)?;
        let outputs: Vec<_> =
            scope.into_columns().into_iter().map(|each| Output::of(each.name, Scalar::column(&each.column))).collect();
        let mut add_keys = |relation: Relation, outputs: &[Output]| {
            let mut keys: Vec<_> = outputs.iter().map(|output| output.value.to_key()).collect();
            if !keeps_duplicates {
                return Result::Ok((relation, keys));
            }
            let spec = WindowSpec { partition_by: keys.clone(), order_by: Vec::new() };
            let (relation, copy_number) = self.graph.add_ranking(relation, "row_number", spec)?;
            keys.push(copy_number);
            Ok((relation, keys))
        };
        let ((left, left_keys), (right, right_keys)) =
            (add_keys(left, &outputs)?, add_keys(right.relation, &right.outputs)?);
        let conditions =
            left_keys.iter().zip(right_keys).map(|(left, right)| left.compare_keys(Operator::IsNotDistinctFrom, right));
        Ok(BoundQuery { relation: left.join(kind, right, conditions), outputs, ordering: Vec::new() })
    }
}

/// Gives each query the columns of all, in the order of their first appearance.
fn align_by_name(queries: &mut [BoundQuery]) {
    let mut seen = std::collections::HashSet::new();
    let all_names = queries.iter().flat_map(|query| &query.outputs).map(|output| output.name.clone());
    let names: Vec<_> = all_names.filter(|name| seen.insert(name.text.to_lowercase())).collect();
    for query in queries {
        let values: std::collections::HashMap<_, _> =
            query.outputs.drain(..).map(|output| (output.name.text.to_lowercase(), output.value)).collect();
        let get_value =
            |name: &super::Name| values.get(&name.text.to_lowercase()).cloned().unwrap_or(Scalar::unknown(None));
        query.outputs = names.iter().map(|name| Output::of(name.clone(), get_value(name))).collect();
    }
}
