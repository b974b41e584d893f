//! Brings a target from one version to another.

use std::time::{Duration, Instant};

use chrono::Utc;
use shardmill_connectors::target::{Pass, Refusal, Target};
use shardmill_dataset::Snapshot;
use shardmill_write::Chunk;

use super::cursor::{Cursor, Pending, Slot};
use super::selection::Selection;
use super::steps::Steps;
use super::{Error, Result, Sync, Totals, version_if_kept};
use crate::Counts;

/// About as much work as a kill can cost.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);

/// Gets the step to resume at, or `None` at the end.
type Checkpoint<'a> = &'a mut dyn FnMut(Option<usize>, Vec<Refusal>, &mut Cursor) -> Result<()>;

impl Sync<'_> {
    /// Finishes the pass that is pending, and then goes on to `wanted`. With `is_full`, it forgets what the target has.
    pub(super) fn advance(
        &self,
        slot: &Slot,
        target: &mut dyn Target,
        wanted: &Snapshot,
        is_full: bool,
        totals: &mut Totals,
    ) -> Result<()> {
        let mut stored = slot.read()?;
        let mut cursor = stored.clone().unwrap_or_default();
        let selection = self.destination.selection_text();
        let is_known = !is_full && cursor.dataset == wanted.uuid() && cursor.selection == selection;
        if !is_known || target.is_missing(self.dataset.name())? {
            cursor = Cursor { dataset: wanted.uuid(), selection, sequence: cursor.sequence, ..Cursor::default() };
        }
        loop {
            let open =
                |version: Option<u64>| version.map_or(Ok(None), |version| version_if_kept(self.dataset, version));
            let (from, to) = (open(cursor.version)?, open(cursor.pending.map(|pending| pending.to))?);
            if from.is_some() != cursor.version.is_some() || to.is_some() != cursor.pending.is_some() {
                (cursor.version, cursor.pending) = (None, None);
                continue;
            }
            if to.is_none() && cursor.version == Some(wanted.version()) {
                totals.version = wanted.version();
                return Ok(());
            }
            let select = |snapshot| Selection::new(snapshot, &self.destination.options, target.is_by_day());
            let after = select(to.unwrap_or_else(|| wanted.clone()))?;
            // The options may not fit the old version, whose columns have since been renamed.
            let before = from.and_then(|from| select(from).ok());
            self.check_derived(&after)?;
            let steps = Steps::new(before.as_ref(), &after, target, self.destination.options.send_expired)?;
            let mut save = |cursor: &mut Cursor| {
                cursor.updated = Utc::now();
                slot.replace(stored.as_ref(), Some(cursor)).map(|()| stored = Some(cursor.clone()))
            };
            let version = after.snapshot.version();
            after.snapshot.pin(slot.holder())?;
            if steps.is_full() || steps.rows() > 0 {
                if cursor.pending.is_none() {
                    // The clock carries it on when the cursor has gone with its dataset. HBase counts milliseconds.
                    cursor.sequence = (cursor.sequence + 1000).max(Utc::now().timestamp_micros().unsigned_abs());
                    cursor.pending = Some(Pending { to: version, step: 0 });
                    if steps.is_full() {
                        cursor.rejected = 0;
                        slot.clear_rejects()?;
                    }
                    save(&mut cursor)?;
                }
                let mut checkpoint = |step: Option<usize>, refusals: Vec<Refusal>, cursor: &mut Cursor| {
                    slot.record(cursor.sequence, cursor.pending.map_or(0, |pending| pending.step), &refusals)?;
                    cursor.rejected += refusals.len() as u64;
                    step.map_or(Ok(()), |step| {
                        cursor.pending = Some(Pending { to: version, step });
                        save(cursor)
                    })
                };
                self.send(&steps, &after, target, &mut cursor, &mut checkpoint, totals)?;
            }
            (cursor.version, cursor.pending) = (Some(version), None);
            save(&mut cursor)?;
        }
    }

    fn send(
        &self,
        steps: &Steps,
        after: &Selection,
        target: &mut dyn Target,
        cursor: &mut Cursor,
        checkpoint: Checkpoint,
        totals: &mut Totals,
    ) -> Result<()> {
        let pass = Pass { table: after.table.clone(), sequence: cursor.sequence, is_full: steps.is_full() };
        if pass.table.has_float_lists()
            && let Some(first) = Chunk::all_of(&after.snapshot)?.next()
        {
            target.preview(&pass.table.columns, &after.read(&first)?);
        }
        target.begin(&pass)?;
        totals.is_full |= pass.is_full;
        let may_resume = !pass.is_full || target.resumes_full_pass();
        let first = cursor.pending.filter(|_| may_resume).map_or(0, |pending| pending.step);
        let (mut done, mut saved) = (0, Instant::now());
        for (number, step) in steps.iter()?.enumerate() {
            done += step.rows();
            if number < first {
                continue;
            }
            let is_stopped = self.stop.is_requested();
            if may_resume && (is_stopped || saved.elapsed() > CHECKPOINT_EVERY) {
                if let Some(refusals) = target.flush()? {
                    totals.count(&refusals);
                    checkpoint(Some(number), refusals, cursor)?;
                }
                saved = Instant::now();
            }
            if is_stopped {
                return Err(Error::Stopped);
            }
            let rows = steps.rows_of(&step)?;
            match rows.num_rows() as u64 {
                0 => {}
                count if step.deletes() => target.delete(&rows).map(|()| totals.deleted += count)?,
                count => target.upsert(&rows).map(|()| totals.upserted += count)?,
            }
            let (rows_pending, rows_failed) = (steps.rows().saturating_sub(done), totals.rejected);
            self.monitor.set(Counts { rows_done: done, rows_pending, rows_failed, ..Counts::default() });
        }
        let refusals = target.finish()?;
        totals.count(&refusals);
        checkpoint(None, refusals, cursor)
    }

    fn check_derived(&self, selection: &Selection) -> Result<()> {
        for derivation in selection.derivations() {
            if let pending @ 1.. = selection.snapshot.coverage(derivation)?.pending {
                return Err(Error::Pending { column: derivation.name.clone(), rows: pending });
            }
        }
        Ok(())
    }
}
