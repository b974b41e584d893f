//! Keeps a whole pipeline up to date, with a thread for each stream and each target of a sync.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{DatasetReport, Outcome, Run, Step};
use crate::file::Target;
use crate::stream::Totals;

const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Hears what is done, from several threads.
pub(super) type Listener<'a> = &'a (dyn Fn(&DatasetReport) + Sync);

/// The passes over one dataset.
#[derive(Default)]
struct Passes {
    last: Option<Instant>,
    error: Option<String>,
}

impl Passes {
    fn is_due(&self, every: Duration) -> bool {
        self.last.is_none_or(|last| last.elapsed() >= if self.error.is_some() { RETRY_AFTER } else { every })
    }

    /// A failure that lasts is told once.
    fn record(&mut self, report: &DatasetReport, hear: Listener) {
        let before = std::mem::replace(&mut self.error, report.error.clone());
        self.last = Some(Instant::now());
        if report.outcome != Outcome::UpToDate && (report.error.is_none() || report.error != before) {
            hear(report);
        }
    }
}

impl Run<'_> {
    /// Runs until it is stopped. Files and other datasets are looked at `every` so often.
    ///
    /// Whatever fails is tried again, and holds back nothing but what reads it.
    pub fn follow(&self, every: Duration, hear: Listener) {
        let declared = self.pipeline.targets();
        // A slow target must hold back nothing else, so the passes leave syncing out.
        let targets: Vec<_> = declared.iter().map(|target| Target { sync: Vec::new(), ..target.clone() }).collect();
        let (streamed, others): (Vec<_>, Vec<_>) = targets.iter().partition(|target| target.stream.is_some());
        // Being stopped is no failure here.
        let hear: Listener = &|report| {
            if report.error.is_none() || !self.stop.is_requested() {
                hear(report);
            }
        };
        std::thread::scope(|scope| {
            for target in declared {
                for destination in &target.sync {
                    scope.spawn(move || self.follow_sync(&target.name, destination, hear));
                }
            }
            for target in streamed {
                scope.spawn(move || self.follow_stream(target, every, hear));
            }
            let (mut outcomes, mut all) = (HashMap::new(), Vec::from_iter(others.iter().map(|_| Passes::default())));
            loop {
                for (target, passes) in others.iter().zip(&mut all).filter(|(_, passes)| passes.is_due(Duration::ZERO))
                {
                    let report = self.dataset(target, &outcomes);
                    passes.record(&report, hear);
                    outcomes.insert(report.dataset, report.outcome);
                }
                if self.stop.sleep(every) {
                    break;
                }
            }
        });
    }

    /// The dataset's other steps run between the stream's commits, so what is published has been derived and checked.
    fn follow_stream(&self, target: &Target, every: Duration, hear: Listener) {
        let new_report = || DatasetReport { dataset: target.name.clone(), ..DatasetReport::default() };
        let say = |note| hear(&self.with_state(DatasetReport { notes: vec![self.shown(note)], ..new_report() }));
        let (rest, outcomes) = (Target { stream: None, ..target.clone() }, HashMap::new());
        let pass = |passes: &mut Passes| {
            let mut report = self.dataset(&rest, &outcomes);
            // These come too often to be told.
            let is_routine = report.steps.iter().all(|done| done.step.is_routine());
            let is_waiting = report.version == 0 && target.load.is_empty();
            if is_routine && (report.error.is_none() || is_waiting) {
                (report.outcome, report.error) = (Outcome::UpToDate, None);
            }
            passes.record(&report, hear);
            report.version > 0 || is_waiting
        };
        let (mut passes, mut runs) = (Passes::default(), Passes::default());
        loop {
            // Its files come first, as they are the older.
            if pass(&mut passes) {
                let (mut report, mut last) = (new_report(), Totals::default());
                let mut between_commits = |totals: &Totals| {
                    if last.rows_rejected == 0 && totals.rows_rejected > 0 {
                        say("messages have been set aside; `shardmill rejects` shows them".to_owned());
                    }
                    if std::mem::replace(&mut last, totals.clone()).version != totals.version || passes.is_due(every) {
                        pass(&mut passes);
                    }
                };
                let step = Step::open(self, target, &outcomes, &mut report);
                if let Err(error) = step.and_then(|step| step.read_topics(false, &say, &mut between_commits)) {
                    let error = Some(self.shown(error));
                    runs.record(
                        &self.with_state(DatasetReport { outcome: Outcome::Failed, error, ..new_report() }),
                        hear,
                    );
                }
            }
            if self.stop.sleep(RETRY_AFTER) {
                return;
            }
        }
    }
}
