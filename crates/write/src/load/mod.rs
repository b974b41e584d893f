//! The load job: sources in, one version out.

mod baseline;
mod by_key;
mod commit;
mod intake;
mod plan;
mod recognise;
mod record;
mod retry;
mod rules;
mod staging;
mod summary;
mod transform;

use std::sync::Arc;

pub(crate) use baseline::check_drop;
pub(crate) use commit::Uncommitted;
pub(crate) use intake::Refused;
pub use intake::{Intake, Round};
use plan::{Plan, Planner};
use recognise::{Recognised, recognise};
use record::Recipe;
pub use record::{source_not_among, was_loaded_from};
pub use retry::{Obstacle, Retried, Retry, retry};
pub(crate) use rules::Rules;
pub use rules::similar_name;
use shardmill_dataset::{Advance, Conflict, Dataset, NewShard, Operation, Transaction};
use shardmill_formats::{Assignment, Demand, Location, Opener, ReadOptions, Source, Spool};
use shardmill_schema::ColumnType;
pub(crate) use staging::Staging;
pub use summary::{ColumnInfo, Summary};
pub use transform::{Mapped, Transform, TransformError, TransformedRows};

use crate::keyed::{Journal, check_types};
use crate::read::{Input, Outcome, unpack_large};
use crate::replan::{MOST_PLANS, replanning};
use crate::{Error, Note, Result, Runner, Scan};

/// What to do about earlier loads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Refuse new content at a known path, unless it can be applied by key.
    #[default]
    Add,
    /// Load it as well.
    Append,
    /// Load it instead of that path's earlier rows.
    ReplaceSource,
    /// Make the dataset exactly these sources.
    Replace,
}

#[derive(Clone, Default)]
pub struct Request<'a> {
    pub sources: Vec<Location>,
    pub options: ReadOptions,
    /// The columns that tell rows apart. A dataset keeps its key, so later loads need not name it.
    pub key: Vec<String>,
    /// Of two rows with the same key, the one with the greater value here wins.
    pub order: Option<String>,
    pub time: Option<String>,
    /// The columns that get an index of their words.
    pub text: Vec<String>,
    pub types: Vec<(String, ColumnType)>,
    pub transform: Option<&'a dyn Transform>,
    /// More bad rows than this fail the load.
    pub max_rejects: u64,
    pub mode: Mode,
    /// A replace keeps the updates committed after this version. The default is the newest when the load starts.
    pub as_of: Option<u64>,
    /// A replace may drop more than half the rows.
    pub force: bool,
    /// A bare header may not create the dataset, unless it has a column that this request names.
    pub needs_rows: bool,
    /// Cursors to move with the rows. They stay where they are if nothing is committed.
    pub advance: Option<Advance>,
}

/// Commits all of the sources' new rows as one version, or nothing, and then does the upkeep that is due.
pub fn load(dataset: &Dataset, request: &Request, runner: &Runner) -> Result<Summary> {
    let mut as_of = request.as_of.unwrap_or(0);
    if let Some(head) = (request.mode == Mode::Replace).then(|| dataset.head()).transpose()?.flatten() {
        baseline::check_age(request, &head)?;
        as_of = request.as_of.unwrap_or(head.version());
    }
    let opener = Opener::new(request.options.clone(), Spool::new(std::env::temp_dir()))?;
    let opener = if runner.has_engine() { opener.reading_in_place() } else { opener };
    let sources = runner.map(&request.sources, |location| Ok(opener.open(location)?))?;
    let transform = request.transform.map(|transform| transform.definition().to_owned());
    let load = Load {
        dataset,
        request,
        runner,
        opener,
        sources,
        as_of,
        recipe: Recipe { options: request.options.clone(), transform },
    };
    replanning(MOST_PLANS, new_plan_mends, || load.attempt())
}

/// A load would ask for the same time column again, and whoever gave it cursors must read anew.
fn new_plan_mends(conflict: &Conflict) -> bool {
    !matches!(conflict, Conflict::TimeColumn { .. } | Conflict::Cursor)
}

struct Load<'a> {
    dataset: &'a Dataset,
    request: &'a Request<'a>,
    runner: &'a Runner,
    opener: Opener,
    sources: Vec<Source>,
    recipe: Recipe,
    as_of: u64,
}

/// The rows of a transform, and what reading its input came to.
struct Transformed {
    pieces: Vec<Input>,
    scan: Arc<Scan>,
    survey: Outcome,
}

