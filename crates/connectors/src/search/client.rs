//! Requests to a cluster, and what its answers mean.

use bytes::Bytes;
use reqwest::Method;
use serde_json::Value;

use super::SearchOptions;
use crate::http::{Answer, Backoff, Http, JSON, Servers};
use crate::rows::failed;
use crate::target::{Login, TargetResult};

pub struct Client(Http);

/// The `error` member of an answer or an item, in words.
pub fn explain(error: &Value) -> String {
    let parts = [&error["type"], &error["reason"], &error["caused_by"]["reason"], error];
    parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(": ")
}

fn explain_body(body: &[u8]) -> String {
    serde_json::from_slice::<Value>(body).map(|body| explain(&body["error"])).unwrap_or_default()
}

impl Client {
    /// Also returns the name of the index.
    pub fn new(address: &str, login: &Login, options: &SearchOptions) -> TargetResult<(Self, String)> {
        let wrong = |problem| failed(format!("{problem}; write opensearch://[USER@]HOST:PORT[,HOST:PORT]/INDEX"));
        let (servers, index) = Servers::parse(address, 9200).map_err(wrong)?;
        if index.is_empty() {
            return Err(wrong("it names no index"));
        }
        let is_allowed =
            |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "-_.".contains(letter);
        if !index.chars().all(is_allowed) || index.starts_with(['-', '_', '.']) {
            return Err(wrong("an index's name has lower-case letters and digits, and then also '-', '_' and '.'"));
        }
        let http = Http::new(&servers, login, options.api_key.clone(), options.retry_for, explain_body)?;
        Ok((Self(http), index.to_owned()))
    }

    pub fn backoff(&self) -> Backoff {
        self.0.backoff()
    }

    pub fn send(&self, method: Method, path: &str, body: Bytes) -> TargetResult<Answer> {
        self.0.send(method, path, if path.contains("/_bulk") { "application/x-ndjson" } else { JSON }, body)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, answer: &Answer, path: &str) -> TargetResult<T> {
        let path = path.split('?').next().unwrap_or_default();
        match answer.status {
            200..300 => serde_json::from_slice(&answer.body)
                .map_err(|error| failed(format!("the answer to {path} is not a search engine's: {error}"))),
            401 => Err(failed("the cluster refused the login; check the user and password, or the API key")),
            _ => Err(failed(format!("the cluster refused {path}: {}", self.0.problem(answer)))),
        }
    }

    /// `Null` is no body.
    pub fn call(&self, method: Method, path: &str, body: &Value) -> TargetResult<Value> {
        self.json(&self.send(method, path, if body.is_null() { Bytes::new() } else { body.to_string().into() })?, path)
    }

    /// `Null` for what does not exist.
    pub fn find(&self, method: Method, path: &str) -> TargetResult<Value> {
        let answer = self.send(method, path, Bytes::new())?;
        if answer.status == 404 { Ok(Value::Null) } else { self.json(&answer, path) }
    }
}
