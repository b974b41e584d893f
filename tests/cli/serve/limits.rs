use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use tokio_postgres::NoTls;

use super::support::{ENDLESS, Server, eventually};
use crate::support::{Sandbox, numbered_csv};

fn big() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.load("big", "big.csv", &numbered_csv(0, 5_000));
    sandbox
}

/// Sends a query, and reads nothing.
fn send(server: &Server, sql: &str) -> TcpStream {
    let (mut stream, body) =
        (TcpStream::connect(&server.url["http://".len()..]).unwrap(), json!({"sql": sql}).to_string());
    write!(stream, "POST /v1/query HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        .unwrap();
    stream
}

#[test]
fn load_is_shed_and_a_client_that_leaves_or_stalls_gives_up_its_turn() {
    let sandbox = big();
    let server = Server::start(&sandbox, &["--max-queries", "1", "--max-waiting", "0", "--stall-timeout", "1s"]);
    let leaving = send(&server, ENDLESS);
    server.await_metric("queries_running 1");
    let refusal = server.query("", "select 1");
    assert_eq!((refusal.status, refusal.headers["retry-after"].to_str().unwrap()), (429, "1"));
    server.connect("").unwrap().fails("select 1", "53300");
    drop(leaving);
    server.await_metric("queries_running 0");

    let _stalling = send(&server, "select a.noise, b.noise from big a, big b");
    server.await_metric("queries_running 1");
    server.await_metric("queries_running 0");
    assert_eq!(server.query("", "select 1").rows(), json!([[1]]));
}

#[test]
fn a_postgres_query_ends_when_its_client_cancels_or_leaves() {
    let sandbox = big();
    let server = Server::start(&sandbox, &[]);
    let postgres = server.connect("").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| postgres.fails(ENDLESS, "57014 cancelled"));
        server.await_metric("queries_running 1");
        postgres.runtime.block_on(postgres.client.cancel_token().cancel_query(NoTls)).unwrap();
    });
    postgres.fails(&format!("set statement_timeout = 50; {ENDLESS}"), "time limit of 50ms");
    postgres.run("reset all").unwrap();
    postgres.runtime.spawn(async move { postgres.client.simple_query(ENDLESS).await });
    server.await_metric("queries_running 1");
    drop(postgres.runtime);
    server.await_metric("queries_running 0");
}

#[test]
fn time_size_and_connections_are_limited() {
    let sandbox = big();
    let server = Server::start(&sandbox, &["--timeout", "200ms", "--max-upload", "0.001MB", "--max-connections", "2"]);
    let _open = [server.connect("").unwrap(), server.connect("").unwrap()];
    assert!(server.connect("").err().unwrap().starts_with("53300"));
    server.query("", ENDLESS).is_error(504, "200ms");
    server.post("", "/v1/datasets/t/load", numbered_csv(0, 100)).is_error(413, "limit");
    server.post("", "/v1/query", " ".repeat((1 << 20) + 1)).is_error(413, "limit");
}

#[test]
fn sigterm_lets_requests_finish() {
    let sandbox = big();
    let mut server = Server::start(&sandbox, &[]);
    let _idle = server.connect("").unwrap();
    let request = json!({"sql": "select a.noise from big a, big b where b.n < 200", "format": "csv"});
    let begun = server.request("POST", "", "/v1/query").json(&request).send().unwrap();
    server.terminate();
    assert_eq!(begun.text().unwrap().lines().count(), 1_000_001);
    eventually(|| server.child.try_wait().unwrap().is_some_and(|status| status.success()));
}

#[test]
fn each_kind_of_work_stops_at_the_timeout() {
    let sandbox = big();
    let server = Server::start(&sandbox, &["--timeout", "300ms"]);
    let costly = "levenshtein(repeat(noise, 9000), repeat(n::text, 90000))";
    for sql in [
        "select count(*) from big a, generate_series(1, 2000000) b where a.noise like '%x' || b || 'x%'",
        "select max(a.n) from big a, big b, big c",
        "select count(*) from big a where n % 2 in (select value % 2 from generate_series(1, 100000000000))",
        "with recursive r(n) as (select 1 union all select n from r) select count(*) from r",
        "select count(*) from generate_series(1, 1000000000000)",
        "select levenshtein(repeat('a', 1000000), repeat('b', 1000000))",
        "select md5(repeat(noise, 1000) || n) from big a, generate_series(1, 1000000) order by 1 limit 1",
        &format!("select {costly} from big limit 3"),
        &format!("select count(*) from big where {costly} = 1"),
        &format!("select {costly}, count(*) from big group by 1"),
        &format!("select n from big order by {costly} limit 1"),
    ] {
        server.query("", sql).is_error(504, "300ms");
        // The gauge counts a statement until the last thread has let go of it.
        server.await_metric("queries_running 0");
    }
}

#[test]
fn a_deep_statement_cannot_end_the_server() {
    let sandbox = big();
    let server = Server::start(&sandbox, &[]);
    let postgres = server.connect("").unwrap();
    for link in ["+1", " is null", "::int", "[1]"] {
        server.query("", &format!("select 1{}", link.repeat(20_000))).is_error(400, "limit");
        postgres.fails(&format!("select oid{} from pg_class", link.repeat(20_000)), "54001");
    }
    let nested = (0..26).fold("relnatts".to_owned(), |inner, _| format!("coalesce({inner}, 1)"));
    assert_eq!(postgres.run(&format!("select {nested} > 0 from pg_class")).unwrap(), ["t"]);
    let sum = format!("select count(*) from big a join big b using (n) where a.n + b.n{} > 0", "+1".repeat(40));
    assert_eq!(server.query("", &sum).rows(), json!([[5_000]]));
    let listed = format!("select count(*) from big where n in (-1{})", ", 7".repeat(3_000));
    assert_eq!(server.query("", &listed).rows(), json!([[1]]));
}
