use serde_json::json;

use super::support::{Server, eventually, shop};
use crate::support::Sandbox;

const RULES: &str = r#"
[teams.europe.datasets]
"ord*" = { right = "read" }
orders = { filter = "region = 'eu'", hide = ["card"] }

[teams.writers.datasets]
"*" = { right = "write" }
"#;

/// With the tokens of europe and of writers.
fn guarded(sandbox: &Sandbox) -> (Server, String, String) {
    sandbox.load("salaries", "salaries.csv", "name,pay\nann,5\n");
    sandbox.write("access.toml", RULES);
    let [europe, writers] =
        ["europe", "writers"].map(|team| sandbox.ok(&["token", team, "--team", team]).trim().to_owned());
    assert!(!sandbox.read("access.toml").contains(&europe));
    (Server::start(sandbox, &["--access", "access.toml"]), europe, writers)
}

#[test]
fn rules_hold_on_every_path_of_both_protocols() {
    let sandbox = shop();
    sandbox.write("more.csv", "id,region,card,amount\n4,us,4111-d,1\n5,us,4111-e,oops\n");
    sandbox.run(&["update", "orders", "more.csv", "--max-rejects", "1"]);
    let (server, europe, writers) = guarded(&sandbox);
    let postgres = server.connect(&europe).unwrap();
    // The same text by someone who sees more must not leave a plan or a result behind.
    for (sql, count) in [
        ("select count(*) from orders", 2),
        ("select count(distinct region) from public.ORDERS", 1),
        ("select max(id) from orders where region = 'us' or true", 3),
        ("select count(*) from orders a join orders b on true", 4),
        ("select count(*) from (select 2 as n) x where n in (select id from orders)", 0),
        ("with o as (select id from orders) select (select count(*) from o)", 2),
        ("select count(*) from orders where 1 / (id - 2) > 0", 1),
    ] {
        server.query(&writers, sql);
        assert_eq!(server.query(&europe, sql).rows(), json!([[count]]), "{sql}");
        assert_eq!(postgres.run(sql).unwrap(), [count.to_string()], "{sql}");
    }
    let old = server.post(&europe, "/v1/query", json!({"sql": "select * from orders order by id", "at": 1}));
    assert_eq!(old.rows(), json!([[1, "eu", 10.5, "2026-01-01"], [3, "eu", 30.0, "2026-01-03"]]));
    server.get(&europe, "/v1/datasets/orders/rows/2").is_error(404, "no row");
    server.get(&europe, "/v1/datasets/orders/rows/1?columns=card").is_error(400, "no column");
    server.get(&europe, "/v1/datasets/orders/rejects").is_error(403, "rejects");
    server.query(&europe, "select id from orders where card like '4%'").is_error(400, "no column");
    postgres.fails("select id from orders order by card", "42703");
    postgres.fails("from orders.rejects", "42501");
    assert!(server.get(&writers, "/v1/datasets/orders/rejects").text.contains("4111-e"));

    let mut seen = String::new();
    for sql in [
        "select crad from orders",
        "from salarys",
        "select _source from orders",
        "select cast(region as int) from orders where id = 2",
        "explain select * from orders",
        "explain verbose select * from orders",
        "explain analyze select * from orders",
        "select * from information_schema.columns",
        "select relname from pg_class where oid > 16383 and relname not like 'pg_%'",
    ] {
        seen += &format!("{} {:?}", server.query(&europe, sql).text, postgres.run(sql));
    }
    for path in [
        "datasets",
        "datasets/orders",
        "datasets/orders/versions",
        "datasets/orders/status",
        "datasets/orders/rows/1",
        "jobs",
        "replicas",
    ] {
        seen += &server.get(&europe, &format!("/v1/{path}")).json().to_string();
    }
    seen += &(server.get(&europe, "/metrics").text + &server.get("", "/metrics").text);
    for secret in ["card", "4111-", "salaries", "more.csv", "'us'", "\"rows\":4"] {
        assert!(!seen.contains(secret), "{secret} is in {seen}");
    }
    assert!(!server.get("", "/metrics").text.contains("orders"));
}

