//! A vectorised comparison of two columns, since Arrow's would otherwise be most of a simple query's time.

use std::sync::Arc;

use arrow::array::{ArrayData, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, Volatility, create_udf};
use multiversion::multiversion;

pub fn substitute(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let replace = |expr: Expr| Ok(column_comparison(&expr, schema).map_or(Transformed::no(expr), Transformed::yes));
    expr.transform_up(replace).data()
}

/// `a < b` or the like between two columns of dates, integers or timestamps.
fn column_comparison(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let (less, more, negated) = match op {
        Operator::Lt => (left, right, false),
        Operator::Gt => (right, left, false),
        Operator::GtEq => (left, right, true),
        Operator::LtEq => (right, left, true),
        _ => return None,
    };
    let type_of = |side: &Expr| side.try_as_col().and_then(|_| side.get_type(schema).ok());
    let data_type = type_of(less).filter(|data_type| Some(data_type) == type_of(more).as_ref())?;
    let kernel = match data_type {
        DataType::Date32 => is_less::<i32>,
        DataType::Int64 | DataType::Timestamp(..) => is_less::<i64>,
        _ => return None,
    };
    let function = Arc::new(move |arguments: &[ColumnarValue]| {
        let (less, more) = (arguments[0].to_array(1)?.to_data(), arguments[1].to_array(1)?.to_data());
        let (bits, nulls) = (kernel(&less, &more), NullBuffer::union(less.nulls(), more.nulls()));
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(if negated { !&bits } else { bits }, nulls))))
    });
    let udf = create_udf("is_less", vec![data_type; 2], DataType::Boolean, Volatility::Immutable, function);
    Some(udf.call(vec![(**less).clone(), (**more).clone()]))
}

#[multiversion(targets = "simd")]
fn is_less<T: ArrowNativeType>(less: &ArrayData, more: &ArrayData) -> BooleanBuffer {
    let (len, mut words) = (less.len(), vec![0u64; less.len().div_ceil(64)]);
    let chunks = less.buffer::<T>(0)[..len].chunks(64).zip(more.buffer::<T>(0)[..len].chunks(64));
    for (word, (less, more)) in words.iter_mut().zip(chunks) {
        let mut bits = 0;
        for (bit, (less, more)) in less.iter().zip(more).enumerate() {
            bits |= u64::from(less < more) << bit;
        }
        *word = bits;
    }
    BooleanBuffer::new(words.into(), 0, len)
}
