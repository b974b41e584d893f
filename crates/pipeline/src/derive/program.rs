//! Runs a program on pending rows, and writes its answers as layers.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use shardmill_dataset::{Derivation, ERROR_SUFFIX, Filled, Snapshot};
use shardmill_extract::{Answered, Answers, Feed, Next, PoolOptions, Program};
use shardmill_schema::{ColumnType, ScalarType};

use super::Result;
use super::feeder::{Chunk, Feeder, Memo, Ticket};
use super::formulas::{Prepared, columns_named};
use super::scope::Work;
use super::sheet::{Cell, Sheet};

/// The rows that are read before waiting for all their answers. Where inputs repeat, nothing else bounds them.
const ROWS_PER_LEG: u64 = 4 << 20;
/// Beyond this many distinct inputs, the earlier ones are forgotten.
const MOST_INPUTS_REMEMBERED: u32 = 4 << 20;
const MOST_UNWRITTEN_BYTES: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_millis(20);

/// Takes a program's layers, and hears how it fares.
pub(super) trait Keeper {
    /// Answers are written this often, or sooner if they fill the memory.
    const KEEPS_EVERY: Duration;

    /// The rows that the program has got are finished, and no more are sent.
    fn is_stopped(&self) -> bool {
        false
    }

    /// The version being read is better given up.
    fn has_moved(&self) -> bool {
        false
    }

    fn note_calls(&mut self, calls: u64);
    fn note_failure(&mut self, error: &str);
    /// Rows stay pending because the row that was sent in their stead has failed.
    fn note_left_rows(&mut self);
    fn keep(&mut self, read: &Snapshot, derivation: &Derivation, layers: Vec<Filled>) -> Result<()>;
}

/// A running program, and what it has answered.
pub(super) struct Extractor {
    feed: Feed,
    memo: Memo,
    sheet: Mutex<Sheet>,
    results: Results,
}

struct Results {
    answers: Answers,
    /// The pool's id of the memo's first input.
    first_id: u64,
    /// By input.
    cells: Vec<Cell>,
    failed: RoaringTreemap,
    answered: u64,
    /// The sheet's sources that hold answers in memory, and their size.
    unwritten: (Vec<u32>, usize),
    /// Rows that are read but not written.
    open: Vec<Chunk>,
}

impl Extractor {
    pub fn start(
        (command, folder, options): (&str, &Path, &PoolOptions),
        snapshot: &Snapshot,
        derivation: &Derivation,
    ) -> Result<Self> {
        let outputs = derivation.outputs.iter().filter(|(suffix, _)| suffix != ERROR_SUFFIX);
        let field = |suffix: &str| suffix.strip_prefix('.').unwrap_or(suffix).to_owned();
        let (mut declared, mut stored) = (derivation.definition.types.clone(), Vec::new());
        for (suffix, column) in outputs.filter_map(|(suffix, id)| Some((suffix, snapshot.column_by_id(*id)?))) {
            let Some(kind) = snapshot.settled_type_of(column.id) else { continue };
            stored.push((field(suffix), kind));
            // Integers that a float cannot hold fix the type, so a later fraction fails its row and not the commit.
            let floats = [ColumnType::FLOAT, ColumnType::List(ScalarType::Float)];
            if let Some(wider) = floats.into_iter().find(|float| *float != kind && kind.widen(*float).is_some())
                && declared.iter().all(|(known, _)| *known != field(suffix))
                && !snapshot.can_widen(column, wider)?
            {
                declared.push((field(suffix), kind));
            }
        }
        let (command, folder, options) = (command.to_owned(), folder.to_owned(), options.clone());
        let (feed, answers) = shardmill_extract::start(&Program { command, folder, options, declared, stored })?;
        let (cells, failed, unwritten, open) = Default::default();
        let results = Results { answers, first_id: 0, cells, failed, answered: 0, unwritten, open };
        Ok(Self { feed, memo: Memo::default(), sheet: Mutex::default(), results })
    }

