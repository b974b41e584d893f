//! Reads with binary `COPY`, by ranges of a table's pages, in a snapshot that all connections share.

use futures::TryStreamExt;
use shardmill_schema::{ColumnType, ScalarType};
use tokio_postgres::types::{Kind, Type};

use super::wire::{Wire, push_row};
use super::{Connection, literal};
use crate::database::builder::{Batches, Columns};
use crate::database::read::{Plan, Reader, ranges};
use crate::database::target::Session;
use crate::database::watermark::Watermark;
use crate::database::{Address, Problem, Result, Selection};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// 8 MB, so that all connections end at about the same time.
const RANGE_PAGES: usize = 1024;
const MOST_DIGITS: usize = 38;
/// The signature, the flags and the length of an extension that is never there.
const HEADER_BYTES: usize = 19;

/// How one column is asked for, how it arrives, and what it becomes.
struct Field {
    expression: String,
    wire: Wire,
    column_type: ColumnType,
}

pub fn plan(address: &Address, selection: &Selection) -> Result<Plan> {
    let mut connection = Connection::open(address, None, BEGIN)?;
    let relation = match &address.query {
        Some(query) => format!("({query}\n)"),
        None => find_table(&mut connection, address)?,
    };
    let described =
        connection.driver.wait(connection.client.prepare(&format!("SELECT * FROM {relation} AS source")))?;
    // By position, since a query may use a name twice.
    let aliases: Vec<_> = (0..described.columns().len()).map(|index| format!("c{index}")).collect();
    let mut from = format!("{relation} AS source({})", aliases.join(", "));
    let field = |(column, alias): (&tokio_postgres::Column, &String)| {
        field(alias, column.type_(), column.type_modifier(), selection.as_text.contains(column.name()))
    };
    let mut fields: Vec<_> = described.columns().iter().zip(&aliases).map(field).collect();
    let columns_of = |fields: &[Field]| -> Columns {
        described
            .columns()
            .iter()
            .zip(fields)
            .map(|(column, field)| (column.name().into(), field.column_type))
            .collect()
    };

    let watermark = Watermark::of(address, &columns_of(&fields))?;
    let condition = watermark.as_ref().and_then(|mark| mark.condition(&aliases[mark.column], selection.after));
    let mut bounds = Vec::new();
    match condition {
        Some(condition) => from = format!("(SELECT * FROM {from} WHERE {condition}) AS source"),
        None if address.query.is_some() => {}
        None => {
            let starts = (0..pages(&mut connection, &relation)?).step_by(RANGE_PAGES).skip(1);
            bounds.extend(starts.map(|page| format!("'({page},0)'::tid")));
        }
    }
    measure_numbers(&mut connection, &mut fields, &from)?;
    let expressions: Vec<_> = fields.iter().map(|field| field.expression.as_str()).collect();
    let statements = ranges(&format!("SELECT {} FROM {from}", expressions.join(", ")), "ctid", &bounds);

    let mut connections = Vec::new();
    if let others @ 1.. = selection.threads.min(statements.len()) - 1 {
        let snapshot = connection.ask("SELECT pg_export_snapshot()")?.concat().concat();
        let join = format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}", literal(&snapshot));
        // A server that has no more connections to give is read over fewer.
        connections.extend((0..others).map_while(|_| Connection::open(address, None, &join).ok()));
    }
    connections.push(connection);
    let wires: Vec<_> = fields.iter().map(|field| field.wire).collect();
    let reader = |connection| Box::new(Copier { connection, wires: wires.clone() }) as Box<dyn Reader>;
    let readers = connections.into_iter().map(reader).collect();
    Ok(Plan { columns: columns_of(&fields), watermark, statements, readers })
}

/// The quoted name as written or, if only that exists, in the lower case that an unquoted one would have.
fn find_table(connection: &mut Connection, address: &Address) -> Result<String> {
    let written = address.product.quote_table(&address.table);
    let lower = written.to_lowercase();
    let sql = format!(
        "SELECT 1 WHERE to_regclass({}) IS NULL AND to_regclass({}) IS NOT NULL",
        literal(&written),
        literal(&lower)
    );
    Ok(if connection.ask(&sql)?.is_empty() { written } else { lower })
}

/// Of the table or its largest partition. 0 where pages cannot be read by range: in a view, or before version 14.
fn pages(connection: &mut Connection, table: &str) -> Result<usize> {
    if connection.ask("SELECT 1 WHERE current_setting('server_version_num')::int >= 140000")?.is_empty() {
        return Ok(0);
    }
    let table = literal(table);
    let found = connection.ask(&format!(
        "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int FROM pg_class \
         WHERE oid = {table}::regclass OR oid IN (SELECT relid FROM pg_partition_tree({table}::regclass)) \
         HAVING bool_and(relkind IN ('r', 'm', 'p'))"
    ))?;
    Ok(found.concat().concat().parse().unwrap_or(0))
}

