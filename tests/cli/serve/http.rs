use arrow::ipc::reader::StreamReader;
use serde_json::json;

use super::support::{Reply, Server, eventually, shop};
use crate::support::{Sandbox, numbered_csv};

#[test]
fn queries_take_parameters_and_answer_in_each_format() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let ask = |request| server.post("", "/v1/query", request);
    let sql = "select id, day from orders where region = $1 and amount > $2 and day >= $3";
    let reply = ask(json!({"sql": sql, "params": ["eu", 10.6, "2026-01-02"]}));
    let expected = json!({"columns": ["id", "day"], "rows": [[3, "2026-01-03"]], "types": ["integer", "date"], "versions": {"orders": 1}, "notes": []});
    assert_eq!(reply.json(), expected);
    assert_eq!(reply.headers["shardmill-versions"], "orders=1");
    assert_eq!(
        ask(json!({"sql": "select id from orders where region = $1", "params": ["' or '' = '"]})).rows(),
        json!([])
    );
    assert_eq!(
        ask(json!({"sql": "select count(*) from orders where id = any($1)", "params": [[1, 3, 9]]})).rows(),
        json!([[2]])
    );
    ask(json!({"sql": sql, "params": ["eu"]})).is_error(400, "parameter");
    ask(json!({"sql": "select 1", "parms": []})).is_error(400, "parms");

    let formula = "select '=1+1' as \"@a\"";
    assert_eq!(ask(json!({"sql": formula, "format": "spreadsheet"})).text, "\u{feff}'@a\n'=1+1\n");
    let accepting =
        |sql, format| server.request("POST", "", "/v1/query").header("accept", format).json(&json!({"sql": sql}));
    assert_eq!(Reply::to(accepting(formula, "text/csv")).text, "@a\n=1+1\n");
    let arrow = accepting("from orders", "application/vnd.apache.arrow.stream").send().unwrap();
    assert_eq!(StreamReader::try_new(arrow, None).unwrap().map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 3);
}

#[test]
fn a_long_answer_is_whole_or_ends_in_an_error() {
    let sandbox = Sandbox::with_table("t.csv", &numbered_csv(0, 100_000));
    let server = Server::start(&sandbox, &[]);
    assert_eq!(server.query("", "from t").rows().as_array().unwrap().len(), 100_000);
    for format in ["json", "csv", "arrow"] {
        let request = json!({"sql": "select noise, 1 / (n - 99999) from t", "format": format});
        let response = server.request("POST", "", "/v1/query").json(&request).send();
        let is_clean = response.is_ok_and(|response| response.status() == 200 && response.bytes().is_ok());
        assert!(!is_clean, "{format}");
    }
}

