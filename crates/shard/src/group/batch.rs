//! Cuts the selected rows into batches, and reads each column of a batch once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;

use super::{Attempt, Input};
use crate::bitmap::any_bit;

use crate::view::ColumnView;
use crate::{BLOCK_ROWS, Bitmap, Cache, Checkpoint, ColumnRef, Result, ShardView, values};

/// With fewer selected rows to a term, counting by term first saves nothing.
const ROWS_PER_TERM: usize = 8;

/// What a grouping runs on.
pub(super) struct Selected<'a> {
    pub shards: &'a [Arc<ShardView>],
    pub selections: &'a [Bitmap],
    pub rows: usize,
    pub cache: &'a Cache,
    pub memory: usize,
    pub checkpoint: &'a Checkpoint,
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Block(usize),
    /// A shard's selected rows, as the number of them that has each term of this column's dictionary.
    Terms(ColumnRef),
}

/// Some work on the shard at this index.
pub(super) type Piece = (usize, Work);

impl<'a> Selected<'a> {
    /// The shards with a selected row, and their indexes.
    pub fn used(&self) -> impl Iterator<Item = (usize, &'a ShardView)> {
        let selections = self.selections;
        self.shards.iter().map(AsRef::as_ref).enumerate().filter(move |(index, _)| !selections[*index].is_empty())
    }

    /// `term_column` is a column on which alone the result depends, if there is one.
    pub fn pieces(&self, term_column: Option<ColumnRef>) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for (index, shard) in self.used() {
            let selection = &self.selections[index];
            let (rows, all) = (selection.count(), selection.universe());
            let pays =
                |terms: u32| rows * 16 >= all * 15 || (rows * 32 >= all && rows >= terms as usize * ROWS_PER_TERM);
            match term_column {
                Some(column)
                    if shard
                        .column(column)?
                        .sorted_base()
                        .and_then(|base| base.values.codes())
                        .is_some_and(|codes| pays(codes.postings.counts.rows)) =>
                {
                    pieces.push((index, Work::Terms(column)));
                }
                _ => {
                    let blocks = (0..selection.blocks()).filter(|&block| any_bit(selection.block(block)));
                    pieces.extend(blocks.map(|block| (index, Work::Block(block))));
                }
            }
        }
        Ok(pieces)
    }

    pub fn for_each_batch(
        &self,
        pieces: &[Piece],
        mut visit: impl FnMut(&mut Batch<'_>) -> Attempt<()>,
    ) -> Attempt<()> {
        for pieces in pieces.chunk_by(|a, b| a.0 == b.0) {
            let shard = pieces[0].0;
            let mut batch = Batch {
                shard,
                view: &self.shards[shard],
                selection: &self.selections[shard],
                rows: Vec::new(),
                weights: None,
                columns: Vec::new(),
            };
            for (index, (_, work)) in pieces.iter().enumerate() {
                match *work {
                    Work::Block(block) => self.selections[shard].block_rows(block, &mut batch.rows),
                    Work::Terms(column) => batch.weigh_terms(column)?,
                }
                if batch.rows.len() >= BLOCK_ROWS / 2 || index + 1 == pieces.len() {
                    self.checkpoint.check()?;
                    visit(&mut batch)?;
                    batch.rows.clear();
                    batch.columns.iter_mut().for_each(|(_, _, array)| *array = None);
                }
            }
        }
        Ok(())
    }
}

pub(super) struct Batch<'a> {
    pub shard: usize,
    view: &'a ShardView,
    selection: &'a Bitmap,
    /// Rows or, with `weights`, codes.
    rows: Vec<u32>,
    /// How many rows each code stands for.
    pub weights: Option<Vec<u32>>,
    columns: Vec<(ColumnRef, ColumnView<'a>, Option<ArrayRef>)>,
}

