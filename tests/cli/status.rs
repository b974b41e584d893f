//! `status`, and the files in which a job shows its progress.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::{BINARY, Sandbox};

#[test]
fn a_job_is_seen_from_another_process_until_it_is_long_dead() {
    let sandbox = Sandbox::new();
    // It waits for its input for as long as we like.
    let mut load = sandbox.command(BINARY, &["load", "t", "-", "--metrics-file", "job.prom"]).spawn().unwrap();
    let jobs = || sandbox.json(&["status", "--json"])[0]["jobs"].clone();
    let has_appeared = (0..300).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        jobs().is_array()
    });
    let job = jobs()[0].take();
    load.kill().unwrap();
    load.wait().unwrap();
    assert!(has_appeared);
    assert_eq!(json!([job["command"], job["pid"], job["stalled"]]), json!(["load", load.id(), false]));
    assert!(sandbox.read("job.prom").contains("shardmill_job_running{dataset=\"t\",command=\"load\"} 1\n"));

    let record = sandbox.path(format!("shardmill-data/t/jobs/{}.report", job["id"].as_str().unwrap()));
    let age = |seconds| File::open(&record).unwrap().set_modified(SystemTime::now() - Duration::from_secs(seconds));
    age(60).unwrap();
    assert!(sandbox.ok(&["status", "t"]).contains("stalled"));
    age(7_200).unwrap();
    assert!(jobs().is_null() && !record.exists());
}

#[test]
fn a_finished_job_leaves_its_figures_and_log_but_no_record() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n2\n");
    sandbox.ok(&["load", "t", "a.csv", "--metrics-file", "job.prom", "--log-file", "job.log"]);
    sandbox.fails(&["update", "t", "a.csv", "--log-file", "job.log"], 1, "has no key");
    sandbox.fails(&["compact", "t", "--log-file", "no/such/folder"], 1, "cannot write no/such/folder");
    assert!(sandbox.read("job.prom").contains("shardmill_job_running{dataset=\"t\",command=\"load\"} 0\n"));
    let log = sandbox.read("job.log");
    assert!(log.contains("t: load ended") && log.contains("t: error: dataset t has no key"), "{log}");
    assert_eq!(sandbox.names("shardmill-data/t/jobs"), [""; 0]);
}

#[test]
fn derived_columns_are_counted() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n2\n");
    sandbox.ok(&["derive", "t", "twice", "--sql", "n * 2"]);
    let column = sandbox.json(&["status", "t", "--json"])[0]["derived"][0].take();
    let facts = ["name", "candidate", "shards_done", "done", "pending", "failed"].map(|key| &column[key]);
    assert_eq!(json!(facts), json!(["twice", false, 1, 2, 0, 0]));
    assert!(sandbox.ok(&["status"]).contains("n * 2"));
    sandbox.fails(&["status", "tt"], 1, "did you mean t?");
}
