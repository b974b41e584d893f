//! Seeded shards in every shape that the writer has an encoding for, beside the plain arrays that they stand for.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, filter, interleave, nullif};
use arrow::datatypes::DataType;
use fastrand::Rng;
use roaring::RoaringBitmap;
use shardmill_schema::{Column, ColumnId, ColumnType, ScalarType};
use shardmill_shard::{Cache, Layer, LayerWriter, ShardView};

pub const WORDS: [&str; 12] = [
    "",
    "a",
    "ab",
    "abc",
    "b\0",
    "Zoë",
    "zoë",
    "日本語",
    "red fox",
    "Red, RED wine",
    "100%",
    "a string longer than twelve",
];
const INTEGERS: [i64; 7] = [0, 1, -1, 404, 1 << 40, i64::MAX, i64::MIN];
const FLOATS: [f64; 9] = [0.0, -0.0, 1.5, -2.25, 0.1, 1e300, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

pub fn columns() -> Vec<Column> {
    let columns = [
        ("n", "integer"),
        ("small", "integer"),
        ("f", "float"),
        ("price", "float"),
        ("s", "text"),
        ("words", "text"),
        ("flag", "boolean"),
        ("day", "date"),
        ("at", "timestamp"),
        ("cents", "decimal(10,2)"),
        ("big", "decimal(30,2)"),
        ("blob", "binary"),
        ("tags", "text[]"),
        ("ns", "integer[]"),
    ];
    let column = |(id, (name, ty)): (u32, (&str, &str))| Column {
        id: ColumnId(id),
        name: name.to_owned(),
        column_type: ty.parse().unwrap(),
        token_index: name == "words",
    };
    (0..).zip(columns).map(column).collect()
}

fn integers(rng: &mut Rng, rows: usize, tame: bool) -> Vec<i64> {
    let (shape, base) = (rng.u8(0..if tame { 5 } else { 8 }), rng.i64(-50..50));
    let value = |row: usize| match shape {
        0 => base,
        1 => base + rng.i64(0..20),
        2 => base + row as i64 / 3 + rng.i64(0..3),
        3 => [200, 200, 304, 404, 500][rng.usize(..5)],
        4 => base * 60 + rng.i64(-40..40) * 60,
        5 => rng.i64(..),
        6 => rng.i64(0..1 << 36),
        _ => INTEGERS[rng.usize(..INTEGERS.len())],
    };
    (0..rows).map(value).collect()
}

fn floats(rng: &mut Rng, rows: usize, tame: bool) -> Vec<f64> {
    let shape = rng.u8(0..if tame { 2 } else { 6 });
    let value = |row: usize| match shape {
        0 => rng.i64(-400..400) as f64 / 4.0,
        1 => row as f64 / 2.0,
        2 => rng.f64() * 2e3 - 1e3,
        3 if rng.u8(..50) > 0 => rng.i64(-9999..9999) as f64 / 100.0,
        4 => rng.i64(0..1 << 40) as f64 / 1000.0,
        _ => FLOATS[rng.usize(..FLOATS.len())],
    };
    (0..rows).map(value).collect()
}

fn texts(rng: &mut Rng, rows: usize) -> Vec<String> {
    let shape = rng.u8(0..7);
    let word = |rng: &mut Rng| WORDS[rng.usize(..WORDS.len())];
    let value = |row: usize| match shape {
        0 => word(rng).to_owned(),
        1 if rng.u8(..8) > 0 => word(rng).to_owned(),
        1 | 2 => format!("{} {}", word(rng), rng.usize(..rows / 4 + 1)),
        3 => format!("{:032x}", rng.u128(..)),
        4 => format!("{:08X}-{:04X}-4000-8000-{:012X}", rng.u32(..), rng.u16(..), rng.u32(..)),
        5 => format!("{} {row} {}", word(rng), word(rng)),
        _ => (0..rng.usize(..rows / 500 + 3)).map(|_| format!("{}{} ", word(rng), rng.u16(..))).collect(),
    };
    (0..rows).map(value).collect()
}

/// Values for a column. Only `n` and `f` take extremes, so that sums over the others neither overflow nor round.
pub fn values(rng: &mut Rng, name: &str, ty: ColumnType, rows: usize) -> ArrayRef {
    let plain: ArrayRef = match ty {
        ColumnType::List(element) => {
            let offsets = OffsetBuffer::<i32>::from_lengths((0..rows).map(|_| rng.usize(0..4)).collect::<Vec<_>>());
            let elements = values(rng, name, element.into(), offsets[rows] as usize);
            let DataType::List(field) = ty.arrow() else { unreachable!() };
            Arc::new(ListArray::new(field, offsets, elements, None))
        }
        ColumnType::Scalar(scalar) => match scalar {
            ScalarType::Float => Arc::new(Float64Array::from(floats(rng, rows, name != "f"))),
            ScalarType::Text | ScalarType::Json | ScalarType::Binary => Arc::new(StringArray::from(texts(rng, rows))),
            ScalarType::Boolean => {
                Arc::new(integers(rng, rows, true).iter().map(|n| Some(n % 2 == 0)).collect::<BooleanArray>())
            }
            ScalarType::Date => {
                Arc::new(Int32Array::from_iter_values(integers(rng, rows, true).iter().map(|&n| n as i32)))
            }
            ScalarType::Timestamp(_) => {
                Arc::new(Int64Array::from_iter_values(integers(rng, rows, true).iter().map(|n| n * 1_000_000)))
            }
            _ => Arc::new(Int64Array::from(integers(rng, rows, name != "n"))),
        },
    };
    let plain = if ty == ColumnType::BINARY { cast(&plain, &DataType::Binary).unwrap() } else { plain };
    let percent = [0, 0, 0, 3, 50, 97, 100][rng.usize(..7)];
    let start = if rng.u8(..4) == 0 { rng.usize(..=rows) } else { 0 };
    let nulls: NullBuffer = (0..rows).map(|row| row >= start && rng.u8(..100) < percent).collect();
    nullif(&cast(&plain, &ty.arrow()).unwrap(), &BooleanArray::new(nulls.into_inner(), None)).unwrap()
}

/// A narrower type that a layer of a column may have been written in.
fn written_type(rng: &mut Rng, column: &Column) -> ColumnType {
    match column.name.as_str() {
        "price" | "big" if rng.u8(..5) == 0 => ColumnType::INTEGER,
        "at" if rng.u8(..5) == 0 => ColumnType::DATE,
        _ => column.column_type,
    }
}

pub fn open(name: String, writer: LayerWriter<Vec<u8>>, rows: usize, cache: &Arc<Cache>) -> Layer {
    let (bytes, summary) = writer.finish(rows as u32).unwrap();
    Layer::in_memory(name, bytes.into(), summary.seal, cache.clone())
}

/// A shard with patches and deletes, and each column's values in its live rows.
pub fn shard(rng: &mut Rng, rows: usize, cache: &Arc<Cache>) -> (ShardView, Vec<ArrayRef>) {
    let columns = columns();
    let mut expected: Vec<ArrayRef> =
        columns.iter().map(|column| new_null_array(&column.column_type.arrow(), rows)).collect();
    let mut layers = Vec::new();
    for depth in 0..[1, 1, 2, 4][rng.usize(..4)] {
        let (mut writer, mut ids) = (LayerWriter::new(Vec::new()), Vec::new());
        for (column, expected) in columns.iter().zip(&mut expected) {
            if rng.u8(..if depth == 0 { 20 } else { 2 }) == 0 {
                continue;
            }
            let (slot, ty) = (writer.add_column(column.token_index), written_type(rng, column));
            let one_in = if depth == 0 { 1 } else { [1, 2, 100][rng.usize(..3)] };
            let given: Vec<u32> = (0..rows as u32).filter(|_| rng.u8(..one_in) == 0).collect();
            let array = values(rng, &column.name, ty, given.len());
            let mut done = 0;
            while done < given.len() {
                let count = rng.usize(1..6000).min(given.len() - done);
                match one_in {
                    1 => writer.append(slot, ty, done as u32, &array.slice(done, count)),
                    _ => writer.append_at(slot, ty, &given[done..done + count], &array.slice(done, count)),
                }
                .unwrap();
                done += count;
            }
            if one_in > 1 {
                writer.cover(slot, given.iter().collect());
            }
            let mut sources: Vec<_> = (0..rows).map(|row| (0, row)).collect();
            given.iter().enumerate().for_each(|(index, &row)| sources[row as usize] = (1, index));
            *expected = interleave(&[expected, &cast(&array, &column.column_type.arrow()).unwrap()], &sources).unwrap();
            ids.push(column.id);
        }
        let layer = open(format!("layer {}", rng.u64(..)), writer, rows, cache);
        layer.verify().unwrap();
        layers.push((layer, ids));
    }
    let percent = [0, 0, 2, 60, 100][rng.usize(..5)];
    let deleted: RoaringBitmap = (0..rows as u32).filter(|&row| row > 0 && rng.u8(..100) < percent).collect();
    let live: BooleanArray = (0..rows as u32).map(|row| Some(!deleted.contains(row))).collect();
    let expected = expected.iter().map(|array| filter(array, &live).unwrap()).collect();
    (ShardView::new(rows as u32, layers, &deleted), expected)
}
