//! Commits batches, each together with its offsets.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use shardmill_connectors::kafka::{Cluster, Consumer, Partition};
use shardmill_dataset::{Advance, Conflict, Register};
use shardmill_schema::ColumnType;
use shardmill_write::{Intake, Note, Runner, Summary};

use super::batch::Batch;
use super::offsets::{self, Topics, as_cursor_move};
use super::reader::Order;
use super::{Error, Result, Stream, Totals};

/// While it is behind, a stream compacts only after so many batches.
const FULL_BATCHES_PER_UPKEEP: u32 = 32;
/// If so many messages in a row each fail a whole commit, the cause is not in them.
const MOST_FATAL_MESSAGES: u32 = 20;

const IDLE_TICK: Duration = Duration::from_millis(200);

type Columns = Vec<(String, ColumnType)>;

pub(super) struct Writer<'a> {
    stream: &'a Stream<'a>,
    cluster: &'a Cluster,
    topics: &'a Topics,
    /// The columns that the transform's input has had.
    seen: (Register<Columns>, Columns),
    pub totals: Totals,
}

impl<'a> Writer<'a> {
    pub fn new(stream: &'a Stream<'a>, cluster: &'a Cluster, topics: &'a Topics) -> Result<Self> {
        let register = Register::new(stream.dataset.store().clone(), super::folder(stream.dataset));
        let seen = register.read()?.1.unwrap_or_default();
        Ok(Self { stream, cluster, topics, seen: (register, seen), totals: Totals::default() })
    }

    /// Records where topics that are new to the dataset begin, so that `latest` means the same after a restart.
    pub fn record_beginnings(&mut self) -> Result<()> {
        loop {
            let head = self.stream.dataset.head()?;
            let moves = offsets::beginnings(head.as_ref(), self.cluster, self.topics, self.stream.options.start)?;
            match (!moves.is_empty()).then(|| self.commit(Batch { moves, ..Batch::default() })) {
                Some(Err(error)) if is_overtaken(&error) => {}
                settled => return settled.transpose().map(drop),
            }
        }
    }

