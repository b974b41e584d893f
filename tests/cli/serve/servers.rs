//! Real Postgres clients, which `scripts/test-servers.sh` installs. They connect over TLS, with a token.

use serde_json::json;

use super::support::Server;
use crate::support::Sandbox;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/serve/clients");

/// Runs a shell script with libpq's variables set, and returns its output.
fn run_client(script: &str) -> String {
    let mut sandbox = Sandbox::new();
    let order = |id: u32| json!({"id": id, "Region": "eu", "card": "4111", "price": 1.25, "day": format!("2026-01-0{id}"), "seen": "2026-01-01T10:00:00Z", "sizes": [1, id], "tags": ["a"], "paid": true});
    sandbox.write("orders.jsonl", format!("{}\n{}\n{}\n", order(1), order(2), order(3)));
    sandbox.ok(&["load", "orders", "orders.jsonl", "--key", "id", "--type", "price=decimal(10,2)"]);
    sandbox.load("salaries", "salaries.csv", "name,pay\nann,5\n");
    sandbox.write("access.toml", "teams.bi.datasets.orders = { hide = ['card'] }\n");
    let token = sandbox.ok(&["token", "tool", "--team", "bi"]);
    let made = sandbox.shell("openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1");
    assert_eq!(made.status, Some(0), "{made:?}");
    let server =
        Server::start(&sandbox, &["--access", "access.toml", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    for (variable, value) in [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", server.postgres.rsplit(':').next().unwrap()),
        ("PGUSER", "tool"),
        ("PGPASSWORD", token.trim()),
        ("PGSSLMODE", "verify-full"),
        ("PGSSLROOTCERT", "cert.pem"),
        ("URL", &server.url),
        ("CLIENTS", CLIENTS),
    ] {
        sandbox.set(variable, value);
    }
    let outcome = sandbox.shell(script);
    assert_eq!(outcome.status, Some(0), "{}{}", outcome.stdout, outcome.stderr);
    outcome.stdout
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn psql_lists_and_describes() {
    let commands = r"-c '\dt' -c '\d orders' -c 'select id, sizes, price from orders where id = 2'";
    let output = run_client(&format!("psql -X -At -v ON_ERROR_STOP=1 {commands}"));
    assert!(run_client(r"psql -X -v ON_ERROR_STOP=1 -c '\d+ orders' -c '\dt+' -c '\l' -c '\dn'").contains("bigint[]"));
    let lines: Vec<_> = output.lines().map(|line| line.trim_end_matches('|')).collect();
    assert!(lines[0].starts_with("public|orders|table"), "{output}");
    let columns = [
        "id|bigint||not null",
        "Region|text",
        "price|numeric(10,2)",
        "day|date",
        "seen|timestamp without time zone",
        "sizes|bigint[]",
        "tags|text[]",
        "paid|boolean",
    ];
    assert_eq!(lines[1..], [&columns[..], &["2|{1,2}|1.25"]].concat());
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn psql_shows_keys_copies_and_fetches_in_parts() {
    assert!(run_client(r"psql -X -c '\d orders'").contains(r#""orders_pkey" PRIMARY KEY, btree (id)"#));
    let copy = r#"psql -XAt -v ON_ERROR_STOP=1 -c "\copy orders (id, sizes) to pstdout csv header delimiter ';'""#;
    assert_eq!(run_client(copy), "id;sizes\n1;{1,1}\n2;{1,2}\n3;{1,3}\n");
    assert_eq!(
        run_client("echo 'select id from orders;' | psql -XAt -v ON_ERROR_STOP=1 -v FETCH_COUNT=2"),
        "1\n2\n3\n"
    );
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn grafana_and_metabase_find_tables_columns_and_keys() {
    let output = run_client(r#"psql -XAt -v ON_ERROR_STOP=1 -f "$CLIENTS/catalog_queries.sql""#);
    let expected = [
        "1600",
        "orders",
        "id|bigint",
        "\"Region\"|text",
        "public|orders|TABLE||3",
        "id|int8|0|public|orders|t||t||f",
        "Region|text|1|public|orders|f||f||f",
        "public|orders|id",
    ];
    assert_eq!(output.lines().collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn psycopg_exchanges_each_type_and_uses_cursors_and_copy() {
    assert_eq!(run_client(r#""$SHARDMILL_TEST_CLIENTS/python/bin/python" "$CLIENTS/psycopg_protocol.py""#), "ok\n");
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn psycopg_binds_and_sqlalchemy_reflects() {
    assert_eq!(run_client(r#""$SHARDMILL_TEST_CLIENTS/python/bin/python" "$CLIENTS/python_clients.py""#), "ok\n");
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn jdbc_reads_metadata_and_rows() {
    assert_eq!(run_client(r#"java -ea -cp "$SHARDMILL_TEST_CLIENTS/*" "$CLIENTS/JdbcClient.java""#), "ok\n");
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn curl_queries_over_tls() {
    let request =
        r#"-H "Authorization: Bearer $PGPASSWORD" -H 'Accept: text/csv' -d '{"sql": "select count(*) n from orders"}'"#;
    assert_eq!(
        run_client(&format!(r#"curl -sSf --noproxy '*' --cacert cert.pem {request} "$URL/v1/query""#)),
        "n\n3\n"
    );
}
