//! The gateway's requests, other than scans. Every write names its timestamps, so repeating one changes nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::address::is_name;
use super::cells::CellSet;
use super::regions::tile;
use super::{Cell, Connection, Error, KeyRange, PASSWORD_VARIABLE, Region, Result, Row, Scan};
use crate::http::{Answer, Http, JSON};
use crate::rows::failed;
use crate::target::Login;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');
/// In a path, the gateway takes keys that begin with these for something else.
const RESOURCES: [&str; 5] = ["exists", "regions", "scanner", "schema", "multiget"];
/// A qualifier that no row has. A check that it is empty always passes.
const ABSENT: &str = "\0absent";
const LONGEST_EXPLANATION: usize = 300;

pub struct Gateway {
    pub(super) http: Http,
    /// It has refused a scanner, as a read-only one does.
    pub(super) is_stateless: AtomicBool,
}

#[derive(Clone)]
pub struct Table {
    pub(super) gateway: Arc<Gateway>,
    pub name: String,
}

pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Errors are plain text, often followed by a Java stack trace.
fn explain(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('<'));
    lines.take(2).collect::<Vec<_>>().join(": ").chars().filter(|c| !c.is_control()).take(LONGEST_EXPLANATION).collect()
}

impl Gateway {
    /// Contacts nothing yet.
    pub fn new(connection: &Connection) -> Result<Arc<Self>> {
        let Connection { servers, ca_file, timeout, retry_for } = connection.clone();
        let password = servers.password.clone().or_else(|| std::env::var(PASSWORD_VARIABLE).ok());
        let http = Http::new(&servers, &Login { password, ca_file, timeout }, None, retry_for, explain)?;
        Ok(Arc::new(Self { http, is_stateless: AtomicBool::new(false) }))
    }

    pub fn table(self: &Arc<Self>, name: &str) -> Result<Table> {
        let table = is_name(name).then(|| Table { gateway: self.clone(), name: name.to_owned() });
        table.ok_or_else(|| failed(format!("{name:?} cannot be the name of a table")))
    }
}

impl Table {
    pub(super) fn path(&self, rest: &str) -> String {
        format!("/{}/{rest}", escaped(&self.name))
    }

    pub(super) fn send(&self, method: Method, rest: &str, body: impl Into<Bytes>) -> Result<Answer> {
        self.gateway.http.send(method, &self.path(rest), JSON, body.into())
    }

    pub(super) fn refusal(&self, action: &str, answer: &Answer) -> Error {
        let advice = match answer.status {
            401 => "; check the user and password",
            403 => "; the gateway is read-only, or this user lacks the right",
            404 => "; check that the table and its column families exist",
            _ => "",
        };
        let problem = self.gateway.http.problem(answer);
        failed(format!("the gateway refused to {action} table {}: {problem}{advice}", self.name))
    }

    /// `None` for what does not exist.
    fn find<T: DeserializeOwned>(&self, rest: &str) -> Result<Option<T>> {
        let answer = self.send(Method::GET, rest, "")?;
        let foreign = |_| failed("the answer is not that of an HBase REST gateway; check the port");
        match answer.status {
            200 => serde_json::from_slice(&answer.body).map_err(foreign),
            404 => Ok(None),
            _ => Err(self.refusal("read", &answer)),
        }
    }

    fn missing(&self) -> Error {
        failed(format!("the gateway has no table {}", self.name))
    }

    /// `None` if there is no such table.
    pub(super) fn families_if_any(&self) -> Result<Option<Vec<String>>> {
        #[derive(Deserialize)]
        struct Schema {
            #[serde(rename = "ColumnSchema")]
            families: Vec<Family>,
        }
        #[derive(Deserialize)]
        struct Family {
            name: String,
        }
        let schema = self.find::<Schema>("schema")?;
        Ok(schema.map(|schema| schema.families.into_iter().map(|family| family.name).collect()))
    }

    /// A read of a family that is not among these looks like one of an empty table.
    pub fn families(&self) -> Result<Vec<String>> {
        self.families_if_any()?.ok_or_else(|| self.missing())
    }

