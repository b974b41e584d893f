//! Binds calls: scalar, higher-order, set-returning, aggregate and window functions.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::type_coercion::functions::value_fields_with_higher_order_udf;
use datafusion::logical_expr::{HigherOrderReturnFieldArgs, HigherOrderUDF, LambdaParametersProgress, ValueOrLambda};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    NullTreatment,
};
use shardmill_expr::{
    AggregateSyntax, LocalId, Operation, Result, Scalar, SortKey, SqlType, TypeClass, invalid, unsupported,
};

use super::Binder;
use super::expression::abbreviate;
use super::frame::Clause;
use super::scope::Name;
use crate::relation::collect_column_ids;
use crate::syntax::get_name_parts;

/// Their result depends on the order of their input, so they take that of an ordered subquery.
pub const ORDER_SENSITIVE_FUNCTIONS: [&str; 11] = [
    "array_agg",
    "string_agg",
    "json_agg",
    "jsonb_agg",
    "json_object_agg",
    "first_value",
    "last_value",
    "nth_value",
    "row_number",
    "lag",
    "lead",
];

/// In lower case, without the schema `pg_catalog`.
pub fn get_function_name(name: &ast::ObjectName) -> String {
    let name = crate::syntax::join_name_parts(&get_name_parts(name)).to_lowercase();
    name.strip_prefix("pg_catalog.").map_or(name.clone(), str::to_owned)
}

pub fn get_arguments(call: &ast::Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &call.args { &list.args } else { &[] }
}

fn as_positional(argument: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr) } else { None }
}

pub fn as_row_constructor(call: &ast::Function) -> Option<Vec<&Expr>> {
    (get_function_name(&call.name) == "row").then(|| get_arguments(call).iter().map(as_positional).collect())?
}

impl<'a> Binder<'a> {
    pub(super) fn bind_function(&mut self, call: &'a ast::Function) -> Result<Scalar> {
        let name = get_function_name(&call.name);
        if call.parameters != FunctionArguments::None {
            return unsupported!("a second list of arguments, as in {},", abbreviate(call));
        }
        if let Some(window) = &call.over {
            return self.bind_window_function(&name, call, window);
        }
        if name == "grouping" {
            let arguments = self.bind_arguments(&name, get_arguments(call))?;
            return self.bind_grouping_function(&arguments);
        }
        if self.context.is_aggregate(&name) {
            return self.bind_aggregate(&name, call);
        }
        let has_aggregate_clause = call.filter.is_some()
            || !call.within_group.is_empty()
            || call.null_treatment.is_some()
            || matches!(&call.args, FunctionArguments::List(list)
                if !list.clauses.is_empty() || list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        if has_aggregate_clause {
            return invalid!("{name} is not an aggregate, so it takes no DISTINCT, ORDER BY, FILTER or WITHIN GROUP");
        }
        match &call.args {
            FunctionArguments::Subquery(query) if name == "array" => return self.bind_array_subquery(query),
            FunctionArguments::Subquery(_) => return invalid!("a subquery as the argument of {name} needs brackets"),
            // `current_user` and the like may be columns.
            FunctionArguments::None if name.ends_with("user") => return self.bind_name(&get_name_parts(&call.name)),
            _ => {}
        }
        if let Some(list) = self.bind_set_returning_call(&name, get_arguments(call))? {
            return self.add_unnested_list(&name, list);
        }
        if let Some(function) = self.context.find_higher_order_function(&name) {
            return self.bind_higher_order_call(function, get_arguments(call));
        }
        self.converts_time_zone |= name == "timezone";
        let arguments = self.bind_arguments(&name, get_arguments(call))?;
        self.call_function(&name, arguments)
    }

    /// In the order of the function's parameters.
    pub(super) fn bind_arguments(&mut self, function_name: &str, arguments: &'a [FunctionArg]) -> Result<Vec<Scalar>> {
        let takes_lists =
            ["array_", "list_", "unnest", "cardinality"].iter().any(|name| function_name.starts_with(name))
                && function_name != "array_agg";
        let mut values = Vec::with_capacity(arguments.len());
        for argument in arguments {
            let (index, value) = match argument {
                FunctionArg::Unnamed(value) => (values.len(), value),
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. } => {
                    let names = self.context.get_parameter_names(function_name).unwrap_or_default();
                    match names.iter().position(|known| known.eq_ignore_ascii_case(&name.value)) {
                        Some(index) => (index, arg),
                        None => return invalid!("the function {function_name} has no parameter named {name}"),
                    }
                }
                FunctionArg::ExprNamed { .. } => return unsupported!("the argument {}", abbreviate(argument)),
            };
            let value = match value {
                FunctionArgExpr::Expr(expr) if takes_lists => self.bind_list_argument(expr)?,
                FunctionArgExpr::Expr(expr) => self.bind_expr(expr)?,
                FunctionArgExpr::Wildcard if function_name == "count" => continue,
                FunctionArgExpr::QualifiedWildcard(table)
                    if let Some(table) = get_name_parts(table).last()
                        && function_name != "count"
                        && let Some(row) = self.resolve_whole_row(table)? =>
                {
                    row
                }
                _ => return unsupported!("{value} as an argument of {function_name}"),
            };
            values.resize(values.len().max(index + 1), None);
            if values[index].replace(value).is_some() {
                return invalid!("argument {} of {function_name} is given twice", index + 1);
            }
        }
        // The parameters of make_interval all default to zero.
        let default = (function_name == "make_interval").then(|| Scalar::literal(0i64));
        match values.into_iter().map(|value| value.or(default.clone())).collect() {
            Some(values) => Ok(values),
            None => invalid!("{function_name} needs each argument up to the last one that is given"),
        }
    }

