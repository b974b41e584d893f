//! A running `shardmill serve`, and clients for it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::support::{BINARY, Sandbox};

pub const ORDERS: &str =
    "id,region,card,amount,day\n1,eu,4111-a,10.5,2026-01-01\n2,us,4111-b,20,2026-01-02\n3,eu,4111-c,30,2026-01-03\n";
/// Runs for far longer than any test waits.
pub const ENDLESS: &str = "select sum(a.n % (b.n + c.n + 1)) from big a, big b, big c";

/// With `orders`, keyed by id.
pub fn shop() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("orders.csv", ORDERS);
    sandbox.ok(&["load", "orders", "orders.csv", "--key", "id"]);
    sandbox
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub struct Server {
    pub child: Child,
    pub url: String,
    pub postgres: String,
    pub client: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: String::from_utf8_lossy(&response.bytes().unwrap()).into_owned() }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn rows(&self) -> Value {
        self.json()["rows"].take()
    }

    #[track_caller]
    pub fn is_error(&self, status: u16, message: &str) {
        assert!(self.status == status && self.text.contains(message), "{self:?}");
    }
}

impl Server {
    pub fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let arguments = [&["serve", "--listen", "127.0.0.1:0", "--postgres", "127.0.0.1:0"], flags].concat();
        let mut child = sandbox.command(BINARY, &arguments).stderr(std::process::Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let [url, postgres] = [(); 2].map(|()| lines.next().unwrap().unwrap().replace("Listening on ", ""));
        Self { child, url, postgres, client: Client::builder().no_proxy().tls_certs_only([]).build().unwrap() }
    }

    /// An empty token is none.
    pub fn request(&self, method: &str, token: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        if token.is_empty() { request } else { request.bearer_auth(token) }
    }

    pub fn get(&self, token: &str, path: &str) -> Reply {
        Reply::to(self.request("GET", token, path))
    }

    pub fn post(&self, token: &str, path: &str, body: impl ToString) -> Reply {
        Reply::to(self.request("POST", token, path).body(body.to_string()))
    }

    pub fn query(&self, token: &str, sql: &str) -> Reply {
        self.post(token, "/v1/query", json!({"sql": sql}))
    }

    pub fn await_metric(&self, line: &str) {
        eventually(|| self.get("", "/metrics").text.contains(&format!("\nshardmill_{line}\n")));
    }

    pub fn terminate(&self) {
        assert!(Command::new("kill").arg(self.child.id().to_string()).status().unwrap().success());
    }

    pub fn connect(&self, token: &str) -> Result<Postgres, String> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let mut config: tokio_postgres::Config = self.postgres.parse().unwrap();
        let (client, connection) =
            runtime.block_on(config.user("x").password(token).connect(NoTls)).map_err(explain)?;
        runtime.spawn(connection);
        Ok(Postgres { client, runtime })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Postgres {
    pub client: tokio_postgres::Client,
    pub runtime: Runtime,
}

impl Postgres {
    /// Each row as `a|b`, or the SQLSTATE and message.
    pub fn run(&self, sql: &str) -> Result<Vec<String>, String> {
        let as_text = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or("")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        Ok(self
            .runtime
            .block_on(self.client.simple_query(sql))
            .map_err(explain)?
            .into_iter()
            .filter_map(as_text)
            .collect())
    }

    #[track_caller]
    pub fn fails(&self, sql: &str, message: &str) {
        let outcome = self.run(sql);
        assert!(outcome.as_ref().is_err_and(|error| error.contains(message)), "{sql}: {outcome:?}");
    }
}

pub fn explain(error: tokio_postgres::Error) -> String {
    error
        .as_db_error()
        .map_or_else(|| error.to_string(), |error| format!("{} {}", error.code().code(), error.message()))
}
