//! A source as another process opens it: the same bytes, read by the same rules.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use shardmill_store::{Remote, RemoteFile};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::bytes::{Stamp, Stored};
use super::{Layout, Location, Opener, Source};
use crate::{Error, Format};

/// Machines disagree on a file's inode and times, so a worker compares this much at each end.
const COMPARED_BYTES: u64 = 4096;

/// Its JSON changes whenever the source's content does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableSource {
    name: String,
    place: Place,
    /// If it is columnar.
    format: Option<Format>,
    holds_sets: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    File {
        path: PathBuf,
        stamp: Stamp,
        ends: u64,
    },
    Remote(RemoteFile),
    /// A path or URL whose name holds the content's hash.
    Shared(String),
}

impl Source {
    /// `share` gets the hash and the bytes of a source that only this process has, and returns where it put them.
    pub fn portable<E: From<Error>>(
        &self,
        share: impl FnOnce(u128, &mut dyn Read) -> Result<String, E>,
    ) -> Result<PortableSource, E> {
        let (stored, unreadable) = (&self.content.stored, |cause| self.unreadable(cause));
        let place = match stored {
            Stored::File { path, stamp } => {
                let path = std::path::absolute(path).map_err(unreadable)?;
                Place::File { path, stamp: *stamp, ends: hash_of_ends(stored).map_err(unreadable)? }
            }
            Stored::Remote(file) => Place::Remote(file.clone()),
            Stored::Held(bytes) => {
                let hash = hash_of_all(bytes.at(0)).map_err(unreadable)?;
                Place::Shared(share(hash, &mut bytes.at(0))?)
            }
        };
        let format = if let Layout::Columnar(columnar) = &self.layout { Some(columnar.format()) } else { None };
        Ok(PortableSource { name: self.name.clone(), place, format, holds_sets: self.holds_sets })
    }
}

impl Opener {
    pub fn reopen(&self, source: &PortableSource) -> Result<Source, Error> {
        let fetch = || match &source.place {
            Place::File { path, stamp, ends } => {
                let stored = Stored::File { path: path.clone(), stamp: *stamp };
                let elsewhere = "every worker needs it at this path, or put it in S3 or HDFS";
                match hash_of_ends(&stored) {
                    Ok(found) if found == *ends => Ok(stored),
                    Ok(_) => Err(io::Error::other(format!("{} is not as it was planned; {elsewhere}", path.display()))),
                    Err(cause) => Err(io::Error::other(format!("{}: {cause}; {elsewhere}", path.display()))),
                }
            }
            Place::Remote(file) => Ok(Stored::Remote(file.clone())),
            Place::Shared(url) if Remote::handles(url) => {
                Location::Remote(url.clone()).fetch(&self.spool, &mut Vec::new())
            }
            Place::Shared(path) => Location::File(path.into()).fetch(&self.spool, &mut Vec::new()),
        };
        let location = Location::File(source.name.clone().into());
        let opened = self.open_with(&location, source.format.or(self.options.format), fetch)?;
        Ok(Source { identity: None, holds_sets: source.holds_sets, ..opened })
    }
}

/// Of all that `content` gives.
pub fn hash_of_all(content: impl Read) -> io::Result<u128> {
    let (mut reader, mut hash) = (BufReader::with_capacity(1 << 20, content), Xxh3::new());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hash.update(bytes);
        let read = bytes.len();
        reader.consume(read);
    }
    Ok(hash.digest128())
}

fn hash_of_ends(stored: &Stored) -> io::Result<u64> {
    let (bytes, len) = (stored.open()?, stored.len().min(COMPARED_BYTES));
    Ok(xxh3_64(&[bytes.range(0, len as usize)?, bytes.range(stored.len() - len, len as usize)?].concat()))
}