    /// Lets the program end by itself.
    pub fn finish(self) -> Result<()> {
        let Self { feed, results: Results { mut answers, .. }, .. } = self;
        drop(feed);
        while !matches!(answers.next(PATIENCE)?, Next::Finished) {}
        Ok(())
    }

    pub fn fill(
        &mut self,
        keeper: &mut impl Keeper,
        snapshot: &Snapshot,
        derivation: &Derivation,
        mut work: &[Work],
    ) -> Result<()> {
        while !work.is_empty() && !keeper.is_stopped() && !keeper.has_moved() {
            let mut rows = 0;
            let fits = work.iter().take_while(|(_, more)| {
                rows += more.len();
                rows - more.len() < ROWS_PER_LEG
            });
            let (leg, rest) = work.split_at(fits.count());
            self.leg(keeper, snapshot, derivation, leg)?;
            work = rest;
            self.memo.failed.clone_from(&self.results.failed);
            if self.memo.sent > MOST_INPUTS_REMEMBERED {
                self.results.first_id += u64::from(self.memo.sent);
                (self.memo, self.sheet, self.results.cells, self.results.failed) = Default::default();
            }
        }
        Ok(())
    }

    fn leg(
        &mut self,
        keeper: &mut impl Keeper,
        snapshot: &Snapshot,
        derivation: &Derivation,
        work: &[Work],
    ) -> Result<()> {
        let types =
            |of: &Derivation| Vec::from_iter(columns_named(of, &of.definition.arguments).iter().map(|each| each.1));
        let is_donor = |current: &&Derivation| {
            (current.name == derivation.name && current.id != derivation.id && !current.is_candidate())
                && current.definition.computes_like(&derivation.definition)
                && types(current) == types(derivation)
        };
        let donor = snapshot.derivations().iter().find(is_donor).map(|donor| (donor, Prepared::new(donor)));
        let (prepared, (chunks, arrivals)) = (Prepared::new(derivation), mpsc::channel());
        let Self { feed, memo, sheet, results } = self;
        let feeder = Feeder { snapshot, derivation, prepared: &prepared, donor, sheet, memo, feed, chunks };
        std::thread::scope(|scope| {
            let feeding = scope.spawn(|| feeder.feed(work));
            let mut collector = Collector { results, sheet, arrivals, keeper, snapshot, derivation, expected: 0 };
            let collected = collector.collect(|| feeding.is_finished());
            if collected.is_err() {
                collector.results.answers.stop();
            }
            // Whatever went wrong, the answers that have come are good.
            let saved = collector.checkpoint();
            drop(collector);
            let fed = feeding.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            fed.and(collected).and(saved)
        })
    }
}

struct Collector<'a, K> {
    results: &'a mut Results,
    sheet: &'a Mutex<Sheet>,
    arrivals: Receiver<Chunk>,
    keeper: &'a mut K,
    snapshot: &'a Snapshot,
    derivation: &'a Derivation,
    /// The answers that this leg's rows have asked for.
    expected: u64,
}

