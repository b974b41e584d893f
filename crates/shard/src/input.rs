//! What filters, groupings and orderings work on: a column, or an expression that the caller compiled.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use crate::{ColumnRef, Result, ShardView};

pub(crate) type Function = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

/// A pure function of some columns of one row.
#[derive(Clone)]
pub struct Computed {
    pub columns: Vec<ColumnRef>,
    pub data_type: DataType,
    /// Takes an array for each column and their length.
    pub function: Arc<Function>,
}

impl Computed {
    /// Runs the function on `row_count` rows. Callers pair the result with those rows, so its length is checked.
    pub(crate) fn evaluate(&self, arrays: &[ArrayRef], row_count: usize) -> Result<ArrayRef> {
        let result = (self.function)(arrays, row_count)?;
        assert_eq!(result.len(), row_count, "an expression must return one value for each row");
        Ok(result)
    }
}

#[derive(Clone)]
pub enum Input {
    Column(ColumnRef),
    Computed(Computed),
}

impl Input {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Column((_, ty)) => ty.arrow(),
            Self::Computed(computed) => computed.data_type.clone(),
        }
    }

    /// The values of ascending, distinct `rows` of `shard`.
    pub(crate) fn take(&self, shard: &ShardView, rows: &[u32]) -> Result<ArrayRef> {
        match self {
            Self::Column(column) => shard.take_column(*column, rows),
            Self::Computed(computed) => computed.evaluate(&shard.take(&computed.columns, rows)?, rows.len()),
        }
    }
}
