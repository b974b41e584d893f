//! Whatever runs on the shards' codes equals DataFusion's own operators on the same rows.

mod queries;
#[path = "../../../../shard/tests/shard/sample.rs"]
mod sample;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::TableSource;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::Ident;
use fastrand::Rng;
use shardmill_planner::{Catalog, Statement, TableDefinition, plan_statement};
use shardmill_shard::Cache;
use shardmill_sql::{ShardTable, create_context, install};
use tokio::runtime::Runtime;

struct OneTable(Arc<dyn TableProvider>);

impl Catalog for OneTable {
    fn get_table(&self, _: &[Ident]) -> shardmill_expr::Result<TableDefinition> {
        let source = provider_as_source(self.0.clone());
        Ok(TableDefinition { name: "t".into(), source, json_columns: Vec::new(), is_partial: false })
    }

    fn call_table_function(&self, _: &str, _: Vec<ScalarValue>) -> Option<Arc<dyn TableSource>> {
        None
    }
}

struct Pair {
    shards: OneTable,
    plain: OneTable,
    state: SessionState,
    runtime: Runtime,
}

impl Pair {
    fn new(rng: &mut Rng, shard_rows: &[usize]) -> Self {
        let state =
            install(SessionStateBuilder::new().with_config(SessionConfig::new().with_target_partitions(2))).build();
        let cache = Cache::new(1 << 28);
        let (views, arrays): (Vec<_>, Vec<_>) = shard_rows.iter().map(|&rows| sample::shard(rng, rows, &cache)).unzip();
        let table = ShardTable::new(sample::columns(), views.into_iter().map(Arc::new).collect(), cache);
        let batches = arrays.into_iter().map(|arrays| RecordBatch::try_new(table.schema(), arrays).unwrap()).collect();
        let plain = OneTable(Arc::new(MemTable::try_new(table.schema(), vec![batches]).unwrap()));
        Self { shards: OneTable(Arc::new(table)), plain, state, runtime: Runtime::new().unwrap() }
    }

    fn rows(&self, table: &OneTable, sql: &str) -> Vec<String> {
        let statement = Statement::parse(sql).unwrap().unwrap();
        let plan = plan_statement(&statement, table, &create_context("UTC"), &[]);
        let plan = plan.unwrap_or_else(|error| panic!("{sql}: {error}")).logical;
        let batches = self.runtime.block_on(async {
            let physical = self.state.query_planner().create_physical_plan(&plan, &self.state).await?;
            collect(physical, self.state.task_ctx()).await
        });
        let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("NULL"));
        for batch in batches.unwrap_or_else(|error| panic!("{sql}: {error}")) {
            let cells: Vec<_> =
                batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap()).collect();
            rows.extend(
                (0..batch.num_rows())
                    .map(|row| cells.iter().map(|cell| format!("{}|", cell.value(row))).collect::<String>()),
            );
        }
        // The two zeros are equal, so either may come first or stand for its group.
        rows.iter().map(|row| row.replace("-0.0|", "0.0|")).collect()
    }

    fn assert_agree(&self, sql: &str, seed: u64) {
        let (mut ours, mut theirs) = (self.rows(&self.shards, sql), self.rows(&self.plain, sql));
        if !sql.contains("order by") {
            ours.sort_unstable();
            theirs.sort_unstable();
        }
        let difference = (0..ours.len().max(theirs.len())).find(|&row| ours.get(row) != theirs.get(row));
        assert_eq!(difference.map(|row| (ours.get(row), theirs.get(row))), None, "seed {seed}: {sql}");
    }

    fn plan(&self, sql: &str) -> String {
        self.rows(&self.shards, &format!("explain analyze {sql}")).concat()
    }
}

/// Set `SHARDMILL_TEST_SEEDS` for a longer run.
fn check(queries_per_table: usize, query: fn(&mut Rng) -> String) {
    let shapes: [&[usize]; 6] =
        [&[50], &[1, 300, 9, 700, 64, 65], &[9000, 2000], &[1500, 1500, 1500], &[], &[20_000, 17_000]];
    for seed in 0..std::env::var("SHARDMILL_TEST_SEEDS").map_or(6, |seeds| seeds.parse().unwrap()) {
        let (mut rng, shape) = (Rng::with_seed(seed), shapes[seed as usize % shapes.len()]);
        let pair = Pair::new(&mut rng, shape);
        let count = if shape.iter().sum::<usize>() > 20_000 { queries_per_table / 4 } else { queries_per_table };
        (0..count).for_each(|_| pair.assert_agree(&query(&mut rng), seed));
    }
}

#[test]
fn filters_agree() {
    check(80, queries::filter);
}

#[test]
fn groupings_agree() {
    check(50, queries::grouping);
}

#[test]
fn joins_agree() {
    check(30, queries::join);
}

#[test]
fn top_rows_agree() {
    check(30, queries::top);
}

#[test]
fn a_value_that_fails_only_in_rows_ruled_out_fails_nothing() {
    let pair = Pair::new(&mut Rng::with_seed(2), &[3000, 3000]);
    pair.assert_agree("select count(*) from t where small <> 0 and 1000 / small > 3", 2);
    pair.assert_agree("select 1000 / small, count(*) from t where small <> 0 group by 1", 2);
}

#[test]
fn statements_that_ask_for_nothing_or_for_odd_shapes_agree() {
    let pair = Pair::new(&mut Rng::with_seed(2), &[300, 200]);
    for sql in [
        "select small from t order by small limit 0",
        "select s, count(*) n from t group by s order by n limit 0",
        "select count(*), max(small) from t where false",
        "select 1 from (select count(*) from t)",
        "select 1 from t having true and count(*) > 0",
        "select 7, count(*) from t group by 1",
        "select flag, day, count(*) from t group by rollup (flag, day)",
        "select count(*) from (select small from t limit 10)",
        "select count(*) from (select distinct flag, day from t)",
        "select flag, cardinality(array_agg(small)), bit_or(small), sum(distinct small) from t group by flag",
        "select small from t where small > (select avg(small) from t) order by small limit 3",
        "select count(*) from t a join t b on a.small = b.small where b.flag",
    ] {
        pair.assert_agree(sql, 2);
    }
}

#[test]
fn plans_show_what_ran_on_the_shards() {
    let pair = Pair::new(&mut Rng::with_seed(2), &[9000, 2000]);
    for sql in [
        "select s, count(*) n, sum(small), avg(price) from t where day > '1970-01-01' group by s order by n limit 3",
        "select count(distinct s) from t",
        "select distinct small % 7, lower(words) from (select * from t) u",
    ] {
        let plan = pair.plan(sql);
        assert!(
            plan.contains("ShardGroup") && plan.contains("left_to_datafusion=0") && !plan.contains("AggregateExec"),
            "{plan}"
        );
    }
    assert!(pair.plan("select s from t order by small desc, s limit 3").contains("top=3"));
    for condition in [
        "at > '1970-01-01 00:00:10'",
        "s in ('a', 'b', 'c', 'd')",
        "array_has(tags, 'a')",
        "'a' = any(tags)",
        "not cents < 3",
    ] {
        let plan = pair.plan(&format!("select n from t where {condition}"));
        assert!(!plan.contains("CAST") && !plan.contains("FilterExec"), "{plan}");
    }
}
