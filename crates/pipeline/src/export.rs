//! Exports a dataset as a folder of files, one task for each shard, for a job that runs on other machines.
//!
//! Tasks write into a hidden folder inside the target. Only the process that planned them moves their files into view.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardmill_dataset::{Catalog, ShardRecord, Snapshot};
use shardmill_formats::output::{DayFiles, HIVE_NULL, OutputFormat, day_key, write_batches, write_parquet_by_day};
use shardmill_sql::{At, MemoryBudget, Session};
use shardmill_store::{Child, Remote, Store, Upload};
use shardmill_write::{Engine, Error, Job, Json, Meter, Portable, Progress, Result, Runner, from_json};

pub const JOB: &str = "export";
/// Tells Hadoop's and Spark's readers that a folder is whole.
pub const DONE: &str = "_SUCCESS";
/// Readers pass over a name that begins so.
const STAGED: &str = "_staged";
const PART: &str = "part-";
/// Holds an id that lasts as long as the staged files. By it tasks tell that they reach the same folder.
const MARK: &str = "_staged/_mark";

#[derive(Clone, Serialize, Deserialize)]
pub struct Parts {
    /// An absolute path, or a URL.
    pub folder: String,
    pub format: OutputFormat,
    pub extension: String,
    /// The position of the column by whose day the files are put in folders.
    pub by_day: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct Written {
    rows: u64,
    /// Paths within the export, which are also their paths within the hidden folder.
    files: Vec<String>,
}

struct Export {
    catalog: Catalog,
    snapshot: Snapshot,
    parts: Parts,
    target: Arc<dyn Store>,
    mark: String,
}

/// Whether the folder at this path or URL holds anything but an export that was cut short.
pub fn has_files(folder: &str) -> Result<bool> {
    let children = shardmill_store::open(folder).and_then(|target| target.list("")).map_err(Error::task)?;
    let has = |name: &str| children.iter().any(|child| child.name() == name);
    Ok(if has(STAGED) { has(DONE) } else { !children.is_empty() })
}

/// Replaces an earlier export in the same folder. Returns the number of rows.
pub fn export(catalog: Catalog, snapshot: Snapshot, parts: Parts, runner: &Runner) -> Result<u64> {
    let mut job = Export::new(catalog, snapshot, parts, String::new())?;
    job.check_folder()?;
    job.target.put_if_absent(MARK, uuid::Uuid::new_v4().to_string().as_bytes()).map_err(Error::task)?;
    job.mark = job.read_mark()?;
    let mut tasks: Vec<_> =
        job.snapshot.shards()?.into_iter().filter(|shard| shard.live_rows() > 0).map(Some).collect();
    // Even an export without rows has a file, which gives the columns.
    tasks.extend(tasks.is_empty().then_some(None));
    let written = runner.round(&job, &Vec::from_iter(tasks.into_iter().enumerate()))?;
    job.publish(&Vec::from_iter(written.iter().flat_map(|written| &written.files)), runner)?;
    Ok(written.iter().map(|written| written.rows).sum())
}

/// Runs a task of a [`JOB`] that another process has planned on `snapshot`.
pub fn perform(
    catalog: Catalog,
    snapshot: Snapshot,
    setup: &RawValue,
    task: &RawValue,
    progress: &dyn Progress,
) -> Result<Json> {
    let (parts, mark, _shape): (Parts, String, serde::de::IgnoredAny) = from_json(setup)?;
    shardmill_write::perform(&Export::new(catalog, snapshot, parts, mark)?, &from_json(task)?, progress)
}

impl Export {
    fn new(catalog: Catalog, snapshot: Snapshot, parts: Parts, mark: String) -> Result<Self> {
        Ok(Self { catalog, snapshot, target: shardmill_store::open(&parts.folder).map_err(Error::task)?, parts, mark })
    }

