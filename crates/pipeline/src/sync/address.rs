//! Where a sync goes, and with which options.

use std::path::{Path, PathBuf};
use std::time::Duration;

use shardmill_connectors::database;
use shardmill_connectors::hbase::{self, HBase};
use shardmill_connectors::kafka::{self, KafkaOptions};
use shardmill_connectors::lake::Lake;
use shardmill_connectors::search::{Mode, Search, SearchOptions};
use shardmill_connectors::target::{Login, Target};

use super::{Error, Result};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "What is sent")]
pub struct SyncOptions {
    /// Only these columns, and the key
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    pub columns: Vec<String>,

    /// Only rows for which this SQL condition is true. One that stops matching is deleted
    #[arg(long = "where", value_name = "CONDITION")]
    pub condition: Option<String>,

    /// The version that this group of replicas serves, instead of the published one
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,

    /// Also delete the rows that retention drops
    #[arg(long)]
    pub send_expired: bool,

    /// When following, how often to look for a new version [default: 200ms; for Parquet files, 1m]
    #[arg(long, value_name = "DURATION", value_parser = shardmill_formats::parse_duration)]
    pub every: Option<Duration>,

    /// PEM certificates to trust
    #[arg(long, value_name = "FILE", help_heading = "Connecting")]
    pub ca_file: Option<PathBuf>,

    /// How long to wait for one answer
    #[arg(long, value_name = "DURATION", value_parser = shardmill_formats::parse_duration, help_heading = "Connecting")]
    pub timeout: Option<Duration>,

    #[command(flatten)]
    pub search: SearchOptions,

    #[command(flatten)]
    pub kafka: KafkaOptions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Search,
    Kafka,
    Database,
    HBase,
    Lake,
}

#[derive(Clone)]
pub struct Destination {
    /// It has no login, and names the cursor.
    pub name: String,
    pub(super) options: SyncOptions,
    kind: Kind,
    address: String,
    login: Login,
}

impl Destination {
    /// Relative paths start at `folder`.
    pub fn new(address: &str, password: Option<String>, mut options: SyncOptions, folder: &Path) -> Result<Self> {
        let mut address = address.trim().to_owned();
        let scheme = address.split_once("://").map(|(scheme, _)| scheme.split('+').next().unwrap_or_default());
        let kind = match scheme {
            Some("opensearch" | "elasticsearch") => Kind::Search,
            Some("kafka") => Kind::Kafka,
            _ if database::Address::handles(&address) => Kind::Database,
            _ if hbase::Address::handles(&address) => Kind::HBase,
            Some("s3" | "s3a" | "hdfs") => Kind::Lake,
            // Without the slashes, a mistyped address would become a folder that is named after its password.
            None if !address.is_empty() && !address.split('/').next().is_some_and(|first| first.contains(':')) => {
                let path = std::path::absolute(folder.join(&address))?;
                address = path.components().collect::<PathBuf>().to_string_lossy().into_owned();
                Kind::Lake
            }
            _ => {
                let known =
                    "opensearch://, elasticsearch://, kafka://, postgres://, mysql://, hbase://, s3:// or hdfs://";
                return Err(Error::Usage(format!("a target is a folder, or starts with {known}")));
            }
        };
        for path in [&mut options.ca_file, &mut options.search.template, &mut options.kafka.kafka_config] {
            *path = path.take().map(|path| folder.join(path));
        }
        if let (Kind::Kafka, Some(path)) = (kind, &options.ca_file) {
            options.kafka.settings.insert(0, format!("ssl.ca.location={}", path.display()));
        }
        let mut login = Login { password, ca_file: options.ca_file.clone(), timeout: options.timeout };
        let name = match kind {
            Kind::Database => {
                database::Address::new(&address, folder).map_err(|error| Error::Usage(error.to_string()))?.to_string()
            }
            Kind::HBase => {
                let table = hbase::Address::new(&address, folder).map_err(|error| Error::Usage(error.to_string()))?;
                login.ca_file = login.ca_file.or(table.connection.ca_file.clone());
                table.to_string()
            }
            _ => without_login(&address),
        };
        Ok(Self { name, options, kind, address, login })
    }

    pub(super) fn every(&self) -> Duration {
        self.options.every.unwrap_or(Duration::from_millis(if self.kind == Kind::Lake { 60_000 } else { 200 }))
    }

    /// Contacts nothing yet.
    pub(super) fn open(&self) -> Result<Box<dyn Target>> {
        Ok(match self.kind {
            Kind::Search => Box::new(self.open_search(Mode::Write)?),
            Kind::Kafka => {
                let address = kafka::Address::new(
                    &self.address,
                    self.login.password.as_deref(),
                    &self.options.kafka,
                    Path::new(""),
                );
                Box::new(kafka::Producer::new(address.map_err(|error| Error::Usage(error.to_string()))?)?)
            }
            Kind::Database => database::target(&self.address, &self.login)?,
            Kind::HBase => {
                let mut address = hbase::Address::new(&self.address, Path::new(""))?;
                address.connection.retry_for = self.options.search.retry_for.or(address.connection.retry_for);
                Box::new(HBase::new(address, &self.login).map_err(|error| Error::Usage(error.to_string()))?)
            }
            Kind::Lake => Box::new(Lake::new(&self.address)?),
        })
    }

    pub(super) fn open_search(&self, mode: Mode) -> Result<Search> {
        if self.kind != Kind::Search {
            return Err(Error::Usage("--rebuild and --verify are for search engines; --full mends any target".into()));
        }
        Search::new(&self.address, &self.login, &self.options.search, mode)
            .map_err(|error| Error::Usage(error.to_string()))
    }
}

/// Parameters go too. No such address has any, and one that is given by mistake may be a secret.
fn without_login(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    let place = rest.rsplit('@').next().and_then(|place| place.split('?').next()).unwrap_or_default();
    format!("{scheme}://{}", place.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_secret_is_left_in_a_name() {
        for address in ["me:s?e/c@ret@h/t", "me@h/t/?password=secret"] {
            assert_eq!(super::without_login(&format!("kafka://{address}")), "kafka://h/t");
        }
    }
}
