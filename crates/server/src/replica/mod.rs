//! Keeps the version of each dataset that this server answers from, and tells the store which that is.
//!
//! A request takes an `Arc` of one version and keeps it to its end, so a switch disturbs nothing.

mod follower;
mod prepare;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use follower::Follower;
use parking_lot::{Mutex, RwLock};
use shardmill_dataset::{Catalog, Error, Snapshot};
use shardmill_pipeline::Stop;
use shardmill_pipeline::rollout::{REPORT_EVERY, Report, Serving};
use shardmill_sql::At;
use shardmill_sql::served::{Engine, Version};

const LOOK_FOR_DATASETS_EVERY: Duration = Duration::from_millis(400);
const OLD_VERSIONS_KEPT_OPEN: usize = 4;

struct Served {
    version: Arc<Version>,
    /// Earlier ones that clients have asked for. They are let go at the next switch.
    earlier: Vec<Arc<Version>>,
}

pub struct Replica {
    catalog: Catalog,
    engine: Arc<Engine>,
    group: Option<String>,
    served: RwLock<BTreeMap<String, Served>>,
    followers: Mutex<BTreeMap<String, Arc<Follower>>>,
    /// `None` once it has been withdrawn.
    report: Mutex<Option<Report>>,
    is_ready: AtomicBool,
    stop: Stop,
}

impl Replica {
    /// Fails if the store cannot be listed or, for a member of a group, written to.
    pub fn start(
        catalog: Catalog,
        engine: Arc<Engine>,
        group: Option<String>,
        address: String,
    ) -> shardmill_dataset::Result<Arc<Self>> {
        group.iter().try_for_each(|group| shardmill_dataset::check_name(group))?;
        catalog.names()?;
        let mut report = Report::new(group.clone(), address);
        if group.is_some() {
            report.write(catalog.store().as_ref())?;
        }
        let (served, followers, is_ready, stop) = Default::default();
        let replica = Arc::new(Self {
            catalog,
            engine,
            group,
            served,
            followers,
            report: Mutex::new(Some(report)),
            is_ready,
            stop,
        });
        let keeper = replica.clone();
        std::thread::spawn(move || keeper.keep());
        Ok(replica)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn version(&self, name: &str) -> Option<Arc<Version>> {
        self.served.read().get(name).map(|served| served.version.clone())
    }

    pub fn list_versions(&self) -> BTreeMap<String, Arc<Version>> {
        self.served.read().iter().map(|(name, served)| (name.clone(), served.version.clone())).collect()
    }

    /// Sorted.
    pub fn names(&self) -> Vec<String> {
        self.served.read().keys().cloned().collect()
    }

    /// Whether the dataset is there, but is still being fetched or has failed to open.
    pub fn is_missing(&self, name: &str) -> bool {
        let is_missing = |serving: &Serving| serving.wanted.is_some() || serving.error.is_some();
        self.report.lock().as_ref().and_then(|report| report.datasets.get(name)).is_some_and(is_missing)
    }

    /// Whether it has tried to open every dataset that the store had at its start.
    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed) && !self.stop.is_requested()
    }

    /// Never a version after the one that is served, nor one that was never published. It blocks.
    pub fn at(&self, name: &str, at: At) -> shardmill_dataset::Result<Option<Arc<Version>>> {
        let Some(served) = self.version(name) else { return Ok(None) };
        let (dataset, newest) = (served.snapshot().dataset(), served.snapshot().version());
        let wanted = match at {
            At::Newest | At::Head => newest,
            At::Version(version) => version,
            At::Time(time) => dataset.at_time(time)?.map_or(0, |then| then.published_version()).min(newest),
        };
        let is_wanted = |version: &&Arc<Version>| version.snapshot().version() == wanted;
        if let Some(open) =
            self.served.read().get(name).and_then(|now| now.earlier.iter().chain([&served]).find(is_wanted).cloned())
        {
            return Ok(Some(open));
        }
        let none = || Error::NoVersion { dataset: name.to_owned(), wanted, newest };
        let is_shown =
            |found: &Snapshot| found.uuid() == served.snapshot().uuid() && found.was_published().unwrap_or(false);
        let found = match (wanted < newest).then(|| dataset.hold(|dataset| dataset.at_version(wanted))) {
            None | Some(Err(Error::NoVersion { .. })) => None,
            Some(found) => found?,
        };
        let version = Arc::new(Version::new(found.filter(is_shown).ok_or_else(none)?));
        // Letting a version go writes to the store, so it happens after the lock is released.
        let _let_go = self.served.write().get_mut(name).map(|now| {
            now.earlier.insert(0, version.clone());
            now.earlier.split_off(now.earlier.len().min(OLD_VERSIONS_KEPT_OPEN))
        });
        Ok(Some(version))
    }

    /// Looks for a new version at once, so that a client reads what it has written. It blocks.
    pub fn refresh(self: &Arc<Self>, name: &str) {
        self.follower(name).inspect(|follower| follower.step(self));
    }

    /// Leaves the store's list of replicas and lets its versions go. Requests that are under way keep theirs.
    pub fn stop(&self) {
        self.stop.request();
        self.report.lock().take().inspect(|report| _ = report.withdraw(self.catalog.store().as_ref()));
        let _let_go = std::mem::take(&mut *self.served.write());
    }

    /// Each dataset has a thread, so that a long fetch for one delays no other.
    fn follower(self: &Arc<Self>, name: &str) -> Option<Arc<Follower>> {
        let (dataset, mut followers) = (self.catalog.dataset(name).ok()?, self.followers.lock());
        let start = || {
            let follower = Arc::new(Follower::new(dataset));
            let (own, replica) = (follower.clone(), self.clone());
            std::thread::spawn(move || own.follow(&replica));
            follower
        };
        Some(followers.entry(name.to_owned()).or_insert_with(start).clone())
    }

    fn keep(self: Arc<Self>) {
        let mut reported = Instant::now();
        loop {
            // While the store cannot be reached, what is open goes on being served.
            if let Ok(names) = self.catalog.names() {
                let followers: Vec<_> = names.iter().filter_map(|name| self.follower(name)).collect();
                self.is_ready.fetch_or(followers.iter().all(|follower| follower.has_tried()), Ordering::Relaxed);
            }
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                self.write_report(|_| true);
            }
            if self.stop.sleep(if self.is_ready() { LOOK_FOR_DATASETS_EVERY } else { Duration::from_millis(10) }) {
                return;
            }
        }
    }

    fn switch(&self, name: &str, version: Option<Version>) {
        let mut served = self.served.write();
        let old = match version.filter(|_| !self.stop.is_requested()) {
            Some(version) => served.insert(name.to_owned(), Served { version: Arc::new(version), earlier: Vec::new() }),
            None => served.remove(name),
        };
        drop(served);
        drop(old);
    }

    fn report(&self, name: &str, serving: Option<Serving>) {
        self.write_report(|report| {
            let before = match serving.clone() {
                Some(serving) => report.datasets.insert(name.to_owned(), serving),
                None => report.datasets.remove(name),
            };
            before != serving
        });
    }

    fn write_report(&self, change: impl FnOnce(&mut Report) -> bool) {
        if let Some(report) = self.report.lock().as_mut()
            && change(report)
        {
            // The next one may get through, and a store that is only readable can still be served.
            let _ = report.write(self.catalog.store().as_ref());
        }
    }
}
