//! The select list: wildcards, and the names of result columns.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Expr, Ident, RenameSelectItem, SelectItemQualifiedWildcardKind, Value,
    WildcardAdditionalOptions,
};
use shardmill_expr::{Result, Scalar, invalid, unsupported};

use super::Binder;
use super::expression::{abbreviate, strip_brackets};
use super::function::get_function_name;
use super::scope::{Name, ScopeColumn, select_matches};
use crate::syntax::{get_name_parts, make_distinct_name};

/// The name of each row's source file. `select _source, *` means each column once.
const SOURCE_COLUMN: &str = "_source";

#[derive(Clone)]
pub enum ItemValue<'a> {
    Unbound(&'a Expr),
    Bound(Scalar),
}

#[derive(Clone)]
pub struct SelectItem<'a> {
    pub name: Name,
    pub table: Option<Name>,
    pub value: ItemValue<'a>,
    pub is_wildcard: bool,
    /// PostgreSQL calls a column after its function, as in `select count(*) ... order by count`.
    function_name: Option<Name>,
    /// It calls a cast after the column, as in `select distinct on (ts) ts::date`.
    cast_name: Option<Name>,
}

/// An element of a select list, which pipe operators put together from other syntax.
#[derive(Clone, Copy)]
pub enum ItemSyntax<'a> {
    All,
    Expr(&'a Expr, Option<&'a Ident>),
    Item(&'a ast::SelectItem),
}

/// The item that a key of `clause` names by position or by name, if it does.
pub fn find_item<'i, 'a>(items: &'i [SelectItem<'a>], key: &Expr, clause: &str) -> Result<Option<&'i SelectItem<'a>>> {
    match strip_brackets(key) {
        Expr::Value(value)
            if let Value::Number(digits, _) = &value.value
                && let Ok(position) = digits.parse::<usize>() =>
        {
            match position.checked_sub(1).and_then(|index| items.get(index)) {
                Some(item) => Ok(Some(item)),
                None => invalid!("{clause} {position} is out of range; the select list has {} columns", items.len()),
            }
        }
        Expr::Identifier(name) => {
            let matches = select_matches(items.iter(), |item| &item.name, std::slice::from_ref(name));
            match matches[..] {
                [first, second, ..] if !matches!((&first.value, &second.value), (ItemValue::Bound(a), ItemValue::Bound(b)) if a == b) =>
                {
                    invalid!("{clause} {name} is ambiguous; qualify it, or use its position")
                }
                _ => Ok(matches.first().copied()),
            }
        }
        _ => Ok(None),
    }
}

pub fn find_item_by_function<'i, 'a>(items: &'i [SelectItem<'a>], name: &Ident) -> Option<&'i SelectItem<'a>> {
    find_only_item(items, name, |item| &item.function_name)
}

pub fn find_item_by_cast<'i, 'a>(items: &'i [SelectItem<'a>], name: &Ident) -> Option<&'i SelectItem<'a>> {
    find_only_item(items, name, |item| &item.cast_name)
}

fn find_only_item<'i, 'a>(
    items: &'i [SelectItem<'a>],
    name: &Ident,
    get_name: impl Fn(&'i SelectItem<'a>) -> &'i Option<Name>,
) -> Option<&'i SelectItem<'a>> {
    let mut matches = items.iter().filter(|item| get_name(item).as_ref().is_some_and(|own| own.matches(name)));
    matches.next().filter(|_| matches.next().is_none())
}

/// The column under one or more casts.
fn find_cast_column(expr: &Expr) -> Option<&Expr> {
    let Expr::Cast { expr: operand, .. } = strip_brackets(expr) else { return None };
    match strip_brackets(operand) {
        column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => Some(column),
        other => find_cast_column(other),
    }
}

