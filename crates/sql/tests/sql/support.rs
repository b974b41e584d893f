//! A session on datasets that are loaded from CSV text.

use std::path::PathBuf;
use std::sync::Arc;

use shardmill_dataset::Catalog;
use shardmill_formats::output::{OutputFormat, WriteError, write_batches};
use shardmill_sql::{At, MemoryBudget, Session};
use shardmill_store::Folder;
use shardmill_write::{Request, Runner, load, locate};
use tempfile::TempDir;

pub struct Fixture {
    pub session: Session,
    _scratch: TempDir,
}

impl Fixture {
    pub fn new(datasets: &[(&str, &str)]) -> Self {
        Self::within(datasets, MemoryBudget::within(1 << 30))
    }

    pub fn within(datasets: &[(&str, &str)], memory: MemoryBudget) -> Self {
        let inputs = tempfile::tempdir().unwrap();
        let write_file = |(name, csv): &(&str, &str)| {
            let file = inputs.path().join(format!("{name}.csv"));
            std::fs::write(&file, csv).unwrap();
            file
        };
        Self::load_files(&datasets.iter().map(write_file).collect::<Vec<_>>(), memory)
    }

    /// One dataset for each file, named by its stem.
    pub fn from_files(files: &[PathBuf]) -> Self {
        Self::load_files(files, MemoryBudget::within(1 << 30))
    }

    fn load_files(files: &[PathBuf], memory: MemoryBudget) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let catalog = Catalog::new(Arc::new(Folder::new(scratch.path().join("store"))), memory.cache_bytes);
        for file in files {
            let request =
                Request { sources: locate(&[file.display().to_string()], None).unwrap(), ..Request::default() };
            let dataset = catalog.dataset(file.file_stem().unwrap().to_str().unwrap()).unwrap();
            load(&dataset, &request, &Runner::default()).unwrap();
        }
        Self { session: Session::new(catalog, At::Newest, memory).unwrap(), _scratch: scratch }
    }

    /// The result as CSV with `|` between lines, or the error's text.
    pub fn run(&mut self, sql: &str) -> Result<String, String> {
        let batches =
            self.session.select(sql).and_then(|rows| Ok((rows.schema(), rows.collect::<Result<Vec<_>, _>>()?)));
        let (schema, batches) = batches.map_err(|error| error.to_string())?;
        let (format, mut csv) = (OutputFormat::Delimited { separator: b',', for_spreadsheet: false }, Vec::new());
        write_batches(format, &schema, batches.into_iter().map(Ok::<_, WriteError>), &mut csv).unwrap();
        Ok(String::from_utf8(csv).unwrap().trim_end().replace('\n', "|"))
    }

    #[track_caller]
    pub fn gives(&mut self, sql: &str, expected: &str) {
        assert_eq!(self.run(sql).as_deref(), Ok(expected), "{sql}");
    }

    #[track_caller]
    pub fn fails(&mut self, sql: &str, message: &str) {
        let outcome = self.run(sql);
        assert!(outcome.as_ref().is_err_and(|error| error.contains(message)), "{sql}: {outcome:?}");
    }
}
