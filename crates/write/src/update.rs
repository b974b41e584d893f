//! The update job: changes by key in, one version out.

use std::collections::HashSet;

use shardmill_dataset::{Advance, Conflict, Dataset, Operation, Snapshot};
use shardmill_formats::{Action, Actions, Constraint, Inference, Location, Opener, ReadOptions, Roles, Rule, Spool};
use shardmill_schema::{Column, ColumnId, ColumnType};

use crate::keyed::{Attempt, Merge, Purpose, Staged, check_types, list_edited_by, roles_of};
use crate::load::{Refused, Rules, Staging, Uncommitted, names_in_brief, similar_name};
use crate::read::{Input, Memory, unpack_large};
use crate::replan::{MOST_PLANS, replanning};
use crate::{Error, Note, Request, Result, Runner, Summary};

/// The column that names each row's action, unless another is asked for.
pub const ACTION_COLUMN: &str = "_action";
/// Larger input waits in the store rather than in memory.
const MOST_INPUT_IN_MEMORY: u64 = 256 << 20;

#[derive(Clone)]
pub struct Update {
    pub sources: Vec<Location>,
    pub options: ReadOptions,
    /// For the rows that name none.
    pub action: Action,
    /// In place of that, one for each source; or none.
    pub actions: Vec<Action>,
    pub action_column: Option<String>,
    /// In formats other than JSON, an empty cell leaves the value as it is instead of clearing it.
    pub skip_empty: bool,
    pub types: Vec<(String, ColumnType)>,
    /// More bad rows than this fail the update.
    pub max_rejects: u64,
    /// Cursors to move with the rows. They stay where they are if nothing is committed.
    pub advance: Option<Advance>,
}

impl Default for Update {
    fn default() -> Self {
        Self {
            sources: Vec::new(),
            options: ReadOptions::default(),
            action: Action::Merge,
            actions: Vec::new(),
            advance: None,
            action_column: None,
            skip_empty: false,
            types: Vec::new(),
            max_rejects: 0,
        }
    }
}

/// Commits all of the sources' changes as one version, or nothing, and then does the upkeep that is due.
pub fn update(dataset: &Dataset, update: &Update, runner: &Runner) -> Result<Summary> {
    let mut first_base = Some(keyed_head(dataset)?);
    let opener = Opener::new(update.options.clone(), Spool::new(std::env::temp_dir()))?;
    let mut inputs = runner.map(&update.sources, |location| Ok(Input { source: opener.open(location)?, from: 0 }))?;
    unpack_large(&mut inputs, &opener, runner)?;
    let _claim = dataset.claim_for_writing()?;
    let names = names_in_brief(inputs.iter().map(|input| input.source.name()));
    let job = UpdateJob { dataset, update, inputs, runner, refused: &Refused::new(), keep_rejects: None };
    let can_mend = |conflict: &Conflict| !matches!(conflict, Conflict::Dropped | Conflict::Cursor);
    replanning(MOST_PLANS, can_mend, || job.run(&first_base.take().map_or_else(|| keyed_head(dataset), Ok)?, &names))
}

fn keyed_head(dataset: &Dataset) -> Result<Snapshot> {
    match dataset.head()? {
        None => Err(Error::NoDataset(dataset.name().to_owned())),
        Some(head) if head.key_columns().is_empty() => Err(Error::NoKey(dataset.name().to_owned())),
        Some(head) => Ok(head),
    }
}

pub(crate) struct UpdateJob<'a> {
    pub dataset: &'a Dataset,
    pub update: &'a Update,
    pub inputs: Vec<Input>,
    pub runner: &'a Runner,
    pub refused: &'a Refused,
    pub keep_rejects: Option<std::time::Duration>,
}

/// A column that the input names, and its type if it has one.
type Found = (String, Option<ColumnType>);

