//! A source's bytes as they are stored: in a file, on a server, or in the spool if they could be read only once.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardmill_store::RemoteFile;

/// A run of a source's bytes: where it ends in the source, and where it starts in its file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub end: u64,
    pub file_start: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Stored {
    /// The length is fixed at opening, so that all tasks agree on a file that is still growing.
    File { path: PathBuf, stamp: Stamp },
    /// In the spool, or in a file that stdin was redirected from.
    Held(Bytes),
    /// Read by ranges, where it lies.
    Remote(RemoteFile),
}

/// Differs whenever a file has been written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub len: u64,
    inode: u64,
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self { len: metadata.len(), inode: metadata.ino(), changed: (metadata.ctime(), metadata.ctime_nsec()) }
    }
}

impl Stored {
    pub fn len(&self) -> u64 {
        match self {
            Self::File { stamp, .. } => stamp.len,
            Self::Held(bytes) => bytes.len(),
            Self::Remote(file) => file.bytes,
        }
    }

    /// Files are opened only while they are read, because a load may have more than a process can hold open.
    pub fn open(&self) -> io::Result<Bytes> {
        match self {
            Self::File { path, stamp } => {
                let extents = [Extent { end: stamp.len, file_start: 0 }].into();
                Ok(Bytes::new(Arc::new(File::open(path)?), extents))
            }
            Self::Held(bytes) => Ok(bytes.clone()),
            Self::Remote(file) => {
                let medium = Medium::Remote(Arc::new((file.clone(), Blocks::new(REMOTE_BLOCKS))));
                Ok(Bytes { medium, extents: [Extent { end: file.bytes, file_start: 0 }].into(), position: 0 })
            }
        }
    }

    /// For reading on and on.
    pub fn stream_from(&self, position: u64) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Remote(file) => Box::new(file.read_from(position)?),
            _ => Box::new(self.open()?.at(position)),
        })
    }

    pub fn has_grown(&self) -> bool {
        matches!(self, Self::File { path, stamp } if path.metadata().is_ok_and(|now| now.len() > stamp.len))
    }

    pub fn is_untouched(&self) -> bool {
        match self {
            Self::File { path, stamp } => path.metadata().is_ok_and(|now| Stamp::from(now) == *stamp),
            // Each read of a remote file asks for the version that was opened.
            Self::Held(_) | Self::Remote(_) => true,
        }
    }
}

/// Reads with `pread`: a mapped file that shrinks would kill the process.
#[derive(Clone, Debug)]
pub(crate) struct Bytes {
    medium: Medium,
    extents: Arc<[Extent]>,
    position: u64,
}

#[derive(Clone, Debug)]
enum Medium {
    File(Arc<File>),
    Memory(Arc<Vec<u8>>),
    Remote(Arc<(RemoteFile, Blocks)>),
}

/// Columnar readers take small steps in many places at once, so each request fetches a block, and the recent ones stay.
type Blocks = quick_cache::sync::Cache<u64, bytes::Bytes>;
const REMOTE_BLOCK_BYTES: u64 = 1 << 20;
const REMOTE_BLOCKS: usize = 256;

impl Bytes {
    pub fn new(file: Arc<File>, extents: Arc<[Extent]>) -> Self {
        Self { medium: Medium::File(file), extents, position: 0 }
    }

    pub fn in_memory(bytes: Vec<u8>) -> Self {
        let extents = [Extent { end: bytes.len() as u64, file_start: 0 }].into();
        Self { medium: Medium::Memory(bytes.into()), extents, position: 0 }
    }

    pub fn len(&self) -> u64 {
        self.extents.last().map_or(0, |extent| extent.end)
    }

    pub fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    /// Exactly these bytes. A range beyond the end is refused before any memory is set aside for it.
    pub fn range(&self, start: u64, len: usize) -> io::Result<Vec<u8>> {
        if start.checked_add(len as u64).is_none_or(|end| end > self.len()) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short"));
        }
        let mut bytes = vec![0; len];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let index = self.extents.partition_point(|extent| extent.end <= self.position);
        let Some(extent) = self.extents.get(index).filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let start = index.checked_sub(1).map_or(0, |before| self.extents[before].end);
        let wanted = (extent.end - self.position).min(buffer.len() as u64) as usize;
        let (buffer, at) = (&mut buffer[..wanted], extent.file_start + self.position - start);
        let len = match &self.medium {
            Medium::File(file) => file.read_at(buffer, at)?,
            Medium::Memory(bytes) => (&bytes[at as usize..]).read(buffer)?,
            Medium::Remote(remote) => {
                let ((file, blocks), start) = (&**remote, at - at % REMOTE_BLOCK_BYTES);
                let fetch = || file.read(start..file.bytes.min(start + REMOTE_BLOCK_BYTES));
                blocks
                    .get_or_insert_with(&start, fetch)?
                    .get((at - start) as usize..)
                    .unwrap_or_default()
                    .read(buffer)?
            }
        };
        if len == 0 {
            return Err(io::Error::other("it became shorter while it was being read; load it once it is complete"));
        }
        self.position += len as u64;
        Ok(len)
    }
}

/// Fills `buffer` unless the input ends first, and returns how much it holds.
pub(crate) fn read_fully(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match input.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(len) => filled += len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
