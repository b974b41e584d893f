//! Filters, groupings and top-N on several blocks, shards and threads, compared with row-by-row evaluation.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use fastrand::Rng;
use roaring::RoaringBitmap;
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::*;

use crate::sample;

const ROW_COUNT: usize = 2 * BLOCK_ROWS + 500;
const FLOAT_COLUMN: ColumnRef = (ColumnId(0), ColumnType::FLOAT);
const NANS: [f64; 4] = [f64::NAN, -f64::NAN, f64::from_bits(0x7ff0_0000_0000_0001), f64::from_bits(u64::MAX)];
const SPECIAL_NUMBERS: [f64; 6] = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, 1.5, -1e300];

/// A shard of `columns`, in which `patch` replaces some rows of the first.
fn build_shard(
    columns: &[(ColumnType, ArrayRef)],
    patch: Option<(&[u32], ArrayRef)>,
    cache: &Arc<Cache>,
) -> Arc<ShardView> {
    let row_count = columns[0].1.len();
    let open = |writer| sample::open(format!("layer {}", fastrand::u128(..)), writer, row_count, cache);
    let mut writer = LayerWriter::new(Vec::new());
    for (column_type, values) in columns {
        let slot = writer.add_column(false);
        writer.append(slot, *column_type, 0, values).unwrap();
    }
    let mut layers = vec![(open(writer), (0..columns.len() as u32).map(ColumnId).collect())];
    if let Some((rows, values)) = patch {
        let mut writer = LayerWriter::new(Vec::new());
        let slot = writer.add_column(false);
        writer.append_at(slot, columns[0].0, rows, &values).unwrap();
        writer.cover(slot, rows.iter().collect());
        layers.push((open(writer), vec![ColumnId(0)]));
    }
    Arc::new(ShardView::new(row_count as u32, layers, &RoaringBitmap::new()))
}

fn select_all(shards: &[Arc<ShardView>]) -> Vec<Bitmap> {
    shards.iter().map(|shard| shard.live()).collect()
}

fn run_grouping(grouping: &Grouping, shards: &[Arc<ShardView>], cache: &Cache) -> Vec<ArrayRef> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    pool.install(|| grouping.run(shards, &select_all(shards), cache, 1 << 30, &Checkpoint::default()))
        .unwrap()
        .expect("not declined")
}

fn build_aggregate(function: Function, column: ColumnRef, result: DataType) -> Aggregate {
    Aggregate::Of { function, input: Input::Column(column), result }
}

