//! Binds window functions and their frames.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowType};
use shardmill_expr::{Result, Scalar, SortKey, SqlType, invalid, unsupported};

use super::Binder;
use super::frame::{Clause, Step};
use super::function::ORDER_SENSITIVE_FUNCTIONS;
use super::scope::Name;
use crate::relation::WindowSpec;

/// A window with the clauses of those that it names.
#[derive(Default)]
struct WindowSyntax<'a> {
    partition_by: &'a [ast::Expr],
    order_by: &'a [ast::OrderByExpr],
    frame: Option<&'a ast::WindowFrame>,
}

/// A window can name only those that are defined before it, so there are no cycles.
fn resolve_named_window<'a>(name: &ast::Ident, known: &'a [ast::NamedWindowDefinition]) -> Result<WindowSyntax<'a>> {
    let Some(index) = known.iter().position(|definition| Name::of(&definition.0).matches(name)) else {
        return invalid!("there is no window {name}; define it with WINDOW {name} AS (...)");
    };
    match &known[index].1 {
        NamedWindowExpr::NamedWindow(other) => resolve_named_window(other, &known[..index]),
        NamedWindowExpr::WindowSpec(spec) => resolve_window(spec, &known[..index]),
    }
}

fn resolve_window<'a>(spec: &'a ast::WindowSpec, known: &'a [ast::NamedWindowDefinition]) -> Result<WindowSyntax<'a>> {
    let base = spec.window_name.as_ref().map(|name| resolve_named_window(name, known)).transpose()?.unwrap_or_default();
    Ok(WindowSyntax {
        partition_by: if spec.partition_by.is_empty() { base.partition_by } else { &spec.partition_by },
        order_by: if spec.order_by.is_empty() { base.order_by } else { &spec.order_by },
        frame: spec.window_frame.as_ref().or(base.frame),
    })
}

fn get_offset(bound: &ast::WindowFrameBound) -> Option<&ast::Expr> {
    match bound {
        ast::WindowFrameBound::Preceding(offset) | ast::WindowFrameBound::Following(offset) => offset.as_deref(),
        ast::WindowFrameBound::CurrentRow => None,
    }
}

impl<'a> Binder<'a> {
    pub(super) fn bind_window_function(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        window: &'a WindowType,
    ) -> Result<Scalar> {
        let clause = self.frame().clause;
        if !clause.allows_windows() {
            let advice = "compute it in a subquery, or filter with QUALIFY";
            return invalid!("the window function {name} cannot be used in {}; {advice}", clause.describe());
        }
        let window = match window {
            WindowType::NamedWindow(name) => resolve_named_window(name, self.frame().named_windows)?,
            WindowType::WindowSpec(spec) => resolve_window(spec, self.frame().named_windows)?,
        };
        self.frame_mut().clause = Clause::WindowArgument;
        let syntax = self.bind_aggregate_syntax(name, call)?;
        let partition_by = self.bind_exprs(window.partition_by)?;
        let mut order_by = window.order_by.iter().map(|key| self.bind_sort_key(key)).collect::<Result<Vec<_>>>()?;
        let mut window_frame = match window.frame {
            Some(frame) => self.bind_window_frame(frame, &mut order_by)?,
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
        };
        let frame = self.frames.last_mut().expect("a window function is bound inside a frame");
        frame.clause = clause;
        let depends_on_order = ORDER_SENSITIVE_FUNCTIONS.contains(&name) || window.frame.is_some();
        let ignores_peers = window_frame.units == WindowFrameUnits::Rows;
        if order_by.is_empty() && ignores_peers && depends_on_order && !frame.grouping.is_active() {
            order_by.clone_from(&frame.scope.ordering);
        }
        if order_by.is_empty() && window_frame.units != WindowFrameUnits::Rows {
            // All rows are peers.
            window_frame = WindowFrame::new(None);
        }
        let spec = WindowSpec {
            partition_by: partition_by.iter().map(|value| value.to_column_value().to_key()).collect(),
            order_by: order_by.into_iter().map(|key| SortKey { value: key.value.to_key(), ..key }).collect(),
        };

        let (graph, mut steps) = (&mut self.graph, Vec::new());
        let value = self.context.call_aggregate(name, syntax, &mut |call| {
            let identity = (spec.clone(), call.clone(), window_frame.clone());
            let output = frame.window_outputs.entry(identity).or_insert_with(|| {
                let output = graph.create_column(name, call.sql_type.clone());
                let value = Scalar::column(&output);
                steps.push(Step::Window { spec: spec.clone(), call, frame: window_frame.clone(), output });
                value
            });
            output.clone()
        })?;
        steps.into_iter().try_for_each(|step| frame.add_step(step).map(drop))?;
        Ok(value)
    }

