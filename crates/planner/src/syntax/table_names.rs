//! What a statement reads and whether it writes, known without any table.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Ident, SetExpr, TableFactor, Visit, Visitor};

use super::get_name_parts;

/// A name in a FROM clause.
#[derive(Clone)]
pub struct TableName {
    pub parts: Vec<Ident>,
    /// Whether its columns are used by position, as in `from t as u(a, b)` and `describe t`.
    pub(super) has_unnamed_use: bool,
}

impl TableName {
    /// Whether it is this one name, in any letter case.
    pub fn is(&self, name: &str) -> bool {
        matches!(&self.parts[..], [only] if only.quote_style != Some('\'') && only.value.eq_ignore_ascii_case(name))
    }
}

pub fn collect_table_names(tree: &ast::Statement) -> Vec<TableName> {
    if let ast::Statement::ExplainTable { table_name, .. } = tree {
        return vec![TableName { parts: get_name_parts(table_name), has_unnamed_use: true }];
    }
    let mut collector = TableNameCollector::default();
    let _ = tree.visit(&mut collector);
    collector.names
}

pub fn is_read_only(tree: &ast::Statement) -> bool {
    match tree {
        ast::Statement::Query(query) => {
            let mut body = &*query.body;
            while let SetExpr::SetOperation { left, .. } = body {
                body = left;
            }
            match body {
                SetExpr::Select(select) => select.into.is_none(),
                other => matches!(other, SetExpr::Query(_) | SetExpr::Values(_) | SetExpr::Table(_)),
            }
        }
        ast::Statement::Explain { statement, .. } => is_read_only(statement),
        ast::Statement::ExplainTable { .. } => true,
        _ => false,
    }
}

#[derive(Default)]
struct TableNameCollector {
    names: Vec<TableName>,
    /// For each query being visited, outermost first.
    scopes: Vec<WithScope>,
}

/// The WITH clause of a query. Its tables are visited in order, before the body of the query.
struct WithScope {
    names: Vec<String>,
    /// How many of them have been visited, and so can be named. A recursive one can name itself.
    visible_count: usize,
}

impl Visitor for TableNameCollector {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = tables.map(|table| table.alias.name.value.to_lowercase()).collect();
        let visible_count = query.with.as_ref().map_or(0, |with| with.recursive.into());
        self.scopes.push(WithScope { names, visible_count });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(outer) = self.scopes.last_mut() {
            outer.visible_count += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias, args: None, .. } = factor {
            let parts = get_name_parts(name);
            let mut local_names = self.scopes.iter().flat_map(|scope| scope.names.iter().take(scope.visible_count));
            let folded = parts.first().filter(|_| parts.len() == 1).map(|name| name.value.to_lowercase());
            if !folded.is_some_and(|folded| local_names.any(|local| *local == folded)) {
                let has_unnamed_use = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
                self.names.push(TableName { parts, has_unnamed_use });
            }
        }
        ControlFlow::Continue(())
    }
}
