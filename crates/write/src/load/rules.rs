//! Joins what a request says about columns with what the dataset has.

use std::collections::HashSet;

use shardmill_dataset::{Conflict, Snapshot, Transaction};
use shardmill_formats::{Constraint, Inference, Roles, Rule};
use shardmill_schema::{Column, ColumnType, ScalarType};

use super::{Mode, Request};
use crate::keyed::{check_types, roles_of};
use crate::{Error, Result};

pub(crate) struct Rules<'a> {
    request: &'a Request<'a>,
    head: &'a Snapshot,
    /// The version whose rows and columns stay: none if the dataset is being replaced, unless that is by key.
    base: Option<&'a Snapshot>,
    pub roles: Roles,
}

/// The one of `known` that `name` most likely stands for.
pub fn similar_name<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let likeness = |other: &str| strsim::jaro_winkler(&other.to_lowercase(), &name.to_lowercase());
    known.filter(|other| likeness(other) > 0.75).max_by(|a, b| likeness(a).total_cmp(&likeness(b))).map(str::to_owned)
}

fn describe(roles: &Roles) -> String {
    match (roles.key.join(","), &roles.order) {
        (key, _) if key.is_empty() => "no key".into(),
        (key, None) => format!("the key {key} and no ordering column"),
        (key, Some(order)) => format!("the key {key}, ordered by {order}"),
    }
}

impl<'a> Rules<'a> {
    pub fn new(request: &'a Request, head: &'a Snapshot) -> Result<Self> {
        let (stored, replaces) = (roles_of(head), request.mode == Mode::Replace);
        let mut roles = Roles { key: request.key.clone(), order: request.order.clone(), actions: None };
        let mut named = HashSet::new();
        roles.key.retain(|name| named.insert(name.clone()));
        // The order in which the columns are named does not matter, but the stored one decides the hash.
        if named.is_empty() || named == stored.key.iter().cloned().collect() {
            roles = Roles { order: roles.order.or(stored.order.clone()), ..stored.clone() };
        }
        if roles.key.is_empty() && roles.order.is_some() {
            return Err(Error::OrderWithoutKey);
        }
        if !roles.key.is_empty() && request.mode == Mode::ReplaceSource {
            return Err(Error::ReplaceSourceByKey);
        }
        if roles != stored && head.version() > 0 && !replaces {
            return Err(Error::OtherKey { dataset: head.dataset().name().to_owned(), stored: describe(&stored) });
        }
        let compares_by_key = !stored.key.is_empty() && roles == stored;
        let mut rules = Self { request, head, base: Some(head), roles };
        if replaces && (!compares_by_key || rules.changes_types()) {
            rules.base = None;
        }
        Ok(rules)
    }

    pub fn with_roles(self, roles: Roles) -> Self {
        Self { roles, ..self }
    }

