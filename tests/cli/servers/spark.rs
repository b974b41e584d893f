//! Jobs on a standalone Spark master with two workers. It is one test, since each job takes the whole cluster.

use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{S3, on};
use crate::plan::{LENGTH, awkward_csv};
use crate::support::{BINARY, Sandbox, numbered_csv};

#[track_caller]
fn wait_until(what: &str, mut job: Child, is_so: impl Fn() -> bool) -> Child {
    let since = Instant::now();
    while !is_so() {
        if job.try_wait().unwrap().is_some() || since.elapsed() > Duration::from_secs(150) {
            job.kill().unwrap();
            panic!("it never came to where {what}: {:?}", job.wait_with_output().unwrap());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    job
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn jobs_on_a_cluster_equal_local_ones_whatever_is_killed() {
    let master = std::env::var("SPARK_MASTER").expect("scripts/spark.sh sets it");
    a_worker_is_killed(&master);
    the_driver_is_killed(&master);
}

fn a_worker_is_killed(master: &str) {
    let (mut sandbox, url) = on(S3);
    sandbox.set("SHARDMILL_STORE", &format!("{url}/store"));
    sandbox.write("a.csv", awkward_csv(40_000));
    let source = format!("{url}/a.csv");
    sandbox.ok(&["export", "select * from 'a.csv'", &source]);
    sandbox.ok(&["load", "local", &source, "--key", "k"]);
    sandbox.ok(&["derive", "local", "size", "--exec", LENGTH, "--from", "note"]);
    let expected = sandbox.rows("select * from local order by k");

    // Each copy of the program says where it runs and who started it, and waits for the word.
    let signals = sandbox.path("signals").display().to_string();
    std::fs::create_dir_all(sandbox.path("signals/started")).unwrap();
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    let wait = format!("pwd >{signals}/started/$$; until [ -e {signals}/go ]; do sleep 0.1; done");
    sandbox.write("bin/size.sh", format!("#!/bin/sh\n{wait}; exec {LENGTH}\n"));
    assert_eq!(sandbox.shell("chmod +x bin/size.sh").status, Some(0));
    let derive = r#"derive.size = { exec = "bin/size.sh", from = ["note"] }"#;
    sandbox.write("shardmill.toml", format!("[datasets.t]\nload = [\"{source}\"]\nkey = [\"k\"]\n{derive}\n"));
    let run = sandbox.command(BINARY, &["run", "--engine", master, "--tasks", "3"]).spawn().unwrap();
    let run = wait_until("both workers run the program", run, || sandbox.names("signals/started").len() >= 2);
    let started = sandbox.names("signals/started");
    let pid_files = std::env::var("SPARK_WORKER_PID_FILES").unwrap();
    let killed = sandbox.shell(&format!("kill -9 $(cat {})", pid_files.split(':').next().unwrap()));
    assert_eq!(killed.status, Some(0));
    let run =
        wait_until("a task begins after the kill", run, || sandbox.names("signals/started").len() > started.len());
    sandbox.write("signals/go", "");
    let output = run.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(sandbox.rows("select * from t order by k"), expected);
    let folder = sandbox.read(&format!("signals/started/{}", started[0]));
    assert!(folder.contains("program-"), "the script was shipped, not run in place: {folder}");

    sandbox.ok(&["compact", "t", "--engine", master]);
    assert_eq!(sandbox.json(&["describe", "t", "--json"])["shards"], 1);
    sandbox.ok(&["export", "t", &format!("{url}/out"), "--format", "parquet", "--engine", master]);
    assert_eq!(sandbox.rows(&format!("select * from '{url}/out' order by k")), expected);
    sandbox.ok(&["gc", "t", "--keep", "0"]);
    sandbox.ok(&["verify", "t"]);

    let broken = ["derive", "t", "x", "--exec", "echo no model here >&2; exit 7", "--from", "note", "--tasks", "1"];
    sandbox.fails(&[&broken[..], &["--engine", master]].concat(), 1, "no model here");
}

fn the_driver_is_killed(master: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", numbered_csv(0, 400_000));
    let load = ["load", "t", "a.csv", "--engine", master, "--tasks", "60"];
    let first = sandbox.command(BINARY, &load).spawn().unwrap();
    let mut first = wait_until("results are kept", first, || {
        sandbox.names("shardmill-data/t/tasks").iter().any(|it| it.ends_with("results"))
    });
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(sandbox.json(&["list", "--json"]), json!([]));

    let second = sandbox.run(&load);
    assert!(second.status == Some(0) && second.stderr.contains("an earlier run has done"), "{second:?}");
    sandbox.ok(&["gc", "t", "--keep", "0"]);
    assert_eq!(sandbox.rows("select count(*), count(distinct n) from t"), json!([[400_000, 400_000]]));
}