impl<'a> Binder<'a> {
    pub(super) fn expand_select_list(&mut self, list: &[ItemSyntax<'a>]) -> Result<Vec<SelectItem<'a>>> {
        let (mut items, mut unaliased_indexes) = (Vec::new(), Vec::new());
        for syntax in list {
            let (expr, alias) = match *syntax {
                ItemSyntax::Expr(expr, alias) => (expr, alias),
                ItemSyntax::Item(ast::SelectItem::UnnamedExpr(expr)) => (expr, None),
                ItemSyntax::Item(ast::SelectItem::ExprWithAlias { expr, alias }) => (expr, Some(alias)),
                ItemSyntax::All => {
                    items.extend(self.expand_wildcard(None, None)?);
                    continue;
                }
                ItemSyntax::Item(ast::SelectItem::Wildcard(options)) => {
                    items.extend(self.expand_wildcard(None, Some(options))?);
                    continue;
                }
                ItemSyntax::Item(ast::SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                )) => {
                    items.extend(self.expand_wildcard(get_name_parts(table).last(), Some(options))?);
                    continue;
                }
                ItemSyntax::Item(other) => return unsupported!("{} in a select list", abbreviate(other)),
            };
            let function_name = match expr {
                Expr::Function(call) if alias.is_none() => Some(Name::exact(get_function_name(&call.name))),
                _ => None,
            };
            unaliased_indexes.extend(alias.is_none().then_some(items.len()));
            let name = alias.map_or_else(|| self.get_default_name(expr), Name::of);
            items.push(SelectItem {
                name,
                table: None,
                value: ItemValue::Unbound(expr),
                is_wildcard: false,
                function_name,
                cast_name: find_cast_column(expr)
                    .filter(|_| alias.is_none())
                    .map(|column| self.get_default_name(column)),
            });
        }

        // An alias or a wildcard keeps its name, and any other item gives way.
        let names_source = unaliased_indexes.iter().any(|&index| *items[index].name.text == *SOURCE_COLUMN);
        let is_redundant = |item: &SelectItem| names_source && item.is_wildcard && *item.name.text == *SOURCE_COLUMN;
        if !unaliased_indexes.is_empty() {
            let is_fixed = |(index, item): &(usize, &SelectItem)| {
                unaliased_indexes.binary_search(index).is_err() && !is_redundant(item)
            };
            let fixed = items.iter().enumerate().filter(is_fixed);
            let mut used: HashMap<_, _> = fixed.map(|(_, item)| (item.name.text.to_string(), 1)).collect();
            for index in unaliased_indexes {
                let name = &mut items[index].name;
                *name = name.with_text(make_distinct_name(&name.text, &mut used));
            }
        }
        items.retain(|item| !is_redundant(item));
        Ok(items)
    }

    /// A column keeps the spelling of its table, and any other expression is called by its text.
    fn get_default_name(&self, expr: &Expr) -> Name {
        let parts = match expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            _ => return Name::exact(expr.to_string()),
        };
        let column_name =
            self.frames.iter().rev().find_map(|frame| super::names::find_column_name(&frame.scope, parts));
        column_name.unwrap_or_else(|| Name::of(&parts[parts.len() - 1]))
    }

    fn expand_wildcard(
        &mut self,
        table: Option<&Ident>,
        options: Option<&'a WildcardAdditionalOptions>,
    ) -> Result<Vec<SelectItem<'a>>> {
        let to_item = |each: &ScopeColumn| SelectItem {
            name: each.name.clone(),
            table: each.table.clone(),
            value: ItemValue::Bound(Scalar::column(&each.column)),
            is_wildcard: true,
            function_name: None,
            cast_name: None,
        };
        // Only a qualified wildcard can reach an enclosing query.
        let frames = self.frames.iter().rev().take(if table.is_some() { usize::MAX } else { 1 });
        let mut expansions = frames.map(|frame| frame.scope.expand_wildcard(table).map(to_item).collect::<Vec<_>>());
        let mut items = match (expansions.find(|items| !items.is_empty()), table) {
            (Some(items), _) => items,
            (None, Some(table)) => return invalid!("there is no table {table} in FROM, so {table}.* has no columns"),
            // An empty file is a table without columns.
            (None, None) => Vec::new(),
        };
        let Some(options) = options else { return Ok(items) };
        let find_indexes = |items: &[SelectItem], parts: &[Ident]| {
            let matches = select_matches(items.iter().enumerate(), |(_, item)| &item.name, parts);
            match matches.into_iter().map(|(index, _)| index).collect::<Vec<_>>() {
                indexes if indexes.is_empty() => self.report_unknown_column(parts),
                indexes => Ok(indexes),
            }
        };
        let mut excluded: Vec<_> = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![get_name_parts(name)],
            Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(get_name_parts).collect(),
            None => Vec::new(),
        };
        if let Some(except) = &options.opt_except {
            excluded.extend(
                [&except.first_element].into_iter().chain(&except.additional_elements).map(|name| vec![name.clone()]),
            );
        }
        for parts in excluded {
            find_indexes(&items, &parts)?.into_iter().rev().for_each(|index| _ = items.remove(index));
        }
        for replacement in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            for index in find_indexes(&items, std::slice::from_ref(&replacement.column_name))? {
                items[index].value = ItemValue::Unbound(&replacement.expr);
            }
        }
        let renamings = match &options.opt_rename {
            Some(RenameSelectItem::Single(renaming)) => std::slice::from_ref(renaming),
            Some(RenameSelectItem::Multiple(renamings)) => renamings,
            None => &[],
        };
        for renaming in renamings {
            for index in find_indexes(&items, std::slice::from_ref(&renaming.ident))? {
                items[index].name = Name::of(&renaming.alias);
            }
        }
        Ok(items)
    }

    pub(super) fn bind_item_value(&mut self, value: &ItemValue<'a>) -> Result<Scalar> {
        match value {
            ItemValue::Unbound(expr) => self.bind_expr(expr),
            ItemValue::Bound(value) => {
                let owner = self
                    .frames
                    .iter()
                    .rev()
                    .find(|frame| value.as_column().is_none_or(|column| frame.first_id <= column.id));
                Ok(owner.map_or(value.clone(), |frame| frame.grouping.match_key(frame.clause, value.clone())))
            }
        }
    }
}