impl Load<'_> {
    /// Plans the load on the newest version, and carries it out.
    fn attempt(&self) -> Result<Summary> {
        let mut transaction = self.dataset.begin()?;
        transaction.advance(self.request.advance.as_ref());
        let base = transaction.base().clone();
        let replaces = self.request.mode == Mode::Replace;
        let rules = Rules::new(self.request, &base)?;
        let journal = if replaces { baseline::journal(self.as_of, &base, &rules)? } else { Journal::default() };
        if rules.base().is_none() {
            transaction.replace_all();
        }
        if replaces && !base.key_columns().is_empty() {
            transaction.depend_on_all_rows();
        }
        self.check_names_early(&rules)?;

        let found = match replaces {
            true => self.sources.iter().map(|_| Recognised::default()).collect(),
            false => recognise(&self.sources, &mut transaction, self.runner)?,
        };
        let changes_columns = rules.changes_columns();
        let planner = Planner {
            sources: &self.sources,
            mode: self.request.mode,
            recipe: &self.recipe,
            changes_columns,
            is_keyed: !rules.roles.key.is_empty(),
        };
        let mut plan = planner.plan(found, &mut transaction)?;
        if plan.inputs.is_empty() && !plan.removes_sources {
            if replaces || base.version() == 0 {
                return Err(Error::Empty(self.source_names()));
            }
            return Ok(Summary::of_plan(&base, plan));
        }
        unpack_large(&mut plan.inputs, &self.opener, self.runner)?;
        if replaces && rules.base().is_some() {
            baseline::forget_sources(&mut plan, &mut transaction)?;
        }
        self.store(plan, &rules, &journal, transaction)
    }

    /// Reads the planned inputs into the dataset.
    fn store(&self, mut plan: Plan, rules: &Rules, journal: &Journal, mut transaction: Transaction) -> Result<Summary> {
        let base = transaction.base().clone();
        let transformed = self
            .request
            .transform
            .filter(|_| !plan.inputs.is_empty())
            .map(|transform| self.transform(transform, &plan, rules));
        let transformed = transformed.transpose()?;
        let input_names: Vec<&str> =
            transformed.iter().flat_map(|done| done.scan.columns()).map(|(name, _)| name.as_str()).collect();
        let (inputs, options, earlier_rejects) = match &transformed {
            Some(done) => (done.pieces.clone(), ReadOptions::default(), done.survey.rejected()),
            None => (plan.inputs.clone(), self.request.options.clone(), 0),
        };
        let tolerated = self.request.max_rejects - earlier_rejects;
        let staging = Staging { dataset: self.dataset, memory: None, options: &options, tolerated };
        let (outcome, mut files) = staging.write(&inputs, rules, rules.for_dataset(&input_names)?, self.runner)?;

        let columns = outcome.columns(&inputs, rules.stored_names())?;
        if columns.is_empty() && rules.stored_names().next().is_none() {
            let name = if transformed.is_some() { "the transform's result".to_owned() } else { self.source_names() };
            return Err(Error::Empty(name));
        }
        if self.request.needs_rows || outcome.rows() > 0 || rules.stored_names().next().is_some() {
            let Request { key, time, .. } = self.request;
            let named = key.iter().chain(time).map(String::as_str);
            outcome.check_bare_headers(&inputs, |name| {
                rules.stored_names().any(|stored| stored == name) || named.clone().any(|named| named == name)
            })?;
        }
        rules.check_names(&columns, &input_names)?;
        check_types(&rules.roles, |name| outcome.inference.column_type(name))?;
        let dropped = match rules.base() {
            None => {
                let before = base.info().totals.rows;
                check_drop(before.saturating_sub(outcome.rows()), before, self.request.force)?;
                Vec::new()
            }
            Some(_) if self.request.mode == Mode::Replace => {
                baseline::drop_columns(&columns, journal, rules, &mut transaction)
            }
            Some(_) => Vec::new(),
        };
        rules.declare(&columns, &dropped, &outcome.inference, &mut transaction);
        plan.notes.extend(dropped.into_iter().map(Note::DroppedColumn));
        plan.notes
            .extend(transformed.iter().flat_map(|done| done.scan.notes()).cloned().chain(outcome.notes(&inputs)?));
        plan.notes.extend(
            rules
                .time_column()
                .filter(|name| is_all_in_1970(name, &files.shards))
                .map(|name| Note::AllIn1970(name.to_owned())),
        );

        let as_read = transformed.as_ref().map_or(&outcome, |done| &done.survey);
        let digests = commit::digests(&mut plan, &as_read.tallies, self.runner)?;
        let owners = commit::record_sources(&mut plan, &as_read.tallies, &digests, &self.recipe, &mut transaction);
        // A transform's rows have a source only if there is just one that they can have come from.
        let sole_owner = if let [owner] = owners[..] { owner } else { None };
        let owner_of = |input: usize| if transformed.is_some() { sole_owner } else { owners[input] };
        for shard in &mut files.shards {
            shard.sources =
                shard.sources.iter().filter_map(|&(rows, input)| Some((rows, owner_of(input.0)?))).collect();
        }
        // Those of a transform's result come first, so that a source's last reject is its own last line.
        files.set_aside(
            outcome.bad_records(&inputs).map(|(index, source, records)| (source, records, owner_of(index))),
        )?;
        if let Some(Transformed { survey, .. }) = &transformed {
            files.set_aside(
                survey.bad_records(&plan.inputs).map(|(index, source, records)| (source, records, owners[index])),
            )?;
        }

        let names = names_in_brief(plan.inputs.iter().map(|input| input.source.name()));
        let (rows_read, completed) = (as_read.rows() + as_read.rejected(), plan.superseded);
        let summary = Summary::of_plan(&base, plan);
        if rules.roles.key.is_empty() {
            let snapshot = files.commit(transaction, Operation::new("load", names))?;
            return Ok(summary.after_append(&snapshot, rows_read, completed, self.runner));
        }
        let merged = self.merge(rules, (&columns, &outcome.inference), journal, transaction, files, names)?;
        Ok(Summary { rows_read, ..summary.after_merge(merged, outcome.rows(), outcome.rejected(), self.runner) })
    }

    fn transform(&self, transform: &dyn Transform, plan: &Plan, rules: &Rules) -> Result<Transformed> {
        let assignment = Assignment { demand: Demand::TypesOnly, tolerated: self.request.max_rejects, digests: true };
        let (scan, mut survey) =
            Scan::survey(plan.inputs.clone(), &self.request.options, rules.for_transform(), assignment, self.runner)?;
        let scan = Arc::new(scan);
        let pieces = match transform.apply(scan.clone()).map_err(Error::Transform)? {
            TransformedRows::Batches(batches) => transform::spool(batches, &self.opener)?,
            TransformedRows::Mapped(rows) => {
                transform::spool_mapped(rows, &scan, &plan.inputs, &mut survey, self.request.max_rejects)?
            }
        };
        Ok(Transformed { pieces, scan, survey })
    }

    /// Where headers give the columns, a mistyped name is reported before anything is read.
    fn check_names_early(&self, rules: &Rules) -> Result<()> {
        let Request { types, time, text, key, transform, options, .. } = self.request;
        if transform.is_some() || (types.is_empty() && time.is_none() && text.is_empty() && key.is_empty()) {
            return Ok(());
        }
        let Some(names) = self.sources.iter().map(Source::column_names).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let names: Vec<&str> = names.iter().flatten().chain(&options.time_from_name).map(String::as_str).collect();
        if names.is_empty() { Ok(()) } else { rules.check_names(&names, &[]) }
    }

    fn source_names(&self) -> String {
        names_in_brief(self.sources.iter().map(Source::name))
    }
}

fn is_all_in_1970(name: &str, shards: &[NewShard]) -> bool {
    const YEAR_IN_MICROS: i64 = 365 * 86_400_000_000;
    let columns = shards.iter().flat_map(|shard| shard.layer.columns.iter().zip(&shard.layer.summary.columns));
    let mut times = columns.filter(|(other, _)| *other == name).map(|(_, column)| column).peekable();
    let is_in_1970 = |(least, most)| 0 <= least && most < YEAR_IN_MICROS;
    times.peek().is_some()
        && times.all(|column| column.column_type == Some(ColumnType::TIMESTAMP) && column.range.is_some_and(is_in_1970))
}

/// How a version's history names its sources.
pub fn names_in_brief<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 3;
    let others = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).collect::<Vec<_>>().join(", ");
    if others == 0 { shown } else { format!("{shown} and {others} more") }
}
