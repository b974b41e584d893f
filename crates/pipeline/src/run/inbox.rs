//! The step that applies the files in a dataset's inbox, each exactly once.
//!
//! Before a batch is applied, a receipt that lists its files is written to the inbox. The commit moves a cursor in the
//! dataset's log to that receipt, on condition that the cursor is where it was before the files were listed, and that
//! they are unchanged. So of two watchers only one commits, and after a crash the cursor says whether the files were
//! applied and need only be moved. The receipt is removed once they have been.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use shardmill_dataset::{Advance, Conflict, Dataset, envelope};
use shardmill_write::{Action, Mode, Note, Request, Summary, Update, load, update};
use uuid::Uuid;

use super::report::say_of;
use super::{Step, StepKind};
use crate::inbox::{Batch, Dropped, Inbox, Kind, Resent, batches, take_outdated};
use crate::{Error, Result};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Cursor {
    batches: u64,
    receipt: String,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    files: Vec<Dropped>,
    markers: Vec<Dropped>,
}

enum Fate {
    Applied,
    Refused(String),
    /// Another watcher has come first, or a file has changed.
    Overtaken,
}

/// One pass over one dataset's folder.
struct Pass {
    inbox: Arc<Inbox>,
    folder: String,
    /// Each inbox has its own in the dataset's log.
    cursor_name: String,
    cursor: Option<Cursor>,
}

