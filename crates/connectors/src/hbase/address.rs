//! Where a gateway is, how to log in, and which part of a table is meant.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::source::Encoding;
use super::{KeyRange, Result};
use crate::http::Servers;
use crate::rows::failed;

pub const PASSWORD_VARIABLE: &str = "HBASE_PASSWORD";
const USUAL_PORT: u16 = 8080;
/// These choose what is read or written, so they are part of the name.
const SELECTING: [&str; 7] = ["columns", "types", "start", "end", "prefix", "layout", "family"];
const OTHERS: [&str; 5] = ["overwrite", "every", "ca_file", "timeout", "retry_for"];

/// It is serialised without its password, which another process takes from [`PASSWORD_VARIABLE`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Connection {
    pub(super) servers: Servers,
    pub ca_file: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub retry_for: Option<Duration>,
}

impl Connection {
    /// For an address that names no table.
    pub fn new(url: &str) -> Result<Self, &'static str> {
        match Self::with_path(url)? {
            (connection, "") => Ok(connection),
            _ => Err("nothing may follow the port"),
        }
    }

    fn with_path(url: &str) -> Result<(Self, &str), &'static str> {
        let (servers, path) = Servers::parse(url.trim(), USUAL_PORT)?;
        Ok((Self { servers, ca_file: None, timeout: None, retry_for: None }, path))
    }

    pub fn set_password(&mut self, password: Option<String>) {
        self.servers.password = password.or(self.servers.password.take());
    }
}

/// It is shown, and known to a dataset, without its login and settings.
#[derive(Clone)]
pub struct Address {
    pub connection: Connection,
    pub(super) table: String,
    pub(super) columns: Vec<String>,
    pub(super) encodings: Vec<(String, Encoding)>,
    pub(super) range: KeyRange,
    /// A row for each cell.
    pub(super) is_by_cell: bool,
    pub(super) family: Option<String>,
    pub(super) overwrite: bool,
    /// How often a pipeline that is followed reads it.
    pub every: Option<Duration>,
    selecting: Vec<String>,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.selecting.is_empty() { "" } else { "?" };
        let hosts = self.connection.servers.hosts.join(",");
        write!(f, "hbase://{hosts}/{}{mark}{}", self.table, self.selecting.join("&"))
    }
}

pub(super) fn is_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "_-.:".contains(letter);
    name.chars().all(is_allowed) && name.starts_with(|first: char| first.is_alphanumeric() || first == '_')
}

impl Address {
    pub fn handles(url: &str) -> bool {
        let scheme = url.trim().split_once("://").and_then(|(scheme, _)| scheme.split('+').next());
        scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("hbase"))
    }

    /// `folder` is where a file of certificates is.
    pub fn new(url: &str, folder: &Path) -> Result<Self> {
        Self::parse(url.trim(), folder).map_err(|problem| failed(format!("an HBase address: {problem}")))
    }

    fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        let malformed =
            |problem| format!("{problem}; write hbase://[USER@]HOST:PORT/TABLE, with the REST gateway's port");
        let is_known = |name| SELECTING.contains(&name) || OTHERS.contains(&name);
        let unknown =
            || format!("it has an unknown parameter; there are {}, {}", SELECTING.join(", "), OTHERS.join(", "));
        // A password may have a question mark too, and a key an at sign.
        let begins = |&(at, _): &(usize, &str)| url[at + 1..].split_once('=').is_some_and(|(name, _)| is_known(name));
        let (url, parameters) =
            url.match_indices('?').find(begins).map_or((url, ""), |(at, _)| (&url[..at], &url[at + 1..]));
        let (connection, table) = Connection::with_path(url).map_err(malformed)?;
        if table.contains('?') {
            return Err(unknown());
        } else if !is_name(table) {
            return Err(malformed("it names no table"));
        }
        let mut address = Self {
            connection,
            table: table.to_owned(),
            columns: Vec::new(),
            encodings: Vec::new(),
            range: KeyRange::default(),
            is_by_cell: false,
            family: None,
            overwrite: false,
            every: None,
            selecting: Vec::new(),
        };
        for pair in parameters.split('&').filter(|pair| !pair.is_empty()) {
            let (name, written) = pair.split_once('=').filter(|(name, _)| is_known(name)).ok_or_else(unknown)?;
            address.set(name, written, folder)?;
            address.selecting.extend(SELECTING.contains(&name).then(|| pair.to_owned()));
        }
        address.selecting.sort();
        Ok(address)
    }

    fn set(&mut self, name: &str, written: &str, folder: &Path) -> Result<(), String> {
        let text = |written: &str| percent_decode_str(written).decode_utf8_lossy().trim().to_owned();
        let (value, key) = (text(written), percent_decode_str(written).collect::<Vec<u8>>());
        let duration =
            || shardmill_formats::parse_duration(&value).map_err(|_| format!("{name} is a duration, such as 30s"));
        let narrowed = |range| self.range.within(&range).ok_or("start, end and prefix leave no key to read");
        match name {
            "columns" => self.columns.extend(written.split(',').map(text)),
            "types" => {
                for pair in written.split(',').map(text) {
                    let (column, encoding) = pair.rsplit_once('=').ok_or("write types=FAMILY:QUALIFIER=TYPE,...")?;
                    self.encodings.push((column.to_owned(), encoding.parse()?));
                }
            }
            "start" => self.range = narrowed(KeyRange { start: key, end: Vec::new() })?,
            "end" => self.range = narrowed(KeyRange { start: Vec::new(), end: key })?,
            "prefix" => self.range = narrowed(KeyRange::through(&key, &key))?,
            "layout" if value == "rows" || value == "cells" => self.is_by_cell = value == "cells",
            "layout" => return Err("layout is rows or cells".into()),
            "family" if is_name(&value) && !value.contains(':') => self.family = Some(value),
            "family" => return Err("family is the name of one column family".into()),
            "overwrite" => self.overwrite = value.parse().map_err(|_| "overwrite is true or false")?,
            "every" => self.every = Some(duration()?),
            "timeout" => self.connection.timeout = Some(duration()?),
            "retry_for" => self.connection.retry_for = Some(duration()?),
            _ => self.connection.ca_file = Some(folder.join(value)),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown_or_serialised() {
        let found = Address::new("hbase://me:se?c@r/et@a,b:9/ns:t?timeout=1s&prefix=x@%FF", Path::new("")).unwrap();
        assert_eq!(found.to_string(), "hbase://a:8080,b:9/ns:t?prefix=x@%FF");
        assert_eq!(found.connection.servers.password.as_deref(), Some("se?c@r/et"));
        assert_eq!(found.range, KeyRange { start: b"x@\xff".into(), end: b"xA".into() });
        assert!(!serde_json::to_string(&found.connection).unwrap().contains("r/et"));
        for wrong in ["hbase://me:secret/t", "hbase://h/t?password=secret", "hbase://h/t?end=a&pwd=secret"] {
            assert!(!Address::new(wrong, Path::new("")).err().unwrap().to_string().contains("secret"));
        }
    }
}
