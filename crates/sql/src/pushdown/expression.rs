//! SQL expressions as functions that the shard crate can call.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::create_physical_expr;
use shardmill_shard::{ColumnRef, Computed, Error};

use super::ShardTable;

/// Whether the value depends on nothing but the row, so that it may be computed anywhere and once per distinct input.
pub fn is_pure(expr: &Expr) -> bool {
    let needs_plan = |expr: &Expr| {
        use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
        Ok(matches!(expr, Exists(_) | InSubquery(_) | SetComparison(_) | ScalarSubquery(_) | OuterReferenceColumn(..)))
    };
    !expr.is_volatile() && !expr.exists(needs_plan).unwrap_or(true)
}

pub fn strip_float_key(expr: &Expr) -> &Expr {
    match expr {
        Expr::ScalarFunction(call) if call.name() == "float_key" => &call.args[0],
        other => other,
    }
}

/// Compiles pure expressions over the unqualified columns of one table.
#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    pub table: &'a ShardTable,
    pub properties: &'a ExecutionProps,
}

impl Compiler<'_> {
    /// The column that `expr` is, or is the key of. The shards compare floats as their keys do.
    pub fn column(self, expr: &Expr) -> Option<ColumnRef> {
        let Expr::Column(column) = strip_float_key(expr) else { return None };
        Some(self.table.column(self.table.position(&column.name).ok()?))
    }

    pub fn compile(self, expr: &Expr) -> Result<Computed> {
        let positions = expr.column_refs().into_iter().map(|column| self.table.position(&column.name));
        let mut positions = positions.collect::<Result<Vec<_>>>()?;
        positions.sort_unstable();
        let schema = Arc::new(self.table.arrow_schema().project(&positions)?);
        let columns = DFSchema::try_from(schema.clone())?;
        let expr = super::column_comparison::substitute(expr.clone(), &columns)?;
        let physical = create_physical_expr(&expr, &columns, self.properties, &Default::default())?;
        let data_type = physical.data_type(&schema)?;
        let cancellation = shardmill_expr::Cancellation::get_current();
        let function = move |arrays: &[ArrayRef], rows: usize| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(schema.clone(), arrays.to_vec(), &options)?;
            let value = cancellation.check().and_then(|()| cancellation.run(|| physical.evaluate(&batch)));
            value.and_then(|value| value.into_array(rows)).map_err(to_shard_error)
        };
        let columns = positions.into_iter().map(|position| self.table.column(position)).collect();
        Ok(Computed { columns, data_type, function: Arc::new(function) })
    }
}

pub fn to_shard_error(error: DataFusionError) -> Error {
    Error::Expression(error.into())
}

/// An expression's own error comes back as it was; any other is passed on as the shard crate's.
pub fn from_shard_error(error: Error) -> DataFusionError {
    match error {
        Error::Expression(inner) => inner.downcast().map_or_else(DataFusionError::External, |own| *own),
        other => DataFusionError::External(other.into()),
    }
}
