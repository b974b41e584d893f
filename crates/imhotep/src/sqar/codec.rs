//! The three ways in which a member is stored.

use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::str::FromStr;

use flate2::{Compression, GzBuilder};
use md5::{Digest, Md5};

/// What Hadoop's writer puts in a block, and so what its reader has room for.
const SNAPPY_BLOCK: u64 = 217_088;
/// Snappy cannot shrink anything by more.
const SNAPPY_BEST_RATIO: usize = 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compressor {
    #[default]
    Gzip,
    None,
    Snappy,
}

#[derive(Debug, thiserror::Error)]
#[error("the compressor {0:?} is not gzip, none or snappy")]
pub struct UnknownCompressor(String);

impl FromStr for Compressor {
    type Err = UnknownCompressor;

    fn from_str(name: &str) -> Result<Self, UnknownCompressor> {
        let mut all = [Self::Gzip, Self::None, Self::Snappy].into_iter();
        all.find(|known| known.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| UnknownCompressor(name.into()))
    }
}

impl fmt::Display for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::None => "none",
            Self::Snappy => "snappy",
        })
    }
}

impl Compressor {
    pub(super) fn compress(self, input: &mut impl Read, mut out: impl Write) -> io::Result<()> {
        match self {
            Self::None => io::copy(input, &mut out).map(drop),
            Self::Gzip => {
                let mut encoder = GzBuilder::new().operating_system(0).write(out, Compression::new(6));
                io::copy(input, &mut encoder)?;
                encoder.finish().map(drop)
            }
            Self::Snappy => {
                let (mut encoder, mut block, mut is_empty) = (snap::raw::Encoder::new(), Vec::new(), true);
                while input.take(SNAPPY_BLOCK).read_to_end(&mut block)? > 0 {
                    let chunk = encoder.compress_vec(&block)?;
                    out.write_all([block.len(), chunk.len()].map(|len| (len as u32).to_be_bytes()).as_flattened())?;
                    out.write_all(&chunk)?;
                    block.clear();
                    is_empty = false;
                }
                if is_empty { out.write_all(&[0; 4]) } else { Ok(()) }
            }
        }
    }

    /// The caller must stop at the member's size, because the next member may follow.
    pub(super) fn decompress<'a>(self, input: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(input)),
            Self::Snappy => Box::new(SnappyBlocks { input, left_in_block: 0, chunk: io::Cursor::default() }),
        }
    }
}

/// Hadoop's framing: a block's size, and then chunks, each with its compressed length.
struct SnappyBlocks<R> {
    input: R,
    left_in_block: usize,
    chunk: io::Cursor<Vec<u8>>,
}

impl<R: Read> SnappyBlocks<R> {
    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.input.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes) as usize)
    }
}

impl<R: Read> Read for SnappyBlocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.fill_buf()?.is_empty() {
            while self.left_in_block == 0 {
                self.left_in_block = self.length()?;
            }
            let (length, mut compressed) = (self.length()?, Vec::new());
            self.input.by_ref().take(length as u64).read_to_end(&mut compressed)?;
            let size = snap::raw::decompress_len(&compressed)?;
            if size > self.left_in_block.min(compressed.len() * SNAPPY_BEST_RATIO) {
                return Err(io::Error::other("a Snappy chunk claims an impossible size"));
            }
            self.left_in_block -= size;
            self.chunk = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&compressed)?);
        }
        self.chunk.read(buffer)
    }
}

/// Passes bytes through and takes their MD5.
pub(super) struct Summed<R> {
    input: R,
    md5: Md5,
}

impl<R> Summed<R> {
    pub fn new(input: R) -> Self {
        Self { input, md5: Md5::new() }
    }

    pub fn hex(self) -> String {
        self.md5.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&len| self.md5.update(&buffer[..len]))
    }
}