fn scalar(of: &Type, modifier: i32) -> Option<(Wire, ScalarType)> {
    Some(match *of {
        Type::BOOL => (Wire::Plain, ScalarType::Boolean),
        Type::INT2 | Type::INT4 | Type::INT8 => (Wire::Plain, ScalarType::Integer),
        Type::FLOAT4 | Type::FLOAT8 => (Wire::Plain, ScalarType::Float),
        Type::DATE => (Wire::Date, ScalarType::Date),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => (Wire::Timestamp, ColumnType::TIMESTAMP.scalar()),
        Type::TEXT | Type::VARCHAR => (Wire::Plain, ScalarType::Text),
        Type::UUID => (Wire::Uuid, ScalarType::Text),
        Type::BYTEA => (Wire::Plain, ScalarType::Binary),
        Type::NUMERIC => {
            let declared = u32::try_from(modifier - 4).ok()?;
            let (precision, scale) = (u8::try_from(declared >> 16).ok()?, u8::try_from(declared & 0xffff).ok()?);
            let fits = usize::from(precision) <= MOST_DIGITS && scale <= precision;
            fits.then_some((Wire::Plain, ScalarType::Decimal { precision, scale }))?
        }
        _ => return None,
    })
}

fn field(alias: &str, of: &Type, modifier: i32, as_text: bool) -> Field {
    let cast = |to: &str, wire, column_type| Field { expression: format!("{alias}{to}"), wire, column_type };
    match (of.kind(), scalar(of, modifier)) {
        (Kind::Array(element), _) if as_text || [Type::JSON, Type::JSONB].contains(element) => {
            Field { expression: format!("to_json({alias})"), wire: Wire::Json, column_type: ColumnType::JSON }
        }
        (Kind::Array(element), _) => match scalar(element, modifier) {
            Some((wire, scalar)) => cast("", wire, ColumnType::List(scalar)),
            None => cast("::text[]", Wire::Plain, ColumnType::List(ScalarType::Text)),
        },
        (_, Some((wire, scalar))) if !as_text || scalar == ScalarType::Text => cast("", wire, scalar.into()),
        _ if as_text => cast("::text", Wire::Plain, ColumnType::TEXT),
        _ => match of.name() {
            "json" | "jsonb" => cast("::text", Wire::Json, ColumnType::JSON),
            "numeric" | "money" => cast("::numeric", Wire::Unmeasured, ColumnType::TEXT),
            "oid" => cast("::int8", Wire::Plain, ColumnType::INTEGER),
            "vector" => cast("::real[]", Wire::Plain, ColumnType::List(ScalarType::Float)),
            _ => cast("::text", Wire::Plain, ColumnType::TEXT),
        },
    }
}

/// Gives each number without a declared size the decimal type that holds all its values, or else reads it as text.
fn measure_numbers(connection: &mut Connection, fields: &mut [Field], from: &str) -> Result<()> {
    let open: Vec<_> = fields.iter_mut().filter(|field| field.wire == Wire::Unmeasured).collect();
    if open.is_empty() {
        return Ok(());
    }
    let size = |field: &&mut Field| format!("length(trunc(max(abs({0})))::text), max(scale({0}))", field.expression);
    let sizes: Vec<_> = open.iter().map(size).collect();
    let sizes = connection.ask(&format!("SELECT {} FROM {from}", sizes.join(", ")))?.concat();
    for (field, size) in open.into_iter().zip(sizes.as_chunks::<2>().0) {
        let (whole, scale): (usize, usize) = (size[0].parse().unwrap_or(1), size[1].parse().unwrap_or(0));
        field.wire = Wire::Plain;
        match whole + scale {
            digits @ ..=MOST_DIGITS => {
                field.column_type = ScalarType::Decimal { precision: digits as u8, scale: scale as u8 }.into();
            }
            _ => field.expression.push_str("::text"),
        }
    }
    Ok(())
}

struct Copier {
    connection: Connection,
    wires: Vec<Wire>,
}

impl Reader for Copier {
    fn read(&mut self, statement: &str, batches: &mut Batches) -> Result<()> {
        let Connection { client, driver } = &self.connection;
        driver.wait(async {
            let mut rows =
                std::pin::pin!(client.copy_out(&format!("COPY ({statement}) TO STDOUT (FORMAT binary)")).await?);
            // Each message is one row, and the first has the header too.
            let mut skipped = HEADER_BYTES;
            while let Some(message) = rows.try_next().await? {
                push_row(message.get(std::mem::take(&mut skipped)..).ok_or(Problem::Damaged)?, &self.wires, batches)?;
            }
            Ok::<_, Problem>(())
        })
    }
}
