//! Runs a [`Summary`] of doubles as an aggregate: over all rows, by group, or in a sliding frame.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, LargeListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

use super::float_summary::{Distinct, Statistic, Summary};

#[derive(Debug)]
pub(super) struct FloatAggregate<S> {
    statistic: Statistic,
    signature: Signature,
    summary: PhantomData<S>,
}

impl<S: Summary> FloatAggregate<S> {
    pub fn create(statistic: Statistic) -> Arc<AggregateUDF> {
        let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
        Arc::new(Self { statistic, signature, summary: PhantomData }.into())
    }
}

impl<S> PartialEq for FloatAggregate<S> {
    fn eq(&self, other: &Self) -> bool {
        self.statistic == other.statistic
    }
}

impl<S> Eq for FloatAggregate<S> {}

impl<S> Hash for FloatAggregate<S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.statistic.hash(state);
    }
}

fn make_state_element() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Float64, true))
}

impl<S: Summary> AggregateUDFImpl for FloatAggregate<S> {
    /// The shards recognise the first four names.
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::Sum => "sum",
            Statistic::Average => "avg",
            Statistic::Min => "min",
            Statistic::Max => "max",
            Statistic::SampleVariance => "var_samp",
            Statistic::PopulationVariance => "var_pop",
            Statistic::SampleDeviation => "stddev_samp",
            Statistic::PopulationDeviation => "stddev_pop",
            Statistic::Percentile(_) => "percentile_cont",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(
            format!("{}[summary]", call.name),
            DataType::LargeList(make_state_element()),
            true,
        ))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match call.is_distinct {
            true => Box::new(Ungrouped { statistic: self.statistic, summary: Distinct::<S>::default() }),
            false => Box::new(Ungrouped { statistic: self.statistic, summary: S::default() }),
        })
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match call.is_distinct {
            true => Box::new(Sliding::<Distinct<S>>::new(self.statistic)),
            false => Box::new(Sliding::<S>::new(self.statistic)),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match call.is_distinct {
            true => Box::new(Grouped::<Distinct<S>>::new(self.statistic)),
            false => Box::new(Grouped::<S>::new(self.statistic)),
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

fn write_states<'a, S: Summary>(summaries: impl IntoIterator<Item = &'a S>) -> ArrayRef {
    let (mut values, mut offsets) = (Vec::new(), vec![0]);
    for summary in summaries {
        summary.write_state(&mut values);
        offsets.push(values.len() as i64);
    }
    Arc::new(LargeListArray::new(
        make_state_element(),
        OffsetBuffer::new(offsets.into()),
        Arc::new(Float64Array::from(values)),
        None,
    ))
}

fn read_states(states: &[ArrayRef]) -> impl Iterator<Item = &[f64]> {
    let states = states[0].as_list::<i64>();
    let values = states.values().as_primitive::<Float64Type>().values();
    states.offsets().windows(2).map(|bounds| &values[bounds[0] as usize..bounds[1] as usize])
}

fn read_values(arguments: &[ArrayRef]) -> &Float64Array {
    arguments[0].as_primitive()
}

#[derive(Debug)]
struct Ungrouped<S> {
    statistic: Statistic,
    summary: S,
}

impl<S: Summary> Accumulator for Ungrouped<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        // A local summary stays in registers.
        let (values, mut summary) = (read_values(arguments), std::mem::take(&mut self.summary));
        match values.nulls() {
            None => values.values().iter().for_each(|&value| summary.add_value(value)),
            Some(nulls) => nulls.valid_indices().for_each(|index| summary.add_value(values.value(index))),
        }
        self.summary = summary;
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&write_states([&self.summary]), 0)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        read_states(states).for_each(|state| self.summary.merge_state(state));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        crate::check_cancellation()?;
        Ok(self.summary.evaluate(self.statistic).into())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.summary.count_heap_bytes()
    }
}

struct Grouped<S> {
    statistic: Statistic,
    summaries: Vec<S>,
    heap_bytes: usize,
}

impl<S: Summary> Grouped<S> {
    fn new(statistic: Statistic) -> Self {
        Self { statistic, summaries: Vec::new(), heap_bytes: 0 }
    }

