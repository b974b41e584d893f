//! Each encoding is chosen where it should be, as seen in the bytes stored.

use arrow::array::{Array, Float64Array, Int64Array, StringViewArray};
use fastrand::Rng;
use shardmill_schema::{ColumnType, MAX_SHARD_ROWS};
use shardmill_shard::LayerWriter;

const ROWS: usize = 50_000;

fn bits_per_row(ty: ColumnType, values: &dyn Array) -> f64 {
    let mut writer = LayerWriter::new(Vec::new());
    let slot = writer.add_column(false);
    writer.append(slot, ty, 0, values).unwrap();
    writer.finish(ROWS as u32).unwrap().0.len() as f64 * 8.0 / ROWS as f64
}

#[test]
fn numbers_take_the_bits_of_their_information() {
    let mut rng = Rng::with_seed(1);
    let mut integers = |value: fn(&mut Rng, i64) -> i64| {
        bits_per_row(
            ColumnType::INTEGER,
            &Int64Array::from_iter_values((0..ROWS as i64).map(|row| value(&mut rng, row))),
        )
    };
    assert!(integers(|_, row| 1_000_000 + row) < 0.2, "a counter");
    assert!(integers(|rng, _| rng.i64(0..256) * 1_000_000) < 8.3, "a common factor");
    assert!(integers(|rng, _| [7, 1 << 20, 1 << 50, -3][rng.usize(..4)]) < 2.5, "few values far apart");
    let prices = (0..ROWS).map(|row| if row % 1000 == 0 { f64::NAN } else { rng.i64(0..60_000) as f64 / 100.0 });
    assert!(bits_per_row(ColumnType::FLOAT, &Float64Array::from_iter_values(prices)) < 16.5, "prices");
}

#[test]
fn hexadecimal_ids_take_their_bytes() {
    let mut rng = Rng::with_seed(1);
    let ids = StringViewArray::from_iter_values((0..ROWS).map(|_| format!("{:032x}", rng.u128(..))));
    assert!(bits_per_row(ColumnType::TEXT, &ids) < 129.0);
}

#[test]
fn a_sparse_column_costs_by_its_values() {
    let rows: Vec<u32> = (0..10).map(|index| index * 100_000).collect();
    let mut writer = LayerWriter::new(Vec::new());
    let slot = writer.add_column(false);
    writer.append_at(slot, ColumnType::INTEGER, &rows, &Int64Array::from_iter_values(0..10)).unwrap();
    assert!(writer.finish(MAX_SHARD_ROWS).unwrap().0.len() < 1200);
}
