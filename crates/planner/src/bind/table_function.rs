//! Set-returning functions, in FROM and in the select list. Each yields a list, whose elements become rows.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArg};
use shardmill_expr::{Column, Operation, Result, Scalar, SqlType, invalid, unsupported};

use super::frame::Clause;
use super::from::{LateralScopes, merge_scopes};
use super::function::get_function_name;
use super::scope::{Name, Scope, ScopeColumn, Visibility};
use super::select_list::ItemValue;
use super::{Binder, Output, apply_alias};
use crate::relation::{ColumnSet, Relation, uses_any};
use crate::{TableDefinition, limits};

/// Each with the function that returns the same values as a list.
const SET_RETURNING_FUNCTIONS: [(&str, &str); 5] = [
    ("generate_subscripts", "array_subscripts"),
    ("information_schema._pg_expandarray", "_pg_indexed_elements"),
    ("generate_series", "generate_series"),
    ("regexp_split_to_table", "regexp_split_to_array"),
    ("string_to_table", "string_to_array"),
];
const SERIES_COLUMN: &str = "value";

/// Lists are zipped, unless one is computed from the elements of another.
pub fn attach_unnests(mut input: Relation, lists: Vec<(Column, Scalar)>) -> Result<Relation> {
    let element_ids: ColumnSet = lists.iter().map(|(element, _)| element.id).collect();
    if !element_ids.is_empty() && input.refers_to(&element_ids) {
        return unsupported!("a set-returning function inside a window, an aggregate or a subquery test");
    }
    let mut pending = lists;
    while !pending.is_empty() {
        let pending_ids: ColumnSet = pending.iter().map(|(element, _)| element.id).collect();
        let lists = pending.extract_if(.., |(_, list)| !uses_any(list, &pending_ids)).collect();
        input = Relation::Unnest { input: Box::new(input), lists, keeps_empty: false };
    }
    Ok(input)
}

