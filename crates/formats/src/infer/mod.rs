//! Types that follow from all values, without a pass of their own.
//!
//! Each column keeps the set of readings that no value has ruled out, and is converted under the
//! most preferred. A cell that does not fit shrinks the set. Usually the new reading only widens
//! the old, as from integer to float, and nothing is lost. Otherwise the earlier cells must be read
//! again: [`Findings::stand`] tells a job which of its tasks that concerns.

mod column;
mod convert;
mod evidence;
mod explain;
mod reading;
mod retype;

use std::collections::HashMap;

pub(crate) use column::{ColumnReader, Origin, reread, spread};
pub(crate) use convert::Text;
pub use evidence::{Constraint, Example, Rule, TextCause};
pub(crate) use evidence::{Evidence, Form};
use reading::{Reading, Readings};
pub use retype::retype;
use serde::{Deserialize, Serialize};
use shardmill_schema::{ColumnType, ScalarType};

use crate::{Roles, Source};

/// What is known about every column, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inference {
    #[serde(serialize_with = "in_order")]
    columns: HashMap<String, Evidence>,
    roles: Roles,
}

/// Equal tasks must have equal JSON.
fn in_order<S: serde::Serializer>(columns: &HashMap<String, Evidence>, serializer: S) -> Result<S::Ok, S::Error> {
    std::collections::BTreeMap::from_iter(columns).serialize(serializer)
}

impl Inference {
    /// Starts a column anew under `rule`.
    pub fn set_rule(&mut self, name: &str, rule: Rule) {
        self.columns.insert(name.to_owned(), Evidence::new(rule));
    }

    /// Call it after the rules are set. A key never widens, and is a float only if it is declared as one.
    pub fn set_roles(&mut self, roles: Roles) {
        for name in &roles.key {
            let fixed = self.rule(name).column_type().map(ColumnType::scalar);
            self.rule_out(name, |scalar| fixed.map_or(scalar == ScalarType::Float, |fixed| scalar != fixed));
            self.columns.entry(name.clone()).and_modify(|evidence| evidence.is_key = true);
        }
        if let Some(name) = &roles.order {
            self.rule_out(name, |scalar| matches!(scalar, ScalarType::Boolean | ScalarType::Text | ScalarType::Json));
        }
        if let Some(actions) = &roles.actions {
            self.set_rule(&actions.column, Rule { constraint: Constraint::Declared(ColumnType::TEXT), is_time: false });
        }
        self.roles = roles;
    }

    pub fn roles(&self) -> &Roles {
        &self.roles
    }

    pub fn rule(&self, name: &str) -> Rule {
        self.columns.get(name).map(|evidence| evidence.rule).unwrap_or_default()
    }

    /// Takes over those of a source's own types that no inference would arrive at.
    pub fn adopt_types_of(&mut self, source: &Source) {
        for (name, native) in source.native_types() {
            if !matches!(native.scalar(), ScalarType::Decimal { .. } | ScalarType::Binary | ScalarType::Json) {
                continue;
            }
            let rule = self.rule(&name);
            let joined = match rule.constraint {
                Constraint::None if !rule.is_time && !self.columns.get(&name).is_some_and(Evidence::is_final) => {
                    Some(native)
                }
                Constraint::Stored(stored) if !self.roles.key.contains(&name) => stored.widen(native),
                _ => None,
            };
            if let Some(joined) = joined {
                self.set_rule(&name, Rule { constraint: Constraint::Stored(joined), ..rule });
            }
        }
    }

