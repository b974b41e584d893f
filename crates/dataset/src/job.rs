//! Keeps the files of a job that is spread over processes, and that may outlive each of them.

use std::sync::{Arc, PoisonError};

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::claim::{self, BEAT, ClaimRecord, EXTENSION};
use crate::{Claim, Dataset, Error, Result, Snapshot};

/// Holds what a job keeps for its next run and for its workers, in files named after its claim.
pub const FOLDER: &str = "tasks";
/// How the id of a job's claim begins.
pub const PREFIX: &str = "job-";
/// A job's claim lasts this many times as long as another, which makes a day: nothing beats while tasks wait in a queue.
pub const LIVES: u32 = 144;
/// Files are named by their writer's clock, and a worker's may be this far behind.
const CLOCK_MARGIN: TimeDelta = TimeDelta::hours(1);

/// A writer's claim that stays until it is released or expires. Each commit through its dataset checks that it stands.
pub struct JobClaim {
    dataset: Dataset,
    claim: Arc<Claim>,
}

impl Dataset {
    /// Takes over the claim that an earlier run of the job with this description has left, or else makes one.
    pub fn claim_for_job(&self, description: &str) -> Result<JobClaim> {
        let prefix = format!("{PREFIX}{:016x}-", xxh3_64(description.as_bytes()));
        let listed = self.store().list(&self.files.path(claim::FOLDER))?;
        let mut ids = listed.iter().filter_map(|file| file.name().strip_suffix(EXTENSION)?.strip_suffix('.'));
        let mut claim = ids.find(|id| id.starts_with(&prefix)).map(|id| Claim::new(self.files.clone(), id.to_owned()));
        let mut claim = loop {
            match claim {
                Some(claim) => break claim,
                None => claim = Claim::take_as(&prefix, &self.head_or_empty()?, Some(Utc::now() - CLOCK_MARGIN))?,
            }
        };
        claim.is_lasting = true;
        self.store().put_hint(&claim.path(BEAT), &[])?;
        let claim = Arc::new(claim.beating());
        *self.claim.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(&claim);
        Ok(JobClaim { dataset: self.clone(), claim })
    }

    /// For a worker, before it writes: fails unless the claim with this id stands here, and would cover its files.
    pub fn join_job(&self, id: &str) -> Result<()> {
        let file = |extension: &str| format!("{}/{id}.{extension}", claim::FOLDER);
        let record: Option<ClaimRecord> = self.files.read(&file(EXTENSION))?;
        let since = record.ok_or_else(|| Error::NoJob(self.files.locate("")))?.writing_since;
        if since.unwrap_or(DateTime::<Utc>::MAX_UTC) > Utc::now() {
            return Err(Error::ClockBehind);
        }
        Ok(self.store().put_hint(&self.files.path(&file(BEAT)), &[])?)
    }

    /// Removes the claim with this id, so that its job can commit nothing more.
    pub fn abandon_job(&self, id: &str) -> Result<()> {
        let path = |extension| self.files.path(&format!("{}/{id}.{extension}", claim::FOLDER));
        Ok([EXTENSION, BEAT].into_iter().try_for_each(|extension| self.store().delete(&path(extension)))?)
    }

    /// Opens what [`Snapshot::to_json`] has written.
    pub fn open_json(&self, json: &RawValue) -> Result<Snapshot> {
        self.open(serde_json::from_str(json.get()).map_err(|error| self.files.damaged("", &error.to_string()))?)
    }

    pub(crate) fn is_under_job_claim(&self) -> bool {
        self.claim.lock().unwrap_or_else(PoisonError::into_inner).upgrade().is_some_and(|claim| claim.is_lasting)
    }
}

impl Snapshot {
    /// All that another process needs to open it, even if it is only a preview.
    pub fn to_json(&self) -> Box<RawValue> {
        serde_json::value::to_raw_value(self.entry()).expect("an entry has only strings as keys")
    }
}

impl JobClaim {
    pub fn id(&self) -> &str {
        &self.claim.id
    }

    /// The path in the store of the job's file with this name.
    pub fn path(&self, name: &str) -> String {
        self.dataset.files.path(&format!("{FOLDER}/{}.{name}", self.id()))
    }

    /// The names of the job's files.
    pub fn names(&self) -> Result<Vec<String>> {
        let listed = self.dataset.store().list(&self.dataset.files.path(FOLDER))?;
        let own = listed.iter().filter_map(|file| file.name().strip_prefix(self.id())?.strip_prefix('.'));
        Ok(own.map(str::to_owned).collect())
    }

    /// Ends the job. Whatever cannot be removed is left to `gc`.
    pub fn release(&self) {
        let own = self.names().unwrap_or_default().into_iter().map(|name| self.path(&name));
        let _ = self.dataset.abandon_job(self.id());
        for path in own {
            let _ = self.dataset.store().delete(&path);
        }
    }
}
