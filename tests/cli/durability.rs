//! Crashes, full disks, damage and races.

use std::fs;
use std::time::Instant;

use serde_json::json;

use crate::support::{BINARY, Sandbox, numbered_csv};

const COUNT: &str = "select count(*), count(distinct n) from t";

#[test]
fn a_killed_load_leaves_a_whole_version_and_can_be_run_again() {
    let sandbox = Sandbox::new();
    sandbox.write("0.csv", numbered_csv(0, 30_000));
    let start = Instant::now();
    sandbox.ok(&["load", "t", "0.csv"]);
    let whole_load = start.elapsed();

    for round in 1..=8 {
        let (file, before) = (format!("{round}.csv"), u64::from(round) * 30_000);
        sandbox.write(&file, numbered_csv(before, 30_000));
        let mut load = sandbox.command(BINARY, &["load", "t", &file]).spawn().unwrap();
        std::thread::sleep(whole_load * round / 8);
        load.kill().unwrap();
        load.wait().unwrap();

        let (found, after) = (sandbox.rows(COUNT), before + 30_000);
        assert!(found == json!([[before, before]]) || found == json!([[after, after]]), "round {round}: {found}");
        sandbox.ok(&["load", "t", &file]);
        assert_eq!(sandbox.rows(COUNT), json!([[after, after]]));
    }
    sandbox.ok(&["verify"]);
}

#[test]
fn a_load_that_runs_out_of_space_leaves_nothing_and_can_be_run_again() {
    let sandbox = Sandbox::with_table("a.csv", &numbered_csv(0, 10));
    sandbox.write("b.csv", numbered_csv(10, 50_000));
    let layers = sandbox.names("shardmill-data/t/layers");

    // With the signal ignored, a write beyond the limit fails as one to a full disk does.
    let outcome = sandbox.shell(r#"trap '' XFSZ; ulimit -f 64; exec "$0" load t b.csv"#);
    assert!(outcome.status == Some(1) && outcome.stderr.contains("shardmill-data/t/layers/"), "{outcome:?}");
    assert_eq!(sandbox.rows(COUNT), json!([[10, 10]]));
    assert_eq!(sandbox.names("shardmill-data/t/layers"), layers);

    sandbox.ok(&["load", "t", "b.csv"]);
    assert_eq!(sandbox.rows(COUNT), json!([[50_010, 50_010]]));
}

#[test]
fn a_flipped_byte_is_an_error_that_names_the_file_and_never_a_wrong_answer() {
    let sandbox = Sandbox::with_table("a.csv", &numbered_csv(0, 2_000));
    let everything = ["query", "select * from t", "--format", "csv"];
    let right = sandbox.ok(&everything);
    let layer = format!("shardmill-data/t/layers/{}", sandbox.names("shardmill-data/t/layers")[0]);
    for file in [&layer, "shardmill-data/t/log/00000000000000000001.entry"] {
        let original = fs::read(sandbox.path(file)).unwrap();
        for tenth in 0..=10 {
            let mut flipped = original.clone();
            flipped[(original.len() - 1) * tenth / 10] ^= 0x10;
            sandbox.write(file, flipped);

            let query = sandbox.run(&everything);
            let named = query.status == Some(1) && query.stderr.contains(file);
            assert!(named || (query.status == Some(0) && query.stdout == right), "{file}, {tenth}: {}", query.stderr);
            let verify = sandbox.run(&["verify", "t"]);
            assert!(verify.status == Some(1) && verify.stderr.contains(file), "{file}, {tenth}: {verify:?}");
        }
        sandbox.write(file, original);
    }
    assert!(sandbox.ok(&["verify"]).starts_with("t: ok"));
}

#[test]
fn loads_at_once_all_land_and_the_same_file_lands_once() {
    let sandbox = Sandbox::new();
    for part in 0..3 {
        sandbox.write(&format!("{part}.csv"), numbered_csv(part * 5_000, 5_000));
    }
    let loads = ["0.csv", "1.csv", "2.csv", "2.csv"].map(|file| sandbox.command(BINARY, &["load", "t", file]).spawn());
    for load in loads {
        let output = load.unwrap().wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(sandbox.rows(COUNT), json!([[15_000, 15_000]]));
    assert_eq!(sandbox.json(&["history", "t", "--json"])[0]["version"], 3);
}

#[test]
fn a_query_on_many_shards_needs_few_file_descriptors() {
    let sandbox = Sandbox::new();
    for part in 0..40 {
        sandbox.load("t", &format!("{part}.csv"), &numbered_csv(part, 1));
    }
    let outcome = sandbox.shell(r#"ulimit -n 32; exec "$0" query "select sum(n) s from t" --format csv"#);
    assert_eq!(outcome.stdout, "s\n780\n", "{outcome:?}");
}
