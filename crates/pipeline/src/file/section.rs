//! Reads a TOML table as the flags of clap types, so that every flag is a key with the same meaning and checks.

use std::ops::Range;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::variables;
use crate::{Error, Result};

pub(super) type Value<'a> = Spanned<DeValue<'a>>;

/// The text of a pipeline file.
#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> Document<'a> {
    pub fn root(self) -> Result<Section<'a>> {
        // Only the message: toml's own rendering quotes the line, which may hold a password.
        let table = DeTable::parse(self.text).map_err(|error| {
            let (span, message) = (error.span().unwrap_or(0..0), error.message());
            let line = self.text.split('\n').nth(self.line(&span) - 1).unwrap_or_default();
            let hint = match line.contains(['\u{a0}', '“', '”', '‘', '’']) {
                true => "; this line has a no-break space or curly quotes, where TOML needs plain ones",
                false => "",
            };
            self.error(span, format!("{message}{hint}"))
        })?;
        Ok(Section::new(self, 0..0, table.into_inner()))
    }

    /// `FILE:LINE`
    pub fn place(self, span: Range<usize>) -> String {
        format!("{}:{}", self.path.display(), self.line(&span))
    }

    fn line(self, span: &Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    pub fn error(self, span: Range<usize>, problem: impl Into<String>) -> Error {
        Error::File { place: self.place(span), problem: problem.into() }
    }

    /// `what` names the value in a message.
    pub fn section(self, value: Value<'a>, what: &str) -> Result<Section<'a>> {
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(table) => Ok(Section::new(self, span, table)),
            other => Err(self.error(span, format!("{what} must be a table, but its type is {}", other.type_str()))),
        }
    }

    pub fn text<'v>(self, value: &'v Value, key: &str) -> Result<&'v str> {
        let text = value.get_ref().as_str().filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| self.error(value.span(), format!("{key} needs text in quotes")))
    }

    /// Text that is kept with the dataset or shown in reports, and so must not come from the environment.
    pub fn public_text(self, value: &Value, key: &str) -> Result<String> {
        let text = match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str().to_owned(),
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Datetime(time) => time.to_string(),
            DeValue::Boolean(value) if key == "null" || key == "sql" => value.to_string(),
            other => {
                return Err(self.error(value.span(), format!("{key} takes text or a number, not {}", other.type_str())));
            }
        };
        // A command's variables are its shell's to expand, so their values stay out of its recorded definition.
        if key.ends_with("exec") {
            return Ok(text);
        }
        variables::forbid(&text).map_err(|name| {
            let problem = format!(
                "{key} is stored or shown, so it cannot take ${{{name}}}; for that very text write $${{{name}}}"
            );
            self.error(value.span(), problem)
        })
    }
}

/// The items of an array, or else the value itself.
pub(super) fn items(value: Value) -> Vec<Value> {
    match value.get_ref() {
        DeValue::Array(items) => items.iter().cloned().collect(),
        _ => vec![value],
    }
}

/// A table whose keys are taken one by one. [`Self::finish`] refuses any that are left.
pub(super) struct Section<'a> {
    document: Document<'a>,
    pub span: Range<usize>,
    /// In the order of the file.
    entries: Vec<(Spanned<String>, Value<'a>)>,
    known: Vec<String>,
}

impl<'a> Section<'a> {
    pub fn new(document: Document<'a>, span: Range<usize>, table: DeTable<'a>) -> Self {
        let owned = |(key, value): (Spanned<std::borrow::Cow<str>>, _)| {
            (Spanned::new(key.span(), key.get_ref().to_string()), value)
        };
        let mut entries: Vec<_> = table.into_iter().map(owned).collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        Self { document, span, entries, known: Vec::new() }
    }

    /// For a table whose keys are names of the user's choice.
    pub fn into_entries(self) -> Vec<(Spanned<String>, Value<'a>)> {
        self.entries
    }

