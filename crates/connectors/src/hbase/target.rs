//! One column family of a table as a target.
//!
//! A pass writes its cells with one timestamp, and removes whatever is older. So a row is replaced without ever being
//! absent, the order of requests does not matter, and one that arrives late or twice changes nothing.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use shardmill_formats::output::{Style, cells};

use super::{Address, Cell, Gateway, KeyRange, Result, Row, Scan, Table, printable};
use crate::rows::{failed, key_texts, on_threads};
use crate::target::{Login, Pass, Refusal, Target};

const USUAL_FAMILY: &str = "d";
/// Every row has this cell, with the dataset's name. It tells a sync's rows from those of others.
const OWNER: &str = "_dataset";
const REQUESTS: usize = 8;
const BODY_BYTES: usize = 2 << 20;
const BODY_ROWS: usize = 1000;
const LONGEST_KEY: usize = i16::MAX as usize;
/// HBase's usual limit.
const LARGEST_CELL: usize = 10 << 20;

pub struct HBase {
    table: Table,
    family: String,
    overwrite: bool,
    pass: Option<Pass>,
    refusals: Vec<Refusal>,
}

impl HBase {
    /// Contacts nothing yet.
    pub fn new(mut address: Address, login: &Login) -> Result<Self> {
        let is_selecting = !address.columns.is_empty() || !address.encodings.is_empty() || address.is_by_cell;
        if is_selecting || address.range != KeyRange::default() {
            return Err(failed(
                "columns, types, layout, start, end and prefix are for loads; use --columns or --where",
            ));
        }
        let connection = &mut address.connection;
        connection.set_password(login.password.clone());
        connection.ca_file = login.ca_file.clone().or(connection.ca_file.take());
        connection.timeout = login.timeout.or(connection.timeout);
        let (table, family) = (Gateway::new(connection)?.table(&address.table)?, address.family);
        let family = family.unwrap_or_else(|| USUAL_FAMILY.to_owned());
        Ok(Self { table, family, overwrite: address.overwrite, pass: None, refusals: Vec::new() })
    }

    fn pass(&self) -> Result<&Pass> {
        self.pass.as_ref().ok_or_else(|| failed("no pass has begun"))
    }

    fn timestamp(&self) -> Result<i64> {
        Ok((self.pass()?.sequence / 1000) as i64)
    }

    fn column(&self, name: &str) -> String {
        format!("{}:{name}", self.family)
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Vec<Vec<u8>>> {
        let key = self.pass()?.table.key_of(rows);
        Ok(match key.first().and_then(|only| only.as_binary_view_opt()).filter(|_| key.len() == 1) {
            Some(bytes) => bytes.iter().map(|key| key.unwrap_or_default().to_vec()).collect(),
            None => key_texts(&key)?.into_iter().map(String::into_bytes).collect(),
        })
    }

    /// Removes the row's cells of earlier passes.
    fn clear(&self, key: &[u8]) -> Result<()> {
        self.table.delete(key, vec![Cell::new(self.family.as_str(), self.timestamp()? - 1, [])])
    }

    /// Looks at every row of the family, and gathers what `inspect` finds.
    fn survey<T: Send>(&self, keys_only: bool, inspect: impl Fn(Row) -> Result<Option<T>> + Sync) -> Result<Vec<T>> {
        let found = on_threads(&self.table.regions(&KeyRange::default())?, REQUESTS, |region| {
            let scan = Scan { range: region.range.clone(), columns: vec![self.family.clone()], keys_only, rows: None };
            let mut found = Vec::new();
            self.table.scan(&scan, |row| inspect(row).map(|finding| found.extend(finding)).map(|()| true))?;
            Ok(found)
        })?;
        Ok(found.into_iter().flatten().collect())
    }

    fn check_owner(&self, dataset: &str) -> Result<()> {
        let owner = self.column(OWNER);
        let checked = self.survey::<()>(false, |row| match row.cell(&owner) {
            Some(cell) if cell.value == dataset.as_bytes() => Ok(None),
            _ => Err(failed(format!(
                "row {} has cells in family {} that no sync of {dataset} wrote; name another family with ?family=, or \
                 add overwrite=true to the address to remove all such cells",
                printable(&row.key),
                self.family
            ))),
        });
        checked.map(drop)
    }

    /// A request is atomic only for each row, so a refused one is halved until the rows at fault are found.
    fn deliver(&self, rows: &[Row]) -> Result<Vec<Refusal>> {
        let answer = self.table.write("", rows)?;
        match (answer.status, rows) {
            (200, _) => Ok(Vec::new()),
            (400 | 413, [row]) => {
                Ok(vec![Refusal { key: printable(&row.key), reason: self.table.gateway.http.problem(&answer) }])
            }
            (400 | 413, _) => {
                let (first, second) = rows.split_at(rows.len() / 2);
                Ok([self.deliver(first)?, self.deliver(second)?].concat())
            }
            _ => Err(self.table.refusal("write to", &answer)),
        }
    }
}

fn unfit(row: &Row) -> Option<String> {
    let too_large = row.cells.iter().find(|cell| cell.value.len() + cell.column.len() + row.key.len() >= LARGEST_CELL);
    match too_large {
        _ if !(1..=LONGEST_KEY).contains(&row.key.len()) => {
            Some(format!("a row's key must have 1 to {LONGEST_KEY} bytes"))
        }
        cell => cell.map(|cell| format!("{} has more than {} MiB", printable(&cell.column), LARGEST_CELL >> 20)),
    }
}

fn present(array: &ArrayRef) -> impl Iterator<Item = usize> {
    (0..array.len()).filter(|&row| array.is_valid(row))
}

impl Target for HBase {
    fn begin(&mut self, pass: &Pass) -> Result<()> {
        (self.pass, self.refusals) = (Some(pass.clone()), Vec::new());
        if pass.table.columns.iter().any(|column| column.name == OWNER) {
            return Err(failed(format!(
                "sync uses the column {OWNER} itself; rename it, or leave it out with --columns"
            )));
        }
        match self.table.families_if_any()? {
            None => self.table.create(&self.family),
            // The gateway would take the whole table offline to add it.
            Some(families) if !families.contains(&self.family) => Err(failed(format!(
                "table {0} has no column family {1}; choose one of {2} with ?family=, or add it in HBase's shell with \
                 alter '{0}', '{1}'",
                self.table.name,
                self.family,
                families.join(", ")
            ))),
            Some(_) if pass.is_full && !self.overwrite => self.check_owner(&pass.table.name),
            Some(_) => Ok(()),
        }
    }