impl Batch<'_> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    fn weigh_terms(&mut self, column: ColumnRef) -> Result<()> {
        let column = self.view.column(column)?;
        let Some((base, codes)) = column.sorted_base().and_then(|base| Some((base, base.values.codes()?))) else {
            return Ok(());
        };
        // The dictionary counted the rows as they were written, so it is enough to count whichever are fewer: those
        // that are wanted, or those that are ruled out or patched since.
        let (mut counted, mut patched) = (self.selection.clone(), Vec::new());
        if let Some(patches) = &column.patched {
            patched.extend(patches.rows.iter().filter(|&&row| self.selection.contains(row)));
            counted.subtract(&patches.mask);
        }
        let counts_the_rest = counted.count() * 2 > counted.universe();
        if counts_the_rest {
            counted.invert();
        }
        let mut weights = vec![0; codes.postings.counts.rows as usize + 1];
        base.layer.tally(&codes.by_row, &counted, &mut weights)?;
        if counts_the_rest {
            let mut all = vec![0];
            for block in 0..codes.postings.counts.blocks.len() {
                base.layer.number_block(&codes.postings.counts, block)?.small_numbers(&mut all);
            }
            all[0] = self.view.rows() - all.iter().sum::<u32>();
            weights.iter_mut().zip(all).for_each(|(weight, all)| *weight = all - *weight);
        }
        self.rows.extend((0..weights.len() as u32).filter(|&code| weights[code as usize] > 0));
        weights.retain(|&weight| weight > 0);
        self.rows.extend(column.codes(&patched)?);
        weights.resize(self.rows.len(), 1);
        self.weights = Some(weights);
        Ok(())
    }

    fn open(&mut self, column: ColumnRef) -> Result<usize> {
        if let Some(index) = self.columns.iter().position(|(open, ..)| *open == column) {
            return Ok(index);
        }
        self.view.fetch_ahead(&[column], self.selection)?;
        self.columns.push((column, self.view.column(column)?, None));
        Ok(self.columns.len() - 1)
    }

    pub fn codes(&mut self, column: ColumnRef) -> Result<Vec<u32>> {
        if self.weights.is_some() {
            return Ok(self.rows.clone());
        }
        let index = self.open(column)?;
        self.columns[index].1.codes(&self.rows)
    }

    /// If `input` is a column whose base is a dictionary: that column, and the last code of the base.
    pub fn sorted_column(&mut self, input: &Input) -> Result<Option<(ColumnRef, u32)>> {
        let Input::Column(column) = *input else { return Ok(None) };
        let index = self.open(column)?;
        let codes = self.columns[index].1.sorted_base().and_then(|base| base.values.codes());
        Ok(codes.map(|codes| (column, codes.postings.counts.rows)))
    }

    /// The values at some ascending places of the batch.
    pub fn values_at(&mut self, column: ColumnRef, places: &[usize]) -> Result<ArrayRef> {
        let index = self.open(column)?;
        self.columns[index].1.take(&places.iter().map(|&place| self.rows[place]).collect::<Vec<_>>())
    }

    /// Which rows are NULL. A column of strings is not read for it.
    pub fn nulls(&mut self, input: &Input) -> Result<Option<NullBuffer>> {
        match input {
            Input::Column(column) if values::is_string(&column.1.arrow()) => {
                Ok(values::zeros_as_nulls(&self.codes(*column)?))
            }
            _ => Ok(self.values(input)?.logical_nulls()),
        }
    }

    /// The low 32 bits of an integer column's words, and which are NULL. They take half the work of the whole words.
    pub fn low_words(&mut self, input: &Input) -> Result<(Vec<u32>, Option<NullBuffer>)> {
        if let Input::Column(column) = input {
            let index = self.open(*column)?;
            if let Some(read) = self.columns[index].1.low_words(&self.rows)? {
                return Ok(read);
            }
        }
        let array = self.values(input)?;
        Ok((values::words(&array).iter().map(|&word| word as u32).collect(), array.logical_nulls()))
    }

    pub fn values(&mut self, input: &Input) -> Result<ArrayRef> {
        match input {
            Input::Column(column) => {
                let index = self.open(*column)?;
                let (_, view, array) = &mut self.columns[index];
                Ok(match array {
                    Some(array) => array.clone(),
                    None => array.insert(view.take(&self.rows)?).clone(),
                })
            }
            Input::Computed(computed) => {
                let arrays = computed.columns.iter().map(|&column| self.values(&Input::Column(column)));
                computed.evaluate(&arrays.collect::<Result<Vec<_>>>()?, self.rows.len())
            }
        }
    }
}
