//! The state that all relations of one statement share: column ids, shared definitions and the size budget.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::WindowFrame;
use shardmill_expr::{AggregateCall, AggregateSyntax, Column, ColumnId, Context, Result, Scalar, ScalarKind, SqlType};

use crate::limits;
use crate::relation::{Branch, RecursionId, Relation, Replacements, Source, WindowSpec, substitute_columns};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DefinitionId(pub usize);

pub struct QueryGraph<'a> {
    pub context: &'a Context,
    /// Relations without free columns: those that are shared, and uncorrelated scalar subqueries.
    pub definitions: Vec<Branch>,
    next_id: u32,
    copied_operator_count: usize,
    copied_node_count: usize,
}

/// A relation that can be read any number of times, each time with new column ids.
#[derive(Clone)]
pub struct Template {
    branch: Branch,
}

impl<'a> QueryGraph<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, definitions: Vec::new(), next_id: 0, copied_operator_count: 0, copied_node_count: 0 }
    }

    /// Columns that are created later have this id or a greater one.
    pub fn peek_column_id(&self) -> ColumnId {
        ColumnId(self.next_id)
    }

    fn allocate_id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn create_column(&mut self, name: impl Into<Arc<str>>, sql_type: SqlType) -> Column {
        Column { id: ColumnId(self.allocate_id()), name: name.into(), sql_type }
    }

    /// A column that could hold `value`, with its name if it is a column.
    pub fn create_column_for(&mut self, value: &Scalar) -> Column {
        let name = value.as_column().map_or_else(|| "value".into(), |column| column.name.clone());
        self.create_column(name, value.sql_type().clone())
    }

    pub fn create_recursion_id(&mut self) -> RecursionId {
        RecursionId(self.allocate_id())
    }

    pub fn add_definition(&mut self, branch: Branch) -> DefinitionId {
        self.definitions.push(branch);
        DefinitionId(self.definitions.len() - 1)
    }

    /// The value of an uncorrelated relation with at most one row. It is a parameter beyond those of the client.
    pub fn add_scalar_subquery(&mut self, relation: Relation, value: Scalar) -> Scalar {
        let sql_type = value.sql_type().clone();
        let DefinitionId(index) = self.add_definition(Branch { relation, outputs: vec![value] });
        Scalar::parameter(limits::PARAMETERS.maximum + index, sql_type)
    }

    /// Unless the branch depends on an enclosing query, all instances of the template share one evaluation.
    pub fn create_template(&mut self, branch: Branch) -> Template {
        if !is_closed(&branch) {
            return Template { branch };
        }
        let columns: Vec<_> = branch.outputs.iter().map(|output| self.create_column_for(output)).collect();
        let outputs = columns.iter().map(Scalar::from).collect();
        let source = Source::Shared(self.add_definition(branch));
        let relation = Relation::Scan { source, columns: columns.into_iter().enumerate().collect() };
        Template { branch: Branch { relation, outputs } }
    }

    pub fn instantiate(&mut self, template: &Template) -> Result<Branch> {
        self.copy_branch(&template.branch)
    }

    /// Returns a copy in which each column that the branch defines has a new id.
    pub fn copy_branch(&mut self, branch: &Branch) -> Result<Branch> {
        for operator in branch.relation.descendants() {
            self.copied_operator_count += 1;
            let node_counts = operator.scalars().into_iter().map(|scalar| scalar.node_count() as usize);
            self.copied_node_count += node_counts.sum::<usize>() + operator.defined_columns().len();
        }
        // Most copies are of a shared scan that is replaced by a second copy later.
        limits::PLAN_OPERATORS.check(self.copied_operator_count / 2)?;
        limits::PLAN_EXPRESSIONS.check(self.copied_node_count)?;
        let (mut relation, mut renamed) = (branch.relation.clone(), Replacements::new());
        let mut recursion_ids = HashMap::new();
        relation.visit_mut(&mut |operator| {
            for column in operator.defined_columns_mut() {
                let old_id = std::mem::replace(&mut column.id, ColumnId(self.allocate_id()));
                renamed.insert(old_id, Scalar::column(column));
            }
            match operator {
                Relation::Recursive { id, .. } => *id = *recursion_ids.entry(*id).or_insert(self.create_recursion_id()),
                Relation::Scan { source: Source::WorkTable(id), .. } => *id = *recursion_ids.get(id).unwrap_or(id),
                _ => {}
            }
        });
        relation.substitute(&renamed);
        let outputs = branch.outputs.iter().map(|output| substitute_columns(output, &renamed)).collect();
        Ok(Branch { relation, outputs })
    }

    /// Binds a call of an aggregate function, and adds what it needs to `calls`.
    pub fn add_aggregate(
        &mut self,
        name: &str,
        syntax: AggregateSyntax,
        calls: &mut Vec<(Column, AggregateCall)>,
    ) -> Result<Scalar> {
        let context = self.context;
        context.call_aggregate(name, syntax, &mut |call| {
            let column = self.create_column(name, call.sql_type.clone());
            calls.push((column.clone(), call));
            Scalar::column(&column)
        })
    }

    /// Adds `row_number()` or `rank()` to a relation.
    pub fn add_ranking(&mut self, input: Relation, name: &str, spec: WindowSpec) -> Result<(Relation, Scalar)> {
        let mut calls = Vec::new();
        let rank = self.add_aggregate(name, AggregateSyntax { is_window: true, ..Default::default() }, &mut calls)?;
        let calls = calls.into_iter().map(|(column, call)| (column, call, WindowFrame::new(Some(true)))).collect();
        Ok((Relation::Window { input: Box::new(input), spec, calls }, rank))
    }
}

/// Whether it depends on no enclosing query.
pub fn is_closed(branch: &Branch) -> bool {
    let output_ids = branch.relation.collect_output_ids();
    branch.relation.collect_free_ids().is_empty()
        && branch.outputs.iter().all(|output| crate::relation::uses_only(output, &output_ids))
        && !branch.relation.reads_work_table()
}

/// The definition of a scalar from [`QueryGraph::add_scalar_subquery`].
pub fn as_scalar_subquery(leaf: &Scalar) -> Option<DefinitionId> {
    let ScalarKind::Parameter(index) = leaf.kind() else { return None };
    index.checked_sub(limits::PARAMETERS.maximum).map(DefinitionId)
}

/// The definitions that a branch reads, once for each reference.
pub fn collect_references(branch: &Branch) -> Vec<DefinitionId> {
    let mut references = Vec::new();
    for scalar in branch.relation.descendants().flat_map(Relation::scalars).chain(&branch.outputs) {
        scalar.visit_leaves(&mut |leaf| references.extend(as_scalar_subquery(leaf)));
    }
    for operator in branch.relation.descendants() {
        if let Relation::Scan { source: Source::Shared(id), .. } = operator {
            references.push(*id);
        }
    }
    references
}

/// The definitions that `root` needs, each after those that it reads.
pub fn sort_definitions(root: &Branch, definitions: &[Branch]) -> Vec<DefinitionId> {
    let (mut sorted, mut is_visited) = (Vec::new(), vec![false; definitions.len()]);
    let mut stack = vec![(None, collect_references(root))];
    while let Some((id, references)) = stack.last_mut() {
        match references.pop() {
            Some(next) if std::mem::replace(&mut is_visited[next.0], true) => {}
            Some(next) => stack.push((Some(next), collect_references(&definitions[next.0]))),
            None => {
                sorted.extend(*id);
                stack.pop();
            }
        }
    }
    sorted
}
