//! `rollback`, `compact`, `gc` and `drop`.

use std::time::Instant;

use serde_json::json;

use crate::support::{BINARY, Sandbox, numbered_csv};

#[test]
fn a_rollback_is_a_new_version_after_which_the_undone_file_loads_again() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.load("t", "b.csv", "n,more\n2,x\n");
    assert_eq!(sandbox.json(&["rollback", "t", "1", "--json"])["version"], 3);
    assert_eq!(sandbox.rows("select * from t"), json!([[1]]));
    sandbox.ok(&["load", "t", "b.csv"]);
    assert_eq!(sandbox.rows("select * from t"), json!([[1, null], [2, "x"]]));
    sandbox.fails(&["rollback", "t", "9"], 1, "has no version 9");
}

#[test]
fn gc_keeps_a_week_unless_told_otherwise_and_a_finished_query_holds_nothing() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.load("t", "b.csv", "n\n2\n");
    assert_eq!(sandbox.json(&["compact", "t", "--json"])["shards_written"], 1);
    sandbox.ok(&["query", "select * from t", "--at", "2"]);
    assert_eq!(sandbox.json(&["gc", "--json"])["t"]["versions"], 0);
    assert_eq!(sandbox.json(&["gc", "--keep", "0", "--dry-run", "--json"])["t"]["files"], 2);
    assert_eq!(sandbox.names("shardmill-data/t/layers").len(), 3);

    sandbox.ok(&["gc", "t", "--keep", "0"]);
    assert_eq!(sandbox.names("shardmill-data/t/layers").len(), 1);
    assert_eq!(sandbox.rows("select n, _source like '%b.csv' from t"), json!([[1, false], [2, true]]));
    sandbox.fails(&["query", "select * from t", "--at", "2"], 1, "gc removes old ones");
    sandbox.ok(&["verify"]);
}

#[test]
fn a_killed_compaction_changes_no_answer() {
    let (sandbox, totals) = (Sandbox::new(), "select count(*), count(distinct noise), sum(n) from t");
    (0..3).for_each(|part| sandbox.load("t", &format!("{part}.csv"), &numbered_csv(part * 8_000, 8_000)));
    let (right, start) = (sandbox.rows(totals), Instant::now());
    sandbox.ok(&["compact", "t"]);
    let whole = start.elapsed();
    for round in 1..=6 {
        sandbox.ok(&["rollback", "t", "3"]);
        let mut compaction = sandbox.command(BINARY, &["compact", "t"]).spawn().unwrap();
        std::thread::sleep(whole * round / 6);
        compaction.kill().unwrap();
        compaction.wait().unwrap();
        assert_eq!(sandbox.rows(totals), right, "round {round}");
    }
    sandbox.ok(&["verify"]);
}

#[test]
fn a_dropped_dataset_is_gone() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.ok(&["drop", "t"]);
    assert_eq!(sandbox.json(&["list", "--json"]), json!([]));
    sandbox.fails(&["drop", "t"], 1, "there is no dataset");
}

#[test]
fn a_baseline_older_than_all_kept_versions_does_not_undo_their_updates() {
    let sandbox = Sandbox::new();
    sandbox.write("base.csv", "id,price\n1,10\n");
    sandbox.write("change.csv", "id,price\n1,12\n");
    sandbox.ok(&["load", "t", "base.csv", "--key", "id"]);
    sandbox.ok(&["update", "t", "change.csv"]);
    sandbox.ok(&["compact", "t"]);
    sandbox.ok(&["gc", "--keep", "0"]);
    sandbox.fails(&["load", "t", "base.csv", "--replace"], 1, "pass --as-of 3");
    assert_eq!(sandbox.rows("select price from t"), json!([[12]]));
    sandbox.ok(&["load", "t", "base.csv", "--replace", "--as-of", "3"]);
    assert_eq!(sandbox.rows("select price from t"), json!([[10]]));
}
