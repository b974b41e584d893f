//! The side of a pool that takes rows.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;

use crate::Result;
use crate::flight::Run;
use crate::queue::Queue;

/// A run is held whole until its last row is answered, so runs are kept short.
const RUN_ROWS: usize = 8192;
const RUN_BYTES: usize = 4 << 20;

/// Dropping it ends the input.
pub struct Feed {
    queue: Arc<Queue>,
    next_id: u64,
}

impl Feed {
    pub(crate) fn new(queue: Arc<Queue>) -> Self {
        Self { queue, next_id: 0 }
    }

    /// Adds rows, whose ids count from 0 over all that are sent. Blocks while the pool has enough to do.
    pub fn send(&mut self, rows: &RecordBatch) -> Result<()> {
        let count = rows.num_rows();
        if count == 0 {
            return Ok(());
        }
        let bytes = (count <= RUN_ROWS).then(|| rows.columns().iter().map(|column| bytes_of(column)).sum());
        let Some(bytes) = bytes.filter(|&bytes| bytes <= RUN_BYTES || count == 1) else {
            let first = (count / 2).min(RUN_ROWS);
            self.send(&rows.slice(0, first))?;
            let mut starts = (first..count).step_by(RUN_ROWS);
            return starts.try_for_each(|start| self.send(&rows.slice(start, RUN_ROWS.min(count - start))));
        };
        self.queue.add(Run { rows: rows.clone(), first_id: self.next_id, bytes, failures: 0 })?;
        self.next_id += count as u64;
        Ok(())
    }

    /// Says that nothing more comes for now, so that even a program that buffers is made to answer.
    pub fn flush(&mut self) {
        self.queue.change(|state| state.is_flushed = true);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.queue.change(|state| (state.is_flushed, state.is_ended) = (true, true));
    }
}

/// Counts only a slice's own values. Arrow's measures count the whole buffers that it points into.
fn bytes_of(array: &dyn Array) -> usize {
    let lengths = |views: &[u128]| views.iter().map(|&view| view as u32 as usize).sum();
    let contents = match array.data_type() {
        DataType::Utf8View => lengths(array.as_string_view().views()),
        DataType::BinaryView => lengths(array.as_binary_view().views()),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let (first, last) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
            bytes_of(&list.values().slice(first, last - first))
        }
        _ => 0,
    };
    contents + 8 * array.len()
}