    pub fn base(&self) -> Option<&'a Snapshot> {
        self.base
    }

    pub fn stored_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.base.into_iter().flat_map(Snapshot::source_columns).map(|column| column.name.as_str())
    }

    fn stored_type(&self, name: &str) -> Option<ColumnType> {
        self.base?.settled_type(name)
    }

    fn stored_time(&self) -> Option<&'a str> {
        Some(&self.base?.time_column()?.name)
    }

    /// A replaced dataset keeps its time column and word indexes, except where `--type` names the column.
    fn keeps_role(&self, column: &Column) -> bool {
        self.base.is_some() || self.request.types.iter().all(|(name, _)| *name != column.name)
    }

    pub fn time_column(&self) -> Option<&'a str> {
        let kept = self.head.time_column().filter(|column| self.keeps_role(column));
        self.request.time.as_deref().or(kept.map(|column| column.name.as_str()))
    }

    pub fn token_indexed(&self) -> Vec<String> {
        let kept = self.head.source_columns().filter(|column| column.token_index && self.keeps_role(column));
        kept.map(|column| &column.name).chain(&self.request.text).cloned().collect()
    }

    /// Gives the dataset the columns that were read, with their types and roles.
    pub fn declare(&self, columns: &[&str], dropped: &[String], found: &Inference, transaction: &mut Transaction) {
        let stays =
            |name: &str| self.stored_names().any(|stored| stored == name) && dropped.iter().all(|other| other != name);
        let exists = |name: &&str| columns.contains(name) || stays(name);
        for &name in columns {
            transaction.declare_column(name, found.column_type(name), false);
        }
        for name in self.token_indexed().iter().map(String::as_str).filter(exists) {
            transaction.declare_column(name, None, true);
        }
        if let Some(name) = self.time_column().filter(exists) {
            transaction.set_time_column(name);
        }
        if !self.roles.key.is_empty() && self.base.is_none_or(|base| base.key_columns().is_empty()) {
            self.roles
                .key
                .iter()
                .chain(&self.roles.order)
                .for_each(|name| transaction.declare_column(name, None, false));
            transaction.set_key(self.roles.key.clone(), self.roles.order.clone());
        }
    }

    /// Whether the request says anything that is not yet true of the dataset.
    pub fn changes_columns(&self) -> bool {
        self.changes_types() || self.changes_roles()
    }

    /// Whether it names a time column or a word index that the dataset lacks.
    pub fn changes_roles(&self) -> bool {
        let is_indexed = |name: &String| self.head.column(name).is_some_and(|column| column.token_index);
        let is_new_time = self.request.time.is_some() && self.stored_time().is_none();
        is_new_time || !self.request.text.iter().all(is_indexed)
    }

    fn changes_types(&self) -> bool {
        let Request { types, time, transform, .. } = self.request;
        // With a transform, a type may be that of an input column.
        let is_other_type = |(name, declared): &(String, ColumnType)| match self.stored_type(name) {
            Some(stored) => stored != *declared && transform.is_none(),
            None => false,
        };
        types.iter().any(is_other_type) || time.as_deref().is_some_and(|time| Some(time) != self.stored_time())
    }

    /// The rules for the input of a transform, where only `--type` applies.
    pub fn for_transform(&self) -> Inference {
        let mut rules = Inference::default();
        for (name, declared) in &self.request.types {
            rules.set_rule(name, Rule { constraint: Constraint::Declared(*declared), is_time: false });
        }
        rules
    }

    /// The rules for the rows to store. Types declared for the `applied` columns have had their effect already.
    pub fn for_dataset(&self, applied: &[&str]) -> Result<Inference> {
        let mut rules = Inference::default();
        for (name, stored) in self.stored_names().filter_map(|name| Some((name, self.stored_type(name)?))) {
            rules.set_rule(name, Rule { constraint: Constraint::Stored(stored), is_time: false });
        }
        let wrong =
            |flag, name: &str, needed: String, found| Error::WrongType { flag, name: name.to_owned(), needed, found };
        for (name, declared) in self.request.types.iter().filter(|(name, _)| !applied.contains(&name.as_str())) {
            let is_key = self.roles.key.contains(name);
            let fits =
                |stored: ColumnType| if is_key { stored == *declared } else { stored.widen(*declared).is_some() };
            if let Some(stored) = self.stored_type(name).filter(|&stored| !fits(stored)) {
                return Err(wrong("--type", name, declared.to_string(), stored));
            }
            rules.set_rule(name, Rule { constraint: Constraint::Declared(*declared), is_time: false });
        }
        if let (Some(stored), Some(offered)) = (self.stored_time(), &self.request.time)
            && stored != offered
        {
            let conflict = Conflict::TimeColumn { stored: stored.to_owned(), offered: offered.clone() };
            return Err(shardmill_dataset::Error::from(conflict).into());
        }
        if let Some(name) = self.time_column() {
            if let Some(found) = rules.column_type(name).filter(|found| found.widen(ColumnType::DATE).is_none()) {
                return Err(wrong("--time", name, "a date or a timestamp".into(), found));
            }
            rules.set_rule(name, Rule { is_time: true, ..rules.rule(name) });
        }
        let is_text = |scalar| matches!(scalar, ScalarType::Text | ScalarType::Json);
        for name in &self.token_indexed() {
            if let Some(found) = rules.column_type(name).filter(|found| !is_text(found.scalar())) {
                return Err(wrong("--text", name, "text".into(), found));
            }
            rules.rule_out(name, |scalar| !is_text(scalar));
        }
        check_types(&self.roles, |name| rules.column_type(name))?;
        rules.set_roles(self.roles.clone());
        Ok(rules)
    }

    /// Fails if a flag names a column that is neither `found` nor stored. `--type` may also name a transform's input.
    pub fn check_names(&self, found: &[&str], inputs: &[&str]) -> Result<()> {
        let Request { types, time, text, key, order, .. } = self.request;
        let typed = types.iter().filter(|(name, _)| !inputs.contains(&name.as_str()));
        let named = typed.map(|(name, _)| ("--type", name)).chain(time.iter().map(|name| ("--time", name)));
        let named =
            named.chain(key.iter().map(|name| ("--key", name))).chain(order.iter().map(|name| ("--order-by", name)));
        let known = || found.iter().copied().chain(self.stored_names());
        for (flag, name) in named.chain(text.iter().map(|name| ("--text", name))) {
            if !known().any(|other| other == name) {
                return Err(Error::NoSuchColumn { flag, name: name.clone(), similar: similar_name(name, known()) });
            }
        }
        Ok(())
    }

    /// Forbids each widening that would change a stored value. Returns whether there was any.
    pub fn forbid_lossy_widening(&self, found: &Inference, rules: &mut Inference) -> Result<bool> {
        let mut any = false;
        for (base, column) in self.base.iter().flat_map(|base| base.columns().iter().map(move |column| (base, column)))
        {
            let (name, stored) = (&column.name, base.settled_type(&column.name));
            let wider =
                found.column_type(name).and_then(|found| stored?.widen(found)).filter(|&wider| Some(wider) != stored);
            let Some(wider) = wider else { continue };
            if base.can_widen(column, wider)? {
                continue;
            }
            if rules.column_type(name) == Some(wider) {
                return Err(Error::WrongType {
                    flag: "--type",
                    name: name.clone(),
                    needed: wider.to_string(),
                    found: column.column_type,
                });
            }
            rules.rule_out(name, |scalar| scalar == wider.scalar());
            any = true;
        }
        Ok(any)
    }
}
