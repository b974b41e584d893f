//! Rows as a response: in one piece if they are few, and otherwise streamed.

use std::mem::take;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use axum::body::Body;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::Response;
use futures::{StreamExt, stream};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serializer};
use serde_json::Value;
use shardmill_formats::output::{Encoder, is_json_field};
use shardmill_sql::Unfinished;

use crate::execution::Rows;
use crate::state::list_versions;
use crate::{Error, Result};

/// A query that fails before this much is encoded gets an error status.
const CHUNK_BYTES: usize = 64 << 10;
/// Encoding a larger batch would hold up the other connections of its thread.
const MAX_INLINE_BATCH_BYTES: usize = 16 << 20;
const ARROW: &str = "application/vnd.apache.arrow.stream";
const VERSIONS: HeaderName = HeaderName::from_static("shardmill-versions");
const NOTE: HeaderName = HeaderName::from_static("shardmill-note");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Csv,
    /// CSV in which no text can start a formula.
    Spreadsheet,
    Arrow,
}

impl Format {
    pub fn choose(asked: Option<Self>, headers: &HeaderMap) -> Self {
        let of_type = |accepted: &str| match accepted.split(';').next()?.trim() {
            "application/json" => Some(Self::Json),
            "text/csv" => Some(Self::Csv),
            ARROW => Some(Self::Arrow),
            _ => None,
        };
        asked.or_else(|| headers.get(ACCEPT)?.to_str().ok()?.split(',').find_map(of_type)).unwrap_or(Self::Json)
    }
}

pub struct Answer {
    format: Format,
    encoder: Encoder,
    headers: HeaderMap,
    /// What follows the rows in JSON.
    members: Vec<u8>,
}

impl Answer {
    pub fn new(
        format: Format,
        schema: &SchemaRef,
        versions: &[(String, u64)],
        unfinished: &[Unfinished],
    ) -> Result<Self> {
        let (mut encoder, content_type) = match format {
            Format::Json => (Encoder::json(schema), "application/json"),
            Format::Csv | Format::Spreadsheet => {
                (Encoder::csv(schema, format != Format::Csv), "text/csv; charset=utf-8")
            }
            Format::Arrow => (Encoder::arrow(schema)?, ARROW),
        };
        if format == Format::Spreadsheet {
            // Without a byte-order mark, Excel guesses another encoding.
            encoder.output().splice(..0, "\u{feff}".bytes());
        }
        let notes: Vec<_> = unfinished.iter().map(Unfinished::to_string).collect();
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.extend([versions_header(versions)]);
        for note in &notes {
            headers.append(NOTE, header_text(note));
        }

        let mut members = Vec::with_capacity(256);
        members.extend_from_slice(br#","types":"#);
        write(&mut members, |json| json.collect_seq(schema.fields().iter().map(|field| type_name(field))));
        members.extend_from_slice(br#","versions":"#);
        write(&mut members, |json| json.collect_map(versions.iter().map(|(name, version)| (name, version))));
        members.extend_from_slice(br#","notes":"#);
        write(&mut members, |json| json.collect_seq(&notes));
        Ok(Self { format, encoder, headers, members })
    }

    pub fn of_batch(mut self, batch: &RecordBatch) -> Result<Response> {
        self.encoder.push(batch)?;
        self.encoder.finish(&self.members)?;
        let bytes = take(self.encoder.output());
        Ok(respond(self.headers, bytes.into()))
    }

    pub async fn of_rows(mut self, mut rows: Rows) -> Result<Response> {
        let has_more = self.fill(&mut rows).await?;
        let (headers, first) = (take(&mut self.headers), take(self.encoder.output()));
        if !has_more {
            return Ok(respond(headers, first.into()));
        }
        let rest = stream::unfold(Some(Ok((self, rows))), |state: Option<Result<(Self, Rows)>>| async move {
            let (mut answer, mut rows) = match state? {
                Ok(running) => running,
                Err(error) => {
                    // The error breaks the connection, so that the end is not a clean one. What came before is sent first.
                    tokio::task::yield_now().await;
                    return Some((Err(error), None));
                }
            };
            let filled = answer.fill(&mut rows).await.inspect_err(|error| answer.fail(error));
            let chunk = take(answer.encoder.output());
            Some((Ok(chunk), filled.map(|has_more| has_more.then_some((answer, rows))).transpose()))
        });
        Ok(respond(headers, Body::from_stream(stream::iter([Ok(first)]).chain(rest))))
    }

    /// Encodes the next chunk, and tells whether more may follow.
    async fn fill(&mut self, rows: &mut Rows) -> Result<bool> {
        while let Some(batch) = rows.next().await? {
            match batch.num_rows() > 1 && batch.get_array_memory_size() > MAX_INLINE_BATCH_BYTES {
                true => tokio::task::block_in_place(|| self.encoder.push(&batch))?,
                false => self.encoder.push(&batch)?,
            }
            if self.encoder.output().len() >= CHUNK_BYTES {
                return Ok(true);
            }
        }
        self.encoder.finish(&self.members)?;
        Ok(false)
    }

    fn fail(&mut self, error: &Error) {
        if self.format == Format::Json {
            self.members.extend(format!(r#","error":{}"#, Value::from(error.to_string())).bytes());
            let _ = self.encoder.finish(&self.members);
        }
    }
}

pub fn versions_header(versions: &[(String, u64)]) -> (HeaderName, HeaderValue) {
    (VERSIONS, header_text(&list_versions(versions)))
}

fn header_text(text: &str) -> HeaderValue {
    HeaderValue::from_str(&std::borrow::Cow::from(utf8_percent_encode(text, ESCAPED))).expect("it is printable ASCII")
}

fn respond(headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    response
}

fn write(out: &mut Vec<u8>, value: impl FnOnce(&mut serde_json::Serializer<&mut Vec<u8>>) -> serde_json::Result<()>) {
    value(&mut serde_json::Serializer::new(out)).expect("writing to memory cannot fail");
}

fn type_name(field: &Field) -> &'static str {
    match field.data_type() {
        _ if is_json_field(field) => "json",
        DataType::Boolean => "boolean",
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "text",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => "binary",
        DataType::Date32 | DataType::Date64 => "date",
        DataType::Timestamp(..) => "timestamp",
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => "list",
        number if number.is_integer() => "integer",
        number if number.is_floating() => "float",
        number if number.is_numeric() => "decimal",
        _ => "other",
    }
}
