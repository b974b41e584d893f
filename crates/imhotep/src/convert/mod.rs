//! The rows of one file as the fields of one shard.
//!
//! The rows come once, a [`Block`] at a time, and the fields take each block in parallel. When they have filled their
//! memory they hand a run to the writer, which merges the runs at the end.

mod block;
mod field;
mod header;
mod integers;
mod terms;
mod time;

use std::collections::HashMap;
use std::path::Path;

pub use block::{Block, Row};
use field::Field;
use rayon::prelude::*;

use crate::{BuiltShard, ShardWriter, TimeRange};

/// No shorter row holds a term that is too long for an index.
const LONG_ROW_BYTES: u32 = 32_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file must be changed.
    #[error("line {line}: {fault}")]
    Input { line: u64, fault: Fault },
    #[error(transparent)]
    Shard(#[from] crate::Error),
    #[error("cannot use a scratch file: {0}")]
    Scratch(#[from] std::io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "the header of column {column} is {header:?}; a name has letters, digits and _, does not start with a digit, \
         and may end in *, **, *| or +"
    )]
    Name { column: usize, header: String },
    #[error("the header {0:?} asks for both integers and tokens under one name; remove the int or the +")]
    IntegerTokens(String),
    #[error("the row has {cells} cells but the header has {columns}; name the others or remove them")]
    TooWide { cells: usize, columns: usize },
    #[error("column {field} is declared int but holds {value:?}; mend the cell or declare the column string")]
    NotAnInteger { field: String, value: String },
    #[error("the time is {0:?}; write seconds or milliseconds since 1970, or an ISO time with its offset")]
    NotATime(String),
    #[error("the row has no time, so no query would find it; give it one")]
    NoTime,
    #[error(
        "the time {value} is outside the range in the file's name, which is in UTC-6 and runs from second {} to {}; \
         widen the range or move the row to another file", .range.start, .range.end
    )]
    OutOfRange { value: String, range: TimeRange },
    #[error("{0}")]
    LongTerm(crate::Error),
    #[error("a shard holds at most {} documents; split the file", i32::MAX)]
    TooManyRows,
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    Int,
    String,
}

pub struct Settings<'a> {
    pub range: TimeRange,
    /// The shard is built in a hidden folder in this one.
    pub folder: &'a Path,
    pub scratch: &'a Path,
    /// How much the fields may hold before they write a run.
    pub run_bytes: usize,
    /// The types in the dataset's other shards. A query reaches a field under one type only, so these are kept
    /// wherever the values allow it.
    pub usual_types: &'a HashMap<String, FieldType>,
}

pub struct Converted {
    pub shard: BuiltShard,
    pub documents: u32,
    pub types: HashMap<String, FieldType>,
    /// The fields whose names were taken, each with the name that it got.
    pub renamed: Vec<(String, String)>,
}

pub struct Converter<'a> {
    settings: &'a Settings<'a>,
    writer: ShardWriter,
    columns: usize,
    fields: Vec<Field>,
    renamed: Vec<(String, String)>,
    documents: u32,
    /// The line of each document that may hold an overlong term.
    long_rows: HashMap<u32, u64>,
}

impl<'a> Converter<'a> {
    /// The header is the block's first row.
    pub fn new(header: &Block, settings: &'a Settings<'a>) -> Result<Self> {
        let row = &header.rows[0];
        let cells: Vec<_> = header.cells(row).map(String::from_utf8_lossy).collect();
        let plan = header::plan(&cells).map_err(|fault| Error::Input { line: row.line, fault })?;
        Ok(Self {
            settings,
            writer: ShardWriter::create(settings.folder)?,
            columns: cells.len(),
            fields: plan.fields.into_iter().map(|field| Field::new(field, settings)).collect(),
            renamed: plan.renamed,
            documents: 0,
            long_rows: HashMap::new(),
        })
    }

    pub fn add(&mut self, block: &Block) -> Result<()> {
        let (first, writer, settings) = (self.documents, &self.writer, self.settings);
        if let Some(row) = block.rows.get((i32::MAX as u32 - first) as usize) {
            return Err(Error::Input { line: row.line, fault: Fault::TooManyRows });
        }
        let long = block.rows.iter().zip(first..).filter(|(row, _)| block.bytes_in(row) > LONG_ROW_BYTES);
        self.long_rows.extend(long.map(|(row, document)| (document, row.line)));

        let too_wide = block.rows.iter().find(|row| {
            row.width as usize > self.columns && block.cells(row).skip(self.columns).any(|cell| !cell.is_empty())
        });
        let too_wide = too_wide.map(|row| Error::Input {
            line: row.line,
            fault: Fault::TooWide { cells: row.width as usize, columns: self.columns },
        });
        let add = |field: &mut Field| field.add(block, first, writer, settings).err();
        let errors: Vec<_> = self.fields.par_iter_mut().with_max_len(1).filter_map(add).collect();
        let line = |error: &Error| if let Error::Input { line, .. } = error { *line } else { 0 };
        if let Some(earliest) = too_wide.into_iter().chain(errors).min_by_key(line) {
            return Err(with_line(earliest, &self.long_rows));
        }

        self.documents += block.rows.len() as u32;
        if self.fields.iter().map(Field::heap_bytes).sum::<usize>() > settings.run_bytes {
            let spilled =
                self.fields.par_iter_mut().with_max_len(1).try_for_each(|field| field.spill(writer, settings));
            spilled.map_err(|error| with_line(error, &self.long_rows))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Converted> {
        let Self { mut fields, writer, settings, documents, renamed, long_rows, .. } = self;
        // The largest go first, so that the threads end together.
        fields.sort_by_key(|field| std::cmp::Reverse(field.heap_bytes()));
        let finished = fields.into_iter().par_bridge().filter_map(|field| field.finish(&writer, settings).transpose());
        let types = finished.collect::<Result<_>>().map_err(|error| with_line(error, &long_rows))?;
        let shard = writer.finish(documents).map_err(|error| with_line(error.into(), &long_rows))?;
        Ok(Converted { shard, documents, types, renamed })
    }
}

fn with_line(error: Error, long_rows: &HashMap<u32, u64>) -> Error {
    match error {
        Error::Shard(long @ crate::Error::LongTerm { document, .. }) => {
            Error::Input { line: long_rows.get(&document).copied().unwrap_or(1), fault: Fault::LongTerm(long) }
        }
        other => other,
    }
}

/// The start of a cell, for a message.
fn shown(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell).chars().take(60).collect()
}
