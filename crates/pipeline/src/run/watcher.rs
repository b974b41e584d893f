//! Passes over all the datasets of one inbox.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::{DatasetReport, Outcome, Run};
use crate::Result;
use crate::file::Target;
use crate::inbox::{Inbox, InboxOptions};

const PRUNE_EVERY: Duration = Duration::from_secs(3_600);
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Watcher<'a> {
    run: &'a Run<'a>,
    location: &'a str,
    options: &'a InboxOptions,
    on_version: Option<&'a String>,
    /// The datasets that have had a pass, and when that failed if it did.
    visited: HashMap<String, Option<Instant>>,
    pruned: Option<Instant>,
}

impl<'a> Watcher<'a> {
    /// The flags win over what the pipeline file says of a dataset's inbox.
    pub fn new(run: &'a Run<'a>, location: &'a str, options: &'a InboxOptions, on_version: Option<&'a String>) -> Self {
        Self { run, location, options, on_version, visited: HashMap::new(), pruned: None }
    }

    /// Only the inbox's files and the steps that follow them are a watcher's business.
    fn target(&self, name: &str) -> Target {
        let declared = self.run.pipeline.target(name).cloned().unwrap_or_else(|| Target::plain(name));
        let options = self.options.clone().or(declared.inbox.clone().map(|(_, options)| options).unwrap_or_default());
        Target {
            inbox: Some((self.location.to_owned(), options)),
            on_version: self.on_version.cloned().or(declared.on_version.clone()),
            load: Vec::new(),
            updates: Vec::new(),
            query: None,
            stream: None,
            ..declared
        }
    }

    /// Applies what is complete, and leaves a log if anything happened or `always_logs`.
    pub fn pass(&mut self, always_logs: bool, mut hear: impl FnMut(&DatasetReport)) -> Result<()> {
        let inbox = Inbox::open(self.location, self.options.clone())?;
        let (names, misnamed): (Vec<_>, Vec<_>) = inbox
            .datasets(self.run.pipeline)?
            .into_iter()
            .partition(|name| shardmill_dataset::check_name(name).is_ok());
        let (log_name, mut log) = (Inbox::log_name(), String::new());
        let mut due = Vec::new();
        // All are looked at first, so that their quiet periods run side by side.
        for target in names.iter().map(|name| self.target(name)) {
            let own = Inbox::open(self.location, target.inbox.clone().unwrap_or_default().1)?;
            let has_files = !own.waiting(&target.name, self.run.sightings)?.is_empty();
            let is_due = self
                .visited
                .get(&target.name)
                .is_none_or(|failed| failed.map_or(has_files, |at| at.elapsed() > RETRY_AFTER));
            if self.pruned.is_none_or(|at| at.elapsed() > PRUNE_EVERY) {
                own.prune(&target.name)?;
            }
            due.extend(is_due.then_some(target));
        }
        self.pruned = self.pruned.filter(|at| at.elapsed() <= PRUNE_EVERY).or(Some(Instant::now()));
        let refused =
            misnamed.into_iter().filter(|name| self.visited.insert(name.clone(), None).is_none()).map(|name| {
                let error = shardmill_dataset::check_name(&name)
                    .err()
                    .map(|error| format!("its folder is left alone: {error}"));
                DatasetReport { dataset: name, outcome: Outcome::Failed, error, ..DatasetReport::default() }
            });
        let mut refused: Vec<_> = refused.collect();
        for path in inbox.strays(&names)?.into_iter().filter(|path| self.visited.insert(path.clone(), None).is_none()) {
            let error = Some("it is left alone, since only INBOX/incoming/DATASET/FILE is taken; move it there".into());
            refused.push(DatasetReport { dataset: path, outcome: Outcome::Failed, error, ..DatasetReport::default() });
        }
        for report in refused.into_iter().chain(due.iter().map(|target| self.run.dataset(target, &HashMap::new()))) {
            self.visited.insert(report.dataset.clone(), report.error.as_ref().map(|_| Instant::now()));
            hear(&report);
            if report.outcome != Outcome::UpToDate {
                write_lines(&report, &mut log);
                inbox.write_log(&log_name, &log)?;
            }
        }
        if log.is_empty() && always_logs {
            inbox.write_log(&log_name, &format!("{} nothing to do\n", Utc::now().format("%FT%TZ")))?;
        }
        Ok(())
    }
}

fn write_lines(report: &DatasetReport, log: &mut String) {
    let steps = report
        .steps
        .iter()
        .map(|step| format!("{} ({}): {}", step.step, step.reason, step.result.as_deref().unwrap_or("failed")));
    let notes = report.notes.iter().map(|note| format!("note: {note}"));
    for line in steps.chain(notes).chain(report.error.iter().map(|error| format!("error: {error}"))) {
        let _ = writeln!(
            log,
            "{} {}: {}",
            Utc::now().format("%FT%TZ"),
            report.dataset,
            line.replace(char::is_control, " ")
        );
    }
}
