//! Boolean connectives and conditionals. Each simplification here holds in three-valued logic.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use crate::{LocalId, Operation, Scalar, ScalarKind, SqlType};

/// An operand up to this size is repeated instead of being bound to a variable, so that the shards can recognise it.
const MAX_REPEATED_NODES: u32 = 12;

impl Scalar {
    /// The value of a boolean literal; NULL is `Some(None)`.
    pub fn as_boolean(&self) -> Option<Option<bool>> {
        if let Some(ScalarValue::Boolean(value)) = self.as_literal() { Some(*value) } else { None }
    }

    pub fn and_all(operands: impl IntoIterator<Item = Self>) -> Self {
        Self::connect(Operation::And, operands)
    }

    pub fn or_all(operands: impl IntoIterator<Item = Self>) -> Self {
        Self::connect(Operation::Or, operands)
    }

    pub fn and(&self, other: Self) -> Self {
        Self::and_all([self.clone(), other])
    }

    pub fn or(&self, other: Self) -> Self {
        Self::or_all([self.clone(), other])
    }

    fn connect(connective: Operation, operands: impl IntoIterator<Item = Self>) -> Self {
        let identity = connective == Operation::And;
        let (mut kept, mut seen) = (Vec::new(), HashSet::new());
        for operand in operands {
            for part in operand.split(&connective) {
                match part.as_boolean() {
                    Some(Some(value)) if value == identity => {}
                    Some(Some(_)) => return part.clone(),
                    _ if part.is_volatile() || seen.insert(part.clone()) => kept.push(part.clone()),
                    _ => {}
                }
            }
        }
        match <[_; 1]>::try_from(kept) {
            Ok([only]) => only,
            Err(kept) if kept.is_empty() => Self::literal(identity),
            Err(kept) => Self::call(connective, kept, SqlType::BOOLEAN),
        }
    }

    /// The operands if this is a call of `connective`, and otherwise the scalar itself.
    pub fn split(&self, connective: &Operation) -> &[Self] {
        self.as_call(connective).unwrap_or(std::slice::from_ref(self))
    }

    pub fn not(&self) -> Self {
        match self.kind() {
            ScalarKind::Call(Operation::Not, operands) => operands[0].clone(),
            ScalarKind::Call(Operation::Binary(operator), operands)
                if let Some(negated) = negate_comparison(*operator) =>
            {
                Self::call(Operation::Binary(negated), operands.clone(), SqlType::BOOLEAN)
            }
            _ => Self::call(Operation::Not, vec![self.clone()], SqlType::BOOLEAN),
        }
    }

    pub fn is_null(&self) -> Self {
        Self::call(Operation::IsNull, vec![self.clone()], SqlType::BOOLEAN)
    }

    pub fn is_not_null(&self) -> Self {
        self.is_null().not()
    }

    /// `IS TRUE`.
    pub fn is_true(&self) -> Self {
        self.compare_keys(Operator::IsNotDistinctFrom, Self::literal(true))
    }

    /// `IS NOT FALSE`.
    pub fn is_not_false(&self) -> Self {
        self.compare_keys(Operator::IsDistinctFrom, Self::literal(false))
    }

    /// Compares two keys of one Arrow type. [`crate::Context::compare`] takes any operands.
    pub fn compare_keys(&self, operator: Operator, other: Self) -> Self {
        Self::call(Operation::Binary(operator), vec![self.clone(), other], SqlType::BOOLEAN)
    }

    /// CASE, for boolean conditions and results that have the type of `default`.
    pub fn case(branches: impl IntoIterator<Item = (Self, Self)>, mut default: Self) -> Self {
        let (sql_type, mut operands) = (default.sql_type().clone(), Vec::new());
        for (condition, result) in branches {
            match condition.as_boolean() {
                Some(Some(true)) => {
                    default = result;
                    break;
                }
                Some(_) => {}
                None => operands.extend([condition, result]),
            }
        }
        if operands.is_empty() {
            return default.with_class(sql_type.class);
        }
        operands.push(default);
        Self::call(Operation::Case, operands, sql_type)
    }

    /// The first of `self` and `rest` that is not NULL. All have one type, and later ones are evaluated only if needed.
    pub fn coalesce(&self, rest: &[Self]) -> Self {
        let mut values = std::iter::once(self).chain(rest).rev();
        let mut default = values.next().unwrap_or(self).clone();
        let mut branches = Vec::new();
        for value in values {
            if value.is_repeatable() {
                branches.push((value.is_not_null(), value.clone()));
            } else {
                let later = Self::case(branches.drain(..).rev(), default);
                default = value.bind_once(|value| Self::case([(value.is_not_null(), value)], later));
            }
        }
        Self::case(branches.into_iter().rev(), default)
    }

    fn is_repeatable(&self) -> bool {
        self.node_count() <= MAX_REPEATED_NODES && !self.is_volatile()
    }

    /// Lets `build_body` use this value several times without it being evaluated, or planned, more than once.
    pub fn bind_once(&self, build_body: impl FnOnce(Self) -> Self) -> Self {
        let Ok(bound) = self.try_bind_once(|value| Ok::<_, std::convert::Infallible>(build_body(value)));
        bound
    }

    pub fn try_bind_once<E>(&self, build_body: impl FnOnce(Self) -> Result<Self, E>) -> Result<Self, E> {
        if self.is_repeatable() {
            return build_body(self.clone());
        }
        // Derived from the value, so that an expression that is written twice compares equal, as GROUP BY needs.
        let id = LocalId(self.structural_hash());
        let body = build_body(Self::local(id, self.sql_type().clone()))?;
        let sql_type = body.sql_type().clone();
        Ok(Self::call(Operation::Let(id), vec![self.clone(), body], sql_type))
    }
}

/// Keys are totally ordered, so each comparison has an exact opposite.
fn negate_comparison(operator: Operator) -> Option<Operator> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        .then(|| operator.negate())?
}
