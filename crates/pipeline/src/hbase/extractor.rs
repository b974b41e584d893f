//! A pool of programs that many threads can each ask for one template.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, RecordBatch, StringViewArray};
use arrow::datatypes::Float64Type;
use parking_lot::Mutex;
use shardmill_extract::{Answered, Answers, Feed, Next, PoolOptions, Program};
use shardmill_schema::ColumnType;

use super::spec::Spec;
use super::{Error, Result};

const LOOK_UP_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Request<'a> {
    pub key: &'a str,
    pub modality: &'a str,
    pub position: &'a str,
    /// `image` or `template`.
    pub kind: &'a str,
    pub content: &'a [u8],
}

pub(super) struct Template {
    pub bytes: Vec<u8>,
    pub quality: Option<f64>,
}

/// The error is why this one input has no template.
pub(super) type Answer = Result<Template, String>;

/// Those who wait, by the id of their row; or what has ended the pool.
type Callers = Mutex<Result<HashMap<u64, Sender<Answer>>, String>>;

pub(super) struct Extractor {
    command: String,
    /// With the id of its next row.
    feed: Mutex<(Feed, u64)>,
    callers: Arc<Callers>,
    is_dropped: Arc<AtomicBool>,
    router: Option<JoinHandle<()>>,
}

impl Extractor {
    pub fn start(command: &str, spec: &Spec) -> Result<Self> {
        let options = PoolOptions {
            workers: Some(spec.sizes.workers),
            retries: Some(spec.programs.retries),
            worker_memory: Some(spec.programs.memory),
            row_timeout: spec.programs.row_timeout,
            startup_timeout: spec.programs.startup_timeout,
            ..PoolOptions::default()
        };
        let declared = vec![("template".to_owned(), ColumnType::BINARY), ("quality".to_owned(), ColumnType::FLOAT)];
        // A rerun meets only the rows that failed before, which must not pass for a broken program.
        let stored = declared.clone();
        let program =
            Program { command: command.to_owned(), folder: spec.programs.folder.clone(), options, declared, stored };
        let (feed, answers) = shardmill_extract::start(&program).map_err(|cause| ended(command, cause))?;
        let (callers, is_dropped) = (Arc::new(Mutex::new(Ok(HashMap::new()))), Arc::new(AtomicBool::new(false)));
        let shared = (callers.clone(), is_dropped.clone());
        let router = std::thread::Builder::new().spawn(move || route(answers, &shared.0, &shared.1))?;
        Ok(Self { command: command.to_owned(), feed: Mutex::new((feed, 0)), callers, is_dropped, router: Some(router) })
    }

    pub fn call(&self, request: &Request) -> Result<Answer> {
        let text = |text: &str| Arc::new(StringViewArray::from_iter_values([text])) as ArrayRef;
        let row = RecordBatch::try_from_iter([
            ("key", text(request.key)),
            ("modality", text(request.modality)),
            ("position", text(request.position)),
            (request.kind, Arc::new(BinaryViewArray::from_iter_values([request.content]))),
        ]);
        let (row, (sender, answer)) = (row.map_err(|cause| ended(&self.command, cause))?, channel());
        {
            let (feed, id) = &mut *self.feed.lock();
            self.callers.lock().as_mut().map_err(|cause| ended(&self.command, cause))?.insert(*id, sender);
            *id += 1;
            // A pool that takes no rows has ended, and the router is about to say why.
            _ = feed.send(&row);
            feed.flush();
        }
        answer.recv().map_err(|_| ended(&self.command, self.callers.lock().as_ref().err().cloned().unwrap_or_default()))
    }
}

impl Drop for Extractor {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        self.router.take().map(JoinHandle::join);
    }
}

fn ended(command: &str, cause: impl ToString) -> Error {
    Error::Extractor { command: command.to_owned(), cause: cause.to_string() }
}

fn route(mut answers: Answers, callers: &Callers, is_dropped: &AtomicBool) {
    let end = loop {
        match answers.next(LOOK_UP_EVERY) {
            Ok(Next::Answered(answered)) => {
                let values = answered.ids.iter().enumerate().map(|(at, &id)| (id, template(&answered, at)));
                for (id, answer) in values.chain(answered.failures.iter().map(|(id, why)| (*id, Err(why.clone())))) {
                    let caller = callers.lock().as_mut().ok().and_then(|callers| callers.remove(&id));
                    caller.map(|caller| caller.send(answer));
                }
            }
            Ok(Next::Waiting) if !is_dropped.load(Ordering::Relaxed) => {}
            Ok(_) => break shardmill_extract::Error::Stopped,
            Err(error) => break error,
        }
    };
    *callers.lock() = Err(end.to_string());
}

fn template(answered: &Answered, at: usize) -> Answer {
    let field = |wanted: &str| {
        let found = answered.fields.iter().find(|(name, ..)| name == wanted);
        found.map(|(_, _, values)| values).filter(|values| values.is_valid(at))
    };
    let bytes = field("template").and_then(|values| values.as_binary_view_opt()).map(|values| values.value(at));
    let quality =
        field("quality").and_then(|values| values.as_primitive_opt::<Float64Type>()).map(|values| values.value(at));
    let bytes = bytes.filter(|bytes| !bytes.is_empty());
    let missing = "the answer has no template; its value must be {\"template\":\"BASE64\"}";
    Ok(Template { bytes: bytes.ok_or(missing)?.to_vec(), quality })
}
