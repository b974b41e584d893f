//! How far each partition has been read, as the dataset's log records it, and how far it reaches.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use shardmill_connectors::kafka::{Cluster, Mark, Partition, TopicInfo};
use shardmill_dataset::{Dataset, Snapshot, envelope};
use shardmill_store::Child;

use super::{Error, Result};

const CURSOR_PREFIX: &str = "kafka ";

pub(super) type Topics = BTreeMap<String, TopicInfo>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The first that has not been read.
    pub offset: i64,
    pub topic_id: String,
}

/// A partition's cursor as it is stored, and where it is to go.
pub(super) type Move = (Partition, Option<Position>, Position);

pub(super) fn as_cursor_move((partition, from, to): &Move) -> (String, Option<serde_json::Value>, serde_json::Value) {
    let json = |position| serde_json::to_value(position).expect("it is plain data");
    (format!("{CURSOR_PREFIX}{partition}"), from.as_ref().map(json), json(to))
}

pub(super) fn stored(head: Option<&Snapshot>, partition: &Partition) -> Option<Position> {
    Position::deserialize(head?.cursor(&format!("{CURSOR_PREFIX}{partition}"))?).ok()
}

pub fn has_streamed(head: &Snapshot) -> bool {
    head.cursors(CURSOR_PREFIX).next().is_some()
}

pub(super) fn partitions(topics: &Topics) -> Vec<Partition> {
    let each = topics.iter().flat_map(|(topic, info)| (0..info.partitions).map(move |number| (topic, number)));
    each.map(|(topic, number)| Partition { topic: topic.clone(), number }).collect()
}

/// Where to begin in the topics that the dataset has never read. A partition that is added later is read whole.
pub(super) fn beginnings(
    head: Option<&Snapshot>,
    cluster: &Cluster,
    topics: &Topics,
    start: Mark,
) -> Result<Vec<Move>> {
    let is_known = |topic| head.is_some_and(|head| head.cursors(&format!("{CURSOR_PREFIX}{topic}/")).next().is_some());
    let mut new = partitions(topics);
    new.retain(|partition| start != Mark::Earliest && !is_known(partition.topic.clone()));
    let begin = |(partition, offset): (Partition, i64)| {
        let topic_id = topics[&partition.topic].id.clone();
        (partition, None, Position { offset, topic_id })
    };
    Ok(cluster.offsets(&new, start)?.into_iter().map(begin).collect())
}

/// Decides where reading goes on.
pub(super) struct Resume<'a> {
    pub dataset: &'a Dataset,
    pub cluster: &'a Cluster,
    pub may_skip: bool,
    /// After a restart a broker's end may be behind for a moment, so it counts only once a fetch has failed.
    pub was_out_of_range: bool,
    pub say: &'a (dyn Fn(String) + Sync),
}

impl Resume<'_> {
    /// Fails rather than leave out a message, or take another topic for the one that was read.
    pub fn at(&self, partitions: &[Partition]) -> Result<Vec<Move>> {
        let (topics, head) = (self.cluster.topics()?, self.dataset.head()?);
        let first = self.cluster.offsets(partitions, Mark::Earliest)?;
        let ends = self.cluster.offsets(if self.was_out_of_range { partitions } else { &[] }, Mark::Latest)?;
        let resume = |partition: &Partition| {
            let earliest = Position { offset: first[partition], topic_id: topics[&partition.topic].id.clone() };
            let Some(stored) = stored(head.as_ref(), partition) else { return Ok((partition.clone(), None, earliest)) };
            let (name, offset) = (partition.to_string(), stored.offset);
            let (problem, next) = match ends.get(partition) {
                _ if stored.topic_id != earliest.topic_id => (Gap::OtherTopic(partition.topic.clone()), earliest),
                _ if offset < earliest.offset => {
                    (Gap::Gone { name, first: offset, last: earliest.offset - 1 }, earliest)
                }
                Some(&end) if end < offset => (Gap::Cut { name, offset, end }, Position { offset: end, ..earliest }),
                _ => return Ok((partition.clone(), Some(stored.clone()), stored)),
            };
            if !self.may_skip {
                return Err(Error::Gap(problem));
            }
            (self.say)(format!("{problem}; going on from offset {} of {partition}", next.offset));
            Ok((partition.clone(), Some(stored), next))
        };
        partitions.iter().map(resume).collect()
    }
}

/// Why a stream cannot go on where it stopped.
#[derive(Debug, thiserror::Error)]
pub enum Gap {
    #[error("Kafka has deleted offsets {first} to {last} of {name} before they were read")]
    Gone { name: String, first: i64, last: i64 },
    #[error("{name} was read up to offset {offset}, but now ends at {end}, so the broker has lost messages")]
    Cut { name: String, offset: i64, end: i64 },
    #[error("{0} is not the topic that was read before: it was deleted and made again, or this is another cluster")]
    OtherTopic(String),
}

/// What a stream last saw of its partitions' ends.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Ends {
    pub seen: DateTime<Utc>,
    /// Each one's first offset and end, by `TOPIC/NUMBER`.
    pub partitions: BTreeMap<String, (i64, i64)>,
}

impl Ends {
    pub fn of(cluster: &Cluster, topics: &Topics) -> Result<Self> {
        let all = partitions(topics);
        let (first, ends) = (cluster.offsets(&all, Mark::Earliest)?, cluster.offsets(&all, Mark::Latest)?);
        let partitions = all.iter().map(|each| (each.to_string(), (first[each], ends[each]))).collect();
        Ok(Self { seen: Utc::now(), partitions })
    }

    pub fn write(&self, dataset: &Dataset, topics: &[String]) -> Result<()> {
        let name = xxhash_rust::xxh3::xxh3_64(topics.join(",").as_bytes());
        Ok(dataset
            .store()
            .put_hint(&format!("{}/{name:016x}.report", super::folder(dataset)), &envelope::wrap(self))?)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: u32,
    /// The first that has not been committed.
    pub offset: i64,
    pub lag: i64,
    /// When a stream last asked the broker for the end.
    pub seen: DateTime<Utc>,
}

/// The lag of each partition that flows into the dataset, from the store alone.
pub fn lag(dataset: &Dataset) -> Result<Vec<PartitionStatus>> {
    let (folder, mut files) = (super::folder(dataset), Vec::new());
    for child in dataset.store().list(&folder)? {
        if matches!(&child, Child::File { name, .. } if name.ends_with(".report")) {
            let content = dataset.store().get(&format!("{folder}/{}", child.name()))?.unwrap_or_default();
            files.extend(envelope::unwrap::<Ends>(&content, String::new));
        }
    }
    files.sort_by_key(|ends| ends.seen);
    let head = if files.is_empty() { None } else { dataset.head()? };
    let mut newest = HashMap::new();
    for Ends { seen, partitions } in files {
        newest.extend(partitions.into_iter().map(|(name, range)| (name, (seen, range))));
    }
    let status = |(name, (seen, (first, end))): (String, (_, (i64, i64)))| {
        let (topic, number) = name.rsplit_once('/')?;
        let partition = Partition { topic: topic.to_owned(), number: number.parse().ok()? };
        let offset = stored(head.as_ref(), &partition).map_or(first, |position| position.offset);
        let Partition { topic, number } = partition;
        Some(PartitionStatus { topic, partition: number as u32, offset, lag: (end - offset).max(0), seen })
    };
    let mut all: Vec<_> = newest.into_iter().filter_map(status).collect();
    all.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    Ok(all)
}
