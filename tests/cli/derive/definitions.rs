//! What makes a row pending, and what a changed definition does.

use serde_json::json;

use super::PROGRAM;
use crate::support::Sandbox;

#[test]
fn only_rows_whose_inputs_changed_are_computed_again_and_they_read_as_null_until_then() {
    let sandbox = Sandbox::with_numbers(4);
    sandbox.program("return row['n'] * 10");
    assert_eq!((sandbox.derive(&[]).0, sandbox.calls()), (0, 4));
    sandbox.ok(&["derive", "t", "y", "--sql", "coalesce(x, -1) + 1"]);

    sandbox.update("id,n,other\n0,0,5\n1,7,5\n");
    assert_eq!((sandbox.column("x"), sandbox.column("y")), (json!([0, null, 20, 30]), json!([1, null, 21, 31])));
    assert_eq!(sandbox.count("x = 10"), 0);
    assert!(
        sandbox.run(&["query", "select y from t"]).stderr.contains("y of t reads as NULL where it is pending (1 row)")
    );
    assert_eq!(sandbox.run(&["query", "select n * 2 from t"]).stderr, "");
    sandbox.fails(&["delete", "t", "--where", "x is null"], 1, "pending");
    sandbox.fails(&["export", "t", "out.csv", "--allow-failed"], 1, "pending");
    sandbox.ok(&["compact", "t"]);

    // The store knows the program, but must not run it.
    assert_eq!((sandbox.run(&["derive", "t", "y"]).status, sandbox.calls()), (Some(3), 0));
    assert_eq!((sandbox.derive(&[]).0, sandbox.calls()), (0, 1));
    assert_eq!(sandbox.column("y"), json!([1, 71, 21, 31]));
}

#[test]
fn a_baseline_costs_a_call_for_each_changed_row() {
    let sandbox = Sandbox::with_numbers(100);
    sandbox.program("return row['n'] * 10");
    sandbox.derive(&[]);
    sandbox.calls();
    sandbox
        .write("nightly.csv", sandbox.read("t.csv").replace("\n50,50,0", "\n50,500,0").replace("\n7,7,0", "\n7,7,1"));
    sandbox.ok(&["load", "t", "nightly.csv", "--replace"]);
    sandbox.derive(&[]);
    assert_eq!((sandbox.calls(), sandbox.count("x = n * 10")), (1, 100));
}

#[test]
fn a_changed_script_or_dependency_redoes_the_column_unless_a_label_stands_for_them() {
    let sandbox = Sandbox::with_numbers(2);
    let run = |flags: &[&str]| (sandbox.derive(flags).0, sandbox.calls());
    sandbox.program("return 1");
    sandbox.write("weights.bin", "a");
    let depends = ["--depends", "weights.bin"];
    assert_eq!([run(&depends), run(&depends)], [(0, 2), (0, 0)]);
    sandbox.write("weights.bin", "b");
    assert_eq!(run(&depends), (0, 2));
    sandbox.program("return 'two'");
    assert_eq!((run(&depends), sandbox.column("x")), ((0, 2), json!(["two", "two"])));

    assert_eq!(run(&["--label", "v1"]), (0, 2));
    sandbox.program("return 3");
    assert_eq!([run(&["--label", "v1"]), run(&["--label", "v2"])], [(0, 0), (0, 2)]);
}

