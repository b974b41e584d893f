//! From relations to a DataFusion logical plan. Only the columns that something needs are read or computed.

mod join;
mod keyed;
mod scan;
mod shared;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{
    self, DFSchema, DFSchemaRef, NullHandling, TableReference, UnnestOptions, internal_datafusion_err,
};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, Projection, RecursiveQuery, Subquery, lit};
use shardmill_expr::{Column, ColumnId, Result, Scalar, ScalarKind, lower_scalar};

use self::shared::LoweredDefinition;
pub use self::shared::{SharedDefinition, SharedReader};
use crate::graph::{DefinitionId, as_scalar_subquery};
use crate::relation::{Branch, ColumnSet, RecursionId, Relation, Source, collect_column_ids};

const MAX_NAME_CHARACTERS: usize = 40;

pub struct Lowerer<'g> {
    definitions: &'g [Branch],
    /// The name of each column in the plan.
    names: HashMap<ColumnId, common::Column>,
    /// For each shared definition that is read, the indexes of the columns that its readers need.
    shared: HashMap<DefinitionId, (Arc<SharedDefinition>, BTreeSet<usize>)>,
    scalar_subqueries: HashMap<DefinitionId, Arc<LogicalPlan>>,
    /// The schema of each work table that is yet to be read.
    work_tables: HashMap<RecursionId, DFSchemaRef>,
    qualifiers: HashMap<String, usize>,
    temporary_count: usize,
    /// Whether a parameter is used elsewhere than as an operand, beside a column, of a filter on a table.
    pub has_unbindable_parameter: bool,
    is_in_scan_filter: bool,
    /// Each table, with the indexes of the columns that are read from it.
    pub table_reads: Vec<(Arc<dyn logical::TableSource>, Vec<usize>)>,
}

/// A column of a plan's schema.
type SchemaField = (Option<TableReference>, Arc<Field>);

fn create_schema(fields: impl IntoIterator<Item = SchemaField>) -> Result<DFSchemaRef> {
    Ok(Arc::new(DFSchema::new_with_metadata(fields.into_iter().collect(), Default::default())?))
}

fn create_field(name: &common::Column, value_type: &arrow::datatypes::DataType) -> SchemaField {
    (name.relation.clone(), Arc::new(Field::new(&name.name, value_type.clone(), true)))
}

fn add_inputs<'s>(needed: &ColumnSet, scalars: impl IntoIterator<Item = &'s Scalar>) -> ColumnSet {
    needed | &collect_column_ids(scalars)
}

impl<'g> Lowerer<'g> {
    pub fn new(definitions: &'g [Branch]) -> Self {
        Self {
            definitions,
            names: HashMap::new(),
            shared: HashMap::new(),
            scalar_subqueries: HashMap::new(),
            work_tables: HashMap::new(),
            qualifiers: HashMap::new(),
            temporary_count: 0,
            has_unbindable_parameter: false,
            is_in_scan_filter: false,
            table_reads: Vec::new(),
        }
    }

    /// `sorted_ids` has the definitions that `root` needs, each after those that it reads.
    pub fn lower_statement(&mut self, root: &Branch, sorted_ids: &[DefinitionId]) -> Result<LogicalPlan> {
        let plan = self.lower_outputs(&root.relation, &root.outputs)?;
        for (rank, id) in sorted_ids.iter().enumerate().rev() {
            let Some((definition, indexes)) = self.shared.remove(id) else { continue };
            let Branch { relation, outputs } = &self.definitions[id.0];
            let outputs: Vec<_> = indexes.iter().map(|&index| outputs[index].clone()).collect();
            let plan = self.lower_outputs(relation, &outputs)?;
            definition.lowered.get_or_init(|| LoweredDefinition {
                column_indexes: indexes.into_iter().collect(),
                plan,
                rank,
            });
        }
        Ok(plan)
    }

    /// A plan whose columns are `outputs`, under any names.
    fn lower_outputs(&mut self, relation: &Relation, outputs: &[Scalar]) -> Result<LogicalPlan> {
        let plan = self.lower(relation, &collect_column_ids(outputs), None)?;
        let is_same = |(output, (qualifier, field)): (&Scalar, (Option<&TableReference>, &Arc<Field>))| {
            let name = output.as_column().and_then(|column| self.names.get(&column.id));
            name.is_some_and(|name| name.relation.as_ref() == qualifier && name.name == *field.name())
        };
        if outputs.len() == plan.schema().fields().len() && outputs.iter().zip(plan.schema().iter()).all(is_same) {
            return Ok(plan);
        }
        let mut used_ids = HashSet::new();
        let mut name_output = |output: &Scalar| match output.as_column().filter(|column| used_ids.insert(column.id)) {
            Some(column) => self.get_name(column),
            None => Ok(self.create_temporary_name()),
        };
        let names = outputs.iter().map(&mut name_output).collect::<Result<Vec<_>>>()?;
        self.project(plan, None, names.into_iter().zip(outputs))
    }

