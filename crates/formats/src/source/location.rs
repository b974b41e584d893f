//! Where a source is, and what its name says about it.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use shardmill_store::Remote;

use super::bytes::{Bytes, Extent, Stored};
use super::content::Compression;
use super::{Spool, Table, http, imhotep};
use crate::Format;
use crate::values::time;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Location {
    File(PathBuf),
    Stdin,
    Url(String),
    /// A file in S3 or HDFS, by its URL.
    Remote(String),
    /// A temporary file that a client has sent, which is known by the name that it gave, if any.
    Upload {
        name: Option<String>,
        path: PathBuf,
    },
    /// A Flamdex directory or a sqar, by its path or URL, and the versions of it that it hides.
    Imhotep {
        folder: String,
        older: Vec<String>,
    },
    /// It exists only in the process that has read it.
    #[serde(skip)]
    Table(Table),
}

impl Location {
    /// For messages and records. A URL loses its password and its query, which may hold a secret.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => path.to_string_lossy().into_owned(),
            Self::Stdin => "stdin".into(),
            Self::Upload { name, .. } => name.as_deref().unwrap_or("upload").into(),
            Self::Remote(url) => url.clone(),
            Self::Table(table) => table.name.clone(),
            Self::Imhotep { folder, .. } => folder.clone(),
            Self::Url(url) => {
                let (scheme, rest) =
                    url.split(['?', '#']).next().and_then(|url| url.split_once("://")).unwrap_or_default();
                let host_start = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@').map_or(0, |at| at + 1);
                format!("{scheme}://{}", &rest[host_start..])
            }
        }
    }

    /// The same for two locations if new content at one replaces the other's. A pipe has none.
    pub fn identity(&self) -> Option<String> {
        match self {
            Self::File(path) if is_regular(path) => {
                // The last step may be a link such as `latest.csv`: its name is what is known, not its target.
                let absolute = std::path::absolute(path).ok()?;
                let resolved = absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?);
                Some(resolved.to_string_lossy().into_owned())
            }
            Self::File(_) | Self::Stdin => None,
            Self::Upload { name, .. } => name.as_ref().map(|name| format!("upload:{name}")),
            Self::Remote(url) => Some(url.clone()),
            Self::Table(table) => Some(table.name.clone()),
            Self::Imhotep { folder, .. } => Some(imhotep::identify(folder).0),
            Self::Url(url) => Some(format!("{}#{:016x}", self.name(), xxhash_rust::xxh3::xxh3_64(url.as_bytes()))),
        }
    }

    /// Adds to `notes` whatever of the source is not among the bytes.
    pub(super) fn fetch(&self, spool: &Spool, notes: &mut Vec<String>) -> io::Result<Stored> {
        match self {
            Self::Table(table) => {
                notes.clone_from(&table.notes);
                Ok(Stored::Held(table.bytes.clone()))
            }
            Self::Imhotep { folder, older } => {
                let bytes;
                (bytes, *notes) = imhotep::fetch(folder, older, spool)?;
                Ok(Stored::Held(bytes))
            }
            Self::File(path) if is_regular(path) => {
                Ok(Stored::File { path: path.clone(), stamp: path.metadata()?.into() })
            }
            Self::Upload { path, .. } => Self::File(path.clone()).fetch(spool, notes),
            Self::File(path) => spool.store(File::open(path)?).map(Stored::Held),
            Self::Stdin => {
                let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
                let (metadata, start) = (stdin.metadata()?, stdin.stream_position().unwrap_or(u64::MAX));
                if !metadata.is_file() || metadata.len() <= start {
                    return spool.store(stdin).map(Stored::Held);
                }
                let rest = Extent { end: metadata.len() - start, file_start: start };
                Ok(Stored::Held(Bytes::new(stdin.into(), [rest].into())))
            }
            Self::Remote(url) => {
                let file = Remote::open(url).and_then(|remote| remote.file(""));
                file.map(Stored::Remote).map_err(shardmill_store::Error::into_cause)
            }
            Self::Url(url) => http::download(url, http::PATIENCE, spool).map(Stored::Held),
        }
    }

    /// The format and the compression that the name suggests, as in `events.jsonl.1.gz`.
    pub(super) fn extensions(&self) -> (Option<Extension>, Option<Compression>) {
        let name = self.name().to_ascii_lowercase();
        let mut extensions = name.rsplit('/').next().unwrap_or_default().split('.').skip(1).collect::<Vec<_>>();
        let compression = extensions.last().and_then(|last| Compression::of_extension(last));
        extensions.truncate(extensions.len() - usize::from(compression.is_some()));
        // Rotation adds a number or a date.
        let mut stems = extensions.iter().rev().map(|part| part.trim_end_matches(|c: char| !c.is_ascii_alphabetic()));
        let extension = match stems.find(|stem| !stem.is_empty()) {
            Some("csv") => Some(Extension::Of(Format::Csv)),
            Some("tsv" | "tab") => Some(Extension::Of(Format::Tsv)),
            Some("json" | "jsonl" | "ndjson") => Some(Extension::Of(Format::Json)),
            Some("parquet" | "pq") => Some(Extension::Of(Format::Parquet)),
            Some("arrow" | "arrows" | "feather" | "ipc") => Some(Extension::Of(Format::Arrow)),
            Some("log") => Some(Extension::Log),
            _ => None,
        };
        (extension, compression)
    }

    /// The date in the file's name or else its nearest folder's, with the time of day if that is beyond doubt.
    pub(super) fn date_in_name(&self) -> Option<String> {
        static DATE: LazyLock<Regex> = LazyLock::new(|| {
            let date = r"((?:19|20)[0-9]{2})[-_./]?([0-9]{2})[-_./]?([0-9]{2})";
            let clock = r"(?:T([0-9]{2})(?:[-_:]?([0-9]{2})(?:[-_:]?([0-9]{2}))?)?|[-_. ]?([0-9]{2})[-_:.]?([0-9]{2})[-_:.]?([0-9]{2}))";
            Regex::new(&format!("(?:^|[^0-9]){date}{clock}?(?:[^0-9]|$)")).expect("the expression is valid")
        });
        let name = self.name();
        let dates = |start: usize| {
            DATE.captures_iter(&name[start..]).find_map(|found| {
                let date = format!("{}-{}-{}", &found[1], &found[2], &found[3]);
                let mut clock = found.iter().skip(4).flatten().map(|part| part.as_str()).peekable();
                let has_clock = clock.peek().is_some();
                let [hour, minute, second] = [(); 3].map(|()| clock.next().unwrap_or("00"));
                let time = has_clock.then(|| format!("{date}T{hour}:{minute}:{second}"));
                time.into_iter().chain([date]).find(|text| time::Syntax::default().parse(text.as_bytes()).is_some())
            })
        };
        name.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]).find_map(dates)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extension {
    Of(Format),
    /// Lines of some kind, which are not taken for a table without good reason.
    Log,
}

/// `/dev/stdin` may be a regular file, but another one each time.
fn is_regular(path: &Path) -> bool {
    path.is_file() && !path.starts_with("/dev/stdin") && !path.starts_with("/dev/fd")
}
