//! PostgreSQL's functions about the session and the catalog.

use std::sync::Arc;

use arrow::array::{Int64Array, ListArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;
use datafusion_postgres::pgwire::api::Type;
use shardmill_expr::quote_identifier;

use super::relations::{Relation, find_relation};
use super::{Catalog, DATABASE, PG_CATALOG, SCHEMAS};
use crate::postgres::types::format_type_name;
use crate::postgres::words::{Word, tokenize};

const TEXT: DataType = DataType::Utf8View;
const BIGINT: DataType = DataType::Int64;
const BOOLEAN: DataType = DataType::Boolean;
/// The planner calls it for the rows of `information_schema._pg_expandarray`.
const INDEXED_ELEMENTS: &str = "_pg_indexed_elements";
/// No built-in type has a higher one.
const MAX_TYPE_OID: u32 = 10_000;
const SYSTEM_CLASSES: [(&str, i64); 8] = [
    ("pg_type", 1247),
    ("pg_attribute", 1249),
    ("pg_proc", 1255),
    ("pg_class", 1259),
    ("pg_database", 1262),
    ("pg_constraint", 2606),
    ("pg_index", 2610),
    ("pg_namespace", 2615),
];

/// The arguments of one row, none of which is NULL.
pub struct Call<'a> {
    pub catalog: &'a Catalog,
    pub arguments: &'a [ScalarValue],
}

