//! What a stream does beside its commits, so that they never wait: reporting lag, compacting, and collecting garbage.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use shardmill_connectors::kafka::Cluster;
use shardmill_dataset::GcOptions;
use shardmill_write::{Runner, upkeep};

use super::offsets::{Ends, Topics};
use super::{Result, Stream};

const TICK: Duration = Duration::from_secs(1);
/// Ends that have not moved are written this often, to show that the stream lives.
const SIGN_OF_LIFE: chrono::TimeDelta = chrono::TimeDelta::seconds(10);
const GC_EVERY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(3_600));
const EXPIRY_EVERY: Duration = Duration::from_secs(600);

impl Stream<'_> {
    /// Runs until the sender is dropped, or a topic is no longer the one that it was.
    pub(super) fn watch_ends(&self, cluster: &Cluster, topics: &Topics, alive: &Receiver<()>) -> Result<()> {
        let mut last = None::<Ends>;
        while alive.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let written = self.same_topics(cluster, topics).and_then(|now| {
                let ends = Ends::of(cluster, &now)?;
                if last
                    .as_ref()
                    .is_none_or(|last| last.partitions != ends.partitions || ends.seen - last.seen > SIGN_OF_LIFE)
                {
                    last.insert(ends).write(self.dataset, &self.address.topics)?;
                }
                Ok(())
            });
            if let Err(
                error @ (super::Error::Gap(_) | super::Error::Kafka(shardmill_connectors::kafka::Error::NoTopic(_))),
            ) = written
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Compacts whenever it is `asked`, until the sender is dropped.
    pub(super) fn keep_tidy(&self, asked: &Receiver<()>) {
        let keep = self.options.keep_versions;
        // The first comes early, or else at the end, so that a stream which runs only briefly collects too.
        let (mut collect_at, mut has_collected) = (Instant::now() + GC_EVERY.0, false);
        let mut compacted = Instant::now();
        loop {
            let heard = asked.recv_timeout(TICK);
            let (mut done, has_ended) = (Ok(()), heard == Err(RecvTimeoutError::Disconnected));
            if heard.is_ok() || compacted.elapsed() > EXPIRY_EVERY {
                (done, compacted) = (self.compact(), Instant::now());
            }
            if done.is_ok() && (Instant::now() >= collect_at || (has_ended && !has_collected)) {
                has_collected = true;
                done = self.dataset.gc(GcOptions { keep, ..GcOptions::default() }).map(drop).map_err(Into::into);
                collect_at = Instant::now() + (keep / 4).clamp(GC_EVERY.0, GC_EVERY.1);
            }
            if let Err(error) = done {
                (self.say)(format!("upkeep failed, and will be tried again: {error}"));
            }
            if has_ended {
                return;
            }
        }
    }

    fn compact(&self) -> Result<()> {
        let Some(head) = self.dataset.head()? else { return Ok(()) };
        let expired = upkeep(&head, &Runner::new(1))?.rejects_expired;
        if expired > 0 {
            (self.say)(format!("removed {expired} rejects that were older than --keep-rejects"));
        }
        Ok(())
    }
}
