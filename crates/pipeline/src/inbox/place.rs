//! A folder on local disk, S3 or HDFS whose files belong to someone else, and can be moved to another.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use shardmill_formats::Location;
use shardmill_store::{Child, Error, Folder, Remote, RemoteFile, Result, Store};

#[derive(Clone)]
pub enum Place {
    Local(PathBuf, Arc<Folder>),
    Remote(Arc<Remote>),
}

/// A file as it was when it was listed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub name: String,
    pub bytes: u64,
    pub modified: SystemTime,
    /// When it got its present name, as far as that is known.
    pub arrived: SystemTime,
    inode: u64,
}

impl PartialEq for Dropped {
    /// Whether it is the same arrival, with the same content.
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.bytes, self.modified, self.inode) == (&other.name, other.bytes, other.modified, other.inode)
    }
}

impl Dropped {
    fn local(name: String, path: &Path) -> io::Result<Option<Self>> {
        let about = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            about => about?,
        };
        let arrived = SystemTime::UNIX_EPOCH + Duration::new(about.ctime() as u64, about.ctime_nsec() as u32);
        Ok(about.is_file().then_some(Self {
            name,
            bytes: about.len(),
            modified: about.modified()?,
            arrived,
            inode: about.ino(),
        }))
    }
}

impl Place {
    pub fn open(location: &str) -> Result<Self> {
        Ok(match location.contains("://") {
            true => Self::Remote(Arc::new(Remote::open(location)?)),
            false => Self::Local(location.into(), Arc::new(Folder::new(location))),
        })
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Self::open(&self.locate(name))
    }

    pub fn store(&self) -> &dyn Store {
        match self {
            Self::Local(_, folder) => folder.as_ref(),
            Self::Remote(remote) => remote.as_ref(),
        }
    }

    pub fn locate(&self, path: &str) -> String {
        self.store().locate(path)
    }

    pub fn location(&self, path: &str) -> Location {
        match self {
            Self::Local(root, _) => Location::File(root.join(path)),
            Self::Remote(remote) => Location::Remote(remote.locate(path)),
        }
    }