/// The result is cast to the function's type.
type Body = fn(&Call) -> Result<ScalarValue>;
/// The names, separated by spaces, the type of the result, and the body.
pub type Definition = (&'static str, DataType, Body);

static SESSION_FUNCTIONS: &[Definition] = &[
    ("version", TEXT, |_| Ok(concat!("PostgreSQL 16.0 (Shardmill ", env!("CARGO_PKG_VERSION"), ")").into())),
    ("current_database current_catalog", TEXT, |_| Ok(DATABASE.into())),
    ("current_schema", TEXT, |_| Ok("public".into())),
    ("user current_user session_user current_role pg_get_userbyid", TEXT, |call| Ok(call.catalog.get_user().into())),
    ("current_setting", TEXT, get_setting),
    ("set_config", TEXT, confirm_setting),
    ("pg_backend_pid", BIGINT, |_| Ok(std::process::id().into())),
    ("pg_encoding_to_char", TEXT, |call| Ok(if call.get_integer(0) == Some(6) { "UTF8" } else { "" }.into())),
    ("pg_client_encoding getdatabaseencoding", TEXT, |_| Ok("UTF8".into())),
    ("pg_is_in_recovery", BOOLEAN, |_| Ok(false.into())),
    ("pg_table_is_visible pg_type_is_visible pg_function_is_visible pg_collation_is_visible", BOOLEAN, |_| {
        Ok(true.into())
    }),
    ("pg_has_role pg_relation_is_publishable", BOOLEAN, |_| Ok(true.into())),
    ("has_table_privilege has_column_privilege has_any_column_privilege", BOOLEAN, |call| {
        call.names_privilege("select")
    }),
    ("has_schema_privilege", BOOLEAN, |call| call.names_privilege("usage")),
    ("has_database_privilege", BOOLEAN, |call| call.names_privilege("connect")),
    // No dataset has what these describe.
    ("col_description obj_description shobj_description pg_get_expr pg_get_serial_sequence", TEXT, return_null),
    (
        "pg_get_viewdef pg_get_ruledef pg_get_triggerdef pg_get_partkeydef pg_get_statisticsobjdef_columns",
        TEXT,
        return_null,
    ),
    ("pg_get_function_arguments pg_get_function_result", TEXT, return_null),
    // A size would tell of rows that a caller may not see.
    ("pg_table_size pg_relation_size pg_total_relation_size pg_indexes_size pg_database_size", BIGINT, return_null),
    ("pg_size_pretty", TEXT, format_size),
    ("format_type regtype_name", TEXT, |call| {
        let modifier = call.get_integer(1).and_then(|modifier| modifier.try_into().ok()).unwrap_or(-1);
        let wire_type = call.get_integer(0).and_then(|oid| Type::from_oid(oid.try_into().ok()?));
        Ok(wire_type.map_or("???".to_owned(), |wire_type| format_type_name(&wire_type, modifier)).into())
    }),
    ("to_regtype", BIGINT, |call| Ok(find_type(call).into())),
    ("regtype", BIGINT, |call| call.require_oid(find_type(call), "type")),
    ("to_regnamespace", BIGINT, |call| Ok(find_schema(call).into())),
    ("regnamespace", BIGINT, |call| call.require_oid(find_schema(call), "schema")),
    ("regnamespace_name", TEXT, |call| {
        let schema = SCHEMAS.iter().find(|(_, oid)| call.get_integer(0) == Some((*oid).into()));
        Ok(schema.map_or(call.arguments[0].clone(), |(name, _)| (*name).into()))
    }),
    // `pg_type` holds functions by name.
    ("regproc", TEXT, |call| Ok(call.get_text(0).trim_start_matches("pg_catalog.").into())),
];

/// They need the datasets, which are opened while the statement is planned.
static RELATION_FUNCTIONS: &[Definition] = &[
    ("to_regclass", BIGINT, |call| Ok(find_class(call).into())),
    ("regclass", BIGINT, |call| call.require_oid(find_class(call), "table")),
    ("regclass_name", TEXT, get_class_name),
    ("pg_get_constraintdef", TEXT, |call| {
        let relation = call.find_keyed_relation(Relation::get_constraint_oid);
        Ok(relation.map_or(ScalarValue::Null, |relation| format!("PRIMARY KEY ({})", format_key(relation)).into()))
    }),
    ("pg_get_indexdef", TEXT, |call| {
        let Some(relation) = call.find_keyed_relation(Relation::get_index_oid) else { return return_null(call) };
        Ok(match call.get_integer(1).and_then(|number| usize::try_from(number).ok()?.checked_sub(1)) {
            Some(index) => {
                relation.list_key_names().nth(index).map(quote_identifier).unwrap_or_default().as_ref().into()
            }
            None => format_index_definition(relation).into(),
        })
    }),
];

/// Their types are not constants.
static LIST_FUNCTIONS: &[Definition] = &[
    ("current_schemas", DataType::Null, |call| {
        let schemas = [PG_CATALOG, "public"].map(ScalarValue::from);
        let skipped_count = usize::from(call.arguments.first() != Some(&true.into()));
        Ok(ScalarValue::List(ScalarValue::new_list_nullable(&schemas[skipped_count..], &DataType::Utf8)))
    }),
    ("parse_ident", DataType::Null, parse_identifier),
    (INDEXED_ELEMENTS, DataType::Null, list_indexed_elements),
];

pub fn iterate_definitions() -> impl Iterator<Item = (&'static str, &'static Definition)> {
    let definitions = [SESSION_FUNCTIONS, RELATION_FUNCTIONS, LIST_FUNCTIONS].into_iter().flatten();
    definitions.flat_map(|definition| definition.0.split(' ').map(move |name| (name, definition)))
}

pub fn is_system_function(name: &str) -> bool {
    iterate_definitions().any(|(known, _)| known == name)
}

/// It is called while the statement is planned, and so may block.
pub fn resolve_return_type(
    catalog: &Catalog,
    (name, definition): (&str, &Definition),
    argument_types: &[DataType],
) -> Result<DataType> {
    if RELATION_FUNCTIONS.iter().any(|(names, ..)| *names == definition.0) {
        catalog.get_relations();
    }
    Ok(match (name, argument_types) {
        (INDEXED_ELEMENTS, [DataType::List(element)]) => {
            DataType::new_list(DataType::Struct(get_indexed_fields(element.data_type())), true)
        }
        (name, []) if name.contains("reg") => return plan_err!("{name} takes one argument"),
        (INDEXED_ELEMENTS, _) => return plan_err!("_pg_expandarray takes one list"),
        ("current_schemas" | "parse_ident", _) => DataType::new_list(TEXT, true),
        _ => definition.1.clone(),
    })
}

impl Call<'_> {
    fn get_text(&self, index: usize) -> &str {
        self.arguments.get(index).and_then(|argument| argument.try_as_str()?).unwrap_or_default()
    }

    /// A string literal can stand for it.
    fn get_integer(&self, index: usize) -> Option<i64> {
        self.arguments.get(index)?.cast_to(&BIGINT).ok()?.try_into().ok()
    }

    /// The last part of the name in the first argument, if it has no schema or a known one.
    fn get_object_name(&self) -> String {
        let name = self.get_text(0).trim();
        let is_schema =
            |schema: &str| SCHEMAS.iter().any(|(known, _)| known.eq_ignore_ascii_case(schema.trim_matches('"')));
        let name = name.split_once('.').filter(|(schema, _)| is_schema(schema)).map_or(name, |(_, name)| name);
        name.strip_circumfix('"', '"').map_or(name.to_lowercase(), str::to_owned)
    }

    /// A number is an oid already.
    fn require_oid(&self, found: Option<i64>, kind: &str) -> Result<ScalarValue> {
        match self.get_integer(0).or(found) {
            Some(oid) => Ok(oid.into()),
            None => exec_err!("there is no {kind} {}", self.get_text(0)),
        }
    }

    fn find_keyed_relation(&self, get_oid: fn(&Relation) -> i32) -> Option<&Relation> {
        let oid = self.get_integer(0)?;
        let relation = find_relation(self.catalog.get_relations(), oid)?;
        (relation.has_key() && i64::from(get_oid(relation)) == oid).then_some(relation)
    }

    /// Whether the list in the last argument has the one privilege that a reader holds.
    fn names_privilege(&self, granted: &str) -> Result<ScalarValue> {
        let privileges = self.get_text(self.arguments.len().saturating_sub(1));
        Ok(privileges.split(',').any(|privilege| privilege.trim().eq_ignore_ascii_case(granted)).into())
    }
}

