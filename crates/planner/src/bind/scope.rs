//! The columns that a clause can name, and how a name finds one.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Ident;
use shardmill_expr::{Column, Result, SortKey, invalid};

use crate::syntax::join_name_parts;

#[derive(Clone)]
pub struct Name {
    pub text: Arc<str>,
    /// An alias without quotes, which PostgreSQL would fold, so that even a quoted name finds it in any letter case.
    ignores_case: bool,
}

impl Name {
    pub fn exact(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), ignores_case: false }
    }

    pub fn of(ident: &Ident) -> Self {
        Self { text: ident.value.as_str().into(), ignores_case: ident.quote_style.is_none() }
    }

    pub fn with_text(&self, text: String) -> Self {
        Self { text: text.into(), ..self.clone() }
    }

    pub fn matches(&self, ident: &Ident) -> bool {
        self.matches_text(&ident.value, ident.quote_style.is_some())
    }

    fn matches_text(&self, text: &str, is_quoted: bool) -> bool {
        let is_equal_when_folded =
            || self.text.chars().flat_map(char::to_lowercase).eq(text.chars().flat_map(char::to_lowercase));
        *self.text == *text || ((self.ignores_case || !is_quoted) && is_equal_when_folded())
    }
}

/// Of the candidates that match `parts` when joined by dots, those that are spelt exactly so, or else all.
pub fn select_matches<T>(
    candidates: impl Iterator<Item = T>,
    get_name: impl Fn(&T) -> &Name,
    parts: &[Ident],
) -> Vec<T> {
    let (text, is_quoted) = (join_name_parts(parts), parts.iter().any(|part| part.quote_style.is_some()));
    let mut matches: Vec<_> = candidates.filter(|each| get_name(each).matches_text(&text, is_quoted)).collect();
    if matches.iter().any(|each| *get_name(each).text == text) {
        matches.retain(|each| *get_name(each).text == text);
    }
    matches
}

#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Normal,
    /// One side of a column that a join has merged by USING.
    QualifiedOnly,
    /// A second name of a column, which no wildcard selects.
    Synonym,
}

#[derive(Clone)]
pub struct ScopeColumn {
    pub name: Name,
    pub table: Option<Name>,
    pub column: Column,
    pub visibility: Visibility,
    /// If an outer join may pad its table with NULLs: a column that is TRUE in the other rows.
    pub row_marker: Option<Column>,
}

#[derive(Clone, Default)]
pub struct Scope {
    columns: Vec<ScopeColumn>,
    /// The ORDER BY of a subquery that is the only table.
    pub ordering: Vec<SortKey>,
    /// The indexes of the columns, by their names in lower case.
    index: OnceCell<HashMap<String, Vec<usize>>>,
}

impl Scope {
    pub fn new(columns: Vec<ScopeColumn>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn columns(&self) -> &[ScopeColumn] {
        &self.columns
    }

    pub fn set_row_marker(&mut self, marker: &Column) {
        self.columns.iter_mut().for_each(|each| _ = each.row_marker.get_or_insert_with(|| marker.clone()));
    }

    pub fn into_columns(self) -> Vec<ScopeColumn> {
        self.columns
    }

    pub fn concat(self, other: Self) -> Self {
        let mut columns = self.columns;
        columns.extend(other.columns);
        Self::new(columns)
    }

    /// What `*` or `table.*` selects.
    pub fn expand_wildcard<'a>(&'a self, table: Option<&'a Ident>) -> impl Iterator<Item = &'a ScopeColumn> {
        self.columns.iter().filter(move |each| each.visibility != Visibility::Synonym && each.is_reached_by(table))
    }

    /// The column whose name is `parts` joined by dots.
    pub fn find(&self, table: Option<&Ident>, parts: &[Ident]) -> Result<Option<&ScopeColumn>> {
        let index = self.index.get_or_init(|| {
            let mut index: HashMap<_, Vec<_>> = HashMap::new();
            for (position, each) in self.columns.iter().enumerate() {
                index.entry(each.name.text.to_lowercase()).or_default().push(position);
            }
            index
        });
        let text = join_name_parts(parts);
        let candidates = index.get(&text.to_lowercase()).into_iter().flatten().map(|&position| &self.columns[position]);
        let mut matches = select_matches(candidates.filter(|each| each.is_reached_by(table)), |each| &each.name, parts);
        if matches.iter().any(|each| each.visibility != Visibility::Synonym) {
            matches.retain(|each| each.visibility != Visibility::Synonym);
        }
        match matches[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            [first, second, ..] => {
                invalid!("the name {text} is ambiguous; write {} or {}", first.format_name(), second.format_name())
            }
        }
    }
}

impl ScopeColumn {
    pub fn new(name: Name, table: Option<Name>, column: Column) -> Self {
        Self { name, table, column, visibility: Visibility::Normal, row_marker: None }
    }

    fn is_reached_by(&self, table: Option<&Ident>) -> bool {
        match table {
            Some(table) => self.table.as_ref().is_some_and(|own| own.matches(table)),
            None => self.visibility != Visibility::QualifiedOnly,
        }
    }

    pub fn format_name(&self) -> String {
        match &self.table {
            Some(table) => format!("{}.{}", table.text, self.name.text),
            None => self.name.text.to_string(),
        }
    }
}
