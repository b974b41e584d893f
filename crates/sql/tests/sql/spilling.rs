//! Sorts and groupings that are larger than the memory they may use.

use shardmill_sql::MemoryBudget;

use crate::support::Fixture;

const ROWS: u64 = 400_000;

/// About 40 MB of distinct text, in no order.
fn large() -> String {
    format!("(select value n, lpad(cast(value * 7919 % {ROWS} as text), 90, '0') k from range({ROWS}))")
}

#[track_caller]
fn spills_and_gives(sql: &str, expected: &str) {
    let mut small = Fixture::within(&[], MemoryBudget::within(64 << 20));
    small.gives(sql, expected);
    let plan = small.run(&format!("explain analyze {sql}")).unwrap();
    assert!(plan.split("spill_count=").skip(1).any(|count| !count.starts_with('0')), "{plan}");
}

#[test]
fn a_large_sort_spills() {
    let ranked = format!("select k, row_number() over (order by k) - 1 r from {}", large());
    spills_and_gives(&format!("select count(*) n from ({ranked}) where cast(k as bigint) = r"), &format!("n|{ROWS}"));
}

#[test]
fn a_large_grouping_spills() {
    let sql = format!("select count(*) n, sum(s) s from (select k, sum(n) s from {} group by k)", large());
    spills_and_gives(&sql, &format!("n,s|{ROWS},{}", ROWS * (ROWS - 1) / 2));
}

#[test]
fn two_grouped_distinct_counts_spill() {
    let counts =
        format!("select n % 3 g, count(distinct k) a, count(distinct n) b, count(*) c from {} group by 1", large());
    spills_and_gives(
        &format!("select sum(a) a, sum(b) b, sum(c) c from ({counts})"),
        &format!("a,b,c|{ROWS},{ROWS},{ROWS}"),
    );
}

#[test]
fn a_with_table_that_is_used_twice_may_exceed_memory() {
    let mut small = Fixture::within(&[], MemoryBudget::within(32 << 20));
    let rows = format!("with w as (select n, k, random() r from {})", large());
    let sql = format!(
        "{rows} select (select sum(length(k)) from w) l, (select max(r) from w) = (select max(r) from w where n >= 0) same"
    );
    small.gives(&sql, &format!("l,same|{},true", ROWS * 90));
}

#[test]
fn an_ordered_list_of_structs_needs_little_memory() {
    let mut small = Fixture::within(&[], MemoryBudget::within(64 << 20));
    let list = "array_agg(named_struct('n', value, 's', 'row ' || value) order by -value)";
    small.gives(&format!("select ({list})[1]['s'] s from range(60000)"), "s|row 59999");
}
