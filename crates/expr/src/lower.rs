//! From a [`Scalar`] to a DataFusion expression.
//!
//! DataFusion derives an expression's type and name anew at each level, so its planning time is at least quadratic in
//! the depth. It therefore sees only shallow expressions: chains of AND and OR become balanced trees, and anything
//! else that is deep becomes a [`Program`].

use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable, ScalarFunction};
use datafusion::logical_expr::{Case, ColumnarValue, Expr, Like, Operator, binary_expr, cast, lit};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::program::Program;
use crate::{LocalId, Operation, Scalar, ScalarKind};

pub(crate) const MAX_LOWERED_DEPTH: u32 = 10;
/// How many earlier operands of AND or OR, and how large ones, may guard an operand that can fail.
const MAX_GUARDS: usize = 8;
const MAX_GUARD_NODES: u32 = 32;

/// Returns the expression for a column, a parameter or a free local variable.
pub(crate) type LeafResolver<'a> = dyn FnMut(&Scalar) -> Result<Expr> + 'a;

/// `resolve_leaf` returns the expression for each column and parameter.
pub fn lower_scalar(scalar: &Scalar, resolve_leaf: &mut dyn FnMut(&Scalar) -> Result<Expr>) -> Result<Expr> {
    let (operation, operands) = match scalar.kind() {
        ScalarKind::Literal(value) => return Ok(lit(value.clone())),
        ScalarKind::Call(operation, operands) => (operation, operands),
        ScalarKind::Column(_) | ScalarKind::Parameter(_) | ScalarKind::Local(_) => return resolve_leaf(scalar),
    };
    let is_shallow = scalar.depth() <= MAX_LOWERED_DEPTH && !scalar.has_let();
    // The optimizer and the shards need to see connectives, and the two sides of a comparison.
    let is_comparison = matches!(operation, Operation::Binary(_) | Operation::InList)
        && *operands[0].arrow_type() != arrow::datatypes::DataType::Boolean
        && *scalar.arrow_type() == arrow::datatypes::DataType::Boolean;
    if is_shallow || is_comparison || matches!(operation, Operation::And | Operation::Or | Operation::Not) {
        return lower_call(scalar, operation, operands, resolve_leaf);
    }
    Program::compile(scalar, resolve_leaf)
}

/// Lowers one call, and its operands by [`lower_scalar`].
pub(crate) fn lower_call(
    scalar: &Scalar,
    operation: &Operation,
    operands: &[Scalar],
    resolve_leaf: &mut LeafResolver,
) -> Result<Expr> {
    let lowered = match operation {
        Operation::And | Operation::Or => {
            let guarded = (0..operands.len()).map(|index| guard_operand(operation, operands, index));
            guarded.map(|operand| lower_scalar(&operand, resolve_leaf)).collect::<Result<_>>()?
        }
        _ => operands.iter().map(|operand| lower_operand(operand, resolve_leaf)).collect::<Result<_>>()?,
    };
    build_call(scalar, operation, lowered)
}

/// Like [`lower_scalar`], for an operand that may be a lambda.
pub(crate) fn lower_operand(operand: &Scalar, resolve_leaf: &mut LeafResolver) -> Result<Expr> {
    let ScalarKind::Call(Operation::Lambda(parameters), body) = operand.kind() else {
        return lower_scalar(operand, resolve_leaf);
    };
    let format_name = |id: &LocalId| format!("x{}", id.0);
    let body = lower_scalar(&body[0], &mut |leaf| match leaf.kind() {
        ScalarKind::Local(id) if parameters.contains(id) => {
            let field = Arc::new(Field::new(format_name(id), leaf.arrow_type().clone(), true));
            Ok(Expr::LambdaVariable(LambdaVariable::new(format_name(id), Some(field))))
        }
        _ => resolve_leaf(leaf),
    })?;
    Ok(Expr::Lambda(Lambda::new(parameters.iter().map(format_name).collect(), body)))
}

