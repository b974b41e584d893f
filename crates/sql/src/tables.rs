//! Finds the tables that a statement names, and keeps them open for the next.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use shardmill_dataset::{Catalog, Snapshot, reject_columns};
use shardmill_formats::ReadOptions;
use shardmill_planner::{Statement, TableName};
use shardmill_schema::ColumnId;
use shardmill_write::{Note, Runner, Scan, locate};

use crate::files::file_table;
use crate::suggest::hint;
use crate::table::{Extras, SOURCE_COLUMN, Table, hidden_in};
use crate::{Error, Result};

const STDIN: &str = "-";

/// Which version of each dataset to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum At {
    /// The newest that is published.
    #[default]
    Newest,
    /// The newest, published or not.
    Head,
    Version(u64),
    /// The version that readers saw at this time.
    Time(DateTime<Utc>),
}

impl FromStr for At {
    type Err = String;

    fn from_str(written: &str) -> std::result::Result<Self, String> {
        if let Ok(version) = written.strip_prefix('v').unwrap_or(written).parse() {
            return Ok(Self::Version(version));
        }
        let expected = |_| "expected a version such as 3, or a time such as 2026-01-31T09:00:00Z".to_owned();
        let whole = crate::clock_times::with_seconds(written);
        arrow::compute::kernels::cast_utils::string_to_datetime(&Utc, whole.as_deref().unwrap_or(written))
            .map(Self::Time)
            .map_err(expected)
    }
}

/// The dataset of this name or, failing that, the only one whose name differs just in letter case.
pub fn find_dataset(catalog: &Catalog, name: &str, at: At) -> Result<Snapshot> {
    let open = |name: &str| {
        let Ok(dataset) = catalog.dataset(name) else { return Ok(None) };
        dataset.hold(|dataset| match at {
            At::Newest => dataset.published(),
            At::Head => dataset.head(),
            At::Version(version) => dataset.at_version(version),
            At::Time(time) => dataset.at_time(time)?.map_or(Ok(None), Snapshot::as_published),
        })
    };
    if let Some(snapshot) = open(name)? {
        return Ok(snapshot);
    }
    let names = catalog.names()?;
    let exists = |name: &&str| catalog.dataset(name).is_ok_and(|dataset| !matches!(dataset.head(), Ok(None)));
    let names: Vec<_> = names.iter().map(String::as_str).filter(exists).collect();
    if let [alike] = names.iter().filter(|other| other.to_lowercase() == name.to_lowercase()).collect::<Vec<_>>()[..]
        && let Some(snapshot) = open(alike)?
    {
        return Ok(snapshot);
    }
    if names.contains(&name) {
        return Err(Error::Unpublished(name.to_owned()));
    }
    let hint = hint(name, &names, "datasets")
        .unwrap_or_else(|| "it has none yet: make one with `shardmill load`, or name another --store".to_owned());
    let store = catalog.store().locate("").trim_end_matches('/').to_owned();
    Err(Error::UnknownDataset { name: name.to_owned(), store, hint })
}

/// Which of a dataset's tables.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    Rows { sources: bool, hidden: Vec<ColumnId> },
    Rejects,
}

struct OpenDataset {
    snapshot: Snapshot,
    tables: HashMap<Part, Table>,
    /// The statement that last made sure of this version. It does so once, so it sees one version throughout.
    checked_by: u64,
    is_pinned: bool,
}

/// How a session reads the files that statements name.
#[derive(Clone, Default)]
pub struct FileAccess {
    pub options: ReadOptions,
    /// Whether `from stdin` may read standard input, which it cannot when the statements come from there.
    pub stdin: bool,
}

pub struct Tables {
    pub catalog: Catalog,
    pub files: Option<FileAccess>,
    pub notes: Vec<Note>,
    at: At,
    open: HashMap<String, OpenDataset>,
    /// The files of the present statement, so that one that it names twice is opened once.
    scans: HashMap<String, Arc<Scan>>,
    statement: u64,
}

impl Tables {
    pub fn new(catalog: Catalog, at: At) -> Self {
        Self { catalog, files: None, notes: Vec::new(), at, open: HashMap::new(), scans: HashMap::new(), statement: 0 }
    }

