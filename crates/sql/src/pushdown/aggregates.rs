//! From SQL's keys and aggregates to those of a shard grouping.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{self, EmitTo, Expr, GroupsAccumulator, when};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;
use parking_lot::Mutex;
use shardmill_shard::{Aggregate, External, ExternalAccumulator, Function, Grouping, Input, Result};

use super::expression::{Compiler, to_shard_error};

impl Compiler<'_> {
    /// The shards' form of these keys and aggregates, if they have one. `results` has the aggregates' types.
    pub fn grouping(self, keys: &[Expr], aggregates: &[Expr], results: &[DataType]) -> Option<Grouping> {
        let keys: Vec<_> = keys.iter().map(|key| self.input(key)).collect::<Option<_>>()?;
        let aggregates = aggregates.iter().zip(results).map(|(expr, result)| match expr {
            Expr::AggregateFunction(call) => {
                self.aggregate(call, result).or_else(|| self.borrowed(call).filter(|_| !keys.is_empty()))
            }
            _ => None,
        });
        let aggregates = aggregates.collect::<Option<_>>()?;
        Some(Grouping { keys, aggregates, limit: None })
    }

    pub fn input(self, expr: &Expr) -> Option<Input> {
        if let Some(column) = self.column(expr) {
            return Some(Input::Column(column));
        }
        let computed = self.compile(expr).ok()?;
        match storable(&computed.data_type) {
            same if same == computed.data_type => Some(Input::Computed(computed)),
            other => self.compile(&logical_expr::cast(expr.clone(), other)).ok().map(Input::Computed),
        }
    }

    fn aggregate(self, call: &AggregateFunction, result: &DataType) -> Option<Aggregate> {
        let [argument] = &call.params.args[..] else { return None };
        let function = match (call.func.name(), call.params.distinct) {
            ("count", false) => Function::Count,
            ("count", true) => Function::CountDistinct,
            ("sum", false) => Function::Sum,
            ("avg", false) => Function::Average,
            ("min", _) => Function::Min,
            ("max", _) => Function::Max,
            _ => return None,
        };
        let argument = match argument {
            // Integers add up exactly, and faster than they convert.
            Expr::Cast(cast)
                if function == Function::Average && *result == DataType::Float64 && self.is_integer(&cast.expr) =>
            {
                &cast.expr
            }
            other => other,
        };
        let input = match &call.params.filter {
            Some(condition) => self.input(&when((**condition).clone(), argument.clone()).end().ok()?)?,
            None if function == Function::Count && argument.as_literal().is_some_and(|value| !value.is_null()) => {
                return Some(Aggregate::CountRows);
            }
            None => self.input(argument)?,
        };
        Some(Aggregate::Of { function, input, result: storable(result) })
    }

    fn borrowed(self, call: &AggregateFunction) -> Option<Aggregate> {
        let parameters = &call.params;
        let is_plain =
            parameters.filter.is_none() && parameters.order_by.is_empty() && parameters.null_treatment.is_none();
        // Some aggregates read a constant argument when they are set up.
        if parameters.distinct || !is_plain || parameters.args.iter().any(|argument| argument.column_refs().is_empty())
        {
            return None;
        }
        let inputs = parameters.args.iter().map(|argument| self.compile(argument).ok().map(Input::Computed));
        let inputs = inputs.collect::<Option<Vec<_>>>()?;
        let fields: Vec<_> = inputs.iter().map(|input| Field::new("input", input.data_type(), true)).collect();
        let arguments = (0..inputs.len()).map(|index| Arc::new(Column::new("input", index)) as _).collect();
        let builder = AggregateExprBuilder::new(call.func.clone(), arguments).schema(Arc::new(Schema::new(fields)));
        let aggregate =
            builder.alias(call.func.name()).build().ok().filter(|built| built.groups_accumulator_supported())?;
        let start =
            move || Ok(Box::new(Borrowed(aggregate.create_groups_accumulator().map_err(to_shard_error)?.into())) as _);
        Some(Aggregate::External(External { inputs, start: Arc::new(start) }))
    }

    fn is_integer(self, expr: &Expr) -> bool {
        self.compile(expr).is_ok_and(|computed| computed.data_type == DataType::Int64)
    }
}

/// The type in which shards can group values of `data_type`, and from which they convert back unchanged.
fn storable(data_type: &DataType) -> DataType {
    use DataType::{Int8, Int16, Int32, Int64, LargeUtf8, Timestamp, UInt8, UInt16, UInt32, Utf8, Utf8View};
    match data_type {
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 | Timestamp(TimeUnit::Second | TimeUnit::Millisecond, None) => {
            Int64
        }
        Utf8 | LargeUtf8 => Utf8View,
        other => other.clone(),
    }
}

/// One of DataFusion's aggregates, fed with groups that were found on codes.
///
/// The lock only makes it `Sync`.
struct Borrowed(Mutex<Box<dyn GroupsAccumulator>>);

impl ExternalAccumulator for Borrowed {
    fn add(&mut self, inputs: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.0.get_mut().update_batch(inputs, groups, None, total).map_err(to_shard_error)
    }

    fn state(&mut self) -> Result<Vec<ArrayRef>> {
        self.0.get_mut().state(EmitTo::All).map_err(to_shard_error)
    }

    fn merge(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.0.get_mut().merge_batch(state, groups, total).map_err(to_shard_error)
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        self.0.get_mut().evaluate(EmitTo::All).map_err(to_shard_error)
    }

    fn heap_bytes(&self) -> usize {
        self.0.lock().size()
    }
}
