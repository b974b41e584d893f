//! One bounded cache for everything that was checked and decoded from layers.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use crate::{Error, Result};

thread_local! {
    /// Inside [`run_on_cached_blocks`], whether an entry has been missing.
    static HAS_MISSED: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Runs `work` on a thread that must not block. Returns `None`, without a read, if it needs a block that is not cached.
pub fn run_on_cached_blocks<T>(work: impl FnOnce() -> T) -> Option<T> {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            HAS_MISSED.set(None);
        }
    }
    let _reset = Reset;
    HAS_MISSED.set(Some(false));
    let result = work();
    (HAS_MISSED.get() == Some(false)).then_some(result)
}

/// Fails inside [`run_on_cached_blocks`].
pub(crate) fn check_may_read() -> Result<()> {
    if HAS_MISSED.get().is_none() {
        return Ok(());
    }
    HAS_MISSED.set(Some(true));
    Err(Error::Read { file: "a block that is not cached".to_owned(), source: std::io::ErrorKind::WouldBlock.into() })
}

/// Few, so that each has room for a large dictionary.
const LOCK_SHARDS: usize = 8;

/// What an entry was decoded from. Layers are immutable, so an entry is never stale.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CacheKey {
    Block {
        layer: u128,
        offset: u64,
    },
    /// All pages of the strings that start at `offset`, joined.
    Joined {
        layer: u128,
        offset: u64,
    },
    /// A stretch of a remote file, as it came.
    Window {
        reader: u64,
        window: u64,
    },
    /// One column of these patches, as one.
    Patched {
        patches: u128,
    },
    /// The merged dictionaries of one column of these layers.
    Vocabulary {
        layers: u128,
    },
}

pub(crate) trait Cached: Any + Send + Sync {
    fn heap_bytes(&self) -> usize;
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<CacheKey, Entry> for ByBytes {
    fn weight(&self, _: &CacheKey, entry: &Entry) -> u64 {
        entry.bytes
    }
}

/// Holds decoded blocks and dictionaries, never the results of queries.
pub struct Cache(quick_cache::sync::Cache<CacheKey, Entry, ByBytes>);

impl Cache {
    pub fn new(capacity_bytes: u64) -> Arc<Self> {
        let options = OptionsBuilder::new()
            .shards(LOCK_SHARDS)
            .weight_capacity(capacity_bytes)
            .estimated_items_capacity((capacity_bytes >> 14).max(1024) as usize)
            .build()
            .expect("both capacities are set");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Arc::new(Self(quick_cache::sync::Cache::with_options(options, ByBytes, hasher, lifecycle)))
    }

    /// The size of the largest entry that would be kept.
    pub(crate) fn largest_entry(&self) -> usize {
        (self.0.shard_capacity() / 10 * 9) as usize
    }

    pub(crate) fn get<T: Cached>(&self, key: CacheKey) -> Option<Arc<T>> {
        self.0.get(&key)?.value.downcast().ok()
    }

    /// Two threads may both make a missing entry: waiting on each other could deadlock a work-stealing pool.
    pub(crate) fn get_or_make<T: Cached>(&self, key: CacheKey, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        check_may_read()?;
        Ok(self.insert(key, make()?))
    }

    pub(crate) fn contains(&self, key: CacheKey) -> bool {
        self.0.contains_key(&key)
    }

    pub(crate) fn insert<T: Cached>(&self, key: CacheKey, value: T) -> Arc<T> {
        let (bytes, value) = (value.heap_bytes() + size_of::<T>() + size_of::<(CacheKey, Entry)>(), Arc::new(value));
        self.0.insert(key, Entry { value: value.clone(), bytes: bytes as u64 });
        value
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cache({} of {} bytes)", self.0.weight(), self.0.capacity())
    }
}
