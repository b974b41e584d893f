//! `pg_catalog` and `information_schema`, as tables and functions of the one SQL engine.
//!
//! They are built for each statement that names them, from the datasets and columns that its caller may see.

mod definitions;
mod functions;
mod relations;
mod rewrite;
mod rows;
mod tables;
mod udf;

use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::Ident;
use shardmill_planner::Statement;
use shardmill_sql::served::{Namespace, Visible};
use shardmill_sql::{Error, Result};

use self::relations::Relation;
use super::settings::Settings;
use crate::state::DatasetScope;

const DATABASE: &str = "shardmill";
const PG_CATALOG: &str = "pg_catalog";
const INFORMATION_SCHEMA: &str = "information_schema";
const PUBLIC_OID: i32 = 2200;
/// The rows of `pg_type` refer to these oids.
const SCHEMAS: [(&str, i32); 3] = [(PG_CATALOG, 11), ("public", PUBLIC_OID), (INFORMATION_SCHEMA, 13283)];

struct Catalog {
    scope: DatasetScope,
    settings: Settings,
    relations: OnceLock<Vec<Relation>>,
}

impl Catalog {
    /// Sorted by oid. The first call blocks.
    fn get_relations(&self) -> &[Relation] {
        self.relations.get_or_init(|| relations::list_relations(&self.scope))
    }

    fn get_user(&self) -> &str {
        self.scope.caller.name()
    }
}

/// All that a statement of one session can name.
pub struct SessionNamespace {
    catalog: Arc<Catalog>,
    transaction_time: Option<DateTime<Utc>>,
}

impl SessionNamespace {
    pub fn new(scope: DatasetScope, settings: Settings, transaction_time: Option<DateTime<Utc>>) -> Self {
        Self { catalog: Arc::new(Catalog { scope, settings, relations: OnceLock::new() }), transaction_time }
    }
}

impl Namespace for SessionNamespace {
    fn open_dataset(&self, name: &str) -> Result<Visible> {
        self.catalog.scope.open_dataset(name)
    }

    fn open_system_table(&self, parts: &[Ident]) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some((schema, name)) = split_system_name(parts) else { return Ok(None) };
        let DatasetScope { app, caller, .. } = &self.catalog.scope;
        let is_qualified = parts.len() > 1;
        if !is_qualified && app.names(caller).iter().any(|dataset| dataset.eq_ignore_ascii_case(&name)) {
            return Ok(None);
        }
        match tables::create_table(&self.catalog, schema, &name)? {
            None if is_qualified => Err(Error::Statement(format!("there is no table {schema}.{name}"))),
            table => Ok(table),
        }
    }

    fn create_system_functions(&self) -> Vec<Arc<ScalarUDF>> {
        udf::create_functions(&self.catalog)
    }

    fn rewrite_statement(&self, statement: &mut Statement) {
        rewrite::rewrite_statement(statement);
    }

    fn get_transaction_time(&self) -> Option<DateTime<Utc>> {
        self.transaction_time
    }
}

/// The schema and the name in lower case, if `parts` can name a system table.
fn split_system_name(parts: &[Ident]) -> Option<(&'static str, String)> {
    match parts {
        [name] => Some((PG_CATALOG, name.value.to_lowercase())).filter(|(_, name)| name.starts_with("pg_")),
        [.., schema, name] => {
            let schema =
                [PG_CATALOG, INFORMATION_SCHEMA].into_iter().find(|known| schema.value.eq_ignore_ascii_case(known));
            Some((schema?, name.value.to_lowercase()))
        }
        [] => None,
    }
}
