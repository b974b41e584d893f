//! Where the layers of rows that have been read are kept: in the dataset, or in memory if no commit will name them.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use shardmill_dataset::{Dataset, LayerUpload, NewShard, Snapshot};
use shardmill_schema::ColumnId;
use shardmill_shard::{Cache, Layer, Seal, ShardView};

use crate::Result;

/// With an index after it, the name of a layer in memory.
const IN_MEMORY: &str = "memory:";
const CACHE_BYTES: u64 = 64 << 20;

pub(crate) struct Memory {
    layers: Mutex<Vec<Layer>>,
    cache: Arc<Cache>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { layers: Mutex::default(), cache: Cache::new(CACHE_BYTES) }
    }
}

pub(super) enum Output<'a> {
    Stored(LayerUpload),
    Held(Vec<u8>, &'a Memory),
}

impl<'a> Output<'a> {
    pub fn new(dataset: &Dataset, memory: Option<&'a Memory>) -> Result<Self> {
        Ok(match memory {
            Some(memory) => Self::Held(Vec::new(), memory),
            None => Self::Stored(dataset.create_layer()?),
        })
    }

    /// Returns the layer's name.
    pub fn finish(self, seal: Seal) -> Result<String> {
        match self {
            Self::Stored(upload) => Ok(upload.finish()?),
            Self::Held(bytes, memory) => {
                let mut layers = memory.layers.lock().unwrap_or_else(PoisonError::into_inner);
                let name = format!("{IN_MEMORY}{}", layers.len());
                layers.push(Layer::in_memory(name.clone(), bytes.into(), seal, memory.cache.clone()));
                Ok(name)
            }
        }
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Stored(upload) => upload.write(bytes),
            Self::Held(held, _) => held.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Self::Stored(upload) = self { upload.flush() } else { Ok(()) }
    }
}

fn index_in_memory(shard: &NewShard) -> Option<usize> {
    shard.layer.file.strip_prefix(IN_MEMORY)?.parse().ok()
}

/// Opens a shard that has just been written, with these ids for its slots.
pub(crate) fn open(shard: &NewShard, columns: Vec<ColumnId>, base: &Snapshot, memory: Option<&Memory>) -> ShardView {
    match memory.zip(index_in_memory(shard)) {
        Some((memory, index)) => {
            let layer = memory.layers.lock().unwrap_or_else(PoisonError::into_inner)[index].clone();
            ShardView::new(shard.rows, vec![(layer, columns)], &Default::default())
        }
        None => base.open_new(shard.rows, &shard.layer, columns),
    }
}

/// Removes the files of shards that no commit names. What cannot be removed is left to garbage collection.
pub(crate) fn discard<'a>(dataset: &Dataset, shards: impl IntoIterator<Item = &'a NewShard>) {
    for shard in shards.into_iter().filter(|shard| index_in_memory(shard).is_none()) {
        dataset.discard_layer(&shard.layer.file).ok();
    }
}
