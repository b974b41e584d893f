//! Reads every file that any version of a dataset names, and checks it.

use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;
use serde::de::IgnoredAny;
use shardmill_shard::Seal;

use crate::entry::Entry;
use crate::{Dataset, Error, Result, log};

/// What [`Dataset::verify`] read and found.
#[derive(Debug, Default)]
pub struct Verification {
    pub versions: u64,
    pub layers: u64,
    /// Of the layers.
    pub bytes: u64,
    /// One for each file that is damaged, missing or unreadable.
    pub problems: Vec<Error>,
}

impl Dataset {
    /// Checks all versions, going on after a bad file. `None` if the dataset does not exist.
    pub fn verify(&self) -> Result<Option<Verification>> {
        // What is already in memory says nothing about the files.
        self.files.page_cache.clear();
        let versions = log::versions(&self.files)?;
        let (Some(&oldest), Some(&newest)) = (versions.first(), versions.last()) else { return Ok(None) };
        let mut walk = Walk::default();
        let mut parent = None;
        for version in oldest..=newest {
            let entry = walk.note(self.listed_entry(version));
            if let Some(entry) = &entry {
                if parent.is_some_and(|parent| parent != entry.parent) {
                    let problem = "it does not follow from the version before";
                    walk.problems.push(self.files.damaged(&log::entry_file(version), problem));
                }
                walk.visit(self, entry);
            }
            parent = entry.map(|entry| entry.writer);
        }
        walk.note(log::head(&self.files));

        let Walk { layers, mut problems, .. } = walk;
        let check = |(file, seal): (&String, &Seal)| self.files.open_layer(file, *seal).verify().err().map(Error::from);
        problems.par_extend(layers.par_iter().filter_map(check));
        let mut seen = HashSet::new();
        problems.retain(|problem| seen.insert(problem.to_string()));
        let bytes = layers.values().map(|seal| seal.bytes).sum();
        Ok(Some(Verification { versions: versions.len() as u64, layers: layers.len() as u64, bytes, problems }))
    }
}

#[derive(Default)]
struct Walk {
    pages: HashSet<String>,
    layers: BTreeMap<String, Seal>,
    problems: Vec<Error>,
}

impl Walk {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|problem| self.problems.push(problem)).ok()
    }

    /// Checks the pages that no earlier version had, and gathers the layers that this version names.
    fn visit(&mut self, dataset: &Dataset, entry: &Entry) {
        let files = &dataset.files;
        for list in entry.data.lists() {
            let mut shards: Vec<_> = list.records.recent_values().cloned().collect();
            for page in list.records.page_files() {
                if self.pages.insert(page.to_owned()) {
                    shards.extend(self.note(list.records.page_values(files, page)).into_iter().flatten());
                }
            }
            for layer in shards.iter().flat_map(|shard| &shard.layers) {
                self.layers.entry(layer.file.clone()).or_insert(layer.seal);
            }
        }
        for page in entry.data.page_files() {
            if self.pages.insert(page.to_owned()) {
                self.note(files.read::<IgnoredAny>(page).and_then(|found| found.ok_or_else(|| files.missing(page))));
            }
        }
    }
}
