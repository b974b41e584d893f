//! The steps that read database tables. Only reading one shows whether it has changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardmill_write::{Mode, Request, load, source_not_among, update};

use super::ledger::{Built, hash};
use super::report::say_of;
use super::{Step, StepKind};
use crate::tables::{Address, Purpose, Sources};
use crate::{Error, Result};

/// How often a table is read while a pipeline is followed: its new rows, or all if it has no watermark.
const EVERY_NEW_ROWS: Duration = Duration::from_secs(5);
const EVERY_WHOLE: Duration = Duration::from_secs(60);
/// How often one with a watermark is compared in full, if `replace` asks for that.
const EVERY_COMPARISON: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Poll {
    Load,
    Comparison,
    Update(usize),
}

/// When this process last read a dataset's tables.
#[derive(Clone, Default)]
pub struct Polls(Arc<Mutex<HashMap<Poll, Instant>>>);

impl Polls {
    fn is_due(&self, poll: Poll, mut intervals: impl Iterator<Item = Duration>) -> bool {
        let last = self.0.lock().get(&poll).copied();
        intervals.any(|interval| last.is_none_or(|last| last.elapsed() >= interval))
    }

    fn done(&self, poll: Poll) {
        self.0.lock().insert(poll, Instant::now());
    }
}

fn interval(table: &Address) -> Duration {
    table.every().unwrap_or(if table.watermark().is_some() { EVERY_NEW_ROWS } else { EVERY_WHOLE })
}

impl Step<'_> {
    pub(super) fn load_tables(&mut self) -> Result<()> {
        let (target, folder) = (self.target, self.run.pipeline.folder());
        let (options, polls, tables) = (&target.options, &target.polls, self.addresses(&target.load)?);
        if self.head.is_some() && !polls.is_due(Poll::Load, tables.iter().map(interval)) {
            return Ok(());
        }
        let upstream = self.upstream(&target.inputs)?;
        let (recipe, inputs) = (hash(&options.recipe(folder)?), upstream.versions.clone());
        let now = Built { recipe, inputs, is_exact: options.replace, ..Built::default() };
        let outdated = match &self.ledger.built {
            Some(before) if before.recipe != recipe => Some("its transform or options have changed".to_owned()),
            Some(before) => upstream.change_since(&before.inputs),
            None => None,
        };
        let comparisons = tables.iter().map(|table| match table.watermark() {
            Some(_) => table.compare().unwrap_or(EVERY_COMPARISON),
            None => Duration::ZERO,
        });
        let mode = match options.mode() {
            _ if outdated.is_some() => Mode::Replace,
            Mode::Replace if !polls.is_due(Poll::Comparison, comparisons) => Mode::Add,
            Mode::Add if !self.is_keyed() => Mode::ReplaceSource,
            chosen => chosen,
        };
        let Some(sources) = self.read_tables(StepKind::Load, &target.load, Purpose::Load(options, mode))? else {
            return Ok(());
        };
        let unbuilt = (self.ledger.built.as_ref() != Some(&now)).then(|| "it has not been loaded".to_owned());
        if let Some(reason) = outdated.or(unbuilt).or_else(|| self.change_in("load", &sources)) {
            if let Some(head) = self.head.as_ref().filter(|_| mode == Mode::Replace && !options.replace)
                && let Some(gone) = source_not_among(head, sources.locations.iter())?
            {
                return Err(Error::WouldLoseRows(gone));
            }
            self.perform(StepKind::Load, &reason, |step, _| {
                step.check_joined_columns(&upstream)?;
                let transform = options.open_transform(folder, || step.session(&upstream.snapshots))?;
                let request = options.request(&step.dataset, sources.locations.clone(), transform.as_deref())?;
                // The drop in rows is judged before publishing instead.
                let request = sources.complete_load(Request { mode, force: true, ..request });
                let summary = load(&step.dataset, &request, &step.runner)?;
                step.ledger.built = Some(now);
                step.remember("load", &sources)?;
                Ok(step.account_for(&summary))
            })?;
        }
        polls.done(Poll::Load);
        if mode == Mode::Replace {
            polls.done(Poll::Comparison);
        }
        Ok(())
    }

    pub(super) fn update_from_tables(&mut self) -> Result<()> {
        let target = self.target;
        for (index, updates) in target.updates.iter().enumerate() {
            let urls: Vec<_> = updates.sources.iter().filter(|source| Address::handles(source)).cloned().collect();
            if !target.polls.is_due(Poll::Update(index), self.addresses(&urls)?.iter().map(interval)) {
                continue;
            }
            let Some(sources) = self.read_tables(StepKind::Update, &urls, Purpose::Update)? else { continue };
            if let Some(reason) = self.change_in("update", &sources) {
                self.perform(StepKind::Update, &reason, |step, _| {
                    let request = sources.complete_update(updates.options.clone().request(sources.locations.clone()));
                    let summary = update(&step.dataset, &request, &step.runner)?;
                    step.remember("update", &sources)?;
                    Ok(step.account_for(&summary))
                })?;
            }
            target.polls.done(Poll::Update(index));
        }
        Ok(())
    }

    fn addresses(&self, urls: &[String]) -> Result<Vec<Address>> {
        urls.iter().map(|url| Address::new(url, self.run.pipeline.folder())).collect()
    }

    /// A dry run only reports that it would read them.
    fn read_tables(&mut self, step: StepKind, urls: &[String], purpose: Purpose) -> Result<Option<Sources>> {
        if !self.run.dry_run {
            return Sources::gather(&self.dataset, urls, purpose, None, self.run.pipeline.folder()).map(Some);
        }
        let names: Vec<_> = self.addresses(urls)?.iter().map(Address::to_string).collect();
        let reason = say_of(names.iter(), "must be read to be compared", "must be read to be compared");
        self.perform(step, &reason.unwrap_or_default(), |_, _| Ok(String::new())).map(|()| None)
    }

    fn change_in(&self, step: &str, sources: &Sources) -> Option<String> {
        let is_new =
            |(name, digest): &(&String, &u64)| self.ledger.tables.get(&format!("{step} {name}")) != Some(digest);
        say_of(
            sources.digests.iter().filter(is_new).map(|(name, _)| name),
            "has rows to compare",
            "have rows to compare",
        )
    }

    fn remember(&mut self, step: &str, sources: &Sources) -> Result<()> {
        self.ledger.tables.extend(sources.digests.iter().map(|(name, &digest)| (format!("{step} {name}"), digest)));
        self.save()
    }
}
