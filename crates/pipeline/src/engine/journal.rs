//! What a job keeps in its dataset's store: results for its next run, and sources for its workers.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::time::{Duration, Instant};

use shardmill_dataset::{Dataset, JobClaim};
use shardmill_write::{Error, Result, to_json};

use super::order::{Home, TaskResult};

/// Results are written together, this often.
const WRITE_EVERY: Duration = Duration::from_secs(1);
const RESULTS: &str = ".results";

pub(super) struct Journal {
    dataset: Dataset,
    pub claim: JobClaim,
    names: HashSet<String>,
    unwritten: HashMap<String, TaskResult>,
    written_at: Instant,
}

fn in_store(cause: shardmill_store::Error) -> Error {
    shardmill_dataset::Error::from(cause).into()
}

impl Journal {
    pub fn open(dataset: &Dataset, description: &str) -> Result<Self> {
        let claim = dataset.claim_for_job(description)?;
        let names = claim.names()?.into_iter().collect();
        Ok(Self { dataset: dataset.clone(), claim, names, unwritten: HashMap::new(), written_at: Instant::now() })
    }

    pub fn home(&self) -> Result<Home> {
        Ok(Home { store: self.locate("")?, dataset: self.dataset.name().to_owned() })
    }

    /// As a process in any folder would find it.
    fn locate(&self, path: &str) -> Result<String> {
        let store = self.dataset.store();
        match store.locate(path) {
            url if store.is_remote() => Ok(url),
            path => Ok(std::path::absolute(path).map_err(Error::task)?.display().to_string()),
        }
    }

    pub fn has_results(&self) -> bool {
        self.names.iter().any(|name| name.ends_with(RESULTS))
    }

    /// By their keys. A file that a crash has cut short only costs its tasks.
    pub fn results(&self) -> Result<HashMap<String, TaskResult>> {
        let mut results = HashMap::new();
        for name in self.names.iter().filter(|name| name.ends_with(RESULTS)) {
            let content = self.dataset.store().get(&self.claim.path(name)).map_err(in_store)?.unwrap_or_default();
            results.extend(serde_json::from_slice::<HashMap<_, _>>(&content).unwrap_or_default());
        }
        Ok(results)
    }

    pub fn add(&mut self, key: String, result: TaskResult) {
        self.unwritten.insert(key, result);
    }

    pub fn write_if_due(&mut self) -> Result<()> {
        if self.written_at.elapsed() >= WRITE_EVERY { self.write() } else { Ok(()) }
    }

    pub fn write(&mut self) -> Result<()> {
        if !self.unwritten.is_empty() {
            let name = format!("{}{RESULTS}", uuid::Uuid::now_v7().simple());
            let content = to_json(&std::mem::take(&mut self.unwritten))?;
            self.dataset.store().put_hint(&self.claim.path(&name), content.get().as_bytes()).map_err(in_store)?;
            self.names.insert(name);
            self.written_at = Instant::now();
        }
        Ok(())
    }

    pub fn share(&mut self, hash: u128, content: &mut dyn Read) -> Result<String> {
        let name = format!("{hash:032x}.source");
        let path = self.claim.path(&name);
        if !self.names.contains(&name) {
            let mut upload = self.dataset.store().create(&path).map_err(in_store)?;
            io::copy(&mut io::BufReader::with_capacity(1 << 20, content), &mut upload).map_err(Error::task)?;
            upload.finish().map_err(in_store)?;
            self.names.insert(name);
        }
        self.locate(&path)
    }
}
