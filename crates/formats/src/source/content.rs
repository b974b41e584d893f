//! A source's content: its stored bytes, decompressed and in UTF-8.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{DecoderResult, Encoding};

use super::bytes::Stored;
use super::spool::{Spool, Unpacking};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Compression {
    /// By content alone, because browsers and proxies unpack files without renaming them.
    pub fn detect(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..] | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, ..] => {
                Some(Self::Bzip2)
            }
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            _ => None,
        }
    }

    pub fn of_extension(extension: &str) -> Option<Self> {
        match extension {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "bz2" => Some(Self::Bzip2),
            "xz" => Some(Self::Xz),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
        }
    }

    /// Reads all members or frames, and fails if the last is cut.
    fn decoder(self, input: impl Read + Send + 'static) -> io::Result<Reader> {
        let input = BufReader::with_capacity(64 << 10, input);
        let inner: Reader = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(input)),
        };
        Ok(Box::new(Decompressed { inner, compression: self }))
    }
}

pub(crate) type Reader = Box<dyn Read + Send>;

struct Decompressed {
    inner: Reader,
    compression: Compression,
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => {
                let advice =
                    format!("its {} data is cut short or damaged ({error}); get a whole copy", self.compression.name());
                io::Error::new(io::ErrorKind::InvalidData, advice)
            }
        })
    }
}

/// Decodes to UTF-8. A malformed sequence becomes a byte that UTF-8 never holds, so that its line is
/// refused like any other that is not text, instead of being stored with a replacement character.
struct Transcoded {
    input: BufReader<Reader>,
    decoder: encoding_rs::Decoder,
    decoded: io::Cursor<Vec<u8>>,
    finished: bool,
}

impl Read for Transcoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && !self.finished {
            let input = self.input.fill_buf()?;
            let output = self.decoded.get_mut();
            output.resize(input.len() * 3 + 16, 0);
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(input, output, input.is_empty());
            output.truncate(written);
            output.extend(matches!(result, DecoderResult::Malformed(..)).then_some(0xff));
            self.finished = input.is_empty();
            self.input.consume(read);
            self.decoded.set_position(0);
        }
        self.decoded.read(buffer)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Content {
    pub stored: Stored,
    pub compression: Option<Compression>,
    /// `None` for UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// The decoded bytes, and about how many they will be.
    unpacking: Option<(Arc<Unpacking>, u64)>,
}

/// Counts the bytes that pass.
struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| _ = self.1.fetch_add(len as u64, Ordering::Relaxed))
    }
}

impl Content {
    pub fn plain(stored: Stored) -> Self {
        Self { stored, compression: None, encoding: None, unpacking: None }
    }

    pub fn is_plain(&self) -> bool {
        self.compression.is_none() && self.encoding.is_none()
    }

    /// `None` while it would take decoding to find out.
    pub fn len(&self) -> Option<u64> {
        if self.is_plain() { Some(self.stored.len()) } else { self.unpacking.as_ref()?.0.len() }
    }

    /// Its length or an estimate, if reading can begin anywhere.
    pub fn seekable_len(&self) -> Option<u64> {
        match &self.unpacking {
            Some((_, estimate)) => Some(*estimate),
            None => self.len(),
        }
    }

    /// The same content, kept in the spool as it is decoded.
    pub fn unpacking(&self, spool: Arc<Spool>) -> io::Result<Self> {
        const SAMPLE: u64 = 2 << 20;
        let consumed = Arc::new(AtomicU64::new(0));
        let stream = Unpacking::new(spool, self.decoded(Counted(self.stored.stream_from(0)?, consumed.clone()))?);
        let ratio = stream.draw(SAMPLE)? as f64 / consumed.load(Ordering::Relaxed).max(1) as f64;
        // A part beyond the end costs nothing, but whatever lies beyond the estimate falls to one task.
        let estimate = stream.len().unwrap_or((self.stored.len() as f64 * ratio * 1.15) as u64);
        Ok(Self { unpacking: Some((stream, estimate)), ..self.clone() })
    }

    pub fn read_from(&self, position: u64) -> io::Result<Reader> {
        if let Some((stream, _)) = &self.unpacking {
            return Ok(Box::new(stream.clone().read_from(position)));
        }
        if self.is_plain() {
            return self.stored.stream_from(position);
        }
        let mut reader = self.decoded(self.stored.stream_from(0)?)?;
        skip(&mut reader, position)?;
        Ok(reader)
    }

    fn decoded(&self, stored: impl Read + Send + 'static) -> io::Result<Reader> {
        let reader = match self.compression {
            Some(compression) => compression.decoder(stored)?,
            None => Box::new(stored),
        };
        let Some(encoding) = self.encoding else { return Ok(reader) };
        let (input, decoder) = (BufReader::new(reader), encoding.new_decoder());
        Ok(Box::new(Transcoded { input, decoder, decoded: io::Cursor::default(), finished: false }))
    }

    /// Up to `len` bytes from the start.
    pub fn head(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut head = vec![0; self.len().map_or(len, |all| all.min(len as u64) as usize)];
        let len = super::bytes::read_fully(&mut self.read_from(0)?, &mut head)?;
        head.truncate(len);
        Ok(head)
    }
}

/// Passes over up to `count` bytes, and returns how many there were.
pub(crate) fn skip(reader: &mut impl Read, count: u64) -> io::Result<u64> {
    let capacity = count.min(256 << 10) as usize;
    io::copy(&mut BufReader::with_capacity(capacity, reader.take(count)), &mut io::sink())
}
