//! Replicas in groups, as real processes.

use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::serve::support::{Server, eventually};
use crate::support::{BINARY, Sandbox};

const ROLLOUT: [&str; 6] = ["rollout", "t", "--groups", "canary,main", "--check", "select min(price) > 0 from t"];

/// A canary and two main replicas of `t`, whose rows all have one price.
pub struct Fleet {
    pub sandbox: Sandbox,
    pub replicas: Vec<Server>,
}

impl Fleet {
    pub fn start(sandbox: Sandbox) -> Self {
        sandbox.write("t.csv", "id,price\n1,1\n2,1\n");
        sandbox.ok(&["load", "t", "t.csv", "--key", "id"]);
        let mut fleet = Self { sandbox, replicas: Vec::new() };
        ["canary", "main", "main"].into_iter().for_each(|group| fleet.add(group));
        fleet
    }

    pub fn add(&mut self, group: &str) {
        let cache = format!("cache-{}", self.replicas.len());
        let replica = Server::start(&self.sandbox, &["--group", group, "--cache-dir", &cache]);
        eventually(|| replica.get("", "/readyz").status == 200);
        self.replicas.push(replica);
    }

    pub fn set_price(&self, price: i64) {
        let outcome = self.sandbox.run_with_input(&["update", "t", "-"], &format!("id,price\n1,{price}\n2,{price}\n"));
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
    }

    pub fn prices(&self) -> Value {
        self.replicas.iter().map(|replica| replica.query("", "select min(price) from t").rows()[0][0].take()).collect()
    }

    pub fn roll_out(&self, flags: &[&str]) -> Child {
        self.sandbox.command(BINARY, &[&ROLLOUT, flags].concat()).spawn().unwrap()
    }

    fn status(&self) -> Value {
        self.sandbox.json(&["status", "t", "--json"])[0].take()
    }

    /// Runs `work` while clients ask each replica all the time, and must get whole versions.
    pub fn under_load(&self, work: impl FnOnce() + Send) {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for replica in &self.replicas {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        let rows = replica.query("", "select count(*), min(a.price - b.price) from t a, t b").rows();
                        assert_eq!(rows, json!([[4, 0]]));
                    }
                });
            }
            let worked = scope.spawn(work).join();
            is_done.store(true, Ordering::Relaxed);
            worked.unwrap();
        });
    }
}

