//! The result of a statement, as it is computed.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use futures::stream::BoxStream;
use shardmill_expr::Cancellation;
use tokio::runtime::Runtime;

use crate::Result;
use crate::tasks::supervise_stream;

/// Batches of rows. Taking the next one blocks; dropping this stops the statement.
pub struct Rows {
    schema: SchemaRef,
    is_plan: bool,
    /// `None` after an error.
    stream: Option<BoxStream<'static, Result<RecordBatch>>>,
    runtime: Arc<Runtime>,
}

impl Rows {
    pub(crate) fn new(
        schema: SchemaRef,
        is_plan: bool,
        stream: SendableRecordBatchStream,
        cancellation: Cancellation,
        runtime: Arc<Runtime>,
    ) -> Self {
        let stream = supervise_stream(stream.map(|batch| Ok(batch?)).boxed(), cancellation, runtime.handle().clone());
        Self { schema, is_plan, stream: Some(stream), runtime }
    }

    /// Names are distinct. A column of JSON text is marked as [`shardmill_formats::output::json_field`] does it.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Whether the statement is an EXPLAIN, whose two text columns are a stage's name and its plan.
    pub fn is_plan(&self) -> bool {
        self.is_plan
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut stream) = self.stream.take() else { return Ok(None) };
        let Some(batch) = self.runtime.block_on(stream.next()).transpose()? else { return Ok(None) };
        self.stream = Some(stream);
        with_schema(batch, self.schema()).map(Some)
    }
}

pub(crate) fn with_schema(batch: RecordBatch, schema: SchemaRef) -> Result<RecordBatch> {
    let (_, mut columns, rows) = batch.into_parts();
    // DataFusion may give the elements of a list another name or nullability than the planner did.
    for (column, field) in
        columns.iter_mut().zip(schema.fields()).filter(|(column, field)| column.data_type() != field.data_type())
    {
        *column = cast_with_options(column, field.data_type(), &CastOptions { safe: false, ..Default::default() })?;
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
