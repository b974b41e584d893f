//! Removes old versions, and then the files that nothing names. `docs/log-format.md` says why it is safe.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use serde::Serialize;
use shardmill_store::Child;
use uuid::Uuid;

use crate::claim::{self, ClaimRecord};
use crate::entry::Entry;
use crate::{Conflict, Dataset, Operation, Result, job, log, pin};

const REVOKED: &str = ".revoked";
const DATA_FOLDERS: [&str; 2] = ["layers", "pages"];
/// The records of running jobs, and of what `run` has done.
const PIPELINE_FOLDERS: [&str; 8] =
    ["jobs", "rollout", pin::FOLDER, "run", "stream", "sync", "sync-rejects", job::FOLDER];

#[derive(Clone, Copy, Debug)]
pub struct GcOptions {
    /// Versions that were the newest at some time within this span stay.
    pub keep: Duration,
    /// Only count.
    pub dry_run: bool,
    /// A claim without a sign of life for this long is taken for a crashed holder's.
    pub claim_life: Duration,
}

impl Default for GcOptions {
    fn default() -> Self {
        Self { keep: Duration::from_secs(7 * 86_400), dry_run: false, claim_life: claim::LIFE }
    }
}

/// What [`Dataset::gc`] removed or would remove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Collected {
    pub versions: u64,
    pub files: u64,
    pub bytes: u64,
    /// Readers and writers whose versions and files were kept for them.
    pub in_use: u64,
}

/// A file, by its path inside the dataset's folder.
struct Listed {
    file: String,
    bytes: u64,
    modified: SystemTime,
}

impl Listed {
    /// The part of its name before the extension.
    fn stem(&self) -> &str {
        self.file.rsplit_once('/').and_then(|(_, name)| name.split('.').next()).unwrap_or_default()
    }

    /// When its writer began it, by that writer's clock; `None` for a leftover of a failed put.
    fn begun(&self) -> Option<DateTime<Utc>> {
        claim::time_of(Uuid::try_parse(self.stem()).ok()?)
    }

    fn is_older_than(&self, age: Duration) -> bool {
        self.modified.elapsed().unwrap_or_default() >= age
    }
}

/// The files that some versions name.
#[derive(Default)]
struct Named {
    files: HashSet<String>,
    last: Option<Uuid>,
}

impl Named {
    fn add(&mut self, dataset: &Dataset, entry: Entry) -> Result<()> {
        let follows = self.last.replace(entry.writer) == Some(entry.parent) && entry.restarted != entry.info.version;
        if follows && entry.data.page_files().all(|page| self.files.contains(page)) {
            // All else it shares with the version before.
            let shards = entry.data.lists().into_iter().flat_map(|list| list.records.recent_values());
            self.files.extend(shards.flat_map(|shard| &shard.layers).map(|layer| layer.file.clone()));
        } else {
            self.files.extend(dataset.open(entry)?.files_in_use()?);
        }
        Ok(())
    }
}

impl Dataset {
    /// If any version that stays cannot be read, it fails and removes nothing.
    pub fn gc(&self, options: GcOptions) -> Result<Collected> {
        let (candidates, of_jobs) = (self.files_in(&DATA_FOLDERS)?, self.files_in(&[job::FOLDER])?);
        if !options.dry_run && !self.fence_off_expired(options.claim_life)? {
            return Ok(Collected::default());
        }
        let mut claims = self.claims(options)?;
        let versions = log::versions(&self.files)?;
        let first_kept = self.first_kept(&versions, options.keep, &claims)?;
        let old = &versions[..versions.partition_point(|&version| version < first_kept)];

        let (mut live, mut next) = (Named::default(), first_kept);
        self.add_versions(&mut live, &mut next)?;
        if !options.dry_run {
            old.iter().try_for_each(|&version| self.remove(&log::entry_file(version)))?;
            self.unpin(|holder, _| pin::has_expired(holder))?;
        }
        claims.extend(self.claims(options)?);
        // A pin is made under a claim, and a claim may rest on a pin, so the claims are read on both sides of the pins.
        pin::entries(&self.files, None)?.into_iter().try_for_each(|entry| live.add(self, entry))?;
        claims.extend(self.claims(options)?);
        self.add_versions(&mut live, &mut next)?;
        let since = claims.values().filter_map(|claim| claim.writing_since).min();
        let in_use = (claims.len() + pin::leased_versions(&self.files)?) as u64;
        let is_claimed = |id: &str| claims.contains_key(&format!("{}/{id}.{}", claim::FOLDER, claim::EXTENSION));
        let abandoned: Vec<_> = of_jobs.iter().filter(|listed| !is_claimed(listed.stem())).collect();
        claims.into_values().try_for_each(|claim| live.add(self, claim.entry))?;
        let is_garbage = |listed: &&Listed| match listed.begun() {
            _ if live.files.contains(&listed.file) => false,

            Some(begun) => since.is_none_or(|since| begun < since),
            None => since.is_none() && listed.is_older_than(options.claim_life),
        };

        let mut collected = Collected { versions: old.len() as u64, in_use, ..Collected::default() };
        for listed in candidates.iter().filter(is_garbage).chain(abandoned) {
            if !options.dry_run {
                self.remove(&listed.file)?;
            }
            collected.files += 1;
            collected.bytes += listed.bytes;
        }
        Ok(collected)
    }

