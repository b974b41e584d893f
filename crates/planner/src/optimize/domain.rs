//! General decorrelation, after Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).
//!
//! The domain is the set of distinct values of the outer columns that a subquery uses. Joining it to the subquery's
//! tables, and adding its columns to each grouping, window and limit, evaluates the subquery for all those values at
//! once. Where the subquery equates each outer column with one of its own, that column serves instead of the join.

use datafusion::logical_expr::Operator;
use shardmill_expr::{Column, Operation, Result, Scalar, ScalarKind, unsupported};

use crate::graph::{QueryGraph, Template};
use crate::relation::{
    Branch, ColumnSet, JoinKind, RecursionId, Relation, Replacements, Source, WindowSpec, substitute_columns, uses_only,
};

pub struct Domain<'d, 'a> {
    graph: &'d mut QueryGraph<'a>,
    outer: &'d mut Relation,
    outer_ids: ColumnSet,
    /// The outer columns. Floats are made keys, since a hash join tells apart what is equal.
    outer_values: Vec<Scalar>,
    /// The rows of the outer values, once they are needed.
    template: Option<Template>,
}

/// A relation without references to the outer columns, and for each of those the column that holds its value.
type Pushed = (Relation, Vec<Scalar>);

impl<'d, 'a> Domain<'d, 'a> {
    pub fn new(graph: &'d mut QueryGraph<'a>, outer: &'d mut Relation, subquery: &Relation) -> Self {
        let free_ids = subquery.collect_free_ids();
        let columns: Vec<_> =
            outer.collect_output_columns().into_iter().filter(|column| free_ids.contains(&column.id)).collect();
        let to_value = |column: &&Column| match Scalar::column(column) {
            float if float.arrow_type().is_floating() => float.to_key(),
            other => other,
        };
        let mut outer_values: Vec<_> = columns.iter().map(to_value).collect();
        outer_values.sort_by_key(Scalar::collect_column_ids);
        let outer_ids = columns.iter().map(|column| column.id).collect();
        Self { graph, outer, outer_ids, outer_values, template: None }
    }

    /// The conditions that join the result of [`Self::push_into`] back to the outer rows.
    pub fn match_outer_values(&self, values: &[Scalar]) -> Vec<Scalar> {
        match_values(&self.outer_values, values)
    }

    fn to_replacements(&self, values: &[Scalar]) -> Replacements {
        self.outer_ids.iter().copied().zip(values.iter().cloned()).collect()
    }

    /// The outer rows are evaluated once for both the domain and the join, since they need not be repeatable.
    fn share_outer_rows(&mut self) -> Result<Template> {
        let source = find_source(self.outer, &self.outer_ids);
        if source.reads_work_table() {
            return unsupported!("this kind of subquery on the rows of a recursive query, inside that query,");
        }
        let columns: Vec<_> = source.collect_output_columns().into_iter().cloned().collect();
        let outputs = columns.iter().map(Scalar::from).collect();
        let renamed = self.graph.copy_branch(&Branch { relation: std::mem::take(source), outputs })?;
        let source_id = self.graph.add_definition(renamed);
        *source =
            Relation::Scan { source: Source::Shared(source_id), columns: columns.into_iter().enumerate().collect() };

        let keys: Vec<_> =
            self.outer_values.iter().map(|value| (self.graph.create_column_for(value), value.clone())).collect();
        let outputs = keys.iter().map(|(column, _)| Scalar::column(column)).collect();
        let distinct =
            self.graph.copy_branch(&Branch { relation: source.clone().aggregate(keys, Vec::new()), outputs })?;
        Ok(self.graph.create_template(distinct))
    }

    fn read_domain(&mut self) -> Result<Pushed> {
        let template = match self.template.take() {
            Some(template) => template,
            None => self.share_outer_rows()?,
        };
        let Branch { relation, outputs } = self.graph.instantiate(self.template.insert(template))?;
        Ok((relation, outputs))
    }