    fn delete(&mut self, rows: &RecordBatch) -> Result<()> {
        let mut keys = self.keys(rows)?;
        keys.retain(|key| (1..=LONGEST_KEY).contains(&key.len()));
        on_threads(&keys, REQUESTS, |key| self.clear(key)).map(drop)
    }

    fn upsert(&mut self, batch: &RecordBatch) -> Result<()> {
        let (pass, timestamp) = (self.pass()?, self.timestamp()?);
        let owner = Cell::new(self.column(OWNER), timestamp, pass.table.name.as_str());
        let mut rows: Vec<_> =
            self.keys(batch)?.into_iter().map(|key| Row { key, cells: vec![owner.clone()] }).collect();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let (column, write) = (self.column(field.name()), cells(field, array, Style::Plain).map_err(failed)?);
            for at in present(array) {
                let mut value = Vec::new();
                match array.as_binary_view_opt() {
                    Some(bytes) => value.extend_from_slice(bytes.value(at)),
                    None => write(at, &mut value),
                }
                rows[at].cells.push(Cell::new(column.as_str(), timestamp, value));
            }
        }
        let (mut refusals, mut bodies, mut bytes) = (Vec::new(), Vec::<Vec<Row>>::new(), 0);
        for row in rows {
            match (unfit(&row), bodies.last_mut()) {
                (Some(reason), _) => refusals.push(Refusal { key: printable(&row.key), reason }),
                (None, Some(body)) if bytes < BODY_BYTES && body.len() < BODY_ROWS => {
                    bytes += row.bytes();
                    body.push(row);
                }
                (None, _) => {
                    bytes = row.bytes();
                    bodies.push(vec![row]);
                }
            }
        }
        refusals.extend(on_threads(&bodies, REQUESTS, |body| self.deliver(body))?.concat());
        if !pass.is_full {
            let is_taken = |row: &&Row| refusals.iter().all(|refusal| refusal.key != printable(&row.key));
            let taken: Vec<_> = bodies.iter().flatten().filter(is_taken).collect();
            on_threads(&taken, REQUESTS, |row| self.clear(&row.key))?;
        }
        self.refusals.extend(refusals);
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<Refusal>> {
        if self.pass()?.is_full {
            let timestamp = self.timestamp()?;
            let hidden = self.survey(true, |row| {
                if row.cells.iter().any(|cell| cell.timestamp < timestamp) {
                    self.clear(&row.key)?;
                }
                let later = row.cells.iter().find(|cell| cell.timestamp > timestamp);
                let reason = |cell: &Cell| format!("{} has a later timestamp than this sync", printable(&cell.column));
                Ok(later.map(|cell| Refusal { key: printable(&row.key), reason: reason(cell) }))
            })?;
            self.refusals.extend(hidden);
        }
        Ok(std::mem::take(&mut self.refusals))
    }

    fn flush(&mut self) -> Result<Option<Vec<Refusal>>> {
        Ok(Some(std::mem::take(&mut self.refusals)))
    }

    fn resumes_full_pass(&self) -> bool {
        true
    }

    fn is_missing(&mut self, _dataset: &str) -> Result<bool> {
        Ok(!self.table.families_if_any()?.is_some_and(|families| families.contains(&self.family)))
    }
}
