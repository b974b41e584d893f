//! Makes dataset `t` of very many full shards, for `bench/run.py --jobs scale`: `large_log FOLDER SHARDS`.
//!
//! Each shard has a source and a file name of its own, but those of one day are hard links to one small layer.
//! It prints the seconds that the one commit of them all took.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Int64Array, TimestampMicrosecondArray};
use shardmill_dataset::{Catalog, Dataset, NewLayer, NewShard, NewSource, Operation};
use shardmill_schema::{ColumnType, MAX_SHARD_ROWS};
use shardmill_shard::{BLOCK_ROWS, LayerWriter};
use shardmill_store::Folder;
use uuid::Uuid;

const SHARDS_A_DAY: usize = 1000;
/// 2026-03-01.
const FIRST_SECOND: i64 = 1_772_323_200;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, shards] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: large_log FOLDER SHARDS".into());
    };
    let (folder, shards) = (PathBuf::from(folder), shards.parse::<usize>()?);
    let dataset = Catalog::new(Arc::new(Folder::new(&folder)), 0).dataset("t")?;
    let mut transaction = dataset.begin()?;
    transaction.set_time_column("time");
    for day in 0..shards.div_ceil(SHARDS_A_DAY) {
        let layer = write_day(&dataset, day as i64)?;
        for host in 0..SHARDS_A_DAY.min(shards - day * SHARDS_A_DAY) {
            let file = format!("layers/{}.layer", Uuid::now_v7().simple());
            fs::hard_link(folder.join("t").join(&layer.file), folder.join("t").join(&file))?;
            let name = format!("s3://logs/day-{day}/host-{host}.csv");
            let keys = vec![format!("path:{name}"), format!("head:{:016x}", fastrand::u64(..))];
            let source = transaction.put_source(NewSource { continues: None, name, keys, detail: Default::default() });
            let (rows, layer) = (MAX_SHARD_ROWS, NewLayer { file, ..layer.clone() });
            transaction.add_shard(NewShard { rows, layer, sources: vec![(rows, source)] });
        }
        dataset.discard_layer(&layer.file)?;
    }
    let started = Instant::now();
    transaction.commit(Operation::new("load", "a synthetic log"))?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}

/// A block of rows every ten minutes. The first row of each has status 500, and `day` counts from 0.
fn write_day(dataset: &Dataset, day: i64) -> Result<NewLayer, Box<dyn Error>> {
    let mut writer = LayerWriter::new(dataset.create_layer()?);
    let slots = [(); 3].map(|()| writer.add_column(false));
    let statuses = Int64Array::from_iter_values((0..BLOCK_ROWS).map(|row| if row == 0 { 500 } else { 200 }));
    for (block, first) in (0..).zip((0..MAX_SHARD_ROWS).step_by(BLOCK_ROWS)) {
        let micros = (FIRST_SECOND + day * 86_400 + block * 600) * 1_000_000;
        writer.append(
            slots[0],
            ColumnType::TIMESTAMP,
            first,
            &TimestampMicrosecondArray::from_value(micros, BLOCK_ROWS),
        )?;
        writer.append(slots[1], ColumnType::INTEGER, first, &Int64Array::from_value(day, BLOCK_ROWS))?;
        writer.append(slots[2], ColumnType::INTEGER, first, &statuses)?;
    }
    let (upload, summary) = writer.finish(MAX_SHARD_ROWS)?;
    Ok(NewLayer { file: upload.finish()?, summary, columns: ["time", "day", "status"].map(str::to_owned).into() })
}
