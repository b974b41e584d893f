//! Topics on the broker that `scripts/kafka.sh` starts.

use std::sync::RwLock;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// The test that kills the broker holds it alone.
pub static BROKER: RwLock<()> = RwLock::new(());

pub fn variable(name: &str) -> String {
    std::env::var(name).expect("scripts/test-servers.sh sets it")
}

pub fn config(settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", variable("KAFKA_BROKER"));
    settings.iter().for_each(|&(name, value)| _ = config.set(name, value));
    config
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub struct Topic {
    pub name: String,
    pub url: String,
    pub producer: BaseProducer,
    admin: AdminClient<DefaultClientContext>,
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::with(partitions, &[])
    }

    /// `settings` are its producer's.
    pub fn with(partitions: i32, settings: &[(&str, &str)]) -> Self {
        let name = format!("t{}", fastrand::u64(..));
        let url = format!("kafka://{}/{name}", variable("KAFKA_BROKER"));
        let producer = config(settings).set("enable.idempotence", "true").create().unwrap();
        let topic = Self { name, url, producer, admin: config(&[]).create().unwrap() };
        topic.create(partitions);
        topic
    }

    fn create(&self, partitions: i32) {
        let new = [NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1))];
        block_on(self.admin.create_topics(&new, &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partition(partitions - 1);
    }

    fn await_partition(&self, last: i32) {
        let (client, patience) = (self.admin.inner(), Duration::from_secs(1));
        eventually("a leader", || {
            client
                .fetch_metadata(Some(&self.name), patience)
                .and_then(|_| client.fetch_watermarks(&self.name, last, patience))
                .is_ok()
        });
    }

    pub fn recreate(&mut self, partitions: i32) {
        block_on(self.admin.delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.create(partitions);
        self.producer = config(&[]).create().unwrap();
    }

    pub fn grow(&mut self, partitions: i32) {
        let more = [NewPartitions::new(&self.name, partitions as usize)];
        block_on(self.admin.create_partitions(&more, &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partition(partitions - 1);
        self.producer = config(&[]).create().unwrap();
    }

    pub fn delete_before(&self, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.name, 0, Offset::Offset(offset)).unwrap();
        block_on(self.admin.delete_records(&offsets, &AdminOptions::new())).unwrap();
    }

    pub fn put(&self, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let record = BaseRecord { key, payload: value, ..BaseRecord::to(&self.name).partition(partition) };
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    pub fn flush(&self) {
        self.producer.flush(PATIENCE).unwrap();
    }

    pub fn send(&self, partition: i32, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        values.into_iter().for_each(|value| self.put(partition, None, Some(value.as_ref())));
        self.flush();
    }

    pub fn send_keyed(&self, messages: &[(&str, Option<&str>)]) {
        messages.iter().for_each(|(key, value)| self.put(0, Some(key.as_bytes()), value.map(str::as_bytes)));
        self.flush();
    }

    /// What lag tools read.
    pub fn group_offset(&self, group: &str, partition: i32) -> Offset {
        let consumer: BaseConsumer = config(&[("group.id", group)]).create().unwrap();
        let mut asked = TopicPartitionList::new();
        asked.add_partition(&self.name, partition);
        consumer.committed_offsets(asked, PATIENCE).unwrap().elements()[0].offset()
    }
}
