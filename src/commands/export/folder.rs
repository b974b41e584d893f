//! The folder of an export by day, laid out as Hive, Spark and DuckDB expect.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use arrow::datatypes::Schema;
use shardmill_formats::output::{self, DayFiles, HIVE_NULL};
use shardmill_store::{FileUpload, Upload};
use tempfile::TempDir;

pub fn day_key(schema: &Schema) -> String {
    output::day_key(schema.fields().iter().map(|field| field.name()))
}

/// A folder that appears under its name only when it is whole.
pub struct DayFolder {
    path: PathBuf,
    /// Holds the new folder while it is written, and the old one while it is replaced.
    staging: TempDir,
    key: String,
}

impl DayFolder {
    pub fn new(path: &Path, schema: &Schema) -> Result<Self> {
        let key = day_key(schema);
        let is_day = |entry: io::Result<fs::DirEntry>| {
            entry.is_ok_and(|entry| entry.file_name().to_string_lossy().starts_with(&format!("{key}=")))
        };
        if path.exists() && !fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_day)) {
            bail!("{} holds something other than an export by day, so it is not replaced", path.display());
        }
        let stage = || {
            let path = std::path::absolute(path)?;
            let parent = path.parent().unwrap_or(&path);
            fs::create_dir_all(parent)?;
            let staging = tempfile::Builder::new().prefix(".staged-").tempdir_in(parent)?;
            fs::create_dir(staging.path().join("new"))?;
            io::Result::Ok(Self { path, staging, key })
        };
        stage().map_err(|cause| anyhow!("cannot create {}: {cause}", path.display()))
    }

    pub fn publish(self) -> Result<()> {
        let swap = || {
            if self.path.exists() {
                fs::rename(&self.path, self.staging.path().join("old"))?;
            }
            fs::rename(self.staging.path().join("new"), &self.path)?;
            fs::File::open(self.path.join(".."))?.sync_all()
        };
        swap().map_err(|cause| anyhow!("cannot write {}: {cause}", self.path.display()))
    }
}

impl DayFiles for DayFolder {
    type File = FileUpload;

    fn create(&mut self, day: Option<&str>, part: usize) -> io::Result<FileUpload> {
        let (key, day) = (&self.key, day.unwrap_or(HIVE_NULL));
        FileUpload::new(&self.staging.path().join(format!("new/{key}={day}/part-{part}.parquet")))
    }

    fn finish(&mut self, file: FileUpload) -> io::Result<()> {
        Ok(Box::new(file).finish()?)
    }
}
