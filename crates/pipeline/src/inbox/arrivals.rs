//! Tells the files that are complete from those that are still being written.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardmill_formats::Location;
use shardmill_store::Result;

use super::{Dropped, Place};

const SET_MARKER: &str = "_READY";
const FILE_MARKER: &str = ".ready";
/// What common tools call a file until it is whole.
const UNFINISHED_ENDINGS: [&str; 8] =
    [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "._copying_", "~"];
/// Files that only vouch for another.
const CHECKSUM_ENDINGS: [&str; 5] = [".md5", ".sha1", ".sha256", ".sha512", ".crc"];
/// So soon after a marker, a file that was written before it has only been moved or given other permissions.
const SETTLING: Duration = Duration::from_secs(60);
/// A file's own time comes from another clock, so it is believed only with this margin.
const CLOCK_MARGIN: Duration = Duration::from_secs(300);

/// The files of one folder.
#[derive(Default)]
pub struct Waiting {
    /// Each with the marker that released it, if one did.
    pub complete: Vec<(Dropped, Option<Dropped>)>,
    pub incomplete: Vec<Dropped>,
    /// A `_READY` marker, and the files that came before it.
    pub set: Option<(Dropped, Vec<Dropped>)>,
    /// When all of the incomplete ones will have been quiet for long enough, if they stay so.
    pub quiet_at: Option<Instant>,
}

pub(super) fn is_data(file: &Dropped) -> bool {
    let name = file.name.to_lowercase();
    !name.starts_with(['.', '_', '~'])
        && !name.ends_with(FILE_MARKER)
        && !UNFINISHED_ENDINGS.iter().chain(&CHECKSUM_ENDINGS).any(|end| name.ends_with(end))
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.complete.is_empty() && self.set.is_none()
    }

    pub fn by_markers(place: &Place, folder: &str) -> Result<Self> {
        let files = place.files(folder)?;
        let by_name: HashMap<_, _> = files.iter().map(|file| (file.name.as_str(), file)).collect();
        let mut waiting =
            Self { set: by_name.get(SET_MARKER).map(|&marker| (marker.clone(), Vec::new())), ..Self::default() };
        for file in files.iter().filter(|file| is_data(file)) {
            // A marker speaks only for what was there before it.
            let releases = |marker: &Dropped| {
                file.arrived <= marker.arrived
                    || (file.modified <= marker.modified && file.arrived <= marker.arrived + SETTLING)
            };
            let own = by_name.get(&*format!("{}{FILE_MARKER}", file.name)).filter(|marker| releases(marker));
            match (own, &mut waiting.set) {
                (Some(&marker), _) => waiting.complete.push((file.clone(), Some(marker.clone()))),
                (None, Some((marker, set))) if releases(marker) => set.push(file.clone()),
                (None, _) => waiting.incomplete.push(file.clone()),
            }
        }
        Ok(waiting)
    }
}

type Sighting = (Dropped, Instant);

/// Since when each file has been seen as it is, by its folder and name.
#[derive(Default)]
pub struct Sightings(Mutex<HashMap<String, HashMap<String, Sighting>>>);

impl Sightings {
    pub fn by_quiet(&self, place: &Place, folder: &str, quiet: Duration) -> Result<Waiting> {
        let (files, mut waiting) = (place.files(folder)?, Waiting::default());
        let mut all = self.0.lock();
        let seen = all.entry(place.locate(folder)).or_default();
        let present: HashSet<_> = files.iter().map(|file| &file.name).collect();
        seen.retain(|name, _| present.contains(name));
        for file in files.iter().filter(|file| is_data(file)) {
            let since =
                seen.get(&file.name).filter(|(known, _)| known == file).map_or_else(Instant::now, |known| known.1);
            seen.insert(file.name.clone(), (file.clone(), since));
            let is_quiet =
                since.elapsed() >= quiet || file.modified.elapsed().is_ok_and(|age| age > quiet + CLOCK_MARGIN);
            if is_quiet && !is_open_for_writing(&place.location(&format!("{folder}/{}", file.name))) {
                waiting.complete.push((file.clone(), None));
            } else {
                waiting.incomplete.push(file.clone());
                waiting.quiet_at = waiting.quiet_at.max((!is_quiet).then_some(since + quiet));
            }
        }
        Ok(waiting)
    }
}

/// A writer that stalls is quiet too. Linux refuses a read lease on a file that is open for writing, and tells that
/// to the file's owner and to root.
#[cfg(target_os = "linux")]
fn is_open_for_writing(location: &Location) -> bool {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    let Location::File(path) = location else { return false };
    let Ok(file) = std::fs::File::open(path) else { return false };
    // SAFETY: both calls take only integers, and the descriptor is open. Closing it ends the lease. If a writer comes
    // before that, the signal is SIGURG, which is ignored, in place of SIGIO, which would end the process.
    let refused = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) != 0
    };
    // Network file systems refuse in the same words whenever the server has not delegated the file.
    const NETWORKED: [i64; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    refused
        && std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock
        && rustix::fs::fstatfs(&file).is_ok_and(|system| !NETWORKED.contains(&(system.f_type as _)))
}

#[cfg(not(target_os = "linux"))]
fn is_open_for_writing(_: &Location) -> bool {
    false
}
