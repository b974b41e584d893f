//! Turns a shard's lists of documents back into rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, Int64Array, LargeStringBuilder, ListArray, RecordBatch};
use arrow::array::{RecordBatchOptions, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{self, DataType, Schema, SchemaRef};
use rayon::prelude::*;

use crate::{Field, Kind, Result, ShardReader, Term};

/// The fields are read again for each window of documents that has about this many bytes of terms and postings.
const WINDOW_BYTES: u64 = 32 << 20;
const BATCH_ROWS: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportNote {
    #[error("left out the field allbit, which is 1 in every document")]
    Allbit,
    #[error("{field} is both an int and a string field, so its strings are in column {column}")]
    BothKinds { field: String, column: String },
}

struct Column {
    field: Field,
    is_list: bool,
}

/// A row for each document and a column for each field. No term is NULL, and several make the column a list.
pub struct ShardRows {
    reader: ShardReader,
    columns: Vec<Column>,
    schema: SchemaRef,
    notes: Vec<ImportNote>,
}

impl ShardRows {
    /// Reads every field once, which finds any damage.
    pub fn new(reader: ShardReader) -> Result<Self> {
        let surveyed = reader.fields().par_iter().map(|field| survey(&reader, field)).collect::<Vec<_>>();
        let (mut columns, mut fields, mut notes) = (Vec::new(), Vec::<datatypes::Field>::new(), Vec::new());
        for column in surveyed {
            let Some(column) = column? else {
                notes.push(ImportNote::Allbit);
                continue;
            };
            let mut name = column.field.name.clone();
            if fields.last().is_some_and(|int_field| *int_field.name() == name) {
                name += "_string";
                while reader.fields().iter().any(|field| field.name == name) {
                    name.push('_');
                }
                notes.push(ImportNote::BothKinds { field: column.field.name.clone(), column: name.clone() });
            }
            let scalar = if column.field.kind == Kind::Int { DataType::Int64 } else { DataType::LargeUtf8 };
            let data_type = if column.is_list { DataType::new_list(scalar, true) } else { scalar };
            fields.push(datatypes::Field::new(name, data_type, true));
            columns.push(column);
        }
        Ok(Self { reader, columns, schema: Arc::new(Schema::new(fields)), notes })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn notes(&self) -> &[ImportNote] {
        &self.notes
    }

    /// Hands over the rows in the order of the documents. The same shard always gives the same batches.
    pub fn read(&self, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let documents = self.reader.documents();
        let windows = (self.reader.posting_bytes() + self.reader.term_bytes()).div_ceil(WINDOW_BYTES).max(1);
        let step = u64::from(documents).div_ceil(windows).max(1) as u32;
        for start in (0..documents).step_by(step as usize) {
            let window = start..documents.min(start + step);
            let inverted = self.columns.par_iter().map(|column| Inverted::read(&self.reader, column, window.clone()));
            let inverted = inverted.collect::<Result<Vec<_>>>()?;
            for first in window.clone().step_by(BATCH_ROWS) {
                let rows = first..window.end.min(first + BATCH_ROWS as u32);
                let arrays = inverted.iter().map(|column| column.array(rows.clone())).collect::<Result<_>>()?;
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                take(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)?;
            }
        }
        Ok(())
    }
}

/// `None` for the converter's `allbit`, which says nothing.
fn survey(reader: &ShardReader, field: &Field) -> Result<Option<Column>> {
    let mut seen = vec![0u64; reader.documents().div_ceil(64) as usize];
    let (mut is_list, mut is_only_ones, mut postings) = (false, true, 0);
    reader.read(field, |term, documents| {
        is_only_ones &= term == Term::String(b"1");
        postings += documents.len();
        for &document in documents {
            let (word, bit) = (&mut seen[document as usize / 64], 1 << (document % 64));
            is_list |= *word & bit != 0;
            *word |= bit;
        }
        Ok(())
    })?;
    let is_allbit = field.name == "allbit" && is_only_ones && postings == reader.documents() as usize;
    Ok((!is_allbit).then(|| Column { field: field.clone(), is_list }))
}

/// One field of a window of documents.
struct Inverted {
    is_list: bool,
    terms: ArrayRef,
    /// A document and the position of one of its terms, ascending.
    pairs: Vec<(u32, u32)>,
}

impl Inverted {
    fn read(reader: &ShardReader, column: &Column, window: Range<u32>) -> Result<Self> {
        let (mut ints, mut strings, mut pairs, mut count) = (Vec::new(), LargeStringBuilder::new(), Vec::new(), 0);
        reader.read(&column.field, |term, documents| {
            let [start, end] =
                [window.start, window.end].map(|bound| documents.partition_point(|&other| other < bound));
            if start < end {
                match term {
                    Term::Int(int) => ints.push(int),
                    Term::String(string) => strings.append_value(String::from_utf8_lossy(string)),
                }
                pairs.extend(documents[start..end].iter().map(|&document| (document, count)));
                count += 1;
            }
            Ok(())
        })?;
        pairs.sort_unstable_by_key(|&(document, term)| u64::from(document) << 32 | u64::from(term));
        let terms: ArrayRef =
            if column.field.kind == Kind::Int { Arc::new(Int64Array::from(ints)) } else { Arc::new(strings.finish()) };
        Ok(Self { is_list: column.is_list, terms, pairs })
    }

    fn array(&self, rows: Range<u32>) -> Result<ArrayRef> {
        let [start, end] = [rows.start, rows.end].map(|bound| self.pairs.partition_point(|pair| pair.0 < bound));
        let pairs = &self.pairs[start..end];
        let mut has_term = BooleanBufferBuilder::new(rows.len());
        has_term.append_n(rows.len(), false);
        // In a list, how many terms each row has; otherwise, which.
        let mut cells = vec![0; rows.len()];
        for &(document, term) in pairs {
            let row = (document - rows.start) as usize;
            has_term.set_bit(row, true);
            cells[row] += if self.is_list { 1 } else { term };
        }
        let nulls = Some(NullBuffer::new(has_term.finish()));
        if !self.is_list {
            return Ok(take(&self.terms, &UInt32Array::new(cells.into(), nulls), None)?);
        }
        let values = take(&self.terms, &UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1)), None)?;
        let element = Arc::new(datatypes::Field::new_list_field(values.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths(cells.into_iter().map(|count| count as usize));
        Ok(Arc::new(ListArray::try_new(element, offsets, values, nulls)?))
    }
}
