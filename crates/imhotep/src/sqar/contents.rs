//! The table of contents: a line of tab-separated columns for each member.

use std::collections::HashSet;
use std::fmt;

use super::Compressor;
use crate::{Error, Result};

pub(super) struct Member {
    pub path: String,
    pub size: u64,
    pub modified_millis: u128,
    pub md5: String,
    pub offset: u64,
    pub compressor: Compressor,
    pub archive: String,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, size, modified_millis, md5, offset, compressor, archive } = self;
        writeln!(f, "{path}\t{size}\t{modified_millis}\t{md5}\t{offset}\t{compressor}\t{archive}")
    }
}

/// Whether it is one step of a path that stays within its folder.
pub(super) fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(|c: char| c.is_control() || c == '/' || c == '\\')
}

pub(super) fn parse(text: &str, file: &str) -> Result<Vec<Member>> {
    let (mut members, mut paths) = (Vec::new(), HashSet::new());
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let wrong = |problem| Error::Line { file: file.to_owned(), line: number, problem };
        let member = parse_line(line).map_err(wrong)?;
        if !paths.insert(member.path.clone()) {
            return Err(wrong(format!("{:?} is listed twice", member.path)));
        }
        members.push(member);
    }
    Ok(members)
}

fn parse_line(line: &str) -> std::result::Result<Member, String> {
    let columns: Vec<&str> = line.trim_end().split('\t').collect();
    let [path, size, _, md5, offset, ref optional @ ..] = columns[..] else {
        return Err("a sqar's table of contents has five to seven tab-separated columns; is this a sqar?".into());
    };
    let archive = optional.get(1).copied().unwrap_or("archive.bin");
    if !path.split('/').all(is_plain_name) {
        return Err(format!("the path {path:?} does not stay within the shard, so the archive is refused"));
    }
    if !is_plain_name(archive) {
        return Err(format!("the archive file {archive:?} is not within the sqar, so the archive is refused"));
    }
    let number = |text: &str, what: &str| text.parse().map_err(|_| format!("the {what} {text:?} is not a number"));
    Ok(Member {
        path: path.to_owned(),
        size: number(size, "size")?,
        modified_millis: 0,
        md5: md5.to_ascii_lowercase(),
        offset: number(offset, "offset")?,
        compressor: optional.first().map_or(Ok(Compressor::None), |name| name.parse()).map_err(|e| e.to_string())?,
        archive: archive.to_owned(),
    })
}