    /// Makes a list of each new column that has several terms in any of these sources' sets.
    pub fn adopt_sets_of<'a>(&mut self, sources: impl Iterator<Item = &'a Source>) {
        let mut found: HashMap<String, (bool, bool)> = HashMap::new();
        for (name, native) in sources.filter(|source| source.holds_sets).flat_map(Source::native_types) {
            let (has_lists, has_text) = found.entry(name).or_default();
            *has_lists |= matches!(native, ColumnType::List(_));
            *has_text |= native.scalar() == ScalarType::Text;
        }
        for (name, (has_lists, has_text)) in found {
            let rule = self.rule(&name);
            if has_lists
                && matches!(rule.constraint, Constraint::None)
                && !rule.is_time
                && !self.columns.get(&name).is_some_and(|known| known.is_key || known.is_final())
            {
                let list = ColumnType::List(if has_text { ScalarType::Text } else { ScalarType::Integer });
                self.set_rule(&name, Rule { constraint: Constraint::Stored(list), ..rule });
            }
        }
    }

    /// Forbids some types for a column, as when stored values would not survive widening to them.
    pub fn rule_out(&mut self, name: &str, is_forbidden: impl Fn(ScalarType) -> bool) {
        let evidence = self.columns.entry(name.to_owned()).or_insert_with(|| Evidence::new(Rule::default()));
        let is_out = |reading: Reading| {
            reading.scalar().is_some_and(&is_forbidden)
                || (reading.is_grouped_integer() && is_forbidden(ScalarType::Float))
        };
        evidence.narrow(Readings::ALL.filter(|reading| !is_out(reading)));
    }

    /// Makes a column text, so that its cells need not be looked at unless they are demanded.
    pub fn ignore(&mut self, name: &str) {
        let possible = Readings::ALL.filter(|reading| matches!(reading, Reading::Text | Reading::Json));
        self.columns.insert(
            name.to_owned(),
            Evidence { possible, has_values: true, has_scalars: true, ..Evidence::new(Rule::default()) },
        );
    }

    pub fn learn(&mut self, findings: &Findings) {
        for Finding { name, evidence, .. } in &findings.columns {
            match self.columns.get_mut(name) {
                Some(known) => known.merge(evidence),
                None => drop(self.columns.insert(name.clone(), evidence.clone())),
            }
        }
    }

    /// `None` for a column without a rule or a value.
    pub fn column_type(&self, name: &str) -> Option<ColumnType> {
        self.columns.get(name)?.column_type()
    }

    /// The value that keeps a column text, or its type in doubt, where the user may want to know.
    pub fn text_cause(&self, name: &str) -> Option<(&Example, TextCause)> {
        let evidence = self.columns.get(name)?;
        let first_text =
            evidence.first_text.as_ref().filter(|_| evidence.scalar(evidence.form().reading) == ScalarType::Text);
        evidence.doubt().or(first_text.and_then(|(example, cause)| Some((example, (*cause)?))))
    }

    pub(crate) fn evidence(&self, name: &str) -> Evidence {
        self.columns.get(name).cloned().unwrap_or_else(|| Evidence::new(Rule::default()))
    }

    /// Whether the objects at a JSON path belong in one column.
    pub(crate) fn keeps_whole(&self, path: &str) -> bool {
        let has_members =
            || self.columns.keys().any(|name| name.strip_prefix(path).is_some_and(|rest| rest.starts_with('.')));
        match self.rule(path).constraint {
            Constraint::Declared(column_type) => column_type == ColumnType::JSON,
            Constraint::Stored(column_type) => column_type == ColumnType::JSON && !has_members(),
            Constraint::None => false,
        }
    }
}

/// What one task learned about the columns that it met, in the order in which it met them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub(crate) columns: Vec<Finding>,
    pub(crate) has_zone: bool,
    /// The task's batches were dropped, so only the checking of its values has to stand.
    pub(crate) types_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub name: String,
    pub evidence: Evidence,
    /// Each form in which values were converted.
    pub forms: Vec<Form>,
}

impl Findings {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// Whether the task's output is still right, given what all tasks have learned.
    pub fn stand(&self, all: &Inference) -> bool {
        self.columns
            .iter()
            .all(|column| self.column_stands(column, all.columns.get(&column.name).unwrap_or(&column.evidence)))
    }

    pub(crate) fn column_stands(&self, column: &Finding, known: &Evidence) -> bool {
        (self.types_only && known.is_final()) || column.forms.iter().all(|&form| known.accepts(form, self.has_zone))
    }
}
