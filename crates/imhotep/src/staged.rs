//! A shard's folder while it has no name yet.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use shardmill_store::Folder;
use tempfile::TempDir;

use crate::error::failed;
use crate::{Error, Result};

/// A Flamdex directory in a hidden folder. Dropping it removes it.
#[derive(Debug)]
pub struct BuiltShard {
    staging: TempDir,
}

impl BuiltShard {
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        let create = || {
            fs::create_dir_all(folder)?;
            let built = Self { staging: tempfile::Builder::new().prefix(".staged-").tempdir_in(folder)? };
            fs::create_dir(built.path()).map(|()| built)
        };
        create().map_err(failed("create a working folder in", folder))
    }

    /// For files that are not to be part of the shard.
    pub(crate) fn scratch(&self) -> &Path {
        self.staging.path()
    }

    pub fn path(&self) -> PathBuf {
        self.scratch().join("shard")
    }

    pub fn store(&self) -> Folder {
        Folder::new(self.path())
    }

    /// Gives it its name, whole and durably. That must be on the file system where it was built.
    pub fn publish(self, path: &Path) -> Result<()> {
        if path.symlink_metadata().is_ok() {
            return Err(Error::Exists(path.display().to_string()));
        }
        let publish = || {
            let parent = parent(path);
            sync_tree(&self.path())?;
            fs::create_dir_all(parent)?;
            fs::rename(self.path(), path)?;
            File::open(parent)?.sync_all()
        };
        publish().map_err(failed("write", path))
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.par_bridge().try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}
