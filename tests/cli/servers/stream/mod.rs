//! `stream`, against a real broker.

mod messages;
mod offsets;

use std::ops::Range;
use std::process::{Child, Stdio};
use std::sync::RwLockReadGuard;

use serde_json::{Value, json};

use super::kafka::{BROKER, Topic, eventually};
use crate::support::{BINARY, Sandbox};

fn begin() -> (Sandbox, RwLockReadGuard<'static, ()>) {
    (Sandbox::new(), BROKER.read().unwrap_or_else(std::sync::PoisonError::into_inner))
}

fn numbered(range: Range<u64>) -> impl Iterator<Item = String> {
    range.map(|n| format!(r#"{{"n":{n}}}"#))
}

fn catching_up<'a>(topic: &'a Topic, flags: &[&'a str]) -> Vec<&'a str> {
    [&["stream", "t", &topic.url, "--until-caught-up", "--json", "--group", &topic.name], flags].concat()
}

#[track_caller]
fn drain(sandbox: &Sandbox, topic: &Topic, flags: &[&str]) -> Value {
    let outcome = sandbox.run(&catching_up(topic, flags));
    let totals: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    assert_eq!(outcome.status, Some(if totals["rows_rejected"] == 0 { 0 } else { 3 }), "{outcome:?}");
    totals
}

/// It is killed when it is dropped.
struct Running(Child);

impl Running {
    fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        Self(sandbox.command(BINARY, arguments).stdout(Stdio::null()).stderr(Stdio::inherit()).spawn().unwrap())
    }

    fn stream(sandbox: &Sandbox, topic: &Topic, group: &str, flags: &[&str]) -> Self {
        let usual = ["stream", "t", &topic.url, "--group", group, "--commit-every=20ms", "-Xsession.timeout.ms=3000"];
        Self::start(sandbox, &[&usual, flags].concat())
    }

    fn status(&mut self) -> Option<i32> {
        eventually("the process to end", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    fn interrupt(&mut self) -> Option<i32> {
        std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", self.0.id())]).status().unwrap();
        self.status()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn await_rows(sandbox: &Sandbox, sql: &str, expected: Value) {
    eventually(&format!("{sql} to give {expected}"), || {
        let outcome = sandbox.run(&["query", sql, "--format=json"]);
        serde_json::from_str::<Value>(&outcome.stdout).is_ok_and(|answer| answer["rows"] == expected)
    });
}

#[track_caller]
fn await_each_once(sandbox: &Sandbox, count: u64) {
    await_rows(sandbox, "select count(distinct n) from t", json!([[count]]));
    assert_eq!(sandbox.rows("select count(*) from t"), json!([[count]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_pipeline_streams_derives_checks_and_builds() {
    let ((mut sandbox, _broker), topic) = (begin(), Topic::new(1));
    sandbox.set("TOPIC", &topic.url);
    let file = r#"
        [datasets.t]
        stream = { source = "${TOPIC}", group = "GROUP", commit_every = "20ms", kafka = { client.id = "test" } }
        derive.twice = { exec = "jq -c '{id, value: (.row.n * 2)}'", from = ["n"] }
        checks = ["select max(n) < 100 from t"]
        [datasets.total]
        sql = "select sum(twice) as total from t"
    "#;
    sandbox.write("shardmill.toml", file.replace("GROUP", &topic.name));
    topic.send(0, numbered(0..3));
    sandbox.ok(&["run"]);
    assert_eq!(sandbox.rows("select total from total"), json!([[6]]));
    assert!(sandbox.ok(&["run"]).starts_with("t: up to date"));

    let mut running = Running::start(&sandbox, &["run", "--follow", "--every=100ms"]);
    topic.send(0, numbered(3..5));
    await_rows(&sandbox, "select total from total", json!([[20]]));
    topic.send(0, numbered(100..101));
    eventually("the commit", || sandbox.json(&["status", "t", "--json"])[0]["rows"] == 6);
    assert_eq!(running.interrupt(), Some(0));
    assert_eq!(sandbox.rows("select count(*) from t"), json!([[5]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_stream_compacts_collects_and_expires_its_rejects() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    topic.send(0, ["{\"n\":0}", "broken"]);
    let mut running = Running::stream(&sandbox, &topic, &topic.name, &["--keep-versions=0s", "--keep-rejects=1ms"]);
    for n in 1..20 {
        topic.send(0, numbered(n..n + 1));
        await_each_once(&sandbox, n + 1);
    }
    await_rows(&sandbox, "select count(*) from t.rejects", json!([[0]]));
    eventually("old versions and small shards to go", || sandbox.names("shardmill-data/t/layers").len() < 12);
    assert_eq!(running.interrupt(), Some(3));
    await_each_once(&sandbox, 20);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_stream_that_ends_at_once_collects_too() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    for n in 0..3 {
        topic.send(0, numbered(n..n + 1));
        sandbox.ok(&catching_up(&topic, &["--keep-versions=0s"]));
    }
    sandbox.fails(&["query", "select * from t", "--at", "1"], 1, "version 1");
    await_each_once(&sandbox, 3);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn scram_over_tls_works_and_its_password_is_kept_nowhere() {
    let ((mut sandbox, _broker), topic) = (begin(), Topic::new(1));
    topic.send(0, numbered(0..3));
    let [broker, ca] = ["KAFKA_SECURE_BROKER", "KAFKA_CA_FILE"].map(super::kafka::variable);
    sandbox.write(
        "client.properties",
        format!("\u{feff}# TLS\r\nssl.ca.location = {ca}\r\nsasl.mechanisms=SCRAM-SHA-256\r\n"),
    );
    let url = format!("kafka://tester@{broker}/{}", topic.name);
    let arguments = ["stream", "t", &url, "--until-caught-up", "--log-file=log", "--kafka-config=client.properties"];
    sandbox.set("SHARDMILL_KAFKA_PASSWORD", "wrongsecret");
    let refused = sandbox.run(&arguments);
    assert!(refused.stderr.contains("refused the login") && !refused.stderr.contains("wrongsecret"), "{refused:?}");
    sandbox.set("SHARDMILL_KAFKA_PASSWORD", "testsecret");
    sandbox.fails(&arguments[..5], 1, "certificate");
    sandbox.ok(&arguments);
    await_each_once(&sandbox, 3);
    assert_eq!(sandbox.shell("grep -rl secret .").stdout, "");
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn the_decisions_example_runs() {
    let (sandbox, _broker) = begin();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (folder, root) = (std::path::Path::new(BINARY).parent().unwrap().display(), env!("CARGO_MANIFEST_DIR"));
    let outcome = sandbox.shell(&format!("PORT={port} PATH='{folder}':$PATH '{root}/examples/decisions/run.sh'"));
    assert!(outcome.status == Some(0) && outcome.stdout.contains("\"count\":5000"), "{outcome:?}");
}