    /// Whether it is `other`, or lies inside that.
    pub fn is_within(&self, other: &Self) -> bool {
        let resolved = |place: &Self| match place {
            Self::Local(root, _) => root.canonicalize().or_else(|_| std::path::absolute(root)).unwrap_or(root.clone()),
            Self::Remote(remote) => remote.locate("").into(),
        };
        resolved(self).starts_with(resolved(other))
    }

    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let name = |child| if let Child::Folder { name } = child { Some(name) } else { None };
        Ok(self.store().list(folder)?.into_iter().filter_map(name).collect())
    }

    /// Sorted by name.
    pub fn files(&self, folder: &str) -> Result<Vec<Dropped>> {
        let dropped = |child| match (child, self) {
            (Child::File { name, .. }, Self::Local(..)) => self.local_file(folder, name).transpose(),
            (Child::File { name, bytes, modified }, _) => {
                Some(Ok(Dropped { name, bytes, modified, arrived: modified, inode: 0 }))
            }
            (Child::Folder { .. }, _) => None,
        };
        self.store().list(folder)?.into_iter().filter_map(dropped).collect()
    }

    fn local_file(&self, folder: &str, name: String) -> Result<Option<Dropped>> {
        let path = self.locate(format!("{folder}/{name}").trim_start_matches('/'));
        Dropped::local(name, path.as_ref()).map_err(|cause| Error::Io { action: "read", file: path, cause })
    }

    /// Those of `files` that are still in `folder` as they were.
    pub fn unchanged<'a>(&self, folder: &str, files: &'a [Dropped]) -> Result<Vec<&'a Dropped>> {
        let now = match self {
            Self::Local(..) => {
                files.iter().filter_map(|file| self.local_file(folder, file.name.clone()).transpose()).collect()
            }
            Self::Remote(_) => self.files(folder),
        }?;
        let now: HashMap<_, _> = now.iter().map(|file| (&file.name, file)).collect();
        Ok(files.iter().filter(|file| now.get(&file.name) == Some(file)).collect())
    }

    /// Moves the files that are still as they were, durably, each over any other at the path that `target` gives it.
    /// Another process may be doing the same.
    pub fn move_files(
        &self,
        folder: &str,
        files: &[Dropped],
        to: &Self,
        target: impl Fn(&Dropped) -> String,
    ) -> Result<()> {
        let mut folders = BTreeSet::new();
        // These come before the listing, so that what it finds unchanged is known to be these very versions.
        let mut versions = HashMap::new();
        if let Self::Remote(remote) = self {
            for file in files {
                versions.extend(remote.find_file(&format!("{folder}/{}", file.name))?.map(|found| (&file.name, found)));
            }
        }
        for file in self.unchanged(folder, files)? {
            let (from, onto) = (format!("{folder}/{}", file.name), target(file));
            match self.move_file(&from, (file, versions.get(&file.name)), to, &onto) {
                Err(Error::Io { cause, .. })
                    if cause.kind() == ErrorKind::NotFound
                        && self.unchanged(folder, std::slice::from_ref(file))?.is_empty() => {}
                moved => moved?,
            }
            let local = [(self, from), (to, onto)].into_iter().filter(|(place, _)| matches!(place, Self::Local(..)));
            folders
                .extend(local.filter_map(|(place, path)| Some(Path::new(&place.locate(&path)).parent()?.to_owned())));
        }
        let sync = |folder: PathBuf| {
            let failure = |cause| Error::Io { action: "sync", file: folder.display().to_string(), cause };
            File::open(&folder).and_then(|folder| folder.sync_all()).map_err(failure)
        };
        folders.into_iter().try_for_each(sync)
    }

    fn move_file(
        &self,
        from: &str,
        (file, version): (&Dropped, Option<&RemoteFile>),
        to: &Self,
        onto: &str,
    ) -> Result<()> {
        let failure = |cause| Error::Io { action: "move", file: self.locate(from), cause };
        let is_moved = match (self, to, version) {
            (Self::Local(root, _), Self::Local(other, _), _) => {
                rename(&root.join(from), &other.join(onto), file).map_err(failure)?
            }
            (Self::Remote(remote), Self::Remote(other), Some(version)) => remote.rename(from, version, other, onto)?,
            _ => false,
        };
        if !is_moved {
            let mut content: Box<dyn Read> = match self {
                Self::Local(root, _) => Box::new(File::open(root.join(from)).map_err(failure)?),
                Self::Remote(remote) => Box::new(remote.download(from)?),
            };
            let mut copy = to.store().create(onto)?;
            io::copy(&mut content, &mut copy).map_err(failure)?;
            copy.finish()?;
            let folder = from.rsplit_once('/').map_or("", |(folder, _)| folder);
            if let (Self::Remote(remote), Some(version)) = (self, version) {
                remote.delete_unless_replaced(from, version)?;
            } else if !self.unchanged(folder, std::slice::from_ref(file))?.is_empty() {
                self.store().delete(from)?;
            }
        }
        Ok(())
    }

    pub fn remove_if_empty(&self, folder: &str) {
        if let Self::Local(root, _) = self {
            let _ = fs::remove_dir(root.join(folder));
        }
    }
}

/// Returns false if the two are on different file systems.
fn rename(from: &Path, to: &Path, expected: &Dropped) -> io::Result<bool> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => return Ok(false),
        renamed => renamed?,
    }
    // A new file may have taken the name in the instant since it was looked at. It has not been applied.
    if Dropped::local(expected.name.clone(), to)?.is_some_and(|moved| moved != *expected) {
        fs::hard_link(to, from).and_then(|()| fs::remove_file(to))?;
    }
    Ok(true)
}
