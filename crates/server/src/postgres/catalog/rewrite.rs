//! Expresses what the engine has no types for: oids that print as names, and vectors whose subscripts start at 0.

use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, SelectItem, SetExpr, Subscript, Value, visit_expressions_mut,
};
use shardmill_planner::Statement;

use super::functions::is_system_function;
use super::split_system_name;

/// Each has a function of its name, which returns an oid, and another that ends in `_name`.
const OID_TYPES: [&str; 3] = ["regclass", "regtype", "regnamespace"];
/// Columns of `pg_index`.
const VECTOR_COLUMNS: [&str; 4] = ["indkey", "indoption", "indclass", "indcollation"];

pub fn rewrite_statement(statement: &mut Statement) {
    let reads_catalog = statement.table_names().iter().any(|name| split_system_name(&name.parts).is_some());
    if !reads_catalog && !statement.names().any(is_system_function) {
        return;
    }
    let reads_indexes = statement.mentions("pg_index");
    statement.edit_tree(|tree| {
        let _ = visit_expressions_mut(tree, |expr| {
            rewrite_cast(expr);
            if reads_indexes {
                shift_vector_subscript(expr);
            }
            ControlFlow::<()>::Continue(())
        });
        if let ast::Statement::Query(query) = tree
            && let SetExpr::Select(select) = &mut *query.body
        {
            select.projection.iter_mut().for_each(|item| rewrite_result_column(item, reads_catalog));
        }
    });
}

/// In lower case, without quotes and without `pg_catalog`.
fn normalize_name(name: &impl ToString) -> String {
    name.to_string().to_lowercase().replace('"', "").trim_start_matches("pg_catalog.").to_owned()
}

fn take_expr(expr: &mut Expr) -> Expr {
    replace(expr, Expr::value(Value::Null))
}

fn wrap_in_call(expr: &mut Expr, name: &str) {
    let args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(take_expr(expr)))];
    *expr = Expr::Function(Function {
        name: Ident::new(name).into(),
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    });
}

/// If `expr` is of one of [`OID_TYPES`], makes it the object's name.
fn convert_oid_to_name(expr: &mut Expr) {
    match expr {
        Expr::Nested(inner) => convert_oid_to_name(inner),
        Expr::Function(call) => {
            let name = normalize_name(&call.name);
            if let Some(oid_type) = OID_TYPES.iter().find(|known| name.strip_prefix("to_").unwrap_or(&name) == **known)
            {
                wrap_in_call(expr, &format!("{oid_type}_name"));
            }
        }
        _ => {}
    }
}

fn rewrite_cast(expr: &mut Expr) {
    let Expr::Cast { expr: operand, data_type, .. } = expr else { return };
    match normalize_name(data_type).as_str() {
        name if OID_TYPES.contains(&name) || name == "regproc" => {
            *expr = take_expr(operand);
            wrap_in_call(expr, name);
        }
        name if name == "text" || name == "name" || name.contains("char") => convert_oid_to_name(operand),
        _ => {}
    }
}

/// A subquery may rename the column, as JDBC's does to `i_indoption`.
fn shift_vector_subscript(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else { return };
    let [path @ .., AccessExpr::Subscript(Subscript::Index { index })] = &mut access_chain[..] else { return };
    let column = match (&**root, path.last()) {
        (_, Some(AccessExpr::Dot(Expr::Identifier(name)))) | (Expr::Identifier(name), None) => normalize_name(name),
        _ => return,
    };
    if VECTOR_COLUMNS.iter().any(|name| column.ends_with(name)) {
        let (left, right) = (Expr::Nested(take_expr(index).into()), Expr::value(Value::Number("1".into(), false)));
        *index = Expr::BinaryOp { left: left.into(), op: BinaryOperator::Plus, right: right.into() };
    }
}

/// Clients find the result of a call under the function's name.
fn rewrite_result_column(item: &mut SelectItem, reads_catalog: bool) {
    if let SelectItem::UnnamedExpr(expr) = item
        && let Expr::Function(call) = expr
        && let name = normalize_name(&call.name)
        && (reads_catalog || is_system_function(&name))
    {
        *item = SelectItem::ExprWithAlias { expr: take_expr(expr), alias: Ident::with_quote('"', name) };
    }
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
        convert_oid_to_name(expr);
    }
}
