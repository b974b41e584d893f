//! Makes a physical plan check for cancellation: at each batch of each operator, and in the inner loops of joins.
//!
//! Aborting a task is not enough, since an operator can compute for minutes without returning to the runtime.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;
use shardmill_expr::check_cancellation;

use super::exec::ShardExec;

/// It must be the last rewrite, since it hides the types of the operators.
pub fn insert_checkpoints(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap_operator = |operator: Arc<dyn ExecutionPlan>| {
        if operator.is::<ShardExec>() {
            return Ok(Transformed::no(operator));
        }
        Ok(Transformed::yes(CheckedOperator::wrap(check_join_filter(operator)?)))
    };
    plan.transform_up(wrap_operator).data()
}

/// A join can test any number of pairs between two batches of output, and evaluates its filter on each batch of pairs.
fn check_join_filter(operator: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap_filter = |filter: Option<&JoinFilter>, join_type: &JoinType| {
        let (condition, column_indices, schema) = match filter {
            Some(filter) => (filter.expression().clone(), filter.column_indices().to_vec(), filter.schema().clone()),
            // Without a filter, these put out every pair that they find.
            None if matches!(join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full) => {
                return None;
            }
            None => (lit(true), Vec::new(), Arc::new(Schema::empty())),
        };
        Some(JoinFilter::new(Arc::new(CheckedCondition(condition)), column_indices, schema))
    };
    if let Some(join) = operator.downcast_ref::<NestedLoopJoinExec>()
        && let filter @ Some(_) = wrap_filter(join.filter(), join.join_type())
    {
        return Ok(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(filter).build()?));
    }
    if let Some(join) = operator.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware)
        && let filter @ Some(_) = wrap_filter(join.filter(), join.join_type())
    {
        return join.builder().with_filter(filter).build_exec();
    }
    Ok(operator)
}

#[derive(Debug, Eq)]
struct CheckedCondition(Arc<dyn PhysicalExpr>);

impl PartialEq for CheckedCondition {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl std::hash::Hash for CheckedCondition {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for CheckedCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl PhysicalExpr for CheckedCondition {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        check_cancellation()?;
        self.0.evaluate(batch)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}

/// It stands in for its operator and has the same children, so EXPLAIN does not show it.
#[derive(Debug)]
struct CheckedOperator(Arc<dyn ExecutionPlan>);

impl CheckedOperator {
    fn wrap(operator: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self(operator))
    }
}

impl DisplayAs for CheckedOperator {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for CheckedOperator {
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.0.execute(partition, context)?;
        let schema = batches.schema();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches.map(|batch| check_cancellation().and(batch)))))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.0.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        replace_children_if_necessary(self.0.clone(), children).map(Self::wrap)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.clone().reset_state().map(Self::wrap)
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Arc<dyn ExecutionPlan>> {
        self.0.with_new_state(state).map(Self::wrap)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.0.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.0.statistics_from_inputs(inputs, arguments)
    }
}
