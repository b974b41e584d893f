//! Derives columns in the order in which they build on each other, and switches to those that are complete.

use std::time::Instant;

use shardmill_dataset::{
    Conflict, Dataset, Definition, Derivation, DeriveError, Evaluator, Operation, Snapshot, Stage,
};
use shardmill_write::Runner;

use super::backfill::{Backfill, Tally};
use super::checkpoint::Checkpoints;
use super::{ColumnReport, Error, Formulas, Outcome, Recipe, Report, Result, Scope};
use crate::{Monitor, Stop};

/// A writer can keep the current column ahead of its candidate. Each round has less to catch up with.
const MOST_ROUNDS: usize = 5;

pub struct Request<'a> {
    pub recipes: &'a [Recipe],
    /// The columns to bring up to date, with all that they build on and that builds on them. Empty for every recipe.
    pub targets: &'a [String],
    pub scope: Scope,
}

/// One column's part in a run.
struct Step<'a> {
    name: String,
    recipe: Option<&'a Recipe>,
    definition: Option<Definition>,
    tally: Tally,
    estimate: Option<f64>,
    waits_for: Option<String>,
}

impl Request<'_> {
    fn recipe(&self, name: &str) -> Option<&Recipe> {
        self.recipes.iter().find(|recipe| recipe.name == name)
    }

    fn is_target(&self, name: &str) -> bool {
        self.targets.iter().any(|target| target == name) || (self.targets.is_empty() && self.recipe(name).is_some())
    }

    /// The names to work on, each after those that it reads.
    fn names(&self, head: &Snapshot) -> Result<Vec<String>> {
        let mut all: Vec<&str> = self.recipes.iter().map(|recipe| recipe.name.as_str()).collect();
        for derivation in head.derivations() {
            all.extend(Some(derivation.name.as_str()).filter(|name| !all.contains(name)));
        }
        if let Some(unknown) = self.targets.iter().find(|target| !all.contains(&target.as_str())) {
            return Err(Error::NoRecipe(unknown.clone()));
        }
        let reads = |reader: &str, other: &str| match self.recipe(reader) {
            Some(recipe) if self.is_target(reader) || named(head, reader).next().is_none() => {
                reader != other && recipe.uses(other)
            }
            _ => named(head, reader).flat_map(Derivation::owners).any(|id| named(head, other).any(|it| it.id == id)),
        };
        let mut wanted: Vec<&str> = all.iter().copied().filter(|name| self.is_target(name)).collect();
        let is_stored = |name: &str| named(head, name).next().is_some();
        let more = |wanted: &[&str], is_linked: &dyn Fn(&str, &str) -> bool| {
            all.iter().copied().find(|name| !wanted.contains(name) && wanted.iter().any(|known| is_linked(name, known)))
        };
        while let Some(reader) = more(&wanted, &|name, known| is_stored(name) && reads(name, known)) {
            wanted.push(reader);
        }
        while let Some(input) = more(&wanted, &|name, known| reads(known, name)) {
            wanted.push(input);
        }
        let mut ordered = Vec::new();
        while let Some(first) = wanted.first() {
            let free = wanted.iter().position(|name| wanted.iter().all(|other| !reads(name, other)));
            let cycle = || shardmill_dataset::Error::from(DeriveError::Cycle((*first).to_owned()));
            let free = free.ok_or_else(cycle)?;
            ordered.push(wanted.remove(free).to_owned());
        }
        Ok(ordered)
    }
}

/// The current derivation of this name and then its candidate, as far as they exist.
fn named<'a>(snapshot: &'a Snapshot, name: &str) -> impl DoubleEndedIterator<Item = &'a Derivation> {
    snapshot.derivations().iter().filter(move |derivation| derivation.name == name)
}

fn head_of(dataset: &Dataset) -> Result<Snapshot> {
    dataset.head()?.ok_or_else(|| Error::NoDataset(dataset.name().to_owned()))
}

pub fn derive(dataset: &Dataset, request: &Request, runner: &Runner, monitor: &Monitor, stop: &Stop) -> Result<Report> {
    let names = request.names(&head_of(dataset)?)?;
    let _claim = dataset.claim_for_writing()?;
    if head_of(dataset)?.derivations().iter().any(|derivation| Formulas.has_changed_meaning(derivation)) {
        // Any commit starts such columns again.
        dataset.begin()?.commit(Operation::new("derive", "recomputed columns whose SQL has changed its meaning"))?;
    }
    let step = |name: String| Step {
        recipe: request.recipe(&name),
        name,
        definition: None,
        tally: Tally::default(),
        estimate: None,
        waits_for: None,
    };
    let mut steps: Vec<_> = names.into_iter().map(step).collect();
    let run = Run { dataset, request, runner, monitor, stop };
    for round in 0..MOST_ROUNDS {
        let before: u64 = steps.iter().map(|step| step.tally.rows).sum();
        for step in &mut steps {
            if !stop.is_requested() {
                run.fill(step, round == 0)?;
                run.switch(step)?;
            }
        }
        steps.iter_mut().filter(|step| step.waits_for.is_some()).try_for_each(|step| run.switch(step))?;
        let has_advanced = steps.iter().map(|step| step.tally.rows).sum::<u64>() > before;
        if !has_advanced || request.scope.is_partial() || steps.iter().all(|step| step.waits_for.is_none()) {
            break;
        }
    }
    let head = head_of(dataset)?;
    let columns = steps.into_iter().filter_map(|step| run.report(step, &head).transpose()).collect::<Result<_>>()?;
    Ok(Report {
        dataset: dataset.name().to_owned(),
        version: head.version(),
        columns,
        was_stopped: stop.is_requested(),
    })
}

