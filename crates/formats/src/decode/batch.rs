//! Rows as a decoder hands them on.

use arrow::array::ArrayRef;
use shardmill_schema::ColumnType;

use crate::infer::spread;

/// Some rows, column by column. A column that has nothing in them is left out.
pub struct Batch {
    pub rows: u32,
    pub columns: Vec<BatchColumn>,
    /// How much of [`crate::Source::work`] it was.
    pub work: u64,
    /// Where in the source each row is, if the decoder is [`super::Decoder::with_positions`].
    pub positions: Vec<u64>,
}

pub struct BatchColumn {
    /// Counts the columns in the order in which the [`super::Decoder`] met them.
    pub index: usize,
    pub name: std::sync::Arc<str>,
    /// The values' type, which a later batch may widen.
    pub column_type: ColumnType,
    /// The row of each value, unless there is a value for every row.
    pub rows: Option<Vec<u32>>,
    /// Text may point into the read buffer, which is reused only once this is dropped.
    pub values: ArrayRef,
    /// The rows for which JSON says `null`, as opposed to saying nothing.
    pub stated_nulls: Vec<u32>,
}

impl BatchColumn {
    /// One value or NULL for each of the batch's rows.
    pub fn dense(&self, rows: u32) -> ArrayRef {
        match &self.rows {
            Some(present) => spread(&self.values, present.iter().map(|&row| row as usize), rows as usize),
            None => self.values.clone(),
        }
    }
}
