//! From what the user says about a column to the definition that the log records.

use std::path::PathBuf;

use shardmill_dataset::{Body, Definition, ERROR_SUFFIX, SQL_VERSION, Snapshot, Stage};
use shardmill_schema::Column;
use shardmill_shard::ColumnRef;
use shardmill_write::similar_name;

use super::formulas::Bound;
use super::{DeriveOptions, Error, Result, files};

/// A column as the command line or a local pipeline file gives it. Only these can make a program run.
#[derive(Clone)]
pub struct Recipe {
    pub name: String,
    pub options: DeriveOptions,
    /// The program's working folder, to which its files are relative.
    pub folder: PathBuf,
}

impl Recipe {
    /// Whether it reads the derived column `other`, or one of its fields.
    pub fn uses(&self, other: &str) -> bool {
        let is_other = |name: &str| {
            let (name, other) = (name.trim().to_lowercase(), other.to_lowercase());
            name.strip_prefix(&other).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let sql = self.options.sql.iter().chain(&self.options.condition);
        self.options.from.iter().any(|name| is_other(name))
            || sql.flat_map(|sql| shardmill_sql::list_column_names(sql)).any(|name| is_other(&name))
    }

    pub(super) fn definition(&self, snapshot: &Snapshot) -> Result<Definition> {
        let (name, options) = (&self.name, &self.options);
        if name.is_empty() || name.trim() != name {
            return Err(Error::BadName(name.clone()));
        }
        let columns = readable_columns(snapshot);
        let failed = |what: &str, cause| Error::Sql { what: format!("{what} of {name:?}"), cause: Box::new(cause) };
        let condition = options.condition.as_ref().map(|sql| sql.trim().to_owned());
        let compile = |sql: &String| Bound::compile(sql, true, &columns);
        let tested = condition.as_ref().map(compile).transpose().map_err(|cause| failed("the condition", cause))?;
        let (body, arguments) = match (&options.sql, &options.exec) {
            (Some(sql), _) => {
                let formula = Bound::compile(sql, false, &columns);
                (Body::Sql(sql.trim().to_owned()), formula.map_err(|cause| failed("the SQL", cause))?.formula.inputs)
            }
            (None, _) => (self.program(snapshot)?, self.arguments(&columns, snapshot)?),
        };
        let mut definition = Definition {
            body,
            arguments,
            condition,
            condition_columns: tested.map(|bound| bound.formula.inputs).unwrap_or_default(),
            types: options.types.clone(),
            sql_version: SQL_VERSION,
        };
        // The order of a dataset's columns may change, and must not redo an expression.
        if definition.is_sql() {
            definition.arguments.sort();
        }
        definition.condition_columns.sort();
        definition.types.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(definition)
    }

    pub(super) fn program(&self, snapshot: &Snapshot) -> Result<Body> {
        let command = self.options.exec.as_deref().ok_or_else(|| Error::NoRecipe(self.name.clone()))?;
        let known = snapshot.derivations().iter().flat_map(|derivation| match &derivation.definition.body {
            Body::Program { files, .. } => &files[..],
            Body::Sql(_) => &[],
        });
        let files = match self.options.label {
            Some(_) => Vec::new(),
            None => files::stamps(command, &self.options.depends, &self.folder, &Vec::from_iter(known))?,
        };
        Ok(Body::Program { command: command.trim().to_owned(), files, label: self.options.label.clone() })
    }

    /// `--from`, where the name of a derived object stands for all of its fields.
    fn arguments(&self, columns: &[(String, Option<ColumnRef>)], snapshot: &Snapshot) -> Result<Vec<String>> {
        let (names, mut arguments) = (|| columns.iter().map(|(name, _)| name.as_str()), Vec::new());
        for wanted in self.options.from.iter().map(|name| name.trim()) {
            let mut found: Vec<&str> = names().filter(|&name| name == wanted).collect();
            if found.is_empty() {
                found
                    .extend(names().filter(|name| name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('.'))));
                found.sort_unstable();
            }
            if found.is_empty() {
                let all = || format!("`shardmill describe {}` lists them", snapshot.dataset().name());
                let hint =
                    similar_name(wanted, names()).map_or_else(all, |similar| format!("did you mean {similar:?}?"));
                return Err(Error::NoColumn { reader: self.name.clone(), name: wanted.to_owned(), hint });
            }
            found.retain(|name| !arguments.iter().any(|known| known == name));
            arguments.extend(found.into_iter().map(str::to_owned));
        }
        Ok(arguments)
    }
}

/// The dataset's columns as they will be after the switches that are under way, and those that only a staged candidate
/// has. A column without a type has never held a value.
fn readable_columns(snapshot: &Snapshot) -> Vec<(String, Option<ColumnRef>)> {
    let read = |id| Some((id, snapshot.settled_type_of(id)?));
    let typed =
        |column: &Column| (column.name.clone(), snapshot.settled_type(&column.name).map(|kind| (column.id, kind)));
    let mut columns: Vec<_> = snapshot.columns().iter().map(typed).collect();
    for candidate in snapshot.derivations().iter().filter(|derivation| derivation.is_candidate()) {
        let outputs = || candidate.outputs.iter().filter(|(suffix, _)| suffix != ERROR_SUFFIX);
        if candidate.stage == Stage::Candidate && outputs().any(|(_, id)| read(*id).is_some()) {
            columns.retain(|(name, _)| candidate.suffix_of(name).is_none());
        }
        for (suffix, id) in outputs() {
            let name = format!("{}{suffix}", candidate.name);
            if columns.iter().all(|(known, _)| *known != name) {
                columns.push((name, read(*id)));
            }
        }
    }
    columns
}