    /// `conditions` will be tested on the result, and no operator in between depends on the rows that fail them.
    pub fn push_into(&mut self, mut relation: Relation, mut conditions: Vec<Scalar>) -> Result<Pushed> {
        if !relation.refers_to(&self.outer_ids) {
            return self.attach_outer_values(relation, &conditions);
        }
        let values = match &mut relation {
            Relation::Filter { input, conditions: own } => {
                conditions.extend(own.iter().cloned());
                self.push_in_place(input, conditions)?
            }
            Relation::Map { input, .. } | Relation::Unnest { input, .. } => self.push_in_place(input, conditions)?,
            Relation::Window { input, spec, .. } => {
                let values = self.push_in_place(input, Vec::new())?;
                spec.partition_by.splice(..0, values.iter().cloned());
                values
            }
            Relation::Aggregate { keys, .. } if !keys.is_empty() => return self.group_by_outer_values(relation),
            // It has a row for each value of the domain, so it is now correlated with that.
            Relation::Aggregate { .. } => {
                let (domain, values) = self.read_domain()?;
                relation.substitute(&self.to_replacements(&values));
                return Ok((domain.join(JoinKind::Inner, relation, []), values));
            }
            Relation::Slice { input, order_by, offset, limit } => {
                let values = self.push_in_place(input, Vec::new())?;
                let mut spec = WindowSpec { partition_by: values.clone(), order_by: std::mem::take(order_by) };
                let replacements = self.to_replacements(&values);
                spec.order_by.iter_mut().for_each(|key| key.value = substitute_columns(&key.value, &replacements));
                let (ranked, row_number) = self.graph.add_ranking(std::mem::take(input), "row_number", spec)?;
                let compare = |operator, bound: usize| {
                    row_number.compare_keys(operator, Scalar::literal(i64::try_from(bound).unwrap_or(i64::MAX)))
                };
                let is_within_limit = limit.map(|limit| compare(Operator::LtEq, offset.saturating_add(limit)));
                return Ok((
                    ranked.filter(is_within_limit.into_iter().chain([compare(Operator::Gt, *offset)])),
                    values,
                ));
            }
            Relation::Join { kind: JoinKind::Full, left, right, conditions: own } => {
                let (left_values, right_values) =
                    (self.push_in_place(left, Vec::new())?, self.push_in_place(right, Vec::new())?);
                own.extend(match_values(&left_values, &right_values));
                relation.substitute_locally(&self.to_replacements(&left_values));
                let merged = left_values.iter().zip(right_values).map(|(left, right)| left.coalesce(&[right]));
                return Ok(self.compute_columns(relation, merged.collect()));
            }
            Relation::Join { kind, left, right, conditions: own } => {
                if *kind == JoinKind::Inner {
                    conditions.extend(own.iter().cloned());
                }
                let goes_right = *kind == JoinKind::Inner
                    && !left.refers_to(&self.outer_ids)
                    && right.refers_to(&self.outer_ids)
                    && !right.refers_to(&left.collect_output_ids());
                let values = self.push_in_place(if goes_right { right } else { left }, conditions)?;
                // Any references on the right are now to the left side, and are resolved in their turn.
                right.substitute(&self.to_replacements(&values));
                values
            }
            Relation::Union { .. } | Relation::Recursive { .. } => return self.push_into_branches(relation),
            Relation::Scan { .. } | Relation::Values { .. } => unreachable!("a leaf has no references"),
        };
        relation.substitute_locally(&self.to_replacements(&values));
        if let Relation::Filter { conditions, .. } | Relation::Join { conditions, .. } = &mut relation {
            conditions.iter_mut().for_each(|condition| *condition = simplify_self_comparison(condition));
        }
        Ok((relation, values))
    }

    fn push_in_place(&mut self, relation: &mut Relation, conditions: Vec<Scalar>) -> Result<Vec<Scalar>> {
        let (pushed, values) = self.push_into(std::mem::take(relation), conditions)?;
        *relation = pushed;
        Ok(values)
    }

    /// Adds the outer values to the keys of an aggregation.
    pub fn group_by_outer_values(&mut self, mut aggregate: Relation) -> Result<Pushed> {
        let values = self.push_in_place(aggregate.inputs_mut().remove(0), Vec::new())?;
        aggregate.substitute_locally(&self.to_replacements(&values));
        let added: Vec<_> = values.into_iter().map(|value| (self.graph.create_column_for(&value), value)).collect();
        let values = added.iter().map(|(column, _)| Scalar::column(column)).collect();
        if let Relation::Aggregate { keys, .. } = &mut aggregate {
            keys.extend(added);
        }
        Ok((aggregate, values))
    }