impl<K: Keeper> Collector<'_, K> {
    fn collect(&mut self, has_fed_all: impl Fn() -> bool) -> Result<()> {
        let (before, mut saved_at, mut is_stopping) = (self.results.answered, Instant::now(), false);
        loop {
            let is_all_read = has_fed_all();
            self.take_arrivals();
            if is_all_read && self.results.answered - before == self.expected {
                return Ok(());
            }
            if !is_stopping && self.keeper.is_stopped() {
                self.results.answers.stop();
                is_stopping = true;
            }
            match self.results.answers.next(if self.expected == 0 { PATIENCE / 20 } else { PATIENCE })? {
                Next::Answered(answered) => self.keep(answered),
                Next::Waiting => {}
                Next::Finished => return Ok(()),
            }
            if saved_at.elapsed() >= K::KEEPS_EVERY || self.results.unwritten.1 > MOST_UNWRITTEN_BYTES {
                saved_at = Instant::now();
                self.checkpoint()?;
            }
        }
    }

    fn take_arrivals(&mut self) {
        for chunk in self.arrivals.try_iter() {
            let sent = chunk.tickets.iter().filter(|ticket| matches!(ticket, Ticket::Answer { is_own: true, .. }));
            self.expected += sent.count() as u64;
            self.results.open.push(chunk);
        }
    }

    fn keep(&mut self, Answered { ids, fields, failures }: Answered) {
        let (results, mut sheet) = (&mut *self.results, self.sheet.lock());
        let mut set = |id: u64, cell: Cell| {
            let input = (id - results.first_id) as usize;
            results.cells.resize(results.cells.len().max(input + 1), Cell::AWAITED);
            results.cells[input] = cell;
        };
        results.unwritten.1 += fields.iter().map(|(_, _, values)| values.get_buffer_memory_size()).sum::<usize>();
        let suffix = |field: String| if field.is_empty() { field } else { format!(".{field}") };
        let source = sheet.add(fields.into_iter().map(|(field, kind, values)| (suffix(field), kind, values)).collect());
        results.unwritten.0.push(source);
        ids.iter().zip(0..).for_each(|(&id, row)| set(id, Cell { source, row }));
        for (id, error) in &failures {
            set(*id, sheet.error(error));
            results.failed.insert(id - results.first_id);
            self.keeper.note_failure(error);
        }
        let count = (ids.len() + failures.len()) as u64;
        results.answered += count;
        self.keeper.note_calls(count);
    }

    /// Writes every open row whose answer has come. From then on, those answers are read from their layers.
    fn checkpoint(&mut self) -> Result<()> {
        self.take_arrivals();
        let (results, mut sheet, mut layers) = (&mut *self.results, self.sheet.lock(), Vec::new());

        for chunks in results.open.chunk_by_mut(|a, b| a.shard.id == b.shard.id) {
            let most = chunks.iter().map(|chunk| chunk.rows.len()).sum();
            let (mut rows, mut cells, mut inputs) =
                (Vec::with_capacity(most), Vec::with_capacity(most), Vec::with_capacity(most));
            for chunk in chunks.iter_mut() {
                let mut waiting = (Vec::new(), Vec::new());
                for (&row, &ticket) in chunk.rows.iter().zip(&chunk.tickets) {
                    let cell = match ticket {
                        Ticket::Ready(cell) => cell,
                        Ticket::Answer { input, is_own } => {
                            match results.cells.get(input as usize).copied().filter(|&cell| cell != Cell::AWAITED) {
                                None => {
                                    waiting.extend([(row, ticket)]);
                                    continue;
                                }
                                Some(_) if !is_own && results.failed.contains(input.into()) => {
                                    self.keeper.note_left_rows();
                                    continue;
                                }
                                Some(cell) => {
                                    inputs.extend(is_own.then_some((row, input)));
                                    cell
                                }
                            }
                        }
                    };
                    rows.push(row);
                    cells.push(cell);
                }
                (chunk.rows, chunk.tickets) = waiting;
            }
            let (mut inputs, mut moved) = (inputs.into_iter().peekable(), Vec::with_capacity(most));
            for filled in sheet.write(self.snapshot, &chunks[0].shard, &rows, &cells)? {
                let source = sheet.add_written(self.snapshot, &filled)?;
                while let Some((row, input)) = inputs.next_if(|(row, _)| Some(*row) <= filled.covered.max()) {
                    moved.push((input, Cell { source, row }));
                }
                layers.push(filled);
            }
            moved.into_iter().for_each(|(input, cell)| results.cells[input as usize] = cell);
        }
        results.open.retain(|chunk| !chunk.rows.is_empty());

        std::mem::take(&mut results.unwritten).0.into_iter().for_each(|source| sheet.release(source));
        drop(sheet);
        self.keeper.keep(self.snapshot, self.derivation, layers)
    }
}
