//! Sends the published version to a dataset's targets.

use super::follow::Listener;
use super::{DatasetReport, Outcome, Run, Step, StepKind};
use crate::sync::{self, Destination, Sync, Totals};
use crate::{Monitor, Result};

fn reject_note(destination: &Destination, totals: &Totals) -> Option<String> {
    let (first, name) = (totals.first_reject.as_ref()?, &destination.name);
    Some(format!(
        "{name} refused {} rows, which `shardmill sync --rejects` shows. {}: {}",
        totals.rejected, first.key, first.reason
    ))
}

impl Step<'_> {
    /// A target that fails does not keep the others from their turn.
    pub(super) fn sync(&mut self) -> Result<()> {
        let target = self.target;
        let results: Vec<_> = target.sync.iter().map(|destination| self.sync_to(destination)).collect();
        results.into_iter().collect()
    }

    fn sync_to(&mut self, destination: &Destination) -> Result<()> {
        match destination.is_due(&self.dataset) {
            _ if self.is_hypothetical() => {}
            Ok(false) | Err(sync::Error::NoVersion(_) | sync::Error::NoGroup(_)) => return Ok(()),
            due => _ = due?,
        }
        self.perform(StepKind::Sync, &format!("{} is behind", destination.name), |step, monitor| {
            let totals = Sync { dataset: &step.dataset, destination, monitor, stop: step.run.stop }.once(false)?;
            step.report.rows_set_aside += totals.rejected;
            reject_note(destination, &totals).into_iter().for_each(|note| step.note(note));
            Ok(totals.to_string())
        })
    }
}

impl Run<'_> {
    /// Runs until it is stopped. Only rejects and failures are told, and a failure that lasts is told once.
    pub(super) fn follow_sync(&self, name: &str, destination: &Destination, hear: Listener) {
        let report = || self.with_state(DatasetReport { dataset: name.to_owned(), ..DatasetReport::default() });
        let mut last_error = None;
        let mut tell = |done: sync::Result<Totals>| {
            match done {
                Ok(totals) => {
                    last_error = None;
                    if let Some(note) = reject_note(destination, &totals) {
                        hear(&DatasetReport { notes: vec![self.shown(note)], ..report() });
                    }
                }
                Err(error) if error.is_wait() => {}
                Err(error) => {
                    let error = Some(self.shown(format_args!("sync to {}: {error}", destination.name)));
                    if std::mem::replace(&mut last_error, error.clone()) != error {
                        hear(&DatasetReport { outcome: Outcome::Failed, error, ..report() });
                    }
                }
            }
            true
        };
        let mut follow = || {
            let dataset = self.catalog.dataset(name)?;
            // The metrics file is that of the pipeline's other steps.
            let options = crate::MonitorOptions { metrics_file: None, ..self.monitor.clone() };
            let monitor = Monitor::start(&dataset, "sync", &options)?;
            monitor.step(&destination.name);
            Sync { dataset: &dataset, destination, monitor: &monitor, stop: self.stop }.follow(&mut tell)
        };
        if let Err(error) = follow() {
            tell(Err(error));
        }
    }
}
