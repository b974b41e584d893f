//! The read loop of every text format: fill a buffer, find its records, convert their cells.

use std::io::{self, Read};

use super::{BadRecord, BadRows, Batch, BatchColumn, Decoder, Fate, Input, OpenRecord, Part, PartReport, Place};
use crate::block::{Block, PADDING, Scanner, Span, Window};
use crate::infer::{Origin, Text};
use crate::source::{Digesting, TextLayout, read_fully, skip};
use crate::{Error, MAX_RECORD_BYTES, Problem, Reason, Source};

/// A block, its index of cells and the arrays made from it should all stay in the processor's cache.
const USUAL_BLOCK: usize = 256 << 10;
const LARGEST_BLOCK: usize = 8 << 20;
/// With fewer rows in a block, the fixed cost of each of its columns shows.
const FEWEST_ROWS: usize = 256;

/// The bytes of a source from `position` on, as far as they have been read.
struct ReadAhead<R> {
    input: R,
    /// Longer than `len`: what is beyond is left over from earlier blocks, so it need not be zeroed again.
    bytes: Vec<u8>,
    len: usize,
    position: u64,
    at_end: bool,
}

impl<R: Read> ReadAhead<R> {
    /// Reads until `wanted` bytes are in hand, and pads them.
    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        let wanted = if self.at_end { self.len } else { wanted.max(self.len) };
        self.bytes.resize(wanted + PADDING, 0);
        self.len += read_fully(&mut self.input, &mut self.bytes[self.len..wanted])?;
        self.at_end |= self.len < wanted;
        self.bytes.truncate(self.len + PADDING);
        self.bytes[self.len..].fill(0);
        Ok(())
    }

    fn window(&self, part: &Part) -> Window<'_> {
        let stop = usize::try_from(part.range.end.saturating_sub(self.position)).unwrap_or(usize::MAX);
        Window { padded: &self.bytes, is_last: self.at_end, stop }
    }

    fn advance(&mut self, count: usize) {
        self.bytes.copy_within(count..self.len, 0);
        self.len -= count;
        self.position += count as u64;
    }

    /// The next size to try when the bytes in hand hold no whole record.
    fn doubled(&self) -> Result<usize, (u64, Problem)> {
        let most = MAX_RECORD_BYTES + "\r\n".len();
        if self.len >= most { Err((self.position, Problem::RecordTooLong)) } else { Ok((self.len * 2).min(most)) }
    }
}

/// Why the loop ended before the part did.
enum Halt<E> {
    Problem((u64, Problem)),
    Read(io::Error),
    Sink(E),
}

impl<E> From<(u64, Problem)> for Halt<E> {
    fn from(problem: (u64, Problem)) -> Self {
        Self::Problem(problem)
    }
}

impl<E> From<io::Error> for Halt<E> {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

impl Decoder<'_> {
    pub(super) fn read_text<E: From<Error>>(
        &mut self,
        source: &Source,
        layout: &TextLayout,
        part: &Part,
        sink: &mut dyn FnMut(Batch) -> Result<(), E>,
    ) -> Result<PartReport, E> {
        let input = source.content.read_from(part.range.start).map_err(|cause| source.unreadable(cause))?;
        let digested_end = if self.digests { part.range.end } else { part.range.start };
        let input = Digesting::new(input, part.range.start..digested_end);
        let mut ahead = ReadAhead { input, bytes: Vec::new(), len: 0, position: part.range.start, at_end: false };
        let mut report = PartReport::default();
        match self.read_blocks(source, layout, part, &mut ahead, &mut report, sink) {
            Ok(()) => {}
            Err(Halt::Problem(problem)) => report.problem = Some(problem),
            Err(Halt::Read(cause)) => return Err(source.unreadable(cause).into()),
            Err(Halt::Sink(error)) => return Err(error),
        }
        report.tally.digest = ahead.input.digest();
        Ok(PartReport { next_record: ahead.position, ..report })
    }

