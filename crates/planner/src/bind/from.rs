//! Binds the tables of a FROM clause.

use datafusion::sql::sqlparser::ast::{self, TableFactor};
use shardmill_expr::{Result, Scalar, SqlType, TypeClass, unsupported};

use super::expression::abbreviate;
use super::frame::Clause;
use super::function::get_function_name;
use super::scope::{Name, Scope, ScopeColumn};
use super::{Binder, BoundQuery, Output, apply_alias};
use crate::relation::{JoinKind, Relation, Source};
use crate::syntax::get_name_parts;
use crate::{TableDefinition, limits};

/// The scopes of the tables to the left, which a LATERAL subquery or a function can refer to.
pub type LateralScopes<'s> = [&'s Scope];

impl<'a> Binder<'a> {
    pub(super) fn bind_from(&mut self, tables: &'a [ast::TableWithJoins]) -> Result<(Relation, Scope)> {
        limits::JOINS.check(tables.len())?;
        let Some((first, others)) = tables.split_first() else { return Ok((Relation::unit(), Scope::default())) };
        others.iter().try_fold(self.bind_joined_tables(first, &[])?, |(left, left_scope), table| {
            let (right, right_scope) = self.bind_joined_tables(table, &[&left_scope])?;
            Ok((left.join(JoinKind::Inner, right, []), left_scope.concat(right_scope)))
        })
    }

    fn bind_joined_tables(
        &mut self,
        tables: &'a ast::TableWithJoins,
        lateral: &LateralScopes,
    ) -> Result<(Relation, Scope)> {
        limits::JOINS.check(tables.joins.len())?;
        let first = self.bind_table_factor(&tables.relation, lateral)?;
        tables.joins.iter().try_fold(first, |(left, left_scope), join| self.bind_join(left, left_scope, join, lateral))
    }

    pub(super) fn bind_table_factor(
        &mut self,
        factor: &'a TableFactor,
        lateral: &LateralScopes,
    ) -> Result<(Relation, Scope)> {
        match factor {
            TableFactor::Table { name, alias, args: Some(arguments), with_ordinality, .. } => self.bind_table_function(
                &get_function_name(name),
                &arguments.args,
                *with_ordinality,
                alias.as_ref(),
                lateral,
            ),
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                self.bind_table_function(&get_function_name(name), args, *with_ordinality, alias.as_ref(), lateral)
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                self.bind_unnest_table(array_exprs, *with_ordinality, alias.as_ref(), lateral)
            }
            TableFactor::Table { name, alias, version: None, sample: None, with_hints, partitions, .. }
                if with_hints.is_empty() && partitions.is_empty() =>
            {
                let parts = get_name_parts(name);
                if let [name] = &parts[..]
                    && let Some(query) = self.read_common_table(name)?
                {
                    return self.create_table(query, alias.as_ref());
                }
                let table = self.catalog.get_table(&parts)?;
                let own_name = parts.last().map_or(Name::exact(table.name.clone()), Name::of);
                let (relation, scope) = self.scan_table(&table, own_name);
                Ok((relation, apply_alias(scope.into_columns(), alias.as_ref())?))
            }
            TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => {
                let scope = if *is_lateral { merge_scopes(lateral) } else { Scope::default() };
                let (query, _) = self.bind_in_scope(scope, Clause::From, |binder| binder.bind_query(subquery))?;
                self.create_table(query, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let (relation, scope) = self.descend(|binder| binder.bind_joined_tables(table_with_joins, lateral))?;
                Ok((relation, apply_alias(scope.into_columns(), alias.as_ref())?))
            }
            other => unsupported!("{} in FROM", abbreviate(other)),
        }
    }

    pub(super) fn scan_table(&mut self, table: &TableDefinition, table_name: Name) -> (Relation, Scope) {
        self.has_partial_table |= table.is_partial;
        let (mut columns, mut scope_columns) = (Vec::new(), Vec::new());
        for (index, field) in table.source.schema().fields().iter().enumerate() {
            let class =
                if table.json_columns.binary_search(&index).is_ok() { TypeClass::Json } else { TypeClass::Plain };
            let column =
                self.graph.create_column(field.name().as_str(), SqlType { arrow: field.data_type().clone(), class });
            let (name, table) = (Name::exact(column.name.clone()), Some(table_name.clone()));
            scope_columns.push(ScopeColumn::new(name, table, column.clone()));
            columns.push((index, column));
        }
        self.bound_node_count += columns.len();
        (Relation::Scan { source: Source::Table(table.clone()), columns }, Scope::new(scope_columns))
    }

    /// `select * from name`.
    pub fn bind_whole_table(&mut self, name: &ast::ObjectName) -> Result<BoundQuery> {
        let table = self.catalog.get_table(&get_name_parts(name))?;
        let (relation, scope) = self.scan_table(&table, Name::exact(table.name.clone()));
        let outputs = scope.into_columns().into_iter().map(|each| Output::of(each.name, Scalar::column(&each.column)));
        Ok(BoundQuery { relation, outputs: outputs.collect(), ordering: Vec::new() })
    }
}

pub fn merge_scopes(scopes: &LateralScopes) -> Scope {
    Scope::new(scopes.iter().flat_map(|scope| scope.columns()).cloned().collect())
}