    /// Where a list is expected, a series is a list and not a set of rows.
    pub(super) fn bind_list_argument(&mut self, expr: &'a Expr) -> Result<Scalar> {
        match expr {
            Expr::Function(call) if get_function_name(&call.name) == "generate_series" => {
                let arguments = self.bind_arguments("generate_series", get_arguments(call))?;
                self.context.call_function("generate_series", arguments)
            }
            other => self.bind_expr(other),
        }
    }

    pub(super) fn bind_sort_key(&mut self, key: &'a ast::OrderByExpr) -> Result<SortKey> {
        let value = self.bind_expr(&key.expr)?;
        create_sort_key(value, key)
    }

    fn bind_sort_keys(&mut self, keys: &'a [ast::OrderByExpr]) -> Result<Vec<SortKey>> {
        keys.iter().map(|key| self.bind_sort_key(key)).collect()
    }

    pub(super) fn bind_aggregate_syntax(&mut self, name: &str, call: &'a ast::Function) -> Result<AggregateSyntax> {
        if !self.lambda_parameters.is_empty() {
            return unsupported!("{name} inside a lambda");
        }
        let mut syntax = AggregateSyntax {
            arguments: self.bind_arguments(name, get_arguments(call))?,
            within_group: self.bind_sort_keys(&call.within_group)?,
            ignores_nulls: call.null_treatment == Some(NullTreatment::IgnoreNulls),
            is_window: call.over.is_some(),
            ..AggregateSyntax::default()
        };
        if let Some(filter) = &call.filter {
            syntax.filter = Some(self.bind_condition(filter, "the condition of FILTER")?);
        }
        let FunctionArguments::List(list) = &call.args else { return invalid!("{name} needs a list of arguments") };
        syntax.is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) => syntax.order_by = self.bind_sort_keys(keys)?,
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => {
                    syntax.ignores_nulls = *treatment == NullTreatment::IgnoreNulls;
                }
                other => return unsupported!("{} among the arguments of {name}", abbreviate(other)),
            }
        }
        Ok(self.prepare_aggregate(name, syntax))
    }

    fn bind_aggregate(&mut self, name: &str, call: &'a ast::Function) -> Result<Scalar> {
        let clause = std::mem::replace(&mut self.frame_mut().clause, Clause::AggregateArgument);
        let syntax = self.bind_aggregate_syntax(name, call);
        self.frame_mut().clause = clause;
        let mut syntax = syntax?;

        // An aggregate of outer columns alone belongs to the outer query.
        let sort_keys = syntax.order_by.iter().chain(&syntax.within_group).map(|key| &key.value);
        let newest_id = collect_column_ids(syntax.arguments.iter().chain(&syntax.filter).chain(sort_keys)).pop_last();
        let owner = newest_id.and_then(|id| self.frames.iter().rposition(|frame| frame.first_id <= id));
        let level = owner.unwrap_or(self.frames.len() - 1);
        let frame = &mut self.frames[level];
        if !frame.clause.allows_aggregates() {
            let advice = if frame.clause == Clause::Where { "; use HAVING" } else { "" };
            return invalid!("the aggregate {name} cannot be used in {}{advice}", frame.clause.describe());
        }
        if ORDER_SENSITIVE_FUNCTIONS.contains(&name) && syntax.order_by.is_empty() && !syntax.is_distinct {
            syntax.order_by.clone_from(&frame.scope.ordering);
        }
        let (graph, grouping) = (&mut self.graph, &mut frame.grouping);
        let value = self.context.call_aggregate(name, syntax, &mut |call| grouping.add_call(graph, name, call))?;
        grouping.check_nesting(name)?;
        Ok(value)
    }

    fn bind_higher_order_call(
        &mut self,
        function: Arc<HigherOrderUDF>,
        arguments: &'a [FunctionArg],
    ) -> Result<Scalar> {
        let name = function.name();
        let (list, lambda) = match arguments.iter().map(as_positional).collect::<Vec<_>>()[..] {
            [Some(list), Some(Expr::Lambda(lambda))] => (self.bind_list_argument(list)?, lambda),
            _ => return invalid!("{name} takes a list and a lambda, as in {name}(tags, tag -> ...)"),
        };
        let Some(element_type) = list.sql_type().get_element_type() else {
            return invalid!("the first argument of {name} must be a list, not {}", list.sql_type());
        };
        let to_field = |value: &Scalar| -> FieldRef { Arc::new(Field::new("", value.arrow_type().clone(), true)) };
        let fields = [ValueOrLambda::Value(to_field(&list)), ValueOrLambda::Lambda(None)];
        let fields = value_fields_with_higher_order_udf(&fields, &function)?;
        let LambdaParametersProgress::Complete(mut available) = function.lambda_parameters(0, &fields)? else {
            return unsupported!("the function {name}");
        };
        let available = available.pop().unwrap_or_default();
        if lambda.params.len() > available.len() {
            return invalid!("the lambda of {name} takes {} parameters, not {}", available.len(), lambda.params.len());
        }

        let outer_count = self.lambda_parameters.len();
        let ids: Vec<_> = (outer_count..outer_count + lambda.params.len()).map(|index| LocalId(index as u64)).collect();
        for ((parameter, field), id) in lambda.params.iter().zip(available).zip(&ids) {
            let is_element = *field.data_type() == element_type.arrow;
            let sql_type = if is_element { element_type.clone() } else { SqlType::new(field.data_type().clone()) };
            self.lambda_parameters.push((Name::of(&parameter.name), Scalar::local(*id, sql_type)));
        }
        let body = self.bind_expr(&lambda.body);
        self.lambda_parameters.truncate(outer_count);
        let is_transform = name.ends_with("transform");
        let body = match is_transform {
            true => body?.to_column_value(),
            false => self.context.coerce(body?, &SqlType::BOOLEAN, &format!("the lambda of {name}"))?,
        };

        let arg_fields = [ValueOrLambda::Value(to_field(&list)), ValueOrLambda::Lambda(to_field(&body))];
        let call = HigherOrderReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &[None, None] };
        let arrow = function.return_field_from_args(call)?.data_type().clone();
        let class = match () {
            () if is_transform => body.sql_type().class,
            () if arrow == SqlType::BOOLEAN.arrow => TypeClass::Plain,
            () => element_type.class,
        };
        let lambda = Scalar::call(Operation::Lambda(ids), vec![body.clone()], body.sql_type().clone());
        Ok(Scalar::call(Operation::HigherOrderFunction(function), vec![list, lambda], SqlType { arrow, class }))
    }
}

/// NULL is the greatest value.
pub fn create_sort_key(value: Scalar, key: &ast::OrderByExpr) -> Result<SortKey> {
    if key.with_fill.is_some() {
        return unsupported!("WITH FILL");
    }
    Ok(apply_sort_options(value, key.options))
}

pub fn apply_sort_options(value: Scalar, options: ast::OrderByOptions) -> SortKey {
    let is_descending = options.asc == Some(false);
    SortKey { value: value.to_column_value(), is_descending, nulls_first: options.nulls_first.unwrap_or(is_descending) }
}