    fn read_blocks<E>(
        &mut self,
        source: &Source,
        layout: &TextLayout,
        part: &Part,
        ahead: &mut ReadAhead<impl Read>,
        report: &mut PartReport,
        sink: &mut dyn FnMut(Batch) -> Result<(), E>,
    ) -> Result<(), Halt<E>> {
        let known = self.known;
        let keep_whole = |path: &str| known.keeps_whole(path);
        let (mut scanner, mut block) = layout.scanner(self.options, &keep_whole, known.roles());
        find_first_record(part, ahead, scanner.as_mut())?;
        // A part that was planned by an estimate may lie beyond the end.
        if let Some(len) = source.content.len().filter(|&len| len < ahead.position) {
            (ahead.position, ahead.at_end) = (len, true);
        }
        report.first_record = ahead.position;

        // A small file gets a small buffer, with one byte more to show where the file ends.
        let all = source.content.len().map_or(usize::MAX, |len| usize::try_from(len + 1).unwrap_or(usize::MAX));
        let usual = (layout.record_bytes as usize * FEWEST_ROWS).clamp(USUAL_BLOCK, LARGEST_BLOCK);
        let mut wanted = usual;
        let mut indices = Vec::new();
        self.index_fields(&block, &mut indices, true).map_err(|problem| (ahead.position, problem))?;
        while ahead.position <= part.range.end && report.tally.bad_records.len() as u64 <= self.tolerated {
            ahead.fill(wanted.min(all))?;
            if ahead.len == 0 {
                break;
            }
            let (window, position) = (ahead.window(part), ahead.position);
            for (field, &index) in block.fields.iter_mut().zip(&indices) {
                field.wanted = self.must_read(index);
            }
            block.start(&window);
            let consumed =
                scanner.scan(&window, &mut block).map_err(|(at, problem)| (position + at as u64, problem))?;
            if consumed == 0 {
                wanted = ahead.doubled()?;
                continue;
            }
            let content = &window.content()[..consumed];
            reject_invalid_text(content, &mut block);
            self.index_fields(&block, &mut indices, layout.origin() != Origin::Json)
                .map_err(|problem| (position, problem))?;
            self.drop_null_words(layout.origin(), window.padded, &mut block);

            let mut bytes = std::mem::take(&mut ahead.bytes);
            if !block.unescaped.bytes.is_empty() {
                bytes.extend_from_slice(&block.unescaped.bytes);
                bytes.extend([0; PADDING]);
            }
            // SAFETY: the rows that are not UTF-8 have just been removed. Cells begin and end beside
            // whole characters of the others, or are those characters with their escapes decoded.
            let text = unsafe { Text::new(bytes) };
            let columns = self.convert(&mut block, &indices, &text, layout.origin(), part.source, position);
            let row_position = |row: u32| position + u64::from(block.records[row as usize].start);
            let place = Place { source: part.source, rows: block.records.len() as u32, position: &row_position };
            let batch = self.batch(source, &place, columns, consumed as u64).map_err(|problem| (position, problem))?;
            sink(batch).map_err(Halt::Sink)?;

            add_to_report(report, &mut block, text.bytes(), position);
            if ahead.at_end && consumed == ahead.len {
                report.tally.open_record = open_record(&block, &text.bytes()[..consumed], layout.newline, position);
            }
            ahead.bytes = text.reclaim(ahead.len);
            ahead.advance(consumed);
            // Many sparse columns need long blocks too.
            wanted = usual.max(block.fields.len() << 10).min(LARGEST_BLOCK);
        }
        Ok(())
    }

    /// Finds each field's column. A JSON key makes a column only once a good record has had it.
    fn index_fields(&mut self, block: &Block, indices: &mut Vec<usize>, all: bool) -> Result<(), Problem> {
        indices.resize(block.fields.len(), super::UNMET);
        for (field, index) in block.fields.iter().zip(indices).filter(|(_, index)| **index == super::UNMET) {
            if all || !field.cells.spans.is_empty() || !field.cells.nulls.is_empty() {
                *index = self.column_index(&field.name)?;
            }
        }
        Ok(())
    }