    /// Returns after the last batch, or when the reader has ended.
    pub fn run(
        &mut self,
        (orders, batches): (Sender<Order>, Receiver<Batch>),
        consumer: &Consumer,
        upkeep: SyncSender<()>,
        has_failed: &dyn Fn() -> bool,
        between_commits: &mut dyn FnMut(&Totals),
    ) -> Result<()> {
        // A message that fails its whole batch is found by reading again, in ever smaller batches.
        let (mut most, mut verdict, mut fatal_messages) = (u64::MAX, None::<((Partition, i64), String)>, 0);
        let mut full_batches = 0;
        while orders.send(Order::Send(most)).is_ok() {
            let mut batch = loop {
                match batches.recv_timeout(IDLE_TICK) {
                    Ok(batch) => break batch,
                    Err(RecvTimeoutError::Timeout) if !has_failed() => between_commits(&self.totals),
                    Err(_) => return Ok(()),
                }
            };
            let (messages, is_last, is_full) = (batch.messages, batch.is_last, batch.is_full);
            let offsets: Vec<_> = batch.moves.iter().map(|(partition, _, to)| (partition.clone(), to.offset)).collect();
            let only = batch.first.clone().filter(|_| messages == 1);
            let refusal = verdict.as_ref().filter(|(place, _)| Some(place) == only.as_ref()).map(|(_, why)| why);
            if let Some(why) = refusal {
                let all = batch.rounds.iter_mut().flat_map(|round| round.rows.iter_mut().chain(&mut round.deletes));
                all.for_each(|messages| messages.refuse_all(why));
            }
            let is_refused = refusal.is_some();
            match (!offsets.is_empty()).then(|| self.commit(batch)).transpose() {
                Ok(_) => {
                    consumer.report(&offsets);
                    fatal_messages = if is_refused { fatal_messages + 1 } else { 0 };
                    (most, verdict) = (most.saturating_mul(2), verdict.filter(|_| !is_refused));
                    full_batches = if is_full { (full_batches + 1) % FULL_BATCHES_PER_UPKEEP } else { 0 };
                    if full_batches == 0 {
                        let _ = upkeep.try_send(());
                    }
                    between_commits(&self.totals);
                    if is_last {
                        break;
                    }
                    continue;
                }
                Err(error) if is_overtaken(&error) => {}
                Err(error) if is_fault_of_a_message(&error) && !is_refused && fatal_messages < MOST_FATAL_MESSAGES => {
                    most = messages.div_ceil(4).max(1);
                    verdict = only.map(|place| (place, error.to_string())).or(verdict);
                }
                Err(error) => return Err(error),
            }
            if self.stream.stop.is_requested() || orders.send(Order::Rewind).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn commit(&mut self, batch: Batch) -> Result<()> {
        let Stream { dataset, options, .. } = *self.stream;
        // Asked after the messages were fetched, this shows that they are all from the topic that the cursors name.
        self.stream.patiently(|| self.stream.same_topics(self.cluster, self.topics))?;
        let mut request = self.stream.request.clone();
        request.advance = Some(Advance { moves: batch.moves.iter().map(as_cursor_move).collect(), guard: None });
        request.types.extend(self.types_to_declare(batch.types)?);
        let intake = Intake { request: &request, action: options.action, keep_rejects: options.keep_rejects };
        let (register, seen) = &mut self.seen;
        let known = seen.len();
        let summary = intake.commit(dataset, batch.rounds, seen, &Runner::default().without_upkeep())?;
        if seen.len() > known {
            register.update(|stored| {
                let others = stored.into_iter().flatten().filter(|(name, _)| seen.iter().all(|(own, _)| own != name));
                Result::<_>::Ok(Some(seen.iter().cloned().chain(others).collect()))
            })?;
        }
        let is_news = |note: &&Note| !matches!(note, Note::BlankLines(_)) && self.totals.messages == 0;
        summary.notes.iter().filter(is_news).for_each(|note| (self.stream.say)(note.to_string()));
        self.totals.add(batch.messages, batch.without_value, &summary);
        Ok(())
    }

    /// Those of a schema's types that neither a flag nor the dataset has settled.
    fn types_to_declare(&self, types: Columns) -> Result<Columns> {
        let Stream { dataset, request, .. } = self.stream;
        let head = if types.is_empty() || request.transform.is_some() { None } else { dataset.head()? };
        let is_keyed = !request.key.is_empty() || head.as_ref().is_some_and(|head| !head.key_columns().is_empty());
        let is_events =
            is_keyed && request.transform.is_none() && types.iter().any(|(name, _)| name.starts_with("after."));
        let of_row = |(name, found): (String, _)| match is_events {
            true => Some((name.strip_prefix("after.")?.to_owned(), found)),
            false => Some((name, found)),
        };
        let is_open = |name: &String| {
            request.types.iter().all(|(other, _)| other != name)
                && request.time.as_ref() != Some(name)
                && head.as_ref().is_none_or(|head| head.settled_type(name).is_none())
        };
        Ok(types.into_iter().filter_map(of_row).filter(|(name, _)| is_open(name)).collect())
    }
}

fn is_overtaken(error: &Error) -> bool {
    use shardmill_dataset::Error as Log;
    matches!(error, Error::Write(shardmill_write::Error::Dataset(Log::Conflict(Conflict::Cursor))))
}

fn is_fault_of_a_message(error: &Error) -> bool {
    use shardmill_write::Error as Write;
    matches!(
        error,
        Error::Write(
            Write::Input { .. }
                | Write::Ambiguous(_)
                | Write::ListEdit { .. }
                | Write::TransformOfRow(_)
                | Write::Dataset(shardmill_dataset::Error::TooManyColumns(_))
        )
    )
}

impl Totals {
    fn add(&mut self, messages: u64, without_value: u64, summary: &Summary) {
        self.messages += messages;
        self.messages_without_value += without_value;
        self.rows_stored += summary.rows_stored;
        self.rows_superseded += summary.rows_superseded;
        self.rows_rejected += summary.rows_rejected;
        (self.version, self.rows) = (summary.version, summary.rows);
    }
}