fn compare_floats(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

fn get_floats(array: &ArrayRef) -> &[f64] {
    array.as_primitive::<Float64Type>().values()
}

#[track_caller]
fn assert_same_floats(actual: &[f64], expected: &[f64], seed: u64) {
    assert_eq!(actual.len(), expected.len(), "seed {seed}");
    let mismatch = actual.iter().zip(expected).find(|(a, b)| compare_floats(**a, **b).is_ne());
    assert_eq!(mismatch, None, "seed {seed}");
}

/// Three shards of floats as dictionaries, scaled digits or raw bits, some patched; and the values of each.
fn generate_float_shards(seed: u64, cache: &Arc<Cache>) -> (Vec<Arc<ShardView>>, Vec<Vec<f64>>) {
    let mut rng = Rng::with_seed(seed);
    let special: Vec<f64> = NANS.into_iter().chain(SPECIAL_NUMBERS).filter(|_| rng.bool()).chain([-0.0]).collect();
    let generate_shard = |shard: usize| {
        let (shape, special_one_in) = (rng.u8(..4), [1, 20, 5000][rng.usize(..3)]);
        let mut values: Vec<f64> = (0..ROW_COUNT)
            .map(|row| match shape {
                _ if rng.u32(..special_one_in) == 0 => special[rng.usize(..special.len())],
                0 => f64::from(rng.u8(..9)) / 7.0,
                1 => (shard * ROW_COUNT + row) as f64 / 4.0,
                2 => -f64::from(rng.u16(..)) / 100.0,
                _ => rng.f64() - 0.5,
            })
            .collect();
        let base: ArrayRef = Arc::new(Float64Array::from(values.clone()));
        let rows: Vec<u32> = (0..ROW_COUNT as u32).filter(|_| seed % 2 == 1 && rng.u16(..2000) == 0).collect();
        rows.iter().for_each(|&row| values[row as usize] = special[rng.usize(..special.len())]);
        let patch: ArrayRef = Arc::new(Float64Array::from_iter_values(rows.iter().map(|&row| values[row as usize])));
        (build_shard(&[(ColumnType::FLOAT, base)], (!rows.is_empty()).then_some((&rows, patch)), cache), values)
    };
    (0..3).map(generate_shard).unzip()
}

#[test]
fn float_filters_follow_sql_order() {
    for seed in 0..12 {
        let (shards, values) = generate_float_shards(seed, &Cache::new(1 << 26));
        for constant in [-f64::NAN, -0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY] {
            let key = order_keys(&Float64Array::from(vec![constant])).unwrap()[0];
            for (order, range) in [
                (Ordering::Less, (i64::MIN, key - 1)),
                (Ordering::Equal, (key, key)),
                (Ordering::Greater, (key + 1, i64::MAX)),
            ] {
                let passes = move |value: f64| compare_floats(value, constant) == order;
                let test = Computed {
                    columns: vec![FLOAT_COLUMN],
                    data_type: DataType::Boolean,
                    function: Arc::new(move |arrays, _| {
                        Ok(Arc::new(BooleanArray::from_unary(arrays[0].as_primitive::<Float64Type>(), passes)))
                    }),
                };
                let set = ValueSet::Keys(vec![range]);
                let filter = Filter::Column(ColumnFilter { set, negated: false, null_passes: false, test });
                for (shard, values) in shards.iter().zip(&values) {
                    let actual = filter.select(shard, &ScanCounts::default()).unwrap();
                    let expected = (0..ROW_COUNT as u32).filter(|&row| passes(values[row as usize]));
                    assert!(actual.iter().eq(expected), "seed {seed}: {order:?} than {constant}");
                }
            }
        }
    }
}

#[test]
fn float_top_n_keeps_all_ties_in_sql_order() {
    for seed in 0..24 {
        let (shards, values) = generate_float_shards(seed, &Cache::new(1 << 26));
        let mut sorted = values.concat();
        sorted.sort_unstable_by(|a, b| compare_floats(*a, *b));
        for (descending, count) in [(false, 1), (false, 40), (true, 1), (true, 40)] {
            let key =
                SortKey { input: Input::Column(FLOAT_COLUMN), options: SortOptions { descending, nulls_first: false } };
            let mut selections = select_for_top(&shards, &key, count, |shard| Ok(shards[shard].live())).unwrap();
            keep_top(&shards, &mut selections, &[key], false, count, &Checkpoint::default()).unwrap();
            let (last, trailing) = match descending {
                true => (sorted[sorted.len() - count], Ordering::Less),
                false => (sorted[count - 1], Ordering::Greater),
            };
            for (selection, values) in selections.iter().zip(&values) {
                let mut expected = (0..ROW_COUNT).filter(|&row| compare_floats(values[row], last) != trailing);
                let lost_row = expected.find(|&row| !selection.contains(row as u32));
                assert_eq!(lost_row, None, "seed {seed}, descending {descending}, count {count}");
            }
        }
    }
}

#[test]
fn float_groupings_follow_sql_order() {
    for seed in 0..12 {
        let cache = Cache::new(1 << 26);
        let (shards, values) = generate_float_shards(seed, &cache);
        let mut distinct = values.concat();
        distinct.sort_unstable_by(|a, b| compare_floats(*a, *b));
        distinct.dedup_by(|a, b| compare_floats(*a, *b).is_eq());
        let greatest = &distinct[distinct.len() - 1..];

        let aggregates = vec![
            build_aggregate(Function::Min, FLOAT_COLUMN, DataType::Float64),
            build_aggregate(Function::Max, FLOAT_COLUMN, DataType::Float64),
            build_aggregate(Function::CountDistinct, FLOAT_COLUMN, DataType::Int64),
        ];
        let mut grouping = Grouping { keys: Vec::new(), aggregates, limit: None };
        let totals = run_grouping(&grouping, &shards, &cache);
        assert_same_floats(get_floats(&totals[0]), &distinct[..1], seed);
        assert_same_floats(get_floats(&totals[1]), greatest, seed);
        assert_eq!(totals[2].as_primitive::<Int64Type>().value(0), distinct.len() as i64, "seed {seed}");

        grouping.keys.push(Input::Column(FLOAT_COLUMN));
        let groups = run_grouping(&grouping, &shards, &cache);
        let mut keys = get_floats(&groups[0]).to_vec();
        assert_same_floats(get_floats(&groups[2]), &keys, seed);
        keys.sort_unstable_by(f64::total_cmp);
        assert_same_floats(&keys, &distinct, seed);

        grouping.limit = Some(GroupLimit { order_by: vec![(1, SortOptions::default().desc())], count: 1 });
        assert_same_floats(get_floats(&run_grouping(&grouping, &shards, &cache)[0]), greatest, seed);
    }
}

#[test]
fn top_n_keeps_a_patched_row_in_a_block_that_ties() {
    let base: ArrayRef = Arc::new(Int64Array::from_iter_values((0..ROW_COUNT as i64).map(|row| row % 10)));
    let patched_row = BLOCK_ROWS as u32 + 3;
    let patch: ArrayRef = Arc::new(Int64Array::from(vec![99]));
    let shards = [build_shard(&[(ColumnType::INTEGER, base)], Some((&[patched_row], patch)), &Cache::new(1 << 26))];
    let key =
        SortKey { input: Input::Column((ColumnId(0), ColumnType::INTEGER)), options: SortOptions::default().desc() };
    let mut selections = select_all(&shards);
    keep_top(&shards, &mut selections, &[key], true, 3, &Checkpoint::default()).unwrap();
    assert!(selections[0].contains(patched_row));
}

#[test]
fn null_counts_stay_with_their_groups_across_threads() {
    for seed in 0..8 {
        let (mut rng, cache) = (Rng::with_seed(seed), Cache::new(1 << 26));
        // Sparse keys are hashed, and each shard's later blocks add groups after its last NULL.
        let keys: Vec<i64> = (0..3 * ROW_COUNT as i64).map(|row| (row / 3).pow(3) + rng.i64(0..2)).collect();
        let values: Vec<_> =
            (0..keys.len()).map(|row| (row % ROW_COUNT > BLOCK_ROWS - 1 || rng.bool()).then_some(7)).collect();
        let build = |(keys, values): (&[i64], &[Option<i64>])| {
            let arrays = [Int64Array::from(keys.to_vec()), Int64Array::from(values.to_vec())];
            build_shard(&arrays.map(|array| (ColumnType::INTEGER, Arc::new(array) as ArrayRef)), None, &cache)
        };
        let shards: Vec<_> = keys.chunks(ROW_COUNT).zip(values.chunks(ROW_COUNT)).map(build).collect();
        let grouping = Grouping {
            keys: vec![Input::Column((ColumnId(0), ColumnType::INTEGER))],
            aggregates: vec![build_aggregate(Function::Sum, (ColumnId(1), ColumnType::INTEGER), DataType::Int64)],
            limit: None,
        };
        let mut expected: BTreeMap<i64, Option<i64>> = BTreeMap::new();
        for (&key, &value) in keys.iter().zip(&values) {
            let sum = expected.entry(key).or_default();
            *sum = value.map(|value| value + sum.unwrap_or(0)).or(*sum);
        }
        let output = run_grouping(&grouping, &shards, &cache);
        let [keys, sums] = [0, 1].map(|index| output[index].as_primitive::<Int64Type>());
        assert!(keys.values().iter().copied().zip(sums).collect::<BTreeMap<_, _>>() == expected, "seed {seed}");
    }
}

#[test]
fn decimal_averages_round_half_away_from_zero() {
    let column_type: ColumnType = "decimal(18,2)".parse().unwrap();
    let max_digits = 10i128.pow(18) - 1;
    for (digits, scale, expected) in [
        (vec![Some(1), Some(2), None], 2, Some(2)),
        (vec![Some(-1), Some(-2)], 2, Some(-2)),
        (vec![Some(1), Some(0), Some(0)], 3, Some(3)),
        (vec![Some(-100), Some(-200), Some(-200)], 18, Some(-1_666_666_666_666_666_667)),
        (vec![Some(max_digits); 9], 22, Some(max_digits * 10i128.pow(20))),
        (vec![None], 22, None),
    ] {
        let cache = Cache::new(1 << 26);
        let values = Decimal128Array::from(digits).with_data_type(column_type.arrow());
        let shards = [build_shard(&[(column_type, Arc::new(values))], None, &cache)];
        let result = DataType::Decimal128(38, scale);
        let aggregates = vec![build_aggregate(Function::Average, (ColumnId(0), column_type), result.clone())];
        let output = run_grouping(&Grouping { keys: Vec::new(), aggregates, limit: None }, &shards, &cache);
        assert_eq!(*output[0].data_type(), result);
        assert_eq!(output[0].as_primitive::<Decimal128Type>().iter().next(), Some(expected));
    }
}