fn return_null(_: &Call) -> Result<ScalarValue> {
    Ok(ScalarValue::Null)
}

fn get_setting(call: &Call) -> Result<ScalarValue> {
    match call.catalog.settings.get(call.get_text(0)) {
        Ok(value) => Ok(value.into()),
        Err(_) if call.arguments.get(1) == Some(&true.into()) => return_null(call),
        Err(_) => exec_err!("there is no setting {}; SHOW ALL lists them", call.get_text(0)),
    }
}

/// A query cannot change its session, so `set_config` succeeds only if it changes nothing.
fn confirm_setting(call: &Call) -> Result<ScalarValue> {
    match call.catalog.settings.get(call.get_text(0)) {
        Ok(value) if value.eq_ignore_ascii_case(call.get_text(1)) => Ok(value.into()),
        _ => exec_err!("changing {} with set_config is not supported; use SET", call.get_text(0)),
    }
}

/// The parts of a dotted name.
fn parse_identifier(call: &Call) -> Result<ScalarValue> {
    let words = tokenize(call.get_text(0)).unwrap_or_default();
    let get_part = |words: &[Word]| match words {
        [Word { token: Token::Word(_), text, .. }] => Some(text.as_str().into()),
        _ => None,
    };
    match words.split(|word| word.token == Token::Period).map(get_part).collect::<Option<Vec<_>>>() {
        Some(parts) => Ok(ScalarValue::List(ScalarValue::new_list_nullable(&parts, &DataType::Utf8))),
        None => exec_err!("'{}' is not a valid identifier", call.get_text(0)),
    }
}

