//! Aligned columns, for people.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use unicode_width::UnicodeWidthStr;

use super::WriteError;
use super::cell::{Style, cells};

/// Widths are taken from this many rows, so that a long result streams.
const MEASURED_ROWS: usize = 1_000;
/// A longer cell is written whole, but does not widen its column.
const MAX_WIDTH: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// Writes a header, a rule and rows. Nothing is ever cut off.
pub struct TableWriter<W: Write> {
    out: W,
    aligns: Vec<Align>,
    /// The header and the first rows, until they have been measured.
    held: Vec<Vec<String>>,
    widths: Vec<usize>,
}

impl<W: Write> TableWriter<W> {
    pub fn new<'a>(out: W, columns: impl IntoIterator<Item = (&'a str, Align)>) -> Self {
        let (header, aligns) = columns.into_iter().map(|(name, align)| (printable(name), align)).unzip();
        Self { out, aligns, held: vec![header], widths: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        let cells: Vec<_> = cells.into_iter().map(|cell| printable(cell.as_ref())).collect();
        if self.held.is_empty() {
            return self.write_line(&cells);
        }
        self.held.push(cells);
        if self.held.len() > MEASURED_ROWS { self.release() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.release()
    }

    fn release(&mut self) -> io::Result<()> {
        let held = std::mem::take(&mut self.held);
        let Some((header, rows)) = held.split_first() else { return Ok(()) };
        let width = |column: usize| held.iter().map(|row| row[column].width().min(MAX_WIDTH)).max().unwrap_or(0);
        self.widths = (0..header.len()).map(width).collect();
        self.write_line(header)?;
        self.write_line(&self.widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>())?;
        rows.iter().try_for_each(|row| self.write_line(row))
    }

    fn write_line(&mut self, cells: &[String]) -> io::Result<()> {
        let mut line = String::new();
        // Spaces are added only once something follows them.
        let mut gap = 0;
        for ((cell, width), align) in cells.iter().zip(&self.widths).zip(&self.aligns) {
            let padding = width.saturating_sub(cell.width());
            let (before, after) = if *align == Align::Right { (padding, 0) } else { (0, padding) };
            gap += before;
            if !cell.is_empty() {
                line.extend(std::iter::repeat_n(' ', std::mem::take(&mut gap)));
                line.push_str(cell);
            }
            gap += after + 2;
        }
        writeln!(self.out, "{line}")
    }
}

/// Spells out control characters, so that data cannot move the cursor or break a row.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

pub fn write<E: From<WriteError>>(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, E>>,
    out: &mut impl Write,
) -> Result<(), E> {
    let align = |numeric| if numeric { Align::Right } else { Align::Left };
    let columns = schema.fields().iter().map(|field| (field.name().as_str(), align(field.data_type().is_numeric())));
    let mut table = TableWriter::new(out, columns);
    for batch in batches {
        write_rows(&batch?, &mut table)?;
    }
    Ok(table.finish().map_err(WriteError::from)?)
}

fn write_rows(batch: &RecordBatch, table: &mut TableWriter<impl Write>) -> Result<(), WriteError> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, array)| cells(field, array, Style::Plain)).collect::<Result<Vec<_>, _>>()?;
    let mut text = Vec::new();
    for row in 0..batch.num_rows() {
        table.row(columns.iter().map(|cell| {
            text.clear();
            cell(row, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        }))?;
    }
    Ok(())
}