    /// On a table that exists, this would take it offline.
    pub(super) fn create(&self, family: &str) -> Result<()> {
        let schema = json!({"name": self.name, "ColumnSchema": [{"name": family}]});
        // Unlike PUT, POST keeps the other families of a table that someone has made meanwhile.
        let answer = self.send(Method::POST, "schema", schema.to_string())?;
        if matches!(answer.status, 200 | 201 | 304) { Ok(()) } else { Err(self.refusal("create", &answer)) }
    }

    /// In order, and with every key of `wanted` once, also if regions split or merge at any time.
    pub fn regions(&self, wanted: &KeyRange) -> Result<Vec<Region>> {
        #[derive(Deserialize)]
        struct Listing {
            #[serde(rename = "Region", default)]
            regions: Vec<Region>,
        }
        let mut regions = tile(self.find::<Listing>("regions")?.ok_or_else(|| self.missing())?.regions);
        regions.retain_mut(|region| region.range.within(wanted).map(|common| region.range = common).is_some());
        Ok(regions)
    }

    /// The row's cells in these families and columns, as of one moment. A row that does not exist has none.
    pub fn get(&self, key: &[u8], columns: &[String]) -> Result<Row> {
        let is_plain =
            |key: &&str| is_name(key) && key.is_ascii() && !RESOURCES.iter().any(|name| key.starts_with(name));
        let mut found = None;
        if let Some(key) = std::str::from_utf8(key).ok().filter(is_plain) {
            let columns: Vec<_> = columns.iter().map(|column| escaped(column)).collect();
            let rows = self.find::<CellSet<Vec<Row>>>(&format!("{key}/{}?v=1", columns.join(",")))?;
            found = rows.and_then(|set| set.rows.into_iter().next());
        } else {
            let scan = Scan { range: KeyRange::only(key), columns: columns.to_vec(), ..Scan::default() };
            self.scan(&scan, |row| {
                found = Some(row);
                Ok(true)
            })?;
        }
        Ok(found.unwrap_or_else(|| Row { key: key.to_vec(), cells: Vec::new() }))
    }

    /// Keys go in the body, since a path cannot hold every key, and some would name the table's schema.
    pub(super) fn write(&self, query: &str, rows: &[Row]) -> Result<Answer> {
        self.send(Method::PUT, &format!("row{query}"), serde_json::to_vec(&CellSet { rows }).map_err(failed)?)
    }

    fn write_checked(&self, query: &str, key: &[u8], cells: Vec<Cell>) -> Result<bool> {
        let answer = self.write(query, &[Row { key: key.to_vec(), cells }])?;
        match answer.status {
            200 | 304 => Ok(answer.status == 200),
            _ => Err(self.refusal("write to", &answer)),
        }
    }

    pub fn put(&self, key: &[u8], cells: Vec<Cell>) -> Result<()> {
        self.write_checked("", key, cells).map(drop)
    }

    /// Writes the cells at once, if the column of `expected` still has its value; an empty one matches none.
    /// The gateway insists on writing that column, so unless it is among `cells` it is written as it was.
    ///
    /// `false` may also mean that an attempt whose answer was lost has written them.
    pub fn check_and_put(&self, key: &[u8], mut cells: Vec<Cell>, expected: &Cell) -> Result<bool> {
        if cells.iter().all(|cell| cell.column != expected.column) {
            cells.push(expected.clone());
        }
        cells.push(expected.clone());
        self.write_checked("?check=put", key, cells)
    }

    /// Each of `marks` removes its column's version of exactly that time or, if it names only a family, all of the
    /// family's cells up to that time. Nothing is removed at a later time, so no later write is lost.
    pub fn delete(&self, key: &[u8], mut marks: Vec<Cell>) -> Result<()> {
        let Some(first) = marks.first() else { return Ok(()) };
        let family = first.column.split(|&byte| byte == b':').next().unwrap_or_default();
        // Only a checked delete takes its key in the body.
        marks.push(Cell::new([family, b":", ABSENT.as_bytes()].concat(), 0, []));
        let is_done = self.write_checked("?check=delete", key, marks)?;
        is_done.then_some(()).ok_or_else(|| failed(format!("the gateway declined a delete in table {}", self.name)))
    }
}