    #[inline]
    fn update_group(&mut self, group: usize, update: impl FnOnce(&mut S)) {
        let summary = &mut self.summaries[group];
        self.heap_bytes -= summary.count_heap_bytes();
        update(summary);
        self.heap_bytes += summary.count_heap_bytes();
    }

    fn take_summaries(&mut self, emit: EmitTo) -> Vec<S> {
        let summaries = emit.take_needed(&mut self.summaries);
        self.heap_bytes -= summaries.iter().map(S::count_heap_bytes).sum::<usize>();
        summaries
    }
}

/// Whether a row passes an aggregate's FILTER.
#[inline]
pub(super) fn is_selected(filter: Option<&BooleanArray>, index: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(index) && filter.value(index))
}

impl<S: Summary> GroupsAccumulator for Grouped<S> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.summaries.resize_with(group_count, S::default);
        let values = read_values(arguments);
        let selects_all = filter.is_none() && values.null_count() == 0;
        for (index, (&group, &value)) in groups.iter().zip(values.values()).enumerate() {
            if selects_all || (values.is_valid(index) && is_selected(filter, index)) {
                self.update_group(group, |summary| summary.add_value(value));
            }
        }
        Ok(())
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut single_rows, groups) = (Self::new(self.statistic), Vec::from_iter(0..arguments[0].len()));
        single_rows.update_batch(arguments, &groups, filter, groups.len())?;
        single_rows.state(EmitTo::All)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![write_states(&self.take_summaries(emit))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.summaries.resize_with(group_count, S::default);
        read_states(states)
            .zip(groups)
            .for_each(|(state, &group)| self.update_group(group, |summary| summary.merge_state(state)));
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let results = self.take_summaries(emit).into_iter().map(|mut summary| summary.evaluate(self.statistic));
        Ok(Arc::new(results.collect::<Float64Array>()))
    }

    fn size(&self) -> usize {
        self.summaries.capacity() * size_of::<S>() + self.heap_bytes
    }
}

/// A queue of two stacks. Nothing is ever subtracted, so a value that has left the frame leaves no trace.
#[derive(Debug)]
struct Sliding<S> {
    statistic: Statistic,
    /// For each older value, the summary of it and the older values after it. The oldest value is last.
    older_summaries: Vec<S>,
    newer_values: VecDeque<f64>,
    newer_summary: S,
    scratch_state: Vec<f64>,
}

impl<S: Summary> Sliding<S> {
    fn new(statistic: Statistic) -> Self {
        Self {
            statistic,
            older_summaries: Vec::new(),
            newer_values: VecDeque::new(),
            newer_summary: S::default(),
            scratch_state: Vec::new(),
        }
    }

    fn remove_oldest(&mut self) {
        // A summary of each suffix would take quadratic memory, so such a frame is summarised anew for each row.
        if S::KEEPS_VALUES {
            self.newer_values.pop_front();
            return;
        }
        if self.older_summaries.is_empty() {
            let mut summary = S::default();
            for value in self.newer_values.drain(..).rev() {
                summary.add_value(value);
                self.older_summaries.push(summary.clone());
            }
            self.newer_summary = S::default();
        }
        self.older_summaries.pop();
    }
}

impl<S: Summary> Accumulator for Sliding<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for value in read_values(arguments).iter().flatten() {
            self.newer_values.push_back(value);
            if !S::KEEPS_VALUES {
                self.newer_summary.add_value(value);
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        (arguments[0].null_count()..arguments[0].len()).for_each(|_| self.remove_oldest());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        crate::check_cancellation()?;
        let mut summary = self.older_summaries.last().cloned().unwrap_or_default();
        if S::KEEPS_VALUES {
            summary.merge_state(self.newer_values.make_contiguous());
        } else {
            self.scratch_state.clear();
            self.newer_summary.write_state(&mut self.scratch_state);
            summary.merge_state(&self.scratch_state);
        }
        Ok(summary.evaluate(self.statistic).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window is never split between accumulators")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window is never split between accumulators")
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + self.older_summaries.capacity() * size_of::<S>()
            + self.newer_values.capacity() * size_of::<f64>()
    }
}
