//! Grouping on codes: every key becomes a small number, aggregates count into arrays, and strings are looked at last.
//!
//! It runs in memory. Whatever it cannot do that way, or not exactly, it declines, and the caller's general engine
//! (which spills) takes over.

mod accumulator;
mod average;
mod batch;
mod coder;
mod distinct;
mod external;
mod extreme;
mod fold;
mod groups;
mod limit;
mod steps;
mod vocabulary;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use arrow::datatypes::DataType;
use rayon::prelude::*;

use self::batch::Selected;
pub use self::external::{External, ExternalAccumulator};
use self::groups::{Groups, Plan};

pub use self::limit::GroupLimit;
use crate::{Bitmap, Cache, Checkpoint, Error, Input, Result, ShardView};

/// Fewer rows than this are not worth a second thread and a merge.
const ROWS_PER_THREAD: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    CountDistinct,
    Sum,
    Average,
    Min,
    Max,
}

#[derive(Clone)]
pub enum Aggregate {
    CountRows,
    Of { function: Function, input: Input, result: DataType },
    External(External),
}

#[derive(Clone)]
pub struct Grouping {
    pub keys: Vec<Input>,
    pub aggregates: Vec<Aggregate>,
    pub limit: Option<GroupLimit>,
}

/// Why a grouping ended early.
enum Stop {
    Declined,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Attempt<T> = Result<T, Stop>;

impl Grouping {
    /// Groups the selected rows of each shard within `memory` bytes. Returns an array for each key and then each
    /// aggregate, or `None` if it declines.
    pub fn run(
        &self,
        shards: &[Arc<ShardView>],
        selections: &[Bitmap],
        cache: &Cache,
        memory: usize,
        checkpoint: &Checkpoint,
    ) -> Result<Option<Vec<ArrayRef>>> {
        assert_eq!(shards.len(), selections.len(), "one selection for each shard");
        let rows = selections.iter().map(Bitmap::count).sum();
        match self.attempt(&Selected { shards, selections, rows, cache, memory, checkpoint }) {
            Ok(arrays) => Ok(Some(arrays)),
            Err(Stop::Declined) => Ok(None),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    pub fn only_counts_rows(&self) -> bool {
        self.keys.is_empty() && self.aggregates.iter().all(|aggregate| matches!(aggregate, Aggregate::CountRows))
    }

    /// The result of one that [only counts rows](Self::only_counts_rows).
    pub fn of_count(&self, rows: usize) -> Vec<ArrayRef> {
        let count: ArrayRef = Arc::new(Int64Array::from(vec![rows as i64]));
        vec![count; self.aggregates.len()]
    }

    fn attempt(&self, selected: &Selected<'_>) -> Attempt<Vec<ArrayRef>> {
        if self.only_counts_rows() {
            return Ok(self.of_count(selected.rows));
        }
        let threads = rayon::current_num_threads().min(selected.rows / ROWS_PER_THREAD).max(1);
        let plan = Plan::new(self, selected, threads)?;
        // Fixed shares, merged in order, make sums of floats the same on every run.
        let pieces = selected.pieces(plan.term_column())?;
        let shares = pieces.par_chunks(pieces.len().div_ceil(threads).max(1)).map(|share| {
            let mut groups = Groups::new(&plan)?;
            selected.for_each_batch(share, |batch| groups.add(batch))?;
            Ok(groups)
        });
        let mut merged = shares.collect::<Attempt<Vec<_>>>()?;
        while merged.len() > 1 {
            selected.checkpoint.check()?;
            let (is_last, pairs) = (merged.len() == 2, merged.into_par_iter().chunks(2));
            merged = pairs
                .map(|mut pair| {
                    pair.split_off(1).into_iter().try_fold(pair.remove(0), |own, other| own.merge(other, is_last))
                })
                .collect::<Attempt<_>>()?;
        }
        let mut groups = merged.pop().map_or_else(|| Groups::new(&plan), Ok)?;
        selected.checkpoint.check()?;
        groups.finish()?;
        let wanted = match &self.limit {
            Some(limit) => limit.leading(&groups)?,
            None => groups.in_use(),
        };
        // The result must fit too, and what follows cannot spill it.
        if wanted.len() * (self.keys.len() + self.aggregates.len()) * 32 > selected.memory {
            return Err(Stop::Declined);
        }
        (0..self.keys.len() + self.aggregates.len()).map(|output| groups.output(output, &wanted)).collect()
    }
}
