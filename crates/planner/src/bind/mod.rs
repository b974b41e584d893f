//! From a syntax tree to relations: resolves names, and gives each expression its type.

mod constants;
mod cte;
mod expression;
mod frame;
mod from;
mod function;
mod grouping;
mod join;
mod literal;
mod names;
mod pipe;
mod query;
mod scope;
mod select;
mod select_list;
mod set_operation;
mod special_form;
mod subquery;
mod table_function;
mod window;

use datafusion::sql::sqlparser::ast;
use shardmill_expr::{Column, Context, Result, Scalar, SortKey, invalid};

use self::cte::CommonTable;
use self::frame::{Clause, Frame};
use self::scope::{Name, Scope, ScopeColumn, Visibility};
use crate::graph::QueryGraph;
use crate::relation::{Branch, Relation};
use crate::{Catalog, Parameter, TableDefinition, limits};

pub struct Binder<'a> {
    pub graph: QueryGraph<'a>,
    context: &'a Context,
    catalog: &'a dyn Catalog,
    parameters: &'a [Parameter],
    /// The highest `$n` that the statement has.
    pub parameter_count: usize,
    /// Those that stand where only a constant can, as in LIMIT. With any, the plan gives only the result's types.
    pub constant_parameters: Vec<Scalar>,
    pub converts_time_zone: bool,
    /// One for each enclosing SELECT, outermost first.
    frames: Vec<Frame<'a>>,
    /// Those in scope, outermost first.
    common_tables: Vec<CommonTable>,
    lambda_parameters: Vec<(Name, Scalar)>,
    has_partial_table: bool,
    expression_depth: usize,
    bound_node_count: usize,
}

#[derive(Clone)]
pub struct Output {
    pub name: Name,
    /// The table that a wildcard took it from.
    table: Option<Name>,
    /// A column of the relation, or a constant. A literal keeps its unknown type until its use is known.
    pub value: Scalar,
}

impl Output {
    fn of(name: Name, value: Scalar) -> Self {
        Self { name, table: None, value }
    }
}

#[derive(Clone)]
pub struct BoundQuery {
    pub relation: Relation,
    pub outputs: Vec<Output>,
    /// The order that the query asks for. The relation is sorted only where that matters: for LIMIT, and at the end.
    pub ordering: Vec<SortKey>,
}

impl BoundQuery {
    pub fn into_branch(self) -> Branch {
        Branch { relation: self.relation, outputs: self.outputs.into_iter().map(|output| output.value).collect() }
    }
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a Context, catalog: &'a dyn Catalog, parameters: &'a [Parameter]) -> Self {
        Self {
            graph: QueryGraph::new(context),
            context,
            catalog,
            parameters,
            parameter_count: 0,
            constant_parameters: Vec::new(),
            converts_time_zone: false,
            frames: Vec::new(),
            common_tables: Vec::new(),
            lambda_parameters: Vec::new(),
            has_partial_table: false,
            expression_depth: 0,
            bound_node_count: 0,
        }
    }

    /// Binds an expression on one row of a table. Returns it and the table's columns, or `None` if it needs other rows.
    pub fn bind_row_expression(
        &mut self,
        expr: &'a ast::Expr,
        table: &TableDefinition,
    ) -> Result<Option<(Scalar, Vec<Column>)>> {
        let first_id = self.graph.peek_column_id();
        let (_, scope) = self.scan_table(table, Name::exact(table.name.clone()));
        let columns = scope.columns().iter().map(|each| each.column.clone()).collect();
        self.frames.push(Frame::new(scope, first_id, Clause::SelectList));
        let value = self.bind_expr(expr)?;
        let is_row_local = self.pop_frame().is_row_local() && self.graph.definitions.is_empty();
        Ok(is_row_local.then_some((value, columns)))
    }

    fn frame(&self) -> &Frame<'a> {
        self.frames.last().expect("an expression is bound inside a frame")
    }

    fn frame_mut(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("an expression is bound inside a frame")
    }

    fn pop_frame(&mut self) -> Frame<'a> {
        self.frames.pop().expect("each pop follows a push")
    }

    /// Runs `bind` where the columns of `scope` are visible, and returns the frame that has collected its subqueries.
    fn bind_in_scope<T>(
        &mut self,
        scope: Scope,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Frame<'a>)> {
        let first_id = scope.columns().iter().map(|each| each.column.id).min();
        self.frames.push(Frame::new(scope, first_id.unwrap_or(self.graph.peek_column_id()), clause));
        let bound = bind(self);
        let frame = self.pop_frame();
        Ok((bound?, frame))
    }

    /// Runs `bind` one level deeper.
    fn descend<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expression_depth += 1;
        self.bound_node_count += 1;
        limits::CHAINED_OPERATORS.check(self.expression_depth)?;
        limits::PLAN_EXPRESSIONS.check(self.bound_node_count)?;
        let bound = limits::run_with_stack(0, || bind(self));
        self.expression_depth -= 1;
        bound
    }

    /// Makes a query a table, whose columns are named by `alias` or else by the query.
    fn create_table(&mut self, query: BoundQuery, alias: Option<&ast::TableAlias>) -> Result<(Relation, Scope)> {
        let BoundQuery { relation, outputs, ordering } = query;
        let (mut computed, mut columns) = (Vec::new(), Vec::new());
        for Output { name, table, value } in outputs {
            let value = value.to_column_value();
            let column = match value.as_column() {
                Some(column) if column.sql_type == *value.sql_type() => {
                    Column { name: name.text.clone(), ..column.clone() }
                }
                _ => {
                    let column = self.graph.create_column(name.text.clone(), value.sql_type().clone());
                    computed.push((column.clone(), value));
                    column
                }
            };
            columns.push(ScopeColumn::new(name, table, column));
        }
        let mut scope = apply_alias(columns, alias)?;
        scope.ordering = ordering;
        Ok((relation.map(computed), scope))
    }
}

fn apply_alias(mut columns: Vec<ScopeColumn>, alias: Option<&ast::TableAlias>) -> Result<Scope> {
    let Some(alias) = alias else { return Ok(Scope::new(columns)) };
    columns.retain(|each| each.visibility != Visibility::QualifiedOnly);
    let (mut names, table) = (alias.columns.iter(), Name::of(&alias.name));
    for each in &mut columns {
        (each.table, each.row_marker) = (Some(table.clone()), None);
        if each.visibility == Visibility::Normal
            && let Some(renamed) = names.next()
        {
            each.name = Name::of(&renamed.name);
            each.column.name = each.name.text.clone();
        }
    }
    if names.len() > 0 {
        let (named, available) = (alias.columns.len(), alias.columns.len() - names.len());
        return invalid!("the alias {} names {named} columns, but its table has {available}", alias.name);
    }
    Ok(Scope::new(columns))
}
