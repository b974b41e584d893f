//! A source, opened: its bytes can be read again and again, and its format is known.

mod bytes;
mod content;
mod digest;
mod http;
mod imhotep;
mod layout;
mod location;
mod messages;
mod opener;
mod portable;
mod spool;
mod table;

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

pub(crate) use bytes::{Bytes, read_fully};
pub(crate) use content::{Content, skip};
pub use digest::Digest;
pub(crate) use digest::{Digesting, PAGE};
pub use imhotep::gather_shards;
pub(crate) use layout::{Syntax, TextLayout};
pub use location::Location;
pub use messages::{Envelope, Messages};
pub use opener::Opener;
pub use portable::{PortableSource, hash_of_all};
use shardmill_schema::ColumnType;
pub use spool::Spool;
pub use table::{Table, TableWriter};

use crate::columnar::{Columnar, leaves};
use crate::json::Framing;
use crate::lines::ACCESS_LOG_COLUMNS;
use crate::{Error, Part};

const HEAD_BYTES: usize = 64 << 10;
/// A usual ratio for text, to plan with until the real one shows.
const ASSUMED_COMPRESSION: u64 = 6;

/// The digest of a source's first bytes, and the byte that follows them unless the source ends there.
pub type Prefix = (Digest, Option<u8>);

#[derive(Clone, Debug)]
pub(crate) enum Layout {
    Text(TextLayout),
    Columnar(Columnar),
}

#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    identity: Option<String>,
    pub(crate) content: Content,
    pub(crate) layout: Layout,
    /// The value of the column that [`ReadOptions::time_from_name`] adds.
    pub(crate) date_in_name: Option<String>,
    head_hashes: Vec<u64>,
    /// If its records are messages.
    offsets: Option<Arc<messages::Offsets>>,
    /// Its cells are sets of terms, so that one value may stand for a list of one.
    pub(crate) holds_sets: bool,
    notes: Vec<String>,
}

impl Source {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What was left out or renamed in opening it.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// See [`Location::identity`].
    pub fn identity(&self) -> Option<&str> {
        self.identity.as_deref()
    }

    /// Hashes of its first 1, 2, 4 and so on bytes. If it begins with another source's content,
    /// the last of that one's hashes is among these.
    pub fn head_hashes(&self) -> &[u64] {
        &self.head_hashes
    }

    /// As it lies on disk or came over the wire.
    pub fn stored_bytes(&self) -> u64 {
        self.content.stored.len()
    }

    /// About how many bytes of text reading it amounts to.
    pub fn work(&self) -> u64 {
        match &self.layout {
            Layout::Columnar(columnar) => columnar.work(),
            Layout::Text(_) => {
                let ratio = if self.content.compression.is_some() { ASSUMED_COMPRESSION } else { 1 };
                self.content.seekable_len().unwrap_or(self.stored_bytes() * ratio)
            }
        }
    }

    /// About how much of [`Self::work`] each row is.
    pub fn work_per_row(&self) -> u64 {
        match &self.layout {
            Layout::Columnar(columnar) => columnar.work() / columnar.rows().max(1),
            Layout::Text(text) => text.record_bytes,
        }
        .max(1)
    }

    /// The end of its positions, which count bytes in text and rows otherwise. `None` if it can
    /// only be read whole until it is [unpacked](Opener::unpack), after which this is an estimate.
    pub fn extent(&self) -> Option<u64> {
        match &self.layout {
            Layout::Columnar(columnar) => Some(columnar.rows()),
            Layout::Text(_) => self.content.seekable_len(),
        }
    }

    /// A position near `wanted` at which a part may begin.
    pub fn boundary_near(&self, wanted: u64, tolerance: u64) -> u64 {
        match &self.layout {
            Layout::Columnar(columnar) => columnar.boundary_near(wanted, tolerance),
            Layout::Text(_) => wanted / PAGE * PAGE,
        }
    }

    /// Everything from the record at `position` on, as one part. `index` is this source's in its job.
    pub fn part_from(&self, index: usize, position: u64) -> Part {
        let first_record = match &self.layout {
            Layout::Columnar(_) => position,
            Layout::Text(text) => position.max(text.data_start),
        };
        Part { source: index, range: self.boundary_near(position, 0)..u64::MAX, first_record: Some(first_record) }
    }

