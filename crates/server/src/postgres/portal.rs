//! A statement with its values, ready to be executed. A cursor from DECLARE is a portal with the cursor's name.

use datafusion_postgres::pgwire::messages::PgWireBackendMessage as Reply;
use datafusion_postgres::pgwire::messages::data::NoData;

use super::copy::CopyFormat;
use super::cursor::{Client, Cursor};
use super::encode::Columns;
use super::statement::{Command, Direction, Fetch, report_backward_fetch};
use super::wire::Failure;

pub enum Portal {
    Empty,
    Command(Command),
    Rows(Box<Rows>),
    /// Executing it takes the rows, and opens them under `name`.
    Declare {
        name: String,
        rows: Option<Box<Rows>>,
    },
    /// A MOVE has no columns.
    Fetch {
        fetch: Fetch,
        columns: Option<Columns>,
    },
    Copy {
        cursor: Box<Cursor>,
        format: CopyFormat,
    },
}

pub struct Rows {
    pub cursor: Cursor,
    pub columns: Columns,
    pub lifetime: Lifetime,
    /// The format of a FETCH that gives none.
    pub is_binary: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Transaction,
    /// WITH HOLD, until its transaction commits.
    SessionAfterCommit,
    Session,
}

impl Portal {
    pub fn get_columns(&self) -> Option<&Columns> {
        match self {
            Self::Rows(rows) => Some(&rows.columns),
            Self::Fetch { columns, .. } => columns.as_ref(),
            _ => None,
        }
    }

    pub fn get_cursor(&mut self) -> Option<&mut Cursor> {
        if let Self::Rows(rows) = self { Some(&mut rows.cursor) } else { None }
    }

    /// Ends the transaction for it, and returns whether it stays open.
    pub fn end_transaction(&mut self, has_committed: bool) -> bool {
        let Self::Rows(rows) = self else { return false };
        if has_committed && rows.lifetime == Lifetime::SessionAfterCommit {
            rows.lifetime = Lifetime::Session;
        }
        rows.lifetime == Lifetime::Session
    }
}

pub fn describe_columns(columns: Option<&Columns>) -> Reply {
    columns.map_or(Reply::NoData(NoData::new()), |columns| Reply::RowDescription(columns.describe()))
}

impl Fetch {
    /// Sends up to `max_count` rows. Returns their number, and whether more may follow at the next call.
    pub async fn run(
        &mut self,
        client: &mut Client<'_>,
        cursor: &mut Cursor,
        columns: Option<&Columns>,
        max_count: u64,
    ) -> Result<(u64, bool), Failure> {
        let (skip_count, count) = match self.direction {
            Direction::Absolute(0) | Direction::Forward(0) | Direction::Relative(0) if cursor.position == 0 => (0, 0),
            // The current row is not kept.
            Direction::Forward(0) | Direction::Relative(0) => return Err(report_backward_fetch()),
            Direction::Forward(count) => (0, count),
            Direction::Relative(distance) => (distance - 1, 1),
            Direction::Absolute(number) => {
                (number.checked_sub(cursor.position + 1).ok_or_else(report_backward_fetch)?, 1)
            }
        };
        cursor.advance(client, None, skip_count).await?;
        let max_count = if self.is_move { count } else { count.min(max_count) };
        let sent_count = cursor.advance(client, columns, max_count).await?;
        let is_suspended = sent_count == max_count && sent_count < count;
        if is_suspended {
            self.direction = Direction::Forward(count - sent_count);
        }
        Ok((sent_count, is_suspended))
    }
}
