//! GROUP BY, grouping sets and aggregates.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Expr};
use shardmill_expr::{AggregateCall, AggregateSyntax, Column, ColumnId, Result, Scalar, SqlType, invalid};

use super::Binder;
use super::expression::strip_brackets;
use super::frame::Clause;
use super::select_list::ItemValue;
use crate::graph::QueryGraph;
use crate::limits;
use crate::relation::{Branch, ColumnSet, Relation, Replacements, collect_column_ids, substitute_columns, uses_any};

/// Each set has indexes of keys.
type GroupingSets = Vec<BTreeSet<usize>>;

#[derive(Default)]
pub struct Grouping {
    keys: Vec<(Column, Scalar)>,
    calls: Vec<(Column, AggregateCall)>,
    /// Empty without GROUP BY.
    pub sets: GroupingSets,
    /// Each key as it was given, with its index and its value above the aggregation.
    key_values: HashMap<Scalar, (usize, Scalar)>,
    /// Expressions are matched as they are bound, operands first. So this has each key in the form that it takes once
    /// the keys inside it have been replaced.
    key_forms: HashMap<Scalar, Scalar>,
    key_input_ids: ColumnSet,
    key_definitions: Replacements,
    call_outputs: HashMap<AggregateCall, Scalar>,
    call_ids: ColumnSet,
    has_nested_call: bool,
    /// Each call of `grouping()`, with the indexes of its keys.
    grouping_calls: Vec<(Column, Vec<usize>)>,
    /// Whether the aggregation is part of the relation by now.
    pub is_applied: bool,
}

impl Grouping {
    pub fn is_active(&self) -> bool {
        !self.sets.is_empty() || !self.calls.is_empty() || self.is_applied
    }

    /// Whether the column can be used above the aggregation, if there is one.
    pub fn may_be_grouped(&self, id: ColumnId) -> bool {
        !self.is_active() || self.key_input_ids.contains(&id)
    }

    /// The value of the key that `value` is, in a clause above the aggregation. Otherwise `value` itself.
    pub fn match_key(&self, clause: Clause, value: Scalar) -> Scalar {
        self.key_forms.get(&value).filter(|_| clause.allows_aggregates()).cloned().unwrap_or(value)
    }

    /// Returns the index of the key, and its value above the aggregation.
    pub fn add_key(&mut self, graph: &mut QueryGraph, value: &Scalar) -> Result<(usize, Scalar)> {
        if let Some(known) = self.key_values.get(value) {
            return Ok(known.clone());
        }
        let stored = value.to_column_value();
        let (key, column) = (stored.to_key(), graph.create_column_for(&stored));
        let mut grouped = Scalar::column(&column);
        if key != stored && !stored.arrow_type().is_floating() {
            // The key of an interval is its length, but 1 month and 30 days differ when they are added to a date.
            let syntax = AggregateSyntax { arguments: vec![stored.clone()], ..AggregateSyntax::default() };
            let first_value = graph.add_aggregate("first_value", syntax, &mut self.calls)?;
            grouped = Scalar::case([(grouped.is_not_null(), first_value)], Scalar::null(stored.sql_type()));
        } else {
            self.key_definitions.insert(column.id, stored);
        }
        self.key_input_ids.extend(value.collect_column_ids());
        self.key_values.insert(value.clone(), (self.keys.len(), grouped.clone()));
        self.keys.push((column, key));
        Ok((self.keys.len() - 1, grouped))
    }

    /// `value` in terms of the input of the aggregation. `None` if there are no keys.
    pub fn restore_keys(&self, value: &Scalar) -> Option<Scalar> {
        (!self.key_definitions.is_empty()).then(|| substitute_columns(value, &self.key_definitions))
    }

    pub fn add_call(&mut self, graph: &mut QueryGraph, name: &str, mut call: AggregateCall) -> Scalar {
        // An alias or an outer reference among the arguments has been matched with a key already.
        for input in call.inputs_mut() {
            self.has_nested_call |= uses_any(input, &self.call_ids);
            *input = self.restore_keys(input).unwrap_or(input.clone());
        }
        let output = self.call_outputs.entry(call).or_insert_with_key(|call| {
            let column = graph.create_column(name, call.sql_type.clone());
            self.call_ids.insert(column.id);
            self.calls.push((column.clone(), call.clone()));
            Scalar::column(&column)
        });
        output.clone()
    }

    pub fn check_nesting(&self, name: &str) -> Result<()> {
        if self.has_nested_call { invalid!("the argument of {name} cannot be another aggregate") } else { Ok(()) }
    }

    pub fn collect_inputs(&self) -> Vec<Scalar> {
        let arguments = self.calls.iter().flat_map(|(_, call)| call.inputs());
        self.keys.iter().map(|(_, key)| key).chain(arguments).cloned().collect()
    }

