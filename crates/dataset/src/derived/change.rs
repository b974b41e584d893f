//! Defining, promoting, renaming and dropping derived columns.

use super::{Definition, Derivation, DerivationId, Stage};
use crate::commit::Next;
use crate::transaction::Alteration;
use crate::{Conflict, Result, Snapshot, Transaction};

#[derive(Debug, thiserror::Error)]
pub enum DeriveError {
    #[error("the dataset already has a column {0:?}; choose another name, or first drop it with `shardmill alter`")]
    NameTaken(String),
    #[error(
        "column {0:?} is derived, so it cannot be given values or a type; leave it out of the source, \
         or drop its definition with `shardmill alter --drop`"
    )]
    Written(String),
    #[error("{field:?} is a field of the derived column {name:?}, which can be renamed or dropped only as a whole")]
    Field { field: String, name: String },
    #[error(
        "the derived column {reader:?} needs column {column:?}, which the dataset would not have; \
         keep that column, or first drop or redefine {reader:?}"
    )]
    InputGone { column: String, reader: String },
    #[error("column {0:?} would be derived from itself; derive it from other columns, or under another name")]
    Cycle(String),
    #[error("column {0:?} has no candidate; `derive --stage` makes one")]
    NoCandidate(String),
    #[error("the candidate of {0:?} only follows that of a column that it is built on; discard that one")]
    Follower(String),
}

pub(crate) enum Change {
    Define { name: String, definition: Definition, stage: Option<Stage> },
    Promote { name: String, most_failed: u64 },
    Discard(String),
}

impl Transaction {
    /// Adds a derived column whose rows are all pending, unless it is there already. If `name` has another current
    /// definition, it is a candidate, in the place of any other. With a `stage` it is that kind of candidate anyway.
    pub fn define(&mut self, name: impl Into<String>, definition: Definition, stage: Option<Stage>) {
        self.derived_changes.push(Change::Define { name: name.into(), definition, stage });
    }

    /// Makes the candidate of `name` current, with all that it is tied to. It is a [`Conflict`] if a row would become
    /// pending by that, or more than `most_failed` rows of a column would fail.
    pub fn promote(&mut self, name: impl Into<String>, most_failed: u64) {
        self.derived_changes.push(Change::Promote { name: name.into(), most_failed });
    }

    pub fn discard_candidate(&mut self, name: impl Into<String>) {
        self.derived_changes.push(Change::Discard(name.into()));
    }
}

impl Snapshot {
    /// The candidate of `name`, and all others that build on it or that it builds on: they are promoted together.
    pub fn candidates_tied_to(&self, name: &str) -> Vec<&Derivation> {
        tied_to(self.derivations(), name)
    }
}

fn tied_to<'a>(derivations: &'a [Derivation], name: &str) -> Vec<&'a Derivation> {
    let candidates = || derivations.iter().filter(|each| each.is_candidate());
    let builds_on = |reader: &Derivation, other: &Derivation| reader.owners().any(|owner| owner == other.id);
    let mut tied: Vec<_> = candidates().filter(|each| each.name == name).collect();
    while let Some(more) = candidates()
        .find(|each| !tied.contains(each) && tied.iter().any(|known| builds_on(known, each) || builds_on(each, known)))
    {
        tied.push(more);
    }
    candidates().filter(|each| tied.contains(each)).collect()
}

