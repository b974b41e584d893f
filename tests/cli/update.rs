//! Keys and updates, through the binary.

use std::time::Instant;

use serde_json::json;

use crate::support::{BINARY, Sandbox, numbered_csv};

#[test]
fn updates_come_from_files_or_a_pipe_and_account_for_every_row() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "sku,price,stock\nA,10,1\nB,20,2\nC,30,3\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "sku"]);
    sandbox.write("u.csv", "sku,price\nA,11\nA,12\n,0\nD,40\n");
    sandbox.fails(&["update", "t", "u.csv"], 1, "u.csv, line 4");
    let outcome = sandbox.run(&["update", "t", "u.csv", "--max-rejects", "1"]);
    assert_eq!(outcome.status, Some(3));
    assert!(outcome.stdout.contains("4 read, 2 stored, 1 superseded, 1 rejected"), "{outcome:?}");
    let outcome = sandbox.run_with_input(&["update", "t", "--action", "delete", "--json"], r#"{"sku":"B"}"#);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&outcome.stdout).unwrap()["rows_removed"], 1);
    assert_eq!(sandbox.rows("select * from t order by sku"), json!([["A", 12, 1], ["C", 30, 3], ["D", 40, null]]));

    sandbox.fails(&["load", "t", "a.csv", "--replace"], 1, "--as-of 1");
    sandbox.ok(&["load", "t", "a.csv", "--replace", "--as-of", "2"]);
    assert_eq!(
        sandbox.rows("select sku, price, _source from t order by sku"),
        json!([["A", 10, "a.csv"], ["C", 30, "a.csv"]])
    );
    sandbox.fails(&["update", "t", "u.csv", "--action", "upsert"], 2, "merge replace add delete");
    sandbox.ok(&["verify"]);
}

#[test]
fn a_baseline_keeps_a_delete_by_condition_and_an_update_whose_column_was_retyped() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "sku,price\nA,10\nB,20\nC,30\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "sku"]);
    sandbox.write("u.csv", "sku,price\nA,11\n");
    sandbox.ok(&["update", "t", "u.csv"]);
    sandbox.ok(&["delete", "t", "--where", "price = 20"]);
    sandbox.ok(&["alter", "t", "--type", "price=text"]);
    sandbox.write("b.csv", "sku,price\nA,15\nB,25\nC,35\n");
    sandbox.ok(&["load", "t", "b.csv", "--replace", "--as-of", "1"]);
    assert_eq!(sandbox.rows("select * from t order by sku"), json!([["A", "11"], ["C", "35"]]));
}

#[test]
fn a_killed_update_is_applied_wholly_or_not_at_all_and_can_be_run_again() {
    const ROWS: u64 = 6_000;
    const STEP: u64 = 100;
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(4));
    sandbox.write("a.csv", numbered_csv(0, ROWS));
    sandbox.ok(&["load", "t", "a.csv", "--key", "n"]);
    // Each round deletes the lowest keys, changes all others and adds as many new ones.
    let write_round = |round: u64| {
        let action = |n| if n < round * STEP { "delete" } else { "merge" };
        let rows = ((round - 1) * STEP..ROWS + round * STEP).map(|n| format!("{},{n},{round}\n", action(n)));
        sandbox.write("u.csv", format!("_action,n,round\n{}", rows.collect::<String>()));
    };
    let state = || sandbox.rows("select count(*), count(distinct n), min(n), sum(round) from t");
    let after = |round: u64| json!([[ROWS, ROWS, round * STEP, round * ROWS]]);
    write_round(1);
    let start = Instant::now();
    sandbox.ok(&["update", "t", "u.csv"]);
    let whole_update = start.elapsed();

    for round in 2..=12 {
        write_round(round);
        let mut update = sandbox.command(BINARY, &["update", "t", "u.csv"]).spawn().unwrap();
        std::thread::sleep(whole_update.mul_f64(random.f64() * 1.3));
        update.kill().unwrap();
        update.wait().unwrap();
        let found = state();
        assert!(found == after(round - 1) || found == after(round), "round {round}: {found}");
        sandbox.ok(&["update", "t", "u.csv"]);
        assert_eq!(state(), after(round));
    }
    sandbox.ok(&["verify"]);
}

#[test]
fn a_filter_on_the_key_uses_its_index_and_sees_updates_and_deletes() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", crate::support::numbered_csv(0, 5_000));
    for (dataset, key, keys) in [("a", "n", "0, 1, 7000"), ("b", "noise", "'x0', 'x9e3779b97f4a7c15', 'x'")] {
        sandbox.ok(&["load", dataset, "t.csv", "--key", key]);
        sandbox.run_with_input(&["update", dataset, "-"], "n,noise,note\n1,x9e3779b97f4a7c15,new\n");
        let sql = format!("select n, note from {dataset} where {key} in ({keys})");
        assert_eq!(sandbox.rows(&sql), serde_json::json!([[0, null], [1, "new"]]));
        sandbox.ok(&["delete", dataset, "--where", "n = 0"]);
        assert_eq!(sandbox.rows(&sql), serde_json::json!([[1, "new"]]));
        assert!(sandbox.ok(&["query", &format!("explain analyze {sql}")]).contains("rows_from_index=1,"));
    }
}
