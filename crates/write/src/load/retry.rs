//! Replays the rejects that were set aside because a value did not fit its column.

use std::collections::{BTreeMap, HashSet};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use shardmill_dataset::{Dataset, List, Operation, Snapshot, Source, SourceId, Transaction, reject_columns};
use shardmill_formats::{Fate, Format, Opener, ReadOptions, Reason, Spool, TotalsRow};

use super::record::Record;
use super::{Load, Request, Rules, Staging};
use crate::keyed::{Journal, first_update_after};
use crate::read::Input;
use crate::replan::{MOST_PLANS, replanning};
use crate::{Result, Runner};

/// Which rejects to replay.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    /// Only those of the source with this name.
    pub source: Option<String>,
    /// Also those that may undo a later update or delete.
    pub force: bool,
}

/// What a retry came to.
#[derive(Default)]
pub struct Retried {
    pub accepted: u64,
    /// The last version that it made, on which the caller runs [`crate::upkeep`].
    pub committed: Option<Snapshot>,
    /// Sources with misfits that were not tried, and why.
    pub passed_over: Vec<(String, Obstacle)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("they are changes or results of a query, not rows of a load; print them with --raw and apply them anew")]
    NotLoaded,
    #[error("they went through --transform; load that source again with --replace-source")]
    Transformed,
    #[error("they may undo the later update or delete of version {0}; add --force to replay them all the same")]
    UpdatedSince(u64),
    #[error("they cannot be read apart from their file; load that again with --replace-source")]
    Unreadable,
}

/// The source's record, its name, and the header of its rejects.
type Origin = (Option<SourceId>, String, Option<String>);

struct Misfit {
    line: i64,
    id: u64,
    version: u64,
    record: String,
}

/// Makes a version for each source with rejects that fit now. In it they become rows of that source and cease to be
/// rejects. The others stay as they are.
pub fn retry(dataset: &Dataset, request: &Retry, runner: &Runner) -> Result<Retried> {
    let (mut retried, mut tried) = (Retried::default(), HashSet::new());
    let try_the_rest = || {
        let first = dataset.begin()?;
        for (origin, misfits) in misfits(first.base(), request.source.as_deref())? {
            if tried.contains(&origin) {
                continue;
            }
            let replay = Replay { dataset, origin: &origin, misfits: &misfits, force: request.force, runner };
            match replay.run(first.base())? {
                Ok((accepted, committed)) => {
                    retried.accepted += accepted;
                    retried.committed = committed.or(retried.committed.take());
                }
                Err(obstacle) => retried.passed_over.push((origin.1.clone(), obstacle)),
            }
            tried.insert(origin);
        }
        Ok(())
    };
    replanning(MOST_PLANS, |_| true, try_the_rest)?;
    Ok(retried)
}

/// A record that is malformed is left out: away from its file it might be read as something else.
fn misfits(base: &Snapshot, only: Option<&str>) -> Result<BTreeMap<Origin, Vec<Misfit>>> {
    let columns = reject_columns();
    let wanted = ["source", "reason", "record", "header", "line"];
    let wanted: Vec<_> = wanted
        .iter()
        .flat_map(|name| columns.iter().find(|column| column.name == *name))
        .map(|column| (column.id, column.column_type))
        .collect();
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for shard in base.list(List::Rejects)? {
        let (view, identity) = (base.view(&shard), base.identity(&shard)?);
        for rows in view.live().batches() {
            let values = view.take(&wanted, &rows)?;
            let [names, reasons, records, headers] = [0, 1, 2, 3].map(|column| values[column].as_string_view());
            for (at, (row, header)) in rows.iter().map(|&row| row as usize).zip(headers).enumerate() {
                if Reason::is_misfit(reasons.value(at)) && only.is_none_or(|name| name == names.value(at)) {
                    let origin = (identity.sources[row], names.value(at).to_owned(), header.map(str::to_owned));
                    let (line, record) =
                        (values[4].as_primitive::<Int64Type>().value(at), records.value(at).to_owned());
                    let misfit = Misfit { line, id: identity.ids[row], version: identity.changed[row], record };
                    found.entry(origin).or_default().push(misfit);
                }
            }
        }
    }
    found.values_mut().for_each(|misfits| misfits.sort_by_key(|misfit| (misfit.version, misfit.line)));
    Ok(found)
}

struct Replay<'a> {
    dataset: &'a Dataset,
    origin: &'a Origin,
    misfits: &'a [Misfit],
    force: bool,
    runner: &'a Runner,
}

/// How many rejects were accepted, and in which version.
type Replayed = std::result::Result<(u64, Option<Snapshot>), Obstacle>;

