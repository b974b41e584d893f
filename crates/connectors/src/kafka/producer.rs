//! A topic as a target: keyed change events in Debezium's shape, written in transactions.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use rdkafka::consumer::{BaseConsumer, Consumer, DefaultConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer as _, ThreadedProducer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Address, Cluster, Error};
use crate::rows::{Objects, failed};
use crate::target::{Pass, Refusal, Target, TargetError, TargetResult};

/// Names the dataset, so that a full pass leaves others' messages alone.
const HEADER: &str = "shardmill.dataset";
const PATIENCE: Duration = Duration::from_secs(60);
/// An open transaction holds back all readers, and the broker aborts one that takes too long.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(20);

pub struct Producer {
    address: Address,
    /// Kept only between passes that went well. A new one aborts what its predecessor left open.
    idle: Option<ThreadedProducer<DefaultProducerContext>>,
    open: Option<Open>,
}

struct Open {
    client: ThreadedProducer<DefaultProducerContext>,
    topic: String,
    pass: Pass,
    begun: Instant,
    /// In a full pass, the topic's keys that have not been upserted yet.
    stale: HashSet<Vec<u8>>,
    refusals: Vec<Refusal>,
}

fn from_kafka(error: Error) -> TargetError {
    if error.is_transient() { TargetError::Unavailable(error.to_string()) } else { failed(error) }
}

fn from_client(error: KafkaError) -> TargetError {
    match &error {
        KafkaError::Transaction(cause) if cause.is_fatal() => failed(format!("Kafka: {error}")),
        _ => TargetError::Unavailable(format!("Kafka: {error}")),
    }
}

impl Producer {
    /// Contacts nothing yet.
    pub fn new(address: Address) -> TargetResult<Self> {
        match address.topics.len() {
            1 => Ok(Self { address, idle: None, open: None }),
            _ => Err(failed("a sync writes to one topic; name only one")),
        }
    }

    fn connect(&self, dataset: &str) -> TargetResult<ThreadedProducer<DefaultProducerContext>> {
        // It says what is wrong with the address, the login or the topic.
        Cluster::new(&self.address).and_then(|cluster| cluster.topics()).map_err(from_kafka)?;
        let id = format!("shardmill-{dataset}-{}", self.address.topics[0]);
        let usual = [
            ("transactional.id", id.as_str()),
            ("transaction.timeout.ms", "120000"),
            // The one that Java's producers use.
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("queue.buffering.max.kbytes", "65536"),
        ];
        let client: ThreadedProducer<_> = self
            .address
            .client(&usual, &[("enable.idempotence", "true")], DefaultProducerContext)
            .map_err(from_kafka)?;
        client.init_transactions(PATIENCE).map_err(from_client)?;
        Ok(client)
    }

