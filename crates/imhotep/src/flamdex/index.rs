//! The B-tree in which a daemon finds where to begin its scan for a term.

use super::Term;

const BLOCK_BYTES: usize = 65_536;
const COUNT_BYTES: usize = 4;
const OFFSET_BYTES: usize = 2;
const TRAILER_BYTES: usize = 37;
/// A string key this long has its length in five bytes.
const LONG_KEY: usize = 255;
/// Two keys of this many bytes in all fill an inner block.
const PAIR_BYTES: usize = BLOCK_BYTES - COUNT_BYTES - 2 * (OFFSET_BYTES + 8);

pub(super) struct Entry {
    /// As it is stored.
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Entry {
    /// `count_position` is where the term's document count lies in the terms file.
    pub fn new(term: Term, count_position: u64, list_start: u64) -> Self {
        let key = match term {
            Term::Int(int) => int.to_le_bytes().into(),
            Term::String(string) if string.len() < LONG_KEY => [&[string.len() as u8], string].concat(),
            Term::String(string) => [&[0xff][..], &(string.len() as u32).to_le_bytes(), string].concat(),
        };
        Self { key, value: [count_position.to_le_bytes(), list_start.to_le_bytes()].concat() }
    }

    fn bytes(&self) -> usize {
        OFFSET_BYTES + self.key.len() + self.value.len()
    }
}

/// The content of `index.bin` for at least one entry, or else the length of a first term that no block can hold.
///
/// Where keys are too long for a tree, they are left out. A look-up scans on from the greatest key before its term,
/// so it needs only the first.
pub(super) fn build(mut entries: Vec<Entry>) -> Result<Vec<u8>, usize> {
    if let Some(tree) = tree(&entries) {
        return Ok(tree);
    }
    let first = entries[0].key.len();
    let (longest, mut is_first) = (PAIR_BYTES.saturating_sub(first).min(PAIR_BYTES / 2), true);
    entries.retain(|entry| std::mem::take(&mut is_first) || entry.key.len() <= longest);
    tree(&entries).ok_or(first.saturating_sub(5))
}

fn tree(leaves: &[Entry]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let mut level = write_level(leaves, &mut out)?;
    let (leaf_bytes, mut inner_levels) = (out.len() as u64, 0u32);
    while inner_levels == 0 || level.len() > 1 {
        // A level that is no shorter than the one below would repeat for ever.
        level = write_level(&level, &mut out).filter(|above| above.len() < level.len().max(2))?;
        inner_levels += 1;
    }
    let length = (out.len() + TRAILER_BYTES) as u64;
    out.extend(inner_levels.to_le_bytes());
    out.extend(&level[0].value);
    out.extend(leaf_bytes.to_le_bytes());
    out.extend((leaves.len() as u64).to_le_bytes());
    out.push(0);
    out.extend(length.to_le_bytes());
    Some(out)
}

/// Fills blocks greedily, and returns an entry for each. `None` if an entry is larger than a block.
fn write_level(mut entries: &[Entry], out: &mut Vec<u8>) -> Option<Vec<Entry>> {
    let mut above = Vec::new();
    while !entries.is_empty() {
        let mut used = COUNT_BYTES;
        let fits = |entry: &&Entry| {
            used += entry.bytes();
            used <= BLOCK_BYTES
        };
        let block;
        (block, entries) = entries.split_at(entries.iter().take_while(fits).count());
        above.push(Entry { key: block.first()?.key.clone(), value: (out.len() as u64).to_le_bytes().into() });
        out.extend((block.len() as u32).to_le_bytes());
        let mut offset = 0;
        for entry in block {
            out.extend((offset as u16).to_le_bytes());
            offset += entry.bytes() - OFFSET_BYTES;
        }
        block.iter().for_each(|entry| out.extend(entry.key.iter().chain(&entry.value)));
    }
    Some(above)
}
