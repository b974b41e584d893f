//! What several connectors need: rows as text, and requests side by side.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parking_lot::Mutex;
use shardmill_formats::output::json_lines;

use crate::target::{TargetError, TargetResult};

pub(crate) fn failed(cause: impl ToString) -> TargetError {
    TargetError::Failed(cause.to_string())
}

/// One JSON object for each row.
pub(crate) struct Objects(Vec<u8>);

impl Objects {
    pub fn of(rows: &RecordBatch) -> TargetResult<Self> {
        json_lines(rows).map(Self).map_err(failed)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.0).map(move |end| &self.0[std::mem::replace(&mut start, end + 1)..end])
    }
}

/// A key of one column is its value, and one of several is a JSON array of theirs.
pub(crate) fn key_texts(key: &[ArrayRef]) -> TargetResult<Vec<String>> {
    let options = FormatOptions::new();
    let columns = key.iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>().map_err(failed)?;
    let text = |row| match &columns[..] {
        [only] => only.value(row).to_string(),
        _ => serde_json::Value::from_iter(columns.iter().map(|column| column.value(row).to_string())).to_string(),
    };
    Ok((0..key.first().map_or(0, |column| column.len())).map(text).collect())
}

/// The results of `step` for all items, in no order. After a failure, no further item is begun.
pub(crate) fn on_threads<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    step: impl Fn(&T) -> TargetResult<U> + Sync,
) -> TargetResult<Vec<U>> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let work = || {
        while let Some(result) = items.get(next.fetch_add(1, Ordering::Relaxed)).map(&step) {
            next.fetch_max(if result.is_err() { items.len() } else { 0 }, Ordering::Relaxed);
            results.lock().push(result);
        }
    };
    std::thread::scope(|scope| (0..threads.min(items.len())).for_each(|_| _ = scope.spawn(work)));
    results.into_inner().into_iter().collect()
}
