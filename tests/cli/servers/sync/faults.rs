use std::net::TcpListener;

use serde_json::json;

use super::mock::{Fault, Mock};
use super::{keyed, sync, update};
use crate::serve::support::Server;
use crate::servers::kafka::eventually;
use crate::support::{BINARY, Sandbox, numbered_csv};

const FOUR: &str = "id,v\n1,a\n2,b\n3,c\n4,d\n";

#[test]
fn only_what_a_busy_cluster_turned_away_is_sent_again() {
    let (sandbox, mock) = (keyed(FOUR), Mock::start());
    mock.state().faults =
        vec![Fault::Items(503), Fault::Items(429), Fault::Items(429), Fault::Status(503), Fault::Status(429)];
    sync(&sandbox, &mock.url, &[]);
    assert_eq!(mock.ids(), ["1", "2", "3", "4"]);
    assert_eq!(Vec::from_iter(mock.state().bulks.iter().map(|body| body.lines().count() / 2)), [4, 4, 4, 4, 2, 1]);
}

#[test]
fn a_request_that_is_too_large_is_split_and_such_a_document_rejected() {
    let (sandbox, mock) = (keyed(&format!("{FOUR}5,{}\n", "x".repeat(500))), Mock::start());
    mock.state().largest_body = Some(300);
    assert_eq!(sandbox.run(&["sync", "t", &mock.url]).status, Some(3));
    assert_eq!(mock.ids(), ["1", "2", "3", "4"]);
    assert_eq!(sandbox.json(&["sync", "t", &mock.url, "--rejects"])["key"], "5");
    assert!(sandbox.ok(&["status"]).contains("at version 1, 1 rejected"));
}

#[test]
fn a_request_without_an_answer_is_repeated_on_another_host() {
    let (sandbox, mock) = (Sandbox::with_table("t.csv", "v\na\na\n"), Mock::start());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    mock.state().faults = vec![Fault::Silence];
    sync(&sandbox, &format!("opensearch://{},{}/t", silent.local_addr().unwrap(), mock.host), &["--timeout", "1s"]);
    assert_eq!(mock.ids().len(), 2);
    let state = mock.state();
    assert_eq!(state.bulks[0], state.bulks[1]);
}

