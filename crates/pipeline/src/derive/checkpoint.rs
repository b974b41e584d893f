//! Commits what a backfill has computed, whatever has happened to the dataset since it read the inputs.

use std::collections::{HashMap, HashSet};

use shardmill_dataset::{Conflict, Dataset, Definition, Derivation, Fill, Filled, List, Operation, Snapshot, Stage};
use shardmill_shard::{ColumnRef, ShardView, hash_rows};
use shardmill_write::{Runner, upkeep};

use super::Result;
use super::sheet::{Cell, Sheet};

pub(super) struct Checkpoints<'a> {
    pub dataset: &'a Dataset,
    pub name: &'a str,
    /// It is recorded with the first results, so a program that never works leaves nothing behind.
    pub undefined: Option<(&'a Definition, Option<Stage>)>,
}

pub(super) struct Committed {
    pub snapshot: Snapshot,
    /// Compaction has moved rows, so the version that the backfill reads is better given up.
    pub has_moved: bool,
}

impl Checkpoints<'_> {
    /// The newest version, with the definition.
    pub fn head(&self) -> Result<Snapshot> {
        Ok(self.begin()?.preview()?)
    }

    fn begin(&self) -> Result<shardmill_dataset::Transaction> {
        let mut transaction = self.dataset.begin()?;
        if transaction.base().version() == 0 {
            return Err(shardmill_dataset::Error::from(Conflict::Dropped).into());
        }
        if let Some((definition, stage)) = self.undefined {
            transaction.define(self.name, definition.clone(), stage);
        }
        Ok(transaction)
    }

    /// `fill` was computed from `read`.
    pub fn commit(&mut self, read: &Snapshot, mut fill: Fill) -> Result<Committed> {
        let (mut read, mut has_moved) = (read.clone(), false);
        let committed = loop {
            let mut transaction = self.begin()?;
            transaction.fill(fill.clone());
            match transaction.commit(Operation::new("derive", fill.derivation.label())) {
                Err(shardmill_dataset::Error::Conflict(Conflict::Rows)) => {
                    let head = self.head()?;
                    fill.layers = relocate(&read, &head, &fill.derivation, fill.layers)?;
                    (read, has_moved) = (head, true);
                }
                settled => break settled?,
            }
        };
        self.undefined = None;
        // The checkpoint stands, and the next writer's upkeep does what this one could not.
        let _ = upkeep(&committed, &Runner::default());
        Ok(Committed { snapshot: committed, has_moved })
    }
}

fn input_hashes(view: &ShardView, inputs: &[ColumnRef], rows: &[u32]) -> Result<Vec<u128>> {
    let mut hashes = Vec::with_capacity(rows.len());
    for rows in rows.chunks(view.rows_at_a_time(inputs)?) {
        hashes.extend(hash_rows(&view.take(inputs, rows)?));
    }
    hashes.resize(rows.len(), 0);
    Ok(hashes)
}

/// Writes the results for shards that `head` lacks again, for wherever their rows are now, if their inputs are the same.
fn relocate(read: &Snapshot, head: &Snapshot, derivation: &Derivation, layers: Vec<Filled>) -> Result<Vec<Filled>> {
    let now = head.derivations().iter().find(|each| each.continues(derivation));
    let inputs = now.unwrap_or(derivation).input_columns();
    let (mut kept, mut sheet, mut by_id) = (Vec::new(), Sheet::default(), HashMap::new());
    for filled in layers {
        if head.shard(List::Rows, filled.shard.id)?.is_some() {
            kept.push(filled);
            continue;
        }
        let (ids, rows) = (read.identity(&filled.shard)?.ids, Vec::from_iter(&filled.done | &filled.failed));
        let source = sheet.add_written(read, &filled)?;
        for (hash, &row) in input_hashes(&read.view_once(&filled.shard), &inputs, &rows)?.into_iter().zip(&rows) {
            by_id.insert(ids[row as usize], (Cell { source, row }, hash));
        }
    }
    let known: HashSet<_> = read.shards()?.iter().map(|shard| shard.id).collect();
    for shard in head.shards()?.iter().filter(|shard| !known.contains(&shard.id)) {
        let ids = head.identity(shard)?.ids;
        let result_of = |row: u32| by_id.get(&ids[row as usize]);
        let rows: Vec<u32> = shard.live().into_iter().filter(|&row| result_of(row).is_some()).collect();
        let hashes = input_hashes(&head.view_once(shard), &inputs, &rows)?;
        let still_holds = |(&row, hash)| result_of(row).filter(|result| result.1 == hash).map(|result| (row, result.0));
        let (rows, cells): (Vec<_>, Vec<_>) = rows.iter().zip(hashes).filter_map(still_holds).unzip();
        kept.extend(sheet.write(head, shard, &rows, &cells)?);
    }
    Ok(kept)
}
