//! The access file, as it is written.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::token::{Digest, parse_digest};
use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccessFile {
    pub oidc: Option<Spanned<OidcSettings>>,
    #[serde(default)]
    pub teams: BTreeMap<String, Team>,
    #[serde(default)]
    pub tokens: Vec<Spanned<Token>>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcSettings {
    pub issuer: String,
    pub audience: String,
    /// With it, the web page offers a login at the issuer.
    pub client_id: Option<String>,
    /// The environment variable that holds the client's secret, for issuers that want one as well as PKCE.
    pub client_secret_env: Option<String>,
    pub scope: Option<String>,
    pub groups_claim: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Team {
    #[serde(default)]
    pub groups: Vec<String>,
    #[serde(default)]
    pub datasets: BTreeMap<String, Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(default)]
    pub right: Right,
    pub filter: Option<String>,
    #[serde(default)]
    pub hide: Vec<String>,
}

impl Entry {
    pub fn restricts(&self) -> bool {
        self.filter.is_some() || !self.hide.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    #[default]
    Read,
    Write,
    Admin,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub teams: Vec<String>,
    #[serde(deserialize_with = "parse_digest")]
    pub sha256: Digest,
    pub expires: Option<DateTime<Utc>>,
}

impl AccessFile {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mistake = |offset: usize, problem: &str| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            Error::Invalid(format!("{}:{line}: {problem}", path.display()))
        };
        let file: Self = toml::from_str(text)
            .map_err(|error| mistake(error.span().map_or(0, |span| span.start), error.message()))?;
        match file.first_mistake() {
            Some((offset, problem)) => Err(mistake(offset, &problem)),
            None => Ok(file),
        }
    }

    fn first_mistake(&self) -> Option<(usize, String)> {
        for (pattern, placed) in self.teams.values().flat_map(|team| &team.datasets) {
            let entry = placed.get_ref();
            let problem = if pattern.contains("**")
                || shardmill_dataset::check_name(&pattern.replace('*', "x")).is_err()
            {
                format!("{pattern:?} is neither a dataset's name nor a pattern such as sales_*")
            } else if entry.restricts() && entry.right > Right::Read {
                "a filter or hidden columns go only with right = \"read\", since a writer could get around them".into()
            } else if let Some(Err(error)) = entry.filter.as_deref().map(shardmill_sql::served::Rule::check_filter) {
                format!("the filter of {pattern}: {error}")
            } else {
                continue;
            };
            return Some((placed.span().start, problem));
        }
        for (position, placed) in self.tokens.iter().enumerate() {
            let token = placed.get_ref();
            let is_same =
                |other: &Spanned<Token>| other.get_ref().name == token.name || other.get_ref().sha256 == token.sha256;
            let problem = if let Some(team) = token.teams.iter().find(|team| !self.teams.contains_key(*team)) {
                format!("there is no team {team}; add [teams.{team}] with its datasets")
            } else if self.tokens[..position].iter().any(is_same) {
                format!("the token {} is there already; remove one, or give it another name", token.name)
            } else {
                continue;
            };
            return Some((placed.span().start, problem));
        }
        let oidc = self.oidc.as_ref().filter(|oidc| !super::oidc::is_protected(&oidc.get_ref().issuer))?;
        Some((oidc.span().start, "the issuer must be an https:// URL".into()))
    }
}
