//! Frames blocks, gives each its place in the file, and ends the file with footer and trailer.

use std::io::{self, Write};

use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::encoding::{Compressor, frame};
use crate::layout::{Extent, FORMAT_VERSION, Footer, MAGIC, Seal, Slot};
use crate::{Error, Result};

/// Large enough that a write's fixed cost vanishes, small enough to be in the processor's cache when it is copied.
const WRITE_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Sink {
    buffer: Vec<u8>,
    written: u64,
    content: u64,
}

impl Sink {
    pub fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Adds a block. An empty body takes no place.
    pub fn block(&mut self, body: &[u8], compressor: &mut Compressor) -> Result<Extent> {
        if body.is_empty() {
            return Ok(Extent::default());
        }
        let offset = self.position();
        let checksum = frame(body, compressor, offset, &mut self.buffer)?;
        self.content = xxh3_64_with_seed(&checksum.to_le_bytes(), self.content);
        let len = u32::try_from(self.position() - offset).map_err(|_| Error::TooLarge("bytes in one value"))?;
        Ok(Extent { offset, len })
    }

    pub fn directory(&mut self, directory: &impl Serialize) -> Result<Extent> {
        self.block(&postcard::to_vec(directory).map_err(io::Error::other)?, &mut Compressor::never())
    }

    pub fn drain_if_full(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.buffer.len() >= WRITE_BYTES {
            out.write_all(&self.buffer)?;
            self.written = self.position();
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self, rows: u32, slots: Vec<Slot>, keys: Extent, out: &mut impl Write) -> Result<Seal> {
        let start = self.buffer.len();
        let footer = self.directory(&Footer { rows, content: self.content, slots, keys })?;
        self.buffer.extend([footer.len.to_le_bytes(), FORMAT_VERSION.to_le_bytes(), MAGIC].as_flattened());
        out.write_all(&self.buffer)?;
        let tail = &self.buffer[start..];
        Ok(Seal { bytes: self.position(), footer_bytes: tail.len() as u32, checksum: xxh3_64(tail) })
    }
}
