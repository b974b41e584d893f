//! Database and HBase tables as the sources of a load or an update.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use shardmill_connectors::database::{self, Mark, Problem, Read, Selection, Sink};
use shardmill_connectors::hbase;
use shardmill_dataset::{Advance, Dataset, Snapshot};
use shardmill_formats::{Location, Spool, TableWriter};
use shardmill_schema::ColumnType;
use shardmill_write::{Mode, Request, Update, locate};

use crate::options::LoadOptions;
use crate::{Error, Result};

/// It is shown, and known to a dataset, without its login and settings.
pub enum Address {
    Database(database::Address),
    HBase(hbase::Address),
}

impl Address {
    pub fn handles(url: &str) -> bool {
        database::Address::handles(url) || hbase::Address::handles(url)
    }

    /// `folder` is where a file of certificates is.
    pub fn new(url: &str, folder: &Path) -> Result<Self> {
        match hbase::Address::handles(url) {
            true => hbase::Address::new(url, folder).map(Self::HBase).map_err(|error| Error::HBase(error.to_string())),
            false => Ok(Self::Database(database::Address::new(url, folder)?)),
        }
    }

    pub fn watermark(&self) -> Option<&str> {
        match self {
            Self::Database(address) => address.watermark.as_deref(),
            Self::HBase(_) => None,
        }
    }

    /// How often a pipeline that is followed reads it.
    pub fn every(&self) -> Option<Duration> {
        match self {
            Self::Database(address) => address.every,
            Self::HBase(address) => address.every,
        }
    }

    /// How often such a pipeline reads all of it, in spite of a watermark.
    pub fn compare(&self) -> Option<Duration> {
        match self {
            Self::Database(address) => address.compare,
            Self::HBase(_) => None,
        }
    }

    fn misuse(&self, problem: &str) -> Error {
        database::Error { place: self.to_string(), problem: Problem::Usage(problem.into()) }.into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(address) => address.fmt(f),
            Self::HBase(address) => address.fmt(f),
        }
    }
}

/// What a keyed dataset remembers of a table. It is committed with the rows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    mark: Option<Mark>,
    /// A load skips rows that it has seen in the same edition, and any other change to the dataset begins a new one.
    /// So a table that goes back to earlier values is applied, and one that has not changed is not.
    edition: Option<u64>,
    /// The version that it was to be committed as.
    version: u64,
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Load(&'a LoadOptions, Mode),
    Update,
}

/// What a job reads: files by their location, and tables as they have been copied.
#[derive(Default)]
pub struct Sources {
    pub locations: Vec<Location>,
    /// Of what was read from each table, by its name.
    pub digests: BTreeMap<String, u64>,
    advance: Advance,
    /// The dataset's newest version before any table was read.
    read_after: Option<u64>,
}

struct Spooling(TableWriter);

impl Sink for Spooling {
    fn write(&self, range: usize, rows: &RecordBatch) -> io::Result<()> {
        self.0.write(range, rows)
    }
}

impl Sources {
    /// Finds the files, leaving out those in the `store`, and reads the tables. `folder` is where their certificates are.
    pub fn gather(
        dataset: &Dataset,
        written: &[String],
        purpose: Purpose,
        store: Option<&Path>,
        folder: &Path,
    ) -> Result<Self> {
        let mut sources = Self::default();
        for run in written.chunk_by(|one, other| !Address::handles(one) && !Address::handles(other)) {
            match run {
                [url] if Address::handles(url) => sources.read(dataset, &Address::new(url, folder)?, purpose)?,
                files => sources.locations.extend(locate(files, store)?),
            }
        }
        Ok(sources)
    }

