//! What a backfill counts, and the files that show it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shardmill_write::Progress;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counter {
    RegionsReceived,
    RegionsDone,
    RegionsStopped,
    Scanned,
    /// Done before.
    Skipped,
    /// With nothing to make a template from.
    Empty,
    Transactions,
    People,
    Failed,
    Changed,
    XmlKept,
    Extracted,
    Simplified,
    Saved,
    // Microseconds, summed over threads.
    ScanningTime,
    ReadingTime,
    ExtractingTime,
    SimplifyingTime,
    SavingTime,
}

const COUNTERS: [(Counter, &str); 19] = [
    (Counter::RegionsReceived, "regions_received"),
    (Counter::RegionsDone, "regions_done"),
    (Counter::RegionsStopped, "regions_stopped"),
    (Counter::Scanned, "rows_scanned"),
    (Counter::Skipped, "rows_done_before"),
    (Counter::Empty, "rows_without_biometrics"),
    (Counter::Transactions, "transactions_processed"),
    (Counter::People, "people_processed"),
    (Counter::Failed, "rows_failed"),
    (Counter::Changed, "rows_changed_by_others"),
    (Counter::XmlKept, "people_with_xml_kept"),
    (Counter::Extracted, "biometrics_extracted"),
    (Counter::Simplified, "templates_simplified"),
    (Counter::Saved, "templates_saved"),
    (Counter::ScanningTime, "micros_scanning"),
    (Counter::ReadingTime, "micros_reading"),
    (Counter::ExtractingTime, "micros_extracting"),
    (Counter::SimplifyingTime, "micros_simplifying"),
    (Counter::SavingTime, "micros_saving"),
];

impl Counter {
    pub fn name(self) -> &'static str {
        COUNTERS.iter().find(|(counter, _)| *counter == self).map_or("", |(_, name)| name)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally(BTreeMap<String, u64>);

impl Tally {
    pub fn get(&self, counter: Counter) -> u64 {
        self.0.get(counter.name()).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Counter, u64)> {
        COUNTERS.iter().map(|&(counter, _)| (counter, self.get(counter)))
    }

    fn add_named(&mut self, name: &str, amount: u64) {
        match self.0.get_mut(name) {
            Some(sum) => *sum += amount,
            None => _ = self.0.insert(name.to_owned(), amount),
        }
    }

    pub(super) fn add(&mut self, counter: Counter, amount: u64) {
        self.add_named(counter.name(), amount);
    }

    pub(super) fn time(&mut self, counter: Counter, started: Instant) {
        self.add(counter, started.elapsed().as_micros() as u64);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(counter, amount)| self.add(counter, amount));
    }

    fn render(&self) -> String {
        let ended = self.get(Counter::RegionsDone) + self.get(Counter::RegionsStopped);
        let mut text = format!("regions_in_progress: {}\n", self.get(Counter::RegionsReceived).saturating_sub(ended));
        for (counter, amount) in self.iter() {
            _ = match counter.name().strip_prefix("micros_") {
                Some(activity) => writeln!(text, "seconds_{activity}: {:.3}", amount as f64 / 1e6),
                None => writeln!(text, "{}: {amount}", counter.name()),
            };
        }
        text
    }
}

/// Hears the figures of all tasks of this run, wherever they are.
pub(super) struct Metrics {
    tally: Mutex<Tally>,
    folder: PathBuf,
    /// Set if each node runs its own instance. Those that share the folder add up their figures.
    node: Option<String>,
    started: Instant,
}

impl Progress for Metrics {
    fn remaining(&self, _: u64) {}

    fn advance(&self, _: u64) {}

    fn count(&self, name: &str, amount: u64) {
        self.tally.lock().add_named(name, amount);
    }
}

/// A reader sees the old content or the new.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut staged = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    io::Write::write_all(&mut staged, content)?;
    staged.persist(path).map(drop).map_err(|failure| failure.error)
}

impl Metrics {
    pub fn new(folder: &Path, node: Option<String>) -> Self {
        Self { tally: Mutex::default(), folder: folder.to_owned(), node, started: Instant::now() }
    }

    fn save(&self, name: &str, tally: &Tally) -> io::Result<()> {
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let text = format!("updated: {now}\nseconds_elapsed: {}\n{}", self.started.elapsed().as_secs(), tally.render());
        replace(&self.folder.join(name), text.as_bytes())
    }

    pub fn save_own(&self) -> io::Result<()> {
        let tally = self.tally.lock().clone();
        self.save("metrics.txt", &tally)
    }

    pub fn save_global(&self) -> io::Result<()> {
        let mut tally = self.tally.lock().clone();
        if let Some(node) = &self.node {
            let nodes = self.folder.join("nodes");
            std::fs::create_dir_all(&nodes)?;
            replace(&nodes.join(format!("{}.json", node.replace('/', "_"))), &serde_json::to_vec(&tally)?)?;
            let files = std::fs::read_dir(nodes)?.flatten().map(|entry| entry.path());
            let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
            tally = Tally::default();
            for other in files.filter_map(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok()) {
                tally.merge(&other);
            }
        }
        self.save("global-metrics.txt", &tally)
    }
}