impl Replay<'_> {
    /// `listed_in` is the version that the misfits were read from.
    fn run(&self, listed_in: &Snapshot) -> Result<Replayed> {
        let Some(source) = self.origin.0.map(|id| listed_in.source(id)).transpose()?.flatten() else {
            return Ok(Err(Obstacle::NotLoaded));
        };
        let Ok(record) = serde_json::from_value::<Record>(source.detail.clone()) else {
            return Ok(Err(Obstacle::NotLoaded));
        };
        if record.recipe.transform.is_some() {
            return Ok(Err(Obstacle::Transformed));
        }
        let transaction = self.dataset.begin()?;
        let base = transaction.base();
        // Whoever replays or replaces a source's rejects also rewrites its record.
        if !base.follows_from(listed_in) || base.source(source.id)?.as_ref() != Some(&source) {
            return Err(shardmill_dataset::Conflict::Source.into());
        }
        if !self.force
            && let Some(version) = self.later_update(base)?
        {
            return Ok(Err(Obstacle::UpdatedSince(version)));
        }
        self.store(&source, record, transaction)
    }

    /// Only a key without an ordering column lets an old row overwrite a newer one.
    fn later_update(&self, base: &Snapshot) -> Result<Option<u64>> {
        if base.key_columns().is_empty() || base.order_column().is_some() {
            return Ok(None);
        }
        let history = self.dataset.history((base.version() - self.misfits[0].version + 1) as usize)?;
        let oldest = history.iter().rev().find(|info| info.version >= self.misfits[0].version);
        match oldest {
            Some(info) if info.version == self.misfits[0].version => first_update_after(base, info.time),
            // `gc` has removed the versions between, and any of them may have been one.
            _ => Ok(Some(oldest.map_or(base.version(), |info| info.version))),
        }
    }

    fn store(&self, source: &Source, mut record: Record, mut transaction: Transaction) -> Result<Replayed> {
        let Self { dataset, origin: (_, name, header), misfits, runner, .. } = *self;
        let mut text = header.as_ref().map(|header| format!("{header}\n")).unwrap_or_default();
        let mut ends = Vec::new();
        for misfit in misfits {
            text.extend([&misfit.record, "\n"]);
            ends.push(text.len() as u64);
        }
        let request = Request { options: self.options(&record.recipe.options), ..Request::default() };
        let opener = Opener::new(request.options.clone(), Spool::new(std::env::temp_dir()))?;
        let Ok(opened) = opener.open_text(name, &text) else { return Ok(Err(Obstacle::Unreadable)) };
        let inputs = [Input { source: opened.clone(), from: 0 }];

        let base = transaction.base().clone();
        let rules = Rules::new(&request, &base)?;
        let staging = Staging { dataset, memory: None, options: &request.options, tolerated: misfits.len() as u64 };
        let (outcome, mut files) = staging.write(&inputs, &rules, rules.for_dataset(&[])?, runner)?;
        let bad = outcome.bad_records(&inputs).flat_map(|(_, _, records)| records);
        let still_bad: HashSet<_> = bad.map(|bad| ends.partition_point(|&end| end <= bad.position)).collect();
        let accepted: Vec<_> =
            (0..misfits.len()).filter(|at| !still_bad.contains(at)).map(|at| misfits[at].id).collect();
        if outcome.rows() != accepted.len() as u64 {
            return Ok(Err(Obstacle::Unreadable));
        }
        if accepted.is_empty() {
            return Ok(Ok((0, None)));
        }

        let columns = outcome.columns(&inputs, rules.stored_names())?;
        rules.declare(&columns, &[], &outcome.inference, &mut transaction);
        accepted.iter().for_each(|&id| transaction.delete_by_id(id));
        // If the file grows, its half-written last record must still be found, be it a row or a reject.
        let open = record.states.last_mut().and_then(|state| state.open_record.as_mut());
        let open = open.filter(|open| open.fate == Fate::Rejected && source.last_reject == accepted.last().copied());
        let ends_source = open.map(|open| open.fate = Fate::Stored).is_some();
        let owner = transaction.put_source(record.into_source(source.name.clone(), Some(source.id)));
        if !ends_source {
            transaction.keep_last_row(owner);
        }
        files.shards.iter_mut().for_each(|shard| shard.sources = vec![(shard.rows, owner)]);

        let detail = format!("the rejects of {name}");
        let committed = if rules.roles.key.is_empty() {
            Some(files.commit(transaction, Operation::new("load", detail))?)
        } else {
            let recipe = super::Recipe { options: request.options.clone(), transform: None };
            let load = Load { dataset, request: &request, runner, opener, sources: vec![opened], recipe, as_of: 0 };
            load.merge(&rules, (&columns, &outcome.inference), &Journal::default(), transaction, files, detail)?
                .committed
        };
        Ok(Ok((accepted.len() as u64, committed)))
    }

    /// Those of the load, less what concerns only the file as a whole.
    fn options(&self, original: &ReadOptions) -> ReadOptions {
        let has_header = self.origin.2.is_some();
        let is_lines =
            has_header || original.pattern.is_some() || matches!(original.format, Some(Format::Csv | Format::Tsv));
        // The rejects of Parquet and Arrow files are kept as JSON too.
        let is_json = !is_lines && self.misfits[0].record.trim_start().starts_with('{');
        ReadOptions {
            format: if is_json { Some(Format::Json) } else { original.format },
            encoding: None,
            header: Some(has_header),
            skip_lines: Some(0),
            totals_row: Some(TotalsRow::Keep),
            ..original.clone()
        }
    }
}
