//! A search engine on loopback that keeps documents and their versions, and fails when it is told to.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::loopback::{Connection, listen, read_request};

pub enum Fault {
    Status(u16),
    /// Every other item gets this status.
    Items(u16),
    /// The request is applied, and never answered.
    Silence,
}

#[derive(Default)]
pub struct State {
    /// A deleted one is `Null`.
    documents: BTreeMap<String, (u64, Value)>,
    index: Option<String>,
    /// For the next bulk requests, the last first.
    pub faults: Vec<Fault>,
    pub largest_body: Option<usize>,
    pub login: Option<String>,
    pub template: Value,
    /// The body of each bulk request.
    pub bulks: Vec<String>,
}

pub struct Mock {
    pub host: String,
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start() -> Self {
        let (host, state) = listen(serve);
        Self { url: format!("opensearch://{host}/t"), host, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn ids(&self) -> Vec<String> {
        self.state().documents.iter().filter(|(_, (_, source))| !source.is_null()).map(|(id, _)| id.clone()).collect()
    }

    pub fn document(&self, id: &str) -> Value {
        self.state().documents[id].1.clone()
    }
}

fn serve(mut connection: Connection, state: &Mutex<State>) -> Option<()> {
    loop {
        let (head, body) = read_request(&mut connection)?;
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
        let (request, mut state) = (head.first()?, state.lock().unwrap());
        let answer = match state.login.as_deref() == header("authorization: ") {
            true => state.answer(request, str::from_utf8(&body).unwrap()),
            false => Some((401, json!({}))),
        };
        if let Some((status, body)) = answer.map(|(status, body)| (status, body.to_string())) {
            let response = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            connection.get_mut().write_all(response.as_bytes()).ok()?;
        }
    }
}

impl State {
    fn answer(&mut self, request: &str, body: &str) -> Option<(u16, Value)> {
        let found = match request.split(' ').collect::<Vec<_>>()[..] {
            ["POST", path, _] if path.starts_with("/_bulk") => return self.bulk(body),
            ["PUT", path, _] if let Some(name) = path.strip_prefix("/_index_template/") => {
                (self.index, self.template) = (Some(name.to_owned()), serde_json::from_str(body).unwrap());
                json!({})
            }
            ["GET", path, _] if path.contains("/_mapping") => match &self.index {
                Some(index) => json!({ index: self.template["template"] }),
                None => return Some((404, json!({}))),
            },
            ["GET", "/", _] => json!({ "version": { "distribution": "opensearch" } }),
            ["GET", "/_cluster/health", _] => json!({ "number_of_data_nodes": 3 }),
            ["GET", "/_cat/plugins?format=json", _] => json!([{ "component": "opensearch-knn" }]),
            _ => json!({}),
        };
        Some((200, found))
    }

    fn bulk(&mut self, body: &str) -> Option<(u16, Value)> {
        self.bulks.push(body.to_owned());
        let fault = self.faults.pop();
        match fault {
            Some(Fault::Status(status)) => return Some((status, json!({}))),
            _ if self.largest_body.is_some_and(|largest| body.len() > largest) => return Some((413, json!({}))),
            _ => {}
        }
        let (mut lines, mut items) = (body.lines().map(|line| line.parse::<Value>().unwrap()), Vec::new());
        let mut errors = false;
        while let Some(line) = lines.next() {
            let (action, about) = line.as_object().unwrap().iter().next().unwrap();
            let source = if action == "index" { lines.next().unwrap() } else { Value::Null };
            let (id, version) = (about["_id"].as_str().unwrap(), about["version"].as_u64().unwrap());
            let status = match fault {
                Some(Fault::Items(status)) if items.len() % 2 == 0 => status,
                _ if self.documents.get(id).is_some_and(|(stored, _)| *stored >= version) => 409,
                _ => self.documents.insert(id.to_owned(), (version, source)).map_or(201, |_| 200),
            };
            errors |= status >= 300;
            items.push(json!({ action: { "status": status, "error": { "type": "mock_exception" } } }));
        }
        (!matches!(fault, Some(Fault::Silence))).then(|| (200, json!({ "errors": errors, "items": items })))
    }

    /// As if a request had been delayed until now.
    pub fn replay(&mut self, bulk: usize) {
        self.bulk(&self.bulks[bulk].clone());
    }
}