impl Step<'_> {
    pub(super) fn inbox(&mut self) -> Result<()> {
        let Some((location, options)) = &self.target.inbox else { return Ok(()) };
        let inbox = Arc::new(Inbox::open(location, options.clone())?);
        let mut pass = Pass { inbox, folder: self.target.name.clone(), cursor_name: String::new(), cursor: None };
        let mut may_wait = self.run.waits_for_quiet;
        // Each time round, another watcher has made progress or a file has gone back to being written.
        while !self.take_waiting(&mut pass, std::mem::take(&mut may_wait))? {}
        Ok(())
    }

    /// Returns false if the folder must be looked at again.
    fn take_waiting(&mut self, pass: &mut Pass, may_wait: bool) -> Result<bool> {
        if !self.run.dry_run {
            self.head = self.dataset.head()?;
            pass.resume(self)?;
        }
        let mut waiting = pass.inbox.waiting(&pass.folder, self.run.sightings)?;
        if let Some(quiet_at) = waiting.quiet_at.filter(|_| may_wait) {
            self.run.stop.sleep(quiet_at.saturating_duration_since(Instant::now()));
            waiting = pass.inbox.waiting(&pass.folder, self.run.sightings)?;
        }
        if let Some(names) = say_of(waiting.incomplete.iter().map(|file| &file.name), "is", "are") {
            self.note(format_args!("{names} not complete yet"));
        }
        for (batch, baseline) in take_outdated(&mut waiting, pass.inbox.options.baseline_lag.unwrap_or_default()) {
            self.perform(StepKind::Inbox, &format!("{} has arrived", batch.files[0].name), |step, _| {
                let reason = format!(
                    "it is older than {baseline} by name and by time; if that lacks its changes, send it again"
                );
                pass.inbox.set_aside(&pass.folder, &batch, &reason)?;
                step.report.files_set_aside += 1;
                Ok(format!("set aside: {reason}"))
            })?;
        }
        let keeps_order = self.is_keyed() && !pass.inbox.options.ready;
        let (mut queue, mut first_half) = (VecDeque::from(batches(waiting, keeps_order)), None);
        while let Some(batch) = queue.pop_front() {
            // Only a load makes a dataset, and it knows no actions, so the first file does that alone.
            let makes_keyed = self.head.is_none() && self.is_keyed() && !self.run.dry_run;
            if makes_keyed && batch.files.len() > 1 && Kind::of(&batch.files[0]) != Kind::Baseline {
                batch.split_at(1).into_iter().rev().for_each(|part| queue.push_front(part));
                continue;
            }
            let names = say_of(batch.files.iter().map(|file| &file.name), "has", "have");
            let mut fate = Fate::Applied;
            self.perform(
                StepKind::Inbox,
                &names.map_or("a marker has no files".into(), |names| names + " arrived"),
                |step, _| {
                    let (outcome, words) = step.apply(pass, &batch)?;
                    fate = outcome;
                    Ok(words)
                },
            )?;
            match fate {
                Fate::Overtaken => {
                    self.report.steps.pop();
                    return Ok(false);
                }
                Fate::Refused(_) if batch.files.len() > 1 && !batch.is_set => {
                    self.report.steps.pop();
                    batch.split_at(batch.files.len() / 2).into_iter().rev().for_each(|half| queue.push_front(half));
                }
                Fate::Refused(mut reason) => {
                    let mut whole = batch.clone();
                    if let Some(rest) = queue.pop_front_if(|_| batch.is_first_half) {
                        whole.files.extend(rest.files);
                        whole.markers = rest.markers;
                    }
                    if let Some(version) = first_half.take() {
                        reason += &self.undo_baseline(version)?;
                    }
                    pass.inbox.set_aside(&pass.folder, &whole, &self.run.shown(&reason))?;
                    self.report.files_set_aside += whole.files.len() as u64;
                    if self.head.is_none() && pass.cursor.is_some() {
                        return Ok(false);
                    }
                }
                Fate::Applied if batch.is_first_half => first_half = self.head.as_ref().map(|head| head.version()),
                // A failure of these shows when they run after the last batch, unless a later file has mended it.
                Fate::Applied if !queue.is_empty() && !self.run.dry_run => {
                    first_half = None;
                    let _ = Self::FOLLOWING.into_iter().try_for_each(|step| step(self));
                }
                Fate::Applied => {}
            }
        }
        Ok(true)
    }

    fn undo_baseline(&mut self, version: u64) -> Result<String> {
        let is_on_top = self.dataset.head()?.is_some_and(|head| head.data_version() <= version);
        const SEND_AGAIN: &str =
            "\nThe part of the set that had been loaded was undone. Send its archived files again too.";
        if is_on_top && version == 1 {
            self.dataset.drop_all()?;
            (self.head, self.ledger) = (None, super::Ledger::read(&self.dataset, None)?);
            return Ok(SEND_AGAIN.into());
        }
        let Some(published) = self.dataset.published()?.filter(|_| is_on_top) else {
            return Ok(format!("\nThe set's baseline was loaded as version {version}, and stays."));
        };
        self.head = Some(published.roll_back_to()?);
        Ok(SEND_AGAIN.into())
    }

    fn apply(&mut self, pass: &mut Pass, batch: &Batch) -> Result<(Fate, String)> {
        let receipt = Receipt { files: batch.files.clone(), markers: batch.markers.clone() };
        if batch.files.is_empty() {
            pass.inbox.remove_markers(&pass.folder, &batch.markers)?;
            return Ok((Fate::Applied, "removed it".into()));
        }
        let (next, advance) = pass.announce(&receipt)?;
        let is_unchanged = advance.guard.clone();
        let outcome = self.commit(pass, batch, advance);
        self.head = self.dataset.head()?;
        let is_overtaken =
            |step: &Self| pass.read_cursor(step) != pass.cursor || is_unchanged.iter().any(|holds| !holds());
        match outcome {
            Ok(summary) if summary.committed || !is_overtaken(self) => {
                pass.cursor = summary.committed.then(|| next.clone()).or(pass.cursor.take());
                pass.finish(&receipt, &next.receipt, summary.version)?;
                let is_known = |note: &&Note| matches!(note, Note::Loaded { .. } | Note::Continued { .. });
                summary.notes.iter().filter(is_known).for_each(|note| self.note(note));
                Ok((Fate::Applied, format!("version {}: {}", summary.version, self.account_for(&summary))))
            }
            // It may have been committed, so its receipt stays.
            Err(error) if !is_fault_of_file(&error) && !is_overtaken(self) => Err(error),
            Err(error) if !is_overtaken(self) => {
                pass.inbox.state.store().delete(&next.receipt)?;
                let reason = explain(&error);
                Ok((Fate::Refused(reason.clone()), format!("set aside: {reason}")))
            }
            _ => Ok((Fate::Overtaken, String::new())),
        }
    }

    fn commit(&self, pass: &Pass, batch: &Batch, advance: Advance) -> Result<Summary> {
        let (options, kinds): (_, Vec<_>) = (&self.target.options, batch.files.iter().map(Kind::of).collect());
        let location = |file: &Dropped| pass.inbox.incoming.location(&format!("{}/{}", pass.folder, file.name));
        let (sources, runner): (Vec<_>, _) = (batch.files.iter().map(location).collect(), self.runner.clone());
        let is_held_back = self.target.is_judged() || batch.is_first_half;
        let dataset = if is_held_back { self.dataset.clone() } else { self.run.catalog.dataset(&pass.folder)? };
        let has_key = self.head.as_ref().is_some_and(|head| !head.key_columns().is_empty());
        let has_transform = options.transform.is_some() || options.transform_exec.is_some();
        let are_changes = kinds.iter().any(|kind| matches!(kind, Kind::Updates | Kind::Deletes));
        if kinds[0] != Kind::Baseline && (are_changes || (has_key && !has_transform)) {
            let action = |kind: &Kind| match kind {
                Kind::Adds => Action::Add,
                Kind::Deletes => Action::Delete,
                _ => Action::Merge,
            };
            let changes = Update {
                sources,
                options: options.reading.clone().options(None),
                action: action(kinds.iter().min().unwrap_or(&Kind::Plain)),
                actions: kinds.iter().map(action).collect(),
                types: options.types.iter().filter(|_| !has_transform).cloned().collect(),
                max_rejects: options.max_rejects,
                advance: Some(advance),
                ..Update::default()
            };
            return Ok(update(&dataset, &changes, &runner)?);
        }
        let upstream = self.upstream(&self.target.inputs)?;
        let transform = options.open_transform(self.run.pipeline.folder(), || self.session(&upstream.snapshots))?;
        let mut request = Request {
            advance: Some(advance),
            needs_rows: true,
            ..options.request(&dataset, sources, transform.as_deref())?
        };
        request.force |= self.target.is_judged() && self.target.has_own_max_drop;
        request.mode = match (kinds[0], pass.inbox.options.resent) {
            (Kind::Baseline, _) => Mode::Replace,
            (_, Some(Resent::Replace)) if !self.is_keyed() => Mode::ReplaceSource,
            (_, Some(Resent::Append)) => Mode::Append,
            _ => Mode::Add,
        };
        if request.mode == Mode::Replace && has_key {
            request.as_of = exported_after(&dataset, batch, &pass.inbox);
        }
        Ok(load(&dataset, &request, &runner)?)
    }
}

