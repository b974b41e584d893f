//! A SELECT through which a load passes its rows.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatchIterator;
use arrow::error::ArrowError;
use shardmill_write::{Scan, Transform, TransformError, TransformedRows};

use crate::files::file_table;
use crate::planning::parse_query;
use crate::table::SOURCE_COLUMN;
use crate::{Error, Result, Session};

const INPUT: &str = "input";

/// A SELECT over the table `input`, which may join the session's datasets.
pub struct SqlTransform {
    session: Mutex<Session>,
    sql: String,
    with_sources: bool,
}

impl SqlTransform {
    /// Checks what can be checked before any input has been read.
    pub fn new(session: Session, sql: String) -> Result<Self> {
        let statement = parse_query(&sql)?;
        let reads_input = statement.table_names().iter().any(|relation| relation.is(INPUT));
        if !reads_input || statement.is_explain() {
            return Err(Error::Statement(format!("a transform must be a SELECT that reads the table {INPUT}")));
        }
        Ok(Self { session: session.into(), with_sources: statement.mentions(SOURCE_COLUMN), sql })
    }
}

impl Transform for SqlTransform {
    fn definition(&self) -> &str {
        &self.sql
    }

    fn apply(&self, input: Arc<Scan>) -> std::result::Result<TransformedRows, TransformError> {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let rows = session.query_on(&self.sql, &[file_table(INPUT, input, self.with_sources)])?;
        session.refuse_unfinished(true)?;
        let schema = rows.schema();
        let batches = rows.map(|batch| batch.map_err(|error| ArrowError::ExternalError(error.into())));
        Ok(TransformedRows::Batches(Box::new(RecordBatchIterator::new(batches, schema))))
    }
}
