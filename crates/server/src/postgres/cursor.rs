//! The rows of a query, which start to be computed when the first is asked for.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::BytesMut;
use datafusion::common::ScalarValue;
use datafusion_postgres::pgwire::messages::PgWireBackendMessage as Reply;
use datafusion_postgres::pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use shardmill_sql::served::Prepared;
use tokio::time::Instant;

use super::copy::CopyFormat;
use super::encode::Columns;
use super::settings::{Settings, VERSIONS};
use super::wire::{Failure, Wire, info};
use crate::execution::{Execution, Rows};
use crate::state::list_versions;
use crate::{App, Error};

/// What a cursor needs of its session.
pub struct Client<'a> {
    pub app: &'a App,
    pub wire: &'a mut Wire,
    pub settings: &'a mut Settings,
}

pub struct Cursor {
    pub schema: SchemaRef,
    /// The number of rows that have been taken.
    pub position: u64,
    progress: Progress,
    unsent: Option<RecordBatch>,
}

enum Progress {
    Planned(Prepared, Vec<ScalarValue>),
    Running(Rows),
    Expired,
    Done,
}

impl Cursor {
    pub fn new(prepared: Prepared, values: Vec<ScalarValue>) -> Self {
        Self { schema: prepared.schema(), position: 0, progress: Progress::Planned(prepared, values), unsent: None }
    }

    pub fn from_batch(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), position: 0, progress: Progress::Done, unsent: Some(batch) }
    }

    /// When a query that the client has stopped fetching must give up its permit.
    pub fn deadline(&self) -> Option<Instant> {
        if let Progress::Running(rows) = &self.progress { Some(rows.deadline()) } else { None }
    }

    pub fn expire_if_late(&mut self) {
        if self.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            (self.progress, self.unsent) = (Progress::Expired, None);
        }
    }

    /// Between 1 and `max_count` rows, or `None` if there are no more or `max_count` is 0.
    async fn take_rows(&mut self, client: &mut Client<'_>, max_count: u64) -> Result<Option<RecordBatch>, Failure> {
        loop {
            if max_count == 0 {
                return Ok(None);
            }
            if let Some(mut batch) = self.unsent.take().filter(|batch| batch.num_rows() > 0) {
                if let Some(count) = usize::try_from(max_count).ok().filter(|&count| count < batch.num_rows()) {
                    (self.unsent, batch) = (Some(batch.slice(count, batch.num_rows() - count)), batch.slice(0, count));
                }
                self.position += batch.num_rows() as u64;
                return Ok(Some(batch));
            }
            self.progress = match std::mem::replace(&mut self.progress, Progress::Done) {
                Progress::Planned(prepared, values) => Progress::Running(start_query(client, prepared, values).await?),
                Progress::Running(mut rows) => {
                    self.unsent = client.wire.attend(rows.next()).await?;
                    if self.unsent.is_some() { Progress::Running(rows) } else { Progress::Done }
                }
                Progress::Expired => return Err(Error::Timeout(client.app.limits.timeout).into()),
                Progress::Done => return Ok(None),
            };
        }
    }

    /// Sends up to `max_count` rows, or skips them if there are no `columns`. Returns their number.
    pub async fn advance(
        &mut self,
        client: &mut Client<'_>,
        columns: Option<&Columns>,
        max_count: u64,
    ) -> Result<u64, Failure> {
        let (start, mut buffer) = (self.position, String::new());
        while let Some(batch) = self.take_rows(client, max_count - (self.position - start)).await? {
            let Some(columns) = columns else { continue };
            let arrays = columns.cast_batch(&batch)?;
            for row in 0..batch.num_rows() {
                client.wire.send(Reply::DataRow(columns.encode_row(&arrays, row, &mut buffer)?)).await?;
            }
        }
        Ok(self.position - start)
    }

    /// Sends all rows as the data of a COPY, and returns their number.
    pub async fn copy(&mut self, client: &mut Client<'_>, format: &CopyFormat) -> Result<u64, Failure> {
        let code = format.get_format_code();
        let columns = Columns::new(&self.schema, &[code])?;
        format.check_columns(&columns)?;
        let codes = vec![code; columns.list_names().len()];
        client.wire.send(Reply::CopyOutResponse(CopyOutResponse::new(code as i8, codes.len() as i16, codes))).await?;
        let (mut output, mut buffer) = (format.encode_header(&columns), String::new());
        if let CopyFormat::Delimited(_) = format {
            send_copy_data(client.wire, &mut output).await?;
        }
        while let Some(batch) = self.take_rows(client, u64::MAX).await? {
            let arrays = columns.cast_batch(&batch)?;
            for row in 0..batch.num_rows() {
                format.write_row(&mut output, (&columns, &arrays), row, &mut buffer)?;
                send_copy_data(client.wire, &mut output).await?;
            }
        }
        output.extend_from_slice(&format.get_trailer());
        send_copy_data(client.wire, &mut output).await?;
        client.wire.send(Reply::CopyDone(CopyDone::new())).await?;
        Ok(self.position)
    }
}

async fn send_copy_data(wire: &mut Wire, data: &mut BytesMut) -> Result<(), Failure> {
    if data.is_empty() { Ok(()) } else { wire.send(Reply::CopyData(CopyData::new(data.split().freeze()))).await }
}

async fn start_query(client: &mut Client<'_>, prepared: Prepared, values: Vec<ScalarValue>) -> Result<Rows, Failure> {
    let versions = prepared.versions();
    if !versions.is_empty() {
        client.settings.record(VERSIONS, &list_versions(&versions));
    }
    if !prepared.unfinished().is_empty() && client.settings.shows_warnings() {
        for column in prepared.unfinished() {
            client.wire.send(Reply::NoticeResponse(info("WARNING", "01000", &column.to_string()).into())).await?;
        }
    }
    Ok(client.wire.attend(Execution::start(client.app)).await?.execute(prepared, values))
}
