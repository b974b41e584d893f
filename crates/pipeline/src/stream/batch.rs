//! Gathers messages for one commit.

use std::time::Instant;

use serde::Deserialize;
use serde_json::value::RawValue;
use shardmill_connectors::avro::{self, Registry};
use shardmill_connectors::kafka::{Message, Partition};
use shardmill_formats::{Envelope, Messages};
use shardmill_schema::ColumnType;
use shardmill_write::{ACTION_COLUMN, Round};

use super::offsets::{Move, Position};

#[derive(Default)]
pub(super) struct Batch {
    pub rounds: Vec<Round>,
    pub moves: Vec<Move>,
    pub messages: u64,
    /// The partition and offset of the first.
    pub first: Option<(Partition, i64)>,
    /// Messages that hold nothing, and tombstones where there is no key to delete by.
    pub without_value: u64,
    pub bytes: usize,
    /// The types that Avro schemas give.
    pub types: Vec<(String, ColumnType)>,
    /// It has all that there was to read when the stream began.
    pub is_last: bool,
    pub is_full: bool,
}

/// One partition's share of the batch in hand.
pub(super) struct Lane {
    pub partition: Partition,
    /// Its cursor once the batches before this one are committed.
    stored: Option<Position>,
    /// Where this batch began.
    start: i64,
    pub next: Position,
    rows: Option<Messages>,
    deletes: Option<Messages>,
    last_bytes: usize,
}

/// How a tombstone becomes a delete.
#[derive(Clone, Copy, PartialEq)]
enum Tombstones {
    /// As a message with that action.
    AmongRows,
    /// After the rows of its round, which are of another format or go through a transform.
    Apart,
    /// A transform makes the key, so the message's own may name another row.
    Refused,
}

pub(super) struct Gatherer {
    envelope: Envelope,
    /// The dataset's key.
    key: Vec<String>,
    tombstones: Tombstones,
    registry: Option<Registry>,
    decoded: Vec<u8>,
    /// Sorted by partition.
    pub lanes: Vec<Lane>,
    pub batch: Batch,
    pub first_came: Option<Instant>,
}

impl Gatherer {
    pub fn new(envelope: Envelope, key: Vec<String>, transform: Option<&str>, registry: Option<Registry>) -> Self {
        let tombstones = match (transform, &envelope) {
            (Some(sql), _) if !key.iter().all(|name| shardmill_sql::passes_through(sql, name)) => Tombstones::Refused,
            (None, Envelope::Json) => Tombstones::AmongRows,
            _ => Tombstones::Apart,
        };
        Self {
            envelope,
            key,
            tombstones,
            registry,
            decoded: Vec::new(),
            lanes: Vec::new(),
            batch: Batch::default(),
            first_came: None,
        }
    }

    /// Drops what has been gathered.
    pub fn restart(&mut self, mut starts: Vec<Move>) {
        starts.sort_by(|a, b| a.0.cmp(&b.0));
        let lane = |(partition, stored, next): Move| {
            let start = next.offset;
            Lane { partition, stored, start, next, rows: None, deletes: None, last_bytes: 0 }
        };
        (self.lanes, self.batch, self.first_came) = (starts.into_iter().map(lane).collect(), Batch::default(), None);
    }

    pub fn lane(&self, topic: &str, number: i32) -> Option<usize> {
        self.lanes.binary_search_by(|lane| (&*lane.partition.topic, lane.partition.number).cmp(&(topic, number))).ok()
    }