#[test]
fn a_group_keeps_its_version_through_gc_until_a_rollout_moves_it() {
    let mut fleet = Fleet::start(Sandbox::new());
    let loner = Server::start(&fleet.sandbox, &[]);
    fleet.replicas.clear();
    [2, 3].into_iter().for_each(|price| fleet.set_price(price));
    eventually(|| loner.query("", "select min(price) from t").text.contains("[[3]]"));
    fleet.sandbox.ok(&["compact", "t"]);
    assert!(fleet.sandbox.json(&["gc", "t", "--keep", "0s", "--json"]).to_string().contains(r#""versions":3"#));

    ["canary", "main"].into_iter().for_each(|group| fleet.add(group));
    assert_eq!(fleet.prices(), json!([1, 1]));
    fleet.replicas[0].post("", "/v1/query", json!({"sql": "select * from t", "at": "4"})).is_error(404, "no version");
    fleet.sandbox.fails(&["rollout", "t", "--groups", "canary,mian"], 1, r#"no replica of group "mian""#);
    fleet.sandbox.ok(&["rollout", "t", "--groups", "canary"]);
    assert_eq!(fleet.prices(), json!([3, 1]));
    let status = fleet.sandbox.ok(&["status"]);
    assert!(status.contains("group canary: version 4") && status.contains("serves version 1"), "{status}");
}

#[test]
fn what_is_built_on_a_version_that_failed_its_check_waits_for_a_rollback_or_an_override() {
    let mut fleet = Fleet::start(Sandbox::new());
    fleet.set_price(-5);
    fleet.sandbox.fails(&ROLLOUT, 1, "is false");
    fleet.set_price(6);
    fleet.sandbox.fails(&ROLLOUT, 1, "holds the data of version 2");
    fleet.sandbox.ok(&["rollback", "t", "3"]);
    fleet.sandbox.fails(&ROLLOUT, 1, "holds the data of version 2");
    fleet.add("late");
    assert_eq!(fleet.prices(), json!([1, 1, 1, 1]));
    let retire = ["rollout", "t", "--groups", "late", "--retire"];
    fleet.sandbox.fails(&retire, 1, "still has a replica");
    fleet.replicas.pop().inspect(Server::terminate).map(|mut late| late.child.wait());
    fleet.sandbox.ok(&retire);
    assert_eq!(fleet.sandbox.names("shardmill-data/t/pins").len(), 2);

    let mut follower = fleet.roll_out(&["--follow"]);
    fleet.sandbox.ok(&["rollback", "t", "1"]);
    fleet.set_price(7);
    eventually(|| fleet.prices() == json!([7, 7, 7]));
    fleet.set_price(-8);
    eventually(|| fleet.status()["rollout"]["state"] == "failed");
    fleet.set_price(9);
    fleet.sandbox.ok(&[&ROLLOUT[..], &["--force"]].concat());
    fleet.set_price(10);
    eventually(|| fleet.prices() == json!([10, 10, 10]));
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn a_version_that_cannot_be_verified_is_never_served() {
    let fleet = Fleet::start(Sandbox::new());
    fleet.set_price(2);
    let patch = format!("shardmill-data/t/layers/{}", fleet.sandbox.names("shardmill-data/t/layers").pop().unwrap());
    let mut bytes = std::fs::read(fleet.sandbox.path(&patch)).unwrap();
    bytes[0] ^= 1;
    fleet.sandbox.write(&patch, bytes);
    fleet.sandbox.fails(&["rollout", "t", "--groups", "canary,main"], 1, "is damaged");
    assert_eq!(fleet.prices(), json!([1, 1, 1]));
    fleet.sandbox.write(&patch, "");
    Server::start(&fleet.sandbox, &[]).query("", "select * from t").is_error(503, "cannot open dataset t");
}

#[test]
fn a_killed_rollout_is_resumed_and_a_late_failure_puts_every_group_back() {
    let fleet = Fleet::start(Sandbox::new());
    fleet.set_price(2);
    let mut killed = fleet.roll_out(&["--soak", "1h"]);
    eventually(|| fleet.prices() == json!([2, 1, 1]));
    fleet.sandbox.fails(&ROLLOUT, 1, "another rollout");
    killed.kill().and_then(|()| killed.wait()).unwrap();

    let stalled = fleet.replicas[2].child.id();
    let resumed = fleet.roll_out(&["--timeout", "1s"]);
    eventually(|| fleet.status()["rollout"]["groups"].is_array());
    std::thread::sleep(std::time::Duration::from_secs(3));
    fleet.sandbox.shell(&format!("kill -STOP {stalled}"));
    let outcome = resumed.wait_with_output().unwrap();
    fleet.sandbox.shell(&format!("kill -CONT {stalled}"));
    assert!(String::from_utf8_lossy(&outcome.stderr).contains("has not switched within"), "{outcome:?}");
    eventually(|| fleet.prices() == json!([1, 1, 1]));
    fleet.sandbox.ok(&ROLLOUT);
    assert_eq!(fleet.prices(), json!([2, 2, 2]));
}

#[test]
fn a_pipeline_rolls_out_what_it_publishes() {
    let fleet = Fleet::start(Sandbox::new());
    let rollout = r#"rollout = { groups = ["canary", "main"], check = ["select count(*) = 2 from t"] }"#;
    fleet.sandbox.write("shardmill.toml", format!("[datasets.t]\nupdate = [\"prices.csv\"]\n{rollout}"));
    fleet.sandbox.write("prices.csv", "id,price\n1,4\n2,4\n");
    fleet.sandbox.ok(&["run"]);
    assert_eq!(fleet.prices(), json!([4, 4, 4]));
    assert!(fleet.sandbox.ok(&["run"]).contains("up to date"));
}