    fn push_into_branches(&mut self, mut relation: Relation) -> Result<Pushed> {
        if let Relation::Recursive { id, columns, branches, .. } = &mut relation {
            self.correlate_work_table(&mut branches[1].relation, *id, columns.len());
        }
        let (Relation::Union { columns, branches } | Relation::Recursive { columns, branches, .. }) = &mut relation
        else {
            unreachable!("the relation has branches")
        };
        for branch in branches {
            let values = self.push_in_place(&mut branch.relation, Vec::new())?;
            let replacements = self.to_replacements(&values);
            branch.outputs.iter_mut().for_each(|output| *output = substitute_columns(output, &replacements));
            branch.outputs.extend(values);
        }
        let added: Vec<_> = self.outer_values.iter().map(|value| self.graph.create_column_for(value)).collect();
        let values = added.iter().map(Scalar::from).collect();
        columns.extend(added);
        Ok((relation, values))
    }

    /// The work table will hold the rows of all outer values, so each value must read only its own.
    fn correlate_work_table(&mut self, step: &mut Relation, id: RecursionId, width: usize) {
        match step {
            Relation::Scan { source: Source::WorkTable(scanned), columns } if *scanned == id => {
                let added: Vec<_> = self.outer_values.iter().map(|value| self.graph.create_column_for(value)).collect();
                let conditions = self.match_outer_values(&Vec::from_iter(added.iter().map(Scalar::from)));
                columns.extend((width..).zip(added));
                *step = std::mem::take(step).filter(conditions);
            }
            _ => step.inputs_mut().into_iter().for_each(|input| self.correlate_work_table(input, id, width)),
        }
    }

    /// Pairs each row of an uncorrelated relation with the outer values for which it may pass `conditions`.
    fn attach_outer_values(&mut self, relation: Relation, conditions: &[Scalar]) -> Result<Pushed> {
        let own_ids = relation.collect_output_ids();
        let find_equal_value = |outer_value: &Scalar| {
            let pairs =
                conditions.iter().filter_map(as_equality).flat_map(|(left, right)| [(left, right), (right, left)]);
            pairs
                .into_iter()
                .find(|(outer, own)| *outer == outer_value && uses_only(own, &own_ids) && !own.is_volatile())
                .map(|(_, own)| own.clone())
        };
        if let Some(values) = self.outer_values.iter().map(find_equal_value).collect() {
            return Ok(self.compute_columns(relation, values));
        }
        let (domain, values) = self.read_domain()?;
        Ok((domain.join(JoinKind::Inner, relation, []), values))
    }

    fn compute_columns(&mut self, relation: Relation, mut values: Vec<Scalar>) -> Pushed {
        let mut computed = Vec::new();
        for value in values.iter_mut().filter(|value| value.as_column().is_none()) {
            let column = self.graph.create_column_for(value);
            computed.push((column.clone(), std::mem::replace(value, Scalar::column(&column))));
        }
        (relation.map(computed), values)
    }
}

/// The lowest operator that has the same values of these columns as `relation`.
fn find_source<'r>(relation: &'r mut Relation, ids: &ColumnSet) -> &'r mut Relation {
    let keeps_rows = matches!(
        relation,
        Relation::Map { .. }
            | Relation::Window { .. }
            | Relation::Join { kind: JoinKind::Left | JoinKind::Mark(_), .. }
    );
    if keeps_rows && ids.is_subset(&relation.inputs()[0].collect_output_ids()) {
        return find_source(relation.inputs_mut().remove(0), ids);
    }
    relation
}

fn match_values(left: &[Scalar], right: &[Scalar]) -> Vec<Scalar> {
    left.iter().zip(right).map(|(left, right)| left.compare_keys(Operator::IsNotDistinctFrom, right.clone())).collect()
}

fn as_equality(condition: &Scalar) -> Option<(&Scalar, &Scalar)> {
    match condition.kind() {
        ScalarKind::Call(Operation::Binary(Operator::Eq | Operator::IsNotDistinctFrom), sides) => {
            Some((&sides[0], &sides[1]))
        }
        _ => None,
    }
}

/// `x = x` is what remains of an equality that has supplied an outer value.
fn simplify_self_comparison(condition: &Scalar) -> Scalar {
    match as_equality(condition) {
        Some((left, right)) if left == right && !left.is_volatile() => {
            let is_null_safe = condition.as_call(&Operation::Binary(Operator::IsNotDistinctFrom)).is_some();
            if is_null_safe { Scalar::literal(true) } else { left.is_not_null() }
        }
        _ => condition.clone(),
    }
}
