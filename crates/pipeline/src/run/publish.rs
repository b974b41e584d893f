//! The steps that complete the derived columns, and then publish a version that meets its conditions.

use shardmill_dataset::Snapshot;
use shardmill_sql::Session;

use super::ledger::hash;
use super::{Step, StepKind, Upstream};
use crate::check::{Failure, check_failure};
use crate::derive::{self, Request, Scope};
use crate::file::Check;
use crate::{Error, Monitor, Result};

impl Step<'_> {
    pub(super) fn derive(&mut self) -> Result<()> {
        let recipes = &self.target.recipes;
        let mut reasons = match &self.head {
            _ if recipes.is_empty() => return Ok(()),
            Some(head) => match derive::outdated(head, recipes) {
                // The columns that it is derived from may be still to come.
                Err(_) if self.is_hypothetical() => Vec::new(),
                outdated => outdated?,
            },
            None => recipes.iter().map(|recipe| (recipe.name.clone(), "it is new".to_owned())).collect(),
        };
        if reasons.is_empty() && self.is_hypothetical() {
            let programs = recipes.iter().filter(|recipe| recipe.options.exec.is_some());
            reasons.extend(programs.map(|recipe| (recipe.name.clone(), "its inputs may change".to_owned())));
        }
        if let Some(head) = self.head.as_ref().filter(|_| self.run.retry_failed) {
            for column in head.derivations() {
                if let failed @ 1.. = head.coverage(column)?.failed {
                    reasons.push((column.name.clone(), format!("{failed} rows have failed")));
                }
            }
        }
        if reasons.is_empty() {
            return Ok(());
        }
        let reasons: Vec<_> = reasons.iter().map(|(column, reason)| format!("{column}: {reason}")).collect();
        self.perform(StepKind::Derive, &reasons.join("; "), |step, monitor| step.complete_columns(monitor))
    }

    fn complete_columns(&mut self, monitor: &Monitor) -> Result<String> {
        let scope = Scope { retry_failed: self.run.retry_failed, ..Scope::default() };
        let request = Request { recipes: &self.target.recipes, targets: &[], scope };
        let report = derive::derive(&self.dataset, &request, &self.runner, monitor, self.run.stop)?;
        self.head = self.dataset.head()?;
        self.report.rows_set_aside += report.failed_rows();
        match () {
            () if report.was_stopped => Err(Error::Stopped),
            () if !report.is_complete() => Err(Error::Incomplete(report.to_string())),
            () => Ok(report.to_string()),
        }
    }

    pub(super) fn publish(&mut self) -> Result<()> {
        let upstream = self.upstream(&self.target.check_inputs)?;
        let reason = match &self.head {
            Some(head) if !self.is_hypothetical() => match () {
                () if head.published_version() != head.version() => {
                    format!("version {} is not published", head.version())
                }
                () if self.target.checks.is_empty() => return Ok(()),
                () if self.ledger.passed == self.conditions(head, &upstream) && upstream.to_change.is_empty() => {
                    return Ok(());
                }
                () => "its checks, or the data that they read, have changed".to_owned(),
            },
            _ => "there will be a new version".to_owned(),
        };
        let step = if self.target.checks.is_empty() { StepKind::Publish } else { StepKind::CheckAndPublish };
        self.perform(step, &reason, |step, monitor| {
            let head = step.judged_version(monitor)?;
            step.check_drop(&head)?;
            if !step.target.checks.is_empty() {
                let mut session = step.session(upstream.snapshots.iter().chain([&head]))?;
                step.target.checks.iter().try_for_each(|check| run_check(check, &mut session))?;
            }
            let published = if head.published_version() == head.version() { head } else { head.publish()? };
            if !step.target.checks.is_empty() {
                step.ledger.passed = step.conditions(&published, &upstream);
                step.save()?;
            }
            Ok(match step.target.checks.len() {
                0 => "published".to_owned(),
                1 => "the check passed".to_owned(),
                checks => format!("all {checks} checks passed"),
            })
        })
    }

    fn conditions(&self, head: &Snapshot, upstream: &Upstream) -> u64 {
        let checks: Vec<_> = self.target.checks.iter().map(|check| &check.sql).collect();
        hash(&(checks, head.data_version(), &upstream.versions))
    }

    /// The newest version, if its derived columns are complete.
    fn judged_version(&mut self, monitor: &Monitor) -> Result<Snapshot> {
        // Rows that failed in an earlier run are not pending, but still count against their bound.
        if !self.target.recipes.is_empty() && self.report.steps.iter().all(|done| done.step != StepKind::Derive) {
            self.complete_columns(monitor)?;
        }
        let head = self.head()?;
        for column in head.derivations().iter().filter(|column| !column.is_candidate()) {
            let is_declared = self.target.recipes.iter().any(|recipe| recipe.name == column.name);
            if let (false, pending @ 1..) = (is_declared, head.coverage(column)?.pending) {
                return Err(Error::Incomplete(format!(
                    "{} is pending in {pending} rows; declare it in this file, or drop it with `shardmill alter`",
                    column.name
                )));
            }
        }
        Ok(head)
    }

    fn check_drop(&self, head: &Snapshot) -> Result<()> {
        let before = self.dataset.published()?.map_or(0, |published| published.info().totals.rows);
        let after = head.info().totals.rows;
        match self.target.max_drop.filter(|bound| !bound.allows(before.saturating_sub(after), before)) {
            Some(bound) => Err(Error::Shrunk { before, after, bound }),
            None => Ok(()),
        }
    }
}

fn run_check(check: &Check, session: &mut Session) -> Result<()> {
    let failed = |failure: Failure| Error::Check {
        place: check.place.clone(),
        sql: check.sql.clone(),
        problem: failure.to_string(),
    };
    check_failure(&check.sql, session).map(failed).map_or(Ok(()), Err)
}
