//! One table under `[datasets]`.

use std::path::Path;

use shardmill_formats::Location;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::section::{Section, Value, items};
use super::{Reader, chain, folder_of, order::order};
use crate::Result;
use crate::derive::Recipe;
use crate::inbox::InboxOptions;
use crate::options::{Bound, LoadOptions, PublishOptions, UpdateOptions};
use crate::rollout::RolloutOptions;
use crate::run::Polls;
use crate::stream::{Address, StreamOptions};
use crate::sync::Destination;
use crate::tables;

/// As much as `load --replace` drops unless it is forced.
const USUAL_MAX_DROP: Bound = Bound::Percent(50.0);

/// A dataset as the file declares it.
#[derive(Clone, Default)]
pub struct Target {
    pub name: String,
    /// `FILE:LINE`, as are all places.
    pub place: String,
    /// Files, folders, globs and URLs.
    pub load: Vec<String>,
    pub query: Option<Query>,
    pub options: LoadOptions,
    pub updates: Vec<Updates>,
    pub polls: Polls,
    pub recipes: Vec<Recipe>,
    pub checks: Vec<Check>,
    pub max_drop: Option<Bound>,
    pub has_own_max_drop: bool,
    /// Its location and options.
    pub inbox: Option<(String, InboxOptions)>,
    pub stream: Option<(Address, StreamOptions)>,
    pub rollout: Option<RolloutOptions>,
    pub sync: Vec<Destination>,
    /// A shell command.
    pub on_version: Option<String>,
    /// The datasets that its rows are made from: those in its query, or that its transform joins.
    pub inputs: Vec<String>,
    /// The other datasets that its checks read.
    pub check_inputs: Vec<String>,
}

#[derive(Clone)]
pub struct Query {
    pub sql: String,
    pub place: String,
}

pub type Check = Query;

/// Files of changes that are read alike.
#[derive(Clone)]
pub struct Updates {
    pub sources: Vec<String>,
    pub options: UpdateOptions,
}

impl Target {
    /// A dataset that the file does not declare.
    pub fn plain(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Whether a new version must pass anything before it is published.
    pub fn is_judged(&self) -> bool {
        !self.checks.is_empty() || !self.recipes.is_empty() || self.has_own_max_drop
    }

    /// The datasets that must be up to date first.
    pub fn needs(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().chain(&self.check_inputs)
    }

    pub(super) fn inputs_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.inputs.iter_mut().chain(&mut self.check_inputs)
    }
}

impl<'a> Reader<'a> {
    pub(super) fn target(&mut self, name: Spanned<String>, table: Value<'a>) -> Result<Target> {
        let document = self.document;
        shardmill_dataset::check_name(name.get_ref())
            .map_err(|error| document.error(name.span(), error.to_string()))?;
        let mut section = document.section(table, "a dataset")?;
        let [load, sql, update, derive, rollout] =
            ["load", "sql", "update", "derive", "rollout"].map(|key| section.take(key));
        let [inbox, stream, on_version] = ["inbox", "stream", "on_version"].map(|key| section.take(key));
        let sync = section.take("sync");
        let [transform, checks] = ["transform", "checks"].map(|key| section.peek(key).cloned());
        let options: LoadOptions = section.options()?;
        let PublishOptions { max_drop, .. } = section.options()?;
        section.finish()?;

        let has_files = load.is_some()
            || inbox.is_some()
            || stream.is_some()
            || update.is_some()
            || transform.is_some()
            || options.transform_exec.is_some();
        if let Some(sql) = sql.as_ref().filter(|_| has_files) {
            return Err(document.error(sql.span(), "a dataset defined by sql cannot have load, update or a transform"));
        }
        let (mut inputs, mut check_inputs) = (Vec::new(), Vec::new());
        if let Some(transform) = transform {
            self.query(&transform, "transform", &mut inputs)?;
            inputs.retain(|input| !input.eq_ignore_ascii_case("input") && !input.eq_ignore_ascii_case(name.get_ref()));
        }
        let query = sql.map(|sql| self.query(&sql, "sql", &mut inputs)).transpose()?;
        let checks = checks.into_iter().flat_map(items).map(|check| self.query(&check, "checks", &mut check_inputs));
        let checks = checks.collect::<Result<_>>()?;
        Ok(Target {
            place: document.place(name.span()),
            name: name.into_inner(),
            load: self.load(load)?,
            polls: Polls::default(),
            updates: update
                .into_iter()
                .flat_map(items)
                .map(|item| self.updates(item, &options))
                .collect::<Result<_>>()?,
            recipes: derive.map(|table| self.recipes(table)).transpose()?.unwrap_or_default(),
            // A query's result may rightly shrink to nothing, and its inputs have bounds of their own.
            max_drop: max_drop.or((query.is_none() && !options.force).then_some(USUAL_MAX_DROP)),
            rollout: rollout.map(|table| self.options_in(table, "rollout")).transpose()?,
            sync: sync.into_iter().flat_map(items).map(|item| self.destination(item)).collect::<Result<_>>()?,
            has_own_max_drop: max_drop.is_some(),
            inbox: inbox.map(|value| self.inbox(value)).transpose()?,
            stream: stream.map(|value| self.stream(value)).transpose()?,
            on_version: on_version.map(|value| document.text(&value, "on_version").map(str::to_owned)).transpose()?,
            query,
            options,
            checks,
            inputs,
            check_inputs,
        })
    }

