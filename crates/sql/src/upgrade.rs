//! Tells which stored expressions may have another meaning than in version 1 of SQL, that of release 0.1.0.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, visit_expressions};
use shardmill_planner::with_expression;
use shardmill_schema::{ColumnType, ScalarType};

const UNCHANGED_FUNCTIONS: [&str; 12] = [
    "lower",
    "upper",
    "length",
    "char_length",
    "md5",
    "btrim",
    "ltrim",
    "rtrim",
    "starts_with",
    "coalesce",
    "nullif",
    "abs",
];

/// `input_types` has the types of the columns that `sql` names.
///
/// Only a short list of constructs is known to be unchanged. That spares the commonest columns, and whatever a program
/// derives from them, from being computed again.
pub fn may_differ_from_version_1(sql: &str, input_types: &[ColumnType]) -> bool {
    let has_only =
        |allowed: &[ScalarType]| input_types.iter().all(|known| allowed.iter().any(|each| *known == (*each).into()));
    let is_exact = has_only(&[ScalarType::Boolean, ScalarType::Integer, ScalarType::Text]);
    let is_numeric = is_exact || has_only(&[ScalarType::Integer, ScalarType::Float]);
    let is_unchanged = |expr: &Expr| match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Nested(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => {
            true
        }
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => digits.parse::<i64>().is_ok(),
            other => matches!(other, Value::SingleQuotedString(_) | Value::Boolean(_)),
        },
        Expr::UnaryOp { op: UnaryOperator::Not, .. } => true,
        Expr::UnaryOp { op: UnaryOperator::Minus, .. } => is_numeric,
        Expr::BinaryOp { op, .. } => {
            use BinaryOperator::{
                And, Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Or, Plus, StringConcat,
            };
            match op {
                And | Or => true,
                Plus | Minus | Multiply => is_numeric,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | Divide | Modulo => is_exact,
                // It used to bind as tightly as `*`.
                StringConcat => has_only(&[ScalarType::Text]) && !sql.contains(['+', '-', '*', '/', '%']),
                _ => false,
            }
        }
        Expr::Case { .. } | Expr::Between { .. } | Expr::Trim { .. } => is_exact,
        Expr::Function(call) => {
            is_exact && UNCHANGED_FUNCTIONS.contains(&call.name.to_string().to_lowercase().as_str())
        }
        _ => false,
    };
    let find_change = |expr: &Expr| {
        visit_expressions(
            expr,
            |part| if is_unchanged(part) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) },
        )
    };
    !with_expression(sql, find_change).is_ok_and(|search| search.is_continue())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_constructs_keep_their_stored_values() {
        let (text, integer, float) = (ColumnType::TEXT, ColumnType::INTEGER, ColumnType::FLOAT);
        for (sql, types, expected) in [
            ("lower(title) || ' ' || body", &[text, text][..], false),
            ("price * quantity", &[float, integer], false),
            ("case when n > 3 then 6 / n else 0 end", &[integer], false),
            ("price / quantity", &[float, integer], true),
            ("n * 1.5", &[integer], true),
            ("n ^ 2", &[integer], true),
            ("cast(price as int)", &[float], true),
            ("regexp_replace(title, 'a', '$1')", &[text], true),
            ("finished - started", &[ColumnType::TIMESTAMP; 2], true),
        ] {
            assert_eq!(may_differ_from_version_1(sql, types), expected, "{sql}");
        }
    }
}
