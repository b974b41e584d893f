//! Exact figures for each column of a dataset.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use rayon::prelude::*;
use shardmill_dataset::Snapshot;
use shardmill_schema::Column;
use shardmill_shard::{Aggregate, Bitmap, Cache, Function, Grouping, Input, ShardView};

use crate::table::Table;
use crate::{Result, Session};

/// With more, a bit for each row takes much memory, and plans cost nothing beside the counting.
const MOST_SHARDS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnProfile {
    pub column: Column,
    /// NULL is not counted.
    pub distinct: u64,
    pub nulls: u64,
    /// Indexes included.
    pub stored_bytes: u64,
}

impl Session {
    pub fn describe(&mut self, snapshot: &Snapshot) -> Result<Vec<ColumnProfile>> {
        let (views, summaries) = (snapshot.views()?, snapshot.column_summaries()?);
        let cache = self.catalog().cache().clone();
        let memory = self.query_bytes() / 2 / rayon::current_num_threads();
        let live: Vec<_> = views.iter().take(MOST_SHARDS).map(|view| view.live()).collect();
        let on_codes =
            |column| if live.len() < views.len() { Ok(None) } else { count(column, &views, &live, &cache, memory) };
        let counted = snapshot.columns().par_iter().map(on_codes).collect::<Result<Vec<_>>>()?;
        let rows: u64 = views.iter().map(|view| u64::from(view.live_rows())).sum();
        let profile = |(column, counted): (&Column, Option<[u64; 2]>)| {
            let [distinct, values] = counted.map_or_else(|| self.count_by_sql(column, &views), Ok)?;
            let stored_bytes = summaries.get(&column.id).into_iter().flatten().map(|layer| layer.stored_bytes).sum();
            Ok(ColumnProfile { column: column.clone(), distinct, nulls: rows - values, stored_bytes })
        };
        snapshot.columns().iter().zip(counted).map(profile).collect()
    }

    /// Like [`count`], for any type and size.
    fn count_by_sql(&mut self, column: &Column, views: &[Arc<ShardView>]) -> Result<[u64; 2]> {
        let column = Column { name: "c".into(), ..column.clone() };
        let table = [Table::of_shards("t", vec![column], views.to_vec(), self.catalog().cache())];
        let mut number =
            |sql| self.query_on(sql, &table)?.map(|batch| Ok(total(batch?.column(0)))).sum::<Result<u64>>();
        Ok([number("select count(distinct c) from t")?, number("select count(c) from t")?])
    }
}

/// A column's distinct values and all its values, unless the shards decline. It spares a wide table a plan for each.
fn count(
    column: &Column,
    views: &[Arc<ShardView>],
    live: &[Bitmap],
    cache: &Cache,
    memory: usize,
) -> Result<Option<[u64; 2]>> {
    let read = (column.id, column.column_type);

    let narrowed = |(view, live): (&Arc<ShardView>, &Bitmap)| {
        let Some(rows) = view.rows_with_value(read, 0..view.rows())? else { return Ok(live.clone()) };
        Ok(Bitmap::from_rows(live.universe(), rows.into_iter().filter(|&row| live.contains(row))))
    };
    let rows = views.iter().zip(live).map(narrowed).collect::<Result<Vec<_>>>()?;
    let of = |function| Aggregate::Of { function, input: Input::Column(read), result: DataType::Int64 };
    let grouping =
        Grouping { keys: Vec::new(), aggregates: vec![of(Function::CountDistinct), of(Function::Count)], limit: None };
    Ok(grouping
        .run(views, &rows, cache, memory, &Default::default())?
        .map(|counts| [total(&counts[0]), total(&counts[1])]))
}

fn total(counts: &ArrayRef) -> u64 {
    counts.as_primitive::<Int64Type>().values().iter().sum::<i64>() as u64
}
