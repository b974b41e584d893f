//! A sorted map that a log entry can hold whole, however large it grows.
//!
//! Recent changes are inline. When they outgrow [`RECENT_BYTES`] they are folded into immutable pages,
//! and only the pages that they touch are written again. So every entry is its own checkpoint, and
//! versions share all the pages on which they agree.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::panic::resume_unwind;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Result;
use crate::envelope::to_json;
use crate::files::Files;

const RECENT_BYTES: usize = 8 << 10;
const PAGE_BYTES: usize = 128 << 10;
const PAGES_A_THREAD: usize = 4;
const MOST_THREADS: usize = 16;

/// What a map can hold.
pub trait Record: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Record for T {}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "K: Record + Ord, V: Record")]
pub struct Paged<K, V> {
    /// Each page's first key and file, in key order. A page's span ends where the next begins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pages: Vec<(K, String)>,
    /// Wins over the pages. `None` marks a removed key.
    #[serde(serialize_with = "as_pairs", deserialize_with = "from_pairs")]
    recent: BTreeMap<K, Option<V>>,
}

impl<K, V> Default for Paged<K, V> {
    fn default() -> Self {
        Self { pages: Vec::new(), recent: BTreeMap::new() }
    }
}

impl<K: Record + Ord, V: Record> Paged<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.recent.insert(key, Some(value));
    }

    pub fn remove(&mut self, key: K) {
        self.recent.insert(key, None);
    }

    pub fn get(&self, files: &Files, key: &K) -> Result<Option<V>> {
        match self.recent.get(key) {
            Some(value) => Ok(value.clone()),
            None => Ok(self.range(files, key..=key)?.into_values().next()),
        }
    }

    pub fn values(&self, files: &Files) -> Result<Vec<V>> {
        Ok(self.range(files, ..)?.into_values().collect())
    }

    /// Reads only the pages whose span meets `keys`.
    pub fn range(&self, files: &Files, keys: impl RangeBounds<K>) -> Result<BTreeMap<K, V>> {
        let page_at = |bound, unbounded| match bound {
            Bound::Included(key) | Bound::Excluded(key) => self.page_of(key),
            Bound::Unbounded => unbounded,
        };
        let (first, last) = (page_at(keys.start_bound(), 0), page_at(keys.end_bound(), self.pages.len()));
        let wanted = Vec::from_iter(self.page_files().take(last + 1).skip(first));
        let pages = at_once(&wanted, |file| files.read_page::<Vec<(K, V)>>(file))?;
        let from_start = (keys.start_bound(), Bound::Unbounded);
        let records = pages.iter().flat_map(|page| &page[page.partition_point(|(key, _)| !from_start.contains(key))..]);
        let mut found = records.take_while(|(key, _)| keys.contains(key)).cloned().collect();
        apply(&mut found, self.recent.range(keys));
        Ok(found)
    }

    pub fn page_files(&self) -> impl Iterator<Item = &str> {
        self.pages.iter().map(|(_, file)| file.as_str())
    }

    /// The values on one of [`Self::page_files`], whether or not recent changes hide them.
    pub fn page_values(&self, files: &Files, file: &str) -> Result<Vec<V>> {
        Ok(files.read_page::<Vec<(K, V)>>(file)?.iter().map(|(_, value)| value.clone()).collect())
    }

    pub fn recent_values(&self) -> impl Iterator<Item = &V> {
        self.recent.values().flatten()
    }

    /// Moves the recent changes into pages, if they have grown too large to repeat in every entry.
    pub fn fold(&mut self, files: &Files) -> Result<()> {
        if to_json(&Vec::from_iter(&self.recent)).len() <= RECENT_BYTES {
            return Ok(());
        }
        let mut changes: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for change in &self.recent {
            changes.entry(self.page_of(change.0)).or_default().push(change);
        }
        let mut pages = self.pages.clone();
        // Backwards, so that a page that splits or empties does not shift those still to come.
        for (index, changes) in changes.into_iter().rev() {
            let mut records = BTreeMap::new();
            if index < pages.len() {
                records.extend(files.read_page::<Vec<(K, V)>>(&pages.remove(index).1)?.iter().cloned());
            }
            apply(&mut records, changes);
            pages.splice(index..index, write_pages(files, &Vec::from_iter(records))?);
        }
        *self = Self { pages, recent: BTreeMap::new() };
        Ok(())
    }

    fn page_of(&self, key: &K) -> usize {
        self.pages.partition_point(|(first, _)| first <= key).saturating_sub(1)
    }
}

fn apply<'a, K: Record + Ord, V: Record>(
    records: &mut BTreeMap<K, V>,
    changes: impl IntoIterator<Item = (&'a K, &'a Option<V>)>,
) {
    for (key, change) in changes {
        match change {
            Some(value) => records.insert(key.clone(), value.clone()),
            None => records.remove(key),
        };
    }
}

/// Splits evenly, so that each page has room to grow before it splits again.
fn write_pages<K: Record, V: Record>(files: &Files, records: &[(K, V)]) -> Result<Vec<(K, String)>> {
    let pages = to_json(&records).len().div_ceil(PAGE_BYTES);
    let per_page = records.len().div_ceil(pages).max(1);
    at_once(&Vec::from_iter(records.chunks(per_page)), |page| Ok((page[0].0.clone(), files.write_page(page)?)))
}

/// Maps pages on threads of its own, since on an object store most of the time goes to waiting.
fn at_once<T: Sync, R: Send>(pages: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let each = |pages: &[T]| pages.iter().map(&work).collect::<Result<Vec<_>>>();
    if pages.len() <= PAGES_A_THREAD {
        return each(pages);
    }
    std::thread::scope(|scope| {
        let shares = pages.chunks(pages.len().div_ceil(MOST_THREADS).max(PAGES_A_THREAD));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| each(share))).collect();
        let done = threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        Ok(done.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}

/// JSON objects have only strings as keys.
fn as_pairs<K: Serialize, V: Serialize, S: Serializer>(
    map: &BTreeMap<K, V>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(map)
}

fn from_pairs<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<BTreeMap<K, V>, D::Error> {
    Vec::<(K, V)>::deserialize(deserializer).map(BTreeMap::from_iter)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use shardmill_store::Folder;

    use super::*;
    use crate::Catalog;

    #[test]
    fn behaves_like_a_plain_map_through_folds() {
        let scratch = tempfile::tempdir().unwrap();
        let files = Catalog::new(Arc::new(Folder::new(scratch.path())), 0).dataset("d").unwrap().files;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut paged, mut model) = (Paged::<u32, String>::default(), BTreeMap::new());
        let mut most_pages = 0;
        for round in 0..60 {
            for _ in 0..random.usize(..80) {
                let key = random.u32(..1_000);
                if random.u32(..60) < round {
                    paged.remove(key);
                    model.remove(&key);
                } else {
                    let value = round.to_string().repeat(random.usize(..1_000));
                    paged.insert(key, value.clone());
                    model.insert(key, value);
                }
            }
            paged.fold(&files).unwrap();
            paged = serde_json::from_slice(&to_json(&paged)).unwrap();
            most_pages = most_pages.max(paged.pages.len());

            let (low, high) = (random.u32(..500), random.u32(500..1_000));
            assert_eq!(paged.range(&files, ..).unwrap(), model);
            assert!(paged.range(&files, low..high).unwrap().iter().eq(model.range(low..high)));
            assert_eq!(paged.get(&files, &low).unwrap().as_ref(), model.get(&low));
        }
        assert!(most_pages > 3, "only {most_pages} pages");
    }
}
