//! The step that applies each file of changes once for each time that it is written.

use std::collections::{BTreeMap, HashSet};

use shardmill_dataset::VersionInfo;
use shardmill_formats::Location;
use shardmill_write::{names_in_brief, update};

use super::ledger::{Announced, Applied, hash};
use super::report::say_of;
use super::stamp::Found;
use super::{Step, StepKind};
use crate::Result;
use crate::tables::Address;

/// So many files that are gone are remembered, in case they come back, as a mount does.
const MOST_GONE: usize = 2_000;

impl Step<'_> {
    pub(super) fn update(&mut self) -> Result<()> {
        let (mut present, mut due) = (HashSet::new(), Vec::new());
        for updates in &self.target.updates {
            let mut new = Vec::new();
            for pattern in updates.sources.iter().filter(|source| !Address::handles(source)) {
                let found = match self.find(std::slice::from_ref(pattern), true) {
                    Err(missing @ crate::Error::Write(shardmill_write::Error::NoSuchFile(_))) => {
                        self.note(format_args!("{missing}, so there are no changes from it"));
                        continue;
                    }
                    other => other?,
                };
                // A file belongs to the first entry that matches it.
                for file in found.into_iter().filter(|file| present.insert(file.name.clone())) {
                    if self.is_new(&file)? {
                        new.push(file);
                    }
                }
            }
            due.push((updates, new));
        }
        self.forget_oldest_gone(&present);
        for (updates, new) in due {
            let Some(reason) = say_of(new.iter().map(|file| &file.name), "is new", "are new") else { continue };
            self.perform(StepKind::Update, &reason, |step, _| {
                let sources: Vec<Location> = new.iter().map(|file| file.location.clone()).collect();
                step.announce(&new)?;
                let summary = update(&step.dataset, &updates.options.clone().request(sources), &step.runner)?;
                step.ledger.applied.extend(step.ledger.announced.take().into_iter().flat_map(|done| done.files));
                step.save()?;
                Ok(step.account_for(&summary))
            })?;
        }
        self.update_from_tables()
    }

    /// A file that was written again is new even with the same content. One whose owner or mode changed is not.
    fn is_new(&self, file: &Found) -> Result<bool> {
        let (Some(now), Some(Applied { stamp, digest, is_undone: false, .. })) =
            (file.stamp, self.ledger.applied.get(&file.name))
        else {
            return Ok(true);
        };
        Ok((now.bytes, now.modified) != (stamp.bytes, stamp.modified)
            || (now.changed != stamp.changed && file.digest()? != *digest))
    }

    fn announce(&mut self, new: &[Found]) -> Result<()> {
        let (mut files, after_version) = (BTreeMap::new(), self.head()?.version());
        for (file, stamp) in new.iter().filter_map(|file| Some((file, file.stamp?))) {
            files.insert(file.name.clone(), Applied { stamp, digest: file.digest()?, after_version, is_undone: false });
        }
        let names: Vec<String> = new.iter().map(|file| file.location.name()).collect();
        let detail = hash(&names_in_brief(names.iter().map(String::as_str)));
        self.ledger.announced = Some(Announced { after_version, detail, files });
        self.save()
    }

    /// Makes the update files due again that were applied after `version`. Returns false, and does nothing, unless
    /// they are all still there and nothing else has changed rows since.
    pub(super) fn redo_updates_after(&mut self, version: u64) -> Result<bool> {
        let mut present = HashSet::new();
        for pattern in self.target.updates.iter().flat_map(|updates| &updates.sources) {
            present.extend(self.find(std::slice::from_ref(pattern), true).into_iter().flatten().map(|file| file.name));
        }
        let later = || self.ledger.applied.iter().filter(|(_, applied)| applied.after_version >= version);
        let own: HashSet<u64> = later().map(|(_, applied)| applied.after_version + 1).collect();
        let can_be_redone = |info: &VersionInfo| match info.operation.command.as_str() {
            "update" => own.contains(&info.version),
            command => ["load", "derive", "promote", "publish", "compact", "gc"].contains(&command),
        };
        let since = self.dataset.history(self.head()?.version().saturating_sub(version) as usize)?;
        if !since.iter().all(can_be_redone) || !later().all(|(name, _)| present.contains(name)) {
            return Ok(false);
        }
        self.ledger.applied.values_mut().for_each(|applied| applied.is_undone |= applied.after_version >= version);
        self.save().map(|()| true)
    }

    fn forget_oldest_gone(&mut self, present: &HashSet<String>) {
        let gone = self.ledger.applied.iter().filter(|(name, _)| !present.contains(*name));
        let mut gone: Vec<_> = gone.map(|(name, applied)| (applied.stamp.modified, name.clone())).collect();
        gone.sort();
        for (_, name) in gone.iter().rev().skip(MOST_GONE) {
            self.ledger.applied.remove(name);
        }
    }
}
