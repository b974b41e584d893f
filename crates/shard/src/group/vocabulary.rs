//! One numbering for the strings of a column across shards, so that their codes can share an array of groups.
//!
//! It depends only on which layers there are, never on a query's filter or aggregates, and is cached like any other
//! decoded dictionary.

use std::sync::Arc;

use arrow::datatypes::DataType;
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::batch::Selected;
use crate::cache::{CacheKey, Cached};
use crate::hash::StringTable;
use crate::view::ColumnView;
use crate::{ColumnRef, Result, values};

/// With fewer selected rows than one to this many terms, hashing the rows' own strings is cheaper.
const TERMS_PER_ROW: usize = 16;
/// What a term costs beside its bytes: slots, record and map.
const TERM_OVERHEAD: usize = 48;

struct Merged {
    terms: StringTable,
    /// For each shard, the number of the term of each code, counted from 1; 0 for NULL.
    numbers: Vec<Vec<u32>>,
}

impl Cached for Merged {
    fn heap_bytes(&self) -> usize {
        self.terms.heap_bytes() + self.numbers.iter().map(|numbers| size_of_val(&numbers[..])).sum::<usize>()
    }
}

pub(super) struct Vocabulary {
    merged: Arc<Merged>,
    /// The shards that were merged, ascending.
    shards: Vec<usize>,
}

impl Vocabulary {
    /// The vocabulary of a column of strings, unless it would not fit or not pay.
    pub fn of(column: ColumnRef, selected: &Selected<'_>) -> Result<Option<Self>> {
        let mut shards: Vec<usize> = selected.used().map(|(index, _)| index).collect();
        // Filters that leave most shards in play all share the vocabulary of the whole table.
        if shards.len() * 2 > selected.shards.len() {
            shards = (0..selected.shards.len()).collect();
        }
        let views = shards.iter().map(|&shard| selected.shards[shard].column(column)).collect::<Result<Vec<_>>>()?;
        let key = CacheKey::Vocabulary { layers: identity(&views) };
        if let Some(merged) = selected.cache.get(key) {
            return Ok(Some(Self { merged, shards }));
        }
        let strings = views.iter().flat_map(ColumnView::parts).filter_map(|part| part.strings());
        let (terms, bytes) =
            strings.fold((0, 0), |sum, strings| (sum.0 + strings.count as usize, sum.1 + strings.raw_bytes as usize));
        let room = selected.cache.largest_entry().min(selected.memory).min(u32::MAX as usize);
        if terms > selected.rows * TERMS_PER_ROW || bytes + terms * TERM_OVERHEAD > room {
            return Ok(None);
        }
        Ok(Some(Self { merged: selected.cache.get_or_make(key, || merge(&views))?, shards }))
    }

    pub fn terms(&self) -> &StringTable {
        &self.merged.terms
    }

    /// The number of the term of each code of one shard.
    pub fn numbers(&self, shard: usize) -> &[u32] {
        &self.merged.numbers[self.shards.partition_point(|&merged| merged < shard)]
    }
}

fn identity(views: &[ColumnView<'_>]) -> u128 {
    let mut hash = Xxh3::new();
    for view in views {
        hash.update(&view.parts().count().to_le_bytes());
        for (layer, directory) in view.parts().map(|part| part.identity()) {
            hash.update(&layer.to_le_bytes());
            hash.update(&directory.to_le_bytes());
        }
    }
    hash.digest128()
}

fn merge(views: &[ColumnView<'_>]) -> Result<Merged> {
    let decode = |view: &ColumnView<'_>| view.parts().map(|part| part.stored().terms(&DataType::BinaryView)).collect();
    let decoded = views.par_iter().map(decode).collect::<Result<Vec<Vec<_>>>>()?;
    let mut merged = Merged { terms: StringTable::new(), numbers: Vec::new() };
    for parts in decoded {
        let mut numbers = vec![0];
        for strings in parts.iter().flatten().map(|array| values::strings(array)) {
            merged.terms.number_views(strings.views(), strings.data_buffers(), &mut numbers);
        }
        numbers[1..].iter_mut().for_each(|number| *number += 1);
        merged.numbers.push(numbers);
    }
    Ok(merged)
}
