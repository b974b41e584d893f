//! WITH and WITH RECURSIVE.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::sql::sqlparser::ast::{self, Ident, SetExpr, SetOperator, SetQuantifier};
use shardmill_expr::{Column, Result, Scalar, SortKey, SqlType, TypeClass, invalid, unsupported};

use super::scope::Name;
use super::{Binder, BoundQuery, Output};
use crate::graph::Template;
use crate::relation::{Branch, RecursionId, Relation, Source};

/// The types of a recursive query's columns may widen this many times before they must be stable.
const MAX_TYPE_ROUNDS: usize = 4;

pub struct CommonTable {
    name: Name,
    column_names: Vec<Name>,
    rows: Rows,
}

enum Rows {
    /// The template's outputs are the columns, and then the values of the ordering.
    Query {
        template: Template,
        ordering: Vec<SortKey>,
    },
    WorkTable {
        id: RecursionId,
        types: Vec<SqlType>,
    },
}

impl<'a> Binder<'a> {
    pub(super) fn bind_with(&mut self, with: &'a ast::With) -> Result<()> {
        let first_index = self.common_tables.len();
        for cte in &with.cte_tables {
            let name = &cte.alias.name;
            if self.common_tables[first_index..].iter().any(|earlier| *earlier.name.text == name.value) {
                return invalid!("WITH defines {name} twice");
            }
            let query = if with.recursive { self.bind_recursive_query(cte)? } else { self.bind_query(&cte.query)? };
            let (relation, scope) = self.create_table(query, Some(&cte.alias))?;
            let columns = scope.columns().iter().map(|each| Scalar::column(&each.column));
            let outputs = columns.chain(scope.ordering.iter().map(|key| key.value.clone())).collect();
            let template = self.graph.create_template(Branch { relation, outputs });
            let column_names = scope.columns().iter().map(|each| each.name.clone()).collect();
            let rows = Rows::Query { template, ordering: scope.ordering };
            self.common_tables.push(CommonTable { name: Name::of(name), column_names, rows });
            crate::limits::PLAN_OPERATORS.check(self.common_tables.len())?;
        }
        Ok(())
    }

    /// The rows of the WITH table of this name, if one is in scope.
    pub(super) fn read_common_table(&mut self, name: &Ident) -> Result<Option<BoundQuery>> {
        // As in the search for the statement's datasets, quotes make no difference.
        let name = Ident::new(&name.value);
        let Some(table) = self.common_tables.iter().rev().find(|table| table.name.matches(&name)) else {
            return Ok(None);
        };
        let (relation, values, ordering) = match &table.rows {
            Rows::Query { template, ordering } => {
                let Branch { relation, mut outputs } = self.graph.instantiate(template)?;
                let sort_values = outputs.split_off(table.column_names.len());
                let ordering = ordering.iter().zip(sort_values).map(|(key, value)| SortKey { value, ..key.clone() });
                (relation, outputs, ordering.collect())
            }
            Rows::WorkTable { id, types } => {
                let create_column =
                    |(name, sql_type): (&Name, &SqlType)| self.graph.create_column(name.text.clone(), sql_type.clone());
                let columns: Vec<_> = table.column_names.iter().zip(types).map(create_column).enumerate().collect();
                let values = columns.iter().map(|(_, column)| Scalar::column(column)).collect();
                (Relation::Scan { source: Source::WorkTable(*id), columns }, values, Vec::new())
            }
        };
        let to_output =
            |(name, value): (&Name, Scalar)| Output { name: name.clone(), table: Some(table.name.clone()), value };
        Ok(Some(BoundQuery {
            relation,
            outputs: table.column_names.iter().zip(values).map(to_output).collect(),
            ordering,
        }))
    }

