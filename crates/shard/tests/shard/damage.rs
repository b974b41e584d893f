//! A changed byte is an error that names the file, never a wrong value.

use arrow::array::ArrayRef;
use fastrand::Rng;
use roaring::RoaringBitmap;
use shardmill_shard::{Cache, ColumnRef, Layer, LayerWriter, Result, Seal, ShardView};

use crate::sample;

const ROWS: usize = 40;

fn small_layer(seed: u64) -> (Vec<u8>, Seal) {
    let (mut rng, mut writer) = (Rng::with_seed(seed), LayerWriter::new(Vec::new()));
    for column in sample::columns() {
        let slot = writer.add_column(column.token_index);
        let values = sample::values(&mut rng, &column.name, column.column_type, ROWS);
        writer.append(slot, column.column_type, 0, &values).unwrap();
        writer.cover(slot, (0..ROWS as u32).collect());
    }
    let (bytes, summary) = writer.finish(ROWS as u32).unwrap();
    (bytes, summary.seal)
}

/// What `verify` says, and what a read gives.
fn open(bytes: Vec<u8>, seal: Seal) -> (Result<()>, Result<Vec<ArrayRef>>) {
    let layer = Layer::in_memory("the-file".to_owned(), bytes.into(), seal, Cache::new(1 << 20));
    let columns: Vec<ColumnRef> = sample::columns().iter().map(|column| (column.id, column.column_type)).collect();
    let layers = vec![(layer.clone(), columns.iter().map(|column| column.0).collect())];
    let view = ShardView::new(ROWS as u32, layers, &RoaringBitmap::new());
    (layer.verify(), view.take(&columns, &(0..ROWS as u32).collect::<Vec<_>>()))
}

#[test]
fn every_flipped_byte_is_noticed() {
    let (bytes, seal) = small_layer(3);
    let right = open(bytes.clone(), seal).1.unwrap();
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        let (verified, read) = open(flipped, seal);
        assert!(verified.unwrap_err().to_string().starts_with("the-file is damaged"), "byte {at}");
        match read {
            Ok(arrays) => assert!(arrays == right, "byte {at}"),
            Err(error) => assert!(error.to_string().starts_with("the-file is damaged"), "byte {at}"),
        }
    }
}

#[test]
fn a_cut_or_swapped_file_is_noticed() {
    let (bytes, seal) = small_layer(3);
    for other in [bytes[..bytes.len() - 1].to_vec(), Vec::new(), small_layer(4).0.repeat(3)] {
        assert!(open(other, seal).1.unwrap_err().to_string().starts_with("the-file is damaged"));
    }
}
