//! Datasets, as the catalog describes them.

use std::collections::HashSet;

use sha2::{Digest, Sha256};
use shardmill_schema::{Column, ColumnType};
use shardmill_sql::served::Namespace;

use crate::postgres::types::WireType;
use crate::state::DatasetScope;

/// Lower ones belong to PostgreSQL's own objects.
const FIRST_OID: i32 = 1 << 16;
/// For the table, the index of its key, and the constraint.
const OIDS_PER_RELATION: i32 = 4;

pub struct Relation {
    pub oid: i32,
    pub name: String,
    pub row_count: u64,
    pub columns: Vec<(String, WireType)>,
    /// The numbers of the key's columns, from 1. It is empty if one of them is hidden.
    pub key: Vec<i16>,
}

impl Relation {
    pub fn get_index_oid(&self) -> i32 {
        self.oid + 1
    }

    pub fn get_constraint_oid(&self) -> i32 {
        self.oid + 2
    }

    /// Of both the index and the constraint.
    pub fn get_key_name(&self) -> String {
        format!("{}_pkey", self.name)
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn list_key_names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|&number| self.columns[number as usize - 1].0.as_str())
    }
}

/// The relation that owns `oid`, among those from [`list_relations`].
pub fn find_relation(relations: &[Relation], oid: i64) -> Option<&Relation> {
    let table_oid = oid - oid % i64::from(OIDS_PER_RELATION);
    relations.binary_search_by_key(&table_oid, |relation| relation.oid.into()).ok().map(|index| &relations[index])
}

/// Sorted by oid. An oid follows from the name, so that it is the same in each statement and on each replica.
pub fn list_relations(scope: &DatasetScope) -> Vec<Relation> {
    let mut used_oids = HashSet::new();
    let describe_dataset = |name: String| {
        let visible = scope.open_dataset(&name).ok()?;
        let hash = u32::from_le_bytes(*Sha256::digest(&name).first_chunk()?) >> 4;
        let mut candidates = (hash as i32..).map(|slot| FIRST_OID + slot * OIDS_PER_RELATION);
        let find_number =
            |key: &&Column| Some(visible.columns().iter().position(|column| column.id == key.id)? as i16 + 1);
        let describe_column = |Column { name, column_type, .. }: &Column| {
            (name.clone(), WireType::new(&column_type.arrow(), *column_type == ColumnType::JSON))
        };
        Some(Relation {
            oid: candidates.find(|oid| used_oids.insert(*oid))?,
            row_count: visible.rows(),
            columns: visible.columns().iter().map(describe_column).collect(),
            key: visible.snapshot().key_columns().iter().map(find_number).collect::<Option<_>>().unwrap_or_default(),
            name,
        })
    };
    let mut relations: Vec<_> = scope.app.names(&scope.caller).into_iter().filter_map(describe_dataset).collect();
    relations.sort_by_key(|relation| relation.oid);
    relations
}
