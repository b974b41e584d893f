//! Finds the contents, loaded before or in this same load, that each source begins with.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use shardmill_dataset::{SourceId, Transaction};
use shardmill_formats::{Digest, Prefix, Source};

use super::record::{Record, State, head_keys, path_key};
use crate::{Result, Runner};

/// A source that an earlier version loaded.
pub(super) struct Earlier {
    pub source: Arc<shardmill_dataset::Source>,
    pub record: Record,
}

/// One of an earlier source's contents, found at the start of a new source.
pub(super) struct Match {
    pub earlier: Arc<Earlier>,
    state: usize,
    /// `None` if the new source ends there.
    pub next_byte: Option<u8>,
}

impl Match {
    pub fn state(&self) -> &State {
        &self.earlier.record.states[self.state]
    }

    /// Whether it is all that was loaded of the earlier source.
    pub fn is_latest(&self) -> bool {
        self.state + 1 == self.earlier.record.states.len()
    }
}

#[derive(Default)]
pub(super) struct Recognised {
    /// Of all its content, if that had to be read.
    pub digest: Option<Digest>,
    /// Shortest first.
    pub matches: Vec<Match>,
    /// The earlier sources that were found at its path.
    pub at_path: Vec<Arc<Earlier>>,
    /// A source of this load that has all of its content, and is itself within no other.
    pub within: Option<usize>,
}

/// Who has some content.
enum Owner {
    Earlier(Arc<Earlier>, usize),
    New(usize),
}

/// The contents that share a head key. Tiny files with one header can be thousands.
#[derive(Default)]
struct Candidates {
    lengths: BTreeSet<u64>,
    owners: HashMap<Digest, Vec<Owner>>,
}

impl Candidates {
    fn add(&mut self, digest: Digest, owner: Owner) {
        self.lengths.insert(digest.bytes);
        self.owners.entry(digest).or_default().push(owner);
    }
}

struct Finder<'a> {
    transaction: &'a mut Transaction,
    parsed: HashMap<SourceId, Arc<Earlier>>,
}

impl Finder<'_> {
    fn find(&mut self, key: &str) -> Result<Vec<Arc<Earlier>>> {
        let mut found = Vec::new();
        for source in self.transaction.find_sources(key)? {
            let damaged = |error: serde_json::Error| shardmill_dataset::Error::Damaged {
                file: format!("the record of {}", source.name),
                problem: error.to_string(),
            };
            found.push(match self.parsed.entry(source.id) {
                Entry::Occupied(parsed) => parsed.get().clone(),
                Entry::Vacant(place) => {
                    let record = serde_json::from_value(source.detail.clone()).map_err(damaged)?;
                    place.insert(Arc::new(Earlier { source, record })).clone()
                }
            });
        }
        Ok(found)
    }
}

/// Reads a source only if its first bytes are those of some other content.
pub(super) fn recognise(sources: &[Source], transaction: &mut Transaction, runner: &Runner) -> Result<Vec<Recognised>> {
    let mut finder = Finder { transaction, parsed: HashMap::new() };
    let keys: Vec<Vec<String>> = sources.iter().map(|source| head_keys(source).collect()).collect();
    let mut candidates: HashMap<&str, Candidates> = HashMap::new();
    let mut sharers: HashMap<&str, usize> = HashMap::new();
    for key in keys.iter().flatten() {
        *sharers.entry(key).or_default() += 1;
    }
    for &key in sharers.keys() {
        for earlier in finder.find(key)? {
            for (index, state) in earlier.record.states.iter().enumerate().filter(|(_, state)| state.key == key) {
                candidates.entry(key).or_default().add(state.digest, Owner::Earlier(earlier.clone(), index));
            }
        }
    }
    let may_repeat: Vec<(usize, &String)> = keys
        .iter()
        .enumerate()
        .filter_map(|(index, keys)| Some((index, keys.last().filter(|key| sharers[key.as_str()] > 1)?)))
        .collect();
    let digests = runner.map(&may_repeat, |&(index, _)| Ok(sources[index].digests(&[])?.0))?;
    for (&(index, key), digest) in may_repeat.iter().zip(digests) {
        candidates.entry(key).or_default().add(digest, Owner::New(index));
    }

    let indices: Vec<usize> = (0..sources.len()).collect();
    let compared = runner.map(&indices, |&index| {
        let candidates: Vec<&Candidates> = keys[index].iter().filter_map(|key| candidates.get(key.as_str())).collect();
        let lengths: BTreeSet<u64> = candidates.iter().flat_map(|candidates| &candidates.lengths).copied().collect();
        if lengths.is_empty() {
            return Ok((None, Vec::new()));
        }
        let (digest, mut prefixes) = sources[index].digests(&Vec::from_iter(lengths))?;
        prefixes.dedup();
        prefixes.retain(|(_, next_byte)| next_byte.is_none() || sources[index].can_grow());
        let owners_of = |&(prefix, next_byte): &Prefix| {
            let owners = candidates.iter().filter_map(move |candidates| candidates.owners.get(&prefix)).flatten();
            owners.map(move |owner| (owner, next_byte))
        };
        Ok((Some(digest), prefixes.iter().flat_map(owners_of).collect()))
    })?;

    let mut all: Vec<Recognised> =
        compared.iter().map(|&(digest, _)| Recognised { digest, ..Recognised::default() }).collect();
    // Longest first, and of equal contents the first, so that each container is itself loaded.
    let mut order = indices;
    order.sort_by_key(|&index| std::cmp::Reverse(all[index].digest.map(|digest| digest.bytes)));
    for index in order {
        for &(owner, next_byte) in &compared[index].1 {
            match *owner {
                Owner::Earlier(ref earlier, state) if next_byte.is_some() && earlier.record.states[state].is_unread => {
                }
                Owner::Earlier(ref earlier, state) => {
                    all[index].matches.push(Match { earlier: earlier.clone(), state, next_byte })
                }
                Owner::New(other) if other != index && all[index].within.is_none() => {
                    all[other].within = all[other].within.or(Some(index));
                }
                Owner::New(_) => {}
            }
        }
        if let Some(path) = sources[index].identity() {
            all[index].at_path = finder.find(&path_key(path))?;
        }
    }
    Ok(all)
}
