//! Passes the sources through a query or a program on their way into the dataset.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use shardmill_formats::{Format, Opener, ReadOptions, Reason, Spool, excerpt};

use crate::read::{Input, Outcome, place};
use crate::{Error, Result, Scan};

/// Results are spooled in pieces of about this size, which tasks then read as they would files.
const PIECE_BYTES: usize = 16 << 20;

pub type TransformError = Box<dyn std::error::Error + Send + Sync>;
type Applied<T> = std::result::Result<T, TransformError>;

/// What became of one input row: a line of JSON for each row that it gave, or why it failed.
pub type Mapped = std::result::Result<Vec<u8>, String>;

pub enum TransformedRows {
    /// In any Arrow types.
    Batches(Box<dyn RecordBatchReader>),
    /// One for each input row, in order.
    Mapped(Box<dyn Iterator<Item = Applied<Mapped>>>),
}

/// A query or a program over the rows of a load's sources.
pub trait Transform: Sync {
    /// Its text. Content that was loaded under another text is refused, not skipped.
    fn definition(&self) -> &str;

    /// The rows to store. It is called again if the load has to be planned anew.
    fn apply(&self, input: Arc<Scan>) -> Applied<TransformedRows>;
}

/// Keeps a program's rows as JSON files, and moves those of `inputs` on which it failed to the survey's bad records.
pub(super) fn spool_mapped(
    rows: impl Iterator<Item = Applied<Mapped>>,
    scan: &Scan,
    inputs: &[Input],
    survey: &mut Outcome,
    tolerated: u64,
) -> Result<Vec<Input>> {
    let options = ReadOptions { format: Some(Format::JsonLines), ..ReadOptions::default() };
    let opener = Opener::new(options, Spool::new(std::env::temp_dir()))?;
    let (mut pieces, mut lines, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    let mut add_piece = |lines: &[u8]| -> Result<()> {
        let name = format!("piece {} of the result of --transform-exec", pieces.len() + 1);
        pieces.push(Input { source: opener.open_text(&name, &String::from_utf8_lossy(lines))?, from: 0 });
        Ok(())
    };
    let allowed = tolerated - survey.rejected();
    for (row, mapped) in (0..).zip(rows) {
        match mapped.map_err(Error::Transform)? {
            Ok(more) if lines.len() >= PIECE_BYTES => add_piece(&std::mem::replace(&mut lines, more))?,
            Ok(more) => lines.extend(more),
            Err(why) => failed.push((row, Reason::Mapper(why))),
        }
        if failed.len() as u64 > allowed {
            break;
        }
    }
    let is_too_many = failed.len() as u64 > allowed;
    for (input, bad) in scan.bad_records(failed)? {
        if is_too_many {
            let (place, excerpt) = (place(&inputs[input].source, bad.position)?, excerpt(&bad.record));
            let first = Error::BadRow { place, reason: bad.reason.into(), excerpt, is_unfinished: false };
            return Err(Error::TooManyBadRows { first: first.into(), tolerated });
        }
        survey.tallies[input].rows -= 1;
        survey.tallies[input].bad_records.push(bad);
    }
    survey.tallies.iter_mut().for_each(|tally| tally.bad_records.sort_by_key(|bad| bad.position));
    add_piece(&lines)?;
    Ok(pieces)
}

/// Keeps a query's result where it can be read in parts and more than once.
pub(super) fn spool(mut batches: Box<dyn RecordBatchReader>, opener: &Opener) -> Result<Vec<Input>> {
    let failed = |error| match error {
        ArrowError::ExternalError(cause) => Error::Transform(cause),
        other => Error::Transform(other.into()),
    };
    let (mut pieces, mut bytes, mut is_done) = (Vec::new(), Vec::new(), false);
    while !is_done {
        bytes.clear();
        let mut writer = StreamWriter::try_new(&mut bytes, &batches.schema()).map_err(failed)?;
        while writer.get_ref().len() < PIECE_BYTES && !is_done {
            match batches.next() {
                Some(batch) => batch.and_then(compact).and_then(|batch| writer.write(&batch)).map_err(failed)?,
                None => is_done = true,
            }
        }
        writer.finish().map_err(failed)?;
        let name = format!("piece {} of the result of --transform", pieces.len() + 1);
        pieces.push(Input { source: opener.open_arrow(name, &bytes)?, from: 0 });
    }
    Ok(pieces)
}

/// Views point into whole read buffers, which would be written out once for every column.
fn compact(batch: RecordBatch) -> std::result::Result<RecordBatch, ArrowError> {
    fn column(array: &ArrayRef) -> ArrayRef {
        match array.data_type() {
            DataType::Utf8View => Arc::new(array.as_string_view().gc()),
            DataType::List(_) => {
                let (field, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
                Arc::new(ListArray::new(field, offsets, column(&values), nulls))
            }
            _ => array.clone(),
        }
    }
    RecordBatch::try_new(batch.schema(), batch.columns().iter().map(column).collect())
}
