//! From SQL text to a syntax tree.

mod dialect;
mod markers;
mod table_names;
mod tokens;

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use shardmill_expr::{Error, Result};

use self::dialect::SqlDialect;
pub use self::table_names::TableName;
use crate::limits::{self, run_with_stack};

/// The parser counts each bracket up to three times.
const PARSER_RECURSION_LIMIT: usize = 3 * limits::NESTING.maximum + 10;

/// One parsed statement.
pub struct Statement {
    /// `None` only while it is dropped.
    tree: Option<ast::Statement>,
    token_count: usize,
    /// In lower case, everything in it that could be the name of a column.
    names: HashSet<String>,
    has_wildcard: bool,
    table_names: Vec<TableName>,
}

impl Statement {
    /// `None` if there is nothing but space, comments and semicolons.
    pub fn parse(sql: &str) -> Result<Option<Self>> {
        let tokens = tokens::tokenize(sql)?;
        let (token_count, names) = (tokens.len(), tokens::collect_possible_names(&tokens));
        let has_wildcard = tokens::may_select_unnamed_columns(&tokens);
        run_parser(tokens, |parser| {
            let mut trees = parser.parse_statements()?;
            if trees.len() > 1 {
                return Err(ParserError::ParserError(format!("expected one statement, found {}", trees.len())));
            }
            Ok(trees.pop().map(|tree| {
                let table_names = table_names::collect_table_names(&tree);
                Self { tree: Some(tree), token_count, names, has_wildcard, table_names }
            }))
        })
    }

    pub fn tree(&self) -> &ast::Statement {
        self.tree.as_ref().expect("the tree is taken only on drop")
    }

    /// `edit` must keep the names of tables and columns as they are.
    pub fn edit_tree(&mut self, edit: impl FnOnce(&mut ast::Statement)) {
        run_with_stack(self.token_count, || self.tree.as_mut().map(edit));
    }

    pub(crate) fn token_count(&self) -> usize {
        self.token_count
    }

    /// Whether it is a query, or explains or describes one, and nothing in it writes.
    pub fn is_read_only(&self) -> bool {
        table_names::is_read_only(self.tree())
    }

    pub fn is_explain(&self) -> bool {
        matches!(self.tree(), ast::Statement::Explain { describe_alias: ast::DescribeAlias::Explain, .. })
    }

    /// Whether it has this name anywhere, in any letter case.
    pub fn mentions(&self, name: &str) -> bool {
        self.names.contains(&name.to_lowercase())
    }

    /// In lower case, everything in it that could be the name of a column.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Whether it may use columns without naming them, as `select *` does. If in doubt, it may.
    pub fn may_select_unnamed_columns(&self) -> bool {
        self.has_wildcard || self.table_names.iter().any(|name| name.has_unnamed_use)
    }

    /// The names in its FROM clauses, apart from those of its own WITH clauses and of table functions.
    pub fn table_names(&self) -> &[TableName] {
        &self.table_names
    }
}

impl Drop for Statement {
    /// A chain of operators is a tree as deep as the chain is long, and is dropped by recursion.
    fn drop(&mut self) {
        run_with_stack(self.token_count / 32, || self.tree = None);
    }
}

fn run_parser<T>(
    tokens: Vec<TokenWithSpan>,
    parse: impl FnOnce(&mut Parser) -> std::result::Result<T, ParserError>,
) -> Result<T> {
    let tokens = markers::insert_markers(tokens);
    let dialect = SqlDialect::new(&tokens);
    let outcome = run_with_stack(tokens.len(), || {
        parse(
            &mut Parser::new(&dialect).with_recursion_limit(PARSER_RECURSION_LIMIT).with_tokens_with_locations(tokens),
        )
    });
    match outcome {
        _ if dialect.is_exhausted() => Err(Error::Syntax(
            "a deeply nested expression has a syntax error, or too many readings; check its innermost part".to_owned(),
        )),
        Ok(parsed) => Ok(parsed),
        Err(ParserError::TokenizerError(message) | ParserError::ParserError(message)) => Err(Error::Syntax(message)),
        Err(ParserError::RecursionLimitExceeded) => Err(limits::NESTING.to_error()),
    }
}

