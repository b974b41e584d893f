//! Commits computed values, and makes rows pending again when their inputs change.

use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use shardmill_schema::ColumnId;
use shardmill_shard::{ColumnRef, LayerWriter, hash_rows};

use super::{Derivation, ERROR_SUFFIX};
use crate::commit::Next;
use crate::files::Files;
use crate::{Conflict, LayerRecord, NewLayer, Result, ShardRecord, Snapshot, Transaction};

/// Values for some rows of one shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filled {
    /// As it was when the inputs were read.
    pub shard: Arc<ShardRecord>,
    /// Its slots are named as [`Derivation::outputs`] are, and each speaks for all of `covered`.
    pub layer: NewLayer,
    pub covered: RoaringBitmap,
    pub done: RoaringBitmap,
    pub failed: RoaringBitmap,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fill {
    /// As it was when the inputs were read.
    pub derivation: Derivation,
    pub layers: Vec<Filled>,
}

/// Computes SQL columns inside a commit. Without one, their rows stay pending.
pub trait Evaluator: Send + Sync {
    /// Whether the SQL of a derivation may give other values now than in the version of SQL that computed them.
    fn has_changed_meaning(&self, derivation: &Derivation) -> bool;

    /// `snapshot` is the version being made, which is not in the log yet.
    fn fill(
        &self,
        snapshot: &Snapshot,
        derivation: &Derivation,
        rows: Vec<(Arc<ShardRecord>, RoaringBitmap)>,
    ) -> std::result::Result<Vec<Filled>, Box<dyn std::error::Error + Send + Sync>>;
}

impl Transaction {
    /// Rows whose inputs have changed since they were read stay pending. It is a [`Conflict`] only if a shard is gone,
    /// or the derivation is.
    pub fn fill(&mut self, fill: Fill) {
        self.fills.push(fill);
    }
}

/// Those of `rows` in which one of `inputs` has another value in `after` than in `before`.
fn differing(
    files: &Files,
    [before, after]: [&ShardRecord; 2],
    inputs: &[ColumnRef],
    rows: &RoaringBitmap,
) -> Result<RoaringBitmap> {
    let relevant = |shard: &ShardRecord| -> Vec<LayerRecord> {
        shard.layers.iter().filter(|layer| inputs.iter().any(|input| layer.holds(input.0))).cloned().collect()
    };
    let (old, new) = (relevant(before), relevant(after));
    let shared = old.iter().zip(&new).take_while(|(old, new)| old.file == new.file).count();
    let mut differing = RoaringBitmap::new();
    if rows.is_empty() || shared == old.len().max(new.len()) {
        return Ok(differing);
    }
    let others = ShardRecord { layers: [&old[shared..], &new[shared..]].concat(), ..after.clone() };
    let patched = others.view(files, &[], None).patched_rows(0)?;
    let is_input = |column: &ColumnId| inputs.iter().any(|input| input.0 == *column);
    let suspects = patched.iter().filter(|(column, _)| is_input(column)).flat_map(|(_, patched)| patched & rows);
    let suspects = Vec::from_iter(suspects.collect::<RoaringBitmap>());
    let (before, after) = (before.view(files, &[], None), after.view(files, &[], None));
    for rows in suspects.chunks(after.rows_at_a_time(inputs)?) {
        let (old, new) = (hash_rows(&before.take(inputs, rows)?), hash_rows(&after.take(inputs, rows)?));
        differing
            .extend(rows.iter().zip(old.iter().zip(&new)).filter(|(_, (old, new))| old != new).map(|(row, _)| row));
    }
    Ok(differing)
}

