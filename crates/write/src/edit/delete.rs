//! Deletes the rows that a caller picks.

use roaring::RoaringBitmap;
use shardmill_dataset::{Dataset, NewLayer, NewShard, Operation, ShardRecord, Snapshot, Transaction};
use shardmill_schema::Column;
use shardmill_shard::{LayerWriter, hash_keys};

use super::{Edited, edit};
use crate::{Error, Result};

/// Deletes the live rows that `pick` gives for each of [`Snapshot::shards`]. It is asked again if another writer
/// changes any row meanwhile. The caller runs [`crate::upkeep`] afterwards.
pub fn delete<E: From<Error>>(
    dataset: &Dataset,
    detail: &str,
    mut pick: impl FnMut(&Snapshot) -> std::result::Result<Vec<RoaringBitmap>, E>,
) -> std::result::Result<Edited, E> {
    edit(dataset, Operation::new("delete", detail), |transaction, layers| {
        let picked = pick(transaction.base())?;
        Ok(plan(transaction, picked, layers)?)
    })
}

fn plan(transaction: &mut Transaction, picked: Vec<RoaringBitmap>, layers: &mut Vec<String>) -> Result<bool> {
    let (base, any) = (transaction.base().clone(), picked.iter().any(|rows| !rows.is_empty()));
    transaction.depend_on_all_rows();
    for (shard, rows) in base.shards()?.iter().zip(picked).filter(|(_, rows)| !rows.is_empty()) {
        if let Some(order) = base.order_column() {
            let tombstones = tombstones(&base, shard, &rows, order)?;
            layers.push(tombstones.layer.file.clone());
            transaction.add_tombstones(tombstones);
        }
        transaction.delete_rows(shard.id, rows);
    }
    Ok(any)
}

/// Each row's key and ordering value, so that an older change that arrives late does not bring the row back.
fn tombstones(base: &Snapshot, shard: &ShardRecord, rows: &RoaringBitmap, order: &Column) -> Result<NewShard> {
    let columns: Vec<_> = [order].into_iter().chain(base.key_columns()).map(|c| (c.id, c.column_type)).collect();
    let values = base.view(shard).take(&columns, &rows.iter().collect::<Vec<_>>())?;
    let mut writer = LayerWriter::new(base.dataset().create_layer()?);
    let slot = writer.add_column(false);
    writer.append(slot, order.column_type, 0, &values[0])?;
    writer.index_keys(&hash_keys(&values[1..]));
    let (upload, summary) = writer.finish(rows.len() as u32)?;
    let layer = NewLayer { file: upload.finish()?, summary, columns: vec![order.name.clone()] };
    Ok(NewShard { rows: rows.len() as u32, layer, sources: Vec::new() })
}
