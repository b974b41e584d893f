//! Keeps a dataset up to date with Kafka topics, exactly once.
//!
//! Each partition has a cursor in the dataset's log, which moves in the same commit as the rows, on condition that it
//! is where the batch began. So it does not matter who else reads the partition, or when a process dies: of two
//! commits of one range the second fails, and its writer reads the cursor again. The consumer group only shares out
//! the work.

mod batch;
mod offsets;
mod options;
mod reader;
mod upkeep;
mod writer;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use batch::Gatherer;
use offsets::{Ends, Topics};
pub use offsets::{Gap, PartitionStatus, has_streamed, lag};
pub use options::StreamOptions;
use parking_lot::Mutex;
use reader::Reader;
use serde::Serialize;
use shardmill_connectors::avro::{self, Registry};
pub use shardmill_connectors::kafka::Address;
use shardmill_connectors::kafka::{self, Cluster, Consumer, Mark};
use shardmill_dataset::Dataset;
use shardmill_write::{Mode, Request};
use writer::Writer;

use crate::Stop;

const RETRY_AFTER: Duration = Duration::from_millis(500);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
/// For so long a stream that is meant to end waits for a server.
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);

type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{0}; to go on with the messages that are there, pass --reset")]
    Gap(Gap),
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error(transparent)]
    Avro(#[from] avro::Error),
    #[error(transparent)]
    Store(#[from] shardmill_store::Error),
    #[error(transparent)]
    Dataset(#[from] shardmill_dataset::Error),
    #[error(transparent)]
    Write(#[from] shardmill_write::Error),
}

/// What a stream has committed since it started.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub messages: u64,
    /// Empty ones, and tombstones in a dataset without a key.
    pub messages_without_value: u64,
    pub rows_stored: u64,
    pub rows_superseded: u64,
    pub rows_rejected: u64,
    /// The last that it made, or 0.
    pub version: u64,
    /// Of the whole dataset at that version.
    pub rows: u64,
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [messages, stored, superseded, rejected, empty] =
            [self.messages, self.rows_stored, self.rows_superseded, self.rows_rejected, self.messages_without_value]
                .map(indicatif::HumanCount);
        write!(f, "messages: {messages} read; rows: {stored} stored, {superseded} superseded, {rejected} rejected")?;
        if self.messages_without_value > 0 {
            write!(f, "; tombstones and empty messages passed over: {empty}")
        } else {
            Ok(())
        }
    }
}

pub struct Stream<'a> {
    pub dataset: &'a Dataset,
    pub address: &'a Address,
    pub options: &'a StreamOptions,
    /// How messages become rows.
    pub request: &'a Request<'a>,
    /// It ends once it has all that the topics held when it began. It then reads every partition, in no group.
    pub until_caught_up: bool,
    pub stop: &'a Stop,
    pub say: &'a (dyn Fn(String) + Sync),
    pub outage: Outage,
}

/// When a server was first and last missed, and when that was said.
#[derive(Default)]
pub struct Outage(Mutex<Option<[Instant; 3]>>);

fn folder(dataset: &Dataset) -> String {
    format!("{}/stream", dataset.name())
}