    fn drop_null_words(&self, origin: Origin, padded: &[u8], block: &mut Block) {
        let Block { fields, unescaped, .. } = block;
        for field in fields.iter_mut().filter(|_| !self.options.nulls.is_empty()) {
            let is_null =
                |span| self.options.nulls.iter().any(|word| word.as_bytes() == unescaped.resolve(span, padded));
            let cells = &mut field.cells;
            if cells.spans.iter().any(|&span| is_null(span)) {
                if origin == Origin::Json {
                    cells.nulls.extend(
                        cells.rows.iter().zip(&cells.spans).filter(|(_, span)| is_null(**span)).map(|(row, _)| row),
                    );
                    cells.nulls.sort_unstable();
                }
                cells.retain(|row, span| (!is_null(span)).then_some(row));
            }
        }
    }

    /// Converts a block's columns, and moves the rows that break a rule to its bad records.
    fn convert(
        &mut self,
        block: &mut Block,
        indices: &[usize],
        text: &Text,
        origin: Origin,
        source: usize,
        position: u64,
    ) -> Vec<BatchColumn> {
        loop {
            let row_position = |row: u32| position + u64::from(block.records[row as usize].start);
            let place = Place { source, rows: block.records.len() as u32, position: &row_position };
            let converted = self.each_column(indices, &place, |decoder, field| {
                decoder.read_cells(indices[field], Input { cells: &block.fields[field].cells, text, origin }, &place)
            });
            match converted {
                Ok(columns) => return columns,
                Err(bad_rows) => block.reject(bad_rows),
            }
        }
    }
}

fn find_first_record<E>(
    part: &Part,
    ahead: &mut ReadAhead<impl Read>,
    scanner: &mut dyn Scanner,
) -> Result<(), Halt<E>> {
    if let Some(first) = part.first_record {
        ahead.position += skip(&mut ahead.input, first.saturating_sub(ahead.position))?;
        return Ok(());
    }
    let mut wanted = USUAL_BLOCK;
    loop {
        ahead.fill(wanted)?;
        match scanner.guess_start(&ahead.window(part)).or(ahead.at_end.then_some(ahead.len)) {
            Some(start) => break ahead.advance(start),
            None => wanted = ahead.doubled()?,
        }
    }
    Ok(())
}

pub(super) fn reject_invalid_text(content: &[u8], block: &mut Block) {
    let is_text = |bytes| simdutf8::basic::from_utf8(bytes).is_ok();
    if is_text(content) {
        return;
    }
    // The encoding is the likelier cause of whatever else is wrong with such a record.
    for (_, reason) in block.bad_records.iter_mut().filter(|(record, _)| !is_text(record.of(content))) {
        *reason = Reason::Encoding;
    }
    let invalid = (0..).zip(&block.records).filter(|(_, record)| !is_text(record.of(content)));
    let invalid: BadRows = invalid.map(|(row, _)| (row, Reason::Encoding)).collect();
    block.reject(invalid);
}

fn add_to_report(report: &mut PartReport, block: &mut Block, bytes: &[u8], position: u64) {
    report.tally.rows += block.records.len() as u64;
    report.tally.blank_lines += block.blank_lines;
    report.tally.totals_row = block.totals_row.map(|start| position + start as u64);
    block.bad_records.sort_by_key(|(record, _)| record.start);
    report.tally.bad_records.extend(block.bad_records.iter().map(|(record, reason)| BadRecord {
        position: position + u64::from(record.start),
        reason: reason.clone(),
        record: record.of(bytes).to_vec(),
    }));
}

/// The record at the end of a source's last block, unless a line break has ended it.
fn open_record(block: &Block, content: &[u8], newline: u8, position: u64) -> Option<OpenRecord> {
    let is_open = |record: &Span| content[record.range().end..].iter().all(|&byte| byte != newline);
    let (start, fate) = if let Some(record) = block.records.last().filter(|record| is_open(record)) {
        (record.start as usize, Fate::Stored)
    } else if let Some((record, _)) = block.bad_records.last().filter(|(record, _)| is_open(record)) {
        (record.start as usize, Fate::Rejected)
    } else {
        (memchr::memrchr(newline, content).map_or(0, |last| last + 1), Fate::Blank)
    };
    (start < content.len()).then_some(OpenRecord { position: position + start as u64, fate })
}