struct Run<'a> {
    dataset: &'a Dataset,
    request: &'a Request<'a>,
    runner: &'a Runner,
    monitor: &'a Monitor,
    stop: &'a Stop,
}

impl Run<'_> {
    fn fill(&self, step: &mut Step, is_first_round: bool) -> Result<()> {
        let (head, is_target) = (head_of(self.dataset)?, self.request.is_target(&step.name));
        let (name, stored): (_, Vec<_>) = (step.name.clone(), named(&head, &step.name).collect());
        let mut scope = self.request.scope.clone();
        scope.retry_failed &= is_first_round;
        let mut definitions = Vec::new();
        if let Some(recipe) = step.recipe {
            let definition = step.definition.take().map_or_else(|| recipe.definition(&head), Ok)?;
            let known = stored.iter().rfind(|known| known.is(&name, &definition));
            let stage = match (known.map(|known| known.stage), recipe.options.stage) {
                _ if !is_first_round => None,
                (None, staged) if staged || scope.limit.is_some() => Some(Some(Stage::Staged)),
                (None, _) => Some(None),
                (Some(Stage::Candidate), true) if is_target => Some(Some(Stage::Staged)),
                (Some(Stage::Staged), false) if is_target && scope.limit.is_none() => Some(Some(Stage::Candidate)),
                _ => None,
            };
            if let Some(staged) = stored.iter().find(|other| other.stage == Stage::Staged && known.is_none())
                && scope.limit.is_some()
                && head.coverage(staged)?.pending == 0
            {
                return Err(Error::TrialOverStaged(name));
            }
            // A pipeline file that has gone back to the current definition no longer wants the one in between.
            let is_reverted = known.is_some_and(|known| !known.is_candidate()) && self.request.targets.is_empty();
            if is_reverted && stored.iter().any(|other| other.stage == Stage::Candidate) {
                discard(self.dataset, &name)?;
            }
            // A column that is only in the way is not redefined.
            if is_target || known.is_some() || stored.is_empty() {
                definitions.push((definition.clone(), stage));
                step.definition = Some(definition);
            }
        }
        if definitions.is_empty() {
            step.recipe = None;
            definitions.extend(stored.iter().map(|stored| (stored.definition.clone(), None)));
            definitions.dedup();
        }
        for (definition, stage) in &definitions {
            let started = Instant::now();
            let undefined = stage.map(|stage| (definition, stage));
            let mut backfill = Backfill {
                checkpoints: Checkpoints { dataset: self.dataset, name: &name, undefined },
                definition,
                recipe: step.recipe,
                scope: scope.clone(),
                runner: self.runner,
                monitor: self.monitor,
                stop: self.stop,
                has_moved: false,
                has_left_rows: false,
                tally: std::mem::take(&mut step.tally),
            };
            backfill.run()?;
            step.tally = backfill.tally;
            step.estimate = scope.limit.and_then(|_| step.tally.estimate(1, started.elapsed()));
        }
        Ok(())
    }

    /// The derivation that the step is about.
    fn subject<'s>(&self, step: &Step, head: &'s Snapshot) -> Option<&'s Derivation> {
        let is_meant = |each: &&Derivation| step.definition.as_ref().is_none_or(|own| each.definition.is_same_as(own));
        // While what it follows is only staged, the current column is the one that counts.
        let is_on_trial = |each: &Derivation| {
            each.stage == Stage::Follower
                && head.candidates_tied_to(&each.name).iter().any(|tied| tied.stage == Stage::Staged)
                && self.request.scope.limit.is_none()
                && head.coverage(each).is_ok_and(|coverage| coverage.pending == 0)
        };
        named(head, &step.name).filter(is_meant).rfind(|each| !is_on_trial(each))
    }

    /// Promotes the step's candidate, if it is complete and nothing that it is tied to is staged.
    fn switch(&self, step: &mut Step) -> Result<()> {
        step.waits_for = None;
        let head = head_of(self.dataset)?;
        if self.subject(step, &head).is_none_or(|subject| !subject.is_candidate()) {
            return Ok(());
        }
        let tied = head.candidates_tied_to(&step.name);
        if let Some(staged) = tied.iter().find(|tied| tied.stage == Stage::Staged) {
            let reason = format!("it switches together with {}, which is staged", staged.name);
            step.waits_for = (staged.name != step.name).then_some(reason);
            return Ok(());
        }
        let bounds = tied.iter().filter_map(|tied| self.request.recipe(&tied.name));
        let most_failed = bounds.map(|recipe| recipe.options.max_failed).max().unwrap_or(0);
        match promote(self.dataset, &step.name, most_failed) {
            Err(Error::Dataset(shardmill_dataset::Error::Conflict(Conflict::Incomplete {
                column,
                pending,
                failed,
            }))) => {
                step.waits_for = Some(match pending {
                    0 => {
                        format!("{column} would newly fail in {failed} of its rows; --max-failed {failed} accepts that")
                    }
                    _ => format!("{column} is still pending in {pending} of its rows"),
                });
            }
            // Another machine has switched it.
            Err(Error::Dataset(shardmill_dataset::Error::Derive(DeriveError::NoCandidate(_)))) => {}
            settled => self.monitor.log(format_args!("version {} switches {}", settled?.version(), step.name)),
        }
        Ok(())
    }

    fn report(&self, step: Step, head: &Snapshot) -> Result<Option<ColumnReport>> {
        let Some(subject) = self.subject(&step, head) else { return Ok(None) };
        let coverage = head.coverage(subject)?;
        let outcome = match step.waits_for {
            _ if step.recipe.is_none() && !subject.definition.is_sql() && coverage.pending > 0 => {
                Outcome::NeedsProgram { definition: subject.definition.to_string() }
            }
            _ if !subject.is_candidate() => Outcome::Current,
            Some(reason) => Outcome::Waiting { reason },
            None if subject.stage == Stage::Staged => Outcome::Staged,
            None => Outcome::Waiting { reason: "it was stopped".into() },
        };
        Ok(Some(ColumnReport {
            column: subject.label(),
            outcome,
            rows_computed: step.tally.rows,
            calls: step.tally.calls,
            coverage,
            max_failed: self.request.recipe(&step.name).map_or(0, |recipe| recipe.options.max_failed),
            has_own_failures: head
                .shards()?
                .iter()
                .any(|shard| !shard.states(subject.id).failed.is_subset(&shard.deleted)),
            first_error: step.tally.first_error,
            estimated_seconds: step.estimate.map(|each| each * coverage.pending as f64),
            name: step.name,
        }))
    }
}

