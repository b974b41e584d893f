//! For which rows of a shard each derived column is done or has failed.

use std::collections::HashMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use shardmill_schema::ColumnId;

use super::{Derivation, DerivationId, ERROR_SUFFIX};
use crate::shard::base64_bitmap;
use crate::{Result, ShardRecord, Snapshot};

/// A row that is in neither set is pending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowStates {
    pub of: DerivationId,
    #[serde(with = "base64_bitmap")]
    pub done: RoaringBitmap,
    #[serde(default, skip_serializing_if = "RoaringBitmap::is_empty", with = "base64_bitmap")]
    pub failed: RoaringBitmap,
}

impl RowStates {
    pub fn new(of: DerivationId) -> Self {
        Self { of, done: RoaringBitmap::new(), failed: RoaringBitmap::new() }
    }

    pub fn make_pending(&mut self, rows: &RoaringBitmap) {
        self.done -= rows;
        self.failed -= rows;
    }

    /// The rows that are not pending.
    pub fn settled(&self) -> RoaringBitmap {
        &self.done | &self.failed
    }
}

/// How far a derived column has come. Rows are live ones; one whose input has failed counts as failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Coverage {
    pub shards: u64,
    /// Those without a pending row.
    pub shards_done: u64,
    pub done: u64,
    pub pending: u64,
    pub failed: u64,
}

impl ShardRecord {
    pub fn states(&self, of: DerivationId) -> RowStates {
        self.derived.iter().find(|states| states.of == of).cloned().unwrap_or_else(|| RowStates::new(of))
    }

    pub(crate) fn states_mut(&mut self, of: DerivationId) -> &mut RowStates {
        let position = self.derived.iter().position(|states| states.of == of).unwrap_or_else(|| {
            self.derived.push(RowStates::new(of));
            self.derived.len() - 1
        });
        &mut self.derived[position]
    }

    /// Makes pending whatever is built on a row that is not done, and forgets derivations that are gone.
    pub(crate) fn settle(&mut self, derivations: &[Derivation]) {
        self.derived.retain(|states| derivations.iter().any(|derivation| derivation.id == states.of));
        for derivation in derivations {
            for owner in derivation.owners() {
                let (ready, states) = (self.states(owner).done, self.states_mut(derivation.id));
                states.done &= &ready;
                states.failed &= ready;
            }
        }
        self.derived.retain(|states| !states.done.is_empty() || !states.failed.is_empty());
        self.derived.sort_by_key(|states| states.of);
        self.derived.iter_mut().for_each(|states| _ = (states.done.optimize(), states.failed.optimize()));
    }

    /// For each derived column that a layer holds, the live rows in which that must not be seen.
    pub(crate) fn blanks(&self, derivations: &[Derivation]) -> Vec<(ColumnId, RoaringBitmap)> {
        let mut blanks = Vec::new();
        for derivation in derivations {
            let states = self.states(derivation.id);
            for (suffix, id) in &derivation.outputs {
                let rows = self.live() - if suffix == ERROR_SUFFIX { &states.failed } else { &states.done };
                if !rows.is_empty() && self.layers.iter().any(|layer| layer.holds(*id)) {
                    blanks.push((*id, rows));
                }
            }
        }
        blanks
    }

    /// The pending rows whose inputs are all there.
    pub fn ready_for(&self, derivation: &Derivation) -> RoaringBitmap {
        let pending = self.live() - self.states(derivation.id).settled();
        derivation.owners().fold(pending, |rows, owner| rows & self.states(owner).done)
    }

    /// The live rows' states, with those failed whose input has. `derivations` are all of the version.
    pub(crate) fn live_states(&self, of: DerivationId, derivations: &[Derivation]) -> RowStates {
        let mut failed: HashMap<DerivationId, RoaringBitmap> = HashMap::new();
        for derivation in derivations.iter().filter(|_| self.derived.iter().any(|states| !states.failed.is_empty())) {
            let own = self.states(derivation.id).failed;
            let all = derivation.owners().filter_map(|owner| failed.get(&owner)).fold(own, |all, more| all | more);
            failed.insert(derivation.id, all);
        }
        let failed = failed.remove(&of).unwrap_or_default();
        RowStates { of, done: self.states(of).done - &self.deleted, failed: failed - &self.deleted }
    }
}

impl Snapshot {
    /// Each comes after those that it is built on.
    pub fn derivations(&self) -> &[Derivation] {
        &self.entry().data.derivations
    }

    /// What derives this column, if anything does.
    pub fn derivation_of(&self, column: ColumnId) -> Option<&Derivation> {
        self.derivations().iter().find(|derivation| derivation.outputs.iter().any(|(_, id)| *id == column))
    }

    pub fn derivation(&self, id: DerivationId) -> Option<&Derivation> {
        self.derivations().iter().find(|derivation| derivation.id == id)
    }

    pub fn coverage(&self, derivation: &Derivation) -> Result<Coverage> {
        Ok(self.coverage_among(derivation, &self.shards()?))
    }

    pub fn coverage_among(&self, derivation: &Derivation, shards: &[std::sync::Arc<ShardRecord>]) -> Coverage {
        let mut coverage = Coverage::default();
        for shard in shards {
            let states = shard.live_states(derivation.id, self.derivations());
            let pending = shard.live_rows() - states.settled().len();
            coverage.shards += 1;
            coverage.shards_done += u64::from(pending == 0);
            coverage.done += states.done.len();
            coverage.failed += states.failed.len();
            coverage.pending += pending;
        }
        coverage
    }
}
