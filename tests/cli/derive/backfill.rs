//! A program at work while rows change, fail, and the job is stopped.

use std::time::{Duration, Instant};

use serde_json::json;

use super::PROGRAM;
use crate::support::{BINARY, Sandbox};

/// Runs `commands` after the inputs have been read and before any result is committed.
fn derive_during(sandbox: &Sandbox, commands: &str) {
    sandbox.program(&format!("if once('ran'): sh({commands:?})\n    return row['n'] * 10"));
    assert_eq!(sandbox.derive(&["--workers", "1"]).0, 0);
    for version in 1..=sandbox.version() {
        let sql = "select count(*) from t where x <> n * 10";
        let stale = sandbox.run(&["query", sql, "--at", &version.to_string(), "--format", "csv"]);
        assert!(stale.stdout.ends_with("\n0\n") || stale.stderr.contains("no column"), "{version}: {stale:?}");
    }
}

#[test]
fn rows_that_change_during_a_backfill_end_up_current_and_the_others_are_computed_once() {
    for compact in ["true", "$0 compact t"] {
        let sandbox = Sandbox::with_numbers(5);
        sandbox.write("changes.csv", "id,n,other\n1,11,0\n2,2,7\n9,9,0\n");
        derive_during(&sandbox, &format!("$0 update t changes.csv; $0 delete t --where 'id = 3'; {compact}"));
        assert_eq!((sandbox.column("x"), sandbox.calls()), (json!([0, 110, 20, 40, 90]), 7), "{compact}");
    }
}

#[test]
fn a_rollback_during_a_backfill_brings_no_stale_value() {
    let sandbox = Sandbox::with_numbers(3);
    sandbox.update("id,n\n1,11\n");
    sandbox.ok(&["delete", "t", "--where", "id = 2"]);
    derive_during(&sandbox, "$0 rollback t 1");
    assert_eq!(sandbox.column("x"), json!([0, 10, 20]));
}

#[test]
fn an_input_that_widens_during_a_backfill_starts_it_again() {
    let sandbox = Sandbox::with_numbers(2);
    sandbox.write("changes.csv", "id,n\n1,0.5\n");
    derive_during(&sandbox, "$0 update t changes.csv");
    assert_eq!(sandbox.column("x"), json!([0.0, 5.0]));
}

#[test]
fn equal_inputs_are_computed_once_but_a_failure_is_not_shared() {
    let sandbox = Sandbox::with_table("a.csv", "id,n\n0,1\n1,2\n2,1\n3,\n4,\n");
    sandbox.load("t", "b.csv", "id,n\n5,2\n6,1\n");
    sandbox.program("return 1 // 0 if row['n'] == 2 and once('failed') else row['n']");
    let (status, report) = sandbox.derive(&["--retries", "0"]);
    assert_eq!((status, sandbox.calls()), (3, 4));
    // A NULL that the program returns is done.
    assert_eq!([&report["done"], &report["pending"], &report["failed"]], [6, 0, 1]);
    assert_eq!(sandbox.column("x"), json!([1, null, 1, null, null, 2, 1]));
}

#[test]
fn a_row_that_crashes_is_listed_fails_what_builds_on_it_and_can_be_retried_alone() {
    let sandbox = Sandbox::with_numbers(50);
    sandbox.program("if row['n'] == 7 and not os.path.exists('mended'): sys.exit('bad seven')\n    return row['n']");
    assert_eq!((sandbox.derive(&[]).0, sandbox.count("x = n")), (3, 49));
    assert_eq!(sandbox.rows("select id from t where x__error like '%bad seven%'"), json!([[7]]));
    let built_on = sandbox.run(&["derive", "t", "y", "--sql", "coalesce(x, 0)"]);
    assert!(built_on.stdout.contains("y: computed 49 rows; 49 done, 0 pending, 1 failed"), "{built_on:?}");

    sandbox.write("mended", "");
    sandbox.calls();
    assert_eq!((sandbox.derive(&[]).0, sandbox.calls()), (3, 0));
    assert_eq!((sandbox.derive(&["--retry-failed"]).0, sandbox.calls()), (0, 1));
    assert_eq!((sandbox.count("y = n"), sandbox.count("x__error is not null")), (50, 0));
}

#[test]
fn a_program_that_fails_on_everything_changes_nothing() {
    let sandbox = Sandbox::with_numbers(5_000);
    sandbox.fails(&["derive", "t", "x", "--exec", "no-such-program", "--from", "n"], 1, "not found");
    sandbox.fails(&["derive", "t", "x", "--exec", "cat", "--from", "othr"], 1, r#"did you mean "other""#);
    assert_eq!(sandbox.version(), 1);
}

#[test]
fn parts_and_key_ranges_divide_the_rows() {
    let sandbox = Sandbox::with_numbers(30);
    sandbox.program("return row['n']");
    let part =
        |part| sandbox.command(BINARY, &["derive", "t", "x", "--exec", PROGRAM, "--from", "n", "--part", part]).spawn();
    for machine in ["1/3", "2/3", "3/3"].map(part) {
        assert!(machine.unwrap().wait().unwrap().success());
    }
    assert_eq!((sandbox.calls(), sandbox.count("x = n")), (30, 30));

    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "id,n\nA1,1\nB1,2\nB7,3\nC1,4\nD's,5\n");
    sandbox.ok(&["load", "t", "t.csv", "--key", "id"]);
    sandbox.program("return row['n']");
    sandbox.derive(&["--keys", "A2..B"]);
    sandbox.derive(&["--keys", "D'"]);
    assert_eq!(sandbox.column("x"), json!([null, 2, 3, null, 5]));
}

/// Starts a derive of 400 slow rows, and sends it `signal` once `is_time`.
fn interrupt(sandbox: &Sandbox, signal: &str, is_time: impl Fn() -> bool) {
    sandbox.program("time.sleep(0 if os.path.exists('hurry') else 0.05)\n    return row['n']");
    let arguments = ["derive", "t", "x", "--exec", PROGRAM, "--from", "n", "--workers", "1"];
    let (mut job, started) = (sandbox.command(BINARY, &arguments).spawn().unwrap(), Instant::now());
    while !is_time() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(100));
    }
    sandbox.shell(&format!("kill -{signal} {}", job.id()));
    assert!(!job.wait().unwrap().success());
    sandbox.write("hurry", "");
}

#[test]
fn ctrl_c_loses_no_work() {
    let sandbox = Sandbox::with_numbers(400);
    interrupt(&sandbox, "INT", || sandbox.path("calls.log").exists());
    assert!((1..400).contains(&sandbox.count("x = n")));
    sandbox.derive(&[]);
    assert_eq!((sandbox.calls(), sandbox.count("x = n")), (400, 400));
}

#[test]
fn a_killed_backfill_resumes_from_its_last_checkpoint() {
    let sandbox = Sandbox::with_numbers(400);
    interrupt(&sandbox, "KILL", || sandbox.version() > 1);
    let kept = sandbox.count("x = n");
    assert!((1..400).contains(&kept));
    assert_eq!(sandbox.derive(&[]).1["calls"], 400 - kept);
    assert_eq!(sandbox.count("x = n"), 400);
}