    /// Removes the dataset with all its versions. Returns whether there was one.
    pub fn drop_all(&self) -> Result<bool> {
        // Listed first, so that the files of a new dataset of this name are not among them.
        let files = self.files_in(&[&DATA_FOLDERS[..], &PIPELINE_FOLDERS].concat())?;
        let Some(head) = log::versions(&self.files)?.last().copied() else { return Ok(false) };
        // These writers could go on to make a new dataset, out of files that are about to be removed.
        for listed in self.files_in(&[claim::FOLDER])?.iter().filter(|listed| listed.file.ends_with(claim::EXTENSION)) {
            let is_first = |claim: ClaimRecord| claim.entry.info.version == 0;
            if listed.stem().starts_with(job::PREFIX)
                || self.files.read(&listed.file).ok().flatten().is_some_and(is_first)
            {
                self.abandon_job(listed.stem())?;
            }
        }
        // Oldest first, so that a crash leaves the newest version whole; then any that were committed meanwhile.
        let mut versions = log::versions(&self.files)?;
        while !versions.is_empty() {
            log::forget_hint(&self.files)?;
            versions.iter().try_for_each(|&version| self.remove(&log::entry_file(version)))?;
            versions = log::versions(&self.files)?;
            versions.retain(|&version| version > head);
        }
        files.iter().try_for_each(|listed| self.remove(&listed.file))?;
        Ok(true)
    }

    fn remove(&self, file: &str) -> Result<()> {
        Ok(self.files.store.delete(&self.files.path(file))?)
    }

    fn files_in(&self, folders: &[&str]) -> Result<Vec<Listed>> {
        let mut files = Vec::new();
        for folder in folders {
            for child in self.files.store.list(&self.files.path(folder))? {
                if let Child::File { name, bytes, modified } = child {
                    files.push(Listed { file: format!("{folder}/{name}"), bytes, modified });
                }
            }
        }
        Ok(files)
    }

    /// The files in the folder of claims: those of live claims, and the others.
    fn claim_files(&self, life: Duration) -> Result<(Vec<Listed>, Vec<Listed>)> {
        let files = self.files_in(&[claim::FOLDER])?;
        let life_of =
            |listed: &Listed| life.saturating_mul(if listed.stem().starts_with(job::PREFIX) { job::LIVES } else { 1 });
        let is_sign_of_life =
            |listed: &&Listed| !listed.is_older_than(life_of(listed)) && !listed.file.ends_with(REVOKED);
        let alive: HashSet<String> =
            files.iter().filter(is_sign_of_life).map(|listed| listed.stem().to_owned()).collect();
        Ok(files.into_iter().partition(|listed| alive.contains(listed.stem()) && !listed.file.ends_with(REVOKED)))
    }

    /// Revokes expired claims. Their holders may only be stalled, just before a commit, so it then commits a version
    /// itself, which takes the number that they want. Returns false if the dataset has no version to build on.
    fn fence_off_expired(&self, life: Duration) -> Result<bool> {
        let (_, expired) = self.claim_files(life)?;
        let mut markers = Vec::new();
        for listed in &expired {
            // The marker tells any other gc that the commit is still owed.
            let marker = format!("{}/{}{REVOKED}", claim::FOLDER, listed.stem());
            if listed.file != marker {
                self.files.store.put_if_absent(&self.files.path(&marker), &[])?;
                self.remove(&listed.file)?;
            }
            markers.push(marker);
        }
        if !markers.is_empty() {
            let fence = self.begin()?;
            if fence.base().version() == 0 {
                return Ok(false);
            }
            fence.commit(Operation::new("gc", "revoked the claims of commands that died"))?;
        }
        markers.iter().try_for_each(|marker| self.remove(marker)).map(|()| true)
    }

    /// The claims that count, by file.
    fn claims(&self, options: GcOptions) -> Result<HashMap<String, ClaimRecord>> {
        let (mut files, expired) = self.claim_files(options.claim_life)?;
        if !options.dry_run {
            // They expired only since the fence, so they hold until the next gc.
            files.extend(expired);
        }
        let mut claims = HashMap::new();
        for listed in files.into_iter().filter(|listed| listed.file.ends_with(claim::EXTENSION)) {
            claims.extend(self.files.read(&listed.file)?.map(|claim| (listed.file, claim)));
        }
        // Last, because a claim that was gone just now may have been revoked rather than released.
        if !options.dry_run && self.files_in(&[claim::FOLDER])?.iter().any(|listed| listed.file.ends_with(REVOKED)) {
            return Err(Conflict::Collecting.into());
        }
        Ok(claims)
    }

    fn first_kept(&self, versions: &[u64], keep: Duration, claims: &HashMap<String, ClaimRecord>) -> Result<u64> {
        // An entry below a gap was written into the past by a stalled writer, and was never a version.
        let chain = versions.chunk_by(|a, b| a + 1 == *b).next_back().unwrap_or_default();
        let Some(&oldest) = chain.first() else { return Ok(1) };
        let cutoff = chrono::TimeDelta::from_std(keep).ok().and_then(|keep| Utc::now().checked_sub_signed(keep));
        let newest_then = cutoff.map(|cutoff| self.newest_by(chain, cutoff)).transpose()?.flatten();
        let written_on =
            claims.values().filter(|claim| claim.writing_since.is_some()).map(|claim| claim.entry.info.version);
        let published = log::head(&self.files)?.and_then(|head| head.published).filter(|&version| version > 0);
        let needed = written_on.chain(published);
        Ok(needed.fold(newest_then.map_or(oldest, |entry| entry.info.version), u64::min).max(oldest))
    }

    /// Adds the versions from `next` to the newest, and leaves `next` after that one.
    fn add_versions(&self, live: &mut Named, next: &mut u64) -> Result<()> {
        let newest = log::head(&self.files)?.map_or(0, |head| head.info.version);
        while *next <= newest {
            live.add(self, self.listed_entry(*next)?)?;
            *next += 1;
        }
        Ok(())
    }
}