impl Next<'_> {
    pub(crate) fn change_derived(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Define { name, definition, stage } => self.define(name, definition, *stage)?,
            Change::Promote { name, most_failed } => self.promote(name, *most_failed)?,
            Change::Discard(name) => match self.remove_derivation(name, true) {
                None => return Err(DeriveError::NoCandidate(name.clone()).into()),
                Some(removed) if removed.stage == Stage::Follower => {
                    return Err(DeriveError::Follower(name.clone()).into());
                }
                Some(_) => {}
            },
        }
        self.bind()
    }

    fn define(&mut self, name: &str, definition: &Definition, stage: Option<Stage>) -> Result<()> {
        let mut is_known = false;
        for known in self.data.derivations.iter_mut().filter(|known| known.is(name, definition)) {
            // It may differ in what does not count, such as the command behind a label.
            known.definition = definition.clone();
            if matches!(known.stage, Stage::Candidate | Stage::Staged) {
                known.stage = stage.unwrap_or(known.stage);
            }
            is_known = true;
        }
        if is_known {
            return Ok(());
        }
        self.remove_derivation(name, true);
        let has_current = self.data.derivations.iter().any(|known| known.name == name);
        let mut new = self.new_derivation(name, Stage::Current, definition.clone());
        let reads_only_a_candidate = new.inputs.iter().any(|input| {
            let mut owners = self.data.derivations.iter().filter(|other| other.suffix_of(&input.name).is_some());
            owners.next().is_some_and(Derivation::is_candidate)
        });
        new.stage =
            stage.unwrap_or(if has_current || reads_only_a_candidate { Stage::Candidate } else { Stage::Current });
        if !has_current {
            self.check_free(&new)?;
        }
        self.data.derivations.push(new);
        Ok(())
    }

    fn check_free(&self, new: &Derivation) -> Result<()> {
        let others = self.data.derivations.iter().filter(|other| other.reserves(&new.name)).map(|other| &other.name);
        match self.columns.keys().filter(|name| new.reserves(name)).chain(others).min() {
            Some(taken) => Err(DeriveError::NameTaken(taken.clone()).into()),
            None => Ok(()),
        }
    }

    fn remove_derivation(&mut self, name: &str, candidate: bool) -> Option<Derivation> {
        let is_it = |each: &Derivation| each.name == name && each.is_candidate() == candidate;
        let removed = self.data.derivations.remove(self.data.derivations.iter().position(is_it)?);
        self.remove_outputs(&removed);
        Some(removed)
    }

    fn promote(&mut self, name: &str, most_failed: u64) -> Result<()> {
        let tied: Vec<_> = tied_to(&self.data.derivations, name).into_iter().cloned().collect();
        if tied.is_empty() {
            return Err(DeriveError::NoCandidate(name.to_owned()).into());
        }
        tied.iter().try_for_each(|candidate| self.check_complete(candidate, most_failed))?;
        for candidate in tied {
            let namesake =
                |(suffix, _): &(String, _)| self.columns.get(&format!("{}{suffix}", candidate.name)).cloned();
            let replaced: Vec<_> = candidate.outputs.iter().map(namesake).collect();
            self.remove_derivation(&candidate.name, false);
            for ((suffix, _), old) in candidate.outputs.iter().zip(replaced).filter_map(|(new, old)| Some((new, old?)))
            {
                self.change_column(&(candidate.label() + suffix), |record| record.succeed(&old));
            }
            self.relabel(candidate.id, |derivation| derivation.stage = Stage::Current);
        }
        Ok(())
    }

    /// A row that is pending under the current definition too does not count, or a busy dataset could never switch.
    fn check_complete(&self, candidate: &Derivation, most_failed: u64) -> Result<()> {
        let derivations = &self.data.derivations;
        let current = derivations.iter().find(|each| each.name == candidate.name && !each.is_candidate());
        let (mut pending, mut failed) = (0, 0);
        for shard in self.data.shards.records.values(self.files)? {
            let new = shard.live_states(candidate.id, derivations);
            let old = current.map(|current| shard.live_states(current.id, derivations));
            pending += old.as_ref().map_or(0, |old| old.done.difference_len(&new.settled()));
            failed += old.map_or(new.failed.len(), |old| new.failed.difference_len(&old.failed));
        }
        if pending > 0 || failed > most_failed {
            return Err(Conflict::Incomplete { column: candidate.name.clone(), pending, failed }.into());
        }
        Ok(())
    }

    /// Changes a derivation's name or stage, and its columns' names with that.
    fn relabel(&mut self, id: DerivationId, change: impl FnOnce(&mut Derivation)) {
        let Some(derivation) = self.data.derivations.iter_mut().find(|each| each.id == id) else { return };
        let before = derivation.clone();
        change(derivation);
        let (label, is_renamed) = (derivation.label(), derivation.name != before.name);
        for (suffix, _) in &before.outputs {
            self.change_column(&(before.label() + suffix), |record| {
                record.former_names.extend(is_renamed.then(|| format!("{}{suffix}", before.name)));
                record.column.name = format!("{label}{suffix}");
            });
        }
    }

    /// Applies an alteration as far as it concerns derived columns. Returns whether that is all of it.
    pub(crate) fn alter_derived(&mut self, name: &str, alteration: &Alteration) -> Result<bool> {
        let owner = self.data.derivations.iter().find(|each| each.reserves(name)).cloned();
        if let Some(owner) = owner.as_ref().filter(|owner| owner.name != name) {
            return Err(DeriveError::Field { field: name.to_owned(), name: owner.name.clone() }.into());
        }
        match (alteration, &owner) {
            (Alteration::Retype(..), Some(_)) => return Err(DeriveError::Written(name.to_owned()).into()),
            (Alteration::Drop(_), Some(_)) => _ = [true, false].map(|stage| self.remove_derivation(name, stage)),
            (Alteration::Rename { to, .. }, _) => {
                if let Some(taken) = self.data.derivations.iter().find(|each| each.reserves(to)) {
                    return Err(DeriveError::NameTaken(taken.name.clone()).into());
                }
                if let Some(owner) = &owner {
                    self.check_free(&Derivation { name: to.clone(), ..owner.clone() })?;
                }
                for input in self.data.derivations.iter_mut().flat_map(|each| &mut each.inputs) {
                    let field = owner.as_ref().and_then(|owner| owner.suffix_of(&input.name));
                    if let Some(suffix) = field.or((input.name == name).then_some("")) {
                        input.name = format!("{to}{suffix}");
                    }
                }
                while let Some(id) = self.data.derivations.iter().find(|each| each.name == name).map(|each| each.id) {
                    self.relabel(id, |derivation| derivation.name.clone_from(to));
                }
            }
            _ => {}
        }
        Ok(owner.is_some())
    }
}
