use std::io::{self, Seek};
use std::path::Path;
use std::time::UNIX_EPOCH;

use rayon::prelude::*;
use shardmill_store::{Child, Store, Upload};
use tempfile::SpooledTempFile;

use super::codec::Summed;
use super::contents::{Member, is_plain_name};
use super::{Compressor, Totals, refuse_link};
use crate::error::failed;
use crate::ranged::{Ranged, sizes};
use crate::{Error, METADATA, Result};

/// A daemon fetches from S3 only this much more than a member's own size.
const MOST_GROWTH: u64 = 2048;
const MEMBERS_AT_ONCE: usize = 32;
/// A compressed member that is larger waits for its turn in a temporary file.
const HELD_BYTES: usize = 2 << 20;

/// The default is what Imhotep's converter uses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Packing {
    pub compressor: Compressor,
    /// An archive file for each member, instead of one for all.
    pub per_file: bool,
}

/// Packs all files of `shard`. The table of contents is written last, so an unfinished sqar has none.
pub fn pack(shard: &dyn Store, sqar: &dyn Store, packing: Packing) -> Result<Totals> {
    let exists = || Error::Exists(sqar.locate("").trim_end_matches('/').to_owned());
    match sizes(sqar)?.get(METADATA) {
        Some(0) => sqar.delete(METADATA)?,
        Some(_) => return Err(exists()),
        None => {}
    }
    let mut members = Vec::new();
    find_members(shard, "", &mut members)?;
    if members.iter().all(|member| member.path != METADATA) {
        return Err(Error::NotFlamdex { shard: shard.locate(""), problem: format!("it has no {METADATA}") });
    }
    let (mut archive, mut number, mut offset): (Option<Box<dyn Upload>>, usize, u64) = (None, 0, 0);
    for group in members.chunks_mut(MEMBERS_AT_ONCE) {
        let compressed = group.par_iter_mut().with_max_len(1).map(|member| compress(shard, member, packing.compressor));
        let compressed = compressed.collect::<Result<Vec<_>>>()?;
        for (member, mut bytes) in group.iter_mut().zip(compressed) {
            (member.archive, member.offset) = (format!("archive{number}.bin"), offset);
            let mut out = archive.take().map_or_else(|| sqar.create(&member.archive), Ok)?;
            offset +=
                io::copy(&mut bytes, &mut out).map_err(failed("write", Path::new(&sqar.locate(&member.archive))))?;
            if packing.per_file {
                out.finish()?;
                (number, offset) = (number + 1, 0);
            } else {
                archive = Some(out);
            }
        }
    }
    archive.map(Upload::finish).transpose()?;
    let contents: String = members.iter().map(Member::to_string).collect();
    if !sqar.put_if_absent(METADATA, contents.as_bytes())? && sqar.get(METADATA)?.is_none_or(|found| found != contents)
    {
        return Err(exists());
    }
    Ok(Totals::of(&members))
}

/// Depth first and by name, because a daemon expects a folder's members to be adjacent.
fn find_members(shard: &dyn Store, folder: &str, members: &mut Vec<Member>) -> Result<()> {
    for child in shard.list(folder)? {
        let path = format!("{folder}{}", child.name());
        if !is_plain_name(child.name()) {
            return Err(Error::MemberName(shard.locate(&path)));
        }
        refuse_link(shard, &path)?;
        match child {
            Child::Folder { .. } => find_members(shard, &format!("{path}/"), members)?,
            Child::File { bytes, modified, .. } => members.push(Member {
                path,
                size: bytes,
                modified_millis: modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
                md5: String::new(),
                offset: 0,
                compressor: Compressor::None,
                archive: String::new(),
            }),
        }
    }
    Ok(())
}

/// Also fills in the member's checksum and compressor.
fn compress(shard: &dyn Store, member: &mut Member, compressor: Compressor) -> Result<SpooledTempFile> {
    let mut input = Summed::new(Ranged::new(shard, &member.path, 0..member.size));
    let mut out = tempfile::spooled_tempfile(HELD_BYTES);
    let mut write = || {
        compressor.compress(&mut input, &mut out)?;
        let length = out.stream_position()?;
        out.rewind().map(|()| length)
    };
    if write().map_err(failed("pack", Path::new(&shard.locate(&member.path))))? > member.size + MOST_GROWTH {
        return compress(shard, member, Compressor::None);
    }
    (member.md5, member.compressor) = (input.hex(), compressor);
    Ok(out)
}
