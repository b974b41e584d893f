//! A file coming from a server.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use chrono::{DateTime, Utc};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};
use serde::{Deserialize, Serialize};

use super::Remote;
use super::runtime::wait;
use crate::Error;

/// Many readers want only a file's head, so this much is fetched by itself first.
const FIRST_PART_BYTES: u64 = 256 << 10;
const PART_BYTES: u64 = 4 << 20;
const PARTS_IN_FLIGHT: usize = 4;

/// One version of a file. Reads fail once it has been replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteFile {
    pub url: String,
    pub bytes: u64,
    pub(super) version: Version,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Version {
    Tag(String),
    Modified(DateTime<Utc>),
}

#[derive(Clone)]
struct Fetcher {
    client: Arc<dyn ObjectStore>,
    key: Path,
    options: GetOptions,
}

impl Fetcher {
    async fn fetch(self, range: Range<u64>) -> object_store::Result<Bytes> {
        self.client.get_opts(&self.key, GetOptions { range: Some(range.into()), ..self.options }).await?.bytes().await
    }
}

impl RemoteFile {
    /// `range` is not empty.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        wait(self.fetcher()?.fetch(range))
    }

    /// Reads ahead, several parts at a time.
    pub fn read_from(&self, position: u64) -> io::Result<impl Read + Send + use<>> {
        let (fetcher, end) = (self.fetcher()?, self.bytes);
        let parts = |range: Range<u64>| {
            let (fetcher, starts) = (fetcher.clone(), range.clone().step_by(PART_BYTES as usize));
            let fetch = move |start: u64| {
                let part = fetcher.clone().fetch(start..range.end.min(start + PART_BYTES));
                // A task of its own goes on while the reader is busy with an earlier part.
                async move { tokio::spawn(part).await? }
            };
            stream::iter(starts).map(fetch).buffered(PARTS_IN_FLIGHT)
        };
        let head_end = end.min(position.saturating_add(FIRST_PART_BYTES));
        let parts = parts(position..head_end).chain(parts(head_end..end)).fuse().boxed();
        Ok(Download { parts: Some(parts), unread: Bytes::new() })
    }

    fn fetcher(&self) -> io::Result<Fetcher> {
        let options = match self.version.clone() {
            Version::Tag(tag) => GetOptions { if_match: Some(tag), ..GetOptions::default() },
            Version::Modified(time) => GetOptions { if_unmodified_since: Some(time), ..GetOptions::default() },
        };
        let fetcher = |client, key| Ok(Fetcher { client, key, options });
        Remote::open(&self.url).and_then(|remote| remote.at("read", "", fetcher)).map_err(Error::into_cause)
    }
}

struct Download {
    /// `None` after a failure.
    parts: Option<BoxStream<'static, object_store::Result<Bytes>>>,
    unread: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let mut parts = self.parts.take().ok_or_else(|| io::Error::other("an earlier part failed"))?;
            (self.unread, self.parts) =
                wait(async move { Ok((parts.next().await.transpose()?.unwrap_or_default(), Some(parts))) })?;
        }
        (&mut self.unread).reader().read(buffer)
    }
}