    fn read_mark(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.target.get(MARK).map_err(Error::task)?.unwrap_or_default()).into_owned())
    }

    fn day_key(&self) -> String {
        day_key(self.snapshot.columns().iter().map(|column| &column.name))
    }

    fn check_folder(&self) -> Result<()> {
        // The last form is that of an export by day on one machine.
        let (key, extensions) = (regex::escape(&self.day_key()), "parquet|csv|tsv|jsonl|arrow");
        let part = format!(r"{PART}\d{{5,}}-[0-9a-f]{{32}}");
        let ours = format!(r"^({DONE}|{STAGED}/.*|{part}\.({extensions})|{key}=[^/]+/({part}-|{PART})\d+\.parquet)$");
        let ours = regex::Regex::new(&ours).map_err(Error::task)?;
        let is_file = Path::new(&self.parts.folder).is_file()
            || Remote::open(&self.parts.folder).and_then(|remote| remote.is_file("")).unwrap_or(false);
        if is_file || !self.files_in("")?.iter().all(|file| ours.is_match(file)) {
            let folder = &self.parts.folder;
            return Err(Error::task(format!("{folder} is not the folder of an earlier export, so it is not replaced")));
        }
        Ok(())
    }

    /// All files under `folder`.
    fn files_in(&self, folder: &str) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for child in self.target.list(folder).map_err(Error::task)? {
            let path = if folder.is_empty() { child.name().to_owned() } else { format!("{folder}/{}", child.name()) };
            files.extend(if let Child::File { .. } = child { vec![path] } else { self.files_in(&path)? });
        }
        Ok(files)
    }

    /// It can be run again after a kill, since no two attempts give a file the same name.
    fn publish(&self, files: &[&String], runner: &Runner) -> Result<()> {
        let delete = |path: &String| self.target.delete(path).map_err(Error::task);
        let mut others: HashSet<String> = self.files_in("")?.into_iter().collect();
        let mut unmoved = Vec::new();
        for &file in files.iter().filter(|file| !others.contains(**file)) {
            if !others.contains(&format!("{STAGED}/{file}")) {
                delete(&MARK.to_owned())?;
                let lost = self.target.locate(&format!("{STAGED}/{file}"));
                return Err(Error::task(format!("{lost} was removed before the export was whole; run it again")));
            }
            unmoved.push(file);
        }
        delete(&DONE.to_owned())?;
        runner.map(&unmoved, |file| self.move_into_view(file).map_err(Error::task))?;
        files.iter().for_each(|&file| _ = others.remove(file));
        runner.map(&Vec::from_iter(others), delete)?;
        if !self.target.is_remote() {
            let folders = self.target.list("").map_err(Error::task)?;
            let _ = std::fs::remove_dir_all(self.target.locate(STAGED));
            folders.iter().for_each(|child| _ = std::fs::remove_dir(self.target.locate(child.name())));
        }
        self.target.create(DONE).and_then(Upload::finish).map_err(Error::task)
    }

    fn move_into_view(&self, file: &str) -> io::Result<()> {
        let staged = format!("{STAGED}/{file}");
        if self.target.is_remote() {
            let remote = Remote::open(&self.parts.folder)?;
            if !remote.rename(&staged, &remote.file(&staged)?, &remote, file)? {
                let mut upload = remote.create(file)?;
                io::copy(&mut remote.download(&staged)?, &mut upload)?;
                upload.finish()?;
            }
            return Ok(());
        }
        let path = Path::new(&self.parts.folder).join(file);
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        std::fs::rename(self.target.locate(&staged), path)
    }
}

impl Job for Export {
    type Task = (usize, Option<Arc<ShardRecord>>);
    type Output = Written;

    fn work(&self, (_, shard): &Self::Task) -> u64 {
        shard.as_ref().map_or(0, |shard| shard.stored_bytes())
    }

    fn run(&self, (number, shard): &Self::Task, _: &Meter) -> Result<Written> {
        if self.read_mark()? != self.mark {
            let folder = &self.parts.folder;
            return Err(Error::task(format!("this machine does not share {folder}; export to one that all can reach")));
        }
        let name = format!("{PART}{number:05}-{}", uuid::Uuid::new_v4().simple());
        let mut files = PartFiles { export: self, name, day_key: self.day_key(), paths: Vec::new() };
        let mut write = || -> crate::Result<u64> {
            let mut session = Session::new(self.catalog.clone(), At::Head, MemoryBudget::of_this_machine())?;
            let rows = session.scan(&self.snapshot, &Vec::from_iter(shard.iter().map(|shard| shard.id)), None, None)?;
            let (schema, batches) = (rows.schema(), rows.map(|batch| crate::Result::Ok(batch?)));
            if let Some(time) = self.parts.by_day {
                return write_parquet_by_day(&schema, time, batches, &mut files);
            }
            let mut file = files.start(format!("{}.{}", files.name, self.parts.extension))?;
            let rows = write_batches(self.parts.format, &schema, batches, &mut file)?;
            Ok(file.finish().map(|()| rows)?)
        };
        Ok(Written { rows: write().map_err(Error::task)?, files: files.paths })
    }

    fn portable(&self, tasks: &[Self::Task], _: &dyn Engine) -> Result<Option<Portable>> {
        // The shape is there only so that a result is not reused once it has changed.
        let setup = (&self.parts, &self.mark, (self.snapshot.columns(), self.snapshot.derivations()));
        Ok(Some(Portable { snapshot: Some(self.snapshot.clone()), ..Portable::new(JOB, &setup, tasks)? }))
    }
}

/// The files of one attempt at a task.
struct PartFiles<'a> {
    export: &'a Export,
    name: String,
    day_key: String,
    paths: Vec<String>,
}

impl PartFiles<'_> {
    fn start(&mut self, path: String) -> io::Result<Box<dyn Upload>> {
        Ok(self.export.target.create(&format!("{STAGED}/{}", self.paths.push_mut(path)))?)
    }
}

impl DayFiles for PartFiles<'_> {
    type File = Box<dyn Upload>;

    fn create(&mut self, day: Option<&str>, part: usize) -> io::Result<Self::File> {
        self.start(format!("{}={}/{}-{part}.parquet", self.day_key, day.unwrap_or(HIVE_NULL), self.name))
    }

    fn finish(&mut self, file: Self::File) -> io::Result<()> {
        Ok(file.finish()?)
    }
}