    /// Grouping sets become a union of aggregations, each of which can then run on the shards.
    pub fn apply(&mut self, graph: &mut QueryGraph, input: Relation) -> Result<Relation> {
        self.is_applied = true;
        let (keys, calls) = (std::mem::take(&mut self.keys), std::mem::take(&mut self.calls));
        let get_grouping_value = |set: &BTreeSet<usize>, indexes: &[usize]| {
            let bits = indexes.iter().fold(0, |bits, index| bits << 1 | i32::from(!set.contains(index)));
            Scalar::literal(bits)
        };
        if self.sets.len() <= 1 {
            let zeros = self.grouping_calls.iter().map(|(column, _)| (column.clone(), Scalar::literal(0)));
            return Ok(input.aggregate(keys, calls).map(zeros.collect()));
        }

        let used_ids =
            collect_column_ids(keys.iter().map(|(_, key)| key).chain(calls.iter().flat_map(|(_, call)| call.inputs())));
        let used_columns = input.collect_output_columns().into_iter().filter(|column| used_ids.contains(&column.id));
        let (input_ids, outputs): (Vec<_>, Vec<_>) =
            used_columns.map(|column| (column.id, Scalar::column(column))).unzip();
        let template = graph.create_template(Branch { relation: input, outputs });
        let mut branches = Vec::new();
        for set in &self.sets {
            let Branch { relation, outputs: inputs } = graph.instantiate(&template)?;
            let (mut outputs, mut set_keys, mut set_calls) = (Vec::new(), Vec::new(), Vec::new());
            for (index, (column, key)) in keys.iter().enumerate() {
                let copy = graph.create_column_for(&column.into());
                outputs.push(if set.contains(&index) { Scalar::column(&copy) } else { Scalar::null(&copy.sql_type) });
                set_keys.extend(set.contains(&index).then(|| (copy, key.clone())));
            }
            for (column, call) in &calls {
                let copy = graph.create_column_for(&column.into());
                outputs.push(Scalar::column(&copy));
                set_calls.push((copy, call.clone()));
            }
            outputs.extend(self.grouping_calls.iter().map(|(_, indexes)| get_grouping_value(set, indexes)));
            let mut relation = relation.aggregate(set_keys, set_calls);
            relation.substitute_locally(&input_ids.iter().copied().zip(inputs).collect());
            branches.push(Branch { relation, outputs });
        }
        let columns = keys.into_iter().map(|(column, _)| column).chain(calls.into_iter().map(|(column, _)| column));
        let columns = columns.chain(self.grouping_calls.iter().map(|(column, _)| column.clone())).collect();
        Ok(Relation::Union { columns, branches })
    }
}

/// The keys of GROUP BY in the order of their appearance, before they are bound.
#[derive(Default)]
struct KeyList<'a> {
    keys: Vec<&'a Expr>,
}

impl<'a> KeyList<'a> {
    fn add_set(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
        let first = self.keys.len();
        for expr in exprs {
            match strip_brackets(expr) {
                Expr::Tuple(fields) => self.keys.extend(fields),
                other => self.keys.push(other),
            }
        }
        (first..self.keys.len()).collect()
    }

    fn expand(&mut self, element: &'a Expr) -> Result<GroupingSets> {
        match element {
            Expr::GroupingSets(sets) => {
                let mut expanded = Vec::new();
                for set in sets {
                    expanded.extend(self.expand_product(set.iter())?);
                    limits::GROUPING_SETS.check(expanded.len())?;
                }
                Ok(expanded)
            }
            Expr::Rollup(units) => expand_rollup(units.iter().map(|unit| self.add_set(unit)).collect()),
            Expr::Cube(units) => expand_cube(units.iter().map(|unit| self.add_set(unit)).collect()),
            // Inside GROUPING SETS the parser takes them for functions.
            Expr::Function(call)
                if let name @ ("rollup" | "cube") = super::function::get_function_name(&call.name).as_str() =>
            {
                let units = super::function::get_arguments(call).iter().map(|argument| match argument {
                    ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(unit)) => Ok(self.add_set([unit])),
                    _ => invalid!("{argument} cannot be an argument of {name}"),
                });
                let units = units.collect::<Result<_>>()?;
                if name == "rollup" { expand_rollup(units) } else { expand_cube(units) }
            }
            other => Ok(vec![self.add_set([other])]),
        }
    }

    fn expand_product(&mut self, mut elements: impl Iterator<Item = &'a Expr>) -> Result<GroupingSets> {
        elements.try_fold(vec![BTreeSet::new()], |sets, element| multiply_sets(sets, self.expand(element)?))
    }
}

fn multiply_sets(mut left: GroupingSets, right: GroupingSets) -> Result<GroupingSets> {
    if let [only] = &right[..] {
        left.iter_mut().for_each(|set| set.extend(only));
        return Ok(left);
    }
    limits::GROUPING_SETS.check(left.len() * right.len())?;
    Ok(left.iter().flat_map(|left| right.iter().map(move |right| left | right)).collect())
}

