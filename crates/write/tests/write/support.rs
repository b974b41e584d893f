//! A store in a temporary folder, and a plain view of what a load left in it.

use std::io::Write;
use std::path::PathBuf;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use shardmill_dataset::{Catalog, Dataset, reject_columns};
use shardmill_formats::{Location, ReadOptions};
use shardmill_schema::Column;
use shardmill_shard::ShardView;
use shardmill_write::{Request, Result, Runner, Summary, Update, load, update};
use tempfile::TempDir;

pub const NULL: &str = "∅";

pub struct Bench {
    pub folder: TempDir,
    pub dataset: Dataset,
    pub runner: Runner,
}

impl Bench {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = shardmill_store::open(folder.path().join("store").to_str().unwrap()).unwrap();
        let dataset = Catalog::new(store, 64 << 20).dataset("t").unwrap();
        // Tasks as small as they can be, so that a few hundred kilobytes are read in parts.
        Self { folder, dataset, runner: Runner::new(3).with_task_bytes(64 << 10) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Location {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        Location::File(self.path(name))
    }

    pub fn run(&self, sources: &[Location], request: &Request) -> Result<Summary> {
        load(&self.dataset, &Request { sources: sources.to_vec(), ..request.clone() }, &self.runner)
    }

    pub fn load_with(&self, name: &str, content: impl AsRef<[u8]>, request: &Request) -> Summary {
        self.run(&[self.file(name, content)], request).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn load(&self, name: &str, content: impl AsRef<[u8]>) -> Summary {
        self.load_with(name, content, &Request::default())
    }

    /// The message of a load that must fail and leave nothing behind.
    pub fn refusal_with(&self, name: &str, content: impl AsRef<[u8]>, request: &Request) -> String {
        let before = self.stored_files();
        let error = self.run(&[self.file(name, content)], request).expect_err("the load succeeded");
        assert_eq!(self.stored_files(), before, "{error}");
        error.to_string().replace(&format!("{}/", self.folder.path().display()), "")
    }

    pub fn refusal(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.refusal_with(name, content, &Request::default())
    }

    pub fn try_update(&self, name: &str, content: impl AsRef<[u8]>, request: &Update) -> Result<Summary> {
        update(&self.dataset, &Update { sources: vec![self.file(name, content)], ..request.clone() }, &self.runner)
    }

    #[track_caller]
    pub fn update(&self, name: &str, content: impl AsRef<[u8]>) -> Summary {
        self.try_update(name, content, &Update::default()).unwrap()
    }

    pub fn sorted_rows(&self) -> Vec<String> {
        let mut rows = self.rows();
        rows.sort();
        rows
    }

    /// In the order of [`Self::rows`].
    pub fn row_ids(&self) -> Vec<u64> {
        let (head, mut live) = (self.dataset.head().unwrap().unwrap(), Vec::new());
        for shard in head.shards().unwrap() {
            let ids = head.identity(&shard).unwrap().ids;
            live.extend(head.view(&shard).live().iter().map(|row| ids[row as usize]));
        }
        live
    }

    pub fn stored_files(&self) -> usize {
        walkdir::WalkDir::new(self.path("store"))
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .count()
    }

    /// As in `id integer, name text`.
    pub fn columns(&self) -> String {
        let head = self.dataset.head().unwrap().unwrap();
        head.columns()
            .iter()
            .map(|column| format!("{} {}", column.name, column.column_type))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn cells(&self) -> Vec<Vec<String>> {
        let head = self.dataset.head().unwrap().unwrap();
        head.views().unwrap().iter().flat_map(|view| cells(view, head.columns())).collect()
    }

    /// Each row with its cells joined by `|`.
    pub fn rows(&self) -> Vec<String> {
        self.cells().iter().map(|row| row.join("|")).collect()
    }

    /// Each as `line|record`.
    pub fn rejects(&self) -> Vec<String> {
        let columns: Vec<_> =
            reject_columns().into_iter().filter(|column| ["line", "record"].contains(&&*column.name)).collect();
        let views = self.dataset.head().unwrap().unwrap().reject_views().unwrap();
        views.iter().flat_map(|view| cells(view, &columns)).map(|row| row.join("|")).collect()
    }
}

fn cells(view: &ShardView, columns: &[Column]) -> Vec<Vec<String>> {
    let wanted: Vec<_> = columns.iter().map(|column| (column.id, column.column_type)).collect();
    view.read(&wanted, &view.live()).flat_map(|arrays| as_text(&arrays.unwrap())).collect()
}

pub fn as_text(arrays: &[arrow::array::ArrayRef]) -> Vec<Vec<String>> {
    let options = FormatOptions::default().with_null(NULL);
    let formatters: Vec<_> = arrays.iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap()).collect();
    (0..arrays[0].len()).map(|row| formatters.iter().map(|column| column.value(row).to_string()).collect()).collect()
}

/// A new dataset of one file.
pub fn loaded(name: &str, content: impl AsRef<[u8]>) -> Bench {
    loaded_with(name, content, &Request::default())
}

pub fn loaded_with(name: &str, content: impl AsRef<[u8]>, request: &Request) -> Bench {
    let bench = Bench::new();
    bench.load_with(name, content, request);
    bench
}

pub fn reading(change: impl FnOnce(&mut ReadOptions)) -> Request<'static> {
    let mut request = Request::default();
    change(&mut request.options);
    request
}

pub fn declaring(name: &str, column_type: &str) -> Request<'static> {
    Request { types: vec![(name.to_owned(), column_type.parse().unwrap())], ..Request::default() }
}

pub fn tolerating(max_rejects: u64) -> Request<'static> {
    Request { max_rejects, ..Request::default() }
}

pub fn timed(name: &str) -> Request<'static> {
    Request { time: Some(name.to_owned()), ..Request::default() }
}

pub fn keyed(names: &[&str]) -> Request<'static> {
    Request { key: names.iter().map(|&name| name.to_owned()).collect(), ..Request::default() }
}

pub fn ordered(key: &str, order: &str) -> Request<'static> {
    Request { order: Some(order.to_owned()), ..keyed(&[key]) }
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn notes(summary: &Summary) -> String {
    summary.notes.iter().map(|note| format!("{note}\n")).collect()
}

#[track_caller]
pub fn assert_mentions(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}
