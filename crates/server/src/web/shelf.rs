//! One team's dashboards in the store, so that every replica has the same ones.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use shardmill_dataset::Register;
use shardmill_store::Store;

use super::dashboard::Dashboard;
use crate::Error;

/// No dataset's name starts with a dot.
const ROOT: &str = ".dashboards";
const LONGEST_NAME: usize = 64;

#[derive(Serialize)]
pub struct Saved {
    team: String,
    name: String,
    revision: u64,
    dashboard: Dashboard,
}

pub struct Shelf {
    pub store: Arc<dyn Store>,
    pub team: String,
}

fn is_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}

impl Shelf {
    fn folder(&self) -> String {
        format!("{ROOT}/{}", utf8_percent_encode(&self.team, NON_ALPHANUMERIC))
    }

    /// A deleted dashboard is `None`. Its revisions go on counting, so an old edit cannot land on a new namesake.
    fn register(&self, name: &str) -> Result<Register<Option<Dashboard>>, Error> {
        if !is_name(name) {
            return Err(Error::Invalid(format!(
                "{name:?} cannot name a dashboard; use up to {LONGEST_NAME} lower-case letters, digits, - and _"
            )));
        }
        Ok(Register::new(self.store.clone(), format!("{}/{name}", self.folder())))
    }

    fn saved(&self, name: &str, revision: u64, dashboard: Dashboard) -> Saved {
        Saved { team: self.team.clone(), name: name.to_owned(), revision, dashboard }
    }

    fn find(&self, name: &str) -> Result<Option<Saved>, Error> {
        let (revision, content) = self.register(name)?.read()?;
        Ok(content.flatten().map(|dashboard| self.saved(name, revision, dashboard)))
    }

    fn missing(&self, name: &str) -> Error {
        Error::NotFound(format!("team {} has no dashboard {name}; it may have been deleted", self.team))
    }

    pub fn get(&self, name: &str) -> Result<Saved, Error> {
        self.find(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn list(&self) -> Result<Vec<Saved>, Error> {
        let children = self.store.list(&self.folder())?;
        let names = children.iter().map(|child| child.name()).filter(|name| is_name(name));
        names.filter_map(|name| self.find(name).transpose()).collect()
    }

    /// `seen` is the revision that the change is based on, or 0 for a new dashboard.
    pub fn put(&self, name: &str, seen: u64, dashboard: Dashboard) -> Result<Saved, Error> {
        dashboard.check()?;
        let revision = self.replace(name, seen, Some(dashboard.clone()))?;
        Ok(self.saved(name, revision, dashboard))
    }

    pub fn delete(&self, name: &str, seen: u64) -> Result<(), Error> {
        self.replace(name, seen, None).map(drop)
    }

    fn replace(&self, name: &str, seen: u64, content: Option<Dashboard>) -> Result<u64, Error> {
        let register = self.register(name)?;
        let (revision, present) = register.read()?;
        let exists = present.flatten().is_some();
        if !exists && (seen != 0 || content.is_none()) {
            return Err(self.missing(name));
        }
        if exists && seen == 0 {
            return Err(Error::Conflict(format!(
                "team {} already has a dashboard {name}; choose another name, or give ?revision={revision} to change it",
                self.team
            )));
        }
        if (exists && seen != revision) || !register.replace(revision, &content)? {
            return Err(Error::Conflict(format!(
                "someone else has changed the dashboard {name}, so this change was not saved; open it again and repeat it"
            )));
        }
        Ok(revision + 1)
    }
}
