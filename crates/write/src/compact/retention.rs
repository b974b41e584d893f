//! Deletes the rows whose time is older than the dataset keeps.

use chrono::{DateTime, TimeDelta, Utc};
use roaring::RoaringBitmap;
use shardmill_dataset::{Dataset, Operation, Snapshot};
use shardmill_schema::{ColumnType, ScalarType, TimeUnit};
use shardmill_shard::order_keys;

use super::Compacted;
use crate::Result;

/// Returns the version after that. A row without a time never expires, and one that a sync has yet to send
/// waits for that.
pub fn drop_expired(dataset: &Dataset, done: &mut Compacted) -> Result<Snapshot> {
    let mut transaction = dataset.begin()?;
    let base = transaction.base().clone();
    let age = base.retention().and_then(|seconds| TimeDelta::try_seconds(seconds.try_into().ok()?));
    let Some((time, cutoff)) = base.time_column().zip(age.and_then(|age| Utc::now().checked_sub_signed(age))) else {
        return Ok(base);
    };
    let (mut expired_rows, synced) = (0, dataset.synced_version()?);
    for shard in base.shards()? {
        let known = shard.time.filter(|known| known.column == time.id);
        if known.is_some_and(|known| known.range.0 >= first_kept(cutoff, known.column_type)) {
            continue;
        }
        let (view, limit, mut expired) =
            (base.view(&shard), first_kept(cutoff, time.column_type), RoaringBitmap::new());
        for rows in view.live().batches() {
            let times = view.take(&[(time.id, time.column_type)], &rows)?.remove(0);
            let keys = order_keys(&times).unwrap_or_default();
            expired.extend(
                (0..keys.len()).filter(|&index| keys[index] < limit && times.is_valid(index)).map(|index| rows[index]),
            );
        }
        if let Some(synced) = synced.filter(|_| !expired.is_empty()) {
            let changed = base.changed(&shard)?;
            expired = expired.into_iter().filter(|&row| changed[row as usize] <= synced).collect();
        }
        if !expired.is_empty() {
            expired_rows += expired.len();
            transaction.delete_rows(shard.id, expired);
        }
    }
    if expired_rows == 0 {
        return Ok(base);
    }
    let committed = transaction.commit(Operation::new("expire", format!("before {}", cutoff.format("%FT%TZ"))))?;
    done.rows_expired += expired_rows;
    done.version = Some(committed.version());
    Ok(committed)
}

/// The least stored value of this type that is kept. A date is kept until all of its day has expired.
fn first_kept(cutoff: DateTime<Utc>, column_type: ColumnType) -> i64 {
    match column_type {
        ColumnType::Scalar(ScalarType::Date) => cutoff.timestamp().div_euclid(86_400),
        ColumnType::Scalar(ScalarType::Timestamp(TimeUnit::Micros)) => cutoff.timestamp_micros(),
        ColumnType::Scalar(ScalarType::Timestamp(TimeUnit::Nanos)) => cutoff.timestamp_nanos_opt().unwrap_or(i64::MIN),
        _ => i64::MIN,
    }
}
