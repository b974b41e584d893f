//! Where a table is, how to log in, and how to follow it.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::tls::SslMode;
use super::{Error, Problem, Result};

const PARAMETERS: [&str; 11] = [
    "table",
    "query",
    "watermark",
    "overlap",
    "every",
    "compare",
    "overwrite",
    "sslmode",
    "sslrootcert",
    "host",
    "password",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Product {
    Postgres,
    Mysql,
}

impl Product {
    fn of(url: &str) -> Option<(Self, &str)> {
        let (scheme, rest) = url.trim().split_once("://")?;
        match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Some((Self::Postgres, rest)),
            "mysql" | "mariadb" => Some((Self::Mysql, rest)),
            _ => None,
        }
    }

    pub fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::Mysql => format!("`{}`", name.replace('`', "``")),
        }
    }

    pub fn quote_table(self, parts: &[String]) -> String {
        parts.iter().map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }
}

/// It is shown, and known to a dataset, without its login and settings.
#[derive(Clone)]
pub struct Address {
    pub(super) product: Product,
    /// A path is that of a socket.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) database: String,
    pub(super) user: String,
    pub(super) password: Option<String>,
    ssl_mode: Option<SslMode>,
    pub(super) ca_file: Option<PathBuf>,
    /// Its schema, if one is named, and its name.
    pub(super) table: Vec<String>,
    pub(super) query: Option<String>,
    pub watermark: Option<String>,
    pub(super) overlap: Option<String>,
    /// How often a pipeline that is followed reads it.
    pub every: Option<Duration>,
    /// How often such a pipeline reads all of it, in spite of a watermark.
    pub compare: Option<Duration>,
    pub(super) overwrite: bool,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.product == Product::Postgres { "postgres" } else { "mysql" };
        write!(f, "{scheme}://{}:{}/{}", self.host, self.port, self.database)?;
        match &self.query {
            // Its text may hold a secret.
            Some(query) => write!(f, "?query={:016x}", xxhash_rust::xxh3::xxh3_64(query.as_bytes())),
            None if self.table.is_empty() => Ok(()),
            None => write!(f, "?table={}", self.table.join(".")),
        }
    }
}

fn usage(text: impl Into<String>) -> Problem {
    Problem::Usage(text.into())
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Cuts only where a known parameter begins, since a password or a query may have the `mark` too.
fn cut(text: &str, mark: char) -> (&str, &str) {
    let begins =
        |&(at, _): &(usize, &str)| text[at + 1..].split_once('=').is_some_and(|(name, _)| PARAMETERS.contains(&name));
    text.match_indices(mark).find(begins).map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..]))
}

/// Splits at each dot that is outside double quotes.
fn name_parts(name: &str) -> Vec<String> {
    let mut is_quoted = false;
    let parts = name.split(|each| {
        is_quoted ^= each == '"';
        each == '.' && !is_quoted
    });
    let unquoted = |part: &str| Some(part.strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\""));
    parts.map(|part| unquoted(part).unwrap_or_else(|| part.to_owned())).collect()
}

impl Address {
    pub fn handles(url: &str) -> bool {
        Product::of(url).is_some()
    }

    /// `folder` is where a file of certificates is.
    pub fn new(url: &str, folder: &Path) -> Result<Self, Error> {
        Self::parse(url, folder).map_err(|problem| Error { place: "a database's address".into(), problem })
    }

