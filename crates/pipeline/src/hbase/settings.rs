//! The keys of a HOCON file, each checked only when it is used.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use hocon::HoconValue;

use super::{Error, Result};

pub(super) const MODALITIES: [&str; 5] = ["finger", "palm", "face", "iris", "newborn-palm"];

/// `*` stands for a modality.
const KNOWN: &str = "akka.loglevel batch.scan.mode.name batch.scan.mode.start-row batch.scan.mode.end-row \
    gbds.node.scanners.number gbds.node.workers.number gbds.node.writers.number gbds.node.scan.size gbds.node.put.size \
    gbds.node.writer.cooldown gbds.operations.mode.extract gbds.operations.mode.simplify gbds.operations.mode.rdb \
    gbds.operations.modality.* gbds.operations.cf.read.* gbds.operations.cf.write.* gbds.operations.read.base64 \
    gbds.operations.simplify.activate-person gbds.operations.xml.drop.templates gbds.operations.native.fnet \
    gbds.operations.native.fnet-qual gbds.operations.extraction.retries gbds.operations.worker-actor.heap-size \
    shardmill.gateway shardmill.password shardmill.ca-file shardmill.timeout shardmill.retry-for shardmill.host \
    shardmill.output shardmill.depends shardmill.flag-family shardmill.overwrite-templates shardmill.row-timeout \
    shardmill.startup-timeout shardmill.transactions.table shardmill.transactions.guard shardmill.people.table \
    shardmill.people.guard shardmill.people.transactions shardmill.people.active shardmill.people.active-value \
    shardmill.people.xml shardmill.modality.*.images shardmill.modality.*.templates shardmill.modality.*.extract \
    shardmill.modality.*.simplify shardmill.modality.*.xml shardmill.modality.finger.fnet";
/// A key this close to a known one is taken for a slip, which would otherwise leave a default in force.
const SLIP: usize = 2;

pub(super) struct Settings {
    file: String,
    /// `None` for a list.
    values: BTreeMap<String, Option<String>>,
}

fn flatten(key: String, value: &HoconValue, values: &mut BTreeMap<String, Option<String>>) {
    match value {
        _ if value.is_null() => {}
        HoconValue::Object(members) => {
            members.iter().for_each(|(name, value)| flatten(format!("{key}.{name}"), value, values));
        }
        HoconValue::Scalar(scalar) => _ = values.insert(key, Some(scalar.raw.clone())),
        _ => _ = values.insert(key, None),
    }
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, mut values) = (path.display().to_string(), BTreeMap::new());
        let config = hocon::parse_file(path).map_err(|cause| Error::Config(format!("{file}: {cause}")))?;
        for key in config.keys() {
            config.get(&format!("{key:?}")).inspect(|value| flatten(key.to_owned(), value, &mut values));
        }
        Ok(Self { file, values })
    }

    /// The keys that mean nothing here, unless one seems to be mistyped.
    pub fn unused(&self) -> Result<Vec<String>> {
        let known: Vec<_> = KNOWN.split(' ').flat_map(|key| MODALITIES.map(|name| key.replace('*', name))).collect();
        let check = |key: &String| {
            let nearest = known.iter().map(|other| (strsim::osa_distance(&key.to_lowercase(), other), other)).min();
            let is_section =
                known.iter().any(|other| other.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')));
            match nearest {
                Some((..=SLIP, other)) => Err(self.error(key, &format!("is unknown; did you mean {other}?"))),
                _ if is_section => Err(self.error(key, "is a group of settings, and takes no value of its own")),
                _ if key.starts_with("shardmill.") => {
                    Err(self.error(key, "is unknown; docs/hbase-backfill.md lists the keys"))
                }
                _ => Ok(key.clone()),
            }
        };
        self.values.keys().filter(|key| !known.contains(key)).map(check).collect()
    }

    pub fn error(&self, key: &str, problem: &str) -> Error {
        Error::Config(format!("{}: {key} {problem}", self.file))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        match self.values.get(key) {
            None => Ok(None),
            Some(None) => Err(self.error(key, "takes one value, not a list")),
            Some(Some(text)) if text.trim().starts_with('<') && text.trim().ends_with('>') => {
                Err(self.error(key, "is still a placeholder; give it a value"))
            }
            Some(text) => Ok(text.clone()),
        }
    }

    /// `reason` completes "is missing; ".
    pub fn required(&self, key: &str, reason: &str) -> Result<String> {
        let text = self.text(key)?.filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| self.error(key, &format!("is missing; {reason}")))
    }

    pub fn parsed<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let wrong = |text: &str| self.error(key, &format!("is {text:?}, but must be {expected}"));
        self.text(key)?.map(|text| parse(text.trim()).ok_or_else(|| wrong(&text))).transpose()
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        let parse = |text: &str| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        };
        Ok(self.parsed(key, "true or false", parse)?.unwrap_or(default))
    }

    pub fn number(&self, key: &str, range: RangeInclusive<usize>, default: usize) -> Result<usize> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        Ok(self
            .parsed(key, &expected, |text| text.parse().ok().filter(|number| range.contains(number)))?
            .unwrap_or(default))
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.parsed(key, "a duration such as 30s", |text| shardmill_formats::parse_duration(text).ok())
    }

    pub fn family(&self, key: &str) -> Result<Option<String>> {
        self.parsed(key, "a column family", |text| (!text.is_empty() && !text.contains(':')).then(|| text.to_owned()))
    }

    pub fn column(&self, key: &str) -> Result<Option<String>> {
        let is_column =
            |text: &str| text.split_once(':').is_some_and(|(family, rest)| !family.is_empty() && !rest.is_empty());
        self.parsed(key, "FAMILY:QUALIFIER", |text| is_column(text).then(|| text.to_owned()))
    }

    pub fn required_column(&self, key: &str, reason: &str) -> Result<String> {
        self.column(key)?.map_or_else(|| self.required(key, reason), Ok)
    }
}