    fn define_name(&mut self, column: &Column) -> common::Column {
        let start: String = column.name.chars().take(MAX_NAME_CHARACTERS).collect();
        let name = common::Column::new_unqualified(format!("{start}#{}", column.id.0));
        self.names.insert(column.id, name.clone());
        name
    }

    fn create_temporary_name(&mut self) -> common::Column {
        self.temporary_count += 1;
        common::Column::new_unqualified(format!("#{}", self.temporary_count))
    }

    fn create_qualifier(&mut self, name: &str) -> TableReference {
        TableReference::bare(crate::syntax::make_distinct_name(name, &mut self.qualifiers))
    }

    fn get_name(&self, column: &Column) -> Result<common::Column> {
        Ok(self
            .names
            .get(&column.id)
            .cloned()
            .ok_or_else(|| internal_datafusion_err!("column {} is not computed", column.name))?)
    }

    fn lower_scalar(&mut self, scalar: &Scalar) -> Result<Expr> {
        let mut failure = None;
        let expr = lower_scalar(scalar, &mut |leaf| {
            Ok(self.lower_leaf(leaf).map_err(|error| failure = Some(error)).unwrap_or(lit(0)))
        });
        failure.map_or(Ok(expr?), Err)
    }

    fn lower_leaf(&mut self, leaf: &Scalar) -> Result<Expr> {
        match (leaf.kind(), as_scalar_subquery(leaf)) {
            (ScalarKind::Column(column), _) => Ok(Expr::Column(self.get_name(column)?)),
            (_, Some(id)) => {
                // As a shared relation it is planned and evaluated once, however often the statement refers to it.
                if !self.scalar_subqueries.contains_key(&id) {
                    let column =
                        Column { id: ColumnId(u32::MAX), name: "subquery".into(), sql_type: leaf.sql_type().clone() };
                    let needed = ColumnSet::from([column.id]);
                    let plan = self.lower_scan(&Source::Shared(id), &[(0, column)], &[], &needed, None)?;
                    self.scalar_subqueries.insert(id, Arc::new(plan));
                }
                let subquery = self.scalar_subqueries[&id].clone();
                Ok(Expr::ScalarSubquery(Subquery {
                    subquery,
                    outer_ref_columns: Vec::new(),
                    spans: Default::default(),
                }))
            }
            (ScalarKind::Parameter(index), None) => {
                self.has_unbindable_parameter |= !self.is_in_scan_filter;
                let field = Arc::new(Field::new("", leaf.arrow_type().clone(), true));
                Ok(Expr::Placeholder(Placeholder::new_with_field(format!("${}", index + 1), Some(field))))
            }
            _ => Err(internal_datafusion_err!("a local variable is free").into()),
        }
    }

