//! Folders into which other systems drop files.
//!
//! This module finds the files that are complete, puts them in order, and moves them on. `run/inbox.rs` applies them,
//! and says why each takes effect exactly once.

mod arrivals;
mod options;
mod order;
mod place;

use std::time::{Duration, SystemTime};

pub use arrivals::{Sightings, Waiting};
use chrono::Utc;
pub use options::{InboxOptions, Resent};
pub use order::{Batch, Kind, batches, take_outdated};
pub use place::{Dropped, Place};
use shardmill_store::{Child, Result};

const USUAL_LOG_AGE: Duration = Duration::from_secs(30 * 86_400);

/// File systems allow 255 bytes, and a report has an ending and a temporary name.
const LONGEST_REPORT_NAME: usize = 180;

pub struct Inbox {
    pub options: InboxOptions,
    pub incoming: Place,
    pub done: Place,
    pub failed: Place,
    logs: Place,
    /// What watchers of this inbox tell each other.
    pub(crate) state: Place,
}

impl Inbox {
    /// Nothing is read or created yet.
    pub fn open(location: &str, options: InboxOptions) -> crate::Result<Self> {
        let root = Place::open(location)?;
        if matches!(&root, Place::Local(folder, _) if !folder.is_dir()) && options.incoming.is_none() {
            return Err(crate::Error::NoInbox(location.to_owned()));
        }
        let place = |given: &Option<String>, usual| given.as_deref().map_or_else(|| root.child(usual), Place::open);
        let (incoming, done) = (place(&options.incoming, "incoming")?, place(&options.done, "done")?);
        let (failed, logs) = (place(&options.failed, "failed")?, place(&options.logs, "logs")?);
        if let Some(inner) = [&done, &failed, &logs].into_iter().find(|place| place.is_within(&incoming)) {
            return Err(crate::Error::InsideIncoming(inner.locate("")));
        }
        Ok(Self { incoming, done, failed, logs, state: root.child(".shardmill")?, options })
    }

    /// The folders in `incoming`, and the datasets for which the pipeline file names this inbox with another.
    pub fn datasets(&self, pipeline: &crate::Pipeline) -> crate::Result<Vec<String>> {
        let is_missing = matches!(&self.incoming, Place::Local(folder, _) if !folder.is_dir());
        if is_missing
            && pipeline
                .targets()
                .iter()
                .filter_map(|target| target.inbox.as_ref())
                .all(|(_, own)| own.incoming.is_none())
        {
            return Err(crate::Error::NoInbox(self.incoming.locate("")));
        }
        let mut names = self.incoming.folders("")?;
        names.retain(|name| !name.starts_with('.'));
        let has_own = |target: &&crate::file::Target| {
            let is_here = |location: &str| Place::open(location).is_ok_and(|root| self.state.is_within(&root));
            target.inbox.as_ref().is_some_and(|(location, options)| options.incoming.is_some() && is_here(location))
        };
        let more: Vec<_> = pipeline
            .targets()
            .iter()
            .filter(has_own)
            .map(|target| target.name.clone())
            .filter(|name| !names.contains(name))
            .collect();
        Ok([names, more].concat())
    }

    /// What lies where no watcher looks: files beside the datasets' folders, and folders within those.
    pub fn strays(&self, datasets: &[String]) -> Result<Vec<String>> {
        let mut strays: Vec<_> =
            self.incoming.files("")?.into_iter().filter(arrivals::is_data).map(|file| file.name).collect();
        for dataset in datasets {
            let inner = self.incoming.folders(dataset)?.into_iter().filter(|name| !name.starts_with(['.', '_']));
            strays.extend(inner.map(|name| format!("{dataset}/{name}/")));
        }
        Ok(strays.iter().map(|path| self.incoming.locate(path)).collect())
    }

    pub fn waiting(&self, dataset: &str, sightings: &Sightings) -> Result<Waiting> {
        match self.options.ready {
            true => Waiting::by_markers(&self.incoming, dataset),
            false => sightings.by_quiet(&self.incoming, dataset, self.options.quiet()),
        }
    }

