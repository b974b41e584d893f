use reqwest::Method;
use serde_json::{Value, json};

use super::{keyed, sync, update};
use crate::servers::kafka::variable;
use crate::support::Sandbox;

struct Index {
    name: String,
    url: String,
}

impl Index {
    fn new() -> Self {
        let name = format!("t{}", fastrand::u64(..));
        Self { url: format!("{}/{name}", variable("OPENSEARCH_URL").replace("http", "opensearch")), name }
    }

    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client.request(method, format!("{}/{}{path}", variable("OPENSEARCH_URL"), self.name));
        body.iter().fold(request, |request, body| request.json(body)).send().unwrap().json().unwrap()
    }

    /// One member of each hit, in the order of their `id`.
    fn hits(&self, member: &str) -> Value {
        self.call(Method::POST, "/_refresh", None);
        let found = self.call(Method::GET, "/_search?sort=id", None);
        found["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit[member].clone()).collect()
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn changes_arrive_nested_and_typed() {
    let (sandbox, index) = (Sandbox::new(), Index::new());
    let first = json!({"id": 1, "at": "2026-01-01T10:00:00Z", "mixed": [{"a": 1}, 2], "ok": true, "tags": ["x"], "user": {"age": 1.5, "name": "A\n\"b\""}});
    sandbox.write("t.jsonl", format!("{first}\n{}", json!({"id": 2, "_id": "m"})));
    sandbox.ok(&["load", "t", "t.jsonl", "--key", "id"]);
    sync(&sandbox, &index.url, &[]);
    let documents = index.hits("_source");
    first.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(documents[0][name], *value));
    assert_eq!(index.call(Method::GET, "/_count?q=user.age:>1+AND+at:2026-01-01", None)["count"], 1);

    update(&sandbox, r#"{"id":1,"user":{"name":null},"new":5}"#);
    index.call(Method::DELETE, "/_doc/2", None);
    sandbox.ok(&["delete", "t", "--where", "id = 2"]);
    assert_eq!(sync(&sandbox, &index.url, &[]), [1, 1]);
    assert_eq!(index.hits("_source")[0]["user"], json!({"age": 1.5, "name": null}));
    assert_eq!(index.call(Method::GET, "/_count?q=new:5", None)["count"], 1);

    sandbox.ok(&["drop", "t", "--yes"]);
    sandbox.write("t.csv", "id\n7\n");
    sandbox.ok(&["load", "t", "t.csv", "--key", "id"]);
    sync(&sandbox, &index.url, &[]);
    assert_eq!(index.hits("_id"), json!(["7"]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_mapping_conflict_is_recorded_and_fails_a_rebuild() {
    let (sandbox, index) = (keyed("id,v\n1,10\n2,ten\n3,30\n"), Index::new());
    sandbox.write("own.json", json!({"mappings": {"properties": {"v": {"type": "long"}}}}).to_string());
    let outcome = sandbox.run(&["sync", "t", &index.url, "--template", "own.json", "--json"]);
    assert!(outcome.status == Some(3) && outcome.stdout.contains(r#""rejected":1"#), "{outcome:?}");
    let reject = sandbox.json(&["sync", "t", &index.url, "--rejects"]);
    assert!(reject["key"] == "2" && reject["reason"].to_string().contains("mapper_parsing"), "{reject}");

    let old = index.hits("_index");
    sandbox.fails(&["sync", "t", &index.url, "--template", "own.json", "--rebuild"], 1, "the old one stays");
    assert_eq!(index.hits("_index"), old);
    sandbox.fails(&["sync", "t", &index.url, "--full"], 1, "--rebuild");
    sync(&sandbox, &index.url, &["--rebuild", "--shards", "2"]);
    assert_eq!(index.hits("_id"), json!(["1", "2", "3"]));
    assert_eq!(index.call(Method::GET, "-*/_alias", None).as_object().unwrap().len(), 1);
    assert_eq!(index.call(Method::GET, "/_count", None)["_shards"]["total"], 2);
    assert_eq!(sync(&sandbox, &index.url, &[]), [0, 0]);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn verifying_repairs_drift() {
    let (sandbox, index) = (keyed("id,v\n1,a\n2,b\n3,c\n"), Index::new());
    sync(&sandbox, &index.url, &[]);
    let right = index.hits("_source");
    index.call(Method::DELETE, "/_doc/1", None);
    for id in [2, 9] {
        index.call(Method::PUT, &format!("/_doc/{id}"), Some(json!({"id": id, "v": "drift"})));
    }
    for repaired in [3, 0] {
        assert_eq!(sandbox.json(&["sync", "t", &index.url, "--verify", "--json"])["repaired"], repaired);
        assert_eq!(index.hits("_source"), right);
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_row_moves_between_days() {
    let (sandbox, index) = (Sandbox::new(), Index::new());
    sandbox.write("t.csv", "id,at\n1,2026-01-01 10:00:00\n2,2026-01-01 11:00:00\n");
    sandbox.ok(&["load", "t", "t.csv", "--key", "id", "--time", "at"]);
    sync(&sandbox, &index.url, &["--by-day", "--rebuild"]);
    update(&sandbox, r#"{"id":2,"at":"2026-01-02 00:00:00"}"#);
    assert_eq!(sync(&sandbox, &index.url, &["--by-day"]), [1, 1]);
    let names = index.hits("_index");
    let days: Vec<_> = names.as_array().unwrap().iter().filter_map(|name| name.as_str()?.rsplit('-').next()).collect();
    assert_eq!(days, ["2026.01.01", "2026.01.02"]);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn another_index_is_left_alone() {
    let (sandbox, index) = (keyed("id\n1\n"), Index::new());
    index.call(Method::PUT, "/_doc/5", Some(json!({"id": 5})));
    for flag in ["--json", "--rebuild", "--verify"] {
        sandbox.fails(&["sync", "t", &index.url, flag], 1, "was not made by a sync");
    }
    assert_eq!(index.hits("_id"), json!(["5"]));
}
