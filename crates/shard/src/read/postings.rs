//! Looks up the rows of terms.

use super::Layer;
use crate::bitmap::{any_bit, set_bits};
use crate::layout::Postings;
use crate::{BLOCK_ROWS, Bitmap, Result};

impl Layer {
    /// The rows, out of `universe`, of all `terms`; `None` if one has no list or together they have over `most` rows.
    pub(crate) fn listed_rows(
        &self,
        postings: &Postings,
        terms: &Bitmap,
        universe: usize,
        most: usize,
    ) -> Result<Option<Bitmap>> {
        let (mut entries, mut lengths, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for block in (0..terms.blocks()).filter(|&block| any_bit(terms.block(block))) {
            counts.clear();
            self.number_block(&postings.counts, block)?.small_numbers(&mut counts);
            let (mut start, mut counted) = (postings.starts[block], 0);
            for term in set_bits(terms.block(block)) {
                let count = counts[term % BLOCK_ROWS];
                if count > postings.longest || entries.len() + count as usize > most {
                    return Ok(None);
                }
                start += counts[counted..term]
                    .iter()
                    .map(|&count| if count <= postings.longest { count } else { 0 })
                    .sum::<u32>();
                counted = term;
                entries.extend(start..start + count);
                lengths.push(count as usize);
            }
        }
        let (mut gaps, mut rows) =
            (self.small_numbers(&postings.entries, &entries)?.into_iter(), Bitmap::none(universe));
        for length in lengths {
            gaps.by_ref().take(length).fold(0, |previous, gap| {
                rows.insert(previous + gap);
                previous + gap
            });
        }
        Ok(Some(rows))
    }
}