impl UpdateJob<'_> {
    /// Reads the input as `base` types it, and applies it to the newest version that types it alike.
    pub fn run(&self, base: &Snapshot, detail: &str) -> Result<Summary> {
        let Self { dataset, update, inputs, runner, .. } = self;
        let column = update.action_column.clone().unwrap_or_else(|| ACTION_COLUMN.into());
        if let Some(found) = base.settled_type(&column).filter(|&found| found != ColumnType::TEXT) {
            return Err(Error::WrongType { flag: "--action-column", name: column, needed: "text".into(), found });
        }
        let roles = Roles {
            actions: Some(Actions { column, default: update.action, by_source: update.actions.clone() }),
            ..roles_of(base)
        };
        self.check_headers(&roles)?;
        let request = Request { types: update.types.clone(), max_rejects: update.max_rejects, ..Request::default() };
        let rules = Rules::new(&request, base)?.with_roles(roles.clone());
        let mut known = rules.for_dataset(&[])?;
        type_list_edits(base, &mut known);

        let is_small = inputs.iter().map(|input| input.source.work()).sum::<u64>() <= MOST_INPUT_IN_MEMORY;
        let memory = is_small.then(Memory::default);
        let staging =
            Staging { dataset, memory: memory.as_ref(), options: &update.options, tolerated: update.max_rejects };
        let (outcome, read) = staging.write(inputs, &rules, known, runner)?;
        let names = outcome.columns(inputs, rules.stored_names())?;
        rules.check_names(&names, &[])?;
        if let Some(name) =
            update.action_column.as_ref().filter(|name| outcome.rows() > 0 && !names.contains(&name.as_str()))
        {
            let similar = similar_name(name, names.iter().copied());
            return Err(Error::NoSuchColumn { flag: "--action-column", name: name.clone(), similar });
        }
        check_types(&roles, |name| outcome.inference.column_type(name))?;
        let mut found = found_columns(&names, &roles, &outcome.inference)?;
        let mut notes = outcome.notes(inputs)?;
        // What a mere delete brings along is no reason for a new column.
        if update.action == Action::Delete && !names.iter().any(|name| is_action(name, &roles)) {
            found.retain(|(name, _)| base.column(name).is_some());
        }
        notes.extend(found.iter().filter(|(name, _)| base.column(name).is_none()).map(|(name, _)| Note::NewColumn {
            name: name.clone(),
            similar: similar_name(name, rules.stored_names().filter(|stored| !names.contains(stored))),
        }));

        let clearing = |input: &Input| input.source.column_names().filter(|_| !update.skip_empty);
        let clearing = inputs.iter().map(|input| HashSet::from_iter(clearing(input).into_iter().flatten())).collect();
        let staged = Staged::new(&read.shards, roles, clearing, base, memory.as_ref());
        let mut rejects = Uncommitted { dataset, shards: Vec::new(), rejects: Vec::new() };
        rejects.set_aside(outcome.bad_records(inputs).map(|(_, source, records)| (source, records, None)))?;
        rejects.set_aside(self.refused.iter().map(|(source, records)| (source, &records[..], None)))?;

        for _ in 0..MOST_PLANS {
            let mut transaction = dataset.begin()?;
            transaction.advance(update.advance.as_ref());
            transaction.keep_rejects_for(self.keep_rejects);
            let head = transaction.base().clone();
            check_still_typed_alike(base, &head, &found)?;
            for (name, column_type) in &found {
                transaction.declare_column(name, *column_type, false);
            }
            let columns = columns_after(&head, &found);
            let merge = Merge { staged: &staged, purpose: Purpose::Update, columns: &columns, force: false, runner };
            let operation = Operation::new("update", detail);
            if let Attempt::Won(merged) = merge.commit(Some(&head), &mut transaction, &mut rejects, operation)? {
                let summary = Summary { notes, ..Summary::of_dataset(&head, inputs) };
                return Ok(summary.after_merge(merged, outcome.rows(), outcome.rejected(), runner));
            }
        }
        Err(Conflict::Rows.into())
    }

    /// Where a header lacks part of the key, that is said once rather than of every row.
    fn check_headers(&self, roles: &Roles) -> Result<()> {
        for Input { source, .. } in &self.inputs {
            let Some(names) = source.column_names().filter(|names| !names.is_empty()) else { continue };
            if let Some(name) = roles.key.iter().find(|name| !names.contains(name)) {
                let similar = similar_name(name, names.iter().map(String::as_str));
                return Err(Error::KeyNotInSource { file: source.name().to_owned(), name: name.clone(), similar });
            }
        }
        Ok(())
    }
}

fn is_action(name: &str, roles: &Roles) -> bool {
    roles.actions.as_ref().is_some_and(|actions| actions.column == name)
}

/// Values to add to a list, or remove from it, must fit it.
fn type_list_edits(base: &Snapshot, known: &mut Inference) {
    for column in base.columns() {
        if let Some(list @ ColumnType::List(_)) = known.column_type(&column.name) {
            for name in Staged::edits_of(&column.name) {
                known.set_rule(&name, Rule { constraint: Constraint::Stored(list), is_time: false });
            }
        }
    }
}

/// The dataset's columns that the input's `names` are about, in their order.
fn found_columns(names: &[&str], roles: &Roles, inference: &Inference) -> Result<Vec<Found>> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for &name in names.iter().filter(|name| !is_action(name, roles)) {
        let name = list_edited_by(name).unwrap_or(name);
        if !seen.insert(name) {
            continue;
        }
        let mut joined = inference.column_type(name);
        for edit in Staged::edits_of(name) {
            let Some(offered) = inference.column_type(&edit) else { continue };
            let fitting = joined.map_or(Some(offered), |joined| joined.widen(offered));
            let misfit = || Error::ListEdit { edit, offered, column: joined.filter(|_| fitting.is_none()) };
            joined = Some(fitting.filter(|fitting| matches!(fitting, ColumnType::List(_))).ok_or_else(misfit)?);
        }
        found.push((name.to_owned(), joined));
    }
    Ok(found)
}

/// Fails with a conflict if the input would be read differently for `head` than it was for `base`.
fn check_still_typed_alike(base: &Snapshot, head: &Snapshot, found: &[Found]) -> Result<()> {
    let id = |snapshot: &Snapshot, name: &str| snapshot.column(name).map(|column| column.id);
    let differs = |(name, column_type): &&Found| {
        let is_retyped = ![base.settled_type(name), *column_type].contains(&head.settled_type(name));
        is_retyped || id(base, name).is_some_and(|before| id(head, name) != Some(before))
    };
    let conflict = match found.iter().find(differs) {
        _ if head.uuid() != base.uuid() => Conflict::Dropped,
        _ if roles_of(head) != roles_of(base) => Conflict::Rows,
        Some((name, _)) => Conflict::Column(name.clone()),
        None => return Ok(()),
    };
    Err(conflict.into())
}

fn columns_after(head: &Snapshot, found: &[Found]) -> Vec<Column> {
    let mut columns: Vec<_> = head.source_columns().cloned().collect();
    for (name, column_type) in found {
        match columns.iter_mut().find(|column| column.name == *name) {
            Some(column) => column.column_type = column_type.unwrap_or(column.column_type),
            None => columns.push(Column {
                id: ColumnId(0),
                name: name.clone(),
                column_type: column_type.unwrap_or(ColumnType::TEXT),
                token_index: false,
            }),
        }
    }
    columns
}