#[test]
fn a_late_write_or_delete_loses_even_after_a_rollback() {
    let (sandbox, mock) = (keyed(FOUR), Mock::start());
    sync(&sandbox, &mock.url, &[]);
    update(&sandbox, r#"{"id":1,"v":"new"}"#);
    sandbox.ok(&["delete", "t", "--where", "id = 2"]);
    assert_eq!(sync(&sandbox, &mock.url, &[]), [1, 1]);
    mock.state().replay(0);
    assert_eq!(mock.ids(), ["1", "3", "4"]);
    sandbox.ok(&["rollback", "t", "1"]);
    assert_eq!(sync(&sandbox, &mock.url, &[]), [2, 0]);
    mock.state().replay(1);
    assert_eq!([mock.document("1"), mock.document("2")], [json!({"id": 1, "v": "a"}), json!({"id": 2, "v": "b"})]);
}

#[test]
fn an_interrupted_pass_is_finished_before_the_next() {
    let (sandbox, mock) = (keyed(FOUR), Mock::start());
    sync(&sandbox, &mock.url, &[]);
    update(&sandbox, r#"{"id":5,"v":"e"}"#);
    mock.state().faults = vec![Fault::Silence];
    sandbox.fails(&["sync", "t", &mock.url, "--timeout", "1s", "--retry-for", "0s"], 1, "gave up");
    assert_eq!(mock.ids().len(), 5);
    sandbox.ok(&["delete", "t", "--where", "id = 5"]);
    sandbox.ok(&["gc", "t", "--keep", "0"]);
    assert_eq!(sync(&sandbox, &mock.url, &[]), [1, 1]);
    assert_eq!(mock.ids(), ["1", "2", "3", "4"]);
}

#[test]
fn a_first_sync_goes_on_where_it_was_stopped() {
    let (sandbox, mock) = (Sandbox::with_table("t.csv", &numbered_csv(0, 20_000)), Mock::start());
    mock.state().faults = vec![Fault::Silence];
    let mut first =
        sandbox.command(BINARY, &["sync", "t", &mock.url, "--concurrency", "1", "--timeout", "2s"]).spawn().unwrap();
    eventually("a request", || !mock.state().bulks.is_empty());
    sandbox.shell(&format!("kill {}", first.id()));
    assert_eq!(first.wait().unwrap().code(), Some(1));
    assert!(sandbox.ok(&["status"]).contains("not filled yet, sending version 1"));
    let left = 20_000 - mock.ids().len() as u64;
    assert_eq!((sync(&sandbox, &mock.url, &[]), mock.ids().len()), ([left, 0], 20_000));
}

#[test]
fn a_group_is_followed_instead_of_the_newest_version() {
    let (sandbox, mock) = (keyed(FOUR), Mock::start());
    let _replica = Server::start(&sandbox, &["--group", "blue"]);
    eventually("the group", || sandbox.ok(&["status"]).contains("group blue: version 1"));
    update(&sandbox, r#"{"id":5}"#);
    assert_eq!(sync(&sandbox, &mock.url, &["--group", "blue"]), [4, 0]);
    assert_eq!(sync(&sandbox, &mock.url, &[]), [1, 0]);
}

#[test]
fn retention_sends_no_deletes_and_waits_for_unsent_rows() {
    let (sandbox, mock, asking) = (Sandbox::new(), Mock::start(), Mock::start());
    sandbox.write("t.csv", "id,at\n1,2001-01-01\n2,2999-01-01\n");
    sandbox.ok(&["load", "t", "t.csv", "--key", "id", "--time", "at"]);
    let both = || [sync(&sandbox, &mock.url, &[]), sync(&sandbox, &asking.url, &["--send-expired"])];
    both();
    update(&sandbox, r#"{"id":3,"at":"2001-01-02"}"#);
    sandbox.ok(&["delete", "t", "--where", "id = 2"]);
    sandbox.ok(&["alter", "t", "--retain", "30d"]);
    sandbox.ok(&["compact", "t"]);
    assert_eq!(sandbox.rows("select id from t"), json!([[3]]));
    assert_eq!(both(), [[1, 1], [1, 2]]);
    sandbox.ok(&["compact", "t"]);
    assert_eq!(both(), [[0, 0], [0, 1]]);
    assert_eq!((mock.ids(), asking.ids()), (vec!["1".to_owned(), "3".to_owned()], vec![]));
}

#[test]
fn columns_and_rows_can_be_chosen() {
    let (sandbox, mock) = (keyed("id,v,n,other\n1,a,1,x\n2,b,0,x\n3,c,1,x\n"), Mock::start());
    let flags = ["--columns", "v", "--where", "n > 0"];
    assert_eq!(sync(&sandbox, &mock.url, &flags), [2, 0]);
    update(&sandbox, "{\"id\":1,\"n\":0}\n{\"id\":2,\"n\":5}\n{\"id\":3,\"other\":\"y\"}");
    assert_eq!(sync(&sandbox, &mock.url, &flags), [1, 1]);
    assert_eq!((mock.ids().join(","), mock.document("2")), ("2,3".to_owned(), json!({"id": 2, "v": "b"})));
    sandbox.fails(&["sync", "t", &mock.url, "--columns", "nope"], 2, "no column nope");
    sandbox.fails(&["sync", "t", &mock.url, "--group", "nope"], 1, "no group nope");
}

#[test]
fn pending_values_are_never_sent() {
    let (sandbox, mock) = (keyed(FOUR), Mock::start());
    sandbox.write("x.sh", r#"sed -u 's/^{"id":\([^,]*\),.*/{"id":\1,"value":7}/'"#);
    sandbox.ok(&["derive", "t", "loud", "--sql", "upper(v)"]);
    sync(&sandbox, &mock.url, &[]);
    sandbox.ok(&["derive", "t", "seven", "--exec", "sh x.sh", "--from", "v"]);
    assert_eq!(sync(&sandbox, &mock.url, &[]), [4, 0]);
    update(&sandbox, r#"{"id":1,"v":"new"}"#);
    sandbox.fails(&["sync", "t", &mock.url], 1, "seven is still pending");
    sandbox.ok(&["derive", "t", "seven", "--exec", "sh x.sh", "--from", "v"]);
    assert_eq!(sync(&sandbox, &mock.url, &[]), [1, 0]);
    assert_eq!(mock.document("1"), json!({"id": 1, "v": "new", "loud": "NEW", "seven": 7}));
}

#[test]
fn embeddings_become_vectors() {
    let row = json!({"long": vec![0.5; 32], "short": [0.5, 0.5]}).to_string();
    let (sandbox, mock) = (Sandbox::with_table("t.jsonl", &row), Mock::start());
    sync(&sandbox, &mock.url, &[]);
    let template = mock.state().template["template"].take();
    assert_eq!(template["mappings"]["properties"]["long"], json!({"type": "knn_vector", "dimension": 32}));
    assert_eq!(template["mappings"]["properties"]["short"], json!({"type": "double"}));
    assert_eq!(template["settings"]["index.number_of_replicas"], 1);
}

#[test]
fn logins_work_and_are_neither_shown_nor_stored() {
    let (mut sandbox, mock) = (keyed(FOUR), Mock::start());
    mock.state().login = Some("Basic bWU6aHVudGVyMg==".into());
    let url = |scheme: &str, password: &str| format!("{scheme}://me:{password}@{}/t", mock.host);
    sandbox.fails(&["sync", "t", &url("opensearch+http", "wrong")], 1, "refused the login");
    for scheme in ["opensearch+http", "opensearch", "opensaerch"] {
        let flags = ["--log-file", "log", "--retry-for", "0s", "--timeout", "1s"];
        let outcome = sandbox.run(&[&["sync", "t", &url(scheme, "hunter2")], &flags[..]].concat());
        assert_eq!(outcome.status == Some(0), scheme.ends_with("+http"), "{outcome:?}");
        assert!(!format!("{outcome:?}").contains("hunter2"));
    }
    assert_eq!(sandbox.shell("grep -r hunter2 .").status, Some(1));
    mock.state().login = Some("ApiKey a2V5".into());
    sandbox.set("SHARDMILL_SYNC_API_KEY", "a2V5");
    sync(&sandbox, &format!("elasticsearch+http://{}/t", mock.host), &[]);
}

#[test]
fn a_pipeline_syncs_once_or_as_it_goes() {
    let (mut sandbox, mock) = (keyed(FOUR), Mock::start());
    mock.state().login = Some("Basic bWU6aHVudGVyMg==".into());
    sandbox.set("SECRET", "hunter2");
    let target =
        format!(r#"{{ target = "opensearch+http://me@{}/t", password = "${{SECRET}}", where = "id > 1" }}"#, mock.host);
    sandbox.write("shardmill.toml", format!("[datasets.t]\nsync = [{target}, \"lake\"]\n"));
    sandbox.ok(&["run"]);
    assert_eq!((mock.ids().len(), sandbox.rows("select count(*) from 'lake/'")), (3, json!([[4]])));
    assert!(!sandbox.ok(&["run"]).contains("sync"));
    for (id, command) in [(5, &["run", "--follow"][..]), (6, &["sync", "t", "lake", "--follow", "--every", "50ms"])] {
        let mut follower = sandbox.command(BINARY, command).spawn().unwrap();
        update(&sandbox, &json!({"id": id}).to_string());
        let is_in_lake = || sandbox.run(&["query", "select max(id) from 'lake/'"]).stdout.contains('6');
        eventually("the new row", || mock.ids().contains(&id.to_string()) || is_in_lake());
        follower.kill().and_then(|()| follower.wait()).unwrap();
    }
}
