//! The files of one dataset, by their paths inside its folder.

use std::any::Any;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shardmill_shard::{Cache, Layer, RangeSource, Seal};
use shardmill_store::{Store, Upload};
use uuid::Uuid;

use crate::{Error, Result, envelope};

/// Decoded pages, by their path in the store. Pages never change, so all versions share them.
pub type PageCache = quick_cache::sync::Cache<String, Arc<dyn Any + Send + Sync>>;

#[derive(Clone)]
pub struct Files {
    pub store: Arc<dyn Store>,
    pub dataset: Arc<str>,
    pub layer_cache: Arc<Cache>,
    pub page_cache: Arc<PageCache>,
}

impl Files {
    /// The path in the store.
    pub fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.dataset)
    }

    pub fn locate(&self, file: &str) -> String {
        self.store.locate(&self.path(file))
    }

    pub fn damaged(&self, file: &str, problem: &str) -> Error {
        Error::Damaged { file: self.locate(file), problem: problem.to_owned() }
    }

    pub fn missing(&self, file: &str) -> Error {
        self.damaged(file, "it is missing")
    }

    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let content = self.store.get(&self.path(file))?;
        content.map(|content| envelope::unwrap(&content, || self.locate(file))).transpose()
    }

    pub fn read_page<T: DeserializeOwned + Send + Sync + 'static>(&self, file: &str) -> Result<Arc<T>> {
        let load = || self.read::<T>(file)?.map(|page| Arc::new(page) as _).ok_or_else(|| self.missing(file));
        let page = self.page_cache.get_or_insert_with(&self.path(file), load)?;
        page.downcast().map_err(|_| self.damaged(file, "two different lists claim it"))
    }

    /// Returns the name of the new page, which is durable by then.
    pub fn write_page(&self, page: &impl Serialize) -> Result<String> {
        let file = unique_name("pages", "page");
        // The name is ours alone, so "taken" can only mean that a retry met its first attempt.
        self.store.put_if_absent(&self.path(&file), &envelope::wrap(page))?;
        Ok(file)
    }

    pub fn create_layer(&self) -> Result<LayerUpload> {
        let file = unique_name("layers", "layer");
        Ok(LayerUpload { upload: self.store.create(&self.path(&file))?, file })
    }

    pub fn open_layer(&self, file: &str, seal: Seal) -> Layer {
        let source = StoredLayer { store: self.store.clone(), path: self.path(file), location: self.locate(file) };
        Layer::new(Arc::new(source), seal, self.layer_cache.clone())
    }
}

/// Names are never used twice, so a repeated task or a stalled writer cannot overwrite anything.
fn unique_name(folder: &str, extension: &str) -> String {
    format!("{folder}/{}.{extension}", Uuid::now_v7().simple())
}

/// A layer file being written. Dropping it unfinished abandons the file.
pub struct LayerUpload {
    upload: Box<dyn Upload>,
    file: String,
}

impl LayerUpload {
    /// Makes the file durable and returns its name. Queries cannot see it until a commit lists it,
    /// so a crash after this call leaves only an orphan.
    pub fn finish(self) -> Result<String> {
        self.upload.finish()?;
        Ok(self.file)
    }
}

impl Write for LayerUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.upload.flush()
    }
}

struct StoredLayer {
    store: Arc<dyn Store>,
    path: String,
    location: String,
}

impl RangeSource for StoredLayer {
    fn name(&self) -> &str {
        &self.location
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        // The layer adds the file's name to the error.
        self.store.read_range(&self.path, range).map_err(shardmill_store::Error::into_cause)
    }

    fn read_many(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        self.store.read_ranges(&self.path, ranges).map_err(shardmill_store::Error::into_cause)
    }

    fn is_remote(&self) -> bool {
        self.store.is_remote()
    }

    fn forget(&self) {
        self.store.forget(&self.path);
    }
}
