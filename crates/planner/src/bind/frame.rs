//! The state of one SELECT while its expressions are bound.
//!
//! A subquery, an aggregate, a window function or `unnest` is replaced at once by a column. The operator that will
//! compute the column waits here until the SELECT is assembled.

use std::collections::HashMap;

use datafusion::logical_expr::WindowFrame;
use datafusion::sql::sqlparser::ast;
use shardmill_expr::{AggregateCall, Column, ColumnId, Result, Scalar, invalid};

use super::grouping::Grouping;
use super::scope::Scope;
use super::select_list::SelectItem;
use crate::limits;
use crate::relation::{ColumnSet, JoinKind, Relation, WindowSpec, collect_column_ids};

#[derive(Clone, Copy, PartialEq)]
pub enum Clause {
    From,
    Where,
    GroupBy,
    SelectList,
    Having,
    Qualify,
    OrderBy,
    AggregateArgument,
    WindowArgument,
    Constant(&'static str),
}

impl Clause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::From => "FROM",
            Self::Where => "WHERE",
            Self::GroupBy => "GROUP BY",
            Self::SelectList => "the select list",
            Self::Having => "HAVING",
            Self::Qualify => "QUALIFY",
            Self::OrderBy => "ORDER BY",
            Self::AggregateArgument => "the argument of an aggregate",
            Self::WindowArgument => "a window",
            Self::Constant(name) => name,
        }
    }

    pub fn allows_aggregates(self) -> bool {
        self.allows_windows() || matches!(self, Self::Having | Self::WindowArgument)
    }

    pub fn allows_windows(self) -> bool {
        matches!(self, Self::SelectList | Self::Qualify | Self::OrderBy)
    }
}

/// An operator that adds columns and keeps each row.
pub enum Step {
    Join { kind: JoinKind, right: Relation, conditions: Vec<Scalar>, output: Column },
    Window { spec: WindowSpec, call: AggregateCall, frame: WindowFrame, output: Column },
}

impl Step {
    fn output(&self) -> &Column {
        let (Self::Join { output, .. } | Self::Window { output, .. }) = self;
        output
    }

    pub fn collect_input_ids(&self) -> ColumnSet {
        match self {
            Self::Join { right, conditions, .. } => {
                &(&collect_column_ids(conditions) - &right.collect_output_ids()) | &right.collect_free_ids()
            }
            Self::Window { spec, call, .. } => {
                let order_keys = spec.order_by.iter().map(|key| &key.value);
                collect_column_ids(spec.partition_by.iter().chain(order_keys).chain(call.inputs()))
            }
        }
    }

    pub fn attach(self, mut input: Relation) -> Relation {
        match self {
            Self::Join { kind, right, conditions, .. } => input.join(kind, right, conditions),
            Self::Window { spec, call, frame, output } => match &mut input {
                Relation::Window { spec: earlier, calls, .. } if *earlier == spec => {
                    calls.push((output, call, frame));
                    input
                }
                _ => Relation::Window { input: Box::new(input), spec, calls: vec![(output, call, frame)] },
            },
        }
    }
}

pub struct Frame<'a> {
    pub scope: Scope,
    /// Columns with a lower id belong to enclosing queries.
    pub first_id: ColumnId,
    pub clause: Clause,
    /// In the order of their dependencies.
    pub steps: Vec<Step>,
    pub grouping: Grouping,
    /// Each set-returning call's element, and its list.
    pub unnested_lists: Vec<(Column, Scalar)>,
    /// The select list, while its aliases can be named.
    pub aliased_items: Vec<SelectItem<'a>>,
    pub named_windows: &'a [ast::NamedWindowDefinition],
    /// By their text, so that a subquery in the select list is the same value as in GROUP BY or ORDER BY.
    pub subqueries: HashMap<String, Scalar>,
    pub window_outputs: HashMap<(WindowSpec, AggregateCall, WindowFrame), Scalar>,
}

impl Frame<'_> {
    pub fn new(scope: Scope, first_id: ColumnId, clause: Clause) -> Self {
        Self {
            scope,
            first_id,
            clause,
            steps: Vec::new(),
            grouping: Grouping::default(),
            unnested_lists: Vec::new(),
            aliased_items: Vec::new(),
            named_windows: &[],
            subqueries: HashMap::new(),
            window_outputs: HashMap::new(),
        }
    }

    pub fn is_row_local(&self) -> bool {
        self.steps.is_empty() && !self.grouping.is_active() && self.unnested_lists.is_empty()
    }

    pub fn add_step(&mut self, step: Step) -> Result<Scalar> {
        let output = Scalar::column(step.output());
        self.steps.push(step);
        limits::PLAN_OPERATORS.check(self.steps.len())?;
        Ok(output)
    }

    /// Removes the steps that compute any of `needed_ids`, directly or not, and adds their inputs to that set.
    pub fn take_steps(&mut self, needed_ids: &mut ColumnSet) -> Vec<Step> {
        let (mut taken, mut kept) = (Vec::new(), Vec::new());
        for step in self.steps.drain(..).rev() {
            if needed_ids.contains(&step.output().id) {
                needed_ids.extend(step.collect_input_ids());
                taken.push(step);
            } else {
                kept.push(step);
            }
        }
        self.steps.extend(kept.into_iter().rev());
        taken.into_iter().rev().collect()
    }

    /// Attaches the steps that `scalars` need to `input`.
    pub fn attach_steps<'s>(
        &mut self,
        input: Relation,
        scalars: impl IntoIterator<Item = &'s Scalar>,
    ) -> Result<Relation> {
        if self.steps.is_empty() && !self.grouping.is_applied {
            return Ok(input);
        }
        let mut needed_ids = collect_column_ids(scalars);
        let steps = self.take_steps(&mut needed_ids);
        if self.grouping.is_applied
            && let Some(ungrouped) = self.scope.columns().iter().find(|each| needed_ids.contains(&each.column.id))
        {
            return invalid!("{} must be in GROUP BY, or inside an aggregate such as min()", ungrouped.format_name());
        }
        limits::JOINS.check(steps.iter().filter(|step| matches!(step, Step::Join { .. })).count())?;
        Ok(steps.into_iter().fold(input, |input, step| step.attach(input)))
    }

    /// Conjuncts without subqueries come first, so that the subqueries are evaluated for fewer rows.
    pub fn attach_filter(&mut self, input: Relation, condition: Scalar) -> Result<Relation> {
        let step_ids: ColumnSet = self.steps.iter().map(|step| step.output().id).collect();
        let (late, early): (Vec<_>, Vec<_>) = crate::relation::split_conditions([condition])
            .into_iter()
            .partition(|conjunct| !step_ids.is_empty() && crate::relation::uses_any(conjunct, &step_ids));
        let mut relation = self.attach_steps(input, &early)?.filter(early);
        for conjunct in late {
            relation = self.attach_steps(relation, [&conjunct])?.filter([conjunct]);
        }
        Ok(relation)
    }
}