    fn read(&mut self, dataset: &Dataset, address: &Address, purpose: Purpose) -> Result<()> {
        let (head, name) = (dataset.head()?, address.to_string());
        let version = head.as_ref().map_or(0, Snapshot::version);
        self.read_after = self.read_after.or(head.as_ref().map(Snapshot::version));
        let has_key = head.as_ref().is_some_and(|head| !head.key_columns().is_empty());
        let (is_keyed, mode, is_transformed) = match purpose {
            Purpose::Load(options, mode) => (
                has_key || !options.key.is_empty(),
                Some(mode),
                options.transform.is_some() || options.transform_exec.is_some(),
            ),
            Purpose::Update if has_key => (true, None, false),
            Purpose::Update if head.is_some() => {
                return Err(shardmill_write::Error::NoKey(dataset.name().into()).into());
            }
            Purpose::Update => return Err(shardmill_write::Error::NoDataset(dataset.name().into()).into()),
        };
        let refuse = |problem: &str| Err(address.misuse(problem));
        if address.watermark().is_some() && !is_keyed {
            return refuse("a watermark reads some rows again, so the dataset needs a key; add --key");
        }
        if self.digests.contains_key(&name) {
            return refuse("it is named twice");
        }

        let cursor = format!("table/{name}/{}", address.watermark().unwrap_or_default());
        let stored = head.as_ref().and_then(|head| head.cursor(&cursor)).cloned();
        let before: Position = stored.clone().and_then(|value| serde_json::from_value(value).ok()).unwrap_or_default();
        let is_whole = mode == Some(Mode::Replace);
        // A column that had to be text keeps the server's spelling, also in rows that could be typed.
        let kept = head.as_ref().filter(|_| !is_whole && !is_transformed);
        let texts = kept.iter().flat_map(|head| {
            let names = head.source_columns().map(|column| column.name.clone());
            names.filter(|name| head.settled_type(name) == Some(ColumnType::TEXT))
        });
        let selection = Selection {
            after: before.mark.filter(|_| !is_whole),
            as_text: texts.collect(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
        };
        let open = |schema| Ok(Spooling(TableWriter::new(schema, Spool::new(std::env::temp_dir()))));
        let Read { sink, mark, notes } = match address {
            Address::Database(address) => database::read(address, selection, open)?,
            Address::HBase(address) => {
                let sink = hbase::read(address, |column| kept?.settled_type(column), open);
                Read {
                    sink: sink.map_err(|error| Error::HBase(format!("{name}: {error}")))?,
                    mark: None,
                    notes: Vec::new(),
                }
            }
        };

        let is_untouched = mode == Some(Mode::Add) && head.is_some_and(|head| head.data_version() <= before.version);
        let edition = if is_keyed { before.edition.filter(|_| is_untouched).unwrap_or(version + 1) } else { 0 };
        if is_keyed {
            let after = Position { mark, edition: mode.map(|_| edition), version: version + 1 };
            self.advance.moves.push((cursor, stored, serde_json::json!(after)));
        }
        let table = sink.0.finish(name.clone(), edition, notes)?;
        self.digests.insert(name, table.digest());
        self.locations.push(Location::Table(table));
        Ok(())
    }

    /// Has the tables' watermarks move with the load, and a replace keep what was committed while they were read.
    pub fn complete_load<'a>(&self, mut request: Request<'a>) -> Request<'a> {
        // A new dataset takes the table's types even for columns that have no value yet.
        if let ([Location::Table(table)], None, None) = (&self.locations[..], self.read_after, request.transform) {
            for (name, column_type) in &table.valueless {
                if request.time.as_ref() != Some(name) && request.types.iter().all(|(other, _)| other != name) {
                    request.types.push((name.clone(), *column_type));
                }
            }
        }
        let as_of = request.as_of.or(self.read_after.filter(|_| self.digests.len() == self.locations.len()));
        Request { as_of, advance: self.advance(), ..request }
    }

    pub fn complete_update(&self, update: Update) -> Update {
        Update { advance: self.advance(), ..update }
    }

    fn advance(&self) -> Option<Advance> {
        (!self.advance.moves.is_empty()).then(|| self.advance.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stored fixture cannot show this, since a cursor is named by its server's address.
    #[test]
    fn a_cursor_of_format_1_gives_its_watermark() {
        for (stored, mark) in [(r#"{"number":7}"#, Mark::Number(7)), (r#"{"time":1000}"#, Mark::Time(1000))] {
            let cursor = format!(r#"{{"mark":{stored},"edition":2,"version":3}}"#);
            let position: Position = serde_json::from_str(&cursor).unwrap();
            assert_eq!((position.mark, position.edition, position.version), (Some(mark), Some(2), 3));
        }
    }
}
