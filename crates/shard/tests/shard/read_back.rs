//! What is written reads back equal.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat, take};
use fastrand::Rng;
use roaring::RoaringBitmap;
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::{Cache, Error, LayerWriter, ShardView};

use crate::sample;

fn read_all(view: &ShardView, id: ColumnId, ty: ColumnType) -> ArrayRef {
    let batches: Vec<ArrayRef> = view.read(&[(id, ty)], &view.live()).map(|batch| batch.unwrap().remove(0)).collect();
    concat(&batches.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
}

fn one_column(rows: usize, write: impl FnOnce(&mut LayerWriter<Vec<u8>>)) -> ShardView {
    let mut writer = LayerWriter::new(Vec::new());
    writer.add_column(false);
    write(&mut writer);
    let layer = sample::open("layer".to_owned(), writer, rows, &Cache::new(1 << 26));
    layer.verify().unwrap();
    ShardView::new(rows as u32, vec![(layer, vec![ColumnId(0)])], &RoaringBitmap::new())
}

#[test]
fn stacked_layers_read_as_their_newest_values() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let rows = [1, 7, 300, 2000, 8192, 8193, 18_000][seed as usize % 7];
        // A cache too small to hold anything must only be slower.
        let (view, expected) = sample::shard(&mut rng, rows, &Cache::new(if seed % 5 == 0 { 1 } else { 1 << 26 }));
        let live: Vec<u32> = view.live().iter().collect();
        for (column, expected) in sample::columns().iter().zip(&expected) {
            let whole = read_all(&view, column.id, column.column_type);
            whole.to_data().validate_full().unwrap();
            assert!(*whole == **expected, "seed {seed}, column {}", column.name);

            let places: UInt32Array = (0..live.len() as u32).filter(|_| rng.u8(..) < 3).collect::<Vec<_>>().into();
            let rows: Vec<u32> = places.values().iter().map(|&place| live[place as usize]).collect();
            let picked = view.take(&[(column.id, column.column_type)], &rows).unwrap().remove(0);
            assert!(*picked == *take(expected, &places, None).unwrap(), "seed {seed}, picks of {}", column.name);
        }
    }
}

#[test]
fn long_unrepeated_text_reads_back_under_each_compression() {
    let mut rng = Rng::with_seed(1);
    let syllables: Vec<String> = (0..300).map(|_| (0..3).map(|_| rng.lowercase()).collect()).collect();
    let prose =
        (0..30_000).map(|_| (0..20).map(|_| syllables[rng.usize(..300)].as_str()).collect::<Vec<_>>().join("é"));
    let prose = StringViewArray::from_iter_values(prose);
    let boilerplate = StringViewArray::from_iter_values((0..30_000).map(|row| format!("{row:>90}")));
    let huge = StringViewArray::from_iter_values(["x".repeat(3 << 20), String::new(), "y".repeat(1 << 20)]);
    for text in [prose, boilerplate, huge] {
        let view = one_column(text.len(), |writer| writer.append(0, ColumnType::TEXT, 0, &text).unwrap());
        assert!(*read_all(&view, ColumnId(0), ColumnType::TEXT).as_string_view() == text);
    }
}

#[test]
fn a_column_widens_while_it_is_written() {
    for (narrow, wide) in
        [("integer", "float"), ("date", "timestamp"), ("integer[]", "float[]"), ("decimal(20,0)", "decimal(25,2)")]
    {
        let (narrow, wide): (ColumnType, ColumnType) = (narrow.parse().unwrap(), wide.parse().unwrap());
        for seed in 0..4 {
            let mut rng = Rng::with_seed(seed);
            let parts = [(narrow, 9000), (wide, 100), (narrow, 50)]
                .map(|(ty, rows)| (ty, sample::values(&mut rng, "", ty, rows)));
            let view = one_column(9150, |writer| {
                parts
                    .iter()
                    .zip([0, 9000, 9100])
                    .for_each(|((ty, part), first)| writer.append(0, *ty, first, part).unwrap());
            });
            let [a, b, c] = parts.map(|(_, part)| cast(&part, &wide.arrow()).unwrap());
            assert!(
                *read_all(&view, ColumnId(0), wide) == *concat(&[&a, &b, &c]).unwrap(),
                "{narrow} to {wide}, seed {seed}"
            );
        }
    }
}

#[test]
fn types_that_do_not_widen_are_refused() {
    let mut writer = LayerWriter::new(Vec::new());
    let slot = writer.add_column(false);
    writer.append(slot, ColumnType::INTEGER, 0, &Int64Array::from(vec![1])).unwrap();
    let text: ArrayRef = Arc::new(StringViewArray::from(vec!["x"]));
    assert!(matches!(writer.append(slot, ColumnType::TEXT, 1, &text), Err(Error::Mismatch { .. })));
}
