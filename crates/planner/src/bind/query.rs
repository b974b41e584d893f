//! Binds a query: its WITH, its body, and its ORDER BY and LIMIT.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, Expr, LimitClause, SetExpr};
use shardmill_expr::{Result, Scalar, SqlType, invalid, unsupported};

use super::expression::abbreviate;
use super::frame::Clause;
use super::scope::{Name, Scope};
use super::select::{OrderBy, SelectClauses};
use super::{Binder, BoundQuery, Output};
use crate::graph::as_scalar_subquery;
use crate::relation::{Branch, Relation, WindowSpec};

impl<'a> Binder<'a> {
    pub fn bind_query(&mut self, query: &'a ast::Query) -> Result<BoundQuery> {
        if query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some() {
            return unsupported!("a FOR, SETTINGS or FORMAT clause");
        }
        let outer_table_count = self.common_tables.len();
        let bound = self.descend(|binder| {
            query.with.iter().try_for_each(|with| binder.bind_with(with))?;
            let first_id = binder.graph.peek_column_id();
            let body = match (&*query.body, OrderBy::of(query.order_by.as_ref())) {
                (SetExpr::Select(select), order_by) => binder.bind_select(select, order_by)?,
                (body, OrderBy::None) => binder.bind_set_expr(body)?,
                (body, order_by) => {
                    let body = binder.bind_set_expr(body)?;
                    let (relation, scope) = binder.create_table(body, None)?;
                    binder.bind_clauses(relation, scope, first_id, SelectClauses { order_by, ..Default::default() })?
                }
            };
            let limited = binder.bind_limit_clauses(body, query)?;
            query.pipe_operators.iter().try_fold(limited, |input, operator| binder.bind_pipe(input, first_id, operator))
        });
        self.common_tables.truncate(outer_table_count);
        bound
    }

    pub(super) fn bind_set_expr(&mut self, body: &'a SetExpr) -> Result<BoundQuery> {
        match body {
            SetExpr::Select(select) => self.bind_select(select, OrderBy::None),
            SetExpr::Query(query) => self.bind_query(query),
            SetExpr::SetOperation { .. } => self.descend(|binder| binder.bind_set_operation(body)),
            SetExpr::Values(values) => self.bind_values(values),
            other => unsupported!("{} as a query", abbreviate(other)),
        }
    }

    fn bind_limit_clauses(&mut self, mut input: BoundQuery, query: &'a ast::Query) -> Result<BoundQuery> {
        let (limit, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(LimitClause::LimitOffset { .. }) => return unsupported!("LIMIT BY"),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            None => (None, None),
        };
        let Some(fetch) = &query.fetch else { return self.bind_limit(input, limit, offset) };
        if fetch.percent || limit.is_some() {
            return unsupported!("FETCH with PERCENT or beside LIMIT");
        }
        let offset = self.bind_row_count(offset, "OFFSET")?.unwrap_or(0);
        let limit = fetch.quantity.as_ref().map_or(Ok(Some(1)), |count| self.bind_row_count(Some(count), "FETCH"))?;
        if let Some(count @ 1..) = limit.filter(|_| fetch.with_ties) {
            if query.order_by.is_none() {
                return invalid!("WITH TIES needs ORDER BY");
            }
            let spec = WindowSpec { partition_by: Vec::new(), order_by: input.ordering.clone() };
            let (relation, rank) = self.graph.add_ranking(input.relation, "rank", spec)?;
            let last_rank = Scalar::literal(i64::try_from(offset + count).unwrap_or(i64::MAX));
            input.relation = relation.filter([rank.compare_keys(Operator::LtEq, last_rank)]);
            return Ok(apply_limit(input, offset, None));
        }
        Ok(apply_limit(input, offset, limit))
    }

    pub(super) fn bind_limit(
        &mut self,
        input: BoundQuery,
        limit: Option<&'a Expr>,
        offset: Option<&'a Expr>,
    ) -> Result<BoundQuery> {
        let offset = self.bind_row_count(offset, "OFFSET")?.unwrap_or(0);
        Ok(apply_limit(input, offset, self.bind_row_count(limit, "LIMIT")?))
    }

