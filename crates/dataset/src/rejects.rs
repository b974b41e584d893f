//! Rows that were set aside. They are stored as layers, so SQL, `export` and `verify` need nothing new.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, Int64Array, StringViewArray};
use serde::{Deserialize, Serialize};
use shardmill_schema::{Column, ColumnId, ColumnType};
use shardmill_shard::LayerWriter;

use crate::{Dataset, NewLayer, Result};

/// A row that could not be stored, whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    /// The name of its source.
    pub source: String,
    /// The line on which it starts, from 1; in a format without lines, its row.
    pub line: u64,
    pub reason: String,
    /// The record as it was written, without its line ending.
    pub record: Vec<u8>,
    /// The line that must stand before the record for it to be loaded again, such as a CSV file's header.
    pub header: Option<String>,
}

const COLUMNS: [(&str, ColumnType); 6] = [
    ("source", ColumnType::TEXT),
    ("line", ColumnType::INTEGER),
    ("reason", ColumnType::TEXT),
    ("record", ColumnType::TEXT),
    // The exact bytes, where `record` cannot hold them because they are not UTF-8.
    ("bytes", ColumnType::BINARY),
    ("header", ColumnType::TEXT),
];

/// The columns of every dataset's rejects.
pub fn reject_columns() -> Vec<Column> {
    let column = |((name, column_type), id): ((&str, _), _)| Column {
        id: ColumnId(id),
        name: name.to_owned(),
        column_type,
        token_index: false,
    };
    COLUMNS.into_iter().zip(0..).map(column).collect()
}

impl Dataset {
    /// Writes up to [`shardmill_schema::MAX_SHARD_ROWS`] rejects as a layer for [`crate::Transaction::add_rejects`].
    pub fn write_rejects(&self, rejects: &[Reject]) -> Result<NewLayer> {
        let all = || rejects.iter();
        let arrays: [ArrayRef; COLUMNS.len()] = [
            Arc::new(StringViewArray::from_iter_values(all().map(|reject| &reject.source))),
            Arc::new(Int64Array::from_iter_values(all().map(|reject| reject.line as i64))),
            Arc::new(StringViewArray::from_iter_values(all().map(|reject| &reject.reason))),
            Arc::new(StringViewArray::from_iter_values(all().map(|reject| String::from_utf8_lossy(&reject.record)))),
            Arc::new(BinaryViewArray::from_iter(
                all().map(|reject| str::from_utf8(&reject.record).is_err().then_some(&reject.record)),
            )),
            Arc::new(StringViewArray::from_iter(all().map(|reject| reject.header.as_ref()))),
        ];
        let mut writer = LayerWriter::new(self.create_layer()?);
        for ((_, column_type), values) in COLUMNS.into_iter().zip(arrays) {
            let slot = writer.add_column(false);
            writer.append(slot, column_type, 0, &values)?;
        }
        let (upload, summary) = writer.finish(rejects.len() as u32)?;
        Ok(NewLayer { file: upload.finish()?, summary, columns: COLUMNS.map(|(name, _)| name.to_owned()).into() })
    }
}