    /// The same on every machine, wherever the inbox is mounted.
    pub(crate) fn id(&self) -> Result<String> {
        loop {
            match self.state.store().get("id")? {
                Some(id) => return Ok(String::from_utf8_lossy(&id).into_owned()),
                None => self.state.store().put_if_absent("id", uuid::Uuid::new_v4().to_string().as_bytes())?,
            };
        }
    }

    pub(crate) fn archive(&self, dataset: &str, files: &[Dropped], version: u64) -> Result<()> {
        let folder = format!("{dataset}/v{version}");
        let names = free_names(&self.done, &folder)?;
        self.incoming.move_files(dataset, files, &self.done, |file| format!("{folder}/{}", names(file)))
    }

    /// The markers go first, so that a crash never leaves part of a set released.
    pub(crate) fn set_aside(&self, dataset: &str, batch: &Batch, reason: &str) -> Result<()> {
        self.remove_markers(dataset, &batch.markers)?;
        let names = free_names(&self.failed, dataset)?;
        let path = |file: &Dropped| format!("{dataset}/{}", names(file));
        for file in &batch.files {
            let set = if batch.files.len() > 1 { ", nor was any file of its set" } else { "" };
            let report = format!("{} was not applied to {dataset}{set}.\n\n{reason}\n", file.name);
            let name = names(file);
            let name = &name[..name.floor_char_boundary(LONGEST_REPORT_NAME)];
            self.failed.store().put_hint(&format!("{dataset}/{name}.error.txt"), report.as_bytes())?;
        }
        self.incoming.move_files(dataset, &batch.files, &self.failed, path)
    }

    pub(crate) fn remove_markers(&self, dataset: &str, markers: &[Dropped]) -> Result<()> {
        let present = if markers.is_empty() { Vec::new() } else { self.incoming.unchanged(dataset, markers)? };
        present.iter().try_for_each(|marker| self.incoming.store().delete(&format!("{dataset}/{}", marker.name)))
    }

    /// A new log's name. They sort by time.
    pub fn log_name() -> String {
        format!("{}-{}.log", Utc::now().format("%Y%m%dT%H%M%S%.3fZ"), std::process::id())
    }

    pub fn write_log(&self, name: &str, text: &str) -> Result<()> {
        self.logs.store().put_hint(name, text.as_bytes())
    }

    /// Removes old logs, and the old archives of a dataset. Failed files always stay.
    pub fn prune(&self, dataset: &str) -> Result<()> {
        let is_old = |time: SystemTime, age| time.elapsed().is_ok_and(|elapsed| elapsed > age);
        for log in self.logs.store().list("")? {
            let age = self.options.keep_logs.unwrap_or(USUAL_LOG_AGE);
            let is_ours = log.name().ends_with(".log") && log.name().contains("Z-");
            if matches!(log, Child::File { modified, .. } if is_ours && is_old(modified, age)) {
                self.logs.store().delete(log.name())?;
            }
        }
        let Some(age) = self.options.keep_done else { return Ok(()) };

        let is_version = |name: &String| name.strip_prefix('v').is_some_and(|rest| rest.parse::<u64>().is_ok());
        for folder in self.done.folders(dataset)?.into_iter().filter(is_version) {
            let folder = format!("{dataset}/{folder}");
            for file in self.done.files(&folder)?.iter().filter(|file| is_old(file.arrived, age)) {
                self.done.store().delete(&format!("{folder}/{}", file.name))?;
            }
            self.done.remove_if_empty(&folder);
        }
        Ok(())
    }
}

/// Gives each file its own name or, if the folder has that already, one with a number in front.
fn free_names(place: &Place, folder: &str) -> Result<impl Fn(&Dropped) -> String + use<>> {
    let taken: std::collections::HashSet<_> =
        place.store().list(folder)?.iter().map(|child| child.name().to_owned()).collect();
    Ok(move |file: &Dropped| {
        let mut names = std::iter::once(file.name.clone()).chain((2..).map(|number| format!("{number}~{}", file.name)));
        names.find(|name| !taken.contains(name)).expect("there are numbers enough")
    })
}
