//! The files that are part of a program's definition.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use shardmill_dataset::FileStamp;
use shardmill_formats::{Location, hash_of_all};

use super::{Error, Result};

const SCRIPT_EXTENSIONS: [&str; 16] =
    ["py", "js", "mjs", "cjs", "ts", "sh", "jq", "awk", "rb", "pl", "php", "lua", "r", "jl", "jar", "wasm"];
/// These differ from machine to machine and with every upgrade, neither of which should redo a column.
const INTERPRETERS: [&str; 14] =
    ["python", "pypy", "node", "deno", "sh", "bash", "jq", "awk", "ruby", "perl", "php", "java", "env", "uv"];

/// One text that changes whenever the command or a script that it names does.
pub fn fingerprint(command: &str, folder: &Path) -> Result<String> {
    let hashes = stamps(command, &[], folder, &[])?.into_iter().map(|file| file.hash);
    Ok([command.to_owned()].into_iter().chain(hashes).collect::<Vec<_>>().join(" #"))
}

/// The command's scripts and then the `depends` files. One that is still as `known` saw it is not read again.
pub(super) fn stamps(command: &str, depends: &[String], folder: &Path, known: &[&FileStamp]) -> Result<Vec<FileStamp>> {
    let stamped = |path: &PathBuf| {
        let shown = path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into_owned();
        stamp(path, shown.clone(), known).map_err(|cause| Error::File { path: shown, cause })
    };
    paths(command, depends, folder)?.iter().map(stamped).collect()
}

/// Those of the same files that lie under `folder`, by their paths there.
pub fn within(command: &str, depends: &[String], folder: &Path) -> Result<Vec<PathBuf>> {
    let inside = |path: &PathBuf| Some(path.strip_prefix(folder).ok()?.to_owned());
    let stays_inside =
        |path: &PathBuf| path.is_relative() && path.components().all(|part| part != Component::ParentDir);
    Ok(paths(command, depends, folder)?.iter().filter_map(inside).filter(stays_inside).collect())
}

/// Fails unless this machine's files are the ones that were stamped.
pub(super) fn check(stamps: &[FileStamp], folder: &Path) -> Result<()> {
    for known in stamps {
        let found = stamp(&folder.join(&known.path), String::new(), &[known]);
        if found.map_err(|cause| Error::File { path: known.path.clone(), cause })?.hash != known.hash {
            return Err(Error::OtherFile(known.path.clone()));
        }
    }
    Ok(())
}

fn paths(command: &str, depends: &[String], folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = scripts(command, folder);
    for written in depends {
        let located = shardmill_write::locate(&[folder.join(written).to_string_lossy().into_owned()], None)?;
        for location in located {
            let Location::File(path) = location else {
                let cause = io::Error::other("only local files can be watched; use --label for any other");
                return Err(Error::File { path: written.clone(), cause });
            };
            // Python writes these itself, as it runs.
            paths.extend(Some(path).filter(|path| path.iter().all(|part| part != "__pycache__")));
        }
    }
    Ok(paths)
}

/// Only code counts. Any other file that a command names may well be one that it writes, such as a log.
fn scripts(command: &str, folder: &Path) -> Vec<PathBuf> {
    let words = shlex::split(command).unwrap_or_default();
    let words = words.iter().flat_map(|word| word.split(['|', ';', '&', '(', ')', '<', '>']));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let (mut scripts, mut folder) = (Vec::new(), folder.to_owned());
    for (word, before) in words.iter().zip([""].into_iter().chain(words.iter().copied())) {
        let word = &expand(word, &folder);
        let path = match word.split_once('=') {
            _ if before == "-m" => folder.join(word.replace('.', "/") + ".py"),
            Some((flag, value)) if flag.starts_with("--") => folder.join(value),
            _ => folder.join(word),
        };
        if before == "cd" {
            folder.clone_from(&path);
        }
        let is_run = is_interpreter(before) || ["-f", "--from-file"].contains(&before);
        if path.is_file() && !is_interpreter(word) && (is_run || is_code(&path)) && !scripts.contains(&path) {
            scripts.push(path);
        }
    }
    scripts
}

/// `~`, `$NAME` and `${NAME}`, as the shell will see them.
fn expand(word: &str, folder: &Path) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^~|\$(\w+)|\$\{(\w+)\}").expect("the expression is valid"));
    let value = |found: &Captures| match found.get(1).or(found.get(2)).map_or("HOME", |name| name.as_str()) {
        "PWD" => std::path::absolute(folder.join(".")).unwrap_or_default().to_string_lossy().into_owned(),
        name => std::env::var(name).unwrap_or_default(),
    };
    if word.contains(['~', '$']) { VARIABLE.replace_all(word, value).into_owned() } else { word.to_owned() }
}

fn is_interpreter(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    INTERPRETERS.contains(&name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.'))
}

fn is_code(path: &Path) -> bool {
    let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    let mut start = [0; 4];
    let _ = File::open(path).and_then(|mut file| file.read(&mut start));
    extension.is_some_and(|extension| SCRIPT_EXTENSIONS.contains(&&*extension))
        || start.starts_with(b"#!")
        || matches!(&start, b"\x7fELF" | b"\xcf\xfa\xed\xfe")
}

fn stamp(path: &Path, shown: String, known: &[&FileStamp]) -> io::Result<FileStamp> {
    /// A smaller file is always read, since it can be written twice within one tick of the file system's clock.
    const WORTH_SKIPPING: u64 = 1 << 20;
    let file = File::open(path)?;
    let about = file.metadata()?;
    let seen_as = format!("{} {} {}.{}", about.ino(), about.len(), about.ctime(), about.ctime_nsec());
    if let Some(same) = known.iter().find(|known| known.seen_as == seen_as && about.len() > WORTH_SKIPPING) {
        return Ok(FileStamp { path: shown, hash: same.hash.clone(), seen_as });
    }
    Ok(FileStamp { path: shown, hash: format!("{:032x}", hash_of_all(file)?), seen_as })
}
