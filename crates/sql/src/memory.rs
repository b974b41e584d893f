//! How memory is shared out.

use std::fmt;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// Where the system does not say.
const ASSUMED_MEMORY: u64 = 2 << 30;
/// Enough for the few batches that a merge or an exchange between threads must hold.
const WORKING_SET_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget {
    /// For decoded parts of layers: see [`shardmill_dataset::Catalog::new`].
    pub cache_bytes: u64,
    /// For sorts, groupings and joins. Sorts and groupings spill to the temporary folder beyond it.
    pub query_bytes: u64,
}

impl MemoryBudget {
    /// Leaves a quarter of `total_bytes` for what neither part counts.
    pub fn within(total_bytes: u64) -> Self {
        Self { cache_bytes: total_bytes / 4, query_bytes: total_bytes / 2 }
    }

    /// Within 80% of the machine's memory, or of its container's.
    pub fn of_this_machine() -> Self {
        let only_memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let known = System::new_with_specifics(only_memory).ok().map(|system| {
            system.total_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
        });
        Self::within(known.filter(|&bytes| bytes > 0).unwrap_or(ASSUMED_MEMORY) / 5 * 4)
    }
}

/// DataFusion's fair pool, except that no operator is refused a small working set.
///
/// A sort that merges its spill files takes all that it can get. Without this floor, the operator
/// that reads its output is then refused its first batch, and the query fails after all the spilling.
#[derive(Debug)]
pub struct QueryPool {
    fair: FairSpillPool,
    floor: usize,
}

impl QueryPool {
    pub fn new(bytes: usize, partitions: usize) -> Self {
        Self { fair: FairSpillPool::new(bytes), floor: WORKING_SET_BYTES.max(bytes / partitions / 16) }
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        // A merge holds a few batches of each input, however wide they are, and has nothing to spill.
        let is_bounded = reservation.consumer().name().starts_with("SortPreservingMerge");
        if reservation.size() + bytes > self.floor && !is_bounded {
            return self.fair.try_grow(reservation, bytes);
        }
        self.fair.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}
