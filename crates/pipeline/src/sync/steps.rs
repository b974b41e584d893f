//! A pass as a list of steps. It depends on the two versions alone, so a step's number is a place to resume at.

use std::collections::HashSet;

use arrow::array::{Array, BooleanArray, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::datatypes::Date32Type;
use chrono::TimeDelta;
use shardmill_connectors::target::Target;
use shardmill_dataset::Snapshot;
use shardmill_formats::output::days_of;
use shardmill_write::{Changes, Chunk};

use super::Result;
use super::selection::{Likeness, Selection};

pub(super) enum Step {
    Removed(Chunk),
    /// Rows before and after, of which the target has to lose some before it gets any.
    Displaced(Chunk, Chunk),
    /// Rows that a rollback brings back, and that the target may have kept when they expired.
    Returned(Chunk),
    Rewritten(Chunk, Chunk),
    Added(Chunk),
}

pub(super) struct Steps<'a> {
    selection: &'a Selection,
    /// `None` for a full pass.
    changes: Option<Changes>,
    resends_all: bool,
    is_by_day: bool,
    only_appends: bool,
    may_repeat: bool,
    expired: Expired,
}

/// The rows that retention has dropped.
#[derive(Default)]
struct Expired {
    ids: HashSet<i64>,
    /// If `gc` has removed versions that would tell: rows up to this day count as expired.
    last_day: Option<i32>,
}

impl Expired {
    fn between(before: &Snapshot, after: &Snapshot) -> Result<Self> {
        let (mut expired, mut previous) = (Self::default(), Some(before.clone()));
        let Some(retention) = after.retention().or(before.retention()) else { return Ok(expired) };
        for version in before.version() + 1..=after.version() {
            let next = super::version_if_kept(after.dataset(), version)?;
            let is_expiry = |of: &Snapshot| of.info().operation.command == "expire";
            match (&previous, &next) {
                (_, Some(next)) if !is_expiry(next) => {}
                (Some(previous), Some(next)) => {
                    for chunk in Changes::new(previous, next, false)?.removed() {
                        expired.ids.extend(chunk.ids()?.values());
                    }
                }
                _ => {
                    let age = TimeDelta::try_seconds(retention.try_into().unwrap_or(i64::MAX));
                    let cutoff = age.and_then(|age| after.info().time.checked_sub_signed(age));
                    expired.last_day = cutoff.map(|cutoff| Date32Type::from_naive_date(cutoff.date_naive()));
                }
            }
            previous = next;
        }
        Ok(expired)
    }
}

impl<'a> Steps<'a> {
    pub fn new(
        before: Option<&Selection>,
        selection: &'a Selection,
        target: &dyn Target,
        send_expired: bool,
    ) -> Result<Self> {
        let (is_by_day, only_appends) = (target.is_by_day(), target.only_appends());
        let mut steps = Self {
            selection,
            changes: None,
            resends_all: false,
            is_by_day,
            only_appends,
            may_repeat: false,
            expired: Expired::default(),
        };
        let Some(before) = before else { return Ok(steps) };
        let likeness = selection.likeness(before, is_by_day);
        if likeness != Likeness::Unrelated {
            let changes = Changes::new(&before.snapshot, &selection.snapshot, likeness != Likeness::Same)?;
            if !send_expired && changes.counts()[0] > 0 {
                steps.expired = Expired::between(&before.snapshot, &selection.snapshot)?;
            }
            steps.may_repeat = only_appends && !selection.snapshot.follows_from(&before.snapshot);
            (steps.changes, steps.resends_all) = (Some(changes), likeness == Likeness::OtherColumns);
        }
        Ok(steps)
    }

    pub fn is_full(&self) -> bool {
        self.changes.is_none()
    }

    /// How many rows are looked at.
    pub fn rows(&self) -> u64 {
        self.changes.as_ref().map_or(self.selection.table.rows, |changes| changes.counts().iter().sum::<usize>() as u64)
    }

    pub fn iter(&self) -> Result<Box<dyn Iterator<Item = Step> + '_>> {
        let Some(changes) = &self.changes else {
            return Ok(Box::new(Chunk::all_of(&self.selection.snapshot)?.map(Step::Added)));
        };
        let may_displace = self.is_by_day || self.only_appends || self.selection.has_condition();
        let displaced =
            changes.rewritten().take_while(move |_| may_displace).map(|(old, new)| Step::Displaced(old, new));
        let rewritten = changes.rewritten().map(|(old, new)| Step::Rewritten(old, new));
        Ok(Box::new(
            changes
                .removed()
                .map(Step::Removed)
                .chain(displaced)
                .chain(changes.added().take_while(|_| self.may_repeat).map(Step::Returned))
                .chain(rewritten)
                .chain(changes.added().map(Step::Added)),
        ))
    }

    /// Those that the step deletes or upserts.
    pub fn rows_of(&self, step: &Step) -> Result<RecordBatch> {
        let selection = self.selection;
        let (rows, is_sent) = match step {
            Step::Added(new) | Step::Returned(new) => (selection.read(new)?, selection.matches(new)?),
            Step::Removed(old) => {
                let mut is_sent = selection.matches(old)?;
                if !self.expired.ids.is_empty() {
                    is_sent
                        .iter_mut()
                        .zip(old.ids()?.values())
                        .for_each(|(is, id)| *is &= !self.expired.ids.contains(id));
                }
                if let Some((last, time)) = self.expired.last_day.zip(selection.snapshot.time_column()) {
                    let days = days_of(&old.read(std::slice::from_ref(time))?[0])?;
                    is_sent.iter_mut().zip(&days).for_each(|(is, day)| *is &= day.is_none_or(|day| day > last));
                }
                (selection.read(old)?, is_sent)
            }
            Step::Displaced(old, new) | Step::Rewritten(old, new) => {
                let (was, is) = (selection.matches(old)?, selection.matches(new)?);
                let (old, new) = (selection.read(old)?, selection.read(new)?);
                let mut differs = vec![self.resends_all; is.len()];
                if matches!(step, Step::Rewritten(..)) || self.only_appends {
                    old.columns()
                        .iter()
                        .zip(new.columns())
                        .try_for_each(|(old, new)| mark_differences(old, new, &mut differs))?;
                } else {
                    differs.fill(false);
                    if let Some(time) = selection.table.time.filter(|_| self.is_by_day) {
                        mark_differences(&days_of(old.column(time))?, &days_of(new.column(time))?, &mut differs)?;
                    }
                }
                let (rows, here, there) = if step.deletes() { (old, was, is) } else { (new, is, was) };
                (rows, (0..differs.len()).map(|row| here[row] && (!there[row] || differs[row])).collect())
            }
        };
        Ok(filter_record_batch(&rows, &BooleanArray::from(is_sent))?)
    }
}

impl Step {
    pub fn deletes(&self) -> bool {
        matches!(self, Self::Removed(_) | Self::Displaced(..) | Self::Returned(_))
    }

    /// Its share of [`Steps::rows`].
    pub fn rows(&self) -> u64 {
        match self {
            Self::Removed(chunk) | Self::Rewritten(chunk, _) | Self::Added(chunk) => chunk.rows() as u64,
            Self::Displaced(..) | Self::Returned(_) => 0,
        }
    }
}

fn mark_differences(old: &dyn Array, new: &dyn Array, differs: &mut [bool]) -> Result<()> {
    let order = make_comparator(old, new, SortOptions::default())?;
    differs.iter_mut().enumerate().for_each(|(row, differs)| *differs = *differs || order(row, row).is_ne());
    Ok(())
}
