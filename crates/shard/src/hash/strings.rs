//! Numbers distinct byte strings, from 0, in the order first seen.

use std::hash::{BuildHasher, Hasher};

use arrow::array::builder::make_view;
use arrow::buffer::Buffer;
use foldhash::fast::RandomState;

use super::{CHUNK, LARGEST_SPARSE, LOOK_AHEAD, prefetch};
use crate::encoding::{INLINE_BYTES, view_bytes};

/// Records start at multiples of this, so a 32-bit position reaches 16 GiB.
const RECORD_ALIGN: usize = 4;

pub struct StringTable {
    /// The hash in the high half and the record's position in the low; 0 marks a free slot.
    slots: Vec<u64>,
    /// For each string its number, its length and its bytes, padded with zeros to at least [`INLINE_BYTES`]. Length
    /// and bytes of a short string thus equal its Arrow view, and a match is one comparison.
    records: Vec<u8>,
    positions: Vec<u32>,
    seed: RandomState,
}

impl Default for StringTable {
    fn default() -> Self {
        Self::new()
    }
}

impl StringTable {
    pub fn new() -> Self {
        Self { slots: vec![0; 64], records: vec![0; RECORD_ALIGN], positions: Vec::new(), seed: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn stored_bytes(&self) -> usize {
        self.records.len()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.records.capacity() + self.positions.capacity() * 4
    }

    #[inline]
    pub fn get(&self, id: u32) -> &[u8] {
        self.bytes_at(self.positions[id as usize] as usize * RECORD_ALIGN)
    }

    /// Appends to `out` the number of each string of an Arrow view array. None may be NULL.
    pub fn number_views(&mut self, views: &[u128], buffers: &[Buffer], out: &mut Vec<u32>) {
        let mut hashes = [0; CHUNK + LOOK_AHEAD];
        for views in views.chunks(CHUNK) {
            // Growing first keeps the prefetched addresses right.
            self.reserve(views.len());
            let mask = self.slots.len() - 1;
            for (hash, view) in hashes.iter_mut().zip(views) {
                *hash = self.hash(*view, view_bytes(view, buffers));
                prefetch(&self.slots, *hash as usize & mask);
            }
            out.extend(views.iter().enumerate().map(|(row, view)| {
                let ahead = self.slots[hashes[row + LOOK_AHEAD] as usize & mask] as u32 as usize * RECORD_ALIGN;
                prefetch(&self.records, ahead);
                prefetch(&self.records, ahead + 40);
                self.find_or_add(hashes[row], *view, view_bytes(view, buffers))
            }));
        }
    }

    pub fn number(&mut self, bytes: &[u8]) -> u32 {
        self.reserve(1);
        let view = make_view(bytes, 0, 0);
        self.find_or_add(self.hash(view, bytes), view, bytes)
    }

    #[inline(always)]
    fn hash(&self, view: u128, bytes: &[u8]) -> u32 {
        let mut hasher = self.seed.build_hasher();
        if bytes.len() <= INLINE_BYTES {
            hasher.write_u128(view);
        } else {
            hasher.write(bytes);
        }
        hasher.finish() as u32
    }

    #[inline(always)]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.records[at..at + N].try_into().expect("the slice has N bytes")
    }

    #[inline(always)]
    fn bytes_at(&self, record: usize) -> &[u8] {
        &self.records[record + 8..][..u32::from_le_bytes(self.field(record + 4)) as usize]
    }

    #[inline(always)]
    fn find_or_add(&mut self, hash: u32, view: u128, bytes: &[u8]) -> u32 {
        let mask = self.slots.len() - 1;
        let mut index = hash as usize & mask;
        loop {
            let slot = self.slots[index];
            if slot == 0 {
                return self.add(index, hash, bytes);
            }
            if (slot >> 32) as u32 == hash {
                let record = slot as u32 as usize * RECORD_ALIGN;
                let same = if bytes.len() <= INLINE_BYTES {
                    u128::from_le_bytes(self.field(record + 4)) == view
                } else {
                    self.bytes_at(record) == bytes
                };
                if same {
                    return u32::from_le_bytes(self.field(record));
                }
            }
            index = (index + 1) & mask;
        }
    }

    #[inline(never)]
    fn add(&mut self, index: usize, hash: u32, bytes: &[u8]) -> u32 {
        let (id, record) = (self.positions.len() as u32, self.records.len());
        let position = u32::try_from(record / RECORD_ALIGN).expect("callers stop adding long before 16 GiB");
        self.records.extend_from_slice(&(u64::from(id) | (bytes.len() as u64) << 32).to_le_bytes());
        self.records.extend_from_slice(bytes);
        self.records.extend_from_slice(&[0; 16]);
        self.records.truncate(record + 8 + bytes.len().max(INLINE_BYTES).next_multiple_of(RECORD_ALIGN));
        self.positions.push(position);
        self.slots[index] = u64::from(hash) << 32 | u64::from(position);
        id
    }

    fn reserve(&mut self, more: usize) {
        let slots_per_string = if self.slots.len() < LARGEST_SPARSE { 6 } else { 2 };
        let wanted = self.len() * slots_per_string + more * 2;
        if wanted <= self.slots.len() {
            return;
        }
        let mask = wanted.next_power_of_two() - 1;
        for slot in std::mem::replace(&mut self.slots, vec![0; mask + 1]).into_iter().filter(|&slot| slot != 0) {
            let mut index = (slot >> 32) as usize & mask;
            while self.slots[index] != 0 {
                index = (index + 1) & mask;
            }
            self.slots[index] = slot;
        }
    }

    /// All numbers, ordered by their strings' bytes.
    pub fn sorted(&self) -> Vec<u32> {
        // Sorting on eight bytes at a time compares registers, and reads each string once a round.
        let mut entries: Vec<(u64, u32)> = (0..self.len() as u32).map(|id| (0, id)).collect();
        let mut unsorted = vec![(0..entries.len(), 0)];
        while let Some((range, depth)) = unsorted.pop() {
            let mut start = range.start;
            let part = &mut entries[range];
            part.iter_mut().for_each(|(key, id)| *key = sort_key(&self.get(*id)[depth..]));
            part.sort_unstable_by_key(|(key, _)| *key);
            for tied in part.chunk_by(|a, b| a.0 == b.0) {
                if tied.len() > 1 {
                    unsorted.push((start..start + tied.len(), depth + 7));
                }
                start += tied.len();
            }
        }
        entries.into_iter().map(|(_, id)| id).collect()
    }
}

/// Seven bytes and then the length, capped at 8: distinct strings tie only if both go on past those bytes.
#[inline]
fn sort_key(rest: &[u8]) -> u64 {
    match rest.first_chunk() {
        Some(&head) => u64::from_be_bytes(head) & !0xff | 8,
        None => {
            rest.iter().enumerate().fold(rest.len() as u64, |key, (at, &byte)| key | u64::from(byte) << (56 - 8 * at))
        }
    }
}
