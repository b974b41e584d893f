//! An aggregation that runs on the shards' codes, with DataFusion's own as the way out.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SessionState, TaskContext};

use datafusion::logical_expr::Aggregate;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};
use shardmill_shard::Grouping;

use super::distinct::split_distinct_aggregates;
use super::exec::{Batches, Counts, ShardWork, compute};
use super::scan::Selection;
use crate::tasks::spawn_stream;

/// Marks a configuration whose tasks have a `SessionState` as an extension.
pub struct TasksCarryState;

pub struct GroupOnCodes {
    pub selection: Selection,
    pub grouping: Grouping,
    /// The same aggregation for DataFusion. It is planned only if the shards decline, which is rare.
    pub general: Aggregate,
    /// Copying it takes longer than a small grouping, so it is `None` where the task carries one.
    pub state: Option<SessionState>,
}

impl GroupOnCodes {
    async fn run_general_plan(self: Arc<Self>, context: Arc<TaskContext>) -> Result<Batches> {
        let carried = context.session_config().get_extension::<SessionState>();
        let state = self.state.as_ref().or(carried.as_deref());
        let state = state.ok_or_else(|| internal_datafusion_err!("the task has no state"))?;
        let general = split_distinct_aggregates(&self.general)?;
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(&general, state).await?;
        Ok(execute_stream(plan, context)?.boxed())
    }

    async fn batches(self: Arc<Self>, counts: Arc<Counts>, context: Arc<TaskContext>) -> Result<Batches> {
        self.selection.note_skipped(&counts);
        let pool = context.memory_pool();
        let memory = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit.saturating_sub(pool.reserved()) / 2,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        let (work, work_counts) = (self.clone(), counts.clone());
        let grouped = compute(move || {
            let Self { selection, grouping, .. } = &*work;
            if grouping.only_counts_rows() {
                return Ok(Some(grouping.of_count(selection.count(&work_counts)?)));
            }
            // It holds a bit for each row of every shard at once.
            let bitmap_bytes = selection.shards.iter().map(|shard| shard.rows() as usize / 8).sum();
            let Some(memory) = memory.checked_sub(bitmap_bytes) else { return Ok(None) };
            let (selections, checkpoint) = (selection.of_all_shards(&work_counts)?, &work_counts.filter.checkpoint);
            grouping.run(&selection.shards, &selections, selection.table.cache(), memory, checkpoint)
        });
        let Some(arrays) = grouped.await? else {
            counts.declined.fetch_add(1, Ordering::Relaxed);
            // This stream may be polled on an I/O thread.
            return Ok(spawn_stream(stream::once(self.run_general_plan(context)).try_flatten()));
        };
        let (rows, batch_rows, schema) = (arrays[0].len(), context.session_config().batch_size(), self.schema());
        let batch = move |first: usize| {
            let part = arrays.iter().zip(schema.fields()).map(|(array, field)| {
                let part = array.slice(first, batch_rows.min(rows - first));
                cast(&if rows > batch_rows { own_bytes(&part) } else { part }, field.data_type())
            });
            Ok(RecordBatch::try_new(schema.clone(), part.collect::<Result<_, _>>()?)?)
        };
        Ok(stream::iter((0..rows).step_by(batch_rows).map(batch)).boxed())
    }
}

/// A copy of a slice, since a sort would be charged for the whole array with each slice that it keeps.
fn own_bytes(slice: &ArrayRef) -> ArrayRef {
    use arrow::array::{AsArray, make_array};
    match slice.data_type() {
        DataType::Utf8View => Arc::new(slice.as_string_view().gc()),
        DataType::BinaryView => Arc::new(slice.as_binary_view().gc()),
        _ => make_array(datafusion::common::scalar::copy_array_data(&slice.to_data())),
    }
}

impl ShardWork for GroupOnCodes {
    fn name(&self) -> &'static str {
        "ShardGroup"
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.general.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (keys, aggregates) = names.split_at(self.grouping.keys.len());
        write!(f, "keys=[{}], aggregates=[{}], {}", keys.join(", "), aggregates.join(", "), self.selection)?;
        self.grouping.limit.iter().try_for_each(|limit| write!(f, ", top={}", limit.count))
    }

    fn schema(&self) -> SchemaRef {
        self.general.schema.inner().clone()
    }

    fn rows(&self) -> Precision<usize> {
        match (&self.grouping.keys[..], &self.grouping.limit) {
            ([], _) => Precision::Exact(1),
            (_, Some(limit)) => Precision::Inexact(limit.count),
            // Most groupings give few rows, and spreading those over threads would cost more than it saves.
            (_, None) => self.selection.rows().map(usize::isqrt).to_inexact(),
        }
    }

    fn run(self: Arc<Self>, counts: Arc<Counts>, context: Arc<TaskContext>) -> Batches {
        stream::once(self.batches(counts, context)).try_flatten().boxed()
    }
}