/// The last version that a baseline can be taken to include. `None` if gc has removed it.
fn exported_after(dataset: &Dataset, batch: &Batch, inbox: &Inbox) -> Option<u64> {
    let written = batch.files.iter().map(|file| file.modified).min()?;
    let exported = DateTime::<Utc>::from(written.checked_sub(inbox.options.baseline_lag.unwrap_or_default())?);
    dataset.at_time(exported).or_else(|_| dataset.at_version(1)).ok().flatten().map(|then| then.version())
}

/// Anything else, such as a full disk or a store that is down, leaves the file for the next pass.
fn is_fault_of_file(error: &Error) -> bool {
    use shardmill_dataset::Error as Log;
    use shardmill_write::Error as Write;
    match error {
        Error::Write(Write::Dataset(cause)) => matches!(
            cause,
            Log::Derive(_)
                | Log::TooManyColumns(_)
                | Log::Conflict(Conflict::Type { .. } | Conflict::TimeColumn { .. })
        ),
        Error::Write(Write::Source(shardmill_formats::Error::Read { cause, .. })) => {
            matches!(
                cause.kind(),
                std::io::ErrorKind::InvalidData
                    | std::io::ErrorKind::InvalidInput
                    | std::io::ErrorKind::UnexpectedEof
                    | std::io::ErrorKind::PermissionDenied
            )
        }
        Error::Write(Write::Layer(_) | Write::Changed(_)) => false,
        other => matches!(other, Error::Write(_)),
    }
}

fn explain(error: &Error) -> String {
    match error {
        Error::Write(shardmill_write::Error::KnownPath(name)) => format!(
            "{name} was loaded before, with other content; send it under a new name, or set `resent` to replace or append"
        ),
        other => other.to_string().replace("pass --max-rejects N", "set max_rejects = N in the pipeline file"),
    }
}

impl Pass {
    fn read_cursor(&self, step: &Step) -> Option<Cursor> {
        serde_json::from_value(step.head.as_ref()?.cursor(&self.cursor_name)?.clone()).ok()
    }

    /// Finds the cursor, and moves the files of a batch that was committed by a watcher that has died, or is at it now.
    fn resume(&mut self, step: &Step) -> Result<()> {
        self.cursor_name = format!("inbox {}", self.inbox.id()?);
        self.cursor = self.read_cursor(step);
        let (state, cursor) = (self.inbox.state.store(), self.cursor.clone().unwrap_or_default());
        for path in state.list(&self.folder)?.iter().map(|receipt| format!("{}/{}", self.folder, receipt.name())) {
            let batch = path.rsplit_once('/').and_then(|(_, name)| name.split('-').next()?.parse::<u64>().ok());
            if path == cursor.receipt {
                let Some(bytes) = state.get(&path)? else { continue };
                let version = step.head.as_ref().and_then(|head| head.cursor_version(&self.cursor_name)).unwrap_or(0);
                self.finish(&envelope::unwrap(&bytes, || state.locate(&path))?, &path, version)?;
            } else if batch.is_some_and(|batch| batch <= cursor.batches) {
                state.delete(&path)?;
            }
        }
        Ok(())
    }

    fn announce(&self, receipt: &Receipt) -> Result<(Cursor, Advance)> {
        let batches = self.cursor.as_ref().map_or(0, |cursor| cursor.batches) + 1;
        let next =
            Cursor { batches, receipt: format!("{}/{batches}-{}.receipt", self.folder, Uuid::new_v4().simple()) };
        let json = |cursor: &Cursor| serde_json::to_value(cursor).expect("it is plain data");
        self.inbox.state.store().put_if_absent(&next.receipt, &envelope::wrap(receipt))?;
        let (inbox, folder, files) =
            (self.inbox.clone(), self.folder.clone(), [&receipt.files[..], &receipt.markers].concat());
        let guard =
            move || inbox.incoming.unchanged(&folder, &files).is_ok_and(|unchanged| unchanged.len() == files.len());
        let moves = vec![(self.cursor_name.clone(), self.cursor.as_ref().map(json), json(&next))];
        Ok((next, Advance { moves, guard: Some(Arc::new(guard)) }))
    }

    fn finish(&self, receipt: &Receipt, path: &str, version: u64) -> Result<()> {
        self.inbox.archive(&self.folder, &receipt.files, version)?;
        self.inbox.remove_markers(&self.folder, &receipt.markers)?;
        Ok(self.inbox.state.store().delete(path)?)
    }
}