    /// A location alone, or a table with `path` and the flags of `watch`.
    fn inbox(&mut self, value: Value<'a>) -> Result<(String, InboxOptions)> {
        let span = value.span();
        let (path, mut options) = match value.get_ref().is_table() {
            false => (Some(value), InboxOptions::default()),
            true => {
                let mut section = self.document.section(value, "inbox")?;
                let taken = (section.take("path"), section.options()?);
                section.finish().map(|()| taken)?
            }
        };
        for place in [&mut options.incoming, &mut options.done, &mut options.failed, &mut options.logs] {
            *place = place.take().map(|location| self.beside_file(location));
        }
        let path =
            self.expanded(&path.ok_or_else(|| self.document.error(span, "this inbox needs a path"))?, "inbox")?;
        Ok((self.beside_file(path), options))
    }

    /// An address alone, or a table with `source`, `password` and the flags of `stream`.
    fn stream(&mut self, value: Value<'a>) -> Result<(Address, StreamOptions)> {
        let (document, span) = (self.document, value.span());
        let (mut section, source) = match value.get_ref().is_table() {
            true => (document.section(value, "stream")?, None),
            false => (Section::new(document, span.clone(), DeTable::new()), Some(value)),
        };
        let source = source.or(section.take("source"));
        let source = source.ok_or_else(|| document.error(span.clone(), "this stream needs a source"))?;
        // These are never stored, so they may take variables.
        let [password, registry] =
            ["password", "schema_registry"].map(|key| section.take(key).map(|value| self.expanded(&value, key)));
        let settings = section.take("kafka").map(|table| self.kafka_settings(table)).transpose()?;
        let mut options: StreamOptions = section.options()?;
        section.finish()?;
        (options.schema_registry, options.kafka.settings) = (registry.transpose()?, settings.unwrap_or_default());
        let (source, password) = (self.expanded(&source, "stream")?, password.transpose()?);
        let address = Address::new(&source, password.as_deref(), &options.kafka, folder_of(document.path));
        Ok((address.map_err(|error| document.error(span, error.to_string()))?, options))
    }

    /// A table of librdkafka's settings, whose dotted names need no quotes.
    pub(super) fn kafka_settings(&mut self, table: Value<'a>) -> Result<Vec<String>> {
        let mut settings = Vec::new();
        for (name, value) in self.document.section(table, "kafka")?.into_entries() {
            let name = name.get_ref();
            match value.get_ref() {
                DeValue::Table(_) => {
                    settings.extend(self.kafka_settings(value)?.iter().map(|rest| format!("{name}.{rest}")))
                }
                DeValue::String(_) => settings.push(format!("{name}={}", self.expanded(&value, name)?)),
                DeValue::Boolean(is_set) => settings.push(format!("{name}={is_set}")),
                _ => settings.push(format!("{name}={}", self.document.public_text(&value, name)?)),
            }
        }
        Ok(settings)
    }

    /// A table that holds nothing but the flags of one command.
    fn options_in<T: clap::Args>(&self, table: Value<'a>, key: &str) -> Result<T> {
        let mut section = self.document.section(table, key)?;
        let options = section.options()?;
        section.finish().map(|()| options)
    }

