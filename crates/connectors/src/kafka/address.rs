//! Where a cluster is, and how to log in to it.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::error::KafkaError;

use super::{Error, Result};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Kafka's client")]
pub struct KafkaOptions {
    /// A librdkafka setting, such as ssl.ca.location=ca.pem; may be repeated
    #[arg(long = "kafka", short = 'X', value_name = "SETTING=VALUE")]
    pub settings: Vec<String>,

    /// A file of such settings, one on each line
    #[arg(long, value_name = "FILE")]
    pub kafka_config: Option<PathBuf>,
}

/// It is shown without its login and settings.
#[derive(Clone)]
pub struct Address {
    pub brokers: String,
    pub topics: Vec<String>,
    /// Later ones win.
    settings: Vec<(String, String)>,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{}/{}", self.brokers, self.topics.join(","))
    }
}

impl Address {
    /// A user in the URL asks for SCRAM over TLS. `password` is for one that has none there, and
    /// `folder` is where a file of settings is.
    pub fn new(url: &str, password: Option<&str>, options: &KafkaOptions, folder: &Path) -> Result<Self> {
        let rest = url.trim().strip_prefix("kafka://").ok_or(Error::Address("that is not a Kafka address"))?;
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let (brokers, topics) = rest.split_once('/').ok_or(Error::Address("the address names no topic"))?;
        let mut topics: Vec<_> = topics.trim_end_matches('/').split(',').map(|name| name.trim().to_owned()).collect();
        topics.sort();
        topics.dedup();
        let is_plain = |text: &str, others: &str| {
            !text.is_empty() && text.chars().all(|each| each.is_ascii_alphanumeric() || others.contains(each))
        };
        if !is_plain(brokers, "._-:,[] ") {
            return Err(Error::Address("the address names no broker"));
        }
        if !topics.iter().all(|topic| is_plain(topic, "._-")) {
            return Err(Error::Address("a topic's name has only letters, digits, '.', '_' and '-'"));
        }

        let mut settings = Vec::new();
        let mut set = |name: &str, value: &str| settings.push((name.trim().to_owned(), value.trim().to_owned()));
        password.inspect(|password| set("sasl.password", password));
        if let Some(login) = login {
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
            let (user, password) = login.split_once(':').map_or((login, None), |(user, rest)| (user, Some(rest)));
            set("security.protocol", "SASL_SSL");
            set("sasl.mechanism", "SCRAM-SHA-512");
            set("sasl.username", &decoded(user));
            password.inspect(|password| set("sasl.password", &decoded(password)));
        }
        let file = options.kafka_config.as_ref().map(|path| {
            let unreadable = |cause| Error::Setting(format!("cannot read {}: {cause}", path.display()));
            std::fs::read_to_string(folder.join(path)).map_err(unreadable)
        });
        let file = file.transpose()?.unwrap_or_default();
        let lines = file.trim_start_matches('\u{feff}').lines().map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(['#', '!']));
        for setting in lines.chain(options.settings.iter().map(String::as_str)) {
            let no_value = || Error::Setting("a Kafka setting has no '='; write SETTING=VALUE".into());
            let (name, value) = setting.split_once('=').ok_or_else(no_value)?;
            // The two are one setting, so only one spelling may reach librdkafka, which takes them in any order.
            set(if name.trim() == "sasl.mechanisms" { "sasl.mechanism" } else { name }, value);
        }
        Ok(Self { brokers: brokers.to_owned(), topics, settings })
    }

    /// The user's settings replace the `usual` ones. They cannot replace the `fixed` ones, on which correctness rests.
    pub fn client<C: rdkafka::ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        usual: &[(&str, &str)],
        fixed: &[(&str, &str)],
        context: C,
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "shardmill");
        usual.iter().chain(fixed).for_each(|&(name, value)| _ = config.set(name, value));
        for (name, value) in &self.settings {
            if fixed.iter().any(|(other, needed)| other == name && needed != value) {
                return Err(Error::Setting(format!("Shardmill sets Kafka's {name} itself; leave it out")));
            }
            config.set(name, value);
        }
        config.create_with_context(context).map_err(|error| match error {
            // Its own text has the value, which may be a password.
            KafkaError::ClientConfig(_, problem, name, _) => Error::Setting(format!("Kafka setting {name}: {problem}")),
            other => Error::Setting(other.to_string()),
        })
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str) -> Result<Address> {
        Address::new(url, None, &KafkaOptions::default(), Path::new(""))
    }

    #[test]
    fn a_password_is_taken_as_typed_and_never_shown() {
        let found = address("kafka://me:p@ss/w%20rd@a:9092,b:9092/t2,t1/").unwrap();
        assert_eq!(found.to_string(), "kafka://a:9092,b:9092/t1,t2");
        assert_eq!(found.setting("sasl.password"), Some("p@ss/w rd"));
        for wrong in ["kafka://me:secret@host", "kafka://host/t?sasl.password=secret", "http://me:secret@host/t"] {
            assert!(!address(wrong).err().unwrap().to_string().contains("secret"));
        }
    }
}
