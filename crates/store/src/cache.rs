//! Ranges of remote files, kept on local disk for any number of processes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

/// It seeds the folders' names, so the files of another version are never found, and are swept in their turn.
const FORMAT_VERSION: u64 = 1;
/// Even a small file takes this much disk.
const BLOCK_BYTES: u64 = 4096;
const CHECKSUM_BYTES: usize = 8;
/// Grows by a byte for each block that any process adds, so none has to count the cache when it starts.
const TALLY: &str = "added";

/// A file for each range, in a folder for each remote file. It is only ever a short cut: a file that
/// is damaged or cannot be written is a miss, so nothing is locked or synced.
#[derive(Clone, Debug)]
pub struct DiskCache {
    root: PathBuf,
    capacity: u64,
}

impl DiskCache {
    /// Touches only `ranges` inside `folder`, and nothing until there is something to keep.
    pub fn new(folder: &Path, capacity: u64) -> Self {
        Self { root: folder.join("ranges"), capacity }
    }

    /// Readers join neighbouring blocks differently from one time to the next, so a range may be pieced together.
    pub(crate) fn get(&self, url: &str, range: &Range<u64>) -> Option<Bytes> {
        if let Some(bytes) = self.piece(url, range) {
            return Some(bytes);
        }
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (start, end) = name.split_once('-')?;
            Some(start.parse().ok()?..end.parse().ok()?)
        };
        let mut kept: Vec<Range<u64>> = fs::read_dir(self.folder(url)).ok()?.flatten().filter_map(parse).collect();
        let (mut joined, mut reached) = (Vec::new(), range.start);
        while reached < range.end {
            let covering = kept.iter().enumerate().filter(|(_, piece)| piece.contains(&reached));
            let (best, _) =
                covering.min_by_key(|(_, piece)| (range.end.saturating_sub(piece.end), piece.end - piece.start))?;
            let piece = kept.swap_remove(best);
            // Another piece may stand in for one that is damaged.
            let Some(bytes) = self.piece(url, &piece) else { continue };
            let end = piece.end.min(range.end);
            joined.extend_from_slice(bytes.get((reached - piece.start) as usize..(end - piece.start) as usize)?);
            reached = end;
        }
        Some(joined.into())
    }

    fn piece(&self, url: &str, range: &Range<u64>) -> Option<Bytes> {
        let (mut file, mut content) = (File::open(self.file(url, range)).ok()?, Vec::new());
        file.read_to_end(&mut content).ok()?;
        let parts = content.split_at_checked(CHECKSUM_BYTES);
        if parts.is_none_or(|(stored, body)| stored != checksum(url, range, body)) {
            // It stays, because another thread may still be writing it.
            return None;
        }
        let _ = file.set_modified(SystemTime::now());
        Some(Bytes::from(content).slice(CHECKSUM_BYTES..))
    }

    pub(crate) fn put(&self, url: &str, range: &Range<u64>, body: &[u8]) {
        let blocks = ((CHECKSUM_BYTES + body.len()) as u64).div_ceil(BLOCK_BYTES);
        let write = || {
            self.make_room(blocks)?;
            create_private(&self.folder(url))?;
            let mut file = File::create(self.file(url, range))?;
            file.write_all(&checksum(url, range, body))?;
            file.write_all(body)
        };
        if blocks * BLOCK_BYTES <= self.step() {
            let _: io::Result<()> = write();
        }
    }

    pub(crate) fn remove(&self, url: &str) {
        let _ = fs::remove_dir_all(self.folder(url));
    }

    /// How much is added between two sweeps.
    fn step(&self) -> u64 {
        self.capacity / 8
    }

    fn make_room(&self, blocks: u64) -> io::Result<()> {
        create_private(&self.root)?;
        let mut tally = File::options().append(true).create(true).open(self.root.join(TALLY))?;
        let is_due = (tally.metadata()?.len() + blocks) * BLOCK_BYTES > self.step();
        if is_due {
            tally.set_len(0)?;
        }
        tally.write_all(&vec![0; blocks as usize])?;
        // The second step is for what others add during the sweep.
        if is_due { self.sweep(self.capacity - 2 * self.step()) } else { Ok(()) }
    }

    /// Keeps the most recently used files, up to `room` bytes.
    fn sweep(&self, mut room: u64) -> io::Result<()> {
        let folders: Vec<_> = fs::read_dir(&self.root)?.flatten().map(|folder| folder.path()).collect();
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let describe = |entry: fs::DirEntry| {
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len().next_multiple_of(BLOCK_BYTES), entry.path()))
        };
        let mut files: Vec<_> = entries.filter_map(describe).collect();
        files.sort_unstable();
        for (_, bytes, path) in files.into_iter().rev() {
            if bytes > room {
                let _ = fs::remove_file(path);
            }
            room = room.saturating_sub(bytes);
        }
        // Only empty ones go.
        folders.iter().for_each(|folder| _ = fs::remove_dir(folder));
        Ok(())
    }

    fn folder(&self, url: &str) -> PathBuf {
        self.root.join(format!("{:032x}", xxh3_128_with_seed(url.as_bytes(), FORMAT_VERSION)))
    }

    fn file(&self, url: &str, range: &Range<u64>) -> PathBuf {
        self.folder(url).join(format!("{}-{}", range.start, range.end))
    }
}

