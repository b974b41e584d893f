//! PostgreSQL and MariaDB, which `scripts/databases.sh` starts.

mod changes;
mod login;
mod targets;
mod types;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::support::Sandbox;

const POSTGRES: &str = "POSTGRES_URL";
const MYSQL: &str = "MYSQL_URL";

/// A table name of its own on a server. SQL calls it `$T`.
struct Table {
    server: String,
    name: String,
}

impl Table {
    fn on(variable: &str) -> (Sandbox, Self) {
        let server = std::env::var(variable).expect("scripts/databases.sh sets it");
        (Sandbox::new(), Self { server, name: format!("t{}", fastrand::u64(..)) })
    }

    fn on_both() -> [(Sandbox, Self); 2] {
        [POSTGRES, MYSQL].map(Self::on)
    }

    fn is_postgres(&self) -> bool {
        self.server.starts_with("postgres")
    }

    fn url(&self, parameters: &str) -> String {
        format!("{}?table={}{parameters}", self.server, self.name)
    }

    /// The server's own client, reading statements from its input.
    fn client(&self) -> Child {
        let mut command = Command::new(if self.is_postgres() { "psql" } else { "mariadb" });
        let port = self.server.rsplit([':', '/']).nth(1).unwrap();
        match self.is_postgres() {
            true => command.args([&self.server, "-XAtq", "-F\t", "-vON_ERROR_STOP=1"]),
            false => command
                .args(["--no-defaults", "--default-character-set=utf8mb4", "-h127.0.0.1", "-P", port])
                .args(["-utester", "-ptestsecret", "-NBrn", "tests"]),
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    }

    /// Runs `sql` in a session that stays open.
    fn start(&self, sql: &str) -> Child {
        let mut client = self.client();
        writeln!(client.stdin.as_ref().unwrap(), "{}; select 1;", sql.replace("$T", &self.name)).unwrap();
        BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        client
    }

    #[track_caller]
    fn finish(&self, client: Child, sql: &str) -> String {
        writeln!(client.stdin.as_ref().unwrap(), "{sql};", sql = sql.replace("$T", &self.name)).unwrap();
        let output = client.wait_with_output().unwrap();
        assert!(output.status.success(), "{sql}");
        String::from_utf8(output.stdout).unwrap().trim_end().replace('\t', "|")
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.finish(self.client(), sql)
    }
}