    fn parse(url: &str, folder: &Path) -> Result<Self> {
        let malformed = || usage("write it as postgres://USER@HOST:PORT/DATABASE?table=NAME, or with mysql://");
        let unknown = || usage(format!("it has an unknown parameter; there are {}", PARAMETERS.join(", ")));
        let (product, rest) = Product::of(url).ok_or_else(malformed)?;
        let (rest, mut parameters) = cut(rest, '?');
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if rest.contains('?') {
            return Err(unknown());
        }
        let (user, password) = login.split_once(':').map_or((login, None), |(user, rest)| (user, Some(decoded(rest))));
        let (server, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (usual_port, password_variable) = match product {
            Product::Postgres => (5432, "PGPASSWORD"),
            Product::Mysql => (3306, "MYSQL_PWD"),
        };
        let (host, port) = match server.rsplit_once(':').filter(|_| !server.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| malformed())?),
            None => (server, usual_port),
        };
        let mut address = Self {
            product,
            host: if host.is_empty() { "localhost".into() } else { decoded(host.trim_matches(['[', ']'])) },
            port,
            database: decoded(database.trim_end_matches('/')),
            user: if user.is_empty() { std::env::var("USER").unwrap_or_default() } else { decoded(user) },
            password: password.or_else(|| std::env::var(password_variable).ok()),
            ssl_mode: None,
            ca_file: None,
            table: Vec::new(),
            query: None,
            watermark: None,
            overlap: None,
            every: None,
            compare: None,
            overwrite: false,
        };
        while let (pair, rest) = cut(parameters, '&')
            && let Some((name, written)) = pair.split_once('=')
        {
            if name != "query" && written.contains('&') {
                return Err(unknown());
            }
            address.set(name, written, folder)?;
            parameters = rest;
        }
        if address.query.is_some() && !address.table.is_empty() {
            return Err(usage("it has both a table and a query"));
        }
        if address.watermark.is_none() && (address.overlap.is_some() || address.compare.is_some()) {
            return Err(usage("overlap and compare need a watermark"));
        }
        Ok(address)
    }

    fn set(&mut self, name: &str, written: &str, folder: &Path) -> Result<()> {
        let value = decoded(written);
        let duration = || {
            shardmill_formats::parse_duration(&value).map_err(|_| usage(format!("{name} is a duration, such as 30s")))
        };
        match name {
            "table" => self.table = name_parts(&value),
            "query" => {
                // SQL that has a space was not encoded, so its % and + mean themselves.
                let is_as_typed = written.contains(char::is_whitespace);
                let sql = if is_as_typed { written.to_owned() } else { decoded(&written.replace('+', " ")) };
                self.query = Some(sql.trim().trim_end_matches(';').to_owned());
            }
            "watermark" => self.watermark = Some(value),
            "overlap" => self.overlap = Some(value),
            "every" => self.every = Some(duration()?),
            "compare" => self.compare = Some(duration()?),
            "overwrite" => self.overwrite = value.parse().map_err(|_| usage("overwrite is true or false"))?,
            "sslmode" => self.ssl_mode = Some(value.parse()?),
            "sslrootcert" => self.ca_file = Some(folder.join(value)),
            "host" => self.host = value,
            _ => self.password = Some(value),
        }
        Ok(())
    }

    /// Unless the address says otherwise, whatever leaves the machine is encrypted and goes to a verified server.
    pub(super) fn ssl_mode(&self) -> SslMode {
        let is_local = self.host == "localhost" || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        match self.ssl_mode {
            _ if self.host.starts_with('/') => SslMode::Disable,
            Some(SslMode::Require) if self.ca_file.is_some() => SslMode::VerifyCa,
            Some(mode) => mode,
            None if is_local && self.ca_file.is_none() => SslMode::Disable,
            None => SslMode::VerifyFull,
        }
    }

    pub fn error(&self, problem: Problem) -> Error {
        Error { place: self.to_string(), problem }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str) -> Result<Address, Error> {
        Address::new(url, Path::new(""))
    }

    #[test]
    fn a_password_is_taken_as_typed_and_never_shown() {
        let found = address("postgresql://me:p@ss/w?r%20d@db/shop?table=sales.\"a.b\"&watermark=at").unwrap();
        assert_eq!(found.to_string(), "postgres://db:5432/shop?table=sales.a.b");
        assert_eq!((found.password.as_deref(), found.table.len()), (Some("p@ss/w?r d"), 2));
        assert!(found.ssl_mode() == SslMode::VerifyFull);
        for wrong in ["mysql://me:secret/db", "mysql://me:secret@h/db?tabel=t", "mysql://h/db?table=t&pwd=secret"] {
            assert!(!address(wrong).err().unwrap().to_string().contains("secret"));
        }
    }

    #[test]
    fn a_query_is_as_typed_or_encoded() {
        let typed =
            address("mysql://me@[::1]/db?query=select a+1, b&1 from t where c like '%20@';&watermark=a").unwrap();
        assert_eq!(typed.query.as_deref(), Some("select a+1, b&1 from t where c like '%20@'"));
        assert!(typed.watermark.is_some() && typed.ssl_mode() == SslMode::Disable);
        assert_eq!(address("mysql://h/db?query=select+1%2B1").unwrap().query.as_deref(), Some("select 1+1"));
    }
}