    fn lower_scalars<'s>(&mut self, scalars: impl IntoIterator<Item = &'s Scalar>) -> Result<Vec<Expr>> {
        scalars.into_iter().map(|scalar| self.lower_scalar(scalar)).collect()
    }

    /// The columns of `input` that are in `kept_ids`, followed by `computed`.
    fn project<'s>(
        &mut self,
        input: LogicalPlan,
        kept_ids: Option<&ColumnSet>,
        computed: impl IntoIterator<Item = (common::Column, &'s Scalar)>,
    ) -> Result<LogicalPlan> {
        let kept_names: HashSet<_> = kept_ids.into_iter().flatten().filter_map(|id| self.names.get(id)).collect();
        let (mut exprs, mut fields) = (Vec::new(), Vec::new());
        for (qualifier, field) in input.schema().iter() {
            let name = common::Column::from((qualifier, field));
            if kept_names.contains(&name) {
                exprs.push(Expr::Column(name));
                fields.push((qualifier.cloned(), field.clone()));
            }
        }
        let kept_count = exprs.len();
        for (name, value) in computed {
            fields.push(create_field(&name, value.arrow_type()));
            exprs.push(match self.lower_scalar(value)? {
                Expr::Column(same) if same == name => Expr::Column(same),
                expr => expr.alias_qualified(name.relation, name.name),
            });
        }
        if exprs.len() == kept_count && kept_count == input.schema().fields().len() {
            return Ok(input);
        }
        Ok(LogicalPlan::Projection(Projection::try_new_with_schema(exprs, Arc::new(input), create_schema(fields)?)?))
    }

    /// Lowers `input` to exactly the `needed` columns and one for each key. DataFusion would otherwise evaluate a key
    /// several times, and reason about the order of an expression.
    fn lower_with_keys<'s>(
        &mut self,
        input: &Relation,
        needed: &ColumnSet,
        keys: impl IntoIterator<Item = &'s Scalar> + Clone,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let plan = self.lower(input, &add_inputs(needed, keys.clone()), None)?;
        let (mut kept_ids, mut computed, mut exprs) = (needed.clone(), Vec::new(), Vec::new());
        for key in keys {
            let name = match key.as_column() {
                Some(column) => {
                    kept_ids.insert(column.id);
                    self.get_name(column)?
                }
                None => computed.push_mut((self.create_temporary_name(), key)).0.clone(),
            };
            exprs.push(Expr::Column(name));
        }
        Ok((self.project(plan, Some(&kept_ids), computed)?, exprs))
    }

    /// The plan has at least the `needed` columns of `relation`. `fetch` says that only so many rows will be read.
    fn lower(&mut self, relation: &Relation, needed: &ColumnSet, fetch: Option<usize>) -> Result<LogicalPlan> {
        match relation {
            Relation::Scan { source, columns } => self.lower_scan(source, columns, &[], needed, fetch),
            Relation::Filter { input, conditions } => match &**input {
                Relation::Scan { source, columns } => self.lower_scan(source, columns, conditions, needed, fetch),
                _ => {
                    let input = self.lower(input, &add_inputs(needed, conditions), None)?;
                    let predicate = self.lower_scalar(&Scalar::and_all(conditions.iter().cloned()))?;
                    Ok(LogicalPlan::Filter(logical::Filter::new(predicate, Arc::new(input))))
                }
            },
            Relation::Values { columns, rows } => self.lower_values(columns, rows, needed),
            Relation::Map { input, computed } => {
                let computed: Vec<_> = computed.iter().filter(|(column, _)| needed.contains(&column.id)).collect();
                let input = self.lower(input, &add_inputs(needed, computed.iter().map(|(_, value)| value)), fetch)?;
                if computed.is_empty() {
                    return Ok(input);
                }
                let computed: Vec<_> =
                    computed.into_iter().map(|(column, value)| (self.define_name(column), value)).collect();
                self.project(input, Some(needed), computed)
            }
            Relation::Join { kind, left, right, conditions } => self.lower_join(kind, left, right, conditions, needed),
            Relation::Aggregate { input, keys, calls } => self.lower_aggregate(input, keys, calls, needed),
            Relation::Window { input, spec, calls } => self.lower_window(input, spec, calls, needed),
            Relation::Slice { input, order_by, offset, limit } => {
                self.lower_slice(input, order_by, *offset, *limit, needed)
            }
            Relation::Union { columns, branches } => {
                let indexes: Vec<_> = (0..columns.len()).filter(|&index| needed.contains(&columns[index].id)).collect();
                let names: Vec<_> = indexes.iter().map(|&index| self.define_name(&columns[index])).collect();
                let mut inputs = Vec::new();
                for Branch { relation, outputs } in branches {
                    let outputs: Vec<_> = indexes.iter().map(|&index| &outputs[index]).collect();
                    let plan = self.lower(relation, &collect_column_ids(outputs.iter().copied()), fetch)?;
                    inputs.push(Arc::new(self.project(plan, None, names.iter().cloned().zip(outputs))?));
                }
                Ok(match <[_; 1]>::try_from(inputs) {
                    Ok([only]) => Arc::unwrap_or_clone(only),
                    Err(inputs) => LogicalPlan::Union(logical::Union { schema: inputs[0].schema().clone(), inputs }),
                })
            }
            Relation::Unnest { input, lists, keeps_empty } => {
                let input = self.lower(input, &add_inputs(needed, lists.iter().map(|(_, list)| list)), None)?;
                let names: Vec<_> = lists.iter().map(|(element, _)| self.define_name(element)).collect();
                let input =
                    self.project(input, Some(needed), names.iter().cloned().zip(lists.iter().map(|(_, list)| list)))?;
                let null_handling =
                    if *keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
                let options = UnnestOptions { null_handling, recursions: Vec::new() };
                Ok(LogicalPlan::Unnest(logical::Unnest::try_new(Arc::new(input), names, options)?))
            }
            Relation::Recursive { id, is_distinct, columns, branches } => {
                self.lower_recursive(*id, *is_distinct, columns, branches)
            }
        }
    }

    fn lower_recursive(
        &mut self,
        id: RecursionId,
        is_distinct: bool,
        columns: &[Column],
        branches: &[Branch],
    ) -> Result<LogicalPlan> {
        let qualifier = self.create_qualifier("recursion");
        let name_column = |column: &Column| common::Column::new(Some(qualifier.clone()), self.define_name(column).name);
        let names: Vec<_> = columns.iter().map(name_column).collect();
        self.names.extend(columns.iter().map(|column| column.id).zip(names.iter().cloned()));
        let mut terms = Vec::new();
        for Branch { relation, outputs } in branches {
            let plan = self.lower(relation, &collect_column_ids(outputs), None)?;
            let plan = self.project(plan, None, names.iter().cloned().zip(outputs))?;
            self.work_tables.insert(id, plan.schema().clone());
            terms.push(Arc::new(plan));
        }
        let name = qualifier.table().to_owned();
        Ok(LogicalPlan::RecursiveQuery(RecursiveQuery::try_new(name, terms[0].clone(), terms[1].clone(), is_distinct)?))
    }
}
