//! Columns derived by SQL.

use serde_json::json;

use crate::support::Sandbox;

#[test]
fn every_load_and_update_keeps_sql_columns_current_in_its_own_version() {
    let sandbox = Sandbox::with_numbers(3);
    sandbox.ok(&["derive", "t", "total", "--sql", "N + other"]);
    sandbox.ok(&["derive", "t", "twice", "--sql", "total * 2"]);

    sandbox.update("id,other\n1,10\n7,5\n");
    assert_eq!(sandbox.column("twice"), json!([0, 22, 4, null]));
    sandbox.load("t", "more.csv", "id,n,other\n7,1,1\n8,4,4\n");
    assert_eq!(sandbox.column("twice"), json!([0, 22, 4, 4, 16]));
    sandbox.write("row.jsonl", r#"{"id": 2, "n": 5, "other": 1}"#);
    sandbox.ok(&["update", "t", "row.jsonl", "--action", "replace"]);
    assert_eq!(sandbox.column("twice"), json!([0, 22, 12, 4, 16]));
    assert_eq!(sandbox.ok(&["history", "t"]).matches("derive").count(), 2);

    sandbox.ok(&["compact", "t"]);
    let outcome = sandbox.run(&["query", "select sum(twice) from t", "--format", "csv"]);
    assert!(outcome.stdout.ends_with("\n54\n") && outcome.stderr.is_empty(), "{outcome:?}");
}

#[test]
fn only_a_new_layer_is_written_and_a_second_run_writes_nothing() {
    let sandbox = Sandbox::with_numbers(3);
    let loaded = sandbox.names("shardmill-data/t/layers");
    for _ in 0..2 {
        sandbox.ok(&["derive", "t", "x", "--sql", "n + 1"]);
        let layers = sandbox.names("shardmill-data/t/layers");
        assert_eq!((&layers[..1], layers.len(), sandbox.version()), (&loaded[..], 2, 2));
    }
}

#[test]
fn a_replace_and_a_changed_type_redo_the_column() {
    let sandbox = Sandbox::with_table("a.csv", "id,n\n1,3\n");
    sandbox.ok(&["derive", "t", "half", "--sql", "n / 2"]);
    assert_eq!(sandbox.column("half"), json!([1]));
    sandbox.load("t", "b.csv", "id,n\n2,0.5\n");
    assert_eq!(sandbox.column("half"), json!([1.5, 0.25]));

    sandbox.write("c.csv", "n,id\n8,1\n6,2\n");
    sandbox.ok(&["load", "t", "c.csv", "--replace"]);
    assert_eq!(sandbox.rows("select * from t order by id"), json!([[8, 1, 4], [6, 2, 3]]));
    sandbox.write("d.csv", "id\n1\n2\n");
    sandbox.fails(&["load", "t", "d.csv", "--replace"], 1, r#""half" needs column "n""#);
}

#[test]
fn a_bad_value_fails_its_own_row_unless_that_is_deleted_or_unselected() {
    let sandbox = Sandbox::with_table("a.csv", "id,s\n1,1\n2,two\n3,3\n4,four\n5,1\n");
    sandbox.ok(&["delete", "t", "--where", "id = 4"]);
    sandbox.ok(&["derive", "t", "chosen", "--sql", "cast(s as bigint)", "--where", "id <> 2"]);
    assert_eq!(sandbox.column("chosen"), json!([1, null, 3, 1]));

    assert_eq!(sandbox.run(&["derive", "t", "all", "--sql", "cast(s as bigint)"]).status, Some(3));
    assert_eq!(sandbox.column("all__error like '%two%'"), json!([null, true, null, null]));
    sandbox.load("t", "b.csv", "id,s\n6,six\n7,7\n");
    let outcome = sandbox.run(&["query", "select sum(\"all\") from t", "--format", "csv"]);
    assert!(outcome.stdout.ends_with("\n12\n") && outcome.stderr.contains("has failed (2 rows)"), "{outcome:?}");
    sandbox.fails(&["export", "t", "t.csv"], 1, "--retry-failed");
    sandbox.ok(&["export", "t", "t.csv", "--allow-failed"]);
}

#[test]
fn sql_that_is_not_a_function_of_its_row_is_refused() {
    let sandbox = Sandbox::with_numbers(200);
    for sql in ["now()", "n + random()", "sum(n)", "row_number() over ()", "(select max(n) from t)", "current_date"] {
        sandbox.fails(&["derive", "t", "x", "--sql", sql], 1, "its own row alone");
    }
    sandbox.fails(&["derive", "t", "x", "--sql", "n) from t --"], 1, "just one expression");
    sandbox.fails(&["derive", "t", "x", "--sql", "othr"], 1, "other");
    sandbox.fails(&["derive", "t", "x", "--sql", "n", "--where", "n"], 1, "not a condition");
    sandbox.fails(&["derive", "t", "x", "--sql", "n / other"], 1, "failed on all");
    sandbox.fails(&["derive", "t", "n", "--sql", "other"], 1, "already has a column");
    assert_eq!(sandbox.version(), 1);
}

#[test]
fn results_keep_their_types() {
    let sandbox = Sandbox::with_table("a.csv", "id,s,day\n1,a b,2026-01-31\n");
    for (name, sql) in [
        ("words", "string_to_array(s, ' ')"),
        ("size", "length(s)"),
        ("month", "date_trunc('month', day)"),
        ("parts", "named_struct('first', split_part(s, ' ', 1), 'id', coalesce(id, 0))"),
        ("one", "1"),
    ] {
        sandbox.ok(&["derive", "t", name, "--sql", sql]);
    }
    let derived = sandbox.rows("select words, size, cast(month as date), parts.first, parts.id, one from t");
    assert_eq!(derived, json!([[["a", "b"], 3, "2026-01-01", "a", 1, 1]]));
}

#[test]
fn derived_columns_are_renamed_and_dropped_but_never_written() {
    let sandbox = Sandbox::with_numbers(2);
    sandbox.ok(&["derive", "t", "a", "--sql", "n + 1"]);
    sandbox.ok(&["derive", "t", "b", "--sql", "a + 1"]);
    sandbox.write("bad.csv", "id,a\n0,9\n");
    sandbox.fails(&["update", "t", "bad.csv"], 1, "is derived");
    sandbox.fails(&["alter", "t", "--type", "a=text"], 1, "is derived");
    sandbox.fails(&["alter", "t", "--drop", "a"], 1, r#""b" needs column "a""#);
    sandbox.fails(&["derive", "t", "a", "--sql", "b"], 1, "from itself");

    sandbox.ok(&["alter", "t", "--rename", "n=m", "--rename", "a=c"]);
    sandbox.update("id,m\n0,10\n");
    assert_eq!(sandbox.rows("select c, b from t where id = 0"), json!([[11, 12]]));
    sandbox.ok(&["alter", "t", "--drop", "b", "--drop", "c"]);
    assert_eq!(sandbox.rows("select * from t where id = 0"), json!([[0, 10, 0]]));
}

#[test]
fn sql_may_build_on_a_column_that_has_no_value_yet() {
    let sandbox = Sandbox::with_table("a.csv", "id,n\n1,\n");
    sandbox.ok(&["derive", "t", "twice", "--sql", "n * 2"]);
    sandbox.ok(&["derive", "t", "more", "--sql", "twice + 1"]);
    sandbox.load("t", "b.csv", "id,n\n2,1.5\n");
    assert_eq!(sandbox.column("more"), json!([null, 4.0]));
}
