//! Rows to bytes and bytes to replies, as JSON lines or as Arrow streams.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StructArray};
use arrow::buffer::Buffer;
use arrow::compute::{cast, filter, is_null};
use arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use shardmill_formats::{JsonText, JsonValues, MAX_RECORD_BYTES, excerpt, output};

use crate::flight::Run;
use crate::terminal::remove_colours;
use crate::{Error, Result};

const HOW_TO_ANSWER: &str = "it must write one line for each row, {\"id\":7,\"value\":...} or \
    {\"id\":7,\"error\":\"...\"} (with jq, pass -c), and anything else to stderr";

/// Values that have no column type yet.
pub(crate) enum Values {
    Json(JsonValues),
    Arrow(FieldRef, ArrayRef),
}

pub(crate) struct Replies {
    pub ids: Vec<u64>,
    pub values: Values,
}

impl Replies {
    pub fn bytes(&self) -> usize {
        let values = match &self.values {
            Values::Json(values) => values.bytes(),
            Values::Arrow(_, array) => array.get_buffer_memory_size(),
        };
        values + 8 * self.ids.len()
    }
}

/// What a stretch of a program's output says.
#[derive(Default)]
pub(crate) struct Heard {
    pub replies: Vec<Replies>,
    pub errors: Vec<(u64, String)>,
}

/// The two streams of one process.
pub(crate) enum Codec {
    /// With the length of the output that is known to hold no line break.
    Json(usize),
    Arrow(Box<ArrowStreams>),
}

#[derive(Default)]
pub(crate) struct ArrowStreams {
    writer: Option<StreamWriter<Vec<u8>>>,
    decoder: StreamDecoder,
    has_begun: bool,
}

impl Codec {
    pub fn new(is_arrow: bool) -> Self {
        if is_arrow { Self::Arrow(Box::default()) } else { Self::Json(0) }
    }

    pub fn encode(&mut self, run: &Run) -> Result<Vec<u8>> {
        let encoded = match self {
            Self::Json(_) => requests(run, false).map_err(Into::into).and_then(|batch| output::json_lines(&batch)),
            Self::Arrow(streams) => streams.encode(run).map_err(Into::into),
        };
        encoded.map_err(|error| Error::Encode(error.to_string()))
    }

    /// Removes the complete answers from `output`. With `is_all`, the last line needs no line break.
    pub fn decode(&mut self, output: &mut Vec<u8>, is_all: bool) -> Result<Heard> {
        match self {
            Self::Arrow(streams) => streams.decode(output).map_err(|error| {
                Error::Protocol(format!(
                    "{error}; with --arrow it must write one Arrow IPC stream with the columns id, and value or error"
                ))
            }),
            Self::Json(searched) => {
                output.extend(is_all.then_some(b'\n'));
                let end = memchr::memrchr(b'\n', &output[*searched..]).map(|at| *searched + at + 1);
                let lines = end.map(|end| {
                    let rest = output.split_off(end);
                    std::mem::replace(output, rest)
                });
                *searched = output.len();
                if output.len() > MAX_RECORD_BYTES {
                    let limit = MAX_RECORD_BYTES >> 20;
                    return Err(Error::Protocol(format!("a line is longer than {limit} MiB; {HOW_TO_ANSWER}")));
                }
                lines.map_or_else(|| Ok(Heard::default()), decode_lines)
            }
        }
    }
}

/// The columns `id` and `row`. Views would take their whole buffers along into a stream.
fn requests(run: &Run, without_views: bool) -> Result<RecordBatch, ArrowError> {
    fn plain(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::List(element) => DataType::new_list(plain(element.data_type()), true),
            other => other.clone(),
        }
    }
    let mut row = StructArray::from(run.rows.clone());
    if without_views {
        let columns = row.columns().iter().map(|column| cast(column, &plain(column.data_type())));
        let fields = row.fields().iter().map(|field| Field::clone(field).with_data_type(plain(field.data_type())));
        row = StructArray::try_new_with_length(fields.collect(), columns.collect::<Result<_, _>>()?, None, run.len())?;
    }
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(run.ids().map(|id| id as i64)));
    RecordBatch::try_from_iter([("id", ids), ("row", Arc::new(row))])
}

