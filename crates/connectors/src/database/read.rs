//! Reads a table or a query as of one moment, over several connections.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::address::Product;
use super::builder::{Batches, Columns, schema};
use super::watermark::Watermark;
use super::{Address, Error, Mark, Problem, Result, mysql, postgres};

/// More would weigh on the server more than they gain.
const MOST_CONNECTIONS: usize = 8;

/// Takes the batches of several ranges at once. Those of one range come in order.
pub trait Sink: Sync {
    fn write(&self, range: usize, rows: &RecordBatch) -> io::Result<()>;
}

#[derive(Clone, Default)]
pub struct Selection {
    /// Where the last read ended. Without one, every row is read.
    pub after: Option<Mark>,
    /// Columns to read in the server's own spelling.
    pub as_text: HashSet<String>,
    pub threads: usize,
}

pub struct Read<S> {
    pub sink: S,
    /// Where the next read goes on.
    pub mark: Option<Mark>,
    pub notes: Vec<String>,
}

/// A connection that is in the read's snapshot.
pub(super) trait Reader: Send {
    fn read(&mut self, statement: &str, batches: &mut Batches) -> Result<()>;

    /// The positions of the columns in which it has met dates that do not exist, and how many.
    fn zero_dates(&self) -> &[u64] {
        &[]
    }
}

pub(super) struct Plan {
    pub columns: Columns,
    pub watermark: Option<Watermark>,
    /// One for each range.
    pub statements: Vec<String>,
    pub readers: Vec<Box<dyn Reader>>,
}

/// The statements that read the ranges between `bounds` of an `expression`. The first and the last are open.
pub(super) fn ranges(select: &str, expression: &str, bounds: &[String]) -> Vec<String> {
    let range = |index: usize| {
        let start = index.checked_sub(1).map(|before| format!(" AND {expression} >= {}", bounds[before]));
        let end = bounds.get(index).map(|end| format!(" AND {expression} < {end}"));
        format!("{select} WHERE true{}{}", start.unwrap_or_default(), end.unwrap_or_default())
    };
    (0..=bounds.len()).map(range).collect()
}

/// A column with a value that its type cannot hold, such as an infinite date, makes it start again with a new sink
/// and that column as text.
pub fn read<S: Sink>(
    address: &Address,
    mut selection: Selection,
    open: impl Fn(SchemaRef) -> io::Result<S>,
) -> Result<Read<S>, Error> {
    if address.table.is_empty() && address.query.is_none() {
        return Err(address.error(Problem::Usage("say what to read with ?table=NAME or ?query=SQL".into())));
    }
    selection.threads = selection.threads.clamp(1, MOST_CONNECTIONS);
    let mut notes = Vec::new();
    loop {
        match attempt(address, &selection, &open) {
            Err(Problem::Misfit(column)) if selection.as_text.insert(column.clone()) => {
                notes.push(format!(
                    "column {column:?} is read as it is written, since its type cannot hold every value"
                ));
            }
            Err(problem) => return Err(address.error(problem)),
            Ok(read) => {
                let notes = notes.iter().chain(&read.notes).map(|note| format!("{address}: {note}")).collect();
                return Ok(Read { notes, ..read });
            }
        }
    }
}

struct Marking<S> {
    sink: S,
    watermark: Option<Watermark>,
    mark: Mutex<Option<Mark>>,
}

impl<S: Sink> Sink for Marking<S> {
    fn write(&self, range: usize, rows: &RecordBatch) -> io::Result<()> {
        let greatest = self.watermark.as_ref().and_then(|watermark| watermark.greatest(rows));
        self.sink.write(range, rows)?;
        let mut mark = self.mark.lock();
        *mark = greatest.max(*mark);
        Ok(())
    }
}

fn attempt<S: Sink>(
    address: &Address,
    selection: &Selection,
    open: impl Fn(SchemaRef) -> io::Result<S>,
) -> Result<Read<S>> {
    let Plan { columns, watermark, statements, mut readers } = match address.product {
        Product::Postgres => postgres::plan(address, selection)?,
        Product::Mysql => mysql::plan(address, selection)?,
    };
    let marking = Marking { sink: open(schema(&columns))?, watermark, mark: Mutex::new(None) };
    let (next, failure) = (AtomicUsize::new(0), Mutex::new(None));
    let work = |reader: &mut dyn Reader| {
        while let range = next.fetch_add(1, Ordering::Relaxed)
            && let Some(statement) = statements.get(range).filter(|_| failure.lock().is_none())
        {
            let mut batches = Batches::new(&columns, &marking, range);
            if let Err(problem) = reader.read(statement, &mut batches).and_then(|()| batches.flush()) {
                failure.lock().get_or_insert(problem);
            }
        }
    };
    std::thread::scope(|scope| {
        for reader in &mut readers {
            scope.spawn(|| work(reader.as_mut()));
        }
    });
    if let Some(problem) = failure.into_inner() {
        return Err(problem);
    }
    let note = |(index, (name, _)): (usize, &(String, _))| {
        let count: u64 = readers.iter().filter_map(|reader| reader.zero_dates().get(index)).sum();
        (count > 0).then(|| format!("zero or impossible dates in column {name:?} are read as NULL: {count}"))
    };
    let notes = columns.iter().enumerate().filter_map(note).collect();
    Ok(Read { sink: marking.sink, mark: marking.mark.into_inner().or(selection.after), notes })
}
