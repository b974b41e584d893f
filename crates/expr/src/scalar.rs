//! The expression tree. Nodes are immutable and shared, and each caches its type, size and hash.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{HigherOrderUDF, Operator, ScalarUDF, Volatility};
use foldhash::quality::FixedState;

use crate::{SqlType, TypeClass, evaluate_constant};

/// Unique within a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnId(pub u32);

/// A column of some relation of a statement. The name is only for messages and plans.
#[derive(Clone, Debug, Eq)]
pub struct Column {
    pub id: ColumnId,
    pub name: Arc<str>,
    pub sql_type: SqlType,
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Hash for Column {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// A variable of [`Operation::Let`] or [`Operation::Lambda`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocalId(pub u64);

#[derive(Clone, Debug)]
pub struct Scalar(Arc<Node>);

#[derive(Debug)]
struct Node {
    kind: ScalarKind,
    sql_type: SqlType,
    hash: u64,
    depth: u32,
    node_count: u32,
    is_constant: bool,
    is_volatile: bool,
    may_fail: bool,
    has_let: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum ScalarKind {
    Column(Column),
    Literal(ScalarValue),
    /// `$1` has index 0.
    Parameter(usize),
    Local(LocalId),
    Call(Operation, Vec<Scalar>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// Two or more operands.
    And,
    Or,
    Not,
    IsNull,
    /// A DataFusion operator on operands of one type. Those of a comparison are keys: see [`Scalar::to_key`].
    Binary(Operator),
    /// A key, then literal keys of its type. None of them is NULL.
    InList,
    /// Text and a pattern whose escape character is a backslash.
    Like {
        is_case_insensitive: bool,
    },
    /// Condition, result, condition, result and so on, then the default. Each is evaluated only where it is needed.
    Case,
    /// Arrow's cast to the type of the scalar.
    Cast,
    Function(Arc<ScalarUDF>),
    /// A function that fails on values that queries commonly guard against, as division does on zero.
    PartialFunction(Arc<ScalarUDF>),
    HigherOrderFunction(Arc<HigherOrderUDF>),
    /// The only operand is the body.
    Lambda(Vec<LocalId>),
    /// A value that is evaluated once, then a body that refers to it.
    Let(LocalId),
}

impl Scalar {
    fn new(kind: ScalarKind, sql_type: SqlType) -> Self {
        let hash = FixedState::default().hash_one((&kind, &sql_type));
        let (operation, operands) = match &kind {
            ScalarKind::Call(operation, operands) => (Some(operation), &operands[..]),
            _ => (None, &[][..]),
        };
        let any_operand = |has_property: fn(&Node) -> bool| operands.iter().any(|operand| has_property(&operand.0));
        let is_volatile = matches!(operation, Some(Operation::Function(function) | Operation::PartialFunction(function))
            if function.signature().volatility == Volatility::Volatile);
        Self(Arc::new(Node {
            hash,
            depth: operands.iter().map(Self::depth).max().unwrap_or(0) + 1,
            node_count: operands.iter().map(Self::node_count).fold(1, u32::saturating_add),
            is_constant: !matches!(kind, ScalarKind::Column(_) | ScalarKind::Parameter(_))
                && !any_operand(|node| !node.is_constant),
            is_volatile: is_volatile || any_operand(|node| node.is_volatile),
            may_fail: matches!(operation, Some(Operation::PartialFunction(_))) || any_operand(|node| node.may_fail),
            has_let: matches!(operation, Some(Operation::Let(_))) || any_operand(|node| node.has_let),
            kind,
            sql_type,
        }))
    }

    pub fn column(column: &Column) -> Self {
        Self::new(ScalarKind::Column(column.clone()), column.sql_type.clone())
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        Self::literal_of_class(value.into(), TypeClass::Plain)
    }

    pub fn literal_of_class(value: ScalarValue, class: TypeClass) -> Self {
        let sql_type = SqlType { arrow: value.data_type(), class };
        Self::new(ScalarKind::Literal(value), sql_type)
    }

    pub fn text(text: &str) -> Self {
        Self::literal(ScalarValue::Utf8View(Some(text.to_owned())))
    }

    /// A string literal or, for `None`, the literal `NULL`.
    pub fn unknown(text: Option<String>) -> Self {
        Self::literal_of_class(ScalarValue::Utf8View(text), TypeClass::Unknown)
    }

    pub fn null(sql_type: &SqlType) -> Self {
        let value = ScalarValue::try_new_null(&sql_type.arrow).unwrap_or(ScalarValue::Null);
        Self::new(ScalarKind::Literal(value), sql_type.clone())
    }

    pub fn parameter(index: usize, sql_type: SqlType) -> Self {
        Self::new(ScalarKind::Parameter(index), sql_type)
    }

    pub fn local(id: LocalId, sql_type: SqlType) -> Self {
        Self::new(ScalarKind::Local(id), sql_type)
    }

    /// A call on literals is evaluated at once. If that fails it is kept, since no row may take its branch.
    pub fn call(operation: Operation, operands: Vec<Self>, sql_type: SqlType) -> Self {
        let is_foldable =
            !matches!(operation, Operation::Lambda(_)) && operands.iter().all(|operand| operand.as_literal().is_some());
        let call = Self::new(ScalarKind::Call(operation, operands), sql_type);
        match (is_foldable && !call.is_volatile()).then(|| evaluate_constant(&call)) {
            Some(Ok(value)) if value.data_type() == *call.arrow_type() => {
                Self::new(ScalarKind::Literal(value), call.sql_type().clone())
            }
            _ => call,
        }
    }

    /// The same value in another class of its Arrow type.
    pub fn with_class(&self, class: TypeClass) -> Self {
        let sql_type = SqlType { arrow: self.arrow_type().clone(), class };
        let kind = match self.kind() {
            _ if self.sql_type().class == class => return self.clone(),
            ScalarKind::Column(column) => ScalarKind::Column(column.clone()),
            ScalarKind::Literal(value) => ScalarKind::Literal(value.clone()),
            ScalarKind::Parameter(index) => ScalarKind::Parameter(*index),
            ScalarKind::Local(id) => ScalarKind::Local(*id),
            ScalarKind::Call(operation, operands) => ScalarKind::Call(operation.clone(), operands.clone()),
        };
        Self::new(kind, sql_type)
    }

    pub fn kind(&self) -> &ScalarKind {
        &self.0.kind
    }

    pub fn sql_type(&self) -> &SqlType {
        &self.0.sql_type
    }

    pub fn arrow_type(&self) -> &DataType {
        &self.0.sql_type.arrow
    }

    pub fn depth(&self) -> u32 {
        self.0.depth
    }

    /// A shared node counts once for each use.
    pub fn node_count(&self) -> u32 {
        self.0.node_count
    }

    /// Whether it has neither columns nor parameters.
    pub fn is_constant(&self) -> bool {
        self.0.is_constant
    }

    pub fn is_volatile(&self) -> bool {
        self.0.is_volatile
    }

    /// Whether it has an [`Operation::PartialFunction`].
    pub fn may_fail(&self) -> bool {
        self.0.may_fail
    }

    pub(crate) fn has_let(&self) -> bool {
        self.0.has_let
    }

    pub(crate) fn structural_hash(&self) -> u64 {
        self.0.hash
    }

    pub fn as_literal(&self) -> Option<&ScalarValue> {
        if let ScalarKind::Literal(value) = self.kind() { Some(value) } else { None }
    }

    /// The text of a literal that is not NULL.
    pub fn as_text(&self) -> Option<&str> {
        self.as_literal()?.try_as_str()?
    }

    pub fn as_column(&self) -> Option<&Column> {
        if let ScalarKind::Column(column) = self.kind() { Some(column) } else { None }
    }

    /// The operands, if this is a call of `operation`.
    pub fn as_call(&self, operation: &Operation) -> Option<&[Self]> {
        match self.kind() {
            ScalarKind::Call(called, operands) if called == operation => Some(operands),
            _ => None,
        }
    }

    pub fn operands(&self) -> &[Self] {
        if let ScalarKind::Call(_, operands) = self.kind() { operands } else { &[] }
    }

    /// Calls `visit` on each leaf, from left to right.
    pub fn visit_leaves<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        let mut pending = vec![self];
        while let Some(scalar) = pending.pop() {
            match scalar.kind() {
                ScalarKind::Call(_, operands) => pending.extend(operands.iter().rev()),
                _ => visit(scalar),
            }
        }
    }

    pub fn collect_column_ids(&self) -> BTreeSet<ColumnId> {
        let mut ids = BTreeSet::new();
        self.visit_leaves(&mut |leaf| ids.extend(leaf.as_column().map(|column| column.id)));
        ids
    }

    /// Replaces each outermost subexpression for which `replace` returns a scalar, which must have its Arrow type.
    pub fn substitute(&self, replace: &mut dyn FnMut(&Self) -> Option<Self>) -> Self {
        if let Some(replacement) = replace(self) {
            return replacement;
        }
        let ScalarKind::Call(operation, operands) = self.kind() else { return self.clone() };
        let replaced: Vec<_> = operands.iter().map(|operand| operand.substitute(replace)).collect();
        if replaced.iter().zip(operands).all(|(new, old)| Arc::ptr_eq(&new.0, &old.0)) {
            return self.clone();
        }
        Self::call(operation.clone(), replaced, self.sql_type().clone())
    }
}

/// A plan may be dropped on a thread with a small stack, so a deep tree is taken apart in a loop.
impl Drop for Node {
    fn drop(&mut self) {
        let ScalarKind::Call(_, operands) = &mut self.kind else { return };
        let mut pending = std::mem::take(operands);
        while let Some(Scalar(node)) = pending.pop() {
            if let Some(Node { kind: ScalarKind::Call(_, operands), .. }) = &mut Arc::into_inner(node) {
                pending.append(operands);
            }
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash && self.0.sql_type == other.0.sql_type && self.0.kind == other.0.kind)
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl From<&Column> for Scalar {
    fn from(column: &Column) -> Self {
        Self::column(column)
    }
}
