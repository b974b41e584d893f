//! A transaction. Nothing is written, so it only fixes versions and the clock, and can undo changes of settings.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::settings::{ISOLATION, Settings};
use super::wire::Failure;
use crate::replica::Replica;
use crate::state::Versions;

/// Some drivers make one for each statement and release none.
const MAX_SAVEPOINTS: usize = 100_000;
const MAX_NAME_BYTES: usize = 63;

pub struct Transaction {
    pub start_time: DateTime<Utc>,
    pub has_failed: bool,
    /// Chosen by the first query.
    versions: Option<Versions>,
    settings_on_rollback: Settings,
    /// They lack the changes of SET LOCAL.
    settings_on_commit: Settings,
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    settings: Settings,
    settings_on_commit: Settings,
}

impl Transaction {
    pub fn begin(settings: &Settings) -> Self {
        Self {
            start_time: Utc::now(),
            has_failed: false,
            versions: None,
            settings_on_rollback: settings.clone(),
            settings_on_commit: settings.clone(),
            savepoints: Vec::new(),
        }
    }

    /// Returns whether it has committed.
    pub fn end(self, settings: &mut Settings, is_commit: bool) -> bool {
        let commits = is_commit && !self.has_failed;
        settings.restore(if commits { self.settings_on_commit } else { self.settings_on_rollback });
        commits
    }

    pub fn get_versions(&mut self, settings: &Settings, replica: &Replica) -> Versions {
        let choose_versions = || match settings.is_repeatable_read() {
            true => Versions::Pinned(Arc::new(replica.list_versions())),
            false => Versions::NEWEST,
        };
        self.versions.get_or_insert_with(choose_versions).clone()
    }

    pub fn set(
        &mut self,
        settings: &mut Settings,
        name: &str,
        value: Option<&str>,
        is_local: bool,
    ) -> Result<(), Failure> {
        let is_fixed = self.versions.is_some() || self.has_savepoints();
        if name.eq_ignore_ascii_case(ISOLATION) && is_fixed && value != Some(settings.get(name)?) {
            return Err(Failure::Statement("25001", "set the isolation level before any query or savepoint".into()));
        }
        settings.set(name, value)?;
        if is_local { Ok(()) } else { self.settings_on_commit.set(name, value) }
    }

    pub fn reset_settings_on_commit(&mut self) {
        self.settings_on_commit.reset_all();
    }

    pub fn has_savepoints(&self) -> bool {
        !self.savepoints.is_empty()
    }

    pub fn add_savepoint(&mut self, name: &str, settings: &Settings) -> Result<(), Failure> {
        if self.savepoints.len() >= MAX_SAVEPOINTS {
            return Err(Failure::Statement(
                "54000",
                format!("a transaction can have at most {MAX_SAVEPOINTS} savepoints"),
            ));
        }
        let (name, settings_on_commit) = (truncate_name(name).to_owned(), self.settings_on_commit.clone());
        self.savepoints.push(Savepoint { name, settings: settings.clone(), settings_on_commit });
        Ok(())
    }

    pub fn release_savepoint(&mut self, name: &str) -> Result<(), Failure> {
        self.savepoints.truncate(self.find_savepoint(name)?);
        Ok(())
    }

    pub fn roll_back_to(&mut self, name: &str, settings: &mut Settings) -> Result<(), Failure> {
        let index = self.find_savepoint(name)?;
        self.savepoints.truncate(index + 1);
        settings.restore(self.savepoints[index].settings.clone());
        (self.settings_on_commit, self.has_failed) = (self.savepoints[index].settings_on_commit.clone(), false);
        Ok(())
    }

    fn find_savepoint(&self, name: &str) -> Result<usize, Failure> {
        let index = self.savepoints.iter().rposition(|savepoint| savepoint.name == truncate_name(name));
        index.ok_or_else(|| Failure::Statement("3B001", format!("there is no savepoint {name:?}")))
    }
}

fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
