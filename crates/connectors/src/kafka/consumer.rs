//! Reads partitions from the offsets that its caller chooses. The group's own offsets are written, but never read.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};

use super::cluster::{Complaints, list};
use super::{Address, Error, Partition, Result};

const USUAL: [(&str, &str); 10] = [
    ("check.crcs", "true"),
    // A killed member's partitions are unread for this long.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "5000"),
    ("fetch.wait.max.ms", "100"),
    // The default rests for a second whenever the queue has been full.
    ("fetch.queue.backoff.ms", "5"),
    ("max.partition.fetch.bytes", "4194304"),
    ("fetch.max.bytes", "16777216"),
    ("queued.max.messages.kbytes", "16384"),
];

pub enum Event<'a> {
    Message(Message<'a>),
    /// The group gives this member these partitions instead of any others. [`Consumer::read_from`] must follow.
    Assigned(Vec<Partition>),
    /// The broker does not have an offset that was asked for.
    OutOfRange,
    /// All that a partition with this number has for now has been read.
    End(i32),
    /// librdkafka goes on trying.
    Trouble(Error),
    Nothing,
}

pub struct Message<'a>(BorrowedMessage<'a>);

impl Message<'_> {
    pub fn topic(&self) -> &str {
        self.0.topic()
    }

    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    /// `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }
}

#[derive(Default)]
struct Membership {
    complaints: Complaints,
    state: Mutex<Assignment>,
}

#[derive(Default)]
struct Assignment {
    offered: Option<Vec<Partition>>,
    is_unanswered: bool,
    is_closing: bool,
}

impl ClientContext for Membership {
    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ConsumerContext for Membership {
    /// An assignment is answered later, once the offsets have been read from the store.
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, given: &mut TopicPartitionList) {
        let mut state = self.state.lock();
        state.is_unanswered = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS && !state.is_closing;
        let given = given.elements().into_iter().filter(|_| state.is_unanswered);
        let given = given.map(|each| Partition { topic: each.topic().to_owned(), number: each.partition() }).collect();
        state.offered = Some(given);
        if !state.is_unanswered {
            let _ = consumer.unassign();
        }
    }
}

pub struct Consumer {
    client: BaseConsumer<Membership>,
    address: Address,
    /// Until something has been fetched, librdkafka may still give the positions from before [`Self::read_from`].
    has_fetched: AtomicBool,
}

impl Consumer {
    /// A `group.id` among the address's settings replaces `group`.
    pub fn new(address: &Address, group: &str) -> Result<Self> {
        let fixed = [
            ("group.id", address.setting("group.id").unwrap_or(group)),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "roundrobin"),
        ];
        Ok(Self {
            client: address.client(&USUAL, &fixed, Membership::default())?,
            address: address.clone(),
            has_fetched: false.into(),
        })
    }

    /// From now on the group says which partitions to read.
    pub fn join(&self) -> Result<()> {
        let topics: Vec<_> = self.address.topics.iter().map(String::as_str).collect();
        self.client.subscribe(&topics).map_err(|error| self.explain(&error))
    }

    /// Drops whatever has been fetched, and reads exactly these partitions from these offsets.
    pub fn read_from<'a>(&self, offsets: impl Iterator<Item = (&'a Partition, i64)>) -> Result<()> {
        let offsets = list(offsets.map(|(partition, offset)| (partition, Offset::Offset(offset))));
        self.has_fetched.store(false, Relaxed);
        let is_answer = std::mem::take(&mut self.client.context().state.lock().is_unanswered);
        // After a revocation the group is waiting for nothing.
        if offsets.count() == 0 && !is_answer {
            return Ok(());
        }
        self.client.assign(&offsets).map_err(|error| self.explain(&error))
    }

    pub fn poll(&self, patience: Duration) -> Result<Event<'_>> {
        let polled = self.client.poll(patience);
        if matches!(polled, Some(Ok(_) | Err(KafkaError::PartitionEOF(_)))) {
            self.has_fetched.store(true, Relaxed);
        }
        Ok(match polled {
            Some(Ok(message)) => Event::Message(Message(message)),
            Some(Err(KafkaError::PartitionEOF(number))) => Event::End(number),
            Some(Err(error)) => match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::LogTruncation) => Event::OutOfRange,
                _ => match self.explain(&error) {
                    error if error.is_transient() => Event::Trouble(error),
                    error => return Err(error),
                },
            },
            None => self.client.context().state.lock().offered.take().map_or(Event::Nothing, Event::Assigned),
        })
    }

    /// The offset after all that [`Self::poll`] has given or passed over, such as the markers of transactions.
    pub fn positions(&self) -> Vec<(Partition, i64)> {
        let positions = self.client.position().ok().filter(|_| self.has_fetched.load(Relaxed)).unwrap_or_default();
        let known = positions.elements().into_iter().filter_map(|each| match each.offset() {
            Offset::Offset(offset) => {
                Some((Partition { topic: each.topic().to_owned(), number: each.partition() }, offset))
            }
            _ => None,
        });
        known.collect()
    }

    /// Only lag tools read these, so a failure does no harm.
    pub fn report(&self, offsets: &[(Partition, i64)]) {
        if !offsets.is_empty() {
            let offsets = list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))));
            let _ = self.client.commit(&offsets, CommitMode::Async);
        }
    }

    fn explain(&self, error: &KafkaError) -> Error {
        self.client.context().complaints.explain(error, &self.address.brokers)
    }
}

impl Drop for Consumer {
    /// Leaving the group waits for an answer to every assignment.
    fn drop(&mut self) {
        let mut state = self.client.context().state.lock();
        state.is_closing = true;
        if state.is_unanswered {
            let _ = self.client.unassign();
        }
    }
}
