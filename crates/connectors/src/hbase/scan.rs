//! Reads a range of a table, giving each row once and whole, whatever becomes of the scanners.
//!
//! A row may be split across replies, so it is held until another key arrives. A scanner that fails is never asked
//! again, as it may have moved on: a new one starts after the last whole row. The gateway also reports most of its own
//! failures as the end of the range, so an end counts only if a new scanner finds the same.

use std::io::{self, BufRead, BufReader};
use std::sync::atomic::Ordering;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::cells::CellSet;
use super::gateway::escaped;
use super::{Error, KeyRange, Result, Row, Table};
use crate::http::{Answer, JSON, is_temporary};
use crate::rows::failed;

const FIRST_CELLS: usize = 64;
const MOST_CELLS: usize = 20_000;
const REPLY_BYTES: usize = 4 << 20;
const USUAL_ROWS: usize = 1000;
/// Finding nothing, or less than before, is what a failing gateway does, so it takes more to be believed.
const SHORT_ENDS: usize = 3;
const PAUSE_BEFORE_LAST_LOOK: Duration = Duration::from_millis(20);
/// A table that grows at its end would be followed for ever. So many ends that show only new rows are enough.
const MOVING_ENDS: usize = 20;

#[derive(Clone, Default)]
pub struct Scan {
    pub range: KeyRange,
    /// Families, or `family:qualifier`. None means all.
    pub columns: Vec<String>,
    /// Values are not needed, and may be empty.
    pub keys_only: bool,
    /// How many rows the gateway fetches at a time.
    pub rows: Option<usize>,
}

/// Why a scanner was given up before its end.
enum Break {
    /// Another may get further.
    Lost(String),
    Fatal(Error),
    Enough,
}

impl From<Error> for Break {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

struct Assembly<'a> {
    /// What follows the last whole row.
    rest: KeyRange,
    held: Option<Row>,
    take: &'a mut dyn FnMut(Row) -> Result<bool>,
    /// The oldest timestamp that the present scanner has shown.
    oldest: i64,
}

impl Assembly<'_> {
    fn add(&mut self, piece: Row) -> Result<(), Break> {
        self.oldest = piece.cells.iter().fold(self.oldest, |oldest, cell| oldest.min(cell.timestamp));
        match &mut self.held {
            Some(held) if held.key == piece.key => held.cells.extend(piece.cells),
            _ if piece.key < self.rest.start => {}
            held => {
                if let Some(whole) = held.replace(piece) {
                    self.rest.start = KeyRange::only(&whole.key).end;
                    (self.take)(whole)?.then_some(()).ok_or(Break::Enough)?;
                }
            }
        }
        Ok(())
    }
}

/// Dropping it frees the scanner, which would otherwise stay in the gateway's memory.
struct Scanner<'a> {
    table: &'a Table,
    host: usize,
    path: String,
}

impl Scanner<'_> {
    fn ask(&self, method: Method, query: &str) -> Result<Answer, String> {
        self.table.gateway.http.send_once(self.host, method, &format!("{}{query}", self.path), JSON, Bytes::new())
    }
}

impl Drop for Scanner<'_> {
    fn drop(&mut self) {
        (0..3).any(|_| !self.ask(Method::DELETE, "").is_ok_and(|answer| is_temporary(answer.status)));
    }
}

impl Table {
    /// Gives the rows to `take` in order, until that returns `false`. They are not of one moment.
    pub fn scan(&self, scan: &Scan, mut take: impl FnMut(Row) -> Result<bool>) -> Result<()> {
        let mut rows = Assembly { rest: scan.range.clone(), held: None, take: &mut take, oldest: 0 };
        let (began, mut backoff) = (chrono::Utc::now().timestamp_millis(), None);
        let (mut furthest, mut last_end, mut same_ends, mut moving_ends) = (None, None, 0, 0);
        loop {
            let start = rows.rest.start.clone();
            (rows.held, rows.oldest) = (None, i64::MAX);
            match self.run_scanner(scan, &mut rows) {
                Ok(()) => {}
                Err(Break::Enough) => return Ok(()),
                Err(Break::Fatal(error)) => return Err(error),
                Err(Break::Lost(problem)) => {
                    backoff = backoff.filter(|_| rows.rest.start == start);
                    let problem = format!("a scan of table {} failed: {problem}", self.name);
                    backoff.get_or_insert_with(|| self.gateway.http.backoff()).wait(&problem)?;
                    continue;
                }
            }
            let end = rows.held.as_ref().map(|row| (row.key.clone(), row.cells.len()));
            same_ends = if end == last_end { same_ends + 1 } else { 1 };
            moving_ends = if rows.held.is_some() && rows.oldest >= began { moving_ends + 1 } else { 0 };
            if (end.is_some() && end == furthest) || same_ends == SHORT_ENDS || moving_ends == MOVING_ENDS {
                return rows.held.take().map_or(Ok(()), |last| (rows.take)(last).map(drop));
            } else if same_ends == SHORT_ENDS - 1 {
                std::thread::sleep(PAUSE_BEFORE_LAST_LOOK);
            }
            (furthest, last_end, backoff) = (furthest.max(end.clone()), end, None);
        }
    }

