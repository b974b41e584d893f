//! Streams the rows of a table that pass a filter, in load order.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use rayon::prelude::*;
use shardmill_shard::{Bitmap, ColumnRef, Filter, ShardView, SortKey, keep_top, select_for_top};

use super::ShardTable;
use super::exec::{Batches, Counts, ShardWork, compute};
use super::expression::Compiler;

/// With no better knowledge, a filter is taken to keep one row in this many. It only orders joins.
const ASSUMED_SELECTIVITY: usize = 5;
/// A batch of more columns than this is large enough that few are read ahead.
const WIDE: usize = 256;
/// Each takes up to 128 KiB meanwhile. The sort above the scan picks among the top rows of all such groups.
const SHARDS_RANKED_TOGETHER: usize = 1024;

/// The rows of a table on which some conditions are true.
pub struct Selection {
    pub table: ShardTable,
    /// Those of the table's that are looked at.
    pub shards: Vec<Arc<ShardView>>,
    conditions: Vec<Expr>,
    filter: Filter,
}

impl Selection {
    pub fn new(compiler: Compiler<'_>, conditions: &[Expr]) -> Result<Self> {
        let conditions = unnormalize_cols(conditions.iter().cloned());
        let (table, filter) = (compiler.table.clone(), compiler.filter(&conditions)?);
        let mut shards: Vec<_> = table.shards().iter().filter(|shard| !filter.skips(shard)).cloned().collect();
        // Groupings that leave most shards in play share the merged dictionaries of the whole table.
        if shards.len() * 2 > table.shards().len() {
            shards = table.shards().to_vec();
        }
        Ok(Self { table, shards, filter, conditions })
    }

    pub fn note_skipped(&self, counts: &Counts) {
        counts.filter.shards_skipped.fetch_add(self.table.shards().len() - self.shards.len(), Ordering::Relaxed);
    }

    pub fn count(&self, counts: &Counts) -> shardmill_shard::Result<usize> {
        if self.conditions.is_empty() {
            let rows = self.table.live_rows();
            counts.rows_selected.fetch_add(rows, Ordering::Relaxed);
            return Ok(rows);
        }
        (0..self.shards.len()).into_par_iter().map(|shard| Ok(self.of_shard(shard, counts)?.count())).sum()
    }

    fn of_shard(&self, shard: usize, counts: &Counts) -> shardmill_shard::Result<Bitmap> {
        let rows = self.filter.select(&self.shards[shard], &counts.filter)?;
        counts.rows_selected.fetch_add(rows.count(), Ordering::Relaxed);
        Ok(rows)
    }

    pub fn of_all_shards(&self, counts: &Counts) -> shardmill_shard::Result<Vec<Bitmap>> {
        (0..self.shards.len()).into_par_iter().map(|shard| self.of_shard(shard, counts)).collect()
    }

    pub fn rows(&self) -> Precision<usize> {
        match self.conditions[..] {
            [] => Precision::Exact(self.table.live_rows()),
            _ => Precision::Inexact(self.table.live_rows().div_ceil(ASSUMED_SELECTIVITY)),
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shards={}", self.table.shards().len())?;
        self.conditions.iter().try_for_each(|condition| write!(f, ", filter=[{condition}]"))
    }
}

/// Only rows that can be among the first `count` in this order are wanted.
#[derive(Clone)]
pub struct Top {
    /// At least one.
    pub keys: Vec<SortKey>,
    /// Whether the order has no further keys.
    pub whole: bool,
    pub count: usize,
}

pub struct Scan {
    selection: Selection,
    columns: Vec<ColumnRef>,
    schema: SchemaRef,
    limit: Option<usize>,
    pub top: Option<Top>,
}

impl Scan {
    pub fn new(
        table: &ShardTable,
        projection: Option<&Vec<usize>>,
        conditions: &[Expr],
        limit: Option<usize>,
        session: &dyn Session,
    ) -> Result<Self> {
        let positions = projection.cloned().unwrap_or_else(|| (0..table.arrow_schema().fields().len()).collect());
        Ok(Self {
            selection: Selection::new(Compiler { table, properties: session.execution_props() }, conditions)?,
            columns: positions.iter().map(|&position| table.column(position)).collect(),
            schema: Arc::new(table.arrow_schema().project(&positions)?),
            limit,
            top: None,
        })
    }

    /// The wanted rows of each shard in turn, worked out a few shards ahead.
    fn selections(self: Arc<Self>, counts: Arc<Counts>) -> BoxStream<'static, Result<Bitmap>> {
        let shards = self.selection.shards.len();
        self.selection.note_skipped(&counts);
        let Some(top) = self.top.clone() else {
            let select = move |shard| {
                let (scan, counts) = (self.clone(), counts.clone());
                compute(move || {
                    let rows = scan.selection.of_shard(shard, &counts)?;
                    if scan.limit.is_none() {
                        scan.selection.shards[shard].fetch_ahead(&scan.columns, &rows)?;
                    }
                    Ok(rows)
                })
            };
            return stream::iter(0..shards).map(select).buffered(rayon::current_num_threads() * 4).boxed();
        };
        let narrow = move |first: usize| {
            let (scan, counts, top) = (self.clone(), counts.clone(), top.clone());
            compute(move || {
                let select = |shard| scan.selection.of_shard(first + shard, &counts);
                let shards = &scan.selection.shards[first..shards.min(first + SHARDS_RANKED_TOGETHER)];
                let mut selections = select_for_top(shards, &top.keys[0], top.count, select)?;
                keep_top(shards, &mut selections, &top.keys, top.whole, top.count, &counts.filter.checkpoint)?;
                Ok(selections)
            })
        };
        let narrowed = stream::iter((0..shards).step_by(SHARDS_RANKED_TOGETHER)).then(narrow);
        narrowed.map_ok(|selections| stream::iter(selections).map(Ok)).try_flatten().boxed()
    }

    fn read(&self, shard: usize, rows: &[u32]) -> shardmill_shard::Result<RecordBatch> {
        let arrays = self.selection.shards[shard].take(&self.columns, rows)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }
}

impl ShardWork for Scan {
    fn name(&self) -> &'static str {
        "ShardScan"
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "columns=[{}], {}", names.join(", "), self.selection)?;
        self.limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))?;
        self.top.iter().try_for_each(|top| write!(f, ", top={}", top.count))
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Precision<usize> {
        match self.limit.or(self.top.as_ref().map(|top| top.count)) {
            Some(most) => self.selection.rows().map(|rows| rows.min(most)).to_inexact(),
            None => self.selection.rows(),
        }
    }

    fn run(self: Arc<Self>, counts: Arc<Counts>, _: Arc<TaskContext>) -> Batches {
        let ahead = rayon::current_num_threads() * if self.columns.len() > WIDE { 1 } else { 4 };
        let selections = self.clone().selections(counts).enumerate();
        let within_limit = selections.scan(self.limit, |left, (shard, mut rows)| {
            let reached = *left == Some(0);
            if let (Some(left), Ok(rows)) = (left, &mut rows) {
                *left -= rows.truncate(*left);
            }
            future::ready((!reached).then(|| rows.map(|rows| (shard, rows))))
        });
        let batches = within_limit.map_ok(|(shard, rows)| {
            let mut next = 0;
            stream::iter(std::iter::from_fn(move || rows.next_batch(&mut next).map(|rows| Ok((shard, rows)))))
        });
        let reads = batches.try_flatten().map_ok(move |(shard, rows): (usize, Vec<u32>)| {
            let scan = self.clone();
            compute(move || scan.read(shard, &rows))
        });
        reads.try_buffered(ahead).boxed()
    }
}
