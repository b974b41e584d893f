//! What replicas say about themselves, through the store.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use shardmill_dataset::{Error, Result, envelope};
use shardmill_store::{Child, Store};

/// No dataset's name starts with a dot.
const FOLDER: &str = ".replicas";
pub const REPORT_EVERY: std::time::Duration = std::time::Duration::from_secs(2);
const DOWN_AFTER: TimeDelta = TimeDelta::seconds(8);
const FORGOTTEN_AFTER: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The same for a replica that is started again at the same place.
    pub id: String,
    pub group: Option<String>,
    pub host: String,
    pub address: String,
    pub updated: DateTime<Utc>,
    #[serde(skip)]
    pub is_down: bool,
    pub datasets: BTreeMap<String, Serving>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Serving {
    pub version: Option<u64>,
    /// The version that it is fetching, or has failed to.
    pub wanted: Option<u64>,
    pub error: Option<String>,
    /// The revision of the groups' record that it has acted on.
    pub revision: u64,
}

/// One replica, as it concerns one dataset.
#[derive(Clone, Debug, Serialize)]
pub struct ReplicaStatus {
    pub id: String,
    pub group: Option<String>,
    pub host: String,
    pub address: String,
    pub updated: DateTime<Utc>,
    pub down: bool,
    #[serde(flatten)]
    pub serving: Serving,
}

impl Report {
    pub fn new(group: Option<String>, address: String) -> Self {
        let host = sysinfo::System::host_name().unwrap_or_default();
        let id = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(format!("{host} {address}").as_bytes()));
        Self { id, group, host, address, updated: Utc::now(), is_down: false, datasets: BTreeMap::new() }
    }

    fn path(&self) -> String {
        format!("{FOLDER}/{}.report", self.id)
    }

    pub fn write(&mut self, store: &dyn Store) -> shardmill_store::Result<()> {
        self.updated = Utc::now();
        store.put_hint(&self.path(), &envelope::wrap(self))
    }

    pub fn withdraw(&self, store: &dyn Store) -> shardmill_store::Result<()> {
        store.delete(&self.path())
    }
}

/// The replicas that are up, and those that went down in the last hour, by group.
pub fn replicas_of(store: &dyn Store, dataset: &str) -> Result<Vec<ReplicaStatus>> {
    let mut replicas = Vec::new();
    for child in store.list(FOLDER)? {
        let Child::File { name, modified, .. } = child else { continue };
        let (path, silence) = (format!("{FOLDER}/{name}"), Utc::now() - DateTime::<Utc>::from(modified));
        if silence > FORGOTTEN_AFTER {
            // A reader may lack the right to, and then leaves it to the next.
            let _ = store.delete(&path);
        } else if name.ends_with(".report")
            && let Some(Report { id, group, host, address, updated, mut datasets, .. }) = read(store, &path)?
        {
            let (down, serving) = (silence > DOWN_AFTER, datasets.remove(dataset).unwrap_or_default());
            replicas.push(ReplicaStatus { id, group, host, address, updated, down, serving });
        }
    }
    replicas.sort_by(|a, b| (&a.group, &a.host, &a.address).cmp(&(&b.group, &b.host, &b.address)));
    Ok(replicas)
}

/// A report may be met half written or in a newer format, and a rollout must not take its replica for gone.
fn read(store: &dyn Store, path: &str) -> Result<Option<Report>> {
    for _ in 0..5 {
        match store.get(path)?.map(|bytes| envelope::unwrap(&bytes, || store.locate(path))) {
            Some(Err(Error::Damaged { .. })) => std::thread::sleep(std::time::Duration::from_millis(20)),
            other => return other.transpose(),
        }
    }
    Ok(None)
}
