//! Carries the published version through the groups of replicas.

use super::{Step, StepKind};
use crate::Result;
use crate::rollout::{self, Request};

impl Step<'_> {
    pub(super) fn roll_out(&mut self) -> Result<()> {
        let Some(options) = &self.target.rollout else { return Ok(()) };
        let reason = match self.dataset.published()? {
            _ if self.is_hypothetical() => "there will be a new version".to_owned(),
            Some(published) if rollout::is_due(&published, options)? => {
                format!("not every group serves version {}", published.version())
            }
            _ => return Ok(()),
        };
        self.perform(StepKind::Rollout, &reason, |step, monitor| {
            let target = step.dataset.hold(|dataset| dataset.published())?.ok_or(crate::Error::NoSource)?;
            let (run, say) = (step.run, |line| monitor.log(line));
            let request =
                Request { options, force: false, catalog: run.catalog, memory: run.memory, stop: run.stop, say: &say };
            match rollout::roll_out(&target, &request) {
                // A first run comes before any replica, and those start at the published version.
                Err(rollout::Error::NoReplica(_))
                    if rollout::Groups::read(&target).is_ok_and(|(_, groups)| groups.versions.is_empty()) =>
                {
                    Ok("no group has had a replica yet".to_owned())
                }
                settled => {
                    Ok(settled.map(|()| format!("{} serve version {}", options.groups.join(", "), target.version()))?)
                }
            }
        })
    }
}
