//! The bulk API: several requests at once, each item followed until it is accepted or refused for good.

use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, explain};
use crate::http::is_temporary;
use crate::rows::failed;
use crate::target::{Refusal, TargetResult};

/// An account of each item takes the cluster a good part of its time, so it is asked for only once one has failed.
const BRIEF: &str = "/_bulk?filter_path=errors";
const BY_ITEM: &str = "/_bulk?filter_path=errors,items.*.status,items.*.error";
const BODY_BYTES: usize = 4 << 20;
const BODY_ITEMS: usize = 5_000;
/// A longer one would fail the whole request.
const LONGEST_ID: usize = 512;
/// These come with status 400, but are no fault of the document.
const OF_THE_INDEX: [&str; 3] = ["index_closed_exception", "validation_exception", "invalid_index_name_exception"];

/// A document's id, and where its lines are in a body.
type Item = (String, Range<usize>);

pub struct Bulk {
    client: Arc<Client>,
    concurrency: usize,
    body: Vec<u8>,
    items: Vec<Item>,
    running: VecDeque<JoinHandle<TargetResult<Vec<Refusal>>>>,
    refusals: Vec<Refusal>,
    has_met_errors: Arc<AtomicBool>,
}

impl Bulk {
    pub fn new(client: Arc<Client>, concurrency: usize) -> Self {
        Self {
            client,
            concurrency,
            body: Vec::new(),
            items: Vec::new(),
            running: VecDeque::new(),
            refusals: Vec::new(),
            has_met_errors: Arc::default(),
        }
    }

    /// Without a document it deletes. Requests overtake each other, so only `version` orders changes to one id.
    pub fn add(&mut self, index: &str, id: String, version: u64, document: Option<&[u8]>) -> TargetResult<()> {
        if id.is_empty() || id.len() > LONGEST_ID {
            let reason = format!("a document's id must have from 1 to {LONGEST_ID} bytes");
            self.refusals.extend(document.map(|_| Refusal { key: id, reason }));
            return Ok(());
        }
        let (start, action) = (self.body.len(), if document.is_some() { "index" } else { "delete" });
        write!(self.body, r#"{{"{action}":{{"_index":"{index}","_id":"#).map_err(failed)?;
        serde_json::to_writer(&mut self.body, &id).map_err(failed)?;
        writeln!(self.body, r#","version":{version},"version_type":"external"}}}}"#).map_err(failed)?;
        if let Some(document) = document {
            self.body.extend_from_slice(document);
            self.body.push(b'\n');
        }
        self.items.push((id, start..self.body.len()));
        if self.body.len() >= BODY_BYTES || self.items.len() >= BODY_ITEMS { self.launch() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> TargetResult<Vec<Refusal>> {
        self.launch()?;
        self.await_all_but(0)?;
        Ok(std::mem::take(&mut self.refusals))
    }

    fn launch(&mut self) -> TargetResult<()> {
        if !self.items.is_empty() {
            self.await_all_but(self.concurrency - 1)?;
            let (client, body, items) =
                (self.client.clone(), std::mem::take(&mut self.body), std::mem::take(&mut self.items));
            let has_met_errors = self.has_met_errors.clone();
            self.running.push_back(std::thread::spawn(move || {
                let body = body.into();
                if !has_met_errors.load(Ordering::Relaxed) && is_taken_whole(&client, &body)? {
                    return Ok(Vec::new());
                }
                // What the cluster has taken already, it now answers with 409.
                has_met_errors.store(true, Ordering::Relaxed);
                deliver(&client, &body, items)
            }));
        }
        Ok(())
    }

    fn await_all_but(&mut self, left: usize) -> TargetResult<()> {
        while self.running.len() > left {
            let next = self.running.iter().position(JoinHandle::is_finished).unwrap_or(0);
            let Some(request) = self.running.remove(next) else { break };
            self.refusals.extend(request.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Reply {
    items: Vec<Action>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Index(Fate),
    Delete(Fate),
}

#[derive(Deserialize)]
struct Fate {
    status: u16,
    #[serde(default)]
    error: Value,
}

fn is_taken_whole(client: &Client, body: &Bytes) -> TargetResult<bool> {
    let answer = client.send(Method::POST, BRIEF, body.clone())?;
    Ok(answer.status != 413 && client.json::<Value>(&answer, BRIEF)?["errors"] == false)
}

fn deliver(client: &Client, all: &Bytes, mut items: Vec<Item>) -> TargetResult<Vec<Refusal>> {
    let (mut refusals, mut backoff) = (Vec::new(), client.backoff());
    loop {
        let body = match items.iter().map(|(_, lines)| lines.len()).sum::<usize>() == all.len() {
            true => all.clone(),
            false => items.iter().map(|(_, lines)| &all[lines.clone()]).collect::<Vec<_>>().concat().into(),
        };
        let answer = client.send(Method::POST, BY_ITEM, body)?;
        if answer.status == 413 {
            if let [(key, lines)] = &items[..] {
                let reason = format!("the cluster takes no request of {} bytes", lines.len());
                refusals.push(Refusal { key: key.clone(), reason });
            } else {
                let second = items.split_off(items.len() / 2);
                refusals.extend(deliver(client, all, items)?);
                refusals.extend(deliver(client, all, second)?);
            }
            return Ok(refusals);
        }
        let reply: Reply = client.json(&answer, BY_ITEM)?;
        if reply.items.len() != items.len() {
            return Err(failed(format!("the cluster answered for {} of {} documents", reply.items.len(), items.len())));
        }
        let (mut again, mut problem) = (Vec::new(), String::new());
        for (item, action) in items.into_iter().zip(reply.items) {
            let (Action::Index(Fate { status, error }) | Action::Delete(Fate { status, error })) = &action;
            match *status {
                // With 409 it has this change already, or a newer one.
                200..300 | 409 => {}
                404 if matches!(action, Action::Delete(_)) => {}
                400 if !OF_THE_INDEX.iter().any(|kind| error["type"] == *kind) => {
                    refusals.push(Refusal { key: item.0, reason: explain(error) });
                }
                status if is_temporary(status) => {
                    problem = format!("the cluster turns documents away with status {status} {}", explain(error));
                    again.push(item);
                }
                status => {
                    return Err(failed(format!("the cluster refused to write: status {status} {}", explain(error))));
                }
            }
        }
        if again.is_empty() {
            return Ok(refusals);
        }
        backoff.wait(&problem)?;
        items = again;
    }
}
