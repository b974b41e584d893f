//! What the log records about a derived column.

use std::fmt;

use serde::{Deserialize, Serialize};
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::ColumnRef;

const CANDIDATE_SUFFIX: &str = "__candidate";
/// Ends the name of the hidden column that says why a row failed.
pub const ERROR_SUFFIX: &str = "__error";

/// Names one filling of a derived column. Starting again takes a new one, so no old progress can count for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DerivationId(pub u32);

/// How a column follows from its row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub body: Body,
    /// The columns that the body gets.
    pub arguments: Vec<String>,
    /// Rows for which this SQL is not true are NULL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// The columns that the condition reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub condition_columns: Vec<String>,
    /// Declared types, by field; the empty name is the plain value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<(String, ColumnType)>,
    /// The version of SQL in which the stored values were computed.
    #[serde(default = "get_first_sql_version")]
    pub sql_version: u32,
}

/// Raised whenever an expression comes to give another value or type.
pub const SQL_VERSION: u32 = 2;

fn get_first_sql_version() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Sql(String),
    /// Only a record of what was run. A command from a store is never run.
    Program {
        command: String,
        files: Vec<FileStamp>,
        /// Stands for the command and its files.
        label: Option<String>,
    },
}

/// A file that a program's results depend on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    /// As the user wrote it.
    pub path: String,
    pub hash: String,
    /// What the file system said of it when it was hashed. While that holds, it need not be read again.
    pub seen_as: String,
}

impl Definition {
    pub fn is_sql(&self) -> bool {
        matches!(self.body, Body::Sql(_))
    }

    /// Whether both give the same value for any row that both select.
    pub fn computes_like(&self, other: &Self) -> bool {
        let hashes = |files: &[FileStamp]| files.iter().map(|file| file.hash.clone()).collect::<Vec<_>>();
        let is_same_body = match (&self.body, &other.body) {
            (Body::Sql(own), Body::Sql(other)) => own == other,
            (Body::Program { label: Some(own), .. }, Body::Program { label: Some(other), .. }) => own == other,
            (
                Body::Program { command, files, label: None },
                Body::Program { command: other_command, files: other_files, label: None },
            ) => command == other_command && hashes(files) == hashes(other_files),
            _ => false,
        };
        is_same_body && self.arguments == other.arguments && self.types == other.types
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.computes_like(other) && self.condition == other.condition
    }

    /// Every column that it reads, once.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &String> {
        self.arguments.iter().chain(self.condition_columns.iter().filter(|name| !self.arguments.contains(name)))
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Body::Sql(sql) => write!(f, "{sql}")?,
            Body::Program { command, label, .. } => {
                write!(f, "`{command}` on {}", self.arguments.join(", "))?;
                label.iter().try_for_each(|label| write!(f, " ({label})"))?;
            }
        }
        self.condition.iter().try_for_each(|condition| write!(f, " where {condition}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It has the column's name.
    Current,
    /// It is to take that name as soon as it is complete.
    Candidate,
    /// It is to take that name when the user says so.
    Staged,
    /// A candidate with the current definition, which is there because one of its inputs has a candidate.
    Follower,
}

/// A column that a derivation reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// As the definition calls it.
    pub alias: String,
    /// As the dataset calls it now.
    pub name: String,
    /// `None` for as long as it has never held a value.
    pub column: Option<ColumnRef>,
    /// What derives it, if anything does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<DerivationId>,
}

impl Input {
    /// Whether values computed from this also hold for `later`, wherever the cell is the same.
    pub fn carries_over_to(&self, later: &Self) -> bool {
        self.owner == later.owner && (self.column.is_none() || self.column == later.column)
    }
}

/// A definition, bound to the columns of one version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Derivation {
    pub id: DerivationId,
    pub name: String,
    pub stage: Stage,
    pub definition: Definition,
    pub inputs: Vec<Input>,
    /// Its columns, by what follows [`Self::label`] in their names: nothing, `.field` or [`ERROR_SUFFIX`].
    pub outputs: Vec<(String, ColumnId)>,
}

impl Derivation {
    pub fn is_candidate(&self) -> bool {
        self.stage != Stage::Current
    }

    /// What its columns' names begin with.
    pub fn label(&self) -> String {
        format!("{}{}", self.name, if self.is_candidate() { CANDIDATE_SUFFIX } else { "" })
    }

    /// Whether this is `name` as `definition` says it, of the columns that have those names today.
    pub fn is(&self, name: &str, definition: &Definition) -> bool {
        self.name == name
            && self.definition.is_same_as(definition)
            && self.inputs.iter().all(|input| input.alias == input.name)
    }

    /// Whether it is `earlier` still, perhaps renamed or promoted, or with the id that a commit gave it.
    pub fn continues(&self, earlier: &Self) -> bool {
        (self.id == earlier.id || self.name == earlier.name)
            && self.definition.is_same_as(&earlier.definition)
            && earlier.inputs.iter().zip(&self.inputs).all(|(earlier, now)| earlier.carries_over_to(now))
    }

    pub fn owners(&self) -> impl Iterator<Item = DerivationId> {
        self.inputs.iter().filter_map(|input| input.owner)
    }

    pub fn input_columns(&self) -> Vec<ColumnRef> {
        self.inputs.iter().filter_map(|input| input.column).collect()
    }

    /// Whether `select *` leaves this one of its outputs out.
    pub(crate) fn hides(&self, suffix: &str) -> bool {
        self.is_candidate() || suffix == ERROR_SUFFIX
    }

    /// What follows the name in `column`, if that is the plain value or one of the fields.
    pub fn suffix_of<'a>(&self, column: &'a str) -> Option<&'a str> {
        column.strip_prefix(&self.name).filter(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether it has this name or may come to need it.
    pub fn reserves(&self, column: &str) -> bool {
        let rest = column.strip_prefix(&self.name).map(|rest| rest.strip_prefix(CANDIDATE_SUFFIX).unwrap_or(rest));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.') || rest == ERROR_SUFFIX)
    }
}
