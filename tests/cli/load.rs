//! What the `load` command itself adds: flags, stdin, the summary and the exit status.

use serde_json::json;

use crate::support::Sandbox;

#[test]
fn the_summary_says_what_was_loaded_and_what_to_try_next() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n,code\n1,7\n2,8\n3,NA\n");
    let outcome = sandbox.run(&["load", "my-data", "a.csv", "--store", "my store"]);
    for expected in
        ["Loaded 3 rows from 1 source", "my-data is at version 1: 3 rows, 2 columns", "n integer, code text"]
    {
        assert!(outcome.stdout.contains(expected), "{outcome:?}");
    }
    assert!(outcome.stderr.contains("note: a.csv, line 4") && outcome.stderr.contains("--null 'NA'"), "{outcome:?}");
    let next = outcome.stderr.split_once("Next: shardmill").unwrap().1;
    assert_eq!(sandbox.shell(&format!("\"$0\" {} --format csv", next.trim())).stdout, sandbox.read("a.csv"));
    assert!(sandbox.ok(&["load", "my-data", "a.csv", "--store", "my store"]).starts_with("Nothing new to load"));
}

#[test]
fn rows_set_aside_make_the_status_3_and_are_counted() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n,m\n1,2\n3\n");
    sandbox.fails(&["load", "t", "a.csv"], 1, "a.csv, line 3");
    let outcome = sandbox.run(&["load", "t", "a.csv", "--max-rejects", "1", "--json"]);
    let summary: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(outcome.status, Some(3));
    assert_eq!(["rows_read", "rows_stored", "rows_rejected"].map(|count| &summary[count]), [2, 1, 1]);
}

#[test]
fn stdin_may_be_a_pipe_or_a_file() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "title\nn\n3\n");
    let script = r#"printf 'n\n1\n' | "$0" load t - && echo '{"n":2}' | "$0" load t && { read title; "$0" load t -; } < a &&
                    printf 'n\n4\n' | "$0" load t /dev/stdin"#;
    assert_eq!(sandbox.shell(script).status, Some(0));
    assert_eq!(sandbox.rows("select n from t"), json!([[1], [2], [3], [4]]));
}

#[test]
fn wrong_flags_are_wrong_usage() {
    let sandbox = Sandbox::new();
    for (flags, message) in [
        (&["--type", "n"][..], "COL=TYPE"),
        (&["--type", "n=number"], "not a type"),
        (&["--append", "--replace"], "cannot be used with"),
        (&["--timezone", "Berlin"], "Europe/Berlin"),
        (&["--delimiter", "||"], "one ASCII character"),
    ] {
        sandbox.fails(&[&["load", "t", "a.csv"], flags].concat(), 2, message);
    }
}
