//! Gives each distinct value of an input an id that is the same in every shard and thread. NULL has id 0.

use arrow::array::{Array, ArrayRef, BinaryViewArray, UInt64Array, new_null_array};

use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use multiversion::multiversion;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batch::{Batch, Selected};
use super::steps::{Keying, Steps};
use super::vocabulary::Vocabulary;
use super::{Attempt, Input, Stop};

use crate::hash::{NumberTable, StringTable};
use crate::view::{ColumnView, Part};
use crate::{ColumnRef, Computed, Error, Result, unrolled, values};

/// Strings hashed row by row share one locked table, which only suits this many.
const MOST_HASHED_ROWS: usize = 1 << 20;
/// An expression runs on all values that a column can have if the rows outnumber them by this much.
const ROWS_PER_DOMAIN_VALUE: u64 = 2;
/// Dictionaries of numbers are small, and merged anew for each query if the rows outnumber their terms by this much.
const ROWS_PER_NUMBER_TERM: usize = 16;
const LARGEST_DOMAIN: u64 = 1 << 24;
const DOMAIN_CHUNK: usize = 16_384;

enum Source {
    /// Order keys, as steps above a least one.
    Steps { input: Input, steps: Steps },
    /// Codes, through the column's vocabulary.
    Terms { column: ColumnRef, vocabulary: Vocabulary },
    /// Codes of dictionaries of numbers: for each shard the id of each code, and the value of each id.
    NumberTerms { column: ColumnRef, ids: Vec<Vec<u32>>, values: ArrayRef },
    /// Strings, hashed as they come.
    Hashed { input: Input, table: Mutex<StringTable>, memory: usize },
    /// An expression over one column, worked out beforehand for each id of that column.
    Mapped { from: Box<Coder>, ids: Vec<u32>, values: ArrayRef },
}

pub(super) struct Coder {
    source: Source,
    data_type: DataType,
    /// No id is greater.
    pub last_id: u64,
}

impl Coder {
    pub fn new(input: &Input, selected: &Selected<'_>) -> Attempt<Self> {
        let data_type = input.data_type();
        let is_word = values::is_word(&data_type);
        if !is_word && !values::is_string(&data_type) {
            return Err(Stop::Declined);
        }
        let tailored = match input {
            Input::Column(column) => Self::of_column(*column, selected)?,
            Input::Computed(computed) => Self::mapped(computed, selected)?,
        };
        let input = input.clone();
        let (source, last_id) = match tailored {
            Some(coder) => return Ok(coder),
            None if is_word => (Source::Steps { input, steps: Steps::unbounded(&data_type) }, u64::MAX),
            None if selected.rows > MOST_HASHED_ROWS => return Err(Stop::Declined),
            None => (
                Source::Hashed { input, table: Mutex::new(StringTable::new()), memory: selected.memory },
                selected.rows as u64,
            ),
        };
        Ok(Self { source, data_type, last_id })
    }

    /// A coder from what the layers record about a column, if that is of use.
    fn of_column(column: ColumnRef, selected: &Selected<'_>) -> Result<Option<Self>> {
        let data_type = column.1.arrow();
        if values::is_string(&data_type) {
            return Ok(Vocabulary::of(column, selected)?.map(|vocabulary| Self {
                last_id: vocabulary.terms().len() as u64,
                source: Source::Terms { column, vocabulary },
                data_type,
            }));
        }
        let views = selected.used().map(|(_, shard)| shard.column(column)).collect::<Result<Vec<_>>>()?;
        if !values::is_word(&data_type) || views.iter().any(ColumnView::is_widened) {
            return Ok(None);
        }
        if let Some(coder) = Self::of_number_terms(column, &views, selected)? {
            return Ok(Some(coder));
        }
        let sequences = views.iter().flat_map(ColumnView::parts).filter_map(|part| part.stored().values.numbers());
        let steps = Steps::spanning(sequences, &data_type);
        Ok(steps.map(|steps| Self {
            source: Source::Steps { input: Input::Column(column), steps },
            data_type,
            last_id: steps.last_id,
        }))
    }