fn format_size(call: &Call) -> Result<ScalarValue> {
    let Some(byte_count) = call.get_integer(0) else { return return_null(call) };
    let (mut size, mut units) = (byte_count.unsigned_abs(), &["bytes", "kB", "MB", "GB", "TB", "PB"][..]);
    while size >= 10 << 10 && units.len() > 1 {
        (size, units) = ((byte_count.unsigned_abs() >> (10 * (7 - units.len()) - 1)).div_ceil(2), &units[1..]);
    }
    Ok(format!("{}{size} {}", if byte_count < 0 { "-" } else { "" }, units[0]).into())
}

fn find_type(call: &Call) -> Option<i64> {
    let name = Some(call.get_object_name()).filter(|name| !name.is_empty())?;
    let name = if name == "int" { "integer" } else { &name };
    let is_named = |known: &Type| known.name() == name || format_type_name(known, -1) == name;
    (0..MAX_TYPE_OID).filter_map(Type::from_oid).find(is_named).map(|found| found.oid().into())
}

fn find_schema(call: &Call) -> Option<i64> {
    SCHEMAS.iter().find(|(name, _)| *name == call.get_object_name()).map(|(_, oid)| (*oid).into())
}

fn find_class(call: &Call) -> Option<i64> {
    let (name, relations) = (call.get_object_name(), call.catalog.get_relations());
    let table = relations.iter().find(|relation| relation.name == name);
    let table = table.or_else(|| relations.iter().find(|relation| relation.name.to_lowercase() == name));
    let find_index = || relations.iter().find(|relation| relation.has_key() && relation.get_key_name() == name);
    let oid = table.map(|table| table.oid).or_else(|| find_index().map(Relation::get_index_oid));
    oid.map(i64::from).or_else(|| SYSTEM_CLASSES.iter().find(|(known, _)| *known == name).map(|(_, oid)| *oid))
}

fn get_class_name(call: &Call) -> Result<ScalarValue> {
    let oid = call.get_integer(0).unwrap_or_default();
    let table = find_relation(call.catalog.get_relations(), oid).filter(|table| i64::from(table.oid) == oid);
    let name = (table.map(|table| table.name.clone()))
        .or_else(|| call.find_keyed_relation(Relation::get_index_oid).map(Relation::get_key_name))
        .or_else(|| SYSTEM_CLASSES.iter().find(|(_, known)| *known == oid).map(|(name, _)| (*name).to_owned()));
    Ok(name.map_or(oid.into(), |name| quote_identifier(&name).as_ref().into()))
}

fn format_key(relation: &Relation) -> String {
    relation.list_key_names().map(quote_identifier).collect::<Vec<_>>().join(", ")
}

pub fn format_index_definition(relation: &Relation) -> String {
    let (index_name, key) = (relation.get_key_name(), format_key(relation));
    let (index, table) = (quote_identifier(&index_name), quote_identifier(&relation.name));
    format!("CREATE UNIQUE INDEX {index} ON public.{table} USING btree ({key})")
}

fn get_indexed_fields(element_type: &DataType) -> Fields {
    vec![Field::new("x", element_type.clone(), true), Field::new("n", BIGINT, true)].into()
}

/// Each element `x` of a list, with its number `n`.
fn list_indexed_elements(call: &Call) -> Result<ScalarValue> {
    let [ScalarValue::List(list)] = call.arguments else { return return_null(call) };
    let elements = list.value(0);
    let numbers = Arc::new(Int64Array::from_iter_values(1..=elements.len() as i64));
    let pairs = StructArray::try_new(get_indexed_fields(elements.data_type()), vec![elements, numbers], None)?;
    let field = Arc::new(Field::new_list_field(DataType::Struct(pairs.fields().clone()), true));
    let offsets = arrow::buffer::OffsetBuffer::from_lengths([arrow::array::Array::len(&pairs)]);
    Ok(ScalarValue::List(Arc::new(ListArray::try_new(field, offsets, Arc::new(pairs), None)?)))
}