impl Next<'_> {
    /// `after` is `before` with a patch.
    pub(crate) fn unsettle(&mut self, before: &ShardRecord, after: &mut ShardRecord) -> Result<()> {
        for derivation in &self.data.derivations {
            let settled = after.states(derivation.id).settled();
            let stale = differing(self.files, [before, after], &derivation.input_columns(), &settled)?;
            after.states_mut(derivation.id).make_pending(&stale);
            *self.touched.entry(after.id).or_default() |= stale;
        }
        after.settle(&self.data.derivations);
        Ok(())
    }

    pub(crate) fn fill(&mut self, fill: &Fill) -> Result<()> {
        let derivations = &self.data.derivations;
        let Some(position) = derivations.iter().position(|each| each.continues(&fill.derivation)) else {
            return Err(Conflict::Definition(fill.derivation.name.clone()).into());
        };
        let derivation = self.give_columns(position, &fill.layers)?;
        for filled in &fill.layers {
            let listed = self.find_shard(&filled.shard)?.ok_or(Conflict::Rows)?;
            let mut shard = ShardRecord::clone(&listed);
            let computed = &filled.done | &filled.failed;
            let stale = differing(self.files, [&filled.shard, &shard], &derivation.input_columns(), &computed)?;
            let layers = self.layers_of(&derivation, filled, &shard)?;
            shard.layers.extend(layers);
            let readers = self.data.derivations.iter().filter(|each| each.owners().any(|owner| owner == derivation.id));
            for each in readers.chain([&derivation]) {
                shard.states_mut(each.id).make_pending(&filled.covered);
            }
            let states = shard.states_mut(derivation.id);
            states.done |= &filled.done - &stale;
            states.failed |= &filled.failed - stale;
            shard.settle(&self.data.derivations);
            *self.touched.entry(shard.id).or_default() |= &filled.covered;
            self.data.shards.change(&listed, |listed| *listed = shard);
        }
        Ok(())
    }

    /// Adds and widens the columns of the derivation at `position` so that they take these layers, and returns it.
    fn give_columns(&mut self, position: usize, layers: &[Filled]) -> Result<Derivation> {
        let mut derivation = self.data.derivations[position].clone();
        let label = derivation.label();
        layers.iter().try_for_each(|filled| self.add_outputs(&mut derivation, &filled.layer.columns))?;
        let slots = layers.iter().flat_map(|filled| filled.layer.columns.iter().zip(&filled.layer.summary.columns));
        self.join_slots(&[], slots.map(|(suffix, slot)| (format!("{label}{suffix}"), slot)).collect())?;
        // The plain column only held the name until the values turned out to be objects.
        let has_fields = derivation.outputs.iter().any(|(suffix, _)| suffix.starts_with('.'));
        if has_fields && self.columns.get(&label).is_some_and(|record| record.untyped) {
            derivation.outputs.retain(|(suffix, _)| !suffix.is_empty());
            self.remove_column(&label);
        }
        self.data.derivations[position] = derivation.clone();
        self.bind()?;
        Ok(derivation)
    }

    /// The layer itself and, if the shard has values in a field that it lacks, one that makes those NULL.
    fn layers_of(&self, derivation: &Derivation, filled: &Filled, shard: &ShardRecord) -> Result<Vec<LayerRecord>> {
        let id_of = |suffix: &String| derivation.outputs.iter().find(|(known, _)| known == suffix).map(|(_, id)| *id);
        let record = |file: String, seal, ids: Vec<ColumnId>| LayerRecord {
            is_derived: true,
            ..LayerRecord::new(file, seal, self.version, &ids)
        };
        // A slot without a column has no values. It gets an id that no column will have.
        let ids = filled.layer.columns.iter().map(|suffix| id_of(suffix).unwrap_or(ColumnId(u32::MAX - 4))).collect();
        let mut layers = vec![record(filled.layer.file.clone(), filled.layer.summary.seal, ids)];
        let is_lacking = |(suffix, id): &&(String, ColumnId)| {
            suffix != ERROR_SUFFIX
                && !filled.layer.columns.contains(suffix)
                && shard.layers.iter().any(|layer| layer.holds(*id))
        };
        let lacking: Vec<_> = derivation.outputs.iter().filter(is_lacking).map(|(_, id)| *id).collect();
        if !lacking.is_empty() {
            let mut writer = LayerWriter::new(self.files.create_layer()?);
            for _ in &lacking {
                let slot = writer.add_column(false);
                writer.cover(slot, filled.covered.clone());
            }
            let (upload, summary) = writer.finish(shard.rows)?;
            layers.push(record(upload.finish()?, summary.seal, lacking));
        }
        Ok(layers)
    }

    /// A shard that this commit adds had another id in an earlier try at it.
    fn find_shard(&self, wanted: &ShardRecord) -> Result<Option<Arc<ShardRecord>>> {
        let file = &wanted.layers[0].file;
        let id = self.added.get(file).unwrap_or(&wanted.id);
        Ok(self.data.shards.records.get(self.files, id)?.filter(|shard| shard.layers[0].file == *file))
    }

    /// Computes the SQL columns of the rows that this commit made pending. What is computed is kept in `computed`, so
    /// that a large commit which loses the race to a small one has little to do again.
    pub(crate) fn keep_formulas_current(&mut self, formulas: &dyn Evaluator, computed: &mut Vec<Fill>) -> Result<()> {
        // A fill may start later derivations again, but never moves them.
        for position in 0..self.data.derivations.len() {
            let derivation = self.data.derivations[position].clone();
            if !derivation.definition.is_sql() {
                continue;
            }
            for earlier in computed.iter().filter(|earlier| derivation.continues(&earlier.derivation)) {
                let mut layers = Vec::new();
                for filled in earlier.layers.iter().filter(|_| earlier.derivation.inputs == derivation.inputs) {
                    layers.extend(self.find_shard(&filled.shard)?.map(|_| filled.clone()));
                }
                self.fill(&Fill { derivation: derivation.clone(), layers })?;
            }
            let rows = self.due_for(&derivation)?;
            if !rows.is_empty() {
                let layers = formulas.fill(&self.preview()?, &derivation, rows).map_err(crate::Error::Formula)?;
                let fill = Fill { derivation, layers };
                self.fill(&fill)?;
                computed.push(fill);
            }
        }
        Ok(())
    }

    /// Rows that were pending before are left to the backfill that is at work on them.
    fn due_for(&self, derivation: &Derivation) -> Result<Vec<(Arc<ShardRecord>, RoaringBitmap)>> {
        let records = &self.data.shards.records;
        let mut due = Vec::new();
        if self.started_again.contains(&derivation.id) {
            due.extend(
                records.values(self.files)?.into_iter().map(|shard| (shard.clone(), shard.ready_for(derivation))),
            );
        } else {
            for (id, rows) in self.touched.iter().filter(|(_, rows)| !rows.is_empty()) {
                due.extend(
                    records.get(self.files, id)?.map(|shard| (shard.clone(), shard.ready_for(derivation) & rows)),
                );
            }
        }
        due.retain(|(_, rows)| !rows.is_empty());
        Ok(due)
    }
}
