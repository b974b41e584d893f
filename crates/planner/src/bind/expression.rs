//! Binds names, operators and predicates. The meaning of each operator and function is in `shardmill_expr`.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, UnaryOperator};
use shardmill_expr::{Result, Scalar, SqlType, invalid, unsupported};

use super::Binder;
use crate::limits;

/// What a NULL is equivalent to where an expression stands: FALSE in WHERE, and TRUE under a NOT there.
/// IN with a subquery is cheaper if it need not tell them apart.
pub type NullEquivalent = Option<bool>;

const MAX_QUOTED_CHARACTERS: usize = 80;

/// The start of a construct, for a message.
pub fn abbreviate(construct: &impl std::fmt::Display) -> String {
    let text = construct.to_string();
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

pub fn strip_brackets(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

fn as_comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

pub fn negate_if(condition: Scalar, is_negated: bool) -> Scalar {
    if is_negated { condition.not() } else { condition }
}

impl<'a> Binder<'a> {
    pub(super) fn bind_expr(&mut self, expr: &'a Expr) -> Result<Scalar> {
        self.bind_in_context(expr, None)
    }

    pub(super) fn bind_exprs(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Scalar>> {
        exprs.into_iter().map(|expr| self.bind_expr(expr)).collect()
    }

    /// A condition that a row passes only if it is TRUE.
    pub(super) fn bind_condition(&mut self, expr: &'a Expr, usage: &str) -> Result<Scalar> {
        // Under GROUP BY a condition must be bound as the same key is.
        let null_equivalent = (!self.frame().grouping.is_active()).then_some(false);
        self.bind_boolean(expr, null_equivalent, usage)
    }

    fn bind_boolean(&mut self, expr: &'a Expr, null_equivalent: NullEquivalent, usage: &str) -> Result<Scalar> {
        self.context.coerce(self.bind_in_context(expr, null_equivalent)?, &SqlType::BOOLEAN, usage)
    }

    fn bind_in_context(&mut self, expr: &'a Expr, null_equivalent: NullEquivalent) -> Result<Scalar> {
        let value = self.descend(|binder| binder.bind_logic(expr, null_equivalent))?;
        let frame = self.frame();
        Ok(frame.grouping.match_key(frame.clause, value))
    }

    fn bind_logic(&mut self, expr: &'a Expr, null_equivalent: NullEquivalent) -> Result<Scalar> {
        let negated_equivalent = null_equivalent.map(|value| !value);
        match expr {
            Expr::Nested(inner) => self.bind_in_context(inner, null_equivalent),
            Expr::Identifier(name) => self.bind_name(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => self.bind_name(parts),
            Expr::Value(value) => self.bind_value(&value.value),
            Expr::BinaryOp { op: connective @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.bind_connective(expr, connective, null_equivalent)
            }
            Expr::BinaryOp { left, op, right } => self.bind_infix(left, op, right),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                Ok(self.bind_boolean(expr, negated_equivalent, "the operand of NOT")?.not())
            }
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
                self.bind_subquery_expr(expr, null_equivalent)
            }
            Expr::AnyOp { left, compare_op, right, .. } | Expr::AllOp { left, compare_op, right } => {
                let Some(operator) = as_comparison(compare_op) else {
                    return self.bind_pattern_list(
                        left,
                        &compare_op.to_string(),
                        right,
                        matches!(expr, Expr::AllOp { .. }),
                    );
                };
                if matches!(**right, Expr::Subquery(_)) {
                    return self.bind_subquery_expr(expr, null_equivalent);
                }
                let (left, array) = (self.bind_expr(left)?, self.bind_expr(right)?);
                self.context.compare_with_array(operator, left, array, matches!(expr, Expr::AllOp { .. }))
            }
            Expr::Like { negated, any: true, expr: text, pattern, escape_char: None }
            | Expr::ILike { negated, any: true, expr: text, pattern, escape_char: None } => {
                let symbols = if matches!(expr, Expr::Like { .. }) { ["~~", "!~~"] } else { ["~~*", "!~~*"] };
                self.bind_pattern_list(text, symbols[usize::from(*negated)], pattern, false)
            }
            Expr::Function(call) => self.bind_function(call),
            _ => self.bind_predicate(expr),
        }
    }

    fn bind_connective(
        &mut self,
        mut expr: &'a Expr,
        connective: &BinaryOperator,
        null_equivalent: NullEquivalent,
    ) -> Result<Scalar> {
        let mut operands = Vec::new();
        while let Expr::BinaryOp { left, op, right } = expr
            && op == connective
        {
            operands.push(&**right);
            expr = left;
        }
        let usage = format!("an operand of {connective}");
        let operands = std::iter::once(expr).chain(operands.into_iter().rev());
        let operands = operands.map(|operand| self.bind_boolean(operand, null_equivalent, &usage));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        Ok(if *connective == BinaryOperator::And { Scalar::and_all(operands) } else { Scalar::or_all(operands) })
    }

    /// `text LIKE ANY (ARRAY[...])`, and the same with ALL or another operator of patterns.
    fn bind_pattern_list(&mut self, text: &'a Expr, symbol: &str, patterns: &'a Expr, is_all: bool) -> Result<Scalar> {
        let Expr::Array(patterns) = strip_brackets(patterns) else {
            return unsupported!("a pattern operator with ANY or ALL on anything but ARRAY[...]");
        };
        let (text, patterns) = (self.bind_expr(text)?, self.bind_exprs(&patterns.elem)?);
        text.try_bind_once(|text| {
            let tests = patterns.into_iter().map(|pattern| self.context.apply_operator(symbol, text.clone(), pattern));
            let tests = tests.collect::<Result<Vec<_>>>()?;
            Ok(if is_all { Scalar::and_all(tests) } else { Scalar::or_all(tests) })
        })
    }

    fn bind_infix(&mut self, left: &'a Expr, operator: &BinaryOperator, right: &'a Expr) -> Result<Scalar> {
        let symbol = match operator {
            BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
            other => other.to_string(),
        };
        if let Some(comparison) = as_comparison(operator).or((symbol == "=").then_some(Operator::Eq)) {
            return self.bind_comparison(left, comparison, right);
        }
        let (left, right) = (self.bind_expr(left)?, self.bind_expr(right)?);
        self.context.apply_operator(&symbol, left, right)
    }

    pub(super) fn get_quantified_operator(operator: &BinaryOperator) -> Operator {
        as_comparison(operator).unwrap_or(Operator::Eq)
    }

    fn bind_comparison(&mut self, left: &'a Expr, operator: Operator, right: &'a Expr) -> Result<Scalar> {
        let (left, right) = (self.bind_row(left)?, self.bind_row(right)?);
        self.compare_rows(operator, &left, &right)
    }

    /// The fields of a row constructor, or else the one value.
    pub(super) fn bind_row(&mut self, expr: &'a Expr) -> Result<Vec<Scalar>> {
        match strip_brackets(expr) {
            Expr::Tuple(fields) => self.bind_exprs(fields),
            Expr::Function(call) if let Some(fields) = super::function::as_row_constructor(call) => {
                self.bind_exprs(fields)
            }
            Expr::Identifier(name) => self.bind_expr(expr).and_then(|value| self.split_whole_row(name, value)),
            _ => Ok(vec![self.bind_expr(expr)?]),
        }
    }

    pub(super) fn compare_rows(&self, operator: Operator, left: &[Scalar], right: &[Scalar]) -> Result<Scalar> {
        if let ([left], [right]) = (left, right) {
            return self.context.compare(operator, left.clone(), right.clone());
        }
        if left.len() != right.len() {
            let pack = |row: &[Scalar]| match row {
                [only] if only.arrow_type().is_nested() => Ok(only.clone()),
                [_, _, ..] if left.len().min(right.len()) == 1 => self.context.call_function("struct", row.to_vec()),
                _ => invalid!("a row of {} values cannot be compared with one of {}", left.len(), right.len()),
            };
            return self.context.compare(operator, pack(left)?, pack(right)?);
        }
        let compare_fields = |operator| {
            let pairs = left.iter().cloned().zip(right.iter().cloned());
            pairs.map(|(left, right)| self.context.compare(operator, left, right)).collect::<Result<Vec<_>>>()
        };
        let strict_operator = match operator {
            Operator::Eq | Operator::IsNotDistinctFrom => return Ok(Scalar::and_all(compare_fields(operator)?)),
            Operator::NotEq | Operator::IsDistinctFrom => return Ok(Scalar::or_all(compare_fields(operator)?)),
            Operator::Lt | Operator::LtEq => Operator::Lt,
            _ => Operator::Gt,
        };
        limits::NESTING.check(left.len())?;
        // The first unequal pair decides.
        let pairs = compare_fields(strict_operator)?.into_iter().zip(compare_fields(Operator::Eq)?);
        let if_all_equal = Scalar::literal(operator != strict_operator);
        Ok(pairs.rev().fold(if_all_equal, |rest, (is_decided, is_equal)| is_decided.or(is_equal.and(rest))))
    }

    fn bind_predicate(&mut self, expr: &'a Expr) -> Result<Scalar> {
        let context = self.context;
        match expr {
            Expr::IsNull(operand) => Ok(Scalar::and_all(self.bind_row(operand)?.iter().map(Scalar::is_null))),
            Expr::IsNotNull(operand) => Ok(Scalar::and_all(self.bind_row(operand)?.iter().map(Scalar::is_not_null))),
            Expr::IsTrue(operand) | Expr::IsNotTrue(operand) => {
                let is_true = self.bind_boolean(operand, None, "the operand of IS TRUE")?.is_true();
                Ok(negate_if(is_true, matches!(expr, Expr::IsNotTrue(_))))
            }
            Expr::IsFalse(operand) | Expr::IsNotFalse(operand) => {
                let is_not_false = self.bind_boolean(operand, None, "the operand of IS FALSE")?.is_not_false();
                Ok(negate_if(is_not_false, matches!(expr, Expr::IsFalse(_))))
            }
            Expr::IsUnknown(operand) | Expr::IsNotUnknown(operand) => {
                let is_null = self.bind_boolean(operand, None, "the operand of IS UNKNOWN")?.is_null();
                Ok(negate_if(is_null, matches!(expr, Expr::IsNotUnknown(_))))
            }
            Expr::IsDistinctFrom(left, right) => self.bind_comparison(left, Operator::IsDistinctFrom, right),
            Expr::IsNotDistinctFrom(left, right) => self.bind_comparison(left, Operator::IsNotDistinctFrom, right),
            Expr::InList { expr, list, negated } => Ok(negate_if(self.bind_in_list(expr, list)?, *negated)),
            Expr::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.bind_expr(expr)?, self.bind_expr(low)?, self.bind_expr(high)?);
                let is_between = value.try_bind_once(|value| {
                    let is_above = context.compare(Operator::GtEq, value.clone(), low)?;
                    Result::Ok(is_above.and(context.compare(Operator::LtEq, value, high)?))
                });
                Ok(negate_if(is_between?, *negated))
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char }
            | Expr::SimilarTo { negated, expr: text, pattern, escape_char } => {
                let (text, mut pattern) = (self.bind_expr(text)?, vec![self.bind_expr(pattern)?]);
                pattern.extend(escape_char.as_ref().map(|escape| self.bind_value(&escape.value)).transpose()?);
                let (symbol, pattern) = match expr {
                    Expr::SimilarTo { .. } => ("~", context.call_function("similar_to_escape", pattern)?),
                    _ => (
                        if matches!(expr, Expr::Like { .. }) { "~~" } else { "~~*" },
                        if escape_char.is_some() {
                            context.call_function("like_escape", pattern)?
                        } else {
                            pattern.remove(0)
                        },
                    ),
                };
                Ok(negate_if(context.apply_operator(symbol, text, pattern)?, *negated))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.bind_case(operand.as_deref(), conditions, else_result.as_deref())
            }
            _ => self.bind_special_form(expr),
        }
    }

    fn bind_in_list(&mut self, expr: &'a Expr, list: &'a [Expr]) -> Result<Scalar> {
        match <[_; 1]>::try_from(self.bind_row(expr)?) {
            Ok([value]) => self.context.test_in_list(value, self.bind_exprs(list)?),
            Err(row) => {
                let compare = |item| self.bind_row(item).and_then(|item| self.compare_rows(Operator::Eq, &row, &item));
                Ok(Scalar::or_all(list.iter().map(compare).collect::<Result<Vec<_>>>()?))
            }
        }
    }

    fn bind_case(
        &mut self,
        operand: Option<&'a Expr>,
        branches: &'a [ast::CaseWhen],
        default: Option<&'a Expr>,
    ) -> Result<Scalar> {
        let context = self.context;
        let operand = operand.map(|operand| self.bind_expr(operand)).transpose()?;
        let tests = branches.iter().map(|branch| match operand {
            Some(_) => self.bind_expr(&branch.condition),
            None => self.bind_boolean(&branch.condition, None, "the condition of WHEN"),
        });
        let tests = tests.collect::<Result<Vec<_>>>()?;
        let mut results = self.bind_exprs(branches.iter().map(|branch| &branch.result))?;
        results.push(default.map_or(Ok(Scalar::unknown(None)), |default| self.bind_expr(default))?);
        let mut results = context.unify(results, "CASE")?;
        let default = results.pop().expect("the default was added last");
        let Some(operand) = operand else { return Ok(Scalar::case(tests.into_iter().zip(results), default)) };
        operand.try_bind_once(|operand| {
            let conditions = tests.into_iter().map(|test| context.compare(Operator::Eq, operand.clone(), test));
            Ok(Scalar::case(conditions.collect::<Result<Vec<_>>>()?.into_iter().zip(results), default))
        })
    }
}
