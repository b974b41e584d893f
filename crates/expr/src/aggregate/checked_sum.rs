//! A `sum` that adds in a wider type and fails if the total does not fit.
//!
//! Only the total is checked, so the outcome does not depend on the order in which rows are added.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef, Int64Type,
};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature};

use super::buffered::BufferedFrame;

const WIDE_INTEGER: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);

/// DataFusion's `sum`, run on a type that no number of rows can overflow.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct CheckedSum(Sum);

/// The type in which a sum is kept, and that in which it is returned.
#[derive(Clone, Debug)]
struct Widening {
    wide: DataType,
    result: DataType,
}

impl Widening {
    fn for_result(result: &FieldRef) -> Option<Self> {
        let wide = match result.data_type() {
            DataType::Int64 | DataType::UInt64 => WIDE_INTEGER,
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale) => {
                DataType::Decimal256(DECIMAL256_MAX_PRECISION, *scale)
            }
            _ => return None,
        };
        Some(Self { wide, result: result.data_type().clone() })
    }

    fn make_field(&self) -> FieldRef {
        Arc::new(Field::new("sum", self.wide.clone(), true))
    }

    fn widen(&self, values: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        Ok([match values[0].as_primitive_opt::<Int64Type>() {
            // The general cast multiplies and validates, which is several times slower.
            Some(integers) => Arc::new(integers.unary::<_, Decimal128Type>(i128::from).with_data_type(WIDE_INTEGER)),
            None => cast(&values[0], &self.wide)?,
        }])
    }

    fn narrow(&self, totals: &dyn Array) -> Result<ArrayRef> {
        if self.result == DataType::Int64 {
            let narrow =
                |total| i64::try_from(total).map_err(|_| ArrowError::ArithmeticOverflow(format!("the sum {total}")));
            return Ok(Arc::new(totals.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(narrow)?));
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let overflow = |_| ArrowError::ArithmeticOverflow("a sum".to_owned()).into();
        cast_with_options(totals, &self.result, &strict).map_err(overflow)
    }
}

/// Makes an accumulator with `make`, for the wider type if the result type has one.
fn create_widened<T: ?Sized>(
    call: AccumulatorArgs,
    make: impl FnOnce(AccumulatorArgs) -> Result<Box<T>>,
    wrap: fn(Widened<T>) -> Box<T>,
) -> Result<Box<T>> {
    let Some(types) = Widening::for_result(&call.return_field) else { return make(call) };
    Ok(wrap(Widened { inner: make(AccumulatorArgs { return_field: types.make_field(), ..call })?, types }))
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let return_field =
            Widening::for_result(&call.return_field).map_or(call.return_field.clone(), |types| types.make_field());
        self.0.state_fields(StateFieldsArgs { return_field, ..call })
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        create_widened(call, |call| self.0.accumulator(call), |sum| Box::new(sum))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct {
            return BufferedFrame::create(Arc::new(Self::default().into()), &call);
        }
        create_widened(call, |call| self.0.create_sliding_accumulator(call), |sum| Box::new(sum))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        create_widened(call, |call| self.0.create_groups_accumulator(call), |sum| Box::new(sum))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }
}

#[derive(Debug)]
struct Widened<T: ?Sized> {
    inner: Box<T>,
    types: Widening,
}

impl Accumulator for Widened<dyn Accumulator> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&self.types.widen(values)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(&self.types.widen(values)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = self.inner.evaluate()?;
        // A window asks once for each row, so the common case builds no array.
        if let (ScalarValue::Decimal128(Some(total), ..), DataType::Int64) = (&total, &self.types.result)
            && let Ok(total) = i64::try_from(*total)
        {
            return Ok(total.into());
        }
        ScalarValue::try_from_array(&self.types.narrow(&total.to_array()?)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.inner.size()
    }
}

impl GroupsAccumulator for Widened<dyn GroupsAccumulator> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.inner.update_batch(&self.types.widen(values)?, groups, filter, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(&self.types.widen(values)?, filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, group_count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.types.narrow(&self.inner.evaluate(emit)?)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
