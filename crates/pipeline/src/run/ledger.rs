//! What `run` has done for a dataset.
//!
//! It lies beside the versions, so a rollback or a new baseline does not make old update files new again. A step is
//! noted after its commit, which is safe for all that can be repeated. An update cannot, so it is announced first.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shardmill_dataset::{Dataset, Register, Snapshot};
use uuid::Uuid;

use super::stamp::Stamp;
use crate::Result;

/// For each dataset that was read, its identity and its last version that changed data.
pub(super) type Inputs = BTreeMap<String, (Uuid, u64)>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ledger {
    #[serde(skip)]
    number: u64,
    dataset: Uuid,
    pub built: Option<Built>,
    pub applied: BTreeMap<String, Applied>,
    pub announced: Option<Announced>,
    /// A digest of the rows that each database table last gave, by step and table.
    pub tables: BTreeMap<String, u64>,
    /// A hash of the conditions and the data that last passed them.
    pub passed: u64,
    /// The last version that changed data and that `on_version` has been run for.
    pub notified: u64,
}

/// What the rows were last made from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Built {
    /// A hash of the query or transform, and of the options.
    pub recipe: u64,
    pub inputs: Inputs,
    pub files: BTreeMap<String, Option<Stamp>>,
    /// The dataset was made exactly these sources.
    pub is_exact: bool,
}

/// An update file as it was when applied.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Applied {
    pub stamp: Stamp,
    pub digest: Option<u64>,
    pub after_version: u64,
    /// The dataset is being made anew, without its changes.
    pub is_undone: bool,
}

/// An update that was about to be committed.
#[derive(Serialize, Deserialize)]
pub(super) struct Announced {
    pub after_version: u64,
    /// A hash of the detail that its version will have in the history.
    pub detail: u64,
    pub files: BTreeMap<String, Applied>,
}

pub(super) fn hash(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(value).expect("it has only strings as keys"))
}

fn register(dataset: &Dataset) -> Register<Ledger> {
    Register::new(dataset.store().clone(), format!("{}/run", dataset.name()))
}

impl Ledger {
    pub fn read(dataset: &Dataset, head: Option<&Snapshot>) -> Result<Self> {
        let (number, stored) = register(dataset).read()?;
        let blank = Self { number, ..Self::default() };
        let Some((head, stored)) = head.zip(stored) else { return Ok(blank) };
        let mut ledger = Self { number, ..stored };
        if ledger.dataset != head.uuid() {
            return Ok(blank);
        }
        if let Some(Announced { after_version, detail, files }) = ledger.announced.take() {
            let since = dataset.history(head.version().saturating_sub(after_version) as usize)?;
            let mut updates =
                since.iter().filter(|info| info.version > after_version && info.operation.command == "update");
            if updates.any(|info| hash(&info.operation.detail) == detail) {
                ledger.applied.extend(files);
            }
        }
        Ok(ledger)
    }

    pub fn write(&mut self, head: &Snapshot) -> Result<()> {
        self.dataset = head.uuid();
        if !register(head.dataset()).replace(self.number, self)? {
            return Err(crate::Error::Overtaken);
        }
        self.number += 1;
        Ok(())
    }
}
