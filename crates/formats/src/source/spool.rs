//! Scratch space for input that cannot be read twice or in parts.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::bytes::{Bytes, Extent, read_fully};

const CHUNK: usize = 256 << 10;

/// One file without a name, so that it vanishes however the process ends.
#[derive(Debug)]
pub struct Spool {
    folder: PathBuf,
    file: OnceLock<Arc<File>>,
    used: AtomicU64,
}

impl Spool {
    /// Nothing is created until something is spooled.
    pub fn new(folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { folder, file: OnceLock::new(), used: AtomicU64::new(0) })
    }

    /// Copies all of `input`.
    pub(super) fn store(&self, mut input: impl Read) -> io::Result<Bytes> {
        let (mut extents, mut chunk, mut end) = (Vec::new(), vec![0; CHUNK], 0);
        loop {
            let len = read_fully(&mut input, &mut chunk)?;
            end += len as u64;
            extents.push(Extent { end, file_start: self.append(&chunk[..len])? });
            if len < CHUNK {
                return Ok(Bytes::new(self.file()?.clone(), extents.into()));
            }
        }
    }

    /// Keeps what `write` writes, which should come in large pieces.
    pub(super) fn store_written<T>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> io::Result<(Bytes, T)> {
        let mut appender = Appender { spool: self, extents: Vec::new() };
        let value = write(&mut appender)?;
        Ok((Bytes::new(self.file()?.clone(), appender.extents.into()), value))
    }

    pub(super) fn file(&self) -> io::Result<&Arc<File>> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let created = tempfile::tempfile_in(&self.folder).map_err(|error| self.explain(error))?;
        Ok(self.file.get_or_init(|| Arc::new(created)))
    }

    /// Returns where in the file the bytes went.
    pub(super) fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let start = self.used.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file()?.write_all_at(bytes, start).map_err(|error| self.explain(error))?;
        Ok(start)
    }

    fn explain(&self, error: io::Error) -> io::Error {
        let advice =
            format!("cannot keep a working copy in {}: {error}; set TMPDIR to another folder", self.folder.display());
        io::Error::new(error.kind(), advice)
    }
}

struct Appender<'a> {
    spool: &'a Spool,
    extents: Vec<Extent>,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.extents.last().map_or(0, |extent| extent.end) + bytes.len() as u64;
        self.extents.push(Extent { end, file_start: self.spool.append(bytes)? });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A stream that many threads can read at any position.
///
/// Whoever needs bytes that have not come yet draws them into the spool. So while one thread
/// decompresses its way to its own part, the others already parse theirs.
pub(crate) struct Unpacking {
    spool: Arc<Spool>,
    state: Mutex<State>,
    grown: Condvar,
}

struct State {
    /// Where each chunk lies in the spool. All but the last are full.
    chunks: Vec<u64>,
    len: u64,
    /// The stream and a buffer, unless a thread is drawing from it or it has ended.
    input: Option<(Box<dyn Read + Send>, Vec<u8>)>,
    end: Option<Result<(), (io::ErrorKind, String)>>,
}

impl fmt::Debug for Unpacking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unpacking").finish_non_exhaustive()
    }
}

impl Unpacking {
    pub fn new(spool: Arc<Spool>, input: Box<dyn Read + Send>) -> Arc<Self> {
        let state = State { chunks: Vec::new(), len: 0, input: Some((input, vec![0; CHUNK])), end: None };
        Arc::new(Self { spool, state: Mutex::new(state), grown: Condvar::new() })
    }

    /// Known once the stream has ended.
    pub fn len(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.end == Some(Ok(()))).then_some(state.len)
    }

    /// Returns once there is a byte at `position`, or the stream has ended.
    fn reach(&self, position: u64) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        while state.len <= position {
            match (state.end.clone(), state.input.take()) {
                (Some(Ok(())), _) => break,
                (Some(Err((kind, message))), _) => return Err(io::Error::new(kind, message)),
                (None, None) => self.grown.wait(&mut state),
                (None, Some((mut input, mut chunk))) => {
                    let draw = || {
                        read_fully(&mut input, &mut chunk).and_then(|len| Ok((self.spool.append(&chunk[..len])?, len)))
                    };
                    match MutexGuard::unlocked(&mut state, draw) {
                        Ok((start, len)) => {
                            state.chunks.push(start);
                            state.len += len as u64;
                            (state.input, state.end) =
                                if len == CHUNK { (Some((input, chunk)), None) } else { (None, Some(Ok(()))) };
                        }
                        Err(error) => state.end = Some(Err((error.kind(), error.to_string()))),
                    }
                    self.grown.notify_all();
                }
            }
        }
        Ok(state)
    }

    /// Draws at least `wanted` bytes if there are so many, and returns how many are in the spool.
    pub fn draw(&self, wanted: u64) -> io::Result<u64> {
        Ok(self.reach(wanted)?.len)
    }

    pub fn read_from(self: Arc<Self>, position: u64) -> impl Read {
        UnpackingReader { stream: self, position }
    }
}

struct UnpackingReader {
    stream: Arc<Unpacking>,
    position: u64,
}

impl Read for UnpackingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = self.stream.reach(self.position)?;
        let (chunk, within) = (self.position / CHUNK as u64, self.position % CHUNK as u64);
        let len = state.len.saturating_sub(self.position).min(CHUNK as u64 - within).min(buffer.len() as u64) as usize;
        let Some(start) = state.chunks.get(chunk as usize).map(|start| start + within) else { return Ok(0) };
        drop(state);
        self.stream.spool.file()?.read_exact_at(&mut buffer[..len], start)?;
        self.position += len as u64;
        Ok(len)
    }
}