/// DataFusion evaluates both sides of AND and OR. This keeps `x <> 0 and y / x > 1` from dividing by zero.
fn guard_operand(connective: &Operation, operands: &[Scalar], index: usize) -> Scalar {
    let operand = &operands[index];
    if !operand.may_fail() {
        return operand.clone();
    }
    let column_ids = operand.collect_column_ids();
    let is_guard = |earlier: &&Scalar| {
        earlier.node_count() <= MAX_GUARD_NODES
            && !earlier.is_volatile()
            && !earlier.collect_column_ids().is_disjoint(&column_ids)
    };
    let guards = operands[index.saturating_sub(MAX_GUARDS)..index].iter().filter(is_guard);
    let decided = Scalar::literal(*connective == Operation::Or);
    let skip_if_decided =
        |guard: &Scalar| (if *connective == Operation::Or { guard.clone() } else { guard.not() }, decided.clone());
    Scalar::case(guards.map(skip_if_decided), operand.clone())
}

pub(crate) fn build_call(scalar: &Scalar, operation: &Operation, mut operands: Vec<Expr>) -> Result<Expr> {
    let mut take = |index: usize| std::mem::take(&mut operands[index]);
    Ok(match operation {
        Operation::And => build_balanced_tree(&mut operands, Operator::And),
        Operation::Or => build_balanced_tree(&mut operands, Operator::Or),
        Operation::Not => match take(0) {
            Expr::IsNull(operand) => Expr::IsNotNull(operand),
            operand => Expr::Not(Box::new(operand)),
        },
        Operation::IsNull => take(0).is_null(),
        Operation::Binary(operator) => binary_expr(take(0), *operator, take(1)),
        Operation::InList => operands.remove(0).in_list(operands, false),
        Operation::Like { is_case_insensitive } => {
            Expr::Like(Like::new(false, Box::new(take(0)), Box::new(take(1)), None, *is_case_insensitive))
        }
        Operation::Case => {
            let mut operands = operands.into_iter().map(Box::new);
            let default = operands.next_back();
            let branches = std::iter::from_fn(|| operands.next().zip(operands.next())).collect();
            Expr::Case(Case::new(None, branches, default))
        }
        Operation::Cast => cast(take(0), scalar.arrow_type().clone()),
        Operation::Function(function) | Operation::PartialFunction(function) => {
            Expr::ScalarFunction(ScalarFunction::new_udf(function.clone(), operands))
        }
        Operation::HigherOrderFunction(function) => {
            Expr::HigherOrderFunction(HigherOrderFunction::new(function.clone(), operands))
        }
        Operation::Lambda(_) | Operation::Let(_) => return internal_err!("a lambda or a let binding is misplaced"),
    })
}

fn build_balanced_tree(operands: &mut [Expr], operator: Operator) -> Expr {
    if let [only] = operands {
        return std::mem::take(only);
    }
    let (left, right) = operands.split_at_mut(operands.len().div_ceil(2));
    binary_expr(build_balanced_tree(left, operator), operator, build_balanced_tree(right, operator))
}

/// No function that reaches this point reads the session or the clock, so the default properties serve.
pub(crate) fn compile_expr(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    static PROPERTIES: LazyLock<ExecutionProps> = LazyLock::new(|| {
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(Arc::default());
        properties
    });
    create_physical_expr(expr, schema, &PROPERTIES, &Default::default())
}

/// Evaluates a scalar that has no columns and no parameters.
pub fn evaluate_constant(scalar: &Scalar) -> Result<ScalarValue> {
    static ONE_ROW: LazyLock<(DFSchema, RecordBatch)> = LazyLock::new(|| {
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options);
        (DFSchema::empty(), batch.expect("a batch may have no columns"))
    });
    if let Some(value) = scalar.as_literal() {
        return Ok(value.clone());
    }
    let expr = lower_scalar(scalar, &mut |_| internal_err!("a constant expression has a variable"))?;
    match compile_expr(&expr, &ONE_ROW.0)?.evaluate(&ONE_ROW.1)? {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(values) => ScalarValue::try_from_array(&values, 0),
    }
}
