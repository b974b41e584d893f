//! Exports to S3 and HDFS.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use anyhow::{Result, anyhow, bail};
use shardmill_pipeline::export::DONE;
use shardmill_sql::Rows;
use shardmill_store::{Child, Folder, Remote, Store, Upload};

use super::folder::day_key;

pub fn open(url: &str) -> Result<Remote> {
    if !Remote::handles(url) {
        bail!("an export goes to a file, an s3:// URL or an hdfs:// URL");
    }
    Ok(Remote::open(url)?)
}

pub fn exists(target: &Remote) -> Result<bool> {
    Ok(target.is_file("")? || !target.list("")?.is_empty())
}

pub fn create_file(target: &Remote) -> Result<Box<dyn Upload>> {
    if !target.list("")?.is_empty() {
        bail!("{} is a folder; name a file", target.locate(""));
    }
    Ok(target.create("")?)
}

/// S3 cannot swap folders. So the days are written locally first, and a failed query leaves an earlier export alone.
pub fn write_days(rows: Rows, time: usize, target: &Remote) -> Result<u64> {
    let prefix = format!("{}=", day_key(&rows.schema()));
    let is_ours = |child: &Child| child.name().starts_with(&prefix) || child.name() == DONE;
    if target.is_file("")? || !target.list("")?.iter().all(is_ours) {
        bail!("{} holds something other than an export by day, so it is not replaced", target.locate(""));
    }
    let scratch =
        tempfile::tempdir().map_err(|cause| anyhow!("cannot create a working folder: {cause}; set TMPDIR"))?;
    let staged = scratch.path().join("days");
    let count = super::write_days(rows, time, &staged)?;

    let (old, new) = (day_files(target)?, day_files(&Folder::new(&staged))?);
    target.delete(DONE)?;
    for path in &new {
        let mut upload = target.create(path)?;
        io::copy(&mut File::open(staged.join(path))?, &mut upload)?;
        upload.finish()?;
    }
    old.difference(&new).try_for_each(|path| target.delete(path))?;
    target.create(DONE)?.finish()?;
    Ok(count)
}

fn day_files(export: &dyn Store) -> Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    for day in export.list("")?.iter().filter(|child| matches!(child, Child::Folder { .. })) {
        files.extend(export.list(day.name())?.iter().map(|file| format!("{}/{}", day.name(), file.name())));
    }
    Ok(files)
}
