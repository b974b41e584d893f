//! Shardmill's durable files and ranged reads.
//!
//! A [`Store`] offers only what an object store can: whole files that never change, ranged reads,
//! and one atomic step, [`Store::put_if_absent`]. There is no rename, append or lock.

mod cache;
mod file;
mod folder;
mod remote;

use std::fmt::Debug;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
pub use cache::DiskCache;
pub use file::FileUpload;
pub use folder::Folder;
pub use remote::{Login, Remote, RemoteFile};

/// A failure of the store, with the file that it concerns.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    #[error("the store {0} is not a folder, an s3:// URL or an hdfs:// URL")]
    Unsupported(String),
    /// Without the URL, which may hold a secret.
    #[error(
        "write s3://BUCKET/PATH or hdfs://HOST:PORT/PATH; the user, the keys and an S3 server's address go in \
         HADOOP_USER_NAME, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
    )]
    NotJustAServer,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// For a caller that names the file itself.
    pub fn into_cause(self) -> io::Error {
        match self {
            Self::Io { cause, .. } => cause,
            other => other.into(),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io { cause, .. } => cause.kind(),
            Error::Unsupported(_) | Error::NotJustAServer => io::ErrorKind::Unsupported,
        };
        Self::new(kind, error)
    }
}

/// One child of a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Child {
    File { name: String, bytes: u64, modified: SystemTime },
    Folder { name: String },
}

impl Child {
    pub fn name(&self) -> &str {
        let (Self::File { name, .. } | Self::Folder { name }) = self;
        name
    }
}

/// Files under one root. Paths are relative and use `/`; folders come into being with their first file.
///
/// Every call blocks.
pub trait Store: Debug + Send + Sync {
    /// How a message to the user names this path.
    fn locate(&self, path: &str) -> String;

    /// A whole file, or `None` if there is none.
    fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// Exactly these bytes of a file that never changes. A file that ends sooner is an error.
    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes>;

    /// Like [`Self::read_range`] for each range, at once if that is faster.
    fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().map(|range| self.read_range(path, range.clone())).collect()
    }

    /// Whether each call costs a round trip to a server.
    fn is_remote(&self) -> bool {
        false
    }

    /// Drops any local copy of a file, so that it is read anew.
    fn forget(&self, _path: &str) {}

    /// Starts a file under a name that nobody else uses.
    fn create(&self, path: &str) -> Result<Box<dyn Upload>>;

    /// Creates a file, whole and durably, unless the name is taken; returns whether it did.
    ///
    /// After `false` or an error the file may still be the caller's own, because a client that
    /// retries can meet its first attempt. Read it back to find out.
    fn put_if_absent(&self, path: &str, content: &[u8]) -> Result<bool>;

    /// Creates or replaces a file. A crash may leave it old, empty or cut short, so this suits only hints.
    fn put_hint(&self, path: &str, content: &[u8]) -> Result<()>;

    /// The children of a folder (`""` is the root), sorted by name. Leftovers of failed puts may be among them.
    fn list(&self, folder: &str) -> Result<Vec<Child>>;

    /// Removes a file if it exists.
    fn delete(&self, path: &str) -> Result<()>;
}

/// A file being written. Dropping it unfinished abandons the file.
pub trait Upload: Write + Send {
    /// Returns once the file and its name are durable.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// The store at a location as the user wrote it. Nothing is read or created yet.
pub fn open(location: &str) -> Result<Arc<dyn Store>> {
    open_with_cache(location, || None)
}

/// Like [`open`]. `cache` is called only if the store is remote.
pub fn open_with_cache(location: &str, cache: impl FnOnce() -> Option<DiskCache>) -> Result<Arc<dyn Store>> {
    match location.contains("://") {
        true => Ok(Arc::new(Remote::open(location)?.with_cache(cache()))),
        false => Ok(Arc::new(Folder::new(location))),
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
