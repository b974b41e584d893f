//! A REST gateway on loopback, written from HBase's source, whose quirks can be turned on one by one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::cells::{Bytes, Cell, Table, now};
use crate::loopback::{Connection, listen, read_request};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// Replies have so few cells that rows are split.
    SplitRows,
    /// Now and then a scanner ends early with 204, though never two in a row.
    FalseEnds,
    /// Now and then a scanner moves on, and its reply is lost or is a 500.
    LostReplies,
    /// Now and then a scanner is gone, with 404 or 410.
    LostScanners,
    /// Now and then a request gets 503.
    Busy,
    /// Regions are listed backwards and twice, with a gap, and with the parent of a split.
    MessyRegions,
    /// Now and then a put stores some or all of its rows, and fails.
    PartialPuts,
    /// Scanners and writes get 403, and now and then a stateless scan is cut short.
    ReadOnly,
    /// checkAndPut writes only the checked column, as early versions did.
    OldCheckAndPut,
}

/// Someone else's write, made when a request begins with the text.
pub type Interference = (&'static str, Box<dyn FnMut(&mut BTreeMap<String, Table>) + Send>);

#[derive(Default)]
pub struct State {
    pub tables: BTreeMap<String, Table>,
    pub quirks: Vec<Quirk>,
    /// Those that have had an effect.
    pub shown: Vec<Quirk>,
    pub login: Option<String>,
    pub largest_value: Option<usize>,
    /// Each is used once, in order.
    pub interferences: VecDeque<Interference>,
    /// With the cells to come, the batch size, and the range's end if it will truly reach that.
    pub scanners: HashMap<String, (VecDeque<Cell>, usize, Option<Bytes>)>,
    pub requests: Vec<String>,
    /// How often each kind of fault has had its chance.
    turns: HashMap<String, usize>,
    /// The ends of the ranges in which the last scanner to end did so early.
    cheated: Vec<Bytes>,
}

enum Reply {
    Status(u16),
    Json(Value),
    Created(String),
    Truncated(Value),
    HangUp,
}

pub struct Gateway {
    pub host: String,
    state: Arc<Mutex<State>>,
}

impl Gateway {
    pub fn start() -> Self {
        let (host, state) = listen(serve);
        Self { host, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn url(&self, rest: &str) -> String {
        format!("hbase://{}/{rest}", self.host)
    }

    /// Its regions are on the hosts `node0`, `node1` and so on.
    pub fn create(&self, name: &str, families: &[&str], splits: &[&[u8]]) {
        let mut table = Table::default();
        table.families = families.iter().map(|&family| family.to_owned()).collect();
        table.splits = splits.iter().map(|split| split.to_vec()).collect();
        self.state().tables.insert(name.to_owned(), table);
    }

    pub fn put(&self, table: &str, key: impl AsRef<[u8]>, column: &str, value: impl AsRef<[u8]>) {
        self.state().tables.get_mut(table).unwrap().write(key, column, value);
    }

    pub fn cells(&self, table: &str) -> Vec<Cell> {
        self.state().tables[table].scan(b"", b"", &[])
    }

    /// `KEY=VALUE` for each row that has the column.
    pub fn column(&self, table: &str, column: &str) -> Vec<String> {
        let cells = self.cells(table).into_iter().filter(|cell| cell.column == column.as_bytes());
        cells.map(|cell| format!("{}={}", cell.key.escape_ascii(), cell.value.escape_ascii())).collect()
    }
}

fn serve(mut connection: Connection, state: &Mutex<State>) -> Option<()> {
    loop {
        let (head, body) = read_request(&mut connection)?;
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
        let (request, mut state) = (head.first()?.trim_end_matches(" HTTP/1.1"), state.lock().unwrap());
        let reply = match header("accept: ") {
            _ if state.login.as_deref() != header("authorization: ") => Reply::Status(401),
            Some("application/json") => state.answer(request, &serde_json::from_slice(&body).unwrap_or_default()),
            _ => Reply::Status(406),
        };
        drop(state);
        let (status, location, body) = match reply {
            Reply::Status(status @ 400..) => (status, String::new(), "Trouble\r\njava.io.IOException: no".to_owned()),
            Reply::Status(status) => (status, String::new(), String::new()),
            Reply::Json(body) => (200, String::new(), body.to_string()),
            Reply::Created(path) => (201, format!("location: http://gateway.invalid{path}\r\n"), String::new()),
            Reply::Truncated(body) => {
                (200, String::new(), body.to_string()[..body.to_string().len() * 2 / 3].to_owned())
            }
            Reply::HangUp => return None,
        };
        let response = format!("HTTP/1.1 {status} X\r\n{location}content-length: {}\r\n\r\n{body}", body.len());
        connection.get_mut().write_all(response.as_bytes()).ok()?;
    }
}

fn bytes(text: &Value) -> Bytes {
    STANDARD.decode(text.as_str().unwrap_or_default()).unwrap()
}

/// The gateway reads a URL's text as UTF-8, whatever its bytes were.
fn decoded(text: &str) -> Bytes {
    reqwest::Url::parse(&format!("x:?={text}")).unwrap().query_pairs().next().unwrap().1.as_bytes().to_vec()
}

fn cell_set(cells: &[Cell], piece: usize) -> Value {
    let cell = |cell: &Cell| json!({"column": STANDARD.encode(&cell.column), "timestamp": cell.timestamp, "$": STANDARD.encode(&cell.value)});
    let pieces = cells.chunk_by(|one, other| one.key == other.key).flat_map(|row| row.chunks(piece));
    let row = |cells: &[Cell]| json!({"key": STANDARD.encode(&cells[0].key), "Cell": Value::from_iter(cells.iter().map(cell))});
    json!({"Row": Value::from_iter(pieces.map(row))})
}

impl State {
    fn has(&mut self, quirk: Quirk) -> bool {
        self.now_and_then(quirk, 1)
    }

    fn now_and_then(&mut self, quirk: Quirk, every: usize) -> bool {
        let turn = self.turns.entry(format!("{quirk:?} {every}")).or_default();
        *turn += 1;
        let happens = self.quirks.contains(&quirk) && *turn % every == 1 % every;
        self.shown.extend((happens && !self.shown.contains(&quirk)).then_some(quirk));
        happens
    }

    fn answer(&mut self, request: &str, body: &Value) -> Reply {
        self.requests.push(request.to_owned());
        if let Some((_, mut interfere)) = self.interferences.pop_front_if(|(start, _)| request.starts_with(*start)) {
            interfere(&mut self.tables);
        }
        if self.now_and_then(Quirk::Busy, 29) {
            return Reply::Status(503);
        }
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let parameters =
            |name: &'static str| query.split('&').filter_map(move |pair| pair.strip_prefix(name)).map(decoded);
        let parts: Vec<_> = path.split('/').skip(1).collect();
        let name = parts[0];
        match (method, &parts[1..]) {
            ("POST" | "PUT" | "DELETE", _) if self.has(Quirk::ReadOnly) => Reply::Status(403),
            ("POST", ["schema"]) => {
                assert!(!self.tables.contains_key(name), "this takes a table offline");
                let family = body["ColumnSchema"][0]["name"].as_str().unwrap();
                self.tables.entry(name.to_owned()).or_default().families.push(family.to_owned());
                Reply::Created(path.to_owned())
            }
            _ if !self.tables.contains_key(name) => Reply::Status(404),
            ("GET", ["schema"]) => {
                let families = self.tables[name].families.iter().map(|family| json!({"name": family, "VERSIONS": "3"}));
                Reply::Json(json!({"name": name, "ColumnSchema": Value::from_iter(families)}))
            }
            ("GET", ["regions"]) => self.regions(name),
            ("POST", ["scanner"]) => self.open_scanner(name, body),
            ("GET", ["scanner", id]) => self.advance(id, parameters("c=").next()),
            ("DELETE", ["scanner", id]) => Reply::Status(self.scanners.remove(*id).map_or(404, |_| 200)),
            ("GET", ["*"]) => {
                let [start, end] = ["startrow=", "endrow="].map(|name| parameters(name).next().unwrap_or_default());
                let cells = self.tables[name].scan(&start, &end, &parameters("column=").collect::<Vec<_>>());
                let rows = cell_set(&cells, if self.has(Quirk::SplitRows) { 2 } else { usize::MAX });
                if self.now_and_then(Quirk::ReadOnly, 3) { Reply::Truncated(rows) } else { Reply::Json(rows) }
            }
            ("GET", [key, columns]) => {
                let (key, table, columns) =
                    (decoded(key), &self.tables[name], Vec::from_iter(columns.split(',').map(decoded)));
                let cells = table.scan(&key, &[&key[..], &[0]].concat(), &columns);
                let is_found = !cells.is_empty() && columns.iter().all(|column| table.has_family(column));
                if is_found { Reply::Json(cell_set(&cells, usize::MAX)) } else { Reply::Status(404) }
            }
            ("PUT", [_]) => self.write(name, query, body),
            _ => Reply::Status(400),
        }
    }

    fn regions(&mut self, name: &str) -> Reply {
        let bounds = [&[Vec::new()], &self.tables[name].splits[..], &[Vec::new()]].concat();
        let region = |first: usize, last: usize, id: u64| {
            let [start, end] = [first, last].map(|bound| STANDARD.encode(&bounds[bound]));
            json!({"id": id, "startKey": start, "endKey": end, "location": format!("node{first}.example:16020")})
        };
        let mut regions: Vec<_> = (1..bounds.len()).map(|last| region(last - 1, last, 2)).collect();
        if regions.len() > 2 && self.has(Quirk::MessyRegions) {
            regions.pop();
            regions = [regions.clone(), vec![region(0, 2, 1)], regions].concat().into_iter().rev().collect();
        }
        Reply::Json(json!({"name": name, "Region": regions}))
    }

    fn open_scanner(&mut self, name: &str, body: &Value) -> Reply {
        assert!(body["maxVersions"] == 1 && body["batch"].is_u64(), "these default to unlimited");
        let (table, columns) =
            (&self.tables[name], Vec::from_iter(body["column"].as_array().unwrap().iter().map(bytes)));
        let end = bytes(&body["endRow"]);
        let mut cells = table.scan(&bytes(&body["startRow"]), &end, &columns);
        cells.retain(|_| columns.iter().all(|column| table.has_family(column)));
        if body["filter"] == r#"{"type":"KeyOnlyFilter"}"# {
            cells.iter_mut().for_each(|cell| cell.value.clear());
        }
        let cheats = !self.cheated.contains(&end) && !cells.is_empty() && self.has(Quirk::FalseEnds);
        if cheats {
            cells.truncate(if self.now_and_then(Quirk::FalseEnds, 3) { 0 } else { cells.len() / 2 });
            self.cheated.push(end.clone());
        }
        let id = format!("s{}", self.requests.len());
        self.scanners
            .insert(id.clone(), (cells.into(), body["batch"].as_u64().unwrap() as usize, (!cheats).then_some(end)));
        Reply::Created(format!("/{name}/scanner/{id}"))
    }

    fn advance(&mut self, id: &str, count: Option<Bytes>) -> Reply {
        if self.now_and_then(Quirk::LostScanners, 17) {
            self.scanners.remove(id);
            return Reply::Status(if self.now_and_then(Quirk::LostScanners, 2) { 404 } else { 410 });
        }
        let count = count.map(|count| str::from_utf8(&count).unwrap().parse().unwrap());
        let count = if self.has(Quirk::SplitRows) { Some(7) } else { count };
        let Some((cells, batch, end)) = self.scanners.get_mut(id) else { return Reply::Status(404) };
        let cells: Vec<_> = cells.drain(..cells.len().min(count.unwrap_or(*batch))).collect();
        let end = end.clone();
        match self.now_and_then(Quirk::LostReplies, 13) {
            true if self.now_and_then(Quirk::LostReplies, 2) => Reply::HangUp,
            true => Reply::Status(500),
            false if cells.is_empty() => {
                self.cheated.retain(|other| Some(other) != end.as_ref());
                Reply::Status(204)
            }
            false => Reply::Json(cell_set(&cells, usize::MAX)),
        }
    }

    fn write(&mut self, name: &str, query: &str, body: &Value) -> Reply {
        let rows = body["Row"].as_array().unwrap();
        let cells_of = |row: &Value| {
            let cell = |cell: &Value| Cell {
                key: bytes(&row["key"]),
                column: bytes(&cell["column"]),
                timestamp: cell["timestamp"].as_i64().unwrap_or_else(now),
                value: bytes(&cell["$"]),
            };
            row["Cell"].as_array().unwrap().iter().map(cell).collect::<Vec<_>>()
        };
        let (fails, is_old) = (self.now_and_then(Quirk::PartialPuts, 5), self.has(Quirk::OldCheckAndPut));
        let stored = if fails { rows.len().div_ceil(2) } else { rows.len() };
        let (mut cells, table) =
            (Vec::from_iter(rows[..stored].iter().flat_map(cells_of)), self.tables.get_mut(name).unwrap());
        if cells
            .iter()
            .any(|cell| cell.key.is_empty() || self.largest_value.is_some_and(|most| cell.value.len() > most))
        {
            return Reply::Status(400);
        } else if cells.iter().any(|cell| !table.has_family(&cell.column)) {
            return Reply::Status(404);
        }
        if !query.is_empty() {
            let expected = cells.pop().unwrap();
            let is_checked = |cell: &Cell| cell.column == expected.column;
            if rows.len() != 1 || (query == "check=put" && !cells.iter().any(is_checked)) {
                return Reply::Status(400);
            } else if table.cell(&expected.key, &expected.column).map(|cell| cell.value).unwrap_or_default()
                != expected.value
            {
                return Reply::Status(304);
            }
            cells.retain(|cell| !is_old || query != "check=put" || is_checked(cell));
        }
        for cell in cells {
            if query == "check=delete" {
                table.delete(&cell.key, &cell.column, cell.timestamp)
            } else {
                table.put(cell)
            }
        }
        Reply::Status(if fails { 503 } else { 200 })
    }
}
