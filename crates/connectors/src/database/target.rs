//! Keeps a table equal to a dataset.
//!
//! A pass fills two temporary tables in bulk and applies them in one transaction, so readers see whole versions.

use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;

use super::address::Product;
use super::render::{Dialect, Row};
use super::{Address, Error, Problem, Result, mysql, postgres};
use crate::target::{Login, Pass, Refusal, Target, TargetError, TargetResult};

/// The comment of a table that was made here. Only in such a one are types changed and unknown rows removed.
const OWN_COMMENT: &str = "Kept up to date by shardmill sync";
const UPSERTS: &str = "shardmill_upserts";
const DELETES: &str = "shardmill_deletes";
const NEEDS_FULL: &str = "a column changes its type, so sync with --full";
/// PostgreSQL would cut a longer one short without a word.
const LONGEST_NAME: usize = 63;

pub(super) trait Session: Send {
    /// The rows as text, in which NULL is empty.
    fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Returns how many rows it has changed.
    fn change(&mut self, sql: &str) -> Result<u64>;

    fn insert(&mut self, table: &str, rows: Vec<Row>) -> Result<()>;
}

/// Picks a table's rows out of MySQL's `information_schema`.
pub(super) fn in_catalog(table: &[String]) -> String {
    let mut parts = table.iter().rev().map(|part| mysql::literal(part));
    let (name, schema) = (parts.next().unwrap_or_default(), parts.next().unwrap_or("database()".into()));
    format!("table_schema = {schema} AND table_name = {name}")
}