    /// NULL is the same as no clause.
    fn bind_row_count(&mut self, expr: Option<&'a Expr>, clause: &'static str) -> Result<Option<usize>> {
        let Some(expr) = expr else { return Ok(None) };
        let (count, _) =
            self.bind_in_scope(Scope::default(), Clause::Constant(clause), |binder| binder.bind_expr(expr))?;
        let count = match count.arrow_type().is_numeric() {
            true => self.context.cast(count, &ast::DataType::BigInt(None), false)?,
            false => self.context.coerce(count, &SqlType::BIGINT, clause)?,
        };
        match self.evaluate_constant(&count, clause)? {
            Some(ScalarValue::Int64(Some(count))) => match usize::try_from(count) {
                Ok(count) => Ok(Some(count)),
                Err(_) => invalid!("{clause} must not be negative, but is {count}"),
            },
            _ => Ok(None),
        }
    }

    fn bind_values(&mut self, values: &'a ast::Values) -> Result<BoundQuery> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        if let Some(row) = values.rows.iter().find(|row| row.content.len() != width) {
            return invalid!("each row of VALUES must have {width} values, but one has {}", row.content.len());
        }
        let (cells, mut frame) = self.bind_in_scope(Scope::default(), Clause::Constant("VALUES"), |binder| {
            let bind_column = |index: usize| {
                let cells = binder.bind_exprs(values.rows.iter().map(|row| &row.content[index]))?;
                Ok(binder.context.unify(cells, "VALUES")?.iter().map(Scalar::to_column_value).collect())
            };
            (0..width).map(bind_column).collect::<Result<Vec<Vec<_>>>>()
        })?;
        let name_column = |(index, cells): (usize, &Vec<Scalar>)| {
            self.graph.create_column(format!("column{}", index + 1), cells[0].sql_type().clone())
        };
        let columns: Vec<_> = cells.iter().enumerate().map(name_column).collect();
        let rows = (0..values.rows.len()).map(|row| cells.iter().map(|column| column[row].clone()).collect::<Vec<_>>());
        let outputs =
            columns.iter().map(|column| Output::of(Name::exact(column.name.clone()), column.into())).collect();
        let is_constant = |cell: &Scalar| {
            let mut is_constant = !cell.is_volatile();
            cell.visit_leaves(&mut |leaf| {
                is_constant &= leaf.as_column().is_none() && as_scalar_subquery(leaf).is_none()
            });
            is_constant
        };
        let relation = if cells.iter().flatten().all(is_constant) {
            Relation::Values { columns, rows: rows.collect() }
        } else {
            let to_branch = |outputs: Vec<Scalar>| {
                Ok(Branch { relation: frame.attach_steps(Relation::unit(), &outputs)?, outputs })
            };
            Relation::Union { columns, branches: rows.map(to_branch).collect::<Result<_>>()? }
        };
        Ok(BoundQuery { relation, outputs, ordering: Vec::new() })
    }

    /// `DESCRIBE`, whose rows are the columns of `described`.
    pub fn describe(&mut self, described: &BoundQuery) -> BoundQuery {
        let text_type = SqlType::new(DataType::Utf8View);
        let columns =
            ["column_name", "data_type", "is_nullable"].map(|name| self.graph.create_column(name, text_type.clone()));
        let describe_output = |Output { name, value, .. }: &Output| {
            [&*name.text, &value.to_column_value().sql_type().to_string(), "YES"].map(Scalar::text).to_vec()
        };
        let outputs =
            columns.iter().map(|column| Output::of(Name::exact(column.name.clone()), column.into())).collect();
        let rows = described.outputs.iter().map(describe_output).collect();
        BoundQuery { relation: Relation::Values { columns: columns.to_vec(), rows }, outputs, ordering: Vec::new() }
    }
}

fn apply_limit(query: BoundQuery, offset: usize, limit: Option<usize>) -> BoundQuery {
    if offset == 0 && limit.is_none() {
        return query;
    }
    // A random order cannot be restored later, and need not be.
    let ordering = query.ordering.iter().take_while(|key| !key.value.is_volatile()).cloned().collect();
    BoundQuery { relation: query.relation.slice(query.ordering, offset, limit), outputs: query.outputs, ordering }
}