    /// The keys whose last message from this dataset is no tombstone.
    fn live_keys(&self, dataset: &str) -> TargetResult<HashSet<Vec<u8>>> {
        let fixed = [("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
        let usual = [("group.id", "shardmill-sync"), ("auto.offset.reset", "earliest")];
        let reader: BaseConsumer = self.address.client(&usual, &fixed, DefaultConsumerContext).map_err(from_kafka)?;
        let topic = &self.address.topics[0];
        let metadata = reader.fetch_metadata(Some(topic), PATIENCE).map_err(from_client)?;
        let mut unread: HashSet<_> =
            metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|partition| partition.id()).collect();
        let mut partitions = TopicPartitionList::new();
        for &number in &unread {
            partitions.add_partition_offset(topic, number, Offset::Beginning).map_err(from_client)?;
        }
        reader.assign(&partitions).map_err(from_client)?;
        let mut keys = HashSet::new();
        while !unread.is_empty() {
            let silent = || TargetError::Unavailable(format!("Kafka did not deliver the keys of {topic}"));
            let message = match reader.poll(PATIENCE).ok_or_else(silent)? {
                Err(KafkaError::PartitionEOF(number)) => {
                    unread.remove(&number);
                    continue;
                }
                message => message.map_err(from_client)?,
            };
            let is_ours = |header: Header<&[u8]>| header.key == HEADER && header.value == Some(dataset.as_bytes());
            if let Some(key) = message.key().filter(|_| message.headers().is_some_and(|all| all.iter().any(is_ours))) {
                _ = if message.payload().is_some() { keys.insert(key.to_vec()) } else { keys.remove(key) };
            }
        }
        Ok(keys)
    }

    fn opened(&mut self) -> TargetResult<&mut Open> {
        self.open.as_mut().ok_or_else(|| failed("no pass has begun"))
    }
}

impl Open {
    fn event(&self, op: char, before: &[u8], after: &[u8]) -> Vec<u8> {
        let (name, sequence) = (serde_json::Value::from(&*self.pass.table.name), self.pass.sequence);
        let source = format!(r#"{{"connector":"shardmill","table":{name},"sequence":"{sequence}"}}"#);
        let rest = format!(r#","op":"{op}","source":{source},"ts_ms":{}}}"#, chrono::Utc::now().timestamp_millis());
        [br#"{"before":"#, before, br#","after":"#, after, rest.as_bytes()].concat()
    }

    fn send(&mut self, key: &[u8], payload: Option<&[u8]>) -> TargetResult<()> {
        let headers = OwnedHeaders::new().insert(Header { key: HEADER, value: Some(&self.pass.table.name) });
        let mut record = BaseRecord { payload, ..BaseRecord::<[u8], [u8]>::to(&self.topic).key(key).headers(headers) };
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), again)) => record = again,
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge), _)) => {
                    let reason =
                        format!("its {} bytes are more than message.max.bytes", payload.map_or(0, <[u8]>::len));
                    self.refusals.push(Refusal { key: String::from_utf8_lossy(key).into_owned(), reason });
                    return Ok(());
                }
                Err((error, _)) => return Err(from_client(error)),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// The event has only the key, so that it is never too large. The tombstone lets log compaction drop the key.
    fn delete(&mut self, key: &[u8]) -> TargetResult<()> {
        self.send(key, Some(&self.event('d', key, b"null")))?;
        self.send(key, None)
    }

    fn keys(&mut self, rows: &RecordBatch) -> TargetResult<Objects> {
        if self.begun.elapsed() > LONGEST_TRANSACTION {
            self.commit_and_go_on()?;
        }
        Objects::of(&rows.project(&self.pass.table.key).map_err(failed)?)
    }

    fn commit_and_go_on(&mut self) -> TargetResult<()> {
        self.client.commit_transaction(PATIENCE).map_err(from_client)?;
        self.begun = Instant::now();
        self.client.begin_transaction().map_err(from_client)
    }
}

impl Target for Producer {
    fn begin(&mut self, pass: &Pass) -> TargetResult<()> {
        self.open = None;
        let client = self.idle.take().map_or_else(|| self.connect(&pass.table.name), Ok)?;
        let stale = if pass.is_full { self.live_keys(&pass.table.name)? } else { HashSet::new() };
        client.begin_transaction().map_err(from_client)?;
        let (topic, pass) = (self.address.topics[0].clone(), pass.clone());
        self.open = Some(Open { client, topic, pass, begun: Instant::now(), stale, refusals: Vec::new() });
        Ok(())
    }

    fn delete(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        let open = self.opened()?;
        open.keys(rows)?.iter().try_for_each(|key| open.delete(key))
    }

    fn upsert(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        let open = self.opened()?;
        let op = if open.pass.is_full { 'r' } else { 'u' };
        open.keys(rows)?.iter().zip(Objects::of(rows)?.iter()).try_for_each(|(key, row)| {
            open.stale.remove(key);
            open.send(key, Some(&open.event(op, b"null", row)))
        })
    }

    fn finish(&mut self) -> TargetResult<Vec<Refusal>> {
        let mut open = self.open.take().ok_or_else(|| failed("no pass has begun"))?;
        std::mem::take(&mut open.stale).iter().try_for_each(|key| open.delete(key))?;
        open.client.commit_transaction(PATIENCE).map_err(from_client)?;
        self.idle = Some(open.client);
        Ok(open.refusals)
    }

    fn flush(&mut self) -> TargetResult<Option<Vec<Refusal>>> {
        let open = self.opened()?;
        open.commit_and_go_on()?;
        Ok(Some(std::mem::take(&mut open.refusals)))
    }
}