#[test]
fn a_new_definition_and_all_that_builds_on_it_switch_in_one_commit() {
    let sandbox = Sandbox::with_numbers(3);
    let reduce = ["derive", "t", "small", "--exec", "python3 reduce.py calls.log", "--from", "x"];
    sandbox.program("return row['n']");
    sandbox.script("reduce.py", "return -row['x']");
    sandbox.derive(&[]);
    sandbox.ok(&["derive", "t", "y", "--sql", "x + 1"]);
    sandbox.ok(&reduce);
    let (old, before) = (sandbox.rows("select * from t order by id"), sandbox.version());

    sandbox.program("return row['n'] * 10");
    assert_eq!(sandbox.derive(&[]).1["state"], "waiting");
    assert_eq!(sandbox.rows("select * from t order by id"), old);
    sandbox.calls();
    sandbox.ok(&reduce);
    // The first row's input is 0 under both definitions.
    assert_eq!(sandbox.calls(), 2);
    assert_eq!(sandbox.rows("select * from t where id = 2"), json!([[2, 2, 0, 20, 21, -20]]));
    let (last, earlier) = (sandbox.version().to_string(), (sandbox.version() - 1).to_string());
    let rows = sandbox.json(&["query", "select * from t order by id", "--at", &earlier, "--format", "json"]);
    assert_eq!(rows["rows"], old);
    assert_eq!(sandbox.json(&["diff", "t", &earlier, &last, "--json"])["changed"], 2);

    sandbox.ok(&["rollback", "t", &before.to_string()]);
    assert_eq!(sandbox.rows("select * from t order by id"), old);
}

#[test]
fn a_staged_candidate_is_queried_by_name_and_kept_current_until_it_is_promoted_or_discarded() {
    let sandbox = Sandbox::with_numbers(2);
    sandbox.ok(&["derive", "t", "x", "--sql", "n + 1"]);
    sandbox.ok(&["derive", "t", "y", "--sql", "x * 2"]);
    sandbox.ok(&["derive", "t", "x", "--sql", "n + 100", "--stage"]);
    sandbox.update("id,n\n0,5\n");
    assert_eq!(sandbox.rows("select * from t where id = 0"), json!([[0, 5, 0, 6, 12]]));
    assert_eq!(sandbox.rows("select x__candidate, y__candidate from t where id = 0"), json!([[105, 210]]));
    sandbox.ok(&["compact", "t"]);
    sandbox.ok(&["derive", "t", "x", "--promote"]);
    assert_eq!(sandbox.rows("select * from t where id = 0"), json!([[0, 5, 0, 105, 210]]));

    sandbox.ok(&["derive", "t", "x", "--sql", "0", "--stage"]);
    sandbox.ok(&["derive", "t", "x", "--discard"]);
    sandbox.fails(&["query", "select y__candidate from t"], 1, "no column");
    sandbox.fails(&["derive", "t", "x", "--promote"], 1, "no candidate");
}

#[test]
fn a_trial_is_a_candidate_whose_rows_a_full_run_keeps() {
    let sandbox = Sandbox::with_numbers(10);
    sandbox.program("return row['n']");
    let (status, trial) = sandbox.derive(&["--limit", "3"]);
    assert_eq!((status, sandbox.calls(), sandbox.count("x__candidate = n")), (0, 3, 3));
    assert!(trial["estimated_seconds"].as_f64().unwrap() > 0.0);
    sandbox.ok(&["export", "t", "out.csv"]);
    assert_eq!((sandbox.derive(&[]).0, sandbox.calls(), sandbox.count("x = n")), (0, 7, 10));

    // Another definition reuses nothing of a trial, and cannot be promoted half done.
    sandbox.program("return 1");
    sandbox.derive(&["--limit", "3"]);
    sandbox.fails(&["derive", "t", "x", "--promote"], 1, "7 rows are pending");
    sandbox.program("return 2");
    sandbox.calls();
    assert_eq!((sandbox.derive(&[]).0, sandbox.calls(), sandbox.count("x = 2")), (0, 10, 10));
}

#[test]
fn a_new_definition_that_fails_rows_waits_for_consent() {
    let sandbox = Sandbox::with_numbers(3);
    sandbox.ok(&["derive", "t", "x", "--sql", "n"]);
    sandbox.program("return 6 // row['n']");
    assert_eq!((sandbox.derive(&[]).0, sandbox.column("x")), (3, json!([0, 1, 2])));
    assert_eq!((sandbox.derive(&["--max-failed", "1"]).0, sandbox.column("x")), (3, json!([null, 6, 3])));
}

