//! One aggregate for all that depend on an order of their rows.
//!
//! A group is a byte string of records in Arrow's row format, so it keeps no input batch alive. A record is the lengths
//! of its sort key and of its value, each as a `u32`, then those two.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, ListArray, UInt64Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};

use super::buffered::BufferedFrame;
use super::float_aggregate::is_selected;
use super::float_summary::Fraction;
use crate::kernel::{Arguments, append_text};

/// What becomes of the sorted values of a group. An empty group gives NULL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Output {
    List,
    Joined {
        prefix: &'static str,
        delimiter: String,
        suffix: &'static str,
    },
    First,
    Last,
    /// It counts from 1, or from the end if it is negative.
    Nth(i64),
    /// The first of the most frequent values.
    Mode,
    /// The first value at or after this fraction of the values.
    Percentile(Fraction),
}

/// The arguments are the value, then the sort keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Collector {
    pub name: String,
    pub signature: Signature,
    pub sort_options: Vec<SortOptions>,
    /// Whether only one of the rows that have equal sort keys is kept.
    pub is_distinct: bool,
    pub skips_nulls: bool,
    pub output: Output,
    pub return_type: DataType,
}

impl Collector {
    fn create_groups(&self, call: &AccumulatorArgs) -> Result<CollectedGroups> {
        let types = call.exprs.iter().map(|argument| argument.data_type(call.schema)).collect::<Result<Vec<_>>>()?;
        let keys = types[1..]
            .iter()
            .zip(&self.sort_options)
            .map(|(key, options)| SortField::new_with_options(key.clone(), *options));
        let encoder = RecordEncoder {
            values: RowConverter::new(vec![SortField::new(types[0].clone())])?,
            keys: RowConverter::new(keys.collect())?,
        };
        Ok(CollectedGroups {
            collector: Arc::new(self.clone()),
            encoder: Arc::new(encoder),
            groups: Vec::new(),
            heap_bytes: 0,
        })
    }

    /// The records that make up the result, in order.
    fn select_records<'a>(&self, group: &'a [u8]) -> Vec<Record<'a>> {
        let mut records: Vec<_> = read_records(group).collect();
        // Equal keys are ordered by value, so that the order in which threads deliver rows does not matter.
        if !self.sort_options.is_empty() {
            records.sort_unstable();
        }
        if self.is_distinct {
            records.dedup_by_key(|record| record.key);
        }
        let selected = match self.output {
            Output::List | Output::Joined { .. } => return records,
            Output::First => records.first(),
            Output::Last => records.last(),
            Output::Nth(position @ ..0) => records.iter().nth_back(position.unsigned_abs() as usize - 1),
            Output::Nth(position) => (position as usize).checked_sub(1).and_then(|index| records.get(index)),
            Output::Mode => records
                .chunk_by(|left, right| left.key == right.key)
                .rev()
                .max_by_key(|run| run.len())
                .map(|run| &run[0]),
            Output::Percentile(fraction) => {
                records.get(((fraction.value * records.len() as f64).ceil() as usize).saturating_sub(1))
            }
        };
        selected.copied().into_iter().collect()
    }
}

impl AggregateUDFImpl for Collector {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.return_type.clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[records]", call.name), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(SingleGroup(CollectedGroups { groups: vec![Vec::new()], ..self.create_groups(&call)? })))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        BufferedFrame::create(Arc::new(self.clone().into()), &call)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.create_groups(&call)?))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Record<'a> {
    key: &'a [u8],
    value: &'a [u8],
}

fn read_records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (key_length, rest) = bytes.split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (key, rest) = rest.split_at(u32::from_le_bytes(*key_length) as usize);
        let (value, rest) = rest.split_at(u32::from_le_bytes(*value_length) as usize);
        bytes = rest;
        Some(Record { key, value })
    })
}

#[derive(Debug)]
struct RecordEncoder {
    keys: RowConverter,
    values: RowConverter,
}

#[derive(Debug)]
struct CollectedGroups {
    collector: Arc<Collector>,
    encoder: Arc<RecordEncoder>,
    groups: Vec<Vec<u8>>,
    heap_bytes: usize,
}

