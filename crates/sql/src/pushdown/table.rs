//! A version of a dataset as a table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use shardmill_schema::Column;
use shardmill_shard::{Cache, ColumnRef, ShardView};

use super::exec::ShardExec;
use super::expression::is_pure;
use super::scan::Scan;

/// Cheap to clone.
#[derive(Clone)]
pub struct ShardTable(Arc<Contents>);

struct Contents {
    columns: Vec<Column>,
    positions: HashMap<String, usize>,
    schema: SchemaRef,
    shards: Vec<Arc<ShardView>>,
    cache: Arc<Cache>,
}

impl ShardTable {
    pub fn new(columns: Vec<Column>, shards: Vec<Arc<ShardView>>, cache: Arc<Cache>) -> Self {
        let fields: Vec<_> =
            columns.iter().map(|column| Field::new(&column.name, column.column_type.arrow(), true)).collect();
        let positions = columns.iter().enumerate().map(|(position, column)| (column.name.clone(), position)).collect();
        Self(Arc::new(Contents { columns, positions, schema: Arc::new(Schema::new(fields)), shards, cache }))
    }

    pub(super) fn position(&self, name: &str) -> Result<usize> {
        self.0.positions.get(name).copied().ok_or_else(|| internal_datafusion_err!("the table has no column {name}"))
    }

    pub(super) fn column(&self, position: usize) -> ColumnRef {
        (self.0.columns[position].id, self.0.columns[position].column_type)
    }

    pub(super) fn arrow_schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    pub(super) fn shards(&self) -> &[Arc<ShardView>] {
        &self.0.shards
    }

    pub(super) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    pub(super) fn live_rows(&self) -> usize {
        self.0.shards.iter().map(|shard| shard.live_rows() as usize).sum()
    }
}

impl std::fmt::Debug for ShardTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ShardTable({} columns, {} shards)", self.0.columns.len(), self.0.shards.len())
    }
}

#[async_trait]
impl TableProvider for ShardTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| if is_pure(filter) { Exact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(ShardExec::plan(Scan::new(self, projection, filters, limit, session)?))
    }
}
