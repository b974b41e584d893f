//! One step of a stream: messages in, one version out, with the cursors that say how far it has come.
//!
//! Unlike a load it never compares content: a message is new because of its offset.

use std::sync::Arc;
use std::time::Duration;

use shardmill_dataset::{Dataset, Operation, Snapshot, SourceRef, Transaction};
use shardmill_formats::{Action, Actions, Assignment, BadRecord, Demand, Messages, Opener, ReadOptions, Source, Spool};
use shardmill_schema::ColumnType;

use super::record::{Recipe, Record, path_key};
use super::{Request, Rules, Staging, Summary, Transform, TransformedRows, names_in_brief, transform};
use crate::read::Input;
use crate::replan::{MOST_PLANS, replanning};
use crate::update::UpdateJob;
use crate::{ACTION_COLUMN, Error, Result, Runner, Scan, Update};

const SURVEY: Assignment = Assignment { demand: Demand::TypesOnly, tolerated: u64::MAX, digests: false };
/// So many bad messages without a good one say more about the options than about the messages.
const BAD_START: usize = 10;

/// Rows, and then the keys to delete after them.
#[derive(Default)]
pub struct Round {
    pub rows: Vec<Messages>,
    pub deletes: Vec<Messages>,
}

pub struct Intake<'a> {
    /// Its sources, mode and bound on rejects are not used. With a transform, its types are those of the input.
    pub request: &'a Request<'a>,
    /// For the rows of a keyed dataset that name none.
    pub action: Action,
    pub keep_rejects: Duration,
}

/// Records that were found bad before the rows were staged.
pub(crate) type Refused = Vec<(Source, Vec<BadRecord>)>;

/// What there is to store.
#[derive(Default)]
struct Prepared {
    inputs: Vec<Input>,
    actions: Vec<Action>,
    refused: Refused,
}

impl Intake<'_> {
    /// `seen` are the columns that a transform's input has had so far. It has them even in a batch that lacks them.
    pub fn commit(
        &self,
        dataset: &Dataset,
        rounds: Vec<Round>,
        seen: &mut Vec<(String, ColumnType)>,
        runner: &Runner,
    ) -> Result<Summary> {
        let prepared = self.prepare(dataset, rounds, seen, runner)?;
        replanning(MOST_PLANS, super::new_plan_mends, || self.attempt(dataset, &prepared, runner))
    }

    fn prepare(
        &self,
        dataset: &Dataset,
        rounds: Vec<Round>,
        seen: &mut Vec<(String, ColumnType)>,
        runner: &Runner,
    ) -> Result<Prepared> {
        let opener = Opener::new(self.request.options.clone(), Spool::new(std::env::temp_dir()))?;
        let mut prepared = Prepared::default();
        for (messages, deletes) in rounds.into_iter().flat_map(|round| [(round.rows, false), (round.deletes, true)]) {
            let mut inputs = Vec::new();
            for messages in messages {
                let (source, refused) = opener.open_messages(messages)?;
                prepared.refused.push((source.clone(), refused));
                inputs.push(Input { source, from: 0 });
            }
            if let Some(transform) = self.request.transform.filter(|_| !deletes && !inputs.is_empty()) {
                let rules = Rules::new(self.request, dataset.begin()?.base())?.for_transform();
                let (scan, mut survey) = Scan::survey(inputs.clone(), opener.options(), rules, SURVEY, runner)?;
                let scan = Arc::new(scan.with_columns(seen, &self.request.types));
                let pieces = apply(transform, &scan, &inputs, &mut survey, &opener)?;
                let bad = survey.bad_records(&inputs).map(|(_, source, records)| (source.clone(), records.to_vec()));
                prepared.refused.extend(bad);
                inputs = pieces;
            }
            prepared.actions.extend(inputs.iter().map(|_| if deletes { Action::Delete } else { self.action }));
            prepared.inputs.extend(inputs);
        }
        Ok(prepared)
    }

    /// The request as it applies to the rows that are stored.
    fn stored(&self) -> Request<'_> {
        match self.request.transform {
            Some(_) => Request { types: Vec::new(), options: ReadOptions::default(), ..self.request.clone() },
            None => self.request.clone(),
        }
    }

    fn attempt(&self, dataset: &Dataset, prepared: &Prepared, runner: &Runner) -> Result<Summary> {
        let request = self.stored();
        let mut transaction = self.begin(dataset, &request, prepared, runner)?;
        let base = transaction.base().clone();
        let names = names_in_brief(prepared.refused.iter().map(|(source, _)| source.name()));
        let refused = prepared.refused.iter().map(|(_, records)| records.len() as u64).sum::<u64>();
        if !base.key_columns().is_empty() {
            let update = Update {
                options: request.options,
                action: self.action,
                actions: prepared.actions.clone(),
                types: request.types,
                max_rejects: u64::MAX,
                advance: request.advance,
                ..Update::default()
            };
            let (inputs, keep_rejects) = (prepared.inputs.clone(), Some(self.keep_rejects));
            let job = UpdateJob { dataset, update: &update, inputs, runner, refused: &prepared.refused, keep_rejects };
            let summary = job.run(&base, &names)?;
            if !summary.committed {
                transaction.commit(Operation::new("stream", names))?;
            }
            return Ok(Summary { rows_read: summary.rows_read + refused, ..summary });
        }

        let (rules, inputs) = (Rules::new(&request, &base)?, &prepared.inputs);
        let staging = Staging { dataset, memory: None, options: &request.options, tolerated: u64::MAX };
        let (outcome, mut files) = staging.write(inputs, &rules, rules.for_dataset(&[])?, runner)?;
        rules.declare(&outcome.columns(inputs, rules.stored_names())?, &[], &outcome.inference, &mut transaction);
        files.shards.iter_mut().for_each(|shard| shard.sources.clear());
        let owner = (outcome.rejected() > 0).then(|| self.owner_of_rejects(&mut transaction)).transpose()?;
        files.set_aside(outcome.bad_records(inputs).map(|(_, source, records)| (source, records, owner)))?;
        files.set_aside(prepared.refused.iter().map(|(source, records)| (source, &records[..], None)))?;
        transaction.keep_rejects_for(Some(self.keep_rejects));
        let summary = Summary { notes: outcome.notes(inputs)?, ..Summary::of_dataset(&base, inputs) };
        let snapshot = files.commit(transaction, Operation::new("stream", names))?;
        Ok(summary.after_append(&snapshot, outcome.rows() + outcome.rejected() + refused, 0, runner))
    }

    /// First gives the dataset the columns that the request names, since any message may lack them.
    fn begin(&self, dataset: &Dataset, request: &Request, prepared: &Prepared, runner: &Runner) -> Result<Transaction> {
        let mut transaction = dataset.begin()?;
        let base = transaction.base().clone();
        let rules = Rules::new(request, &base)?;
        rules.for_dataset(&[])?;
        let lacks_type = request.types.iter().any(|(name, _)| base.settled_type(name).is_none());
        if base.version() == 0 || lacks_type || rules.changes_roles() {
            let found = if base.version() == 0 { first_columns(request, &base, prepared, runner)? } else { Vec::new() };
            let named = request.types.iter().map(|(name, _)| name).chain(&request.time).chain(&request.text);
            let names: Vec<&str> = found.iter().chain(named).map(String::as_str).collect();
            rules.declare(&names, &[], &rules.for_transform(), &mut transaction);
            transaction.commit(Operation::new("stream", "declared its columns"))?;
            transaction = dataset.begin()?;
        }
        transaction.advance(request.advance.as_ref());
        Ok(transaction)
    }

    /// A record of the options, by which `rejects --retry` reads them again.
    fn owner_of_rejects(&self, transaction: &mut Transaction) -> Result<SourceRef> {
        const NAME: &str = "a stream";
        let transform = self.request.transform.map(|transform| transform.definition().to_owned());
        let recipe = Recipe { options: self.request.options.clone(), transform };
        let record = Record { states: Vec::new(), paths: vec![NAME.into()], recipe, mixed_with: None };
        let mut source = record.into_source(NAME.into(), None);
        let earlier = transaction.find_sources(&path_key(NAME))?;
        source.continues = earlier.iter().find(|earlier| earlier.detail == source.detail).map(|earlier| earlier.id);
        Ok(transaction.put_source(source))
    }
}