impl<'a> Binder<'a> {
    /// The list of a set-returning function, or `None` for any other function.
    pub(super) fn bind_set_returning_call(
        &mut self,
        name: &str,
        arguments: &'a [FunctionArg],
    ) -> Result<Option<Scalar>> {
        if name == "unnest" {
            return match <[_; 1]>::try_from(self.bind_arguments(name, arguments)?) {
                Ok([list]) => Ok(Some(list)),
                Err(_) => invalid!("unnest takes one argument, except in FROM"),
            };
        }
        let Some((_, list_function)) = SET_RETURNING_FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            return Ok(None);
        };
        let arguments = self.bind_arguments(name, arguments)?;
        self.context.call_function(list_function, arguments).map(Some)
    }

    fn create_element_column(&mut self, name: &str, list: &Scalar) -> Result<Column> {
        match list.sql_type().get_element_type() {
            Some(element_type) => Ok(self.graph.create_column(name, element_type)),
            None => invalid!("the argument of {name} must be a list, not {}", list.sql_type()),
        }
    }

    pub(super) fn add_unnested_list(&mut self, name: &str, list: Scalar) -> Result<Scalar> {
        // The fields of a struct become columns, once the item is complete.
        if matches!(list.arrow_type(), DataType::Struct(_)) {
            return Ok(list);
        }
        let clause = self.frame().clause;
        if !matches!(clause, Clause::SelectList | Clause::OrderBy | Clause::GroupBy)
            || !self.lambda_parameters.is_empty()
        {
            return invalid!("{name} returns rows, so it cannot be used in {}; move it to FROM", clause.describe());
        }
        let list = self
            .frame()
            .grouping
            .restore_keys(&list)
            .filter(|raw| self.frame().unnested_lists.iter().any(|(_, known)| known == raw))
            .unwrap_or(list);
        if let Some((element, _)) = self.frame().unnested_lists.iter().find(|(_, known)| *known == list) {
            return Ok(Scalar::column(element));
        }
        let element = self.create_element_column(name, &list)?;
        let lists = &mut self.frame_mut().unnested_lists;
        lists.push((element.clone(), list));
        limits::NESTING.check(lists.len())?;
        Ok(Scalar::column(&element))
    }

    /// `unnest` of a struct gives one column for each field. Any other output stays as it is.
    pub(super) fn expand_unnested_struct(&self, syntax: &ItemValue, output: Output) -> Result<Vec<Output>> {
        let is_element =
            self.frame().unnested_lists.iter().any(|(element, _)| output.value.as_column() == Some(element));
        let is_nested_call = |call: &ast::Function| call.args.to_string().to_lowercase().starts_with("(unnest(");
        match (syntax, output.value.arrow_type()) {
            (ItemValue::Unbound(Expr::Function(call)), DataType::Struct(fields))
                if get_function_name(&call.name) == "unnest" && (!is_element || is_nested_call(call)) =>
            {
                let to_output =
                    |name: &str| Ok(Output::of(Name::exact(name), self.get_field(output.value.clone(), &name.into())?));
                fields.iter().map(|field| to_output(field.name())).collect()
            }
            _ => Ok(vec![output]),
        }
    }

    pub(super) fn bind_unnest_table(
        &mut self,
        lists: &'a [Expr],
        has_ordinality: bool,
        alias: Option<&ast::TableAlias>,
        lateral: &LateralScopes,
    ) -> Result<(Relation, Scope)> {
        let (lists, mut frame) = self.bind_in_scope(merge_scopes(lateral), Clause::From, |binder| {
            lists.iter().map(|list| binder.bind_list_argument(list)).collect::<Result<Vec<_>>>()
        })?;
        let input = frame.attach_steps(Relation::unit(), &lists)?;
        let (relation, columns) = self.unnest_lists(input, "unnest", lists, has_ordinality)?;
        Ok((relation, name_function_columns("unnest", columns, has_ordinality, alias)?))
    }

    pub(super) fn bind_table_function(
        &mut self,
        name: &str,
        arguments: &'a [FunctionArg],
        has_ordinality: bool,
        alias: Option<&ast::TableAlias>,
        lateral: &LateralScopes,
    ) -> Result<(Relation, Scope)> {
        let (arguments, mut frame) =
            self.bind_in_scope(merge_scopes(lateral), Clause::From, |binder| binder.bind_arguments(name, arguments))?;
        let input = frame.attach_steps(Relation::unit(), &arguments)?;
        let list_function =
            SET_RETURNING_FUNCTIONS.iter().find(|(known, _)| *known == name).map(|(_, list_function)| *list_function);
        let (relation, columns) = if let Some(table) =
            self.stream_table_function(name, &arguments).filter(|_| !has_ordinality)
        {
            let (relation, scope) = self.scan_table(&table, Name::exact(name));
            (relation, scope.into_columns().into_iter().map(|each| each.column).collect())
        } else if name == "unnest" {
            self.unnest_lists(input, name, arguments, has_ordinality)?
        } else if let Some(list_function) =
            list_function.or(matches!(name, "range" | "json_object_keys").then_some(name))
        {
            self.unnest_lists(input, name, vec![self.context.call_function(list_function, arguments)?], has_ordinality)?
        } else {
            // Any other function is a table of one row.
            let value =
                self.context.call_function(name, arguments).map_err(|error| match name.starts_with("read_") {
                    true => shardmill_expr::Error::Invalid(format!(
                        "there is no table function {name}; to read a file, write FROM 'path'"
                    )),
                    false => error,
                })?;
            let values = std::iter::once(value.to_column_value()).chain(has_ordinality.then(|| Scalar::literal(1i64)));
            let computed: Vec<_> =
                values.map(|value| (self.graph.create_column(name, value.sql_type().clone()), value)).collect();
            let columns = computed.iter().map(|(column, _)| column.clone()).collect();
            (input.map(computed), columns)
        };
        Ok((relation, name_function_columns(name, columns, has_ordinality, alias)?))
    }

    /// A series of integers is streamed, so that it may be longer than any list.
    fn stream_table_function(&self, name: &str, arguments: &[Scalar]) -> Option<TableDefinition> {
        let as_integer = |argument: &Scalar| {
            argument.as_literal().filter(|value| value.data_type().is_integer())?.cast_to(&DataType::Int64).ok()
        };
        let source =
            self.catalog.call_table_function(name, arguments.iter().map(as_integer).collect::<Option<_>>()?)?;
        Some(TableDefinition { name: name.into(), source, json_columns: Vec::new(), is_partial: false })
    }

    fn unnest_lists(
        &mut self,
        input: Relation,
        name: &str,
        mut lists: Vec<Scalar>,
        has_ordinality: bool,
    ) -> Result<(Relation, Vec<Column>)> {
        let mut columns =
            lists.iter().map(|list| self.create_element_column(name, list)).collect::<Result<Vec<_>>>()?;
        if has_ordinality {
            let call = |name: &str, arguments: Vec<Scalar>| self.context.call_function(name, arguments);
            let lengths = lists.iter().map(|list| call("array_length", vec![list.clone(), Scalar::literal(1i64)]));
            let length = call("greatest", lengths.chain([Ok(Scalar::literal(0i64))]).collect::<Result<_>>()?)?;
            let length = Scalar::call(Operation::Cast, vec![length], SqlType::BIGINT);
            lists.push(call("generate_series", vec![Scalar::literal(1i64), length])?);
            columns.push(self.graph.create_column("ordinality", SqlType::BIGINT));
        }
        let lists = columns.iter().cloned().zip(lists).collect();
        Ok((Relation::Unnest { input: Box::new(input), lists, keeps_empty: false }, columns))
    }
}

/// A function's only column is called after its alias, or else after the function. A series also answers to `value`.
fn name_function_columns(
    function_name: &str,
    columns: Vec<Column>,
    has_ordinality: bool,
    alias: Option<&ast::TableAlias>,
) -> Result<Scope> {
    let value_count = columns.len() - usize::from(has_ordinality);
    let own_name = alias.filter(|_| value_count == 1).map_or(Name::exact(function_name), |alias| Name::of(&alias.name));
    let is_series =
        ["generate_series", "range"].contains(&function_name) && alias.is_none_or(|alias| alias.columns.is_empty());
    let mut named = Vec::new();
    for (index, column) in columns.into_iter().enumerate() {
        let mut add_name = |name: Name, visibility: Visibility| {
            named.push(ScopeColumn {
                visibility,
                ..ScopeColumn::new(name, Some(Name::exact(function_name)), column.clone())
            });
        };
        if index == value_count {
            add_name(Name::exact("ordinality"), Visibility::Normal);
        } else if is_series {
            add_name(Name::exact(SERIES_COLUMN), Visibility::Normal);
            add_name(own_name.clone(), Visibility::Synonym);
        } else {
            add_name(own_name.clone(), Visibility::Normal);
        }
    }
    apply_alias(named, alias)
}