    fn bind_recursive_query(&mut self, cte: &'a ast::Cte) -> Result<BoundQuery> {
        let (query, name) = (&*cte.query, &cte.alias.name);
        let refers_to_itself = |body: &SetExpr| {
            let is_own_name = |table: &ast::ObjectName| matches!(&crate::syntax::get_name_parts(table)[..], [only] if Name::of(name).matches(only));
            let search = ast::visit_relations(body, |table| match is_own_name(table) {
                true => std::ops::ControlFlow::Break(()),
                false => std::ops::ControlFlow::Continue(()),
            });
            search.is_break()
        };
        let (anchor, quantifier, step) = match &*query.body {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
                if refers_to_itself(right) && !refers_to_itself(left) =>
            {
                (left, set_quantifier, right)
            }
            body if refers_to_itself(body) => {
                return invalid!(
                    "the recursive query {name} must be `first rows UNION [ALL] further rows from {name}`"
                );
            }
            _ => return self.bind_query(query),
        };
        if query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some() {
            return unsupported!("WITH, ORDER BY or LIMIT directly in the recursive query {name}");
        }
        let anchor = self.bind_set_expr(anchor)?;
        let (anchor, scope) = self.create_table(anchor, Some(&cte.alias))?;
        let names: Vec<_> = scope.columns().iter().map(|each| each.name.clone()).collect();
        let anchor_values: Vec<_> = scope.columns().iter().map(|each| Scalar::column(&each.column)).collect();
        let mut types: Vec<_> = anchor_values.iter().map(|value| value.sql_type().clone()).collect();
        let id = self.graph.create_recursion_id();
        for round in 0..MAX_TYPE_ROUNDS {
            let rows = Rows::WorkTable { id, types: types.clone() };
            self.common_tables.push(CommonTable { name: Name::of(name), column_names: names.clone(), rows });
            let step = self.bind_set_expr(step)?.into_branch();
            self.common_tables.pop();
            if step.outputs.len() != types.len() {
                return invalid!(
                    "both parts of {name} must have {} columns, but one has {}",
                    types.len(),
                    step.outputs.len()
                );
            }
            let widen = |(sql_type, value): (&SqlType, &Scalar)| self.widen_recursive_type(sql_type, value, round);
            let widened = types.iter().zip(&step.outputs).map(widen).collect::<Result<Vec<_>>>()?;
            if std::mem::replace(&mut types, widened).iter().zip(&types).any(|(old, new)| old.arrow != new.arrow) {
                continue;
            }
            let is_distinct = *quantifier != SetQuantifier::All;
            let mut branches = vec![Branch { relation: anchor, outputs: anchor_values }, step];
            for (value, sql_type) in branches.iter_mut().flat_map(|branch| branch.outputs.iter_mut().zip(&types)) {
                let converted = self.context.coerce(value.clone(), sql_type, "the recursive query")?;
                *value = if is_distinct && sql_type.arrow.is_floating() { converted.to_key() } else { converted };
            }
            let create_column =
                |(name, sql_type): (&Name, SqlType)| self.graph.create_column(name.text.clone(), sql_type);
            let columns: Vec<Column> = names.iter().zip(types).map(create_column).collect();
            let outputs =
                names.into_iter().zip(&columns).map(|(name, column)| Output::of(name, column.into())).collect();
            let relation = Relation::Recursive { id, is_distinct, columns, branches };
            return Ok(BoundQuery { relation, outputs, ordering: Vec::new() });
        }
        invalid!("the column types of the recursive query {name} keep changing; cast them in both of its parts")
    }

    /// A type for both the rows so far and `value`. Decimal types grow with each operation, so they go to their widest
    /// at once; one whose scale keeps growing, as with compound interest, becomes a double.
    fn widen_recursive_type(&self, current: &SqlType, value: &Scalar, round: usize) -> Result<SqlType> {
        let unified = self.context.unify(vec![Scalar::null(current), value.clone()], "the recursive query")?;
        let common = unified[0].sql_type();
        Ok(match (&current.arrow, &common.arrow) {
            (DataType::Decimal128(_, old_scale), DataType::Decimal128(_, scale)) if scale > old_scale && round > 0 => {
                SqlType { arrow: DataType::Float64, class: TypeClass::RoundedNumeric }
            }
            (_, DataType::Decimal128(_, scale)) => {
                SqlType { arrow: DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale), class: common.class }
            }
            _ => common.clone(),
        })
    }
}