    /// Adds the datasets that it reads to `inputs`.
    fn query(&self, value: &Value, key: &str, inputs: &mut Vec<String>) -> Result<Query> {
        let sql = self.document.public_text(value, key)?;
        let read = shardmill_sql::datasets_in(&sql);
        inputs.extend(read.map_err(|error| self.document.error(value.span(), format!("{key}: {error}")))?);
        inputs.sort();
        inputs.dedup();
        Ok(Query { sql, place: self.document.place(value.span()) })
    }

    fn load(&mut self, list: Option<Value>) -> Result<Vec<String>> {
        let span = list.as_ref().map(Spanned::span).unwrap_or_default();
        let sources = self.sources(list, "load")?;
        let tables = sources.iter().filter(|source| tables::Address::handles(source)).count();
        if 0 < tables && tables < sources.len() {
            return Err(self
                .document
                .error(span, "load takes files or database tables, not both; put one kind under update"));
        }
        Ok(sources)
    }

    fn sources(&mut self, list: Option<Value>, key: &str) -> Result<Vec<String>> {
        list.into_iter().flat_map(items).map(|value| self.source(&value, key)).collect()
    }

    fn source(&mut self, value: &Value, key: &str) -> Result<String> {
        let source = self.expanded(value, key)?;
        let refuse = |problem: &str| Err(self.document.error(value.span(), problem));
        if source == "-" {
            return refuse("a pipeline cannot read standard input; name a file");
        }
        if tables::Address::handles(&source) {
            return tables::Address::new(&source, folder_of(self.document.path))
                .map_or_else(|error| refuse(&error.to_string()), |_| Ok(source));
        }
        if source.to_ascii_lowercase().starts_with("http") && source.contains("://") {
            let recorded = Location::Url(source.clone()).name();
            if self.variables.hide(&recorded) != recorded {
                return refuse(
                    "a URL's host and path are stored, so only its user, password and query can take variables",
                );
            }
        }
        let plain = self.beside_file(source.clone());
        if plain == source || !source.contains(['*', '?', '[']) || Path::new(&plain).exists() {
            return Ok(plain);
        }
        // The folder's own name is no pattern.
        Ok(format!("{}/{source}", glob::Pattern::escape(&folder_of(self.document.path).to_string_lossy())))
    }

    /// A source alone, or a table with `source` and the flags of `update`.
    fn updates(&mut self, item: Value<'a>, load: &LoadOptions) -> Result<Updates> {
        let (document, span) = (self.document, item.span());
        let (mut section, source) = match item.get_ref().is_table() {
            true => (document.section(item, "update")?, None),
            false => (Section::new(document, span.clone(), DeTable::new()), Some(item)),
        };
        let source = source.or(section.take("source"));
        let mut options: UpdateOptions = section.options()?;
        section.finish()?;
        options.reading.inherit_spelling(&load.reading);
        let source = source.ok_or_else(|| document.error(span, "this update needs a source"))?;
        Ok(Updates { sources: self.sources(Some(source), "update")?, options })
    }

    fn recipes(&self, table: Value<'a>) -> Result<Vec<Recipe>> {
        let document = self.document;
        let (mut recipes, mut spans, mut has_bound) = (Vec::new(), Vec::new(), Vec::new());
        for (name, table) in document.section(table, "derive")?.into_entries() {
            let mut section = document.section(table, "a derived column, such as { sql = \"stock > 0\" },")?;
            has_bound.push(section.peek("max_failed").is_some());
            let is_defined = ["sql", "exec"].iter().any(|key| section.peek(key).is_some());
            let options = section.options()?;
            section.finish()?;
            if !is_defined {
                return Err(document.error(name.span(), "a derived column needs sql, or exec and from"));
            }
            spans.push(name.span());
            recipes.push(Recipe { name: name.into_inner(), options, folder: folder_of(document.path).to_owned() });
        }
        let ordered = order(recipes.len(), |one, other| recipes[one].uses(&recipes[other].name));
        let ordered = ordered.map_err(|cycle| {
            let names = chain(&cycle, |index| &recipes[index].name);
            document.error(spans[cycle[0]].clone(), format!("columns derive from each other in a cycle: {names}"))
        })?;
        // A row whose input has failed counts as failed too, so a column tolerates as many as its inputs do.
        for index in ordered.into_iter().filter(|&index| !has_bound[index]) {
            let inputs = recipes.iter().filter(|other| recipes[index].uses(&other.name));
            recipes[index].options.max_failed =
                inputs.map(|input| input.options.max_failed).fold(0, u64::saturating_add);
        }
        Ok(recipes)
    }
}
