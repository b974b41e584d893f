//! Messages of a stream, laid out as the lines of a file so that the same readers take them.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::bytes::{Bytes, Stored};
use super::{Content, Layout, Opener, Source, Syntax, TextLayout};
use crate::delimited::is_whole_rows;
use crate::json::Framing;
use crate::{BadRecord, Error, Format, MAX_RECORD_BYTES, ReadOptions, Reason, TotalsRow};

/// How each message is written.
#[derive(Clone, Debug)]
pub enum Envelope {
    Json,
    /// Rows without a header. `header` is the line that would be theirs.
    Delimited {
        header: String,
        delimiter: u8,
        quotes: bool,
    },
}

/// Where in its stream each record came from.
#[derive(Debug, Default)]
pub(super) struct Offsets {
    /// Each message's position and offset.
    starts: Vec<(u64, u64)>,
    /// Refused messages are not in the content. Their positions count down from the greatest.
    refused: Vec<u64>,
}

impl Offsets {
    pub fn at(&self, position: u64) -> u64 {
        let refused = usize::try_from(u64::MAX - position).ok().and_then(|index| self.refused.get(index));
        let started = || self.starts[..self.starts.partition_point(|&(start, _)| start <= position)].last();
        refused.copied().or_else(|| Some(started()?.1)).unwrap_or(0)
    }
}

/// Some messages of one partition, in order. No message, however broken, affects how another is read.
pub struct Messages {
    name: String,
    envelope: Envelope,
    lines: Vec<u8>,
    offsets: Offsets,
    refused: Vec<BadRecord>,
}

impl Messages {
    /// `capacity` is a guess at their bytes.
    pub fn new(name: String, envelope: Envelope, capacity: usize) -> Self {
        let mut lines = Vec::with_capacity(capacity);
        if let Envelope::Delimited { header, .. } = &envelope {
            lines.extend(header.bytes().chain(*b"\n"));
        }
        Self { name, envelope, lines, offsets: Offsets::default(), refused: Vec::new() }
    }

    pub fn push(&mut self, offset: u64, message: &[u8]) {
        let text = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
        let start = self.lines.len();
        match self.envelope {
            _ if text.len() >= MAX_RECORD_BYTES => return self.refuse(offset, message, "it is over 64 MiB".into()),
            Envelope::Json if memchr::memchr(b'\n', text.trim_ascii()).is_none() => {
                self.lines.extend_from_slice(text.trim_ascii());
            }
            Envelope::Json => {
                let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
                let mut done = 0;
                while let Some(value) = values.next() {
                    if let Err(error) = value {
                        self.lines.truncate(start);
                        return self.refuse(offset, message, format!("the JSON is not valid: {error}"));
                    }
                    // In valid JSON a line break is only ever layout.
                    let value = text[done..values.byte_offset()].trim_ascii();
                    self.lines.extend(value.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }).chain(*b"\n"));
                    done = values.byte_offset();
                }
            }
            Envelope::Delimited { delimiter, quotes: true, .. } if !is_whole_rows(text, delimiter) => {
                return self.refuse(offset, message, Reason::OpenQuote.to_string());
            }
            Envelope::Delimited { .. } => self.lines.extend_from_slice(text),
        }
        self.lines.extend((self.lines[start..].last() != Some(&b'\n')).then_some(b'\n'));
        self.offsets.starts.push((start as u64, offset));
    }

    /// Keeps a message that cannot be read, to be set aside whole.
    pub fn refuse(&mut self, offset: u64, message: &[u8], why: String) {
        let position = u64::MAX - self.refused.len() as u64;
        self.refused.push(BadRecord { position, reason: Reason::Message(why), record: message.to_vec() });
        self.offsets.refused.push(offset);
    }

    /// Refuses every message that has been pushed.
    pub fn refuse_all(&mut self, why: &str) {
        for (start, offset) in std::mem::take(&mut self.offsets.starts).into_iter().rev() {
            let line = self.lines.split_off(start as usize);
            self.refuse(offset, line.trim_ascii_end(), why.to_owned());
        }
    }

    pub fn bytes(&self) -> usize {
        self.lines.len()
    }
}

impl Opener {
    /// Returns the messages that were refused too.
    pub fn open_messages(&self, messages: Messages) -> Result<(Source, Vec<BadRecord>), Error> {
        let Messages { name, envelope, lines, offsets, refused } = messages;
        let record_bytes = (lines.len() / offsets.starts.len().max(1)) as u64;
        let (syntax, data_start) = match envelope {
            Envelope::Json => (Syntax::Json(Framing::Lines), 0),
            // The dialect follows from the header alone, so it is the same whatever a batch holds.
            Envelope::Delimited { header, delimiter, quotes } => {
                let options = ReadOptions {
                    format: Some(Format::Csv),
                    delimiter: Some(delimiter),
                    no_quotes: !quotes,
                    header: Some(true),
                    skip_lines: Some(0),
                    totals_row: Some(TotalsRow::Keep),
                    ..ReadOptions::default()
                };
                let head = lines[..=header.len()].to_vec();
                let layout = TextLayout::detect(&in_memory(head.clone()), head, None, &options, None);
                let layout = layout.map_err(|cause| Error::Read { name: name.clone(), cause })?;
                let layout = layout.map_err(|problem| Error::Input { name: name.clone(), problem })?;
                (layout.syntax, layout.data_start)
            }
        };
        let source = Source {
            name,
            identity: None,
            content: in_memory(lines),
            layout: Layout::Text(TextLayout { syntax, newline: b'\n', data_start, title_lines: 0, record_bytes }),
            date_in_name: None,
            head_hashes: Vec::new(),
            holds_sets: false,
            notes: Vec::new(),
            offsets: Some(Arc::new(offsets)),
        };
        Ok((source, refused))
    }
}

fn in_memory(bytes: Vec<u8>) -> Content {
    Content::plain(Stored::Held(Bytes::in_memory(bytes)))
}
