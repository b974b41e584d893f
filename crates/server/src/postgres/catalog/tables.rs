//! Builds a system table in memory.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList, TableProvider};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::datasource::MemTable;
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::{PgCatalogSchemaProvider, PgCatalogStaticTables};

use super::definitions::DEFINITIONS;
use super::rows::Row;
use super::{Catalog, PG_CATALOG};

type StaticTables = PgCatalogSchemaProvider<Arc<dyn CatalogProviderList>, EmptyContextProvider>;

/// The tables that are the same in every new PostgreSQL database, such as `pg_type`.
static STATIC_TABLES: LazyLock<Result<StaticTables>> = LazyLock::new(|| {
    let no_catalogs: Arc<dyn CatalogProviderList> = Arc::new(MemoryCatalogProviderList::new());
    StaticTables::try_new(no_catalogs, Arc::new(PgCatalogStaticTables::try_new()?), EmptyContextProvider)
});

pub fn create_table(catalog: &Catalog, schema: &str, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let Some(definition) = DEFINITIONS.iter().find(|known| (known.schema, known.name) == (schema, name)) else {
        let tables = STATIC_TABLES.as_ref().map_err(|error| exec_datafusion_err!("cannot read pg_catalog: {error}"))?;
        let table = tables.build_table_by_name(name)?.filter(|_| schema == PG_CATALOG);
        return table.map(|table| table.try_into_table_provider()).transpose();
    };
    let rows = (definition.list_rows)(catalog);
    let columns = definition.columns.split_whitespace().map(|column| build_column(column, &rows));
    let batch = RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?;
    Ok(Some(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)))
}

/// Returns its name, its values, and that it is nullable.
fn build_column<'a>(definition: &'a str, rows: &[Row]) -> Result<(&'a str, ArrayRef, bool)> {
    let (declaration, default) = definition
        .split_once('=')
        .map_or((definition, ScalarValue::Null), |(declaration, text)| (declaration, text.into()));
    let (name, type_name) = declaration.split_once(':').unwrap_or((declaration, "text"));
    let data_type = parse_type(type_name);
    if rows.is_empty() {
        return Ok((name, new_empty_array(&data_type), true));
    }
    let default = default.cast_to(&data_type)?;
    let get_value = |row: &Row| match row.iter().find(|(known, _)| *known == name) {
        Some((_, value)) => value.cast_to(&data_type),
        None => Ok(default.clone()),
    };
    Ok((name, ScalarValue::iter_to_array(rows.iter().map(get_value).collect::<Result<Vec<_>>>()?)?, true))
}

fn parse_type(name: &str) -> DataType {
    match name {
        _ if let Some(element) = name.strip_suffix("[]") => DataType::new_list(parse_type(element), true),
        "bool" => DataType::Boolean,
        "smallint" => DataType::Int16,
        "int" => DataType::Int32,
        "bigint" => DataType::Int64,
        "real" => DataType::Float32,
        _ => DataType::Utf8View,
    }
}
