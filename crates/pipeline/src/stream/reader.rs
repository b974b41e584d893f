//! The thread that reads the next batch while the last is being committed.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use shardmill_connectors::kafka::{Cluster, Consumer, Event, Partition};

use super::batch::{Batch, Gatherer};
use super::offsets::Resume;
use super::{Result, Stream};

const BATCH_BYTES: usize = 128 << 20;
const BATCH_MESSAGES: u64 = 1_800_000;
/// Each round has readers of its own.
const BATCH_ROUNDS: usize = 1_000;
const POLL: Duration = Duration::from_millis(20);
/// So many are taken between two looks at the clock and the orders.
const BURST: usize = 512;

pub(super) enum Order {
    /// Send a batch of at most so many messages, when there is one.
    Send(u64),
    /// Drop what has been read, and go back to the dataset's cursors.
    Rewind,
}

pub(super) struct Reader<'a> {
    pub stream: &'a Stream<'a>,
    pub cluster: &'a Cluster,
    pub consumer: &'a Consumer,
    pub gatherer: Gatherer,
    /// For a stream that ends, where each partition does.
    pub ends: Option<HashMap<Partition, i64>>,
}

impl Reader<'_> {
    /// Runs until nobody gives orders any more.
    pub fn run(mut self, orders: &Receiver<Order>, batches: &Sender<Batch>) -> Result<()> {
        match &self.ends {
            Some(ends) => self.resume(&Vec::from_iter(ends.keys().cloned()), false)?,
            None => self.consumer.join()?,
        }
        let (mut is_wanted, mut most) = (false, BATCH_MESSAGES);
        loop {
            let has_to_wait = !is_wanted && (self.is_full(most) || self.has_ended());
            match orders.recv_timeout(if has_to_wait { POLL } else { Duration::ZERO }) {
                Ok(Order::Send(messages)) => (is_wanted, most) = (true, messages.min(BATCH_MESSAGES)),
                Ok(Order::Rewind) => {
                    self.resume(&self.partitions(), false)?;
                    most = 0;
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) if has_to_wait => continue,
                Err(RecvTimeoutError::Timeout) => {}
            }
            self.read(most)?;
            let is_last = self.stream.stop.is_requested() || self.has_ended();
            // A stream that ends has no reader to keep waiting, so it makes its batches whole.
            let patience = self.stream.options.commit_every * if self.ends.is_some() { 10 } else { 1 };
            let has_waited = self.gatherer.first_came.is_none_or(|first| first.elapsed() >= patience);
            let is_full = self.is_full(most);
            if is_wanted && (is_last || is_full || (has_waited && self.gatherer.has_moved())) {
                let _ = batches.send(Batch { is_last, is_full, ..self.gatherer.take() });
                is_wanted = false;
            }
        }
    }

    fn partitions(&self) -> Vec<Partition> {
        self.gatherer.lanes.iter().map(|lane| lane.partition.clone()).collect()
    }

    fn is_full(&self, most: u64) -> bool {
        let batch = &self.gatherer.batch;
        batch.messages >= most || batch.bytes >= BATCH_BYTES || batch.rounds.len() >= BATCH_ROUNDS
    }

    fn has_ended(&self) -> bool {
        let lanes = &self.gatherer.lanes;
        self.ends.as_ref().is_some_and(|ends| lanes.iter().all(|lane| lane.next.offset >= ends[&lane.partition]))
    }

    fn resume(&mut self, partitions: &[Partition], was_out_of_range: bool) -> Result<()> {
        let Stream { dataset, options, say, .. } = *self.stream;
        let resume = Resume { dataset, cluster: self.cluster, may_skip: options.reset, was_out_of_range, say };
        let starts =
            if partitions.is_empty() { Vec::new() } else { self.stream.patiently(|| resume.at(partitions))? };
        self.consumer.read_from(starts.iter().map(|(partition, _, next)| (partition, next.offset)))?;
        let stored =
            starts.iter().filter_map(|(partition, stored, _)| Some((partition.clone(), stored.as_ref()?.offset)));
        self.consumer.report(&stored.collect::<Vec<_>>());
        self.gatherer.restart(starts);
        Ok(())
    }

    fn read(&mut self, most: u64) -> Result<()> {
        let started = Instant::now();
        for _ in 0..BURST {
            if self.is_full(most) || started.elapsed() > POLL {
                break;
            }
            match self.consumer.poll(POLL)? {
                Event::Message(message) => self.stream.patiently(|| Ok(self.gatherer.add(&message)?))?,
                Event::Assigned(partitions) => self.resume(&partitions, false)?,
                Event::OutOfRange => self.resume(&self.partitions(), true)?,
                Event::Trouble(error) => {
                    let error = error.into();
                    if !self.stream.waits_after(&error) {
                        return Err(error);
                    }
                }
                Event::End(number) => {
                    self.pass_markers();
                    self.end_early(number);
                    break;
                }
                Event::Nothing => {
                    self.pass_markers();
                    break;
                }
            }
        }
        Ok(())
    }

    /// The last offsets of a partition may be those of a transaction's marker, which no message will ever have.
    fn pass_markers(&mut self) {
        for (partition, offset) in self.consumer.positions() {
            if let Some(lane) = self.gatherer.lane(&partition.topic, partition.number) {
                let next = &mut self.gatherer.lanes[lane].next;
                next.offset = next.offset.max(offset);
            }
        }
    }

    /// Compaction may have removed the last offsets altogether.
    fn end_early(&mut self, number: i32) {
        let mut lanes = self.gatherer.lanes.iter_mut().filter(|lane| lane.partition.number == number);
        // The event does not say which topic it is about.
        if let (Some(ends), Some(lane), None) = (&mut self.ends, lanes.next(), lanes.next()) {
            ends.insert(lane.partition.clone(), lane.next.offset);
        }
    }
}