    /// Whether more records can be added at its end, as to a log.
    pub fn can_grow(&self) -> bool {
        matches!(&self.layout, Layout::Text(text) if !matches!(text.syntax, Syntax::Json(Framing::Series { in_array: true, .. })))
    }

    /// What [`Self::lines_at`] counts.
    pub fn unit(&self) -> &'static str {
        match self.offsets {
            Some(_) => "offset",
            None if self.is_text() => "line",
            None => "row",
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.layout, Layout::Text(_))
    }

    /// Lines above the header that were found to be titles.
    pub fn title_lines(&self) -> usize {
        if let Layout::Text(text) = &self.layout { text.title_lines } else { 0 }
    }

    /// A delimited file's header, as written.
    pub fn header(&self) -> Option<String> {
        let Layout::Text(TextLayout { syntax: Syntax::Delimited(dialect), .. }) = &self.layout else { return None };
        Some(String::from_utf8_lossy(dialect.header.as_ref()?).into_owned())
    }

    /// The columns that it can have. In JSON, only reading shows them.
    pub fn column_names(&self) -> Option<Vec<String>> {
        Some(match &self.layout {
            Layout::Text(text) => match &text.syntax {
                Syntax::Delimited(dialect) => dialect.names.clone(),
                Syntax::AccessLog => ACCESS_LOG_COLUMNS.map(str::to_owned).into(),
                Syntax::Pattern(pattern) => pattern.names().map(str::to_owned).collect(),
                Syntax::Json(_) => return None,
            },
            Layout::Columnar(columnar) => leaves(&columnar.schema).into_iter().map(|leaf| leaf.name).collect(),
        })
    }

    pub(crate) fn native_types(&self) -> Vec<(String, ColumnType)> {
        if let Layout::Columnar(columnar) = &self.layout { columnar.types() } else { Vec::new() }
    }

    /// Whether nothing has written to its file since it was opened.
    pub fn is_untouched(&self) -> bool {
        self.content.stored.is_untouched()
    }

    pub fn has_grown(&self) -> bool {
        self.content.stored.has_grown()
    }

    /// The digest of all its content, and those of its prefixes of these ascending lengths.
    pub fn digests(&self, prefixes: &[u64]) -> Result<(Digest, Vec<Prefix>), Error> {
        let read = || {
            let mut input = Digesting::new(self.content.read_from(0)?, 0..u64::MAX);
            let mut found: Vec<Prefix> = Vec::new();
            for (index, &len) in prefixes.iter().enumerate() {
                if index > 0 && prefixes[index - 1] == len {
                    found.push(found[index - 1]);
                    continue;
                }
                let read_so_far = input.digest().bytes;
                skip(&mut input, len.saturating_sub(read_so_far))?;
                let (digest, mut next) = (input.digest(), [0]);
                found.push((digest, (input.read(&mut next)? == 1).then_some(next[0])));
            }
            skip(&mut input, u64::MAX)?;
            Ok((input.digest(), found))
        };
        read().map_err(|cause| self.unreadable(cause))
    }

    /// The line, from 1, of each ascending position; in a format without lines, the row; of messages, the offset.
    ///
    /// Lines are counted here, when a message needs one, and cost a clean load nothing.
    pub fn lines_at(&self, positions: &[u64]) -> Result<Vec<u64>, Error> {
        if let Some(offsets) = &self.offsets {
            return Ok(positions.iter().map(|&position| offsets.at(position)).collect());
        }
        let Layout::Text(text) = &self.layout else { return Ok(positions.iter().map(|row| row + 1).collect()) };
        let read = || {
            let mut input = BufReader::with_capacity(HEAD_BYTES, self.content.read_from(0)?);
            let mut counted: Range<u64> = 0..0;
            let mut line = 1;
            let mut line_at = |position: u64| {
                counted.end = position;
                while !counted.is_empty() && !input.fill_buf()?.is_empty() {
                    let len = input.buffer().len().min((counted.end - counted.start) as usize);
                    line += memchr::memchr_iter(text.newline, &input.buffer()[..len]).count() as u64;
                    counted.start += len as u64;
                    input.consume(len);
                }
                Ok(line)
            };
            positions.iter().map(|&position| line_at(position)).collect::<io::Result<_>>()
        };
        read().map_err(|cause| self.unreadable(cause))
    }

    pub(crate) fn unreadable(&self, cause: io::Error) -> Error {
        Error::Read { name: self.name.clone(), cause }
    }
}
