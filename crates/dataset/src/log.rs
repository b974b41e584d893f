//! The chain of numbered entries: finding its end, and adding to it.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::Entry;
use crate::files::Files;
use crate::{Claim, Conflict, Error, Result, envelope};

const FOLDER: &str = "log";
const HINT: &str = "log/head";

/// Names a recent entry, so that finding the newest needs no listing.
#[derive(Serialize, Deserialize)]
struct Hint {
    dataset: Uuid,
    version: u64,
    writer: Uuid,
}

/// Padded, so that names sort as numbers do.
pub fn entry_file(version: u64) -> String {
    format!("{FOLDER}/{version:020}.entry")
}

pub fn read(files: &Files, version: u64) -> Result<Option<Entry>> {
    let file = entry_file(version);
    match files.read::<Entry>(&file)? {
        Some(entry) if entry.info.version != version => Err(files.damaged(&file, "it holds another version")),
        entry => Ok(entry),
    }
}

/// The versions that have an entry, oldest first.
pub fn versions(files: &Files) -> Result<Vec<u64>> {
    let version = |name: &str| name.strip_suffix(".entry").filter(|digits| digits.len() == 20)?.parse().ok();
    Ok(files.store.list(&files.path(FOLDER))?.iter().filter_map(|child| version(child.name())).collect())
}

/// The newest entry, or `None` if the dataset does not exist.
pub fn head(files: &Files) -> Result<Option<Entry>> {
    // A hint that cannot be read costs a listing and nothing else.
    let hint = files.read::<Hint>(HINT).ok().flatten();
    let mut start =
        hint.as_ref().and_then(|hint| read(files, hint.version).ok()?.filter(|entry| entry.writer == hint.writer));

    let head = loop {
        let mut head = match start.take() {
            Some(entry) => entry,
            None => match versions(files)?.last() {
                Some(&newest) => match read(files, newest)? {
                    Some(entry) => entry,
                    None if versions(files)?.last() != Some(&newest) => continue,
                    None => return Err(files.missing(&entry_file(newest))),
                },
                None => return Ok(None),
            },
        };
        let mut is_chain = true;
        while let Some(next) = read(files, head.info.version + 1)? {
            is_chain &= next.parent == head.writer;
            head = next;
        }
        // Entries go oldest first, so while this one stands, the one after it was never there.
        if stands(files, &head)? && (is_chain || versions(files)?.last() == Some(&head.info.version)) {
            break head;
        }
    };
    match hint {
        // A hint is written after its entry, so that entry has been lost: do not pass an older one off as the newest.
        Some(hint) if hint.dataset == head.dataset && hint.version > head.info.version => {
            Err(files.missing(&entry_file(hint.version)))
        }
        _ => Ok(Some(head)),
    }
}

/// The writer of a version's entry, if it has one.
fn writer(files: &Files, version: u64) -> Result<Option<Uuid>> {
    #[derive(Deserialize)]
    struct Stamp {
        writer: Uuid,
    }
    Ok(files.read::<Stamp>(&entry_file(version))?.map(|stamp| stamp.writer))
}

/// Whether `entry` is still in the log.
pub fn stands(files: &Files, entry: &Entry) -> Result<bool> {
    Ok(writer(files, entry.info.version)? == Some(entry.writer))
}

/// Whether `entry` is still the newest. It is read again because the dataset may have been dropped.
pub fn is_head(files: &Files, entry: &Entry) -> Result<bool> {
    Ok(writer(files, entry.info.version + 1)?.is_none() && stands(files, entry)?)
}

pub fn forget_hint(files: &Files) -> Result<()> {
    Ok(files.store.delete(&files.path(HINT))?)
}

/// Tries to make `entry` the next version. Returns `false` if another writer took its number.
pub fn append(files: &Files, entry: &Entry, claim: &Claim) -> Result<bool> {
    let version = entry.info.version;
    let uncertain = |cause| Error::Uncertain { dataset: files.dataset.to_string(), version, cause: Box::new(cause) };
    let path = files.path(&entry_file(version));
    let outcome = files.store.put_if_absent(&path, &envelope::wrap(entry));
    if !matches!(outcome, Ok(true)) {
        // A failed put may have succeeded.
        match (read(files, version).map_err(uncertain)?, outcome) {
            (Some(stored), _) if stored.writer == entry.writer => {}
            // A request that timed out can still arrive.
            (None, Err(cause)) => return Err(uncertain(cause.into())),
            // Only while the claim stands is the log sure to show what became of the put.
            _ => return claim.check().map(|()| false).map_err(uncertain),
        }
    }
    // A number is also free once its entry has been deleted. Entries are deleted oldest first, so a parent
    // that still stands proves that this writer, however long it stalled, has not written into the past.
    if version > 1 {
        match read(files, version - 1).map_err(uncertain)? {
            Some(parent) if parent.writer == entry.parent => {}
            Some(_) => {
                claim.check().map_err(uncertain)?;
                files.store.delete(&path)?;
                return Err(Conflict::Dropped.into());
            }
            None => return Err(uncertain(files.missing(&entry_file(version - 1)))),
        }
    }
    // The commit stands without its hint.
    let _ = files
        .store
        .put_hint(&files.path(HINT), &envelope::wrap(&Hint { dataset: entry.dataset, version, writer: entry.writer }));
    Ok(true)
}
