//! `sync`. What is common to all targets is tested on a folder and on a mock, which need no server.

mod faults;
mod kafka;
mod lake;
mod mock;
mod opensearch;

use serde_json::Value;

use crate::support::Sandbox;

/// With the dataset `t`, whose key is `id`.
fn keyed(csv: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", csv);
    sandbox.ok(&["load", "t", "t.csv", "--key", "id"]);
    sandbox
}

fn update(sandbox: &Sandbox, json_lines: &str) {
    let file = format!("{}.jsonl", fastrand::u64(..));
    sandbox.write(&file, json_lines);
    sandbox.ok(&["update", "t", &file]);
}

/// How many rows were upserted and deleted.
#[track_caller]
fn sync(sandbox: &Sandbox, target: &str, flags: &[&str]) -> [u64; 2] {
    let totals: Value = sandbox.json(&[&["sync", "t", target, "--json"], flags].concat());
    ["upserted", "deleted"].map(|name| totals[name].as_u64().unwrap())
}