impl Stream<'_> {
    /// How many offsets there are to read.
    pub fn backlog(dataset: &Dataset, address: &Address) -> Result<i64> {
        let (cluster, head) = (Cluster::new(address)?, dataset.head()?);
        let topics = cluster.topics()?;
        let Ends { partitions: ends, .. } = Ends::of(&cluster, &topics)?;
        let left = |partition: kafka::Partition| {
            let (first, end) = ends[&partition.to_string()];
            match offsets::stored(head.as_ref(), &partition) {
                Some(stored) if stored.topic_id == topics[&partition.topic].id => (end - stored.offset).abs(),
                // Reading it will say what is wrong.
                Some(_) => 1,
                None => end - first,
            }
        };
        Ok(offsets::partitions(&topics).into_iter().map(left).sum())
    }

    /// `between_commits` runs after each commit, and often while there is nothing to commit. Reading goes on meanwhile.
    pub fn run(&self, between_commits: &mut dyn FnMut(&Totals)) -> Result<Totals> {
        if self.request.mode != Mode::Add || self.request.max_rejects > 0 {
            let problem = "a stream only adds, and keeps every bad message aside";
            return Err(Error::Usage(format!("{problem}; leave out --replace, --append and --max-rejects")));
        }
        let envelope = self.options.envelope(&self.request.options)?;
        let group = self.options.group.clone().unwrap_or_else(|| format!("shardmill-{}", self.dataset.name()));
        let (cluster, consumer) = (Cluster::new(self.address)?, Consumer::new(self.address, &group)?);
        let topics = cluster.topics()?;
        let mut writer = Writer::new(self, &cluster, &topics)?;
        writer.record_beginnings()?;
        let stored_key =
            self.dataset.head()?.map(|head| head.key_columns().iter().map(|key| key.name.clone()).collect());
        let key = stored_key.unwrap_or_else(|| self.request.key.clone());
        let ends = self.until_caught_up.then(|| cluster.offsets(&offsets::partitions(&topics), Mark::Latest));
        let transform = self.request.transform.map(|transform| transform.definition());
        let gatherer =
            Gatherer::new(envelope, key, transform, self.options.schema_registry.as_deref().map(Registry::new));
        let reader = Reader { stream: self, cluster: &cluster, consumer: &consumer, gatherer, ends: ends.transpose()? };

        let ((orders, ordered), (send_batch, batches)) = (mpsc::channel(), mpsc::channel());
        let ((upkeep, upkeep_asked), (alive, is_alive)) = (mpsc::sync_channel(1), mpsc::channel());
        let (cluster, topics) = (&cluster, &topics);
        let done = std::thread::scope(|scope| {
            let reader = scope.spawn(move || reader.run(&ordered, &send_batch));
            let watcher = scope.spawn(move || self.watch_ends(cluster, topics, &is_alive));
            scope.spawn(move || self.keep_tidy(&upkeep_asked));
            let written = writer.run((orders, batches), &consumer, upkeep, &|| watcher.is_finished(), between_commits);
            drop(alive);
            let others =
                [reader, watcher].map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            others.into_iter().fold(written, Result::and)
        });
        match done {
            // What was read and not committed will be read again.
            Err(error) if error.is_transient() && self.stop.is_requested() => {}
            done => done?,
        }
        if self.until_caught_up {
            Ends::of(cluster, topics)?.write(self.dataset, &self.address.topics)?;
        }
        Ok(writer.totals)
    }

    /// The topics as they are now. Fails if one is not what it was.
    fn same_topics(&self, cluster: &Cluster, before: &Topics) -> Result<Topics> {
        let now = cluster.topics()?;
        match now.iter().find(|(name, info)| before[*name].id != info.id) {
            Some((name, _)) => Err(Error::Gap(Gap::OtherTopic(name.clone()))),
            None => Ok(now),
        }
    }

    /// Tries again for as long as a server is away.
    fn patiently<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(error) if error.is_transient() => {
                    if !self.waits_after(&error) || self.stop.sleep(RETRY_AFTER) {
                        return Err(error);
                    }
                }
                settled => return settled,
            }
        }
    }

    /// Tells of a server that is away, and says whether to wait for it.
    fn waits_after(&self, error: &Error) -> bool {
        let (mut outage, now) = (self.outage.0.lock(), Instant::now());
        let earlier = outage.filter(|[_, last, _]| now - *last < COMPLAIN_EVERY);
        let [first, _, mut said] = earlier.unwrap_or([now; 3]);
        if earlier.is_none() || now - said > COMPLAIN_EVERY {
            (self.say)(format!("waiting: {error}"));
            said = now;
        }
        *outage = Some([first, now, said]);
        !self.until_caught_up || now - first < LONGEST_OUTAGE
    }
}

impl Error {
    fn is_transient(&self) -> bool {
        match self {
            Self::Kafka(error) => error.is_transient(),
            other => matches!(other, Self::Avro(avro::Error::Unreachable(_))),
        }
    }
}