fn expand_rollup(units: GroupingSets) -> Result<GroupingSets> {
    limits::GROUPING_SETS.check(units.len() + 1)?;
    Ok((0..=units.len()).rev().map(|length| units[..length].iter().flatten().copied().collect()).collect())
}

fn expand_cube(units: GroupingSets) -> Result<GroupingSets> {
    units.into_iter().try_fold(vec![BTreeSet::new()], |sets, unit| multiply_sets(sets, vec![unit, BTreeSet::new()]))
}

fn count_nodes(expr: &Expr) -> usize {
    let mut node_count = 0;
    let _ = ast::visit_expressions(expr, |part| {
        node_count += usize::from(!matches!(part, Expr::Nested(_)));
        ControlFlow::<()>::Continue(())
    });
    node_count
}

impl<'a> Binder<'a> {
    pub(super) fn bind_group_by(
        &mut self,
        elements: &[&'a Expr],
        modifiers: &[ast::GroupByWithModifier],
    ) -> Result<()> {
        let mut list = KeyList::default();
        let sets = match modifiers {
            [] => list.expand_product(elements.iter().copied())?,
            [ast::GroupByWithModifier::Rollup] => {
                expand_rollup(elements.iter().map(|key| list.add_set([*key])).collect())?
            }
            [ast::GroupByWithModifier::Cube] => expand_cube(elements.iter().map(|key| list.add_set([*key])).collect())?,
            [first, ..] => return shardmill_expr::unsupported!("GROUP BY ... {first}"),
        };
        let keys = list.keys.into_iter().map(|key| self.resolve_group_key(key)).collect::<Result<Vec<_>>>()?;
        self.bind_group_keys(keys, sets)
    }

    /// A number is a position in the select list, and a name is an alias there unless it is a column.
    fn resolve_group_key(&self, key: &'a Expr) -> Result<ItemValue<'a>> {
        let frame = self.frame();
        let is_column = matches!(key, Expr::Identifier(name)
            if !matches!(frame.scope.find(None, std::slice::from_ref(name)), Ok(None)));
        let item = if is_column { None } else { super::select_list::find_item(&frame.aliased_items, key, "GROUP BY")? };
        Ok(item.map_or(ItemValue::Unbound(key), |item| item.value.clone()))
    }

    pub(super) fn bind_group_keys(&mut self, keys: Vec<ItemValue<'a>>, sets: GroupingSets) -> Result<()> {
        self.frame_mut().clause = Clause::GroupBy;
        let (mut indexes, mut bound_keys) = (Vec::new(), Vec::new());
        for key in keys {
            let value = self.bind_item_value(&key)?;
            let frame = self.frames.last_mut().expect("GROUP BY is bound inside a frame");
            let (index, grouped) = frame.grouping.add_key(&mut self.graph, &value)?;
            indexes.push(index);
            // A literal must stay one, since some functions take only literals.
            if value.as_literal().is_none() {
                let size = if let ItemValue::Unbound(expr) = key { count_nodes(expr) } else { 1 };
                bound_keys.push((size, key, grouped));
            }
        }
        self.frame_mut().grouping.sets = sets.iter().map(|set| set.iter().map(|&key| indexes[key]).collect()).collect();

        self.frame_mut().clause = Clause::SelectList;
        bound_keys.sort_by_key(|(size, ..)| *size);
        for (_, key, grouped) in bound_keys {
            let form = self.bind_item_value(&key)?;
            // A key such as `+a` has the form of another key, and is then computed from that one.
            let grouping = &mut self.frame_mut().grouping;
            if !grouping.key_forms.values().any(|known| form.as_column().is_some() && *known == form) {
                grouping.key_forms.entry(form).or_insert(grouped);
            }
        }
        Ok(())
    }

    /// One bit for each argument, which is set where the row's grouping set leaves that key out.
    pub(super) fn bind_grouping_function(&mut self, arguments: &[Scalar]) -> Result<Scalar> {
        let column = self.graph.create_column("grouping", SqlType::new(ScalarValue::from(0i32).data_type()));
        let grouping = &mut self.frame_mut().grouping;
        let find_index = |argument: &Scalar| {
            grouping
                .key_values
                .iter()
                .find(|(key, (_, grouped))| grouped == argument || *key == argument)
                .map(|(_, key)| key.0)
        };
        match arguments.iter().map(find_index).collect::<Option<Vec<_>>>() {
            Some(indexes) if (1..32).contains(&indexes.len()) && !grouping.is_applied => {
                grouping.grouping_calls.push((column.clone(), indexes));
                Ok(Scalar::column(&column))
            }
            _ => invalid!("grouping() takes 1 to 31 arguments, each of which must be in GROUP BY"),
        }
    }
}
