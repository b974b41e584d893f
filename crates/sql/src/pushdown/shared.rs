//! Evaluates a relation once for all its readers: a WITH table, a scalar subquery, or the outer rows of a subquery.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::stats::Precision;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::{ExecutionPlan, SpillManager, StatisticsArgs, StatisticsContext, execute_stream};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::exec::{Batches, Counts, ShardWork};

type Evaluation = BoxFuture<'static, std::result::Result<Arc<SharedRows>, Arc<DataFusionError>>>;

pub struct SharedRelation {
    plan: Arc<dyn ExecutionPlan>,
    row_count: Precision<usize>,
    evaluation: Mutex<Option<Shared<Evaluation>>>,
}

/// The first batches in memory, and those that did not fit in a file.
struct SharedRows {
    batches: Vec<RecordBatch>,
    spilled: Option<(SpillManager, Arc<dyn SpillFile>)>,
    _reservation: MemoryReservation,
}

impl SharedRelation {
    pub fn new(plan: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let row_count = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?.num_rows.to_inexact();
        Ok(Self { plan, row_count, evaluation: Mutex::new(None) })
    }

    /// It runs as a task of its own, so that a chain of relations needs no deep stack. The task ends with the plan.
    fn evaluate(&self, context: Arc<TaskContext>) -> Shared<Evaluation> {
        let start = || {
            let plan = self.plan.clone();
            let evaluation = async move {
                let outcome = SpawnedTask::spawn(collect_rows(plan, context)).join_unwind().await;
                outcome
                    .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
                    .map(Arc::new)
                    .map_err(Arc::new)
            };
            evaluation.boxed().shared()
        };
        self.evaluation.lock().get_or_insert_with(start).clone()
    }
}

async fn collect_rows(plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<SharedRows> {
    let reservation = MemoryConsumer::new("shared relation").with_can_spill(true).register(context.memory_pool());
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let spill_manager = SpillManager::new(context.runtime_env(), metrics, plan.schema());
    let (mut input, mut batches, mut spill_file) = (execute_stream(plan, context)?, Vec::new(), None);
    while let Some(batch) = input.try_next().await? {
        match &mut spill_file {
            None if reservation.try_grow(batch.get_array_memory_size()).is_ok() => batches.push(batch),
            None => {
                _ = spill_file.insert(spill_manager.create_in_progress_file("shared relation")?).append_batch(&batch)?
            }
            Some(file) => _ = file.append_batch(&batch)?,
        }
    }
    let spilled = spill_file.map(|mut file| file.finish()).transpose()?.flatten().map(|file| (spill_manager, file));
    Ok(SharedRows { batches, spilled, _reservation: reservation })
}

pub struct SharedScan {
    pub relation: Arc<SharedRelation>,
    pub projection: Vec<usize>,
    pub schema: SchemaRef,
    /// Only one reader shows the relation's plan.
    pub is_first_reader: bool,
}

impl SharedScan {
    async fn read(self: Arc<Self>, context: Arc<TaskContext>) -> Result<Batches> {
        let rows = self.relation.evaluate(context).await.map_err(DataFusionError::Shared)?;
        let read_spilled =
            |(manager, file): &(SpillManager, Arc<dyn SpillFile>)| manager.read_spill_as_stream(file.clone(), None);
        let spilled = stream::iter(rows.spilled.as_ref().map(read_spilled).transpose()?).flatten();
        let project = move |batch: Result<RecordBatch>| {
            let (_, columns, row_count) = batch?.project(&self.projection)?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(row_count)).with_match_field_names(false);
            Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
        };
        Ok(stream::iter(rows.batches.clone()).map(Ok).chain(spilled).map(project).boxed())
    }
}

impl ShardWork for SharedScan {
    fn name(&self) -> &'static str {
        "SharedScan"
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "columns=[{}]", names.join(", "))?;
        if self.is_first_reader {
            let plan = DisplayableExecutionPlan::new(self.relation.plan.as_ref()).indent(false).to_string();
            write!(f, ", from=[{}]", plan.lines().map(str::trim).collect::<Vec<_>>().join(" <- "))?;
        }
        Ok(())
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Precision<usize> {
        self.relation.row_count
    }

    fn run(self: Arc<Self>, _: Arc<Counts>, context: Arc<TaskContext>) -> Batches {
        stream::once(self.read(context)).try_flatten().boxed()
    }
}
