//! The leaf of a logical plan that reads a relation which several operators share.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{LogicalPlan, TableSource};

/// The physical planner must evaluate it once for each execution, however many readers it has.
#[derive(Debug, Default)]
pub struct SharedDefinition {
    /// Set after all readers are known.
    pub(super) lowered: OnceLock<LoweredDefinition>,
}

#[derive(Debug)]
pub(super) struct LoweredDefinition {
    /// The indexes of the columns that any reader needs, which are the columns of the plan.
    pub column_indexes: Vec<usize>,
    pub plan: LogicalPlan,
    pub rank: usize,
}

impl SharedDefinition {
    fn get_lowered(&self) -> &LoweredDefinition {
        self.lowered.get().expect("a plan is returned only once its definitions are lowered")
    }

    pub fn plan(&self) -> &LogicalPlan {
        &self.get_lowered().plan
    }

    /// It reads only definitions of a lower rank.
    pub fn rank(&self) -> usize {
        self.get_lowered().rank
    }
}

#[derive(Debug)]
pub struct SharedReader {
    pub definition: Arc<SharedDefinition>,
    pub(super) column_indexes: Vec<usize>,
    pub(super) schema: SchemaRef,
}

impl SharedReader {
    /// For each of its columns, the index among those of the definition's plan.
    pub fn get_projection(&self) -> Vec<usize> {
        let available = &self.definition.get_lowered().column_indexes;
        self.column_indexes.iter().map(|index| available.partition_point(|other| other < index)).collect()
    }
}

impl TableSource for SharedReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
