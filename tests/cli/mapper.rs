//! `load --transform-exec`.

use std::time::Duration;

use serde_json::json;

use crate::support::{BINARY, Sandbox, numbered_csv};

const SPLIT: &str =
    r#"jq -c '.row as $r | {id, value: (if $r.tags then [$r.tags | split(" ")[] | {n: $r.n, tag: .}] else null end)}'"#;
const FAILS_ON_TWO: &str = r#"jq -c 'if .row.n == 2 then {id, error: "no good"} else {id, value: .row} end'"#;

#[test]
fn each_row_becomes_any_number_of_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n,tags\n1,a b\n2,\n3,c\n");
    sandbox.ok(&["load", "t", "a.csv", "--transform-exec", SPLIT]);
    assert_eq!(sandbox.rows("select * from t"), json!([[1, "a"], [1, "b"], [3, "c"]]));

    sandbox.write("b.csv", "n,tags\n4,\n");
    sandbox.ok(&["load", "t", "b.csv", "--transform-exec", SPLIT]);
    assert_eq!(sandbox.rows("select count(*) from t"), json!([[3]]));
}

#[test]
fn rows_keep_their_order_and_types_follow_from_all_of_them() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", numbered_csv(0, 5000));
    let program = r#"jq -c '{id, value: {n: .row.n, late: (if .row.n < 4999 then 1 else "x" end)}}'"#;
    sandbox.ok(&["load", "t", "a.csv", "--transform-exec", program, "--workers", "3"]);
    let expected: Vec<_> = (0..5000).map(|n| json!([n, if n < 4999 { "1" } else { "x" }])).collect();
    assert_eq!(sandbox.rows("select * from t"), json!(expected));
}

#[test]
fn a_failed_row_fails_the_load_or_becomes_a_reject() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n\n2\n3\n");
    let load = ["load", "t", "a.csv", "--transform-exec", FAILS_ON_TWO, "--max-rejects", "1"];
    sandbox.fails(&load[..5], 1, "a.csv, line 4: --transform-exec failed on the row: no good");
    assert_eq!(sandbox.run(&load).status, Some(3));
    assert_eq!(sandbox.rows("select n from t"), json!([[1], [3]]));
    assert!(sandbox.ok(&["rejects", "t"]).contains("no good"));
}

#[test]
fn errors_that_jq_only_prints_fail_their_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n,name\n1,A\n2,\n3,B\n4,\n");
    let program = "jq -c '{id, value: {name: (.row.name | ascii_downcase)}}'";
    assert_eq!(sandbox.run(&["load", "t", "a.csv", "--transform-exec", program, "--max-rejects", "2"]).status, Some(3));
    assert_eq!(sandbox.rows("select name from t"), json!([["a"], ["b"]]));
}

#[test]
fn a_changed_script_is_another_transform() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n");
    let load = ["load", "t", "a.csv", "--transform-exec", "jq -c -f map.jq"];
    sandbox.write("map.jq", "{id, value: .row}");
    sandbox.ok(&load);
    sandbox.ok(&load);
    sandbox.write("map.jq", "{id, value: [.row, .row]}");
    assert_eq!(sandbox.run(&load).status, Some(1));
    assert_eq!(sandbox.rows("select n from t"), json!([[1]]));
}

#[test]
fn no_grandchild_outlives_a_killed_job() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n");
    assert_eq!(sandbox.shell("mkfifo alive").status, Some(0));
    let program = "(sleep 600 >alive &); sleep 600";
    let mut job = sandbox.command(BINARY, &["load", "t", "a.csv", "--transform-exec", program]).spawn().unwrap();
    // Opening waits for the grandchild to start, and reading for it to end.
    let mut alive = std::fs::File::open(sandbox.path("alive")).unwrap();
    job.kill().unwrap();
    job.wait().unwrap();
    let (ended, has_ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || ended.send(std::io::copy(&mut alive, &mut std::io::sink()).unwrap()));
    assert_eq!(has_ended.recv_timeout(Duration::from_secs(30)), Ok(0));
}