fn decode_lines(mut lines: Vec<u8>) -> Result<Heard> {
    remove_colours(&mut lines);
    let text = JsonText::new(lines);
    let (mut ids, mut values, mut errors, mut start) = (Vec::new(), JsonValues::default(), Vec::new(), 0);
    while start < text.bytes().len() {
        let (mut id, mut value, mut error) = (None, None, None);
        let scanned = text.parts(start, |key, written| match key {
            b"id" => id = parse_id(written),
            b"value" => value = Some(written),
            b"error" if written != b"null" => error = Some(written),
            _ => {}
        });
        let rest = &text.bytes()[start..];
        let line = match scanned {
            Ok(end) => &text.bytes()[start..end],
            Err(_) => &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())],
        };
        start += line.len() + 1;
        match (id, scanned, value, error) {
            (Some(id), Ok(_), Some(value), None) => {
                ids.push(id);
                values.push(value);
            }
            (Some(id), Ok(_), _, Some(error)) => {
                let written = || String::from_utf8_lossy(error).into_owned();
                errors.push((id, serde_json::from_slice(error).unwrap_or_else(|_| written())));
            }
            (Some(id), Ok(_), None, None) => {
                errors.push((id, format!("the answer has neither \"value\" nor \"error\": {}", excerpt(line))));
            }
            (Some(id), Err(fault), ..) => {
                errors.push((id, format!("the answer is not valid JSON ({fault}): {}", excerpt(line))));
            }
            (None, ..) if line.trim_ascii().is_empty() => {}
            (None, ..) => return Err(Error::Protocol(format!("it wrote `{}`; {HOW_TO_ANSWER}", excerpt(line)))),
        }
    }
    let replies = (!ids.is_empty()).then_some(Replies { ids, values: Values::Json(values) });
    Ok(Heard { replies: replies.into_iter().collect(), errors })
}

/// Some languages have only floats, and write `7.0`.
fn parse_id(written: &[u8]) -> Option<u64> {
    let digits = written.strip_suffix(b".0").unwrap_or(written);
    let add = |id: u64, digit: &u8| digit.is_ascii_digit().then(|| id * 10 + u64::from(digit - b'0'));
    (digits.len() < 20).then(|| digits.iter().try_fold(0, add))?
}

impl ArrowStreams {
    fn encode(&mut self, run: &Run) -> Result<Vec<u8>, ArrowError> {
        let batch = requests(run, true)?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            unset => unset.insert(StreamWriter::try_new(Vec::new(), &batch.schema())?),
        };
        writer.write(&batch)?;
        Ok(std::mem::take(writer.get_mut()))
    }

    fn decode(&mut self, output: &mut Vec<u8>) -> Result<Heard, ArrowError> {
        // The decoder would take text for a length, and wait for that many bytes.
        if !self.has_begun && output.first().is_some_and(|&first| first != 0xff) {
            return Err(ArrowError::IpcError(format!("it wrote `{}`", excerpt(output))));
        }
        self.has_begun |= !output.is_empty();
        let (mut bytes, mut heard) = (Buffer::from_slice_ref(&output), Heard::default());
        output.clear();
        while !bytes.is_empty() {
            if let Some(batch) = self.decoder.decode(&mut bytes)? {
                hear_batch(&batch, &mut heard)?;
            }
        }
        Ok(heard)
    }
}

fn hear_batch(batch: &RecordBatch, heard: &mut Heard) -> Result<(), ArrowError> {
    let fault = |what: &str| ArrowError::SchemaError(what.to_owned());
    let ids = batch.column_by_name("id").filter(|ids| ids.data_type().is_integer());
    let mut ids = cast(ids.ok_or_else(|| fault("there is no integer column id"))?, &DataType::UInt64)?;
    if ids.null_count() > 0 {
        return Err(fault("an id is null or negative"));
    }
    let mut values = batch.column_by_name("value").cloned();
    if let Some(errors) = batch.column_by_name("error") {
        let errors = cast(errors, &DataType::Utf8)?;
        let pairs = ids.as_primitive::<UInt64Type>().values().iter().zip(errors.as_string::<i32>());
        heard.errors.extend(pairs.filter_map(|(&id, error)| Some((id, error?.to_owned()))));
        let succeeded = is_null(&errors)?;
        ids = filter(&ids, &succeeded)?;
        values = values.map(|values| filter(&values, &succeeded)).transpose()?;
    }
    if !ids.is_empty() {
        let values = values.ok_or_else(|| fault("there is no column value"))?;
        let field = Arc::new(batch.schema_ref().field_with_name("value")?.clone());
        let ids = ids.as_primitive::<UInt64Type>().values().to_vec();
        heard.replies.push(Replies { ids, values: Values::Arrow(field, values) });
    }
    Ok(())
}
