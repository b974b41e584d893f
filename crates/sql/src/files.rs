//! Files and standard input as tables, read by the rules of a load.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use shardmill_schema::{Column, ColumnId};
use shardmill_write::Scan;

use crate::table::{SOURCE_COLUMN, Table, repeated, source_column};

/// Batches that a reader may be ahead.
const READ_AHEAD: usize = 16;

/// `with_sources` adds [`SOURCE_COLUMN`], unless the files have such a column themselves.
pub fn file_table(name: &str, scan: Arc<Scan>, with_sources: bool) -> Table {
    let column = |((name, column_type), id): (&(String, _), _)| Column {
        id: ColumnId(id),
        name: name.clone(),
        column_type: *column_type,
        token_index: false,
    };
    let mut columns: Vec<_> = scan.columns().iter().zip(0..).map(column).collect();
    if with_sources && columns.iter().all(|column| column.name != SOURCE_COLUMN) {
        columns.push(source_column());
    }
    let fields: Vec<_> =
        columns.iter().map(|column| Field::new(&column.name, column.column_type.arrow(), true)).collect();
    Table::new(name, columns, Arc::new(FileTable { scan, schema: Arc::new(Schema::new(fields)) }))
}

struct FileTable {
    scan: Arc<Scan>,
    /// The scan's columns, and perhaps the source after them.
    schema: SchemaRef,
}

impl fmt::Debug for FileTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FileTable")
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        // The session turns this off where rows must keep their order.
        let in_any_order = session.config().round_robin_repartition();
        let readers = if in_any_order { session.config().target_partitions().min(self.scan.partitions()) } else { 1 };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(self.schema.project(&projection)?)),
            Partitioning::UnknownPartitioning(readers.max(1)),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(FileExec { scan: self.scan.clone(), projection, properties: Arc::new(properties) }))
    }
}

/// DataFusion's `StreamingTableExec` would lose the exact count of rows, which answers `count(*)` and orders joins.
#[derive(Clone)]
struct FileExec {
    scan: Arc<Scan>,
    projection: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl FileExec {
    /// Reads this reader's share of the scan's partitions, in order, until `send` breaks. Blocks.
    fn read(&self, reader: usize, send: impl Fn(Result<RecordBatch>) -> ControlFlow<()>) -> Result<()> {
        let source_at = self.projection.iter().position(|&column| column == self.scan.columns().len());
        let own: Vec<_> =
            self.projection.iter().copied().filter(|&column| column < self.scan.columns().len()).collect();
        let complete = |batch: RecordBatch, source: &str| {
            let (_, mut columns, rows) = batch.into_parts();
            for column in &mut columns {
                // Copying the text frees the read buffer for the next block, which saves faulting in a new one.
                if let Some(text) = column.as_string_view_opt() {
                    *column = Arc::new(text.gc());
                }
            }
            if let Some(position) = source_at {
                columns.insert(position, Arc::new(repeated(source, rows)?));
            }
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(self.schema(), columns, &options)?)
        };
        let mut flow = ControlFlow::Continue(());
        for partition in (reader..self.scan.partitions()).step_by(self.properties.partitioning.partition_count()) {
            let read = self.scan.read(partition, &own, &mut |batch, source| {
                flow = send(complete(batch, source));
                flow
            });
            read.map_err(|error| DataFusionError::External(error.into()))?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for FileExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for FileExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: rows={}, columns={}", self.name(), self.scan.rows(), self.projection.len())
    }
}

impl ExecutionPlan for FileExec {
    fn name(&self) -> &str {
        "FileScan"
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

    fn execute(&self, reader: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), READ_AHEAD);
        let (this, batches) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            this.read(reader, |batch| {
                batches.blocking_send(batch).map_or(ControlFlow::Break(()), ControlFlow::Continue)
            })
        });
        Ok(stream.build())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], request: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows =
            if request.partition().is_none() { Precision::Exact(self.scan.rows() as usize) } else { Precision::Absent };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}
