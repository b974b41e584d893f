//! One column of a shard: a base, and patches that replace some of its rows and extend its code space.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;

use shardmill_schema::ColumnType;

use super::patches::Patched;
use crate::layout::{Strings, Values};
use crate::read::Stored;
use crate::{Layer, Result, values};

/// What one layer holds of the column.
pub(crate) struct Part<'a> {
    pub(super) layer: &'a Layer,
    pub(super) directory: u64,
    pub(super) values: Arc<Values>,
    /// As written; the view's type may be wider.
    pub ty: ColumnType,
}

impl Part<'_> {
    pub fn stored(&self) -> Stored<'_> {
        Stored { layer: self.layer, directory: self.directory, values: &self.values }
    }

    /// The values of `rows` as type `ty`; without a part, NULLs.
    pub(super) fn read(part: Option<&Self>, rows: &[u32], ty: ColumnType) -> Result<ArrayRef> {
        match part {
            None => Ok(new_null_array(&ty.arrow(), rows.len())),
            Some(part) if part.ty == ty => part.stored().take(rows, &ty.arrow()),
            Some(part) => values::widen(&part.stored().take(rows, &part.ty.arrow())?, ty),
        }
    }

    /// Tells this part from every other.
    pub fn identity(&self) -> (u128, u64) {
        (self.layer.id(), self.directory)
    }

    /// How many codes other than 0 it has; `None` if it is neither strings nor a dictionary.
    pub fn terms(&self) -> Option<u32> {
        let dictionary = self.values.codes().map(|codes| codes.postings.counts.rows);
        dictionary.or(self.strings().map(|strings| strings.count))
    }

    pub fn strings(&self) -> Option<&Strings> {
        self.values.strings()
    }
}

pub(crate) struct ColumnView<'a> {
    pub ty: ColumnType,
    /// In force for all rows that are not patched; `None` if they are all NULL.
    pub base: Option<Part<'a>>,
    /// Those with a value, newest first.
    pub(super) patch_parts: Vec<Part<'a>>,
    pub patched: Option<Arc<Patched>>,
}

impl<'a> ColumnView<'a> {
    /// The parts with values, in the order in which their codes follow each other.
    pub fn parts(&self) -> impl Iterator<Item = &Part<'a>> {
        self.base.iter().chain(&self.patch_parts)
    }

    /// The base, if it has the view's type.
    pub fn plain_base(&self) -> Option<Stored<'_>> {
        self.base.as_ref().filter(|base| base.ty == self.ty).map(Part::stored)
    }

    /// The [`Self::plain_base`], if it is a dictionary: its codes then sort as its strings or stored keys do.
    pub fn sorted_base(&self) -> Option<Stored<'_>> {
        self.plain_base().filter(|part| part.values.codes().is_some())
    }

    pub fn is_widened(&self) -> bool {
        self.parts().any(|part| part.ty != self.ty)
    }

    /// The patches, and for each of `rows` that they speak for, its place among `rows` and in them.
    pub fn patches_in(&self, rows: &[u32]) -> Option<(&Patched, Vec<(usize, usize)>)> {
        let patched = self.patched.as_deref()?;
        Some((patched, patched.among(rows))).filter(|(_, places)| !places.is_empty())
    }

    /// The values of ascending, distinct `rows`.
    pub fn take(&self, rows: &[u32]) -> Result<ArrayRef> {
        debug_assert!(rows.is_sorted_by(|a, b| a < b), "rows must be ascending and distinct");
        let Some((patched, places)) = self.patches_in(rows) else {
            return Part::read(self.base.as_ref(), rows, self.ty);
        };
        let data_type = self.ty.arrow();
        if let Some(base) = self.plain_base().filter(|_| values::is_word(&data_type)) {
            let (mut words, nulls) = base.words(rows)?;
            let nulls = overlay(&mut words, nulls, patched, &places, |word| word);
            return Ok(values::from_words(words, nulls, &data_type));
        }
        let mut sources: Vec<(usize, usize)> = (0..rows.len()).map(|place| (0, place)).collect();
        places.into_iter().for_each(|(place, at)| sources[place] = (1, at));
        Ok(interleave(&[&Part::read(self.base.as_ref(), rows, self.ty)?, &patched.values], &sources)?)
    }

    /// For a column of integers, the low 32 bits of each row's word and which are NULL, if they can be read alone.
    pub fn low_words(&self, rows: &[u32]) -> Result<Option<(Vec<u32>, Option<NullBuffer>)>> {
        let Some(Stored { layer, values: Values::Numbers(numbers), .. }) = self.plain_base() else { return Ok(None) };
        let (mut words, mut nulls) = (layer.small_numbers(numbers, rows)?, layer.nulls(numbers, rows)?);
        if let Some((patched, places)) = self.patches_in(rows) {
            nulls = overlay(&mut words, nulls, patched, &places, |word| word as u32);
        }
        Ok(Some((words, nulls)))
    }

    /// Each row's place among the terms of all [`Self::parts`], from 1; 0 for NULL. Every part must have terms.
    pub fn codes(&self, rows: &[u32]) -> Result<Vec<u32>> {
        let mut codes = self.base.as_ref().map_or_else(|| Ok(vec![0; rows.len()]), |base| base.stored().codes(rows))?;
        if let Some((patched, places)) = self.patches_in(rows) {
            let before = self.base.as_ref().and_then(Part::terms).unwrap_or(0);
            for (place, code) in places.into_iter().map(|(place, at)| (place, patched.codes[at])) {
                codes[place] = if code == 0 { 0 } else { before + code };
            }
        }
        Ok(codes)
    }
}

/// Writes the patches' words over `words`, and returns which are NULL then.
fn overlay<T>(
    words: &mut [T],
    nulls: Option<NullBuffer>,
    patched: &Patched,
    places: &[(usize, usize)],
    narrow: impl Fn(i64) -> T,
) -> Option<NullBuffer> {
    let first = places[0].1;
    let patch = values::words(&patched.values.slice(first, places[places.len() - 1].1 + 1 - first));
    places.iter().for_each(|&(place, at)| words[place] = narrow(patch[at - first]));
    if nulls.is_none() && patched.values.null_count() == 0 {
        return None;
    }
    let mut valid = BooleanBufferBuilder::new(words.len());
    match nulls {
        Some(nulls) => valid.append_buffer(nulls.inner()),
        None => valid.append_n(words.len(), true),
    }
    places.iter().for_each(|&(place, at)| valid.set_bit(place, patched.values.is_valid(at)));
    Some(valid.finish().into())
}
