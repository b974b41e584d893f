//! Arrow IPC files and streams. A file holds a stream, so both are read by an index of their messages.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::{root_as_footer, root_as_message};

use super::{BATCH_ROWS, Batches, Columnar, Kind, running_totals};
use crate::source::Bytes;

const MAGIC: &[u8] = b"ARROW1";

#[derive(Clone, Debug)]
struct Message {
    bytes: Range<u64>,
    /// `None` for a schema or a dictionary.
    rows: Option<i64>,
}

#[derive(Clone, Debug)]
pub(super) struct File {
    /// A message to put first, where the file's own is not to be trusted.
    schema: Vec<u8>,
    messages: Vec<Message>,
}

fn invalid(detail: impl ToString) -> ArrowError {
    ArrowError::ParseError(detail.to_string())
}

fn word(bytes: &Bytes, at: u64) -> io::Result<u32> {
    Ok(u32::from_le_bytes(bytes.range(at, 4)?.try_into().expect("four bytes were read")))
}

/// `None` at the marker that ends a stream.
fn message_at(bytes: &Bytes, start: u64) -> Result<Option<Message>, ArrowError> {
    let length_at = if word(bytes, start)? == u32::MAX { start + 4 } else { start };
    let metadata = bytes.range(length_at + 4, word(bytes, length_at)? as usize)?;
    if metadata.is_empty() {
        return Ok(None);
    }
    let message = root_as_message(&metadata).map_err(|_| invalid("a message is damaged"))?;
    let end = (length_at + 4 + metadata.len() as u64).checked_add(message.bodyLength() as u64);
    let end = end.filter(|&end| end <= bytes.len()).ok_or_else(|| invalid("it is cut short"))?;
    Ok(Some(Message { bytes: start..end, rows: message.header_as_record_batch().map(|batch| batch.length()) }))
}

pub(super) fn open(bytes: Bytes) -> Result<Columnar, ArrowError> {
    let mut file = File { schema: Vec::new(), messages: Vec::new() };
    if bytes.range(0, MAGIC.len())? == MAGIC {
        let length_at = bytes.len().saturating_sub(MAGIC.len() as u64 + 4);
        if bytes.range(length_at + 4, MAGIC.len())? != MAGIC {
            return Err(invalid("it is cut short"));
        }
        let length = word(&bytes, length_at)?;
        let footer = bytes.range(length_at.wrapping_sub(length.into()), length as usize)?;
        let footer = root_as_footer(&footer).map_err(|_| invalid("its footer is damaged"))?;
        let schema = arrow::ipc::convert::fb_to_schema(footer.schema().ok_or_else(|| invalid("it has no schema"))?);
        arrow::ipc::writer::StreamWriter::try_new(&mut file.schema, &schema)?;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            file.messages.extend(message_at(&bytes, block.offset() as u64)?);
        }
    } else {
        let mut next = 0;
        while next < bytes.len() {
            match message_at(&bytes, next)? {
                Some(message) => next = file.messages.push_mut(message).bytes.end,
                None if next + 8 >= bytes.len() => break,
                None => return Err(invalid("more data follows the end of the stream")),
            }
        }
    }
    Ok(Columnar {
        schema: StreamReader::try_new(file.stream(bytes.clone(), 0..0), None)?.schema(),
        group_ends: running_totals(file.messages.iter().filter_map(|message| message.rows)),
        plain_bytes: bytes.len(),
        kind: Kind::Ipc(file),
    })
}

/// Several ranges of a file, read as one.
struct Joined(VecDeque<io::Take<Bytes>>);

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|piece| piece.limit() == 0).is_some() {}
        self.0.front_mut().map_or(Ok(0), |piece| piece.read(buffer))
    }
}

impl File {
    /// A stream of these batches, with the schema and the dictionaries.
    fn stream(&self, bytes: Bytes, batches: Range<usize>) -> impl Read + use<> {
        let mut numbers = 0..;
        let wanted = self
            .messages
            .iter()
            .filter(|message| message.rows.is_none() || numbers.next().is_some_and(|n| batches.contains(&n)));
        let pieces = wanted.map(|message| bytes.at(message.bytes.start).take(message.bytes.end - message.bytes.start));
        io::Cursor::new(self.schema.clone()).chain(Joined(pieces.collect()))
    }

    /// `rows` counts from the start of the first batch.
    pub fn read(
        &self,
        bytes: Bytes,
        batches: Range<usize>,
        rows: Range<usize>,
        columns: Vec<usize>,
    ) -> Result<Batches, ArrowError> {
        let mut next_row = 0;
        let slices = move |batch: Result<RecordBatch, ArrowError>| {
            let batch = match batch {
                Ok(batch) => batch,
                Err(error) => return vec![Err(error)],
            };
            let [start, end] = [rows.start, rows.end].map(|row| row.saturating_sub(next_row).min(batch.num_rows()));
            next_row += batch.num_rows();
            (start..end).step_by(BATCH_ROWS).map(|first| Ok(batch.slice(first, BATCH_ROWS.min(end - first)))).collect()
        };
        Ok(Box::new(StreamReader::try_new(self.stream(bytes, batches), Some(columns))?.flat_map(slices)))
    }
}
