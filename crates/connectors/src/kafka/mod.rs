//! Kafka, through librdkafka.

mod address;
mod cluster;
mod consumer;
mod producer;
mod topic_ids;

use std::fmt;

pub use address::{Address, KafkaOptions};
pub use cluster::{Cluster, Mark};
pub use consumer::{Consumer, Event, Message};
pub use producer::Producer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
pub use topic_ids::TopicInfo;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}; write kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]")]
    Address(&'static str),
    #[error("{0}")]
    Setting(String),
    #[error("cannot reach Kafka at {brokers}: {reason}")]
    Unreachable { brokers: String, reason: String },
    #[error("Kafka at {brokers} refused the login: {reason}")]
    Login { brokers: String, reason: String },
    #[error("there is no Kafka topic {0}; check its name, or create it")]
    NoTopic(String),
    #[error("Kafka: {0}")]
    Other(String),
}

impl Error {
    /// Whether waiting may well mend it.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

/// librdkafka reconnects by itself after these. After others, such as a bad checksum, it would skip messages.
fn is_transient(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(
            BrokerTransportFailure
                | AllBrokersDown
                | Resolve
                | OperationTimedOut
                | TimedOutQueue
                | RequestTimedOut
                | NetworkException
                | BrokerNotAvailable
                | WaitingForCoordinator
                | NotCoordinator
                | CoordinatorNotAvailable
                | CoordinatorLoadInProgress
                | LeaderNotAvailable
                | NotLeaderForPartition
                | OffsetNotAvailable
                | UnknownPartition
                | UnknownTopic
                | UnknownTopicOrPartition
                | UnknownMemberId
                | RebalanceInProgress
                | PollExceeded
        )
    )
}