impl From<Error> for TargetError {
    fn from(error: Error) -> Self {
        match error.problem {
            Problem::Unavailable(_) => Self::Unavailable(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// The table is the one that the address names, or else has the dataset's name. Nothing is contacted yet.
pub fn target(url: &str, login: &Login) -> TargetResult<Box<dyn Target>> {
    let mut address = Address::new(url, Path::new(""))?;
    if address.query.is_some() || address.watermark.is_some() {
        return Err(address.error(Problem::Usage("a target takes no query and no watermark".into())).into());
    }
    address.password = login.password.clone().or(address.password);
    address.ca_file = login.ca_file.clone().or(address.ca_file);
    Ok(Box::new(Database { address, timeout: login.timeout, writing: None }))
}

fn table_of(address: &Address, dataset: &str) -> Vec<String> {
    if address.table.is_empty() { vec![dataset.to_owned()] } else { address.table.clone() }
}

fn connect(address: &Address, timeout: Option<Duration>) -> Result<Box<dyn Session>> {
    Ok(match address.product {
        Product::Postgres => Box::new(postgres::Connection::open(address, timeout, "BEGIN")?),
        Product::Mysql => Box::new(mysql::Connection::open(address, timeout)?),
    })
}

struct Database {
    address: Address,
    timeout: Option<Duration>,
    /// Dropping it closes its connection, which undoes the pass.
    writing: Option<Writing>,
}

impl Database {
    fn with<T>(&mut self, work: impl FnOnce(&mut Writing) -> Result<T>) -> TargetResult<T> {
        let writing = self.writing.as_mut().ok_or_else(|| Problem::Usage("no pass has begun".into()));
        writing.and_then(work).map_err(|problem| {
            self.writing = None;
            self.address.error(problem).into()
        })
    }
}

impl Target for Database {
    fn is_missing(&mut self, dataset: &str) -> TargetResult<bool> {
        let (product, table) = (self.address.product, table_of(&self.address, dataset));
        let sql = match product {
            Product::Postgres => {
                format!(
                    "SELECT relname FROM pg_class WHERE oid = to_regclass({})",
                    postgres::literal(&product.quote_table(&table))
                )
            }
            Product::Mysql => format!("SELECT table_name FROM information_schema.tables WHERE {}", in_catalog(&table)),
        };
        let found = connect(&self.address, self.timeout).and_then(|mut session| session.ask(&sql));
        Ok(found.map_err(|problem| self.address.error(problem))?.is_empty())
    }
    fn begin(&mut self, pass: &Pass) -> TargetResult<()> {
        self.writing = None;
        let writing = Writing::begin(&self.address, self.timeout, pass);
        self.writing = Some(writing.map_err(|problem| self.address.error(problem))?);
        Ok(())
    }

    fn delete(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        self.with(|writing| {
            // A key that would be refused was never there.
            let (keys, _) = writing.render(rows, &writing.pass.table.key)?;
            writing.session.insert(DELETES, keys)
        })
    }

    fn upsert(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        self.with(|writing| {
            let (rows, refusals) = writing.render(rows, &Vec::from_iter(0..rows.num_columns()))?;
            writing.refusals.extend(refusals);
            writing.session.insert(UPSERTS, rows)
        })
    }

    fn finish(&mut self) -> TargetResult<Vec<Refusal>> {
        self.with(Writing::apply)?;
        Ok(self.writing.take().map(|writing| writing.refusals).unwrap_or_default())
    }
}

struct Writing {
    session: Box<dyn Session>,
    dialect: Dialect,
    pass: Pass,
    /// Quoted, as are the `names` and the `key`.
    table: String,
    names: Vec<String>,
    key: Vec<String>,
    may_purge: bool,
    /// A column has been cleared.
    needs_every_row: bool,
    refusals: Vec<Refusal>,
}

impl Writing {
    fn begin(address: &Address, timeout: Option<Duration>, pass: &Pass) -> Result<Self> {
        let (product, columns) = (address.product, &pass.table.columns);
        let parts = table_of(address, &pass.table.name);
        if let Some(name) =
            parts.iter().chain(columns.iter().map(|column| &column.name)).find(|name| name.len() > LONGEST_NAME)
        {
            return Err(Problem::Usage(format!(
                "{name:?} is longer than {LONGEST_NAME} bytes; rename it or leave it out"
            )));
        }
        let mut session = connect(address, timeout)?;
        let is_mariadb = session.ask("SELECT version()")?.concat().concat().contains("MariaDB");
        let names: Vec<_> = columns.iter().map(|column| product.quote(&column.name)).collect();
        let mut writing = Self {
            session,
            dialect: Dialect { product, is_mariadb, key_columns: pass.table.key.len() },
            pass: pass.clone(),
            table: product.quote_table(&parts),
            key: pass.table.key.iter().map(|&position| names[position].clone()).collect(),
            names,
            may_purge: address.overwrite,
            needs_every_row: false,
            refusals: Vec::new(),
        };
        if product == Product::Mysql {
            // A value that does not fit must fail, not be cut to size.
            writing.session.ask("SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'")?;
        }
        writing.may_purge |= writing.shape_table(&parts)?;
        let (table, key) = (&writing.table, writing.key.join(", "));
        for (name, columns) in [(UPSERTS, writing.names.join(", ")), (DELETES, key.clone())] {
            let options = match product {
                Product::Postgres => "ON COMMIT DROP".to_owned(),
                Product::Mysql if name == UPSERTS => format!("(PRIMARY KEY ({key}))"),
                Product::Mysql => String::new(),
            };
            writing
                .session
                .ask(&format!("CREATE TEMPORARY TABLE {name} {options} AS SELECT {columns} FROM {table} LIMIT 0"))?;
        }
        if product == Product::Mysql {
            writing.session.ask("BEGIN")?;
        }
        Ok(writing)
    }

    /// Creates the table, or gives it the dataset's columns. Returns whether it was made here.
    fn shape_table(&mut self, parts: &[String]) -> Result<bool> {
        let Self { session, dialect, pass, table, names, key, .. } = self;
        let is_postgres = dialect.product == Product::Postgres;
        let found = session.ask(&match dialect.product {
            Product::Postgres => format!(
                "SELECT attname, format_type(atttypid, atttypmod), obj_description(attrelid, 'pg_class') \
                 FROM pg_attribute WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped",
                postgres::literal(table)
            ),
            Product::Mysql => format!(
                "SELECT column_name, replace(column_type, 'bigint(20)', 'bigint'), \
                 (SELECT table_comment FROM information_schema.tables WHERE {0}) FROM information_schema.columns WHERE {0}",
                in_catalog(parts)
            ),
        })?;
        let is_own = found.first().is_none_or(|column| column[2] == OWN_COMMENT);
        let (mut changes, mut retyped) = (Vec::new(), Vec::new());
        for (column, name) in pass.table.columns.iter().zip(names.iter()) {
            let wanted = dialect.type_name(column.column_type, key.contains(name));
            let is_same = |other: &str| {
                other == column.name || !is_postgres && other.to_lowercase() == column.name.to_lowercase()
            };
            changes.push(match found.iter().find(|other| is_same(&other[0])) {
                None if found.is_empty() => format!("{name} {wanted}"),
                None => format!("ADD COLUMN {name} {wanted}"),
                Some(other) if other[1] == wanted || !is_own => continue,
                Some(_) => {
                    retyped.push((name.clone(), wanted));
                    continue;
                }
            });
        }
        let changes = changes.join(", ");
        if found.is_empty() {
            // Keys that differ in letter case, accents or trailing spaces are different keys.
            let collation = if dialect.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
            let rest = match dialect.product {
                Product::Postgres => format!("; COMMENT ON TABLE {table} IS '{OWN_COMMENT}'"),
                Product::Mysql => format!(" CHARACTER SET utf8mb4 COLLATE {collation} COMMENT '{OWN_COMMENT}'"),
            };
            session.ask(&format!("CREATE TABLE {table} ({changes}, PRIMARY KEY ({})){rest}", key.join(", ")))?;
        } else if !changes.is_empty() {
            session.ask(&format!("ALTER TABLE {table} {changes}"))?;
        }
        for (name, wanted) in retyped {
            self.retype(&name, &wanted)?;
        }
        Ok(is_own)
    }

    /// Old values that do not fit, as after a rollback, are cleared: a pass that changes a type sends every row.
    fn retype(&mut self, name: &str, wanted: &str) -> Result<()> {
        let (table, is_postgres) = (&self.table, self.dialect.product == Product::Postgres);
        let alter = format!("ALTER TABLE {table} ALTER COLUMN {name} TYPE {wanted} USING");
        let modify = format!("ALTER TABLE {table} MODIFY COLUMN {name} {wanted}");
        let convert =
            if is_postgres { format!("SAVEPOINT retype; {alter} {name}::text::{wanted}") } else { modify.clone() };
        let clear = match self.session.ask(&convert) {
            Err(Problem::Refused(why)) if self.key.iter().any(|part| part == name) => {
                return Err(Problem::Refused(format!(
                    "its key cannot become {wanted}: {why}; drop the table and use --full"
                )));
            }
            Err(Problem::Refused(_)) if is_postgres => vec!["ROLLBACK TO retype".into(), format!("{alter} NULL")],
            // MySQL commits a change of type at once, so it could not be undone if rows were then missing.
            Err(Problem::Refused(_)) if self.pass.is_full => vec![format!("UPDATE {table} SET {name} = NULL"), modify],
            Err(Problem::Refused(why)) => return Err(Problem::Refused(format!("{why}; {NEEDS_FULL}"))),
            other => return other.map(drop),
        };
        self.needs_every_row = true;
        clear.iter().try_for_each(|sql| self.session.ask(sql).map(drop))
    }

    /// The columns at these `positions`, of the rows that the database can take.
    fn render(&self, batch: &RecordBatch, positions: &[usize]) -> Result<(Vec<Row>, Vec<Refusal>)> {
        let table = &self.pass.table;
        let mut rows: Vec<Result<Row, String>> = vec![Ok(Vec::new()); batch.num_rows()];
        for position in positions {
            let column = &table.columns[*position];
            let cells =
                self.dialect.cells(batch.column(*position), column.column_type, table.key.contains(position))?;
            for (row, cell) in rows.iter_mut().zip(cells) {
                match (row.as_mut(), cell) {
                    (Ok(row), Ok(cell)) => row.push(cell),
                    (_, Err(why)) => *row = Err(format!("{:?} {why}, which the database cannot store", column.name)),
                    (Err(_), Ok(_)) => {}
                }
            }
        }
        let (key, mut refusals) = (table.key_of(batch), Vec::new());
        for (index, reason) in rows.iter().enumerate().filter_map(|(index, row)| Some((index, row.as_ref().err()?))) {
            let parts = key.iter().map(|part| array_value_to_string(part, index)).collect::<Result<Vec<_>, _>>()?;
            refusals.push(Refusal { key: parts.join(", "), reason: reason.clone() });
        }
        Ok((rows.into_iter().flatten().collect(), refusals))
    }

    /// It matches by the dataset's key alone, so a table's other unique indexes can never redirect a row.
    fn apply(&mut self) -> Result<()> {
        let Self { session, table, names, key, .. } = self;
        let list = |names: &[String], item: &dyn Fn(&String) -> String, joint| {
            names.iter().map(item).collect::<Vec<_>>().join(joint)
        };
        let same_key = list(key, &|name| format!("t.{name} = s.{name}"), " AND ");
        let others: Vec<_> = names.iter().filter(|name| !key.contains(name)).cloned().collect();
        let (delete, update, delete_from) = match self.dialect.product {
            Product::Postgres => {
                session.ask(&format!("ANALYZE {UPSERTS}; ANALYZE {DELETES}"))?;
                let set = list(&others, &|name| format!("{name} = s.{name}"), ", ");
                let delete = format!("DELETE FROM {table} t USING {DELETES} s WHERE {same_key}");
                (delete, format!("UPDATE {table} t SET {set} FROM {UPSERTS} s WHERE {same_key}"), "DELETE FROM")
            }
            Product::Mysql => {
                let set = list(&others, &|name| format!("t.{name} = s.{name}"), ", ");
                let delete = format!("DELETE t FROM {table} t JOIN {DELETES} s ON {same_key}");
                (delete, format!("UPDATE {table} t JOIN {UPSERTS} s ON {same_key} SET {set}"), "DELETE t FROM")
            }
        };
        session.change(&delete)?;
        if self.pass.is_full || self.needs_every_row {
            let purge =
                format!("{delete_from} {table} t WHERE NOT EXISTS (SELECT 1 FROM {UPSERTS} s WHERE {same_key})");
            if let strangers @ 1.. = session.change(&purge)?
                && !(self.may_purge && self.pass.is_full)
            {
                session.ask("ROLLBACK")?;
                if !self.pass.is_full {
                    return Err(Problem::Refused(NEEDS_FULL.into()));
                }
                return Err(Problem::Refused(format!(
                    "the table was not made by sync, and {strangers} of its rows are not in the dataset; \
                     name another table, or add overwrite=true to the address to remove those rows"
                )));
            }
        }
        if !others.is_empty() {
            session.change(&update)?;
        }
        let names = names.join(", ");
        let absent = format!("NOT EXISTS (SELECT 1 FROM {table} t WHERE {same_key})");
        session.change(&format!("INSERT INTO {table} ({names}) SELECT {names} FROM {UPSERTS} s WHERE {absent}"))?;
        session.ask("COMMIT").map(drop)
    }
}