    /// If it fails, the message has not been taken.
    pub fn add(&mut self, message: &Message) -> Result<(), avro::Error> {
        let lane = self.lane(message.topic(), message.partition());
        let Some(lane) = lane.filter(|&lane| message.offset() >= self.lanes[lane].next.offset) else { return Ok(()) };
        match message.value() {
            None if !self.key.is_empty() => self.add_tombstone(lane, message)?,
            Some(value) if !value.trim_ascii().is_empty() => self.add_value(lane, message, value)?,
            _ => self.batch.without_value += 1,
        }
        self.lanes[lane].next.offset = message.offset() + 1;
        self.batch.messages += 1;
        self.batch.first.get_or_insert_with(|| (self.lanes[lane].partition.clone(), message.offset()));
        self.first_came.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn add_value(&mut self, lane: usize, message: &Message, value: &[u8]) -> Result<(), avro::Error> {
        let is_framed = self.decode(value)?;
        // A round's deletes come after its rows, and this may be the row that one of them names.
        if self.lanes[lane].deletes.is_some() {
            self.end_round();
        }
        let Lane { partition, rows, last_bytes, .. } = &mut self.lanes[lane];
        let rows = rows.get_or_insert_with(|| Messages::new(partition.to_string(), self.envelope.clone(), *last_bytes));
        let (offset, before) = (message.offset() as u64, rows.bytes());
        match is_framed {
            Ok(is_framed) => rows.push(offset, if is_framed { &self.decoded } else { value }),
            Err(why) => rows.refuse(offset, value, why),
        }
        self.batch.bytes += value.len().max(rows.bytes() - before);
        Ok(())
    }

    fn add_tombstone(&mut self, lane: usize, message: &Message) -> Result<(), avro::Error> {
        let key = message.key().unwrap_or_default();
        // The types of a key's fields are not those of the columns.
        let types = self.registry.as_ref().map(|registry| registry.types.clone());
        let is_framed = if self.registry.is_some() { self.decode(key)? } else { Ok(false) };
        self.registry.iter_mut().zip(types).for_each(|(registry, types)| registry.types = types);
        let row = is_framed.and_then(|is_framed| key_as_row(if is_framed { &self.decoded } else { key }, &self.key));

        let row = match self.tombstones {
            Tombstones::AmongRows => row.map(|row| format!(r#"{{"{ACTION_COLUMN}":"delete",{}"#, &row[1..])),
            Tombstones::Apart => row,
            Tombstones::Refused => Err("the transform does not simply select the key, so it names no row".into()),
        };
        let Lane { partition, rows, deletes, .. } = &mut self.lanes[lane];
        let messages = if self.tombstones == Tombstones::AmongRows { rows } else { deletes };
        let messages = messages.get_or_insert_with(|| Messages::new(partition.to_string(), Envelope::Json, 0));
        match row {
            Ok(row) => messages.push(message.offset() as u64, row.as_bytes()),
            Err(why) => messages.refuse(message.offset() as u64, key, format!("it is a tombstone, but {why}")),
        }
        self.batch.bytes += key.len();
        Ok(())
    }

    /// Whether the bytes name a schema and are now in `decoded`, or else what is wrong with them.
    fn decode(&mut self, bytes: &[u8]) -> Result<Result<bool, String>, avro::Error> {
        let decoded = match &mut self.registry {
            _ if !Registry::is_framed(bytes) => return Ok(Ok(false)),
            None => return Ok(Err("it begins as Avro does; to read that, pass --schema-registry".into())),
            Some(registry) => registry.decode(bytes, &mut self.decoded),
        };
        match decoded {
            Err(avro::Error::Message(why)) => Ok(Err(why)),
            decoded => decoded.map(|()| Ok(true)),
        }
    }

    fn end_round(&mut self) {
        let mut round = Round::default();
        for lane in &mut self.lanes {
            lane.last_bytes = lane.rows.as_ref().map_or(0, |rows| rows.bytes() + rows.bytes() / 8);
            round.rows.extend(lane.rows.take());
            round.deletes.extend(lane.deletes.take());
        }
        self.batch.rounds.push(round);
    }

    pub fn has_moved(&self) -> bool {
        self.lanes.iter().any(Lane::has_moved)
    }

    pub fn take(&mut self) -> Batch {
        self.end_round();
        for lane in self.lanes.iter_mut().filter(|lane| lane.has_moved()) {
            self.batch.moves.push((lane.partition.clone(), lane.stored.replace(lane.next.clone()), lane.next.clone()));
            lane.start = lane.next.offset;
        }
        self.batch.types = self.registry.iter().flat_map(|registry| registry.types.clone()).collect();
        self.first_came = None;
        std::mem::take(&mut self.batch)
    }
}

impl Lane {
    fn has_moved(&self) -> bool {
        self.stored.as_ref().map_or(self.next.offset != self.start, |stored| *stored != self.next)
    }
}

/// A message's key is an object that has the key's columns, or the value of the only one.
fn key_as_row(key: &[u8], columns: &[String]) -> Result<String, String> {
    /// Kafka Connect's JSON, with its schema.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wrapped<'a> {
        #[serde(rename = "schema")]
        _schema: serde::de::IgnoredAny,
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    let is_text =
        |text: &&str| !text.is_empty() && !text.contains(|each: char| each.is_control() && !each.is_whitespace());
    let text = str::from_utf8(key).ok().filter(is_text).ok_or("its key is missing, or is neither text nor JSON")?;
    // serde would take an array of two for that struct too.
    let wrapped = serde_json::from_str::<Wrapped>(text).ok().filter(|_| text.trim_start().starts_with('{'));
    let text = wrapped.map_or(text, |wrapped| wrapped.payload.get());
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    match (serde_json::from_str::<&RawValue>(text).map(RawValue::get), columns) {
        (Ok(object), _) if object.starts_with('{') => Ok(object.to_owned()),
        (Ok(value), [column]) if !value.starts_with(['[', 'n']) => Ok(format!("{{{}:{value}}}", quoted(column))),
        (_, [column]) => Ok(format!("{{{}:{}}}", quoted(column), quoted(text))),
        _ => Err(format!("its key is not a JSON object with {}", columns.join(" and "))),
    }
}
