//! Spares a remote file thousands of small reads, as of the columns of a wide table, by fetching the parts of it that
//! keep being asked for whole.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::RangeSource;
use crate::Cache;
use crate::cache::{CacheKey, Cached};

/// Fetching this much takes about as long as one round trip.
const WINDOW_BYTES: u64 = 1 << 20;
/// Windows overlap by this much, so a range no longer than it lies within one.
const SMALL_BYTES: u64 = 256 << 10;
/// A selective query needs fewer round trips than this, and fetches only what it needs.
const FRUGAL_TRIPS: u32 = 64;
const TRIPS_PER_WINDOW: u32 = 3;

static NEXT_READER: AtomicU64 = AtomicU64::new(0);

struct Window(Bytes);

impl Cached for Window {
    fn heap_bytes(&self) -> usize {
        self.0.len()
    }
}

pub(super) struct Windowed {
    source: Arc<dyn RangeSource>,
    bytes: u64,
    cache: Arc<Cache>,
    trips: Mutex<Trips>,
}

struct Trips {
    /// Names its windows in the cache. They are unchecked bytes, so a new name is how damaged ones are forgotten.
    reader: u64,
    all: u32,
    by_window: HashMap<u64, u32>,
}

impl Default for Trips {
    fn default() -> Self {
        Self { reader: NEXT_READER.fetch_add(1, Ordering::Relaxed), all: 0, by_window: HashMap::new() }
    }
}

impl Windowed {
    pub fn new(source: Arc<dyn RangeSource>, bytes: u64, cache: Arc<Cache>) -> Self {
        Self { source, bytes, cache, trips: Mutex::default() }
    }

    fn window_of(&self, range: &Range<u64>) -> Option<u64> {
        (range.end <= self.bytes && range.end.checked_sub(range.start)? <= SMALL_BYTES)
            .then_some(range.start / WINDOW_BYTES)
    }

    /// Counts a round trip for these windows, and returns those that are now worth fetching whole.
    fn note_trip(&self, windows: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut windows = Vec::from_iter(windows);
        windows.dedup();
        let mut trips = self.trips.lock().unwrap_or_else(PoisonError::into_inner);
        trips.all = trips.all.saturating_add(1);
        let is_frugal = trips.all <= FRUGAL_TRIPS;
        windows.retain(|&window| {
            let count = trips.by_window.entry(window).or_default();
            *count += 1;
            // Counting anew keeps a window that the cache has no room for from being fetched for every read.
            !is_frugal && *count >= TRIPS_PER_WINDOW && std::mem::take(count) > 0
        });
        windows
    }
}

impl RangeSource for Windowed {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.read_many(&[range])?.remove(0))
    }

    fn read_many(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let reader = self.trips.lock().unwrap_or_else(PoisonError::into_inner).reader;
        let key = |window| CacheKey::Window { reader, window };
        // A copy, or a small block in the cache would keep its whole window in memory.
        let cut = |window: &Window, range: &Range<u64>| {
            let start = (range.start % WINDOW_BYTES) as usize;
            Bytes::copy_from_slice(&window.0[start..][..(range.end - range.start) as usize])
        };
        let cached = |range| Some(cut(&*self.cache.get(key(self.window_of(range)?))?, range));
        let mut parts: Vec<_> = ranges.iter().map(cached).collect();
        let missing: Vec<usize> = (0..ranges.len()).filter(|&at| parts[at].is_none()).collect();
        if !missing.is_empty() {
            let whole = self.note_trip(missing.iter().filter_map(|&at| self.window_of(&ranges[at])));
            let place = |at: usize| whole.iter().position(|&window| Some(window) == self.window_of(&ranges[at]));
            let span = |&window: &u64| window * WINDOW_BYTES..self.bytes.min((window + 1) * WINDOW_BYTES + SMALL_BYTES);
            let alone = missing.iter().filter(|&&at| place(at).is_none()).map(|&at| ranges[at].clone());
            let mut fetched = self.source.read_many(&Vec::from_iter(whole.iter().map(span).chain(alone)))?.into_iter();
            let keep = |(&window, bytes)| self.cache.insert(key(window), Window(bytes));
            let windows: Vec<_> = whole.iter().zip(fetched.by_ref()).map(keep).collect();
            for at in missing {
                parts[at] = place(at).map_or_else(|| fetched.next(), |place| Some(cut(&windows[place], &ranges[at])));
            }
        }
        parts.into_iter().collect::<Option<_>>().ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn forget(&self) {
        *self.trips.lock().unwrap_or_else(PoisonError::into_inner) = Trips::default();
        self.source.forget();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Counted(Bytes, AtomicU64);

    impl RangeSource for Counted {
        fn name(&self) -> &str {
            "counted"
        }

        fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
            self.1.fetch_add(1, Ordering::Relaxed);
            Ok(self.0.slice(range.start as usize..range.end as usize))
        }
    }

    #[test]
    fn many_small_reads_give_the_same_bytes_from_few_requests() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes = 3 * WINDOW_BYTES + 12_345;
        let file = Arc::new(Counted((0..bytes).map(|_| rng.u8(..)).collect(), 0.into()));
        let windowed = Windowed::new(file.clone(), bytes, Cache::new(1 << 30));
        for _ in 0..2_000 {
            let mut range = || {
                let start = rng.u64(..bytes);
                start..bytes.min(start + rng.u64(..=SMALL_BYTES))
            };
            let ranges = [range(), range()];
            let expected = ranges.clone().map(|range| file.0.slice(range.start as usize..range.end as usize));
            assert!(windowed.read_many(&ranges).unwrap() == expected, "{ranges:?}");
        }
        assert!(file.1.load(Ordering::Relaxed) < 200);
        assert!(windowed.read(0..bytes).unwrap() == file.0);
    }
}