impl CollectedGroups {
    fn add_record(&mut self, group: usize, record: Record) {
        let bytes = &mut self.groups[group];
        if matches!(self.collector.output, Output::First | Output::Last) {
            let is_last = self.collector.output == Output::Last;
            let keeps_current =
                |current: Record| if record.key.is_empty() { !is_last } else { (current <= record) != is_last };
            if read_records(bytes).next().is_some_and(keeps_current) {
                return;
            }
            bytes.clear();
        }
        self.heap_bytes -= bytes.capacity();
        let lengths = [record.key, record.value].map(|part| (part.len() as u32).to_le_bytes());
        [lengths.as_flattened(), record.key, record.value].into_iter().for_each(|part| bytes.extend_from_slice(part));
        self.heap_bytes += bytes.capacity();
    }

    fn take_groups(&mut self, emit: EmitTo) -> Vec<Vec<u8>> {
        let groups = emit.take_needed(&mut self.groups);
        self.heap_bytes -= groups.iter().map(Vec::capacity).sum::<usize>();
        groups
    }

    fn compute_results(&self, groups: &[Vec<u8>]) -> Result<ArrayRef> {
        let (mut records, mut lengths) = (Vec::new(), Vec::with_capacity(groups.len()));
        for group in groups {
            let selected = self.collector.select_records(group);
            lengths.push(selected.len());
            records.extend(selected);
        }
        if i32::try_from(records.len()).is_err() {
            return exec_err!(
                "{} exceeds the limit of {} values in one batch of groups",
                self.collector.name,
                i32::MAX
            );
        }
        let parser = self.encoder.values.parser();
        let values =
            self.encoder.values.convert_rows(records.iter().map(|record| parser.parse(record.value)))?.remove(0);
        let nulls: NullBuffer = lengths.iter().map(|length| *length > 0).collect();
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
        match (&self.collector.output, &self.collector.return_type) {
            (Output::List, DataType::List(field)) => {
                Ok(Arc::new(ListArray::try_new(field.clone(), offsets, values, Some(nulls))?))
            }
            (Output::Joined { prefix, delimiter, suffix }, data_type) => {
                Arguments::new(Vec::new(), groups.len(), 0, data_type).write_optional_rows(&mut |row, output| {
                    for index in offsets[row.index]..offsets[row.index + 1] {
                        append_text(output, if index == offsets[row.index] { prefix } else { delimiter })?;
                        append_text(output, values.as_string_view().value(index as usize))?;
                    }
                    append_text(output, suffix).map(|()| nulls.is_valid(row.index))
                })
            }
            _ => {
                let indices = offsets.iter().zip(&nulls).map(|(&offset, is_valid)| is_valid.then_some(offset as u64));
                Ok(take(&values, &indices.collect::<UInt64Array>(), None)?)
            }
        }
    }
}

impl GroupsAccumulator for CollectedGroups {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, Vec::new);
        let values = self.encoder.values.convert_columns(&arguments[..1])?;
        let keys = (arguments.len() > 1).then(|| self.encoder.keys.convert_columns(&arguments[1..])).transpose()?;
        for (index, &group) in groups.iter().enumerate() {
            if is_selected(filter, index) && !(self.collector.skips_nulls && arguments[0].is_null(index)) {
                self.add_record(
                    group,
                    Record {
                        key: keys.as_ref().map_or(&[], |keys| keys.row(index).data()),
                        value: values.row(index).data(),
                    },
                );
            }
        }
        Ok(())
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut single_rows = Self {
            collector: self.collector.clone(),
            encoder: self.encoder.clone(),
            groups: Vec::new(),
            heap_bytes: 0,
        };
        let groups = Vec::from_iter(0..arguments[0].len());
        single_rows.update_batch(arguments, &groups, filter, groups.len())?;
        single_rows.state(EmitTo::All)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(LargeBinaryArray::from_iter_values(self.take_groups(emit)))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.resize_with(group_count, Vec::new);
        for (state, &group) in states[0].as_binary::<i64>().iter().zip(groups) {
            read_records(state.unwrap_or_default()).for_each(|record| self.add_record(group, record));
        }
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = self.take_groups(emit);
        self.compute_results(&groups)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Vec<u8>>() + self.heap_bytes
    }
}

#[derive(Debug)]
struct SingleGroup(CollectedGroups);

impl Accumulator for SingleGroup {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(arguments, &vec![0; arguments[0].len()], None, 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(self.0.groups.first().cloned())])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    /// A window calls it after each row, so it keeps the group.
    fn evaluate(&mut self) -> Result<ScalarValue> {
        crate::check_cancellation()?;
        ScalarValue::try_from_array(&self.0.compute_results(&self.0.groups)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.0.size()
    }
}
