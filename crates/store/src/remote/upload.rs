//! A file going to a server, a part at a time.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};

use super::runtime::wait;
use crate::{Error, Result, Upload};

/// S3 takes 10,000 parts, so a file can have 160 GB.
const UPLOAD_PART_BYTES: usize = 16 << 20;

const PARTS_IN_FLIGHT: usize = 3;

/// A file of less than one part goes in a single request.
pub struct RemoteUpload {
    client: Arc<dyn ObjectStore>,
    key: Path,
    url: String,
    waiting: Vec<u8>,
    parts: Option<WriteMultipart>,
    /// A part is lost, so the file must never be finished.
    has_failed: bool,
}

impl RemoteUpload {
    pub fn new(client: Arc<dyn ObjectStore>, key: Path, url: String) -> Self {
        Self { client, key, url, waiting: Vec::new(), parts: None, has_failed: false }
    }

    fn send(&mut self, is_last: bool) -> Result<()> {
        let (client, key, parts) = (self.client.clone(), self.key.clone(), self.parts.take());
        let bytes = Bytes::from(std::mem::take(&mut self.waiting));
        let send = async move {
            let mut parts = match parts {
                Some(parts) => parts,
                None if is_last => return client.put(&key, bytes.into()).await.map(|_| None),
                None => WriteMultipart::new_with_chunk_size(client.put_multipart(&key).await?, UPLOAD_PART_BYTES),
            };
            if let Err(error) = parts.wait_for_capacity(PARTS_IN_FLIGHT).await {
                let _ = parts.abort().await;
                return Err(error);
            }
            parts.put(bytes);
            if is_last { parts.finish().await.map(|_| None) } else { Ok(Some(parts)) }
        };
        let sent = if self.has_failed { Err(io::Error::other("an earlier part failed")) } else { wait(send) };
        self.has_failed = sent.is_err();
        self.parts = sent.map_err(|cause| Error::Io { action: "write", file: self.url.clone(), cause })?;
        Ok(())
    }
}

impl Write for RemoteUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(UPLOAD_PART_BYTES - self.waiting.len());
        self.waiting.extend_from_slice(&bytes[..taken]);
        if self.waiting.len() == UPLOAD_PART_BYTES {
            self.send(false)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for RemoteUpload {
    fn finish(mut self: Box<Self>) -> Result<()> {
        self.send(true)
    }
}

impl Drop for RemoteUpload {
    fn drop(&mut self) {
        if let Some(parts) = self.parts.take() {
            let _ = wait(parts.abort());
        }
    }
}
