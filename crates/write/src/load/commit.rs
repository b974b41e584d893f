//! Makes what a load has written a version, together with the record of where it came from.

use shardmill_dataset::{Dataset, NewShard, Operation, Reject, Snapshot, SourceRef, Transaction};
use shardmill_formats::{BadRecord, Digest, Source, Tally};

use super::plan::Plan;
use super::record::{Recipe, Record, State};
use crate::read::discard;
use crate::{Error, Note, Result, Runner};

/// Finished layers that no commit names yet. Dropping it removes them.
pub(crate) struct Uncommitted<'a> {
    pub dataset: &'a Dataset,
    pub shards: Vec<NewShard>,
    pub rejects: Vec<NewShard>,
}

impl Drop for Uncommitted<'_> {
    fn drop(&mut self) {
        discard(self.dataset, self.shards.iter().chain(&self.rejects));
    }
}

impl Uncommitted<'_> {
    /// Writes bad records as rejects. `owner` is the source that takes them along if it is replaced.
    pub fn set_aside<'s>(
        &mut self,
        found: impl Iterator<Item = (&'s Source, &'s [BadRecord], Option<SourceRef>)>,
    ) -> Result<()> {
        /// A layer's rejects are all in memory while it is written.
        const PER_LAYER: usize = 1 << 16;
        let mut pending = Vec::new();
        for (source, records, owner) in found.filter(|(_, records, _)| !records.is_empty()) {
            let lines = source.lines_at(&records.iter().map(|bad| bad.position).collect::<Vec<_>>())?;
            for (bad, line) in records.iter().zip(lines) {
                let (reason, record) = (bad.reason.to_string(), bad.record.clone());
                pending.push((
                    Reject { source: source.name().to_owned(), line, reason, record, header: source.header() },
                    owner,
                ));
                if pending.len() == PER_LAYER {
                    self.write_rejects(std::mem::take(&mut pending))?;
                }
            }
        }
        if pending.is_empty() { Ok(()) } else { self.write_rejects(pending) }
    }

    fn write_rejects(&mut self, owned: Vec<(Reject, Option<SourceRef>)>) -> Result<()> {
        let (rejects, owners): (Vec<_>, Vec<_>) = owned.into_iter().unzip();
        let sources = owners.chunk_by(|a, b| a == b).filter_map(|run| Some((run.len() as u32, run[0]?))).collect();
        self.rejects.push(NewShard {
            rows: rejects.len() as u32,
            layer: self.dataset.write_rejects(&rejects)?,
            sources,
        });
        Ok(())
    }

    pub fn commit(mut self, mut transaction: Transaction, operation: Operation) -> Result<Snapshot> {
        self.shards.iter().for_each(|shard| transaction.add_shard(shard.clone()));
        self.rejects.iter().for_each(|rejects| transaction.add_rejects(rejects.clone()));
        let committed = transaction.commit(operation);
        if matches!(committed, Ok(_) | Err(shardmill_dataset::Error::Uncertain { .. })) {
            self.shards.clear();
            self.rejects.clear();
        }
        Ok(committed?)
    }
}

/// The digest of each input. Fails if a file is no longer what was read, unless it has only grown.
pub(super) fn digests(plan: &mut Plan, tallies: &[Tally], runner: &Runner) -> Result<Vec<Digest>> {
    let inputs: Vec<_> = plan.inputs.iter().zip(&plan.pending).zip(tallies).collect();
    let checked = runner.map(&inputs, |((input, pending), tally)| {
        let source = &input.source;
        let as_read = pending.digest.filter(|_| input.from > 0).unwrap_or(tally.digest);
        if source.is_untouched() || (source.is_text() && source.digests(&[])?.0 == as_read) {
            Ok((as_read, source.has_grown()))
        } else {
            Err(Error::Changed(source.name().to_owned()))
        }
    })?;
    let growing = plan.inputs.iter().zip(&checked).filter(|(_, (_, has_grown))| *has_grown);
    plan.notes.extend(growing.map(|(input, _)| Note::StillGrowing(input.source.name().to_owned())));
    Ok(checked.into_iter().map(|(digest, _)| digest).collect())
}

/// Adds a record for each input that has had rows, and returns which is whose.
pub(super) fn record_sources(
    plan: &mut Plan,
    tallies: &[Tally],
    digests: &[Digest],
    recipe: &Recipe,
    transaction: &mut Transaction,
) -> Vec<Option<SourceRef>> {
    let is_mixed = recipe.transform.is_some() && plan.inputs.len() > 1;
    let mut owners = Vec::new();
    for (index, (input, pending)) in plan.inputs.iter().zip(&plan.pending).enumerate() {
        let (source, tally) = (&input.source, &tallies[index]);
        let (id, mut record) = match &pending.continues {
            Some(earlier) => (Some(earlier.source.id), earlier.record.clone()),
            // A bare header would be the beginning of every other file of its kind.
            None if tally.rows == 0 && tally.bad_records.is_empty() => {
                transaction.forget_sources(pending.succeeds);
                owners.push(None);
                continue;
            }
            None => (
                pending.succeeds,
                Record { states: Vec::new(), paths: Vec::new(), recipe: recipe.clone(), mixed_with: None },
            ),
        };
        let left = id.and_then(|id| plan.rotated.remove(&id)).map(|(_, path)| path);
        record.paths.retain(|path| Some(path) != left.as_ref() && Some(path.as_str()) != source.identity());
        record.paths.extend(source.identity().map(str::to_owned));
        record.states.push(State::new(source, digests[index], tally.open_record));
        record.states.extend(pending.contains.iter().cloned());
        if is_mixed {
            record.mixed_with = Some(plan.inputs[usize::from(index == 0)].source.name().to_owned());
        }
        owners.push(Some(transaction.put_source(record.into_source(source.name().to_owned(), id))));
    }
    for (id, (earlier, left)) in plan.rotated.drain() {
        let mut record = earlier.record.clone();
        record.paths.retain(|path| *path != left);
        transaction.put_source(record.into_source(earlier.source.name.clone(), Some(id)));
    }
    owners
}
