//! A sqar: a folder of archive files that hold a shard's files, each compressed alone, and a table of contents.

mod codec;
mod contents;
mod pack;
mod unpack;

pub use codec::Compressor;
pub use pack::{Packing, pack};
use shardmill_store::Store;
pub(crate) use unpack::extract;
pub use unpack::unpack;

use crate::{Error, Result};

/// What was packed or unpacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Totals {
    pub files: u64,
    /// Without compression.
    pub bytes: u64,
}

impl Totals {
    fn of(members: &[contents::Member]) -> Self {
        Self { files: members.len() as u64, bytes: members.iter().map(|member| member.size).sum() }
    }
}

/// Whether it is `archive.bin` or `archiveN.bin`.
pub fn is_archive_name(file: &str) -> bool {
    let number = file.strip_prefix("archive").and_then(|rest| rest.strip_suffix(".bin"));
    number.is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
}

fn refuse_link(store: &dyn Store, path: &str) -> Result<()> {
    let located = store.locate(path);
    if !store.is_remote() && std::path::Path::new(&located).is_symlink() { Err(Error::Link(located)) } else { Ok(()) }
}
