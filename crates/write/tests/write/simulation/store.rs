//! A store in memory, and one process's unreliable way to it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;
use std::time::SystemTime;

use bytes::Bytes;
use shardmill_store::{Child, Error, Result, Store, Upload};

pub type Files = Arc<Mutex<BTreeMap<String, (Bytes, SystemTime)>>>;

/// What befalls one call.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Works,
    Fails,
    /// It takes effect, and the caller hears that it failed.
    FailsAfterwards,
    /// The client sends it twice.
    Repeats,
    /// The process dies before it: no later call arrives, not even to clean up.
    Crashes,
}

pub trait Weather: Send + Sync {
    /// Called before each call. Other processes may run inside it, which is how this one stalls.
    fn before_call(&self) -> Fate;
    fn entry_created(&self, content: &[u8]);
}

#[derive(Clone)]
pub struct Connection {
    files: Files,
    weather: Arc<dyn Weather>,
    dead: Arc<AtomicBool>,
    /// Only this thread's calls meet the weather, which keeps a run repeatable.
    thread: ThreadId,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connection")
    }
}

fn failure(path: &str, kind: io::ErrorKind) -> Error {
    Error::Io { action: "reach", file: path.to_owned(), cause: kind.into() }
}

impl Connection {
    pub fn new(files: Files, weather: Arc<dyn Weather>) -> Self {
        Self { files, weather, dead: Arc::default(), thread: std::thread::current().id() }
    }

    fn call<T>(&self, path: &str, effect: impl Fn() -> T) -> Result<T> {
        let meets_weather = std::thread::current().id() == self.thread && !self.dead.load(Ordering::Relaxed);
        let fate = if meets_weather { self.weather.before_call() } else { Fate::Works };
        let is_dead = self.dead.fetch_or(fate == Fate::Crashes, Ordering::Relaxed);
        if !is_dead && matches!(fate, Fate::FailsAfterwards | Fate::Repeats) {
            effect();
        }
        let works = !is_dead && matches!(fate, Fate::Works | Fate::Repeats);
        works.then(effect).ok_or_else(|| failure(path, io::ErrorKind::BrokenPipe))
    }

    fn content(&self, path: &str) -> Option<Bytes> {
        self.files.lock().unwrap().get(path).map(|(content, _)| content.clone())
    }

    fn put(&self, path: &str, content: &[u8]) {
        self.files.lock().unwrap().insert(path.to_owned(), (Bytes::copy_from_slice(content), SystemTime::now()));
    }
}

impl Store for Connection {
    fn locate(&self, path: &str) -> String {
        path.to_owned()
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.call(path, || self.content(path))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let content = self.content(path).ok_or_else(|| failure(path, io::ErrorKind::NotFound))?;
        Ok(content.slice(range.start as usize..range.end as usize))
    }

    fn create(&self, path: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Buffered { connection: self.clone(), path: path.to_owned(), content: Vec::new() }))
    }

    fn put_if_absent(&self, path: &str, content: &[u8]) -> Result<bool> {
        self.call(path, || {
            let is_absent = self.content(path).is_none();
            if is_absent {
                self.put(path, content);
            }
            if is_absent && path.ends_with(".entry") {
                self.weather.entry_created(content);
            }
            is_absent
        })
    }

    fn put_hint(&self, path: &str, content: &[u8]) -> Result<()> {
        self.call(path, || self.put(path, content))
    }

    fn list(&self, folder: &str) -> Result<Vec<Child>> {
        self.call(folder, || {
            let files = self.files.lock().unwrap();
            let child = |(path, (content, modified)): (&String, &(Bytes, SystemTime))| {
                let name = path.strip_prefix(folder)?.strip_prefix('/')?.to_owned();
                Some(Child::File { name, bytes: content.len() as u64, modified: *modified })
            };
            files.iter().filter_map(child).collect()
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.call(path, || _ = self.files.lock().unwrap().remove(path))
    }
}

struct Buffered {
    connection: Connection,
    path: String,
    content: Vec<u8>,
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.content.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Buffered {
    fn finish(self: Box<Self>) -> Result<()> {
        self.connection.put_hint(&self.path, &self.content)
    }
}
