//! Columns as the fields of documents: their nesting and their mappings.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::{Field, FieldRef};
use serde_json::{Value, json};
use shardmill_schema::{Column, ColumnType, ScalarType, TimeUnit};

use crate::rows::{Objects, failed};
use crate::target::TargetResult;

/// No document may have these at its top.
const RESERVED: [&str; 9] =
    ["_id", "_index", "_source", "_routing", "_version", "_seq_no", "_type", "_ignored", "_field_names"];
/// So many characters always fit the 32,766 bytes of a term. Longer text is stored, but not indexed.
const LONGEST_KEYWORD: usize = 8191;

/// The fields of an object.
#[derive(Default)]
pub struct Nesting(BTreeMap<String, Node>);

enum Node {
    Column(usize),
    Object(Nesting),
}

impl Nesting {
    pub fn of(columns: &[Column]) -> Self {
        let parents: HashSet<_> = columns
            .iter()
            .flat_map(|column| column.name.match_indices('.').map(|(at, _)| &column.name[..at]))
            .collect();
        let mut root = Self::default();
        for (position, Column { name, .. }) in columns.iter().enumerate() {
            let mut path: Vec<_> = name.split('.').map(str::to_owned).collect();
            if path.iter().any(|part| part.trim().is_empty()) {
                path = vec![name.replace(['.', ' '], "_")];
            } else if parents.contains(name.as_str()) {
                path.push("_value".into());
            }
            if RESERVED.contains(&path[0].as_str()) {
                path[0].push('_');
            }
            root.insert(&mut path, position);
        }
        root
    }

    fn insert(&mut self, path: &mut [String], position: usize) {
        let [name, rest @ ..] = path else { return };
        loop {
            match self.0.get_mut(name) {
                Some(Node::Object(inner)) if !rest.is_empty() => return inner.insert(rest, position),
                Some(_) => name.push('_'),
                None if rest.is_empty() => {
                    self.0.insert(name.clone(), Node::Column(position));
                    return;
                }
                None => _ = self.0.insert(name.clone(), Node::Object(Self::default())),
            }
        }
    }

    pub fn documents(&self, rows: &RecordBatch) -> TargetResult<Objects> {
        Objects::of(&self.nest(rows).into())
    }

    fn nest(&self, rows: &RecordBatch) -> StructArray {
        let field = |(name, node): (&String, &Node)| -> (FieldRef, ArrayRef) {
            match node {
                Node::Column(at) => {
                    (rows.schema_ref().field(*at).clone().with_name(name).into(), rows.column(*at).clone())
                }
                Node::Object(inner) => {
                    let object: ArrayRef = Arc::new(inner.nest(rows));
                    (Field::new(name, object.data_type().clone(), true).into(), object)
                }
            }
        };
        StructArray::from(self.0.iter().map(field).collect::<Vec<_>>())
    }

    /// `wanted` has each column's mapping. A field of `existing` keeps its own, if that can hold the column.
    pub fn properties(&self, columns: &[Column], wanted: &[Value], existing: &Value) -> TargetResult<Value> {
        let property = |(name, node): (&String, &Node)| {
            let old = &existing[name];
            let mapping = match node {
                Node::Object(inner) => json!({ "properties": inner.properties(columns, wanted, &old["properties"])? }),
                Node::Column(at) if old.is_null() => wanted[*at].clone(),
                Node::Column(at) if family(old) == family(&wanted[*at]) => old.clone(),
                Node::Column(at) => {
                    let Column { name, column_type, .. } = &columns[*at];
                    let problem =
                        format!("column {name} is now {column_type}, but the index has it as {}", family(old));
                    return Err(failed(format!("{problem}; run sync with --rebuild")));
                }
            };
            Ok((name.clone(), mapping))
        };
        self.0.iter().map(property).collect::<TargetResult<_>>().map(Value::Object)
    }
}

fn family(mapping: &Value) -> &str {
    match mapping["type"].as_str().unwrap_or("object") {
        "text" => "keyword",
        "knn_vector" | "dense_vector" => "double",
        other => other,
    }
}

pub fn mapping(column: &Column) -> Value {
    let keyword = json!({ "type": "keyword", "ignore_above": LONGEST_KEYWORD });
    let name = match column.column_type.scalar() {
        ScalarType::Text if column.token_index => return json!({ "type": "text", "fields": { "keyword": keyword } }),
        ScalarType::Text => return keyword,
        // Its values may differ in shape from row to row, which no mapping allows.
        ScalarType::Json => return json!({ "type": "object", "enabled": false }),
        ScalarType::Boolean => "boolean",
        ScalarType::Integer => "long",
        ScalarType::Float | ScalarType::Decimal { .. } => "double",
        ScalarType::Date | ScalarType::Timestamp(TimeUnit::Micros) => "date",
        ScalarType::Timestamp(TimeUnit::Nanos) => "date_nanos",
        ScalarType::Binary => "binary",
    };
    json!({ "type": name })
}

pub fn vector_mapping(is_opensearch: bool, dimension: usize) -> Value {
    match is_opensearch {
        true => json!({ "type": "knn_vector", "dimension": dimension }),
        false => json!({ "type": "dense_vector", "dims": dimension }),
    }
}

pub fn may_be_vector(column: &Column) -> bool {
    column.column_type == ColumnType::List(ScalarType::Float)
}
