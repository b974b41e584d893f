use serde_json::{Value, json};

use crate::support::Sandbox;

/// Rows added, changed and removed.
fn counts(sandbox: &Sandbox, versions: &[&str]) -> Value {
    let diff = sandbox.json(&[&["diff", "t", "--json"], versions].concat());
    json!([diff["added"], diff["changed"], diff["removed"]])
}

fn newest(sandbox: &Sandbox) -> String {
    sandbox.json(&["list", "--json"])[0]["version"].to_string()
}

#[test]
fn compaction_shows_no_change_and_a_rollback_shows_what_it_undid() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n2\n3\n");
    sandbox.load("t", "b.csv", "n\n4\n5\n");
    sandbox.ok(&["delete", "t", "--where", "n in (2, 5)"]);
    let deleted = newest(&sandbox);
    sandbox.ok(&["compact", "t"]);
    let compacted = newest(&sandbox);
    assert_eq!(counts(&sandbox, &[&deleted]), json!([0, 0, 0]));
    for to in [&deleted, &compacted] {
        assert_eq!(sandbox.ok(&["diff", "t", "1", to, "--format", "csv"]), "_change,n\nremoved,2\nadded,4\n");
    }
    sandbox.ok(&["rollback", "t", "1"]);
    assert_eq!(sandbox.ok(&["diff", "t", &compacted, "--format", "csv"]), "_change,n\nremoved,4\nadded,2\n");
    assert_eq!(counts(&sandbox, &["1"]), json!([0, 0, 0]));
    sandbox.fails(&["diff", "t", "99"], 1, "no version 99");
}

#[test]
fn changes_to_columns_are_not_changes_to_rows() {
    let sandbox = Sandbox::with_table("a.csv", "a,b,c\n1,x,true\n2,y,false\n");
    sandbox.ok(&["alter", "t", "--type", "a=text", "--rename", "b=name", "--drop", "c"]);
    sandbox.load("t", "b.csv", "a,name,d\nz,z,9\n");
    assert_eq!(counts(&sandbox, &["1"]), json!([1, 0, 0]));
    let summary = sandbox.ok(&["diff", "t", "1"]);
    assert!(
        ["integer to text", "renamed from b", "added\n", "removed\n"].iter().all(|part| summary.contains(part)),
        "{summary}"
    );
    assert_eq!(sandbox.ok(&["diff", "t", "3", "1", "--format", "csv"]), "_change,a,b,c,d\nremoved,z,z,,9\n");
}

#[test]
fn shards_that_are_the_same_are_not_read() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    let first = sandbox.names("shardmill-data/t/layers").remove(0);
    sandbox.load("t", "b.csv", "n\n2\n");
    sandbox.write(&format!("shardmill-data/t/layers/{first}"), "unreadable");
    assert_eq!(sandbox.json(&["diff", "t", "1", "--rows", "--json"])["rows"], json!([["added", 2]]));
}

#[test]
fn changed_rows_are_those_whose_values_differ() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,price,name\n1,10,a\n2,20,b\n3,30,c\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "id"]);
    for changes in ["id,price\n1,12\n2,\n", "id,price\n1,10\n3,30.5\n"] {
        sandbox.write("changes.csv", changes);
        sandbox.ok(&["update", "t", "changes.csv"]);
    }
    assert_eq!(
        sandbox.json(&["history", "t", "--json"]).as_array().unwrap().iter().rev().nth(1).unwrap()["changed"],
        2
    );
    for _ in 0..2 {
        let rows = json!([
            ["before", 2, 20.0, "b"],
            ["after", 2, null, "b"],
            ["before", 3, 30.0, "c"],
            ["after", 3, 30.5, "c"]
        ]);
        assert_eq!(sandbox.json(&["diff", "t", "1", "--format", "json"])["rows"], rows);
        assert_eq!(sandbox.json(&["diff", "t", "1", "--json"])["columns"][0]["rows_changed"], 2);
        sandbox.ok(&["compact", "t"]);
    }
    let undone = newest(&sandbox);
    sandbox.ok(&["rollback", "t", "1"]);
    assert_eq!(counts(&sandbox, &[&undone]), json!([0, 2, 0]));
}

/// Columns with a value in few rows are listed and not read whole, by each command that passes over all of them.
#[test]
fn a_sparse_table_is_described_compared_replaced_and_compacted() {
    let line =
        |k: u64, shift: u64| format!("{{\"k\":{k},\"t{}\":\"v{}\",\"n{}\":{k}}}\n", k % 90, k % 7, (k + shift) % 70);
    let lines = |shifted: u64| (0..20_000).map(|k| line(k, u64::from(k.is_multiple_of(shifted)))).collect::<String>();
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", lines(5_000));
    sandbox.write("b.jsonl", lines(100));
    sandbox.ok(&["load", "t", "a.jsonl", "--key", "k"]);
    sandbox.ok(&["load", "t", "b.jsonl", "--replace"]);
    sandbox.ok(&["load", "fresh", "b.jsonl", "--key", "k"]);
    assert_eq!(sandbox.json(&["diff", "t", "1", "--json"])["changed"], 196);
    sandbox.ok(&["derive", "t", "twice", "--sql", "n1 * 2"]);
    let with_n1 = sandbox.rows("select count(n1) from t")[0][0].as_u64().unwrap();
    assert_eq!(sandbox.json(&["diff", "t", "2", "--json"])["changed"], with_n1);

    for dataset in ["t", "fresh"] {
        sandbox.ok(&["delete", dataset, "--where", "k % 11 = 0"]);
    }
    let described = sandbox.json(&["describe", "t", "--json"]);
    let column = described["columns"].as_array().unwrap().iter().find(|column| column["name"] == "n1").unwrap();
    let counted = sandbox.rows("select count(distinct n1), count(*) - count(n1) from t");
    assert_eq!(json!([[column["distinct"], column["nulls"]]]), counted);
    sandbox.ok(&["compact", "t"]);
    let all: Vec<_> = (0..90).map(|n| format!("t{n}")).chain((0..70).map(|n| format!("n{n}"))).collect();
    let digest = |dataset| {
        sandbox.rows(&format!("select k, concat_ws(',', {}), n0, n1 from {dataset} order by k", all.join(", ")))
    };
    assert_eq!(digest("t"), digest("fresh"));
}
