//! A program through which a load passes its rows. It turns each into any number of rows.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use arrow::array::AsArray;
use shardmill_extract::{Answered, Answers, Feed, Next, PoolOptions, Program};
use shardmill_formats::{JsonText, excerpt};
use shardmill_schema::ColumnType;
use shardmill_write::{Mapped, Scan, Transform, TransformError, TransformedRows};

/// The input pauses while answers of this size wait for an earlier row.
const MOST_EARLY_BYTES: usize = 64 << 20;
/// What keeping an answer costs besides its text.
const BYTES_PER_ENTRY: usize = 64;
const PAUSE: Duration = Duration::from_millis(20);

pub struct Mapper {
    program: Program,
    definition: String,
}

impl Mapper {
    /// `command` runs in `folder`. The scripts that it names are part of its definition.
    pub fn new(command: String, folder: &Path, options: PoolOptions) -> crate::Result<Self> {
        let definition = format!("{command} ({})", crate::derive::fingerprint(&command, folder)?);
        // The load reads the values as it would a JSON file, so the pool leaves them as they are.
        let declared = vec![(String::new(), ColumnType::JSON)];
        let program = Program { command, folder: folder.to_owned(), options, declared, stored: Vec::new() };
        Ok(Self { program, definition })
    }
}

impl Transform for Mapper {
    fn definition(&self) -> &str {
        &self.definition
    }

    fn apply(&self, input: Arc<Scan>) -> Result<TransformedRows, TransformError> {
        let (feed, answers) = shardmill_extract::start(&self.program)?;
        let is_paused = Arc::new(AtomicBool::new(false));
        let pause = is_paused.clone();
        let feeder = Some(std::thread::Builder::new().spawn(move || send_all(&input, feed, &pause))?);
        let in_order = InOrder { answers, feeder, is_paused, early: BTreeMap::new(), early_bytes: 0, next_id: 0 };
        Ok(TransformedRows::Mapped(Box::new(in_order)))
    }
}

fn send_all(input: &Scan, mut feed: Feed, is_paused: &AtomicBool) -> Result<(), TransformError> {
    let columns: Vec<usize> = (0..input.columns().len()).collect();
    for partition in 0..input.partitions() {
        let mut sent = Ok(());
        input.read(partition, &columns, &mut |batch, _| {
            while is_paused.load(Ordering::Relaxed) {
                feed.flush();
                std::thread::sleep(PAUSE);
            }
            sent = feed.send(&input.mark_json(batch));
            if sent.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        sent?;
    }
    Ok(())
}

/// The answers in the order of the input.
struct InOrder {
    answers: Answers,
    feeder: Option<JoinHandle<Result<(), TransformError>>>,
    is_paused: Arc<AtomicBool>,
    early: BTreeMap<u64, Mapped>,
    early_bytes: usize,
    next_id: u64,
}

impl InOrder {
    fn advance(&mut self) -> Result<Option<Mapped>, TransformError> {
        loop {
            if let Some(mapped) = self.early.remove(&self.next_id) {
                self.next_id += 1;
                self.early_bytes -= size(&mapped);
                return Ok(Some(mapped));
            }
            self.is_paused.store(self.early_bytes > MOST_EARLY_BYTES, Ordering::Relaxed);
            match self.answers.next(PAUSE)? {
                Next::Answered(answered) => self.keep(answered),
                Next::Waiting => {}
                Next::Finished => {
                    let fed = self.feeder.take().map_or(Ok(Ok(())), JoinHandle::join);
                    return fed.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| None);
                }
            }
        }
    }

    fn keep(&mut self, Answered { ids, fields, failures }: Answered) {
        let values = fields.iter().flat_map(|(_, _, values)| values.as_string_view());
        let mapped = ids.into_iter().zip(values.map(|value| value.map_or(Ok(Vec::new()), lines_of)));
        for (id, mapped) in mapped.chain(failures.into_iter().map(|(id, why)| (id, Err(why)))) {
            self.early_bytes += size(&mapped);
            self.early.insert(id, mapped);
        }
    }
}

impl Iterator for InOrder {
    type Item = Result<Mapped, TransformError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

impl Drop for InOrder {
    fn drop(&mut self) {
        self.is_paused.store(false, Ordering::Relaxed);
    }
}

fn size(mapped: &Mapped) -> usize {
    BYTES_PER_ENTRY + mapped.as_ref().map_or_else(String::len, Vec::len)
}

/// A line for each row in a value.
fn lines_of(value: &str) -> Mapped {
    if value.starts_with('{') {
        return Ok([value.as_bytes(), b"\n"].concat());
    }
    let (mut lines, mut are_objects) = (Vec::with_capacity(value.len()), true);
    let split = JsonText::new(value.into()).parts(0, |_, row| {
        are_objects &= row.starts_with(b"{");
        lines.extend_from_slice(row);
        lines.push(b'\n');
    });
    if split.is_ok() && are_objects {
        return Ok(lines);
    }
    Err(format!("its value must be an object, an array of objects or null, but is {}", excerpt(value.as_bytes())))
}