#[test]
fn a_condition_is_part_of_the_definition_and_a_wider_one_keeps_what_is_computed() {
    let sandbox = Sandbox::with_numbers(4);
    sandbox.program("return row['n'] * 10");
    sandbox.derive(&["--where", "id + other < 2"]);
    assert_eq!((sandbox.calls(), sandbox.column("x")), (2, json!([0, 10, null, null])));
    sandbox.ok(&["export", "t", "out.csv"]);
    sandbox.update("id,other\n3,-5\n");
    sandbox.derive(&["--where", "id + other < 2"]);
    assert_eq!((sandbox.calls(), sandbox.column("x")), (1, json!([0, 10, null, 30])));
    sandbox.derive(&[]);
    assert_eq!((sandbox.calls(), sandbox.column("x")), (1, json!([0, 10, 20, 30])));
}

#[test]
fn asking_for_a_column_computes_what_it_is_built_on_from_the_pipeline_file() {
    let sandbox = Sandbox::with_numbers(2);
    sandbox.program("return {'template': [row['n'], 0.5], 'quality': None} if row['n'] < 5 else {'quality': 9}");
    let full = format!("full = {{ exec = {PROGRAM:?}, from = [\"n\"] }}");
    let file = format!(
        "[datasets.t]\nload = [\"t.csv\"]\n[datasets.t.derive]\nsmall = {{ sql = \"full.template[1]\" }}\n{full}"
    );
    sandbox.write("shardmill.toml", file);
    sandbox.ok(&["derive", "t", "small"]);
    assert_eq!(sandbox.column("small"), json!([0.0, 1.0]));
    sandbox.update("id,n\n1,8\n");
    sandbox.ok(&["derive", "t", "small"]);
    assert_eq!(sandbox.rows("select full.template, full.quality, small from t where id = 1"), json!([[null, 9, null]]));
}

#[test]
fn a_script_counts_however_the_command_reaches_it() {
    let sandbox = Sandbox::with_numbers(1);
    std::fs::create_dir(sandbox.path("sub")).unwrap();
    let commands =
        ["cd sub && python3 p.py ../calls.log", "python3 $PWD/sub/p.py calls.log", "cat|python3 sub/p.py calls.log"];
    for (command, value) in commands.into_iter().flat_map(|command| [(command, 1), (command, 2)]) {
        sandbox.script("sub/p.py", &format!("return {value}"));
        sandbox.ok(&["derive", "t", "x", "--exec", command, "--from", "n", "--workers", "1"]);
        assert_eq!(sandbox.column("x"), json!([value]), "{command}");
    }
}

#[test]
fn a_pipeline_recovers_from_a_bad_definition_and_notices_rows_that_fail_later() {
    let sandbox = Sandbox::with_numbers(3);
    let run = |sql: &str| {
        let columns = format!("b = {{ sql = {sql:?} }}\nc = {{ sql = \"b + 1\" }}");
        sandbox.write(
            "shardmill.toml",
            format!("[datasets.t]\nkey = [\"id\"]\nload = [\"t.csv\"]\n[datasets.t.derive]\n{columns}"),
        );
        sandbox.run(&["run"]).status.unwrap()
    };
    assert_eq!([run("6 / (n + 1)"), run("6 / n"), run("6 / (n + 1)")], [0, 1, 0]);
    sandbox.write("changes.csv", "id,n\n0,-1\n");
    assert!(sandbox.run(&["update", "t", "changes.csv"]).stderr.contains("b of t reads as NULL where it has failed"));
    assert_eq!(run("6 / (n + 1)"), 1);
}

#[test]
fn a_fraction_after_integers_that_no_float_holds_fails_only_its_row() {
    let sandbox = Sandbox::with_numbers(1);
    sandbox.program("return 0.5 if row['n'] == 1 else 2 ** 53 + 1");
    sandbox.derive(&[]);
    sandbox.update("id,n\n1,1\n2,2\n");
    assert_eq!((sandbox.derive(&[]).0, sandbox.count("x = 9007199254740993")), (3, 2));
}