/// Makes the candidate of `name` current, together with those that it is tied to.
pub fn promote(dataset: &Dataset, name: &str, most_failed: u64) -> Result<Snapshot> {
    let mut transaction = dataset.begin()?;
    transaction.promote(name, most_failed);
    Ok(transaction.commit(Operation::new("promote", name))?)
}

pub fn discard(dataset: &Dataset, name: &str) -> Result<Snapshot> {
    let mut transaction = dataset.begin()?;
    transaction.discard_candidate(name);
    Ok(transaction.commit(Operation::new("derive", format!("discarded the candidate of {name}")))?)
}

/// The recipes that [`derive`] would work on, each with the reason.
pub fn outdated(snapshot: &Snapshot, recipes: &[Recipe]) -> Result<Vec<(String, String)>> {
    let mut outdated: Vec<(String, String)> = Vec::new();
    let request = Request { recipes, targets: &[], scope: Scope::default() };
    for recipe in request.names(snapshot)?.iter().filter_map(|name| request.recipe(name)) {
        let reason = match outdated.iter().find(|(other, _)| recipe.uses(other)) {
            _ if named(snapshot, &recipe.name).next().is_none() => Some("it is new".to_owned()),
            Some((input, _)) => Some(format!("it is built on {input}")),
            None => why_outdated(snapshot, recipe)?,
        };
        outdated.extend(reason.map(|reason| (recipe.name.clone(), reason)));
    }
    Ok(outdated)
}

fn why_outdated(snapshot: &Snapshot, recipe: &Recipe) -> Result<Option<String>> {
    let definition = recipe.definition(snapshot)?;
    let stored: Vec<_> = named(snapshot, &recipe.name).filter(|stored| stored.is(&recipe.name, &definition)).collect();
    let coverages =
        stored.iter().map(|stored| snapshot.coverage(stored)).collect::<shardmill_dataset::Result<Vec<_>>>()?;
    let pending: u64 = coverages.iter().map(|coverage| coverage.pending).sum();
    let failed = coverages.first().map_or(0, |coverage| coverage.failed);
    let has_rival =
        named(snapshot, &recipe.name).any(|other| other.stage == Stage::Candidate && !stored.contains(&other));
    Ok(match stored.first().map(|stored| stored.stage) {
        None => Some("its definition has changed".into()),
        Some(_) if stored.iter().any(|stored| Formulas.has_changed_meaning(stored)) => {
            Some("its SQL has changed its meaning in this release".into())
        }
        Some(_) if pending > 0 => Some(format!("it is pending in {pending} of its rows")),
        Some(_) if failed > recipe.options.max_failed => Some(format!("it has failed in {failed} of its rows")),
        Some(_) if has_rival => Some("its definition has changed back".into()),
        Some(Stage::Staged) if recipe.options.stage => None,
        Some(Stage::Current) => None,
        Some(_) => Some("its new definition has not been switched to".into()),
    })
}
