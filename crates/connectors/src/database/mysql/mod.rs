//! A connection to MySQL or MariaDB.

mod source;

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts, Value};
pub(super) use source::plan;

use super::render::Row;
use super::target::Session;
use super::tls::{self, SslMode};
use super::{Address, CONNECT_TIMEOUT, Driver, KEEPALIVE, Problem, Result};

/// So that no setting of the server or the user changes how a value is written.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_select_limit = 18446744073709551615";
const MOST_PARAMETERS: usize = 60_000;
/// Well below the least that servers take in a packet by default.
const MOST_STATEMENT_BYTES: usize = 1 << 20;

impl From<mysql_async::Error> for Problem {
    fn from(error: mysql_async::Error) -> Self {
        use mysql_async::Error::{Driver, Io, Server};
        match error {
            // Too many connections, a shutdown, a lock that is not given up, a deadlock.
            Server(said) if [1040, 1053, 1205, 1213].contains(&said.code) => Self::Unavailable(said.message),
            Server(said) => Self::Refused(said.message),
            Driver(DriverError::NoClientSslFlagFromServer) => tls::failure("the server does not offer TLS"),
            Io(cause) if cause.to_string().contains("certificate") => tls::failure(cause),
            Io(_) | Driver(DriverError::ConnectionClosed) => Self::Unavailable(error.to_string()),
            other => Self::Refused(other.to_string()),
        }
    }
}

pub(super) struct Connection {
    client: Conn,
    driver: Driver,
}

impl Connection {
    pub fn open(address: &Address, timeout: Option<Duration>) -> Result<Self> {
        // The library takes the process's provider, and two are linked in. It may have been chosen already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mode = address.ssl_mode();
        let secure = SslOpts::default()
            .with_root_certs(tls::roots(address)?.iter().map(|root| root.to_vec().into()).collect())
            .with_disable_built_in_roots(address.ca_file.is_some() && mode >= SslMode::VerifyCa)
            .with_danger_accept_invalid_certs(mode < SslMode::VerifyCa);
        let plain = OptsBuilder::default()
            .ip_or_hostname(&address.host)
            .tcp_port(address.port)
            .socket(Some(&address.host).filter(|host| host.starts_with('/')))
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .user(Some(&address.user))
            .pass(address.password.as_ref())
            .db_name(Some(&address.database).filter(|name| !name.is_empty()))
            .init(vec![SETTINGS]);
        let driver = Driver::new(timeout)?;
        let client = driver.wait_for(CONNECT_TIMEOUT, async {
            match Conn::new(plain.clone().ssl_opts((mode != SslMode::Disable).then_some(secure))).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if mode == SslMode::Prefer => {
                    Conn::new(plain).await
                }
                other => other,
            }
        })?;
        Ok(Self { client, driver })
    }
}

/// Whatever the server's settings, it reads this as the same text.
pub(super) fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

impl Session for Connection {
    fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let text = |value| {
            if let Value::Bytes(bytes) = value { String::from_utf8_lossy(&bytes).into() } else { String::new() }
        };
        let rows: Vec<mysql_async::Row> = self.driver.wait(self.client.query(sql))?;
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    fn change(&mut self, sql: &str) -> Result<u64> {
        self.ask(sql).map(|_| self.client.affected_rows())
    }

    fn insert(&mut self, table: &str, rows: Vec<Row>) -> Result<()> {
        let mut rows = rows.into_iter().peekable();
        while let Some(width) = rows.peek().map(Vec::len) {
            let (mut values, mut bytes) = (Vec::new(), 0);
            while let Some(row) =
                rows.next_if(|_| bytes < MOST_STATEMENT_BYTES && values.len() + width < MOST_PARAMETERS)
            {
                bytes += row.iter().flatten().map(Vec::len).sum::<usize>();
                values.extend(row.into_iter().map(Value::from));
            }
            let row = format!("({})", vec!["?"; width].join(","));
            let sql = format!("INSERT INTO {table} VALUES {}", vec![row; values.len() / width].join(","));
            self.driver.wait(self.client.exec_drop(sql, values))?;
        }
        Ok(())
    }
}
