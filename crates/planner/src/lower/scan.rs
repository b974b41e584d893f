//! Lowers the leaves of a plan: tables, shared relations, work tables and VALUES.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{self, TableReference};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    self as logical, EmptyRelation, Expr, LogicalPlan, Operator, TableProviderFilterPushDown, TableScan, TableSource,
    binary_expr, lit,
};
use shardmill_expr::{Column, Result, Scalar, unsupported};

use super::{Lowerer, SharedReader, add_inputs, create_field, create_schema};
use crate::relation::{ColumnSet, Source};

fn build_conjunction(conjuncts: &mut [Expr]) -> Expr {
    if let [only] = conjuncts {
        return std::mem::take(only);
    }
    let (left, right) = conjuncts.split_at_mut(conjuncts.len().div_ceil(2));
    binary_expr(build_conjunction(left), Operator::And, build_conjunction(right))
}

impl Lowerer<'_> {
    pub(super) fn lower_scan(
        &mut self,
        source: &Source,
        columns: &[(usize, Column)],
        conditions: &[Scalar],
        needed: &ColumnSet,
        fetch: Option<usize>,
    ) -> Result<LogicalPlan> {
        let used_ids = add_inputs(needed, conditions);
        let mut used: Vec<_> = columns.iter().filter(|(_, column)| used_ids.contains(&column.id)).cloned().collect();
        let (table_name, source) = self.open_source(source, &mut used)?;
        let schema = source.schema();
        let get_name = |index: usize| common::Column::new(Some(table_name.clone()), schema.field(index).name());
        self.names.extend(used.iter().map(|(index, column)| (column.id, get_name(*index))));

        let (mut filters, mut remaining) = (Vec::new(), Vec::new());
        if !conditions.is_empty() {
            self.is_in_scan_filter = true;
            let conjuncts = split_conjunction_owned(self.lower_scalar(&Scalar::and_all(conditions.iter().cloned()))?);
            self.is_in_scan_filter = false;
            let support = source.supports_filters_pushdown(&Vec::from_iter(&conjuncts))?;
            for (conjunct, support) in conjuncts.into_iter().zip(support) {
                if support == TableProviderFilterPushDown::Exact { &mut filters } else { &mut remaining }
                    .push(conjunct);
            }
        }
        let tested_names: std::collections::HashSet<_> = remaining.iter().flat_map(Expr::column_refs).collect();
        used.retain(|(index, column)| needed.contains(&column.id) || tested_names.contains(&get_name(*index)));
        let projection: Vec<_> = used.iter().map(|(index, _)| *index).collect();
        let fields = projection.iter().map(|&index| (Some(table_name.clone()), schema.fields()[index].clone()));
        let scan = LogicalPlan::TableScan(TableScan {
            projected_schema: create_schema(fields)?,
            table_name,
            source,
            projection: Some(projection),
            filters,
            fetch: fetch.filter(|_| remaining.is_empty()),
            statistics_requests: Default::default(),
        });
        if remaining.is_empty() {
            return Ok(scan);
        }
        let mut has_parameter = |expr: &Expr| Ok(matches!(expr, Expr::Placeholder(_)));
        for conjunct in &remaining {
            self.has_unbindable_parameter |=
                datafusion::common::tree_node::TreeNode::exists(conjunct, &mut has_parameter)?;
        }
        Ok(LogicalPlan::Filter(logical::Filter::new(build_conjunction(&mut remaining), Arc::new(scan))))
    }

    /// May change the indexes in `used`, to those of the table that it returns.
    fn open_source(
        &mut self,
        source: &Source,
        used: &mut [(usize, Column)],
    ) -> Result<(TableReference, Arc<dyn TableSource>)> {
        match source {
            Source::Table(table) => {
                self.table_reads.push((table.source.clone(), used.iter().map(|(index, _)| *index).collect()));
                Ok((self.create_qualifier(&table.name), table.source.clone()))
            }
            Source::Shared(id) => {
                let to_field = |(_, column): &(usize, Column)| {
                    Field::new(self.define_name(column).name, column.sql_type.arrow.clone(), true)
                };
                let schema = Arc::new(Schema::new(used.iter().map(to_field).collect::<Vec<_>>()));
                let column_indexes: Vec<_> = used
                    .iter_mut()
                    .enumerate()
                    .map(|(position, (index, _))| std::mem::replace(index, position))
                    .collect();
                let (definition, all_indexes) = self.shared.entry(*id).or_default();
                all_indexes.extend(&column_indexes);
                let reader = SharedReader { definition: definition.clone(), column_indexes, schema };
                Ok((self.create_qualifier("shared"), Arc::new(reader)))
            }
            Source::WorkTable(id) => {
                let Some(schema) = self.work_tables.remove(id) else {
                    return unsupported!("reading the rows of a recursive query more than once inside that query");
                };
                let name = schema.iter().find_map(|(qualifier, _)| qualifier).map_or("", TableReference::table);
                Ok((
                    self.create_qualifier("work_table"),
                    provider_as_source(Arc::new(CteWorkTable::new(name, schema.inner().clone()))),
                ))
            }
        }
    }

    pub(super) fn lower_values(
        &mut self,
        columns: &[Column],
        rows: &[Vec<Scalar>],
        needed: &ColumnSet,
    ) -> Result<LogicalPlan> {
        let indexes: Vec<_> = (0..columns.len()).filter(|&index| needed.contains(&columns[index].id)).collect();
        let mut fields: Vec<_> = indexes
            .iter()
            .map(|&index| create_field(&self.define_name(&columns[index]), &columns[index].sql_type.arrow))
            .collect();
        if rows.is_empty() || (rows.len() == 1 && indexes.is_empty()) {
            let schema = create_schema(fields)?;
            return Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: !rows.is_empty(), schema }));
        }
        let lower_row = |row: &Vec<Scalar>| self.lower_scalars(indexes.iter().map(|&index| &row[index]));
        let mut values = rows.iter().map(lower_row).collect::<Result<Vec<_>>>()?;
        if indexes.is_empty() {
            // DataFusion's VALUES needs a column to count its rows.
            fields.push(create_field(&self.create_temporary_name(), &arrow::datatypes::DataType::Boolean));
            values.fill(vec![lit(true)]);
        }
        Ok(LogicalPlan::Values(logical::Values { schema: create_schema(fields)?, values }))
    }
}