    /// `key` is written with `_`, and the file may have `-` instead.
    pub fn peek(&self, key: &str) -> Option<&Value<'a>> {
        self.position(key).map(|position| &self.entries[position].1)
    }

    pub fn take(&mut self, key: &str) -> Option<Value<'a>> {
        self.known.push(key.to_owned());
        self.position(key).map(|position| self.entries.remove(position).1)
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.entries.iter().position(|(written, _)| written.get_ref().replace('-', "_") == key)
    }

    /// Takes every key that is a flag of `T`.
    pub fn options<T: clap::Args>(&mut self) -> Result<T> {
        let mut command = T::augment_args(clap::Command::new("").no_binary_name(true).disable_help_flag(true));
        command.build();
        // Each argument, with the place of its value.
        let mut given: Vec<(String, Range<usize>)> = Vec::new();
        for (flag, long) in command.get_arguments().filter_map(|flag| Some((flag, flag.get_long()?))) {
            let key = long.replace('-', "_");
            if let Some(value) = self.take(&key) {
                given.extend(self.arguments(flag, long, &key, value)?);
            }
        }
        let matches = command.try_get_matches_from(given.iter().map(|(argument, _)| argument));
        matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| self.explain(&error, &given))
    }

    fn arguments(&self, flag: &Arg, long: &str, key: &str, value: Value) -> Result<Vec<(String, Range<usize>)>> {
        let (document, span) = (self.document, value.span());
        if !flag.get_action().takes_values() {
            let is_set = value.get_ref().as_bool();
            let is_set = is_set.ok_or_else(|| document.error(span.clone(), format!("{key} must be true or false")))?;
            return Ok(Vec::from_iter(is_set.then(|| (format!("--{long}"), span))));
        }
        let argument = |prefix: &str, value: &Value| {
            Ok((format!("--{long}={prefix}{}", document.public_text(value, key)?), value.span()))
        };
        let takes_pairs = flag.get_value_names().is_some_and(|names| names.iter().any(|name| name.contains('=')));
        match value.get_ref() {
            DeValue::Table(pairs) if takes_pairs => {
                pairs.iter().map(|(name, value)| argument(&format!("{}=", name.get_ref()), value)).collect()
            }
            DeValue::Array(items) if matches!(flag.get_action(), ArgAction::Append) => {
                items.iter().map(|item| argument("", item)).collect()
            }
            _ => Ok(vec![argument("", &value)?]),
        }
    }

    /// Words clap's complaint in terms of keys, at the line of the one that it is about.
    fn explain(&self, error: &clap::Error, given: &[(String, Range<usize>)]) -> Error {
        let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
        let (flag, value) = (context(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
        let flag = flag.split(' ').next().unwrap_or_default();
        let culprit =
            given.iter().find(|(argument, _)| argument.split('=').next() == Some(flag) && argument.contains(&value));
        let rendered = error.to_string();
        let words = rendered.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let flags = regex::Regex::new(r"--([a-z][a-z-]*)( <[^>]*>)?").expect("the expression is valid");
        let as_keys = flags.replace_all(words, |found: &regex::Captures| found[1].replace('-', "_"));
        let mut problem = as_keys.replace("argument", "key").split_whitespace().collect::<Vec<_>>().join(" ");
        // A missing key is most often a misspelt one.
        if let (ErrorKind::MissingRequiredArgument, Some(error)) = (error.kind(), self.misspelt()) {
            return error;
        }
        if let Some(rest) = problem.strip_prefix("the following required keys were not provided") {
            problem = format!("this table also needs{rest}");
        }
        self.document.error(culprit.map_or(self.span.clone(), |(_, span)| span.clone()), problem)
    }

    fn misspelt(&self) -> Option<Error> {
        self.entries.iter().find_map(|(key, _)| {
            let written = key.get_ref().to_lowercase().replace('-', "_");
            let distance = |known: &&String| strsim::damerau_levenshtein(&written, known);
            let closest =
                self.known.iter().min_by_key(distance).filter(|known| distance(known) <= written.len().div_ceil(3))?;
            Some(self.document.error(key.span(), format!("unknown key {:?}; did you mean {closest}?", key.get_ref())))
        })
    }

    pub fn finish(mut self) -> Result<()> {
        let Some((key, _)) = self.entries.first() else { return Ok(()) };
        self.known.sort();
        let listed = format!("unknown key {:?}; the keys here are {}", key.get_ref(), self.known.join(", "));
        Err(self.misspelt().unwrap_or_else(|| self.document.error(key.span(), listed)))
    }
}