#[test]
fn uploads_are_read_back_at_once_by_key() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let upload = |path: &str, body: &str| server.post("", &format!("/v1/datasets/{path}"), body);
    assert_eq!(
        upload("t/load?file=a.csv&key=shop,sku&null=NA", "shop,sku,n\n1,a/b,5\n2,é,NA\n").json()["rows_stored"],
        2
    );
    assert_eq!(server.get("", "/v1/datasets/t/rows/1/a%2Fb").rows(), json!([[1, "a/b", 5]]));
    assert_eq!(upload("t/update", r#"{"shop": 1, "sku": "a/b", "n": 6}"#).json()["version"], 2);
    assert_eq!(server.get("", "/v1/datasets/t/rows/1/a%2Fb?columns=n").rows(), json!([[6]]));
    assert_eq!(server.get("", "/v1/datasets/t/rows/1/a%2Fb?columns=n&at=1").rows(), json!([[5]]));
    server.get("", "/v1/datasets/t/rows/1/x").is_error(404, "no row");
    let keys = json!({"keys": [[2, "é"], [9, "z"], ["1", "a/b"]], "columns": ["n"]});
    assert_eq!(server.post("", "/v1/datasets/t/lookup", keys).rows(), json!([[null], [6]]));

    upload("log/load?file=day.csv", "a,b\n1,2\n").json();
    upload("log/load?file=day.csv", "a,b\n3,4\n").is_error(400, "day.csv was loaded before");
    assert_eq!(upload("log/load?file=day.csv&replace_source", "a,b\n3,4\n").json()["rows"], 1);
    for option in ["transform-exec=touch+ran", "transform=select+1", "log-file=ran", "help"] {
        upload(&format!("log/load?{option}"), "a,b\n5,6\n").is_error(400, "has no option");
    }
    upload("log/load?max-rejects=many", "").is_error(400, "many");
    assert_eq!(sandbox.names(""), ["shardmill-data"]);

    assert_eq!(server.get("", "/v1/datasets").json()["datasets"][1]["key"], json!(["shop", "sku"]));
    assert_eq!(server.get("", "/v1/datasets/t/versions?limit=1").json()["versions"][0]["changed"], 1);
    assert_eq!(server.get("", "/v1/datasets/t/status").json()["rows"], 2);
    assert_eq!(server.get("", "/v1/datasets/t/rejects").rows(), json!([]));
    assert!(server.get("", "/v1/jobs").json()["jobs"].is_array());
    eventually(|| server.get("", "/v1/replicas").text.contains(&server.url));
}

#[test]
fn failed_derived_values_are_noted() {
    let sandbox = shop();
    sandbox.ok(&["derive", "orders", "share", "--sql", "12 / (id - 4)"]);
    sandbox.write("more.csv", "id,region\n4,eu\n");
    sandbox.run(&["update", "orders", "more.csv"]);
    let server = Server::start(&sandbox, &[]);
    let reply = server.query("", "select share from orders");
    assert!(reply.json()["notes"][0].as_str().unwrap().contains("has failed (1 row)"));
    assert!(reply.headers.contains_key("shardmill-note"));
}

#[test]
fn other_sites_files_and_settings_are_out_of_reach() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let with = |name, value: &str| Reply::to(server.request("GET", "", "/v1/datasets").header(name, value)).status;
    assert_eq!([with("host", "localhost:1"), with("host", "[::1]:1"), with("origin", &server.url)], [200; 3]);
    assert_eq!([with("host", "site.example"), with("origin", "http://site.example"), with("origin", "null")], [403; 3]);
    let postgres = server.connect("").unwrap();
    for sql in [
        "select * from 'orders.csv'",
        "select * from pg_catalog.pg_class, 'orders.csv'",
        "copy (select * from pg_catalog.pg_class) to 'out.csv'",
        "select * into made from pg_catalog.pg_class",
        "create external table x stored as csv location 'orders.csv'",
        "set datafusion.execution.batch_size = 1",
        "select * from information_schema.df_settings",
        "delete from orders",
    ] {
        assert!((400..500).contains(&server.query("", sql).status) && postgres.run(sql).is_err(), "{sql}");
    }
    assert_eq!(sandbox.names(""), ["orders.csv", "shardmill-data"]);
    sandbox.write("access.toml", "");
    sandbox.fails(&["serve", "--listen", "0.0.0.0:0"], 1, "--access");
    sandbox.fails(&["serve", "--postgres", "0.0.0.0:0"], 1, "--access");
    sandbox.fails(&["serve", "--listen", "0.0.0.0:0", "--access", "access.toml"], 1, "--tls-cert");
}

#[test]
fn openapi_describes_every_route() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let description = server.get("", "/v1/openapi.json").json();
    let sources = [
        include_str!("../../../crates/server/src/http/mod.rs"),
        include_str!("../../../crates/server/src/web/routes.rs"),
    ];
    let routes = sources.iter().flat_map(|source| source.split(".route(\"").skip(1));
    let mut routes: Vec<_> = routes.map(|rest| rest.split('"').next().unwrap().replace('*', "")).collect();
    let mut described: Vec<_> = description["paths"].as_object().unwrap().keys().cloned().collect();
    routes.sort();
    described.sort();
    assert_eq!(routes, described);
    for path in described {
        let refusal = Reply::to(server.request("TRACE", "", &path.replace(['{', '}'], "")));
        for method in ["get", "post", "put", "delete"] {
            let is_served = refusal.headers["allow"].to_str().unwrap().to_lowercase().contains(method);
            assert_eq!(is_served, description["paths"][&path][method].is_object(), "{method} {path}");
        }
    }
    eventually(|| server.get("", "/readyz").status == 200);
    assert_eq!(server.get("", "/healthz").text, "ok\n");
}
