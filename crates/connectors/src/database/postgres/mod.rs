//! A connection to PostgreSQL.

mod source;
mod wire;

use std::error::Error as _;
use std::time::Duration;

use futures::SinkExt;
pub(super) use source::plan;
use tokio_postgres::config::SslMode as Negotiation;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::render::Row;
use super::target::Session;
use super::tls::{self, SslMode};
use super::{Address, CONNECT_TIMEOUT, Driver, KEEPALIVE, Problem, Result};

/// So that no setting of the server or the user changes how a value is written.
const SETTINGS: &str = "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; \
    SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 3; SET LOCAL synchronize_seqscans = off";

impl From<tokio_postgres::Error> for Problem {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(said) = error.as_db_error() {
            // A lost connection, a deadlock, a lack of resources, a shutdown.
            let may_pass = ["08", "40", "53", "57"].iter().any(|class| said.code().code().starts_with(class));
            return if may_pass { Self::Unavailable } else { Self::Refused }(said.message().to_owned());
        }
        let text = error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"));
        match error.source() {
            _ if text.contains("TLS") => tls::failure(text),
            Some(cause) if !cause.is::<std::io::Error>() => Self::Refused(text),
            _ => Self::Unavailable(text),
        }
    }
}

pub(super) struct Connection {
    client: Client,
    driver: Driver,
}

impl Connection {
    /// `begin` starts its transaction.
    pub fn open(address: &Address, timeout: Option<Duration>, begin: &str) -> Result<Self> {
        let mut config = Config::new();
        config.host(&address.host).port(address.port).user(&address.user).dbname(&address.database);
        config.application_name("shardmill").keepalives_idle(KEEPALIVE);
        config.password(address.password.as_deref().unwrap_or_default()).ssl_mode(match address.ssl_mode() {
            SslMode::Disable => Negotiation::Disable,
            SslMode::Prefer => Negotiation::Prefer,
            _ => Negotiation::Require,
        });
        let (driver, tls) = (Driver::new(timeout)?, MakeRustlsConnect::new(tls::client_config(address)?));
        let (client, traffic) = driver.wait_for(CONNECT_TIMEOUT, config.connect(tls))?;
        driver.runtime.spawn(traffic);
        let mut connection = Self { client, driver };
        connection.ask(&format!("{begin}; {SETTINGS}"))?;
        Ok(connection)
    }
}

/// Whatever the server's settings, it reads this as the same text.
pub(super) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

impl Session for Connection {
    fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let cells = |message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at).unwrap_or("").into()).collect()),
            _ => None,
        };
        Ok(self.driver.wait(self.client.simple_query(sql))?.into_iter().filter_map(cells).collect())
    }

    fn change(&mut self, sql: &str) -> Result<u64> {
        self.driver.wait(self.client.execute(sql, &[]))
    }

    fn insert(&mut self, table: &str, rows: Vec<Row>) -> Result<()> {
        let mut lines = Vec::new();
        for row in rows {
            for (position, cell) in row.iter().enumerate() {
                match cell {
                    None => lines.extend(br"\N"),
                    Some(text) => text.iter().for_each(|&byte| match byte {
                        b'\\' => lines.extend(br"\\"),
                        b'\t' => lines.extend(br"\t"),
                        b'\n' => lines.extend(br"\n"),
                        b'\r' => lines.extend(br"\r"),
                        other => lines.push(other),
                    }),
                }
                lines.push(if position + 1 < row.len() { b'\t' } else { b'\n' });
            }
        }
        self.driver.wait(async {
            let mut input = std::pin::pin!(self.client.copy_in(&format!("COPY {table} FROM STDIN")).await?);
            input.send(std::io::Cursor::new(lines)).await?;
            input.finish().await.map(drop)
        })
    }
}
