//! The step that keeps a dataset in line with the files that it is loaded from.

use shardmill_formats::Location;
use shardmill_write::{Mode, Request, Summary, load, source_not_among, was_loaded_from};

use super::ledger::{Built, hash};
use super::report::say_of;
use super::stamp::{Found, Stamp};
use super::{Step, StepKind, Upstream};
use crate::tables::Address;
use crate::{Error, Result};

/// How much is to be read.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// Only files that were not there before.
    NewFiles,
    /// Whatever is new in any file.
    NewContent,
    /// All of it, in place of the present rows.
    Everything,
}

impl Step<'_> {
    pub(super) fn load(&mut self) -> Result<()> {
        let target = self.target;
        if target.load.is_empty() {
            return if self.head.is_none() && target.query.is_none() && target.inbox.is_none() && target.stream.is_none()
            {
                Err(Error::NoSource)
            } else {
                Ok(())
            };
        }
        if Address::handles(&target.load[0]) {
            return self.load_tables();
        }
        let folder = self.run.pipeline.folder();
        let found = self.find(&target.load, self.ledger.built.is_some() && !target.options.replace)?;
        let upstream = self.upstream(&target.inputs)?;
        let now = Built {
            recipe: hash(&target.options.recipe(folder)?),
            inputs: upstream.versions.clone(),
            files: found.iter().map(|file| (file.name.clone(), file.stamp)).collect(),
            is_exact: target.options.replace,
        };
        let Some((reason, extent)) = self.due_load(&now, &found, &upstream)? else { return Ok(()) };
        if extent == Extent::Everything {
            self.check_nothing_is_lost(&found)?;
        }
        self.perform(StepKind::Load, &reason, |step, _| {
            step.check_joined_columns(&upstream)?;
            let summary = match step.read(&found, extent, &upstream) {
                Err(Error::Write(error)) if needs_everything(&error) => {
                    step.check_nothing_is_lost(&found)?;
                    step.read(&found, Extent::Everything, &upstream)
                }
                other => other,
            }?;
            step.ledger.built = Some(now);
            step.save()?;
            Ok(step.account_for(&summary))
        })
    }

    fn due_load(&mut self, now: &Built, found: &[Found], upstream: &Upstream) -> Result<Option<(String, Extent)>> {
        let Some(before) = self.ledger.built.clone() else {
            let extent = if now.is_exact { Extent::Everything } else { Extent::NewContent };
            return Ok(Some(("it has not been loaded".into(), extent)));
        };
        if before.recipe != now.recipe || (now.is_exact && !before.is_exact) {
            return Ok(Some(("its transform or options have changed".into(), Extent::Everything)));
        }
        if let Some(reason) = upstream.change_since(&before.inputs) {
            match self.check_nothing_is_lost(found) {
                Ok(()) => return Ok(Some((reason, Extent::Everything))),
                Err(Error::WouldLoseRows(source)) => {
                    self.note(format_args!(
                        "{reason}, but earlier rows are not transformed again, as {source} is gone"
                    ));
                }
                Err(other) => return Err(other),
            }
        }
        let known = || now.files.iter().filter_map(|(name, stamp)| Some((name, stamp, before.files.get(name)?)));
        let changed = known().filter(|(_, now, before)| now != before).map(|(name, ..)| name);
        let changed = say_of(changed, "has changed", "have changed");
        let undated = known().filter(|(_, stamp, _)| stamp.is_none()).map(|(name, ..)| name);
        let undated = say_of(undated, "must be read to be compared", "must be read to be compared");
        let new = say_of(now.files.keys().filter(|name| !before.files.contains_key(*name)), "is new", "are new");
        let mut gone = say_of(before.files.keys().filter(|name| !now.files.contains_key(*name)), "is gone", "are gone");
        if let Some(gone) = gone.take_if(|_| !now.is_exact) {
            self.note(format_args!("{gone}, but the rows stay; replace = true would drop them"));
        }
        let is_rewritten = changed.is_some() || undated.is_some();
        let extent = match () {
            () if now.is_exact || self.has_moved_and_changed(found, &before)? => Extent::Everything,
            () if is_rewritten => Extent::NewContent,
            () => Extent::NewFiles,
        };
        let reasons: Vec<String> = [new, changed, undated, gone].into_iter().flatten().collect();
        Ok((!reasons.is_empty()).then(|| (reasons.join(", "), extent)))
    }

    /// Rows are known by the path that they were loaded from. If a file may have been moved since and has now changed,
    /// loading it would add its rows beside its earlier ones.
    fn has_moved_and_changed(&self, found: &[Found], before: &Built) -> Result<bool> {
        let Some(head) = self.head.as_ref().filter(|_| !self.is_keyed() && !self.target.options.append) else {
            return Ok(false);
        };
        for file in found.iter().filter(|file| !is_log(&file.location)) {
            let earlier = before.files.get(&file.name).copied().flatten().filter(|earlier| earlier.bytes > 0);
            let is_rewritten = |(now, then): (Stamp, Stamp)| (now.bytes, now.modified) != (then.bytes, then.modified);
            if file.stamp.zip(earlier).is_some_and(is_rewritten) && !was_loaded_from(head, &file.location)? {
                return Ok(source_not_among(head, found.iter().map(|file| &file.location))?.is_some());
            }
        }
        Ok(false)
    }

    pub(super) fn is_keyed(&self) -> bool {
        !self.target.options.key.is_empty() || self.head.as_ref().is_some_and(|head| !head.key_columns().is_empty())
    }

    fn check_nothing_is_lost(&self, found: &[Found]) -> Result<()> {
        let Some(head) = self.head.as_ref().filter(|_| !self.target.options.replace) else { return Ok(()) };
        let streamed = crate::stream::has_streamed(head).then(|| "Kafka".to_owned());
        let gone = streamed.or(source_not_among(head, found.iter().map(|file| &file.location))?);
        gone.map_or(Ok(()), |source| Err(Error::WouldLoseRows(source)))
    }

    /// A transform must not join values that are still to be derived.
    pub(super) fn check_joined_columns(&self, upstream: &Upstream) -> Result<()> {
        let sql = self.target.options.transform.as_deref().unwrap_or_default().to_lowercase();
        for snapshot in &upstream.snapshots {
            let may_read = |name: &str| sql.contains('*') || sql.contains(&name.to_lowercase());
            for column in
                snapshot.derivations().iter().filter(|column| !column.is_candidate() && may_read(&column.name))
            {
                if let pending @ 1.. = snapshot.coverage(column)?.pending {
                    let dataset = snapshot.dataset().name();
                    return Err(Error::PendingInput(format!("{dataset}.{} is pending in {pending} rows", column.name)));
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, found: &[Found], extent: Extent, upstream: &Upstream) -> Result<Summary> {
        let options = &self.target.options;
        let is_known =
            |file: &Found| self.ledger.built.as_ref().is_some_and(|built| built.files.contains_key(&file.name));
        let wanted = found.iter().filter(|file| extent != Extent::NewFiles || !is_known(file));
        let sources: Vec<Location> = wanted.map(|file| file.location.clone()).collect();
        let mode = match options.mode() {
            _ if extent == Extent::Everything => Mode::Replace,
            // New content in a log's place is the next log, not a correction; the load then asks which is meant.
            Mode::Add if !self.is_keyed() && !sources.iter().any(is_log) => Mode::ReplaceSource,
            chosen => chosen,
        };
        let transform = options.open_transform(self.run.pipeline.folder(), || self.session(&upstream.snapshots))?;
        // The drop in rows is judged before publishing instead.
        let request = Request { mode, force: true, ..options.request(&self.dataset, sources, transform.as_deref())? };
        let runner = self.runner.clone();
        let mut loaded = load(&self.dataset, &request, &runner);
        // Nobody is there to ask, and keeping the updates that came after the file loses nothing.
        if let Err(shardmill_write::Error::NeedsAsOf { version, .. }) = loaded {
            loaded = load(&self.dataset, &Request { as_of: Some(version - 1), ..request.clone() }, &runner);
        }
        // Under a new key or type they cannot be kept, but their files can be applied again.
        if let Err(shardmill_write::Error::CannotReapply { as_of, newest }) = loaded
            && self.redo_updates_after(as_of)?
        {
            loaded = load(&self.dataset, &Request { as_of: Some(newest), ..request }, &runner);
        }
        Ok(loaded?)
    }
}

fn is_log(location: &Location) -> bool {
    let name = location.name().to_ascii_lowercase();
    name.rsplit('/').next().unwrap_or_default().split(['.', '_', '-']).skip(1).any(|part| part == "log")
}

/// Whether the earlier rows cannot be brought in line file by file.
fn needs_everything(error: &shardmill_write::Error) -> bool {
    use shardmill_write::Error::{OtherOptions, SharedRows, TransformedHalfRow};
    matches!(error, OtherOptions { .. } | SharedRows { .. } | TransformedHalfRow(_))
}
