//! One input file: what its name says, and its conversion.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;
use shardmill_imhotep::TimeRange;
use shardmill_imhotep::convert::{Block, Converted, Converter, Settings};

use super::error::{Failure, Refusal};
use super::text::{Chunk, Dialect, Reader};
use crate::inbox::Place;

pub struct InputName<'a> {
    /// Without the extensions.
    pub stem: &'a str,
    dialect: Dialect,
    is_gzipped: bool,
}

impl<'a> InputName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let unpacked = name.strip_suffix(".gz");
        let (stem, dialect) = match unpacked.unwrap_or(name).rsplit_once('.')? {
            (stem, "tsv") => (stem, Dialect::Tsv),
            (stem, "csv") => (stem, Dialect::Csv),
            _ => return None,
        };
        Some(Self { stem, dialect, is_gzipped: unpacked.is_some() })
    }

    pub fn range(&self) -> Option<TimeRange> {
        let digits: Vec<char> = self.stem.trim_matches(|character: char| !character.is_ascii_digit()).chars().collect();
        // Any character may stand between two hours, and anything may follow them.
        let range = match digits.get(12..23) {
            Some(end) => digits[..11].iter().chain(&['-']).chain(end).collect::<String>(),
            None => digits.into_iter().collect(),
        };
        TimeRange::parse(&range)
    }

    pub fn convert(&self, place: &Place, path: &str, settings: &Settings) -> Result<Converted, Failure> {
        // A pool thread hands work to the others without a sleep for each chunk.
        rayon::scope(|_| match place {
            Place::Local(root, _) => self.unpack(File::open(root.join(path))?, settings),
            Place::Remote(remote) => self.unpack(remote.download(path)?, settings),
        })
    }

    fn unpack(&self, stored: impl Read + Send, settings: &Settings) -> Result<Converted, Failure> {
        if !self.is_gzipped {
            return convert(Reader::new(stored, self.dialect), settings);
        }
        let unpacked = MultiGzDecoder::new(BufReader::with_capacity(64 << 10, stored));
        let is_damage = |cause: &io::Error| {
            matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
        };
        convert(Reader::new(unpacked, self.dialect), settings).map_err(|failure| match failure {
            Failure::Trouble(cause) if is_damage(&cause) => Refusal::Gzip(cause).into(),
            other => other,
        })
    }
}

/// Reads each chunk while the fields take the one before.
fn convert(mut reader: Reader<impl Read + Send>, settings: &Settings) -> Result<Converted, Failure> {
    let (mut current, mut next) = (Chunk::default(), Chunk::default());
    reader.fill(&mut current)?;
    if current.block().rows.is_empty() {
        return Err(Refusal::NoRows.into());
    }
    let (mut converter, mut header_rows) = (Converter::new(&current.block(), settings)?, 1);
    while !current.block().rows.is_empty() {
        let block = current.block();
        let block = Block { rows: &block.rows[std::mem::take(&mut header_rows)..], ..block };
        let (read, added) = rayon::join(|| reader.fill(&mut next), || converter.add(&block));
        added?;
        read?;
        std::mem::swap(&mut current, &mut next);
    }
    let converted = converter.finish()?;
    if converted.documents == 0 { Err(Refusal::NoRows.into()) } else { Ok(converted) }
}
