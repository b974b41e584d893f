//! The leaf of a physical plan that runs on shards, and the bridge from its async caller to rayon's threads.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;
use futures::stream::BoxStream;
use shardmill_expr::{Cancellation, check_cancellation};
use shardmill_shard::{Checkpoint, ScanCounts};

use super::expression::{from_shard_error, to_shard_error};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What a run did, for `EXPLAIN ANALYZE`.
#[derive(Default)]
pub struct Counts {
    pub filter: ScanCounts,
    pub rows_selected: AtomicUsize,
    /// Groupings that were handed to DataFusion after all.
    pub declined: AtomicUsize,
    output_rows: AtomicUsize,
}

/// Work on shards that yields one ordered stream. It is parallel inside.
pub trait ShardWork: Send + Sync {
    fn name(&self) -> &'static str;
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
    fn schema(&self) -> SchemaRef;
    fn rows(&self) -> Precision<usize>;
    fn run(self: Arc<Self>, counts: Arc<Counts>, context: Arc<TaskContext>) -> Batches;
}

/// Starts `work` on rayon's pool at once; the future only waits for it.
pub fn compute<T, F>(work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> shardmill_shard::Result<T> + Send + 'static,
{
    let (sender, receiver) = futures::channel::oneshot::channel();
    let cancellation = Cancellation::get_current();
    rayon::spawn(move || {
        // The statement counts as running for as long as this clone of its token exists.
        let _cancellation = cancellation;
        if !sender.is_canceled() {
            // The receiver may have gone, as when a LIMIT is reached.
            let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
        }
    });
    async move {
        match receiver.await {
            Ok(Ok(result)) => result.map_err(from_shard_error),
            Ok(Err(panic)) => resume_unwind(panic),
            Err(_) => internal_err!("the thread pool dropped a job"),
        }
    }
}

pub struct ShardExec {
    work: Arc<dyn ShardWork>,
    properties: Arc<PlanProperties>,
    counts: Arc<Counts>,
}

impl ShardExec {
    pub fn expected_rows(&self) -> usize {
        self.work.rows().get_value().copied().unwrap_or(usize::MAX)
    }

    pub fn plan(work: impl ShardWork + 'static) -> Arc<dyn ExecutionPlan> {
        let (equivalences, partitioning) =
            (EquivalenceProperties::new(work.schema()), Partitioning::UnknownPartitioning(1));
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        let cancellation = Cancellation::get_current();
        let checkpoint = Checkpoint::new(move || cancellation.check().map_err(to_shard_error));
        let counts = Arc::new(Counts { filter: ScanCounts::new(checkpoint), ..Counts::default() });
        Arc::new(Self { work: Arc::new(work), properties: Arc::new(properties), counts })
    }
}

impl fmt::Debug for ShardExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ShardExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "{}: ", self.work.name())?;
        }
        self.work.describe(f)
    }
}

impl ExecutionPlan for ShardExec {
    fn name(&self) -> &str {
        self.work.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let counts = self.counts.clone();
        let batches = self.work.clone().run(counts.clone(), context).map(move |batch| {
            check_cancellation()?;
            batch.inspect(|batch| _ = counts.output_rows.fetch_add(batch.num_rows(), Ordering::Relaxed))
        });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let (set, counts) = (ExecutionPlanMetricsSet::new(), &self.counts);
        MetricBuilder::new(&set).output_rows(0).add(counts.output_rows.load(Ordering::Relaxed));
        for (name, count) in [
            ("rows_selected", &counts.rows_selected),
            ("shards_skipped", &counts.filter.shards_skipped),
            ("blocks_skipped", &counts.filter.blocks_skipped),
            ("blocks_scanned", &counts.filter.blocks_scanned),
            ("rows_from_index", &counts.filter.rows_from_index),
            ("terms_tested", &counts.filter.terms_tested),
            ("rows_tested", &counts.filter.rows_tested),
            ("left_to_datafusion", &counts.declined),
        ] {
            MetricBuilder::new(&set).with_type(MetricType::Summary).counter(name, 0).add(count.load(Ordering::Relaxed));
        }
        Some(set.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(self.work.rows())))
    }
}
