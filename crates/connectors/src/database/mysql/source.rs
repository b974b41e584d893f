//! Reads with prepared statements, by ranges of the primary key, in snapshots that begin at the same moment.

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::Decimal128Type;
use chrono::NaiveDate;
use mysql_async::consts::{ColumnFlags, ColumnType as Declared};
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Value};
use shardmill_schema::{ColumnType, ScalarType};

use super::Connection;
use crate::database::builder::{Batches, ColumnBuilder, Columns, Values, widened};
use crate::database::read::{Plan, Reader, ranges};
use crate::database::target::Session;
use crate::database::watermark::Watermark;
use crate::database::{Address, Problem, Result, Selection};

/// A smaller table is read in one piece.
const RANGE_ROWS: i128 = 50_000;
const MOST_RANGES: i128 = 64;
const BINARY_CHARSET: u16 = 63;

pub fn plan(address: &Address, selection: &Selection) -> Result<Plan> {
    let mut connection = Connection::open(address, None)?;
    let relation = match &address.query {
        Some(query) => format!("({query}\n) AS source"),
        None => address.product.quote_table(&address.table),
    };
    let select = format!("SELECT * FROM {relation}");
    let described = connection.driver.wait(connection.client.prep(select.as_str()))?;
    let typed = |column: &Column| {
        let name = column.name_str().into_owned();
        let column_type = if selection.as_text.contains(&name) { ColumnType::TEXT } else { column_type(column) };
        (name, column_type)
    };
    let columns: Columns = described.columns().iter().map(typed).collect();
    let watermark = Watermark::of(address, &columns)?;
    let quoted = |index: usize| address.product.quote(&columns[index].0);
    let condition = watermark.as_ref().and_then(|mark| mark.condition(&quoted(mark.column), selection.after));
    let statements = match (condition, &address.query) {
        (Some(condition), _) => vec![format!("{select} WHERE {condition}")],
        // On its own, so that its order holds.
        (None, Some(query)) => vec![query.clone()],
        (None, None) => {
            let (key, bounds) = key_bounds(&mut connection, address, &relation)?.unwrap_or_default();
            ranges(&select, &key, &bounds)
        }
    };

    // Snapshots cannot be shared, but those that begin while nobody can write are the same.
    // Without the lock, or without more connections, one does all the work.
    let wanted = selection.threads.min(statements.len());
    let mut connections: Vec<_> = (1..wanted).map_while(|_| Connection::open(address, None).ok()).collect();
    let lock = (!connections.is_empty()).then(|| lock(address, &relation).ok()).flatten();
    if lock.is_none() {
        connections.clear();
    }
    connections.push(connection);
    for connection in &mut connections {
        connection.ask("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")?;
        connection.ask("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
    }
    lock.map(|mut lock| lock.ask("UNLOCK TABLES")).transpose()?;
    let reader = |connection| Box::new(Selecting { connection, zero_dates: vec![0; columns.len()] }) as Box<dyn Reader>;
    Ok(Plan { readers: connections.into_iter().map(reader).collect(), columns, watermark, statements })
}

fn lock(address: &Address, table: &str) -> Result<Connection> {
    let mut connection = Connection::open(address, None)?;
    // Writers queue behind it while it waits.
    connection.ask("SET lock_wait_timeout = 1")?;
    connection.ask(&format!("LOCK TABLES {table} READ"))?;
    Ok(connection)
}

/// The first column of a large InnoDB table's primary key, if that is an integer, and evenly spaced values of it.
fn key_bounds(connection: &mut Connection, address: &Address, table: &str) -> Result<Option<(String, Vec<String>)>> {
    let filter = crate::database::target::in_catalog(&address.table);
    let found = connection.ask(&format!(
        "SELECT column_name FROM information_schema.columns WHERE {filter} AND data_type LIKE '%int' \
         AND column_name IN (SELECT column_name FROM information_schema.statistics \
                             WHERE {filter} AND index_name = 'PRIMARY' AND seq_in_index = 1) \
         AND EXISTS (SELECT 1 FROM information_schema.tables WHERE {filter} AND engine = 'InnoDB')"
    ))?;
    let Some(key) = found.concat().first().map(|name| address.product.quote(name)) else { return Ok(None) };
    if connection.ask(&format!("SELECT 1 FROM {table} LIMIT 1 OFFSET {RANGE_ROWS}"))?.is_empty() {
        return Ok(None);
    }
    let ends = connection.ask(&format!("SELECT min({key}), max({key}) FROM {table}"))?.concat();
    let [least, most] = ends.iter().filter_map(|end| end.parse().ok()).collect::<Vec<i128>>()[..] else {
        return Ok(None);
    };
    let count = ((most - least) / RANGE_ROWS + 1).min(MOST_RANGES);
    Ok(Some((key, (1..count).map(|index| (least + (most - least) * index / count).to_string()).collect())))
}

fn column_type(column: &Column) -> ColumnType {
    use Declared::*;
    match column.column_type() {
        MYSQL_TYPE_BIT if column.column_length() == 1 => ColumnType::BOOLEAN,
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
        | MYSQL_TYPE_YEAR | MYSQL_TYPE_BIT => ColumnType::INTEGER,
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => ColumnType::FLOAT,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // Its length counts the point and the sign.
            let scale = column.decimals().min(38);
            let marks = u32::from(scale > 0) + u32::from(!column.flags().contains(ColumnFlags::UNSIGNED_FLAG));
            let precision = column.column_length().saturating_sub(marks).clamp(scale.max(1).into(), 38) as u8;
            ScalarType::Decimal { precision, scale }.into()
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => ColumnType::DATE,
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => ColumnType::TIMESTAMP,
        MYSQL_TYPE_JSON => ColumnType::JSON,
        MYSQL_TYPE_TIME | MYSQL_TYPE_NULL => ColumnType::TEXT,
        _ if column.character_set() == BINARY_CHARSET => ColumnType::BINARY,
        _ => ColumnType::TEXT,
    }
}

struct Selecting {
    connection: Connection,
    zero_dates: Vec<u64>,
}

impl Reader for Selecting {
    fn read(&mut self, statement: &str, batches: &mut Batches) -> Result<()> {
        let Connection { client, driver } = &mut self.connection;
        driver.wait(async {
            let mut rows = client.exec_iter(statement, ()).await?;
            if rows.columns_ref().len() != batches.columns.len() {
                return Err(Problem::Unavailable("its columns changed while it was being read".into()));
            }
            let declared: Vec<_> = rows.columns_ref().iter().map(Column::column_type).collect();
            while let Some(row) = rows.next().await? {
                let mut bytes = 0;
                for (index, value) in row.unwrap().into_iter().enumerate() {
                    bytes += if let Value::Bytes(bytes) = &value { bytes.len() } else { 8 };
                    push(&mut batches.columns[index], declared[index], value, &mut self.zero_dates[index])
                        .ok_or_else(|| batches.misfit(index))?;
                }
                batches.end_row(bytes)?;
            }
            Ok(())
        })
    }

    fn zero_dates(&self) -> &[u64] {
        &self.zero_dates
    }
}

/// `None` if it does not fit.
fn push(column: &mut ColumnBuilder, declared: Declared, value: Value, zero_dates: &mut u64) -> Option<()> {
    let value = match value {
        Value::Bytes(bits) if declared == Declared::MYSQL_TYPE_BIT => {
            Value::UInt(bits.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
        }
        other => other,
    };
    match (&mut column.values, value) {
        (values, Value::NULL) => values.push_null(),
        (Values::Booleans(values), Value::UInt(bit)) => values.append_value(bit != 0),
        (Values::Integers(values), Value::Int(number)) => values.append_value(number),
        (Values::Integers(values), Value::UInt(number)) => values.append_value(number.try_into().ok()?),
        (Values::Integers(values), Value::Date(year, month, day, hour, minute, second, micros)) => {
            let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into());
            let time = date.and_then(|date| date.and_hms_micro_opt(hour.into(), minute.into(), second.into(), micros));
            let unit = if column.column_type == ColumnType::DATE { 86_400_000_000 } else { 1 };
            *zero_dates += u64::from(time.is_none());
            values.append_option(time.map(|time| time.and_utc().timestamp_micros().div_euclid(unit)));
        }
        (Values::Floats(values), Value::Float(number)) => values.append_value(widened(number)),
        (Values::Floats(values), Value::Double(number)) => values.append_value(number),
        (Values::Decimals { values, precision, scale }, Value::Bytes(digits)) => {
            let digits = std::str::from_utf8(&digits).ok()?;
            values.append_value(parse_decimal::<Decimal128Type>(digits, *precision, *scale as i8).ok()?);
        }
        (Values::Bytes(values), Value::Bytes(bytes)) => values.append_value(bytes),
        (Values::Bytes(values), Value::Time(is_negative, days, hours, minutes, seconds, micros)) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            let fraction = if micros > 0 { format!(".{micros:06}") } else { String::new() };
            values.append_value(format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"));
        }
        (Values::Bytes(values), other) => values.append_value(other.as_sql(true).trim_matches('\'')),
        _ => return None,
    }
    Some(())
}