fn apply(
    transform: &dyn Transform,
    scan: &Arc<Scan>,
    inputs: &[Input],
    survey: &mut crate::read::Outcome,
    opener: &Opener,
) -> Result<Vec<Input>> {
    if scan.rows() == 0 {
        return Ok(Vec::new());
    }
    match transform.apply(scan.clone()).map_err(Error::Transform)? {
        TransformedRows::Batches(batches) => transform::spool(batches, opener).map_err(|error| match error {
            Error::Transform(cause) => Error::TransformOfRow(cause),
            other => other,
        }),
        TransformedRows::Mapped(rows) => transform::spool_mapped(rows, scan, inputs, survey, u64::MAX),
    }
}

/// The columns of a new dataset's first messages. Fails if they show that the options are wrong.
fn first_columns(request: &Request, empty: &Snapshot, prepared: &Prepared, runner: &Runner) -> Result<Vec<String>> {
    let Request { key, order, time, .. } = request.clone();
    let roles = Request { key, order, time, ..Request::default() };
    let mut known = shardmill_formats::Inference::default();
    let actions = Actions { column: ACTION_COLUMN.into(), default: Action::Merge, by_source: Vec::new() };
    let is_keyed = !request.key.is_empty();
    known.set_roles(shardmill_formats::Roles { actions: is_keyed.then_some(actions), ..Default::default() });
    let rows = prepared.inputs.iter().zip(&prepared.actions).filter(|(_, action)| **action != Action::Delete);
    let inputs: Vec<_> = rows.map(|(input, _)| input.clone()).collect();
    let (scan, survey) = Scan::survey(inputs.clone(), &request.options, known, SURVEY, runner)?;

    let refused = prepared.refused.iter().map(|(source, records)| (source, &records[..]));
    let bad = survey.bad_records(&inputs).map(|(_, source, records)| (source, records)).chain(refused);
    let bad: Vec<_> = bad.flat_map(|(source, records)| records.iter().map(move |record| (source, record))).collect();
    if scan.rows() == 0 && bad.len() >= BAD_START {
        let (source, first) = bad[0];
        let place = crate::read::place(source, first.position)?;
        return Err(Error::NoGoodMessage { count: bad.len(), place, reason: Box::new(first.reason.clone()) });
    }
    let names = scan.columns().iter().map(|(name, _)| name.as_str());
    let names: Vec<&str> = names.filter(|&name| !is_keyed || name != ACTION_COLUMN).collect();
    if !names.is_empty() {
        Rules::new(&roles, empty)?.check_names(&names, &[])?;
    }
    // A name without a value yet may turn out to be an object, or an edit of a list.
    let is_column =
        |name: &&str| survey.inference.column_type(name).is_some() && crate::keyed::list_edited_by(name).is_none();
    Ok(names.into_iter().filter(is_column).map(str::to_owned).collect())
}
