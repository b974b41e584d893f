//! What both protocols share. [`State::open`] is the only way from a caller to a dataset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::ScalarValue;
use shardmill_sql::At;
use shardmill_sql::served::{Engine, Namespace, Prepared, Request, Version, Visible, unknown_dataset};
use tokio::task::block_in_place;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::access::{Access, Caller};
use crate::limits::{Gate, Limits};
use crate::metrics::Traffic;
use crate::replica::Replica;

/// For this long after the start, a request waits for the first versions to be opened.
const WARM_UP: Duration = Duration::from_secs(10);

pub type App = Arc<State>;

pub struct State {
    pub replica: Arc<Replica>,
    pub engine: Arc<Engine>,
    pub access: Access,
    pub limits: Limits,
    /// Other than the server's own, from which a browser may send requests.
    pub origins: Vec<String>,
    pub queries: Gate,
    pub uploads: Gate,
    pub http: Listening,
    pub postgres: Listening,
    pub started: Instant,
    pub stopping: CancellationToken,
}

pub struct Listening {
    pub connections: Gate,
    pub traffic: Traffic,
}

impl State {
    /// Who holds this token. It is asked for each request, so a change of the access file holds at once.
    pub async fn admit(&self, token: Option<&str>) -> Result<Caller> {
        let caller = self.access.identify(token).await?;
        while !self.replica.is_ready() && self.started.elapsed() < WARM_UP {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(caller)
    }

    pub fn names(&self, caller: &Caller) -> Vec<String> {
        let mut names = self.replica.names();
        names.retain(|name| caller.grant(name).is_some());
        names
    }

    /// The datasets that the caller can read now.
    pub fn datasets(&self, caller: &Caller) -> Vec<Visible> {
        self.names(caller).iter().filter_map(|name| self.open(caller, name, &Versions::NEWEST).ok()).collect()
    }

    /// The result of [`Self::open`], if that needs no work.
    pub fn find_open(&self, caller: &Caller, name: &str, versions: &Versions) -> Option<Visible> {
        let (grant, newest) = (caller.grant(name)?, self.replica.version(name)?);
        match versions {
            Versions::At(At::Newest) => newest.find_visible(&grant.rule, &newest),
            Versions::At(_) => None,
            Versions::Pinned(pinned) => pinned.get(name)?.find_visible(&grant.rule, &newest),
        }
    }

    /// What the caller may see of the dataset that has this name, in this or else in any letter case.
    ///
    /// It may read the store and run a row filter. An I/O thread first hands its other tasks to another thread.
    pub fn open(&self, caller: &Caller, name: &str, versions: &Versions) -> shardmill_sql::Result<Visible> {
        let open_exact_name = |name: &str| {
            let grant = caller.grant(name)?;
            let Some(newest) = self.replica.version(name) else {
                return self.replica.is_missing(name).then(|| Err(shardmill_sql::Error::Unavailable(name.to_owned())));
            };
            let version = match versions {
                Versions::At(At::Newest) => Ok(newest.clone()),
                Versions::At(at) => self.replica.at(name, *at).transpose()?,
                Versions::Pinned(pinned) => Ok(pinned.get(name)?.clone()),
            };
            Some(version.map_err(Into::into).and_then(|version| version.seen_by(&grant.rule, &newest)))
        };
        let open_any_case = || {
            let (names, lower) = (self.names(caller), name.to_lowercase());
            let alike: Vec<_> = names.iter().filter(|other| other.to_lowercase() == lower).collect();
            let found = if let [only] = alike[..] { open_exact_name(only) } else { None };
            found.unwrap_or_else(|| Err(unknown_dataset(name, &names)))
        };
        match self.find_open(caller, name, versions) {
            Some(visible) => Ok(visible),
            None => block_in_place(|| open_exact_name(name).unwrap_or_else(open_any_case)),
        }
    }
}

/// Which version of each dataset a statement reads.
#[derive(Clone)]
pub enum Versions {
    At(At),
    /// Those that were being served at one moment, by the name of their dataset.
    Pinned(Arc<BTreeMap<String, Arc<Version>>>),
}

impl Versions {
    pub const NEWEST: Self = Self::At(At::Newest);
}

/// The datasets, as one statement sees them.
#[derive(Clone)]
pub struct DatasetScope {
    pub app: App,
    pub caller: Caller,
    pub versions: Versions,
}

impl DatasetScope {
    /// The cached plan for `values`, if there is one. It does not block.
    pub fn find_prepared(&self, request: &mut Request, values: &[ScalarValue]) -> Option<Prepared> {
        let find_dataset = |name: &str| self.app.find_open(&self.caller, name, &self.versions);
        loop {
            let prepared = self.app.engine.find_prepared(request, &find_dataset)?;
            if !request.widen_decimals(&prepared, values) {
                return Some(prepared);
            }
        }
    }
}

impl Namespace for DatasetScope {
    fn open_dataset(&self, name: &str) -> shardmill_sql::Result<Visible> {
        self.app.open(&self.caller, name, &self.versions)
    }
}

/// As in `orders=12, users=3`.
pub fn list_versions(versions: &[(String, u64)]) -> String {
    versions.iter().map(|(name, version)| format!("{name}={version}")).collect::<Vec<_>>().join(", ")
}