    /// May convert the sort key, to the type in which the offsets of a RANGE are added to it.
    fn bind_window_frame(&mut self, frame: &'a ast::WindowFrame, order_by: &mut [SortKey]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let bounds = [&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow)];
        if matches!(bounds, [Following(None), _] | [_, Preceding(None)] | [CurrentRow, Preceding(_)])
            || matches!(bounds, [Following(_), CurrentRow | Preceding(_)])
        {
            return invalid!("a window frame cannot start at {} and end at {}", bounds[0], bounds[1]);
        }
        let units = WindowFrameUnits::from(frame.units);
        if units == WindowFrameUnits::Groups && order_by.is_empty() {
            return invalid!("a GROUPS frame needs ORDER BY in its window");
        }
        let offsets = self.bind_exprs(bounds.into_iter().filter_map(get_offset))?;
        let offsets = match (units, order_by) {
            _ if offsets.is_empty() => offsets,
            (WindowFrameUnits::Range, [key]) => self.convert_range_offsets(&mut key.value, offsets)?,
            (WindowFrameUnits::Range, _) => {
                return invalid!("a RANGE frame with an offset needs exactly one ORDER BY key");
            }
            _ => {
                let convert = |offset| self.context.coerce(offset, &SqlType::BIGINT, "the offset of a window frame");
                offsets.into_iter().map(convert).collect::<Result<_>>()?
            }
        };
        let mut values = Vec::new();
        for offset in offsets {
            let zero = ScalarValue::new_zero(offset.arrow_type())?;
            let value = self.evaluate_constant(&offset, "the offset of a window frame")?.unwrap_or(zero.clone());
            if value.is_null() || value < zero {
                return invalid!("the offset of a window frame must not be NULL or negative");
            }
            values.push(if units == WindowFrameUnits::Range { value } else { value.cast_to(&DataType::UInt64)? });
        }
        let mut values = values.into_iter();
        let [start, end] = bounds.map(|bound| {
            let offset = get_offset(bound).and_then(|_| values.next()).unwrap_or(ScalarValue::UInt64(None));
            match bound {
                CurrentRow => WindowFrameBound::CurrentRow,
                Preceding(_) => WindowFrameBound::Preceding(offset),
                Following(_) => WindowFrameBound::Following(offset),
            }
        });
        if let (WindowFrameBound::Preceding(far), WindowFrameBound::Preceding(near))
        | (WindowFrameBound::Following(near), WindowFrameBound::Following(far)) = (&start, &end)
            && !far.is_null()
            && near > far
        {
            return unsupported!("a window frame that ends before it starts");
        }
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    fn convert_range_offsets(&self, key: &mut Scalar, mut offsets: Vec<Scalar>) -> Result<Vec<Scalar>> {
        let (context, usage) = (self.context, "the offset of a RANGE frame");
        match key.arrow_type() {
            DataType::Date32 | DataType::Timestamp(..) => {
                if *key.arrow_type() == DataType::Date32 {
                    *key = context.coerce(key.clone(), &SqlType::TIMESTAMP, usage)?;
                }
                let interval = SqlType::new(DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano));
                offsets.into_iter().map(|offset| context.coerce(offset, &interval, usage)).collect()
            }
            number if number.is_numeric() => {
                offsets.push(key.clone());
                let mut converted = context.unify(offsets, usage)?;
                *key = converted.pop().expect("the key was added last");
                Ok(converted)
            }
            _ => unsupported!("a RANGE frame with an offset on a key of type {}", key.sql_type()),
        }
    }
}
