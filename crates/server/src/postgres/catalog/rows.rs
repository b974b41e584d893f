//! The rows of the system tables. A function serves each table that has a row for the same things.

use datafusion::common::ScalarValue;

use super::functions::format_index_definition;
use super::relations::Relation;
use super::{Catalog, SCHEMAS};
use crate::postgres::types::{WireType, format_type_name, get_element_type, split_modifier};

const BTREE_OID: i32 = 403;

/// Values by the names of their columns. A table takes those that it has, and casts them to its types.
pub type Row = Vec<(&'static str, ScalarValue)>;

macro_rules! row {
    ($($name:ident: $value:expr),* $(,)?) => { vec![$((stringify!($name), ScalarValue::from($value))),*] };
}

fn create_list(numbers: impl Iterator<Item = i16>) -> ScalarValue {
    let elements: Vec<_> = numbers.map(ScalarValue::from).collect();
    ScalarValue::List(ScalarValue::new_list_nullable(&elements, &arrow::datatypes::DataType::Int16))
}

fn iterate_keyed(catalog: &Catalog) -> impl Iterator<Item = &Relation> {
    catalog.get_relations().iter().filter(|relation| relation.has_key())
}

/// `create_row` gets each column's relation, number, name and type.
fn map_columns(catalog: &Catalog, create_row: impl Fn(&Relation, i16, &str, &WireType) -> Row) -> Vec<Row> {
    let mut rows = Vec::new();
    for relation in catalog.get_relations() {
        let columns = relation.columns.iter().zip(1..);
        rows.extend(columns.map(|((name, wire_type), number)| create_row(relation, number, name, wire_type)));
    }
    rows
}

pub fn list_one_default_row(_: &Catalog) -> Vec<Row> {
    vec![Row::new()]
}

pub fn list_users(catalog: &Catalog) -> Vec<Row> {
    vec![row! { rolname: catalog.get_user(), usename: catalog.get_user() }]
}

pub fn list_settings(catalog: &Catalog) -> Vec<Row> {
    catalog.settings.list().map(|(name, value)| row! { name: name, setting: value }).collect()
}

pub fn list_schemas(catalog: &Catalog) -> Vec<Row> {
    SCHEMAS
        .map(|(name, oid)| row! { oid: oid, nspname: name, schema_name: name, schema_owner: catalog.get_user() })
        .into()
}

pub fn list_classes(catalog: &Catalog) -> Vec<Row> {
    let tables = catalog.get_relations().iter().map(|relation| {
        row! {
            oid: relation.oid, relname: &*relation.name, reltuples: relation.row_count,
            relhasindex: relation.has_key(), relnatts: relation.columns.len() as i32,
        }
    });
    let indexes = iterate_keyed(catalog).map(|relation| {
        row! {
            oid: relation.get_index_oid(), relname: relation.get_key_name(), reltuples: relation.row_count,
            relkind: "i", relam: BTREE_OID, relreplident: "n", relnatts: relation.key.len() as i32,
        }
    });
    tables.chain(indexes).collect()
}

pub fn list_tables(catalog: &Catalog) -> Vec<Row> {
    let create_row = |relation @ Relation { name, .. }: &Relation| {
        row! {
            tablename: &**name, tableowner: catalog.get_user(), hasindexes: relation.has_key(),
            relid: relation.oid, relname: &**name, n_live_tup: relation.row_count,
            table_name: &**name, table_type: "BASE TABLE",
        }
    };
    catalog.get_relations().iter().map(create_row).collect()
}

pub fn list_attributes(catalog: &Catalog) -> Vec<Row> {
    map_columns(catalog, |relation, number, name, WireType { postgres, modifier, .. }| {
        row! {
            attrelid: relation.oid, attname: name, atttypid: postgres.oid(), attnum: number, atttypmod: *modifier,
            attndims: i16::from(get_element_type(postgres).is_some()), attnotnull: relation.key.contains(&number),
        }
    })
}

pub fn list_columns(catalog: &Catalog) -> Vec<Row> {
    map_columns(catalog, |relation, number, name, WireType { postgres, modifier, .. }| {
        let is_array = get_element_type(postgres).is_some();
        let (precision, scale) = split_modifier(*modifier).filter(|_| !is_array).unzip();
        row! {
            table_name: &*relation.name, column_name: name, ordinal_position: number,
            is_nullable: if relation.key.contains(&number) { "NO" } else { "YES" },
            data_type: if is_array { "ARRAY".to_owned() } else { format_type_name(postgres, -1) },
            numeric_precision: precision, numeric_precision_radix: precision.map(|_| 10), numeric_scale: scale,
            udt_name: postgres.name(),
        }
    })
}

pub fn list_indexes(catalog: &Catalog) -> Vec<Row> {
    let create_row = |relation: &Relation| {
        let (column_count, zeros) = (relation.key.len() as i32, create_list(relation.key.iter().map(|_| 0)));
        row! {
            indexrelid: relation.get_index_oid(), indrelid: relation.oid, indnatts: column_count,
            indnkeyatts: column_count, indkey: create_list(relation.key.iter().copied()),
            indcollation: zeros.clone(), indclass: zeros.clone(), indoption: zeros,
            tablename: &*relation.name, indexname: relation.get_key_name(), indexdef: format_index_definition(relation),
        }
    };
    iterate_keyed(catalog).map(create_row).collect()
}

pub fn list_constraints(catalog: &Catalog) -> Vec<Row> {
    let create_row = |relation: &Relation| {
        row! {
            oid: relation.get_constraint_oid(), conname: relation.get_key_name(), conrelid: relation.oid,
            conindid: relation.get_index_oid(), conkey: create_list(relation.key.iter().copied()),
            constraint_name: relation.get_key_name(), table_name: &*relation.name, constraint_type: "PRIMARY KEY",
        }
    };
    iterate_keyed(catalog).map(create_row).collect()
}

pub fn list_key_columns(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for relation in iterate_keyed(catalog) {
        rows.extend(relation.list_key_names().zip(1..).map(|(name, position): (_, i32)| {
            row! {
                constraint_name: relation.get_key_name(), table_name: &*relation.name, column_name: name,
                ordinal_position: position,
            }
        }));
    }
    rows
}