    /// `views` has the column of each shard in use.
    fn of_number_terms(column: ColumnRef, views: &[ColumnView<'_>], selected: &Selected<'_>) -> Result<Option<Self>> {
        let (data_type, parts) = (column.1.arrow(), || views.iter().flat_map(ColumnView::parts));
        let terms: Option<usize> = parts().map(|part| Some(part.terms()? as usize)).sum();
        if terms.is_none_or(|terms| terms * ROWS_PER_NUMBER_TERM > selected.rows) {
            return Ok(None);
        }
        let terms = parts().map(|part| part.stored().terms(&data_type)).collect::<Result<Vec<_>>>()?;
        let (numbers, values) = number_results(&terms.concat(), &data_type)?;
        let (mut numbers, mut ids) = (numbers.into_iter(), vec![vec![0]; selected.shards.len()]);
        for ((shard, _), view) in selected.used().zip(views) {
            ids[shard].extend(numbers.by_ref().take(view.parts().filter_map(Part::terms).sum::<u32>() as usize));
        }
        Ok(Some(Self {
            last_id: values.len() as u64 - 1,
            source: Source::NumberTerms { column, ids, values },
            data_type,
        }))
    }

    fn mapped(computed: &Computed, selected: &Selected<'_>) -> Result<Option<Self>> {
        let [column] = computed.columns[..] else { return Ok(None) };
        // Ids do not tell -0.0 from 0.0, which an expression may.
        let pays = |from: &Self| {
            from.last_id <= (selected.rows as u64 / ROWS_PER_DOMAIN_VALUE).min(LARGEST_DOMAIN)
                && from.data_type != DataType::Float64
        };
        let Some(from) = Self::of_column(column, selected)?.filter(pays) else { return Ok(None) };
        let firsts: Vec<u64> = (0..=from.last_id).step_by(DOMAIN_CHUNK).collect();
        let results = firsts.into_par_iter().map(|first| {
            let ids: Vec<u64> = (first..(from.last_id + 1).min(first + DOMAIN_CHUNK as u64)).collect();
            computed.evaluate(&[from.values(&ids)?], ids.len())
        });
        // A value that fails may be in no selected row, so the rows decide.
        let Ok(results) = results.collect::<Result<Vec<_>>>() else { return Ok(None) };
        let (ids, values) = number_results(&results, &computed.data_type)?;
        let last_id = values.len() as u64 - 1;
        Ok(Some(Self {
            source: Source::Mapped { from: Box::new(from), ids, values },
            data_type: computed.data_type.clone(),
            last_id,
        }))
    }

    /// The column whose codes alone decide the ids, if there is one.
    pub fn term_column(&self) -> Option<ColumnRef> {
        match &self.source {
            Source::Terms { column, .. } | Source::NumberTerms { column, .. } => Some(*column),
            Source::Mapped { from, .. } => from.term_column(),
            Source::Steps { .. } | Source::Hashed { .. } => None,
        }
    }

    pub fn ids(&self, batch: &mut Batch<'_>) -> Attempt<Vec<u64>> {
        match &self.source {
            Source::Steps { input, steps } => step_ids(batch, input, *steps),
            _ => Ok(self.small_ids(batch)?.into_iter().map(u64::from).collect()),
        }
    }

    /// The ids, if [`Self::last_id`] fits 32 bits.
    pub fn small_ids(&self, batch: &mut Batch<'_>) -> Attempt<Vec<u32>> {
        let translate = |codes: Vec<u32>, ids: &[u32]| {
            // Shards that all have the same few terms number them alike.
            let same = ids.len() < codes.len() / 16 && (0..).zip(ids).all(|(code, &id)| id == code);
            Ok(if same { codes } else { unrolled::gather(ids, &codes) })
        };
        match &self.source {
            Source::Steps { input, steps } if let Some(offset) = steps.low_offset() => {
                let (mut ids, nulls) = batch.low_words(input)?;
                subtract(&mut ids, offset);
                values::clear_nulls(&mut ids, nulls.as_ref());
                Ok(ids)
            }
            Source::Steps { input, steps } => Ok(step_ids(batch, input, *steps)?.iter().map(|&id| id as u32).collect()),
            Source::Terms { column, vocabulary } => translate(batch.codes(*column)?, vocabulary.numbers(batch.shard)),
            Source::NumberTerms { column, ids, .. } => translate(batch.codes(*column)?, &ids[batch.shard]),
            Source::Hashed { input, table, memory } => {
                let (array, mut table) = (batch.values(input)?, table.lock());
                let ids = hash_strings(&array, &mut table);
                if table.heap_bytes() > (*memory).min(u32::MAX as usize) { Err(Stop::Declined) } else { Ok(ids) }
            }
            Source::Mapped { from, ids, .. } => translate(from.small_ids(batch)?, ids),
        }
    }

    /// The value of each id.
    pub fn values(&self, ids: &[u64]) -> Result<ArrayRef> {
        match &self.source {
            Source::Steps { steps, .. } => Ok(steps.values(ids, &self.data_type)),
            Source::Terms { vocabulary, .. } => strings_of(vocabulary.terms(), ids, &self.data_type),
            Source::Hashed { table, .. } => strings_of(&table.lock(), ids, &self.data_type),
            Source::Mapped { values, .. } | Source::NumberTerms { values, .. } => {
                Ok(take(values, &UInt64Array::from(ids.to_vec()), None)?)
            }
        }
    }
}

fn step_ids(batch: &mut Batch<'_>, input: &Input, steps: Steps) -> Attempt<Vec<u64>> {
    let array = batch.values(input)?;
    let mut ids = steps.ids(&values::words(&array));
    let zeros = (steps.last_id == u64::MAX).then(|| values::zeros_as_nulls(&ids)).flatten();
    if zeros.is_some_and(|zeros| (0..ids.len()).any(|row| zeros.is_null(row) && array.is_valid(row))) {
        return Err(Stop::Declined);
    }
    values::clear_nulls(&mut ids, array.nulls());
    Ok(ids)
}

#[multiversion(targets = "simd")]
fn subtract(words: &mut [u32], amount: u32) {
    for word in words {
        *word = word.wrapping_sub(amount);
    }
}

/// Each string's number in `table`, counted from 1; 0 for NULL.
fn hash_strings(array: &dyn Array, table: &mut StringTable) -> Vec<u32> {
    let (strings, mut numbers) = (values::strings(array), Vec::new());
    let valid: Vec<usize> = (0..strings.len()).filter(|&row| strings.is_valid(row)).collect();
    table.number_views(
        &valid.iter().map(|&row| strings.views()[row]).collect::<Vec<_>>(),
        strings.data_buffers(),
        &mut numbers,
    );
    let mut ids = vec![0; strings.len()];
    valid.into_iter().zip(numbers).for_each(|(row, number)| ids[row] = number + 1);
    ids
}

fn strings_of(table: &StringTable, ids: &[u64], data_type: &DataType) -> Result<ArrayRef> {
    let strings: BinaryViewArray =
        ids.iter().map(|id| id.checked_sub(1).map(|number| table.get(number as u32))).collect();
    values::from_strings(strings, false, data_type)
}

/// An id for each result, and the value of each id.
fn number_results(results: &[ArrayRef], data_type: &DataType) -> Result<(Vec<u32>, ArrayRef)> {
    if values::is_string(data_type) {
        let mut table = StringTable::new();
        let ids = results.iter().flat_map(|array| hash_strings(array, &mut table)).collect();
        return Ok((ids, strings_of(&table, &(0..=table.len() as u64).collect::<Vec<_>>(), data_type)?));
    }
    let (mut table, mut ids, keying) = (NumberTable::new(1), Vec::new(), Keying::of_type(data_type));
    for array in results {
        // Neighbouring values mostly fall in one bucket, so each run is looked up once.
        let (words, start) = (values::words(array), ids.len());
        let runs: Vec<&[i64]> = words.chunk_by(|a, b| a == b).collect();
        let mut numbers = Vec::new();
        table.number(&[runs.iter().map(|run| keying.key(run[0]) as u64).collect::<Vec<_>>()], &mut numbers);
        runs.iter().zip(numbers).for_each(|(run, number)| ids.resize(ids.len() + run.len(), number + 1));
        values::clear_nulls(&mut ids[start..], array.nulls());
    }
    let distinct = values::from_order_keys(bytemuck::cast_slice(&table.keys()[0]).to_vec(), None, data_type);
    Ok((ids, concat(&[&new_null_array(data_type, 1), &distinct]).map_err(Error::from)?))
}
