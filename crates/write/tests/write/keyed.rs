//! Loads into datasets that have a key.

use shardmill_write::{Mode, Request};

use crate::support::*;

#[test]
fn repeats_resolve_in_input_order_and_are_counted() {
    let rows: String = (0..30_000).map(|n| format!("k{},{n}\n", n % 7_000)).collect();
    let bench = Bench::new();
    let summary = bench.load_with("a.csv", format!("id,n\n{rows}"), &keyed(&["id"]));
    assert_eq!((summary.rows_read, summary.rows_stored, summary.rows_superseded), (30_000, 7_000, 23_000));
    let last: Vec<_> = (23_000..30_000).map(|n| format!("k{}|{n}", n % 7_000)).collect();
    assert_eq!(bench.rows(), last);
}

#[test]
fn an_ordering_column_outranks_input_order() {
    let bench = loaded_with("a.csv", "id,v,n\n1,5,new\n1,3,old\n2,1,first\n2,1,second\n", &ordered("id", "v"));
    assert_eq!(bench.sorted_rows(), ["1|5|new", "2|1|second"]);
    let summary = bench.load("b.csv", "id,v,n\n1,4,late\n2,2,third\n");
    assert_eq!((summary.rows_stored, summary.rows_superseded), (1, 1));
    assert_eq!(bench.sorted_rows(), ["1|5|new", "2|2|third"]);
    assert_mentions(&bench.refusal("c.csv", "id,v,n\n1,,x\n"), &["line 2", "ordering column"]);
    let message = Bench::new().refusal_with("a.csv", "id,v\n1,5\n2,soon\n", &ordered("id", "v"));
    assert_mentions(&message, &["line 3", "soon", "ordering column"]);
}

#[test]
fn a_key_of_several_columns_tells_their_values_apart() {
    let bench = loaded_with("a.csv", "a,b,n\nx,yz,1\nxy,z,2\nx,yz,3\n", &keyed(&["a", "b", "a"]));
    bench.update("u.csv", "b,a,n\nz,xy,4\n");
    bench.update("u.csv", "a,b,n\np,q,5\n");
    bench.load_with("b.csv", "a,b,n\np,q,6\n", &keyed(&["b", "a"]));
    assert_eq!(bench.sorted_rows(), ["p|q|6", "xy|z|4", "x|yz|3"]);
}

#[test]
fn later_loads_apply_by_key_and_keep_row_ids() {
    let bench = loaded_with("a.csv", "id,price,note\n1,10,a\n2,20,b\n", &keyed(&["id"]));
    let ids = bench.row_ids();
    let summary = bench.load("a.csv", "id,price,note\n1,12,\n2,20,b\n3,30,c\n");
    assert_eq!((summary.rows_added, summary.rows_changed, summary.rows_removed), (1, 1, 0));
    assert_eq!(bench.rows(), ["1|12|∅", "2|20|b", "3|30|c"]);
    assert_eq!(bench.row_ids()[..2], ids);
    assert!(!bench.load("a.csv", "id,price,note\n1,12,\n2,20,b\n3,30,c\n").committed);

    bench.load("a.csv", "id,price,note\n1,10,a\n2,20,b\n");
    bench.load("prices.csv", "id,price\n2,21\n");
    bench.load("rows.jsonl", r#"{"id":3,"price":31}"#);
    assert_eq!(bench.rows(), ["1|10|a", "2|21|b", "3|31|∅"]);
}

#[test]
fn a_growing_file_applies_its_rest_by_key() {
    let bench = loaded_with("a.csv", "id,n\n1,10\n2,2", &keyed(&["id"]));
    bench.load("a.csv", "id,n\n1,10\n2,20\n1,11\n");
    assert_eq!(bench.rows(), ["1|11", "2|20"]);
}

#[test]
fn a_missing_or_null_key_is_a_bad_row() {
    assert_mentions(
        &Bench::new().refusal_with("a.csv", "id,n\n1,1\n,2\n", &keyed(&["id"])),
        &["line 3", "key", "\"id\""],
    );
    let request = Request { max_rejects: 2, ..keyed(&["id"]) };
    let bench = loaded_with("a.jsonl", "{\"id\":1,\"n\":1}\n{\"n\":\"x\"}\n{\"id\":null}\n", &request);
    assert_eq!(bench.columns(), "id integer, n integer");
    assert_eq!(bench.rejects(), ["2|{\"n\":\"x\"}", "3|{\"id\":null}"]);
    assert_mentions(
        &Bench::new().refusal_with("a.csv", "sku,n\n1,1\n", &keyed(&["SKU"])),
        &["--key", "did you mean \"sku\""],
    );
    assert_mentions(
        &Bench::new().refusal_with("a.jsonl", "{\"id\":[1]}\n", &keyed(&["id"])),
        &["--key", "single value"],
    );
}

#[test]
fn a_key_is_never_a_float_and_never_widens() {
    let bench = loaded_with("a.csv", "id\n1\n1.1\n1.10\n", &keyed(&["id"]));
    assert_eq!((bench.columns(), bench.rows().len()), ("id text".into(), 3));
    let bench = loaded_with("a.csv", "id,day\n1,2026-01-01\n", &keyed(&["id", "day"]));
    assert_mentions(&bench.refusal("b.csv", "id,day\n1.5,2026-01-01\n"), &["line 2", "1.5"]);
    assert_mentions(&bench.refusal("b.csv", "id,day\n1,2026-01-01T10:00:00Z\n"), &["line 2", "date"]);
}

#[test]
fn a_key_that_turns_out_wider_is_hashed_again() {
    let rows = "2026-01-01,1\n".repeat(40_000);
    let bench = loaded_with("a.csv", format!("at,n\n{rows}2026-01-01T00:00:00Z,2\n"), &keyed(&["at"]));
    assert_eq!(bench.rows(), ["2026-01-01T00:00:00|2"]);
}

#[test]
fn only_a_replace_changes_the_key() {
    let bench = loaded("a.csv", "id,n\n1,1\n2,1\n");
    assert_mentions(&bench.refusal_with("b.csv", "id,n\n3,3\n", &keyed(&["id"])), &["no key", "--replace"]);
    bench.load_with("a.csv", "id,n\n1,1\n2,1\n", &Request { mode: Mode::Replace, ..keyed(&["id"]) });
    assert_mentions(&bench.refusal_with("b.csv", "id,n\n3,3\n", &keyed(&["n"])), &["the key id", "--replace"]);
    bench.update("u.csv", "id,n\n2,5\n");
    assert_eq!(bench.rows(), ["1|1", "2|5"]);
}
