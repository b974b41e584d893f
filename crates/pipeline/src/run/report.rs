//! What a run did, or would do.

use std::fmt;

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    UpToDate,
    /// In a dry run, it would be.
    Updated,
    Failed,
    /// A dataset that it reads has failed, or the run was stopped.
    Skipped,
}

/// Its texts hold no value of a variable.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DatasetReport {
    pub dataset: String,
    pub outcome: Outcome,
    pub steps: Vec<StepReport>,
    pub notes: Vec<String>,
    /// Why it failed or was skipped.
    pub error: Option<String>,
    /// The newest version, or 0.
    pub version: u64,
    pub published_version: u64,
    pub rows: u64,
    /// Rows that this run rejected, or for which a derived column failed.
    pub rows_set_aside: u64,
    pub files_set_aside: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepReport {
    pub step: StepKind,
    pub reason: String,
    /// `None` in a dry run, and if it failed.
    pub result: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Sql,
    Load,
    Inbox,
    Stream,
    Update,
    Derive,
    Publish,
    CheckAndPublish,
    Rollout,
    OnVersion,
    Sync,
}

impl StepKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sql => "sql",
            Self::Load => "load",
            Self::Inbox => "inbox",
            Self::Stream => "stream",
            Self::Update => "update",
            Self::Derive => "derive",
            Self::Publish => "publish",
            Self::CheckAndPublish => "check and publish",
            Self::Rollout => "rollout",
            Self::OnVersion => "on_version",
            Self::Sync => "sync",
        }
    }

    /// Whether it is due after every change to the rows, and so after each commit of a stream.
    pub(super) fn is_routine(self) -> bool {
        match self {
            Self::Derive | Self::Publish | Self::CheckAndPublish | Self::Rollout | Self::OnVersion => true,
            Self::Sql | Self::Load | Self::Inbox | Self::Stream | Self::Update | Self::Sync => false,
        }
    }
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for StepKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// `a.csv is new`, `a.csv and 2 more are new`; `None` if there are no names.
pub(super) fn say_of<'a>(mut names: impl Iterator<Item = &'a String>, one: &str, many: &str) -> Option<String> {
    let first = names.next()?;
    Some(match names.count() {
        0 => format!("{first} {one}"),
        more => format!("{first} and {more} more {many}"),
    })
}
