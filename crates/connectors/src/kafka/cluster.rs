//! Questions about topics and their offsets.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::topic_ids::describe;
use super::{Address, Error, Partition, Result, TopicInfo, is_transient};

pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// A place in each partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Earliest,
    /// After the last message that no open transaction holds back.
    Latest,
    Time(DateTime<Utc>),
}

/// librdkafka says why it cannot connect only in passing, while the call itself merely times out.
#[derive(Default)]
pub(super) struct Complaints(Mutex<Option<(Option<RDKafkaErrorCode>, String)>>);

impl ClientContext for Complaints {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)) {
            *self.0.lock() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Complaints {}

impl Complaints {
    pub fn explain(&self, error: &KafkaError, brokers: &str) -> Error {
        let brokers = brokers.to_owned();
        match self.0.lock().take() {
            Some((Some(RDKafkaErrorCode::Authentication), reason)) => Error::Login { brokers, reason },
            Some((_, reason)) if is_transient(error) => Error::Unreachable { brokers, reason },
            None if is_transient(error) => Error::Unreachable { brokers, reason: error.to_string() },
            Some((_, reason)) => Error::Other(format!("{error}: {reason}")),
            None => Error::Other(error.to_string()),
        }
    }
}

/// It has connections of its own, so that no question waits behind a fetch.
pub struct Cluster {
    client: BaseConsumer<Complaints>,
    address: Address,
}

impl Cluster {
    pub fn new(address: &Address) -> Result<Self> {
        let client = address.client(&[("reconnect.backoff.max.ms", "1000")], &[], Complaints::default())?;
        Ok(Self { client, address: address.clone() })
    }

    /// The address's topics as they are now, by name.
    pub fn topics(&self) -> Result<BTreeMap<String, TopicInfo>> {
        let described = describe(self.client.client(), &self.address.topics).map_err(|error| self.explain(error))?;
        let mut topics = BTreeMap::new();
        for (name, found) in described {
            let mut info = found.map_err(|code| match code {
                RDKafkaErrorCode::UnknownTopicOrPartition => Error::NoTopic(name.clone()),
                code => self.explain(KafkaError::MetadataFetch(code)),
            })?;
            // Brokers before Kafka 2.8 give topics no id.
            if info.id.is_empty() {
                info.id = self.client.client().fetch_cluster_id(PATIENCE).unwrap_or_default();
            }
            topics.insert(name, info);
        }
        Ok(topics)
    }

    /// A time after a partition's last message stands for its end.
    pub fn offsets(&self, partitions: &[Partition], mark: Mark) -> Result<HashMap<Partition, i64>> {
        let (wanted, mut offsets) = match mark {
            _ if partitions.is_empty() => return Ok(HashMap::new()),
            Mark::Earliest => (Offset::Beginning, HashMap::new()),
            Mark::Latest => (Offset::End, HashMap::new()),
            Mark::Time(time) => {
                (Offset::Offset(time.timestamp_millis().max(0)), self.offsets(partitions, Mark::Latest)?)
            }
        };
        let asked = list(partitions.iter().map(|partition| (partition, wanted)));
        let found = self.client.offsets_for_times(asked, PATIENCE).map_err(|error| self.explain(error))?;
        for element in found.elements() {
            element.error().map_err(|error| self.explain(error))?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.insert(Partition { topic: element.topic().to_owned(), number: element.partition() }, offset);
            }
        }
        match partitions.iter().all(|partition| offsets.contains_key(partition)) {
            true => Ok(offsets),
            false => Err(self.explain(KafkaError::MetadataFetch(RDKafkaErrorCode::OffsetNotAvailable))),
        }
    }

    fn explain(&self, error: KafkaError) -> Error {
        while self.client.poll(Duration::from_millis(5)).is_some() {}
        self.client.context().explain(&error, &self.address.brokers)
    }
}

pub(super) fn list<'a>(offsets: impl Iterator<Item = (&'a Partition, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let added = list.add_partition_offset(&partition.topic, partition.number, offset);
        added.expect("the offset is not negative");
    }
    list
}
