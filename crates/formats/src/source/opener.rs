//! Finds a source's compression, encoding and format from its name and its first bytes.

use std::io::{self, Read};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use super::bytes::Stored;
use super::content::Compression;
use super::location::Extension;
use super::{Content, HEAD_BYTES, Layout, Location, Source, Spool, TextLayout};
use crate::columnar::Columnar;
use crate::lines::Pattern;
use crate::{Error, Format, Problem, ReadOptions};

/// The longest start of a source that is hashed to look it up.
const LONGEST_KEY: usize = 4096;

/// Opens sources under one set of options.
pub struct Opener {
    pub(super) options: ReadOptions,
    pattern: Option<Pattern>,
    encoding: &'static Encoding,
    pub(super) spool: Arc<Spool>,
    reads_in_place: bool,
}

impl Opener {
    pub fn new(options: ReadOptions, spool: Arc<Spool>) -> Result<Self, Error> {
        // Splitting inside a character would hand Arrow text that is not UTF-8.
        if matches!(options.delimiter, Some(0 | b'"' | b'\r' | b'\n' | 0x80..)) {
            return Err(Error::Delimiter);
        }
        let pattern = options.pattern.as_deref().map(Pattern::new).transpose()?;
        let encoding = match &options.encoding {
            Some(label) => Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or_else(|| Error::UnknownEncoding(label.clone()))?,
            None => UTF_8,
        };
        Ok(Self { options, pattern, encoding, spool, reads_in_place: false })
    }

    /// Leaves files in S3 and HDFS there, for a job whose tasks each read a part on another machine.
    pub fn reading_in_place(self) -> Self {
        Self { reads_in_place: true, ..self }
    }

    pub fn options(&self) -> &ReadOptions {
        &self.options
    }

    /// Reads the head of a file, but all of a pipe or a URL.
    pub fn open(&self, location: &Location) -> Result<Source, Error> {
        let mut notes = Vec::new();
        let fetch = || match location.fetch(&self.spool, &mut notes)? {
            Stored::Remote(file) if !self.reads_in_place => self.spool.store(file.read_from(0)?).map(Stored::Held),
            stored => Ok(stored),
        };
        let source = self.open_with(location, self.options.format, fetch)?;
        Ok(Source { notes, ..source })
    }

    /// Reads `text` as if it were the content of a file of this name.
    pub fn open_text(&self, name: &str, text: &str) -> Result<Source, Error> {
        self.open_with(&Location::File(name.into()), self.options.format, || {
            self.spool.store(text.as_bytes()).map(Stored::Held)
        })
    }

    pub(super) fn open_with(
        &self,
        location: &Location,
        format: Option<Format>,
        fetch: impl FnOnce() -> io::Result<Stored>,
    ) -> Result<Source, Error> {
        let name = location.name();
        let unreadable = |cause| Error::Read { name: name.clone(), cause };
        let faulty = |problem| Error::Input { name: name.clone(), problem };
        let (extension, named_compression) = location.extensions();
        let date_in_name =
            self.options.time_from_name.as_ref().map(|_| location.date_in_name().ok_or(Problem::NoDateInName));
        let date_in_name = date_in_name.transpose().map_err(faulty)?;

        let mut content = Content::plain(fetch().map_err(unreadable)?);
        let mut head = content.head(HEAD_BYTES).map_err(unreadable)?;
        content.compression = Compression::detect(&head);
        if content.compression.is_some() {
            head = content.head(HEAD_BYTES).map_err(unreadable)?;
        } else if let Some(compression) = named_compression.filter(|_| head.len() < 6) {
            return Err(faulty(Problem::Damaged {
                format: compression.name().into(),
                detail: "it is cut short".into(),
            }));
        }

        let named =
            extension.and_then(|extension| if let Extension::Of(format) = extension { Some(format) } else { None });
        let holds_sets = matches!(location, Location::Imhotep { .. });
        let layout = match format.filter(|_| !holds_sets).or(Columnar::detect(&head)).or(named) {
            Some(format @ (Format::Parquet | Format::Arrow)) => {
                if !content.is_plain() {
                    content = content.read_from(0).and_then(|input| self.spooled(input)).map_err(unreadable)?;
                }
                Layout::Columnar(Columnar::open(format, content.stored.open().map_err(unreadable)?).map_err(faulty)?)
            }
            _ => {
                let encoding = Encoding::for_bom(&head).map_or(self.encoding, |(encoding, _)| encoding);
                if encoding != UTF_8 {
                    content.encoding = Some(encoding);
                    head = content.head(HEAD_BYTES).map_err(unreadable)?;
                }
                let layout =
                    TextLayout::detect(&content, head.clone(), extension, &self.options, self.pattern.as_ref());
                Layout::Text(layout.map_err(unreadable)?.map_err(faulty)?)
            }
        };
        // The same rows under another day's name are other data.
        let seed = xxhash_rust::xxh3::xxh3_64(date_in_name.as_deref().unwrap_or_default().as_bytes());
        let lengths = (0..).map(|power| 1 << power).take_while(|&len| len <= head.len().min(LONGEST_KEY));
        let head_hashes = lengths.map(|len| xxhash_rust::xxh3::xxh3_64_with_seed(&head[..len], seed)).collect();
        Ok(Source {
            identity: location.identity(),
            name,
            content,
            layout,
            date_in_name,
            head_hashes,
            offsets: None,
            holds_sets,
            notes: Vec::new(),
        })
    }

    /// Keeps an Arrow IPC stream as a source.
    pub fn open_arrow(&self, name: String, stream: &[u8]) -> Result<Source, Error> {
        let unreadable = |cause| Error::Read { name: name.clone(), cause };
        let content = self.spooled(stream).map_err(unreadable)?;
        let columnar = Columnar::open(Format::Arrow, content.stored.open().map_err(unreadable)?);
        let layout = Layout::Columnar(columnar.map_err(|problem| Error::Input { name: name.clone(), problem })?);
        Ok(Source {
            name,
            identity: None,
            content,
            layout,
            date_in_name: None,
            head_hashes: Vec::new(),
            offsets: None,
            holds_sets: false,
            notes: Vec::new(),
        })
    }

    /// Has a compressed source pass through the spool, so that it can be read in parts.
    pub fn unpack(&self, source: &Source) -> Result<Source, Error> {
        let content = source.content.unpacking(self.spool.clone()).map_err(|cause| source.unreadable(cause))?;
        Ok(Source { content, ..source.clone() })
    }

    fn spooled(&self, input: impl Read) -> io::Result<Content> {
        Ok(Content::plain(Stored::Held(self.spool.store(input)?)))
    }
}