    fn run_scanner(&self, scan: &Scan, rows: &mut Assembly) -> Result<(), Break> {
        let Some(scanner) = self.open_scanner(scan, &rows.rest)? else { return self.stream(scan, rows) };
        // Cells may be counters or images, so the number in a reply follows their size.
        let mut cells = FIRST_CELLS;
        loop {
            let answer = scanner.ask(Method::GET, &format!("?c={cells}")).map_err(Break::Lost)?;
            match answer.status {
                200 => {}
                204 => return Ok(()),
                401 | 403 => return Err(self.refusal("scan", &answer).into()),
                _ => return Err(Break::Lost(self.gateway.http.problem(&answer))),
            }
            let reply: CellSet<Vec<Row>> = serde_json::from_slice(&answer.body).map_err(damaged)?;
            if reply.rows.is_empty() {
                return Ok(());
            }
            cells = (cells * REPLY_BYTES / answer.body.len()).clamp(1, MOST_CELLS.min(cells * 8));
            reply.rows.into_iter().try_for_each(|piece| rows.add(piece))?;
        }
    }

    /// `None` if the gateway keeps no scanners.
    fn open_scanner(&self, scan: &Scan, range: &KeyRange) -> Result<Option<Scanner<'_>>> {
        if self.gateway.is_stateless.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let mut request = json!({
            "startRow": STANDARD.encode(&range.start),
            "endRow": STANDARD.encode(&range.end),
            "column": scan.columns.iter().map(|column| STANDARD.encode(column)).collect::<Vec<_>>(),
            "batch": USUAL_ROWS,
            "caching": scan.rows.unwrap_or(USUAL_ROWS),
            "maxVersions": 1,
        });
        if scan.keys_only {
            request["filter"] = json!({"type": "KeyOnlyFilter"}).to_string().into();
        }
        let answer = self.send(Method::POST, "scanner", request.to_string())?;
        // Behind a proxy the location names a host that cannot be reached, and the login must go to no other anyway.
        match (answer.status, answer.location.as_ref().and_then(|location| location.rsplit('/').next())) {
            (201, Some(id)) if !id.is_empty() => Ok(Some(Scanner {
                table: self,
                host: answer.host,
                path: self.path(&format!("scanner/{}", escaped(id))),
            })),
            (201, _) => Err(failed("the gateway did not say where its scanner is")),
            (403, _) => {
                self.gateway.is_stateless.store(true, Ordering::Relaxed);
                Ok(None)
            }
            _ => Err(self.refusal("scan", &answer)),
        }
    }

    /// A scan in one request. Its bounds must be text, so it may begin early, and is cut off at the end.
    fn stream(&self, scan: &Scan, rows: &mut Assembly) -> Result<(), Break> {
        let start = rows.rest.start.utf8_chunks().next().map_or("", |chunk| chunk.valid()).trim_end_matches('\0');
        let end = std::str::from_utf8(&rows.rest.end).ok().filter(|end| !end.contains('\0')).unwrap_or_default();
        let mut path = self.path(&format!("*?maxversions=1&startrow={}&endrow={}", escaped(start), escaped(end)));
        path.extend(scan.columns.iter().map(|column| format!("&column={}", escaped(column))));
        path.push_str(if scan.keys_only { "&filter=KeyOnlyFilter%28%29" } else { "" });

        let (http, host) = (&self.gateway.http, self.gateway.http.current_host());
        let lost = |problem| {
            http.leave(host);
            Break::Lost(problem)
        };
        let response = http.open(host, Method::GET, &path, JSON, Bytes::new()).map_err(lost)?;
        if response.status() != 200 {
            let answer = http.read(host, response).map_err(lost)?;
            let is_lost = is_temporary(answer.status);
            return Err(if is_lost { lost(http.problem(&answer)) } else { self.refusal("scan", &answer).into() });
        }
        let mut body = BufReader::with_capacity(1 << 16, response);
        body.skip_until(b'[').map_err(damaged)?;
        while has_element(&mut body).map_err(damaged)? {
            let piece = Row::deserialize(&mut serde_json::Deserializer::from_reader(&mut body)).map_err(damaged)?;
            if rows.rest.is_past(&piece.key) {
                break;
            }
            rows.add(piece)?;
        }
        Ok(())
    }
}

fn damaged(cause: impl std::fmt::Display) -> Break {
    Break::Lost(format!("a reply is cut short or damaged: {cause}"))
}

/// Moves to the next element of a JSON array, unless that ends.
fn has_element(body: &mut impl BufRead) -> io::Result<bool> {
    loop {
        match body.fill_buf()?.first() {
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(byte) if *byte == b',' || byte.is_ascii_whitespace() => body.consume(1),
            Some(byte) => return Ok(*byte != b']'),
        }
    }
}
