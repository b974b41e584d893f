//! Tells whether a source has changed, without reading it.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use shardmill_formats::Location;
use shardmill_store::{Child, Remote, Store};
use shardmill_write::locate;

use super::Step;
use crate::{Error, Result};

/// Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub bytes: u64,
    pub modified: i64,
    /// Of the inode. It also moves when a file is replaced by one with the same size and date.
    pub changed: i64,
}

pub(super) struct Found {
    pub location: Location,
    /// Relative to the pipeline file, so that it does not depend on where `run` is started.
    pub name: String,
    /// `None` for what can change unseen, such as an http URL.
    pub stamp: Option<Stamp>,
}

impl Found {
    /// Of a local file.
    pub fn digest(&self) -> Result<Option<u64>> {
        let (Location::File(path), Some(_)) = (&self.location, self.stamp) else { return Ok(None) };
        let read = || {
            let (mut file, mut hash, mut buffer) =
                (std::fs::File::open(path)?, xxhash_rust::xxh3::Xxh3::new(), vec![0; 1 << 16]);
            while let filled @ 1.. = file.read(&mut buffer)? {
                hash.update(&buffer[..filled]);
            }
            Ok(Some(hash.digest()))
        };
        read().map_err(|cause| Error::Unreadable { path: path.clone(), cause })
    }
}

impl Step<'_> {
    /// With `may_be_empty`, a glob or folder need not hold any file.
    pub(super) fn find(&self, patterns: &[String], may_be_empty: bool) -> Result<Vec<Found>> {
        let store = self.run.catalog.store().locate("");
        let (mut found, mut listings, mut seen) = (Vec::new(), HashMap::new(), std::collections::HashSet::new());
        for pattern in patterns {
            let locations = match locate(std::slice::from_ref(pattern), Some(Path::new(&store))) {
                Err(shardmill_write::Error::NoFiles(_)) if may_be_empty => continue,
                other => other?,
            };
            for location in locations.into_iter().filter(|location| seen.insert(location.clone())) {
                let (name, stamp) = match &location {
                    Location::File(path) => {
                        let relative = path.strip_prefix(self.run.pipeline.folder()).unwrap_or(path);
                        let relative = relative.strip_prefix(".").unwrap_or(relative);
                        (relative.to_string_lossy().into_owned(), local_stamp(path)?)
                    }
                    Location::Remote(url) => (url.clone(), remote_stamp(url, &mut listings)?),
                    other => (other.name(), None),
                };
                found.push(Found { location, name, stamp });
            }
        }
        Ok(found)
    }
}

fn local_stamp(path: &Path) -> Result<Option<Stamp>> {
    let file = path.metadata().map_err(|cause| Error::Unreadable { path: path.to_owned(), cause })?;
    let nanos = |seconds: i64, nanos: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
    let (modified, changed) = (nanos(file.mtime(), file.mtime_nsec()), nanos(file.ctime(), file.ctime_nsec()));
    Ok(file.is_file().then_some(Stamp { bytes: file.len(), modified, changed }))
}

/// One listing serves all files of a folder.
fn remote_stamp(url: &str, listings: &mut HashMap<String, Vec<Child>>) -> Result<Option<Stamp>> {
    let (folder, name) = url.rsplit_once('/').unwrap_or_default();
    if !listings.contains_key(folder) {
        listings.insert(folder.to_owned(), Remote::open(folder)?.list("")?);
    }
    let children = &listings[folder];
    let from_name = &children[children.partition_point(|child| child.name() < name)..];
    Ok(from_name.iter().take_while(|child| child.name() == name).find_map(|child| match child {
        Child::File { bytes, modified, .. } => {
            let modified = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
            Some(Stamp { bytes: *bytes, modified, changed: 0 })
        }
        Child::Folder { .. } => None,
    }))
}
