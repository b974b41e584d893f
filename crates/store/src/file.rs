//! Local files that appear whole and durable, or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Result, Upload};

/// Writes are gathered to this size, so that a layer's small blocks do not cost a system call each.
const WRITE_BYTES: usize = 256 << 10;
/// Write-back starts each time this much is waiting.
const WRITE_BACK_BYTES: u64 = 2 << 20;

/// A local file that appears under its name, whole and durable, only when it is finished.
pub struct FileUpload {
    file: File,
    /// Its name until then. Without one, even a killed process leaves nothing behind.
    staged: Option<TempPath>,
    path: PathBuf,
    waiting: Vec<u8>,
    written: u64,
    written_back: u64,
}

impl FileUpload {
    /// Starts a file that will replace whatever has this name. Missing folders are created.
    pub fn new(path: &Path) -> io::Result<Self> {
        create_folder(parent(path))?;
        let (file, staged) = match platform::create_unnamed(parent(path)) {
            Some(file) => (file, None),
            None => stage(path).map(NamedTempFile::into_parts).map(|(file, name)| (file, Some(name)))?,
        };
        Ok(Self { file, staged, path: path.to_owned(), waiting: Vec::new(), written: 0, written_back: 0 })
    }

    fn write_through(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).map_err(|cause| failure("write", &self.path, cause))?;
        self.written += bytes.len() as u64;
        if self.written - self.written_back >= WRITE_BACK_BYTES {
            platform::start_write_back(&self.file, self.written_back..self.written);
            self.written_back = self.written;
        }
        Ok(())
    }
}

impl Write for FileUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.waiting.len() + bytes.len() > WRITE_BYTES {
            self.flush()?;
        }
        if bytes.len() >= WRITE_BYTES {
            self.write_through(bytes)?;
        } else {
            self.waiting.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        self.write_through(&waiting)?;
        waiting.clear();
        self.waiting = waiting;
        Ok(())
    }
}

impl Upload for FileUpload {
    fn finish(self: Box<Self>) -> Result<()> {
        let Self { mut file, staged, path, waiting, .. } = *self;
        let publish = || {
            file.write_all(&waiting)?;
            let link = || hidden().make_in(parent(&path), |name| platform::give_name(&file, name));
            let staged = staged.map_or_else(|| link().map(NamedTempFile::into_temp_path), Ok)?;
            file.sync_all()?;
            staged.persist(&path)?;
            sync_folder(parent(&path))
        };
        publish().map_err(|cause| failure("write", &path, cause))
    }
}

#[cfg(target_os = "linux")]
mod platform {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::*;

    /// Lets the disk work while the writer goes on, so that little is left for the final `fsync`.
    pub fn start_write_back(file: &File, range: Range<u64>) {
        let (offset, length) = (range.start as _, (range.end - range.start) as _);
        // SAFETY: the call takes no pointers, and `file` keeps the descriptor open. Its result can be
        // ignored because it does not wait, so a failed write is still reported by the final `fsync`.
        unsafe { libc::sync_file_range(file.as_raw_fd(), offset, length, libc::SYNC_FILE_RANGE_WRITE) };
    }

    /// A file that vanishes with the process unless it is given a name, if the system can do that here.
    pub fn create_unnamed(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
        handle(&file).exists().then_some(file)
    }

    pub fn give_name(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::*;

    pub fn start_write_back(_: &File, _: Range<u64>) {}

    pub fn create_unnamed(_: &Path) -> Option<File> {
        None
    }

    pub fn give_name(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub fn failure(action: &'static str, path: &Path, cause: io::Error) -> Error {
    Error::Io { action, file: path.display().to_string(), cause }
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A hidden file beside `path`, with the permissions that the umask gives any new file.
pub fn stage(path: &Path) -> io::Result<NamedTempFile> {
    hidden().permissions(Permissions::from_mode(0o666)).tempfile_in(parent(path))
}

fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(".staged-").rand_bytes(12);
    names
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Like `create_dir_all`, but each new name is durable: a synced file in an unsynced folder can be lost.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let above = parent(folder);
    if above != folder {
        create_folder(above)?;
    }
    match fs::create_dir(folder) {
        Err(error) if !folder.is_dir() => Err(error),
        _ => sync_folder(above),
    }
}
