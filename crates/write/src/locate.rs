//! Turns what a user typed into the files that it stands for.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use shardmill_formats::{Location, gather_shards};
use shardmill_store::{Child, Remote, Store};
use walkdir::WalkDir;

use crate::{Error, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];
const GLOB: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// Expands files, folders, globs, URLs and `-` for stdin, in the order given and then by name.
///
/// Within a folder it leaves out hidden files, markers such as `_SUCCESS`, and the folder `except`,
/// which is the store. An Imhotep shard is one source.
pub fn locate(written: &[String], except: Option<&Path>) -> Result<Vec<Location>> {
    let remote_store = except.and_then(Path::to_str).and_then(|url| Some(Remote::open(url).ok()?.locate("")));
    let except = except.and_then(|folder| folder.canonicalize().ok());
    let mut locations = Vec::new();
    for source in written {
        let scheme = source.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let paths = match scheme.as_deref() {
            _ if source == "-" => {
                locations.push(Location::Stdin);
                continue;
            }
            _ if Path::new(source).exists() => vec![source.into()],
            Some("http" | "https") => {
                locations.push(Location::Url(source.clone()));
                continue;
            }
            Some(_) if Remote::handles(source) => {
                let files = remote_files(source, remote_store.as_deref()).map_err(shardmill_dataset::Error::from)?;
                if files.is_empty() {
                    return Err(Error::NoFiles(source.clone()));
                }
                locations.extend(files.into_iter().map(Location::Remote));
                continue;
            }
            Some(_) => return Err(Error::UnknownScheme(Location::Url(source.clone()).name())),
            None if source.contains(WILDCARDS) => matches(source)?,
            None => return Err(missing(source)),
        };
        let before = locations.len();
        for path in paths {
            locations.extend(files_in(path, except.as_deref())?.into_iter().map(Location::File));
        }
        if locations.len() == before {
            return Err(Error::NoFiles(source.clone()));
        }
    }
    #[expect(clippy::mutable_key_type, reason = "a location's hash does not read its cache of blocks")]
    let mut seen = HashSet::new();
    locations.retain(|location| seen.insert(location.clone()));
    Ok(gather_shards(locations))
}

fn missing(source: &str) -> Error {
    match Path::new(source).try_exists() {
        Err(cause) => Error::List { path: source.to_owned(), cause },
        Ok(_) => Error::NoSuchFile(source.to_owned()),
    }
}

fn matches(pattern: &str) -> Result<Vec<PathBuf>> {
    let paths = glob::glob_with(pattern, GLOB).map_err(|_| missing(pattern))?;
    let unlisted =
        |error: glob::GlobError| Error::List { path: error.path().display().to_string(), cause: error.into() };
    paths.map(|path| path.map_err(unlisted)).collect()
}

fn files_in(path: PathBuf, except: Option<&Path>) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let is_data = |entry: &walkdir::DirEntry| {
        let is_store = || entry.file_type().is_dir() && entry.path().canonicalize().ok().as_deref() == except;
        entry.depth() == 0 || !(is_hidden(&entry.file_name().to_string_lossy()) || is_store())
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(&path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_data) {
        let entry =
            entry.map_err(|error| Error::List { path: path.display().to_string(), cause: io::Error::from(error) })?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains(['.', '=']))
}

/// The URLs of a file, or of the files that a prefix or a glob stands for.
fn remote_files(url: &str, except: Option<&str>) -> shardmill_store::Result<Vec<String>> {
    let whole = Remote::open(url)?;
    if !url.ends_with('/') && whole.is_file("")? {
        return Ok(vec![whole.locate("")]);
    }
    let url = whole.locate("");
    let steps: Vec<_> = url.trim_end_matches('/').split('/').collect();
    // The first three are the scheme, nothing and the server.
    let plain = 3 + steps[3..].iter().take_while(|step| !step.contains(WILDCARDS)).count();
    let mut files = Vec::new();
    walk_remote(&Remote::open(&steps[..plain].join("/"))?, "", &steps[plain..], except, &mut files)?;
    Ok(files)
}

/// Adds the files under `folder` whose next steps match `patterns`.
fn walk_remote(
    root: &Remote,
    folder: &str,
    patterns: &[&str],
    except: Option<&str>,
    files: &mut Vec<String>,
) -> shardmill_store::Result<()> {
    if let ["**", rest @ ..] = patterns {
        walk_remote(root, folder, rest, except, files)?;
    }
    for child in root.list(folder)? {
        let (name, path) = (child.name(), format!("{folder}{}/", child.name()));
        let (is_match, rest) = match patterns {
            [] => (!is_hidden(name), patterns),
            ["**", ..] => (!is_hidden(name), patterns),
            [first, rest @ ..] => {
                (*first == name || glob::Pattern::new(first).is_ok_and(|glob| glob.matches_with(name, GLOB)), rest)
            }
        };
        match child {
            Child::File { .. } if is_match && rest.is_empty() => files.push(root.locate(&path)),
            Child::Folder { .. } if is_match && except != Some(&root.locate(&path)) => {
                walk_remote(root, &path, rest, except, files)?;
            }
            _ => {}
        }
    }
    Ok(())
}
