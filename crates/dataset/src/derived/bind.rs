//! Ties definitions to the columns of the version being made, and starts again those whose inputs are others now.

use std::collections::HashMap;

use super::{Definition, Derivation, DerivationId, DeriveError, ERROR_SUFFIX, Evaluator, Input, SQL_VERSION, Stage};
use crate::Result;
use crate::commit::Next;

impl Next<'_> {
    /// One that has no columns and is bound to none yet.
    pub(super) fn new_derivation(&mut self, name: &str, stage: Stage, definition: Definition) -> Derivation {
        let unbound = |name: &String| Input { alias: name.clone(), name: name.clone(), column: None, owner: None };
        let inputs = definition.columns().map(unbound).collect();
        Derivation { id: self.new_id(), name: name.to_owned(), stage, definition, inputs, outputs: Vec::new() }
    }

    fn new_id(&mut self) -> DerivationId {
        self.ids.derivation += 1;
        DerivationId(self.ids.derivation - 1)
    }

    /// Computes anew each column whose SQL has changed its meaning, so that no commit mixes old and new values.
    pub(crate) fn upgrade_sql_version(&mut self, evaluator: &dyn Evaluator) -> Result<()> {
        let mut derivations = std::mem::take(&mut self.data.derivations);
        for derivation in derivations.iter_mut().filter(|each| each.definition.sql_version < SQL_VERSION) {
            if evaluator.has_changed_meaning(derivation) {
                self.start_again(derivation)?;
            }
            derivation.definition.sql_version = SQL_VERSION;
        }
        self.data.derivations = derivations;
        Ok(())
    }

    pub(crate) fn bind(&mut self) -> Result<()> {
        let mut waiting = in_order(std::mem::take(&mut self.data.derivations))?;
        waiting.reverse();
        while let Some(mut derivation) = waiting.pop() {
            let needs_follower = self.reads_a_candidate(&derivation);
            if derivation.stage == Stage::Follower && !needs_follower {
                self.remove_outputs(&derivation);
                continue;
            }
            let has_candidate = waiting.last().is_some_and(|next| next.name == derivation.name);
            if derivation.stage == Stage::Current && needs_follower && !has_candidate {
                let (id, outputs) = (self.new_id(), Vec::new());
                waiting.push(Derivation { id, stage: Stage::Follower, outputs, ..derivation.clone() });
            }
            let inputs: Vec<_> =
                derivation.inputs.iter().map(|input| self.resolve(&derivation, input)).collect::<Result<_>>()?;
            // An expression's type follows from those of its inputs, so even a first value starts it again.
            let is_sql = derivation.definition.is_sql();
            let holds = |(old, new): (&Input, &Input)| if is_sql { old == new } else { old.carries_over_to(new) };
            let has_columns = derivation.outputs.iter().all(|(suffix, id)| {
                self.columns.get(&(derivation.label() + suffix)).is_some_and(|record| record.column.id == *id)
            });
            if derivation.outputs.is_empty() {
                self.add_outputs(&mut derivation, &["".into(), ERROR_SUFFIX.into()])?;
            } else if !has_columns || !derivation.inputs.iter().zip(&inputs).all(holds) {
                self.start_again(&mut derivation)?;
            }
            self.data.derivations.push(Derivation { inputs, ..derivation });
        }
        Ok(())
    }

    fn reads_a_candidate(&self, derivation: &Derivation) -> bool {
        let candidates = || self.data.derivations.iter().filter(|other| other.is_candidate());
        derivation.inputs.iter().any(|input| candidates().any(|other| other.suffix_of(&input.name).is_some()))
    }

    /// A candidate reads the candidates of its inputs, where they have one.
    fn resolve(&self, reader: &Derivation, input: &Input) -> Result<Input> {
        let may_read = |owner: &&Derivation| reader.is_candidate() || !owner.is_candidate();
        let mut owners = self.data.derivations.iter().rev().filter(may_read);
        let owner = owners.find_map(|owner| Some((owner, owner.suffix_of(&input.name)?)));
        let record = self.columns.get(&owner.map_or(input.name.clone(), |(owner, suffix)| owner.label() + suffix));
        let is_hidden = || self.data.derivations.iter().any(|other| other.reserves(&input.name));
        if owner.is_none() && (record.is_none() || is_hidden()) {
            return Err(DeriveError::InputGone { column: input.name.clone(), reader: reader.name.clone() }.into());
        }
        let column =
            record.filter(|record| !record.untyped).map(|record| (record.column.id, record.column.column_type));
        Ok(Input { column, owner: owner.map(|(owner, _)| owner.id), ..input.clone() })
    }

    /// Gives it empty columns in the places of its present ones.
    fn start_again(&mut self, derivation: &mut Derivation) -> Result<()> {
        let label = derivation.label();
        let suffixes: Vec<_> = derivation.outputs.iter().map(|(suffix, _)| suffix.clone()).collect();
        let old: Vec<_> =
            suffixes.iter().map(|suffix| self.columns.get(&format!("{label}{suffix}")).cloned()).collect();
        self.remove_outputs(derivation);
        derivation.outputs.clear();
        self.add_outputs(derivation, &suffixes)?;
        for old in old.into_iter().flatten() {
            self.change_column(&old.column.name, |record| record.succeed(&old));
        }
        derivation.id = self.new_id();
        self.started_again.insert(derivation.id);
        Ok(())
    }

    /// Makes sure that it has a column for each of `suffixes`.
    pub(super) fn add_outputs(&mut self, derivation: &mut Derivation, suffixes: &[String]) -> Result<()> {
        for suffix in suffixes {
            if derivation.outputs.iter().all(|(known, _)| known != suffix) {
                let record = self.join_column(&(derivation.label() + suffix), None)?.clone();
                derivation.outputs.push((suffix.clone(), record.column.id));
                self.data.columns.insert(record.column.id, record);
            }
        }
        Ok(())
    }

    pub(super) fn remove_outputs(&mut self, derivation: &Derivation) {
        derivation.outputs.iter().for_each(|(suffix, _)| self.remove_column(&(derivation.label() + suffix)));
    }
}

/// Each after all that it reads, and a candidate right after the current one of its name.
fn in_order(mut derivations: Vec<Derivation>) -> Result<Vec<Derivation>> {
    let mut depths: HashMap<String, usize> = derivations.iter().map(|each| (each.name.clone(), 0)).collect();
    let reads = |reader: &Derivation, other: &Derivation| {
        reader.inputs.iter().any(|input| other.suffix_of(&input.name).is_some())
    };
    let too_shallow = |depths: &HashMap<String, usize>| {
        let mut pairs = derivations.iter().flat_map(|reader| derivations.iter().map(move |other| (reader, other)));
        pairs.find(|(reader, other)| depths[&reader.name] <= depths[&other.name] && reads(reader, other))
    };
    while let Some((reader, other)) = too_shallow(&depths) {
        if depths[&other.name] > derivations.len() {
            return Err(DeriveError::Cycle(reader.name.clone()).into());
        }
        depths.insert(reader.name.clone(), depths[&other.name] + 1);
    }
    derivations.sort_by_cached_key(|each| (depths[&each.name], each.name.clone(), each.stage));
    Ok(derivations)
}
