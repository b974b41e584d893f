//! Tells `gc` what is in use. A claim is no lock: it blocks nobody, and a crashed holder's claim expires.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::Entry;
use crate::files::Files;
use crate::{Conflict, Dataset, Error, Operation, Result, Snapshot, envelope, log, pin};

pub const FOLDER: &str = "claims";
pub const EXTENSION: &str = "claim";
pub const BEAT: &str = "beat";
/// A claim without a sign of life for this long has expired.
pub const LIFE: Duration = Duration::from_secs(10 * 60);
const HEARTBEAT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct ClaimRecord {
    /// The version in use, whole, so that its entry may leave the log.
    pub entry: Entry,
    /// For a writer: when it began, by the clock that names its files. Those files, and later versions, stay too.
    pub writing_since: Option<DateTime<Utc>>,
}

/// The time in a file's name. A process's names never go back in time, even if its clock does.
pub fn time_of(name: Uuid) -> Option<DateTime<Utc>> {
    let (seconds, nanos) = name.get_timestamp()?.to_unix();
    DateTime::from_timestamp(seconds as i64, nanos)
}

/// The claim that all writers through one [`Dataset`] handle share.
pub type SharedClaim = Arc<Mutex<Weak<Claim>>>;

/// Keeps files from `gc` until it is dropped.
pub struct Claim {
    files: Files,
    pub(crate) id: String,
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    /// It stays when it is dropped, for the next run of its job.
    pub(crate) is_lasting: bool,
}

impl Claim {
    /// `None` if `gc` has removed that version already.
    pub(crate) fn take(snapshot: &Snapshot, writing_since: Option<DateTime<Utc>>) -> Result<Option<Self>> {
        Ok(Self::take_as("", snapshot, writing_since)?.map(Self::beating))
    }

    /// Its id begins with `prefix`, and it is not beating yet.
    pub(crate) fn take_as(
        prefix: &str,
        snapshot: &Snapshot,
        writing_since: Option<DateTime<Utc>>,
    ) -> Result<Option<Self>> {
        let claim = Self::new(snapshot.files().clone(), format!("{prefix}{}", Uuid::new_v4().simple()));
        let record = ClaimRecord { entry: snapshot.entry().clone(), writing_since };
        claim.files.store.put_hint(&claim.path(EXTENSION), &envelope::wrap(&record))?;
        // `gc` removes an entry before it looks at the claims, so if the entry is still there, it will see this one.
        let is_pinned = || -> Result<bool> {
            Ok(pin::entries(&claim.files, Some(snapshot.version()))?
                .iter()
                .any(|entry| entry.writer == record.entry.writer))
        };
        if snapshot.version() > 0 && !log::stands(&claim.files, snapshot.entry())? && !is_pinned()? {
            return Ok(None);
        }
        Ok(Some(claim))
    }

    /// A handle that removes the claim with this id when it is dropped.
    pub(crate) fn new(files: Files, id: String) -> Self {
        Self { files, id, heartbeat: None, is_lasting: false }
    }

    pub(crate) fn beating(mut self) -> Self {
        // The sign of life is a file of its own, since writing the claim again would undo its expiry.
        let ((stop, stopped), store, beat) = (mpsc::channel(), self.files.store.clone(), self.path(BEAT));
        let is_lasting = self.is_lasting;
        let beating = std::thread::Builder::new().spawn(move || {
            let mut has_beaten = false;
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                has_beaten |= store.put_hint(&beat, &[]).is_ok();
            }
            if has_beaten && !is_lasting {
                let _ = store.delete(&beat);
            }
        });
        self.heartbeat = beating.ok().map(|thread| (stop, thread));
        self
    }

    pub(crate) fn path(&self, extension: &str) -> String {
        self.files.path(&format!("{FOLDER}/{}.{extension}", self.id))
    }

    /// Fails if `gc` has taken the holder for dead, and so may have removed its files.
    pub(crate) fn check(&self) -> Result<()> {
        self.files.store.get(&self.path(EXTENSION))?.map(drop).ok_or(Error::ClaimExpired)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
        if !self.is_lasting {
            // One that stays behind expires.
            let _ = self.files.store.delete(&self.path(EXTENSION));
        }
    }
}

impl Snapshot {
    /// Commits a new version with this one's data, and returns it.
    pub fn roll_back_to(&self) -> Result<Self> {
        let mut transaction = self.dataset().begin()?;
        let (dataset, newest) = (self.dataset().name().to_owned(), transaction.base().version());
        if transaction.base().uuid() != self.uuid() {
            return Err(Conflict::Dropped.into());
        }
        // Unlike a reader, it cannot do without a claim: the new version would name files that are gone.
        let claim = Claim::take(self, None)?.ok_or(Error::NoVersion { dataset, wanted: self.version(), newest })?;
        transaction.restored = Some((self.clone(), claim));
        transaction.commit(Operation::new("rollback", format!("to version {}", self.version())))
    }
}

impl Dataset {
    /// The version that `open` finds, kept from `gc` for as long as the snapshot or a clone of it lives.
    /// On a store that this process cannot write to, it is returned without that protection.
    pub fn hold(&self, open: impl Fn(&Self) -> Result<Option<Snapshot>>) -> Result<Option<Snapshot>> {
        while let Some(snapshot) = open(self)? {
            match Claim::take(&snapshot, None) {
                Ok(Some(claim)) => return Ok(Some(snapshot.held_by(claim))),
                Ok(None) => {}
                Err(_) => return Ok(Some(snapshot)),
            }
        }
        Ok(None)
    }

    /// Keeps from `gc` the newest version, all later ones, and the files that are written from now on.
    ///
    /// Each transaction has one. A job that carries files from one transaction to the next holds one throughout.
    pub fn claim_for_writing(&self) -> Result<Arc<Claim>> {
        Ok(self.claim_and_head()?.0)
    }

    pub(crate) fn claim_and_head(&self) -> Result<(Arc<Claim>, Snapshot)> {
        let mut shared = self.claim.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let head = self.head_or_empty()?;
            let claim = match shared.upgrade() {
                None => Claim::take(&head, time_of(Uuid::now_v7()))?.map(Arc::new),
                shared => shared,
            };
            if let Some(claim) = claim {
                *shared = Arc::downgrade(&claim);
                return Ok((claim, head));
            }
        }
    }
}
