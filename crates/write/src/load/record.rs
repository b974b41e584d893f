//! What a commit keeps of each source, so that loading it again adds nothing.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use shardmill_dataset::{NewSource, Snapshot, SourceId};
use shardmill_formats::{Digest, Location, OpenRecord, ReadOptions, Source};

use crate::Result;

/// A log that is loaded every minute must not grow its record for ever.
const MOST_STATES: usize = 32;

/// The [`shardmill_dataset::Source::detail`] of a loaded source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    /// The contents that its rows came from, each the beginning of the next.
    pub states: Vec<State>,
    /// Where it has been found, as [`Source::identity`] gives it. The latest is last.
    pub paths: Vec<String>,
    pub recipe: Recipe,
    /// A transform mixed its rows with those of this other source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mixed_with: Option<String>,
}

/// The content of a source at one time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub digest: Digest,
    /// The last of its [`head_keys`].
    pub key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_record: Option<OpenRecord>,
    /// It was only seen to be the beginning of a longer content, so it may end anywhere in a record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unread: bool,
}

/// The options that decide which rows and values come of a content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Recipe {
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: ReadOptions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transform: Option<String>,
}

fn is_default(options: &ReadOptions) -> bool {
    *options == ReadOptions::default()
}

/// The keys under which to look for contents that a source may begin with.
pub(super) fn head_keys(source: &Source) -> impl Iterator<Item = String> {
    source.head_hashes().iter().map(|hash| format!("head:{hash:016x}"))
}

pub(super) fn path_key(path: &str) -> String {
    format!("path:{path}")
}

/// The name of a source that has given the dataset rows, and was never found at any of these locations.
pub fn source_not_among<'a>(
    snapshot: &Snapshot,
    locations: impl Iterator<Item = &'a Location>,
) -> Result<Option<String>> {
    let paths: HashSet<String> = locations.filter_map(Location::identity).map(|path| path_key(&path)).collect();
    let gone = snapshot.sources()?.into_iter().find(|source| !source.keys.iter().any(|key| paths.contains(key)));
    Ok(gone.map(|source| source.name.clone()))
}

pub fn was_loaded_from(snapshot: &Snapshot, location: &Location) -> Result<bool> {
    let Some(path) = location.identity() else { return Ok(false) };
    Ok(!snapshot.find_sources(&path_key(&path))?.is_empty())
}

impl State {
    pub fn new(source: &Source, digest: Digest, open_record: Option<OpenRecord>) -> Self {
        Self { digest, key: head_keys(source).last().unwrap_or_default(), open_record, is_unread: false }
    }
}

impl Record {
    pub fn into_source(mut self, name: String, continues: Option<SourceId>) -> NewSource {
        self.states.sort_by_key(|state| state.digest.bytes);
        self.states.dedup_by_key(|state| state.digest);
        self.states.drain(..self.states.len().saturating_sub(MOST_STATES));
        let mut keys: Vec<String> = self.states.iter().map(|state| state.key.clone()).collect();
        keys.dedup();
        keys.extend(self.paths.iter().map(|path| path_key(path)));
        let detail = serde_json::to_value(&self).expect("a record has only strings as keys");
        NewSource { continues, name, keys, detail }
    }
}
