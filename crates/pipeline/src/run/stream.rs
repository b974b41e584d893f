//! The step that reads a dataset's topics.

use parking_lot::Mutex;

use super::{Step, StepKind};
use crate::Result;

use crate::stream::{Stream, Totals};

impl Step<'_> {
    pub(super) fn stream(&mut self) -> Result<()> {
        let Some((address, _)) = &self.target.stream else { return Ok(()) };
        let reason = match Stream::backlog(&self.dataset, address)? {
            0 if self.head.is_some() => return Ok(()),
            behind => format!("it is {behind} offsets behind {address}"),
        };
        self.perform(StepKind::Stream, &reason, |step, _| {
            let notes = Mutex::new(Vec::new());
            let totals = step.read_topics(true, &|note| notes.lock().push(note), &mut |_| {})?;
            notes.into_inner().into_iter().for_each(|note| step.note(note));
            step.head = step.dataset.head()?;
            step.report.rows_set_aside += totals.rows_rejected;
            Ok(totals.to_string())
        })
    }

    pub(super) fn read_topics(
        &self,
        until_caught_up: bool,
        say: &(dyn Fn(String) + Sync),
        between_commits: &mut dyn FnMut(&Totals),
    ) -> Result<Totals> {
        let (run, target) = (self.run, self.target);
        let Some((address, options)) = &target.stream else { return Ok(Totals::default()) };
        let dataset = if target.is_judged() { self.dataset.clone() } else { run.catalog.dataset(&target.name)? };
        let transform = target.options.open_transform(run.pipeline.folder(), || self.session([]))?;
        let mut request = target.options.request(&dataset, Vec::new(), transform.as_deref())?;
        // These are for the dataset's files, if it has some too.
        (request.mode, request.max_rejects) = Default::default();
        let (dataset, request, outage) = (&dataset, &request, Default::default());
        let stream = Stream { dataset, address, options, request, until_caught_up, stop: run.stop, say, outage };
        Ok(stream.run(between_commits)?)
    }
}