    /// The table of each of the statement's relations. Those in `given` hide datasets of the same name.
    pub fn resolve(&mut self, statement: &Statement, given: &[Table]) -> Result<Vec<(TableName, Table)>> {
        self.statement += 1;
        self.scans.clear();

        let mut tables = Vec::new();
        for relation in statement.table_names() {
            let table = match (&relation.parts[..], given.iter().find(|table| relation.is(table.name()))) {
                (_, Some(table)) => table.clone(),
                ([name], _) if name.quote_style.is_none() && relation.is("stdin") => self.file(STDIN, statement)?,
                // No dataset's name has a dot or a slash.
                ([name], _) if name.quote_style == Some('\'') || name.value.contains(['.', '/']) => {
                    self.file(&name.value, statement)?
                }
                ([name], _) => self.dataset(&name.value, Some(statement))?,
                ([name, part], _) if part.value.eq_ignore_ascii_case("rejects") => self.dataset(&name.value, None)?,
                (parts, _) => {
                    let name = parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
                    return Err(Error::Statement(format!("{name} is no dataset; to read a file, write '{name}'")));
                }
            };
            tables.push((relation.clone(), table));
        }
        Ok(tables)
    }

    fn file(&mut self, path: &str, statement: &Statement) -> Result<Table> {
        let refused = |reason: &str| Err(Error::Statement(reason.to_owned()));
        let scan = match (self.scans.get(path), &mut self.files) {
            (Some(scan), _) => scan.clone(),
            (None, None) => return refused("only datasets can be read here, not files"),
            (None, Some(access)) if path == STDIN && !access.stdin => {
                return refused("only one statement can read standard input, and it must be given as an argument");
            }
            (None, Some(access)) => {
                access.stdin &= path != STDIN;
                let store = self.catalog.store().locate("");
                let locations = locate(&[path.to_owned()], Some(store.as_ref()))?;
                let every_column = statement.may_select_unnamed_columns();
                let is_used = |column: &str| every_column || statement.mentions(column);
                let scan = Arc::new(Scan::open_for(&locations, access.options.clone(), &Runner::default(), &is_used)?);
                self.notes.extend(scan.notes().iter().filter(|note| concerns(note, statement)).cloned());
                self.scans.insert(path.to_owned(), scan.clone());
                scan
            }
        };
        Ok(file_table(path, scan, statement.mentions(SOURCE_COLUMN)))
    }

    pub fn pin(&mut self, snapshot: Snapshot) {
        let name = snapshot.dataset().name().to_owned();
        self.open.insert(name, OpenDataset { snapshot, tables: HashMap::new(), checked_by: 0, is_pinned: true });
    }

    /// The rows as a statement needs them or, without one, the rejects.
    fn dataset(&mut self, name: &str, rows_for: Option<&Statement>) -> Result<Table> {
        let cache = self.catalog.cache().clone();
        let OpenDataset { snapshot, tables, .. } = self.current(name)?;
        let hidden = rows_for.map(|statement| hidden_in(statement, snapshot)).unwrap_or_default();
        let part = rows_for.map_or(Part::Rejects, |statement| Part::Rows {
            sources: statement.mentions(SOURCE_COLUMN) && snapshot.column(SOURCE_COLUMN).is_none(),
            hidden: hidden.iter().map(|column| column.id).collect(),
        });
        if let Some(table) = tables.get(&part) {
            return Ok(table.clone());
        }
        let table = match part {
            Part::Rejects => {
                Table::of_shards(snapshot.dataset().name(), reject_columns(), snapshot.reject_views()?, &cache)
            }
            Part::Rows { sources, .. } => {
                Table::with_extras(snapshot, &cache, Extras { sources, place: None, hidden: &hidden })?
            }
        };
        tables.insert(part, table.clone());
        Ok(table)
    }

    /// The version that this statement reads.
    fn current(&mut self, written: &str) -> Result<&mut OpenDataset> {
        let mut open = match self.take_if_current(written)? {
            Some(open) => open,
            None => {
                let snapshot = find_dataset(&self.catalog, written, self.at)?;
                // It is kept under its own name, which may be spelt otherwise.
                let open = self.take_if_current(snapshot.dataset().name())?;
                open.unwrap_or(OpenDataset { snapshot, tables: HashMap::new(), checked_by: 0, is_pinned: false })
            }
        };
        open.checked_by = self.statement;
        Ok(self.open.entry(open.snapshot.dataset().name().to_owned()).or_insert(open))
    }

    fn take_if_current(&mut self, name: &str) -> Result<Option<OpenDataset>> {
        let Some(open) = self.open.remove(name) else { return Ok(None) };
        let is_fixed = open.is_pinned || !matches!(self.at, At::Newest | At::Head);
        let current = open.checked_by == self.statement || is_fixed || open.snapshot.is_head()?;
        Ok(current.then_some(open))
    }
}

/// Why a column stayed text matters only to a statement that names it.
fn concerns(note: &Note, statement: &Statement) -> bool {
    match note {
        Note::Misfit { column, .. } | Note::DecimalMark { column, .. } | Note::DateOrder { column, .. } => {
            statement.mentions(column)
        }
        _ => true,
    }
}