/// Other users of the machine may have no right to the data.
fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Covers the place too, so that the right bytes of another range do not pass.
fn checksum(url: &str, range: &Range<u64>, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    xxh3_64_with_seed(body, xxh3_64(format!("{url} {range:?}").as_bytes())).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_is_found() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("ranges/1196cf5642705bb21e9825a7d84ac171");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("4-7"), b"\xfd\x3b\x43\x13\x3b\x0c\xf8\x83one").unwrap();
        assert_eq!(DiskCache::new(scratch.path(), 1 << 20).get("s3://b/a.layer", &(4..7)).unwrap(), &b"one"[..]);
    }

    #[test]
    fn a_damaged_or_misplaced_file_is_a_miss() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(scratch.path(), 1 << 20);
        cache.put("a", &(0..3), b"one");
        cache.put("a", &(3..6), b"two");
        let (first, second) = (cache.file("a", &(0..3)), cache.file("a", &(3..6)));
        let mut flipped = fs::read(&first).unwrap();
        flipped[9] ^= 1;
        for damaged in [flipped, Vec::new(), fs::read(&first).unwrap()[..10].to_vec(), fs::read(second).unwrap()] {
            fs::write(&first, damaged).unwrap();
            assert_eq!(cache.get("a", &(0..3)), None);
            cache.put("a", &(0..3), b"one");
            assert_eq!(cache.get("a", &(0..3)).unwrap(), "one");
        }
        assert_eq!(cache.get("a", &(1..5)).unwrap(), "netw");
        assert_eq!(cache.get("a", &(1..7)), None);
        fs::write(cache.file("a", &(1..6)), "damaged, and the best fit").unwrap();
        assert_eq!(cache.get("a", &(2..5)).unwrap(), "etw");
        cache.remove("a");
        assert_eq!(cache.get("a", &(3..6)), None);
    }

    #[test]
    fn it_stays_within_its_capacity_and_keeps_what_is_used() {
        let (scratch, capacity) = (tempfile::tempdir().unwrap(), 1 << 20);
        // A new one each time, as with short-lived processes.
        let cache = || DiskCache::new(scratch.path(), capacity);
        cache().put("hot", &(0..1), b"x");
        for number in 0..200u64 {
            let length = number * 7_919 % 60_000;
            cache().put(&format!("file {}", number % 7), &(number..number + length), &vec![1; length as usize]);
            assert!(cache().get("hot", &(0..1)).is_some(), "after {number}");
            let files = fs::read_dir(cache().root).unwrap().flat_map(|folder| fs::read_dir(folder.unwrap().path()));
            let used: u64 = files.flatten().map(|file| file.unwrap().metadata().unwrap().len()).sum();
            assert!(used <= capacity && (number < 100 || used > capacity / 2), "{used} after {number}");
        }
    }
}
