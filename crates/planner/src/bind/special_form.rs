//! Binds syntax that stands for a call of a function: casts, EXTRACT, SUBSTRING, subscripts, constructors and the like.

use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CastKind, CeilFloorKind, DateTimeField, Expr, Subscript, TrimWhereField, UnaryOperator, Value,
};
use shardmill_expr::{Result, Scalar, invalid, unsupported};

use super::Binder;
use super::expression::abbreviate;
use crate::limits;

fn format_unit(field: &DateTimeField) -> String {
    field.to_string().trim_matches('\'').to_lowercase()
}

impl<'a> Binder<'a> {
    fn call_on(&mut self, name: &str, arguments: impl IntoIterator<Item = &'a Expr>) -> Result<Scalar> {
        self.context.call_function(name, self.bind_exprs(arguments)?)
    }

    pub(super) fn bind_special_form(&mut self, expr: &'a Expr) -> Result<Scalar> {
        let context = self.context;
        match expr {
            // As one literal, the least integer does not overflow.
            Expr::UnaryOp { op: UnaryOperator::Minus, expr }
                if let Expr::Value(value) = &**expr
                    && let Value::Number(digits, _) = &value.value
                    && digits.bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                Scalar::parse_number(&format!("-{digits}"))
            }
            Expr::UnaryOp { op, expr } => context.apply_prefix_operator(&op.to_string(), self.bind_expr(expr)?),
            Expr::Cast { kind, expr, data_type, array: false, format: None } => {
                context.cast(self.bind_expr(expr)?, data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast))
            }
            Expr::TypedString(typed) => context.cast(self.bind_value(&typed.value.value)?, &typed.data_type, false),
            Expr::Interval(ast::Interval { value, leading_field, last_field: None, .. }) => {
                let unit = leading_field.as_ref().map(format_unit);
                context
                    .make_interval_literal(self.bind_expr(value)?, unit.as_ref().map(|unit| unit.trim_end_matches('s')))
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                self.converts_time_zone = true;
                self.call_on("timezone", [&**time_zone, timestamp])
            }
            Expr::Extract { field, expr, .. } => {
                context.call_function("extract", vec![Scalar::text(&format_unit(field)), self.bind_expr(expr)?])
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call_on("ceil", [&**expr])
            }
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call_on("floor", [&**expr])
            }
            Expr::Position { expr, r#in } => self.call_on("strpos", [&**r#in, expr]),
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let mut arguments = vec![self.bind_expr(expr)?];
                arguments.push(substring_from.as_ref().map_or(Ok(Scalar::literal(1i64)), |from| self.bind_expr(from))?);
                arguments.extend(self.bind_exprs(substring_for.as_deref())?);
                context.call_function("substring", arguments)
            }
            Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.call_on(name, std::iter::once(&**expr).chain(characters))
            }
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                self.call_on("overlay", [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()))
            }
            // Text is compared by its bytes, which is what these collations do.
            Expr::Collate { expr, collation }
                if crate::syntax::get_name_parts(collation)
                    .last()
                    .is_some_and(|name| ["C", "POSIX", "ucs_basic", "default"].contains(&name.value.as_str())) =>
            {
                self.bind_expr(expr)
            }
            _ => self.bind_nested_value(expr),
        }
    }

    /// Constructors and accessors of lists, structs and maps.
    fn bind_nested_value(&mut self, expr: &'a Expr) -> Result<Scalar> {
        let context = self.context;
        match expr {
            Expr::Array(array) => self.call_on("make_array", &array.elem),
            Expr::Tuple(values) => self.call_on("struct", values),
            Expr::Struct { values, fields } if fields.is_empty() => {
                let mut arguments = Vec::new();
                for (index, value) in values.iter().enumerate() {
                    let (name, value) = match value {
                        Expr::Named { expr, name } => (name.value.clone(), &**expr),
                        other => (format!("c{index}"), other),
                    };
                    arguments.extend([Scalar::text(&name), self.bind_expr(value)?]);
                }
                context.call_function("named_struct", arguments)
            }
            Expr::Dictionary(fields) => {
                let pairs =
                    fields.iter().map(|field| Ok([Scalar::text(&field.key.value), self.bind_expr(&field.value)?]));
                context.call_function("named_struct", pairs.collect::<Result<Vec<_>>>()?.concat())
            }
            Expr::Map(map) => {
                self.call_on("make_map", map.entries.iter().flat_map(|entry| [&*entry.key, &*entry.value]))
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.bind_access_chain(root, access_chain),
            Expr::Lambda(_) => invalid!("a lambda can only be an argument of a function such as array_transform"),
            _ => unsupported!("the expression {}", abbreviate(expr)),
        }
    }

    fn bind_access_chain(&mut self, root: &'a Expr, chain: &'a [AccessExpr]) -> Result<Scalar> {
        limits::NESTING.check(chain.len())?;
        let as_field_name = |access: &'a AccessExpr| match access {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
            _ => None,
        };
        // In `t.tags[1]` the names before the first subscript are one qualified name.
        let (mut value, chain) = match root {
            Expr::Identifier(first) => {
                let parts: Vec<_> =
                    std::iter::once(first).chain(chain.iter().map_while(as_field_name)).cloned().collect();
                (self.bind_name(&parts)?, &chain[parts.len() - 1..])
            }
            other => (self.bind_expr(other)?, chain),
        };
        for access in chain {
            value = match access {
                AccessExpr::Dot(Expr::Identifier(field)) => self.get_field(value, field)?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    self.context.call_function("subscript", vec![value, self.bind_expr(index)?])?
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    let mut arguments = vec![value];
                    for (bound, default) in [(lower_bound, 1), (upper_bound, i64::from(i32::MAX))] {
                        arguments
                            .push(bound.as_ref().map_or(Ok(Scalar::literal(default)), |bound| self.bind_expr(bound))?);
                    }
                    arguments.extend(self.bind_exprs(stride)?);
                    self.context.call_function(if stride.is_some() { "array_slice" } else { "subscript" }, arguments)?
                }
                AccessExpr::Dot(other) => return unsupported!("the field {}", abbreviate(other)),
            };
        }
        Ok(value)
    }
}
