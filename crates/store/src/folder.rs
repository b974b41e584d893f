//! A store in a local folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::sync::Cache;
use rustix::process::{Resource, getrlimit};

use crate::file::{create_folder, failure, parent, stage, sync_folder};
use crate::{Child, FileUpload, Result, Store, Upload, if_found};

const MOST_OPEN_FILES: u64 = 1_024;

/// A store in a local folder, which is created with the first file.
#[derive(Debug)]
pub struct Folder {
    root: PathBuf,
    open_files: Cache<String, Arc<File>>,
}

impl Folder {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        // The other descriptors are left for inputs, spill files and layers being written.
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        Self { root: root.into(), open_files: Cache::new(allowed.min(MOST_OPEN_FILES) as usize) }
    }

    /// Runs `work` on the full path, and names that path if it fails.
    fn at<T>(&self, action: &'static str, path: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let path = self.root.join(path);
        work(&path).map_err(|cause| failure(action, &path, cause))
    }
}

impl Store for Folder {
    fn locate(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.at("read", path, |path| Ok(if_found(fs::read(path))?.map(Bytes::from)))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let open = || self.at("open", path, |path| File::open(path).map(Arc::new));
        let file = self.open_files.get_or_insert_with(path, open)?;
        let mut buffer = vec![0; range.end.saturating_sub(range.start) as usize];
        file.read_exact_at(&mut buffer, range.start).map_err(|cause| {
            let cut_short = cause.kind() == ErrorKind::UnexpectedEof;
            let cause = if cut_short { io::Error::new(cause.kind(), "the file is cut short") } else { cause };
            failure("read", &self.root.join(path), cause)
        })?;
        Ok(buffer.into())
    }

    fn create(&self, path: &str) -> Result<Box<dyn Upload>> {
        self.at("create", path, |path| Ok(Box::new(FileUpload::new(path)?) as Box<dyn Upload>))
    }

    fn put_if_absent(&self, path: &str, content: &[u8]) -> Result<bool> {
        self.at("write", path, |path| {
            create_folder(parent(path))?;
            let mut staged = stage(path)?;
            staged.as_file_mut().write_all(content)?;
            staged.as_file().sync_all()?;
            match staged.persist_noclobber(path) {
                Ok(_) => sync_folder(parent(path)).map(|()| true),
                Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                Err(failed) => Err(failed.error),
            }
        })
    }

    fn put_hint(&self, path: &str, content: &[u8]) -> Result<()> {
        self.at("write", path, |path| {
            create_folder(parent(path))?;
            let mut staged = stage(path)?;
            staged.as_file_mut().write_all(content)?;
            staged.persist(path)?;
            Ok(())
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Child>> {
        self.at("list", folder, |folder| {
            let mut children = Vec::new();
            for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                // Another writer's staging file can vanish between the listing and this look at it.
                let (Ok(name), Some(facts)) = (entry.file_name().into_string(), if_found(fs::metadata(entry.path()))?)
                else {
                    continue;
                };
                children.push(match facts.is_dir() {
                    true => Child::Folder { name },
                    false => Child::File { name, bytes: facts.len(), modified: facts.modified()? },
                });
            }
            children.sort_by(|a, b| a.name().cmp(b.name()));
            Ok(children)
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.open_files.remove(path);
        self.at("delete", path, |path| if_found(fs::remove_file(path)).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store() -> (tempfile::TempDir, Folder) {
        let scratch = tempfile::tempdir().unwrap();
        let store = Folder::new(scratch.path().join("store"));
        (scratch, store)
    }

    #[test]
    fn one_of_many_racing_puts_wins() {
        let (_scratch, store) = store();
        let winners: Vec<u8> = std::thread::scope(|scope| {
            let store = &store;
            let put = |writer| scope.spawn(move || store.put_if_absent("a/b", &[writer]).unwrap().then_some(writer));
            let racers: Vec<_> = (0..8).map(put).collect();
            racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(store.get("a/b").unwrap().unwrap(), winners);
        assert_eq!(store.list("a").unwrap().len(), 1);
    }

    #[test]
    fn an_upload_appears_only_when_finished() {
        let (_scratch, store) = store();
        let content: Vec<u8> = (0..5_000_000u32).map(|n| (n % 251) as u8).collect();
        let mut upload = store.create("a/kept").unwrap();
        for part in [&content[..10], &content[10..3_000_000]].into_iter().chain(content[3_000_000..].chunks(9_999)) {
            upload.write_all(part).unwrap();
        }
        store.create("a/abandoned").unwrap().write_all(&content).unwrap();
        assert_eq!(store.get("a/kept").unwrap(), None);
        upload.finish().unwrap();

        assert_eq!(store.list("a").unwrap().iter().map(Child::name).collect::<Vec<_>>(), ["kept"]);
        assert_eq!(store.read_range("a/kept", 0..5_000_000).unwrap(), content);
        let error = store.read_range("a/kept", 4_999_999..5_000_001).unwrap_err().to_string();
        assert!(error.ends_with("a/kept: the file is cut short"), "{error}");
    }

    #[test]
    fn reading_many_files_keeps_few_open() {
        let (_scratch, store) = store();
        for number in 0..2 * MOST_OPEN_FILES {
            let name = number.to_string();
            store.put_hint(&name, name.as_bytes()).unwrap();
            assert_eq!(store.read_range(&name, 0..name.len() as u64).unwrap(), name);
        }
        assert!(store.open_files.len() as u64 <= MOST_OPEN_FILES);
    }
}
