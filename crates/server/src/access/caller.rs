//! Who is asking, and what that gives them.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use shardmill_sql::served::Rule;

use super::file::{Right, Team};

#[derive(Clone)]
pub struct Grant {
    pub right: Right,
    pub rule: Rule,
}

/// A team's grants, the most specific first.
pub struct Grants(Vec<(glob::Pattern, Grant)>);

impl Grants {
    pub fn of(team: &Team) -> Self {
        let mut entries: Vec<_> = team.datasets.iter().map(|(pattern, entry)| (pattern, entry.get_ref())).collect();
        entries.sort_by_key(|(pattern, entry)| {
            let letters = pattern.chars().filter(|&letter| letter != '*').count();
            (pattern.contains('*'), std::cmp::Reverse(letters), !entry.restricts(), entry.right)
        });
        let grants = entries.into_iter().map(|(pattern, entry)| {
            let rule = Rule { filters: entry.filter.iter().cloned().collect(), hidden: entry.hide.clone() };
            (glob::Pattern::new(pattern).expect("the file was checked"), Grant { right: entry.right, rule })
        });
        Self(grants.collect())
    }

    fn on(&self, dataset: &str) -> Option<&Grant> {
        self.0.iter().find(|(pattern, _)| pattern.matches(dataset)).map(|(_, grant)| grant)
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Caller(Arc<Identity>);

struct Identity {
    name: String,
    teams: Vec<String>,
    /// `None` where there is no access file, and everything is allowed.
    grants: Option<Vec<Arc<Grants>>>,
    expires: Option<DateTime<Utc>>,
}

impl Caller {
    pub(super) fn new(name: String, teams: Vec<(String, Arc<Grants>)>, expires: Option<DateTime<Utc>>) -> Self {
        let (teams, grants) = teams.into_iter().unzip();
        Self(Arc::new(Identity { name, teams, grants: Some(grants), expires }))
    }

    pub(super) fn local() -> Self {
        Self(Arc::new(Identity { name: "local".into(), teams: vec!["local".into()], grants: None, expires: None }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn teams(&self) -> &[String] {
        &self.0.teams
    }

    pub fn is_local(&self) -> bool {
        self.0.grants.is_none()
    }

    pub(super) fn has_expired(&self) -> bool {
        self.0.expires.is_some_and(|time| time <= Utc::now())
    }

    /// What the caller's teams together may do with a dataset, which need not exist.
    pub fn grant(&self, dataset: &str) -> Option<Grant> {
        let Some(teams) = &self.0.grants else { return Some(Grant { right: Right::Admin, rule: Rule::default() }) };
        let grants = || teams.iter().filter_map(|team| team.on(dataset));
        Some(Grant {
            right: grants().map(|grant| grant.right).max()?,
            rule: Rule::widest(grants().map(|grant| &grant.rule))?,
        })
    }
}
