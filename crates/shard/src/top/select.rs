//! Spares a top-N the filtering of shards that cannot reach it, as with the latest rows of a log.

use std::sync::Arc;

use rayon::prelude::*;

use super::SortKey;
use crate::{Bitmap, Input, Result, ShardView};

/// Each shard's rows by `select`, but none for a shard whose values all trail `count` selected rows of another.
pub fn select_for_top(
    shards: &[Arc<ShardView>],
    key: &SortKey,
    count: usize,
    select: impl Fn(usize) -> Result<Bitmap> + Sync,
) -> Result<Vec<Bitmap>> {
    let spans = shards.iter().map(|shard| span(shard, key)).collect::<Result<Vec<_>>>()?;
    let leader = (0..shards.len()).filter_map(|shard| Some((spans[shard]?.1, shard))).min();
    let trails = |shard: usize| spans[shard].zip(leader).is_some_and(|((first, _), (last, _))| first > last);
    let leader = leader.filter(|_| (0..shards.len()).any(trails));
    let tried = leader.map(|(_, shard)| select(shard).map(|rows| (shard, rows))).transpose()?;
    let rows_of = |shard: usize| match &tried {
        Some((leader, rows)) if *leader == shard => Ok(rows.clone()),
        Some((_, rows)) if trails(shard) && rows.count() >= count => Ok(Bitmap::none(shards[shard].rows() as usize)),
        _ => select(shard),
    };
    (0..shards.len()).into_par_iter().map(rows_of).collect()
}

/// Bounds on the first and last value in the key's order, turned so that the first is the least.
/// `None` unless every row has a number within them.
fn span(shard: &ShardView, key: &SortKey) -> Result<Option<(i64, i64)>> {
    let Input::Column(column) = key.input else { return Ok(None) };
    let column = shard.column(column)?;
    let Some(values) = column.plain_base().filter(|_| column.patched.is_none()).map(|base| base.values) else {
        return Ok(None);
    };
    let (by_row, has_codes) = (values.by_row(), values.codes().is_some());
    let is_full = |(block, entry): (usize, &crate::layout::NumberEntry)| {
        entry.values as usize == by_row.block_rows(block) && !(has_codes && entry.min == 0)
    };
    let is_bounded = crate::values::is_word(&column.ty.arrow()) && by_row.blocks.iter().enumerate().all(is_full);
    let range =
        values.numbers().and_then(|numbers| Some(numbers.to_order_bounds(numbers.range()?))).filter(|_| is_bounded);
    Ok(range.map(|(min, max)| if key.options.descending { (!max, !min) } else { (min, max) }))
}
