//! What a statement reads, known without running it.

use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem, SetExpr, TableFactor, WildcardAdditionalOptions};

use crate::planning::parse_query;
use crate::{Error, Result};

/// The names of the datasets in a query, as it spells them. It fails if the query reads a file.
pub fn datasets_in(sql: &str) -> Result<Vec<String>> {
    let statement = parse_query(sql)?;
    let names = statement.table_names().iter().filter_map(|name| name.parts.first());
    let dataset = |name: &ast::Ident| {
        if name.quote_style == Some('\'') || name.value.contains(['.', '/']) {
            return Err(Error::Statement(format!("only datasets can be read here; load {name} into one first")));
        }
        Ok(name.value.clone())
    };
    names.map(dataset).collect()
}

/// Whether a transform plainly gives its input's column of this name as it is.
pub fn passes_through(sql: &str, column: &str) -> bool {
    let Ok(statement) = parse_query(sql) else { return false };
    let ast::Statement::Query(query) = statement.tree() else { return false };
    let (SetExpr::Select(select), None) = (&*query.body, &query.with) else { return false };
    let Some(TableFactor::Table { name, alias, .. }) = select.from.first().map(|from| &from.relation) else {
        return false;
    };
    let table = alias.as_ref().map_or("input", |alias| &alias.name.value);
    let is = |written: &ast::Ident, name: &str| written.value.eq_ignore_ascii_case(name);
    let is_column = |expr: &Expr| match expr {
        Expr::Identifier(name) => is(name, column),
        Expr::CompoundIdentifier(parts) => matches!(&parts[..], [from, name] if is(from, table) && is(name, column)),
        _ => false,
    };
    let is_plain = |options: &WildcardAdditionalOptions| *options == WildcardAdditionalOptions::default();
    let gives_it = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) => is_column(expr),
        SelectItem::ExprWithAlias { expr, alias } => is_column(expr) && is(alias, column),
        SelectItem::Wildcard(options) => is_plain(options),
        SelectItem::QualifiedWildcard(from, options) => from.to_string() == format!("{table}.*") && is_plain(options),
        SelectItem::ExprWithAliases { .. } => false,
    };
    name.to_string().eq_ignore_ascii_case("input") && select.projection.iter().any(gives_it)
}
