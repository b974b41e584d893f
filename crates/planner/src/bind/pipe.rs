//! Pipe operators, as in `from t |> where x > 1 |> aggregate count(*) group by y`.

use datafusion::sql::sqlparser::ast::{self, PipeOperator, SetOperator};
use shardmill_expr::{ColumnId, Result, unsupported};

use super::expression::abbreviate;
use super::scope::Name;
use super::select::{GroupBy, OrderBy, SelectClauses};
use super::select_list::ItemSyntax;
use super::{Binder, BoundQuery};

impl<'a> Binder<'a> {
    pub(super) fn bind_pipe(
        &mut self,
        mut input: BoundQuery,
        first_id: ColumnId,
        operator: &'a PipeOperator,
    ) -> Result<BoundQuery> {
        crate::limits::PLAN_DEPTH.check(input.relation.measure_depth())?;
        let mut clauses = SelectClauses::default();
        match operator {
            PipeOperator::Limit { expr, offset } => return self.bind_limit(input, Some(expr), offset.as_ref()),
            PipeOperator::As { alias } => {
                input.outputs.iter_mut().for_each(|output| output.table = Some(Name::of(alias)));
                return Ok(input);
            }
            PipeOperator::Union { set_quantifier, queries }
            | PipeOperator::Intersect { set_quantifier, queries }
            | PipeOperator::Except { set_quantifier, queries } => {
                let set_operator = match operator {
                    PipeOperator::Union { .. } => SetOperator::Union,
                    PipeOperator::Intersect { .. } => SetOperator::Intersect,
                    _ => SetOperator::Except,
                };
                let operands = std::iter::once(Ok(input)).chain(queries.iter().map(|query| self.bind_query(query)));
                let operands = operands.collect::<Result<_>>()?;
                return self.combine_queries(set_operator, *set_quantifier, operands);
            }
            PipeOperator::Where { expr } => clauses.condition = Some(expr),
            PipeOperator::OrderBy { exprs } => clauses.order_by = OrderBy::Keys(exprs),
            PipeOperator::Select { exprs } => clauses.items = exprs.iter().map(ItemSyntax::Item).collect(),
            PipeOperator::Extend { exprs } => {
                clauses.items = std::iter::once(ItemSyntax::All).chain(exprs.iter().map(ItemSyntax::Item)).collect();
            }
            PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
                let to_item = |item: &'a ast::ExprWithAliasAndOrderBy| {
                    ItemSyntax::Expr(&item.expr.expr, item.expr.alias.as_ref())
                };
                clauses.items = group_by_expr.iter().chain(full_table_exprs).map(to_item).collect();
                clauses.group_by = GroupBy::Elements(group_by_expr.iter().map(|key| &key.expr.expr).collect(), &[]);
            }
            PipeOperator::Join(_) => {}
            other => return unsupported!("the pipe operator {}", abbreviate(other)),
        }
        let (mut relation, mut scope) = self.create_table(input, None)?;
        if let PipeOperator::Join(join) = operator {
            (relation, scope) = self.bind_join(relation, scope, join, &[])?;
        }
        self.bind_clauses(relation, scope, first_id, clauses)
    }
}