#[test]
fn nobody_has_access_by_default_and_a_closed_dataset_looks_absent() {
    let sandbox = shop();
    let (server, europe, writers) = guarded(&sandbox);
    for token in ["", "smt_wrong"] {
        assert_eq!([server.get(token, "/v1/datasets").status, server.query(token, "select 1").status], [401; 2]);
        assert!(server.connect(token).err().unwrap().starts_with("28P01"));
    }
    for (method, rest) in [
        ("GET", ""),
        ("GET", "/versions"),
        ("GET", "/status"),
        ("GET", "/rows/1"),
        ("GET", "/rejects"),
        ("POST", "/load"),
    ] {
        let [closed, absent] = ["salaries", "salariez"].map(|name| {
            let reply =
                super::support::Reply::to(server.request(method, &europe, &format!("/v1/datasets/{name}{rest}")));
            (reply.status, reply.text.replace(name, ""))
        });
        assert_eq!((closed.0, &closed), (404, &absent));
    }
    let change = "id,amount\n1,0\n";
    server.post(&europe, "/v1/datasets/orders/update", change).is_error(403, "write");
    server.post(&writers, "/v1/datasets/orders/load?replace", change).is_error(403, "admin");
    assert_eq!(server.post(&writers, "/v1/datasets/orders/update", change).json()["rows_changed"], 1);
    assert_eq!(server.get(&europe, "/v1/me").json()["teams"], json!(["europe"]));
}

#[test]
fn a_hidden_column_stays_hidden_when_derived_from_or_renamed() {
    let sandbox = shop();
    sandbox.ok(&["derive", "orders", "copy", "--sql", "lower(card)"]);
    let (server, europe, writers) = guarded(&sandbox);
    assert_eq!(server.query(&europe, "from orders").json()["columns"], json!(["id", "region", "amount", "day"]));
    sandbox.ok(&["alter", "orders", "--rename", "card=number"]);
    eventually(|| server.query(&writers, "select number from orders").status == 200);
    for at in [json!(null), json!(1)] {
        assert!(!server.post(&europe, "/v1/query", json!({"sql": "from orders", "at": at})).text.contains("4111"));
    }
    // A look-up would tell which values a hidden key has.
    sandbox.write("access.toml", sandbox.read("access.toml").replace("\"card\"", "\"id\""));
    eventually(|| server.query(&europe, "select number from orders").status == 200);
    let [present, absent] = [1, 9].map(|id| server.get(&europe, &format!("/v1/datasets/orders/rows/{id}")).text);
    assert_eq!(present, absent);
    sandbox.write("access.toml", sandbox.read("access.toml").replace("\"id\"", "\"nothing\""));
    eventually(|| server.query(&europe, "select id from orders").status == 403);
}

#[test]
fn the_file_is_reloaded_also_for_open_connections() {
    let sandbox = shop();
    let (server, europe, _) = guarded(&sandbox);
    let (postgres, good) = (server.connect(&europe).unwrap(), sandbox.read("access.toml"));
    let prepared = postgres.runtime.block_on(postgres.client.prepare("select id from orders")).unwrap();
    let count = || postgres.runtime.block_on(postgres.client.query(&prepared, &[])).map(|rows| rows.len()).ok();
    assert_eq!(count(), Some(2));

    sandbox.write("access.toml", good.replace("filter =", "filtre ="));
    sandbox.fails(&["serve", "--listen", "0", "--access", "access.toml"], 1, "access.toml:4: unknown field `filtre`");
    server.await_metric("access_file_broken 1");
    assert_eq!(count(), Some(2));
    sandbox.write("access.toml", good.replace("'eu'", "'us'"));
    eventually(|| count() == Some(1));
    sandbox.write("access.toml", RULES);
    eventually(|| server.query(&europe, "select 1").status == 401);
    assert_eq!(count(), None);

    sandbox.fails(&["token", "x", "--team", "nobody"], 1, "there is no team nobody");
    let brief = sandbox.ok(&["token", "brief", "--team", "europe", "--expires-in", "0s"]);
    eventually(|| server.query(brief.trim(), "select 1").text.contains("expired"));
    sandbox.write("access.toml", RULES.replace("{ filter", "{ right = \"write\", filter"));
    sandbox.fails(&["token", "x", "--team", "europe"], 1, "go only with");
}
