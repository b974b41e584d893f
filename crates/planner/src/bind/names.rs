//! Resolves a name in an expression: a lambda parameter, a column, an alias, or a whole row.

use datafusion::sql::sqlparser::ast::Ident;
use shardmill_expr::{Error, Result, Scalar, invalid};

use super::Binder;
use super::frame::{Clause, Frame};
use super::scope::{Scope, ScopeColumn, select_matches};
use super::select_list::ItemValue;
use crate::syntax::join_name_parts;

/// The qualifiers that may stand before the name of a table.
const SCHEMA_NAMES: [&str; 4] = ["shardmill", "public", "pg_catalog", "information_schema"];
/// Functions that are called without brackets, unless a column has the name.
const NILADIC_FUNCTIONS: [&str; 6] =
    ["user", "current_user", "session_user", "current_role", "current_schema", "current_catalog"];

/// The column that the first parts name, and the remaining parts. Flattened JSON has dots in its column names.
fn find_column<'s, 'p>(scope: &'s Scope, parts: &'p [Ident]) -> Result<Option<(&'s ScopeColumn, &'p [Ident])>> {
    let is_schema = |part: &Ident| SCHEMA_NAMES.iter().any(|name| part.value.eq_ignore_ascii_case(name));
    let schema_count = match parts {
        [_, part, _, ..] if part.value.eq_ignore_ascii_case("rejects") => 1,
        _ => parts.iter().take_while(|part| is_schema(part)).count(),
    };
    let readings = [parts.split_first(), parts[schema_count..].split_first().filter(|_| schema_count > 0)];
    let qualified = readings.into_iter().flatten().map(|(table, rest)| (Some(table), rest));
    for (table, rest) in qualified.chain([(None, parts)]) {
        for length in (1..=rest.len()).rev() {
            match scope.find(table, &rest[..length])? {
                Some(found) if length == rest.len() || found.column.sql_type.arrow.is_nested() => {
                    return Ok(Some((found, &rest[length..])));
                }
                _ => {}
            }
        }
    }
    Ok(None)
}

impl<'a> Binder<'a> {
    pub(super) fn bind_name(&mut self, parts: &[Ident]) -> Result<Scalar> {
        let (value, field_names) = self.resolve_name(parts)?;
        field_names.iter().try_fold(value, |value, field| self.get_field(value, field))
    }

    pub(super) fn get_field(&self, value: Scalar, field: &Ident) -> Result<Scalar> {
        self.context.call_function("subscript", vec![value, Scalar::text(&field.value)])
    }

    fn resolve_name<'p>(&mut self, parts: &'p [Ident]) -> Result<(Scalar, &'p [Ident])> {
        if let Some((_, value)) = self.lambda_parameters.iter().rev().find(|(name, _)| name.matches(&parts[0])) {
            return Ok((value.clone(), &parts[1..]));
        }
        for level in (0..self.frames.len()).rev() {
            let frame = &self.frames[level];
            let found = find_column(&frame.scope, parts);
            // A column comes before an alias, unless it could not be used here.
            let is_usable = |column: &ScopeColumn| {
                !frame.clause.allows_aggregates() || frame.grouping.may_be_grouped(column.column.id)
            };
            let prefers_column = matches!(found, Ok(Some((column, _))) if is_usable(column));
            let found = found.map(|found| {
                found.map(|(column, rest)| {
                    (frame.grouping.match_key(frame.clause, Scalar::column(&column.column)), rest)
                })
            });
            if !prefers_column && let Some(value) = self.resolve_alias(level, parts)? {
                return Ok((value, &[]));
            }
            if let Some(found) = found? {
                return Ok(found);
            }
        }
        if let [name] = parts {
            if let Some(row) = self.resolve_whole_row(name)? {
                return Ok((row, &[]));
            }
            let folded = name.value.to_lowercase();
            if name.quote_style.is_none()
                && NILADIC_FUNCTIONS.contains(&folded.as_str())
                && let Ok(value) = self.context.call_function(&folded, Vec::new())
            {
                return Ok((value, &[]));
            }
        }
        self.report_unknown_column(parts)
    }

    fn resolve_alias(&mut self, level: usize, parts: &[Ident]) -> Result<Option<Scalar>> {
        let is_innermost = level + 1 == self.frames.len();
        let frame = &mut self.frames[level];
        let matches = select_matches(frame.aliased_items.iter(), |item| &item.name, parts);
        match matches.first().filter(|item| !item.is_wildcard).map(|item| item.value.clone()) {
            Some(ItemValue::Bound(value)) => Ok(Some(value)),
            Some(ItemValue::Unbound(expr)) if is_innermost => {
                let items = std::mem::take(&mut frame.aliased_items);
                let value = self.bind_expr(expr);
                self.frame_mut().aliased_items = items;
                value.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The columns of the innermost table of this name, each with its value here.
    fn find_row_fields(&self, table: &Ident) -> Option<Vec<(ScopeColumn, Scalar)>> {
        let list_fields = |frame: &Frame| {
            let to_field = |each: &ScopeColumn| {
                (each.clone(), frame.grouping.match_key(frame.clause, Scalar::column(&each.column)))
            };
            frame.scope.expand_wildcard(Some(table)).map(to_field).collect::<Vec<_>>()
        };
        self.frames.iter().rev().map(list_fields).find(|fields| !fields.is_empty()).filter(|_| !self.has_partial_table)
    }

    /// The name of a table stands for a struct of its columns.
    pub(super) fn resolve_whole_row(&self, table: &Ident) -> Result<Option<Scalar>> {
        let Some(fields) = self.find_row_fields(table) else { return Ok(None) };
        let arguments = fields.iter().flat_map(|(each, value)| [Scalar::text(&each.name.text), value.clone()]);
        let row = self.context.call_function("named_struct", arguments.collect())?;
        Ok(Some(match &fields[0].0.row_marker {
            Some(marker) => Scalar::case([(Scalar::column(marker), row.clone())], Scalar::null(row.sql_type())),
            None => row,
        }))
    }

    /// The fields of a whole row, which IS NULL and comparisons test one by one. Any other name is one value.
    pub(super) fn split_whole_row(&self, name: &Ident, value: Scalar) -> Result<Vec<Scalar>> {
        let is_whole_row = value.arrow_type().is_nested() && self.resolve_whole_row(name)?.as_ref() == Some(&value);
        let fields = is_whole_row.then(|| self.find_row_fields(name)).flatten();
        Ok(fields.map_or(vec![value], |fields| fields.into_iter().map(|(_, value)| value).collect()))
    }

    pub(super) fn report_unknown_column<T>(&self, parts: &[Ident]) -> Result<T> {
        let name = join_name_parts(parts);
        let columns = self.frames.iter().rev().flat_map(|frame| frame.scope.columns());
        let candidates: Vec<_> = columns.map(|each| each.name.text.to_string()).collect();
        match parts {
            [table, column] if candidates.contains(&column.value) => {
                invalid!("there is no column {name}; {table} is not the name of its table")
            }
            _ if self.frames.last().is_some_and(|frame| matches!(frame.clause, Clause::Constant(_))) => {
                invalid!("{} must be a constant, but has the name {name}", self.frame().clause.describe())
            }
            _ => Err(Error::UnknownColumn { name, candidates }),
        }
    }
}

/// The name of the column that all of `parts` name.
pub fn find_column_name(scope: &Scope, parts: &[Ident]) -> Option<super::scope::Name> {
    let (column, field_names) = find_column(scope, parts).ok()??;
    field_names.is_empty().then(|| column.name.clone())
}
