//! The step that tells other systems of a new version.

use std::process::{Command, Stdio};

use super::{Step, StepKind};
use crate::{Error, Result};

impl Step<'_> {
    /// It is noted after the command has succeeded, so a crash may repeat a notice but never loses the last.
    pub(super) fn notify(&mut self) -> Result<()> {
        let Some(command) = &self.target.on_version else { return Ok(()) };
        let Some(published) = self.dataset.published()? else { return Ok(()) };
        if published.data_version() == self.ledger.notified && !self.is_hypothetical() {
            return Ok(());
        }
        self.perform(StepKind::OnVersion, "there is a new version", |step, _| {
            let mut shell = Command::new("sh");
            shell.args(["-c", command]).current_dir(step.run.pipeline.folder()).stdin(Stdio::null());
            shell.env("SHARDMILL_DATASET", &step.target.name).env("SHARDMILL_VERSION", published.version().to_string());
            let output = shell.env("SHARDMILL_ROWS", published.info().totals.rows.to_string()).output()?;
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
                return Err(Error::Notice { status: output.status, said });
            }
            step.ledger.notified = published.data_version();
            match step.save() {
                // Another watcher has written the ledger, and so has given a notice of its own.
                Err(Error::Overtaken) => step.ledger = super::Ledger::read(&step.dataset, step.head.as_ref())?,
                saved => saved?,
            }
            Ok(format!("told of version {}", published.version()))
        })
    }
}
