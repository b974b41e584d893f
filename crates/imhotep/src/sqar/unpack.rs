use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use rayon::prelude::*;
use shardmill_store::Store;

use super::codec::Summed;
use super::contents::{self, Member};
use super::{Totals, refuse_link};
use crate::error::failed;
use crate::ranged::{Ranged, Sizes, read_text, sizes};
use crate::staged::parent;
use crate::{BuiltShard, Error, METADATA, Result};

/// Makes `folder`, which must not exist, once every member has been checked.
pub fn unpack(sqar: &dyn Store, folder: &Path) -> Result<Totals> {
    if folder.symlink_metadata().is_ok() {
        return Err(Error::Exists(folder.display().to_string()));
    }
    let archive = Archive::open(sqar)?;
    archive.extract(parent(folder))?.publish(folder)?;
    Ok(Totals::of(&archive.members))
}

/// Unpacks into a hidden folder within `scratch`.
pub(crate) fn extract(sqar: &dyn Store, scratch: &Path) -> Result<BuiltShard> {
    Archive::open(sqar)?.extract(scratch)
}

struct Archive<'a> {
    sqar: &'a dyn Store,
    sizes: Sizes,
    members: Vec<Member>,
}

impl<'a> Archive<'a> {
    fn open(sqar: &'a dyn Store) -> Result<Self> {
        let sizes = sizes(sqar)?;
        refuse_link(sqar, METADATA)?;
        let text = read_text(sqar, METADATA, sizes.get(METADATA).copied().unwrap_or(0))?;
        let members = contents::parse(&text, &sqar.locate(METADATA))?;
        if members.is_empty() {
            return Err(Error::Unfinished(sqar.locate("").trim_end_matches('/').to_owned()));
        }
        Ok(Self { sqar, sizes, members })
    }

    /// The folder is new and gets only plain files, so no link in it can lead a path astray.
    fn extract(&self, scratch: &Path) -> Result<BuiltShard> {
        let shard = BuiltShard::create(scratch)?;
        let starts: BTreeSet<(&str, u64)> =
            self.members.iter().map(|member| (&*member.archive, member.offset)).collect();
        let extracted = self.members.par_iter().map(|member| {
            let after = starts.range((&*member.archive, member.offset)..).nth(1);
            let end = after.filter(|(archive, _)| *archive == member.archive).map_or(u64::MAX, |&(_, start)| start);
            self.extract_member(member, end, &shard.path().join(&member.path))
        });
        // Collected, so that it is always the first fault that is reported.
        extracted.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
        Ok(shard)
    }

    /// `end` is where the next member begins, which spares a remote read the bytes beyond.
    fn extract_member(&self, member: &Member, end: u64, path: &Path) -> Result<()> {
        let Member { archive, offset, size, .. } = member;
        let damaged = |problem: &str| Error::Damaged {
            file: self.sqar.locate(archive),
            offset: *offset,
            problem: format!("the member {} {problem}", member.path),
        };
        refuse_link(self.sqar, archive)?;
        let archive_size = self.sizes.get(archive).ok_or_else(|| damaged("is lost, because that file is missing"))?;
        let stored = Ranged::new(self.sqar, archive, *offset..end.min(*archive_size).max(*offset));
        let mut input = Summed::new(member.compressor.decompress(stored).take(*size));
        let create = fs::create_dir_all(parent(path)).and_then(|()| File::create_new(path));
        let mut out = create.map_err(failed("create", path))?;
        let (mut buffer, mut written) = (vec![0; 64 << 10], 0);
        while written < *size {
            let len = match input.read(&mut buffer) {
                Ok(0) => return Err(damaged("is cut short")),
                Ok(len) => len,
                Err(cause) => {
                    let undecodable = |cause| damaged(&format!("cannot be decompressed ({cause})"));
                    return Err(cause.downcast().map_or_else(undecodable, Error::Store));
                }
            };
            out.write_all(&buffer[..len]).map_err(failed("write", path))?;
            written += len as u64;
        }
        if input.hex() == member.md5 { Ok(()) } else { Err(damaged("does not have the MD5 that is listed")) }
    }
}
