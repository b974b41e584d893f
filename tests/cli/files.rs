//! SQL on files and standard input, transforms, and the source of each row.

use serde_json::json;

use crate::support::{Sandbox, numbered_csv};

#[test]
fn a_file_is_a_table_with_types_from_all_its_values() {
    let sandbox = Sandbox::with_table("names.csv", "n,name\n7,seven\n");
    sandbox.write("a.csv", numbered_csv(0, 20_000) + "0.5,late\n");
    assert_eq!(sandbox.rows("select count(*), sum(N) from 'a.csv'"), json!([[20_001, 199_990_000.5]]));
    assert_eq!(sandbox.rows("select name from 'a.csv' a join t on a.n = t.n"), json!([["seven"]]));
    assert_eq!(sandbox.rows("select * from 'names.csv'"), json!([[7, "seven"]]));
    sandbox.fails(&["query", "select * from 'missing.csv'"], 1, "missing.csv");
    sandbox.fails(&["query", "select * from a.csv"], 1, "write 'a.csv'");
}

#[test]
fn rows_keep_their_order_unless_the_query_changes_it() {
    let sandbox = Sandbox::with_table("a.csv", &numbered_csv(0, 100_000));
    let expected: String = (0..100_000).filter(|n| n % 3 > 0).map(|n| format!("{}\n", 2 * n)).collect();
    for table in ["t", "'a.csv'"] {
        let printed = sandbox.ok(&["query", &format!("select 2 * n m from {table} where n % 3 > 0"), "--format=csv"]);
        assert!(printed.strip_prefix("m\n") == Some(&expected), "{table}");
    }
}

#[test]
fn standard_input_is_a_table_unless_it_holds_the_statements() {
    let sandbox = Sandbox::new();
    let sql = "select sum(a.column_2) s from stdin a join stdin b using (column_1)";
    let outcome =
        sandbox.run_with_input(&["query", sql, "--format=csv", "--input-format=tsv", "--no-header"], "x\t1\ny\t2\n");
    assert_eq!(outcome.stdout, "s\n3\n", "{outcome:?}");
    let outcome = sandbox.run_with_input(&["query"], "select * from stdin;");
    assert!(outcome.status == Some(1) && outcome.stderr.contains("given as an argument"), "{outcome:?}");
}

#[test]
fn each_row_knows_its_source() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n2\n");
    sandbox.write("b.csv", "n\n3\n");
    sandbox.ok(&["load", "t", "a.csv", "b.csv"]);
    for table in ["t", "'*.csv'"] {
        let sql = format!("select right(_source, 5), sum(n) from {table} group by 1 order by 1");
        assert_eq!(sandbox.rows(&sql), json!([["a.csv", 3], ["b.csv", 3]]));
        assert_eq!(sandbox.rows(&format!("select * from {table} where n = 3")), json!([[3]]));
        let both = sandbox.json(&["query", &format!("select _source, * from {table}"), "--format=json"]);
        assert_eq!(both["columns"], json!(["_source", "n"]));
    }
}

#[test]
fn a_transform_may_filter_compute_and_join() {
    let sandbox = Sandbox::with_table("prices.csv", "item,price\nkettle,30\npot,12\n");
    sandbox.write("orders.csv", "item,count\nkettle,2\npot,0\npot,3\n");
    let sql = "select item, \"count\" * price as total from input join t using (item) where \"count\" > 0";
    for _ in 0..2 {
        sandbox.ok(&["load", "orders", "orders.csv", "--transform", sql]);
        assert_eq!(sandbox.rows("select * from orders order by 1"), json!([["kettle", 60], ["pot", 36]]));
    }
    sandbox.fails(&["load", "other", "orders.csv", "--transform", "select iten from input"], 1, "did you mean item?");
    sandbox.fails(&["load", "other", "orders.csv", "--transform", "select 1"], 1, "reads the table input");
}

#[test]
fn json_columns_can_be_queried_and_stay_json() {
    let sandbox =
        Sandbox::with_table("a.jsonl", "{\"id\": 1, \"items\": [{\"sku\": \"a\", \"n\": 2}, {\"sku\": \"b\"}]}\n");
    let sql = "select items -> 0 ->> 'sku', json_get_int(items, 0, 'n'), items -> 1, json_length(items) from t";
    assert_eq!(sandbox.rows(sql), json!([["a", 2, {"sku": "b"}, 2]]));
    assert_eq!(
        sandbox.rows("select x from (select items x from t order by id)"),
        json!([[[{"sku": "a", "n": 2}, {"sku": "b"}]]])
    );
    assert_eq!(sandbox.rows("select left(items, 2) from t"), json!([["[{"]]));
}

#[test]
fn a_damaged_arrow_file_gets_a_message_and_no_backtrace() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.ok(&["export", "t", "t.arrow"]);
    // The library panics on an integer type of 65 bits.
    let mut bytes = std::fs::read(sandbox.path("t.arrow")).unwrap();
    let widths: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&[64, 0, 0, 0, 0, 0, 0, 1])).collect();
    widths.into_iter().for_each(|at| bytes[at] = 65);
    sandbox.write("t.arrow", bytes);
    let outcome = sandbox.run(&["query", "select * from 't.arrow'"]);
    assert!(outcome.stderr.contains("its structure is damaged") && !outcome.stderr.contains("panicked"), "{outcome:?}");
}
