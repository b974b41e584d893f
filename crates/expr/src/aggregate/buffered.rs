//! Sliding frames for aggregates that cannot remove a row, or that lose accuracy when they do.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

/// An aggregate for use in a window only. It declares no monotonicity: DataFusion would take the results as sorted,
/// which is false for the NULL of an empty frame and for a frame that shrinks.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct WindowAggregate {
    function: Arc<AggregateUDF>,
    is_buffered: bool,
}

impl WindowAggregate {
    pub fn wrap(function: Arc<AggregateUDF>, is_buffered: bool) -> Arc<AggregateUDF> {
        Arc::new(Self { function, is_buffered }.into())
    }
}

impl AggregateUDFImpl for WindowAggregate {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(fields)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.function.default_value(data_type)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(call)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.is_buffered {
            true => BufferedFrame::create(self.function.clone(), &call),
            false => self.function.create_sliding_accumulator(call),
        }
    }
}

/// Keeps the rows of the frame, and aggregates them anew for each result.
#[derive(Debug)]
pub(super) struct BufferedFrame {
    aggregate: AggregateFunctionExpr,
    /// Runs of rows, oldest first. Each has an array for each argument.
    chunks: VecDeque<Vec<ArrayRef>>,
}

impl BufferedFrame {
    pub fn create(function: Arc<AggregateUDF>, call: &AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let builder = AggregateExprBuilder::new(function, call.exprs.to_vec()).schema(Arc::new(call.schema.clone()));
        let aggregate = builder.alias(call.name).with_distinct(call.is_distinct).build()?;
        Ok(Box::new(Self { aggregate, chunks: VecDeque::new() }))
    }
}

impl Accumulator for BufferedFrame {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.chunks.push_back(arguments.to_vec());
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let mut remaining_count = arguments[0].len();
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk[0].len() <= remaining_count) {
            remaining_count -= chunk[0].len();
        }
        for array in self.chunks.front_mut().into_iter().flatten() {
            *array = array.slice(remaining_count, array.len() - remaining_count);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        crate::check_cancellation()?;
        let mut accumulator = self.aggregate.create_accumulator()?;
        if let Some(first) = self.chunks.front() {
            let concatenate =
                |position: usize| concat(&self.chunks.iter().map(|chunk| chunk[position].as_ref()).collect::<Vec<_>>());
            accumulator.update_batch(&(0..first.len()).map(concatenate).collect::<Result<Vec<_>, _>>()?)?;
        }
        accumulator.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window is never split between accumulators")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window is never split between accumulators")
    }

    /// The chunks are slices of the window's own input.
    fn size(&self) -> usize {
        size_of_val(self) + self.chunks.capacity() * size_of::<Vec<ArrayRef>>()
    }
}