/// Parses one whole expression, and passes it to `consume`.
pub fn with_expression<T>(text: &str, consume: impl FnOnce(&ast::Expr) -> T) -> Result<T> {
    run_parser(tokens::tokenize(text)?, |parser| {
        let expression = parser.parse_expr()?;
        match parser.peek_token().token {
            Token::EOF => Ok(consume(&expression)),
            other => Err(ParserError::ParserError(format!("expected just one expression, but {other} follows it"))),
        }
    })
}

/// Fails unless `text` is one whole expression, which in brackets cannot change the statement around it.
pub fn check_expression(text: &str) -> Result<()> {
    with_expression(text, |_| ())
}

/// The names that an expression uses as columns, dotted ones whole. Empty if it is no expression.
pub fn list_column_names(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    let _ = with_expression(text, |expression| {
        ast::visit_expressions(expression, |part| {
            match part {
                ast::Expr::Identifier(name) => names.push(name.value.clone()),
                ast::Expr::CompoundIdentifier(parts) => names.push(join_name_parts(parts)),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        })
    });
    names
}

pub(crate) fn join_name_parts(parts: &[ast::Ident]) -> String {
    parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".")
}

pub(crate) fn get_name_parts(name: &ast::ObjectName) -> Vec<ast::Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

/// The length of the first statement of `text`, with its `;`, once that has arrived.
pub fn find_statement_end(text: &str) -> Option<usize> {
    let dialect = SqlDialect::new(&[]);
    let ends_here = |end: &usize| match Tokenizer::new(&dialect, &text[..*end]).tokenize() {
        Ok(tokens) => tokens.last() == Some(&Token::SemiColon),
        // A quote or comment that is still open may yet be closed; any other error is final.
        Err(error) => !["Unterminated", "EOF"].iter().any(|open| error.message.contains(open)),
    };
    text.match_indices(';').map(|(index, _)| index + 1).find(ends_here)
}

/// Any name, as an identifier.
pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Any text, as a string literal.
pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Returns `name` or, if that is in `used`, the first free one of `name_2`, `name_3` and so on.
/// `used` maps each name to the last suffix that was tried for it.
pub fn make_distinct_name(name: &str, used: &mut std::collections::HashMap<String, usize>) -> String {
    let (mut candidate, mut suffix) = (name.to_owned(), used.get(name).copied().unwrap_or(1));
    while used.contains_key(&candidate) {
        suffix += 1;
        candidate = format!("{name}_{suffix}");
    }
    used.insert(candidate.clone(), 1);
    used.insert(name.to_owned(), suffix);
    candidate
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_ends_at_a_semicolon_outside_quotes_and_comments() {
        for complete in ["select 1;", "select ';', \"a;\" /* ; */ -- ;\n;", "select 'it''s;';", "select $$;$$;"] {
            assert_eq!(find_statement_end(&format!("{complete} select 2;")), Some(complete.len()), "{complete}");
        }
        for open in ["select 1", "select ';", "select \";", "select 1 -- ;", "select 1 /* ;"] {
            assert_eq!(find_statement_end(open), None, "{open}");
        }
    }

    #[test]
    fn a_with_table_hides_a_dataset_only_where_it_is_in_scope() {
        let list_tables = |sql| -> Vec<String> {
            let statement = Statement::parse(sql).unwrap().unwrap();
            statement.table_names().iter().map(|name| name.parts[0].value.clone()).collect()
        };
        assert_eq!(list_tables("with a as (select * from a), b as (select * from A) select * from b, c"), ["a", "c"]);
        assert_eq!(list_tables("select * from (with a as (select 1) select * from a), a, range(3)"), ["a"]);
        assert!(list_tables("with recursive a as (select 1 union all select * from a) select * from a").is_empty());
    }
}
