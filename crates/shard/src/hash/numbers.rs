//! Numbers distinct keys of one or more 64-bit words, from 0, in the order first seen.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use rayon::prelude::*;

use super::{CHUNK, LARGEST_SPARSE, LOOK_AHEAD, prefetch};

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    /// The key itself if it is one word, which saves a second cache miss; else its hash.
    tag: u64,
    /// The key's number plus one; 0 marks a free slot.
    taken: u32,
}

pub struct NumberTable {
    slots: Vec<Slot>,
    /// For each word of the key, its value in each distinct key.
    keys: Vec<Vec<u64>>,
    seed: RandomState,
}

impl NumberTable {
    pub fn new(words: usize) -> Self {
        Self { slots: vec![Slot::default(); 256], keys: vec![Vec::new(); words], seed: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.keys[0].len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn keys(&self) -> &[Vec<u64>] {
        &self.keys
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.keys.len() * self.keys[0].capacity() * 8
    }

    /// Appends to `out` the number of each row's key; `words[w][row]` is word `w` of that key.
    pub fn number<W: AsRef<[u64]>>(&mut self, words: &[W], out: &mut Vec<u32>) {
        assert_eq!(words.len(), self.keys.len(), "one slice for each word of the key");
        debug_assert!(words.iter().all(|word| word.as_ref().len() == words[0].as_ref().len()));
        if let [only] = words {
            return self.number_tagged(only.as_ref(), words, |_, _, _| true, out);
        }
        let tags: Vec<u64> = (0..words[0].as_ref().len()).map(|row| self.tag(words, row)).collect();
        self.number_tagged(&tags, words, |keys, id, row| same_key(keys, id, words, row), out);
    }

    fn tag<W: AsRef<[u64]>>(&self, words: &[W], row: usize) -> u64 {
        if let [only] = words {
            return only.as_ref()[row];
        }
        let mut hasher = self.seed.build_hasher();
        words.iter().for_each(|word| hasher.write_u64(word.as_ref()[row]));
        hasher.finish()
    }

    /// The number of each of the other's keys, looked up on all threads. Those that are new get a number but no slot,
    /// so nothing may be numbered afterwards.
    pub fn absorb(&mut self, other: &Self) -> Vec<u32> {
        let (mask, mut numbers) = (self.slots.len() - 1, vec![0; other.len()]);
        let home = |row: usize| self.seed.hash_one(self.tag(&other.keys, row)) as usize & mask;
        numbers.par_chunks_mut(CHUNK).enumerate().with_min_len(16).for_each(|(chunk, numbers)| {
            let homes: Vec<usize> =
                (chunk * CHUNK..).take(numbers.len()).map(home).inspect(|&home| prefetch(&self.slots, home)).collect();
            for ((number, home), row) in numbers.iter_mut().zip(homes).zip(chunk * CHUNK..) {
                let tag = self.tag(&other.keys, row);
                let ends_search = |slot: &Slot| {
                    slot.taken == 0
                        || ({ slot.tag } == tag && same_key(&self.keys, slot.taken as usize - 1, &other.keys, row))
                };
                *number = (home..).map(|index| self.slots[index & mask]).find(ends_search).map_or(0, |slot| slot.taken);
            }
        });
        for (row, number) in numbers.iter_mut().enumerate() {
            if *number == 0 {
                self.keys.iter_mut().zip(&other.keys).for_each(|(keys, others)| keys.push(others[row]));
                *number = self.len() as u32;
            }
            *number -= 1;
        }
        numbers
    }

    fn number_tagged<W: AsRef<[u64]>>(
        &mut self,
        tags: &[u64],
        words: &[W],
        same: impl Fn(&[Vec<u64>], usize, usize) -> bool,
        out: &mut Vec<u32>,
    ) {
        let (start, mut homes) = (out.len(), [0; CHUNK + LOOK_AHEAD]);
        out.resize(start + tags.len(), 0);
        for (chunk, (tags_here, out)) in tags.chunks(CHUNK).zip(out[start..].chunks_mut(CHUNK)).enumerate() {
            // Growing first keeps the places that are worked out next right.
            self.reserve(tags_here.len());
            let (slots, keys, first) = (&mut self.slots[..], &mut self.keys, chunk * CHUNK);
            let (mask, is_large) = (slots.len() - 1, slots.len() > LARGEST_SPARSE);
            for (home, &tag) in homes.iter_mut().zip(&tags[first..]) {
                *home = self.seed.hash_one(tag) as usize & mask;
            }
            for (row, (&tag, out)) in tags_here.iter().zip(out).enumerate() {
                if is_large {
                    prefetch(slots, homes[row + LOOK_AHEAD]);
                    prefetch(slots, homes[row + LOOK_AHEAD] + 2);
                }
                let mut index = homes[row] & mask;
                *out = loop {
                    let Slot { tag: held, taken } = slots[index];
                    if taken == 0 {
                        keys.iter_mut().zip(words).for_each(|(keys, word)| keys.push(word.as_ref()[first + row]));
                        slots[index] = Slot { tag, taken: keys[0].len() as u32 };
                        break keys[0].len() as u32 - 1;
                    }
                    if held == tag && same(keys, taken as usize - 1, first + row) {
                        break taken - 1;
                    }
                    index = (index + 1) & mask;
                };
            }
        }
    }

    fn reserve(&mut self, more: usize) {
        let slots_per_key = if self.slots.len() < LARGEST_SPARSE { 8 } else { 2 };
        while self.len() * slots_per_key + more * 2 > self.slots.len() {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        // Quadrupling spares a middling table most of its moves.
        let mask = self.slots.len() * if self.slots.len() < 1 << 21 { 4 } else { 2 } - 1;
        for slot in std::mem::replace(&mut self.slots, vec![Slot::default(); mask + 1]) {
            if slot.taken != 0 {
                let mut index = self.seed.hash_one(slot.tag) as usize & mask;
                while self.slots[index].taken != 0 {
                    index = (index + 1) & mask;
                }
                self.slots[index] = slot;
            }
        }
    }
}

fn same_key<W: AsRef<[u64]>>(keys: &[Vec<u64>], id: usize, words: &[W], row: usize) -> bool {
    keys.iter().zip(words).all(|(keys, word)| keys[id] == word.as_ref()[row])
}
